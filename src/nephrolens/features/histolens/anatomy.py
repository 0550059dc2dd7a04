"""One structure at 0.25 µm per pixel, divided into sub-compartments: all that its HistoLens features are made from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from nephrolens.core import run_length as rle
from nephrolens.core.errors import InputError
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.features.drawing import rim
from nephrolens.features.family import Batch, Feature
from nephrolens.features.histolens.distances import in_order, to_other_codes
from nephrolens.features.morphology import contours_of
from nephrolens.features.radiomics import is_planar
from nephrolens.segmentation import subcompartments
from nephrolens.segmentation.subcompartments import CODES, LUMEN, MPP, NUCLEI, PAS

AREA = MPP**2
MAX_SIDE_UM = 1000
FRAME = 3  # room for the ring around a nucleus
WORDS = {LUMEN: "luminal space", PAS: "PAS-positive matter", NUCLEI: "nuclei"}
PIECES = {LUMEN: "luminal spaces", PAS: "PAS-positive pieces", NUCLEI: "nuclei"}
NAMES = {code: name for name, code in CODES.items()}


class Pieces(NamedTuple):
    """The connected pieces of a mask. Lighter than `Structures`, of which each glomerulus would need eight."""

    runs: np.ndarray
    offsets: np.ndarray
    areas: np.ndarray
    centroids: np.ndarray

    @classmethod
    def from_runs(cls, runs: np.ndarray, offsets: np.ndarray) -> Pieces:
        return cls(runs, offsets, *rle.extents(runs, offsets)[1:])

    @classmethod
    def of(cls, mask: np.ndarray) -> Pieces:
        return cls.connected(rle.encode(mask.view(np.uint8), 0, 0)[0])

    @classmethod
    def connected(cls, runs: np.ndarray) -> Pieces:
        return cls.from_runs(*rle.grouped(runs, *rle.components(runs, 1)))

    def take(self, which: np.ndarray) -> Pieces:
        return Pieces.from_runs(*rle.selected(self.runs, self.offsets, np.flatnonzero(which)))

    def painted(self, values: np.ndarray | float, shape: tuple[int, ...]) -> np.ndarray:
        canvas, each = np.zeros(shape, np.float32), np.broadcast_to(values, len(self.areas)).astype(np.float32)
        rle.paint(canvas, self.runs, self.offsets, np.flatnonzero(each), each[each != 0], 0, 0, 1)
        return canvas


@dataclass(frozen=True, eq=False)
class Anatomy:
    """An RGB crop, the structure's mask, and the sub-compartment code of each pixel, all with a frame of background.

    `perimeter` is taken before resampling, as enlarged pixel steps would lengthen it. `nuclear_labels` tells touching
    nuclei apart, where that is known.
    """

    rgb: np.ndarray
    mask: np.ndarray
    codes: np.ndarray
    perimeter: float
    nuclear_labels: np.ndarray | None = None

    @cached_property
    def parts(self) -> dict[int, np.ndarray]:
        return {code: self.codes == code for code in WORDS}

    @cached_property
    def runs(self) -> dict[int, np.ndarray]:
        runs, codes = rle.encode(self.codes, 0, 0)
        return {code: runs.compress(codes == code, axis=0) for code in WORDS}

    @cached_property
    def pieces(self) -> dict[int, Pieces]:
        found = {code: Pieces.connected(runs) for code, runs in self.runs.items()}
        if self.nuclear_labels is not None:
            nuclei = Structures.from_labels(self.nuclear_labels * self.parts[NUCLEI], "")
            found[NUCLEI] = Pieces.from_runs(nuclei.runs, nuclei.offsets)
        return found

    @cached_property
    def body(self) -> Pieces:
        """The whole structure as one piece, though it may be in several."""
        runs = rle.encode(self.mask.view(np.uint8), 0, 0)[0]
        return Pieces.from_runs(runs, np.array([0, len(runs)]))

    @cached_property
    def centre(self) -> np.ndarray:
        return np.rint(self.body.centroids[0])

    @cached_property
    def border(self) -> np.ndarray:
        return cv2.findNonZero(rim(self.mask).view(np.uint8)).reshape(-1, 2)[:, ::-1].astype(float)

    @cached_property
    def depth(self) -> np.ndarray:
        """Each pixel's distance from the outside of the structure."""
        return to_other_codes(self.mask.view(np.uint8), self.body.runs)

    @cached_property
    def sorted_depths(self) -> dict[int, np.ndarray]:
        """Those of each sub-compartment's pixels."""
        return {code: in_order(self.depth, runs, float(self.depth.max())) for code, runs in self.runs.items()}

    @cached_property
    def thickness(self) -> np.ndarray:
        """Each pixel's distance from the outside of its own sub-compartment."""
        return to_other_codes(self.codes, np.concatenate(list(self.runs.values())))

    @cached_property
    def radius(self) -> np.ndarray:
        down, across = (
            np.square(np.arange(size, dtype=np.float32) - np.float32(at))
            for size, at in zip(self.mask.shape, self.centre, strict=True)
        )
        return np.sqrt(down[:, None] + across)

    @cached_property
    def gray(self) -> np.ndarray:
        return cv2.cvtColor(self.rgb, cv2.COLOR_RGB2GRAY)


