"""A slide in a few numbers: its areas, counts, densities and shares."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from nephrolens.core.classes import ARTEFACT, COMPARTMENTS, CORTEX, counted
from nephrolens.core.regions import describing, excluded
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures, within
from nephrolens.core.tiling import Box, grid
from nephrolens.segmentation.tissue import MPP, find_tissue

TISSUE, EXCLUDED = "tissue", "excluded"
COLOR_COLUMNS = ["tissue_lightness", "tissue_green_red", "tissue_blue_yellow"]


def _areas_and_shares(
    slide: Slide, structures: Structures, regions: Structures | None, areas: Sequence[Structures]
) -> tuple[dict[str, float], dict[str, float]]:
    """The mm² of tissue within all `areas`, in all and in each region; and each compartment's share of the cortex."""
    tissue, step = find_tissue(slide, areas[0].bounds() if areas else None), max(int(MPP / slide.mpp), 1)
    named, left_out = describing(regions) or Structures.empty(slide.shape), excluded(regions)
    pixels = dict.fromkeys([TISSUE, *named.classes], 0)
    lost = spoilt = 0
    in_cortex = {name: 0 for name in COMPARTMENTS if CORTEX in pixels and name in structures.classes}
    for box in grid(tissue.label_image(step=step).shape, 2048):

        def inside(objects: Structures, *classes: str, box: Box = box) -> np.ndarray:
            return objects.render(box, objects.is_class(*classes or objects.classes), step, np.uint8).view(bool)

        counts = np.logical_and.reduce([inside(one) for one in (tissue, *areas)])
        if left_out:
            lost += int(np.sum(counts & (is_excluded := inside(left_out))))
            spoilt += int(np.sum(counts & inside(left_out, ARTEFACT)))
            counts &= ~is_excluded
        for name in pixels:
            pixels[name] += int(np.sum(counts if name == TISSUE else counts & inside(named, name)))
        counts &= inside(named, CORTEX) if in_cortex else True
        for name in in_cortex:
            in_cortex[name] += int(np.sum(counts & inside(structures, name)))
    pixels |= {EXCLUDED: lost - spoilt, ARTEFACT: spoilt} if left_out else {}
    sizes = {name: count * (step * slide.mpp) ** 2 / 1e6 for name, count in pixels.items()}
    return sizes, {name: count / (pixels[CORTEX] or np.nan) for name, count in in_cortex.items()}


def summarise(
    slide: Slide, structures: Structures, regions: Structures | None = None, areas: Sequence[Structures] = ()
) -> dict[str, float]:
    """The area of tissue, the count, density and percentage sclerosed of the glomeruli, and shares of the cortex.

    A glomerulus counts toward a density where its centre is. Of those that a border or an exclusion cuts, half count.
    """
    sizes, shares = _areas_and_shares(slide, structures, regions, areas)
    summary = {f"{name}_mm2": size for name, size in sizes.items()}
    glomeruli = structures.of_class("glomerulus")
    if left_out := excluded(regions):
        glomeruli = glomeruli.without(left_out, mark=True)
    spoilt, _ = sizes.pop(ARTEFACT, 0), sizes.pop(EXCLUDED, 0)
    summary["artefact_share"] = spoilt / (spoilt + sizes[TISSUE]) if spoilt else 0.0
    glomeruli = glomeruli.take(np.logical_and.reduce([within(glomeruli, area) for area in (None, *areas)]))
    summary["glomeruli"] = len(glomeruli)
    for name, size in sizes.items():
        inside = within(glomeruli, regions.of_class(name) if regions and name != TISSUE else None)
        summary[f"glomeruli_per_mm2_{name}"] = (1 - glomeruli.touches_border / 2) @ inside / size if size else np.nan
    summary["percent_sclerosed"] = 100 * glomeruli.objects.get("sclerosed", pd.Series(dtype=float)).mean()
    return summary | {f"{name}_share_of_cortex": share for name, share in shares.items()}


def counts_in_words(structures: Structures) -> str:
    counts = structures.objects["class"].value_counts(sort=False)
    return ", ".join(counted(str(name), count) for name, count in counts.items()) or "nothing"


def in_words(structures: Structures, summary: dict[str, float]) -> str:
    sentences = [f"Found {counts_in_words(structures)}."]
    if summary["artefact_share"]:
        sentences.append(f"Artefacts cover {summary['artefact_share']:.1%} of the tissue, and are left out.")
    if summary["glomeruli"]:
        densities = {key.rpartition("_mm2_")[2]: value for key, value in summary.items() if "_per_mm2_" in key}
        words = [
            f"{value:.3g} per mm² of {name} ({size:.3g} mm²)"
            for name, value in densities.items()
            if (size := summary[f"{name}_mm2"])
        ]
        words += [f"{summary['percent_sclerosed']:.0f}% called globally sclerosed"] * int(
            np.isfinite(summary["percent_sclerosed"])
        )
        sentences.append(f"Glomeruli: {'; '.join(words)}.")
    return " ".join(sentences)
