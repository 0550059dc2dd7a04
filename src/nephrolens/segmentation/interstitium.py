"""Interstitium, which has no outlines of its own: it is the tissue between the other compartments, scar included."""

from dataclasses import replace
from threading import Lock

import numpy as np

from nephrolens._utils.memory import release_after
from nephrolens.core.classes import COMPARTMENTS
from nephrolens.core.filters import maximum_filter
from nephrolens.core.regions import is_found
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box, grid, map_tiles
from nephrolens.segmentation.learned.model import shipped
from nephrolens.segmentation.sampling import white_of_slide
from nephrolens.segmentation.splitting import without_holes
from nephrolens.segmentation.tissue import find_tissue, tissue_in

SQUARE_UM = 100
SQUARES_PER_BLOCK = 6  # along a side; their number must fit in a byte
TUBULE_REACH_UM = 25
SCAR_REACH = 5  # squares
MIN_AREA_UM2 = 25
PALE = 0.9  # of the brightest green nearby
MOSTLY = 0.5
EMPTY_AS_FAT = 0.75
BRIGHT_GLASS = 220
CONTEXT = 24  # pixels

_finding_white = Lock()  # one thread finds it for all


def _squares_near(structures: Structures, chosen: np.ndarray, square: tuple[int, int], reach: int) -> np.ndarray:
    """For each square of the grid, whether the box of a chosen object comes within `reach` pixels of it."""
    near = np.zeros([-(-side // size) for side, size in zip(structures.shape, square, strict=True)], bool)
    boxes = structures.boxes[chosen & (structures.areas > 0)] + np.array([-reach, -reach, reach - 1, reach - 1])
    for top, left, bottom, right in np.unique(boxes.clip(0) // np.tile(square, 2), axis=0).tolist():
        near[top : bottom + 1, left : right + 1] = True
    return near


def _is_fat(slide: Slide, green: np.ndarray, free: np.ndarray) -> bool:
    """Whether the `free` pixels are mostly as bright as the brightest, and those are as bright as glass."""
    usual = np.percentile(green[free], 100 * (1 - EMPTY_AS_FAT))
    if usual <= PALE * np.percentile(green[::4, ::4], 99):
        return False
    if usual > PALE * BRIGHT_GLASS:  # spares a look at the whole slide
        return True
    with _finding_white:
        return bool(usual > PALE * white_of_slide(slide)[1])


def _is_scar(slide: Slide, square: Box, free: np.ndarray, may_hide_tubules: bool) -> bool:
    """Whether the `free` pixels of a square far from any tubule are neither fat nor tubules left unoutlined."""
    if slide.is_gray or not free.any():
        return False
    green = slide.read(square)[..., 1]
    if _is_fat(slide, green, free):
        return False
    if not may_hide_tubules:
        return True
    model = shipped("kidney")
    working = slide.resampled(model.description.mpp)
    step = working.step_from(slide)
    window = square.scaled(1 / step).grown(CONTEXT)
    logits = model.logits(working.read_mirrored(window))
    is_taken = (logits[[name in ("tubule", "glomerulus") for name in model.description.outputs]] > 0).any(axis=0)
    rows, cols = ((np.argwhere(free)[::16] + square[:2]) / step - window[:2]).astype(int).T
    return bool(is_taken[rows, cols].mean() < MOSTLY)


def with_interstitium(slide: Slide, structures: Structures, box: Box | None = None) -> Structures:
    """Add an object for each square of a fixed grid: its tissue, less everything outlined.

    A square counts if a tubule is in or next to it. So does one of scar, if outlines enclose it or lie within half a
    millimetre. A square's label is its place in the grid. Structures with their own interstitium are left as they are.
    """
    is_tubule = structures.is_class("tubule")
    if not is_tubule.any() or structures.is_class("interstitium").any():
        return structures
    is_solid = ~structures.is_class("nucleus")  # nuclei are part of the interstitium
    height, width = (max(round(SQUARE_UM / size), 1) for size in slide.spacing)
    near = _squares_near(structures, is_tubule, (height, width), round(TUBULE_REACH_UM / slide.mpp))
    outlined = _squares_near(structures, structures.is_class(*COMPARTMENTS), (height, width), 0)
    possible = near | without_holes(maximum_filter(outlined.view(np.uint8), (2 * SCAR_REACH + 1,) * 2))
    are_found = bool(is_found(structures)[is_tubule].any())
    blocks = [
        block
        for block in grid(slide.shape, (SQUARES_PER_BLOCK * height, SQUARES_PER_BLOCK * width), box)
        if possible[block.scaled((1 / height, 1 / width)).slices].any()
    ]
    if not blocks:
        return structures
    # Brought outlines must give the same in any scanner's file. Found ones come from its pyramid anyway.
    tissue = find_tissue(slide) if are_found and box is None else tissue_in(slide, blocks, use_pyramid=are_found)

    def derive(block: Box) -> Structures:
        free = tissue.cover(block) & (structures.render(block, is_solid, dtype=np.uint8) == 0)
        if structures.unmapped is not None:
            free &= ~structures.unmapped.cover(block)
        numbers, labels = np.zeros(block.shape, np.uint8), [0]
        for square in grid(slide.shape, (height, width), block):
            place, part = (square.top // height, square.left // width), square.within(block)
            if near[place] or (possible[place] and _is_scar(slide, square, free[part], not are_found)):
                np.multiply(free[part].view(np.uint8), len(labels), out=numbers[part])
                labels.append(place[0] * near.shape[1] + place[1] + 1)
        found = Structures.from_labels(numbers, "interstitium", slide.shape, block.top, block.left)
        found = found.assign(label=np.take(labels, found.labels))
        return found.take(found.areas * slide.mpp**2 >= MIN_AREA_UM2)

    parts = list(map_tiles(derive, blocks, "Deriving interstitium"))
    release_after(len(blocks) * blocks[0].area)  # joining them is the peak of a whole slide
    return Structures.concat([replace(structures, unmapped=None), *parts])
