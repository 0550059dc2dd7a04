"""Which of the network's arteries hold up. It finds some in pieces, and takes collagen and veins for others."""

from collections.abc import Iterator

import cv2
import numpy as np

from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.segmentation.blocks import merge_groups
from nephrolens.segmentation.learned.inference import with_parts_joined
from nephrolens.segmentation.learned.tracing import MIN_PART_SHARE

RIM_MPP, RIM = 1.0, np.ones((5, 5), np.uint8)
LEAST_CONTACT = 0.25  # of a piece's outline; two arteries side by side share less
SURE = 0.925
LONGEST_OPEN_UM = 1200  # a longer strip of muscle without a lumen is the wall of the pelvis, or of a vein
LEAST_LUMEN, MOST_OPEN = 0.02, 0.04  # of an artery's area, and of its rim


def _views(mpp: float, arteries: Structures, others: Structures) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each artery's mask, and the position of any of `others` at each pixel near it, or -1."""
    step = max(round(RIM_MPP / mpp), 1)
    whole, numbers = Box.of(np.floor_divide(arteries.shape, step).tolist()), np.arange(1, len(others) + 1)
    for k, sides in enumerate(arteries.boxes.tolist()):
        box = Box(*sides).scaled((1 / step, 1 / step)).grown(len(RIM)).clipped(whole)
        mask = arteries.render(box, np.arange(len(arteries)) == k, step, np.uint8)
        yield mask, others.render(box, numbers, step, np.int32) - 1


def _joined(mpp: float, arteries: Structures) -> Structures:
    groups = np.arange(len(arteries))
    for k, (mask, owners) in enumerate(_views(mpp, arteries, arteries)):
        around = owners[cv2.dilate(mask, RIM) > mask]
        contacts = np.bincount(around[around >= 0], minlength=1)
        if contacts.max() > LEAST_CONTACT * len(around):
            groups[groups == groups[k]] = groups[contacts.argmax()]
    return merge_groups(arteries, groups)


def _encloses(mask: np.ndarray, is_lumen: np.ndarray) -> bool:
    """Where the image cuts an artery it has no rim, and its lumen may be open."""
    rim, own = mask > cv2.erode(mask, RIM), is_lumen & (mask > 0)
    return bool(own.sum() > LEAST_LUMEN * mask.sum() and own[rim].sum() <= MOST_OPEN * rim.sum())


def whole_arteries(mpp: float, found: Structures) -> Structures:
    """Arteries, joined from their pieces, that the network is sure of or whose wall closes around a lumen."""
    arteries, lumina = found.of_class("artery"), found.of_class("lumen")
    if not arteries:
        return arteries
    arteries = _joined(mpp, arteries)
    is_closed = np.array([_encloses(mask, owners >= 0) for mask, owners in _views(mpp, arteries, lumina)])
    is_short = np.hypot(*(arteries.boxes[:, 2:] - arteries.boxes[:, :2]).T) * mpp <= LONGEST_OPEN_UM
    kept = arteries.take(is_closed | (is_short & (arteries.objects["confidence"] >= SURE).to_numpy()))
    both = with_parts_joined(Structures.concat([kept, lumina]))
    own_artery = both.of_class("artery").areas[both.labels - 1]
    return both.take(both.areas >= MIN_PART_SHARE["lumen"] * own_artery)  # one speck would swamp the mean wall ratio
