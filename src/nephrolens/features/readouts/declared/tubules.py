"""The size and state of the tubules, from the outline and the colours of each."""

import numpy as np
import pandas as pd

from nephrolens.features.readouts.declaration import Readout
from nephrolens.features.readouts.evidence import Evidence, flags_in
from nephrolens.segmentation.sclerosis import LEAST_HUMAN_UM

DILATED_LUMEN_SHARE = 0.45  # the lumen is then four times as wide as the epithelium is high
SOUND_UM = {"human": 50, "rodent": 30}  # the width of a proximal tubule
MEMBRANE_UM = 1.5
CAST_SHARE = 0.3  # below it, deeply stained cytoplasm and brush borders pass for casts


def _diameter(evidence: Evidence) -> pd.Series | None:
    """Neither an oblique cut nor a bend widens it, as they do the minor axis."""
    length = evidence.column("morphology_major_axis")
    return None if length is None else 4 * evidence.areas / (np.pi * length)


def _lumen_share(evidence: Evidence) -> pd.Series | None:
    return evidence.column("color_unstained_fraction")


def _has_cast(evidence: Evidence) -> pd.Series | None:
    dark, perimeter = evidence.column("color_pas_dark_fraction"), evidence.column("morphology_perimeter")
    if dark is None or perimeter is None or (lumen := _lumen_share(evidence)) is None:
        return None
    inner = dark - MEMBRANE_UM * perimeter / evidence.areas
    return _percent((inner >= CAST_SHARE) & (inner > lumen), inner)


def _height(evidence: Evidence) -> pd.Series | None:
    """The even wall that leaves the lumen's share of an ellipse. A cast hides where the epithelium ends."""
    width, lumen, casts = _diameter(evidence), _lumen_share(evidence), _has_cast(evidence)
    if width is None or lumen is None:
        return None
    length = 4 * evidence.areas / (np.pi * width)
    height = (length + width - ((length - width) ** 2 + 4 * lumen * length * width) ** 0.5) / 4
    return height if casts is None else height.mask(casts > 0)


def _percent(holds: pd.Series, known: pd.Series) -> pd.Series:
    return (100.0 * holds).where(known.notna())


def _glomerular_width(evidence: Evidence) -> float:
    """That of one cut near its middle, in any region or stain. Those at a border or sclerosed never lower it."""
    table = evidence.table
    areas = sound = evidence.areas.where(table.reindex(columns=["class"])["class"] == "glomerulus")
    for name in ("touches_border", "sclerosed"):
        sound = sound if (flags := flags_in(table, name)) is None else sound.mask(flags > 0)
    return 2 * np.sqrt(np.fmax(areas.quantile(0.85), sound.quantile(0.85)) / np.pi)


def _kind_of_kidney(evidence: Evidence) -> str | None:
    """One for the whole study: as stated, or else by the size of its glomeruli, or else of its tubules."""
    if stated := set(evidence.slides.get("species", pd.Series()).dropna().str.casefold()):
        kinds = {"human" if name == "human" else "rodent" for name in stated}
        return kinds.pop() if len(kinds) == 1 else None
    if (width := _glomerular_width(evidence)) > 0:
        return "human" if width >= LEAST_HUMAN_UM else "rodent"
    widths = _diameter(evidence)
    is_wide = widths is not None and widths.iloc[evidence.of_class("tubule").index].quantile(0.75) >= SOUND_UM["human"]
    return "human" if is_wide else "rodent"


def _is_atrophic(evidence: Evidence) -> pd.Series | None:
    width, kind = _diameter(evidence), _kind_of_kidney(evidence)
    return None if width is None or kind is None else _percent(width < SOUND_UM[kind] / 2, width)


def _is_dilated(evidence: Evidence) -> pd.Series | None:
    width, lumen, kind = _diameter(evidence), _lumen_share(evidence), _kind_of_kidney(evidence)
    if width is None or lumen is None or kind is None:
        return None
    return _percent((lumen >= DILATED_LUMEN_SHARE) & (width >= SOUND_UM[kind]), lumen + width)


def _by_size(evidence: Evidence) -> str:
    return f"By size alone, as for a {_kind_of_kidney(evidence)} kidney: no grade."


READOUTS = (
    Readout(
        "tubular_diameter_um",
        "Tubular diameter",
        "µm",
        "The mean width of an ellipse with a tubule's area and length.",
        "tubule",
        100,
        _diameter,
    ),
    Readout(
        "tubular_lumen_fraction",
        "Tubular lumen share",
        "",
        "The mean share of a tubule that is unstained, vacuoles included.",
        "tubule",
        110,
        _lumen_share,
        reads_stain=True,
        reads_detail=True,
    ),
    Readout(
        "epithelial_height_um",
        "Epithelial height",
        "µm",
        "The mean thickness of an even wall around a tubule's lumen, brush border included, in tubules without a cast.",
        "tubule",
        120,
        _height,
        reads_stain=True,
        reads_detail=True,
    ),
    Readout(
        "percent_dilated_tubules",
        "Dilated tubules",
        "%",
        f"The tubules whose lumen takes {DILATED_LUMEN_SHARE:.0%} or more of their area, and that are at least "
        f"{SOUND_UM['human']} µm wide in human and {SOUND_UM['rodent']} µm in rodent kidneys.",
        "tubule",
        130,
        _is_dilated,
        reads_stain=True,
        reads_detail=True,
        basis=_by_size,
    ),
    Readout(
        "percent_atrophic_tubules",
        "Atrophic tubules",
        "%",
        f"The tubules narrower than {SOUND_UM['human'] // 2} µm in human and {SOUND_UM['rodent'] // 2} µm in rodent "
        "kidneys; grazed and distal ones count too, so a sound kidney has some.",
        "tubule",
        140,
        _is_atrophic,
        basis=_by_size,
    ),
    Readout(
        "percent_cast_tubules",
        "Cast-filled tubules",
        "%",
        f"The tubules in which strongly PAS-positive matter, beyond a basement membrane of {MEMBRANE_UM} µm, takes "
        f"{CAST_SHARE:.0%} or more of the area, and more than the lumen.",
        "tubule",
        150,
        _has_cast,
        reads_stain=True,
        reads_detail=True,
        basis=lambda _: "Small casts are missed, and deeply stained cytoplasm can pass for one.",
    ),
)
