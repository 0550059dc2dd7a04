"""Blur, folds, pen and bubbles.

Each is judged against the slide's own sound tissue, on a grid of cells. Scars, casts and positive tubules are dark or
smooth too, and losing them would bias every result, so a doubtful patch is kept.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
import scipy

from nephrolens.core.classes import ARTEFACT
from nephrolens.core.errors import InputError
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box, grid, map_tiles
from nephrolens.segmentation.learned.stain import recognise_stain
from nephrolens.segmentation.sampling import white_of_slide
from nephrolens.segmentation.splitting import patches_of
from nephrolens.segmentation.watershed_nuclei import disc
from nephrolens.stains import PRESETS
from nephrolens.stains.calibrating import densities, unit
from nephrolens.stains.declaration import HEMATOXYLIN, Stain
from nephrolens.stains.shading import evenly_lit

MPP, PYRAMID_MPP, COARSEST_FOR_BLUR = 1.05, 2.1, 4.5
CELL_UM, BLOCK_CELLS, MARGIN_CELLS = 8.0, 192, 3
LEAST_DEPTH, LEAST_CELLS = 0.12, 150
DEPTH_OF_NOISE = 0.6
FINE, COARSE = 0, 1
SOFT, FAINT, FEATURELESS = 0.33, 0.3, 0.03  # of sound tissue's ratio of fine to coarse detail, and of its fine detail
BLUR_UM, SMOOTH_UM, PEN_UM, FOLD_UM = 56, 100, 40, 16  # the least widths
OFF_GAMUT, NEAR_GAMUT, OWN_GAMUT = 11, 5, 6  # degrees
BLACK, BLUE_INK = 1.6, 1.2
FOLD_DEPTH, FOLD_DEGREES, FOLD_LENGTH_UM, FOLD_ELONGATION, FOLD_DETAIL = 1.7, 8, 280, 5, 0.12
RAGGED = 2.7  # an outline over its length, as that of a row of dark tubules
BUBBLE_RADIUS_UM, CAPSULE_RADIUS_UM = 50, 200
BLOOD = 0.14, 0.84, 0.52
_LOG = np.log(np.arange(256) + 16, dtype=np.float32)


@dataclass(frozen=True)
class _Cells:
    """Each cell's mean density, and the contrast of its fine and its coarse detail; their side in µm; and the stain."""

    density: np.ndarray
    detail: np.ndarray
    side: float
    stain: Stain | None

    @cached_property
    def depth(self) -> np.ndarray:
        return self.density @ np.ones(3, np.float32)

    @cached_property
    def is_stained(self) -> np.ndarray:
        return cv2.blur(self.depth, (3, 3)) > LEAST_DEPTH

    @cached_property
    def is_sharp(self) -> np.ndarray:
        """Tissue that is surely in focus."""
        fine = self.detail[FINE]
        return self.is_stained & (fine > FAINT * _percentile(fine, self.is_stained, 85))

    @cached_property
    def typical(self) -> np.ndarray:
        return _percentile(self.density, self.is_sharp, 50)

    def disc(self, um: float) -> np.ndarray:
        return disc(max(um / 2 / self.side, 1))

    def opened(self, mask: np.ndarray, um: float) -> np.ndarray:
        return cv2.morphologyEx(
            mask.view(np.uint8), cv2.MORPH_OPEN, self.disc(um), borderType=cv2.BORDER_REPLICATE
        ).view(bool)

    def closed(self, mask: np.ndarray, um: float) -> np.ndarray:
        return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_CLOSE, self.disc(um)).view(bool)

    def grown(self, mask: np.ndarray, um: float) -> np.ndarray:
        if not mask.any():
            return mask
        return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, 5) <= max(um / self.side, 1)


def _percentile(values: np.ndarray, among: np.ndarray, which: float) -> np.ndarray:
    step = max(int(np.sqrt(np.count_nonzero(among) / 50_000)), 1)
    return np.percentile(values[::step, ::step][among[::step, ::step]], which, axis=0)


