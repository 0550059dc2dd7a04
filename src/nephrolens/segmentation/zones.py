"""Cortex and medulla. The medulla is the kidney tissue that lies deep, far from any glomerulus; the rest is cortex."""

import cv2
import numpy as np
import scipy

from nephrolens._utils.progress import notify
from nephrolens.core.classes import COMPARTMENTS, ZONES
from nephrolens.core.filters import uniform_filter
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.segmentation.splitting import patches_of, without_holes
from nephrolens.segmentation.tissue import find_tissue
from nephrolens.settings.choices import GLOMERULUS_DIAMETER_UM

MPP = 12.0
# In diameters of the slide's glomeruli, which are as far apart in a mouse as in a person.
WIDEST_GAP, MARGIN = 8.0, 2.0
STRAYS_FROM = 30  # among so many glomeruli, one that stands alone is more likely false than a sign of cortex
MISSING_BY_CHANCE = 7  # where so many glomeruli are due, one place in a thousand has none
SCAR_UM, RIM_UM = 350, 40
# Of its surroundings that tubules and glomeruli fill, for tissue to be kidney. In fat, some cells pass for tubules.
LEAST_SHARE, LEAST_SHARE_IF_PALE = 0.08, 0.5
PALE_UM, PALE = 60, 0.55  # of the usual density of tubules and glomeruli
LEAST_MEDULLA_UM = 1500  # across; a smaller field is cortex if it has a glomerulus, and else may be either


def _distance_to(mask: np.ndarray) -> np.ndarray:
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE).clip(max=1e6)


def _mean_over(values: np.ndarray, pixels: float) -> np.ndarray:
    return uniform_filter(values.astype(np.float32), (max(round(pixels), 1),) * 2)


def _dense(picture: np.ndarray, tissue: np.ndarray, filled: np.ndarray, mpp: float) -> np.ndarray:
    """The tissue without the fat and the loose fibres around it."""
    light = np.maximum(np.atleast_3d(picture).min(axis=-1), 1)
    densities = _mean_over(np.log(np.percentile(light, 99.9) / light) * tissue, PALE_UM / mpp)
    usual = np.median(densities[filled]) if filled.any() else 0
    return tissue & without_holes(tissue & (densities >= PALE * usual * _mean_over(tissue, PALE_UM / mpp)))


def _pieces_with(mask: np.ndarray, marks: np.ndarray) -> np.ndarray:
    labels = cv2.connectedComponents(mask.view(np.uint8))[1]
    return mask & np.isin(labels, labels[marks & mask], kind="table")


def _spanned(objects: np.ndarray, dense: np.ndarray, reach: float, rim: float) -> np.ndarray:
    """Some objects with the gaps between them, a `rim`, and any `dense` tissue that ends within `reach` of them."""
    is_far, dense = ~without_holes(_distance_to(objects) <= reach), _pieces_with(dense, objects)
    return (_distance_to(is_far) > reach - rim) | (dense & (_distance_to(dense & is_far) > reach - rim))


def _usual_diameter(glomeruli: Structures, mpp: float) -> float:
    """In pixels. A few that are grazed, or cut by the edge, must not make the cortex seem thin."""
    diameters = glomeruli.diameters
    cut = (glomeruli.boxes[:, 2:] - glomeruli.boxes[:, :2]).max(axis=1)
    usual = np.percentile(np.where(glomeruli.touches_border, cut, diameters), 75)
    return max(float(usual), min(GLOMERULUS_DIAMETER_UM.values()) / mpp)


def _cortical(glomeruli: Structures, gap: float) -> Structures:
    if len(glomeruli) < STRAYS_FROM:
        return glomeruli
    return glomeruli.take(
        scipy.spatial.KDTree(glomeruli.centroids).query_ball_point(glomeruli.centroids, gap, return_length=True) > 2
    )


def _far_from(seeds: np.ndarray, kidney: np.ndarray, diameter: float) -> np.ndarray:
    is_deep = kidney & (_distance_to(seeds) > WIDEST_GAP * diameter)
    return kidney & (_distance_to(is_deep) < (WIDEST_GAP - MARGIN) * diameter)


def _medulla(kidney: np.ndarray, seeds: np.ndarray, diameter: float, glomeruli: int) -> np.ndarray:
    """A piece that is too large to lack glomeruli by chance goes by its own, and not by those of the core beside it."""
    medulla = _far_from(seeds, kidney, diameter)
    least = MISSING_BY_CHANCE * np.count_nonzero(kidney & ~medulla) / glomeruli
    for where, piece in patches_of(kidney, least=round(least)):
        medulla[where] |= _far_from(seeds[where] & piece, piece, diameter)
    return medulla & ~_chance_gaps(_pieces_with(kidney & ~medulla, seeds), medulla, glomeruli)


