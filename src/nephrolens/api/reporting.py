"""The files that tell a study's or a table's results."""

from dataclasses import replace
from pathlib import Path

from nephrolens._utils.progress import notify, report, silently
from nephrolens.analysis.animals import Animals, animals_of
from nephrolens.analysis.compare import Comparison
from nephrolens.analysis.dataset import OF_SHEET, Dataset
from nephrolens.analysis.design import as_in_sheet
from nephrolens.analysis.doubts import pooled_in_words
from nephrolens.api.sources import Source
from nephrolens.cohort.running import PAPER_FIGURES, PRISM
from nephrolens.cohort.study import ANIMALS, COMPARISON, RESULTS, Study
from nephrolens.core.errors import InputError
from nephrolens.features.readouts import READOUT
from nephrolens.io.atomic import write_bytes
from nephrolens.io.outputs import REPORT, replacing
from nephrolens.io.tables import write_table
from nephrolens.plots.figure import for_print
from nephrolens.reports import study_report
from nephrolens.reports.answers import answers_of, figures_of
from nephrolens.reports.cases import CASES, write_cases
from nephrolens.reports.page import write_report
from nephrolens.reports.prism import write_prism
from nephrolens.settings import as_names

COMPARISON_FILES = (RESULTS, ANIMALS, REPORT, PRISM, *PAPER_FIGURES)


def _everyone(source: Source, features: str | None, factors: list[str]) -> tuple[Dataset, Animals]:
    """Whatever their groups, and whatever region a comparison chose."""
    data = source.dataset(factors, features, for_readouts=True)
    factors = [name for name in factors if name in data.sheet_columns]
    return (data := as_in_sheet(data, factors)), animals_of(data, factors)


def write_comparison(comparison: Comparison, out: Path, study: Study | None, umap: str | None = None) -> Path:
    """Write the tables, the figure and the report, and in a study's own folder its cases. Return the report."""
    answers = answers_of(comparison)
    figures = figures_of(comparison, answers, study)
    sections = study_report.of_comparison(comparison, answers, figures, study, umap)
    is_home = bool(study and out.exists() and out.samefile(study.path))
    with replacing(out, *[f"{CASES}/*"] * is_home) as scratch:
        write_table(scratch / RESULTS, comparison.results)
        write_table(scratch / ANIMALS, comparison.animals.table())
        write_prism(scratch / PRISM, {one.name: one.values for one in answers}, comparison.groups)
        report("Drawing figures", 0, 1)
        files = for_print(figures.paper)
        for name in PAPER_FIGURES:
            write_bytes(scratch / name, files[Path(name).suffix[1:]])
        if study and is_home:
            ids_recur = comparison.animals.about.index.get_level_values("subject").has_duplicates
            parting = list(comparison.design.factors) if ids_recur else []  # or else the sheet's groups say more
            with silently():
                everyone = _everyone(Source(comparison.data.table, study), READOUT, parting)
                write_cases(scratch, study, *everyone, paired=comparison.paired or not ids_recur)
        factors = " and ".join(comparison.design.factors)
        title = f"{', '.join(comparison.groups[1:])} against {comparison.control}"
        write_report(
            scratch,
            f"Effects of {factors}" if comparison.design.is_factorial else title,
            sections,
            {figures.paper: files},
        )
    return out / REPORT


def write_description(source: Source, why: str) -> None:
    """Write what a study tells without a comparison, and `why` it has none."""
    study, data, animals = source.study, None, None
    assert study
    choices = study.recall(COMPARISON)
    asked = [before + name.casefold() for name in as_names(choices.get("by")) for before in ("", OF_SHEET)]
    try:
        data, animals = _everyone(source, None, [name for name in source.table if name.casefold() in asked])
    except InputError as error:
        notify(sentence := f"No read-outs or case pages are written. {error}")
        why = f"{why} {sentence}"
    else:
        data = replace(data, exclusions=data.exclusions + animals.withheld)
        why = " ".join([why, *(pooled := pooled_in_words(data))])
        for sentence in (*animals.withheld, *pooled):
            notify(sentence)
    with replacing(study.path, *COMPARISON_FILES, f"{CASES}/*") as scratch:
        if data and animals:
            write_table(scratch / ANIMALS, animals.table())
            if len(animals.readouts.columns):
                groups = list(data.everyone["group"].unique())
                write_prism(scratch / PRISM, {str(name): own for name, own in animals.readouts.items()}, groups)
            write_cases(scratch, study, data, animals, paired=choices.get("design") == "paired")
        write_report(scratch, study.path.name, study_report.without_comparison(study, data, animals, why))