def _degrees_from(density: np.ndarray, colors: np.ndarray) -> np.ndarray:
    """To the nearest of some colours."""
    likeness = np.full(density.shape[:-1], -1, np.float32)
    for color in unit(np.reshape(colors, (-1, 3))).astype(np.float32):
        np.maximum(likeness, density @ color, out=likeness)
    length = np.sqrt(np.einsum("...c,...c", density, density)) + 1e-6
    return np.degrees(np.arccos((likeness / length).clip(-1, 1)))


def _blur(cells: _Cells, mpp: float) -> np.ndarray:
    """Where fine detail is lost and coarse detail is not, or both are and the colour is that of the tissue around."""
    fine, coarse = (cv2.blur(one, (3, 3)) for one in cells.detail)
    ratio = fine / (coarse + 1e-9)
    usual_fine, usual_coarse, usual_ratio = (_percentile(one, cells.is_sharp, 50) for one in (fine, coarse, ratio))
    is_soft = (ratio < SOFT * usual_ratio) & (fine < FAINT * usual_fine)
    is_lost = is_soft | (fine < FEATURELESS * usual_fine)
    found, least = np.zeros(is_lost.shape, bool), BLUR_UM * max(mpp / 1.4, 1)  # from afar, hyaline looks soft too
    for where, patch in patches_of(cells.opened(cells.closed(is_lost & cells.is_stained, 24), least), 6):
        ring = cells.grown(patch, 5 * cells.side) & ~cells.grown(patch, cells.side)
        around, own = cells.density[where][ring & cells.is_stained[where]], cells.density[where][patch].mean(axis=0)
        if own.sum() < 0.3 * cells.typical.sum():  # a lumen, or shaded glass
            continue
        shows_structure = np.median(coarse[where][patch]) > 0.1 * usual_coarse and is_soft[where][patch].mean() > 0.6
        is_wide = cells.opened(patch, SMOOTH_UM).any()  # more than a cast is
        # Ink and dirt on glass have soft edges, and a flat piece of tissue has sharp ones.
        is_smear = len(around) < 0.6 * ring.sum() and cells.is_sharp[where][ring].mean() < 0.15
        is_alike = bool(len(around)) and (
            _degrees_from(own, around.mean(axis=0)) < 5 and 0.7 < own.sum() / around.mean(axis=0).sum() < 1.3
        )
        found[where] |= patch & (shows_structure or (is_wide and (is_smear or is_alike)))
    return cells.grown(found, 1.5 * cells.side)  # sharp tissue had reached this far into the average


def _gamut(stain: Stain | None) -> np.ndarray:
    """The colours of mixed dyes, and of blood, in a stain or in any."""
    colors = []
    for one in [stain] if stain else PRESETS.values():
        first, second = map(np.array, one.dyes.values())
        corners = [first, second, np.array(one.third_dye or HEMATOXYLIN)]
        corners += [np.array(BLOOD)] * (one.marker.reference == "membranes")
        pairs = [(a, b) for k, a in enumerate(corners) for b in corners[:k]]
        colors += [*corners, np.mean(corners, axis=0), *(a + (b - a) * t for a, b in pairs for t in (0.25, 0.5, 0.75))]
    return np.array(colors)


def _pen(cells: _Cells) -> np.ndarray:
    """Where the colour is none that the dyes can make, or is black."""
    smooth, usual = cv2.blur(cells.density, (3, 3)), cells.typical.sum()
    is_deep = cells.depth > max(0.5 * min(usual, 1.5), 0.3)
    off = np.zeros(is_deep.shape, np.float32)
    off[is_deep] = _degrees_from(smooth[is_deep], _gamut(cells.stain))
    # A laboratory's dyes may lie outside the usual, and then so does most of its tissue.
    own = min(float(_percentile(off, cells.is_sharp, 25)), OWN_GAMUT)
    # Blue ink on pink tissue has nearly the hue of haematoxylin, but no crowd of nuclei absorbs so much more red.
    is_blue = (smooth[..., 0] > BLUE_INK * smooth[..., 1]) & (cells.depth > 2 * usual)
    seeds = (off > own + OFF_GAMUT) | (is_blue & (cells.typical[1] > 1.15 * cells.typical[0]))
    for stain in (one for one in ([cells.stain] if cells.stain else PRESETS.values()) if one.is_quantified):
        # A wide scar must never pass for ink, so whatever could be the marker stays.
        marker = np.array(list(stain.dyes.values())[1])
        away, is_akin = _degrees_from(smooth[seeds], marker), smooth[seeds].argmax(axis=1) == marker.argmax()
        seeds[seeds] = away > stain.ranges[1] + OFF_GAMUT * (1 + is_akin)
    is_dark = (smooth[..., 0] > BLACK) & (smooth[..., 2] > BLACK)
    is_dark[is_dark] = _degrees_from(smooth[is_dark], np.ones(3)) < 7
    seeds |= is_dark & _is_featureless(cells) if _may_be_black(cells.stain) else is_dark
    seeds = cells.opened(seeds, PEN_UM)
    if not seeds.any():
        return seeds
    rim = (off > own + NEAR_GAMUT) | (cells.grown(seeds, 60) & (cells.depth > 2 * usual))
    rim = cells.opened(rim, PEN_UM / 2) & cells.grown(seeds, 250)
    return cells.closed(scipy.ndimage.binary_propagation(seeds, mask=rim | seeds), 40)


