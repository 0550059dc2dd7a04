"""Settling how a slide's colours become amounts of dye."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, Self

import numpy as np

from nephrolens._utils.progress import notify
from nephrolens.core.classes import DYE_MARKS, WHITE_MARK
from nephrolens.core.errors import InputError
from nephrolens.core.slide import SAMPLE_PATCH, SAMPLE_PATCHES, Slide
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.features import nuclear_morphometry
from nephrolens.features.sets import families_of
from nephrolens.segmentation.learned.stain import other_stain, recognise_stain
from nephrolens.segmentation.sampling import with_marks
from nephrolens.segmentation.tissue import find_tissue
from nephrolens.settings import Measuring, Staining
from nephrolens.settings.choices import AUTO_STAIN, FIT, MACENKO
from nephrolens.stains import TITLES
from nephrolens.stains.calibrating import Sample, calibrated, degrees_between, white_of
from nephrolens.stains.model import StainModel
from nephrolens.stains.reinhard import normalised
from nephrolens.stains.shading import evenly_lit

DIMMEST_MARK = 0.8
WHITE_COLUMNS = ["white_red", "white_green", "white_blue"]
STRENGTH_COLUMNS = ["stain_depth", "stain_strength"]
DYE_COLUMNS = [f"dye{k}_{color}" for k in (1, 2) for color in ("red", "green", "blue")]

type Colors = list[list[float]]


@dataclass(frozen=True)
class Calibration:
    """A slide's calibrated stain, if anything needs it.

    One that is normalised also has its own and its study's colour statistics. `measured_stain` is the stain as it
    looks once normalised or resampled: blur fades the membranes, so a fine scan's threshold doesn't fit a coarser copy.
    """

    stain: StainModel | None = None
    colors: Colors | None = None
    reference_colors: Colors | None = None
    measured_stain: StainModel | None = None

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        own, other = (stored[name] and StainModel.from_dict(stored[name]) for name in ("stain", "measured_stain"))
        return cls(own, stored["colors"], stored["reference_colors"], other)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def applied_to(self, slide: Slide) -> Slide:
        """The slide in the colours in which it is measured."""
        slide = evenly_lit(slide)
        if self.colors and self.reference_colors:
            return normalised(slide, np.array(self.colors), np.array(self.reference_colors))
        return slide


def needs_stain(settings: Measuring, finds_nuclei: bool = True) -> bool:
    families = families_of(settings.features)
    reads = {family.reads for family in families}
    by_watershed = "nuclei" in reads and finds_nuclei and settings.nuclei == "watershed"
    return (
        bool(reads & {"channels", "color"} or settings.radiomics_params)
        or nuclear_morphometry.FAMILY in families
        or by_watershed
    )


def stain_model(name: str, settings: Staining, samples: Iterable[np.ndarray]) -> StainModel:
    """The preset, or what the settings make of it. `samples` of pixels are only read for an estimate."""
    model = replace(StainModel.preset(name), threshold=settings.threshold)
    pixels = list(samples) if settings.stain_vectors == MACENKO or settings.colors == FIT else []
    if settings.stain_vectors == MACENKO:
        model = model.with_macenko_vectors(np.concatenate(pixels))
        notify(f"Estimated stain vectors: {','.join(f'{x:.4f}' for x in np.ravel(model.vectors))}")
    elif settings.stain_vectors:
        model = model.with_vectors(np.reshape(settings.stain_vectors, (2, 3)))
    if settings.colors == FIT:
        model = model.with_fitted_colors(pixels)
        notify(f"Fitted colour centres: {','.join(f'{x:g}' for x in np.ravel(model.centres))}")
    elif settings.colors:
        model = model.with_centres(np.reshape(settings.colors, (4, 3)))
    return model


def slide_stain(slide: Slide, settings: Staining, structures: Structures | None = None) -> StainModel:
    """The stain of a slide by itself. Any `structures` show where its tissue is."""
    name = settings.stain
    if name == AUTO_STAIN:
        name = recognise_stain([slide], slide.name, structures or None)
        notify(
            f"{slide.name} looks like {TITLES[name]}, and is measured as that; if it isn't, name the stain (--stain)."
        )
    return stain_model(name, settings, map(tissue_pixels, [slide]))


def tissue_pixels(slide: Slide, areas: Sequence[Structures] = (), excluded: Structures | None = None) -> np.ndarray:
    """A repeatable sample of the pixels of the tissue, or of its part in some areas, that aren't `excluded`."""
    tissue, whole = find_tissue(slide, areas[0].bounds() if areas else None), Box.of(slide.shape)
    tissue = tissue.without(excluded) if excluded else tissue
    boxes = [Box.around(point, SAMPLE_PATCH).clipped(whole) for point in tissue.spread_points(SAMPLE_PATCHES)]
    boxes = [whole] if boxes and whole.area <= SAMPLE_PATCHES * SAMPLE_PATCH**2 else boxes
    parts = [slide.read(box)[np.logical_and.reduce([one.cover(box) for one in (tissue, *areas)])][::3] for box in boxes]
    return np.concatenate(parts) if sum(map(len, parts)) else slide.sample()


def check_stain(slide: Slide, structures: Structures, assumed: str) -> None:
    if other := other_stain(slide, structures, assumed):
        raise InputError(
            f"{slide.name} looks like {TITLES[other]}, and the others like {TITLES[assumed]}: "
            "name its stain in the sheet's `stain` column."
        )


def marks_among(regions: Structures | None) -> Structures | None:
    return (regions and regions.of_class(WHITE_MARK, *DYE_MARKS)) or None


def calibrate(slide: Slide, sample: Sample, stain: StainModel, white: Any, regions: Structures | None) -> StainModel:
    """The stain with a slide's own levels. A spot that is marked on the slide comes before a `white` for all."""
    sample = with_marks(sample, slide, regions)
    if sample.white is not None and sample.white.mean() < DIMMEST_MARK * white_of(sample)[0].mean():
        raise InputError(
            f"The spot that marks white on {slide.name} is far darker than its glass: mark an empty place."
        )
    if sample.white is None and white:
        sample = replace(sample, white=np.array(white))
    model = calibrated(stain, sample)
    if not model.own.has_glass:
        notify(
            f"{slide.name} shows no glass or empty lumen, so its white is a guess: "
            "include some glass, or give its colour (--white)."
        )
    return model


def as_columns(stain: StainModel) -> dict[str, float]:
    """What was used, for a slide's row in a table."""
    own = stain.own
    values = [*own.white, round(own.depth / stain.stain.usual_depth, 4), own.strength, *np.ravel(own.vectors).tolist()]
    columns = dict(zip([*WHITE_COLUMNS, *STRENGTH_COLUMNS, *DYE_COLUMNS], values, strict=True))
    threshold = stain.threshold or stain.stain.marker.threshold
    return columns | {"white_is_guessed": float(not own.has_glass), "threshold": threshold}


def in_words(stain: StainModel) -> str:
    own, usual = stain.own, StainModel.preset(stain.name)
    shifts = [degrees_between(np.array(a), np.array(b)) for a, b in zip(own.vectors, usual.vectors, strict=True)]
    marker = stain.stain.marker
    strength = f", and {marker.shows} has {own.strength:.2f} times the usual strength" * (marker.reference != "none")
    return (
        f"White is {', '.join(f'{one:.0f}' for one in own.white)}. The dyes lie {shifts[0]:.0f}° and {shifts[1]:.0f}° "
        f"from those usual in {TITLES[stain.name]}{strength}."
    )
