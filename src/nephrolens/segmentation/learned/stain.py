"""Recognising the stain. Hue alone confuses one lab's PAS with another's H&E, so a small network decides."""

import numpy as np
from scipy.special import expit

from nephrolens.errors import InputError
from nephrolens.options import STAINS
from nephrolens.segmentation.learned.model import shipped
from nephrolens.segmentation.tissue import find_tissue
from nephrolens.slide import Slide
from nephrolens.stains import TITLES
from nephrolens.structures import Structures
from nephrolens.tiling import Box

PATCH = 160
PATCHES = 6
SURE = 0.8
COARSEST_MPP = 4.0  # membranes, which set PAS apart from H&E, are lost beyond this


def stain_chances(slide: Slide, structures: Structures | None = None) -> dict[str, float]:
    """The probability of each stain, from patches of the tissue, or of the structures if there are any."""
    model = shipped("stain")
    working = slide.resampled(model.description.mpp)
    whole = Box.of(working.shape)
    if whole.area <= 2 * PATCHES * PATCH**2:
        boxes = [whole]
    else:
        points = (find_tissue(slide) if structures is None else structures).spread_points(PATCHES)
        boxes = [Box.around(row, col, PATCH).clipped(whole) for row, col in points / working.step_from(slide)]
    total = np.full(len(STAINS), 1e-3)
    for box in boxes:
        rgb = working.read(box)
        stained = np.ptp(rgb, axis=2) > 0.08 * rgb.max(axis=2)
        total += expit(model.logits(rgb))[:, stained].sum(axis=1)
    return dict(zip(STAINS, (total / total.sum()).tolist(), strict=True))


def recognise_stain(slide: Slide, structures: Structures | None = None) -> str:
    """The stain of a slide, or an error that asks for it."""
    ask = f"say which it is (--stain {'|'.join(STAINS)})."
    if slide.mpp > COARSEST_MPP:
        raise InputError(f"{slide.name} is too coarse to tell its stain: {ask}")
    chances = stain_chances(slide, structures)
    first, second = sorted(chances, key=chances.__getitem__, reverse=True)[:2]
    if chances[first] < SURE:
        raise InputError(f"The stain of {slide.name} is unclear, perhaps {TITLES[first]} or {TITLES[second]}: {ask}")
    return first
