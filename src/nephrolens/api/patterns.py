"""Finding the tissue patterns of a cohort, and predicting an outcome from them."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import imagecodecs
import numpy as np
import pandas as pd

from nephrolens._utils.progress import notify, prefixed, report
from nephrolens._utils.words import listed
from nephrolens.analysis.outcome import outcome_of, predict
from nephrolens.analysis.patterns import Patterns, neighbours, subject_features
from nephrolens.analysis.unlike import antibody_of, kept_apart
from nephrolens.api.studies import entries_with
from nephrolens.cohort import settling
from nephrolens.cohort.folder import folder_name
from nephrolens.cohort.pattern_folder import MODEL, PATCHES, NoPatch, PatternModel, Recipe, described, embedder
from nephrolens.cohort.sheet import Entry, SheetLike
from nephrolens.cohort.study import Study
from nephrolens.core.errors import InputError, check_choice
from nephrolens.features.resnet import PATCH
from nephrolens.io.atomic import write_bytes, write_json
from nephrolens.io.outputs import REPORT, output_folder, replacing
from nephrolens.io.settings import SettingsLike, settings_among, with_options
from nephrolens.io.tables import write_table
from nephrolens.reports import patterns as pattern_report
from nephrolens.reports.page import write_report
from nephrolens.settings import Names, as_names
from nephrolens.settings.choices import EMBEDDINGS

FINEST_MPP = 0.5  # the paper's
SUBJECTS, METRICS = "subjects.csv", "metrics.json"


def _recipe(study: Study, embedding: str) -> Recipe:
    mpp = study.settings.measuring.measure_at or max(
        FINEST_MPP, *(max(study.slide(entry).spacing) for entry in study.entries)
    )
    stains = {study.stain_of(entry) for entry in study.entries}
    if len(stains - {None}) > 1:
        raise InputError(
            f"Different stains are never pooled, and the sheet has {', '.join(sorted(filter(None, stains)))}: use one."
        )
    stain = (
        next(iter(stains - {None}), None) or settling.common_stain(study, study.entries)
        if embedding == "features"
        else None
    )
    if not (colors := settling.mean_colors(study, study.entries)):
        raise InputError("Finding patterns needs colour slides that can be read: check the files.")
    return Recipe(embedding, mpp, colors, stain)


def _check_one_antibody(study: Study, about: pd.DataFrame) -> None:
    stains = [study.stain_of(entry) or "" for entry in study.entries]
    rows = kept_apart(about[["subject"]].assign(stain=stains), list(about), about.__getitem__)
    if antibodies := sorted(set(filter(None, map(antibody_of, rows["stain"])))):
        raise InputError(f"Antibodies are never pooled, and the sheet has {listed(antibodies)}: use one.")


def _told_apart(about: pd.DataFrame) -> pd.Series:
    """Mouse 1 of two groups is two mice, or two kidneys, and their shares are not to be pooled."""
    groups = about["group"].astype("str").fillna("no group")
    return about["subject"].mask(
        groups.groupby(about["subject"]).transform("nunique") > 1, groups + " " + about["subject"]
    )


def patterns(
    sheet: SheetLike | list[Entry],
    out: str | Path,
    *,
    outcome: str | None = None,
    cutoff: float | None = None,
    baseline: str | None = None,
    covariates: Names | None = None,
    embedding: str = EMBEDDINGS[0],
    weights: str | Path | None = None,
    count: int | None = None,
    saved: str | Path | None = None,
    mpp: float | None = None,
    stain: str | None = None,
    measure_at: float | None = None,
    region: str | None = None,
    outline_scale: float | None = None,
    settings: SettingsLike = None,
) -> pd.DataFrame:
    """Sort the tissue of a cohort into patterns, write maps and a report into `out`, and return a row for each patch.

    Parameters
    ----------
    outcome
        A column of the sheet to predict. Numbers take a `cutoff`; with a `baseline` column, the change since then does.
    covariates
        Clinical columns for the forest.
    embedding
        `resnet`, whose `weights` are fetched once or taken from a folder, or `features`, which needs no network.
    count
        The number of patterns. By default the silhouette chooses from 5 to 12.
    saved
        The folder of earlier patterns, to apply to these slides.
    """
    arguments, folder = dict(locals()), output_folder(out, [PATCHES, SUBJECTS, METRICS, REPORT], sheet)
    if Study.is_at(folder):
        raise InputError(f"{folder} is a study, whose report would be lost: choose a folder within it, or another.")
    home = Study.open(sheet) if Study.is_at(sheet) else Study(folder, [], with_options(None, {}))  # type: ignore[arg-type]
    study = replace(home, entries=entries_with(sheet, mpp), settings=settings_among(arguments, home.settings))
    about = pd.DataFrame(
        [entry.about | {"subject": str(entry.about.get("subject") or entry.name)} for entry in study.entries]
    )
    _check_one_antibody(study, about)
    target = outcome_of(about, outcome, cutoff, baseline, as_names(covariates)) if outcome else None
    given = PatternModel.open(Path(saved)) if saved else None
    recipe = given.recipe if given else _recipe(study, check_choice("embedding", embedding, EMBEDDINGS))
    embed, parts = embedder(recipe, weights), {}
    for number, entry in enumerate(study.entries, 1):
        with prefixed(f"Slide {number} of {len(study.entries)}"), suppress(NoPatch):
            parts[entry.name] = described(study, entry, recipe, folder / "cache", *embed)
    lack = f"patch of {PATCH * recipe.mpp:.0f} µm that is mostly tissue"
    if not parts:
        raise InputError(f"No slide has a {lack}: make the patches smaller (--measure-at).")
    left_out = [f"{one.name} is left out, as it has no {lack}." for one in study.entries if one.name not in parts]
    for sentence in left_out:
        notify(sentence)
    about = about[[entry.name in parts for entry in study.entries]]
    study = replace(study, entries=[entry for entry in study.entries if entry.name in parts])
    table, descriptions = (
        pd.concat([one[0] for one in parts.values()], ignore_index=True),
        np.concatenate([one[1] for one in parts.values()]),
    )
    del parts
    if not target and "group" in about:  # with one outcome in all its groups, an id is one subject
        table["subject"] = table["slide"].map(
            dict(zip([one.name for one in study.entries], _told_apart(about), strict=True))
        )
    standardise = recipe.embedding == "features"
    found = given.patterns if given else Patterns.fit(descriptions, standardise, count)
    slides = {entry.name: (str(entry.files["slide"]), entry.mpp) for entry in study.entries}
    model = PatternModel(recipe, found, given.names if given else _names(folder, found), slides)
    numbers, distances = found.assign(descriptions)
    table = table.assign(pattern=numbers, name=np.take(model.names, numbers - 1), distance=distances)
    prediction = predict(table, descriptions, found, standardise, count, target) if target else None

    groups = subject_features(table["subject"].to_numpy(), numbers, neighbours(table), len(model.names))
    chances = (
        [prediction.outcome.truth.rename("outcome"), prediction.chances.add_prefix("chance from ")]
        if prediction
        else []
    )
    with replacing(folder, METRICS, "maps/*") as scratch:
        write_table(scratch / PATCHES, table)
        write_table(scratch / SUBJECTS, pd.concat([*groups.values(), *chances], axis=1).reset_index(names="subject"))
        if prediction:
            metrics = prediction.metrics.set_index("features").to_dict("index")
            write_json(
                scratch / METRICS,
                {"groups": metrics, "top_seven": prediction.top, "importances": prediction.importances.to_dict()},
            )
            notify(pattern_report.verdict(prediction))
        maps = {}
        for done, entry in enumerate(study.entries):
            report("Drawing maps", done, len(study.entries))
            maps[entry.name] = pattern_report.map_picture(
                table[table["slide"] == entry.name], study.slide(entry), model
            )
            write_bytes(
                scratch / "maps" / f"{folder_name(entry.name)}.png", bytes(imagecodecs.png_encode(maps[entry.name]))
            )
        write_report(
            scratch,
            "Tissue patterns",
            pattern_report.sections(
                table, model, maps, lambda name: study.slide(study.entry(name)), prediction, left_out
            ),
        )
    model.save(folder)  # `_names` has seen that any earlier one is ours
    return table


def _names(folder: Path, found: Patterns) -> list[str]:
    """The names that the user gave these very patterns in an earlier run, or numbers."""
    numbered = [f"pattern {number}" for number in range(1, len(found.centres) + 1)]
    if not (folder / MODEL).is_file():
        return numbered
    earlier = PatternModel.open(folder)
    if earlier.patterns.centres.shape == found.centres.shape and np.allclose(
        earlier.patterns.centres, found.centres, atol=1e-3
    ):
        return earlier.names
    if any(not name.startswith("pattern ") for name in earlier.names):
        raise InputError(
            f"{folder} holds other patterns that you have named: choose a new folder, or apply them (--saved)."
        )
    return numbered
