"""A study's design: its groups, who is paired with whom, the covariates, and the contrasts that are tested."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any

import numpy as np
import pandas as pd

from nephrolens._utils.words import FEW, listed
from nephrolens.analysis.covariates import covariate_tables
from nephrolens.analysis.dataset import ALL, Dataset
from nephrolens.analysis.doubts import check_not_inborn
from nephrolens.analysis.labels import MAX_GROUPS, OF_OBJECTS, labels_of
from nephrolens.analysis.subject_tests import Model
from nephrolens.core.errors import InputError, check_choice
from nephrolens.settings import as_names
from nephrolens.settings.choices import DESIGNS

TREND = "trend over stages"


class DesignUnclear(InputError):
    """Subject ids recur across groups, and nobody has said whether they are the same animals."""


@dataclass(frozen=True)
class Contrast:
    """`levels` has, for each factor, the level that is set against its reference, or `None` to average over all.

    A trend has none.
    """

    term: str
    group: str
    control: str
    levels: tuple[str | None, ...] = ()


@dataclass(frozen=True, eq=False)
class Design:
    """What is compared with what.

    Attributes
    ----------
    factors
        The levels in each column that parts the groups, the reference first.
    cells
        The level of each factor under each group's name, the control first.
    within
        The factors of which one subject has several levels.
    adjust
        For each stain, the `covariates` of its slides as numbers, for each group and subject.
    """

    factors: dict[str, list[str]]
    cells: pd.DataFrame
    within: list[str]
    stages: list[str]
    covariates: list[str]
    adjust: dict[str, pd.DataFrame]

    @property
    def groups(self) -> list[str]:
        return list(self.cells.index)

    @property
    def is_factorial(self) -> bool:
        return len(self.factors) > 1

    def contrasts(self) -> list[Contrast]:
        found = []
        choices = product(*([*levels[1:], None] for levels in self.factors.values()))
        for levels in sorted(choices, key=lambda levels: (-levels.count(None), levels[0] is None))[1:]:
            named = [
                (name, level, own[0]) for (name, own), level in zip(self.factors.items(), levels, strict=True) if level
            ]
            term, group, control = (":".join(part) for part in zip(*named, strict=True))
            found.append(Contrast(term, group, control, levels))
        return found + [Contrast(next(iter(self.factors)), TREND, self.groups[0])] * bool(self.stages)

    def weights(self, contrast: Contrast, factors: Sequence[str] | None = None) -> pd.Series:
        """Each group's weight in a contrast, or in the part of it that is due to some factors."""
        weights = pd.Series(1.0, self.cells.index)
        for (name, own), level in zip(self.factors.items(), contrast.levels, strict=True):
            if factors is None or name in factors:
                weights *= self.cells[name].map({level: 1, own[0]: -1}).fillna(0) if level else 1 / len(own)
        return weights

    def model(self, contrast: Contrast, means: pd.DataFrame, stain: str) -> Model:
        """`means` has a row for each group and subject."""
        model = (self._of_levels if contrast.levels else self._of_trend)(contrast, means, self.adjust[stain])
        everyone = np.full(len(model.design), True)
        if (
            len(model.design) > model.design.shape[1]
            and model.contrast_among(everyone) is None
            and replace(model, design=model.design[:, : model.structural]).contrast_among(everyone) is not None
        ):
            raise InputError("A covariate follows the groups so closely that it can't be adjusted for: leave it out.")
        return model

    def _of_levels(self, contrast: Contrast, means: pd.DataFrame, covariates: pd.DataFrame) -> Model:
        means = means[
            self.weights(contrast, self.within if self.is_factorial else None)[_groups_of(means)].to_numpy() != 0
        ]
        cells, covariates = self.cells.loc[_groups_of(means)].set_axis(means.index), covariates.loc[means.index]
        levels = dict(zip(self.factors, contrast.levels, strict=True))
        if not self.within and not self.is_factorial:
            x = (cells.iloc[:, 0] == contrast.group).to_numpy(float)
            return Model(means, np.column_stack([x, np.ones(len(x)), _centred(covariates)]), 2, not self.covariates)
        if self.within:  # each subject gives one number: its own difference, or its own mean
            weights = self.weights(contrast, self.within)[_groups_of(means)].to_numpy()
            needed = prod(2 if levels[name] else len(self.factors[name]) for name in self.within)
            means, combined = (
                one.mul(weights, axis=0).groupby("subject", sort=False).sum(min_count=needed)
                for one in (means, covariates)
            )
            means = means.dropna(how="all")
            cells = cells.groupby("subject").first().loc[means.index]
            is_difference = any(levels[name] for name in self.within)
            covariates = (
                _of_differences(covariates, combined.loc[means.index]) if is_difference else combined.loc[means.index]
            )
        else:
            is_difference = False
        between = [name for name in self.factors if name not in self.within]
        columns = {  # in this coding, a coefficient is a difference from the reference, averaged over the other factor
            own: prod(
                (
                    (cells[name] == level).to_numpy() - 1 / len(self.factors[name])
                    for name, level in zip(between, own, strict=True)
                    if level
                ),
                start=np.ones(len(cells)),
            )
            for own in product(*([None, *self.factors[name][1:]] for name in between))
        }
        tested = columns.pop(tuple(levels[name] for name in between))
        adjust = covariates if is_difference else _centred(covariates)
        return Model(means, np.column_stack([tested, *columns.values(), adjust]), len(columns) + 1)

    def _of_trend(self, _contrast: Contrast, means: pd.DataFrame, covariates: pd.DataFrame) -> Model:
        means = means[_groups_of(means).isin(self.stages)]
        stage = pd.Series([self.stages.index(name) for name in _groups_of(means)], means.index, float)
        covariates = covariates.loc[means.index]
        if not self.within:
            return Model(means, np.column_stack([stage, np.ones(len(stage)), _centred(covariates)]), 2)
        slopes = _slopes(means, stage).dropna(how="all")
        adjust = _of_differences(covariates, _slopes(covariates, stage).loc[slopes.index])
        return Model(slopes, np.column_stack([np.ones(len(slopes)), adjust]), 1)


