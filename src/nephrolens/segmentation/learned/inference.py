"""Objects from a network's output, over a slide of any size."""

from collections.abc import Callable, Iterator, Sequence

import cv2
import numpy as np
import pandas as pd

from nephrolens._utils.memory import release_after
from nephrolens.core.classes import COMPARTMENTS, PARENT_CLASS
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.segmentation.blocks import Labelled, find_in_blocks, merge_groups
from nephrolens.segmentation.blocks import chances as chances
from nephrolens.segmentation.coverage import Coverage
from nephrolens.segmentation.learned.description import CORE, SCLEROSED, Description
from nephrolens.segmentation.learned.model import SIZE_MULTIPLE, TILES_AT_ONCE, Model
from nephrolens.segmentation.overlaps import clear_of
from nephrolens.segmentation.splitting import Relief, fill_holes, watershed

BLOCK, LARGE_BLOCK = 768, 1280  # small ones keep the cores busy on a small image, and large ones have less margin
REACH = 16  # pixels around the tissue, or an area, in which objects are sought too
MOST_ENLARGED = 2.5
CORE_PROMINENCE = 0.35
MAX_HOLE_UM2 = {"glomerulus": 2000, "tuft": 2000, "tubule": 2000, "artery": 20_000, "lumen": 20_000}
NOTHING = -20.0  # log odds
# The small slope in log odds leads from the rim, where the chance is flat at zero, to the nearest core.
RELIEF = Relief.of(lambda core: chances(core) + 0.005 * (core.clip(max=0) - NOTHING), NOTHING, -NOTHING, 256, 4000)


def working_mpp(slide: Slide, wanted: float) -> float:
    """The shipped network has seen no image enlarged by more than `MOST_ENLARGED`."""
    return max(wanted, slide.mpp / MOST_ENLARGED)


def label_outputs(logits: np.ndarray, about: Description, classes: Sequence[str]) -> dict[str, Labelled]:
    """Threshold each class, and split it between the peaks of its cores. A tuft or lumen is split as its parent is.

    A pixel that several compartments claim goes to the one named first.
    """
    output = dict(zip(about.outputs, logits, strict=True))
    found: dict[str, Labelled] = {}
    free = np.ones(logits.shape[1:], np.uint8)
    for name in sorted(classes, key=PARENT_CLASS.__contains__):
        mask = (output[name] > 0).view(np.uint8)
        fill_holes(mask, MAX_HOLE_UM2.get(name, about.min_area_um2) / about.mpp**2)
        maps = {} if name == "nucleus" else {"confidence": output[name]}
        if name == "glomerulus" and SCLEROSED in output:
            maps["sclerosis_probability"] = output[SCLEROSED]
        if name in COMPARTMENTS:
            mask &= free
            free ^= mask
        if PARENT_CLASS.get(name) in found:
            labels = found[PARENT_CLASS[name]].labels * mask
        elif name + CORE in output:
            least = RELIEF.level_of(about.sure_cores[name]) if name in about.sure_cores else 0
            labels = watershed(mask, output[name + CORE], about.prominences.get(name, CORE_PROMINENCE), RELIEF, least)
        else:
            labels = cv2.connectedComponents(mask)[1]
        found[name] = Labelled(labels, maps)
    return found


def find_in_bands(
    slide: Slide,
    model: Model,
    classes: Sequence[str],
    area: Structures | None,
    predict: Callable[[np.ndarray], np.ndarray] | None = None,
) -> Iterator[Structures]:
    """Yield the objects of some of the model's classes, a band at a time, on the slide's own pixels.

    `predict` gives an image's log odds, in place of `model.logits`.
    """
    slide.require_color("the learned segmentation")
    about, predict = model.description, predict or model.logits
    working = slide.resampled(about.mpp, use_pyramid=True)
    margin = max(min(about.margin, (model.fixed_size or BLOCK) // 4), 1)
    is_large = bool(about.stages) and Box.of(working.shape).area > 4 * LARGE_BLOCK**2
    size = model.fixed_size - 2 * margin if model.fixed_size else LARGE_BLOCK if is_large else BLOCK
    coverage = Coverage(slide, working, area, REACH if about.stages else margin)
    blocks = coverage.blocks(size)
    # An area changes with every correction, and with it the parts. Their seams must not show in what is found.
    context = margin if area is None else 2 * margin

    def logits_in(window: Box) -> np.ndarray:
        block = window.grown(-margin)
        parts = coverage.parts(block, SIZE_MULTIPLE, context) if about.stages else [block]
        views = [part.grown(context).clipped(window) for part in parts]
        if window in views:
            return predict(working.read_mirrored(window))
        logits = np.full((len(about.outputs), *window.shape), NOTHING, np.float32)
        each = [predict(working.read_mirrored(view)) for view in views]
        for rim in (context, 0):  # where views overlap, the one with the most context counts
            for part, view, own in zip(parts, views, each, strict=True):
                kept = part.grown(rim).clipped(view)
                logits[:, *kept.within(window)] = own[:, *kept.within(view)]
        return logits

    def label_window(window: Box) -> dict[str, Labelled]:
        return label_outputs(logits_in(window), about, classes)

    stage = "Finding " + (
        "nuclei" if "nucleus" in classes else "glomeruli" if "glomerulus" in classes else "structures"
    )
    usual = about.min_area_um2, about.min_confidence
    for band in find_in_blocks(working.shape, blocks, margin, label_window, stage, TILES_AT_ONCE):
        is_child = band.is_class(*(name for name in classes if PARENT_CLASS.get(name) in classes))
        names = band.objects["class"]
        limits = np.array([about.limits.get(name, usual) for name in classes])[pd.Categorical(names, classes).codes]
        is_doubtful = band.objects.reindex(columns=["confidence"])["confidence"].to_numpy() < limits[:, 1]
        kept = band.take(((band.areas * working.mpp**2 >= limits[:, 0]) & ~is_doubtful) | is_child)
        kept = kept.transformed(working.step_from(slide), 0, slide.shape, smooth=True)
        yield kept.take(kept.areas > 0)
    if is_large:
        model.release()
        release_after(Box.of(slide.shape).area)


def with_parts_joined(found: Structures) -> Structures:
    """Numbered objects, in which a tuft or lumen is all of it that one parent holds, under that parent's label."""
    found = found.numbered()
    parents, parts = found.parents().to_numpy(np.int64, na_value=0), []
    for name in found.classes:
        chosen = found.is_class(name)
        if name in PARENT_CLASS:
            chosen = chosen & (parents > 0)
            parts.append(merge_groups(found.take(chosen).assign(label=parents[chosen]), parents[chosen]))
        else:
            parts.append(found.take(chosen))
    return Structures.concat(parts or [found])


def find_structures(
    slide: Slide,
    model: Model,
    classes: Sequence[str],
    area: Structures | None,
    taken: Structures,
    predict: Callable[[np.ndarray], np.ndarray],
) -> Structures:
    """The objects of `classes`, in one pass. Parts come with their parents, and compartments keep off the `taken`."""
    parents = [PARENT_CLASS[name] for name in classes if PARENT_CLASS.get(name) in model.description.classes]
    parts = [Structures.empty(slide.shape)]
    for band in find_in_bands(slide, model, list(dict.fromkeys([*parents, *classes])), area, predict):
        is_compartment = band.is_class(*COMPARTMENTS, *(name for name in classes if PARENT_CLASS.get(name) in parents))
        parts += [clear_of(band.take(is_compartment), taken), band.take(~is_compartment)]
    found = Structures.concat(parts)
    del parts
    return with_parts_joined(found) if parents else found.numbered()
