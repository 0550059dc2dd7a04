"""How much of a slide is positive. One pass counts pixels and cells by level, so any threshold then takes no time."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Self

import cv2
import numpy as np
import pandas as pd

from nephrolens.core.classes import ARTEFACT, SEARCHED
from nephrolens.core.regions import describing, excluded
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures, within
from nephrolens.core.tiling import Box, map_tiles
from nephrolens.segmentation import cells
from nephrolens.segmentation.coverage import blocks_over
from nephrolens.segmentation.tissue import find_tissue
from nephrolens.segmentation.watershed_nuclei import disc
from nephrolens.stains.calibrating import densities
from nephrolens.stains.declaration import BLANK
from nephrolens.stains.model import StainModel, level_of
from nephrolens.stains.shading import evenly_lit

TISSUE, OUTLINED_TISSUE = "tissue", "outlined_tissue"
MPP, BLOCK, CELL_UM = 0.7, 1536, 4.0
LARGE_LUMEN_UM = 50
LEAST_CHROMA = 0.08  # in density, or of a pale cell's density; a shadow has less
ADVENTITIA_UM, ADVENTITIA_RADII = (25, 120), 0.75
BAND = 0.2  # of optical density, for weak and for moderate
BANDS = ("weak", "moderate", "strong")
GLOMERULAR = ("glomerulus", "tuft")
SUMMARISED = ("area_mm2", "positive_fraction", "cells", "positive_cells", "h_score")


def _by_level() -> np.ndarray:
    return np.zeros(256, np.int64)


@dataclass
class Tally:
    """Of one region: its pixels and cells by level, the cells of its whole glomeruli, and pixels of two more kinds."""

    pixels: np.ndarray = field(default_factory=_by_level)
    cells: np.ndarray = field(default_factory=_by_level)
    glomerular_cells: np.ndarray = field(default_factory=_by_level)
    stained: int = 0
    spoilt: int = 0

    def add(self, other: Self) -> None:
        for name, value in vars(other).items():
            setattr(self, name, getattr(self, name) + value)

    @property
    def artefact_share(self) -> float:
        return self.spoilt / max(self.spoilt + self.pixels.sum(), 1)


@dataclass(frozen=True)
class Survey:
    """The tallies of a slide, the side of their pixels, and the number of whole glomeruli and tufts."""

    stain: StainModel
    mpp: float
    tallies: dict[str, Tally]
    glomeruli: dict[str, int]
    has_arteries: bool

    def at(self, threshold: float | None) -> Self:
        return replace(self, stain=replace(self.stain, threshold=threshold))

    def table(self) -> pd.DataFrame:
        """A row for each region. What is undefined is NaN."""
        with np.errstate(invalid="ignore", divide="ignore"):
            table = pd.DataFrame([self._row(name, tally) for name, tally in self.tallies.items()])
        return table.replace(np.inf, np.nan)

    def _row(self, name: str, tally: Tally) -> dict[str, object]:
        least, pixels = self.stain.least_level, np.float64(tally.pixels.sum())
        edges = [least, least + level_of(BAND), least + 2 * level_of(BAND), 256]
        counts = tally.cells * (1.0 if self.mpp <= cells.COARSEST_MPP else np.nan)
        marked = counts * (1.0 if self.stain.stain.marker.marks_cells else np.nan)
        area_bands, cell_bands = (
            np.array([one[low:high].sum() + 0 * one[0] for low, high in pairwise(edges)])
            for one in (tally.pixels, marked)
        )
        area, glomeruli = pixels * self.mpp**2 / 1e6, np.float64(self.glomeruli.get(name, np.nan))
        return {
            "region": name,
            "area_mm2": area,
            "positive_fraction": area_bands.sum() / pixels,
            "cells": counts.sum(),
            "positive_cells": cell_bands.sum(),
            "positive_cells_per_mm2": cell_bands.sum() / area,
            "glomeruli": glomeruli,
            "positive_cells_per_glomerulus": (tally.glomerular_cells[least:].sum() + 0 * marked[0]) / glomeruli,
            **{f"{band}_cells": count for band, count in zip(BANDS, cell_bands, strict=True)},
            "h_score": 100 * cell_bands @ [1, 2, 3] / counts.sum(),
            "positive_area_mm2": area_bands.sum() * self.mpp**2 / 1e6,
            "positive_fraction_of_stained": area_bands.sum() / np.float64(tally.stained),
            **{f"{band}_fraction": count / pixels for band, count in zip(BANDS, area_bands, strict=True)},
            "artefact_share": tally.artefact_share,
        }

    def summary(self) -> dict[str, float]:
        """The main figures, as the columns of a slide's row in a study."""
        table, columns = self.table().set_index("region"), {}
        for region, row in table.iterrows():
            for name, value in row[list(SUMMARISED)].dropna().items():
                columns[f"{'quantified_mm2' if name == 'area_mm2' else name}_{region}"] = float(value)
        if len(counted := table.dropna(subset="positive_cells_per_glomerulus")):
            first = counted.loc[next(name for name in GLOMERULAR if name in counted.index)]
            columns["whole_glomeruli"] = float(first["glomeruli"])
            columns["positive_cells_per_glomerulus"] = float(first["positive_cells_per_glomerulus"])
        return columns


