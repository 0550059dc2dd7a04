"""Finding a slide's structures by the method that the settings name."""

from dataclasses import replace

import numpy as np
import pandas as pd

from nephrolens._utils.progress import notify
from nephrolens.core.classes import COMPARTMENTS, PARENT_CLASS, UNSEARCHED, ZONES, canonical
from nephrolens.core.errors import InputError
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures, within
from nephrolens.io.identity import content_of, digest
from nephrolens.segmentation.gabor import Finder
from nephrolens.segmentation.methods import learned, method_of
from nephrolens.segmentation.sclerosis import called, with_calls
from nephrolens.segmentation.tissue import find_tissue
from nephrolens.settings import Finding
from nephrolens.settings.choices import ALL_CLASSES, GLOMERULUS_DIAMETER_UM

COARSEST_MPP = 10.0  # a mouse glomerulus is then six pixels across
IN_A_CROP = ("glomerulus", "tuft")


def wanted_classes(settings: Finding) -> list[str]:
    method, named = method_of(settings), list(dict.fromkeys(map(canonical, settings.classes)))
    known = method.findable(settings)
    if missing := [name for name in named if name not in known and name.lower() != ALL_CLASSES]:
        raise InputError(
            f"This {'model' if settings.model else 'method'} finds {', '.join(known)}, and not '{missing[0]}': "
            "import outlines of it, or train a model for it (nephrolens train)."
        )
    if ALL_CLASSES in map(str.lower, named):
        return [name for name in known if name in IN_A_CROP or not settings.cropped]
    return named or method.usual(settings)


def identity(settings: Finding) -> str:
    """What changes when the method or the lab's model does. The release's identity covers the shipped ones."""
    return digest(settings.method, [content_of(file) for file in method_of(settings).files(settings)])


def find(
    slide: Slide,
    settings: Finding,
    area: Structures | None = None,
    given: Structures | None = None,
    in_study: bool = False,
) -> Structures:
    """The structures of a slide, or those whose centroids lie in `area`, with the zones' parts there.

    With the outlines that a user has `given`, only the classes that those lack, where they leave room.
    """
    given = Structures.empty(slide.shape) if given is None else given
    if not (classes := [name for name in wanted_classes(settings) if name not in given.classes]):
        return Structures.empty(slide.shape)
    if slide.mpp > COARSEST_MPP:
        raise InputError(
            f"{slide.name} has {slide.mpp:.3g} µm per pixel, and finding structures needs {COARSEST_MPP:g} or finer: "
            "check the pixel size (--mpp)."
        )
    found = method_of(settings).find(slide, settings, classes, area, given)
    found = _central(slide, found, settings) if settings.cropped and "glomerulus" in classes else found
    is_kept = found.is_class(*classes) & (within(found, area) | found.is_class(*ZONES))
    beyond = Structures.empty(slide.shape) if area is None else area.outside(UNSEARCHED)
    aside = _left_aside(found, is_kept, beyond) if "tubule" in classes else None
    found = found if is_kept.all() else found.take(is_kept)
    found = replace(found.without(beyond, found.is_class(*ZONES)), unmapped=aside)
    found = with_calls(slide, found, settings.species, is_final=not in_study)
    if not found:
        blank = not find_tissue(slide, None if area is None else area.bounds()).areas.any()
        notify(
            f"{slide.name} shows only blank glass here, so nothing was found."
            if blank
            else f"Nothing was found in {slide.name}: check its pixel size."
        )
    return found


def _left_aside(found: Structures, is_kept: np.ndarray, beyond: Structures) -> Structures | None:
    """The dropped compartments, and what lies `beyond` the search. Beside tubules they would pass for interstitium."""
    dropped = found.take(~is_kept & found.is_class(*COMPARTMENTS) & ~found.is_class("interstitium"))
    return Structures.concat([dropped, beyond]).assign(**{"class": UNSEARCHED}) or None


def parts_of(slide: Slide, settings: Finding, parents: Structures, is_human: bool | None = None) -> Structures:
    """Glomeruli or arteries that a user drew, with what the model can say of them, and their tufts or lumina."""
    if slide.mpp > COARSEST_MPP or slide.is_gray or not parents.is_class(*PARENT_CLASS.values()).any():
        return parents
    parts, chances = learned.parts_of(slide, settings, parents)
    judged = parents.assign(sclerosis_probability=chances, sclerosed=np.nan)
    judged = with_calls(slide, judged, settings.species) if is_human is None else called(judged, is_human)
    marked = parents.objects.get("sclerosed", pd.Series(np.nan, parents.objects.index))
    return Structures.concat([judged.assign(sclerosed=marked.fillna(judged.objects["sclerosed"])), parts])


def _central(slide: Slide, found: Structures, settings: Finding) -> Structures:
    """The one glomerulus of a crop, with its tuft. Where the model sees none, it is outlined from the centre."""
    centre, glomeruli = np.array([slide.shape]) / 2, found.of_class("glomerulus")
    if (k := glomeruli.locate(centre)[0]) >= 0:
        return found.take(within(found, glomeruli.take(np.array([k])))).numbered()
    side = min(slide.shape) * slide.mpp
    nearest = min(GLOMERULUS_DIAMETER_UM, key=lambda name: abs(np.log(GLOMERULUS_DIAMETER_UM[name] * 1.2 / side)))
    return Finder(slide, settings.species or nearest).outline_at(centre)
