"""HistoLens features of the separate pieces of each sub-compartment: their size, shape, contents and places."""

import numpy as np
import scipy

from nephrolens._utils.jit import kernel
from nephrolens.core import run_length as rle
from nephrolens.core.contours import midpoint_rings
from nephrolens.features import geometry
from nephrolens.features.color import count_codes
from nephrolens.features.drawing import rim
from nephrolens.features.family import Feature
from nephrolens.features.histolens.anatomy import AREA, NAMES, PIECES, WORDS, Anatomy, Block, Pieces, similar, summary
from nephrolens.segmentation.subcompartments import LUMEN, MPP, NUCLEI, PAS, SPECK_PIXELS

DISTANCES_AT_ONCE = 256


@kernel
def _hull_runs(runs: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pixels whose centres lie in each piece's convex hull."""
    boxes = rle.extents(runs, offsets)[0]
    hulls, starts = np.empty(((boxes[:, 2] - boxes[:, 0]).sum(), 3), np.int32), np.zeros_like(offsets)
    n = 0
    for k in range(len(offsets) - 1):
        own = runs[offsets[k] : offsets[k + 1]]
        hull = geometry.convex_hull(midpoint_rings(own)[0], np.int64(2), 1.0, 1.0)
        rows = own[-1, 0] - own[0, 0] + 1
        left, right = np.full(rows, np.inf), np.full(rows, -np.inf)
        for i in range(len(hull)):
            (y0, x0), (y1, x1) = hull[i - 1], hull[i]
            for row in range(int(np.ceil(min(y0, y1) - 0.5)), int(np.floor(max(y0, y1) - 0.5)) + 1):
                x = x0 + (x1 - x0) * (row + 0.5 - y0) / (y1 - y0) if y0 != y1 else x0
                left[row], right[row] = min(left[row], x), max(right[row], x)
        for row in range(rows):
            hulls[n, 0] = own[0, 0] + row
            hulls[n, 1], hulls[n, 2] = (
                own[0, 1] + np.ceil(left[row] - 0.500001),
                own[0, 1] + np.floor(right[row] + 0.500001),
            )
            n += 1
        starts[k + 1] = n
    return hulls, starts


def hulls_of(pieces: Pieces) -> Pieces:
    return Pieces.from_runs(*_hull_runs(pieces.runs, pieces.offsets))


def sizeable(anatomy: Anatomy, code: int) -> Pieces:
    pieces = anatomy.pieces[code]
    return pieces if code == NUCLEI else pieces.take(pieces.areas > SPECK_PIXELS)


def _size_features(code: int, middle: str) -> list[Feature]:
    return [
        Feature(f"{NAMES[code]}_area_total", "µm²", f"Total area of the {PIECES[code]}."),
        Feature(f"{NAMES[code]}_area_mean", "µm²", f"Mean area of the {PIECES[code]}."),
        Feature(f"{NAMES[code]}_area_{middle}", "µm²", f"{middle.capitalize()} area of the {PIECES[code]}."),
    ]


def solid_pieces(code: int, others: tuple[int, int]) -> Block:
    def each(anatomy: Anatomy) -> tuple[Pieces, Pieces, list[np.ndarray]]:
        pieces = sizeable(anatomy, code)
        hulls = hulls_of(pieces)
        held = count_codes(anatomy.codes, hulls.runs, hulls.offsets)
        return pieces, hulls, [pieces.areas / hulls.areas, *(held[:, other] / pieces.areas for other in others)]

    def values(anatomy: Anatomy) -> list[float]:
        pieces, _, ratios = each(anatomy)
        areas = pieces.areas * AREA
        return [
            *(summary(np.mean, one) for one in ratios),
            areas.sum(),
            summary(np.mean, areas),
            summary(np.median, areas),
        ]

    def draw(anatomy: Anatomy, i: int, tolerance: float) -> np.ndarray:
        pieces, hulls, ratios = each(anatomy)
        if i in (1, 2):
            return hulls.painted(1, anatomy.mask.shape) * anatomy.parts[others[i - 1]]
        own = ratios[0] if i == 0 else pieces.areas * AREA
        return pieces.painted(1 if i == 3 else similar(own, values(anatomy)[i], tolerance), anatomy.mask.shape)

    features = [
        Feature(f"{NAMES[code]}_solidity", "", f"Mean area over convex area of the {PIECES[code]}: low when branched."),
        *(
            Feature(
                f"{NAMES[code]}_holds_{NAMES[other]}",
                "",
                f"Area of {WORDS[other]} within the convex hull of one of the {PIECES[code]}, over its own area, "
                "on average.",
            )
            for other in others
        ),
    ]
    return Block(features + _size_features(code, "median"), values, draw)


@kernel
def _rings(runs: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The outline pixels, as runs of one, of each mask after two 3 x 3 dilations."""
    boxes = rle.extents(runs, offsets)[0]
    rings, starts = np.empty((64, 3), np.int32), np.zeros_like(offsets)
    n = 0
    for k in range(len(boxes)):
        top, left = boxes[k, 0] - 3, boxes[k, 1] - 3
        grown = np.zeros((boxes[k, 2] + 3 - top, boxes[k, 3] + 3 - left), np.uint8)
        for i in range(offsets[k], offsets[k + 1]):
            for y in range(runs[i, 0] - 2 - top, runs[i, 0] + 3 - top):
                for x in range(runs[i, 1] - 2 - left, runs[i, 2] + 2 - left):
                    grown[y, x] = 1
        for y in range(1, len(grown) - 1):
            for x in range(1, grown.shape[1] - 1):
                if grown[y, x] > grown[y - 1, x] & grown[y + 1, x] & grown[y, x - 1] & grown[y, x + 1]:
                    rings = rle.appended(rings, n, top + y, left + x, left + x + 1)
                    n += 1
        starts[k + 1] = n
    return rings[:n], starts


def _nuclear_rings(anatomy: Anatomy) -> Pieces:
    return Pieces.from_runs(*_rings(*anatomy.pieces[NUCLEI][:2]))


def _nuclear_values(anatomy: Anatomy) -> list[float]:
    rings, pixels = _nuclear_rings(anatomy), anatomy.pieces[NUCLEI].areas
    held = count_codes(anatomy.codes, rings.runs, rings.offsets)
    means = [held[:, PAS] / rings.areas, held[:, LUMEN] / rings.areas, rings.areas * MPP]
    mode = summary(lambda areas: int(np.bincount(areas).argmax()), pixels)
    return [
        *(summary(np.mean, one) for one in means),
        pixels.sum() * AREA,
        summary(np.mean, pixels) * AREA,
        mode * AREA,
    ]


def _draw_nuclear(anatomy: Anatomy, i: int, tolerance: float) -> np.ndarray:
    nuclei, rings, shape = anatomy.pieces[NUCLEI], _nuclear_rings(anatomy), anatomy.mask.shape
    if i < 2:
        return rings.painted(1, shape) * anatomy.parts[(PAS, LUMEN)[i]]
    own = rings.areas * MPP if i == 2 else nuclei.areas * AREA
    return nuclei.painted(1 if i == 3 else similar(own, _nuclear_values(anatomy)[i], tolerance), shape)


NUCLEAR_PIECES = Block(
    [
        Feature("nuclei_ring_in_pas", "", "Share of the ring around a nucleus that is PAS-positive, on average."),
        Feature("nuclei_ring_in_lumen", "", "Share of the ring around a nucleus that is luminal, on average."),
        Feature("nuclei_ring_length", "µm", "Mean length of the ring 0.5 µm outside a nucleus."),
        *_size_features(NUCLEI, "modal"),
    ],
    _nuclear_values,
    _draw_nuclear,
)

_DISTANCES = {
    "centre": "distance to the structure's centre",
    "border_mean": "mean distance to the structure's border",
    "border_max": "greatest distance to the structure's border",
    "border_min": "least distance to the structure's border",
    "others_mean": "mean distance to all of them, itself included",
    "others_max": "distance to the farthest other",
    "others_min": "distance to the nearest other",
}


def _distances(anatomy: Anatomy, code: int) -> np.ndarray:
    """A row for each of `_DISTANCES`, and a column for each piece."""
    points, parts = anatomy.pieces[code].centroids, [np.empty((len(_DISTANCES), 0))]
    for start in range(0, len(points), DISTANCES_AT_ONCE):
        own = points[start : start + DISTANCES_AT_ONCE]
        centre = np.hypot(*(own - anatomy.centre).T)
        border, others = (scipy.spatial.distance.cdist(own, to) for to in (anatomy.border, points))
        apart = [np.full(1, np.nan)] * 3
        if len(points) > 1:
            apart = [others.mean(1), others.max(1), np.partition(others, 1)[:, 1]]
        parts.append(np.array([centre, border.mean(1), border.max(1), border.min(1), *apart]))
    return np.hstack(parts) * MPP


def places(code: int) -> Block:
    def draw(anatomy: Anatomy, i: int, tolerance: float) -> np.ndarray:
        own = _distances(anatomy, code)[i]
        return anatomy.pieces[code].painted(similar(own, summary(np.mean, own), tolerance), anatomy.mask.shape)

    features = [
        Feature(f"{NAMES[code]}_distance_{name}", "µm", f"Average over the {PIECES[code]} of the {words}.")
        for name, words in _DISTANCES.items()
    ]
    return Block(features, lambda anatomy: [summary(np.mean, row) for row in _distances(anatomy, code)], draw)


_COUNTED = (PAS, LUMEN, NUCLEI)
COUNTS = Block(
    [
        Feature("whole_area_total", "µm²", "Area of the structure."),
        *(Feature(f"{NAMES[code]}_count", "", f"Number of {PIECES[code]}.") for code in _COUNTED),
    ],
    lambda anatomy: [anatomy.body.areas[0] * AREA, *(len(sizeable(anatomy, code).areas) for code in _COUNTED)],
    lambda anatomy, i, _: sizeable(anatomy, _COUNTED[i - 1]).painted(1, anatomy.mask.shape) if i else anatomy.mask,
)


def _boundary_values(anatomy: Anatomy) -> list[float]:
    body = anatomy.body
    area, convex_area = body.areas[0] * AREA, hulls_of(body).areas[0] * AREA
    major, minor = rle.axis_lengths(body.runs, body.offsets, MPP, MPP)[0]
    return [
        area,
        convex_area,
        anatomy.perimeter,
        area / convex_area,
        np.sqrt(max(1 - (minor / major) ** 2, 0)) if major else np.nan,
    ]


def _draw_boundary(anatomy: Anatomy, i: int, _tolerance: float) -> np.ndarray:
    body, hull = anatomy.mask, hulls_of(anatomy.body).painted(1, anatomy.mask.shape) > 0
    return (body, hull, rim(body, 3), hull & ~body, body)[i]


BOUNDARY = Block(
    [
        Feature("boundary_area", "µm²", "Area inside the structure's boundary."),
        Feature("boundary_convex_area", "µm²", "Area inside a band stretched around the structure."),
        Feature("boundary_perimeter", "µm", "Length of the boundary."),
        Feature("boundary_solidity", "", "Area over convex area."),
        Feature("boundary_eccentricity", "", "0 for a round structure, near 1 for a long one."),
    ],
    _boundary_values,
    _draw_boundary,
)
