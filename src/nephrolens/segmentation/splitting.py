"""From a mask to separate objects: filling holes, and the watershed."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np

from nephrolens._utils.jit import kernel
from nephrolens.core import run_length as rle
from nephrolens.core.tiling import Box


def fill_holes(mask: np.ndarray, max_pixels: float) -> None:
    """Fill, in place, the gaps of a uint8 mask that have at most `max_pixels`."""
    gaps, _ = rle.encode((mask == 0).view(np.uint8), 0, 0)
    owners, count = rle.components(gaps, 0)
    small = gaps[(np.bincount(owners, gaps[:, 2] - gaps[:, 1], count) <= max_pixels)[owners]]
    rle.paint(mask, small, np.array([0, len(small)]), np.zeros(1, np.int64), np.ones(1, np.uint8), 0, 0, 1)


def without_holes(mask: np.ndarray) -> np.ndarray:
    """A mask with every gap filled that doesn't reach the image's border."""
    framed = np.pad(mask.astype(np.uint8), 1)
    cv2.floodFill(framed, None, (0, 0), 2)
    return framed[1:-1, 1:-1] != 2


def patches_of(mask: np.ndarray, margin: int = 0, least: int = 1) -> Iterator[tuple[tuple[slice, slice], np.ndarray]]:
    """Each connected patch of at least some pixels: its box with a margin, and its mask there."""
    _, labels, stats, _ = cv2.connectedComponentsWithStats(mask.view(np.uint8))
    for label in np.flatnonzero(stats[1:, 4] >= least) + 1:
        left, top, width, height = stats[label, :4].tolist()
        where = Box(top, left, top + height, left + width).grown(margin).clipped(Box.of(mask.shape)).slices
        yield where, labels[where] == label


@dataclass(frozen=True)
class Relief:
    """How high each value lies, as a table of levels with `steps` entries to a unit, from the `lowest` value on."""

    levels: np.ndarray
    lowest: float
    steps: int
    levels_per_height: int

    @classmethod
    def of(cls, height: Callable[[np.ndarray], np.ndarray], low: float, high: float, steps: int, levels: int) -> Self:
        return cls((levels * height(np.arange(low, high, 1 / steps)) + 1).astype(np.uint16), low, steps, levels)

    def level_of(self, value: float) -> int:
        return int(self.levels.take(int((value - self.lowest) * self.steps), mode="clip"))


DEPTH = Relief.of(lambda pixels: pixels, 0, 4095, 16, 16)


def watershed(
    mask: np.ndarray, values: np.ndarray, prominence: float, relief: Relief = DEPTH, least: int = 0
) -> np.ndarray:
    """Label a mask with one object for each peak that rises `prominence` above its pass to a higher one.

    This is the h-maxima transform and the watershed from its markers, in one sweep from the top down.
    An object whose peak is below the level `least` is left out.
    """
    levels = np.zeros((mask.shape[0] + 2, mask.shape[1] + 2), np.uint16)
    values = np.ascontiguousarray(values, np.float32)
    _look_up(mask, values, relief.levels, np.float32(relief.lowest), np.float32(relief.steps), levels)
    labels = _flood(levels.ravel(), levels.shape[1], float(prominence * relief.levels_per_height), least)
    return labels.reshape(levels.shape)[1:-1, 1:-1]


@kernel
def _look_up(
    mask: np.ndarray, values: np.ndarray, table: np.ndarray, lowest: float, steps: float, levels: np.ndarray
) -> None:
    last = np.float32(len(table) - 1)
    for y in range(len(mask)):
        line, inside, out = values[y], mask[y], levels[y + 1, 1:]
        for x in range(len(line)):
            place = (line[x] - lowest) * steps
            out[x] = table[np.uint32(min(place, last) if place > 0 else np.float32(0))] * (inside[x] != 0)


@kernel
def _flood(levels: np.ndarray, width: int, prominence: float, least_peak: int) -> np.ndarray:
    inside, size, top = np.empty(len(levels) + 1, np.uint32), 0, 0
    for p in range(len(levels)):
        inside[size] = p
        size, top = size + (levels[p] != 0), max(top, levels[p])
    starts, order = np.zeros(top + 2, np.int64), np.empty(size, np.uint32)
    for p in inside[:size]:  # a counting sort, highest first
        starts[top - levels[p] + 1] += 1
    for level in range(top):
        starts[level + 1] += starts[level]
    for p in inside[:size]:
        order[starts[top - levels[p]]] = p
        starts[top - levels[p]] += 1

    labels, parent, peaks = np.zeros(len(levels), np.int32), np.zeros(size + 1, np.int32), np.empty(size + 1, np.uint16)
    basins = 0
    for p in order:
        around = (np.uint32(p - width), np.uint32(p - 1), np.uint32(p + 1), np.uint32(p + width))
        steepest, least, most = 0, 2**31, 0
        for q in around:
            label = np.int64(labels[q])
            steepest = max(steepest, (np.int64(levels[q]) << 32 | label) * (label != 0))
            least, most = min(least, label if label else 2**31), max(most, label)
        own = steepest & 0xFFFFFFFF
        if not own:
            basins += 1
            own, parent[basins], peaks[basins] = basins, basins, levels[p]
        elif least != most:
            own = rle.find_root(parent, own)
            for q in around:
                other = rle.find_root(parent, np.int64(labels[q]))
                if other and other != own and peaks[max(own, other)] - levels[p] < prominence:
                    parent[max(own, other)] = min(own, other)  # earlier basins are the higher ones
                    own = min(own, other)
        labels[p] = own
    for basin in range(1, basins + 1):
        parent[basin] = parent[parent[basin]] if parent[basin] != basin or peaks[basin] >= least_peak else 0
    for p in inside[:size]:
        labels[p] = parent[labels[p]]
    return labels
