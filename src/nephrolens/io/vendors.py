"""The scanner formats that only OpenSlide reads."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import openslide
from PIL import Image

from nephrolens._utils.progress import notify
from nephrolens.core.errors import InputError
from nephrolens.core.lazy import LazyImage
from nephrolens.core.slide import Canvas, Spacing
from nephrolens.core.tiling import Box
from nephrolens.io import pixel_size
from nephrolens.io.stacks import Stack

HOW_TO_CONVERT = "open it in QuPath and choose File > Export images > OME TIFF"
_FOCAL_PLANES = ("hamamatsu.NoLayers", "dicom.TotalPixelMatrixFocalPlanes")
_DICOM_HEAD_BYTES = 2**16
_HAMAMATSU_PART = re.compile(r"^(?:ImageFile[^=\n]*|MapFile|MacroImage)\s*=\s*(.*\S)", re.MULTILINE)


class _Reader:
    """An OpenSlide handle repeats its first error for ever, to every thread, so a spoilt one is replaced."""

    def __init__(self, path: Path) -> None:
        self.path, self.handle = path, openslide.OpenSlide(path)

    def read(self, corner: tuple[int, int], level: int, size: tuple[int, int]) -> Image.Image:
        try:
            return self.handle.read_region(corner, level, size)
        except openslide.OpenSlideError:
            self.handle = openslide.OpenSlide(self.path)
        with openslide.OpenSlide(self.path) as own:  # the error may have been another region's
            return own.read_region(corner, level, size)


def read_with_openslide(path: Path) -> Stack:
    """A slide cropped to its scanned area, as in QuPath."""
    try:
        reader = _Reader(path)
    except openslide.OpenSlideError as error:
        cause = str(error).replace(str(path), path.name)
        raise InputError(f"OpenSlide can't read {path.name} ({cause}): {HOW_TO_CONVERT}.") from error
    about, whole = dict(reader.handle.properties), reader.handle.dimensions[::-1]
    top, left = (int(about.get(f"openslide.bounds-{axis}", 0)) for axis in "yx")
    height = int(about.get("openslide.bounds-height", whole[0]))
    width = int(about.get("openslide.bounds-width", whole[1]))
    if (planes := max(int(about.get(name, 1)) for name in _FOCAL_PLANES)) > 1:
        notify(f"{path.name} has {planes} focal planes, and OpenSlide reads one. For another, {HOW_TO_CONVERT}.")

    def level(index: int, step: float) -> LazyImage:
        def read_box(box: Box) -> np.ndarray:
            try:
                corner = (left + round(box.left * step), top + round(box.top * step))
                region = reader.read(corner, index, box.shape[::-1])
            except openslide.OpenSlideError as error:
                area = box.scaled((step, step))
                raise InputError(
                    f"{path.name} can't be read from x={area.left}, y={area.top} to x={area.right}, y={area.bottom} "
                    f"({error}): copy it again from the scanner or the archive."
                ) from error
            glass = Image.new("RGB", region.size, "white")  # what wasn't scanned comes back transparent
            glass.paste(region, mask=region)
            return np.asarray(glass)

        return LazyImage((max(round(height / step), 1), max(round(width / step), 1), 3), np.uint8, read_box)

    def spacings() -> Iterator[Spacing]:
        return pixel_size.stated(about.get("openslide.mpp-y"), about.get("openslide.mpp-x"))

    levels = [level(index, step) for index, step in enumerate(reader.handle.level_downsamples)]
    canvas = Canvas((top, left), whole, about["openslide.vendor"]) if (height, width) != whole else None
    return Stack(lambda _: levels, spacings, canvas=canvas)


def dicom_series(path: Path) -> str | None:
    """What the files of one DICOM slide have in common."""
    try:
        with openslide.OpenSlide(path) as slide:
            return slide.properties.get("dicom.SeriesInstanceUID")
    except openslide.OpenSlideError:
        return None


def dicom_parts(path: Path) -> list[Path]:
    """The other files of a DICOM slide. Opening each with OpenSlide would open the whole folder again."""
    if not (series := dicom_series(path)):
        return []

    def names_series(other: Path) -> bool:
        with suppress(OSError), other.open("rb") as file:
            return re.search(re.escape(series.encode()) + rb"(?![\d.])", file.read(_DICOM_HEAD_BYTES)) is not None
        return False

    return [one for one in path.parent.iterdir() if one != path and one.is_file() and names_series(one)]


def hamamatsu_parts(path: Path) -> list[Path]:
    """The pictures that a VMS or VMU file names as its own."""
    return [path.parent / name for name in _HAMAMATSU_PART.findall(path.read_text("utf-8", "replace"))]
