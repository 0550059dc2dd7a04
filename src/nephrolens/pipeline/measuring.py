"""A slide's objects, ready to be measured, and their table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from nephrolens._utils.memory import release_after
from nephrolens.core.classes import KNOWN_CLASSES
from nephrolens.core.errors import InputError
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures, within
from nephrolens.features.family import Family, Nuclei, Protocol
from nephrolens.features.table import LEADING_COLUMNS, Speed, identify, measure_objects
from nephrolens.pipeline.reuse import EarlierRows
from nephrolens.stains.model import StainModel


def check_outlined(structures: Structures) -> None:
    if not structures.areas.any():
        raise InputError("The labels are empty, so there is nothing to measure: draw, import or segment some objects.")


def in_table_order(objects: pd.DataFrame) -> np.ndarray:
    """The positions of some rows, by class and then by label."""
    codes, present = objects["class"].array.factorize()
    names = [*KNOWN_CLASSES, *sorted(set(present) - set(KNOWN_CLASSES))]
    return np.lexsort((objects["label"].to_numpy(), np.array([names.index(name) for name in present])[codes]))


def chosen_objects(structures: Structures, areas: Sequence[Structures], classes: Sequence[str]) -> np.ndarray:
    """The positions, in the table's order, of those with their centroids in all `areas`, of some `classes` or all."""
    order = in_table_order(structures.objects)
    is_chosen = structures.is_class(*classes) if classes else np.ones(len(structures), bool)
    is_chosen = np.logical_and.reduce([is_chosen, *(within(structures, one) for one in areas)])
    return order[is_chosen[order]]


@dataclass(frozen=True)
class Measurement:
    """A slide and its structures, interstitium included, checked and ready to be measured.

    `slide`, `structures` and `regions` are at the pixel size of the measurement. `outlined` are the same structures on
    the original pixels, and `stain` is calibrated on those. `row_key` changes with all that a row depends on besides
    its object. The rows that an `earlier` table has are taken from there.
    """

    slide: Slide
    structures: Structures
    regions: Structures | None
    chosen: np.ndarray
    families: list[Family]
    protocol: Protocol
    find_nuclei: Callable[[np.ndarray], Nuclei | None]
    speed: Speed
    outlined: Structures
    stain: StainModel | None
    row_key: Callable[[], str]
    earlier: EarlierRows | None = None

    @cached_property
    def nuclei(self) -> Nuclei | None:
        """Found late, when the copy of the structures without interstitium, which may take 500 MB, has been let go."""
        release_after(pixels := self.structures.bounds(self.chosen).area)
        found = self.find_nuclei(self.chosen[self.earlier.rows[self.chosen] < 0] if self.earlier else self.chosen)
        release_after(pixels)
        return found

    def parts(self) -> Iterator[pd.DataFrame]:
        """The table, in as few parts as memory allows."""
        return (part.reset_index(drop=True) for part in self.parts_by_position())

    def parts_by_position(self) -> Iterator[pd.DataFrame]:
        about = identify(self.slide, self.structures, self.regions)
        if attributes := self.structures.attributes:
            about = about.join(self.structures.objects[attributes]).fillna({"reviewed": 0})
        cut = len(LEADING_COLUMNS)
        leading, *trailing = (about.iloc[:, :cut], about.iloc[:, cut:]) if about.shape[1] > cut else (about,)
        fill_known = self.earlier.fill if self.earlier else None
        for values in measure_objects(
            self.slide, self.structures, self.chosen, self.families, self.protocol, self.nuclei, self.speed, fill_known
        ):
            yield pd.concat([leading.take(values.index), values, *(one.take(values.index) for one in trailing)], axis=1)

    def check_objects(self) -> None:
        """A study takes a slide without objects as a count of zero. For one slide it is a mistake."""
        if not len(self.chosen):
            raise InputError(
                "No object has its centre in the chosen region, outside what is excluded: choose a larger one."
            )

    def table(self) -> pd.DataFrame:
        parts = list(self.parts())
        return parts[0] if len(parts) == 1 else pd.concat(parts, ignore_index=True)