def _groups_of(means: pd.DataFrame) -> pd.Index:
    return means.index.get_level_values("group")


def _slopes(values: pd.DataFrame, stage: pd.Series) -> pd.DataFrame:
    x = values.notna().mul(stage, axis=0).where(values.notna())
    x -= x.groupby("subject").transform("mean")
    return (x * values).groupby("subject").sum(min_count=2) / (x**2).groupby("subject").sum()


def _centred(values: pd.DataFrame) -> pd.DataFrame:
    return (values - values.mean()) * (values.max() > values.min())


def _of_differences(covariates: pd.DataFrame, differences: pd.DataFrame) -> pd.DataFrame:
    """Each subject's own change in a covariate. One that never changes can still bear on the size of the effect."""
    by_subject = covariates.groupby("subject")
    is_fixed = (by_subject.max() - by_subject.min()).max() <= 1e-9 * covariates.abs().max()
    fixed = _centred(by_subject.first().loc[differences.index])
    return pd.concat([differences.loc[:, ~is_fixed], fixed.loc[:, is_fixed]], axis=1)


def group_named(name: str, groups: Sequence[str]) -> str:
    for group in sorted(groups, key=str(name).__ne__):
        if group.casefold() == str(name).strip().casefold():
            return group
    raise InputError(f"There is no group called '{name}': the groups are {', '.join(groups)}.")


def _with_groups(data: Dataset, labels: pd.Series, what: str) -> Dataset:
    unlabelled = data.everyone["subject"][labels.isna()].unique()
    whose = f", of {listed(unlabelled, FEW)}" * (0 < len(unlabelled) < data.everyone["subject"].nunique())
    data = replace(data, everyone=data.everyone.assign(group=labels).dropna(subset="group"))
    return data.labelled("group", labels[data.rows.index], what + whose)


def _check_count(groups: Sequence[str], by: str, fewest: int = 2) -> None:
    if not fewest <= len(groups) <= MAX_GROUPS:
        raise InputError(
            f"Column '{by}' has {len(groups)} different values ({', '.join(groups[:6])}): "
            f"a comparison needs 2 to {MAX_GROUPS} groups."
        )