@dataclass(frozen=True)
class Field:
    """Part of a slide: each pixel's level, which pixels are stained and which are tissue, and the cells."""

    levels: np.ndarray
    is_stained: np.ndarray
    is_tissue: np.ndarray
    points: np.ndarray
    cell_levels: np.ndarray


class Surveyor:
    """Reads a slide at the pixel size at which it is quantified, in boxes of those pixels."""

    def __init__(self, slide: Slide, stain: StainModel, structures: Structures, regions: Structures | None) -> None:
        self.stain, self.working = stain, evenly_lit(slide).binned(MPP)
        self.step = round(self.working.mpp / slide.mpp)
        self.cell = 2 * max(round(CELL_UM / 2 / self.working.mpp), 1) if self.working.mpp < CELL_UM else 1
        self.margin = self.cell * round(LARGE_LUMEN_UM / self.working.mpp / self.cell + 3)
        self.tissue, self.left_out = find_tissue(slide), excluded(regions)
        self.sources = [one for one in (describing(regions), structures) if one]
        arteries = [one.of_class("artery") for one in self.sources if stain.stain.shows_fibrosis]
        self.cuffs = _with_adventitia(Structures.concat(arteries), slide.mpp) if any(arteries) else None

    def cover(self, objects: Structures, box: Box, chosen: np.ndarray | None = None) -> np.ndarray:
        values = np.broadcast_to(True, len(objects)) if chosen is None else chosen
        return objects.render(box, values, self.step, np.uint8).view(bool)

    def field(self, box: Box) -> Field:
        window = box.grown(self.margin).clipped(Box.of(self.working.shape))
        rgb, inner = self.working.read(window), box.within(window)
        levels, roles = self.stain.levels_and_roles(rgb)
        is_stained = roles != BLANK
        is_tissue = self._tissue(rgb, is_stained, window)
        points, cell_levels = np.empty((0, 2), int), np.empty(0, np.uint8)
        if self.working.mpp <= cells.COARSEST_MPP and min(window.shape) > 8 and is_tissue.any():
            points, cell_levels = cells.find_cells(rgb, self.stain, self.working.mpp)
            points = points + window[:2] - box[:2]
        is_inside = ((points >= 0) & (points < box.shape)).all(axis=1)
        return Field(levels[inner], is_stained[inner], is_tissue[inner], points[is_inside], cell_levels[is_inside])

    def _tissue(self, rgb: np.ndarray, is_stained: np.ndarray, window: Box) -> np.ndarray:
        """What has texture or colour, less every empty space that a large disc fits into."""
        size = [-(-side // self.cell) for side in window.shape[::-1]]

        def coarse(image: np.ndarray) -> np.ndarray:
            rows, cols = (-side % self.cell for side in window.shape)
            whole = cv2.copyMakeBorder(image, 0, rows, 0, cols, cv2.BORDER_REPLICATE) if rows or cols else image
            return cv2.resize(whole, size, interpolation=cv2.INTER_AREA)

        def fine(mask: np.ndarray) -> np.ndarray:
            large = cv2.resize(mask.view(np.uint8), None, fx=self.cell, fy=self.cell, interpolation=cv2.INTER_NEAREST)
            return large[: window.shape[0], : window.shape[1]].view(bool)

        red, green, blue = np.moveaxis(densities(coarse(rgb), np.array(self.stain.own.white)), 2, 0)
        chroma = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
        is_empty = coarse(is_stained.view(np.uint8) * np.uint8(255)) < 64
        is_coloured = ~is_empty & (chroma > np.minimum(LEAST_CHROMA * (red + green + blue), LEAST_CHROMA))
        radius = LARGE_LUMEN_UM / 2 / self.working.mpp / self.cell
        lumina = cv2.dilate(cv2.erode(is_empty.view(np.uint8), disc(radius)), disc(radius + 2))
        patches = cv2.morphologyEx(is_coloured.view(np.uint8), cv2.MORPH_OPEN, disc(1))  # without dust
        smooth = cv2.morphologyEx(patches, cv2.MORPH_CLOSE, disc(radius))
        return (self.cover(self.tissue, window) | fine(smooth)) & (is_stained | ~fine(lumina))

    def counted(self, box: Box) -> np.ndarray:
        """Which pixels are neither excluded, nor an artefact, nor around an artery."""
        return ~np.any(
            [np.zeros(box.shape, bool), *(self.cover(one, box) for one in (self.left_out, self.cuffs) if one)], axis=0
        )


def _with_adventitia(arteries: Structures, mpp: float) -> Structures:
    return arteries.grown(np.clip(ADVENTITIA_RADII * np.sqrt(arteries.areas / np.pi) * mpp, *ADVENTITIA_UM), mpp)


def _uncut(glomerular: Structures, left_out: Structures | None, areas: Sequence[Structures]) -> Structures:
    """The whole glomeruli and tufts in all `areas`. The lobes of one tuft share a `unit`, and are cut together."""
    own = glomerular.assign(unit=pd.Series(glomerular.parents()).fillna(pd.Series(-glomerular.labels)))
    own = own.without(left_out, mark=True) if left_out else own
    counts = np.logical_and.reduce([~own.touches_border, *(within(own, area) for area in areas)])
    return own.take(
        own.objects.assign(counts=counts).groupby(["class", "unit"])["counts"].transform("all").to_numpy(bool)
    )


def survey(
    slide: Slide,
    stain: StainModel,
    structures: Structures,
    regions: Structures | None = None,
    areas: Sequence[Structures] = (),
    workers: int | None = None,
) -> Survey:
    """Tally the tissue, each region and each class of structure, as far as they lie in all `areas`."""
    surveyor = Surveyor(slide, stain, structures, regions)
    unlisted = {"nucleus", SEARCHED, *(("artery", "lumen") if stain.stain.shows_fibrosis else ())}
    members: dict[str, list[tuple[Structures, np.ndarray]]] = {TISSUE: []}
    for source in surveyor.sources:
        for name in (one for one in source.classes if one not in unlisted):
            members.setdefault(OUTLINED_TISSUE if name == TISSUE else name, []).append((source, source.is_class(name)))
    glomerular = Structures.concat([one.of_class(*GLOMERULAR) for one in surveyor.sources or [structures]])
    uncut = _uncut(glomerular.numbered(), surveyor.left_out, areas)
    whole = {name: uncut.of_class(name) for name in GLOMERULAR if name in members}

    def tally(block: Box) -> dict[str, Tally]:
        seen, tallies = surveyor.field(block), {}
        base = np.logical_and.reduce([seen.is_tissue, *(surveyor.cover(area, block) for area in areas)])
        spoilt = None
        if left_out := surveyor.left_out:
            spoilt = base & surveyor.cover(left_out, block, left_out.is_class(ARTEFACT))
            base &= ~surveyor.cover(left_out, block)
        away = base & ~surveyor.cover(surveyor.cuffs, block) if surveyor.cuffs else base
        levels, where = np.ascontiguousarray(seen.levels), tuple(seen.points.T)
        for name, parts in members.items():
            mask, inside = base if name in GLOMERULAR else away, None
            if parts:
                inside = np.logical_or.reduce([surveyor.cover(source, block, chosen) for source, chosen in parts])
                mask = mask & inside
            tallies[name] = own = Tally(
                cv2.calcHist([levels], [0], mask.view(np.uint8), [256], [0, 256]).ravel().astype(np.int64),
                np.bincount(seen.cell_levels[mask[where]], minlength=256),
                stained=int(np.count_nonzero(mask & seen.is_stained)),
                spoilt=0 if spoilt is None else int(np.count_nonzero(spoilt if inside is None else spoilt & inside)),
            )
            if whole.get(name):
                own.glomerular_cells = np.bincount(
                    seen.cell_levels[surveyor.cover(whole[name], block)[where]], minlength=256
                )
        return tallies

    size = BLOCK // surveyor.cell * surveyor.cell
    blocks = blocks_over(slide, surveyor.working, size, surveyor.margin, areas[0] if areas else None)
    totals = {name: Tally() for name in members}
    for tallies in map_tiles(tally, blocks, "Quantifying", workers):
        for name, own_tally in tallies.items():
            totals[name].add(own_tally)
    counts = {name: own.objects["unit"].nunique() for name, own in whole.items()}
    return Survey(stain, surveyor.working.mpp, totals, counts, bool(surveyor.cuffs))
