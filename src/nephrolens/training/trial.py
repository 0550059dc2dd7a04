"""A lab's outlines of one class, as a test of what a model finds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from nephrolens.core.errors import InputError
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.training.lessons import Outlined, Tile, are_scribbles

LEAST_OUTLINES = 3
MATCH_IOU = 0.5
GOOD_IOU = 0.9  # an outline that a user accepted from a model matches that model exactly

type Finder = Callable[[Outlined, str, Structures], Structures | None]


@dataclass(frozen=True)
class Result:
    """How a model did on each outline that it hadn't seen, from 0 to 1, and how much it found on all the tiles."""

    scores: np.ndarray
    found: int

    @property
    def matched(self) -> int:
        return int(np.sum(self.scores > MATCH_IOU))

    def beats(self, other: Result) -> bool:
        """It matches far more outlines; or fits them better by a standard error, without many more finds.

        Those count as in Lee and Liu's measure: recall squared over finds.
        """
        gain = (self.matched - other.matched) / len(self.scores)
        fits = np.clip([self.scores, other.scores], 0, GOOD_IOU)
        own, theirs = np.square(fits.mean(axis=1)) / np.maximum([self.found, other.found], 1)
        lead = fits[0] - fits[1]
        is_clear = lead.mean() > lead.std(ddof=1) / np.sqrt(len(lead))
        return gain >= 0.25 or bool(is_clear and gain >= 0 and own >= 0.85 * theirs)


class Trial:
    """`outlines` lists each outline's tile and label, tile by tile. Every array of scores follows it."""

    def __init__(self, name: str, tiles: Sequence[Tile]) -> None:
        self.name, self.tiles = name, tiles
        self.sources = list({id(tile.source): tile.source for tile in tiles}.values())
        self.is_scribbled = all(are_scribbles(one.structures.of_class(name)) for one in self.sources)
        self.own = [np.intersect1d(tile.own, tile.labels[name]) for tile in tiles]
        self.outlines = [(k, label) for k, labels in enumerate(self.own) for label in labels.tolist()]
        if len(self.outlines) < LEAST_OUTLINES:
            raise InputError(
                f"Teaching {name} needs {LEAST_OUTLINES} or more outlines, and {len(self.outlines)} count: "
                "draw a dozen, and check the regions and the pixel size."
            )
        self.tile_of = np.array([k for k, _ in self.outlines])
        self.areas = np.concatenate(
            [np.bincount(tile.labels[name].ravel())[own] for tile, own in zip(tiles, self.own, strict=True)]
        )

    def match(self, k: int, found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each outline of tile `k`, its IoU with its best find, or a scribble's found share; and that find."""
        drawn, own = self.tiles[k].labels[self.name], self.own[k]
        is_shared, sizes = np.isin(drawn, own) & (found > 0), np.bincount(found.ravel())
        pairs = np.searchsorted(own, drawn[is_shared]) * len(sizes) + found[is_shared]
        shared = np.bincount(pairs, minlength=len(own) * len(sizes)).reshape(len(own), len(sizes))
        areas, best, most = self.areas[self.tile_of == k], shared.argmax(axis=1), shared.max(axis=1)
        return shared.sum(axis=1) / areas if self.is_scribbled else most / (areas + sizes[best] - most), best

    def result(self, scores: np.ndarray, found: int) -> Result:
        """Of the outlines that a person checked, if there are enough. A model's own can't be a test of it."""
        is_checked = np.array([self.tiles[k].source.is_checked[label - 1] for k, label in self.outlines])
        return Result(scores[is_checked] if is_checked.sum() >= LEAST_OUTLINES else scores, found)

    def result_of(self, find: Finder, mpp: float) -> Result | None:
        """How a model does on the tiles, which have pixels of `mpp`, if it knows the class."""
        scores, count = np.zeros(len(self.outlines)), 0
        for source in self.sources:
            own = {k: tile for k, tile in enumerate(self.tiles) if tile.source is source}
            area = Structures.concat([Structures.from_box(tile.area, "", source.slide.shape) for tile in own.values()])
            if (found := find(source, self.name, area)) is None:
                return None
            working = source.slide.resampled(mpp)
            step = working.step_from(source.slide)
            found = found.transformed(1 / step, 0, working.shape)
            for k, tile in own.items():
                window = Box.around(tile.area.centre / step - 0.5, len(tile.image))
                labels = found.render(window, np.arange(1, len(found) + 1), dtype=np.int32)
                count += len(tile.centred_here(labels))
                scores[self.tile_of == k] = self.match(k, labels)[0]
        return self.result(scores, count)
