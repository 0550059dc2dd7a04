"""Whole tufts. A section can part one into lobes, which a mask or another tool then gives as objects of their own."""

import pandas as pd

from nephrolens.features.readouts.declaration import Compute
from nephrolens.features.readouts.evidence import Evidence


def _first_lobes(evidence: Evidence) -> pd.Series:
    """Under each tuft's row, that of the first in its glomerulus."""
    lobes = evidence.of_class("tuft")
    rows = lobes.index.to_series()
    if lobes.empty or not {"parent", "label"} <= set(evidence.table):
        return rows
    parents = evidence.parents("tuft")
    parents = parents.where(parents > 0)  # other tools write 0 or -1 for none
    return rows.groupby([lobes["slide"], parents]).transform("first").fillna(rows)


def over_lobes(evidence: Evidence, values: pd.Series) -> pd.Series:
    """For each tuft in the table, the sum of `values` over all in its glomerulus."""
    first = _first_lobes(evidence)
    return values.iloc[first.index].groupby(first).transform("sum", min_count=1).reindex(evidence.table.index)


def mean_of_tufts(of_objects: Compute, evidence: Evidence) -> pd.Series | None:
    """Each tuft counts once, and is cut if any of its lobes is."""
    if (values := of_objects(evidence)) is None:
        return None
    lobes, first = evidence.of_class("tuft"), _first_lobes(evidence)
    weights = lobes["weight"].groupby(first)
    lobes = lobes.assign(weight=weights.transform("max") * (weights.transform("min") > 0))
    return evidence.mean_among(lobes[first == first.index], values)
