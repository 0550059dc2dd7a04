"""Glomeruli and arteries: sought coarsely, then each checked and traced at a pixel size that suits it."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import cv2
import numpy as np

from nephrolens.core.classes import PARENT_CLASS
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box, map_tiles
from nephrolens.segmentation.blocks import chances
from nephrolens.segmentation.learned.description import SCLEROSED
from nephrolens.segmentation.learned.inference import (
    find_in_bands,
    label_outputs,
    with_parts_joined,
    working_mpp,
)
from nephrolens.segmentation.learned.model import SIZE_MULTIPLE, Model
from nephrolens.segmentation.learned.plausibility import SIZE_TOLERANCE
from nephrolens.segmentation.overlaps import clear_of

LENIENCE = 1.0  # in log odds: the search keeps what it doubts, for the closer look to decide
MIN_AREA_UM2 = 450
MIN_CONFIDENCE = {"glomerulus": 0.76, "artery": 0.7}
SURE, LEAST_FOR_A_LIMIT = 0.88, 20
BLURRED_PX, SHARP_PX = 30, 60  # the width of a glomerulus in the search
PART_CLASS = {parent: part for part, parent in PARENT_CLASS.items()}
PIXELS_ACROSS = 110
PIXEL_SIZES = (0.75, 1.0, 1.4, 2.0, 2.8)
CONTEXT = {"glomerulus": 32, "artery": 72}  # pixels; the search often sees only a part of a large artery
MAX_CANDIDATE_UM = 1200
MOST_OF_A_SIDE = 0.35  # a medulla can look like a tuft without end
MIN_PART_SHARE = {"tuft": 0.03, "lumen": 0.01}  # of a parent; a smaller piece is a speck


class Closeup:
    """The network's view of one object and what surrounds it."""

    def __init__(self, slide: Slide, model: Model, objects: Structures, k: int) -> None:
        diameter = objects.diameters[k] * slide.mpp
        mpp = working_mpp(slide, min(PIXEL_SIZES, key=lambda size: abs(np.log(size * PIXELS_ACROSS / diameter))))
        self.slide, self.working = slide, slide.resampled(mpp, use_pyramid=True)
        self.about = replace(model.description, mpp=mpp)
        box = Box(*objects.boxes[k].tolist()).scaled(slide.step_from(self.working))
        box = box.grown(CONTEXT[objects.objects["class"].iloc[k]])
        rows, cols = (-side % SIZE_MULTIPLE for side in box.shape)
        padded = Box(box.top, box.left, box.bottom + rows, box.right + cols).moved(-rows // 2, -cols // 2)
        self.box = padded.clipped(Box.of(self.working.shape))
        logits = model.logits_of_both_views(self.working.read_mirrored(padded))
        self.logits = np.ascontiguousarray(logits[:, *self.box.within(padded)])

    def output(self, name: str) -> np.ndarray:
        return self.logits[self.about.outputs.index(name)]

    def positions_of(self, objects: Structures) -> np.ndarray:
        """An image of the position of the object at each pixel, or -1."""
        step = self.working.step_from(self.slide)
        near = objects.query(self.box.scaled(step))
        moved = objects.take(near).transformed(1 / step, 0, self.working.shape)
        return moved.render(self.box, near + 1, dtype=np.int32) - 1

    def on_slide(self, mask: np.ndarray, name: str) -> Structures:
        found = Structures.from_labels(mask, name, self.working.shape, self.box.top, self.box.left)
        return found.transformed(self.working.step_from(self.slide), 0, self.slide.shape, smooth=True)

    def part_mask(self, name: str, parent: np.ndarray) -> np.ndarray:
        """The tuft or lumen within the mask of its parent."""
        pieces = label_outputs(np.where(parent, self.logits, np.float32(-9)), self.about, [name])[name].labels * parent
        return (np.bincount(pieces.ravel()) >= MIN_PART_SHARE[name] * parent.sum())[pieces] & (pieces > 0)

    def spills_over(self, mask: np.ndarray) -> bool:
        """Whether a mask runs along much of a side of the view, where the image goes on."""
        sides = zip(self.box, Box.of(self.working.shape), (mask[0], mask[:, 0], mask[-1], mask[:, -1]), strict=True)
        return any(own != outer and side.mean() > MOST_OF_A_SIDE for own, outer, side in sides)

    def sclerosis(self, mask: np.ndarray) -> float:
        return float(chances(self.output(SCLEROSED)[mask]).mean())


def candidates(
    slide: Slide, model: Model, area: Structures | None, classes: Sequence[str] = ("glomerulus",)
) -> Structures:
    mpp, model = working_mpp(slide, model.description.coarse_mpp or 0), model.only_for(classes)
    about = replace(model.description, mpp=mpp, min_area_um2=MIN_AREA_UM2 / 2)
    bands = find_in_bands(
        slide, replace(model, description=about), classes, area, lambda rgb: model.logits(rgb) + LENIENCE
    )
    found = Structures.concat([Structures.empty(slide.shape), *bands])
    return found.take((found.boxes[:, 2:] - found.boxes[:, :2]).max(axis=1, initial=0) * slide.mpp < MAX_CANDIDATE_UM)


def _traced(slide: Slide, model: Model, sought: Structures, k: int) -> list[Structures]:
    """The objects, each with its tuft or lumen, that lie more in candidate `k` than in any other."""
    closeup, name = Closeup(slide, model, sought, k), sought.objects["class"].iloc[k]
    labelled = label_outputs(closeup.logits, closeup.about, [name])[name]
    owners, pairs = closeup.positions_of(sought), []
    for label in np.unique(labelled.labels[(owners == k) & (labelled.labels > 0)]):
        mask = _without_spurs(labelled.labels == label)
        shared = np.bincount(owners[mask & (owners >= 0)], minlength=k + 1)
        if shared.argmax() != k or not shared[k] or mask.sum() * closeup.about.mpp**2 < MIN_AREA_UM2:
            continue
        if name == "glomerulus" and closeup.spills_over(mask):
            continue
        coarse = sought.objects["confidence"].iloc[k]
        confidence = (chances(closeup.output(name)[mask]).mean() + coarse) / 2
        whole, part = closeup.on_slide(mask, name).assign(confidence=confidence), PART_CLASS[name]
        if confidence >= MIN_CONFIDENCE[name] and len(whole):
            whole = whole.assign(sclerosis_probability=closeup.sclerosis(mask)) if name == "glomerulus" else whole
            pairs.append(Structures.concat([whole, closeup.on_slide(closeup.part_mask(part, mask), part)]))
    return pairs


def _without_spurs(mask: np.ndarray) -> np.ndarray:
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (7, 7))
    return cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, disc).view(bool)


