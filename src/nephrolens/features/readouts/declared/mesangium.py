"""The mesangial index."""

from functools import partial

import pandas as pd

from nephrolens.features.readouts.declaration import Readout
from nephrolens.features.readouts.evidence import Evidence
from nephrolens.features.readouts.tufts import mean_of_tufts, over_lobes


def _dark_share(evidence: Evidence) -> pd.Series | None:
    shares, areas = evidence.column("color_pas_dark_fraction"), evidence.areas.fillna(1)
    return None if shares is None else over_lobes(evidence, shares * areas) / over_lobes(evidence, areas)


READOUTS = (
    Readout(
        "mesangial_index",
        "Mesangial index",
        "",
        "The mean share of a tuft that is strongly PAS-positive.",
        "tuft",
        40,
        _dark_share,
        partial(mean_of_tufts, _dark_share),
        reads_stain=True,
        reads_detail=True,
    ),
)
