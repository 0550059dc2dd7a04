"""Fibrosis, and what DAB and Congo red show. They are measured on whole slides, in the cortex if there is one."""

from functools import partial

import pandas as pd

from nephrolens._utils.words import number_of
from nephrolens.core.classes import CORTEX
from nephrolens.features.quantities import TISSUE
from nephrolens.features.readouts.declaration import Readout
from nephrolens.features.readouts.evidence import Evidence
from nephrolens.stains import PRESETS

AREA = "quantified_mm2"


def _of_slides(evidence: Evidence, name: str) -> pd.Series | None:
    """A figure of the chosen region, or else of the cortex, or else of all tissue."""
    if evidence.region:
        columns = {column.casefold(): column for column in evidence.slides}
        return evidence.of_slides(columns.get(f"{name}_{evidence.region}".casefold(), ""))
    whole, cortex = (evidence.of_slides(f"{name}_{region}") for region in (TISSUE, CORTEX))
    return whole if whole is None or cortex is None else cortex.where(_has_cortex(evidence), whole)


def _has_cortex(evidence: Evidence) -> pd.Series:
    return evidence.slides.reindex(columns=[f"{AREA}_{CORTEX}"]).iloc[:, 0].astype(float) > 0


def _weighted(name: str, weight: str, evidence: Evidence) -> pd.Series | None:
    values, weights = _of_slides(evidence, name), _of_slides(evidence, weight)
    return None if values is None or weights is None else evidence.pooled(values * weights, weights)


def _share(of_collagen: bool, evidence: Evidence) -> pd.Series | None:
    is_meant = evidence.stain in PRESETS and PRESETS[evidence.stain].shows_fibrosis == of_collagen
    return _weighted("positive_fraction", AREA, evidence) if is_meant else None


def _cells_per_mm2(evidence: Evidence) -> pd.Series | None:
    return evidence.pooled(_of_slides(evidence, "positive_cells"), _of_slides(evidence, AREA))


def _cells_per_glomerulus(evidence: Evidence) -> pd.Series | None:
    each, count = evidence.of_slides("positive_cells_per_glomerulus"), evidence.of_slides("whole_glomeruli")
    return None if each is None or count is None else evidence.pooled(each * count, count)


def _basis(evidence: Evidence) -> str:
    if evidence.region:
        return f"Of the region {evidence.region}."
    has_cortex = _has_cortex(evidence)
    if has_cortex.any() and not has_cortex.all():
        having = number_of(has_cortex.sum(), "slide")
        return f"Of the cortex on {having}, and of all tissue on {(~has_cortex).sum()} without one."
    return "Of the cortex." if has_cortex.any() else "Of all tissue, as no cortex is outlined."


def _collagen_map(evidence: Evidence) -> pd.Series | None:
    return evidence.column("color_collagen_fraction")


def _positive_map(evidence: Evidence) -> pd.Series | None:
    stain = PRESETS.get(evidence.stain)
    return evidence.column(f"color_{list(stain.dyes)[1]}_fraction") if stain else None


_of_whole_slides = partial(Readout, outlines=(), reads_stain=True, basis=_basis)
READOUTS = (
    _of_whole_slides(
        "collagen_area_fraction",
        "Fibrosis",
        "",
        "The share of the tissue that is collagen, without glass, large lumina, artefacts and what surrounds arteries.",
        "interstitium",
        220,
        _collagen_map,
        partial(_share, True),
    ),
    _of_whole_slides(
        "positive_area_fraction",
        "Positive share",
        "",
        "The share of the tissue that is positive for DAB or Congo red, without glass, large lumina and artefacts.",
        "interstitium",
        230,
        _positive_map,
        partial(_share, False),
    ),
    _of_whole_slides(
        "positive_cells_per_mm2",
        "Positive cells",
        "per mm²",
        "The cells whose nucleus, or most of the cytoplasm around it, is positive for DAB, over the area of tissue.",
        "interstitium",
        235,
        _positive_map,
        _cells_per_mm2,
    ),
    _of_whole_slides(
        "h_score",
        "H-score",
        "",
        "The percentages of weakly, moderately and strongly positive cells, times 1, 2 and 3, added up: 0 to 300.",
        "interstitium",
        240,
        _positive_map,
        partial(_weighted, "h_score", "cells"),
    ),
    Readout(
        "positive_cells_per_glomerulus",
        "Positive cells per glomerulus",
        "",
        "The mean number of cells that are positive for DAB in a whole glomerulus.",
        "glomerulus",
        55,
        _positive_map,
        _cells_per_glomerulus,
        reads_stain=True,
        pooled_over=TISSUE,
    ),
)
