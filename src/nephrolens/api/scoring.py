"""Fitting a grading score, and applying it to new slides."""

from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd

from nephrolens._utils.progress import notify
from nephrolens._utils.words import FEW, listed
from nephrolens.analysis.dataset import column_named
from nephrolens.analysis.formula import Formula, read_formula
from nephrolens.analysis.score import Fit, fit_score, scored_objects
from nephrolens.analysis.summaries import subject_means
from nephrolens.api.sources import Source, TableLike
from nephrolens.api.studies import entries_with
from nephrolens.cohort.dispatch import attempt
from nephrolens.cohort.planning import plan
from nephrolens.cohort.running import check_slides, holding, run_study
from nephrolens.cohort.sheet import Entry
from nephrolens.cohort.study import COMPARISON, Study
from nephrolens.core.classes import KNOWN_CLASSES, ClassMapLike
from nephrolens.core.errors import InputError
from nephrolens.core.slide import SAME_PIXEL_SIZE
from nephrolens.features.readouts.evidence import AREAS_OF_SETS
from nephrolens.features.sets import SETS, families_of, family_of, sets_holding
from nephrolens.io import tables
from nephrolens.io.atomic import output_path, write_json
from nephrolens.io.identity import content_of
from nephrolens.io.outputs import REPORT, output_folder, replacing
from nephrolens.io.settings import SettingsLike, file_of, settings_among, to_dict, with_options
from nephrolens.pipeline.inputs import release_identity
from nephrolens.pipeline.pipeline import Pipeline
from nephrolens.reports import score as score_report
from nephrolens.reports.page import write_report
from nephrolens.segmentation.nuclei import is_method
from nephrolens.settings import Names, PathName, Settings
from nephrolens.stains import TITLES
from nephrolens.stains.model import StainModel

MODEL, METRICS = "model.json", "metrics.json"
SUBJECTS, SCORES, CONTRIBUTIONS = "subjects.csv", "scores.csv", "contributions.csv"
_MEASURING = (
    "nuclei",
    "stain_vectors",
    "colors",
    "white",
    "threshold",
    "bin_width",
    "radiomics_params",
    "subcompartments",
    "normalise",
)


def _model_content(settings: Settings) -> str | None:
    return content_of(file_of(settings, "model"))


def _how_measured(study: Study, stain: str | None) -> dict[str, Any]:
    """All that a study's features depend on, besides the slides and their outlines."""
    return {
        "settings": to_dict(study.settings),
        "usual_classes": list(study.usual_classes),
        "model_content": _model_content(study.settings),
        "release": release_identity(),
        "mpp": study.mpp,
        "stain": asdict(study.stains[stain]) if stain in study.stains else None,
        "reference_colors": study.reference_colors.get(stain or ""),
    }


def score_fit(
    table: TableLike | Source,
    grade: str,
    out: str | Path | None = None,
    *,
    object_class: str | None = None,
    upper_from: str | None = None,
    features: Names | None = None,
    exclude: Names | None = None,
    region: str | None = None,
) -> Fit:
    """Fit a score to the grades in a column, on two thirds of the subjects, and validate it on the rest.

    `out` is a folder for `model.json`, `metrics.json`, `subjects.csv` and `report.html`. The LASSO separates the grades
    from `upper_from` up from those below. `features`, `exclude` and `region` choose columns and rows.
    """
    folder = None if out is None else output_folder(out, [MODEL, METRICS, SUBJECTS, REPORT], table)
    source = Source.open(table, [grade])
    grade = column_named(source.table, grade, "the grades")
    source.require_subjects([grade])
    fit = fit_score(source.dataset([grade], features, exclude, region), grade, object_class, upper_from)
    about: dict[str, Any] = {"region": region}
    if source.study:
        stains = source.table["stain"][source.table["class"] == fit.formula.object_class].dropna()
        about |= _how_measured(source.study, next(iter(stains), None))
    fit = replace(fit, formula=replace(fit.formula, measured_with=about))
    notify(score_report.verdict(fit))
    if folder:
        with replacing(folder) as scratch:
            fit.formula.save(scratch / MODEL)
            write_json(scratch / METRICS, fit.metrics)
            tables.write_table(scratch / SUBJECTS, fit.subjects)
            write_report(scratch, f"A score for {grade}", score_report.sections(fit))
    return fit


def _other_finder(about: dict[str, Any], settings: Settings) -> list[str]:
    """How the finding differs from the fit's. A model is known by its content, where the fit noted that."""
    fitted, own = with_options(None, about.get("settings", {})).finding, settings.finding
    known, content = about.get("model_content"), _model_content(settings)
    is_same_model = known == content if known and content else bool(own.model) == bool(fitted.model)
    return ["method"] * (own.method != fitted.method) + ["model"] * (not is_same_model)