@dataclass(frozen=True)
class Block:
    """Some features, their values on an anatomy, and the map of the one at a position, given a tolerance."""

    features: list[Feature]
    values: Callable[[Anatomy], np.ndarray | list[float]]
    draw: Callable[[Anatomy, int, float], np.ndarray]


def similar(own: np.ndarray, value: float, tolerance: float) -> np.ndarray:
    """Which pixels or pieces have a value near the structure's."""
    return np.abs(own - value) <= tolerance * abs(value)


def deviation(own: np.ndarray) -> np.ndarray:
    """The absolute z-scores, rescaled to end at 1."""
    distance = np.abs(own - own.mean()) if own.size else own
    return distance / (distance.max(initial=0) or 1)


def summary(function: Callable[..., float], values: np.ndarray) -> float:
    return float(function(values)) if values.size else np.nan


def sample_sd(values: np.ndarray) -> float:
    return float(values.std(ddof=1)) if values.size > 1 else np.nan


def anatomy_of(batch: Batch, k: int) -> Anatomy | None:
    """Only the object's own box is read, so a larger crop can't change a value. `None` if too small to resample."""
    assert batch.protocol.stain
    box, rules = Box(*batch.objects.boxes[k].tolist()), batch.protocol.rules
    size = np.rint(np.multiply(box.shape, batch.spacing) / MPP).astype(int).clip(1)[::-1].tolist()
    if max(size) * MPP > MAX_SIDE_UM:
        name, label = batch.objects.objects.iloc[k][["class", "label"]]
        raise InputError(
            f"{name} {label} is over {MAX_SIDE_UM} µm across, the limit of the histolens features: "
            "check the pixel size, or leave it out."
        )

    def resampled(array: np.ndarray, smooth: bool) -> np.ndarray:
        if list(array.shape[1::-1]) == size:
            return np.ascontiguousarray(array)
        if smooth:  # in floats, because 8-bit resizing rounds rows and columns differently
            return cv2.convertScaleAbs(cv2.resize(array.astype(np.float32), size))
        return cv2.resize(array, size, interpolation=cv2.INTER_NEAREST_EXACT)

    rgb = resampled(batch.pixels[box.within(batch.window)], smooth=True)
    mask = resampled(batch.objects.mask(k, box).view(np.uint8) * np.uint8(255), smooth=True) > 127
    if not mask.any():
        return None
    nuclei = None
    if batch.nuclei and (masks := batch.nuclei.masks) is not None:
        nuclei = resampled(masks.render(box, masks.labels, dtype=np.int32), smooth=False)
    if isinstance(own := rules.custom, Structures):
        values = sum(code * own.is_class(name) for name, code in (*CODES.items(), ("nucleus", NUCLEI)))
        codes = resampled(own.render(box, np.asarray(values), dtype=np.uint8), smooth=False) * mask
    elif own is not None:
        codes = np.asarray(own(rgb, mask))
        if codes.shape != mask.shape or not np.isin(codes, range(4)).all():
            raise InputError("A sub-compartment function must return an array of the mask's shape, with values 0 to 3.")
        codes = codes.astype(np.uint8) * mask
    else:
        codes = subcompartments.divide(rgb, mask, rules, batch.protocol.stain, nuclei)
    if nuclei is None and rules.nuclei.split:
        nuclei = np.asarray(subcompartments.split_nuclei(codes == NUCLEI), np.int32)
    labels = None if nuclei is None or own is not None else _framed(nuclei)
    mask, codes = _framed(mask.view(np.uint8)).view(bool), subcompartments.cleaned(_framed(codes))
    offsets, planar = batch.objects.offsets[k : k + 2], is_planar(batch.objects.boxes[k : k + 1])
    perimeter = contours_of(batch.objects.runs, offsets, planar, *batch.spacing)[0, 1]
    return Anatomy(_framed(rgb), mask, codes, perimeter, labels)


def _framed(array: np.ndarray) -> np.ndarray:
    return cv2.copyMakeBorder(array, *[FRAME] * 4, cv2.BORDER_CONSTANT)
