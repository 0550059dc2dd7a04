"""A cohort from its slides to its report."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from nephrolens._utils.progress import mention, notify
from nephrolens.analysis.dataset import OF_SHEET, matching
from nephrolens.analysis.labels import labels_of
from nephrolens.api.comparing import comparison_of, remember_shown
from nephrolens.api.reporting import write_comparison, write_description
from nephrolens.api.sources import Source
from nephrolens.cohort.adopting import copy_work
from nephrolens.cohort.planning import plan
from nephrolens.cohort.running import check_slides, holding, run_study
from nephrolens.cohort.sheet import Entry, SheetLike, read_sheet, with_common_mpp
from nephrolens.cohort.study import COMPARISON, Study
from nephrolens.core.classes import ClassMapLike
from nephrolens.core.errors import InputError
from nephrolens.features.readouts import READOUTS
from nephrolens.features.sets import catalogue
from nephrolens.io.settings import SettingsLike, settings_among, to_dict
from nephrolens.io.tables import with_subjects
from nephrolens.reports import comparison as comparison_report
from nephrolens.reports.calibration import outliers
from nephrolens.settings import Names, Numbers, PathName, Settings, as_names

_COMPARING = ("control", "design", "by", "covariates", "primary", "order")
_CONTROL = re.compile(
    r"control|ctrl|ctl|sham|healthy|normal|wt|wild.?type|vehicle|untreated|contralateral|baseline", re.IGNORECASE
)


def likely_control(groups: list[str]) -> str | None:
    """The one group that is named like a control."""
    named = [group for group in groups if _CONTROL.fullmatch(group)]
    return named[0] if len(named) == 1 else None


def entries_with(sheet: SheetLike | list[Entry], mpp: float | None) -> list[Entry]:
    """The entries of a sheet or of a study. `mpp` serves those whose row gives none."""
    if Study.is_at(sheet):
        sheet = Study.open(sheet).entries  # type: ignore[arg-type]
    return with_common_mpp(sheet if isinstance(sheet, list) else read_sheet(sheet), mpp)


def run(
    sheet: SheetLike | list[Entry],
    out: str | Path | None = None,
    *,
    scheduler: str | None = None,
    mpp: float | None = None,
    control: Names | None = None,
    design: str | None = None,
    by: Names | None = None,
    covariates: Names | None = None,
    primary: Names | None = None,
    order: Names | None = None,
    defaults: bool = False,
    stain: str | None = None,
    stain_vectors: Numbers | None = None,
    colors: Numbers | None = None,
    white: Numbers | None = None,
    threshold: float | None = None,
    normalise: bool | None = None,
    class_map: ClassMapLike | None = None,
    class_name: str | None = None,
    instances: bool | None = None,
    outline_scale: float | None = None,
    method: str | None = None,
    model: PathName | None = None,
    species: str | None = None,
    classes: Names | None = None,
    cropped: bool | None = None,
    skip_checks: bool | None = None,
    keep_artefacts: bool | None = None,
    features: Names | None = None,
    nuclei: PathName | None = None,
    bin_width: float | None = None,
    radiomics_params: PathName | None = None,
    subcompartments: Any = None,
    measure_at: float | None = None,
    region: str | None = None,
    settings: SettingsLike = None,
) -> Study:
    """Measure every slide of a sheet or folder into the study `out`, and write its report.

    Only what is unfinished or has changed is done again. Given a study in place of a sheet, it goes on with that
    study's slides, in a copy if `out` is new. A study keeps its earlier choices, less those that are given anew, unless
    it is to go back to the `defaults`. If slides fail, the others finish and an error then names them. `control`,
    `design`, `by`, `covariates`, `primary` and `order` are those of `compare`.
    """
    arguments = dict(locals())
    source = Path(sheet) if isinstance(sheet, str | Path) and Study.is_at(sheet) else None
    if (out := out or source) is None:
        raise InputError("A study needs a folder: give one (--out).")
    entries = None if source else entries_with(sheet, None)
    settings_among(arguments)  # a mistake in them must leave no folder behind
    if not radiomics_params:
        matching([*READOUTS, *catalogue()], primary, "The primary read-out or feature")
    with holding(Path(out), sheet):
        home = source or (out if Study.is_at(out) else None)
        earlier = Study.open(home, with_unfinished=True) if home else None
        if earlier and not Study.is_at(out):
            copy_work(earlier, Path(out))
        kept = None if defaults else earlier
        chosen = settings_among(arguments, kept.settings if kept else None)
        entries = _with_earlier_pixel_sizes(entries or (earlier.entries if earlier else []), kept)
        mpp = mpp if mpp is not None or kept is None else kept.given_mpp
        if kept and not source:
            _point_out_kept(chosen, mpp, arguments)
        study = plan(Path(out), entries, chosen, mpp, earlier.usual_classes if earlier else None)
        choices = {name: value for name in _COMPARING if (value := arguments[name]) is not None}
        return finished(study, choices, scheduler, forget=defaults)


def _with_earlier_pixel_sizes(entries: list[Entry], kept: Study | None) -> list[Entry]:
    """Rows without a pixel size of their own have the one that was given for all in a study that is `kept`."""
    sizes = {one.files["slide"]: one.mpp for one in (kept.entries if kept else ()) if one.mpp_is_common}
    return [
        one
        if one.mpp and not one.mpp_is_common
        else replace(one, mpp=sizes.get(one.files["slide"]), mpp_is_common=one.files["slide"] in sizes)
        for one in entries
    ]


def _point_out_kept(chosen: Settings, mpp: float | None, arguments: dict[str, Any]) -> None:
    usual, own = to_dict(Settings()) | {"mpp": None}, ({} if arguments["settings"] else to_dict(chosen)) | {"mpp": mpp}
    if kept := [name for name, value in own.items() if value != usual[name] and arguments[name] is None]:
        options = ", ".join(f"--{name.replace('_', '-')}" for name in kept)
        mention(f"The study keeps what you chose earlier for {options}; --defaults drops that.")


def finished(study: Study, given: dict[str, Any], scheduler: str | None = None, forget: bool = False) -> Study:
    """Run a planned study that the caller is `holding`, and report on it, with some choices `given` for that."""
    choices = ({} if forget else study.recall(COMPARISON)) | given
    if not study.recall(COMPARISON):  # a first run that is cut short must go on with them
        study.remember(COMPARISON, choices)
    study = run_study(study, scheduler)
    refusal = _report(study, choices, given)
    check_slides(study)
    if refusal and any(given.values()):
        raise InputError(refusal)
    if refusal:
        notify(refusal)
    return study


def _with_control(summary: pd.DataFrame, choices: dict[str, Any], is_given: bool) -> dict[str, Any]:
    """With a control for each factor: the one that was chosen, unless the groups have been renamed since."""
    if is_given:
        return choices
    factors = as_names(choices.get("by")) or ("group",)
    earlier = choices.get("control")
    earlier, controls = as_names(earlier) if len(factors) > 1 or not isinstance(earlier, str) else (earlier,), []
    spellings = {name.casefold(): name for name in summary}
    for n, factor in enumerate(map(str.casefold, factors)):
        if not (column := spellings.get(OF_SHEET + factor) or spellings.get(factor)):
            return choices | {"control": earlier}  # it is a column of the objects
        if not (names := list(labels_of(summary[column]).dropna().unique())):
            return choices | {"control": earlier}
        if len(earlier) == len(factors) and earlier[n].casefold() in map(str.casefold, names):
            controls.append(earlier[n])
        else:
            controls.append(likely_control(names) or names[0])
            notify(f"Taking {controls[-1]} as the control group; if it isn't, name the control (--control).")
    return choices | {"control": controls}


def _report(study: Study, choices: dict[str, Any], given: dict[str, Any]) -> str | None:
    """Compare the groups, or else write a report of the subjects alone and return why."""
    summary, refusal, source = study.summary(), None, Source(with_subjects(study.table()), study)
    has_groups = "group" in summary and labels_of(summary["group"]).nunique() > 1
    for sentence in outliers(study):
        notify(sentence)
    if has_groups or given.get("control") or (choices.get("by") or "group") != "group":
        try:
            comparison = comparison_of(source, **_with_control(summary, choices, bool(given.get("control"))))
        except InputError as error:
            refusal = f"The slides are measured, but the groups are not compared. {error}"
        else:
            write_comparison(comparison, study.path, study)
            remember_shown(study, choices, comparison)
            for sentence in (
                *comparison.animals.withheld,
                *comparison_report.warnings_of(comparison),
                comparison_report.verdict(comparison),
            ):
                notify(sentence)
            return None
    why = refusal or "The sheet has no `group` column with two or more groups, so nothing is compared."
    write_description(source, why)
    return refusal
