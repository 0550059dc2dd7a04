"""What the accuracy benchmarks share: a set's images and truth, and pooled scores."""

import numpy as np
import pandas as pd
from common import real_data
from scipy import ndimage

from nephrolens.analysis.agreement import scores
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures

HUMAN = ["glomeruli-widefield", "glomeruli-multistain", "glomeruli-he-biopsies", "glomeruli-hubmap", "human-frozen"]
MOUSE = ["mouse-sections", "mouse-compartments", "mouse-diseased"]
MOUSE_CLASSES = {"glomerulus": (2, 3), "tuft": (3,), "tubule": (1,), "artery": (5, 6), "lumen": (6,)}
TUBULE_BORDER, FROZEN_SCAR = 7, 5
SPECK_UM2 = 200  # some masks hold stray pixels


def rows_of(sources, role):
    return [row for source in sources for row in real_data.index(source, role).itertuples()]


def slide_of(row):
    return Slide.from_arrays([real_data.image(row)], row.mpp, row.file)


def species_of(row):
    return "mouse" if row.source in MOUSE else "human"


def true_glomeruli(row):
    labels, sclerosed = real_data.glomeruli(row)
    truth = Structures.from_labels(labels, "glomerulus")
    share = np.nan if sclerosed is None else ndimage.mean(sclerosed, labels, truth.labels)
    return truth.assign(sclerosed=share).take(truth.areas * row.mpp**2 >= SPECK_UM2)


def true_compartments(row):
    """A label image for each class that the image outlines completely, and the pixels that count."""
    values = real_data.mask(row)
    if row.source == "mouse-compartments":
        truth = {name: ndimage.label(np.isin(values, codes))[0] for name, codes in MOUSE_CLASSES.items()}
        nearest = ndimage.distance_transform_edt(truth["tubule"] == 0, return_distances=False, return_indices=True)
        truth["tubule"] = truth["tubule"][*nearest] * np.isin(values, (1, TUBULE_BORDER))
        return truth, True
    if row.source == "human-frozen":  # it leaves out the lumina, and the atrophic tubules within scars
        masks = {"artery": values == 3, "tubule": values == 4}
        return {
            name: ndimage.label(ndimage.binary_fill_holes(m))[0] for name, m in masks.items()
        }, values != FROZEN_SCAR
    name = {"capsule": "glomerulus", "tuft": "tuft", "artery": "artery"}.get(row.structure)
    return {name: ndimage.label(values)[0]} if name else {}, True


def hits(found, truth):
    """Detection alone: the true objects whose middle lies in a found one, each found one counting once."""
    holders = found.locate(truth.inner_points)
    return len(np.unique(holders[holders >= 0]))


def show(title, results, columns):
    """Pool the (keys, overlap, hits) of each image by source, and by source and stain."""
    pooled = {}
    for keys, *result in results:
        for key in keys:
            pooled.setdefault(key, []).append(result)
    table = pd.DataFrame(
        {
            key: scores([one[0] for one in own]) | {"images": len(own), "hits": sum(one[1] for one in own)}
            for key, own in pooled.items()
        }
    ).T
    table = table.assign(detected=table.hits / table.true, detection_precision=table.hits / table.found).sort_index()
    print(f"\n{title}\n{table[['images', 'true', *columns]].round(3).to_string()}")
    return table
