"""Tables out, a part at a time, and tables in, as people save them."""

import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from nephrolens._utils.progress import notify
from nephrolens.core.errors import InputError, existing_file, reading
from nephrolens.io import headings
from nephrolens.io.atomic import output_path, writing
from nephrolens.io.spreadsheets import ROW_NUMBER, read_text, read_workbook
from nephrolens.io.table_cells import FORMULA, TEXT_COLUMNS, parsed, usual_decimal_mark

WRITABLE = (".csv", ".parquet")
READABLE = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".parquet")
KNOWN_COLUMNS = (*TEXT_COLUMNS, "mpp", "label")
ROWS_AT_ONCE = 16384


def write_table(path: str | Path, parts: pd.DataFrame | Iterable[pd.DataFrame]) -> Path:
    """Write a table, or its parts in turn. In CSV, text that a spreadsheet would run gets an apostrophe before it."""
    path = output_path(path, WRITABLE)
    is_csv, writer = path.suffix.lower() == ".csv", None
    with writing(path) as scratch, ExitStack() as stack:
        for part in [parts] if isinstance(parts, pd.DataFrame) else parts:
            for start in range(0, max(len(part), 1), ROWS_AT_ONCE):
                rows = part.iloc[start : start + ROWS_AT_ONCE]
                table = pa.Table.from_pandas(_as_text(rows) if is_csv else rows, preserve_index=False)
                if writer is None:
                    schema = table.schema
                    writer = (
                        pyarrow.csv.CSVWriter(scratch, schema)
                        if is_csv
                        else pq.ParquetWriter(scratch, schema, use_dictionary=False)
                    )
                    stack.enter_context(writer)
                writer.write_table(table.cast(schema))
    return path


def _as_text(table: pd.DataFrame) -> pd.DataFrame:
    def guarded(text: Any) -> Any:
        return text.where(~text.str.match(FORMULA, na=False), "'" + text)

    table = table.assign(
        **{name: guarded(table[name].astype("str")) for name in table.select_dtypes(["str", "object", "category"])}
    )
    return table.set_axis(guarded(table.columns.astype("str")), axis=1)


def read_table(path: str | Path, required: Sequence[str], *, numbered: bool = False) -> pd.DataFrame:
    """Read CSV, xlsx or Parquet. The header is the first row with the `required` columns, in any letter case.

    If `numbered`, the table remembers for `row_name` where its rows are in the file.
    """
    path = existing_file(path)
    suffix = path.suffix.lower()
    if suffix not in READABLE:
        raise InputError(f"{path.name} is not a table that can be read: save it as {', '.join(READABLE)}.")
    with reading(path, "a table"):
        if suffix == ".parquet":
            table, separator = _read_parquet(path), ""
        elif suffix in (".xlsx", ".xlsm"):
            table, separator = read_workbook(path, required), ""
        else:
            table, separator = read_text(path, required)
        return tidied(table if numbered else table.reset_index(drop=True), required, path.name, separator)


def row_name(table: pd.DataFrame, position: int) -> str:
    """A row as its reader finds it: by the number that a spreadsheet shows, where that is known."""
    return (
        f"Row {table.index[position]}"
        if table.index.name == ROW_NUMBER
        else f"Row {position + 1}, counted below the header,"
    )


def _read_parquet(path: Path) -> pd.DataFrame:
    """A few columns at a time, as all at once would take twice the table's memory."""
    with pq.ParquetFile(path) as file:
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        parts = (file.read(names[start : start + 16]) for start in range(0, len(names), 16))
        frames = [part.to_pandas(split_blocks=True) for part in parts]
    return pd.concat([frame.reset_index(drop=frame.index.name is None) for frame in frames], axis=1)


def tidied(table: pd.DataFrame, required: Sequence[str], name: str = "The table", separator: str = "") -> pd.DataFrame:
    """A table with our spelling of the known columns, trimmed text, and numbers as numbers."""
    spelling = {headings.key(column): column for column in (*required, *KNOWN_COLUMNS)}
    names = [re.sub(f"^'(?={FORMULA})", "", str(column).strip()) for column in table.columns]
    table = table.set_axis([spelling.get(headings.key(column), column) for column in names], axis=1)
    if "" in table.columns:  # the row numbers that R and pandas write, or a spreadsheet's empty margin
        table = table.drop(columns="")
    if table.columns.has_duplicates:
        raise InputError(f"{name} has two columns called '{table.columns[table.columns.duplicated()][0]}': rename one.")
    mark = usual_decimal_mark(table.select_dtypes(["str", "object"]), separator)
    if is_sheet := list(required) == headings.SHEET:
        table = headings.as_sheet(table, name)
    if not {spelling[headings.key(column)] for column in required} <= set(table.columns):
        raise headings.missing_columns(name, table.columns, required)
    text = [column for column in table if column in TEXT_COLUMNS or not pd.api.types.is_numeric_dtype(table[column])]
    is_ours = "touches_border" in table
    table = table.assign(**{column: parsed(table[column], name, separator, is_ours, mark) for column in text})
    return with_subjects(table, is_sheet=True) if is_sheet and "label" not in table else table


def with_subjects(table: pd.DataFrame, is_sheet: bool = False) -> pd.DataFrame:
    """With a `subject` column, if another such as `Patient` names them. Else each slide would count as one."""
    if "subject" in table or not (named := headings.subject_columns(table, is_sheet)):
        return table
    if len({tuple(pd.factorize(table[name])[0]) for name in named}) > 1:
        raise InputError(f"The columns {' and '.join(named)} could each name the subjects: rename one to `subject`.")
    notify(f"The column {named[0]} is taken to name the subjects; if it doesn't, add a `subject` column.")
    return pd.concat([table, parsed(table[named[0]].rename("subject"), "The table", "").rename("subject")], axis=1)
