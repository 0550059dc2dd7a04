"""A workbook to paste into GraphPad Prism: a sheet for each read-out, and a column for each group."""

import io
import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import chain, count, zip_longest
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZipFile, ZipInfo

import pandas as pd

MAX_TITLE = 31


def write_prism(path: Path, values: Mapping[str, pd.Series], groups: Sequence[str]) -> None:
    """`values` are under group and subject. A subject keeps its row on every sheet, and partners share one."""
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
    from openpyxl.writer.excel import ExcelWriter

    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, own in values.items():
        sheet = book.create_sheet(_title(name, book.sheetnames))
        sheet.append([ILLEGAL_CHARACTERS_RE.sub("", group) for group in groups])
        for cell in sheet[1]:
            cell.data_type = "s"  # or a name that begins with = would be a formula
        columns = [own.xs(group) for group in groups]
        if (subjects := own.index.get_level_values("subject")).has_duplicates:
            columns = [one.reindex(subjects.unique()) for one in columns]
        for row in zip_longest(*columns):
            sheet.append([None if pd.isna(value) else value for value in row])
    book.properties.created = book.properties.modified = datetime(2000, 1, 1)
    ExcelWriter(book, ZipFile(dated := io.BytesIO(), "w")).save()
    with ZipFile(dated) as parts, ZipFile(path, "w") as undated:  # so that the same results give the same file
        for part in parts.namelist():
            undated.writestr(ZipInfo(part), parts.read(part), ZIP_DEFLATED)


def _title(name: str, taken: Sequence[str]) -> str:
    name = re.sub(r"[\\/*?:\[\]'\x00-\x1f]", "_", name)
    options = chain([name[:MAX_TITLE]], (f"{name[: MAX_TITLE - 4]}~{n}" for n in count(2)))
    return next(one for one in options if one.casefold() not in map(str.casefold, taken))
