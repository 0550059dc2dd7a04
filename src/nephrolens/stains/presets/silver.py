"""Methenamine silver, with a counterstain."""

from nephrolens.stains.declaration import BLANK, DEEP, PALE, POSITIVE, Color, Marker, Stain

STAIN = Stain(
    "silver",
    "silver",
    dyes={"counterstain": (0.1754, 0.9000, 0.3990), "silver": (0.5500, 0.6000, 0.5810)},
    colors={
        "silver": Color(POSITIVE, "darkest", (17.88, 6.26, 18.54)),
        "counterstain_dark": Color(DEEP, "deep first", (131.77, 42.27, 109.16)),
        "counterstain_light": Color(PALE, "pale", (174.67, 121.56, 148.4)),
        "unstained": Color(BLANK, "blank", (225.95, 216.83, 219.11)),
    },
    marker=Marker("silver", "membranes", usual=2.0, threshold=0.65),
    nuclear=(1.2, 0.4, -1.3),  # a third dye, which absorbs red, unlike the counterstain, and no blue, unlike silver
    has_plain_nuclei=False,
    usual_depth=2.0,
    place=4,
)
