"""Nuclei by either method."""

from collections.abc import Iterable, Iterator

from nephrolens.core.errors import InputError
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.segmentation.learned.inference import find_in_bands
from nephrolens.segmentation.learned.model import load_model, shipped
from nephrolens.segmentation.watershed_nuclei import watershed_nuclei
from nephrolens.settings.choices import NUCLEI_METHODS
from nephrolens.stains.model import StainModel

COARSEST_MPP = 1.1  # a nucleus is then five pixels across


def why_no_nuclei(slide: Slide) -> str | None:
    """The reason, if there is one, that nuclei can't be found on this slide."""
    if slide.is_gray:
        return f"{slide.name} has one channel, and finding nuclei needs colour"
    if max(slide.spacing) > COARSEST_MPP:
        return (
            f"{slide.name} is seen at {slide.mpp:.3g} µm per pixel, and finding nuclei needs {COARSEST_MPP:g} or finer"
        )
    return None


def is_method(nuclei: str) -> bool:
    """Whether the `nuclei` setting is a way to find them, which a model file is too, and no file of outlines."""
    return nuclei in NUCLEI_METHODS or nuclei.lower().endswith(".onnx")


def nuclei_in_bands(
    slide: Slide, method: str, stain: StainModel | None, area: Structures | None = None
) -> Iterator[Structures]:
    """Yield the nuclei of the tissue, or of the blocks that touch `area`. Only the watershed needs the stain."""
    if reason := why_no_nuclei(slide):
        raise InputError(f"{reason}: use the colour scan at 10x or more.")
    if method == "watershed":
        assert stain
        return watershed_nuclei(slide, stain, area)
    model = shipped("nuclei") if method == "learned" else load_model(method)
    if "nucleus" in (about := model.description).deferred:
        model = shipped("nuclei")
    elif "nucleus" not in about.classes:
        classes = ", ".join([*about.classes, *about.deferred])
        raise InputError(f"{model.path.name} finds {classes}, and no nuclei: choose another model.")
    return find_in_bands(slide, model, ["nucleus"], area)


def gathered(slide: Slide, bands: Iterable[Structures]) -> Structures:
    return Structures.concat([Structures.empty(slide.shape), *bands]).numbered()
