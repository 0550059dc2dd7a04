"""A column's cells as text, numbers or yes and no, however they were typed."""

import numpy as np
import pandas as pd

from nephrolens.core.classes import canonical
from nephrolens.core.errors import InputError
from nephrolens.io.headings import holds_ids

PATH_COLUMNS = ("slide", "structures", "regions", "nuclei")
LABEL_COLUMNS = ("subject", "group", "section", "batch", "stain", "species", "class", "region", "other_regions")
TEXT_COLUMNS = (*PATH_COLUMNS, *LABEL_COLUMNS)
FORMULA = r"'*[=+\-@\t\r]"
_ERRORS = ("#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!")
MISSING = ("", "na", "n/a", "n.a.", "nan", "null", "-", "–", "—", ".", "nd", "n.d.", *_ERRORS)
ROWS_JUDGED = 500
_OPTIONAL = ("structures", "regions", "nuclei", "section", "stain", "species")
_INVISIBLE = "[\0\u200b\u2060\ufeff]"
_AS_ASCII = {0xFEE0 + code: code for code in b"0123456789.,+-"} | {0x2212: 45, 0xA0: 32, 0x202F: 32, 0x2019: 39}


def usual_decimal_mark(cells: pd.DataFrame, separator: str) -> str:
    """The one that goes with the separator, or none if some number in the table clearly has the other."""
    usual, other = ",." if separator == ";" else ".,"
    numeric = [name for name in cells if name not in TEXT_COLUMNS and not holds_ids(name)]
    text = pd.Series(cells.head(ROWS_JUDGED)[numeric].to_numpy().ravel()).astype("str")
    is_other = text.str.fullmatch(rf"\s*[+-]?(?:0\{other}\d+|[\d{usual}]*\d\{other}(?:\d\d?|\d{{4,}}))\s*")
    return "" if is_other.any() else usual


def parsed(values: pd.Series, table_name: str, separator: str, is_ours: bool = False, mark: str = ".") -> pd.Series:
    """Identifiers stay text, so that `007` isn't `7`, nor `1.10` `1.1`. Other columns of numbers become numbers."""
    codes, distinct = pd.factorize(values)
    text = pd.Series(distinct).astype("str")
    if pd.api.types.is_float_dtype(values):
        text = text.str.removesuffix(".0")
    text = text.str.replace(_INVISIBLE, "", regex=True).str.strip()
    if separator:
        text = text.str.replace(f"^'({FORMULA})", r"\1", regex=True)
    if values.name not in PATH_COLUMNS:  # a file's name must keep its own form of accents
        text = text.str.normalize("NFC")
    if values.name in LABEL_COLUMNS and not is_ours:  # "Control", "control" and "control." are one group
        text = text.iloc[np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")]  # the commonest spelling wins
        text = text.groupby(text.str.normalize("NFKC").str.casefold().str.removesuffix(".")).transform("first")
    elif values.name == "class":  # as retyped in a spreadsheet
        text = text.map(canonical).astype("str")
    # `ND`, `NA` and `-` can name a group or a subject. What a failed look-up leaves in a cell can't.
    blanks = () if is_ours else MISSING if values.name in _OPTIONAL else ("n/a", *_ERRORS)
    cells = text.mask(text.str.lower().isin(["", *blanks]))
    if values.name not in TEXT_COLUMNS and not holds_ids(values.name):
        present = text[~text.str.lower().isin(MISSING)]
        # A workbook's true numbers are beyond doubt, however the text beside them is typed.
        given = pd.Series(
            {n: one for n, one in enumerate(distinct) if isinstance(one, float)} if values.dtype == object else {}
        )
        typed, where = present.drop(given.index, errors="ignore"), f"column '{values.name}' of {table_name}"
        if len(present) and present.str.lower().isin(["true", "false"]).all():
            cells = (present.str.lower() == "true").reindex(text.index)
        elif (numbers := _numbers(typed, where, separator, mark)) is not None:
            cells = (pd.concat([numbers, given]) if len(given) else numbers).reindex(text.index)
    return cells.reindex(codes).set_axis(values.index)


def _numbers(text: pd.Series, where: str, separator: str, mark: str) -> pd.Series | None:
    """The values as numbers, with either decimal mark, or `None` if some aren't numbers."""
    if not text.str.isascii().all():
        text = text.str.translate(_AS_ASCII)
    text = text.str.replace(r"[ '](?=\d{3})", "", regex=True)
    if text.str.match(r"0\d").any():
        return None
    readings = {}
    for decimal, thousands in (".,", ",."):
        grouped = rf"[+-]?[1-9]\d{{0,2}}(?:\{thousands}\d{{3}})+(?:\{decimal}\d*)?"
        plain = rf"[+-]?(?:(?:\d+\{decimal}?\d*|\{decimal}\d+)(?:e[+-]?\d+)?|inf)"
        if text.str.fullmatch(f"{grouped}|{plain}", case=False).all():
            readings[decimal] = text.str.replace(thousands, "").str.replace(decimal, ".").astype(float)
    if not readings:
        return None
    numbers = next(iter(readings.values()))
    if len(readings) == 2 and (unclear := text[readings["."] != readings[","]]).size:
        if not mark or not unclear.str.contains(mark, regex=False).all():
            remedy = "save it as xlsx" if separator else "enter it as a number, and not as text"
            raise InputError(f"'{unclear.iloc[0]}' in {where} could have a decimal mark or a thousands mark: {remedy}.")
        numbers = readings[mark]
    return numbers.astype("int64") if text.str.fullmatch(r"[+-]?\d{1,15}").all() and len(text) else numbers
