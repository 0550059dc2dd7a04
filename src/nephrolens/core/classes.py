"""The names of structures and regions, and how a user's names and values map to them."""

import re
import zlib
from collections.abc import Mapping, Sequence

from nephrolens.core.errors import InputError

KNOWN_CLASSES = ("glomerulus", "tuft", "tubule", "interstitium", "artery", "lumen", "vein", "nucleus")
COMPARTMENTS = ("glomerulus", "tubule", "interstitium", "artery", "vein")  # no two of them share a pixel
PARENT_CLASS = {"tuft": "glomerulus", "lumen": "artery"}
SEARCHED = "searched"  # among nuclei: the part of the slide that they are all the nuclei of
UNSEARCHED = "unsearched"  # among what is unmapped: where tubules or nuclei weren't sought, or what wasn't kept
EXCLUDE, ARTEFACT, TRAINING_REGION = "exclude", "artefact", "training"
WHITE_MARK, DYE_MARKS = "white*", ("counterstain*", "marker*")  # spots that calibrate a slide
CORTEX, MEDULLA = ZONES = "cortex", "medulla"
ZONE_COLUMN, NO_ZONE = "kidney_zone", "neither"  # beside `region`, where a user's regions would hide the zones
OTHER_REGIONS, BETWEEN_REGIONS = "other_regions", " | "  # the user's regions that the one in `region` hides
SHARED_COLUMN = "shared_fraction"  # of an object of a user's own class, what another object also covers
REGION_NAMES = (*ZONES, EXCLUDE, ARTEFACT)
# Okabe and Ito's colours
PALETTE = ((0, 158, 115), (240, 228, 66), (86, 180, 233), (230, 159, 0), (213, 94, 0), (204, 121, 167), (0, 114, 178))
# These lie within or around all the others.
_OWN_COLORS = {"nucleus": (0, 255, 255), ARTEFACT: (255, 0, 0), CORTEX: (0, 40, 160), MEDULLA: (130, 130, 130)}

_PLURALS = {"glomeruli": "glomerulus", "arteries": "artery", "lumina": "lumen", "nuclei": "nucleus"}
_SPELLINGS = _PLURALS | {name + s: name for name in KNOWN_CLASSES + REGION_NAMES for s in ("", "s")}
_SPELLINGS |= dict.fromkeys(["artifact", "artifacts"], ARTEFACT)

ClassMapLike = str | Mapping[int | str | tuple[int | str, ...], str]
ClassMap = dict[str, list[str]]


def canonical(name: object) -> str:
    """Our spelling of a known name, so that "Glomeruli" is `glomerulus`. Any other name stays as it is."""
    name = str(name).strip()
    return _SPELLINGS.get(name.lower(), name)


def are_nested(one: str, other: str) -> bool:
    """Whether either class is a part of the other."""
    return PARENT_CLASS.get(one) == other or PARENT_CLASS.get(other) == one


def counted(name: str, count: int) -> str:
    """A number of objects in words, such as `3 glomeruli`."""
    if name in ZONES or name == "interstitium":
        return name if name in ZONES else f"interstitium in {count:,} part{'s' * (count != 1)}"
    plural = {one: many for many, one in _PLURALS.items()}.get(name, f"{name}s")
    return f"{count:,} {name if count == 1 else plural if name in (*KNOWN_CLASSES, ARTEFACT) else f'of class {name}'}"


def class_color(name: str) -> tuple[int, int, int]:
    """A colour-blind-safe RGB colour that a class always has."""
    if name in _OWN_COLORS:
        return _OWN_COLORS[name]
    return PALETTE[(KNOWN_CLASSES.index(name) if name in KNOWN_CLASSES else zlib.crc32(name.encode())) % len(PALETTE)]


def pattern_color(number: int) -> tuple[int, int, int]:
    """The colour of a tissue pattern, counted from 1: the palette, and then the palette darkened."""
    red, green, blue = (part // (1 + (number - 1) // len(PALETTE) % 3) for part in PALETTE[(number - 1) % len(PALETTE)])
    return red, green, blue


def parse_class_map(class_map: ClassMapLike) -> ClassMap:
    """Read `1=tubule,2+3=glomerulus` or `{1: "tubule", (2, 3): "glomerulus"}` as the sources of each class."""
    entries: list[tuple[Sequence[object], str]] = []
    if isinstance(class_map, str):
        for entry in filter(str.strip, re.split("[,;]", class_map)):
            sources, _, name = entry.partition("=")
            entries.append((sources.split("+"), name))
    else:
        entries = [(key if isinstance(key, tuple) else [key], name) for key, name in class_map.items()]
    if not entries or not all(str(part).strip() for sources, name in entries for part in (*sources, name)):
        raise InputError(f"The class map '{class_map}' can't be read: write it as 1=tubule,2+3=glomerulus,3=tuft.")
    parsed: ClassMap = {}
    for values, name in entries:
        parsed.setdefault(canonical(name), []).extend(canonical(value) for value in values)
    return parsed
