"""PNG, JPEG and the like, which are read whole."""

from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image

from nephrolens.core.errors import InputError, reading
from nephrolens.io import pixel_size
from nephrolens.io.stacks import Stack
from nephrolens.io.tiff_tiles import check_untiled_size

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".webp", ".jp2")
FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "JPEG2000", "GIF")
MAX_JPEG_DENSITY = 65535  # where a finer resolution is cut off

Image.MAX_IMAGE_PIXELS = None  # Pillow warns from 89 megapixels; `check_untiled_size` is the limit


def read_picture(path: Path, *, is_labels: bool = False) -> Stack:
    """A picture as it is stored, whatever its EXIF orientation. In a label image, palette indices are the labels."""
    with reading(path, "an image"), Image.open(path, formats=FORMATS) as picture:
        check_untiled_size(path, picture.height, picture.width)
        if picture.format != "MPO" and getattr(picture, "n_frames", 1) > 1:  # MPO is a camera's JPEG with previews
            raise InputError(f"{path.name} is a stack of several frames: export one of them.")
        across, down = map(float, picture.info.get("dpi", (0, 0)))
        if MAX_JPEG_DENSITY in picture.info.get("jfif_density", ()):
            across = 0
    return Stack(lambda _: [_pixels(path, is_labels)], lambda: pixel_size.from_resolution(across, down, "inch"))


def _pixels(path: Path, is_labels: bool) -> np.ndarray:
    with reading(path, "an image"), Image.open(path, formats=FORMATS) as picture:
        # Of deep colour, Pillow keeps the high byte, where a 12-bit camera has little.
        if picture.format == "PNG" and picture.tile[0].args in ("RGB;16B", "RGBA;16B"):
            return imagecodecs.png_decode(path.read_bytes())
        if picture.format == "JPEG2000" and picture.mode in ("RGB", "RGBA"):
            data = path.read_bytes()
            if data[data.find(b"\xff\x4f\xff\x51") + 42] == 15:  # the first component's bits, less one
                return imagecodecs.jpeg2k_decode(data)
        modes = {"LA": "RGBA", "P": None} if is_labels else {"LA": "L", "P": "RGBA"}
        mode = (modes | {"1": "L", "CMYK": "RGB", "YCbCr": "RGB"}).get(picture.mode)
        return np.asarray(picture.convert(mode) if mode else picture)
