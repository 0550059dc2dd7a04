"""A comparison's findings in plain words, and the figures that explore its features."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from nephrolens._utils.words import listed, number_of
from nephrolens.analysis import embedding
from nephrolens.analysis.compare import Comparison
from nephrolens.analysis.dataset import ALL, Dataset
from nephrolens.analysis.design import TREND
from nephrolens.analysis.step_down import ALPHA
from nephrolens.analysis.unlike import antibody_of, stain_title
from nephrolens.cohort.study import Study
from nephrolens.core.tiling import map_tiles
from nephrolens.features import radiomics
from nephrolens.features.names import label_of, title_of
from nephrolens.features.readouts import READOUT
from nephrolens.features.sets import meaning_of
from nephrolens.plots import comparison as overviews
from nephrolens.plots.objects import boxes, scatter
from nephrolens.reports.answers import contrast_in_words, plot_of_readout
from nephrolens.reports.examples import pictures_of
from nephrolens.reports.page import Section, p_text, shown

FINDINGS_IN_WORDS = 10
FINDINGS_PLOTTED, PLOTTED_AFTER_READOUTS = 4, 2
TYPICAL_QUANTILES = (0.35, 0.5, 0.65)
TABLE_ROWS = 25
BOXES = "Quartiles, 5th to 95th percentile, and a sample of the objects."


def objects_of(comparison: Comparison, finding: Any) -> Dataset:
    rows = comparison.data.rows
    return comparison.data.keeping((rows["class"] == finding["class"]) & (rows["stain"] == finding["stain"]))


def plot_of(comparison: Comparison, finding: Any) -> Figure:
    """The dots or the box plots behind one row of the results."""
    if finding["class"] == READOUT:
        return plot_of_readout(comparison, finding["feature"])
    own, name = objects_of(comparison, finding), finding["feature"]
    by = "subject" if comparison.paired else "group"
    return boxes(own.rows, own.values(name), comparison.groups, _compartment(finding), label_of(name), by)


def _compartment(finding: Any) -> str:
    return "all objects" if finding["class"] == ALL else finding["class"]


def _stain(comparison: Comparison, finding: Any) -> str:
    """A heading that tells one stain's finding from another's."""
    is_needed = comparison.animals.is_of_several_stains and finding["class"] != READOUT
    return f"{stain_title(finding['stain'])}: " * bool(is_needed or antibody_of(finding["stain"]))


def in_words(finding: Any) -> str:
    """One row of the results as a few sentences."""
    name, effect, unit = finding["feature"], finding["effect"], f" {finding['unit']}".rstrip()
    what = title_of(name) + f" ({finding['class']})" * (finding["class"] not in (READOUT, ALL))
    if np.isnan(effect):
        return f"{what} has no values to compare."
    percent = "" if np.isnan(finding["percent_change"]) else f" ({finding['percent_change']:+.0f}%)"
    size = f"by {shown(abs(effect))}{unit}{percent}"
    change = f"is {'higher' if effect > 0 else 'lower'} in {finding['group']} than in {finding['control']} {size}"
    if finding["group"] == TREND:
        change = f"{'rises' if effect > 0 else 'falls'} from stage to stage {size}"
    elif "term" in finding:
        change = f"has an effect of {shown(effect)}{unit}{percent} for {contrast_in_words(finding)}"
    sureness = finding["note"] or (
        f"95% interval of the difference {shown(finding['ci_low'])} to {shown(finding['ci_high'])}, "
        f"adjusted p {p_text(finding['p_adjusted'], '= ')}"
    )
    doubt = " A lead, as it was not named." if finding["p_adjusted"] <= ALPHA else " Not significant."
    doubts = doubt * (not finding["selected"] and not finding["note"])
    doubts += " Confounded: staining or batch could explain it." * bool(finding["confounded"])
    return " ".join(filter(None, [f"{what} {change}; {sureness}.{doubts}", meaning_of(name), finding["basis"]]))


def design_in_words(comparison: Comparison) -> str:
    design = comparison.design
    kind = f"{'Paired' if comparison.paired else 'Unpaired'}, against {comparison.control}"
    if design.is_factorial:
        kind = (
            f"Two factors, {listed(list(design.factors))}" + f", paired in {listed(design.within)}" * comparison.paired
        )
    return kind + f", adjusted for {listed(design.covariates)}" * bool(design.covariates) + "."


def _in_brief(comparison: Comparison, finding: Any) -> str:
    about = [finding["class"]] * (finding["class"] not in (READOUT, ALL))
    about += [contrast_in_words(finding)] * (len(comparison.groups) > 2)
    change = finding["percent_change"]
    about.append(
        f"{change:+.0f}%"
        if np.isfinite(change)
        else f"{'+' * bool(finding['effect'] > 0)}{shown(finding['effect'])} {finding['unit']}".strip()
    )
    about += ["confounded"] * bool(finding["confounded"]) + ["on rough outlines"] * ("rough" in finding["basis"])
    return f"{_stain(comparison, finding)}{finding['title']} ({', '.join(about)})"


def verdict(comparison: Comparison) -> str:
    results, counts = comparison.results, comparison.animals.has_values.groupby("group").sum()
    sizes = "; ".join(f"{counts[group]} in {group}" for group in comparison.groups)
    design = f"{design_in_words(comparison)} Subjects: {sizes}."
    if not (tested := results.dropna(subset="p")).size:
        return (
            "Nothing could be tested, so the differences are only described: "
            f"a test needs two or more subjects in each group, and values that vary. {design}"
        )
    primary, others, sentences = tested[tested["primary"]], tested[~tested["primary"]], []
    if len(primary) == 1:
        only = primary.iloc[0]
        sentences.append(
            f"{_in_brief(comparison, only)}: the difference is {'not ' * (not only['selected'])}significant, "
            f"p {p_text(only['p_adjusted'], '= ')}."
        )
    elif results["primary"].any():
        found = [_in_brief(comparison, row) for _, row in primary[primary["selected"]].iterrows()]
        what = (
            f"what the study is about ({listed([title_of(name) for name in comparison.named], 4)})"
            if comparison.named
            else "the read-outs"
        )
        sentences.append(
            f"For {what}, no test was possible: its remarks say why."
            if primary.empty
            else f"Of {number_of(len(primary), 'test')} of {what}, {len(found) or 'none'} "
            f"{'are' if len(found) > 1 else 'is'} significant{': ' * bool(found)}{listed(found, FINDINGS_IN_WORDS)}."
        )
    if len(others):
        passed = others[others["p_adjusted"] <= ALPHA]
        kind = "other " if comparison.named else "exploratory " * bool(sentences)
        outcome = "are leads" if comparison.named else "are significant"
        confounded = f", {passed['confounded'].sum():,} of them confounded" * bool(passed["confounded"].any())
        sentences.append(f"{len(passed):,} of {len(others):,} {kind}comparisons {outcome}{confounded}.")
    sentences += [f"The paper's rule picks {results['selected_paper'].sum():,}."] * len(comparison.per_subject[:1])
    return " ".join([*sentences, design])


def warnings_of(comparison: Comparison) -> list[str]:
    advice = (
        " Findings that depend on staining are marked as confounded. Stain and scan the groups together, or in "
        "balanced batches."
    )
    return comparison.doubts + [sentence + advice for sentence in comparison.confounders]


def _of_features(comparison: Comparison) -> pd.DataFrame:
    return comparison.results[comparison.results["class"] != READOUT]


def _leading(comparison: Comparison, count: int) -> pd.DataFrame:
    """The best features, taking from each class and family in turn, as those of one family say much the same."""
    results = _of_features(comparison).dropna(subset="effect")
    passed = results["p_adjusted"] <= ALPHA
    results = results[passed | results["primary"]] if passed.any() else results
    turn = results.fillna({"family": ""}).groupby(["class", "family", "group"]).cumcount()
    order = pd.DataFrame({"minor": ~results["primary"], "confounded": results["confounded"], "turn": turn})
    order["is_texture"] = results["family"] == radiomics.FAMILY.title  # the others are easier to picture
    return results.loc[order.sort_values(list(order), kind="stable").index[:count]]


def _examples(comparison: Comparison, findings: pd.DataFrame, study: Study) -> dict[str, list[np.ndarray]]:
    typical = {}
    for _, finding in findings.iterrows():
        own, name = objects_of(comparison, finding), finding["feature"]
        values = pd.Series(own.values(name), own.rows.index).dropna().sort_values()
        for group in comparison.groups:
            if len(ranked := values[own.rows["group"] == group]):
                chosen = ranked.iloc[np.unique((np.array(TYPICAL_QUANTILES) * len(ranked)).astype(int))]
                caption = (
                    f"{_compartment(finding)} in {group}, typical in {label_of(name)}: {', '.join(map(shown, chosen))}"
                )
                typical[_stain(comparison, finding) + caption] = list(chosen.index)
    wanted = sorted({row for rows in typical.values() for row in rows})
    pictures = pictures_of(study, comparison.data.table[["slide", "class", "label"]].iloc[wanted])
    return {caption: [pictures[row] for row in rows] for caption, rows in typical.items() if set(rows) <= set(pictures)}


def overviews_of(comparison: Comparison) -> dict[str, Callable[[], Figure]]:
    """Under each overview's caption, a function that draws it."""
    results = _of_features(comparison)
    makers: dict[str, Callable[[], Figure]] = {}
    if results["p"].count():
        caption = "Selected features out of those tested, by compartment and family."
        makers[caption] = partial(overviews.selected_counts, results)
    for group, own in results.dropna(subset=["mean_z", "sd_z"]).groupby("group", sort=False):
        contrast = f"{group} against {comparison.control}"
        caption = f"Z-scores of {contrast}; isolines are the mean over the SD. Those beyond an axis lie on its edge."
        makers[caption] = partial(overviews.z_scores, own)
        grid = partial(overviews.significance_grid, own, comparison.per_subject)
        makers[f"Significance and trend in each subject, {contrast}."] = grid
    return makers


