"""The sections of a study's or a table's report, from the study at a glance to the methods."""

from nephrolens._utils.words import listed, number_of
from nephrolens.analysis.animals import Animals
from nephrolens.analysis.compare import Comparison
from nephrolens.analysis.dataset import ALL, Dataset
from nephrolens.analysis.unlike import stain_title
from nephrolens.cohort.study import Study
from nephrolens.core.classes import counted
from nephrolens.features.names import label_of, title_of
from nephrolens.reports import answers as answers_report
from nephrolens.reports import comparison as comparison_report
from nephrolens.reports.answers import Answer, Figures
from nephrolens.reports.calibration import calibration_in_words, calibration_section, outliers
from nephrolens.reports.methods import corrections_in_words, measuring_in_words, readouts_in_words, statistics_in_words
from nephrolens.reports.page import Section

GLANCE = "The study at a glance"
_UNNAMED = ". None is named, so each slide counts as one: if several are of one, add a column called subject."
_HIDDEN = "^tissue_(lightness|green|blue)|_um$|^white_|^dye[12]_|^stain_(depth|strength)$|^threshold$"


def _facts(
    data: Dataset, animals: Animals, groups: list[str], study: Study | None, paired: bool = True
) -> dict[str, str]:
    """Unless they may be `paired`, the subjects of one name in two groups are two."""
    about = animals.about
    sizes = about.groupby("group").size()
    subjects = about.index.get_level_values("subject").nunique() if paired else len(about)
    facts = {
        "Animals or patients": f"{subjects:,}"
        + f" ({', '.join(f'{one}: {sizes[one]}' for one in groups)})" * (groups != [ALL])
        + _UNNAMED * ("subject" not in data.table and subjects > 1)
    }
    if "slide" in data.table:
        stains = data.everyone.drop_duplicates("slide")["stain"].value_counts().drop(ALL, errors="ignore")
        by_stain = ", ".join(f"{stain_title(str(name))}: {count}" for name, count in stains.items())
        facts["Slides"] = f"{data.everyone['slide'].nunique():,}" + f" ({by_stain})" * bool(by_stain)
    if study or len(data.rows) > len(about):
        each = animals.counts.groupby(["class", "group", "subject"], sort=False).sum().unstack("class")
        each = each.reindex(about.index).fillna(0).astype(int)
        kinds = [
            f"{number_of(int(own.sum()), 'row') if name == ALL else counted(str(name), int(own.sum()))} "
            f"({own.min():,} to {own.max():,} each)"
            for name, own in each.items()
        ]
        facts["Objects in the means"] = "; ".join(kinds) or "none"
    if animals.found:
        rough = " Found tubules, interstitium and arteries are rough: check them on the slides before you publish."
        facts["Found by a model"] = f"{listed(animals.found).capitalize()}." + rough * bool(
            set(animals.found) - {"glomerulus", "tuft"}
        )
    if study and data.slides is not None:
        facts["Corrected by hand"] = corrections_in_words(data) or "Nothing."
    return facts


def _question(comparison: Comparison) -> str:
    named, first = (listed([title_of(name) for name in own]) for own in (comparison.named, comparison.first_named))
    kind = "read-outs" if len(comparison.readouts) else "features"
    answer = f"{named}, named as primary." if named else f"Nothing is named, so all {kind} share one correction."
    if set(comparison.named) == set(comparison.first_named):
        return answer
    return f"{answer} When the study's first results were shown, {first or 'nothing'} had been named."


def _tables(animals: Animals, study: Study | None) -> list[Section]:
    table = animals.about.join(animals.readouts.rename(columns=label_of)).reset_index()
    table = table[["subject", *table.columns.drop("subject")]]
    sections = [Section("Subjects", table=table, notes=["animals.csv adds each subject's mean of every feature."])]
    if study:
        summary = study.summary()
        hidden = summary.filter(regex=_HIDDEN).columns
        table = summary.drop(columns=hidden).dropna(axis=1, how="all")
        sections.append(Section("Slides", table=table, notes=["The folder “cases” has a page for each subject."]))
        if notices := study.all_notices():  # also of the slides that the last run didn't need to measure again
            sections.append(Section("Notes on the measuring", items=notices))
    return sections


def _left_out(data: Dataset) -> dict[str, list[str]]:
    return {"Left out, and why": data.exclusions or ["Nothing."]}


def of_comparison(
    comparison: Comparison, answers: list[Answer], figures: Figures, study: Study | None, umap: str | None
) -> list[Section]:
    data, animals = comparison.data, comparison.animals
    facts = {"The study is about": _question(comparison), "Design": comparison_report.design_in_words(comparison)}
    facts |= _facts(data, animals, comparison.groups, study, comparison.paired)
    methods = [
        measuring_in_words(study) if study else "",
        corrections_in_words(data),
        calibration_in_words(study) if study else "",
        readouts_in_words(animals, [one.name for one in answers if one.is_readout]),
        statistics_in_words(comparison),
    ]
    return [
        Section(
            GLANCE,
            [comparison_report.verdict(comparison)],
            [*comparison_report.warnings_of(comparison), *(outliers(study) if study else ())],
            facts=facts | _left_out(data),
        ),
        *filter(None, [calibration_section(study, comparison.groups) if study else None]),
        answers_report.section(comparison, answers, figures),
        *comparison_report.feature_sections(comparison, study, umap),
        *_tables(animals, study),
        Section("Methods", list(filter(None, methods))),
    ]


def without_comparison(study: Study, data: Dataset | None, animals: Animals | None, why: str) -> list[Section]:
    """There are no `animals` where the sheet doesn't say who is who."""
    corrections = corrections_in_words(data) if data else ""
    methods = list(filter(None, [measuring_in_words(study), corrections, calibration_in_words(study)]))
    if data is None or animals is None:
        return [
            Section("Slides", warnings=[why], table=study.summary().dropna(axis=1, how="all")),
            Section("Methods", methods),
        ]
    facts = _facts(data, animals, list(data.everyone["group"].unique()), study) | _left_out(data)
    bases = [f"{title_of(name)}: {basis}" for name in animals.readouts if (basis := animals.basis(name))]
    subjects, *others = _tables(animals, study)
    return [
        Section(GLANCE, warnings=[why], facts=facts),
        Section(subjects.title, table=subjects.table, notes=[*bases, *subjects.notes]),
        *filter(None, [calibration_section(study)]),
        *others,
        Section("Methods", list(filter(None, [*methods, readouts_in_words(animals, list(animals.readouts))]))),
    ]
