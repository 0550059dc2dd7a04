"""Settling what must be one for the whole study. It depends on the slides and settings, and never on an earlier run."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from nephrolens._utils.progress import notify, report, silently
from nephrolens._utils.words import FEW, listed
from nephrolens.cohort.folder import SLIDES
from nephrolens.cohort.sheet import Entry
from nephrolens.cohort.study import Study
from nephrolens.core.errors import InputError
from nephrolens.core.slide import SAME_PIXEL_SIZE, Slide
from nephrolens.io.identity import digest
from nephrolens.pipeline.calibration import Colors, needs_stain, stain_model, tissue_pixels
from nephrolens.pipeline.inputs import identity, release_identity
from nephrolens.pipeline.store import Stage, Store
from nephrolens.segmentation.learned.stain import recognise_stain
from nephrolens.segmentation.sclerosis import LEAST_HUMAN_UM, NOT_CALLED, Widths, usual_width
from nephrolens.settings.choices import AUTO_STAIN
from nephrolens.stains import TITLES
from nephrolens.stains.model import StainModel
from nephrolens.stains.reinhard import color_statistics

SAMPLED_SLIDES = 12
COMMON = Stage("common")


def point_out_copies(entries: list[Entry]) -> None:
    """A scan that was saved under two names would pass for two animals."""
    names: dict[tuple[object, ...], list[str]] = {}
    for entry in (one for one in entries if one.content):
        names.setdefault((entry.content, entry.section), []).append(entry.name)
    if copies := [" = ".join(own) for own in names.values() if len(own) > 1]:
        notify(f"Some slides are one file under several names, and each copy counts: {listed(copies, FEW)}.")


def sizes_differ(sizes: Mapping[str, float]) -> bool:
    return bool(sizes) and max(sizes.values()) > min(sizes.values()) * (1 + SAME_PIXEL_SIZE)


def with_pixel_size(study: Study, sizes: Mapping[str, float]) -> Study:
    """Measured at the size that was asked for, or else at the coarsest of the `sizes` of its sound slides."""
    mpp = study.settings.measuring.measure_at or max(sizes.values(), default=None)
    if sizes_differ(sizes) and not study.settings.measuring.measure_at:
        notify(
            f"The pixel sizes differ, so all slides are measured at the coarsest: {mpp:.4g} µm, "
            f"that of {max(sizes, key=sizes.__getitem__)}."
        )
    return replace(study, mpp=mpp)


def with_stains(study: Study, entries: list[Entry]) -> Study:
    """With the stain of the slides that name none, and each stain's model and mean colours, from some `entries`."""
    staining, is_needed = study.settings.staining, needs_stain(study.settings.measuring)

    def make(_folder: Path) -> dict[str, Any]:
        named = replace(study, stain=common_stain(study, entries) if is_needed else None)
        stains, references = {}, dict[str, Colors]()
        for name in filter(None, dict.fromkeys(map(named.stain_of, entries))):
            own = [entry for entry in entries if named.stain_of(entry) == name]
            stains[name] = asdict(stain_model(name, staining, _tissue_samples(study, own)))
            references |= {name: colors} if staining.normalise and (colors := mean_colors(study, own)) else {}
        return {"stain": named.stain, "stains": stains, "reference_colors": references}

    slides = [(entry.pixels or entry.content, entry.mpp, entry.stain) for entry in entries]
    key = digest(release_identity(), slides, identity(staining), is_needed)
    value = Store(study.path / SLIDES).kept(COMMON, key, make, "").value
    stains = {name: StainModel.from_dict(model) for name, model in value["stains"].items()}
    return replace(study, stain=value["stain"], stains=stains, reference_colors=value["reference_colors"])


def with_species(study: Study, widths: Mapping[str, Widths]) -> Study:
    """Human or not by all glomeruli together. By its own, the sickest slide would pass for a rodent's."""
    if (width := usual_width(widths.values())) is None:
        return replace(study, is_human=None)
    if width < LEAST_HUMAN_UM:
        notify(f"The glomeruli are as small as a rodent's; if they are human, say so (--species). {NOT_CALLED}")
    is_human = width >= LEAST_HUMAN_UM
    if odd := [name for name, own in widths.items() if ((usual_width([own]) or width) >= LEAST_HUMAN_UM) != is_human]:
        notify(
            f"All slides are taken for {'human' if is_human else 'rodent'} tissue, though the glomeruli are "
            f"{'smaller' if is_human else 'larger'} in {listed(odd, FEW)}: if the study mixes "
            "species, give it a `species` column."
        )
    return replace(study, is_human=is_human)


def _sampled_slides(study: Study, entries: list[Entry]) -> Iterator[Slide]:
    """Some colour slides, spread over the entries. A broken one is reported when its turn comes."""
    chosen = entries[:: -(-len(entries) // SAMPLED_SLIDES) or 1]
    for done, entry in enumerate(chosen):
        report("Sampling slides", done, len(chosen))
        with suppress(InputError):
            with silently():
                slide = study.slide(entry)
            if slide.known_spacing and not slide.is_gray:
                yield slide


def _tissue_samples(study: Study, entries: list[Entry]) -> Iterator[np.ndarray]:
    for slide in _sampled_slides(study, entries):
        with suppress(InputError):
            yield tissue_pixels(slide)


def mean_colors(study: Study, entries: list[Entry]) -> Colors:
    """The mean colour statistics of the tissue, or nothing if no slide can be read."""
    each = [color_statistics(pixels) for pixels in _tissue_samples(study, entries)]
    return np.mean(each, axis=0).round(4).tolist() if each else []


def common_stain(study: Study, entries: list[Entry]) -> str | None:
    """The stain of the slides whose own is stated nowhere."""
    unstated = [entry for entry in entries if entry.settings(study.settings).staining.stain == AUTO_STAIN]
    if not (slides := list(_sampled_slides(study, unstated))):
        return None
    try:
        name = recognise_stain(slides, "these slides")
    except InputError as error:
        raise InputError(f"{str(error).rstrip('.')}, or give each slide's in a `stain` column.") from error
    notify(f"The slides look like {TITLES[name]}, and are measured as that; if they aren't, name the stain (--stain).")
    return name
