"""How well found structures agree with true ones: by pixel, by object, and in count and size."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import shapely

from nephrolens._utils.jit import kernel
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box, grid, map_tiles

MATCH_IOU = 0.5
BLOCK = 2048


@dataclass(frozen=True)
class Overlap:
    """The counts from which every score follows. Those of several images can be pooled.

    `pairs` has a row for each matched object: `found_label`, `true_label`, `iou`, `found_area` and `true_area`.
    """

    found: int
    true: int
    pairs: pd.DataFrame
    found_pixels: int
    true_pixels: int
    shared_pixels: int
    pixels: float  # NaN where the size of the image is unknown


@kernel
def _shared(
    runs: np.ndarray, offsets: np.ndarray, others: np.ndarray, other_offsets: np.ndarray, pairs: np.ndarray
) -> np.ndarray:
    """How many pixels the two masks of each pair have in common."""
    shared = np.zeros(len(pairs), np.int64)
    for n in range(len(pairs)):
        i, j = offsets[pairs[n, 0]], other_offsets[pairs[n, 1]]
        while i < offsets[pairs[n, 0] + 1] and j < other_offsets[pairs[n, 1] + 1]:
            if runs[i, 0] == others[j, 0]:
                shared[n] += max(min(runs[i, 2], others[j, 2]) - max(runs[i, 1], others[j, 1]), 0)
            if (runs[i, 0], runs[i, 2]) < (others[j, 0], others[j, 2]):
                i += 1
            else:
                j += 1
    return shared


def _pairs(found: Structures, truth: Structures) -> pd.DataFrame:
    """Each object is compared whole, as drawn outlines may overlap. Of pairs that compete, the best counts."""
    ours, theirs = shapely.STRtree(shapely.box(*truth.boxes.T)).query(shapely.box(*found.boxes.T))
    shared = _shared(found.runs, found.offsets, truth.runs, truth.offsets, np.column_stack([ours, theirs]))
    iou = shared / (found.areas[ours] + truth.areas[theirs] - shared).clip(1)
    chosen, ours_taken, theirs_taken = np.zeros(len(iou), bool), np.zeros(len(found), bool), np.zeros(len(truth), bool)
    for k in np.argsort(-iou, kind="stable")[: np.sum(iou > MATCH_IOU)]:
        if not (ours_taken[ours[k]] or theirs_taken[theirs[k]]):
            chosen[k] = ours_taken[ours[k]] = theirs_taken[theirs[k]] = True
    ours, theirs, iou = ours[chosen], theirs[chosen], iou[chosen]
    labels = {"found_label": found.labels[ours], "true_label": truth.labels[theirs]}
    return pd.DataFrame({**labels, "iou": iou, "found_area": found.areas[ours], "true_area": truth.areas[theirs]})


def overlap(found: Structures, truth: Structures) -> Overlap:
    """Compare two sets of objects of one class. An object matches at most one, with an IoU above one half."""

    def count(block: Box) -> np.ndarray:
        ours, theirs = found.cover(block), truth.cover(block)
        return np.array([np.count_nonzero(one) for one in (ours, theirs, ours & theirs)])

    blocks = [block for block in grid(found.shape, BLOCK) if len(found.query(block)) or len(truth.query(block))]
    ours, theirs, shared = sum(map_tiles(count, blocks, "Comparing outlines"), np.zeros(3, np.int64)).tolist()
    return Overlap(len(found), len(truth), _pairs(found, truth), ours, theirs, shared, Box.of(found.shape).area)


def scores(overlaps: list[Overlap]) -> dict[str, float]:
    """The scores of one image, or of several pooled. What can't be known, such as the Dice of nothing, is NaN."""
    found, true, ours, theirs, shared, pixels = (
        sum(getattr(one, name) for one in overlaps)
        for name in ("found", "true", "found_pixels", "true_pixels", "shared_pixels", "pixels")
    )
    pairs = pd.concat([one.pairs for one in overlaps])
    sizes, counts = (
        pairs[["found_area", "true_area"]].to_numpy(float),
        np.array([[one.found, one.true] for one in overlaps]),
    )

    def ratio(part: float, whole: float) -> float:
        return float(part / whole) if whole else np.nan

    return {
        "found": found,
        "true": true,
        "matched": len(pairs),
        "dice": ratio(2 * shared, ours + theirs),
        "iou": ratio(shared, ours + theirs - shared),
        "sensitivity": ratio(shared, theirs),
        "specificity": ratio(pixels - ours - theirs + shared, pixels - theirs),
        "precision": ratio(len(pairs), found),
        "recall": ratio(len(pairs), true),
        "f1": ratio(2 * len(pairs), found + true),
        "panoptic_quality": ratio(2 * pairs["iou"].sum(), found + true),
        "area_bias": ratio(*sizes.sum(axis=0)) - 1,
        "area_icc": icc(sizes),
        "count_icc": icc(counts),
    }


def score_table(overlaps: dict[str, dict[str, Overlap]]) -> pd.DataFrame:
    """A row of scores for each class, from its overlap on each image."""
    return pd.DataFrame([{"class": name, **scores(list(own.values()))} for name, own in overlaps.items()])


def icc(ratings: np.ndarray) -> float:
    """ICC(2,1) of Shrout and Fleiss: absolute agreement of single raters. Rows are targets, columns raters."""
    targets, raters = ratings.shape
    if targets < 2 or np.ptp(ratings) == 0:
        return np.nan
    rows, cols = ratings.mean(axis=1, keepdims=True), ratings.mean(axis=0)
    between_targets, between_raters = raters * rows.var(ddof=1), targets * cols.var(ddof=1)
    error = ((ratings - rows - cols + ratings.mean()) ** 2).sum() / ((targets - 1) * (raters - 1))
    spread = between_targets + (raters - 1) * error + raters * (between_raters - error) / targets
    return float((between_targets - error) / spread) if spread else np.nan


def limits_of_agreement(found: np.ndarray, true: np.ndarray) -> tuple[float, float, float]:
    """Bland and Altman's lower limit, mean and upper limit of found minus true."""
    differences = pd.Series(found - true)
    mean, reach = differences.mean(), 1.96 * differences.std()
    return mean - reach, mean, mean + reach
