"""How much interstitium there is, and how many cells it holds."""

import pandas as pd

from nephrolens.core.classes import PARENT_CLASS, SHARED_COLUMN
from nephrolens.features.readouts.declaration import Readout
from nephrolens.features.readouts.evidence import Evidence
from nephrolens.segmentation.interstitium import SQUARE_UM


def _share(evidence: Evidence) -> pd.Series | None:
    """Only slides with interstitium count: on the others, nothing says where it is."""
    between = evidence.of_class("interstitium")
    if evidence.slides.empty or evidence.areas.iloc[between.index].isna().all():
        return None
    rows = evidence.cortical
    rows = rows[rows["slide"].isin(between["slide"].unique())]
    parts = evidence.areas.where(evidence.table.index.isin(between.index), 0)
    # Unless the table says how much of them does, tufts lie in a slide's glomeruli, and lumina in something.
    is_bare = (rows["class"] == "tuft") & ~rows["slide"].isin(evidence.of_class("glomerulus")["slide"].unique())
    shared = (rows["class"].isin([*PARENT_CLASS, "nucleus"]) & ~is_bare).astype(float).reindex(evidence.table.index)
    if (given := evidence.column(SHARED_COLUMN)) is not None:
        shared = given.fillna(shared)
    return evidence.share(rows, parts, evidence.areas * (1 - shared))


def _cells_per_mm2(evidence: Evidence) -> pd.Series | None:
    density = evidence.column("nuclei_density")
    return None if density is None else 1e6 * density


def _pooled_cells(evidence: Evidence) -> pd.Series | None:
    return evidence.share(evidence.of_class("interstitium"), evidence.column("nuclei_count"), evidence.areas / 1e6)


READOUTS = (
    Readout(
        "interstitial_fraction",
        "Interstitial share",
        "",
        "The area of interstitium over that of all compartments, in the cortex where one is outlined.",
        "interstitium",
        200,
        lambda evidence: (evidence.areas / SQUARE_UM**2).clip(upper=1),
        _share,
        outlines=("tubule", "interstitium"),
    ),
    Readout(
        "interstitial_cells_per_mm2",
        "Interstitial cell density",
        "per mm²",
        "The nuclei in the interstitium over its area.",
        "interstitium",
        210,
        _cells_per_mm2,
        _pooled_cells,
        outlines=("tubule", "interstitium"),
        reads_stain=True,
    ),
)
