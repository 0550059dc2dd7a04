"""The five predictors of the MRPS paper, and its published exponent."""

from collections.abc import Iterator, Sequence

import numpy as np

from nephrolens._utils.jit import kernel
from nephrolens.core.contours import midpoint_rings
from nephrolens.features.drawing import draw_nuclei, draw_shape, line
from nephrolens.features.family import Batch, Family, Feature
from nephrolens.features.morphology import contour_measures

FEATURES = [
    Feature("mrps_perimeter", "µm", "Length of the contour."),
    Feature("mrps_shape_factor", "", "4π area over perimeter squared (SF): 1 for a disc."),
    Feature("mrps_min_internal_diameter", "µm", "Shortest chord through the centroid (MINID)."),
    Feature("mrps_min_feret_diameter", "µm", "Least width between the jaws of a caliper (MINDEC)."),
    Feature("mrps_nuclei", "", "Number of nuclei (NO)."),
    Feature("mrps_exponent", "", "The published MRPS exponent of the five. It is neither a probability nor a grade."),
]
PUBLISHED_WEIGHTS = (0.103, -2.254, -0.460, 1.350, 1.354)
CHORD_DIRECTIONS = 90


@kernel
def _shortest_chords(
    runs: np.ndarray, offsets: np.ndarray, centres: np.ndarray, height: float, width: float
) -> np.ndarray:
    """Between the nearest crossings of the outline on either side of the centre, which must lie in the object.

    A row has the chord's length, the part of it ahead of the centre, and the sine and cosine of its direction.
    """
    shortest = np.full((len(centres), 4), np.nan)
    for k in range(len(centres)):
        own = runs[offsets[k] : offsets[k + 1]]
        points, starts = midpoint_rings(own)
        row, col = centres[k, 0] + 0.5 - own[0, 0], centres[k, 1] + 0.5 - own[0, 1]
        for step in range(CHORD_DIRECTIONS):
            sine, cosine = (
                np.sin(np.pi * (step + 0.01) / CHORD_DIRECTIONS),
                np.cos(np.pi * (step + 0.01) / CHORD_DIRECTIONS),
            )
            ahead, behind, crossings = np.inf, np.inf, 0
            for ring in range(len(starts) - 1):
                y, x = (points[starts[ring + 1] - 1, 0] - row) * height, (points[starts[ring + 1] - 1, 1] - col) * width
                side, along = y * cosine - x * sine, y * sine + x * cosine
                for i in range(starts[ring], starts[ring + 1]):
                    y, x = (points[i, 0] - row) * height, (points[i, 1] - col) * width
                    side_before, along_before = side, along
                    side, along = y * cosine - x * sine, y * sine + x * cosine
                    if (side > 0) != (side_before > 0):
                        at = along + (along_before - along) * side / (side - side_before)
                        crossings += at > 0
                        ahead, behind = (min(ahead, at), behind) if at > 0 else (ahead, min(behind, -at))
            if crossings % 2 and not shortest[k, 0] < ahead + behind:
                shortest[k, 0], shortest[k, 1], shortest[k, 2], shortest[k, 3] = ahead + behind, ahead, sine, cosine
    return shortest


def _compute(batch: Batch) -> np.ndarray:
    objects = batch.objects
    _, perimeter, *_, least_width = contour_measures(objects, batch.spacing)
    shape_factor = np.minimum(4 * np.pi * objects.areas * batch.pixel_area / perimeter**2, 1)
    chord = _shortest_chords(objects.runs, objects.offsets, objects.centroids, *batch.spacing)[:, 0]
    counts = (
        np.bincount(batch.nuclei_held[0], minlength=len(objects)) if batch.nuclei else np.full(len(objects), np.nan)
    )
    predictors = np.column_stack(
        [perimeter, shape_factor, np.where(np.isnan(perimeter), np.nan, chord), least_width, counts]
    )
    return np.column_stack([predictors, (predictors * PUBLISHED_WEIGHTS).sum(axis=1)])


def _draw_chord(batch: Batch) -> np.ndarray:
    objects = batch.objects
    length, ahead, *direction = _shortest_chords(objects.runs, objects.offsets, objects.centroids, *batch.spacing)[0]
    ends = objects.centroids[0] - batch.window[:2] + np.outer([ahead, ahead - length], direction) / batch.spacing
    return batch.mask & (np.isfinite(length) and line(batch.mask.shape, ends[:, ::-1]))


def _draw(batch: Batch, names: Sequence[str], tolerance: float) -> Iterator[np.ndarray]:
    for name, picture in zip(names, draw_shape(batch, names, tolerance), strict=True):
        if name == "mrps_nuclei" and batch.nuclei:
            yield draw_nuclei(batch, np.ones(len(batch.nuclei_held[1])))
        else:
            yield _draw_chord(batch) if name == "mrps_min_internal_diameter" else picture


FAMILY = Family(
    "MRPS",
    lambda _: FEATURES,
    _compute,
    _draw,
    not_for=("interstitium", "nucleus"),
    reads="nuclei",
    all_need_nuclei=False,
)
