"""What a comparison answers first, as tables and as a figure: its read-outs, and whatever else was named."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from nephrolens._utils.words import FEW, listed
from nephrolens.analysis.compare import Comparison
from nephrolens.analysis.dataset import ALL
from nephrolens.analysis.design import TREND
from nephrolens.analysis.unlike import antibody_of
from nephrolens.cohort.study import Study
from nephrolens.features.names import label_of
from nephrolens.features.readouts import READOUT, READOUTS
from nephrolens.plots.gallery import Picture
from nephrolens.plots.panels import Dots, panel_figure
from nephrolens.reports import typical
from nephrolens.reports.page import Aside, Section, Strong, mean_and_sd, p_text, shown

MAX_FEATURES, MAX_PANELS_OF_FEATURES, MAX_REMARKS = 60, 12, 4
KEYS = ["stain", "class", "feature"]


@dataclass(frozen=True, eq=False)
class Answer:
    """One read-out, or one feature of a class: its `values` under group and subject, and its rows of the results."""

    name: str
    label: str
    values: pd.Series
    results: pd.DataFrame

    @property
    def is_readout(self) -> bool:
        return bool(self.results["class"].iloc[0] == READOUT)


def answer_of(comparison: Comparison, rows: pd.DataFrame) -> Answer:
    stain, kind, name = rows[KEYS].iloc[0]
    animals = comparison.animals
    if kind == READOUT:
        label = ", ".join(filter(None, [label_of(name), antibody_of(stain)]))
        return Answer(name, label, animals.readouts[name], rows)
    where = [one for one in (kind, stain if animals.is_of_several_stains else ALL) if one != ALL]
    values = animals.means[name].xs(stain, level="stain").xs(kind, level="class").reindex(animals.about.index)
    return Answer("_".join([*where, name]), ", ".join([label_of(name), *where]), values, rows)


def answers_of(comparison: Comparison) -> list[Answer]:
    """The named ones come first. A table without read-outs has its leading features in their place."""
    results, readouts = comparison.results, comparison.readouts
    features = results[(results["class"] != READOUT) & (results["n_control"] + results["n_group"] > 0)]
    features = features[features["primary"]] if comparison.named or len(readouts) else features
    features = features[features.groupby(KEYS, sort=False).ngroup() < MAX_FEATURES]
    rows = pd.concat([readouts, features]).sort_values("primary", ascending=False, kind="stable")
    return [answer_of(comparison, comparison.in_design_order(own)) for _, own in rows.groupby(KEYS, sort=False)]


def contrast_in_words(row: Any) -> str:
    if row["group"] == TREND:
        return "Trend, per stage"
    if "term" not in row:
        return f"{row['group']} − {row['control']}"
    if pd.isna(row["mean_control"]) and ":" in row["term"]:
        return f"{row['term'].replace(':', ' × ')} ({row['group']})"
    return f"{row['term']}: {row['group']} − {row['control']}"


def dots_of(comparison: Comparison, answer: Answer) -> Dots:
    tested = answer.results.dropna(subset="p_adjusted")
    texts = [p_text(p, "= ") for p in tested["p_adjusted"]]
    if comparison.design.is_factorial:
        is_plain = len(comparison.groups) == 4
        names = [row["term"].replace(":", " × ") if is_plain else row["group"] for _, row in tested.iterrows()]
        remarks = [f"{name[:24]}: p {text}" for name, text in zip(names, texts, strict=True)]
        return Dots(answer.label, answer.values, remarks=remarks * (len(remarks) <= 2 * MAX_REMARKS))
    above = dict(zip(tested["group"], texts, strict=True))
    return Dots(answer.label, answer.values, above, [f"trend: p {above.pop(TREND)}"] if TREND in above else [])


def plot_of_readout(comparison: Comparison, name: str) -> Figure:
    """A dot for each animal, which stands for its typical object."""
    readouts, index = comparison.readouts, comparison.animals.about.index
    dots = dots_of(comparison, answer_of(comparison, readouts[readouts["feature"] == name]))
    objects = typical.typical_objects(comparison.animals, name)
    dots = replace(dots, rows=objects.set_axis(index[objects.index]))
    return panel_figure([dots], comparison.groups, comparison.paired)


@dataclass(frozen=True, eq=False)
class Figures:
    """All the answers, and those for a paper, each with its legend."""

    whole: Figure
    whole_legend: str
    paper: Figure
    paper_legend: str


def figures_of(comparison: Comparison, answers: list[Answer], study: Study | None) -> Figures:
    """The paper's has what the study is about, and the other read-outs of those structures."""
    available = [one.name for one in answers if one.is_readout]
    pictures = {
        name: own
        for name in typical.illustrated(available, comparison.named)
        if study and (own := typical.typical_pictures(study, comparison.animals, name, comparison.groups))
    }
    features = [one for one in answers if not one.is_readout][:MAX_PANELS_OF_FEATURES]
    answers = [one for one in answers if one.is_readout or one in features]
    kinds = {READOUTS[name].place // 100 for name in comparison.named if name in READOUTS}
    chosen = [
        one
        for one in answers
        if not comparison.named or one.results["primary"].any() or READOUTS[one.name].place // 100 in kinds
    ]

    def drawn(own: list[Answer]) -> tuple[Figure, str]:
        panels = [dots_of(comparison, one) for one in own]
        figure = panel_figure(panels, comparison.groups, comparison.paired, list(pictures.values()))
        return figure, _legend(comparison, own, pictures)

    whole = drawn(answers)
    return Figures(*whole, *(whole if chosen == answers else drawn(chosen)))


def _dots_in_words(comparison: Comparison, answers: list[Answer]) -> str:
    """The numbers are those of the dots, which a subject without a value doesn't have."""
    known = pd.concat([one.values.notna() for one in answers], axis=1)
    sizes, of_subjects = known.groupby("group").sum(), known.groupby("subject").sum()
    counts = "; ".join(
        f"{group}: n = {' to '.join(map(str, sorted({own.min(), own.max()})))}"
        for group, own in sizes.loc[comparison.groups].iterrows()
    )
    has_lone = bool((of_subjects.replace(0, np.nan).nunique() > 1).any())
    pairs = f" Lines join one subject's values{'; one without a partner is drawn, but not tested' * has_lone}."
    return f"A dot is a subject ({counts}); bars are the mean ± SD.{pairs * comparison.paired}"


def _p_values_in_words(comparison: Comparison, answers: list[Answer]) -> str:
    design, tested = comparison.design, comparison.results.dropna(subset="p")
    drawn = pd.concat([one.results for one in answers]).dropna(subset="p")
    first = tested[tested["primary"]] if len(tested) > 1 else tested
    if drawn.empty:
        return ""
    how = "adjusted for multiple testing"
    if len(first) == 1:
        only = f"{first['title'].item()}, the one primary test"
        how = f"{how}, except that of {only}" if len(drawn) > 1 else f"not {how}"
    sentences = [
        f"P-values are {how}{f', and are against {comparison.control}' * (not design.is_factorial)}.",
        f"They are adjusted for {listed(design.covariates)}; dots and bars are not." * bool(design.covariates),
    ]
    return " ".join(filter(None, sentences))


def _legend(comparison: Comparison, answers: list[Answer], pictures: dict[str, list[Picture]]) -> str:
    found = [
        one
        for one in comparison.animals.found
        if any(one in READOUTS[own.name].rests_on for own in answers if own.is_readout)
    ]
    sentences = [
        "Read-outs by group." if all(one.is_readout for one in answers) else "Each subject's values by group.",
        *(
            f"({letter}) Typical in “{READOUTS[name].title}”; scale bars, {own[0].bar_text}."
            for letter, (name, own) in zip("AB", pictures.items(), strict=False)
        ),
        typical.RULE * bool(pictures),
        _dots_in_words(comparison, answers),
        _p_values_in_words(comparison, answers),
        "Only those of what was named count as findings."
        * any(not one.results["primary"].any() for one in answers)
        * bool(comparison.named),
        f"Outlines found by a model: {', '.join(found)}." * bool(found),
    ]
    return " ".join(filter(None, sentences))


def _remarks(answer: Answer, row: Any, is_first: bool) -> str:
    lacking = list(dict.fromkeys(answer.values.index[answer.values.isna()].get_level_values("subject")))
    remarks = [
        f"{row['note'][:1].upper()}{row['note'][1:]}." * (row["note"] not in ("", "no values")),
        "Confounded: staining or batch could explain it." * bool(row["confounded"] and np.isfinite(row["effect"])),
        row["basis"] * is_first,
        f"No value for {listed(lacking, FEW)}." * bool(lacking and is_first),
    ]
    return " ".join(filter(None, remarks))


def _means(comparison: Comparison, answers: Sequence[Answer]) -> pd.DataFrame:
    def cell(values: pd.Series, group: str) -> str:
        own = values.xs(group).dropna()
        return mean_and_sd(own.mean(), own.std(), len(own))

    rows = [[one.label, *(cell(one.values, group) for group in comparison.groups)] for one in answers]
    return pd.DataFrame(rows, columns=["Mean ± SD (n)", *comparison.groups])


def _tests(comparison: Comparison, answers: Sequence[Answer]) -> pd.DataFrame:
    is_single, rows = len(comparison.groups) == 2, []
    for answer in answers:
        for n, (_, row) in enumerate(answer.results.iterrows()):
            sides = [mean_and_sd(*row[[f"mean_{side}", f"sd_{side}", f"n_{side}"]]) for side in ("control", "group")]
            interval = f" ({shown(row['ci_low'])} to {shown(row['ci_high'])})" * bool(np.isfinite(row["ci_low"]))
            cells = [
                answer.label * (n == 0),
                *(sides if is_single else [contrast_in_words(row)]),
                (shown(row["effect"]) + interval).replace("-", "−").replace("e−", "e-"),
                f"{row['percent_change']:+.0f}%".replace("-", "−") if np.isfinite(row["percent_change"]) else "",
                p_text(row["p"]),
                p_text(row["p_adjusted"]),
            ]
            marked = [Strong(cell) if row["selected"] else cell for cell in cells]
            rows.append([*marked, shown(row["detectable"]), Aside(_remarks(answer, row, n == 0))])
    sides = comparison.groups if is_single else ["Contrast"]
    columns = ["", *sides, "Effect (95% interval)", "Change", "p", "Adjusted p", "Detectable", Aside("Remarks")]
    return pd.DataFrame(rows, columns=pd.Index(columns, object), dtype=object)  # a string dtype would lose the kinds


def power_in_words(comparison: Comparison) -> str:
    results = comparison.results
    sizes = results["detectable_in_sd"][results["primary"] | (not results["primary"].any())].dropna()
    if sizes.empty:
        return ""
    of_what = " of the subjects' own differences" * comparison.paired
    return (
        f"With these numbers of subjects and tests, the study had an 80% chance of finding a change of about "
        f"{sizes.median():.1f} SD{of_what}; “Detectable” gives that in each one's unit. Where nothing is "
        "significant, a smaller change is not ruled out."
    )


def section(comparison: Comparison, answers: list[Answer], figures: Figures) -> Section:
    named = [one for one in answers if one.results["primary"].any()] if comparison.named else answers
    others = [one for one in answers if one not in named]
    has_readouts = any(one.is_readout for one in answers)
    first = "What the study is about" if comparison.named else "Read-outs" if has_readouts else "The leading features"
    tables = {
        f"{first}. {'Mean ± SD (n). ' * (len(comparison.groups) == 2)}Bold: significant after adjustment.": _tests(
            comparison, named
        )
    }
    if others:
        tables["The other read-outs, adjusted among themselves. They are leads, not findings."] = _tests(
            comparison, others
        )
    if len(comparison.groups) > 2:
        tables["Each group."] = _means(comparison, answers)
    adjusted = f"Effects are adjusted for {', '.join(comparison.design.covariates)}; means and dots are not."
    paper = "figure.svg, .pdf and .tif hold " + (
        "this figure for a paper."
        if figures.paper is figures.whole
        else f"a shorter figure for a paper. Its legend: {figures.paper_legend}"
    )
    return Section(
        "Read-outs" if has_readouts else "Findings",
        list(filter(None, [power_in_words(comparison), adjusted * bool(comparison.design.covariates)])),
        tables=tables,
        figures={figures.whole_legend: figures.whole},
        notes=[paper, "prism.xlsx has the dots' values, with a sheet for each panel and a column for each group."],
    )
