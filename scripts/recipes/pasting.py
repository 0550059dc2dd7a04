"""Glomeruli of any species, at any size, pasted among another image's tubules, so that size is no cue."""

from dataclasses import replace

import cv2
import numpy as np
from scipy import ndimage

from nephrolens.training.augmenting import density_of
from nephrolens.training.examples import UNKNOWN, Example
from recipes.plans import WHOLE
from recipes.scaling import anywhere_in, as_scanned, scaled

SIDE, TRIES = 320, 9
LEAST_WIDTH, LARGEST_CROP = 45, 128  # pixels; a crop is one glomerulus, which touches its edges
DECOYS = 0.45  # the share of pastes that are of other tissue, or the seam would give a glomerulus away


def cut_outs(examples):
    """The square around each whole glomerulus."""
    for one in examples:
        is_crop = max(one.image.shape) < LARGEST_CROP
        labels = ndimage.label(one.targets[..., WHOLE] > UNKNOWN)[0]
        for label, box in enumerate(ndimage.find_objects(labels), 1):
            mask = labels[box] == label
            is_clear = all(
                part.start > 3 and part.stop < side - 3 for part, side in zip(box, labels.shape, strict=True)
            )
            if is_crop and mask.mean() > 0.6 and min(mask.shape) > LEAST_WIDTH:
                yield one
            elif is_clear and mask.mean() > 0.68 and min(mask.shape) > LEAST_WIDTH:
                box = tuple(slice(part.start - 4, part.stop + 4) for part in box)
                yield Example(one.image[box].copy(), one.targets[box].copy())


def _piece(example, shape, rng):
    box = anywhere_in(example.image, shape, rng)
    return replace(example, image=example.image[box].copy(), targets=example.targets[box].copy())


def pasted(grounds, donors, others, widths, rng):
    """One field, with glomeruli from the lists of `donors` and decoys from the `others`, in the field's colours."""
    field = _piece(grounds[rng.integers(len(grounds))], (SIDE, SIDE), rng)
    for _ in range(TRIES):
        own = donors[rng.integers(len(donors))]
        donor = own[rng.integers(len(own))]
        donor = scaled(donor, np.exp(rng.uniform(*np.log(widths))) / max(donor.image.shape))
        inside = cv2.dilate(np.uint8(donor.targets[..., WHOLE] > UNKNOWN), None) > 0
        if rng.random() < DECOYS:
            donor = _piece(others[rng.integers(len(others))], inside.shape, rng)
            if donor.image.shape[:2] != inside.shape or (donor.targets[..., WHOLE] >= UNKNOWN).any():
                continue
        place = anywhere_in(field.image, inside.shape, rng)
        image, targets = field.image[place], field.targets[place]
        ground = density_of(image)
        if image.shape != donor.image.shape or (targets[..., WHOLE] >= UNKNOWN).any() or ground.mean() < 0.15:
            continue
        density = density_of(donor.image)
        gain = ground.mean(axis=(0, 1)) / (density.mean(axis=(0, 1)) + 0.01) * rng.uniform(0.85, 1.35)
        alpha = cv2.GaussianBlur(inside.astype(np.float32), (0, 0), 0.8)[..., None]
        image[:] = (alpha * 255 * np.exp(-density * gain.clip(0.3, 3)) + (1 - alpha) * image).clip(0, 255)
        targets[inside] = donor.targets[inside]
    return replace(as_scanned(field, rng.uniform(1.05, 2), rng), focus=(WHOLE,))
