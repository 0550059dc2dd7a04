"""Ways of drawing a feature on its object that several families share."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import cv2
import numpy as np
from skimage.draw import disk

from nephrolens.core.structures import Structures
from nephrolens.features.family import Batch, Feature, Protocol

WINDOWS_ACROSS = 14
MIN_WINDOW = 8


def stretched(values: np.ndarray) -> np.ndarray:
    """Values from 0 to 1 between their extremes. Equal ones are 1, and undefined ones 0."""
    defined = values[np.isfinite(values)]
    span = np.ptp(defined) if defined.size else 0
    return np.nan_to_num((values - defined.min()) / span if span else np.isfinite(values) * 1.0, posinf=0, neginf=0)


def rim(mask: np.ndarray, width: int = 1) -> np.ndarray:
    """The pixels of a mask that are within `width` steps of its outside."""
    cross = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))
    return mask & (cv2.erode(mask.view(np.uint8), cross, iterations=width, borderValue=0) == 0)


def _pen(shape: tuple[int, ...]) -> int:
    return max(max(shape) // 80, 1)


def line(shape: tuple[int, ...], ends: np.ndarray) -> np.ndarray:
    """The mask of a line between two (column, row) points."""
    return cv2.line(np.zeros(shape, np.uint8), *np.rint(ends).astype(int).tolist(), 1, _pen(shape) + 1).view(bool)


def draw_shape(batch: Batch, names: Sequence[str], _tolerance: float) -> Iterator[np.ndarray]:
    """The contour for a perimeter, the indentations for solidity, the axis for a length, and else the whole object."""
    mask, width = batch.mask, _pen(batch.mask.shape)
    points = cv2.findNonZero(mask.view(np.uint8)).reshape(-1, 2)
    hull = cv2.fillConvexPoly(np.zeros(mask.shape, np.uint8), cv2.convexHull(points), 1).view(bool)
    centred = points - points.mean(axis=0)
    directions = np.linalg.eigh(centred.T @ centred)[1].T

    def axis(which: int) -> np.ndarray:
        ends = points.mean(axis=0) + np.outer([-1, 1], directions[which]) * sum(mask.shape)
        return hull & line(mask.shape, ends)

    pictures: dict[str, Callable[[], np.ndarray]] = {
        "convex_perimeter": lambda: rim(hull, width),
        "convex_area": lambda: hull,
        "solidity": lambda: hull & ~mask,
        "perimeter|convexity|compactness|spheric|shape_factor": lambda: rim(mask, width),
        "major|maximum": lambda: axis(1),
        "minor|min_": lambda: axis(0),
        "elongation|eccentricity": lambda: axis(0) | axis(1),
        "": lambda: mask,
    }
    for name in names:
        yield next(draw for words, draw in pictures.items() if re.search(words, name, re.IGNORECASE))()


def draw_nuclei(batch: Batch, brightness: np.ndarray) -> np.ndarray:
    """A disc on each of the object's nuclei."""
    assert batch.nuclei
    members, canvas = batch.nuclei_held[1], np.zeros(batch.window.shape, np.float32)
    centres = batch.nuclei.centroids[members] - batch.window[:2]
    radii = 0.4 * batch.nuclei.measures["length"][members] / batch.slide.mpp
    brightness = np.nan_to_num(brightness)
    for centre, radius, value in zip(centres, radii, brightness / (brightness.max(initial=0) or 1), strict=True):
        canvas[disk(centre, max(radius, 1), shape=canvas.shape)] = value
    return canvas


def window_labels(shape: tuple[int, ...], side: int, shift: Sequence[int] = (0, 0)) -> np.ndarray:
    """Number the squares of a grid from 1."""
    rows, cols = ((np.arange(size, dtype=np.int32) + offset) // side for size, offset in zip(shape, shift, strict=True))
    return rows[:, None] * (cols[-1] + 1) + cols + 1


def by_windows(
    declare: Callable[[Protocol], list[Feature]], compute: Callable[[Batch], np.ndarray]
) -> Callable[[Batch, Sequence[str], float], Iterator[np.ndarray]]:
    """Draw a feature by measuring it in a window that slides by half its side."""

    def draw(batch: Batch, names: Sequence[str], _tolerance: float) -> Iterator[np.ndarray]:
        step = max(max(batch.window.shape) // WINDOWS_ACROSS, MIN_WINDOW) // 2
        declared = [feature.name for feature in declare(batch.protocol)]
        columns = [declared.index(name) for name in names]
        cells = [-(-size // step) for size in batch.window.shape]
        total, count = np.zeros((2, *cells, len(names)))
        for shift in np.ndindex(2, 2):
            labels = window_labels(batch.window.shape, 2 * step, np.multiply(shift, step).tolist())
            windows = Structures.from_labels(labels * batch.mask, "window", batch.slide.shape, *batch.window[:2])
            windows = windows.take(windows.areas >= min(2 * step**2, windows.areas.max()))  # slivers have odd texture
            part = replace(batch, objects=windows)
            vars(part)["channels"] = batch.channels
            values = np.full((labels.max() + 1, len(names)), np.nan)
            values[windows.labels] = compute(part)[:, columns]
            at_cells = values[labels[::step, ::step]]
            total, count = total + np.nan_to_num(at_cells), count + np.isfinite(at_cells)
        for means in np.moveaxis(total / np.where(count, count, np.nan), 2, 0):
            picture = cv2.resize(stretched(means).astype(np.float32), None, fx=step, fy=step)
            yield picture[: batch.window.shape[0], : batch.window.shape[1]] * batch.mask

    return draw
