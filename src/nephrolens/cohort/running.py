"""Running a study. Its last good results stay until whole new ones take their place."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from filelock import FileLock, Timeout

from nephrolens._utils.progress import mention, merged, notify, recording, report
from nephrolens.cohort import dispatch, settling
from nephrolens.cohort.dispatch import ClusterLost, Step, attempt
from nephrolens.cohort.folder import OUTLINES, SLIDES
from nephrolens.cohort.pooling import pooled, with_sheet_columns_apart
from nephrolens.cohort.sheet import Entry
from nephrolens.cohort.study import ANIMALS, COMPARISON, PENDING, POOLED, RESULTS, SUMMARY, Outcome, Study
from nephrolens.core.errors import InputError
from nephrolens.io.atomic import move, remove_abandoned, scratch_folder
from nephrolens.io.identity import content_of, pixels_of
from nephrolens.io.outputs import REPORT, output_folder, replacing
from nephrolens.io.tables import write_table
from nephrolens.pipeline.inputs import release_identity
from nephrolens.pipeline.pipeline import Pipeline
from nephrolens.pipeline.stages import FIND, MEASURE
from nephrolens.pipeline.store import UNKEYED, Record, Stage

PRISM, PAPER_FIGURES = "prism.xlsx", ("figure.svg", "figure.pdf", "figure.tif")
LOCK = ".nephrolens.lock"
LOCK_WAIT_SECONDS = 3  # long enough for a widget that is only bringing the table up to date
SMALL_PIXELS = 2**21  # such images can't keep the threads busy, so several run at once
CAUSES_LISTED = 20


class SlidesFailed(InputError):
    """`problems` has each failed slide's, under its name."""

    def __init__(self, problems: dict[str, str], total: int, consequence: str) -> None:
        causes = merged((name, f"{name}: {why}") for name, why in problems.items())
        listed = "".join(f"\n  {cause}" for cause in causes[:CAUSES_LISTED])
        super().__init__(f"{len(problems)} of {total} slides failed; {consequence}.{listed}")
        self.problems = problems


@contextmanager
def holding(out: Path, *inputs: object) -> Iterator[None]:
    """Check that a folder can be a study without loss to anything in it, and keep other runs out of it."""
    output_folder(out, [SUMMARY, RESULTS, ANIMALS, REPORT, PRISM, *PAPER_FIGURES], *inputs)
    is_begun = (out / LOCK).exists()  # a first run may have been killed before it said what the folder is
    needed = [POOLED, PENDING, *[SLIDES, f"{COMPARISON}.json"] * (not is_begun)]
    if not Study.is_at(out) and (taken := [name for name in needed if (out / name).exists()]):
        raise InputError(f"{out} holds {taken[0]}, which a study would overwrite: choose a new folder.")
    out.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(out / LOCK).acquire(timeout=LOCK_WAIT_SECONDS)
    except Timeout as error:
        raise InputError(f"{out} is being run by another window or command: wait for it, or cancel it.") from error
    with lock:
        for folder in (out, *(out / SLIDES).glob("*/")):
            remove_abandoned(folder)
        yield


def run_study(study: Study, scheduler: str | None = None, adjust: Callable[[Study], Study] | None = None) -> Study:
    """Do what the slides of a planned study lack, and write its table and summary. The caller is `holding` it.

    `adjust` may overrule what was settled for all slides.
    """
    earlier = Study.open(study.path) if Study.is_at(study.path) else None
    if earlier and earlier.outcomes:
        earlier.save()  # format 1 keeps its outcomes in the slides' folders, which are about to change
    _save_unfinished(study, earlier)
    try:
        with recording() as notices:
            study, failed = _settled(study, scheduler)
            study = adjust(study) if adjust else study
        _save_unfinished(study := replace(study, notices=notices), earlier)
        sound = [entry for entry in study.entries if entry.name not in failed]
        study = _published(study, failed | _measured(sound, study.pipeline, scheduler), earlier)
    except InputError as error:
        if not isinstance(error, ClusterLost):  # choices that were refused must not come back
            (study.path / PENDING).unlink(missing_ok=True)
        raise
    (study.path / PENDING).unlink(missing_ok=True)
    for notice in study.all_notices()[len(study.notices) :]:
        notify(notice)
    return study


def refreshed(study: Study) -> Study:
    """The study, after measuring again the slides that the user has corrected. Their outlines stay as they saw them."""
    if not corrected_since_run(study):
        return study
    with holding(study.path):
        if not (corrected := corrected_since_run(earlier := Study.open(study.path))):
            return earlier
        earlier.save()
        due = {
            entry.name: entry
            for entry in earlier.entries
            if entry.name in corrected or not (earlier.outcomes[entry.name].problem or _is_current(earlier, entry))
        }
        for entry in due.values():
            earlier.check_unchanged(entry)
            due[entry.name] = replace(entry, content=content_of(file := entry.files["slide"]), pixels=pixels_of(file))
        study = replace(earlier, entries=[due.get(entry.name, entry) for entry in earlier.entries])

        def pipeline(entry: Entry, workers: int | None = None) -> Pipeline:
            own, seen = study.pipeline(entry, workers), study.outcomes[entry.name].value.get("found_key", UNKEYED)
            is_kept = study.folder(entry).store.whole(FIND, seen) is not None
            own.inputs = replace(own.inputs, found_key=seen if is_kept else None)
            return own

        return _published(study, study.outcomes | _measured(list(due.values()), pipeline, None), earlier)


