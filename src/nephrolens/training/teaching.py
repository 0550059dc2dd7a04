"""Teaching a class in a minute, without PyTorch, from a few outlines or scribbles.

What is left unoutlined is mostly background, but may hold more objects. So a first head surveys the tiles. Its surest
finds join the lesson as guesses, those nearly as sure are left out, and the others are stressed as background. Where
the unoutlined objects are too many for that, a head that knows only the outlines and their rims thins them out first.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from nephrolens._utils.progress import report
from nephrolens.core.tiling import default_workers
from nephrolens.segmentation.learned.description import Description, outputs_for
from nephrolens.segmentation.learned.eight_bit import calibrated
from nephrolens.segmentation.learned.inference import chances, label_outputs
from nephrolens.segmentation.learned.model import Model
from nephrolens.segmentation.learned.runtime import session_of
from nephrolens.training.head import Backbone, Head
from nephrolens.training.kinds import (
    BACKGROUND,
    EDGE_SHARES,
    FROM_SURVEY,
    FROM_TILES,
    INSIDE,
    RIMS,
    SURVEY_SHARES,
    Marks,
)
from nephrolens.training.lessons import Outlined, Tile, tiles_of
from nephrolens.training.sample import Sample
from nephrolens.training.trial import MATCH_IOU, Finder, Result, Trial

TILES, FOLDS, PIXELS = 36, 3, 16_000
STIFF = 4  # too stiff a head to learn the unoutlined objects by heart as background
ALIKE, KEPT, SURE = 0.82, 0.9, 0.95  # of the usual confidence in an outlined object
# Log odds, by pixels across. A head finds a small object whole, but a tenth too little of a large one.
LEANS = {20: 0.0, 40: 1.0}
CROWDED, MOST_THINNED = 0.08, 0.95  # shares of the unoutlined pixels
# These never fill a kidney. Where much of it looks like them, they are only hard to learn.
SPARSE = ("glomerulus", "tuft", "artery", "lumen", "vein")


class Lesson:
    """One class: what is known of each pixel of its tiles, and the steps from there to a head."""

    def __init__(self, name: str, tiles: Sequence[Tile], backbone: Backbone, about: Description, size: int) -> None:
        self.name, self.tiles, self.backbone = name, tiles, backbone
        self.about = replace(about, outputs=outputs_for([name]))
        self.trial = Trial(name, tiles)
        self.marks = [Marks(tile, name, self.trial.is_scribbled) for tile in tiles]
        self.sample = Sample(name, self.marks, backbone, size)
        self.least_area = 0.3 * float(np.percentile(self.trial.areas, 20))
        across = np.inf if self.trial.is_scribbled else np.sqrt(4 / np.pi * np.percentile(self.trial.areas, 75))
        self.lean = float(np.interp(across, list(LEANS), list(LEANS.values())))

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

    def _tried(self, finds: dict[int, tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        """Two rows: each outline's score, and the confidence in its find. Both are 0 beyond the tiles of `finds`."""
        tried = np.zeros((2, len(self.trial.outlines)))
        for k, (labels, confidence) in finds.items():
            scores, best = self.trial.match(k, labels)
            tried[:, self.trial.tile_of == k] = scores, confidence[best]
        return tried

    def _likely(self, model: Model, least_odds: float) -> Iterable[np.ndarray]:
        for done, tile in enumerate(self.tiles):
            report(f"Surveying {self.name}", done, len(self.tiles))
            yield model.logits(tile.image)[model.description.outputs.index(self.name)] > least_odds

    def _doubt(self, likely: Iterable[np.ndarray]) -> None:
        for marks, is_likely in zip(self.marks, likely, strict=True):
            marks.doubt(is_likely)

    def trust(self, model: Model) -> None:
        """Leave out what a model takes for this class, if it sees most of what is outlined."""
        likely = np.stack(list(self._likely(model, 0)))
        if likely[np.stack([one.kinds for one in self.marks]) == INSIDE].mean() >= 0.5:
            self._doubt(likely)

    def _thin_out(self, plain: int) -> None:
        """Where objects crowd the unoutlined pixels, leave out those most like one. The first `plain` are unchanged.

        Half of all objects' pixels score above the median of outlines that a head hasn't seen, which gives their share.
        """
        sample, side = self.sample, len(self.tiles[0].image)
        kinds, is_plain = sample.kinds, np.arange(len(sample.places)) < plain
        is_open = is_plain & (kinds == BACKGROUND) & ~sample.values_in(tile.complete for tile in self.tiles)
        if self.name in SPARSE or not (is_open.any() and RIMS in kinds):
            return
        tile, row, col = sample.places.T
        folds = (tile + 2 * row // side + 2 * (2 * col // side)) % FOLDS
        for fold in range(FOLDS):
            folds[sample.around(self.trial.outlines[fold::FOLDS])] = fold
        odds = np.zeros(len(kinds))
        for aside in folds == np.arange(FOLDS)[:, None]:
            odds[aside] = sample.fit(SURVEY_SHARES, STIFF, aside).log_odds(sample.features[aside])
        if (share := 2 * np.mean(odds[is_open] >= np.median(odds[is_plain & (kinds == INSIDE)]))) >= CROWDED:
            head = sample.fit(EDGE_SHARES, STIFF)
            # Twice their share, as an object that is taught as background does more harm than lost background.
            least = np.quantile(head.log_odds(sample.features[is_open]), 1 - min(2 * share, MOST_THINNED))
            self._doubt(self._likely(self._model(head), least))

    def _survey(self) -> None:
        finds = self._finds(self.sample.fit(SURVEY_SHARES, STIFF), range(len(self.tiles)), is_survey=True)
        usual = np.median(self._tried(finds)[1])
        for marks, (labels, confidence) in zip(self.marks, finds.values(), strict=True):
            marks.reconsider(labels, confidence >= ALIKE * usual)
            if usual:
                marks.guess(labels, (confidence >= SURE * usual) & (np.bincount(labels.ravel()) >= 2 * self.least_area))

    def _held_aside(self) -> np.ndarray:
        """Each outline as tried by a head that wasn't taught it."""
        outlines, tile_of = self.trial.outlines, self.trial.tile_of
        subject_of = np.array([tile.source.subject for tile in self.tiles])
        subjects = pd.factorize(subject_of[tile_of])[0]
        by_subject = subjects.max() + 1 >= FOLDS
        tried = np.zeros((2, len(outlines)))
        for own in (subjects if by_subject else np.arange(len(outlines))) % FOLDS == np.arange(FOLDS)[:, None]:
            if by_subject:  # its background too, or the head would learn that this stain means nothing is there
                aside = np.isin(subject_of, subject_of[tile_of[own]])[self.sample.places[:, 0]]
            else:
                aside = self.sample.around([outlines[n] for n in np.flatnonzero(own)])
            head = self.sample.fit(aside=aside).leaning(self.lean)
            tried[:, own] = self._tried(self._finds(head, np.unique(tile_of[own]).tolist()))[:, own]
        return tried

    def learn(self) -> tuple[Head, float, Result]:
        """The head, the least confidence that its finds should have, and how it did."""
        self.sample.read_tiles(FROM_TILES)
        plain = len(self.sample.places)
        self.sample.read_views(self.trial.outlines)
        self._thin_out(plain)
        self._survey()
        self.sample.read_tiles(FROM_SURVEY)
        scores, confidences = self._held_aside()
        least = max(0.5, KEPT * float(np.median(confidences[scores > MATCH_IOU]))) if scores.max() > MATCH_IOU else 0.5
        head = self.sample.fit().leaning(self.lean)
        found = sum(
            len(self.tiles[k].centred_here(labels * (confidence >= least)[labels]))
            for k, (labels, confidence) in self._finds(head, range(len(self.tiles))).items()
        )
        return head, least, self.trial.result(scores * (confidences >= least), found)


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
        before = lesson.trial.result_of(shipped, mpp)
        heads.append(head)
        limits[name] = (lesson.least_area * mpp**2, least)
        row = {"class": name, "outlines": len(result.scores), "used": before is None or result.beats(before)}
        row["scribbled"] = lesson.trial.is_scribbled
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
