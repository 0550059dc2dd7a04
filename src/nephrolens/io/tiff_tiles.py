"""One page of a TIFF file, decoded tile by tile into the colours that it means."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import simplejpeg
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TIFF

from nephrolens.core import lazy
from nephrolens.core.errors import InputError, reading
from nephrolens.core.lazy import LazyImage
from nephrolens.core.tiling import Box

MAX_UNTILED_PIXELS = 250_000_000
_RGB_JPEG_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
_JPEG_2000 = (33003, 33004, 33005, 34712)
_APERIO_YCBCR = 33003

type Decoder = Callable[[bytes, int], np.ndarray]


def check_untiled_size(path: Path, rows: int, cols: int) -> None:
    if rows * cols > MAX_UNTILED_PIXELS:
        raise InputError(
            f"{path.name} has {rows * cols / 1e6:,.0f} megapixels and no tiles, above the limit of "
            f"{MAX_UNTILED_PIXELS // 10**6}: save it as a tiled OME-TIFF, as QuPath's File > Export images does."
        )


def samples_of(page: Any, path: Path, read_bytes: Callable[[int, int], bytes], is_labels: bool) -> LazyImage:
    """A page's samples, with RGB for YCbCr. `read_bytes` takes an offset and a count."""
    key = page.keyframe
    rows, cols, samples = key.imagelength, key.imagewidth, key.samplesperpixel
    shape = (rows, cols, samples)[: 2 + (samples > 1)]
    segment = (key.tilelength, key.tilewidth) if key.is_tiled else (min(key.rowsperstrip or rows, rows), cols)
    check_untiled_size(path, *(segment if key.is_tiled or samples == 1 else (rows, cols)))
    if key.imagedepth > 1:
        raise InputError(f"{path.name} is a stack of {key.imagedepth} planes in one block: export one of them.")
    offsets, counts = np.array(page.dataoffsets, np.int64), np.array(page.databytecounts, np.int64)
    across, per_plane = math.ceil(cols / segment[1]), math.ceil(cols / segment[1]) * math.ceil(rows / segment[0])
    if len(offsets) < per_plane or (offsets + counts).max() > page.parent.filehandle.size:
        raise InputError(f"{path.name} is truncated: copy it again from the scanner or the archive.")

    def stored(index: int) -> bytes:
        return read_bytes(int(offsets[index]), int(counts[index]))

    decode, is_ycbcr = _decoder(page, segment[1], lambda: stored(int(np.argmax(counts > 0))))
    # Tiles that the scanner left out are glass. In deep colour, whose white isn't known yet, they become black fill.
    is_white = not is_labels and key.photometric != PHOTOMETRIC.MINISWHITE and key.dtype == np.uint8
    blank = np.full(shape[2:], 255 * is_white, key.dtype)

    def make_tile(tile: Box) -> np.ndarray:
        first = tile.top // segment[0] * across + tile.left // segment[1]
        if not counts[first::per_plane].all():
            return np.broadcast_to(blank, tile.shape + shape[2:])
        with reading(path, f"an image near x={tile.left}, y={tile.top}"):
            parts = [decode(stored(index), index) for index in range(first, len(offsets), per_plane)]
            pixels = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
            pixels = pixels[: tile.shape[0], : tile.shape[1]].reshape(tile.shape + shape[2:])
            return _from_ycbcr(pixels, key) if is_ycbcr else pixels

    # Strips span the image, so a row of regions needs the same ones again and again.
    cache_bytes = 2**26 if key.is_tiled else max(2**25, 4096 * cols * samples * key.dtype.itemsize)
    return lazy.tiled(shape, key.dtype, segment, make_tile, cache_bytes)


def as_brightness(image: LazyImage, key: Any, path: Path) -> LazyImage:
    """The samples of a page as RGB, RGBA or one channel, in which more is brighter."""
    kind, extras = key.photometric, key.extrasamples
    if kind == PHOTOMETRIC.PALETTE:
        # Writers widen a byte by 257, by 256 as ImageJ does, or not at all.
        palette = (key.colormap.T >> (8 if key.colormap.max() > 255 else 0)).astype(np.uint8)
        indices = image if image.ndim == 2 else lazy.channel(image, 0)
        return LazyImage((*image.shape[:2], 3), np.uint8, lambda box: palette.take(indices[box.slices], axis=0))
    if kind not in (PHOTOMETRIC.RGB, PHOTOMETRIC.YCBCR, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE):
        raise InputError(f"{path.name} holds {PHOTOMETRIC(kind).name} colours: export it as RGB.")
    if kind == PHOTOMETRIC.MINISWHITE and image.dtype.kind == "u":
        inverse, white = image, 2**key.bitspersample - 1
        image = LazyImage(image.shape, image.dtype, lambda box: white - inverse[box.slices])
    if image.ndim == 2 or kind in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE):
        return image
    if extras[:1] == (EXTRASAMPLE.ASSOCALPHA,) and image.dtype == np.uint8:
        return LazyImage((*image.shape[:2], 4), np.uint8, lambda box: _unmultiplied(image[box.slices]))
    kept = 3 if extras[:1] == (EXTRASAMPLE.UNSPECIFIED,) else 4
    if image.shape[2] <= kept:
        return image
    return LazyImage((*image.shape[:2], kept), image.dtype, lambda box: image[box.slices][..., :kept])


