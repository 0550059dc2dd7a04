"""Label images and class maps of any size, read a band at a time and written as tiled pyramids."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import tifffile

from nephrolens._utils.progress import notify
from nephrolens.core import lazy
from nephrolens.core import run_length as rle
from nephrolens.core.classes import PARENT_CLASS, UNSEARCHED, ClassMap
from nephrolens.core.errors import InputError, reading
from nephrolens.core.lazy import LazyImage, Raster
from nephrolens.core.slide import Spacing
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box, grid, map_tiles
from nephrolens.io import pictures
from nephrolens.io.mask_values import COLORED, TILE, bands, unsigned
from nephrolens.io.masks import MAX_CLASS_VALUES, MIN_PIECE_PIXELS, Mask, Origin, is_background
from nephrolens.io.tiff import Tiff, is_tiff
from nephrolens.io.unsearched import outlines_in, unsearched_text

SUFFIXES = (".tif", ".tiff", ".png", ".bmp", ".gif", ".jpg", ".jpeg", ".npy")
MAX_PLANES = 64
CREATOR = "NephroLens labels"
_JPEG_SIGNATURE = b"\xff\xd8"


@dataclass(frozen=True)
class LabelFile:
    """Its planes by name; a single plane may have none."""

    planes: Sequence[tuple[str | None, Raster]]
    origin: Origin
    is_ours: bool = False
    unsearched: Structures | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.planes[0][1].shape[0], self.planes[0][1].shape[1]


def planes_of(array: Raster) -> list[tuple[str | None, Raster]]:
    """The planes of an array, which lie along its shorter end. Three or four samples are colours."""
    if len(array.shape) != 3 or array.shape[2] in (1, 3, 4) or min(array.shape[::2]) > MAX_PLANES:
        return [(None, array)]
    if array.shape[0] <= array.shape[2]:
        return _named([array[n] for n in range(array.shape[0])], ())
    return _named([lazy.channel(array, n) for n in range(array.shape[2])], ())


def _named(planes: list[Raster], names: Sequence[str]) -> list[tuple[str | None, Raster]]:
    if len(planes) == 1:
        return [(None, planes[0])]
    is_named = len(names) == len(planes) and all(names) and len(set(names)) > 1
    return [(names[n] if is_named else f"layer_{n + 1}", plane) for n, plane in enumerate(planes)]


def read_label_file(path: Path) -> LabelFile:
    origin = Origin(path.name, is_file=True)
    if path.suffix.lower() == ".npy":
        with reading(path, "a NumPy array of labels"):
            return LabelFile(planes_of(np.load(path, allow_pickle=False)), origin)
    if not is_tiff(path):
        with path.open("rb") as picture:
            origin = replace(origin, is_lossy=picture.read(2) == _JPEG_SIGNATURE)
        return LabelFile([(None, pictures.read_picture(path, is_labels=True).pyramid(())[0])], origin)
    contents = (file := Tiff(path, is_labels=True)).contents()
    stack, series = contents.default, file.file.series[0]
    origin = replace(origin, is_lossy=series.keyframe.compression == tifffile.COMPRESSION.JPEG)
    if series.axes == "QYX" and series.shape[2] <= min(MAX_PLANES, series.shape[0] - 1):
        with reading(path, "TIFF"):  # an array with its classes last, which tifffile stores as a page for each row
            return LabelFile(planes_of(series.asarray()), origin)
    if len(contents.scenes) > 1 or math.prod(stack.sizes) > MAX_PLANES:
        raise InputError(
            f"{path.name} holds several scenes, or a stack of over {MAX_PLANES} planes: export this image's."
        )
    planes = [stack.pyramid(position)[0] for position in np.ndindex(stack.sizes)]
    if is_ours(file):
        named = list(zip(stack.channel_names, planes, strict=True))
        return LabelFile(named, origin, is_ours=True, unsearched=_unsearched_in(file, planes[0]))
    return LabelFile(_named(planes, stack.channel_names), origin)


def _unsearched_in(file: Tiff, plane: Raster) -> Structures | None:
    if not (found := re.search(f"<Description>{UNSEARCHED} ([^<]*)", file.file.ome_metadata)):
        return None
    outlines = outlines_in(found[1])
    objects = pd.DataFrame({"class": UNSEARCHED, "label": np.arange(len(outlines)) + 1})
    return Structures.from_outlines(outlines, objects, (plane.shape[0], plane.shape[1]))


def is_ours(file: Tiff) -> bool:
    return f'Creator="{CREATOR}"' in (file.file.ome_metadata or "")


def _bands(labels: Raster) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The runs of equal values in each band of rows, and those values."""

    def encode(band: Box) -> tuple[np.ndarray, np.ndarray]:
        return rle.encode(unsigned(lazy.read(labels, band)), band.top, 0)

    return map_tiles(encode, bands(labels.shape), "Reading outlines", workers=2)


def _connected(runs: np.ndarray, class_name: str, shape: tuple[int, int]) -> Structures:
    owners, count = rle.components(runs, 1)
    return Structures.from_runs(runs, owners, np.arange(1, count + 1), class_name, shape)


def _is_scattered(pieces: Structures) -> bool:
    """Whether the two largest regions of a value are of a size and far apart, as the pieces of one object aren't."""
    if len(pieces) < 2:
        return False
    pair = np.argsort(-pieces.areas)[:2]
    (large, small), boxes = pieces.areas[pair], pieces.boxes[pair]
    gap = (boxes[:, :2].max(axis=0) - boxes[:, 2:].min(axis=0)).max()
    return bool(small >= max(MIN_PIECE_PIXELS, large / 4) and gap > math.sqrt(large) / 2)


