"""HistoLens' three sub-compartments of a structure: luminal space, PAS-positive matter and nuclei."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, Self

import cv2
import numpy as np
from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config

from nephrolens.core import run_length as rle
from nephrolens.core.errors import InputError, check_choice
from nephrolens.core.structures import Structures
from nephrolens.io.atomic import read_json, write_json
from nephrolens.segmentation.splitting import fill_holes, watershed
from nephrolens.segmentation.watershed_nuclei import disc
from nephrolens.stains.model import StainModel, nuclear_weights

MPP = 0.25
RULES_FORMAT = 1
LUMEN, PAS, NUCLEI = 1, 2, 3
CODES = {"lumen": LUMEN, "pas": PAS, "nuclei": NUCLEI}
FOUND = "found"
SPECK_PIXELS = 15
PER_DENSITY = 128  # stain channels show an optical density of 2 as 256
SMOOTHING_PX = 2.0
MAX_NUCLEAR_HOLE_PIXELS = 300
MAX_NUCLEAR_SHARE = 0.4
_NUCLEAR_OPENING = disc(3.5)

_SPACES = {
    ("red", "green", "blue"): None,
    ("hue", "saturation", "value"): cv2.COLOR_RGB2HSV_FULL,
    ("lightness", "green_red", "blue_yellow"): cv2.COLOR_RGB2Lab,
}


def _overall(stain: StainModel) -> float:
    return stain.own.depth / stain.stain.usual_depth


# Each is what it would be on a slide of the usual strength.
_DENSITIES: dict[str, Callable[[StainModel], np.ndarray]] = {
    "nuclear_dye": lambda stain: nuclear_weights(stain) / _overall(stain),
    "first_dye": lambda stain: stain.own.unmixing(stain.stain)[:, 0] / _overall(stain),
    "second_dye": lambda stain: stain.own.unmixing(stain.stain)[:, 1] / stain.own.strength,
    "both_dyes": lambda stain: stain.unmixing.sum(axis=1) / _overall(stain),
}
CHANNELS = (*_DENSITIES, *(name for names in _SPACES for name in names))


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Rule:
    """The pixels whose `channel`, from 0 to 255, is above a threshold, or `below` it.

    Without a `threshold`, Otsu's is taken in each structure, and kept within `limits`: else a structure
    with no lumen, or no nucleus, would be given some. For nuclei the channel may be `found`.
    """

    channel: str
    threshold: float | None = None
    below: bool = False
    limits: tuple[float, float] = (0, 255)
    min_area_um2: float = 0.0
    split: bool = False


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Rules:
    """The compartments claim pixels in `order`, and the last takes what is left.

    `custom` replaces the rules. It is a `Structures` with the three classes, or a function that is given an RGB crop
    and the structure's mask at 0.25 µm per pixel and returns 1 for lumen, 2 for PAS-positive and 3 for nuclei.
    """

    nuclei: Rule = Rule("nuclear_dye", limits=(25, 255), min_area_um2=5.0)
    pas: Rule = Rule("second_dye", limits=(20, 255))
    lumen: Rule = Rule("both_dyes", below=True, limits=(30, 85))
    order: tuple[Literal["nuclei", "pas", "lumen"], ...] = ("nuclei", "lumen", "pas")
    custom: Any = field(default=None, compare=False)

    def __post_init__(self) -> None:
        if sorted(self.order) != sorted(CODES):
            raise InputError("The order of sub-compartments must name nuclei, pas and lumen, once each.")
        for name in CODES:
            check_choice("channel", getattr(self, name).channel, CHANNELS + (FOUND,) * (name == "nuclei"))

    def in_stain(self, stain: StainModel | None) -> Self:
        """Where the default rule would take silver, collagen or DAB for nuclei, the found ones take its place."""
        is_default = self.custom is None and (self.nuclei.channel, self.nuclei.threshold) == ("nuclear_dye", None)
        if stain is None or stain.stain.has_plain_nuclei or not is_default:
            return self
        return replace(self, nuclei=replace(self.nuclei, channel=FOUND))

    def to_dict(self) -> dict[str, Any]:
        return {name: asdict(getattr(self, name)) for name in CODES} | {"order": list(self.order)}


def rules_from(content: dict[str, Any]) -> Rules:
    """Rules from their stored form. A compartment that it leaves out keeps its default."""
    try:
        return TypeAdapter(Rules).validate_python(
            {key: content[key] for key in content if key not in ("format", "custom")}
        )
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"])) or "the top"
        raise InputError(f"The sub-compartment rules are wrong at {where}: {first['msg'].rstrip('.')}.") from error


def read_rules(path: Path) -> Rules:
    return rules_from(read_json(path, "sub-compartment rules", RULES_FORMAT))


def write_rules(path: Path, rules: Rules) -> None:
    write_json(path, {"format": RULES_FORMAT, **rules.to_dict()})


def channel_of(rgb: np.ndarray, name: str, stain: StainModel) -> np.ndarray:
    stain = stain.roughly
    if name in _DENSITIES:
        amount = stain.amount(rgb, PER_DENSITY * _DENSITIES[name](stain))
        return cv2.convertScaleAbs(np.maximum(amount, 0))
    names, conversion = next((names, conversion) for names, conversion in _SPACES.items() if name in names)
    rgb = stain.balanced(rgb)
    return cv2.extractChannel(rgb if conversion is None else cv2.cvtColor(rgb, conversion), names.index(name))


def _without_specks(mask: np.ndarray, least_pixels: float) -> np.ndarray:
    runs, _ = rle.encode(mask.view(np.uint8), 0, 0)
    owners, count = rle.components(runs, 1)
    small = runs[(np.bincount(owners, runs[:, 2] - runs[:, 1], count) < least_pixels)[owners]]
    rle.paint(
        mask.view(np.uint8), small, np.array([0, len(small)]), np.zeros(1, np.int64), np.zeros(1, np.uint8), 0, 0, 1
    )
    return mask


def _otsu(values: np.ndarray, rule: Rule, is_nuclear: bool) -> float:
    threshold = cv2.threshold(values, 0, 1, cv2.THRESH_OTSU)[0] if values.size else 0
    # On an overstained slide the first split is between tissue and lumen, and the nuclei need a second.
    if is_nuclear and not rule.below and np.count_nonzero(values > threshold) > MAX_NUCLEAR_SHARE * values.size:
        threshold = max(threshold, cv2.threshold(values[values > threshold], 0, 1, cv2.THRESH_OTSU)[0])
    return float(np.clip(threshold, *rule.limits))


def _claim(rgb: np.ndarray, free: np.ndarray, rule: Rule, stain: StainModel, is_nuclear: bool) -> np.ndarray:
    values = channel_of(rgb, rule.channel, stain)
    if is_nuclear:  # chromatin is grainy
        values = cv2.GaussianBlur(values, (0, 0), SMOOTHING_PX)
    threshold = _otsu(values[free], rule, is_nuclear) if rule.threshold is None else rule.threshold
    claimed = (values <= threshold if rule.below else values > threshold) & free
    if is_nuclear:
        fill_holes(claimed.view(np.uint8), MAX_NUCLEAR_HOLE_PIXELS)
        claimed = cv2.morphologyEx(claimed.view(np.uint8), cv2.MORPH_OPEN, _NUCLEAR_OPENING).view(bool) & free
    return _without_specks(claimed, rule.min_area_um2 / MPP**2) if rule.min_area_um2 else claimed


def divide(rgb: np.ndarray, mask: np.ndarray, rules: Rules, stain: StainModel, nuclei: np.ndarray | None) -> np.ndarray:
    """The code of each pixel of a crop at `MPP`. Given `nuclei` take the place of the rule for them."""
    codes, free = np.zeros(mask.shape, np.uint8), mask.copy()
    order = rules.order if nuclei is None else sorted(rules.order, key="nuclei".__ne__)
    for name in order:
        if name == "nuclei" and nuclei is not None:
            claimed = free & (nuclei > 0)
        else:
            claimed = free if name == order[-1] else _claim(rgb, free, getattr(rules, name), stain, name == "nuclei")
        codes += claimed.view(np.uint8) * np.uint8(CODES[name])
        free = free & ~claimed
    return codes


def cleaned(codes: np.ndarray) -> np.ndarray:
    """Fill pinholes in the PAS-positive matter, and drop specks of it and of lumen. Nuclei stay as they are."""
    is_open, pas = (codes == LUMEN) | (codes == PAS), codes == PAS
    fill_holes(pas.view(np.uint8), SPECK_PIXELS - 1)
    pas = _without_specks(pas & is_open, SPECK_PIXELS)
    lumen = (codes == LUMEN) & ~pas
    lumen = _without_specks(lumen, SPECK_PIXELS)
    fill_holes(lumen.view(np.uint8), SPECK_PIXELS - 1)
    lumen &= is_open & ~pas
    return (
        lumen.view(np.uint8) + pas.view(np.uint8) * np.uint8(PAS) + (codes == NUCLEI).view(np.uint8) * np.uint8(NUCLEI)
    )


def split_nuclei(mask: np.ndarray) -> Structures:
    depth = cv2.GaussianBlur(cv2.distanceTransform(mask.view(np.uint8), cv2.DIST_L2, 5), (0, 0), 1)
    return Structures.from_labels(watershed(mask.view(np.uint8), depth, 1.0), "nuclei")
