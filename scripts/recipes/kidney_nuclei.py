"""Model-made labels of nuclei in real kidney: what the shipped network finds, less what can't be a nucleus."""

from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import real_data
from scipy.special import expit
from skimage.measure import regionprops_table
from skimage.segmentation import expand_labels

from nephrolens.segmentation.learned.inference import label_outputs
from nephrolens.segmentation.learned.model import shipped
from nephrolens.training.augmenting import density_of
from nephrolens.training.examples import UNKNOWN, Example, make_targets
from recipes.common import rodent_fields, rodent_stains, slide_tiles, unlabelled
from recipes.scaling import zoomed

LARGEST_UM2 = 120


def images():
    """For each group, its images and their pixel sizes."""
    rodents = rodent_fields() | {name: one for name, one in rodent_stains().items() if "pas" in name or one[1] < 0.5}
    tiles = real_data.index("glomeruli-pas-tiles").itertuples()
    camera = real_data.index("glomeruli-multistain", "train").itertuples()
    crops = real_data.index("glomeruli-pas-crops")[::8].itertuples()
    return {
        "human": [(image, 0.5) for image in unlabelled("unlabelled/human-pas").values()],
        "rodent": [(image[:500, :600], mpp) for image, mpp in rodents.values() if mpp < 0.85],
        "slide": [(image, 0.5) for image in slide_tiles(24, 512).values()],
        "camera": [(real_data.image(row)[400:1100, 600:1300], row.mpp) for row in camera if row.mpp < 0.5],
        "stains": [(image[:600, :600], 0.45) for image in unlabelled("unlabelled-stains/images", "multi*").values()],
        "glomeruli": [(real_data.image(row)[256:768, 256:768], row.mpp) for row in tiles]
        + [(real_data.image(row), 0.7) for row in crops],
    }


def judged(logits, image, about):
    """The sure nuclei, and what is in doubt. A nucleus is compact, and takes up more red than its ring."""
    chance = expit(logits).transpose(1, 2, 0)
    labels = label_outputs(logits, about, ["nucleus"])["nucleus"].labels
    if labels.max() < 3:
        return labels * 0, chance[..., 0] > 0.5
    red = density_of(image[..., 0])
    maps, rings = np.dstack([red, chance[..., 0]]), expand_labels(labels, 4) * (expand_labels(labels, 1) == 0)
    finds = pd.DataFrame(regionprops_table(labels, maps, ["label", "area", "solidity", "intensity_mean"]))
    around = np.bincount(rings.ravel(), red.ravel(), labels.max() + 1) / np.bincount(
        rings.ravel(), minlength=labels.max() + 1
    ).clip(1)
    contrast, confidence = finds["intensity_mean-0"] - around[finds.label], finds["intensity_mean-1"]
    usual = max(contrast[confidence >= confidence.median()].median(), 0.08)
    contrast /= usual
    area = finds.area * about.mpp**2
    is_sure = (contrast > 0.38) & (confidence > 0.75) & (finds.solidity > 0.84) & area.between(7, LARGEST_UM2)
    is_wrong = (contrast < 0.2) | ((contrast < 0.6) & ((finds.solidity < 0.8) | (area > LARGEST_UM2)))
    sure, wrong = (np.isin(labels, finds.label[chosen]) for chosen in (is_sure, is_wrong))
    near_a_verdict = cv2.dilate((sure | wrong).view(np.uint8), np.ones((3, 3))) > 0
    is_dark = cv2.GaussianBlur(red, (0, 0), 2) - cv2.GaussianBlur(red, (0, 0), 10) > 0.12 * usual
    return labels * sure, (chance[..., 0] > 0.3) & is_dark & ~near_a_verdict


def examples(fields):
    model = shipped("nuclei")
    about = replace(model.description, sure_cores={})
    for image, mpp in fields:
        image = zoomed(image, mpp / about.mpp)
        labels, doubt = judged(model.logits_of_both_views(image), image, about)
        targets = make_targets(about.outputs, {"nucleus": labels})
        targets[doubt] = UNKNOWN
        yield Example(image, targets)
