"""Tubules, and the arteries that are too small for the coarse search, in one pass over the tissue."""

from dataclasses import replace

from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.segmentation.learned.inference import find_structures, working_mpp
from nephrolens.segmentation.learned.model import Model

COARSEST_MPP = 4.5  # a mouse tubule is then eight pixels across
SHARP_MPP = 2.2  # on larger pixels, membranes, matrix and small lumina no longer show
CLASSES = ("artery", "tubule", "lumen")
LIMITS = {"tubule": (80.0, 0.65), "artery": (300.0, 0.8)}  # the least area in µm², and confidence


def find_tubules_and_arteries(slide: Slide, model: Model, area: Structures | None, taken: Structures) -> Structures:
    mpp, model = working_mpp(slide, model.description.mpp), model.only_for(CLASSES)
    model = replace(model, description=replace(model.description, mpp=mpp, limits=LIMITS))
    return find_structures(slide, model, CLASSES, area, taken, model.logits)
