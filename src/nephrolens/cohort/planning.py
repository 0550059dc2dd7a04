"""From a sheet to a study: which file each row is, and which of the study's folders is that file's."""

import shutil
from collections.abc import Iterable
from dataclasses import replace
from itertools import chain, count
from pathlib import Path

from nephrolens._utils.progress import merged, notify, prefixed, report
from nephrolens._utils.words import listed
from nephrolens.cohort import format_1
from nephrolens.cohort.folder import SLIDES, USER_FILES, SlideFolder, folder_name
from nephrolens.cohort.locating import outlines_beside
from nephrolens.cohort.notebook import noted_folders
from nephrolens.cohort.sheet import Entry, with_common_mpp
from nephrolens.cohort.study import Study
from nephrolens.core.errors import InputError
from nephrolens.io.atomic import writing
from nephrolens.io.identity import content_of, is_present, pixels_of
from nephrolens.io.settings import to_dict, with_options
from nephrolens.pipeline.outliner import without_artefacts
from nephrolens.segmentation import finders
from nephrolens.settings import Settings

FILES_LISTED = 3


def plan(
    out: Path,
    entries: list[Entry],
    settings: Settings,
    mpp: float | None = None,
    usual_classes: tuple[str, ...] | None = None,
) -> Study:
    """The study that `out` is to become. `mpp` serves the rows that give none.

    It depends on an earlier study there only for its `usual_classes`, and for what is stored with each slide.
    """
    out, settings = out.resolve(), with_options(None, to_dict(settings))  # whole paths, which hold on any worker
    earlier = Study.open(out) if Study.is_at(out) else Study(out, [], settings)
    if any("structures" not in entry.files for entry in entries) or settings.finding.classes:
        finders.wanted_classes(without_artefacts(settings.finding))
    if mpp and all(entry.mpp and not entry.mpp_is_common for entry in entries):
        notify("Every row of the sheet has its own pixel size, so --mpp changes nothing: correct the `mpp` column.")
    entries = _identified(with_common_mpp(entries, mpp), earlier)
    _check_reachable(entries, earlier)
    usual = earlier.usual_classes if usual_classes is None else usual_classes
    study = Study(out, _with_folders(entries, earlier), settings, mpp, usual)
    names = {entry.name for entry in entries}
    folders = {entry.folder for entry in study.entries} | {one.folder for one in earlier.entries if one.name in names}
    if gone := [entry.name for entry in earlier.measured_entries() if entry.folder not in folders]:
        notify(f"{len(gone)} slides, such as {gone[0]}, are no longer in the sheet, and so leave the results.")
    if unused := [
        file for one in entries if "structures" not in one.files and (file := outlines_beside(one.files["slide"]))
    ]:
        notify(
            f"The outlines beside {len(unused)} slides, such as {unused[0].name}, are not used: "
            "to measure them, name them in the sheet's `structures` column."
        )
    return study


def _identified(entries: list[Entry], earlier: Study) -> list[Entry]:
    """With their content. A file that was only guessed at never takes the place of another of its name."""
    before, identified = {entry.name: entry for entry in earlier.entries}, []
    for done, entry in enumerate(entries):
        report("Checking the files", done, len(entries))
        old, file = before.get(entry.name), entry.files["slide"]
        with prefixed("Checking the files", (done, len(entries))):
            if (
                entry.is_guess
                and old
                and old.content
                and old.files["slide"] != file
                and not format_1.holds(file, old.content)
            ):
                raise InputError(
                    f"{file} is not the {entry.name} that this study measured, which was {old.files['slide']}: "
                    "bring that back, or write the path of the new one in the sheet."
                )
            identified.append(replace(entry, content=content_of(file), pixels=pixels_of(file)))
    return identified


