"""The size, number and state of the glomeruli."""

from functools import partial

import pandas as pd

from nephrolens._utils.words import FEW, listed
from nephrolens.core.classes import CORTEX, MEDULLA, canonical
from nephrolens.features.readouts.declaration import Readout
from nephrolens.features.readouts.evidence import Evidence, flags_in
from nephrolens.features.readouts.tufts import mean_of_tufts, over_lobes

SPHERE_SHAPE, SIZE_DISTRIBUTION = 1.38, 1.1  # Weibel and Gomez's β and k


def _tuft_area(evidence: Evidence) -> pd.Series:
    return over_lobes(evidence, evidence.areas)


def _tuft_cells(evidence: Evidence) -> pd.Series | None:
    counts = evidence.column("nuclei_count")
    return None if counts is None else over_lobes(evidence, counts)


def _tuft_share(evidence: Evidence) -> pd.Series:
    return evidence.inner("tuft", evidence.areas) / evidence.areas


def _bowman_space(evidence: Evidence) -> pd.Series:
    return (evidence.areas - evidence.inner("tuft", evidence.areas)).clip(lower=0)


def _volume(area: pd.Series) -> pd.Series:
    return SPHERE_SHAPE / SIZE_DISTRIBUTION * area**1.5


def _profiles(evidence: Evidence) -> str:
    return "tuft" if len(evidence.of_class("tuft")) else "glomerulus"


def _mean_volume(evidence: Evidence) -> pd.Series | None:
    has_tufts = _profiles(evidence) == "tuft"
    area = mean_of_tufts(_tuft_area, evidence) if has_tufts else evidence.mean("glomerulus", evidence.areas)
    return None if area is None else _volume(area)


def _volume_of_each(evidence: Evidence) -> pd.Series:
    return _volume(evidence.inner("tuft", evidence.areas) if _profiles(evidence) == "tuft" else evidence.areas)


def sclerosis_calls(evidence: Evidence) -> pd.Series | None:
    """1 or 0. Where only people call it, a slide that they reviewed and marked nothing on has none."""
    called, reviewed = flags_in(evidence.table, "sclerosed"), flags_in(evidence.table, "reviewed")
    if called is None or reviewed is None or called.isna().all():
        return called
    slides = evidence.of_class("glomerulus")["slide"]
    was_seen, has_calls = (one[slides.index].groupby(slides).transform("any") for one in (reviewed > 0, called.notna()))
    return called.mask(called.index.isin(slides.index[was_seen & ~has_calls]), 0)


def _sclerosed(evidence: Evidence) -> pd.Series | None:
    called = sclerosis_calls(evidence)
    return None if called is None else 100 * called


def _percent_sclerosed(evidence: Evidence) -> pd.Series | None:
    return evidence.share(evidence.of_class("glomerulus"), _sclerosed(evidence), pd.Series(1.0, evidence.table.index))


def _unjudged(evidence: Evidence) -> str:
    called, slides = sclerosis_calls(evidence), evidence.of_class("glomerulus")["slide"]
    if called is None or not (lacking := sorted(set(slides) - set(slides[called[slides.index].notna()]))):
        return ""
    return f"Without {listed(lacking, FEW)}, where no glomerulus has a verdict: accept the open ones in Review."


def _counted(evidence: Evidence) -> pd.Series | None:
    cut = flags_in(evidence.table, "touches_border")
    return None if cut is None else 1 - cut / 2


def _reference_area(evidence: Evidence) -> str:
    """One kind of area for all slides, as densities of cortex and of tissue can't be compared."""
    slides = evidence.slides
    if evidence.region:
        wanted = f"{canonical(evidence.region)}_mm2".casefold()
        return next((name.removesuffix("_mm2") for name in slides if name.casefold() == wanted), evidence.region)
    cortex, count = evidence.of_slides(f"{CORTEX}_mm2"), evidence.of_slides("glomeruli")
    has_all = cortex is not None and count is not None and cortex.any() and (cortex[count > 0] > 0).all()
    return CORTEX if has_all else "tissue"


def density_in(evidence: Evidence, name: str) -> pd.Series | None:
    """Glomeruli per mm² of a region. A slide without any has zero; but if all have none, nobody may have looked."""
    size, count = evidence.of_slides(f"{name}_mm2"), evidence.of_slides("glomeruli")
    if size is None or count is None or not count.any():
        return None
    inside = evidence.slides.get(f"glomeruli_per_mm2_{name}", 0 * size).astype(float).fillna(0) * size
    if name == CORTEX:  # it is found by its glomeruli, so a slide without any has no outline of it
        medulla = evidence.slides.get(f"{MEDULLA}_mm2", 0 * size).astype(float).fillna(0)
        size = size.where(size.notna() | (count > 0), (evidence.slides["tissue_mm2"] - medulla).clip(lower=1e-9))
    return evidence.pooled(inside.where(count > 0, 0), size)


READOUTS = (
    Readout(
        "glomerular_area_um2",
        "Glomerular area",
        "µm²",
        "The mean area within Bowman's capsule.",
        "glomerulus",
        10,
        lambda evidence: evidence.areas,
    ),
    Readout(
        "tuft_area_um2",
        "Tuft area",
        "µm²",
        "The mean area of the capillary tuft.",
        "tuft",
        20,
        _tuft_area,
        partial(mean_of_tufts, _tuft_area),
    ),
    Readout(
        "bowman_space_um2",
        "Bowman's space",
        "µm²",
        "The mean area of a glomerulus outside its tuft, among those that show a tuft.",
        "glomerulus",
        30,
        _bowman_space,
        outlines=("glomerulus", "tuft"),
    ),
    Readout(
        "tuft_to_capsule_ratio",
        "Tuft-to-capsule ratio",
        "",
        "The mean of a tuft's area over that of its glomerulus.",
        "glomerulus",
        35,
        _tuft_share,
        outlines=("glomerulus", "tuft"),
    ),
    Readout(
        "cells_per_tuft",
        "Cells per tuft",
        "",
        "The mean number of nuclei in a tuft's profile.",
        "tuft",
        50,
        _tuft_cells,
        partial(mean_of_tufts, _tuft_cells),
        reads_stain=True,
    ),
    Readout(
        "glomeruli_per_mm2",
        "Glomerular density",
        "per mm²",
        "The glomeruli on all of an animal's slides over the area of their cortex, or of their tissue if a slide with "
        "glomeruli has no cortex outlined; those cut by a border count half.",
        "glomerulus",
        60,
        _counted,
        lambda evidence: density_in(evidence, _reference_area(evidence)),
        basis=lambda evidence: f"Per mm² of {_reference_area(evidence)}.",
    ),
    Readout(
        "percent_sclerosed",
        "Sclerosed glomeruli",
        "%",
        "The globally sclerosed among the glomeruli with a verdict, cut ones included.",
        "glomerulus",
        70,
        _sclerosed,
        _percent_sclerosed,
        basis=_unjudged,
    ),
    Readout(
        "glomerular_volume_um3",
        "Glomerular volume",
        "µm³",
        f"Weibel and Gomez's estimate, {SPHERE_SHAPE} / {SIZE_DISTRIBUTION} × (mean tuft area)^1.5, not corrected for "
        "shrinkage.",
        "glomerulus",
        80,
        _volume_of_each,
        _mean_volume,
        outlines=("glomerulus", "tuft"),
        basis=lambda evidence: "From the capsule's area, as no tufts are outlined." * (_profiles(evidence) != "tuft"),
    ),
)