def check_slides(study: Study) -> None:
    if problems := study.problems():
        raise SlidesFailed(problems, len(study.entries), "any others are done")


def corrected_since_run(study: Study) -> set[str]:
    return {
        entry.name
        for entry in study.entries
        if (outcome := study.outcomes.get(entry.name))
        and not study.folder(entry).is_as_drawn(outcome.value.get("drawn", {}))
    }


def _is_current(study: Study, entry: Entry) -> bool:
    """Whether a slide's table is the study's, and of this release. Two releases' numbers are never pooled."""
    record = study.folder(entry).measured()
    return bool(
        record and record.key == study.outcomes[entry.name].key and record.value.get("release") == release_identity()
    )


def _save_unfinished(study: Study, earlier: Study | None) -> None:
    study.save(PENDING) if earlier and earlier.outcomes else study.save()


def _settled(study: Study, scheduler: str | None) -> tuple[Study, dict[str, Outcome]]:
    """With what is one for all slides, and the outcomes of those that have failed so far, which have no say in it."""
    settling.point_out_copies(study.entries)
    outcomes = {}
    for done, entry in enumerate(study.entries):
        report("Opening slides", done, len(study.entries))
        outcomes[entry.name] = attempt(Pipeline.opened, study.pipeline(entry))
    sizes = {name: max(one.value["spacing"]) for name, one in outcomes.items() if not one.problem}
    bare = [one for one in study.entries if one.name in sizes and not study.folder(one).file(OUTLINES).is_file()]
    if settling.sizes_differ(sizes):  # a wrong pixel size shows in what is found, and must not coarsen the others
        outcomes |= _done(FIND, Pipeline.keep_found, bare, study.pipeline, scheduler)
    failed = {name: one for name, one in outcomes.items() if one.problem}
    study = settling.with_pixel_size(study, {name: size for name, size in sizes.items() if name not in failed})
    study = settling.with_stains(study, [entry for entry in study.entries if entry.name not in failed])
    unnamed = [one for one in bare if one.name not in failed and _is_species_sought(study, one)]
    found = _done(FIND, Pipeline.keep_found, unnamed, study.pipeline, scheduler)
    failed |= {name: one for name, one in found.items() if one.problem}
    widths = {name: one.value.get("widths", {}) for name, one in found.items()}
    return settling.with_species(study, widths), failed


def _is_species_sought(study: Study, entry: Entry) -> bool:
    finding = entry.settings(study.settings).finding
    return not finding.species and (bool(finding.classes) or "structures" not in entry.files)


def _measured(entries: list[Entry], pipeline: Callable[..., Pipeline], scheduler: str | None) -> dict[str, Outcome]:
    return _done(MEASURE, Pipeline.measured, entries, pipeline, scheduler)


def _done(
    stage: Stage, step: Step, entries: list[Entry], pipeline: Callable[..., Pipeline], scheduler: str | None
) -> dict[str, Outcome]:
    def stored(own: Pipeline) -> Record:
        assert own.store
        return own.store.whole(stage, own.key(stage)) or Record("", {})

    outcomes = {}
    for done, entry in enumerate(entries):
        report("Looking for finished slides", done, len(entries))
        outcomes[entry.name] = attempt(stored, pipeline(entry))
    waiting = [entry for entry in entries if not outcomes[entry.name].key]
    if stage is MEASURE and 0 < len(waiting) < len(entries):
        mention(f"{len(entries) - len(waiting)} of the {len(entries)} slides are already done.")
    return outcomes | (_dispatched(step, waiting, pipeline, scheduler) if waiting else {})


def _dispatched(
    step: Step, entries: list[Entry], pipeline: Callable[..., Pipeline], scheduler: str | None
) -> dict[str, Outcome]:
    if scheduler:
        outcomes = dispatch.on_cluster(step, [partial(pipeline, entry) for entry in entries], scheduler)
    else:
        shapes = (attempt(Pipeline.opened, pipeline(entry)).value.get("shape", ()) for entry in entries)
        small = len(entries) > 1 and all(math.prod(shape) <= SMALL_PIXELS for shape in shapes)
        outcomes = dispatch.locally(step, [partial(pipeline, entry, 1 if small else None) for entry in entries], small)
    return {entry.name: outcome for entry, outcome in zip(entries, outcomes, strict=True)}


def _published(study: Study, outcomes: dict[str, Outcome], earlier: Study | None) -> Study:
    """Write the new table and summary, unless they lack a slide that the earlier ones have."""
    study = replace(study, outcomes={entry.name: outcomes[entry.name] for entry in study.entries})
    sound = earlier.measured_entries() if earlier else []
    names, folders, problems = {one.name for one in sound}, {one.folder for one in sound}, study.problems()
    if any(one.name in problems and (one.name in names or one.folder in folders) for one in study.entries):
        consequence = "the study keeps its earlier results until they are mended, or taken out of the sheet"
        raise SlidesFailed(problems, len(study.entries), consequence)
    study = with_sheet_columns_apart(study)
    with scratch_folder(study.path) as scratch:
        write_table(scratch / POOLED, pooled(study))
        with replacing(study.path) as others:
            write_table(others / SUMMARY, study.summary())
        move(scratch / POOLED, study.path / POOLED)
    study.save()
    return study
