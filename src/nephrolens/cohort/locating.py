"""Finding slides and their outlines on disk: all of a folder, or those that a sheet names."""

import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path, PureWindowsPath

import pandas as pd

from nephrolens._utils.progress import notify
from nephrolens._utils.words import FEW, listed
from nephrolens.core.errors import InputError
from nephrolens.io import outlines, slides
from nephrolens.io.identity import is_present
from nephrolens.io.outputs import REPORT, written_in

_LABEL_FOLDERS = ("masks", "labels", "annotations", "outlines", "structures")
_LABEL_ENDING = re.compile(r"[ _.-](masks?|labels?|classes|annotations?|outlines|structures)$", re.IGNORECASE)
_SAVED_BESIDE = (".xml", ".geojson", ".annotations")


def sheet_of_folder(folder: Path) -> pd.DataFrame:
    """Every image, with the outlines that share its name. A subfolder is a group, and one within that a subject."""
    files = slides.without_parts(
        path
        for path in sorted(folder.rglob("*"), key=_as_people_count)
        if (_is_file_or_slide(path) or _leads_nowhere(path))
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )
    results = {path.parent for path in files if path.name == "study.json"}
    results.update(*(written_in(path.parent) for path in files if path.name == REPORT))
    images = []
    drawn: dict[tuple[tuple[str, ...], str], list[str]] = {}
    for path in files:
        *folders, _ = path.relative_to(folder).parts
        name, suffix = slides.slide_name(path), path.suffix.lower()
        is_labels = (
            suffix not in slides.SUFFIXES
            or _LABEL_ENDING.search(name)
            or {*map(str.lower, folders)} & {*_LABEL_FOLDERS}
        )
        place = tuple(one for one in folders if one.lower() not in (*_LABEL_FOLDERS, "images", "slides"))
        if not results.isdisjoint([path, *path.parents]):
            continue
        if not is_labels:
            images.append((path, place, name.casefold()))
        elif suffix in outlines.READABLE:
            drawn.setdefault((place, _outlined_name(name)), []).append(path.relative_to(folder).as_posix())
    for kind, remedy in filter(None, dict.fromkeys(slides.UNREADABLE.get(path.suffix.lower()) for path in files)):
        notify(f"{folder.name} holds slides in {kind} format, which are left out. To read one, {remedy}.")
    if not images:
        raise InputError(
            f"There are no images in {folder}: choose a folder with {', '.join(slides.SUFFIXES[:9])} files."
        )
    rows = [
        {
            "slide": path.relative_to(folder).as_posix(),
            "structures": drawn.get((place, name), [None])[0],
            **dict(zip(("group", "subject"), place, strict=False)),
        }
        for path, place, name in images
    ]
    used = {row["structures"] for row in rows}
    if unused := [file for own in drawn.values() for file in own if file not in used]:
        notify(
            f"No slide takes its outlines from {listed(unused, FEW)}: if one should, name the file in a sheet's "
            "`structures` column."
        )
    return pd.DataFrame(rows).dropna(axis=1, how="all")


def _as_people_count(path: Path) -> tuple[list[list[str | int]], Path]:
    """So that m2 comes before m10."""
    return [[int(run) if run.isdecimal() else run for run in re.split(r"(\d+)", part)] for part in path.parts], path


def _outlined_name(name: str) -> str:
    """The slide that outlines are named after. QuPath's scripts leave its extension in, as in `a.svs.geojson`."""
    bare = Path(_LABEL_ENDING.sub("", name))
    return (slides.slide_name(bare) if slides.is_slide(bare) else bare.name).casefold()


def _is_file_or_slide(path: Path) -> bool:
    return path.is_file() or (slides.is_slide(path) and is_present(path))


def _leads_nowhere(path: Path) -> bool:
    """A link to a slide on an unplugged drive is a missing slide, and not one less."""
    return path.is_symlink() and not path.exists()


def located(typed: str, folder: Path) -> Path:
    """A path as typed on any system."""
    return (folder / typed.strip('"').replace("\\", "/")).resolve()


def with_paths_completed(table: pd.DataFrame, columns: Sequence[str], folder: Path) -> pd.DataFrame:
    """A sheet whose paths lead to files, where it is from another computer or leaves out part of its slides' names."""
    table = table.assign(**{name: _from_another_computer(table[name], folder) for name in columns if name in table})
    return table.assign(slide=_with_whole_names(table["slide"], folder))


def _from_another_computer(typed: pd.Series, folder: Path) -> pd.Series:
    """Whole paths as paths from the sheet's folder, if they have all moved there together.

    Where one of their folders is on this computer, a file that isn't in it is missing, and no other is taken for it.
    """
    paths = {name: path for name in typed.dropna() if (path := PureWindowsPath(name.strip('"'))).anchor}
    if not paths or any(located(name, folder).parent.is_dir() for name in paths):
        return typed
    levels = zip(*(path.parent.parts[1:] for path in paths.values()), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    options = [{name: "/".join(path.parts[1 + start :]) for name, path in paths.items()} for start in range(shared + 1)]
    present = [{name: rest for name, rest in option.items() if is_present(folder / rest)} for option in options]
    if best := max(present, key=len):
        name, rest = next(iter(best.items()))
        notify(f"The sheet's paths are not on this computer, so {name} and the like are taken to be {folder / rest}.")
    return typed.replace(best)


def _with_whole_names(typed: pd.Series, folder: Path) -> pd.Series:
    """Slides as paths, where a sheet leaves out their extension or subfolder, or has another letter case."""
    missing = [name for name in typed.dropna().unique() if not _is_file_or_slide(located(name, folder))]
    if not missing:
        return typed
    meant: dict[str, list[str]] = {}
    for pattern in ("*/*", "*"):  # what lies beside the sheet wins
        level: dict[str, list[str]] = {}
        for path in sorted(one.relative_to(folder) for one in folder.glob(pattern)):
            if path.suffix.lower() in slides.SUFFIXES and path.parent.name.lower() not in _LABEL_FOLDERS:
                bare = path.with_name(slides.slide_name(path))
                for name in {path.name, bare.name, path.as_posix(), bare.as_posix()}:
                    level.setdefault(name.casefold(), []).append(path.as_posix())
        meant |= level
    found = {name: meant[key] for name in missing if (key := name.replace("\\", "/").casefold()) in meant}
    for name, paths in found.items():
        if len(paths) > 1:
            raise InputError(f"The slide '{name}' could be {' or '.join(paths)}: write which in the sheet.")
    if moved := [
        paths[0] for name, paths in found.items() if "/" in paths[0] and len(PureWindowsPath(name).parts) == 1
    ]:
        notify(f"Slides that aren't beside the sheet are taken from its subfolders, such as {moved[0]}.")
    return typed.replace({name: paths[0] for name, paths in found.items()})


def outlines_beside(slide: Path) -> Path | None:
    """The outlines that ImageScope, QuPath or HALO saved next to a slide, under its name."""
    candidates = (slide.with_name(slides.slide_name(slide) + suffix) for suffix in _SAVED_BESIDE)
    return next(filter(Path.is_file, candidates), None)


def with_outlines_beside(table: pd.DataFrame, folder: Path) -> pd.DataFrame:
    """A sheet with a `structures` column that names them."""

    def beside(typed: str) -> str | None:
        file = outlines_beside(located(typed, folder))
        return (
            None
            if file is None
            else str(file.relative_to(home) if file.is_relative_to(home := folder.resolve()) else file)
        )

    return table.assign(structures=table["slide"].map(beside, na_action="ignore"))
