"""The sheet that the Study widget first shows, from a folder or a file, and groups from the names of its slides."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from nephrolens.cohort import locating, sheet
from nephrolens.cohort.study import Study
from nephrolens.io import tables
from nephrolens.io.identity import is_present

RESULTS_FOLDER = "nephrolens-study"


def group_in(slide: str, names: Sequence[str]) -> str | None:
    """The one group whose name stands in a slide's as a word, so that `treated` isn't found in `untreated`."""

    def words(text: str) -> str:
        spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
        return f" {' '.join(re.findall(r'[^\W\d_]+|\d+', spaced.casefold()))} "

    found = [
        name
        for name in names
        if words(name).strip() and words(name) in words(str(Path(slide).with_suffix("")) if slide else "")
    ]
    found = [name for name in found if not any(other != name and words(name) in words(other) for other in found)]
    return found[0] if len(found) == 1 else None


def sheet_of_folder(path: Path, earlier: Study | None, only: Sequence[Path]) -> pd.DataFrame:
    """The sheet of the study that was made of a folder, if any, and the folder's other slides, or `only` some."""
    table = locating.sheet_of_folder(path)
    if only:
        table = table[[any(map((path / name).is_relative_to, only)) for name in table["slide"]]]
    if earlier is None:
        return table
    known = {entry.files["slide"] for entry in earlier.entries}
    is_new = [locating.located(name, path) not in known for name in table["slide"]]
    return pd.concat([sheet.sheet_of(earlier.entries, path.resolve())[0], table[is_new]])


def usual_results_folder(source: Path, table: pd.DataFrame | None) -> Path:
    """In a folder of slides, or beside a sheet, where it must not take the place of a study of other slides."""
    if table is None:
        return source / RESULTS_FOLDER
    out = source.with_name(RESULTS_FOLDER)
    known = {entry.files["slide"] for entry in Study.open(out).entries} if Study.is_at(out) else set()
    is_other = known.isdisjoint(locating.located(cell, source.parent) for cell in table["slide"].dropna())
    return source.with_name(f"{out.name}-{source.stem}") if is_other and any(map(is_present, known)) else out


def sheet_in(path: Path) -> pd.DataFrame:
    """A sheet's file, with what it leaves out filled in for the user to check: subjects, whole names and outlines."""
    table = tables.with_subjects(tables.read_table(path, ["slide"]))
    table = locating.with_paths_completed(table, sheet.FILE_COLUMNS, path.parent)
    return table if "structures" in table else locating.with_outlines_beside(table, path.parent)
