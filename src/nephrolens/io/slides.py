"""Opening any image as a `Slide`."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np

from nephrolens._utils.progress import notify
from nephrolens.core.errors import InputError, existing_file
from nephrolens.core.lazy import Raster
from nephrolens.core.slide import SAME_PIXEL_SIZE, PixelSize, Slide, Spacing
from nephrolens.io import pictures, pixel_size, stacks, tiff
from nephrolens.io.numbering import split_number

OPENSLIDE_SUFFIXES = (".scn", ".mrxs", ".bif", ".dcm", ".vms", ".vmu", ".svslide")
SUFFIXES = (*tiff.SUFFIXES, *pictures.SUFFIXES, ".czi", ".zarr", *OPENSLIDE_SUFFIXES)
_FROM_QUPATH = "open the .vsi file in QuPath and choose File > Export images > OME TIFF"
_FROM_PHILIPS = "export a TIFF from Philips' own software, or convert it with isyntax2raw and raw2ometiff"
UNREADABLE = {
    ".vsi": ("Olympus VSI", _FROM_QUPATH),
    ".ets": ("Olympus VSI", _FROM_QUPATH),
    ".isyntax": ("Philips iSyntax", _FROM_PHILIPS),
    ".i2syntax": ("Philips iSyntax", _FROM_PHILIPS),
}
_ZARR_METADATA = ("zarr.json", ".zattrs")

ImageLike = str | Path | Slide | Raster | Sequence[Raster]


def is_slide(path: Path) -> bool:
    """Whether a path is named like a slide."""
    return split_number(path)[0].suffix.lower() in SUFFIXES


def slide_name(path: Path) -> str:
    path, number = split_number(path)
    return re.sub(r"\.(ome|geojson|json|xml|annotations)$", "", path.stem, flags=re.IGNORECASE) + (
        "" if number is None else f"#{number}"
    )


def without_parts(paths: Iterable[Path]) -> list[Path]:
    """Some paths, less those that are only a part of a slide which another of them stands for."""
    paths = list(paths)
    folders = {path.with_suffix("") for path in paths if path.suffix.lower() == ".mrxs"}
    folders |= {path for path in paths if path.suffix.lower() == ".zarr"}
    parts, series = set(), set()
    for path in paths:
        if (suffix := path.suffix.lower()) in (".vms", ".vmu", ".dcm"):
            from nephrolens.io import vendors

            if suffix != ".dcm":
                parts.update(vendors.hamamatsu_parts(path))
            elif (own := (path.parent, vendors.dicom_series(path) or path.name)) in series:
                parts.add(path)
            else:
                series.add(own)
    return [path for path in paths if path not in parts and folders.isdisjoint(path.parents)]


def _contents(path: Path) -> stacks.Contents:
    if any((path / name).is_file() for name in _ZARR_METADATA):
        from nephrolens.io.ome_zarr import read_zarr

        return read_zarr(path)
    if path.is_dir():
        raise InputError(f"{path} is a folder: choose a slide's own file, or any one file of a DICOM slide.")
    if (suffix := existing_file(path).suffix.lower()) in UNREADABLE:
        kind, remedy = UNREADABLE[suffix]
        raise InputError(f"{path.name} is in {kind} format, which can't be read: {remedy}.")
    if suffix == ".czi":
        from nephrolens.io.czi import Czi

        return Czi(path).contents()
    if suffix not in OPENSLIDE_SUFFIXES:
        if not tiff.is_tiff(path):
            if suffix not in SUFFIXES:
                raise InputError(f"{path.name} is not an image that can be read: use {', '.join(SUFFIXES)}.")
            return stacks.only(pictures.read_picture(path))
        if not (file := tiff.Tiff(path)).is_vendor_specific:
            return file.contents()
    from nephrolens.io.vendors import read_with_openslide

    return stacks.only(read_with_openslide(path))


def scenes_of(path: Path) -> list[Path]:
    """A path for each of a file's scenes, or its own if it has one."""
    if (
        path.suffix.lower() not in (".tif", ".tiff", ".btf", ".czi", ".zarr")
        or len(scenes := _contents(path).scenes) == 1
    ):
        return [path]
    counts = np.array([math.prod(scene.picture_sizes) for scene in scenes])
    return [path.with_name(f"{path.name}#{middle}") for middle in np.cumsum(counts) - counts // 2]


def read_levels(path: Path) -> tuple[Sequence[Raster], Spacing | None, int | None]:
    """A file's pyramid as it is stored, its pixel size, and its camera's bits."""
    file, number = split_number(path)
    stack, levels = stacks.picture(_contents(file), file, number)
    return levels, pixel_size.believed(stack.spacings(), file.name), stack.bits


def stated_spacing(path: Path) -> Spacing | None:
    """The pixel size that a file states, without reading its pixels."""
    file, number = split_number(path)
    contents = _contents(file)
    stack = contents.default if number is None else stacks.picture(contents, file, number)[0]
    return pixel_size.believed(stack.spacings(), file.name)


def _open_file(path: Path, mpp: PixelSize | None) -> Slide:
    file, number = split_number(path)
    contents = _contents(file)
    stack, levels = stacks.picture(contents, file, number)
    spacing = pixel_size.believed(stack.spacings(), file.name)
    slide = Slide.from_arrays(levels, spacing if mpp is None else mpp, slide_name(path), stack.bits)
    if spacing and not np.allclose(spacing, slide.spacing, rtol=SAME_PIXEL_SIZE):
        notify(f"{file.name} states {spacing[1]:.4g} µm per pixel; using {slide.mpp:.4g}, as given.")
    is_unchosen = number is None and len(contents.scenes) > 1
    return replace(slide, canvas=stack.canvas, unchosen_scenes=len(contents.scenes) * is_unchosen)


def open_slide(image: ImageLike, mpp: PixelSize | None = None) -> Slide:
    """Open a file, an array or a pyramid of arrays. `mpp` overrides the file's pixel size."""
    if isinstance(image, Slide):
        return image.with_pixel_size(mpp)
    if isinstance(image, str | Path):
        return _open_file(Path(image), mpp)
    return Slide.from_arrays(image if isinstance(image, list | tuple) else [cast(Raster, image)], mpp)
