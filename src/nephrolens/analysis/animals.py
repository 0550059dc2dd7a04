"""Every animal of a study or a table, with its read-outs. One without objects is among them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from nephrolens._utils.words import listed
from nephrolens.analysis.dataset import ALL, FOUND_COLUMN, OBJECT_COUNT, OF_SHEET, SLIDE_COUNT, Dataset
from nephrolens.analysis.labels import labels_of
from nephrolens.analysis.summaries import subject_means
from nephrolens.analysis.unlike import DAB, antibody_of, stain_title
from nephrolens.core.classes import KNOWN_CLASSES
from nephrolens.features.readouts import READOUTS, Readout
from nephrolens.features.readouts.declared.glomeruli import density_in
from nephrolens.features.readouts.evidence import Evidence
from nephrolens.features.readouts.limits import Limit, limits_of, of_region
from nephrolens.settings import as_names

KEYS, CELL = ["group", "subject"], ["stain", "class", "group"]


@dataclass(frozen=True, eq=False)
class Animals:
    """Its tables have a row for each group and subject.

    Attributes
    ----------
    about
        What the sheet says of each, and its number of slides.
    readouts
        Each comes from the slides of one stain, which `stains` names, as stains are never pooled.
    by_stain
        The read-outs of each stain's slides.
    evidence
        What they were computed from, by stain.
    found
        The classes with outlines that a model found.
    withheld
        A sentence for each reason that slides have no part in some read-outs.
    means, counts
        For each stain, class, group and subject: the mean of every feature, and the number of objects behind it.
    """

    about: pd.DataFrame
    readouts: pd.DataFrame
    stains: dict[str, str]
    by_stain: dict[str, pd.DataFrame]
    evidence: dict[str, Evidence]
    found: list[str]
    withheld: list[str]
    means: pd.DataFrame
    counts: pd.Series

    def evidence_for(self, name: str) -> Evidence:
        return self.evidence[self.stains[name]]

    @property
    def is_of_several_stains(self) -> bool:
        return len(self.evidence.keys() - {ALL}) > 1

    @property
    def has_values(self) -> pd.Series:
        """For each, whether anything was measured: its only slide may have failed."""
        has_means = self.means.notna().any(axis=1).groupby(KEYS).any().reindex(self.about.index, fill_value=False)
        return has_means | self.readouts.notna().any(axis=1)

    def is_given(self, name: str) -> bool:
        return _is_given(READOUTS[name], self.evidence_for(name))

    def of_objects(self, name: str, stain: str | None = None) -> pd.Series | None:
        """A value for each row of the table, of which those of the read-out's class count."""
        readout, evidence = READOUTS[name], self.evidence[stain or self.stains[name]]
        return readout.of_objects(evidence) if readout.of_objects and not _is_given(readout, evidence) else None

    def maps(self, names: Sequence[str] = ()) -> pd.DataFrame:
        """Each counted row's value in some read-outs or all; or its animal's, where objects have none of their own."""
        maps: dict[str, list[pd.Series]] = {}
        for stain, own in self.by_stain.items():
            for name in own.columns.intersection(names or own.columns):
                rows, values = self.evidence[stain].of_class(READOUTS[name].of_class), self.of_objects(name, stain)
                each = (
                    own[name].iloc[rows["animal"]].set_axis(rows.index) if values is None else values.iloc[rows.index]
                )
                maps.setdefault(name, []).append(each)
        return pd.DataFrame({name: pd.concat(own) for name, own in maps.items()}, self.evidence[ALL].table.index)

    def basis(self, name: str, stain: str | None = None) -> str:
        """What a reader must know beside a read-out's value. Without a `stain`, it is that of `readouts`."""
        readout, own = READOUTS[name], stain or self.stains[name]
        evidence = self.evidence[own]
        sentences = [readout.basis(evidence) if readout.basis and not _is_given(readout, evidence) else ""]
        sentences += [f"On the {stain_title(own)} slides."] * (not stain and own != ALL and self.is_of_several_stains)
        if found := [one for one in readout.rests_on if one in self.found]:
            is_rough = not set(found) <= {"glomerulus", "tuft"}
            sentences.append("Rests on found outlines, which are rough." if is_rough else "Rests on found outlines.")
        return " ".join(filter(None, sentences))

    def table(self) -> pd.DataFrame:
        """All of it. The read-outs of the other stains, and the features, come behind the names of stain and class."""
        others = {
            f"{stain}_{name}": values
            for stain, own in self.by_stain.items()
            for name, values in own.items()
            if self.stains[str(name)] != stain
        }
        if "glomeruli_per_mm2" in self.stains:
            evidence = self.evidence_for("glomeruli_per_mm2")
            for name in evidence.slides.filter(regex="^glomeruli_per_mm2_"):
                others[name] = _by_animal(
                    density_in(evidence, name.removeprefix("glomeruli_per_mm2_")), self.about.index
                )
        found = {FOUND_COLUMN: ", ".join(self.found)} if self.found else {}
        parts = [self.about.assign(**found), self.readouts, pd.DataFrame(others, self.about.index), self._features()]
        table = pd.concat(parts, axis=1)
        table = table.loc[:, ~table.columns.duplicated()]
        return pd.concat([self.about.index.to_frame()[["subject", "group"]], table], axis=1).reset_index(drop=True)

    def _features(self) -> pd.DataFrame:
        if self.counts.empty:
            return pd.DataFrame(index=self.about.index)
        wide = pd.concat([self.counts, self.means], axis=1).unstack(["stain", "class"]).dropna(axis=1, how="all")
        wide = wide.reindex(self.about.index)
        for column in [column for column in wide.columns if column[0] == OBJECT_COUNT]:
            was_measured = np.isin(np.arange(len(wide)), self.evidence[column[1]].slides["animal"])
            wide[column] = wide[column].mask(was_measured & wide[column].isna(), 0)
        several = self.is_of_several_stains
        names = ["_".join([stain] * several + [name] * (name != ALL) + [own]) for own, stain, name in wide.columns]
        return wide.set_axis(names, axis=1)


