"""The sample sheet: a row for each slide, read from a file or made from a folder."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nephrolens._utils.progress import silently
from nephrolens._utils.words import FEW, listed
from nephrolens.analysis.dataset import OF_SHEET
from nephrolens.analysis.subjects import folded, without_summaries
from nephrolens.cohort.locating import located, sheet_of_folder, with_paths_completed
from nephrolens.core.errors import InputError, check_positive
from nephrolens.core.slide import SAME_PIXEL_SIZE
from nephrolens.features.table import LEADING_COLUMNS
from nephrolens.io import slides
from nephrolens.io.tables import read_table, row_name, tidied, with_subjects
from nephrolens.settings import Settings

FILE_COLUMNS = ("slide", "structures", "regions", "nuclei")
MAX_ROWS = 100_000

type SheetLike = str | Path | pd.DataFrame


@dataclass(frozen=True)
class Entry:
    """One row. `name` is the `slide` of the tables, `files` holds its paths, and `about` travels into the tables.

    Attributes
    ----------
    mpp_is_common
        Whether `mpp` was given for the whole sheet, and so yields to a correction of that.
    is_guess
        Whether the slide is not at the path that was typed, but only likely to be the one meant.
    content, folder
        In a study, what the slide's file holds, and the name of the folder that belongs to that.
    pixels
        The same with any other files of the slide. Results depend on these, while a user's work stays with `content`.
    """

    name: str
    files: dict[str, Path]
    mpp: float | None = None
    stain: str | None = None
    species: str | None = None
    section: str | None = None
    about: dict[str, Any] = field(default_factory=dict)
    mpp_is_common: bool = False
    is_guess: bool = field(default=False, compare=False)
    content: str | None = None
    folder: str | None = None
    pixels: str | None = None

    def settings(self, common: Settings) -> Settings:
        """The study's settings with this row's own. Its pixel size is that of the file, before any resampling."""
        return common.changed(stain=self.stain or common.staining.stain, species=self.species or common.finding.species)


def read_sheet(sheet: SheetLike) -> list[Entry]:
    """The entries of a CSV or xlsx file, of a folder of images, or of a DataFrame."""
    if isinstance(sheet, pd.DataFrame):
        return entries_of(tidied(sheet, ["slide"], "The sheet"), Path.cwd())
    path = Path(sheet)
    if slides.is_slide(path):
        return entries_of(pd.DataFrame({"slide": [path.name]}), path.parent)
    if path.is_dir():
        return entries_of(sheet_of_folder(path), path)
    return entries_of(read_table(path, ["slide"], numbered=True), path.parent)


def entries_of(table: pd.DataFrame, folder: Path) -> list[Entry]:
    table = without_summaries(table)
    if (unnamed := (table["slide"].isna() & table.notna().any(axis=1)).to_numpy()).any():
        first = int(unnamed.argmax())
        raise InputError(
            f"{row_name(table, first)} of the sheet has no slide ({', '.join(map(str, table.iloc[first].dropna()))}): "
            "fill it in or delete it."
        )
    table = table.dropna(how="all")
    if not 0 < len(table) <= MAX_ROWS:
        raise InputError(f"The sheet has {len(table):,} rows: give it one for each slide, up to {MAX_ROWS:,}.")
    typed, table = table["slide"], with_subjects(with_paths_completed(table, FILE_COLUMNS, folder))
    table = table.assign(**{column: folded(table[column]) for column in {"group", "subject"} & set(table)})
    entries = [
        replace(
            _entry({key: value for key, value in row.items() if pd.notna(value)}, list(table), folder),
            is_guess=row["slide"] != as_typed,
        )
        for row, as_typed in zip(table.to_dict("records"), typed, strict=True)
    ]
    if twice := [key for key, n in Counter((one.files["slide"], one.section) for one in entries).items() if n > 1]:
        raise InputError(f"{twice[0][0].name} is in the sheet twice: delete one row, or give each its own section.")
    return uniquely_named(entries)


def sheet_of(entries: list[Entry], home: Path | None = None) -> tuple[pd.DataFrame, Path]:
    """The sheet that gives these entries, and the folder that its paths start from."""
    home = home or entries[0].files["slide"].parent
    rows = [
        {what: str(file.relative_to(home) if file.is_relative_to(home) else file) for what, file in one.files.items()}
        | {"mpp": None if one.mpp_is_common else one.mpp, "stain": one.stain}
        | one.about
        for one in entries
    ]
    return pd.DataFrame(rows, dtype=object), home


def _entry(row: dict[Any, Any], columns: list[Any], folder: Path) -> Entry:
    files = {column: located(str(row[column]), folder) for column in FILE_COLUMNS if column in row}
    name = slides.slide_name(files["slide"]) + (f" ({row['section']})" if "section" in row else "")
    try:
        mpp = check_positive("pixel size", float(str(row["mpp"]).replace(",", "."))) if "mpp" in row else None
    except ValueError as error:
        raise InputError(
            f"The mpp of {name} is '{row['mpp']}': write a number of µm per pixel, such as 0.25."
        ) from error
    own = Settings(stain=row.get("stain", "auto"), species=row.get("species"))
    about = {
        OF_SHEET + column if column in LEADING_COLUMNS else str(column): row.get(column)
        for column in columns
        if column not in (*FILE_COLUMNS, "mpp", "stain")
    }
    return Entry(
        name,
        files,
        mpp,
        own.staining.stain if own.staining.stain != "auto" else None,
        own.finding.species,
        row.get("section"),
        about,
    )


def with_common_mpp(entries: list[Entry], mpp: float | None) -> list[Entry]:
    """`mpp` serves the rows that give none."""
    if mpp is None:
        return entries
    mpp = check_positive("pixel size", mpp)
    given = [one if one.mpp and not one.mpp_is_common else replace(one, mpp=mpp, mpp_is_common=True) for one in entries]
    _check_meant_for_all([one for one in given if one.mpp_is_common], mpp)
    return given


def _check_meant_for_all(entries: list[Entry], mpp: float) -> None:
    """A size that was given because some files state none must not overrule the others."""
    stated = {}
    for entry in entries:
        with suppress(InputError), silently():  # a broken file is reported when its turn comes
            stated[entry.name] = slides.stated_spacing(entry.files["slide"])
    lacking = [name for name, own in stated.items() if own is None]
    others = {name: own[1] for name, own in stated.items() if own and not np.allclose(own, mpp, rtol=SAME_PIXEL_SIZE)}
    if lacking and others:
        name, size = next(iter(others.items()))
        raise InputError(
            f"{listed(lacking, FEW)} states no pixel size, but {name} states {size:.4g} µm, so it is unclear which "
            f"slides {mpp:g} µm is for: write it in those rows of the sheet's `mpp` column instead."
        )


def uniquely_named(entries: list[Entry]) -> list[Entry]:
    """Tell slides of one name apart by their folders."""
    counts, used, named = Counter(one.name.casefold() for one in entries), set[str](), []
    for entry in entries:
        path = entry.files["slide"]
        longer = [f"{path.parent.name}_{entry.name}", f"{path.parent.parent.name}_{path.parent.name}_{entry.name}"]
        options = chain(
            [entry.name] * (counts[entry.name.casefold()] == 1), longer, (f"{entry.name}_{n}" for n in count(2))
        )
        name = next(one for one in options if one.casefold() not in used)
        used.add(name.casefold())
        named.append(replace(entry, name=name))
    return named
