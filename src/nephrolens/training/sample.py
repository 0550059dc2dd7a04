"""The pixels of a lesson whose features were read, and the heads that are fitted to them."""

from collections.abc import Iterable, Iterator, Sequence

import cv2
import numpy as np

from nephrolens._utils.progress import report
from nephrolens.training.augmenting import restained
from nephrolens.training.head import Backbone, Head, fit_head
from nephrolens.training.kinds import DOUBTFUL, FROM_VIEWS, GUESSED, INSIDE, SHARES, Marks

VIEWS, VIEW = 72, 128

type Outline = tuple[int, int]  # its tile's position, and its label there
type Read = tuple[np.ndarray, np.ndarray]


class Sample:
    """About `size` pixels. Each has a row of `features`, and one of `places`: its tile, row and column."""

    def __init__(self, name: str, marks: Sequence[Marks], backbone: Backbone, size: int) -> None:
        self.name, self.marks, self.backbone, self.size = name, marks, backbone, size
        self.rng = np.random.default_rng(0)
        self.features, self.places = np.empty((0, sum(backbone.widths.values())), np.float32), np.empty((0, 3), int)

    def read_tiles(self, shares: np.ndarray) -> None:
        """Add so much of each kind from the tiles as they are."""
        totals = np.array([np.bincount(one.kinds.ravel(), minlength=len(SHARES)) for one in self.marks])
        parts = []
        for k, counts in enumerate(np.ceil(self.size * shares * totals / totals.sum(axis=0).clip(1)).astype(int)):
            report(f"Reading {self.name}", k, len(self.marks))
            image = self.marks[k].tile.image
            parts.append(self._read(k, image, _places(len(image)), counts))
        self._add(parts)

    def read_views(self, outlines: Sequence[Outline]) -> None:
        """Add pixels from views of the outlines that are scaled, turned and restained."""
        self._add(self._changed_views(outlines))

    def _changed_views(self, outlines: Sequence[Outline]) -> Iterator[Read]:
        for number in self.rng.permutation(max(VIEWS, len(outlines)))[:VIEWS]:
            k, label = outlines[number % len(outlines)]
            tile, side = self.marks[k].tile, round(VIEW * np.exp(self.rng.uniform(-0.35, 0.35)))
            middle = np.argwhere(tile.labels[self.name] == label).mean(axis=0)
            corner = np.clip(middle - side / 2, 0, len(tile.image) - side).astype(int)
            places = _places(VIEW) * side // VIEW + corner
            image = cv2.resize(tile.image[corner[0] :, corner[1] :][:side, :side], (VIEW, VIEW))
            turns, flip = self.rng.integers(4), self.rng.choice([-1, 1])
            image, places = (np.rot90(one, turns)[::flip] for one in (image, places))
            image = restained(np.ascontiguousarray(image), 0, self.rng) if number % 2 else image
            yield self._read(k, image, places, (self.size * FROM_VIEWS / VIEWS).astype(int) + 1)

    def _read(self, k: int, image: np.ndarray, places: np.ndarray, counts: np.ndarray) -> Read:
        """Some pixels of each kind in a view of tile `k`, whose pixels come from `places`."""
        kinds = self.marks[k].kinds[places[..., 0], places[..., 1]].ravel()
        chosen = [self.rng.permutation(np.flatnonzero(kinds == kind))[:count] for kind, count in enumerate(counts)]
        points = np.column_stack(np.unravel_index(np.concatenate(chosen), places.shape[:2]))
        features = self.backbone.features(image, points) if len(points) else self.features[:0]
        return features, np.column_stack([np.full(len(points), k), places[*points.T]])

    def _add(self, reads: Iterable[Read]) -> None:
        parts = [(self.features, self.places), *reads]
        self.features, self.places = (np.concatenate([part[k] for part in parts]) for k in range(2))

    def values_in(self, maps: Iterable[np.ndarray]) -> np.ndarray:
        """From a map for each tile, the value at each pixel."""
        return np.stack(list(maps))[*self.places.T]

    @property
    def kinds(self) -> np.ndarray:
        return self.values_in(one.kinds for one in self.marks)

    def around(self, outlines: Sequence[Outline]) -> np.ndarray:
        """Which of the pixels lie in or beside some outlines."""
        nearest, is_near = self.values_in(one.nearest for one in self.marks), np.zeros(len(self.places), bool)
        sources = np.array([id(one.tile.source) for one in self.marks])
        for source in {sources[k] for k, _ in outlines}:
            labels = [label for k, label in outlines if sources[k] == source]
            is_near |= (sources == source)[self.places[:, 0]] & np.isin(nearest, labels)
        return is_near

    def fit(self, shares: np.ndarray = SHARES, stiffness: float = 1, aside: np.ndarray | bool = False) -> Head:
        kinds = np.where(aside, DOUBTFUL, self.kinds)
        # A few mistakes must not weigh as much as many.
        weights = (shares / np.maximum(np.bincount(kinds, minlength=len(SHARES)), self.size * SHARES / 4 + 1))[kinds]
        is_inside = np.isin(kinds, [INSIDE, GUESSED])
        answers = np.column_stack([is_inside, is_inside & self.values_in(one.cores for one in self.marks)])
        return fit_head(self.features[weights > 0], answers[weights > 0], weights[weights > 0], stiffness)


def _places(side: int) -> np.ndarray:
    """The row and column of each pixel of a square."""
    return np.moveaxis(np.indices((side, side)), 0, -1)
