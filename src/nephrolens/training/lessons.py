"""From a lab's outlines or scribbles to the tiles that a head is taught on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import cv2
import numpy as np

from nephrolens.core.classes import EXCLUDE, PARENT_CLASS, TRAINING_REGION
from nephrolens.core.regions import is_checked, named_area
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures, within
from nephrolens.core.tiling import Box, grid
from nephrolens.segmentation.learned.description import BACKGROUND
from nephrolens.segmentation.tissue import find_tissue

TILE, MARGIN = 384, 32
PIXELS_ACROSS = 60  # a typical object of the smallest class; of a wider one, a head sees too little at once
PIXEL_SIZES = 0.4, 4.0  # the finest and the coarsest, in µm
STROKE_SPAN = 0.75  # of its object's diameter
STROKE = 22  # a scribble's area over the square of its half width; a disc has 3, a long tubule 15


@dataclass(frozen=True)
class Outlined:
    """A slide, its objects, and its regions. In a region `training`, every object of their classes is outlined."""

    slide: Slide
    subject: str
    structures: Structures
    regions: Structures | None

    @cached_property
    def is_checked(self) -> np.ndarray:
        return is_checked(self.structures)

    def complete_in(self, region: str | None) -> Structures:
        regions = self.regions or Structures.empty(self.slide.shape)
        return named_area(regions, region) if region else regions.of_class(TRAINING_REGION)

    def in_section(self, name: str) -> Self:
        """With the rest of the slide excluded, as that is another subject's."""
        area = named_area(self.regions, name)
        regions = Structures.concat([*filter(None, [self.regions]), area.outside(EXCLUDE)])
        return replace(self, structures=self.structures.take(within(self.structures, area)), regions=regions)


def fitting_pixel_size(slides: Sequence[Outlined], classes: Sequence[str]) -> float:
    """The pixel size at which the typical object of the smallest class that has no parent is easy to see."""

    def fitting(name: str) -> float:
        sizes = [_pixel_sizes(one.structures.of_class(name), one.slide.mpp) for one in slides]
        return float(np.percentile(np.concatenate(sizes), 75))

    smallest = min(fitting(name) for name in classes if PARENT_CLASS.get(name) not in classes)
    return round(float(np.clip(smallest, *PIXEL_SIZES)), 2)


def _pixel_sizes(objects: Structures, mpp: float) -> np.ndarray:
    """The one that suits each object. A stroke tells its object's size, but must not vanish in pixels of over 1 µm."""
    if not are_scribbles(objects):
        return objects.diameters * mpp / PIXELS_ACROSS
    lengths = np.hypot(*(objects.boxes[:, 2:] - objects.boxes[:, :2]).T).clip(1)
    return np.minimum(lengths * mpp / STROKE_SPAN / PIXELS_ACROSS, (objects.areas / lengths * mpp).clip(1))


def are_scribbles(objects: Structures) -> bool:
    """Whether these are mostly strokes of a brush, and not outlines."""
    ratios = []
    for k in np.flatnonzero(objects.areas)[:: len(objects) // 30 + 1]:
        mask = objects.mask(k, objects.bounds(np.array([k])).grown(1)).view(np.uint8)
        half_width = cv2.distanceTransform(mask, cv2.DIST_L2, 5).max() - 0.5  # to the edge of a pixel, not its middle
        ratios.append(objects.areas[k] / half_width**2)
    return bool(ratios) and bool(np.median(ratios) > STROKE)


@dataclass(frozen=True, eq=False)
class Tile:
    """A square of a slide at the model's pixel size, with a margin.

    `labels` holds, for each class that the slide has, each outline's position among the slide's objects, plus one.
    `own` lists those of them that no other tile has for its own. `complete` is where nothing is left unoutlined,
    `background` what was marked as such, `on_slide` what is no mirror image, and `usable` all that counts.
    """

    source: Outlined
    area: Box
    image: np.ndarray
    labels: dict[str, np.ndarray]
    own: np.ndarray
    complete: np.ndarray
    background: np.ndarray
    on_slide: np.ndarray
    usable: np.ndarray

    def centred_here(self, labels: np.ndarray) -> np.ndarray:
        """Those labels of an image of this tile whose objects are its own, and not a neighbour's."""
        objects = Structures.from_labels(labels, "")
        middles = objects.centroids.astype(int)
        is_inside = ((middles >= MARGIN) & (middles < MARGIN + TILE)).all(axis=1)
        return objects.labels[is_inside & self.usable[*middles.T]]


def _spaced(points: np.ndarray, taken: list[tuple[int, int]], most: int) -> list[tuple[int, int]]:
    """The `taken` places in the grid of tiles, and evenly of those that hold `points`, to make up to `most`."""
    places = [place for place in dict.fromkeys(map(tuple, (points // TILE).astype(int).tolist())) if place not in taken]
    room = most - len(taken)
    return taken + places[:: -(-len(places) // room) or 1] if room > 0 else taken


def tiles_of(
    one: Outlined, classes: Sequence[str], mpp: float, region: str | None, most: int, sought: str | None = None
) -> Iterator[Tile]:
    """Up to `most` tiles: those with a person's outlines first, then with a model's, then from all over the tissue.

    With a `sought` class, the outlines of the others choose no tile.
    """
    working = one.slide.resampled(mpp, use_pyramid=True)
    step = working.step_from(one.slide)
    regions = one.regions or Structures.empty(one.slide.shape)
    objects, complete, excluded = (
        part.transformed(1 / step, 0, working.shape)
        for part in (one.structures, one.complete_in(region), regions.of_class(EXCLUDE))
    )
    is_background = objects.objects["class"].str.lower().eq(BACKGROUND).to_numpy()
    points = objects.inner_points
    counts = (objects.areas > 0) & (excluded.locate(points) < 0) & (complete.locate(points) >= 0 if complete else True)
    is_marked = (objects.is_class(*[sought] if sought else classes) | is_background) & counts
    places: list[tuple[int, int]] = []
    for marks in (points[is_marked & (one.is_checked | is_background)], points[is_marked]):
        places = _spaced(marks, places, max(2 * most // 3, 1))
    spread = complete.spread_points(most) if complete else find_tissue(one.slide).spread_points(most) / step
    for row, col in _spaced(spread, places, most):
        box = Box(row * TILE, col * TILE, (row + 1) * TILE, (col + 1) * TILE)
        if not grid(working.shape, TILE, box):
            continue
        window, positions = box.grown(MARGIN), np.arange(1, len(objects) + 1)
        on_slide = np.zeros(window.shape, bool)
        on_slide[window.clipped(Box.of(working.shape)).within(window)] = True
        usable = on_slide & ~excluded.cover(window) & (complete.cover(window) if complete else True)
        labels = {
            name: objects.render(window, positions * objects.is_class(name), dtype=np.int32)
            for name in classes
            if name in objects.classes
        }
        background = objects.render(window, is_background, dtype=np.uint8).view(bool)
        own, image = positions[counts & (points // TILE == (row, col)).all(axis=1)], working.read_mirrored(window)
        yield Tile(one, window.scaled(step), image, labels, own, complete.cover(window), background, on_slide, usable)
