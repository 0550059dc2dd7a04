"""The indices that people scored blind."""

from functools import partial

import pandas as pd

from nephrolens.core.classes import CORTEX
from nephrolens.features.quantities import TISSUE
from nephrolens.features.readouts.declaration import Readout
from nephrolens.features.readouts.evidence import Evidence


def _index(stem: str, evidence: Evidence) -> pd.Series | None:
    counts, means = evidence.of_slides(f"{stem}_scored"), evidence.of_slides(f"{stem}_score")
    return None if counts is None or means is None else evidence.pooled(means * counts, counts)


def _basis(stem: str, what: str, evidence: Evidence) -> str:
    if (counts := evidence.of_slides(f"{stem}_scored")) is None:
        return ""
    each = counts.groupby(evidence.slides["animal"]).sum()
    return f"From {' to '.join(dict.fromkeys(f'{n:.0f}' for n in (each.min(), each.max())))} {what} an animal."


READOUTS = tuple(
    Readout(
        f"{stem}_index",
        title,
        "0-4",
        f"The mean grade of {what} drawn by lot, scored blind to slide and group by the share of {share}: "
        "0 for none, and 1 to 4 for up to 25, 50, 75 and 100%.",
        of_class,
        place,
        of_animals=partial(_index, stem),
        outlines=(),
        any_stain=True,
        pooled_over=CORTEX if of_class == "tubule" else TISSUE,
        basis=partial(_basis, stem, what),
    )
    for stem, title, what, share, of_class, place in (
        ("sclerosis", "Glomerulosclerosis index", "glomeruli", "the tuft that is sclerosed", "glomerulus", 75),
        ("tubular_injury", "Tubular injury index", "cortical fields", "tubules that are injured", "tubule", 160),
    )
)
