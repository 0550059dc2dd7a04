"""Outlining one object from a click or a box.

The user has said that the object is there, so the network is only asked where it ends. A class that no network knows
is outlined by its colour.
"""

from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from scipy import ndimage

from nephrolens._utils.progress import notify
from nephrolens.core.classes import ZONES
from nephrolens.core.errors import InputError
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.segmentation.gabor import Finder
from nephrolens.segmentation.gabor_boundary import best_loop
from nephrolens.segmentation.learned.description import CORE
from nephrolens.segmentation.learned.inference import label_outputs
from nephrolens.segmentation.learned.model import Model, load_model, shipped
from nephrolens.segmentation.splitting import fill_holes
from nephrolens.segmentation.view import BLANK, LOOKS, View
from nephrolens.settings import Finding

WINDOW, NUCLEUS_WINDOW = 192, 64  # pixels
GLOMERULUS_MPPS = (2.0, 1.2, 3.5)  # tried in turn, until one is sure
GLOMERULUS_PIXELS = 100  # across, for the closer look
SURE = 2.5  # log odds; the clicked pixel is raised to this, and all others with it
MOST_RAISED = 9.0
BOX_PULL = 4.0  # log odds that a box adds in its middle, and takes from its corners
STRETCH = 0.8  # how far the outline of a doubted object is drawn out to the user's box
LEAST_FIT = 0.5  # an outline whose own box has less of the user's is not what they meant
MOST_FILL = 0.91  # of its box; a round object that fills more has taken the box for its edge
ROUND = "glomerulus", "tuft"
# A drag that was meant to pan must not become an object, nor have a whole slide read.
BOX_SIDES_UM = dict.fromkeys(ROUND, (8, 1000)) | {"tubule": (2, 3000), "nucleus": (0, 100)}
RAYS, RING_RADII_UM, USUAL_RADIUS_UM = 48, (10, 160), 60
RING_STEP, RING_BEND, RING_PRIOR = 0.05, 0.03, 0.3
COLOR_MPP, COLOR_WINDOW, COLOR_TOLERANCE = 1.0, 384, 14


def model_for(name: str, finding: Finding) -> Model | None:
    """The lab's own where it knows the class, else a shipped one that does."""
    if finding.model and Path(finding.model).is_file():
        own = load_model(finding.model)
        if name in own.description.classes and not own.fixed_size:
            return own
    model = shipped("nuclei" if name == "nucleus" else "kidney")
    return model if name in model.description.classes else None


def _smoothed(mask: np.ndarray) -> np.ndarray:
    """The largest piece, without spurs and holes."""
    side = 2 * int(np.sqrt(mask.sum()) / 12) + 1
    opened = cv2.morphologyEx(
        mask.view(np.uint8), cv2.MORPH_OPEN, cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side,) * 2)
    )
    count, pieces = cv2.connectedComponents(opened, connectivity=4)
    if count < 2:
        return mask
    largest = (pieces == np.bincount(pieces.ravel())[1:].argmax() + 1).view(np.uint8)
    padded = np.pad(largest, 1)
    fill_holes(padded, (~padded.view(bool)).sum() / 2)
    return np.ascontiguousarray(padded[1:-1, 1:-1]).view(bool)


def _is_glomerular(model: Model, name: str) -> bool:
    return bool(model.description.coarse_mpp) and name in ROUND


def _labels(view: View, model: Model, logits: np.ndarray, name: str, raised: np.ndarray | float) -> np.ndarray:
    about, own = model.description, [one for one in (name, name + CORE) if one in model.description.outputs]
    planes = logits[[about.outputs.index(one) for one in own]]
    planes[0] += raised
    planes[1:] += np.minimum(np.max(raised), SURE)
    about = replace(about, mpp=view.working.mpp, outputs=tuple(own), sure_cores={})
    return label_outputs(planes, about, [name])[name].labels


def _ring(odds: np.ndarray, pixel: tuple[int, int], mpp: float) -> np.ndarray:
    """The round shape around a pixel along which the log odds fall most steeply.

    Where the network doubts a glomerulus, no threshold parts it from the tissue around.
    """
    odds, centre = cv2.GaussianBlur(np.minimum(odds, SURE), (0, 0), 2), np.array(pixel, float)
    steps = np.arange(np.log(RING_RADII_UM[0] / mpp), np.log(RING_RADII_UM[1] / mpp), RING_STEP)
    angles = np.linspace(0, 2 * np.pi, RAYS, endpoint=False)
    directions = np.column_stack([np.sin(angles), np.cos(angles)])
    for _ in range(2):  # the second time from the middle of the first
        rows, cols = (centre[:, None, None] + directions.T[:, :, None] * np.exp(steps)).astype(np.float32)
        rays = cv2.remap(odds, cols, rows, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE).astype(float)
        rays /= max(np.ptp(np.percentile(rays, [10, 90])), 0.5)
        fall = -8 * np.gradient(ndimage.gaussian_filter1d(rays, 1.5), axis=1)
        into_another = np.maximum.accumulate(rays - np.minimum.accumulate(rays, axis=1), axis=1)
        unusual = RING_PRIOR * (steps - np.log(USUAL_RADIUS_UM / mpp)) ** 2
        path = best_loop(np.ascontiguousarray(fall - into_another - unusual), RING_BEND)[0]
        radii = np.exp(steps[0] + RING_STEP * ndimage.gaussian_filter1d(path, 1, mode="wrap"))
        corners = centre + directions * radii[:, None]
        centre = (corners.min(axis=0) + corners.max(axis=0)) / 2
    mask = cv2.fillPoly(np.zeros(odds.shape, np.uint8), [np.rint(16 * corners[:, ::-1]).astype(np.int32)], 1, shift=4)
    return mask.view(bool)


