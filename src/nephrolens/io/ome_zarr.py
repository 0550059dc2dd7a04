"""OME-Zarr folders, from version 0.1 to 0.5, and bioformats2raw's folders of them."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from defusedxml import ElementTree
from zarr.storage import LocalStore

from nephrolens.core.errors import InputError, reading
from nephrolens.core.lazy import LazyImage, Raster
from nephrolens.core.slide import Spacing
from nephrolens.core.tiling import Box
from nephrolens.io import pixel_size
from nephrolens.io.stacks import Contents, Stack, is_scene_name


def read_zarr(path: Path) -> Contents:
    with reading(path, "OME-Zarr"):
        root = zarr.open_group(LocalStore(path, read_only=True), mode="r")
        numbered = sorted(filter(str.isdecimal, root.group_keys()), key=int)
        groups = [one for one in (root, *(root[name] for name in numbered)) if "multiscales" in _about(one)]
        if not groups:
            raise InputError(
                f"{path.name} is a Zarr folder with no OME image in it: export an OME-TIFF or an OME-Zarr."
            )
        groups = [one for one in groups if is_scene_name(_about(one)["multiscales"][0].get("name") or "")] or groups
        stacks = [_stack(group, path, "bioformats2raw.layout" in _about(root)) for group in groups]
        # Some scanners' first image is an overview that no name gives away.
        return Contents(stacks, max(stacks, key=lambda one: math.prod(one.pyramid((0,) * len(one.axes))[0].shape)))


def _about(group: Any) -> Any:
    return group.attrs.get("ome", group.attrs)


def _bits(group: Any, path: Path) -> int | None:
    if not (described := path / "OME" / "METADATA.ome.xml").is_file():
        return None
    pixels = ElementTree.parse(described).findall("{*}Image/{*}Pixels")[int(group.basename or 0)]
    return int(pixels.get("SignificantBits", 0)) or None


def _stack(group: Any, path: Path, is_converted: bool) -> Stack:
    about = _about(group)
    scales = about["multiscales"][0]
    arrays = [group[dataset["path"]] for dataset in scales["datasets"]]
    axes = [one if isinstance(one, dict) else {"name": one} for one in scales.get("axes", "tczyx"[-arrays[0].ndim :])]
    letters = ["C" if axis.get("type") == "channel" else axis["name"][0].upper() for axis in axes]
    down, across = letters.index("Y"), letters.index("X")
    others = [n for n in range(len(axes)) if n not in (down, across)]
    factors = np.ones(len(axes))
    for owner in (scales, scales["datasets"][0]):
        for step in owner.get("coordinateTransformations", ()):
            factors *= step.get("scale", 1)

    def spacings() -> Iterator[Spacing]:
        stated = pixel_size.stated(factors[down], factors[across], axes[across].get("unit"), axes[down].get("unit"))
        return pixel_size.from_bio_formats(stated, path.name) if is_converted else stated

    def level(array: Any, position: tuple[int, ...]) -> Raster:
        def read_box(box: Box) -> np.ndarray:
            key = dict(zip((*others, down, across), (*position, *box.slices), strict=True))
            with reading(path, f"an image near x={box.left}, y={box.top}"):
                pixels = array[tuple(key[n] for n in range(len(axes)))]
            return pixels if down < across else pixels.T

        return LazyImage((array.shape[down], array.shape[across]), array.dtype, read_box)

    return Stack(
        lambda position: [level(array, position) for array in arrays],
        spacings,
        "".join(letters[n] for n in others),
        tuple(arrays[0].shape[n] for n in others),
        [channel.get("label") or "" for channel in about.get("omero", {}).get("channels", ())],
        _bits(group, path),
    )
