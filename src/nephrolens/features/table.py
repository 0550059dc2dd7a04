"""Filling the table: objects are measured in batches of neighbours, on threads."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nephrolens.core.classes import COMPARTMENTS, KNOWN_CLASSES, OTHER_REGIONS, PARENT_CLASS, SHARED_COLUMN, ZONE_COLUMN
from nephrolens.core.errors import InputError
from nephrolens.core.regions import hidden_regions_at, hidden_zones_at, regions_at
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures, repeated
from nephrolens.core.tiling import Box, map_tiles
from nephrolens.features.family import Batch, Family, Nuclei, Protocol

KEY = ["slide", "class", "label"]
LEADING_COLUMNS = [*KEY, "parent", "region", "centroid_x_um", "centroid_y_um", "touches_border"]
MAX_OBJECT_SIDE = 8192
MAX_VALUES_IN_MEMORY = 2**25
MAX_TILE = 2048
MAX_BATCH = 4096
CROWDED_PIXELS = 2**24  # batches that read more are measured one at a time


@dataclass(frozen=True)
class Speed:
    """How the work is cut up and shared out. Neither changes a result."""

    tile_size: int | None = None
    workers: int | None = None


def identify(slide: Slide, structures: Structures, regions: Structures | None = None) -> pd.DataFrame:
    """The columns that say which object a row is, and where. Nuclei add `parent_class`."""
    y, x = (structures.centroids * slide.spacing).T
    values = [
        repeated(slide.name, len(structures)),
        structures.objects["class"].array,
        structures.labels,
        structures.parents(),
    ]
    values += [regions_at(structures.centroids, regions), x, y, structures.touches_border]
    rows = pd.DataFrame(dict(zip(LEADING_COLUMNS, values, strict=True)))
    if (zones := hidden_zones_at(structures.centroids, regions)) is not None:
        rows[ZONE_COLUMN] = zones
    if (hidden := hidden_regions_at(structures.centroids, regions, rows["region"])) is not None:
        rows[OTHER_REGIONS] = hidden
    if (shared := _shared_fractions(structures, rows["parent"].isna().to_numpy())) is not None:
        rows[SHARED_COLUMN] = shared
    if "nucleus" in structures.classes and not (is_nucleus := structures.is_class("nucleus")).all():
        others = structures.take(~is_nucleus)
        parents = others.objects.reindex(others.locate(structures.centroids[is_nucleus])).set_axis(
            rows.index[is_nucleus]
        )
        rows = rows.assign(
            parent=rows["parent"].fillna(parents["label"].astype("Int64")), parent_class=parents["class"]
        )
    return rows


def _shared_fractions(structures: Structures, has_no_parent: np.ndarray) -> np.ndarray | None:
    """How much of each object of a user's own class lies in a compartment, or in an own class of an earlier name.

    Tufts and lumina come first among those, if any lacks its glomerulus or artery.
    """
    own = [name for name in PARENT_CLASS if has_no_parent[structures.is_class(name)].any()]
    own += sorted(set(structures.classes) - set(KNOWN_CLASSES))
    if not own or not structures.is_class("tubule", "interstitium").any():  # only the interstitial share asks
        return None
    shared = np.full(len(structures), np.nan)
    for n, name in enumerate(own):
        positions, is_earlier = np.flatnonzero(structures.is_class(name)), structures.is_class(*COMPARTMENTS, *own[:n])
        for batch in (positions[rows] for rows in _batches(structures, positions, None)):
            near = structures.query(structures.bounds(batch))
            left = structures.take(batch).assign(label=batch).without(structures.take(near[is_earlier[near]]))
            shared[batch] = 1
            shared[left.labels] -= left.areas / structures.areas[left.labels]
    return shared


def measure_objects(
    slide: Slide,
    structures: Structures,
    chosen: np.ndarray,
    families: Sequence[Family],
    protocol: Protocol,
    nuclei: Nuclei | None = None,
    speed: Speed = Speed(),
    fill_known: Callable[[np.ndarray, np.ndarray, list[str]], np.ndarray] | None = None,
) -> Iterator[pd.DataFrame]:
    """Yield the features of the `chosen` objects, indexed by their positions.

    They come in the order chosen, as one part, unless that would fill the memory. Then each part is a band of
    the slide. `fill_known` takes the values, positions and column names of a part, and says which rows it has filled.
    """
    _check_sizes(structures, chosen, families)
    columns = [[feature.name for feature in family.declare(protocol)] for family in families]
    names, ends = [name for own in columns for name in own], np.cumsum([0, *map(len, columns)])
    context = max(family.context for family in families)

    def measure(positions: np.ndarray) -> np.ndarray:
        objects = structures.take(positions)
        window = objects.bounds().grown(context).clipped(Box.of(slide.shape))
        batch = Batch(objects, window, slide, protocol, nuclei)
        values = np.full((len(objects), ends[-1]), np.nan)
        for family, start, stop in zip(families, ends, ends[1:], strict=False):
            if (applies := family.applies(batch)).any():
                values[applies, start:stop] = family.compute(batch)[applies]
        return values

    by_top = np.argsort(structures.boxes[chosen, 0], kind="stable")
    for band in np.array_split(by_top, math.ceil(len(chosen) * ends[-1] / MAX_VALUES_IN_MEMORY) or 1):
        positions = chosen[np.sort(band)]
        values = np.full((len(positions), ends[-1]), np.nan, order="F")
        due = np.flatnonzero(~fill_known(values, positions, names)) if fill_known else np.arange(len(positions))
        batches = [due[rows] for rows in _batches(structures, positions[due], speed.tile_size)]
        is_crowded = [structures.bounds(positions[rows]).area > CROWDED_PIXELS for rows in batches]
        for crowded, workers in ((False, speed.workers), (True, 1)):
            if jobs := [rows for rows, large in zip(batches, is_crowded, strict=True) if large == crowded]:
                results = map_tiles(measure, [positions[rows] for rows in jobs], "Measuring", workers)
                for result, rows in zip(results, jobs, strict=True):
                    values[rows] = result
        yield pd.DataFrame(values, positions, names, copy=False)


def _batches(structures: Structures, positions: np.ndarray, tile_size: int | None) -> list[np.ndarray]:
    """Group objects by the tile in which their box starts. Those without a pixel are in no group."""
    rows = np.flatnonzero(structures.areas[positions])
    size = tile_size or int(np.clip(math.sqrt(structures.bounds(positions).area) / 3, 512, MAX_TILE))
    tiles = structures.boxes[positions[rows], :2] // size @ [2**31, 1]
    order = np.argsort(tiles, kind="stable")
    groups = np.split(rows[order], np.flatnonzero(np.diff(tiles[order])) + 1)
    return [part for group in groups if len(group) for part in np.array_split(group, math.ceil(len(group) / MAX_BATCH))]


def _check_sizes(structures: Structures, chosen: np.ndarray, families: Sequence[Family]) -> None:
    height, width = (structures.boxes[chosen, 2:] - structures.boxes[chosen, :2]).T
    too_large = np.flatnonzero(height * width > MAX_OBJECT_SIDE**2)
    if len(too_large) and any(family.reads for family in families):
        first = too_large[0]
        name, label = structures.objects.iloc[chosen[first]][["class", "label"]]
        raise InputError(
            f"{name} {label} spans {width[first]:,} x {height[first]:,} px, above the limit of {MAX_OBJECT_SIDE:,} x "
            f"{MAX_OBJECT_SIDE:,}: if it is a region, name it cortex, medulla or exclude, or give it with --regions."
        )