def _looks_for(name: str) -> int:
    """Nuclei have one size, which their network relies on."""
    return 2 if name == "nucleus" else len(LOOKS)


def seen_at(view: View, model: Model, name: str, point: np.ndarray, looks: int) -> tuple[Structures, float]:
    """The object at a point, and the network's log odds there."""
    logits, pixel = view.logits(model, looks), view.pixel_at(point)
    own = logits[model.description.outputs.index(name)]
    odds = float(cv2.GaussianBlur(own, (0, 0), 3)[pixel])
    if view.is_blank:
        return Structures.empty(view.slide.shape), -np.inf
    if odds < SURE and name in ROUND:
        return view.on_slide(_ring(own, pixel, view.working.mpp), name), odds
    labels = _labels(view, model, logits, name, float(np.clip(SURE - odds, 0, MOST_RAISED)))
    near = labels[Box.around(pixel, 7).clipped(Box.of(labels.shape)).slices]
    if not near.any():
        return Structures.empty(view.slide.shape), -np.inf
    label = labels[pixel] or np.bincount(near[near > 0]).argmax()
    return view.on_slide(_smoothed(labels == label), name), odds


def closer_mpp(slide: Slide, model: Model, name: str, across: float) -> float:
    """The pixel size at which the network best sees an object that is so many pixels of the slide `across`."""
    if _is_glomerular(model, name):
        return float(np.clip(across * slide.mpp / GLOMERULUS_PIXELS, 0.75, 4))
    return max(model.description.mpp, across * slide.mpp / (2 * WINDOW))


def _by_network_at(slide: Slide, model: Model, name: str, point: np.ndarray) -> Structures:
    is_glomerular, side = _is_glomerular(model, name), NUCLEUS_WINDOW if name == "nucleus" else WINDOW
    looks = []
    for mpp in GLOMERULUS_MPPS if is_glomerular else [model.description.mpp]:
        view = View(slide, mpp, point, (side, side))
        looks.append((*seen_at(view, model, name, point, 1 if is_glomerular else _looks_for(name)), view))
        if looks[-1][1] > SURE:
            break
    found, odds, view = max(looks, key=lambda look: look[1])
    if found and (is_glomerular or view.cuts(found)):
        across = found.diameters[0] if is_glomerular else 2 * max(found.bounds().shape)
        closer = View.around(slide, closer_mpp(slide, model, name, across), found.bounds(), 1.2 if is_glomerular else 2)
        if (again := seen_at(closer, model, name, found.inner_points[0], _looks_for(name)))[1] > min(odds, 0):
            (found, odds), view = again, closer
    has_leaked = found and view.cuts(found) and odds < SURE and name not in ROUND
    return Structures.empty(slide.shape) if has_leaked else found


def _by_network_in(slide: Slide, model: Model, name: str, box: Box) -> Structures:
    """The more the network doubts the object, the more the box itself counts."""
    view = View.around(slide, closer_mpp(slide, model, name, np.mean(box.shape)), box)
    logits, (down, across) = view.logits(model, _looks_for(name)), view.reach_in(box)
    reach, odds = np.hypot(down, across), logits[model.description.outputs.index(name)]
    if view.is_blank or not (middle := odds[reach < 0.7]).size:
        return Structures.empty(slide.shape)
    raised = np.clip(SURE - np.percentile(middle, 75), 0, MOST_RAISED) + BOX_PULL * np.clip(1 - reach, -1, 0.3)
    labels, inside = _labels(view, model, logits, name, raised.astype(np.float32)), np.maximum(down, across) <= 1
    shared = np.bincount(labels[inside], minlength=labels.max() + 2)
    shared[0], areas = 0, np.bincount(labels.ravel(), minlength=len(shared))
    is_meant = (shared > 0.85 * areas) & (shared > 0.15 * shared.max())
    is_meant[shared.argmax()] = shared.any()
    found = view.on_slide(_smoothed(is_meant[labels] & inside), name)
    if not _fits(found, box) or (name in ROUND and found.areas[0] > MOST_FILL * found.bounds().area):
        notify(f"No edge of a {name} fills that box, so it got an oval: correct that, or undo.")
        return view.on_slide(reach <= 1, name)
    if np.median(middle) > SURE:
        return found
    own = found.bounds()
    start, end = np.reshape(np.add(own, STRETCH * np.subtract(box, own)), (2, 2))
    scale = (end - start) / own.shape
    return found.transformed(scale, start - scale * own[:2], slide.shape, smooth=True)


