"""The size, shape and texture of nuclei, summarised over the structure that holds them."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from nephrolens.features.drawing import draw_nuclei
from nephrolens.features.family import Batch, Family, Feature

# What is measured of each nucleus, and the column that it is taken from. `{}` is the stain's first channel.
MEASURES = {
    Feature("area", "µm²", "area"): "morphology_area",
    Feature("elongation", "", "length over width"): "morphology_elongation",
    Feature("compactness", "", "roundness"): "morphology_compactness",
    Feature("brightness", "a.u.", "pallor"): "{}_firstorder_Mean",
    Feature("unevenness", "a.u.", "unevenness of chromatin"): "{}_firstorder_StandardDeviation",
    Feature("granularity", "", "graininess of chromatin (co-occurrence contrast)"): "{}_glcm_Contrast",
}
FEATURES = [
    Feature("nuclear_count", "", "Number of nuclei, in any class of structure."),
    *(
        Feature(f"nuclear_{one.name}_{statistic}", one.unit, f"{words} of the nuclei's {one.meaning}.")
        for one in MEASURES
        for statistic, words in (("mean", "Mean"), ("std", "Standard deviation"))
    ),
]


def _compute(batch: Batch) -> np.ndarray:
    assert batch.nuclei
    owners, members = batch.nuclei_held
    each = pd.DataFrame({one.name: batch.nuclei.measures[one.name][members] for one in MEASURES})
    summary = each.groupby(owners).agg(["mean", "std"]).reindex(range(len(batch.objects)))
    return np.column_stack([np.bincount(owners, minlength=len(batch.objects)), summary])


def _draw(batch: Batch, names: Sequence[str], _tolerance: float) -> Iterator[np.ndarray]:
    """Each nucleus as bright as its own value, or as its distance from the mean."""
    assert batch.nuclei
    members = batch.nuclei_held[1]
    for name in names:
        _, measure, *statistic = name.split("_")
        own = pd.Series(batch.nuclei.measures[measure][members] if statistic else np.ones(len(members)))
        yield draw_nuclei(batch, ((own - own.mean()).abs() if statistic == ["std"] else own).to_numpy())


FAMILY = Family("Nuclear morphometry", lambda _: FEATURES, _compute, _draw, not_for=("nucleus",), reads="nuclei")
