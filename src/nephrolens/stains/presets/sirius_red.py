"""Picrosirius red, in ordinary light."""

from nephrolens.stains.declaration import BLANK, DEEP, PALE, POSITIVE, Color, Hues, Marker, Stain


def _sign(hues: Hues) -> float:
    is_washed_out = (hues.warmth > 0.08).mean() > 0.9 and hues.red > 0.05 and (hues.pinkness < 0.04).mean() > 0.1
    return hues.yellow > 0.1 or is_washed_out


STAIN = Stain(
    "sirius-red",
    "Sirius red",
    dyes={"cytoplasm": (0.1000, 0.3000, 0.9487), "collagen": (0.1500, 0.8300, 0.5372)},
    colors={
        "collagen": Color(POSITIVE, "deep second", (212, 105, 120)),
        "cytoplasm": Color(PALE, "first", (235, 210, 170)),
        "nuclear": Color(DEEP, "darkest", (140, 115, 105)),
        "unstained": Color(BLANK, "blank", (242, 240, 238)),
    },
    marker=Marker("collagen", "collagen", usual=0.9, threshold=0.16),
    nuclear=(1.4, -0.2, -0.1),  # neither of the two dyes absorbs red
    ranges=(20, 20),
    has_plain_nuclei=False,
    usual_depth=0.7,
    third_dye=(0.6200, 0.6700, 0.4084),
    sign=_sign,
    place=5,
)
