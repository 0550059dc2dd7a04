"""Examples at other pixel sizes, and their shares of the training."""

from dataclasses import replace
from io import BytesIO

import cv2
import numpy as np
from PIL import Image


def zoomed(array, zoom, labels=False):
    size = [max(round(side * zoom), 1) for side in array.shape[1::-1]]
    smooth = cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC
    return cv2.resize(array, size, interpolation=cv2.INTER_NEAREST_EXACT if labels else smooth)


def anywhere_in(image, shape, rng):
    """The slices of a box of that shape, or of as much as fits."""
    top, left = (rng.integers(max(own - side, 1)) for own, side in zip(image.shape, shape, strict=False))
    return np.s_[top : top + shape[0], left : left + shape[1]]


def sharing(examples, share):
    """Weigh the examples by the root of their area, so that together they make `share` of the training."""
    examples = list(examples)
    sizes = np.sqrt([example.image.size for example in examples])
    return [replace(e, weight=share * size / sizes.sum()) for e, size in zip(examples, sizes, strict=True)]


def scaled(example, zoom):
    return replace(example, image=zoomed(example.image, zoom), targets=zoomed(example.targets, zoom, labels=True))


def as_scanned(example, coarser, rng):
    """The same pixels, with no more detail than a JPEG has whose pixels are `coarser` times as large."""
    Image.fromarray(zoomed(example.image, 1 / coarser)).save(
        saved := BytesIO(), "jpeg", quality=int(rng.integers(55, 96))
    )
    return replace(example, image=cv2.resize(np.array(Image.open(saved)), example.image.shape[1::-1]))
