"""The choices and defaults that functions, commands and widgets share. Kept light: `--help` imports it."""

import re
from dataclasses import dataclass, field, fields
from typing import Any

from nephrolens.errors import InputError, check_choice, check_positive

STAINS = ("pas", "he", "trichrome", "silver")
AUTO_STAIN = "auto"
FEATURE_SETS = ("pathomics", "radiomics", "morphology", "color", "nuclei", "nuclear_morphometry", "histolens", "mrps")
NUCLEI_METHODS = ("learned", "watershed")
SEGMENT_METHODS = ("learned", "gabor")
GLOMERULUS_DIAMETER_UM = {"human": 190.0, "rat": 105.0, "mouse": 63.0}
DEFAULT_BIN_WIDTH = 25.0
DEFAULT_CLASS = "structure"
DESIGNS = ("paired", "unpaired")
UMAP_CHOICES = ("all", "selected", "supervised")
EMBEDDINGS = ("resnet", "features")
TRAINING_MINUTES = 4.0
MACENKO = "macenko"
FIT = "fit"

MPP_HELP = "Pixel size in µm. Needed when the image file doesn't state it."


def _setting(default: Any, meaning: str, choices: tuple[str, ...] = ()) -> Any:
    return field(default=default, metadata={"help": meaning, "choices": choices})


def as_names(names: Any) -> tuple[str, ...]:
    """A tuple from a sequence, or from names typed with commas between them."""
    return tuple(filter(None, map(str.strip, names.split(",") if isinstance(names, str) else names or ())))


@dataclass(frozen=True)
class Settings:
    """Every choice that changes a result. Each is a keyword of the functions and an option of the commands."""

    stain: str = _setting(
        AUTO_STAIN, "The stain. auto says what it chose, and asks when unsure.", (AUTO_STAIN, *STAINS)
    )
    features: Any = _setting(("pathomics",), f"Feature sets, with commas between: {', '.join(FEATURE_SETS)}.")
    nuclei: str = _setting(NUCLEI_METHODS[0], "How nuclei are found (learned, watershed), or a file of them.")
    stain_vectors: Any = _setting(None, "macenko to estimate the two dyes, or their densities as R,G,B,R,G,B.")
    colors: Any = _setting(None, "fit to refit the four colour centres, or their twelve RGB values.")
    bin_width: float | None = _setting(
        None, f"Brightness range of one grey level in texture features ({DEFAULT_BIN_WIDTH:g})."
    )
    radiomics_params: str | None = _setting(None, "A PyRadiomics parameter file, whose features are added.")
    subcompartments: Any = _setting(None, "A file of sub-compartment rules, for the histolens features.")
    measure_at: float | None = _setting(
        None, "Resample to this pixel size, in µm, before measuring. A study takes its coarsest."
    )
    normalise: bool = _setting(False, "Bring each slide of a study to the study's mean colours (Reinhard).")
    region: str | None = _setting(None, "Keep only what lies in the region of this name, such as cortex.")
    class_map: Any = _setting(None, "What the labels' values or layers mean, as in 1=tubule,2+3=glomerulus,3=tuft.")
    class_name: str | None = _setting(None, "The class of objects that come without one, such as glomerulus.")
    instances: bool = _setting(False, "Take each label value as one object, however scattered its pixels.")
    outline_scale: float | None = _setting(None, "Multiplies the coordinates of outlines drawn at another resolution.")
    method: str = _setting(SEGMENT_METHODS[0], "How structures are found.", SEGMENT_METHODS)
    model: str | None = _setting(None, "A model file from `nephrolens train`, or the JSON description of your own.")
    species: str | None = _setting(
        None, "Sets the size of glomeruli for gabor; by default the one that fits best.", tuple(GLOMERULUS_DIAMETER_UM)
    )
    classes: Any = _setting((), "What to find, with commas between. By default glomeruli, or all that --model knows.")
    cropped: bool = _setting(False, "Each image is a crop around one glomerulus.")

    def __post_init__(self) -> None:
        tidy: dict[str, Any] = {
            "features": tuple(check_choice("feature set", name, FEATURE_SETS) for name in as_names(self.features)),
            "classes": as_names(self.classes),
            "stain": re.sub(r"^h[&+ ]e$", "he", str(self.stain), flags=re.IGNORECASE),
            "stain_vectors": _numbers_or(MACENKO, self.stain_vectors, 6, "Stain vectors"),
            "colors": _numbers_or(FIT, self.colors, 12, "Colour centres"),
        }
        if not tidy["features"]:
            raise InputError(f"No feature set was chosen: choose from {', '.join(FEATURE_SETS)}.")
        for one in fields(self):
            value = tidy.get(one.name, getattr(self, one.name))
            if value is not None and one.metadata["choices"]:
                value = check_choice(one.name, value, one.metadata["choices"])
            elif value is not None and one.type == float | None:
                value = check_positive(one.name.replace("_", " "), value)
            elif value is not None and one.type in (str, str | None):
                value = str(value)
            object.__setattr__(self, one.name, value)


def _numbers_or(word: str, value: Any, count: int, what: str) -> Any:
    if value is None or (isinstance(value, str) and value.strip().lower() == word):
        return value and word
    rows = [re.split(r"[,;\s]+", value.strip())] if isinstance(value, str) else value
    try:
        numbers = tuple(float(x) for row in rows for x in (row if hasattr(row, "__iter__") else [row]))
    except (TypeError, ValueError):
        numbers = ()
    if len(numbers) != count or not all(0 <= number <= 255 for number in numbers):
        raise InputError(f"{what} must be '{word}', or {count} numbers with commas between them, none negative.")
    return numbers


def describe(name: str) -> str:
    """The sentence that explains a setting, in `--help` and in tooltips."""
    return Settings.__dataclass_fields__[name].metadata["help"]
