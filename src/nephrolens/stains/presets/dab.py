"""Immunohistochemistry with DAB, and haematoxylin."""

from nephrolens.stains.declaration import BLANK, DEEP, HEMATOXYLIN, PALE, POSITIVE, Color, Hues, Marker, Stain


def _sign(hues: Hues) -> float:
    """Haematoxylin alone is most likely a negative control. Silver may have the same hues, but is black."""
    brown, black = (hues.warmth > 0.13).mean(), ((abs(hues.warmth) < 0.1) & (hues.depth > 2)).mean()
    # One haematoxylin is more purple than another, but PAS and eosin add a second, pinker hue.
    is_one_hue = any((abs(hues.pinkness - own) < 0.055).mean() > 0.88 for own in (0.02, 0.05, 0.08))
    if (
        not (is_one_hue or (hues.pinkness > 0.05).mean() < 0.08)
        or ((hues.warmth > 0.15) & (hues.pinkness > 0.1)).mean() > 0.005
        or hues.yellow > 0.1
        or black > brown + 0.03
    ):
        return 0
    return 1 if brown > 0.01 else 0.85 * (((hues.warmth < 0) & (hues.depth < 0.9)).mean() > 0.5)


STAIN = Stain(
    "dab",
    "DAB",
    dyes={"hematoxylin": HEMATOXYLIN, "dab": (0.2686, 0.5700, 0.7765)},
    colors={
        "dab": Color(POSITIVE, "deep second", (150, 110, 85)),
        "background": Color(PALE, "pale", (208, 203, 210)),
        "hematoxylin": Color(DEEP, "deep first", (140, 145, 185)),
        "unstained": Color(BLANK, "blank", (241, 240, 241)),
    },
    marker=Marker("DAB", "none", usual=1.0, threshold=0.12, least_share=0.25, marks_cells=True),
    nuclear=(1, 1),  # DAB hides the haematoxylin of a positive nucleus
    ranges=(16, 7),  # wider, and positive nuclei would lend their haematoxylin to the DAB
    has_plain_nuclei=False,
    usual_depth=0.6,
    sign=_sign,
    shows_tubules=False,
    place=7,
)