def from_instances(mask: Mask, class_name: str, *, trusted: bool = False) -> Structures:
    """An object for each value. Unless `trusted`, a binary mask is split, and a class map refused."""
    shape = mask.labels.shape[0], mask.labels.shape[1]
    run_parts, value_parts = zip(*_bands(mask.labels), strict=True)
    runs, values = np.concatenate(run_parts), np.concatenate(value_parts)
    del run_parts, value_parts
    names = np.unique(values)
    structures = Structures.from_runs(runs, np.searchsorted(names, values), names, class_name, shape)
    if mask.is_color and names.max(initial=0) >= COLORED:
        structures = structures.numbered()
    if trusted or not 0 < len(names) <= MAX_CLASS_VALUES:
        return structures
    pieces = [_connected(structures.take(np.array([k])).runs, class_name, shape) for k in range(len(names))]
    if len(pieces) == 1 < len(pieces[0]):
        notify(f"The labels are a binary mask, so its {len(pieces[0])} connected regions are the objects.")
        return pieces[0]
    sizeable = np.array([np.sum(piece.areas >= MIN_PIECE_PIXELS) for piece in pieces])
    if (sizeable.max() >= 3 and sizeable.sum() >= 1.5 * len(names)) or 3 * sum(map(_is_scattered, pieces)) >= len(
        names
    ):
        called = [mask.name_of(name) for name in names]
        raise InputError(
            f"The labels look like a class map, with the values {', '.join(called)}, and {sizeable.max()} separate "
            f"regions of {called[sizeable.argmax()]}: name the values (--class-map {called[0]}=tubule,{called[1]}="
            "glomerulus), or say that each value is one object (--instances)."
        )
    return structures


def from_class_map(mask: Mask, class_map: ClassMap) -> Structures:
    """An object for each connected region of each class. A glomerulus takes in its tuft, and an artery its lumen."""
    shape = mask.labels.shape[0], mask.labels.shape[1]
    wanted = {name: [mask.label_of(mask.value_named(one)) for one in sources] for name, sources in class_map.items()}
    ignored = [label for name in list(wanted) if is_background(name) for label in wanted.pop(name)]
    rings = {one: part for part, one in PARENT_CLASS.items() if {*wanted.get(part, ())} - {*wanted.get(one, ())}}
    rings = {one: part for one, part in rings.items() if one in wanted}
    wanted |= {one: wanted[one] + wanted[part] for one, part in rings.items()}
    mapped = {label for labels in wanted.values() for label in labels}
    parts: dict[str, list[np.ndarray]] = {name: [] for name in wanted}
    unmapped, present = [], set()
    for runs, values in _bands(mask.labels):
        seen = set(np.unique(values).tolist()) - set(ignored)
        present |= seen
        for name in wanted:
            parts[name].append(rle.joined(runs[np.isin(values, wanted[name])])[0])
        if seen - mapped:  # all that is outlined takes fewer runs than the thin borders which are usually left
            outlined = rle.joined(runs[~np.isin(values, ignored)] if any(ignored) else runs)[0]
            unmapped.append(Structures.from_runs(outlined, np.zeros(len(outlined)), [1], "", shape))
    if present and not present & mapped:
        names = ", ".join(map(mask.name_of, sorted(present)[:20]))
        raise InputError(f"The labels hold none of the mapped values: they have {names}.")
    classes = {name: _connected(np.concatenate(parts.pop(name)), name, shape) for name in wanted}
    for name, part in rings.items():  # a part by itself makes no whole
        classes[name] = classes[name].take(np.isin(classes[name].labels, classes[name].without(classes[part]).labels))
    found = Structures.concat([Structures.empty(shape), *classes.values()]).numbered()
    return replace(found, unmapped=Structures.concat(unmapped) if unmapped else None)


def write_labels(path: Path, structures: Structures, spacing: Spacing | None) -> None:
    """Write a tiled, pyramidal OME-TIFF with a plane of labels for each class."""
    names = structures.classes or ["structure"]
    planes = [np.where(structures.is_class(name), structures.labels, 0) for name in names]
    dtype = np.promote_types(np.min_scalar_type(structures.labels.max(initial=0)), np.uint16)
    if dtype.itemsize > 4:
        raise InputError("Labels above 4,294,967,295 don't fit in a label image: save them as GeoJSON or Parquet.")
    metadata = {"axes": "CYX"[len(names) == 1 :], "Creator": CREATOR, "Channel": {"Name": names}}
    if spacing:
        metadata |= {"PhysicalSizeY": spacing[0], "PhysicalSizeX": spacing[1]}  # type: ignore[dict-item]
    if text := unsearched_text(structures):
        metadata["Description"] = f"{UNSEARCHED} {text}"
    steps = lazy.pyramid_steps(structures.shape)

    def tiles(images: list[LazyImage]) -> Iterator[np.ndarray]:
        jobs = [(image, tile) for image in images for tile in grid(image.shape, TILE)]
        return map_tiles(lambda job: lazy.read(*job).astype(dtype), jobs, "Writing labels")

    with tifffile.TiffWriter(path, bigtiff=len(steps) > 4, ome=True) as file:
        for step in steps:
            images = [structures.label_image(values, step) for values in planes]
            level = (
                {"subifds": len(steps) - 1, "metadata": metadata} if step == 1 else {"subfiletype": 1, "metadata": None}
            )
            file.write(
                tiles(images),
                shape=(len(names), *images[0].shape)[len(names) == 1 :],
                dtype=dtype,
                tile=(TILE, TILE),
                photometric="minisblack",
                compression="zlib",
                compressionargs={"level": 1},
                maxworkers=2,
                buffersize=2**25,
                **level,
            )
