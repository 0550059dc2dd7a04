"""Masson's trichrome."""

from nephrolens.stains.declaration import BLANK, DEEP, PALE, POSITIVE, Color, Hues, Marker, Stain


def _sign(hues: Hues) -> float:
    blue = ((hues.warmth < -0.32) & (hues.pinkness < 0)).mean()
    is_scarlet = (hues.warmth > 0.22) & (hues.pinkness < 0.27)  # eosin is pinker
    return hues.red > 0.15 and hues.yellow < 0.02 and (blue > 0.02 or is_scarlet.mean() > 0.6 > 8 * hues.pale_blue)


STAIN = Stain(
    "trichrome",
    "trichrome",
    dyes={"cytoplasm": (0.0999, 0.7374, 0.6680), "collagen": (0.7995, 0.5914, 0.1053)},
    colors={
        "collagen": Color(POSITIVE, "second", (85.59, 100.08, 159.07)),
        "cytoplasm": Color(PALE, "first", (151.95, 30.11, 52.31)),
        "nuclear": Color(DEEP, "darkest", (61.85, 12.7, 39.5)),
        "unstained": Color(BLANK, "blank", (236.68, 229.23, 231.07)),
    },
    marker=Marker("collagen", "collagen", usual=0.9, threshold=0.16),
    nuclear=(0.45, 0.35, 0.1),  # a third dye, which absorbs red, unlike the first, and green, unlike the second
    ranges=(22, 28),  # aniline blue or light green
    has_plain_nuclei=False,
    usual_depth=1.8,
    sign=_sign,
    place=3,
)
