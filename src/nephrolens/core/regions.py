"""Regions: the outlines that say where to look, as against the objects that are measured."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import pandas as pd

from nephrolens.core.classes import (
    ARTEFACT,
    BETWEEN_REGIONS,
    CORTEX,
    EXCLUDE,
    KNOWN_CLASSES,
    MEDULLA,
    NO_ZONE,
    REGION_NAMES,
    TRAINING_REGION,
    ZONES,
    canonical,
)
from nephrolens.core.errors import InputError
from nephrolens.core.structures import Structures, repeated

FOUND = "found"  # the attribute that tells what a method found from what a user brought
_IGNORED = ("ignore", "ignore*")  # QuPath's name for what we call `exclude`
_UNMEASURED_MARK = "*"  # QuPath's ending for a class that is no object
RANK = "rank"  # of regions that overlap, the lowest names an object's


def is_found(structures: Structures) -> np.ndarray:
    """Which objects a method found. Before they were marked, only their confidence told."""
    about = structures.objects.reindex(columns=[FOUND, "confidence"])
    return np.where(about[FOUND].isna(), about["confidence"].notna(), about[FOUND].eq(True))


def is_marked(structures: Structures, attribute: str) -> np.ndarray:
    """Which objects have 1 for an attribute that may be missing."""
    return structures.objects.reindex(columns=[attribute])[attribute].eq(1).to_numpy()


def is_checked(structures: Structures) -> np.ndarray:
    """Which objects a person drew, brought or reviewed. The rest are a model's own."""
    return ~is_found(structures) | is_marked(structures, "reviewed")


def split_regions(
    structures: Structures, regions: Structures | None = None, names: Iterable[str] = ()
) -> tuple[Structures, Structures | None]:
    """Separate the objects from the regions, known or of some `names`, that a file of outlines may hold with them."""
    wanted = {*REGION_NAMES, TRAINING_REGION, *_IGNORED, *map(str.lower, names)} - set(KNOWN_CLASSES)
    is_region = structures.is_class(
        *(name for name in structures.classes if name.lower() in wanted or name.endswith(_UNMEASURED_MARK))
    )
    if not is_region.any():
        return structures, _spelled(Structures.concat([regions])) if regions else None
    both = Structures.concat([structures.take(is_region), *filter(None, [regions])])
    return structures.keeping(~is_region), _spelled(both)


def _spelled(regions: Structures) -> Structures:
    spellings = dict.fromkeys(_IGNORED, EXCLUDE) | {TRAINING_REGION: TRAINING_REGION}
    names = regions.objects["class"]
    first = names.groupby(names.str.lower()).transform("first")
    return regions.assign(**{"class": names.str.lower().map(spellings).fillna(first)})


def settled(regions: Structures | None, sections: Iterable[str] = ()) -> Structures | None:
    """The regions that count. A user's cortex or medulla replaces the found one, and no medulla is cortex."""
    if not regions:
        return None
    own, found = regions.take(~is_found(regions)), regions.take(is_found(regions))
    found = found.take(~found.is_class(*set(own.classes) - {ARTEFACT}))
    found = found.without(own.of_class(CORTEX), found.is_class(MEDULLA))
    both = Structures.concat([own, found])
    both = both.without(both.of_class(MEDULLA), both.is_class(CORTEX)).numbered()
    is_section = both.objects["class"].str.lower().isin([canonical(name).lower() for name in sections])
    return both.assign(**{RANK: np.select([is_section, is_found(both)], [2, 1], 0)}) or None


def named_area(regions: Structures | None, name: str) -> Structures:
    names = regions.classes if regions else []
    matching = [one for one in names if one.lower() == canonical(name).lower()]
    if regions is None or not matching:
        raise InputError(
            f"There is no region called '{name}': draw or import one. The regions are: {', '.join(names) or 'none'}."
        )
    return regions.of_class(*matching)


def describing(regions: Structures | None) -> Structures | None:
    """The regions that say what the tissue is, and not what to do with it."""
    names = [name for name in regions.classes if not name.endswith(_UNMEASURED_MARK)] if regions else []
    return regions and regions.of_class(*set(names) - {EXCLUDE, ARTEFACT, TRAINING_REGION})


def excluded(regions: Structures | None) -> Structures | None:
    """What no measure may count."""
    return (regions and regions.of_class(EXCLUDE, ARTEFACT)) or None


def without_excluded(structures: Structures, regions: Structures | None) -> Structures:
    """The objects less their excluded pixels, which become no interstitium either. What is cut is marked as such."""
    if not (left_out := excluded(regions)):
        return structures
    blank = Structures.concat([left_out, *filter(None, [structures.unmapped])])
    return replace(structures.without(left_out, mark=True), unmapped=blank)


def hidden_zones_at(points: np.ndarray, regions: Structures | None) -> pd.api.extensions.ExtensionArray | None:
    """The zone around each point, on a slide where `regions_at` may name another region instead."""
    if not (named := describing(regions)) or len(zones := named.of_class(*ZONES)) in (0, len(named)):
        return None
    return regions_at(points, zones).fillna(NO_ZONE)


def hidden_regions_at(points: np.ndarray, regions: Structures | None, shown: pd.Series) -> pd.Series | None:
    """The names of the regions around each point, less the zones and the one `shown`, if any point has such."""
    if not (named := describing(regions)):
        return None
    joined = np.full(len(points), "", object)
    for name in sorted(set(named.classes) - set(ZONES)):
        joined[(named.of_class(name).locate(points) >= 0) & (shown != name)] += BETWEEN_REGIONS + name
    names = pd.Series(joined, dtype="str").str.removeprefix(BETWEEN_REGIONS)
    return names.where(names != "") if joined.any() else None


def regions_at(points: np.ndarray, regions: Structures | None) -> pd.api.extensions.ExtensionArray:
    """The name of the smallest region around each point. A user's comes before a found one, and a section last."""
    names = repeated(None, len(points))
    if regions := describing(regions):
        ranks = regions.objects.get(RANK, pd.Series(0, regions.objects.index)).to_numpy()
        for candidates in (regions.take(ranks == rank) for rank in np.unique(ranks)[::-1]):
            found = candidates.locate(points)
            names[found >= 0] = candidates.objects["class"].to_numpy()[found[found >= 0]]
    return names
