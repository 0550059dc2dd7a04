"""Cells as points, for counting: the round spots of nuclear dye, each with its level of marker."""

import cv2
import numpy as np

from nephrolens.core.blobs import roundness
from nephrolens.segmentation.watershed_nuclei import disc
from nephrolens.stains.model import StainModel

MPP, COARSEST_MPP = 1.0, 1.45  # a nucleus spans so few pixels that any other grid would change the counts
SIGMA_UM, APART_UM = 2.1, 3.2
LEAST_ROUNDNESS = 0.075  # of the contrast of the slide's nuclei
LEAST_MARKED = 0.04  # roundness, in DAB
OPAQUE = 0.5  # the amount of DAB from which it hides the haematoxylin
ROUND = 0.07  # roundness over amount
FAINTEST = 12  # level
RIM_UM, PALER, LIKE_RIM = 8, 0.6, 0.5  # from a nucleus; of its rim's level; and of a spot's
CELL_UM, RAY_UM, RAYS = (2, 3, 4, 5, 6), (3, 4.5, 6, 7.5), 16
FADED, MOST_GROUND = 0.15, 0.4  # of a marked spot's level


def find_cells(rgb: np.ndarray, stain: StainModel, mpp: float) -> tuple[np.ndarray, np.ndarray]:
    """The (row, column) of each cell, and its level: that of its nucleus, or of most of what surrounds it.

    DAB may hide a nucleus, so a spot of it is a cell too, unless it is only the grain of a larger stained patch,
    or part of the rim around a nucleus.
    """
    zoom = mpp / MPP
    rgb = cv2.resize(rgb, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_LINEAR if zoom < 1 else cv2.INTER_CUBIC)
    points, levels = _cells(rgb, stain)
    return ((points + 0.5) / zoom).astype(int), levels


def _cells(rgb: np.ndarray, stain: StainModel) -> tuple[np.ndarray, np.ndarray]:
    own = stain.own
    nuclear, least = stain.amount(rgb, stain.deep_weights(own)), np.float32(LEAST_ROUNDNESS * own.contrast)
    if not stain.stain.marker.marks_cells:
        points = _peaks(roundness(np.maximum(nuclear, 0), SIGMA_UM / MPP) / least)
        return points, np.zeros(len(points), np.uint8)
    first, second = (stain.amount(rgb, weights) for weights in own.unmixing(stain.stain).T)
    score = roundness(np.maximum(nuclear - np.maximum(second - OPAQUE, 0), 0), SIGMA_UM / MPP) / least
    sharp, both = stain.levels_and_roles(rgb)[0], first + second
    marker = cv2.GaussianBlur(sharp, (3, 3), 0)
    spots = roundness(both, SIGMA_UM / MPP)
    marked = _peaks(spots / np.float32(max(LEAST_MARKED, float(least))))
    amounts, shapes = marker[*marked.T], spots[*marked.T] / cv2.blur(both, (3, 3))[*marked.T].clip(0.01)
    marked = marked[(amounts > FAINTEST) & (shapes > ROUND)]
    marked = marked[_stand_alone(marker, marked)]
    marked = marked[_rims(sharp, marker, _peaks(score))[*marked.T] <= LIKE_RIM * marker[*marked.T]]
    score[*marked.T] = 1e3 + spots[*marked.T]  # above any spot of haematoxylin in the same nucleus
    points = _peaks(score)
    return points, np.maximum(marker[*points.T], _around(sharp, points))


def _around(sharp: np.ndarray, nuclei: np.ndarray) -> np.ndarray:
    """The level that two thirds of the rays from each nucleus meet, in a thin membrane as in wide cytoplasm."""
    return np.sort(np.max([_ring(sharp, nuclei, radius / MPP) for radius in CELL_UM], axis=0))[:, RAYS // 3]


def _rims(sharp: np.ndarray, marker: np.ndarray, nuclei: np.ndarray) -> np.ndarray:
    """Near each nucleus that is paler than what surrounds it, the level of that. A spot there is of the same cell."""
    around, rims = _around(sharp, nuclei), np.zeros_like(marker)
    rims[*nuclei.T] = around * (marker[*nuclei.T] < PALER * around)
    return cv2.dilate(rims, disc(RIM_UM / MPP))


def _peaks(score: np.ndarray) -> np.ndarray:
    """Those above 1. Neighbours of exactly one height are one peak."""
    side = 2 * round(APART_UM / MPP) + 1
    is_peak = (score >= cv2.dilate(score, np.ones((side, side), np.uint8))) & (score > 1)
    points = np.column_stack(np.divmod(np.flatnonzero(is_peak), score.shape[1]))
    padded, (rows, cols) = np.pad(is_peak, 1), points.T + 1
    before = [padded[rows + down, cols + across] for down, across in ((0, -1), (-1, -1), (-1, 0), (-1, 1))]
    return points[~np.any(before, axis=0)]


def _stand_alone(marker: np.ndarray, spots: np.ndarray) -> np.ndarray:
    """Whether most rays from a spot fade to one pale ground. They do between crowded nuclei, but not in cytoplasm."""
    palest = np.sort(np.min([_ring(marker, spots, radius / MPP) for radius in RAY_UM], axis=0))
    own, ground, lasting = marker[*spots.T], palest[:, RAYS // 4], palest[:, -RAYS // 4]
    return (ground < MOST_GROUND * own) & (lasting - ground < FADED * own)


def _ring(image: np.ndarray, points: np.ndarray, radius: float) -> np.ndarray:
    """The values on a circle around each point."""
    turn = np.linspace(0, 2 * np.pi, RAYS, endpoint=False)
    ring, reach = np.rint(radius * np.column_stack([np.sin(turn), np.cos(turn)])).astype(int), int(radius) + 1
    padded = cv2.copyMakeBorder(image, reach, reach, reach, reach, cv2.BORDER_REPLICATE)
    strides = padded.shape[1], 1
    return padded.take(((points + reach) @ strides)[:, None] + ring @ strides)