def _check_alike(formula: Formula, study: Study) -> None:
    about = formula.measured_with or {}
    if "settings" not in about:
        return
    stain = (about["stain"] or {}).get("name")
    own = _how_measured(study, stain)
    differences = [
        name for name in _MEASURING if own["settings"][name] != about["settings"].get(name, Settings().flat()[name])
    ]
    if any("structures" not in entry.files for entry in study.entries):
        differences += _other_finder(about, study.settings)
    differences += ["pixel size"] * (abs(own["mpp"] / about["mpp"] - 1) > 1e-6)
    differences += ["stain"] * (
        (own["stain"] is not None and StainModel.from_dict(own["stain"]) != StainModel.from_dict(about["stain"]))
        or bool(stain and set(study.stains) - {stain})
    )
    differences += ["normalisation"] * (own["reference_colors"] != about["reference_colors"])
    if differences:
        raise InputError(
            f"This study was measured otherwise than the score's ({', '.join(differences)}): "
            "give its sheet or its slides instead, and they are measured to match."
        )


def _needed_sets(formula: Formula) -> list[str]:
    """Those of the formula's features, and the one whose sizes weighted the objects of the fit."""
    fitted = families_of(with_options(None, (formula.measured_with or {}).get("settings", {})).measuring.features)
    sizing = [name for name in AREAS_OF_SETS if SETS[name][0] in fitted][:1]
    return list(dict.fromkeys([*sets_holding(formula.features), *sizing])) or ["morphology"]


def _sized_as_fitted(formula: Formula, source: Source) -> Source:
    """With just the feature sets that the fit's weights came from, so that no other changes a score."""
    table, needed = source.table, _needed_sets(formula)
    if "settings" not in (formula.measured_with or {}) or "touches_border" not in table:
        return source
    if (lacking := sorted(set(needed) - set(sets_holding(table)))) and table["touches_border"].any():
        raise InputError(
            f"The score weights its objects by their size in {lacking[0]}, which this table lacks: "
            "measure that feature set too, or give the slides instead."
        )
    unneeded = families_of(set(AREAS_OF_SETS) - set(needed))
    return replace(source, table=table.drop(columns=[name for name in table if family_of(name) in unneeded]))


def scores_of(formula: Formula, source: Source) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The score and grade of each slide, and each object's exponent, of which the slide's is the weighted mean."""
    formula.exponent(source.table.head(0))
    source = _sized_as_fitted(formula, source)
    data = source.dataset(features=formula.features, region=(formula.measured_with or {}).get("region"))
    data = scored_objects(data, formula.object_class)[1]
    means = subject_means(replace(data, rows=data.rows.assign(image=data.rows["slide"])), ["image"])
    scores = formula.apply(means).join(means).rename_axis(["slide", "subject"]).reset_index()
    scores.insert(2, "objects", scores["slide"].map(data.rows["slide"].value_counts()))
    if lacking := [name for name in data.everyone["slide"].unique() if name not in scores["slide"].array]:
        notify(f"{listed(lacking, FEW)} has no whole {formula.object_class}, and so no grade.")
        scores = pd.concat([scores, pd.DataFrame({"slide": lacking, "objects": 0})], ignore_index=True)
    for (name, _), own in means[means.isna().any(axis=1)].iterrows():
        notify(
            f"{name} gets no grade, as the score needs {', '.join(own.index[own.isna()])}, which is undefined on it."
        )
    for name, features in scores[["slide", "outside_range"]].dropna().itertuples(index=False):
        if features:
            notify(f"{name} lies outside the range that the score was fitted on, in {features}: doubt its grade.")
    keys = [
        name for name in ("slide", "subject", "class", "label", "centroid_x_um", "centroid_y_um") if name in data.table
    ]
    objects = data.table[keys + formula.features].iloc[data.rows.index]
    return scores, objects.assign(weight=data.rows["weight"], exponent=formula.exponent(objects))


def _is_table(source: object, formula: Formula) -> bool:
    """Whether it holds measurements, and isn't a sheet or folder of slides."""
    if isinstance(source, Study) or Study.is_at(source):
        return True
    if isinstance(source, str | Path) and Path(source).suffix.lower() in tables.READABLE:
        try:
            return not _names_files(tables.read_table(source, ["slide"]), formula)
        except InputError:
            return True
    return isinstance(source, pd.DataFrame) and not ("slide" in source and _names_files(source, formula))


def _names_files(table: pd.DataFrame, formula: Formula) -> bool:
    return "label" not in table and not set(formula.features) & set(table)


def settings_of(formula: Formula) -> Settings:
    """How new slides are found and measured: as those of the fit were, and only in the feature sets that it needs."""
    about = formula.measured_with or {}
    if not all(map(family_of, formula.features)):
        raise InputError("This score was fitted on another tool's features: give it a table of them, not slides.")
    stored = with_options(None, about.get("settings", {}))
    return stored.changed(
        stain=None,
        features=_needed_sets(formula),
        measure_at=about.get("mpp"),
        nuclei=stored.measuring.nuclei if is_method(stored.measuring.nuclei) else None,
        outline_scale=None,
    )