def _chance_gaps(cortex: np.ndarray, medulla: np.ndarray, glomeruli: int) -> np.ndarray:
    """The pieces of medulla that lie between two of cortex, and are small enough to lack glomeruli by chance.

    A needle core is so narrow that millimetres of its cortex may have none.
    """
    (count, gaps), (_, sides) = (cv2.connectedComponents(one.view(np.uint8)) for one in (medulla, cortex))
    beside = cv2.dilate(gaps.astype(np.float32), np.ones((3, 3), np.uint8)).astype(int) * cortex
    neighbours = np.bincount(np.unique([beside[beside > 0], sides[beside > 0]], axis=1)[0], minlength=count)
    expected = np.bincount(gaps.ravel()) * glomeruli / max(cortex.sum(), 1)
    return ((neighbours > 1) & (expected < MISSING_BY_CHANCE))[gaps]


def _seeds(glomeruli: Structures, diameter: float, step: int) -> np.ndarray:
    return _drawn(_cortical(glomeruli, WIDEST_GAP * diameter), step, "glomerulus")


def _drawn(objects: Structures, step: int, *classes: str) -> np.ndarray:
    grid = Box.of([-(-side // step) for side in objects.shape])
    mask = objects.render(grid, objects.is_class(*classes), step, np.uint8).view(bool)
    inside = mask[: max(objects.shape[0] // step, 1), : max(objects.shape[1] // step, 1)]
    return np.pad(inside, [(0, a - b) for a, b in zip(grid.shape, inside.shape, strict=True)], "edge")


def _zones(kidney: np.ndarray, medulla: np.ndarray, step: int, shape: tuple[int, int]) -> Structures:
    zones = [
        Structures.from_labels(mask, name).transformed(step, 0, shape, smooth=True)
        for name, mask in (("cortex", kidney & ~medulla), ("medulla", medulla))
    ]
    return Structures.concat(zones)


def find_zones(slide: Slide, structures: Structures) -> Structures:
    """One object for the cortex and one for the medulla, as far as there is any.

    Glass belongs to neither, and nor do fat, the pelvis and its vessels.
    """
    step = max(round(MPP / slide.mpp), 1)
    mpp, grid = step * slide.mpp, Box.of([-(-side // step) for side in slide.shape])
    glomeruli, has_tubules = structures.of_class("glomerulus"), structures.is_class("tubule").any()
    filled = _drawn(structures, step, "glomerulus", "tubule")
    kidney = tissue = _drawn(find_tissue(slide), step, "tissue") | _drawn(structures, step, *COMPARTMENTS)
    picture = slide.binned(MPP, use_pyramid=True)
    dense = _dense(cv2.resize(picture.read(Box.of(picture.shape)), grid.shape[::-1]), tissue, filled, mpp)
    if has_tubules:
        share, room = (_mean_over(one, SCAR_UM / 2 / mpp) for one in (filled, tissue))
        packed = filled & (share >= np.where(dense, LEAST_SHARE * room, LEAST_SHARE_IF_PALE))
        kidney = _pieces_with(tissue & _spanned(packed, dense, SCAR_UM / mpp, RIM_UM / mpp), filled)
    if glomeruli:
        diameter = _usual_diameter(glomeruli, slide.mpp)
        seeds, diameter = _seeds(glomeruli, diameter, step), diameter / step
        scarred = seeds | (dense & _spanned(seeds, dense, WIDEST_GAP / 2 * diameter, diameter))
        kidney = tissue & without_holes(kidney | _pieces_with(scarred, filled))
        medulla = _medulla(kidney, seeds, diameter, len(glomeruli)) & (max(grid.shape) * mpp >= LEAST_MEDULLA_UM)
    elif kidney.sum() * mpp**2 >= LEAST_MEDULLA_UM**2 and has_tubules:
        notify(f"{slide.name} has no glomerulus, so all of it is taken for medulla: if it isn't, draw the cortex.")
        medulla = kidney
    else:
        notify(f"{slide.name} has no glomerulus to tell cortex from medulla by: draw the cortex, if you need it.")
        return Structures.empty(slide.shape)
    return _zones(kidney, medulla, step, slide.shape)


def following(zones: Structures, before: Structures, after: Structures, slide_mpp: float) -> Structures | None:
    """The zones that were found by some glomeruli, as they are with others, unless that changes nothing."""
    if max(zones.shape) * slide_mpp < LEAST_MEDULLA_UM:
        return None
    step = max(round(MPP / slide_mpp), 1)
    kidney, diameter = _drawn(zones, step, *ZONES), _usual_diameter(before or after, slide_mpp)
    was, now = (
        _medulla(kidney, _seeds(one, diameter, step), diameter / step, len(one)) if one else kidney
        for one in (before, after)
    )
    if np.array_equal(was, now):
        return None
    return _zones(kidney, np.where(was == now, _drawn(zones, step, "medulla"), now), step, zones.shape)
