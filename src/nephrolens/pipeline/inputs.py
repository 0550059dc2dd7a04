"""All that goes into the pipeline for one slide, besides the settings, and how each part is known in a key."""

import hashlib
from dataclasses import asdict, dataclass, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nephrolens.core.slide import PixelSize
from nephrolens.core.structures import Structures
from nephrolens.io.identity import DIGITS, content_of, digest, pixels_of
from nephrolens.io.outlines import StructuresLike
from nephrolens.io.slides import ImageLike
from nephrolens.stains.model import StainModel

type Drawn = Path | Structures | None

# The inputs that a user draws, under the names of their files.
DRAWN_INPUTS = {
    "outlines": "own_outlines",
    "corrections": "corrections",
    "regions": "own_regions",
    "nuclei": "own_nuclei",
}
_DECIDING_PACKAGES = ("core", "stains", "io", "models", "segmentation", "features", "pipeline")


@dataclass(frozen=True, eq=False)
class Inputs:
    """A slide, what was brought with it, what was done on it in the window, and what its study settled.

    Attributes
    ----------
    image, mpp, name, content
        The slide, a pixel size and a name in place of its own, and what `pixels_of` says of its file.
    structures, regions, nuclei
        What the user brought.
    own_outlines, own_regions, own_nuclei, corrections
        What they found, imported, drew and corrected in the window.
    section, sections
        The region that this row of a sheet stands for, and the names of all such regions.
    usual_classes
        What is found on a bare slide where the settings name no classes.
    stain, reference_colors
        The study's model of the slide's stain, and the colours that the slide is normalised to.
    is_stain_assumed
        Whether that stain is only the other slides', and so must be checked.
    is_human
        Whether the study's tissue looks it, where no species is stated.
    found_key
        Names stored outlines that are kept, even if they would now be found otherwise.
    """

    image: ImageLike
    mpp: PixelSize | None = None
    name: str | None = None
    content: str | None = None
    structures: StructuresLike | None = None
    regions: StructuresLike | None = None
    nuclei: StructuresLike | None = None
    own_outlines: Drawn = None
    own_regions: Drawn = None
    own_nuclei: Drawn = None
    corrections: Drawn = None
    section: str | None = None
    sections: tuple[str, ...] = ()
    usual_classes: tuple[str, ...] = ()
    stain: StainModel | None = None
    reference_colors: list[list[float]] | None = None
    is_stain_assumed: bool = False
    is_human: bool | None = None
    found_key: str | None = None


def identity(value: Any) -> Any:
    """A value as it enters a key: files and structures by their content, and so never by their names."""
    match value:
        case Path():
            return pixels_of(value)
        case Structures():
            hashed = hashlib.sha256(pd.util.hash_pandas_object(value.objects[["class", "label"]]).to_numpy())
            for array in (value.runs, value.offsets):
                hashed.update(np.ascontiguousarray(array))
            return hashed.hexdigest()[:DIGITS]
        case list() | tuple():
            return list(map(identity, value))
        case dict():
            return {str(key): identity(own) for key, own in value.items()}
        case _ if is_dataclass(value) and not isinstance(value, type):
            return identity(asdict(value))
    return value


@cache
def release_identity() -> str:
    """What changes with the code and the shipped models that decide a result. The version number changes too seldom."""
    package = Path(__file__).parents[1]
    files = (file for name in _DECIDING_PACKAGES for file in sorted((package / name).rglob("*")))
    return digest([content_of(file) for file in files if file.suffix in (".py", ".onnx", ".json")])
