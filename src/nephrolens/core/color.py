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
SPIKE = 0.75  # the share of a fill that has exactly its colour
STILL_GLASS, DIMMEST_GLASS = 0.96, 0.5  # of the brightest that was scanned; and of a fill
EVEN, ALIKE = 4, 0.02  # the range of brightness near a spot of glass; and the share of those that a fill may be like
FILL_SIDE = 49  # pixels; no stain is one pure colour across a square of this size
RINGING = 8  # pixels, by which JPEG smears the edge of the fill
BLACK = 0, 0, 0

type Color = tuple[int, ...]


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
    color = _fill_color(patches, rim)
    fills = [_fill(patch, color) for patch in patches]
    scanned = lazy.pixels_of(patches)[~lazy.pixels_of(fills)]
    # Brightfield light passes through glass and tissue in all three colours. Fluorescence is mostly black.
    if np.count_nonzero(np.minimum.reduce(list(scanned.T)) > 30) <= 0.05 * len(scanned):
        raise InputError(
            f"{name} is nearly all dark, like a fluorescence image: "
            "use a brightfield image, or one channel of this one as a single-channel image."
        )
    has_fill = any(fill.any() for fill in fills) or any(_fill(patch, color).any() for patch in rim)
    return [_with_glass_for_fill(level, color) for level in levels] if has_fill else levels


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


def _fill_color(patches: Sequence[np.ndarray], rim: Sequence[np.ndarray]) -> Color:
    """That of what pads an image, or else black. Unlike glass in dim corners, it is one colour and no ramp."""
    outer_sides = [*(one[0] for one in rim[:3]), *(one[-1] for one in rim[5:]), rim[3][:, 0], rim[4][:, -1]]
    outer_sides += [*(rim[k][:, 0] for k in (0, 5)), *(rim[k][:, -1] for k in (2, 7))]
    for color in dict.fromkeys(tuple(side[0].tolist()) for side in outer_sides if (side == side[0]).all()):
        if max(color) > SAME and min(color) < 255 - SAME:
            filled = np.concatenate([patch[_fill(patch, color)][::7] for patch in rim])
            if np.sum((filled == color).all(axis=1)) > SPIKE * len(filled) and _is_padding(color, [*patches, *rim]):
                return color
    return BLACK


def _is_padding(color: Color, patches: Sequence[np.ndarray]) -> bool:
    """Compression flattens glass too, but leaves some of its colour uneven: around dust, and near and in the tissue."""
    if len(np.unique(lazy.pixels_of(patches)[:, 1])) <= LEAST_SHADES:  # a drawing, and no scan
        return False
    import cv2

    others, near = [], np.ones((5, 5), np.uint8)
    for patch in patches:
        smooth = cv2.blur(patch, near.shape)
        ranges = cv2.morphologyEx(cv2.extractChannel(smooth, 1), cv2.MORPH_GRADIENT, near)
        is_other = (cv2.dilate(_fill(patch, color).view(np.uint8), near, iterations=2) == 0) & (ranges > 0)
        others.append(np.dstack([smooth[::3, ::3], ranges[::3, ::3]])[is_other[::3, ::3]])
    pixels, ranges = np.hsplit(np.concatenate(others).astype(int), [3])
    lit = np.minimum.reduce(list(pixels.T))
    is_even = (lit < 255 - SAME) & (ranges[:, 0] <= EVEN)
    glass = pixels[is_even & (lit > STILL_GLASS * np.percentile(np.append(lit[is_even], 0), 99))]
    is_lit = np.sum(lit > DIMMEST_GLASS * max(color)) > 0.01 * len(lit)
    return bool(is_lit and np.sum((abs(glass - color) <= SAME).all(axis=1)) <= ALIKE * len(glass))


def _fill(rgb: np.ndarray, color: Color) -> np.ndarray:
    """The black or other colour that scanners and converters put where nothing was scanned."""
    sparse = rgb[::4, ::4, 1]
    if np.count_nonzero((sparse >= color[1] - SAME) & (sparse <= color[1] + SAME)) < (FILL_SIDE // 8) ** 2:
        return np.zeros(rgb.shape[:2], bool)
    import cv2

    rgb, smeared = np.ascontiguousarray(rgb), max(round(SMEARED * (1 - min(color) / 255)), SAME)
    same, near = (cv2.inRange(rgb, np.subtract(color, off), np.add(color, off)) for off in (SAME, smeared))
    cores = cv2.erode(same, np.ones((FILL_SIDE,) * 2, np.uint8))
    return (cv2.dilate(cores, np.ones((FILL_SIDE + 2 * RINGING,) * 2, np.uint8)) & near) > 0


def _with_glass_for_fill(image: Raster, color: Color) -> Raster:
    def read_box(box: Box) -> np.ndarray:
        around = box.grown(FILL_SIDE + RINGING).clipped(Box.of(image.shape))
        pixels = lazy.read(image, around)
        fill, own = _fill(pixels, color)[box.within(around)], pixels[box.within(around)]
        return own | (fill * np.uint8(255))[..., None] if fill.any() else own

    return LazyImage(image.shape, np.uint8, read_box)
