"""Every compartment, by the shipped network. A lab's own model takes over the classes that it knows."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from nephrolens._utils.progress import notify
from nephrolens.core.classes import PARENT_CLASS, ZONES, canonical
from nephrolens.core.errors import InputError
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.segmentation.interstitium import with_interstitium
from nephrolens.segmentation.learned.arteries import whole_arteries
from nephrolens.segmentation.learned.inference import find_structures
from nephrolens.segmentation.learned.model import Model, load_model, model_files, shipped
from nephrolens.segmentation.learned.plausibility import check_kidney, check_sizes
from nephrolens.segmentation.learned.tracing import candidates, trace_parts, traced
from nephrolens.segmentation.learned.tubules import COARSEST_MPP, SHARP_MPP, find_tubules_and_arteries
from nephrolens.segmentation.overlaps import compartments_of
from nephrolens.segmentation.zones import find_zones
from nephrolens.settings import Finding

SHIPPED = ("glomerulus", "tuft", "tubule", "artery", "lumen", "interstitium", *ZONES)
FINE = ("tubule", "artery", "lumen", "interstitium")
# What fell short of its target, with its figure from docs/accuracy.md.
CAVEATS = {
    "tuft": "In a test on another lab's mice, tufts had a Dice of 0.89, and were 12% too large.",
    "tubule": "In a test on another lab's mice, tubules had a Dice of 0.77: those without a clear basement membrane "
    "are missed in part. The interstitium is what they leave, so check the outlines before you report its share.",
    "artery": "In a test on human tissue, arteries had a Dice of 0.50, and small ones were often missed: review them.",
}


def _models(settings: Finding) -> tuple[Model, Model | None]:
    """The network for the whole kidney, and the lab's own."""
    own = load_model(settings.model) if settings.model else None
    return (own, None) if own and own.description.coarse_mpp else (shipped("kidney"), own)


def findable(settings: Finding) -> list[str]:
    own = _models(settings)[1] if settings.model else None
    return list(dict.fromkeys([*(own.description.classes if own else ()), *SHIPPED]))


def usual(settings: Finding) -> list[str]:
    own = _models(settings)[1] if settings.model else None
    return list(own.description.taught or own.description.classes) if own else ["glomerulus"]


def files(settings: Finding) -> list[Path]:
    return model_files(settings.model) if settings.model else []


def _own_classes(own: Model | None, settings: Finding) -> list[str]:
    """What a fine-tuned model wasn't taught may have suffered, so it finds that only when it is named."""
    trusted = (*usual(settings), *map(canonical, settings.classes))
    return [name for name in own.description.classes if name in trusted] if own else []


def _needed(slide: Slide, settings: Finding, classes: list[str], supplied: list[str]) -> set[str]:
    """What the shipped network must find so that `classes` come out the same whatever else is asked for."""
    needed = set(classes) - set(supplied)
    if slide.mpp > COARSEST_MPP and (too_fine := [name for name in FINE if name in needed]):
        reason = (
            f"{slide.name} has {slide.mpp:.3g} µm per pixel, and tubules and arteries need {COARSEST_MPP:g} or finer"
        )
        if set(too_fine) & set(map(canonical, settings.classes)):
            raise InputError(f"{reason}: use a finer scan, or find glomeruli alone.")
        notify(f"{reason}, so they and the interstitium are left out.")
        needed -= set(FINE)
    if needed & {"tubule", "interstitium", *ZONES} and slide.mpp <= COARSEST_MPP:
        needed |= {"tubule", "artery"}
    needed |= {PARENT_CLASS[name] for name in needed & set(PARENT_CLASS)}
    return (needed | ({"glomerulus"} if needed else set())) - set(supplied)


def find(slide: Slide, settings: Finding, classes: list[str], area: Structures | None, given: Structures) -> Structures:
    kidney, own = _models(settings)
    own_classes = [name for name in _own_classes(own, settings) if name not in given.classes]
    own_parts = {part: parent for part, parent in PARENT_CLASS.items() if part in own_classes and part in classes}
    needed = _needed(slide, settings, [*classes, *own_parts.values()], [*given.classes, *own_classes])
    is_checked = bool(needed) and not (settings.skip_checks or own or given)
    if is_checked:
        check_kidney(slide, area)
    found = Structures.empty(slide.shape)

    def known() -> Structures:
        return Structures.concat([given, found])

    if own and own_classes:
        found = find_structures(slide, own, own_classes, area, compartments_of(given), own.logits_of_both_views)
        found = found.take(~found.is_class(*given.classes))
        if "glomerulus" in found.classes and own.description.taught and "sclerosis_probability" not in found.objects:
            found = found.assign(sclerosis_probability=trace_parts(slide, kidney, found)[1])
    outlined = known()
    for part, parent in PARENT_CLASS.items():
        if part in needed and parent not in needed:
            found = Structures.concat([found, trace_parts(slide, kidney, outlined.of_class(parent))[0]])
    if sought_classes := [name for name in ("glomerulus", "artery") if name in needed]:
        sought = candidates(slide, kidney, area, sought_classes)
    if "glomerulus" in needed:
        glomeruli = traced(slide, kidney, sought.of_class("glomerulus"), compartments_of(outlined))
        found = Structures.concat([found, glomeruli.take(~glomeruli.is_class(*outlined.classes))])
        if is_checked:
            check_sizes(slide, glomeruli.of_class("glomerulus"), settings.species)
    if needed & {"tubule", "artery"}:
        taken, arteries = compartments_of(known()), Structures.empty(slide.shape)
        if "artery" in needed:
            arteries = whole_arteries(slide.mpp, traced(slide, kidney, sought.of_class("artery"), taken))
        rest = find_tubules_and_arteries(slide, kidney, area, Structures.concat([taken, arteries]))
        arteries = whole_arteries(slide.mpp, Structures.concat([arteries, rest.of_class("artery", "lumen")]))
        parts = [rest.of_class("tubule")] if "tubule" in needed else []
        parts += [arteries.take(~arteries.is_class(*outlined.classes))] if "artery" in needed else []
        del rest
        found = Structures.concat([found, *parts])
        del parts
    for part, parent in own_parts.items():
        found = _cut_to(known().of_class(parent), found, part)
    if needed & set(ZONES):
        found = Structures.concat([found, find_zones(slide, known())])
    if "interstitium" in needed and "interstitium" in map(canonical, settings.classes):  # else it is derived later
        solid = known()
        solid = replace(solid.take(~solid.is_class(*ZONES)), unmapped=given.unmapped)
        filled = with_interstitium(slide, solid, area.bounds() if area else None)
        found = Structures.concat([found, filled.take(np.arange(len(solid), len(filled)))])
    _caution(slide, [name for name in classes if name in needed and name in found.classes])
    return found


def _cut_to(parents: Structures, found: Structures, part: str) -> Structures:
    """A lab's tuft ends at its capsule. One that has none stays whole: the shipped model may not see this stain."""
    is_held = found.is_class(part) & (parents.locate(found.inner_points) >= 0)
    return found.without(found.take(is_held).without(parents), is_held)


def _caution(slide: Slide, classes: list[str]) -> None:
    for name in classes:
        if name in CAVEATS:
            notify(CAVEATS[name])
    if "tubule" in classes and slide.mpp > SHARP_MPP:
        notify(f"{slide.name} has pixels of over {SHARP_MPP:g} µm, so its tubules are rough: many merge or are missed.")


def parts_of(slide: Slide, settings: Finding, parents: Structures) -> tuple[Structures, np.ndarray]:
    return trace_parts(slide, _models(settings)[0], parents)