def _unmultiplied(pixels: np.ndarray) -> np.ndarray:
    alpha = pixels[..., 3:4]
    rgb = pixels[..., :3] * (np.float32(255) / np.where(alpha, alpha, 255))
    return np.dstack([np.rint(rgb.clip(0, 255)).astype(np.uint8), alpha])


def _decoder(page: Any, width: int, first_tile: Callable[[], bytes]) -> tuple[Decoder, bool]:
    """How to decode a tile, and whether that leaves it in YCbCr."""
    key = page.keyframe
    is_ycbcr = key.photometric == PHOTOMETRIC.YCBCR and key.samplesperpixel >= 3

    def with_tifffile(data: bytes, index: int) -> np.ndarray:
        return key.decode(data, index, jpegtables=page.jpegtables)[0][0]

    if key.compression == COMPRESSION.JPEG and key.chunks[2:] == (3,) and key.bitspersample == 8:
        return _jpeg_decoder(page, first_tile), False
    if key.compression in _JPEG_2000:
        # Bio-Formats gives Aperio's number for YCbCr to RGB tiles, so it counts only in an SVS.
        is_ycbcr |= key.compression == _APERIO_YCBCR and page.parent.is_svs and key.samplesperpixel == 3
        return with_tifffile, is_ycbcr and not _is_decoded_to_rgb(first_tile())
    if key.compression in TIFF.IMAGE_COMPRESSIONS and key.compression != COMPRESSION.PNG:
        # These codecs return RGB, unless each plane is a picture. Bio-Formats calls such planes of RGB YCbCr too.
        return with_tifffile, is_ycbcr and key.planarconfig == 2 and not page.parent.is_ome
    if is_ycbcr and key.is_subsampled and (key.planarconfig, key.predictor, key.bitspersample) == (1, 1, 8):
        return lambda data, _: _unpacked(TIFF.DECOMPRESSORS[key.compression](data), width, key.subsampling), True
    return with_tifffile, is_ycbcr


def _jpeg_decoder(page: Any, first_tile: Callable[[], bytes]) -> Decoder:
    """tifffile's decoder fills a damaged tile with grey and says nothing. This one raises."""
    if header := page.keyframe.jpegheader:  # an NDPI tile is a slice of one long stream, and ends in a restart marker
        return lambda data, _: simplejpeg.decode_jpeg(header + data[:-2] + b"\xff\xd9")
    tables = (page.jpegtables or b"")[2:-2]
    # Only chroma is ever subsampled, so such tiles are YCbCr even where the tag says RGB.
    if page.keyframe.photometric == PHOTOMETRIC.RGB and (
        not (tile := first_tile()) or simplejpeg.decode_jpeg_header(b"\xff\xd8" + tables + tile[2:])[3] == "444"
    ):
        tables = _RGB_JPEG_MARKER + tables
    return lambda data, _: simplejpeg.decode_jpeg(b"\xff\xd8" + tables + data[2:])


def _is_decoded_to_rgb(tile: bytes) -> bool:
    """OpenJPEG converts when chroma is subsampled, the stream has a colour transform, or its wrapper says sYCC."""
    size = tile.find(b"\xff\x4f\xff\x51")
    coding = tile.find(b"\xff\x52", size + 51)
    return size < 0 or tile[size + 46] > 1 or tile[coding + 8] > 0 or b"colr\1\0\0\0\0\0\x12" in tile[:size]


def _unpacked(data: bytes, width: int, subsampling: tuple[int, int] | None) -> np.ndarray:
    """Subsampled YCbCr is stored in blocks: the luma of each pixel, and then one Cb and one Cr."""
    across, down = subsampling or (2, 2)
    blocks = np.frombuffer(data, np.uint8).reshape(-1, math.ceil(width / across), across * down + 2)
    luma = blocks[..., :-2].reshape(len(blocks), -1, down, across).swapaxes(1, 2).reshape(len(blocks) * down, -1)
    return np.dstack([luma, blocks[..., -2:].repeat(down, axis=0).repeat(across, axis=1)])


def _from_ycbcr(pixels: np.ndarray, key: Any) -> np.ndarray:
    def ratios(tag: str, default: list[float]) -> np.ndarray:
        given = key.tags.valueof(tag)
        return np.array(np.divide(given[::2], given[1::2]) if given else default, np.float32)

    top = 2**key.bitspersample - 1
    of_red, of_green, of_blue = ratios("YCbCrCoefficients", [0.299, 0.587, 0.114])
    black, white = ratios("ReferenceBlackWhite", [0, top] + [top // 2 + 1, top] * 2).reshape(3, 2).T
    black[1:] = np.where(black[1:], black[1:], top // 2 + 1)  # some writers leave RGB's range here
    span = np.array([top, top // 2, top // 2], np.float32)
    luma, cb, cr = np.moveaxis((pixels[..., :3] - black) * (span / (white - black)), 2, 0)
    red, blue = luma + cr * (2 - 2 * of_red), luma + cb * (2 - 2 * of_blue)
    rgb = np.dstack([red, (luma - of_red * red - of_blue * blue) / of_green, blue])
    return np.dstack([np.rint(rgb.clip(0, top)).astype(pixels.dtype), pixels[..., 3:]])
