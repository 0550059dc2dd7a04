"""Finding the table in a CSV file or a workbook, among titles, units, totals and empty rows."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import filterfalse, islice
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv

from nephrolens._utils.progress import notify
from nephrolens._utils.words import FEW, listed
from nephrolens.core.errors import InputError
from nephrolens.io.headings import has_columns, holds_ids, key, missing_columns
from nephrolens.io.table_cells import MISSING, TEXT_COLUMNS

TYPED_BY_PEOPLE_BYTES = 2**22  # a larger file was written by a program, and goes to the fast parser
MAX_TITLE_ROWS = 30
ROW_NUMBER = "row of the file"
_NUMBER = re.compile(r"[-+−(]?[\d.,]*\d[\d.,\s]*(e[-+]?\d+)?\)?", re.IGNORECASE)
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average|median|sd|sem|std\.? ?dev)\.?:?", re.IGNORECASE)
_RULE = re.compile(r"```\w*|:?-+:?")  # dashes alone, or the fence of a table copied from Markdown

type Rows = list[list[str]]


class _Decimal(str):
    """The text of a cell that a workbook holds as a number."""


def _header_row(rows: Rows, required: Sequence[str], loosely: bool) -> int | None:
    """The first row with these columns. A title or a row of an export's details may have one too, but is narrower."""
    widths = [sum(map(bool, row)) for row in rows[:MAX_TITLE_ROWS]]
    fitting = [n for n, width in enumerate(widths) if width and has_columns(rows[n], required, loosely)]
    return next((n for n in fitting if 2 * widths[n] > max(widths)), fitting[0] if fitting else None)


def _words_in(row: list[str]) -> list[int]:
    return [n for n, cell in enumerate(row) if cell.lower() not in MISSING and not _NUMBER.fullmatch(cell)]


def _is_units(row: list[str], names: list[str], below: Rows) -> bool:
    """Whether a row has words where those below have numbers, and names nothing."""
    words = _words_in(row)
    numeric = {n for n in words if all(_NUMBER.fullmatch(one[n]) for one in below if one[n].lower() not in MISSING)}
    is_named = any(key(names[n]) in TEXT_COLUMNS and row[n][0] not in "([" for n in words)
    is_filled = any(map(_NUMBER.fullmatch, row))
    return bool(below and words) and 2 * len(numeric) > len(words) and not is_named and not is_filled


def _is_summary(row: list[str], body: Iterable[list[str]]) -> bool:
    """A word that other rows share is a label: `SD` is also a standard diet, and a strain of rats."""
    if len(words := _words_in(row)) != 1 or not _SUMMARY.fullmatch(word := row[words[0]]):
        return False
    return sum(one[words[0]] == word for one in body) == 1


def _table_below(rows: Rows, header: int, name: str, hidden: int = 0, dtype: Any = "str") -> pd.DataFrame:
    """`hidden` rows at the top aren't counted by a spreadsheet."""
    names, body = rows[header], dict[int, list[str]]()
    for number, row in enumerate(rows[header + 1 :], header + 2 - hidden):
        if any(row[len(names) :]):
            raise InputError(
                f"Row {number} of {name} has more values than there are columns: give each column a heading, and in "
                "CSV put quotes around any comma."
            )
        if row != names and not all(map(_RULE.fullmatch, filter(None, row))):
            body[number] = row[: len(names)] + [""] * (len(names) - len(row))
    top = list(islice(body.values(), MAX_TITLE_ROWS))
    if top and _is_units(top[0], names, top[1:]):
        notify(f"Row {min(body)} of {name} is taken to give the units, and left out.")
        del body[min(body)]
    while len(body) > 1 and _is_summary(body[last := next(reversed(body))], body.values()):
        notify(f"Row {last} of {name} sums up the others, and is left out.")
        del body[last]
    return pd.DataFrame(list(body.values()), pd.Index(list(body), name=ROW_NUMBER), names, dtype=dtype)