def _are_confident(slide: Slide, model: Model, glomeruli: Structures) -> np.ndarray:
    """The fewer pixels a glomerulus spans, the more of it is rim, and the less sure the network is of it.

    Most false finds are small, so one is let off only as far as the slide's sure glomeruli are small too. One that
    dwarfs those is none, and would spoil their mean area.
    """
    confidence, lenient = glomeruli.objects["confidence"].to_numpy(), MIN_CONFIDENCE["glomerulus"]
    widths = glomeruli.diameters * slide.mpp / max(slide.mpp, model.description.coarse_mpp or 0)
    usual = np.percentile(widths[confidence >= SURE], 75) if confidence.max() >= SURE else (BLURRED_PX + SHARP_PX) / 2
    is_outsize = (widths > SIZE_TOLERANCE * usual) & (np.sum(confidence >= SURE) >= LEAST_FOR_A_LIMIT)
    return (confidence >= np.interp(widths.clip(usual), (BLURRED_PX, SHARP_PX), (lenient, SURE))) & ~is_outsize


def traced(slide: Slide, model: Model, sought: Structures, taken: Structures) -> Structures:
    """Those candidates of one class that hold up, with their parts, clear of what is `taken` and of each other."""
    stage = "Tracing " + ("arteries" if "artery" in sought.classes else "glomeruli")
    each = map_tiles(lambda k: _traced(slide, model, sought, k), range(len(sought)), stage)
    pairs = [pair for own in each for pair in own]
    if pairs and "glomerulus" in sought.classes:
        wholes = Structures.concat([pair.of_class("glomerulus") for pair in pairs])
        pairs = list(compress(pairs, _are_confident(slide, model, wholes)))
    boxes = np.array([pair.bounds() for pair in pairs]).reshape(-1, 4)
    for k, box in enumerate(boxes):  # neighbours were traced apart, and may share a few pixels
        for earlier in np.flatnonzero(((boxes[:k, :2] < box[2:]) & (boxes[:k, 2:] > box[:2])).all(axis=1)):
            pairs[k] = clear_of(pairs[k], pairs[earlier])
    return with_parts_joined(clear_of(Structures.concat([Structures.empty(slide.shape), *pairs]), taken))


def trace_parts(slide: Slide, model: Model, parents: Structures) -> tuple[Structures, np.ndarray]:
    """The tuft of each glomerulus and the lumen of each artery, under its label, and each one's chance of sclerosis."""

    def trace(k: int) -> tuple[Structures, float]:
        name, label = parents.objects[["class", "label"]].iloc[k]
        if name not in PART_CLASS or not 0 < np.sqrt(parents.areas[k]) * slide.mpp < MAX_CANDIDATE_UM:
            return Structures.empty(slide.shape), np.nan
        closeup, own = Closeup(slide, model, parents, k), parents.take(np.array([k]))
        mask = closeup.positions_of(own) == 0
        part = closeup.on_slide(closeup.part_mask(PART_CLASS[name], mask), PART_CLASS[name])
        chance = closeup.sclerosis(mask) if name == "glomerulus" and mask.any() else np.nan
        return part.without(part.without(own)).assign(label=label), chance

    each = list(map_tiles(trace, range(len(parents)), "Tracing tufts"))
    parts = Structures.concat([Structures.empty(slide.shape), *(part for part, _ in each)])
    return parts, np.array([chance for _, chance in each], float)