def _by_color_at(slide: Slide, name: str, point: np.ndarray) -> Structures:
    view = View(slide, max(COLOR_MPP, slide.mpp), point, (COLOR_WINDOW, COLOR_WINDOW))
    colors = cv2.cvtColor(cv2.medianBlur(view.pixels, 5), cv2.COLOR_RGB2LAB).astype(np.float32)
    pixel = view.pixel_at(point)
    pieces = cv2.connectedComponents(
        (np.linalg.norm(colors - colors[pixel], axis=2) < COLOR_TOLERANCE).view(np.uint8), connectivity=4
    )[1]
    found = view.on_slide(_smoothed(pieces == pieces[pixel]), name)
    return Structures.empty(slide.shape) if view.cuts(found) else found


def _by_color_in(slide: Slide, name: str, box: Box) -> Structures:
    view = View.around(slide, max(box.shape) * slide.mpp / 80, box)
    down, across = view.reach_in(box)
    reach, is_outside = np.hypot(down, across), np.maximum(down, across) > 1
    kinds = np.select([is_outside, reach < 0.25, reach < 1], [cv2.GC_BGD, cv2.GC_FGD, cv2.GC_PR_FGD], cv2.GC_PR_BGD)
    kinds = np.ascontiguousarray(kinds, np.uint8)
    if min((reach < 1).sum(), (reach >= 1).sum()) < 25:
        return Structures.empty(slide.shape)
    cv2.setRNGSeed(0)
    cv2.grabCut(view.pixels, kinds, None, np.zeros((1, 65)), np.zeros((1, 65)), 2, cv2.GC_INIT_WITH_MASK)
    return view.on_slide(_smoothed(np.isin(kinds, (cv2.GC_FGD, cv2.GC_PR_FGD))), name)


def _check(slide: Slide, name: str) -> None:
    slide.require_color("outlining by a click")
    if name in (*ZONES, "interstitium"):
        raise InputError(f"The {name} has no outline to follow: use Brush or Draw.")


def _is_glass(slide: Slide, found: Structures) -> bool:
    """A round outline is found around any point, even where there is nothing."""
    view = View.around(slide, max(found.bounds().shape) * slide.mpp / GLOMERULUS_PIXELS, found.bounds())
    inside = view.pixels[found.transformed(1 / view.step, 0, view.working.shape).cover(view.box)]
    return not len(inside) or bool(inside.std(axis=0).max() < BLANK)


def outline_at(slide: Slide, finding: Finding, name: str, point: np.ndarray, gabor: Finder | None = None) -> Structures:
    """The object of a class at a (row, column) point, or the glomerulus that the Gabor method sees there."""
    _check(slide, name)
    if not ((point >= -0.5) & (point < np.subtract(slide.shape, 0.5))).all():
        raise InputError("That is beside the image: click inside the object.")
    if gabor:
        found = gabor.outline_at(point[None])
    else:
        model = model_for(name, finding)
        found = _by_network_at(slide, model, name, point) if model else _by_color_at(slide, name, point)
    if not found.areas.any() or (name in ROUND and _is_glass(slide, found)):
        raise InputError(f"No edge of a {name} shows around that point: drag a box around it, or use Draw.")
    return found


def outline_in(slide: Slide, finding: Finding, name: str, box: Box) -> Structures:
    """The object of a class that a box was drawn around."""
    _check(slide, name)
    box, (least, most) = box.clipped(Box.of(slide.shape)), BOX_SIDES_UM.get(name, (0, np.inf))
    if box.area and not least <= min(box.shape) * slide.mpp <= max(box.shape) * slide.mpp <= most:
        down, across = np.multiply(box.shape, slide.mpp)
        raise InputError(
            f"A box of {across:,.0f} x {down:,.0f} µm fits no {name}: draw it closely around one, or check the pixel "
            "size. Hold Space to pan."
        )
    if box.area:
        model = model_for(name, finding)
        found = _by_network_in(slide, model, name, box) if model else _by_color_in(slide, name, box)
        if _fits(found, box, LEAST_FIT / 2) and not (name in ROUND and _is_glass(slide, found)):
            return found
    raise InputError(f"No {name} shows in that box: draw the box closely around it, or use Draw.")


def _fits(found: Structures, box: Box, least: float = LEAST_FIT) -> bool:
    return bool(found) and found.bounds().area >= least * box.area
