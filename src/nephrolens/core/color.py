"""Bringing any brightfield colour image to 8-bit RGB with white glass, and a grey one to its one channel."""

import math
from collections.abc import Sequence

import numpy as np

from nephrolens._utils.progress import notify
from nephrolens.core import lazy
from nephrolens.core.errors import InputError
from nephrolens.core.lazy import LazyImage, Raster
from nephrolens.core.tiling import Box, rim_squares

WHITE_LEVELS = (1, 255, 1023, 4095, 16383, 65535)
GLASS = 0.96  # of white, in a well-exposed image
SURVEY_PIXELS = 2**20
DENSE_PATCHES = 1024
LEAST_SHADES = 32  # of a grey picture; glass and fill have fewer
SAME, SMEARED = 2, 48  # how far from its own shade a fill is, and the edge of a black one after compression
DARKER_THAN_GLASS, SPIKE = 0.9, 0.75  # a grey fill's brightness, and its share of the greys that are like it
FILL_SIDE = 49  # pixels; no stain is one pure grey or black across a square of this size
RINGING = 8  # pixels, by which JPEG smears the edge of the fill


def as_rgb(levels: Sequence[Raster], name: str, bits: int | None = None) -> Sequence[Raster]:
    """The levels of an RGB or RGBA image, of which `bits` are significant, if its file says so.

    A grey picture that was only stored as RGB becomes the one channel that it is.
    """
    # A coarse level shows all of a slide, where patches of the finest could miss a needle biopsy.
    surveyed = max((n for n, level in enumerate(levels) if math.prod(level.shape[:2]) >= SURVEY_PIXELS), default=0)
    patches = lazy.patches(levels[surveyed])
    if not any(patch[..., :3].any() for patch in patches):
        patches = lazy.patches(levels[surveyed], count=DENSE_PATCHES)
    if _is_grey(patches) and _is_grey(lazy.patches(levels[surveyed], count=DENSE_PATCHES)):
        return [lazy.channel(level, 1) for level in levels]
    # Stitching leaves its fill at the rim, which evenly spread patches never reach.
    rim = [lazy.read(levels[surveyed], box) for box in rim_squares(levels[surveyed].shape, lazy.PATCH)]
    if levels[0].shape[2] > 3 or levels[0].dtype != np.uint8:
        sample = lazy.pixels_of(patches)
        white = _white_level(sample[:, :3], name, bits)
        # A fourth sample that is nowhere opaque is padding.
        has_alpha = sample.shape[1] > 3 and bool((sample[:, 3] >= 0.98 * white).any())
        levels = [_lazily_as_bytes(level, white, has_alpha) for level in levels]
        patches, rim = ([_as_bytes(patch, white, has_alpha) for patch in some] for some in (patches, rim))
    shade = _grey_fill(patches, rim)
    fills = [_fill(patch, shade) for patch in patches]
    scanned = lazy.pixels_of(patches)[~lazy.pixels_of(fills)]
    # Brightfield light passes through glass and tissue in all three colours. Fluorescence is mostly black.
    if np.count_nonzero(np.minimum.reduce(list(scanned.T)) > 30) <= 0.05 * len(scanned):
        raise InputError(
            f"{name} is nearly all dark, like a fluorescence image: "
            "use a brightfield image, or one channel of this one as a single-channel image."
        )
    has_fill = any(fill.any() for fill in fills) or any(_fill(patch, shade).any() for patch in rim)
    return [_with_glass_for_fill(level, shade) for level in levels] if has_fill else levels


def _is_neutral(rgb: np.ndarray) -> np.ndarray:
    return (rgb[..., 0] == rgb[..., 1]) & (rgb[..., 1] == rgb[..., 2])


def _is_grey(patches: Sequence[np.ndarray]) -> bool:
    """Whether they show something, and none of it has any colour."""
    is_neutral = all(_is_neutral(patch[::2, ::2]).all() for patch in patches)
    return is_neutral and len(np.unique(lazy.pixels_of(patches)[:, 1])) > LEAST_SHADES


