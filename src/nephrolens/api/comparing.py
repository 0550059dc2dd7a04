"""Comparing groups, and ranking features."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from nephrolens._utils.progress import notify
from nephrolens.analysis.compare import Comparison, compare_groups
from nephrolens.analysis.dataset import ALL, column_named
from nephrolens.analysis.design import design_of, grouped
from nephrolens.analysis.rank import rank_features
from nephrolens.analysis.unlike import antibody_columns
from nephrolens.api.sources import Source, TableLike
from nephrolens.cohort.study import COMPARISON, POOLED, RESULTS, Study
from nephrolens.core.errors import check_choice
from nephrolens.io import tables
from nephrolens.io.atomic import check_not_input, output_path
from nephrolens.io.outputs import output_folder
from nephrolens.settings import Names, as_names
from nephrolens.settings.choices import UMAP_CHOICES

QUESTION = "question"


def factors_in(table: pd.DataFrame, by: Names) -> list[str]:
    """The table's spelling of the one or two columns that part the groups."""
    names = [by] if isinstance(by, str) and by in table else as_names(by) or ["group"]
    return [column_named(table, name, "the groups") for name in names]


def comparison_of(
    source: Source,
    control: Names,
    *,
    by: Names = "group",
    design: str | None = None,
    covariates: Names | None = None,
    primary: Names | None = None,
    order: Names | None = None,
    features: Names | None = None,
    exclude: Names | None = None,
    classes: Names | None = None,
    region: str | None = None,
) -> Comparison:
    factors = factors_in(source.table, by)
    source.require_subjects(factors)
    columns = [column_named(source.table, name, "a covariate") for name in as_names(covariates)]
    targets = [*factors, *(name for name in columns if not antibody_columns([name]))]  # adjusting would still pool them
    data = source.dataset(targets, features, exclude, region, classes, for_readouts=True)
    comparison = compare_groups(*design_of(data, factors, control, design, columns, order), primary)
    first = source.study.recall(QUESTION).get("named") if source.study else None
    if source.study and first is None and (source.study.path / RESULTS).exists():  # from before it was noted
        first = list(as_names(source.study.recall(COMPARISON).get("primary")))
    return comparison if first is None else replace(comparison, first_named=first)


def remember_shown(study: Study, choices: dict[str, Any], comparison: Comparison) -> None:
    """Keep the choices of a comparison that the user gets to see, and what was named before the study's first."""
    study.remember(QUESTION, {"named": comparison.first_named})
    study.remember(COMPARISON, choices)


def compare(
    table: TableLike,
    control: Names,
    out: str | Path | None = None,
    *,
    by: Names = "group",
    design: str | None = None,
    covariates: Names | None = None,
    primary: Names | None = None,
    order: Names | None = None,
    features: Names | None = None,
    exclude: Names | None = None,
    classes: Names | None = None,
    region: str | None = None,
    umap: str | None = None,
) -> pd.DataFrame:
    """Compare each group with the control, and return a row for each read-out, or class and feature, and contrast.

    The primary family comes first, and in each family the surest.

    Parameters
    ----------
    table
        A study folder, or a table or its file with `subject` and `group` columns.
    out
        A folder for `results.csv`, `animals.csv`, `prism.xlsx`, `report.html` and the figures.
    by
        The column that holds the groups, or two for a two-way design, with a `control` level for each.
    design
        `paired` or `unpaired`. Needed when a subject id occurs in several groups.
    covariates, primary, order
        Columns to adjust for; the read-outs or features that the study is about; stages to test for a trend.
    features, exclude, classes, region
        Which columns and rows to analyse.
    umap
        Adds a UMAP of `all` or of the `selected` features, or a `supervised` one, to the report.
    """
    choices = {name: value for name, value in locals().items() if name not in ("table", "out", "umap")}
    from nephrolens.api.reporting import COMPARISON_FILES, write_comparison  # ranking needs no Matplotlib
    from nephrolens.reports import comparison as comparison_report

    umap = umap and check_choice("UMAP", umap, UMAP_CHOICES)
    folder = None if out is None else output_folder(out, COMPARISON_FILES, table)
    source = Source.open(table, as_names(by))
    comparison = comparison_of(source, **choices)
    for sentence in (
        *comparison.data.exclusions,
        *comparison_report.warnings_of(comparison),
        comparison_report.verdict(comparison),
    ):
        notify(sentence)
    if folder:
        write_comparison(comparison, folder, source.study, umap)
    return comparison.results


def rank(
    table: TableLike | Source,
    by: str = "group",
    out: str | Path | None = None,
    *,
    cutoff: float | None = None,
    merge: str | None = None,
    features: Names | None = None,
    exclude: Names | None = None,
    classes: Names | None = None,
    region: str | None = None,
) -> pd.DataFrame:
    """Rank the features of each class by how well they tell the labels in column `by` apart.

    A `cutoff` splits numeric labels in two, and `merge` joins labels, as in `S0+S1=mild`.
    `features`, `exclude`, `classes` and `region` choose columns and rows.
    """
    path = None if out is None else output_path(out, tables.WRITABLE, table)
    source = Source.open(table, [by])
    if path and source.study:
        check_not_input(path, source.study.path / POOLED)
    by = column_named(source.table, by, "the labels")
    data = grouped(source.dataset([by], features, exclude, region, classes), by, cutoff, merge)
    for sentence in data.exclusions:
        notify(sentence)
    ranks = rank_features(data)
    ranks = ranks.drop(columns=[name for name in ("class", "stain") if (ranks[name] == ALL).all()])
    if path:
        tables.write_table(path, ranks)
    return ranks
