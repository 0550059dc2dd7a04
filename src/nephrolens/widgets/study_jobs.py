"""What the Study widget does off the window's thread: a run, and bringing the report up to date."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any

import pandas as pd

from nephrolens.api.studies import finished, run
from nephrolens.cohort import sheet
from nephrolens.cohort.adopting import adopt_corrections, copy_work, earlier_work, with_typed_pixel_sizes
from nephrolens.cohort.folder import SlideFolder
from nephrolens.cohort.planning import plan
from nephrolens.cohort.ratings import SCORING
from nephrolens.cohort.running import SlidesFailed, holding, refreshed
from nephrolens.cohort.study import COMPARISON, PENDING, POOLED, Study
from nephrolens.core.errors import InputError
from nephrolens.io.outputs import REPORT
from nephrolens.settings import Settings
from nephrolens.widgets import drafts

OUTDATED = "outdated"

type Slides = tuple[list[sheet.Entry], dict[str, SlideFolder]]  # with the work done on each outside any study


def slides_of(table: pd.DataFrame, home: Path) -> Slides:
    earlier = earlier_work(entries := sheet.entries_of(table, home))
    return with_typed_pixel_sizes(entries, earlier), earlier


def _written_at(file: Path) -> int:
    return file.stat().st_mtime_ns if file.is_file() else 0


def run_sheet(
    slides: Slides,
    source: Path,
    opened: Study | None,
    out: Path,
    settings: Settings,
    mpp: float | None,
    options: dict[str, Any],
    primary: str,
    on_problems: Callable[[list[str | None]], object],
    on_results: Callable[[Study], object],
) -> None:
    """`on_results` gets the study unless the run was refused, even if some slides failed or it was cancelled."""
    (entries, earlier), choices = slides, {name: one for name, one in options.items() if name != "scheduler"}
    with holding(out, source):
        usual_classes = None
        if opened and not Study.is_at(out):
            copy_work(opened, out)
            usual_classes = opened.usual_classes
        study, before = plan(out, entries, settings, mpp, usual_classes), _written_at(out / POOLED)
        adopt_corrections(study, earlier)
        study.remember(COMPARISON, (study.recall(COMPARISON) or choices) | {"primary": primary})
        drafts.keep(source, drafts.OUT, {"path": str(study.path)})
        try:
            finished(study, choices, options.get("scheduler"))
        except SlidesFailed as error:
            on_problems([error.problems.get(one.name) for one in entries])
            raise
        finally:
            if Study.is_at(out) and (not before or _written_at(out / POOLED) != before):
                if source.is_dir():  # the study now holds what was typed
                    drafts.keep(source, drafts.SHEET, {})
                drafts.keep(out, drafts.SETTINGS, {})
                on_results(Study.open(out))


def outdate_report(study: Study) -> None:
    """Leave a note that is newer than the report, so that it is written again when it is next asked for."""
    study.remember(OUTDATED, {})


def refresh_report(study: Study) -> None:
    """Bring in any corrections, blind scores and other choices since it was written."""
    study = refreshed(Study.open(study.path))
    sources = [study.path / POOLED, study.path / f"{OUTDATED}.json", *(study.path / SCORING).rglob("*.json")]
    if max(map(_written_at, sources)) > _written_at(study.path / REPORT):
        if (study.path / PENDING).is_file():  # `run` would go on with it, under settings that may have been given up
            raise InputError("The last run is unfinished, and the report is out of date: press Run, under Slides.")
        with suppress(SlidesFailed) if study.problems() else nullcontext():
            run(study.path)
