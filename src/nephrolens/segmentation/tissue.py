"""Telling tissue from glass.

Tissue is coloured or textured; glass is neither. Both tests are local and relative to the brightness nearby,
so they need no white level, and hold on pale, dark and vignetted images and on those with no glass at all. Only where
the glass itself is pink or noisy must tissue be more so.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from nephrolens._utils.progress import report
from nephrolens.core import filters as core_filters
from nephrolens.core import lazy
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box, default_workers, grid, map_tiles, spread_squares
from nephrolens.stains.calibrating import PINKEST_GLASS

MPP = 4.0
MIN_CONTRAST = 0.022  # standard deviation of log brightness over 12 µm
FAINT, FAINT_SHARE = 0.5, 0.35  # of that contrast; and of the surroundings, which must have it
WELL_LIT = 220  # in dimmer light, noise can be as strong as faint texture
MIN_MAGENTA = 0.05  # green's shortfall against the lesser of red and blue, as a ratio
BEYOND_GLASS = 0.03
LEAST_GLASS = 0.025  # of the spots; among many, a few are pale casts
SPOTS_ALONG, MOST_SPOTS_ALONG, SPOT_UM, DIMMEST_GLASS = 6, 24, 40, 0.85
LIKE_BRIGHTEST, UNCORRELATED, MOST_NOISE = 0.97, 0.12, 0.06  # a spot's brightness; between neighbours; as a contrast
LEAST_NOISE_PIXELS = 200
CONTRAST_OVER_NOISE, MAGENTA_OVER_NOISE = 1.4, 4
MIN_SATURATION = 0.35
SCAN_MARGIN_BRIGHTNESS = 10
UNSCANNED = 253  # scanners fill in what they skip with white, which compression can dim a little
SPECK_UM = 20
GAP_UM = 44
CHUNK = 512
SMALL_PIXELS = 2**22  # below this, Dask would take longer to load and to plan the work than to do it

_of_whole_slides: WeakKeyDictionary[Slide, Structures] = WeakKeyDictionary()  # several stages ask for it
_limits_of_slides: WeakKeyDictionary[Slide, tuple[float, float, float]] = WeakKeyDictionary()


def _noise_of(spots: Sequence[np.ndarray]) -> float:
    """The contrast of the brightest spots, if it is noise: in tissue, neighbouring pixels are alike."""
    least = LIKE_BRIGHTEST * max((spot.mean() for spot in spots), default=0)
    ripples = [spot / spot.mean() - 1 for spot in spots if spot.mean() > least]
    if sum(one.size for one in ripples) < LEAST_NOISE_PIXELS:
        return 0
    calm = sorted(ripples, key=np.std)[: (len(ripples) + 1) // 2]  # the others may hold dust
    variance, shared = np.mean([(np.mean(one**2), np.mean(one[1:] * one[:-1])) for one in calm], axis=0)
    return math.sqrt(variance) if shared < UNCORRELATED * variance and variance < MOST_NOISE**2 else 0


def _glass(coarse: Slide, along: int) -> tuple[float, float]:
    """How pink, and how noisy at `MPP`, those of some spots all over a slide are that are flat and bright."""
    side = max(round(SPOT_UM / coarse.mpp), 3)
    spots = [coarse.read(box) for box in spread_squares(coarse.shape, along, side)]
    red, green, blue = np.array([spot.mean(axis=(0, 1)) for spot in spots]).clip(min=1).T
    greens = [spot[..., 1] for spot in spots]
    spreads, peaks, whites = np.array([(one.std(), one.max(), np.mean(one >= UNSCANNED)) for one in greens]).T
    tints, is_scanned = np.minimum(red, blue) / green - 1, whites < 1 / side  # less than a row of it
    # Noise reaches white here and there, and so is judged on all that isn't mostly white.
    noise = _noise_of([one for one, white in zip(greens, whites, strict=True) if white < 0.3 and len(one) > 1])
    is_glass = is_scanned & (spreads < max(MIN_CONTRAST, CONTRAST_OVER_NOISE * noise) * green) & (tints < PINKEST_GLASS)
    is_glass &= green >= (DIMMEST_GLASS - noise) * peaks.max(where=is_scanned, initial=0)
    if is_glass.sum() > LEAST_GLASS * is_scanned.sum():
        tint = float(np.percentile(tints[is_glass], 75))
    elif along < MOST_SPOTS_ALONG and not is_scanned.all():
        return _glass(coarse, MOST_SPOTS_ALONG)  # a scanner may skip all glass but a band around the tissue
    else:
        tint = 0
    return tint, noise * min(coarse.mpp / MPP, 1)


def _limits(slide: Slide) -> tuple[float, float, float]:
    """The least magenta, and the least contrast of weakly stained and of other tissue."""
    if slide not in _limits_of_slides:
        tint, noise = (0, 0) if slide.is_gray else _glass(slide.binned(MPP), SPOTS_ALONG)
        faintest = MIN_CONTRAST * min(max(slide.mpp / MPP, FAINT), 1)  # only averaging takes noise below that
        _limits_of_slides[slide] = (
            max(MIN_MAGENTA, tint + max(BEYOND_GLASS, MAGENTA_OVER_NOISE * noise)),
            max(faintest, noise),
            max(MIN_CONTRAST, CONTRAST_OVER_NOISE * noise),
        )
    return _limits_of_slides[slide]


def _tissue_mask(
    pixels: Any, filters: Any, coarse: Slide, least_magenta: float, faintest: float, contrast: float
) -> Any:
    """Which pixels are tissue, at about `MPP`: for NumPy with our `filters`, or for Dask with dask-image's."""

    def odd(um: float) -> tuple[int, ...]:
        return tuple(min(int(um / coarse.mpp / 2), (side - 1) // 2) * 2 + 1 for side in coarse.shape)

    pixels = pixels.astype(np.float32)
    red, green, blue = (pixels,) * 3 if coarse.is_gray else (pixels[..., channel] for channel in range(3))
    brightest, darkest = np.maximum(np.maximum(red, blue), green), np.minimum(np.minimum(red, blue), green)
    log_green = (np.log(np.maximum(green, 0) + 8) - 5).astype(float)  # so that both kinds of filter round alike
    mean, mean_square = (filters.uniform_filter(log_green**power, odd(12)) for power in (1, 2))
    variance = filters.minimum_filter(mean_square - mean**2, odd(12))
    textured = variance > contrast**2
    # Faint texture fills weakly stained tissue, and is only a thin rim around the rest and around dust.
    is_faint = (variance * np.minimum(green / WELL_LIT, 1) ** 2 > faintest**2) & ~textured
    textured |= is_faint & (filters.uniform_filter(is_faint.astype(np.float32), odd(GAP_UM)) > FAINT_SHARE)
    coloured = (np.minimum(red, blue) - green > least_magenta * green + 2) | (
        brightest - darkest > MIN_SATURATION * brightest
    )
    mask = ((textured | coloured) & (brightest > SCAN_MARGIN_BRIGHTNESS)).astype(np.uint8)
    grow, shrink = filters.maximum_filter, filters.minimum_filter
    for operation, um in ((grow, GAP_UM), (shrink, GAP_UM + SPECK_UM), (grow, SPECK_UM + MPP)):
        mask = operation(mask, odd(um))
    return mask


def _in_chunks(coarse: Slide, limits: tuple[float, float, float]) -> np.ndarray:
    import dask.array as da
    from dask_image import ndfilters

    def after_task(_key: object, _result: object, _graph: object, state: dict[str, Any], _worker: object) -> None:
        done = len(state["finished"])
        report("Finding tissue", done, done + sum(len(state[tasks]) for tasks in ("ready", "waiting", "running")))

    level = coarse.levels[0]
    pixels = da.from_array(level, (CHUNK, CHUNK, 3)[: len(level.shape)], name=False, meta=np.empty(0, level.dtype))
    return _tissue_mask(pixels, ndfilters, coarse, *limits).compute(
        scheduler="threads", num_workers=default_workers(), callbacks=[(None, None, None, after_task, None)]
    )


def find_tissue(slide: Slide, box: Box | None = None) -> Structures:
    """The tissue of a slide, or of one box of it, as a single object. On blank glass there is none."""
    if box is not None:
        return tissue_in(slide, [box], use_pyramid=True)
    if slide not in _of_whole_slides:
        coarse = _coarse(slide, use_pyramid=True)
        if Box.of(coarse.shape).area <= SMALL_PIXELS:
            _of_whole_slides[slide] = find_tissue(slide, Box.of(slide.shape))
        else:
            _of_whole_slides[slide] = _outlined(slide, coarse, _in_chunks(coarse, _limits(slide)), 0, 0)
    return _of_whole_slides[slide]


def remember_tissue(slide: Slide, tissue: Structures) -> None:
    """What `find_tissue` gave for the whole of this slide when it was last open."""
    _of_whole_slides[slide] = tissue


def tissue_in(slide: Slide, boxes: Sequence[Box], *, use_pyramid: bool) -> Structures:
    """The tissue in some boxes, and maybe a little besides. Only what lies near them is read."""
    coarse, limits = _coarse(slide, use_pyramid), _limits(slide)
    whole, reach = Box.of(coarse.shape), math.ceil((12 + 1.5 * GAP_UM + SPECK_UM + MPP) / coarse.mpp) + 2
    parts: dict[Box, Box] = {}
    for box in (one.scaled(slide.step_from(coarse)) for one in boxes):
        for chunk in grid(coarse.shape, CHUNK, box):
            parts[chunk] = box.clipped(chunk).joined(parts.get(chunk))

    def mask_of(part: Box) -> np.ndarray:
        window = part.grown(reach).clipped(whole)
        return _tissue_mask(coarse.read(window), core_filters, coarse, *limits)[part.within(window)]

    around = reduce(Box.joined, parts.values()) if parts else Box(0, 0, 0, 0)
    mask, each = np.zeros(around.shape, np.uint8), list(parts.values())
    for part, own in zip(each, map_tiles(mask_of, each, "Finding tissue"), strict=True):
        mask[part.within(around)] = own
    return _outlined(slide, coarse, mask, around.top, around.left)


def _coarse(slide: Slide, use_pyramid: bool) -> Slide:
    coarse = slide.resampled(max(MPP, *slide.spacing), use_pyramid=use_pyramid)
    if (level := coarse.levels[0]).dtype.kind == "f" and slide.sample().max() <= 1:  # one channel, from 0 to 1
        return replace(
            coarse, levels=[lazy.LazyImage(level.shape, np.float32, lambda box: 255 * lazy.read(level, box))]
        )
    return coarse


def _outlined(slide: Slide, coarse: Slide, mask: np.ndarray, top: int, left: int) -> Structures:
    # The coarse grid's size is rounded, so it may end short of the slide.
    mask = np.pad(mask, ((0, 1), (0, 1)), "edge") if mask.size else mask
    found = Structures.from_labels(mask, "tissue", coarse.shape, top, left)
    return found.transformed(coarse.step_from(slide), 0, slide.shape)
