"""From the settings to the families that are measured and the protocol that they follow, checked against the slide."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from nephrolens.core.errors import InputError
from nephrolens.core.slide import Slide
from nephrolens.core.tiling import grid, map_tiles
from nephrolens.features import pyradiomics, radiomics
from nephrolens.features.family import Family, Protocol
from nephrolens.features.sets import families_of
from nephrolens.io.outlines import read_structures
from nephrolens.pipeline.calibration import needs_stain
from nephrolens.segmentation.subcompartments import CODES, Rules, read_rules, rules_from
from nephrolens.settings import Importing, Measuring, Settings
from nephrolens.settings.choices import DEFAULT_BIN_WIDTH
from nephrolens.stains.model import StainModel

MAX_DEFAULT_LEVELS = 256


def families_for(slide: Slide, settings: Measuring) -> list[Family]:
    families = families_of(settings.features) + [pyradiomics.FAMILY] * bool(settings.radiomics_params)
    if not slide.is_gray:
        return families
    for name in settings.features:
        if name != "pathomics" and any(family.reads == "color" for family in families_of([name])):
            slide.require_color(f"the feature set {name}")
    return [family for family in families if family.reads != "color"]


def protocol_for(slide: Slide, settings: Settings, stain: StainModel | None) -> Protocol:
    own = settings.measuring
    if slide.is_gray and needs_stain(own, finds_nuclei=False):
        _check_grey_levels(slide, own.bin_width)
    elif own.bin_width and 256 / own.bin_width > radiomics.MAX_LEVELS:
        raise InputError(f"A bin width of {own.bin_width:g} is finer than stain channels are: use 1 or more.")
    params = Path(own.radiomics_params) if own.radiomics_params else None
    protocol = Protocol(stain, own.bin_width or DEFAULT_BIN_WIDTH, params, rules_of(settings, slide).in_stain(stain))
    for family in families_for(slide, own):
        family.declare(protocol)  # a bad parameter file should fail before the slide is read
    return protocol


def rules_of(settings: Settings, slide: Slide) -> Rules:
    """Sub-compartment rules from a file of them, their stored form, a function, or the user's own labels."""
    given = settings.measuring.subcompartments
    if given is None or isinstance(given, Rules):
        return given or Rules()
    if isinstance(given, str | Path) and Path(given).suffix.lower() == ".json":
        return read_rules(Path(given))
    if isinstance(given, Mapping) and "order" in given:
        return rules_from(dict(given))
    if callable(given):
        return Rules(custom=given)
    numbered = ",".join(f"{code}={name}" for name, code in CODES.items())
    own = read_structures(
        given, slide, Importing(class_map=numbered, instances=True, outline_scale=settings.importing.outline_scale)
    )
    if not own.is_class(*CODES, "nucleus").any():
        raise InputError("Sub-compartment labels must be called lumen, pas and nuclei, or have the values 1, 2 and 3.")
    return Rules(custom=own)


def _check_grey_levels(slide: Slide, bin_width: float | None) -> None:
    bands = map_tiles(
        lambda box: ((pixels := slide.read(box)).min(), pixels.max()), grid(slide.shape, 4096), "Checking the image"
    )
    extremes = np.array(list(bands), float)
    low, high, width = extremes.min(), extremes.max(), bin_width or DEFAULT_BIN_WIDTH
    if not np.isfinite(extremes).all():
        raise InputError(f"{slide.name} has pixels that are not numbers (NaN or infinite): replace them.")
    levels = high // width - low // width + 1
    if levels > (radiomics.MAX_LEVELS if bin_width else MAX_DEFAULT_LEVELS) or (levels == 1 and not bin_width):
        raise InputError(
            f"The values of {slide.name} run from {low:g} to {high:g}, which at a bin width of {width:g} gives "
            f"{levels:,.0f} grey level{'s' * int(levels > 1)}: give a --bin-width, "
            f"such as {(high - low) / 16 or 1:.2g}."
        )
