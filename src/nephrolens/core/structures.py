"""Structures: the outlined objects of one slide, stored without a slide-sized array."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import shapely
from numpy.typing import ArrayLike, DTypeLike

from nephrolens.core import contours
from nephrolens.core import run_length as rle
from nephrolens.core.classes import PARENT_CLASS
from nephrolens.core.errors import InputError
from nephrolens.core.lazy import LazyImage
from nephrolens.core.tiling import Box

DRAWN, CUT = "drawn", "cut"
ATTRIBUTES = ("confidence", "sclerosis_probability", "sclerosed", "reviewed")
TAG = "tag_"
_TEXT = pd.api.types.pandas_dtype("str")


@dataclass(frozen=True, eq=False)
class Structures:
    """Objects with a class, a label and a mask. They may overlap and nest.

    Attributes
    ----------
    objects
        A row for each object: `class`, `label` (unique within the class), and any further attributes.
        `drawn` holds, as WKB, the outline of an object that came with one finer than its pixels.
    runs, offsets
        The masks, as `nephrolens.core.run_length` describes.
    shape
        The size of the image that they belong to.
    unmapped
        What a file outlined without giving it a class, or a finder left aside. It is neither measured nor interstitium.
    """

    objects: pd.DataFrame
    runs: np.ndarray
    offsets: np.ndarray
    shape: tuple[int, int]
    unmapped: Structures | None = None

    @classmethod
    def from_runs(
        cls, runs: np.ndarray, owners: np.ndarray, labels: ArrayLike, class_name: str, shape: tuple[int, int]
    ) -> Self:
        """Objects of one class, from runs in reading order and the index in `labels` of each run's owner."""
        labels = np.asarray(labels, np.int64)
        objects = pd.DataFrame({"class": repeated(class_name, len(labels)), "label": labels})
        return cls(objects, *rle.grouped(runs, owners.astype(np.int32, copy=False), len(objects)), shape)

    @classmethod
    def empty(cls, shape: tuple[int, int]) -> Self:
        return cls.from_runs(rle.NO_RUNS, np.empty(0), [], "", shape)

    @classmethod
    def from_labels(
        cls, labels: np.ndarray, class_name: str, shape: tuple[int, int] | None = None, top: int = 0, left: int = 0
    ) -> Self:
        """One object for each label of an array, which may be the part of an image that starts at (top, left)."""
        dtype = np.uint8 if labels.dtype in (bool, np.uint8) else np.int32
        runs, values = rle.encode(np.require(labels, dtype, ["C", "W"]), top, left)
        names, owners = np.unique(values, return_inverse=True)
        return cls.from_runs(runs, owners, names, class_name, shape or (labels.shape[0], labels.shape[1]))

    @classmethod
    def from_box(cls, box: Box, class_name: str, shape: tuple[int, int]) -> Self:
        """One rectangular object."""
        box = box.clipped(Box.of(shape))
        runs = np.array([(row, box.left, box.right) for row in range(box.top, box.bottom) if box.area], np.int32)
        return cls.from_runs(runs.reshape(-1, 3), np.zeros(len(runs)), [1], class_name, shape)

    @classmethod
    def from_outlines(cls, outlines: np.ndarray, objects: pd.DataFrame, shape: tuple[int, int]) -> Structures:
        """Objects from Shapely polygons in (row, column) coordinates, cut at the image's border."""
        parts = [cls.empty(shape)]
        for start in range(0, len(outlines), contours.BATCH):
            batch = contours.repaired(outlines[start : start + contours.BATCH])
            drawn = np.where(_follow_pixel_edges(batch), None, shapely.to_wkb(batch))
            rows = objects.iloc[start : start + contours.BATCH].assign(**{DRAWN: drawn})
            parts.append(cls(rows, *contours.rasterize(batch, shape), shape))
        return cls.concat(parts)

    @staticmethod
    def concat(parts: Sequence[Structures]) -> Structures:
        unmapped = [part.unmapped for part in parts if part.unmapped is not None]
        rest = Structures.concat(unmapped) if unmapped else None
        parts = [part for part in parts if len(part)] or parts[:1]
        sizes = np.concatenate([[0], *(np.diff(part.offsets) for part in parts)])
        objects = pd.concat([part.objects for part in parts], ignore_index=True)
        runs = np.concatenate([part.runs for part in parts]) if len(parts) > 1 else parts[0].runs
        return Structures(objects, runs, np.cumsum(sizes, dtype=np.int64), parts[0].shape, rest)

    def __len__(self) -> int:
        return len(self.objects)

    @cached_property
    def _extents(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return rle.extents(self.runs, self.offsets)

    @property
    def boxes(self) -> np.ndarray:
        """Top, left, bottom and right of each object."""
        return self._extents[0]

    @property
    def areas(self) -> np.ndarray:
        """The number of pixels in each object."""
        return self._extents[1]

    @cached_property
    def diameters(self) -> np.ndarray:
        """Of discs with the objects' areas, in pixels."""
        return np.sqrt(4 / np.pi * self.areas)

    @property
    def centroids(self) -> np.ndarray:
        """The mean row and column of each object's pixels."""
        return self._extents[2]

    @property
    def inner_points(self) -> np.ndarray:
        """A pixel near the middle of each object that, unlike the centroid of a bent one, is in it."""
        points = np.full((len(self), 2), np.nan)
        middle = self.runs[((self.offsets[:-1] + self.offsets[1:]) // 2)[self.areas > 0]]
        points[self.areas > 0] = np.stack([middle[:, 0], (middle[:, 1] + middle[:, 2]) // 2], axis=1)
        return points

    @property
    def _is_cut(self) -> np.ndarray | bool:
        return self.objects[CUT].eq(True).to_numpy(bool) if CUT in self.objects else False

    @property
    def touches_border(self) -> np.ndarray:
        """Which objects are cut by the image's border, or are marked as `cut` by another."""
        return (self.boxes == Box.of(self.shape)).any(axis=1) | self._is_cut

    @property
    def labels(self) -> np.ndarray:
        return self.objects["label"].to_numpy()

    @cached_property
    def _class_codes(self) -> tuple[np.ndarray, list[str]]:
        codes, names = self.objects["class"].array.factorize(use_na_sentinel=False)
        return codes, names.tolist()

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of their first objects."""
        return list(self._class_codes[1])

    @property
    def attributes(self) -> list[str]:
        """The numeric columns of `objects` that travel into tables and GeoJSON."""
        tags = sorted(name for name in self.objects if name.startswith(TAG))
        return [name for name in ATTRIBUTES if name in self.objects] + tags

    def spread_points(self, count: int) -> np.ndarray:
        """Up to `count` (row, column) points, spread evenly over the outlined area."""
        runs = self.runs[:: len(self.runs) // 100_000 + 1]
        reached = np.cumsum(runs[:, 2] - runs[:, 1])
        targets = (np.arange(count if len(runs) else 0) + 0.5) / count * reached[-1:].sum()
        chosen = np.searchsorted(reached, targets)
        return np.column_stack([runs[chosen, 0], runs[chosen, 2] - (reached[chosen] - targets)])

    def bounds(self, indices: np.ndarray | None = None) -> Box:
        """The smallest box around all objects, or some."""
        chosen = slice(None) if indices is None else indices
        boxes = self.boxes[chosen][self.areas[chosen] > 0]
        return (
            Box(*boxes[:, :2].min(axis=0).tolist(), *boxes[:, 2:].max(axis=0).tolist())
            if len(boxes)
            else Box(0, 0, 0, 0)
        )

    def is_class(self, *names: str) -> np.ndarray:
        codes, present = self._class_codes
        return np.array([name in names for name in present], bool)[codes]

    def of_class(self, *names: str) -> Self:
        return self.take(self.is_class(*names))

    def take(self, which: np.ndarray) -> Self:
        """The objects at some positions, or where a Boolean array is true."""
        indices = np.flatnonzero(which) if which.dtype == bool else which.astype(np.int64)
        objects = self.objects.take(indices).reset_index(drop=True)  # first, as the kernel checks no bounds
        return type(self)(objects, *rle.selected(self.runs, self.offsets, indices), self.shape)

    def keeping(self, which: np.ndarray) -> Self:
        """As `take`, with all that is unmapped."""
        return replace(self.take(which), unmapped=self.unmapped)

    def assign(self, **columns: Any) -> Self:
        """The same masks with some attributes set."""
        return replace(self, objects=self.objects.assign(**columns))

    def numbered(self) -> Self:
        """The same objects, labelled 1, 2, 3 and so on within each class."""
        return self.assign(label=self.objects.groupby("class", sort=False).cumcount().to_numpy() + 1)

    @cached_property
    def _by_top(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        order = np.argsort(self.boxes[:, 0], kind="stable")
        return order, np.ascontiguousarray(self.boxes[order].T), np.maximum.accumulate(self.boxes[order, 2])

    def query(self, box: Box) -> np.ndarray:
        """The positions of the objects whose boxes overlap `box`, from an interval index on their rows."""
        order, (tops, lefts, bottoms, rights), lowest_so_far = self._by_top
        band = slice(np.searchsorted(lowest_so_far, box.top, "right"), np.searchsorted(tops, box.bottom))
        overlap = (bottoms[band] > box.top) & (lefts[band] < box.right) & (rights[band] > box.left)
        return np.sort(order[band][overlap])

    def render(self, box: Box, values: np.ndarray, step: int = 1, dtype: DTypeLike = np.uint32) -> np.ndarray:
        """Draw each object whose value isn't zero, small ones on top. `box` is in pixels that span `step` of ours."""
        top, left = box.top * step + step // 2, box.left * step + step // 2
        chosen = self.query(Box(top, left, box.bottom * step, box.right * step))
        chosen = chosen[values[chosen] != 0]
        chosen = chosen[np.argsort(-self.areas[chosen], kind="stable")]
        canvas = np.zeros(box.shape, dtype)
        rle.paint(canvas, self.runs, self.offsets, chosen, values[chosen].astype(dtype), top, left, step)
        return canvas

    def cover(self, box: Box) -> np.ndarray:
        """Which pixels of `box` lie in any object."""
        return self.render(box, np.broadcast_to(1, len(self)), dtype=np.uint8).view(bool)

    def mask(self, k: int, box: Box) -> np.ndarray:
        """Which pixels of `box` lie in the object at position `k`."""
        canvas = np.zeros(box.shape, np.uint8)
        rle.paint(canvas, self.runs, self.offsets, np.array([k], np.int64), np.ones(1, np.uint8), box.top, box.left, 1)
        return canvas.view(bool)

    def label_image(self, values: np.ndarray | None = None, step: int = 1) -> LazyImage:
        """The lazy image of the objects' labels, or of other `values`, at every `step`-th pixel."""
        values = self.labels if values is None else values
        dtype = np.uint32 if values.max(initial=0) < 2**32 else np.uint64
        shape = tuple(max(size // step, 1) for size in self.shape)
        return LazyImage(shape, dtype, lambda box: self.render(box, values, step, dtype))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        """The label image, as a `.tif` holds it: 2-D for one class, and else a plane for each."""
        planes = [np.asarray(self.of_class(name).label_image(), dtype) for name in self.classes or [""]]
        return planes[0] if len(planes) == 1 else np.stack(planes)

    def holding(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Every pair of an object and a (row, column) point inside it, as two arrays of positions."""
        pixels = np.floor(np.nan_to_num(points, nan=-1) + 0.5).astype(np.int32)
        order = np.argsort(pixels[:, 0], kind="stable")
        found, offsets = rle.points_inside(self.runs, self.offsets, self.boxes, pixels[order])
        return np.repeat(np.arange(len(self)), np.diff(offsets)), order[found]

    def locate(self, points: np.ndarray) -> np.ndarray:
        """The position of the smallest object around each point, or -1."""
        holders, held = self.holding(points)
        by_size = np.argsort(self.areas[holders], kind="stable")
        located, smallest = np.unique(held[by_size], return_index=True)
        positions = np.full(len(points), -1)
        positions[located] = holders[by_size][smallest]
        return positions

    def batches(self) -> Iterator[Self]:
        """The objects in order, few enough at a time that their outlines take little memory."""
        for start in range(0, len(self), contours.BATCH):
            yield self.take(np.arange(start, min(start + contours.BATCH, len(self))))

    def outlines(self) -> np.ndarray:
        """A valid Shapely polygon or multipolygon for each object: as drawn, or else along its pixels' edges."""
        drawn = self.objects.get(DRAWN, pd.Series(index=self.objects.index, dtype=object))
        has_drawn = drawn.notna().to_numpy()
        outlines = np.empty(len(self), object)
        outlines[has_drawn] = shapely.from_wkb(drawn[has_drawn].to_numpy())
        outlines[~has_drawn] = contours.to_polygons(*rle.selected(self.runs, self.offsets, np.flatnonzero(~has_drawn)))
        return outlines

    def transformed(self, scale: ArrayLike, shift: ArrayLike, shape: tuple[int, int], smooth: bool = False) -> Self:
        """The objects on another pixel grid, where the pixel corner `p` of this one lies at `p * scale + shift`.

        `smooth` rounds off the steps of masks that were found on a coarser grid.
        """
        scale, shift = np.broadcast_to(scale, 2).astype(float), np.broadcast_to(shift, 2).astype(float)
        if np.allclose(scale, 1, rtol=1e-9, atol=0) and np.allclose(shift, 0, atol=1e-6) and shape == self.shape:
            return self
        resample = rle.interpolated if smooth else rle.resampled
        runs, offsets = resample(self.runs, self.offsets, self.boxes, scale, shift, *shape)
        unmapped = None if self.unmapped is None else self.unmapped.transformed(scale, shift, shape)
        return type(self)(self.objects.drop(columns=DRAWN, errors="ignore"), runs, offsets, shape, unmapped)

    def grown(self, reach_um: ArrayLike, mpp: float) -> Structures:
        """Each object with all that lies within its reach, to about a micrometre."""
        outlines = shapely.buffer(shapely.simplify(self.outlines(), 1 / mpp), np.divide(reach_um, mpp))
        return Structures.from_outlines(outlines, self.objects[["class", "label"]], self.shape)

    def merged(self, groups: np.ndarray, objects: pd.DataFrame) -> Self:
        """Join masks that don't overlap: each object becomes part of the row of `objects` that `groups` gives."""
        owners = np.repeat(groups.astype(np.int64), np.diff(self.offsets))
        order = np.argsort((owners * self.shape[0] + self.runs[:, 0]) * self.shape[1] + self.runs[:, 1], kind="stable")
        runs, begins = rle.joined(self.runs[order], owners[order])
        offsets = np.searchsorted(owners[order][begins], np.arange(len(objects) + 1))
        return type(self)(objects.reset_index(drop=True), runs, offsets, self.shape)

    def without(
        self, others: Structures, among: np.ndarray | None = None, least_share: ArrayLike = 0, mark: bool = False
    ) -> Structures:
        """The objects, or those `among` them, less the pixels of `others`.

        One that keeps no more than `least_share` of its own goes. With `mark`, one that loses any is marked as `cut`.
        """
        is_near = np.zeros(len(self), bool)
        for sides in others.boxes.tolist():
            is_near[self.query(Box(*sides))] = True
        is_near &= True if among is None else among
        if not is_near.any():
            return self
        near = self.take(is_near)
        left = type(self)(near.objects, *_less(near.runs, near.offsets, others.runs, self.shape), self.shape)
        is_cut = left.areas < near.areas
        left = left.assign(**{DRAWN: near.objects[DRAWN].mask(is_cut, None)}) if DRAWN in near.objects else left
        left = left.assign(**{CUT: (is_cut | near._is_cut).astype(float)}) if mark else left
        stays = left.areas > near.areas * np.broadcast_to(least_share, len(self))[is_near]
        return replace(Structures.concat([self.take(~is_near), left.take(stays)]), unmapped=self.unmapped)

    def outside(self, class_name: str) -> Structures:
        """All of the image that no object covers, as one object."""
        return Structures.from_box(Box.of(self.shape), class_name, self.shape).without(self)

    def parents(self) -> pd.arrays.IntegerArray:
        """The label of the glomerulus around each tuft, and of the artery around each lumen."""
        labels = pd.arrays.IntegerArray(np.zeros(len(self), np.int64), np.ones(len(self), bool))
        present = self.classes
        for child, parent in PARENT_CLASS.items():
            if child in present and parent in present:
                is_child, candidates = self.is_class(child), self.of_class(parent)
                found = candidates.locate(self.inner_points[is_child])
                labels[np.flatnonzero(is_child)[found >= 0]] = candidates.labels[found[found >= 0]]
        return labels


def repeated(text: str | None, count: int) -> pd.api.extensions.ExtensionArray:
    """A column of one text, in a tenth of the time that pandas takes to spread it."""
    return pd.arrays.ArrowStringArray(pa.repeat(pa.scalar(text, pa.large_string()), count), dtype=_TEXT)


def within(structures: Structures, area: Structures | None) -> np.ndarray:
    """Which objects have their centroid in `area`."""
    return np.ones(len(structures), bool) if area is None else area.locate(structures.centroids) >= 0


def check_same_size(labels: Iterable[int], image: Iterable[int]) -> None:
    (label_rows, label_cols), (rows, cols) = labels, image
    if (label_rows, label_cols) != (rows, cols):
        raise InputError(
            f"The labels are {label_cols} x {label_rows} px but the image is {cols} x {rows} px: "
            "use labels of the same size, made on this image."
        )


def _less(
    runs: np.ndarray, offsets: np.ndarray, others: np.ndarray, shape: tuple[int, int]
) -> tuple[np.ndarray, np.ndarray]:
    """Runs and their offsets without the pixels of other runs, with all rows laid end to end."""
    width = np.int64(shape[1] + 1)
    (starts, stops), taken = ((one[:, :1] * width + one[:, 1:]).T for one in (runs, others))
    taken = taken[:, np.argsort(taken[0])]
    free_from, free_to = np.append(0, np.maximum.accumulate(taken[1])), np.append(taken[0], shape[0] * width)
    free_from, free_to = free_from[free_from < free_to], free_to[free_from < free_to]
    first = np.searchsorted(free_to, starts, "right")
    counts = np.searchsorted(free_from, stops) - first
    ends = np.append(0, np.cumsum(counts))
    run = np.repeat(np.arange(len(runs)), counts)
    gap = first[run] + np.arange(len(run)) - ends[run]
    sides = np.stack([np.maximum(starts[run], free_from[gap]), np.minimum(stops[run], free_to[gap])], axis=1)
    return np.column_stack([runs[run, 0], sides % width]).astype(np.int32), ends[offsets]


def _follow_pixel_edges(outlines: np.ndarray) -> np.ndarray:
    """Which outlines their masks already hold exactly."""
    parts, part_owners = shapely.get_parts(outlines, return_index=True)
    rings, ring_parts = shapely.get_rings(parts, return_index=True)
    points, point_rings = shapely.get_coordinates(rings, return_index=True)
    off_grid = (points % 1 != 0).any(axis=1)
    off_grid[1:] |= (np.diff(points, axis=0) != 0).all(axis=1) & (np.diff(point_rings) == 0)
    return np.bincount(part_owners[ring_parts[point_rings[off_grid]]], minlength=len(outlines)) == 0
