"""Nuclei. No outlines exist on PAS, so H&E is redrawn as PAS, and kidney is painted and model-labelled."""

import cv2
import numpy as np
import real_data
from scipy import ndimage

from nephrolens.datasets.synthetic import generate
from nephrolens.training.augmenting import EOSIN, HEMATOXYLIN, PAS, density_of
from nephrolens.training.examples import UNKNOWN, Example, make_targets
from recipes import kidney_nuclei, painted
from recipes.plans import NUCLEI
from recipes.scaling import zoomed

MODEL = NUCLEI.model


def as_pas(image, labels, rng):
    """An H&E image redrawn with what makes PAS hard: pale vesicular nuclei, and membranes darker than they are."""

    def noise(sigma):
        field = cv2.GaussianBlur(rng.standard_normal(labels.shape).astype(np.float32), (0, 0), sigma)
        return field / field.std()

    density = density_of(image)
    blue, pink = np.moveaxis(np.maximum(density @ np.linalg.pinv(np.array([HEMATOXYLIN, EOSIN])), 0), 2, 0)
    inside = labels > 0
    outside_level = np.median(blue[~inside])
    depth = ndimage.distance_transform_edt(
        inside & (ndimage.minimum_filter(labels, 3) == ndimage.maximum_filter(labels, 3))
    )
    hollow = (rng.random(labels.max() + 1) < rng.uniform(0, 0.8))[labels] * (depth > 0.5) * (noise(0.9) < 1.0)
    blue = blue * (1 - rng.uniform(0.5, 0.95) * cv2.GaussianBlur(hollow.astype(np.float32), (0, 0), 0.7))
    blue = blue * rng.uniform(0.3, 1.0) / np.percentile(blue[inside], 70)
    pink = pink * rng.uniform(0.1, 0.5) / (np.median(pink[~inside]) + 0.1) * np.where(inside, 0.5, 1)
    blue += ~inside * rng.uniform(0, 0.6) * np.minimum(pink, outside_level + 0.2)
    lines = np.abs(noise(rng.uniform(12, 30))) < rng.uniform(0.02, 0.09) * (1 + 0.4 * noise(8))
    deposits = (lines | (noise(rng.uniform(2, 9)) > 2.1)) & ~ndimage.binary_dilation(inside)
    pink += rng.uniform(0.4, 1.5) * cv2.GaussianBlur(deposits.astype(np.float32), (0, 0), 0.9) * (1 + 0.2 * noise(1))
    granules = np.exp(rng.uniform(0, 0.6) * noise(rng.uniform(0.5, 1.1)) * (1 + np.tanh(noise(15))) / 1.5)
    vacuoles = cv2.GaussianBlur((noise(rng.uniform(1.5, 5)) > rng.uniform(1.1, 2.5)).astype(np.float32), (0, 0), 1)
    blue, pink = (dye * np.where(inside, granules**0.6, granules * (1 - 0.9 * vacuoles)) for dye in (blue, pink))
    counterstain = HEMATOXYLIN + rng.uniform(0, 1) * np.array([0.15, -0.15, 0.05])
    magenta = PAS + rng.uniform(0, 1) * np.array([0.2, -0.05, 0.08])
    return (
        (rng.uniform(225, 250) * np.exp(-blue[..., None] * counterstain - pink[..., None] * magenta))
        .clip(0, 255)
        .astype(np.uint8)
    )


def example(image, labels):
    return Example(image, make_targets(MODEL.outputs, {"nucleus": labels}))


def brightened(image, rng):
    """NuInsSeg is dim and flat beside a scanner's images."""
    dark, light = np.percentile(image, [0.2, 99.8], axis=(0, 1))
    dark, light = 0.5 * (dark + dark.mean()), 0.5 * (light + light.mean()) + 8
    return np.interp((image - dark) / (light - dark), [0, 1], [rng.uniform(30, 90), 240]).astype(np.uint8)


def examples(rows, zoom, rng, redrawn=False):
    for row in rows.itertuples():
        image, labels, left = real_data.image(row), real_data.mask(row), zoom(row)
        if row.source == "nuclei-more" and (redrawn or rng.random() < 0.5):
            image = brightened(image, rng)
        if redrawn:  # a little finer than it is used, as its grain was chosen for that
            image, labels, left = zoomed(image, 1.3 * left), zoomed(labels, 1.3 * left, labels=True), 1 / 1.3
            image = as_pas(image, labels, rng)
        yield example(zoomed(image, left), zoomed(labels, left, labels=True))


def by_pixel_size(row):
    return row.mpp / MODEL.mpp


def painted_examples(work):
    for field in painted.fields(work, range(50)):
        one = example(field.image, field.labels["nucleus"].clip(0))
        one.targets[field.labels["nucleus"] < 0] = UNKNOWN
        yield one
    for seed in range(100, 112):
        drawn = generate(seed, 512, seed % 5 / 5)
        yield example(drawn.image, drawn.nuclei)


def groups(work):
    rng, more = np.random.default_rng(0), real_data.index("nuclei-more")
    tiles = real_data.index("nuclei-monuseg", "train")
    return {
        "nuinsseg": examples(more, by_pixel_size, rng),
        "nuinsseg as PAS": examples(more, by_pixel_size, rng, redrawn=True),
        "dsb": examples(real_data.index("nuclei-dsb2018"), lambda row: 14 / row.median_diameter_px, rng),
        "monuseg": examples(tiles, by_pixel_size, rng),
        "monuseg as PAS": (one for _ in range(5) for one in examples(tiles, by_pixel_size, rng, redrawn=True)),
        "painted": painted_examples(work),
        **{name: kidney_nuclei.examples(fields) for name, fields in kidney_nuclei.images().items()},
        "validation": examples(real_data.index("nuclei-monuseg", "validation"), by_pixel_size, rng),
    }