def animals_of(data: Dataset, columns: Sequence[str] = ()) -> Animals:
    """`data` has its groups. `columns` are to be noted of each animal, besides those of a study's sheet."""
    everyone = data.everyone.assign(animal=data.everyone.groupby(KEYS, sort=False).ngroup())
    animals = everyone.drop_duplicates("animal").set_index("animal")[KEYS]
    index = pd.MultiIndex.from_frame(animals)
    slides = everyone.drop_duplicates(["slide", "animal"]).set_index("slide")[["animal", "stain"]]
    counts = slides.groupby("animal").size().to_numpy()
    if not slides.index.is_unique:  # the groups lie within slides
        slides = slides.head(0)
    if data.slides is not None:
        slides = slides.join(data.slides.drop(columns=slides.columns, errors="ignore"))
        slides = slides[slides["problem"].isna()]
    objects = everyone[data.lies_in_region(everyone.index)]
    areas, evidence, tables, region = data.areas(), {}, {}, data.region or data.measured_in
    for stain in dict.fromkeys([*slides["stain"], *objects["stain"].unique(), ALL]):
        own = [part if stain == ALL else part[part["stain"] == stain] for part in (objects, slides)]
        dye = DAB if antibody_of(stain) else stain
        evidence[stain] = Evidence(data.table, areas, own[0], own[1], animals, dye, region, data.folder)
    is_stained, limits = len(evidence) > 1, limits_of(data.slides)
    if data.region and data.slides is not None:
        outside = everyone["class"].head(len(data.table)).drop(objects.index).unique()
        limits.append(of_region(data.slides, data.region, outside))
    cut: dict[Limit, list[str]] = {}
    for stain, one in evidence.items():
        meant = [readout for readout in READOUTS.values() if not is_stained or readout.any_stain == (stain == ALL)]
        values = {}
        for readout in meant:
            allowed, met = _within_limits(readout, one, limits)
            values[readout.name] = _by_animal(allowed, index)
            for limit in met:
                cut.setdefault(limit, []).append(readout.name)
        tables[stain] = pd.DataFrame(values, index).dropna(axis=1, how="all")
    stains = {name: stain for name in READOUTS if (stain := _fullest_stain(tables, name))}
    readouts = pd.DataFrame({name: tables[stain][name] for name, stain in stains.items()}, index)
    about = _about(data, everyone, columns).set_axis(index).assign(**{SLIDE_COUNT: counts})
    sizes = data.rows.groupby([*CELL, "subject"], sort=False).size().rename(OBJECT_COUNT)
    withheld, means = [limit.in_words(names) for limit, names in cut.items()], subject_means(data, CELL)
    unused = [stain for stain, own in tables.items() if own.size and stain not in stains.values()]
    if untested := list(filter(None, map(antibody_of, unused))):
        withheld.append(
            f"Antibodies are never pooled, and the read-outs of {listed(untested)} are only listed in animals.csv: "
            "to test them, give each antibody a sheet or table of its own."
        )
    return Animals(about, readouts, stains, tables, evidence, _found_classes(data), withheld, means, sizes)


