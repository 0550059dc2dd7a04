"""Noticing nonsense: tissue that is no kidney, or that isn't the size that its pixel size says."""

import cv2
import numpy as np
import pandas as pd

from nephrolens.core.errors import InputError
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.segmentation.learned.model import shipped
from nephrolens.segmentation.sampling import white_of_slide
from nephrolens.segmentation.tissue import find_tissue
from nephrolens.settings.choices import GLOMERULUS_DIAMETER_UM

LOOKS = ("kidney", "enlarged", "shrunken", "foreign")
PATCH, PATCHES = 128, 24
BEST_SHARE = 0.2  # a nephrectomy may be mostly tumour or fat, so the most kidney-like part decides
LEAST_KIDNEY, MOST_MISJUDGED = 0.25, 0.65
BLURRED_MPP = 6.0  # beyond this, true kidney is as blurred as an enlarged image
LEAST_SIDE_UM, ONE_PATCH_UM, SURE = 40, 256, 0.97
FINEST_SCAN_MPP, TELLING_SIDE_UM = 0.15, 100
LEAST_FOR_A_SIZE = 5
SIZE_TOLERANCE = 2.2
AS_LIT = np.ones(3)
CAUSES = {
    "enlarged": "its cells are far too large, so the true pixel size is probably smaller: check it (--mpp)",
    "shrunken": "its structures are far too small, so the true pixel size is probably larger: check it (--mpp)",
    "foreign": "it shows no tubules or glomeruli: check that it is kidney, and its pixel size (--mpp)",
}
GO_ON = "If all is right, go on with --skip-checks."


def looks_of(slide: Slide, area: Structures | None = None, gains: np.ndarray = AS_LIT) -> pd.DataFrame:
    """The chance of each of `LOOKS` in patches all over the tissue, with `gains` on its colours. Glass has none."""
    model, tissue = shipped("tissue"), find_tissue(slide, area.bounds() if area else None)
    working = slide.resampled(model.description.mpp, use_pyramid=True)
    step, whole = working.step_from(slide), Box.of(working.shape)
    points = (area or tissue).spread_points(min(PATCHES, 2 * whole.area // PATCH**2 + 1)) / step
    coarse, each = tissue.transformed(1 / step, 0, working.shape), []
    for point in points:
        corner = np.clip(np.rint(point) - PATCH // 2, 0, np.maximum(np.array(whole.shape) - PATCH, 0)).astype(int)
        box = Box(*corner.tolist(), *(corner + PATCH).tolist()).clipped(whole)
        if (inside := coarse.cover(box)).mean() > 0.25:
            logits = model.logits(cv2.transform(working.read(box), np.diag(gains)))[:, inside].mean(axis=1)
            each.append(np.exp(logits - np.logaddexp.reduce(logits)))
    return pd.DataFrame(each, columns=list(LOOKS))


def _is_kidney_at_a_tenth(slide: Slide, area: Structures | None, gains: np.ndarray) -> bool:
    """Enlarged tubules can pass for glomeruli, but a kidney at its true size doesn't also fit a tenth of that."""
    finer = slide.with_pixel_size((slide.spacing[0] / 10, slide.spacing[1] / 10))
    side = min(area.bounds().shape if area else slide.shape) * finer.mpp
    if finer.mpp < FINEST_SCAN_MPP or side < TELLING_SIDE_UM:
        return False
    return bool(looks_of(finer, area, gains)["kidney"].mean() > MOST_MISJUDGED)


def check_kidney(slide: Slide, area: Structures | None) -> None:
    slide.require_color("the learned segmentation")
    size = f"{slide.mpp:.3g} µm per pixel"
    if (side := max(slide.shape) * slide.mpp) < LEAST_SIDE_UM:
        raise InputError(
            f"At {size}, {slide.name} is {side:.2g} µm across, less than one glomerulus: "
            f"check the pixel size (--mpp). {GO_ON}"
        )
    cause = _cause_of_doubt(slide, area, AS_LIT)
    if cause == "foreign":  # so does kidney under a warm lamp
        white = white_of_slide(slide)
        cause = _cause_of_doubt(slide, area, white.max() / white)
    if cause:
        raise InputError(f"At {size}, {slide.name} doesn't look like kidney: {CAUSES[cause]}. {GO_ON}")


def _cause_of_doubt(slide: Slide, area: Structures | None, gains: np.ndarray) -> str | None:
    if (patches := looks_of(slide, area, gains)).empty:
        return None
    is_small = max(slide.shape) * slide.mpp < ONE_PATCH_UM
    if is_small and patches["shrunken"].mean() < SURE:  # one small field of scar can look shrunken
        patches = patches.assign(kidney=patches["kidney"] + patches["shrunken"], shrunken=0.0)
    looks = patches.mean()
    is_misjudged = max(looks["enlarged"] * (slide.mpp < BLURRED_MPP), looks["shrunken"]) > MOST_MISJUDGED
    if is_misjudged or patches["kidney"].nlargest(int(np.ceil(BEST_SHARE * len(patches)))).mean() < LEAST_KIDNEY:
        return max(CAUSES, key=looks.__getitem__)
    return "enlarged" if _is_kidney_at_a_tenth(slide, area, gains) else None


def diameters_um(slide: Slide, glomeruli: Structures) -> np.ndarray:
    """Of the glomeruli that the image shows whole."""
    return glomeruli.diameters[~glomeruli.touches_border] * slide.mpp


def check_sizes(slide: Slide, glomeruli: Structures, species: str | None) -> None:
    if len(diameters := diameters_um(slide, glomeruli)) < LEAST_FOR_A_SIZE:
        return
    usual = [GLOMERULUS_DIAMETER_UM[species]] if species else list(GLOMERULUS_DIAMETER_UM.values())
    if not min(usual) / SIZE_TOLERANCE <= (size := np.percentile(diameters, 75)) <= max(usual) * SIZE_TOLERANCE:
        raise InputError(
            f"At {slide.mpp:.3g} µm per pixel the glomeruli of {slide.name} are {size:.0f} µm across, as no "
            f"{species or 'kidney'}'s are: check the pixel size (--mpp){' and the species' * bool(species)}. {GO_ON}"
        )
