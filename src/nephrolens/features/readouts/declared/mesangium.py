"""The mesangial index."""

from nephrolens.features.readouts.declaration import Readout

READOUTS = (
    Readout(
        "mesangial_index",
        "Mesangial index",
        "",
        "The mean share of a tuft that is strongly PAS-positive.",
        "tuft",
        40,
        lambda evidence: evidence.column("color_pas_dark_fraction"),
        reads_stain=True,
        reads_detail=True,
    ),
)
