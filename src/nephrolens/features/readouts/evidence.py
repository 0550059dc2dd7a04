"""What read-outs are computed from, and the ways of pooling it into one value for each animal."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from nephrolens.core.classes import CORTEX, MEDULLA, NO_ZONE, ZONE_COLUMN

OF_CORTEX = ("tubule", "interstitium")  # the medulla's differ so much that their share of a section would decide
AREAS_OF_SETS = {  # the columns that add up to an object's area, in the order in which they are trusted
    "morphology": "morphology_area",
    "radiomics": "shape2D_PixelSurface",
    "color": "color_.*_area",
    "histolens": "histolens_whole_area_total",  # resampled
}
_FLAGS = dict.fromkeys(("1", "true", "yes", "y"), 1.0) | dict.fromkeys(("0", "false", "no", "n"), 0.0)


def areas_in(table: pd.DataFrame) -> pd.Series:
    """Each object's area in µm², from whichever columns give it."""
    areas = pd.Series(np.nan, table.index)
    for columns in AREAS_OF_SETS.values():
        areas = areas.fillna(table.filter(regex=f"^{columns}$").sum(axis=1, min_count=1))
    return areas


def zones_in(table: pd.DataFrame) -> pd.Series:
    """Each object's region, or the zone that its region hides."""
    return table[ZONE_COLUMN].astype("str").fillna(table["region"]) if ZONE_COLUMN in table else table["region"]


def flags_in(table: pd.DataFrame, name: str) -> pd.Series | None:
    """A column of yes and no as 1 and 0, unless it holds anything else, such as grades or initials."""
    if name not in table:
        return None
    codes, distinct = pd.factorize(table[name])
    flags = [_FLAGS.get(str(one).casefold().removesuffix(".0")) for one in distinct]
    return None if None in flags else pd.Series(np.array([*flags, np.nan], float)[codes], table.index)


@dataclass(frozen=True, eq=False)
class Evidence:
    """The objects and slides of one stain. Pooling gives a Series under the animals' numbers, or `None`.

    Attributes
    ----------
    table, areas
        All objects, of any stain, and their areas in µm².
    objects
        For each row of `table` that is of this stain and region: `class`, `slide`, `animal`, and `weight`, which is 0
        for a cut object and above 1 for one that might have been cut.
    slides
        Under each slide's name, its `animal` and, in a study, its row of the summary. Slides without objects are among
        them. There are none where the groups lie within slides.
    animals
        The `group` and `subject` under each animal's number.
    region
        The region that the user chose, to compare or to measure. Without one, tubules and interstitium count in the
        cortex, where there is one.
    folder
        The study's.
    """

    table: pd.DataFrame
    areas: pd.Series
    objects: pd.DataFrame
    slides: pd.DataFrame
    animals: pd.DataFrame
    stain: str
    region: str | None = None
    folder: Path | None = None

    def without(self, slides: list[str]) -> Self:
        objects = self.objects[~self.objects["slide"].isin(slides)]
        return replace(self, objects=objects, slides=self.slides.drop(slides, errors="ignore"))

    def column(self, name: str) -> pd.Series | None:
        """A column of the table, as numbers."""
        return self.table[name].astype(float) if name in self.table else None

    def of_slides(self, name: str) -> pd.Series | None:
        """A column of the slides' summary, as numbers."""
        return self.slides[name].astype(float) if name in self.slides else None

    @cached_property
    def cortical(self) -> pd.DataFrame:
        """The `objects` of the chosen region, or else those of the cortex, on each slide that is parted into zones."""
        if self.region or "region" not in self.table:
            return self.objects
        codes, names = pd.factorize(zones_in(self.table).iloc[self.objects.index])
        regions, slides = np.append(names.str.casefold(), ""), self.objects["slide"]
        sections = self.slides.get("section", pd.Series()).dropna().astype(str).str.casefold()
        has_cortex = pd.Series((regions == CORTEX)[codes], slides.index).groupby(slides).transform("any")
        is_unnamed = np.isin(regions, ["", NO_ZONE, *sections])[codes]
        return self.objects[~((regions == MEDULLA)[codes] | (has_cortex & is_unnamed))]

    @cached_property
    def _by_class(self) -> dict[str, pd.DataFrame]:
        classes = {str(name): own for name, own in self.objects.groupby("class")}
        return classes | {
            name: own[own.index.isin(self.cortical.index)] for name, own in classes.items() if name in OF_CORTEX
        }

    def of_class(self, name: str) -> pd.DataFrame:
        """The `objects` of a class that count, cut ones among them."""
        return self._by_class.get(name, self.objects.head(0))

    def parents(self, name: str) -> pd.Series:
        """Those of a class's objects. Where labels repeat, a slide's name covers several images, and none is known."""
        own = self.of_class(name)
        given = self.table.reindex(columns=["parent", "label"]).iloc[own.index].set_axis(own.index)
        repeats = given.assign(slide=own["slide"]).duplicated(["slide", "label"]).groupby(own["slide"]).transform("any")
        return pd.to_numeric(given["parent"], errors="coerce").astype(float).mask(repeats)

    def inner(self, name: str, values: pd.Series) -> pd.Series:
        """For each object, the sum of `values` over the objects of a class that have it as their parent."""
        own = self.of_class(name).index
        if not len(own) or not {"parent", "label"} <= set(self.table):
            return pd.Series(np.nan, self.table.index)
        slides = self.objects["slide"]
        sums = values.iloc[own].groupby([slides[own], self.parents(name)]).sum(min_count=1)
        keys = pd.MultiIndex.from_arrays([slides, self.table["label"].iloc[slides.index].astype(float)])
        return pd.Series(sums.reindex(keys).to_numpy(), slides.index).reindex(self.table.index)

    def mean(self, name: str, values: pd.Series | None) -> pd.Series | None:
        """The mean over each animal's whole objects of a class, by their weights."""
        return None if values is None else self.mean_among(self.of_class(name), values)

    def mean_among(self, objects: pd.DataFrame, values: pd.Series) -> pd.Series | None:
        weights = objects["weight"]
        with np.errstate(invalid="ignore"):  # an infinite value of a cut object
            parts = values.to_numpy(float, na_value=np.nan)[objects.index] * weights.to_numpy()
        return _ratio(objects["animal"], pd.Series(parts), weights)

    def share(self, objects: pd.DataFrame, parts: pd.Series | None, wholes: pd.Series | None) -> pd.Series | None:
        """The sum of one column of the table over that of another, among some `objects`, cut ones included."""
        if parts is None or wholes is None:
            return None
        return _ratio(objects["animal"], parts.iloc[objects.index], wholes.iloc[objects.index])

    def pooled(self, parts: pd.Series | None, wholes: pd.Series | None) -> pd.Series | None:
        """The sum of one number over each animal's slides, over that of another. Both are under the slides' names."""
        if parts is None or wholes is None:
            return None
        return _ratio(self.slides["animal"], parts.reindex(self.slides.index), wholes.reindex(self.slides.index))


def _ratio(animals: pd.Series, parts: pd.Series, wholes: pd.Series) -> pd.Series | None:
    numbers, part, whole = (one.to_numpy(float, na_value=np.nan) for one in (animals, parts, wholes))
    known = np.isfinite(numbers) & np.isfinite(part) & np.isfinite(whole)
    part, whole = (np.bincount(numbers[known].astype(int), one[known]) for one in (part, whole))
    return pd.Series(part[having] / whole[having], having) if len(having := np.flatnonzero(whole > 0)) else None
