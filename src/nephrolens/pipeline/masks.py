"""Sums and differences of objects' masks. All work on runs, so a cortex costs no more memory than its outline."""

from dataclasses import replace

import numpy as np
import pandas as pd
import shapely

from nephrolens.core import run_length as rle
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box

CRUMB = 0.02  # of an object; a smaller piece is no object of its own
FEW = 100  # objects, that are found sooner one by one than through an index of all


def runs_of(objects: Structures, k: int) -> np.ndarray:
    return objects.runs[objects.offsets[k] : objects.offsets[k + 1]]


def _ends(runs: np.ndarray, width: int) -> np.ndarray:
    """The starts and the stops of runs, with all rows laid end to end."""
    return (runs[:, :1] * np.int64(width + 1) + runs[:, 1:]).T


def shared_pixels(runs: np.ndarray, others: np.ndarray, width: int) -> int:
    """How many pixels two masks have in common."""
    if not (len(runs) and len(others)):
        return 0
    (starts, stops), ends = _ends(others, width), _ends(runs, width)
    last = np.maximum(np.searchsorted(starts, ends, "right") - 1, 0)
    before = np.cumsum(stops - starts)[last] - np.clip(stops[last] - ends, 0, (stops - starts)[last])
    return int(np.sum(before[1] - before[0]))


def overlaps(objects: Structures, others: Structures) -> np.ndarray:
    """How many pixels of each object lie in any of the `others`."""
    whole = united(others).runs
    return np.array([shared_pixels(runs_of(objects, k), whole, objects.shape[1]) for k in range(len(objects))], int)


def united(parts: Structures) -> Structures:
    """One object with the pixels of all, and the attributes of the first."""
    if len(parts) < 2 or not len(parts.runs):
        return parts
    ends = _ends(parts.runs, parts.shape[1])
    starts, stops = ends[:, np.argsort(ends[0], kind="stable")]
    stops = np.maximum.accumulate(stops)
    begins = np.append(True, starts[1:] > stops[:-1])
    rows, starts = np.divmod(starts[begins], parts.shape[1] + 1)
    runs = np.column_stack([rows, starts, stops[np.roll(begins, -1)] % (parts.shape[1] + 1)]).astype(np.int32)
    return Structures(parts.objects.iloc[:1], runs, np.array([0, len(runs)], np.int64), parts.shape)


def clipped(objects: Structures, area: Structures) -> Structures:
    """The objects' pixels inside `area`. Those that have none go."""
    return objects.without(objects.without(area))


def pieces_of(one: Structures, seam: Structures | None = None) -> Structures:
    """The separate pieces of one object, the largest first, where a `seam` also separates. No pixel is lost."""
    left = one.without(seam) if seam else one
    if not left:
        return one
    owners, count = rle.components(left.runs, 0 if seam else 1)
    pieces = Structures.from_runs(left.runs, owners, np.zeros(count), "", one.shape)
    order = np.argsort(-pieces.areas, kind="stable")
    pieces = pieces.take(order[: max(np.sum(pieces.areas >= CRUMB * one.areas[0]), 1)])
    loose = one.without(pieces).runs
    beside = [loose[:, [0, 1]] - (0, 1), loose[:, [0, 2]], loose[:, [0, 1]] - (1, 0), loose[:, [0, 1]] + (1, 0)]
    takers = np.max([pieces.locate(points.astype(float)) for points in beside], axis=0).clip(0)
    extra = Structures.from_runs(loose, takers, np.zeros(len(pieces)), "", one.shape)
    rows = one.objects.iloc[[0] * len(pieces)]
    return Structures.concat([pieces, extra]).merged(np.tile(np.arange(len(pieces)), 2), rows)


def from_geometry(geometry: shapely.Geometry, name: str, shape: tuple[int, int]) -> Structures:
    """One object, or none, from a shape whose (row, column) points count from the centres of pixels."""
    outline = np.array([shapely.transform(geometry, lambda points: points + 0.5)], object)
    made = Structures.from_outlines(outline, pd.DataFrame({"class": [name], "label": [0]}), shape)
    return replace(made, objects=made.objects[["class", "label"]]).take(made.areas > 0)


def stroke(path: np.ndarray, width: float, name: str, shape: tuple[int, int]) -> Structures:
    """What a round brush covers along some (row, column) points. The thinnest still separates its two sides."""
    line = shapely.LineString(path) if len(path) > 1 else shapely.Point(path[0])
    return from_geometry(line.buffer(max(width / 2, 0.75)), name, shape)


def enclosed(path: np.ndarray, name: str, shape: tuple[int, int]) -> Structures:
    """All that a path goes around, however it crosses itself."""
    if len(path) < 3:
        return Structures.empty(shape)
    lines = shapely.get_parts(shapely.node(shapely.LineString([*path, path[0]])))
    loops = shapely.union_all(shapely.get_parts(shapely.polygonize(lines)))
    return Structures.empty(shape) if loops.is_empty else from_geometry(loops, name, shape)


def box_of(objects: Structures, k: int) -> Box:
    return Box(*objects.boxes[k].tolist())


def positions_in(objects: Structures, others: Structures) -> np.ndarray:
    """Where each of the `others` stands among the objects, or -1. Labels change; class, box and area tell it."""
    if len(others) > FEW:
        known, wanted = (
            pd.MultiIndex.from_arrays([one.objects["class"], *one.boxes.T, one.areas]) for one in (objects, others)
        )
        firsts = np.flatnonzero(~known.duplicated())
        return np.append(firsts, -1)[known[firsts].get_indexer(wanted)]
    positions = np.full(len(others), -1)
    for k, name in enumerate(others.objects["class"]):
        near = objects.query(box_of(others, k))
        near = near[(objects.boxes[near] == others.boxes[k]).all(axis=1) & (objects.areas[near] == others.areas[k])]
        positions[k] = next((place for place in near if objects.objects["class"].iat[place] == name), -1)
    return positions


def difference(old: Structures, new: Structures) -> Structures:
    """Where only one of the two has an object of some class."""
    parts = [Structures.empty(old.shape)]
    for these, those in ((old, new), (new, old)):
        lone = these.take(positions_in(those, these) < 0)
        parts += [lone.of_class(name).without(those.of_class(name)) for name in lone.classes]
    return Structures.concat(parts)
