"""Teaching a class in a minute, without PyTorch, from a few outlines or scribbles.

What is left unoutlined is mostly background, but may hold more objects. So a first head surveys the tiles. Its surest
finds join the lesson as guesses, those nearly as sure are left out, and the others are stressed as background. Where
the unoutlined objects are too many for that, a head that knows only the outlines and their rims thins them out first.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from nephrolens._utils.progress import report
from nephrolens.core.errors import InputError
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box, default_workers
from nephrolens.segmentation.learned.description import Description, outputs_for
from nephrolens.segmentation.learned.eight_bit import calibrated
from nephrolens.segmentation.learned.inference import chances, label_outputs
from nephrolens.segmentation.learned.model import Model
from nephrolens.segmentation.learned.runtime import session_of
from nephrolens.training.augmenting import restained
from nephrolens.training.head import Backbone, Head, fit_head
from nephrolens.training.kinds import (
    BACKGROUND,
    DOUBTFUL,
    EDGE_SHARES,
    FROM_SURVEY,
    FROM_TILES,
    FROM_VIEWS,
    GUESSED,
    INSIDE,
    RIMS,
    SHARES,
    SURVEY_SHARES,
    Marks,
)
from nephrolens.training.lessons import Outlined, Tile, are_scribbles, tiles_of

TILES, FOLDS, LEAST_OUTLINES = 36, 3, 3
VIEWS, VIEW, PIXELS = 72, 128, 16_000
MATCH_IOU = 0.5
GOOD_IOU = 0.9  # an outline that a user accepted from a model matches that model exactly
STIFF = 4  # too stiff a head to learn the unoutlined objects by heart as background
ALIKE, KEPT, SURE = 0.82, 0.9, 0.95  # of the usual confidence in an outlined object
LEAN = 1.0  # in log odds: without it, objects that a head hasn't seen come out a tenth too small
CROWDED, MOST_THINNED = 0.08, 0.95  # shares of the unoutlined pixels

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


class Lesson:
    """One class: its pixels' features, and what is known of each."""

    def __init__(self, name: str, tiles: Sequence[Tile], backbone: Backbone, about: Description, size: int) -> None:
        self.name, self.backbone, self.size = name, backbone, size
        self.about = replace(about, outputs=outputs_for([name]))
        self.tiles = tiles
        self.rng = np.random.default_rng(0)
        sources = list({id(tile.source): tile.source for tile in self.tiles}.values())
        self.is_scribbled = all(are_scribbles(one.structures.of_class(name)) for one in sources)
        self.outlines = [(k, label) for k, tile in enumerate(self.tiles) for label in self._own(tile).tolist()]
        if len(self.outlines) < LEAST_OUTLINES:
            raise InputError(
                f"Teaching {name} needs {LEAST_OUTLINES} or more outlines, and {len(self.outlines)} count: "
                "draw a dozen, and check the regions and the pixel size."
            )
        self.areas = np.array([np.sum(self.tiles[k].labels[name] == label) for k, label in self.outlines[:500]])
        self.marks = [Marks(tile, name, self.is_scribbled) for tile in self.tiles]
        self.features, self.places = np.empty((0, sum(backbone.widths.values())), np.float32), np.empty((0, 3), int)

    def _own(self, tile: Tile) -> np.ndarray:
        return np.intersect1d(tile.own, tile.labels[self.name])

    @property
    def _are_judged(self) -> np.ndarray:
        """Which outlines make the test. A model's own can't be a test of it."""
        judged = np.array([self.tiles[k].source.is_checked[label - 1] for k, label in self.outlines])
        return judged if judged.sum() >= LEAST_OUTLINES else np.ones_like(judged)

    def _sample(
        self, k: int, image: np.ndarray, places: np.ndarray, counts: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Features of some pixels of each kind in a view of tile `k`, whose pixels come from `places`."""
        kinds = self.marks[k].kinds[places[..., 0], places[..., 1]].ravel()
        chosen = [self.rng.permutation(np.flatnonzero(kinds == kind))[:count] for kind, count in enumerate(counts)]
        points = np.column_stack(np.unravel_index(np.concatenate(chosen), places.shape[:2]))
        features = self.backbone.features(image, points) if len(points) else self.features[:0]
        return features, np.column_stack([np.full(len(points), k), places[*points.T]])

    def _add(self, samples: Iterator[tuple[np.ndarray, np.ndarray]]) -> None:
        parts = [(self.features, self.places), *samples]
        self.features, self.places = (np.concatenate([part[k] for part in parts]) for k in range(2))

    def _whole_tiles(self, shares: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        totals = np.array([np.bincount(one.kinds.ravel(), minlength=len(SHARES)) for one in self.marks])
        for k, counts in enumerate(np.ceil(self.size * shares * totals / totals.sum(axis=0).clip(1)).astype(int)):
            report(f"Reading {self.name}", k, len(self.tiles))
            yield self._sample(k, self.tiles[k].image, _places(len(self.tiles[k].image)), counts)

    def _changed_views(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for number in self.rng.permutation(max(VIEWS, len(self.outlines)))[:VIEWS]:
            k, label = self.outlines[number % len(self.outlines)]
            tile, side = self.tiles[k], round(VIEW * np.exp(self.rng.uniform(-0.35, 0.35)))
            middle = np.argwhere(tile.labels[self.name] == label).mean(axis=0)
            corner = np.clip(middle - side / 2, 0, len(tile.image) - side).astype(int)
            places = _places(VIEW) * side // VIEW + corner
            image = cv2.resize(tile.image[corner[0] :, corner[1] :][:side, :side], (VIEW, VIEW))
            turns, flip = self.rng.integers(4), self.rng.choice([-1, 1])
            image, places = (np.rot90(one, turns)[::flip] for one in (image, places))
            image = restained(np.ascontiguousarray(image), 0, self.rng) if number % 2 else image
            yield self._sample(k, image, places, (self.size * FROM_VIEWS / VIEWS).astype(int) + 1)

    def _sampled(self, maps: Iterable[np.ndarray]) -> np.ndarray:
        """From a map for each tile, the value at each pixel whose features were read."""
        return np.stack(list(maps))[*self.places.T]

    def _around(self, outlines: Sequence[tuple[int, int]]) -> np.ndarray:
        """Which of the pixels that were read lie in or beside some outlines."""
        nearest, is_near = self._sampled(one.nearest for one in self.marks), np.zeros(len(self.places), bool)
        for source in {id(self.tiles[k].source) for k, _ in outlines}:
            on_slide = np.array([id(one.source) == source for one in self.tiles])[self.places[:, 0]]
            is_near |= on_slide & np.isin(
                nearest, [label for k, label in outlines if id(self.tiles[k].source) == source]
            )
        return is_near

    def _fit(self, shares: np.ndarray = SHARES, stiffness: float = 1, aside: np.ndarray | bool = False) -> Head:
        kinds = np.where(aside, DOUBTFUL, self._sampled(one.kinds for one in self.marks))
        # A few mistakes must not weigh as much as many.
        weights = (shares / np.maximum(np.bincount(kinds, minlength=len(SHARES)), self.size * SHARES / 4 + 1))[kinds]
        is_inside = np.isin(kinds, [INSIDE, GUESSED])
        answers = np.column_stack([is_inside, is_inside & self._sampled(one.cores for one in self.marks)])
        return fit_head(self.features[weights > 0], answers[weights > 0], weights[weights > 0], stiffness)

    def _model(self, head: Head) -> Model:
        session = session_of(self.backbone.with_heads([head], self.about), default_workers())
        return Model(Path(self.name), self.about, session, "float")

    def _finds(
        self, head: Head, tiles: Sequence[int], is_survey: bool = False
    ) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """For each tile, the labels of what a head finds, and the confidence in each."""
        model, finds = self._model(head), {}
        for done, k in enumerate(tiles):
            report(f"Trying {self.name}", done, len(tiles))
            logits = model.logits(self.tiles[k].image)
            labels = label_outputs(logits, self.about, [self.name])[self.name].labels
            if not is_survey:  # or an object at the edge is scored together with its mirror image
                labels = labels * self.tiles[k].on_slide
            areas = np.bincount(labels.ravel())
            confidence = np.bincount(labels.ravel(), chances(logits[0]).ravel()) / areas.clip(1)
            finds[k] = labels, confidence * (areas >= self.least_area) * (np.arange(len(areas)) > 0)
        return finds

    @property
    def least_area(self) -> float:
        return 0.3 * float(np.percentile(self.areas, 20))

    def _score(self, k: int, label: int, found: np.ndarray) -> tuple[float, int]:
        """An outline's IoU with its best find, or how much of a scribble was found; and that find's label."""
        inside = self.tiles[k].labels[self.name] == label
        shared = np.bincount(found[inside], minlength=2)
        best = int(shared[1:].argmax()) + 1
        if self.is_scribbled:
            return float(shared[1:].sum() / inside.sum()), best * bool(shared[best])
        return float(shared[best] / np.sum(inside | (found == best))), best * bool(shared[best])

    def _thin_out(self, plain: int) -> None:
        """Where objects crowd the unoutlined pixels, leave out those most like one. The first `plain` are unchanged.

        Half of all objects' pixels score above the median of outlines that a head hasn't seen, which gives their share.
        """
        kinds, is_plain = self._sampled(one.kinds for one in self.marks), np.arange(len(self.places)) < plain
        is_open = is_plain & (kinds == BACKGROUND) & ~self._sampled(tile.complete for tile in self.tiles)
        if not (is_open.any() and RIMS in kinds):
            return
        tile, row, col = self.places.T
        folds = (tile + 2 * row // len(self.tiles[0].image) + 2 * (2 * col // len(self.tiles[0].image))) % FOLDS
        for fold in range(FOLDS):
            folds[self._around(self.outlines[fold::FOLDS])] = fold
        odds = np.zeros(len(kinds))
        for aside in folds == np.arange(FOLDS)[:, None]:
            odds[aside] = self._fit(SURVEY_SHARES, STIFF, aside).log_odds(self.features[aside])
        if (share := 2 * np.mean(odds[is_open] >= np.median(odds[is_plain & (kinds == INSIDE)]))) >= CROWDED:
            head = self._fit(EDGE_SHARES, STIFF)
            # Twice their share, as an object that is taught as background does more harm than lost background.
            least = np.quantile(head.log_odds(self.features[is_open]), 1 - min(2 * share, MOST_THINNED))
            self.trust(self._model(head), least)

    def _held_aside(self) -> tuple[np.ndarray, np.ndarray]:
        """Each outline's score by a head that wasn't taught it, and that head's confidence in the find."""
        subjects = pd.factorize(np.array([self.tiles[k].source.subject for k, _ in self.outlines]))[0]
        by_subject = subjects.max() + 1 >= FOLDS
        folds = (subjects if by_subject else np.arange(len(self.outlines))) % FOLDS
        scores, confidences = np.zeros((2, len(self.outlines)))
        for fold in range(FOLDS):
            aside = [self.outlines[n] for n in np.flatnonzero(folds == fold)]
            is_aside = self._around(aside)
            if by_subject:  # its background too, or the head would learn that this stain means nothing is there
                unseen = {self.tiles[k].source.subject for k, _ in aside}
                is_aside = np.array([one.source.subject in unseen for one in self.tiles])[self.places[:, 0]]
            finds = self._finds(self._fit(aside=is_aside).leaning(LEAN), sorted({k for k, _ in aside}))
            for n, (k, label) in zip(np.flatnonzero(folds == fold), aside, strict=True):
                scores[n], best = self._score(k, label, finds[k][0])
                confidences[n] = finds[k][1][best]
        return scores, confidences

    def trust(self, model: Model, least_odds: float = 0) -> None:
        """Leave out what a model takes for this class. Unoutlined tubules outnumber the background."""
        for done, one in enumerate(self.marks):
            report(f"Surveying {self.name}", done, len(self.tiles))
            one.doubt(model.logits(one.tile.image)[model.description.outputs.index(self.name)] > least_odds)

    def _survey(self) -> None:
        finds = self._finds(self._fit(SURVEY_SHARES, STIFF), range(len(self.tiles)), is_survey=True)
        usual = np.median([finds[k][1][self._score(k, label, finds[k][0])[1]] for k, label in self.outlines])
        for marks, (labels, confidence) in zip(self.marks, finds.values(), strict=True):
            marks.reconsider(labels, confidence >= ALIKE * usual)
            if usual and not self.is_scribbled:
                marks.guess(labels, (confidence >= SURE * usual) & (np.bincount(labels.ravel()) >= 2 * self.least_area))

    def learn(self) -> tuple[Head, float, Result]:
        """The head, the least confidence that its finds should have, and how it did."""
        self._add(self._whole_tiles(FROM_TILES))
        plain = len(self.places)
        self._add(self._changed_views())
        self._thin_out(plain)
        self._survey()
        self._add(self._whole_tiles(FROM_SURVEY))
        scores, confidences = self._held_aside()
        least = max(0.5, KEPT * float(np.median(confidences[scores > MATCH_IOU]))) if scores.max() > MATCH_IOU else 0.5
        head = self._fit().leaning(LEAN)
        found = sum(
            len(self.tiles[k].centred_here(labels * (confidence >= least)[labels]))
            for k, (labels, confidence) in self._finds(head, range(len(self.tiles))).items()
        )
        return head, least, Result((scores * (confidences >= least))[self._are_judged], found)

    def result_of(self, find: Finder) -> Result | None:
        """How another model does on the same outlines and tiles, if it knows the class."""
        scores, count = np.zeros(len(self.outlines)), 0
        for source in {id(tile.source): tile.source for tile in self.tiles}.values():
            own = {k: tile for k, tile in enumerate(self.tiles) if tile.source is source}
            area = Structures.concat([Structures.from_box(tile.area, "", source.slide.shape) for tile in own.values()])
            if (found := find(source, self.name, area)) is None:
                return None
            working = source.slide.resampled(self.about.mpp)
            step = working.step_from(source.slide)
            found = found.transformed(1 / step, 0, working.shape)
            for k, tile in own.items():
                window = Box.around(tile.area.centre / step - 0.5, len(tile.image))
                labels = found.render(window, np.arange(1, len(found) + 1), dtype=np.int32)
                count += len(tile.centred_here(labels))
                for n in (n for n, (at, _) in enumerate(self.outlines) if at == k):
                    scores[n] = self._score(k, self.outlines[n][1], labels)[0]
        return Result(scores[self._are_judged], count)


def _places(side: int) -> np.ndarray:
    """The row and column of each pixel of a square."""
    return np.moveaxis(np.indices((side, side)), 0, -1)


def teach(
    slides: Sequence[Outlined], classes: Sequence[str], start: Model, mpp: float, region: str | None, shipped: Finder
) -> tuple[bytes, pd.DataFrame]:
    """A model file for `classes`, and a row for each with its result, beside the `shipped` model's."""
    backbone = Backbone(start.path.read_bytes(), start.description.stages or 0)
    about = replace(
        start.description,
        mpp=mpp,
        min_area_um2=(4 * mpp) ** 2,
        min_confidence=0,
        coarse_mpp=None,
        deferred=(),
        prominences={},
        sure_cores={},
    )
    heads, rows, limits, images = [], [], {}, []
    for name in classes:  # each has tiles of its own, or a common class would crowd out a rare one
        chosen = [one for one in slides if name in one.structures.classes]
        chosen = chosen[:: -(-len(chosen) // TILES)]
        tiles = [tile for one in chosen for tile in tiles_of(one, classes, mpp, region, -(-TILES // len(chosen)), name)]
        images += [tile.image for tile in tiles[: -(-8 // len(classes))]]
        lesson = Lesson(name, tiles, backbone, about, round(PIXELS / np.sqrt(len(classes))))
        if name in start.description.classes:
            lesson.trust(start)
        head, least, result = lesson.learn()
        before = lesson.result_of(shipped)
        heads.append(head)
        limits[name] = (lesson.least_area * mpp**2, least)
        row = {"class": name, "outlines": len(result.scores), "used": before is None or result.beats(before)}
        for prefix, one in {"": result, "shipped_": before}.items():
            row |= (
                {f"{prefix}matched": one.matched, f"{prefix}overlap": one.scores.mean(), f"{prefix}found": one.found}
                if one
                else {}
            )
        rows.append(row)
    deferred = tuple(str(row["class"]) for row in rows if not row["used"])
    about = replace(about, outputs=outputs_for(list(classes)), taught=tuple(classes), deferred=deferred, limits=limits)
    return calibrated(backbone.with_heads(heads, about), images), pd.DataFrame(rows)
