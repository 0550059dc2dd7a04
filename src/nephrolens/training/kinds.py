"""What a lesson takes each pixel of a tile for, and how much each kind counts."""

import cv2
import numpy as np

from nephrolens.core.classes import are_nested
from nephrolens.training.examples import cores
from nephrolens.training.lessons import PIXELS_ACROSS, Tile

RIM = 3  # pixels around an outline that are surely not more of it
REACH = 0.6 * PIXELS_ACROSS  # pixels around a stroke that may be more of its object
INSIDE, RIMS, BACKGROUND, MISTAKES, GUESSED, GUESSED_RIMS, DOUBTFUL = range(7)
# The share of a lesson that each kind makes.
SHARES = np.array([0.3, 0.15, 0.4, 0.15, 0.15, 0.075, 0])
SURVEY_SHARES = np.array([0.5, 0.15, 0.35, 0, 0, 0, 0])  # it leans towards finding
EDGE_SHARES = np.array([0.5, 0.5, 0, 0, 0, 0, 0])
# How much of each share is read from the tiles as they are, from changed views, and after the survey.
FROM_TILES, FROM_VIEWS, FROM_SURVEY = SHARES * np.array(
    [[0.3, 0.3, 0.8, 0, 0, 0, 0], [0.7, 0.7, 0.2, 0, 0, 0, 0], [0, 0, 0, 1, 1, 1, 0]]
)


class Marks:
    """For one class on one tile: each pixel's kind, whether it is an object's core, and the outline in or near it."""

    def __init__(self, tile: Tile, name: str, is_scribbled: bool) -> None:
        labels = tile.labels[name]
        inside, away = labels > 0, _distance_from(labels)
        if is_scribbled:
            # A stroke in a tuft lies in its glomerulus too, and one in a glomerulus may cross its tuft.
            others = np.any([own for other, own in tile.labels.items() if not are_nested(name, other)], axis=0)
            kinds = np.select([inside, tile.background | others, away < REACH], [INSIDE, RIMS, DOUBTFUL], BACKGROUND)
        else:
            kinds = np.select([inside, tile.background | (away <= RIM)], [INSIDE, RIMS], BACKGROUND)
        grown = cv2.dilate(labels.astype(np.float32), None, iterations=2 * RIM).astype(np.int32)
        self.tile, self.kinds = tile, np.where(tile.usable, kinds, DOUBTFUL).astype(np.uint8)
        self.nearest, self.is_scribbled = np.where(inside, labels, grown), is_scribbled
        self.cores = inside if is_scribbled else _cores(labels)

    def doubt(self, is_likely: np.ndarray) -> None:
        """Leave out the background that is likely an object, unless everything there is outlined."""
        self.kinds[(self.kinds == BACKGROUND) & is_likely & ~self.tile.complete] = DOUBTFUL

    def reconsider(self, finds: np.ndarray, is_alike: np.ndarray) -> None:
        """Leave out the finds that are like the outlines, and stress the others as background."""
        alike = (is_alike[finds] & ~self.tile.complete).view(np.uint8)
        self.doubt(cv2.dilate(alike, None, iterations=RIM).view(bool))
        self.kinds[(self.kinds == BACKGROUND) & (finds > 0)] = MISTAKES

    def guess(self, finds: np.ndarray, is_sure: np.ndarray) -> None:
        """Teach the sure finds that touch nothing known. Just where their edges run is left open."""
        is_known = np.isin(self.kinds, [INSIDE, RIMS]) | self.tile.complete | (self.nearest > 0)
        is_sure = is_sure & ~np.isin(np.arange(len(is_sure)), finds[is_known])
        guesses, is_open = finds * is_sure[finds], self.tile.usable & ~is_known
        away = _distance_from(guesses)
        self.kinds[is_open & cv2.erode((guesses > 0).view(np.uint8), None).view(bool)] = GUESSED
        if not self.is_scribbled:  # what is found from strokes ends too soon
            self.kinds[is_open & (finds == 0) & (away > 1) & (away <= RIM + 1)] = GUESSED_RIMS
        self.cores |= _cores(guesses)


def _distance_from(labels: np.ndarray) -> np.ndarray:
    return cv2.distanceTransform((labels == 0).view(np.uint8), cv2.DIST_L2, 3)


def _cores(labels: np.ndarray) -> np.ndarray:
    return cores((np.unique(labels, return_inverse=True)[1] + 1) * (labels > 0))
