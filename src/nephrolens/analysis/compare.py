"""Which read-outs and features differ between groups. The findings rest on subjects, never on objects."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from nephrolens.analysis import paper_rule
from nephrolens.analysis.animals import CELL, Animals, animals_of
from nephrolens.analysis.confounding import Confounding
from nephrolens.analysis.dataset import ALL, Dataset, matching
from nephrolens.analysis.design import TREND, Contrast, Design
from nephrolens.analysis.doubts import doubts_about_subjects
from nephrolens.analysis.findings import finished
from nephrolens.analysis.subject_tests import Model
from nephrolens.analysis.summaries import Spread, spread_of
from nephrolens.core.errors import InputError
from nephrolens.features.readouts import READOUT, READOUTS
from nephrolens.settings import as_names


@dataclass(frozen=True, eq=False)
class Comparison:
    """The `results`, the primary ones first, and what they were made from.

    Attributes
    ----------
    named, first_named
        What the user says that the study is about; and what they said before its first results were shown.
    per_subject
        The tests of the paper's rule.
    confounders, doubts
        Warnings: how the groups' slides differ, and where an id may stand for several animals or kidneys.
    """

    data: Dataset
    design: Design
    animals: Animals
    named: list[str]
    first_named: list[str]
    results: pd.DataFrame
    per_subject: pd.DataFrame
    confounders: list[str]
    doubts: list[str]

    @property
    def groups(self) -> list[str]:
        return self.design.groups

    @property
    def control(self) -> str:
        return self.groups[0]

    @property
    def paired(self) -> bool:
        return bool(self.design.within)

    @property
    def readouts(self) -> pd.DataFrame:
        """Their rows of the results: the named ones first, and then as a report lists them."""
        rows = self.in_design_order(self.results[self.results["class"] == READOUT])
        keys = pd.DataFrame({"minor": ~rows["primary"], "place": rows["feature"].map(list(READOUTS).index)})
        return rows.loc[keys.sort_values(list(keys), kind="stable").index]

    def in_design_order(self, rows: pd.DataFrame) -> pd.DataFrame:
        contrasts = [(one.term, one.group) for one in self.design.contrasts()]
        terms = rows.get("term", [contrasts[0][0]] * len(rows))
        return rows.iloc[
            np.argsort([contrasts.index(key) for key in zip(terms, rows["group"], strict=True)], kind="stable")
        ]


def compare_groups(data: Dataset, design: Design, primary: Any = None) -> Comparison:
    """Test each contrast of a design in every read-out, and in every feature of every class."""
    animals = animals_of(data, [*design.factors, *design.covariates])
    named = _named(data, animals, primary)
    readouts = [name for name in animals.readouts if name in (*data.readouts, *named)]
    strata = {
        (stain, READOUT): animals.readouts[[name for name in readouts if animals.stains[name] == stain]]
        for stain in dict.fromkeys(animals.stains[name] for name in readouts)
    }
    for (stain, name), own in animals.means.groupby(level=["stain", "class"], sort=False) if data.features else ():
        strata[str(stain), str(name)] = own.droplevel(["stain", "class"])
    has_rule = design.within and not design.is_factorial and data.features
    spread = spread_of(data, [*CELL, "subject"]) if has_rule and len(data.rows) else None
    parts, per_subject, notes, models, confounders = [], [], {}, {}, []  # type: ignore[var-annotated]
    for number, contrast in enumerate(design.contrasts()):
        doubts = _confounders(data, design, contrast)
        confounders += [one.sentence for own in doubts.values() for one in own if one.sentence]
        for (stain, name), means in strata.items():
            model = design.model(contrast, means, stain)
            result = _described(model.tested(means.abs().max()), design, contrast, means, model)
            if name == READOUT:
                models.setdefault(number, []).append(model)
                result["basis"] = result.index.map(animals.basis)
            if design.within and (lone := _without_partner(design, contrast, means, model)):
                sentence = f"Left out of {_in_words(contrast)}, for want of a partner: {', '.join(lone)}"
                notes.setdefault(sentence, []).append(
                    ", ".join(one for one in (name, stain) if one != ALL) or "all objects"
                )
            if spread and contrast.levels and (each := _paper(spread, (stain, name), contrast)) is not None:
                result = result.assign(**paper_rule.verdict(each[1]))
                index = pd.MultiIndex.from_product(
                    [[stain], [name], [contrast.group], each[0], data.features], names=[*CELL, "subject", "feature"]
                )
                per_subject.append(pd.DataFrame({key: values.ravel() for key, values in each[1].items()}, index))
            result["confounded"] = [any(_explains(one, own) for one in doubts.get(stain, ())) for own in result.index]
            about = {"class": name, "term": contrast.term, "group": contrast.group, "control": contrast.control}
            parts.append(result.assign(contrast=number, stain=stain, **about))
    if not any((part["n_control"] * part["n_group"]).any() for part in parts):
        raise InputError(f"{_why_nothing(data, design)}, so there is nothing to compare.")
    results = finished(pd.concat(parts).rename_axis("feature").reset_index(), named, models)
    said = [f"{sentence} ({'; '.join(where)})." for sentence, where in notes.items()]
    return Comparison(
        replace(data, exclusions=data.exclusions + animals.withheld + said + _untested(results)),
        design,
        animals,
        named,
        named,
        results if design.is_factorial else results.drop(columns="term"),
        pd.concat(per_subject).reset_index() if per_subject else pd.DataFrame(),
        list(dict.fromkeys(confounders)),
        doubts_about_subjects(data, design.within, design.covariates),
    )


def _named(data: Dataset, animals: Animals, primary: Any) -> list[str]:
    measured, named = [*animals.readouts, *data.features], []
    with_values = {*animals.readouts, *animals.means.columns[animals.means.notna().any()]}
    for word in as_names(primary):
        meant = matching([*READOUTS, *data.features], [word], "The primary read-out or feature")
        if with_values.isdisjoint(meant):
            classes = READOUTS[meant[0]].rests_on if meant[0] in READOUTS else ()
            needs = "".join(f"{name} outlines (--classes), " for name in classes)
            raise InputError(
                f"The study is said to be about {word}, which has no values here: it needs {needs}a fitting stain and "
                f"the default features. Or name one of {', '.join(measured[:25])} (--primary)."
            )
        named += [name for name in meant if name in measured]
    return list(dict.fromkeys(named))


def _why_nothing(data: Dataset, design: Design) -> str:
    if data.rows["stain"].nunique() > 1:
        return "Different stains are never pooled, and no stain has both groups"
    return "No subject has objects in both groups" if design.within else "No class has objects in both groups"


def _in_words(contrast: Contrast) -> str:
    return f"{contrast.group} against {contrast.control}" if contrast.levels else f"the {TREND}"


def _explains(confounding: Confounding, name: str) -> bool:
    if name in READOUTS:
        return READOUTS[name].reads_stain and confounding.explains_calibrated
    return confounding.explains(name)


def _confounders(data: Dataset, design: Design, contrast: Contrast) -> dict[str, list[Confounding]]:
    """For each stain, how the slides on the two sides of a contrast differ."""
    if contrast.levels:
        weights = design.weights(contrast)
        names = [" and ".join(weights.index[side]) for side in (weights < 0, weights > 0)]
        names = [contrast.control, contrast.group] if contrast.levels.count(None) else names
        sides, pairs = np.sign(weights).map({-1: names[0], 1: names[1]}), [names]
    else:
        sides, pairs = pd.Series(design.stages, design.stages), [[design.stages[0], one] for one in design.stages[1:]]
    rows, everyone = (
        one.assign(group=one["group"].map(sides)).dropna(subset="group") for one in (data.rows, data.everyone)
    )
    of_stains = {
        str(stain): replace(data, rows=rows[rows["stain"] == stain], everyone=own)
        for stain, own in everyone.groupby("stain", sort=False)
    }
    return {stain: [Confounding.between(own, *pair) for pair in pairs] for stain, own in of_stains.items()}


def _entering(design: Design, means: pd.DataFrame, model: Model) -> pd.DataFrame:
    """The values that a model rests on."""
    if not design.within:
        return means.loc[model.values.index]
    known = model.values.notna().reindex(means.index.get_level_values("subject"), fill_value=False)
    return means.where(known.to_numpy())


def _described(
    result: pd.DataFrame, design: Design, contrast: Contrast, means: pd.DataFrame, model: Model
) -> pd.DataFrame:
    """With the mean, SD and number of subjects on each side. A factor's level is the mean of its groups' means."""
    values = _entering(design, means, model)
    groups = values.index.get_level_values("group")
    if not contrast.levels:
        count = model.values.count()
        return result.assign(mean_control=values[groups == design.stages[0]].mean(), n_control=count, n_group=count)
    weights = design.weights(contrast)
    for side, names in (("control", weights.index[weights < 0]), ("group", weights.index[weights > 0])):
        own = values[groups.isin(names)]
        result[f"n_{side}"] = (own.notna().groupby("subject").any() if design.within else own.notna()).sum()
        if not design.is_factorial:
            result[f"mean_{side}"], result[f"sd_{side}"] = own.mean(), own.std()
        elif None in contrast.levels:
            result[f"mean_{side}"] = own.groupby("group").mean().reindex(names).mean(skipna=False)
    if not design.is_factorial:
        result["effect"] = result["effect"].fillna(result["mean_group"] - result["mean_control"])
    return result


def _without_partner(design: Design, contrast: Contrast, means: pd.DataFrame, model: Model) -> list[str]:
    groups = design.weights(contrast).loc[lambda weights: weights != 0].index if contrast.levels else design.stages
    own = means[means.index.get_level_values("group").isin(groups)].dropna(how="all")
    return sorted(set(own.index.get_level_values("subject")) - set(model.values.index))


def _paper(
    spread: Spread, stratum: tuple[str, str], contrast: Contrast
) -> tuple[list[str], dict[str, np.ndarray]] | None:
    cells, control, group = spread.count.index, contrast.control, contrast.group
    subjects = [cell[-1] for cell in cells if cell[:3] == (*stratum, control) and (*stratum, group, cell[-1]) in cells]
    before, after = ([(*stratum, one, subject) for subject in subjects] for one in (control, group))
    return (subjects, paper_rule.per_subject(spread, before, after)) if subjects else None


def _untested(results: pd.DataFrame) -> list[str]:
    sentences = []
    for note, rows in results[results["note"] != ""].groupby("note"):
        names = list(rows["title"].unique())
        sentences.append(f"{len(rows):,} comparisons were not tested ({note}), such as {'; '.join(names[:3])}.")
    return sentences