def _white_level(sample: np.ndarray, name: str, bits: int | None) -> float:
    """The value of full brightness. Cameras put 10, 12 or 14 bits in 16-bit files, and floats run to 1 or to 255."""
    if sample.dtype == np.uint8:
        return 255
    _check_numbers(sample)
    lit = sample[sample.any(axis=1)]
    brightest, is_float = float(np.percentile(lit, 99.9)) if len(lit) else 0, sample.dtype.kind == "f"
    # Converters state the container's depth whatever it holds, and some cameras shift their bits to its top.
    if bits and not is_float and bits < 8 * sample.itemsize and brightest < 2**bits:
        return 2**bits - 1
    white = next((one for one in WHITE_LEVELS if brightest <= one * (1.1 if is_float else 1)), None)
    if white is None:
        raise InputError(f"The values of {name} are not those of an 8-bit or 16-bit colour image: export it as RGB.")
    if white > 255 and brightest < white / 2:
        # Or a field just past one depth would come out four times darker than its neighbour just within it.
        notify(f"{name} doesn't say how many bits its camera has, so its brightest parts are taken for glass.")
        return brightest / GLASS
    return white


def _check_numbers(pixels: np.ndarray) -> None:
    if pixels.dtype.kind == "f" and np.isnan(pixels).any():
        raise InputError("The image has pixels that are not numbers (NaN): replace them with white.")


def _as_bytes(pixels: np.ndarray, white: float, has_alpha: bool) -> np.ndarray:
    if pixels.dtype == np.uint8 and (not has_alpha or pixels[..., 3].min() == 255):
        return np.ascontiguousarray(pixels[..., :3])
    _check_numbers(pixels)
    pixels = pixels.astype(np.float32) * np.float32(255 / white)
    rgb = pixels[..., :3]
    if has_alpha:  # what is transparent was not scanned, so it is glass
        rgb = 255 - (255 - rgb) * np.minimum(pixels[..., 3:] / 255, 1)
    return np.rint(rgb.clip(0, 255)).astype(np.uint8)


def _lazily_as_bytes(image: Raster, white: float, has_alpha: bool) -> Raster:
    return LazyImage((*image.shape[:2], 3), np.uint8, lambda box: _as_bytes(lazy.read(image, box), white, has_alpha))


def _grey_fill(patches: Sequence[np.ndarray], rim: Sequence[np.ndarray]) -> int:
    """The shade of what pads an image, or else black. Unlike glass in dim corners, it is one shade and no ramp."""
    outer = lazy.pixels_of(rim)
    shade = int(np.bincount(outer[_is_neutral(outer), 1], minlength=1).argmax())
    if shade <= SAME or not any(_fill(patch, shade).any() for patch in rim):
        return 0
    pixels = lazy.pixels_of([*patches, *rim])
    greys, darkest = pixels[_is_neutral(pixels), 1].astype(int), np.minimum.reduce(list(pixels.T))
    lit = darkest[(darkest != shade) & (darkest < 255 - SAME)]
    is_spike = np.sum(greys == shade) > SPIKE * np.sum(abs(greys - shade) <= RINGING)
    return shade if is_spike and len(lit) and shade < DARKER_THAN_GLASS * np.percentile(lit, 99) else 0


def _fill(rgb: np.ndarray, shade: int) -> np.ndarray:
    """The black or grey that converters put where nothing was scanned."""
    sparse = rgb[::4, ::4, 1]
    if np.count_nonzero((sparse >= shade - SAME) & (sparse <= shade + SAME)) < (FILL_SIDE // 8) ** 2:
        return np.zeros(rgb.shape[:2], bool)
    import cv2

    rgb, smeared = np.ascontiguousarray(rgb), round(SMEARED * (1 - shade / 255))
    same, near = (cv2.inRange(rgb, (shade - off,) * 3, (shade + off,) * 3) for off in (SAME, smeared))
    cores = cv2.erode(same, np.ones((FILL_SIDE,) * 2, np.uint8))
    return (cv2.dilate(cores, np.ones((FILL_SIDE + 2 * RINGING,) * 2, np.uint8)) & near) > 0


def _with_glass_for_fill(image: Raster, shade: int) -> Raster:
    def read_box(box: Box) -> np.ndarray:
        around = box.grown(FILL_SIDE + RINGING).clipped(Box.of(image.shape))
        pixels = lazy.read(image, around)
        fill, own = _fill(pixels, shade)[box.within(around)], pixels[box.within(around)]
        return own | (fill * np.uint8(255))[..., None] if fill.any() else own

    return LazyImage(image.shape, np.uint8, read_box)
