"""Bringing into a study what was done on its slides before it existed: one by one, or in another study."""

import shutil
from dataclasses import replace
from pathlib import Path

from nephrolens._utils.progress import merged, notify, report
from nephrolens.cohort.folder import CORRECTIONS, REGIONS, SLIDE, SLIDES, SlideFolder, recall
from nephrolens.cohort.planning import copy_drawn
from nephrolens.cohort.ratings import SCORING
from nephrolens.cohort.sheet import Entry
from nephrolens.cohort.study import MANIFEST, PENDING, Study
from nephrolens.pipeline.stages import MEASURE, OPEN


def earlier_work(entries: list[Entry]) -> dict[str, SlideFolder]:
    """Under each slide's name, the folder of what was done on it outside a study, if anything was."""
    folders = {}
    for done, entry in enumerate(entries):
        report("Checking the files", done, len(entries))
        folders[entry.name] = SlideFolder.outside_a_study(entry.files["slide"])
    return {name: folder for name, folder in folders.items() if folder.path.is_dir()}


def with_typed_pixel_sizes(entries: list[Entry], earlier: dict[str, SlideFolder]) -> list[Entry]:
    """Rows without a pixel size take the one that the user typed for their slide."""
    typed = {
        name: spacing[0] for name, folder in earlier.items() if (spacing := recall(folder.path, SLIDE).get("spacing"))
    }
    sizes = {entry.name: typed[entry.name] for entry in entries if entry.mpp is None and entry.name in typed}
    for sentence in merged(
        (name, f"{name} keeps the {size:g} µm per pixel that you typed.") for name, size in sizes.items()
    ):
        notify(sentence)
    return [replace(entry, mpp=sizes.get(entry.name, entry.mpp)) for entry in entries]


def adopt_corrections(study: Study, earlier: dict[str, SlideFolder]) -> None:
    """Slides that are new to a study bring along what was corrected and drawn on them."""
    said = []
    for entry in study.entries:
        own = study.folder(entry)
        if entry.name in earlier and not (own.drawn_inputs() or own.store.record(OPEN) or own.store.record(MEASURE)):
            brought = copy_drawn(earlier[entry.name], own, (CORRECTIONS, REGIONS))
            said += [(entry.name, f"{entry.name} brings its earlier {what} along.") for what in brought]
    for sentence in merged(said):
        notify(sentence)


def copy_work(study: Study, out: Path) -> None:
    """Begin a new study with another's corrections, blind scores, notes and finished stages."""
    for name in (SLIDES, SCORING):
        if (study.path / name).is_dir():
            shutil.copytree(study.path / name, out / name, copy_function=shutil.copyfile, dirs_exist_ok=True)
    for note in study.path.glob("[!.]*.json"):
        if note.name not in (MANIFEST, PENDING) and not (out / note.name).exists():
            shutil.copyfile(note, out / note.name)
    notify(f"{out.name} begins as a copy of {study.path.name}. What you do in one from now on is not in the other.")