def umap_figures(comparison: Comparison, choice: str, only_class: str | None = None) -> dict[str, Figure]:
    """A UMAP of each class, on `all` features, the `selected` ones, or all with the groups known (`supervised`)."""
    figures, results, wanted = {}, comparison.results, []
    for stain, name, own in comparison.data.strata():
        rows = results[(results["stain"] == stain) & (results["class"] == name)].dropna(subset="effect")
        rows = rows[rows["selected"] | rows["selected_paper"].fillna(False)] if choice == "selected" else rows
        if name == (only_class or name) and rows["feature"].nunique() > 1 and len(own.rows) > 5:
            wanted.append((stain, name, own, list(rows["feature"].unique())))
    caution = {
        "all": "",
        "selected": " They were chosen for differing, so the groups part by design.",
        "supervised": " Supervised: the groups shaped this map, which separates even random labels.",
    }[choice]
    maps = map_tiles(lambda one: embedding.umap(one[2], one[3], choice == "supervised"), wanted, "UMAP")
    for points, (stain, name, own, features) in zip(maps, wanted, strict=True):
        caption = (
            f"UMAP of {name}{f' ({stain})' * (stain != ALL)}: {len(points):,} of {len(own.rows):,} objects, "
            f"{len(features)} features.{caution}"
        )
        title = name + " (supervised)" * (choice == "supervised")
        figures[caption] = scatter(points, comparison.groups, "UMAP 1", "UMAP 2", title)
    return figures