def usual_classes_of(formula: Formula) -> tuple[str, ...]:
    """What the fit's study found where it named no classes, or else just the class that is scored."""
    own = [formula.object_class] * (formula.object_class in KNOWN_CLASSES and formula.object_class != "glomerulus")
    return tuple((formula.measured_with or {}).get("usual_classes") or own)


def _measured(formula: Formula, entries: list[Entry], out: Path, settings: Settings, mpp: float | None) -> Study:
    about = formula.measured_with or {}

    if (
        about.get("model_content")
        and any("structures" not in one.files for one in entries)
        and "model" in _other_finder(about, settings)
    ):
        raise InputError(
            f"The score was fitted with another model than {settings.finding.model or 'the shipped one'}: "
            "give that one (--model), or fit the score again."
        )

    def as_fitted(study: Study) -> Study:
        _check_fine_enough(study, about.get("mpp"))
        if not about.get("stain"):
            return study
        model = StainModel.from_dict(about["stain"])
        if other := {study.stain_of(entry) for entry in study.entries} - {model.name, None}:
            raise InputError(
                f"The score was fitted on {TITLES[model.name]}, "
                f"and these slides are {TITLES[str(min(map(str, other)))]}: if they aren't, name the stain (--stain)."
            )
        references = {model.name: about["reference_colors"]} if about["reference_colors"] else {}
        return replace(study, stains={model.name: model}, reference_colors=references)

    if Study.is_at(out) and any(
        (out / name).exists() for name in (f"{COMPARISON}.json", REPORT)
    ):  # only `run` writes those
        raise InputError(f"{out} is a study of yours, which the new slides would replace: choose another folder.")
    with holding(out):
        study = plan(out, entries, settings, mpp, usual_classes_of(formula))
        study = run_study(study, adjust=as_fitted)
    check_slides(study)
    return study


def _check_fine_enough(study: Study, fitted_at: float | None) -> None:
    """An enlarged image is smoother than a scan, and its features would pass for those of other tissue."""
    for entry in study.entries if fitted_at else ():
        size = max(attempt(Pipeline.opened, study.pipeline(entry)).value.get("spacing", [0]))
        if fitted_at and size > fitted_at * (1 + SAME_PIXEL_SIZE):
            raise InputError(
                f"{entry.name} has {size:.4g} µm per pixel, and the score was fitted at {fitted_at:.4g}: use a finer "
                f"scan, or run the score's study with --measure-at {size:.4g} and fit it again."
            )


def score_apply(
    model: str | Path | Formula,
    slides: TableLike | list[Entry],
    out: str | Path | None = None,
    *,
    mpp: float | None = None,
    finder_model: PathName | None = None,
    stain: str | None = None,
    class_map: ClassMapLike | None = None,
    class_name: str | None = None,
    instances: bool | None = None,
    outline_scale: float | None = None,
    method: str | None = None,
    species: str | None = None,
    classes: Names | None = None,
    cropped: bool | None = None,
    skip_checks: bool | None = None,
    keep_artefacts: bool | None = None,
    settings: SettingsLike = None,
) -> pd.DataFrame:
    """Grade new slides with a fitted score, and return a row for each.

    `slides` is an image, a folder or a sheet, whose glomeruli are found and measured as those of the fit were; or a
    study or table that is already measured. `out` is a `.csv` file, or a folder that also gets each glomerulus's
    contribution and the new study. `finder_model` is the file of the fit's segmentation model, if that has moved.
    Of `settings`, only the stain and the ways of reading and finding outlines count.
    """
    arguments = locals() | {"model": finder_model}
    formula = model if isinstance(model, Formula) else read_formula(Path(model))
    is_file = out is not None and Path(out).suffix.lower() in tables.WRITABLE
    folder = None if out is None or is_file else output_folder(out, [SCORES, CONTRIBUTIONS], slides)
    path = output_path(out, tables.WRITABLE, slides) if out and is_file else None
    with TemporaryDirectory() as scratch:
        if _is_table(slides, formula):
            source = Source.open(slides, formula.features)
            if source.study:
                _check_alike(formula, source.study)
        else:
            fitted, own = settings_of(formula), with_options(settings, {})
            fitted = fitted.changed(own.importing, own.finding, stain=own.staining.stain) if settings else fitted
            chosen = settings_among(arguments | {"settings": fitted})
            home = (folder or Path(scratch)) / "study"
            source = Source.open(_measured(formula, entries_with(slides, None), home, chosen, mpp))
            if source.table.empty:
                raise InputError(
                    f"No {formula.object_class} was found, and the score needs some: "
                    "check the slides and their pixel size."
                )
        scores, contributions = scores_of(formula, source)
    if (
        source.study
        and "settings" in (about := formula.measured_with or {})
        and about.get("release") != release_identity()
    ):
        notify(
            "The score was fitted with another version of NephroLens, whose outlines and nuclei may differ: "
            "run its study again and fit it anew, or check it on slides of known grade."
        )
    if path:
        tables.write_table(path, scores)
    if folder:
        with replacing(folder) as results:
            tables.write_table(results / SCORES, scores)
            tables.write_table(results / CONTRIBUTIONS, contributions)
    return scores
