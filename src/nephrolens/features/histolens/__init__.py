"""The 334 features of HistoLens, in the order of its catalogue."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from nephrolens.features.family import Batch, Family
from nephrolens.features.histolens import graph, pieces, pixels
from nephrolens.features.histolens.anatomy import FRAME, Anatomy, anatomy_of
from nephrolens.segmentation.subcompartments import LUMEN, NUCLEI, PAS

PREFIX = "histolens_"
BLOCKS = [
    pieces.solid_pieces(LUMEN, (PAS, NUCLEI)),
    pixels.texture(LUMEN),
    pieces.solid_pieces(PAS, (LUMEN, NUCLEI)),
    pixels.texture(PAS),
    pieces.NUCLEAR_PIECES,
    pixels.texture(NUCLEI),
    *map(pieces.places, (LUMEN, PAS, NUCLEI)),
    pieces.COUNTS,
    pixels.PAS_BANDS,
    pixels.thickness(PAS, 2, 40),
    pixels.thickness(LUMEN, 1, 60),
    pixels.thickness(NUCLEI, 1, 20),
    pixels.WHOLE_DEPTH,
    *map(pixels.colour, (PAS, LUMEN, NUCLEI)),
    *map(pixels.radial, (NUCLEI, LUMEN, PAS)),
    pixels.ANGULAR,
    *map(pixels.depth_quantiles, (NUCLEI, PAS, LUMEN)),
    graph.GRAPH,
    pieces.BOUNDARY,
]
FEATURES = [replace(feature, name=PREFIX + feature.name) for block in BLOCKS for feature in block.features]
_PLACES = {PREFIX + feature.name: (block, i) for block in BLOCKS for i, feature in enumerate(block.features)}


def describe(anatomy: Anatomy) -> np.ndarray:
    return np.concatenate([block.values(anatomy) for block in BLOCKS])


def _compute(batch: Batch) -> np.ndarray:
    table = np.full((len(batch.objects), len(FEATURES)), np.nan)
    for k, row in enumerate(table):
        if anatomy := anatomy_of(batch, k):
            row[:] = describe(anatomy)
    return table


def _draw(batch: Batch, names: Sequence[str], tolerance: float) -> Iterator[np.ndarray]:
    anatomy = anatomy_of(batch, 0)
    for block, i in map(_PLACES.__getitem__, names):
        yield block.draw(anatomy, i, tolerance)[FRAME:-FRAME, FRAME:-FRAME] if anatomy else np.zeros((1, 1))


FAMILY = Family("HistoLens", lambda _: FEATURES, _compute, _draw, reads="color")
