"""TIFF and the slide formats built on it: which pages are scenes, planes and levels, and what size a pixel has."""

import math
import re
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from defusedxml import ElementTree
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from nephrolens._utils.progress import silently
from nephrolens.core import lazy
from nephrolens.core.errors import InputError, reading
from nephrolens.core.lazy import Raster
from nephrolens.core.slide import Spacing
from nephrolens.io import pixel_size
from nephrolens.io.stacks import Contents, Stack, is_scene_name
from nephrolens.io.tiff_tiles import as_brightness, samples_of

SUFFIXES = (".tif", ".tiff", ".svs", ".ndpi", ".qptiff", ".btf", ".tf8", ".tf2", ".ptif")
SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
MIN_SCENE_SHARE = 1 / 16  # of the largest image; a smaller one at another pixel size is the label or an overview
_RESOLUTION_UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "µm"}
_NDPI_MAGNIFICATION = 65421  # negative for the overview and the map
_OME_COLORS = {0xFF0000: "red", 0x00FF00: "green", 0x0000FF: "blue"}


def is_tiff(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in SIGNATURES


def ome_parts(path: Path) -> list[Path]:
    """The other files in which an OME-TIFF has planes. A damaged one is reported when it is opened."""
    with suppress(InputError), reading(path, "TIFF"), tifffile.TiffFile(path) as file:
        if file.is_ome:
            about = ElementTree.fromstring(file.ome_metadata)
            names = {one.get("FileName") for one in about.iterfind(".//{*}UUID") if one.text != about.get("UUID")}
            return [path.parent / name for name in names if name and (path.parent / name).is_file()]
    return []


class Tiff:
    """An open TIFF file, whose images can be read by region from many threads. Labels are read as they are stored."""

    def __init__(self, path: Path, is_labels: bool = False) -> None:
        self.path, self._is_labels, self._lock = path, is_labels, threading.Lock()
        with reading(path, "TIFF"):
            self.file: Any = tifffile.TiffFile(path)
            weakref.finalize(self, self.file.close)
            # The OME metadata of one file may describe the images of its neighbours too.
            self._series = [one for one in self.file.series if one.keyframe.parent is self.file] or [
                self.file.series[0]
            ]

    @property
    def is_vendor_specific(self) -> bool:
        """Whether its tiles overlap, or lie on a larger canvas, which OpenSlide puts right."""
        software = self._series[0].keyframe.software
        return self.file.is_scn or self.file.is_bif or self.file.is_philips or software.startswith("MedScan")

    def contents(self) -> Contents:
        with reading(self.path, "TIFF"):
            named = [one for one in self._series if is_scene_name(one.name)] or self._series
            largest = max(named, key=_area)
            scenes = [one for one in named if self._is_scene(one, largest, named)]
            if self.file.is_svs or self.file.is_ndpi:
                scenes = self._series[:1]
            stacks = [self._stack(one) for one in scenes]
        return Contents(stacks, stacks[scenes.index(largest) if self.file.is_ome and largest in scenes else 0])

    def _is_scene(self, series: Any, largest: Any, others: Sequence[Any]) -> bool:
        if series is largest:
            return True
        if series.keyframe.is_reduced or any(_is_reduced(series.keyframe, other.keyframe) for other in others):
            return False
        with silently():
            sizes = [pixel_size.believed(self._spacings(one), self.path.name) for one in (series, largest)]
        return _area(series) >= MIN_SCENE_SHARE * _area(largest) or (sizes[0] is not None and sizes[0] == sizes[1])

    @cached_property
    def _ome_images(self) -> list[Any]:
        images = ElementTree.fromstring(self.file.ome_metadata).findall("{*}Image") if self.file.is_ome else []
        return images if len(images) == len(self.file.series) else []

    def _ome_pixels(self, series: Any) -> Any:
        return self._ome_images[self.file.series.index(series)].find("{*}Pixels") if self._ome_images else None

    def _channel_names(self, series: Any) -> list[str]:
        if (ome := self._ome_pixels(series)) is None:
            return list((self.file.imagej_metadata or {}).get("Labels") or ())
        channels = ome.findall("{*}Channel")
        names = [channel.get("Name") or channel.get("Fluor", "") for channel in channels]
        colors = [_OME_COLORS.get(int(channel.get("Color", -1)) >> 8 & 0xFFFFFF, "") for channel in channels]
        is_rgb = not self._is_labels and len(set(names)) == 1 and sorted(colors) == ["blue", "green", "red"]
        return [f"{color} {name}" for color, name in zip(colors, names, strict=True)] if is_rgb else names

    def _spacings(self, series: Any) -> Iterator[Spacing]:
        is_converted = series.keyframe.software.startswith("OME Bio-Formats")
        statements = self._statements(series)
        return pixel_size.from_bio_formats(statements, self.path.name) if is_converted else statements

    def _statements(self, series: Any) -> Iterator[Spacing]:
        page = series.keyframe
        if (ome := self._ome_pixels(series)) is not None:
            units = (ome.get(f"PhysicalSize{axis}Unit", "µm") for axis in "XY")
            yield from pixel_size.stated(ome.get("PhysicalSizeY"), ome.get("PhysicalSizeX"), *units)
        if found := re.search(r"(?:^|[|;\s])MPP\s*=\s*([\d.,]+(?:e-?\d+)?)", page.description, re.IGNORECASE):
            yield from pixel_size.stated(None, found[1])
        if olympus := self.file.sis_metadata:
            yield from pixel_size.stated(olympus.get("pixelsizey"), olympus.get("pixelsizex"), "m")
        if "XResolution" in page.tags:
            imagej = self.file.imagej_metadata or {}
            unit = imagej.get("unit") or _RESOLUTION_UNITS.get(page.resolutionunit)
            yield from pixel_size.from_resolution(page.resolution[0], page.resolution[1], unit, imagej.get("yunit"))
        if series.mpp:  # the other vendors' tags that tifffile knows
            yield from pixel_size.stated(series.mpp[1], series.mpp[0])

    def _bits(self, series: Any) -> int:
        page, ome = series.keyframe, self._ome_pixels(series)
        highest = int(np.max(page.tags.valueof("MaxSampleValue", 0)))
        statements = [
            int(np.max(page.bitspersample)),
            0 if ome is None else int(ome.get("SignificantBits", 0)),
            highest.bit_length() if highest & (highest + 1) == 0 else 0,  # or it is only the brightest pixel
        ]
        return min(filter(None, statements))

    def _level_pages(self, series: Any) -> Sequence[Sequence[Any]]:
        """The pages of each level. tifffile passes over some, such as those that an SVS marks as reduced."""
        if self.file.is_svs or self.file.is_ndpi:
            by_shape: dict[tuple[int, ...], Any] = {}
            for page in self.file.pages:
                is_level = page.is_tiled if self.file.is_svs else page.tags.valueof(_NDPI_MAGNIFICATION, 0) > 0
                if is_level or page.index == 0:
                    by_shape.setdefault(page.shape, []).append(page)
            finest, *others = by_shape.values()
            levels = [finest, *(pages for pages in others if _is_reduced(pages[0], finest[0]))]
        else:
            rest = [one for one in self._series if one is not series and is_scene_name(one.name)]
            copies = [one for one in rest if one.keyframe.is_tiled and one.axes == series.axes]
            is_alone = all(_is_reduced(one.keyframe, series.keyframe) for one in copies)
            levels = [level.pages for one in (series, *copies * is_alone) for level in one.levels]
        return sorted(levels, key=lambda pages: -next(filter(None, pages)).keyframe.imagewidth)

    def _stack(self, series: Any) -> Stack:
        key, levels = series.keyframe, self._level_pages(series)
        if self.file.is_svs or self.file.is_ndpi:
            axes, sizes = "Z", (len(levels[0]),)
        else:
            leading = next(n for n in range(series.ndim + 1) if math.prod(series.shape[n:]) <= key.size)
            axes, sizes = series.axes[:leading], series.shape[:leading]
        is_gray = key.photometric in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
        has_alpha = key.samplesperpixel == 2 and key.extrasamples[:1] != (EXTRASAMPLE.UNSPECIFIED,)
        channels = key.samplesperpixel if is_gray and key.samplesperpixel > 1 else 0

        def pyramid(position: tuple[int, ...]) -> list[Raster]:
            index = int(np.ravel_multi_index(position[: len(sizes)], sizes)) if sizes else 0
            with reading(self.path, "TIFF"):
                complete = [pages for pages in levels if pages is levels[0] or len(pages) == len(levels[0])]
                images = [self._plane(pages, index) for pages in complete]
            return [lazy.channel(image, position[-1]) for image in images] if channels else images

        return Stack(
            pyramid,
            partial(self._spacings, series),
            axes + "C" * bool(channels),
            (*sizes, 1 if has_alpha else channels) if channels else sizes,
            self._channel_names(series),
            self._bits(series),
        )

    def _plane(self, pages: Sequence[Any], index: int) -> Raster:
        # ImageJ describes only the first plane of a large stack, and the others follow it.
        page, skipped = (pages[index], 0) if index < len(pages) else (pages[0], index)
        if page is None:
            raise InputError(f"{self.path.name} lacks some of its planes: keep all the files of an OME-TIFF together.")
        if (handle := page.parent.filehandle).closed:
            handle.open()
            weakref.finalize(self, handle.close)
        image = samples_of(
            page, self.path, partial(self._read, handle, skipped * page.keyframe.nbytes), self._is_labels
        )
        return image if self._is_labels else as_brightness(image, page.keyframe, self.path)

    def _read(self, handle: Any, skip: int, offset: int, count: int) -> bytes:
        with self._lock:
            handle.seek(skip + offset)
            return handle.read(count)


def _area(series: Any) -> int:
    return series.keyframe.imagelength * series.keyframe.imagewidth


def _is_reduced(page: Any, finest: Any) -> bool:
    """Whether a page has the shape of a coarser copy of another."""
    factor = max(finest.imagelength, finest.imagewidth) / max(page.imagelength, page.imagewidth)
    misfits = finest.imagelength / factor - page.imagelength, finest.imagewidth / factor - page.imagewidth
    is_alike = (page.dtype, page.samplesperpixel) == (finest.dtype, finest.samplesperpixel)
    return is_alike and factor > 1.9 and max(map(abs, misfits)) < 1.5