def read_text(path: Path, required: Sequence[str]) -> tuple[pd.DataFrame, str]:
    """The table, and the separator of its fields."""
    from bs4 import UnicodeDammit

    with path.open("rb") as file:
        start = file.read(TYPED_BY_PEOPLE_BYTES + 1)
        is_whole = len(start) <= TYPED_BY_PEOPLE_BYTES
        if not is_whole:  # the first accent shows the encoding, however late it comes
            file.seek(len(start := start[: start.rfind(b"\n")]))
            start += b"\n" + next(filterfalse(bytes.isascii, file), b"") if start.isascii() else b""
    if not start:
        raise InputError(f"{path.name} is empty: save it again.")
    decoded = UnicodeDammit(start, user_encodings=["utf-8", "windows-1252"])
    if not (text := decoded.unicode_markup or "") or decoded.contains_replacement_characters:
        raise InputError(f"{path.name} is not text that can be read: save it as 'CSV UTF-8' or as xlsx.")

    def rows(separator: str) -> Iterator[list[str]]:
        for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True):
            yield [cell.strip() for cell in row]

    tops = {separator: list(islice(rows(separator), MAX_TITLE_ROWS)) for separator in ",;\t|"}
    found = [
        (not loosely, len(top[n]), separator, n)
        for loosely in (False, True)
        for separator, top in tops.items()
        if (n := _header_row(top, required, loosely)) is not None
    ]
    if not found:
        widest = max((row for top in tops.values() for row in top[:5]), key=len, default=[])
        raise missing_columns(path.name, widest, required)
    *_, separator, header = max(found, key=lambda candidate: candidate[:2])
    if is_whole:
        everything = list(rows(separator))
        if text.count('"') % 2 and any("\n" in cell for cell in everything[-1]):
            raise InputError(
                f"Row {len(everything)} of {path.name} opens a quotation mark that never closes: delete it."
            )
        return _table_below(everything, header, path.name, hidden=text.startswith("sep=")), separator
    raw_names = next(islice(csv.reader(io.StringIO(text, newline=""), delimiter=separator), header, None))
    # A bare `id` is each object's own here, and a million of those are slow as text.
    texts = [name for name in raw_names if key(name) in TEXT_COLUMNS or (holds_ids(name) and key(name) != "id")]
    table = pyarrow.csv.read_csv(
        path,
        pyarrow.csv.ReadOptions(skip_rows=header, block_size=2**24, encoding=decoded.original_encoding),
        pyarrow.csv.ParseOptions(delimiter=separator),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(texts, pa.string())),
    ).to_pandas(self_destruct=True, split_blocks=True)
    return table, separator


def _shown(cell: Any) -> str:
    if isinstance(cell.value, int) and re.fullmatch("00+", cell.number_format):
        return f"{cell.value:0{len(cell.number_format)}d}"
    if isinstance(cell.value, float):
        return _Decimal(cell.value)
    return "" if cell.value is None else str(cell.value).removesuffix(" 00:00:00").strip()


def _fill_merged(rows: Rows, ranges: Any) -> None:
    """Cells merged down a column, as for the slides of one group, each have the value of the first."""
    for merged in ranges:
        column, (first, *others) = merged.min_col - 1, rows[merged.min_row - 1 : merged.max_row] or [[]]
        for row in others if column < len(first) else ():
            if any(row):
                row.extend([""] * (column + 1 - len(row)))
                row[column] = first[column]


def _rows_of(tab: Any, most: int | None = None) -> Rows:
    tab.reset_dimensions()  # some programs state a wrong size
    return [[_shown(cell) for cell in row] for row in islice(tab.iter_rows(), most)]


def read_workbook(path: Path, required: Sequence[str]) -> pd.DataFrame:
    """The table of the first tab that has the columns, and isn't hidden."""
    import openpyxl

    with path.open("rb") as file:
        book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        tops = {tab.title: _rows_of(tab, MAX_TITLE_ROWS) for tab in book if tab.sheet_state == "visible"}
        for loosely in (False, True):
            headers = {
                title: n for title, top in tops.items() if (n := _header_row(top, required, loosely)) is not None
            }
            if not headers:
                continue
            (title, header), *others = headers.items()
            if others:
                notify(f"Only the tab {title} of {path.name} is read, and not {listed(list(dict(others)), FEW)}.")
            rows = _rows_of(book[title])
            if path.stat().st_size <= TYPED_BY_PEOPLE_BYTES:  # only the slower way of loading shows merged cells
                _fill_merged(rows, openpyxl.load_workbook(file)[title].merged_cells.ranges)
            while rows[header + 1 :] and has_columns(rows[header + 1], required, loosely) and required:
                header += 1  # headings merged across two rows
            table = _table_below(rows, header, path.name, dtype=object)
            return table.map(lambda cell: float(cell) if isinstance(cell, _Decimal) else cell).astype(object)
    widest = max((row for top in tops.values() for row in top[:5]), key=lambda row: sum(map(bool, row)), default=[])
    raise missing_columns(path.name, widest, required)