def _is_featureless(cells: _Cells) -> np.ndarray:
    return cv2.blur(cells.detail[FINE], (3, 3)) < FEATURELESS * _percentile(cells.detail[FINE], cells.is_sharp, 50)


def _may_be_black(stain: Stain | None) -> bool:
    return stain is None or bool(_degrees_from(np.array(list(stain.dyes.values())[1]), np.ones(3)) < 7)


def _folds(cells: _Cells) -> np.ndarray:
    """Long bands that have the hue of the tissue beside them, at about twice its depth."""
    found = np.zeros(cells.depth.shape, bool)
    if cells.stain and _may_be_black(cells.stain):
        return found
    stains = [cells.stain] if cells.stain else PRESETS.values()
    markers = [list(one.dyes.values())[1] for one in stains if one.is_quantified]
    depth, usual = cv2.blur(cells.depth, (3, 3)), _percentile(cv2.blur(cells.depth, (5, 5)), cells.is_sharp, 50)
    for least in (0.85 * FOLD_DEPTH, 1.1 * FOLD_DEPTH):  # the first may join a fold to its surroundings
        bands = cells.closed(cells.opened(depth > least * usual, FOLD_UM), 2 * FOLD_UM)  # lumina in it are pale
        for where, patch in patches_of(bands, 7, round(FOLD_LENGTH_UM * FOLD_UM / cells.side**2)):
            length = max(cv2.minAreaRect(np.argwhere(patch).astype(np.float32))[1])
            if length * cells.side < FOLD_LENGTH_UM or length**2 < FOLD_ELONGATION * patch.sum():
                continue
            outlines = cv2.findContours(patch.view(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)[0]
            if cv2.arcLength(cv2.approxPolyDP(outlines[0], 1.5, True), True) > RAGGED * length:
                continue
            ring = cells.grown(patch, 6 * cells.side) & ~cells.grown(patch, 2 * cells.side) & cells.is_stained[where]
            if not ring.any():
                continue
            own, around = (cells.density[where][part].mean(axis=0) for part in (patch, ring))
            inside, outside = (np.median(cells.detail[FINE][where][part]) for part in (patch, ring))
            found[where] |= patch & bool(
                own.sum() > FOLD_DEPTH * max(around.sum(), usual)
                and _degrees_from(own, around) < FOLD_DEGREES
                and inside > FOLD_DETAIL * outside
                and not (markers and _degrees_from(own, np.array(markers)) < FOLD_DEGREES + OFF_GAMUT)
            )
    return cells.grown(found, cells.side)


def _bubbles(cells: _Cells) -> np.ndarray:
    """Inside a dark, colourless line that is most of a circle. In silver, Bowman's capsule is one too."""
    grey = np.minimum(np.minimum(cells.density[..., 0], cells.density[..., 1]), cells.density[..., 2])
    is_rim = (grey > 0.3 + 1.3 * cells.typical.min()) & (grey > 0.2 * cells.depth)
    least = (CAPSULE_RADIUS_UM if _may_be_black(cells.stain) else BUBBLE_RADIUS_UM) / cells.side
    found = np.zeros(grey.shape, np.uint8)
    for where, patch in patches_of(cells.closed(is_rim, 2 * cells.side), least=round(4 * least)):
        points = np.argwhere(patch & is_rim[where]).astype(float)
        fit = np.linalg.lstsq(np.column_stack([2 * points, np.ones(len(points))]), (points**2).sum(axis=1))[0]
        offsets = points - fit[:2]
        radii = np.hypot(*offsets.T)
        radius, arcs = np.median(radii), np.unique((np.arctan2(*offsets.T) * 18 / np.pi) // 1)
        if radius >= least and np.percentile(np.abs(radii - radius), 85) < 0.06 * radius + 0.7 and len(arcs) >= 18:
            centre = np.rint(np.add(fit[:2], [where[0].start, where[1].start])).astype(int)[::-1].tolist()
            cv2.circle(found, centre, round(np.percentile(radii, 90) + 1), 1, -1)
    return found.view(bool)


def _surveyed(working: Slide, cell: int, part: Box) -> tuple[np.ndarray, np.ndarray]:
    """The mean colour and the detail of each cell in `part`."""
    colors, detail = np.empty((*part.shape, 3), np.uint8), np.empty((2, *part.shape), np.float32)
    whole = Box.of([side // cell for side in working.shape])

    def describe(block: Box) -> None:
        window = block.grown(MARGIN_CELLS).clipped(whole)
        rgb, size = working.read(window.scaled((cell, cell))), window.shape[::-1]
        smooth = cv2.GaussianBlur(cv2.LUT(cv2.cvtColor(rgb, cv2.COLOR_RGB2GRAY), _LOG), (3, 3), 0)
        half = cv2.resize(smooth, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
        bands = cv2.Laplacian(smooth, -1), cv2.Laplacian(cv2.GaussianBlur(half, (9, 9), 1.6), -1)
        inner, place = block.within(window), block.within(part)
        colors[place] = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA)[inner]
        for k, band in enumerate(bands):
            detail[k][place] = cv2.resize(band * band, size, interpolation=cv2.INTER_AREA)[inner]

    blocks = [block.clipped(part) for block in grid(whole.shape, BLOCK_CELLS, part)]
    list(map_tiles(describe, blocks, "Looking for artefacts"))
    return colors, detail


def find_artefacts(slide: Slide, stain: str | None = None, box: Box | None = None) -> Structures:
    """An object for each spoilt patch of a slide, or of one box of it. A stain that isn't named is recognised."""
    nothing = Structures.empty(slide.shape)
    if slide.is_gray:
        return nothing
    slide = evenly_lit(slide)
    working = slide.binned(PYRAMID_MPP if len(slide.levels) > 1 else MPP, use_pyramid=True)
    cell = 2 * max(round(CELL_UM / 2 / working.mpp), 1)
    step, whole = working.step_from(slide) * cell, Box.of([side // cell for side in working.shape])
    part = (box or Box.of(slide.shape)).scaled(1 / step).clipped(whole)
    if part.area < LEAST_CELLS or min(part.shape) < 4:
        return nothing
    colors, detail = _surveyed(working, cell, part)
    if stain is None:
        with suppress(InputError):
            stain = recognise_stain([slide], slide.name)
    density = densities(colors, white_of_slide(slide))
    detail /= (density.sum(axis=2).clip(0) + DEPTH_OF_NOISE) ** 2  # so that pale tissue counts as sharp too
    cells = _Cells(density, detail, cell * working.mpp, PRESETS.get(stain or ""))
    if np.count_nonzero(cells.is_stained) < LEAST_CELLS or not cells.is_sharp.any():
        return nothing
    mask = _pen(cells) | _folds(cells) | _bubbles(cells)
    mask |= _blur(cells, working.mpp) if working.mpp <= COARSEST_FOR_BLUR else False
    labels = np.pad(cv2.connectedComponents(mask.view(np.uint8))[1], ((0, 2), (0, 2)), "edge")  # past the last cell
    found = Structures.from_labels(labels, ARTEFACT, (whole.bottom + 2, whole.right + 2), part.top, part.left)
    return found.transformed(step, 0, slide.shape, smooth=True).numbered()