def grouped(data: Dataset, by: str, cutoff: float | None = None, merge: str | None = None, fewest: int = 2) -> Dataset:
    """The rows with their `group`."""
    data = _with_groups(data, labels_of(data.of_everyone(by), cutoff, merge), by)
    _check_count(list(data.rows["group"].unique()), by, fewest)
    return data


def as_in_sheet(data: Dataset, factors: Sequence[str] = ()) -> Dataset:
    """The rows with whatever `group` the sheet gave them, in some `factors` or in that column. Nothing is compared."""
    names = factors or ["group"] * ("group" in data.table)
    labels = [labels_of(data.of_everyone(name)).fillna(f"no {name}") for name in names]
    first, *others = labels or [pd.Series(ALL, data.everyone.index)]
    return _with_groups(data, first.str.cat(others, ", ") if others else first, "group")


def _levels_in(data: Dataset, by: str) -> pd.Series:
    """A blank is a slip, unless the column describes objects and not animals."""
    labels, subjects = labels_of(data.of_everyone(by)), data.everyone["subject"]
    if labels.isna().any() and by not in OF_OBJECTS and (by == "group" or labels.groupby(subjects).nunique().max() < 2):
        lacking = subjects[labels.isna()].unique()
        raise InputError(
            f"Subject {listed(lacking, FEW)} has no {by} in one or more rows: fill it in, or delete those rows."
        )
    _check_count(list(labels.dropna().unique()), by)
    return labels


def design_of(
    data: Dataset, by: Sequence[str], control: Any, design: str | None, covariates: Sequence[str], order: Any
) -> tuple[Dataset, Design]:
    """The rows with their `group`, which with two factors is a combination of their levels, and the design."""
    if len(by) > 2 or len(set(by)) < len(by):
        raise InputError("A comparison takes one factor, or two different ones: adjust for others (--covariates).")
    references = as_names(control) if len(by) > 1 or isinstance(control, list | tuple) else [control]
    if len(references) != len(by):
        raise InputError(f"Name a control for each of {' and '.join(by)}, in that order, as in --control wt,sham.")
    labels = pd.DataFrame({name: _levels_in(data, name) for name in by})
    present = {name: list(labels[name].dropna().unique()) for name in by}
    if order and len(by) > 1:
        raise InputError("A trend is tested over one factor: name only that (--by), or leave out the order.")
    stages = [group_named(name, present[by[0]]) for name in as_names(order)]
    if stages and len(set(stages)) < max(len(stages), 3):
        raise InputError("A trend needs three or more different stages in order, such as sham,day3,day7.")
    factors = {
        name: list(dict.fromkeys([group_named(reference, present[name]), *stages, *present[name]]))
        for name, reference in zip(by, references, strict=True)
    }
    cells = pd.DataFrame(list(product(*factors.values())), columns=list(by))
    cells.index = pd.Index([", ".join(row) for row in cells.to_numpy()])
    _check_count(list(cells.index), ",".join(by))
    data = _with_groups(data, labels[by[0]] + (", " + labels[by[1]] if len(by) > 1 else ""), " or ".join(by))
    if len(empty := cells.index.difference(data.everyone["group"].unique())):
        raise InputError(f"No subject is {empty[0]}, and two factors need every combination: compare by one column.")
    levels = labels.loc[data.everyone.index].groupby(data.everyone["subject"], sort=False).nunique()
    within = _paired_in(levels > 1, design)
    check_not_inborn(factors, within, levels.index)
    return data, Design(factors, cells, within, stages, list(covariates), covariate_tables(data, covariates))


def _paired_in(varies: pd.DataFrame, design: str | None) -> list[str]:
    recurring = list(varies.index[varies.any(axis=1)])
    if not design and recurring:
        raise DesignUnclear(
            f"Subjects {', '.join(recurring[:4])} occur in more than one group: if they are the same animals choose "
            "--design paired, and if each group is numbered by itself, --design unpaired."
        )
    if not design or check_choice("design", design, DESIGNS) != "paired":
        return []
    if not recurring:
        raise InputError(
            "No subject occurs in two groups, so nothing can be paired: give partners one subject id, "
            "or choose --design unpaired."
        )
    return list(varies.columns[varies.any()])
