"""What a read-out declares."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from nephrolens.features.readouts.evidence import Evidence

type Compute = Callable[[Evidence], pd.Series | None]


@dataclass(frozen=True)
class Readout:
    """A number for an animal, as papers report it. Either function gives `None` where its inputs weren't measured.

    Attributes
    ----------
    name, title, unit, meaning
        Its column; its name in a figure; its unit, empty for a ratio; and a sentence that can go into the methods.
    of_class
        The objects that show it, in a map and in a typical picture.
    place
        Its position in a report: below 100 for glomeruli, 200 for tubules, 300 for the interstitium, and so on.
    of_objects
        A value for each row of the table, which is its map.
    of_animals
        A value for each animal, from a pooling method of `Evidence`. By default, the mean of `of_objects`.
    outlines
        The classes whose outlines it rests on. By default, `of_class`.
    reads_stain
        Whether darker or paler staining could change it.
    reads_detail
        Whether it reads matrix or lumina within objects, which large pixels blur.
    any_stain
        Whether slides of different stains may be pooled, as for a person's scores.
    pooled_over
        The tissue or zone, if a study knows it only as one figure for all of that on each slide.
    basis
        A sentence on what it rests on in this study, where that can differ.
    """

    name: str
    title: str
    unit: str
    meaning: str
    of_class: str
    place: int
    of_objects: Compute | None = None
    of_animals: Compute | None = None
    outlines: tuple[str, ...] | None = None
    reads_stain: bool = False
    reads_detail: bool = False
    any_stain: bool = False
    pooled_over: str | None = None
    basis: Callable[[Evidence], str] | None = None

    @property
    def label(self) -> str:
        return f"{self.title} ({self.unit})" if self.unit else self.title

    @property
    def rests_on(self) -> tuple[str, ...]:
        return (self.of_class,) if self.outlines is None else self.outlines

    def values(self, evidence: Evidence) -> pd.Series | None:
        if self.of_animals:
            return self.of_animals(evidence)
        assert self.of_objects
        return evidence.mean(self.of_class, self.of_objects(evidence))