def feature_sections(comparison: Comparison, study: Study | None, umap: str | None) -> list[Section]:
    results, has_readouts = _of_features(comparison), len(comparison.readouts) > 0
    if results.empty:
        return []
    has_objects = len(comparison.data.rows) > len(comparison.animals.about)
    plotted = _leading(comparison, (PLOTTED_AFTER_READOUTS if has_readouts else FINDINGS_PLOTTED) * has_objects)
    lead = (
        "The clearest differences in each compartment and family:"
        if (results["p_adjusted"] <= ALPHA).any()
        else "The largest differences, none of them significant:"
    )
    caution = "The features are adjusted apart from the read-outs. Take what they show as questions for another study. "
    figures = {
        f"{_stain(comparison, row)}{_compartment(row)}: {row['title']}. {BOXES}": plot_of(comparison, row)
        for _, row in plotted.drop_duplicates(["class", "feature"]).iterrows()
    }
    figures |= {caption: draw() for caption, draw in overviews_of(comparison).items()}
    rows = results.head(TABLE_ROWS)
    table = pd.DataFrame(
        {
            "Feature": [_stain(comparison, row) + label_of(row["feature"]) for _, row in rows.iterrows()],
            "Class": rows["class"].mask(rows["class"] == ALL),
            "Contrast": [contrast_in_words(row) if len(comparison.groups) > 2 else None for _, row in rows.iterrows()],
            "Effect": rows["effect"],
            "From": rows["ci_low"],
            "To": rows["ci_high"],
            "Change (%)": rows["percent_change"],
            "Adjusted p": rows["p_adjusted"].map(p_text),
            "Paper's rule": rows["selected_paper"],
            "Confounded": rows["confounded"],
        }
    )
    section = Section(
        "Exploratory features" if has_readouts else "The features in detail",
        [caution * has_readouts + lead],
        items=[
            _stain(comparison, row) + in_words(row) for _, row in _leading(comparison, FINDINGS_IN_WORDS).iterrows()
        ],
        tables={"The first features in results.csv, which has them all.": table.dropna(axis=1, how="all")},
        figures=figures | (umap_figures(comparison, umap) if umap else {}),
        galleries=_examples(comparison, plotted, study) if study else {},
    )
    return [section]