def _check_reachable(entries: list[Entry], earlier: Study) -> None:
    measured = {entry.name for entry in earlier.measured_entries()}
    files = [file for entry in entries if entry.name in measured for file in entry.files.values()]
    if missing := [str(file) for file in files if not is_present(file)]:
        raise InputError(
            f"There is no file at {listed(missing, FILES_LISTED)}: connect the drive, or correct the sheet. "
            "The study's results are kept as they were."
        )


def _with_folders(entries: list[Entry], earlier: Study) -> list[Entry]:
    """Each slide gets the folder that belongs to its content, under any name, or else a new one."""
    home = earlier.path / SLIDES
    owners = {path.name: SlideFolder(path).owner() for path in sorted(home.glob("*/"))}
    owners |= {
        one.folder: (one.content, one.section)
        for one in earlier.entries
        if one.folder and not owners.get(one.folder, [None])[0]
    }
    by_content: dict[str | None, list[str]] = {}
    for name, (content, _) in owners.items():
        by_content.setdefault(content, []).append(name)
    fingerprints = list(filter(format_1.is_fingerprint, by_content))
    before = {(one.files["slide"], one.section): one.folder or "" for one in earlier.entries}
    fitting = []
    for entry in entries:
        contents = [entry.content, *(one for one in fingerprints if format_1.holds(entry.files["slide"], one))]
        fitting.append([name for content in filter(None, contents) for name in by_content.get(content, ())])

    chosen: dict[int, str] = {}
    taken: set[str] = set()

    def claim(position: int, names: Iterable[str]) -> None:
        if position not in chosen and (name := next((one for one in names if one.casefold() not in taken), None)):
            chosen[position] = name
            taken.add(name.casefold())

    for k, entry in enumerate(entries):  # first those that stayed where they were, as two files may be copies
        own = before.get((entry.files["slide"], entry.section), "")
        claim(k, [own] * bool(own and (own in fitting[k] or not entry.content or not owners[own][0])))
    for k, entry in enumerate(entries):
        same = [name for name in fitting[k] if owners[name][1] == entry.section]
        claim(k, sorted(same, key=lambda name: not SlideFolder(home / name).drawn_inputs()))
    noted = set(noted_folders(earlier))
    for k, entry in enumerate(entries):  # one that holds only another file's results is free to take
        folder = SlideFolder(home / (name := folder_name(entry.name)))
        if k not in chosen and name in owners and entry.content and name not in noted and not folder.drawn_inputs():
            claim(k, [name])
            folder.forget_results() if k in chosen else None
    taken |= {name.casefold() for name in owners}
    said = []
    for k, entry in enumerate(entries):
        is_new = k not in chosen
        claim(k, chain([name := folder_name(entry.name)], (f"{name}_{n}" for n in count(2))))
        folder = SlideFolder(home / chosen[k])
        if is_new and (whole := [name for name in fitting[k] if owners[name][1] is None and entry.section]):
            copy_drawn(SlideFolder(home / whole[0]), folder, USER_FILES)  # the slide has been divided into sections
        elif (
            is_new
            and (old := before.get((entry.files["slide"], entry.section)))
            and SlideFolder(home / old).drawn_inputs()
        ):
            said.append(
                (entry.name, f"{entry.name} is now another file, so what you drew on the earlier one is kept aside.")
            )
        elif is_new and any(SlideFolder(home / name).drawn_inputs() for name in set(fitting[k]) - {*chosen.values()}):
            said.append((entry.name, f"What you drew on {entry.name} is kept aside, under its section's earlier name."))
        if entry.content:
            folder.note(content=entry.content, section=entry.section)
    for sentence in merged(said):
        notify(sentence)
    return [replace(entry, folder=chosen[k]) for k, entry in enumerate(entries)]


def copy_drawn(source: SlideFolder, target: SlideFolder, kinds: Iterable[str]) -> list[str]:
    """Copy what there is of some kinds of a user's work, and return those."""
    present = [what for what in kinds if source.file(what).is_file()]
    for what in present:
        with writing(target.file(what)) as scratch:
            shutil.copyfile(source.file(what), scratch)
    return present
