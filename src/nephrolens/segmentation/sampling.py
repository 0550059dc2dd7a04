"""The pixels from which a slide is calibrated: the same ones every time, whatever is outlined on it."""

from dataclasses import replace
from weakref import WeakKeyDictionary

import cv2
import numpy as np

from nephrolens.core.classes import DYE_MARKS, WHITE_MARK
from nephrolens.core.errors import InputError
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box, grid, spread_squares
from nephrolens.segmentation.tissue import UNSCANNED, find_tissue
from nephrolens.stains.calibrating import Sample, white_of

MPP = 0.7
SQUARE_UM = 24  # holds some nuclei and a stretch of membrane
PIXELS_ALONG = 24  # of a square, at most
SQUARES, CANDIDATES = 300, 50_000
GLASS_PATCHES_ALONG = 5
FILL_REACH_UM = 20
FLAT = 0.03  # the range of brightness nearby, over the brightness
MARK_SIDE = 256  # pixels

_of_whole_slides: WeakKeyDictionary[Slide, Sample] = WeakKeyDictionary()  # also serves recognition and artefacts


def sample_of(slide: Slide, left_out: Structures | None = None, area: Structures | None = None) -> Sample:
    """From the tissue, or its part in `area`, less what is `left_out`."""
    if left_out or area:
        return _sample(slide, left_out, area)
    if slide not in _of_whole_slides:
        _of_whole_slides[slide] = _sample(slide, None, None)
    return _of_whole_slides[slide]


def _sample(slide: Slide, left_out: Structures | None, area: Structures | None) -> Sample:
    working = slide.binned(MPP)
    step, whole = round(working.mpp / slide.mpp), Box.of(working.shape)
    side = min(max(round(SQUARE_UM / working.mpp), 8), *working.shape)
    tissue = find_tissue(slide)
    usable = tissue.without(left_out) if left_out else tissue
    usable = usable.without(usable.without(area)) if area and usable else usable
    if whole.area <= 2 * SQUARES * side**2:
        boxes, anywhere = [whole], []
    else:
        boxes = [Box.around(at / step, side).clipped(whole) for at in _scattered(usable)]
        anywhere = spread_squares(whole.shape, GLASS_PATCHES_ALONG, side)
    squares, counts, bright = (
        [np.zeros((0, 1, 1, 3), np.uint8)],
        [np.zeros((0, 1, 1), bool)],
        [np.zeros((0, 3), np.uint8)],
    )
    in_tissue, flat = [np.zeros(0, bool)], [np.zeros(0, bool)]
    every = -(-side // PIXELS_ALONG)
    reach = round(FILL_REACH_UM / working.mpp)

    def cover(objects: Structures, box: Box) -> np.ndarray:
        return objects.render(box, np.ones(len(objects)), step, np.uint8)

    for k, box in enumerate(boxes + anywhere):
        rgb = working.read(box)
        smooth = cv2.blur(rgb, (3, 3))
        may_be_glass = np.ones(box.shape, bool) if not left_out else cover(left_out, box) == 0
        if (is_white := cv2.inRange(smooth, (UNSCANNED,) * 3, (255,) * 3)).any():
            # Pure white around the tissue is what was never scanned, and says nothing of the lamp.
            around = box.grown(reach).clipped(whole)
            inner = cv2.erode(cover(tissue, around), np.ones((2 * reach + 1,) * 2, np.uint8))[box.within(around)]
            may_be_glass &= cv2.dilate(is_white * (inner == 0), np.ones((7, 7), np.uint8)) == 0
        green = smooth[..., 1].copy()
        is_flat = cv2.morphologyEx(green, cv2.MORPH_GRADIENT, np.ones((5, 5), np.uint8)) < FLAT * green
        for listed, image in ((bright, smooth), (in_tissue, cover(tissue, box).view(bool)), (flat, is_flat)):
            listed.append(image[::every, ::every][may_be_glass[::every, ::every]])
        if k < len(boxes):
            inside = cover(usable, box).view(bool)
            for square in (one for one in grid(box.shape, side) if one.shape == (side, side)):
                squares.append(rgb[square.slices][None, ::every, ::every])
                counts.append(inside[square.slices][None, ::every, ::every])
    return Sample(
        np.concatenate(squares[1:] or squares),
        every * working.mpp,
        np.concatenate(counts[1:] or counts),
        np.concatenate(bright),
        np.concatenate(in_tissue),
        np.concatenate(flat),
    )


def with_marks(sample: Sample, slide: Slide, regions: Structures | None) -> Sample:
    """The sample with the spots of white and of each dye that `regions` mark on the slide."""
    white, *dyes = (_marked(slide, regions, name) for name in (WHITE_MARK, *DYE_MARKS))
    marked = {k: pixels for k, pixels in enumerate(dyes) if pixels is not None}
    return replace(sample, white=None if white is None else np.median(white, axis=0), dyes=marked)


def white_of_slide(slide: Slide) -> np.ndarray:
    return white_of(sample_of(slide))[0]


def _scattered(area: Structures) -> np.ndarray:
    """Points all over an area. Most stay where they are when its outline changes a little."""
    points = np.random.default_rng(0).random((CANDIDATES, 2)) * area.shape - 0.5
    inside = points[area.locate(points) >= 0][:SQUARES] if area else points[:0]
    return inside if len(inside) >= SQUARES / 3 else area.spread_points(SQUARES)


def _marked(slide: Slide, regions: Structures | None, name: str) -> np.ndarray | None:
    if not regions or not (spots := regions.of_class(name)):
        return None
    if not spots.areas.any():
        raise InputError(f"The spot that marks {name[:-1]} lies outside {slide.name}: mark one on the slide.")
    boxes = [Box.around(at, MARK_SIDE).clipped(Box.of(slide.shape)) for at in spots.inner_points[spots.areas > 0]]
    return np.concatenate([slide.read(box)[spots.cover(box)] for box in boxes])