def _by_animal(values: pd.Series | None, index: pd.Index) -> pd.Series:
    return pd.Series(values, dtype=float).reindex(range(len(index))).set_axis(index)


def _is_given(readout: Readout, evidence: Evidence) -> bool:
    """Whether a table brings the read-out itself, as `animals.csv` does. In a study, that would be the sheet's."""
    return readout.name in evidence.table and evidence.folder is None


def _values(readout: Readout, evidence: Evidence) -> pd.Series | None:
    if not _is_given(readout, evidence):
        return readout.values(evidence)
    if not pd.api.types.is_numeric_dtype(evidence.table[readout.name]):
        return None
    rows = own if len(own := evidence.of_class(readout.of_class)) else evidence.objects
    return evidence.mean_among(rows, evidence.table[readout.name])


def _within_limits(readout: Readout, evidence: Evidence, limits: list[Limit]) -> tuple[pd.Series | None, list[Limit]]:
    """Its values from the slides that can give it, and the limits that keep others out, if it was measured at all."""
    values, met = _values(readout, evidence), [limit for limit in limits if limit.holds_for(readout, evidence)]
    if values is None or not met:
        return values, []
    return _values(readout, evidence.without([name for limit in met for name in limit.slides])), met


def _fullest_stain(tables: dict[str, pd.DataFrame], name: str) -> str | None:
    """The one with values in the most groups, and then in the most animals."""

    def fullness(stain: str) -> tuple[int, int, bool]:
        known = tables[stain][name].dropna().index
        return known.get_level_values("group").nunique(), len(known), stain == "pas"

    having = [stain for stain, own in tables.items() if name in own]
    return max(having, key=fullness) if len(having) > 1 else next(iter(having), None)


def _about(data: Dataset, everyone: pd.DataFrame, columns: Sequence[str]) -> pd.DataFrame:
    """Those of some columns that have one value for each animal."""
    about = {}
    for name in dict.fromkeys([*data.sheet_columns, *columns, *["batch"] * ("batch" in data.table)]):
        if name in ("subject", "slide", "stain", "section") or (name == "group" and (not columns or name in columns)):
            continue
        values = data.of_everyone(name)
        own = (values if pd.api.types.is_numeric_dtype(values) else labels_of(values)).groupby(everyone["animal"])
        if own.nunique().max() == 1:
            about[OF_SHEET + name if name in ("group", *READOUTS, SLIDE_COUNT, FOUND_COLUMN) else name] = own.first()
    return pd.DataFrame(about, range(everyone["animal"].max() + 1))


def _found_classes(data: Dataset) -> list[str]:
    table, rows = data.table, data.everyone[data.everyone.index < len(data.table)]
    is_found = table["confidence"].iloc[rows.index].notna() if {"confidence", "label"} <= set(table) else False
    if data.slides is not None:
        is_found |= rows["slide"].isin(data.slides.index[data.slides["is_found"]])
    found = set(rows["class"][pd.Series(is_found, rows.index)].unique())
    for names in table.get(FOUND_COLUMN, pd.Series()).dropna().unique():
        found |= set(as_names(names))
    return [name for name in KNOWN_CLASSES if name in found]
