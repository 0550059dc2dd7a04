"""What a table's columns are, under the headings that people give them."""

import re
import unicodedata
from collections.abc import Iterable, Sequence

import pandas as pd

from nephrolens._utils.progress import notify
from nephrolens.core.errors import InputError
from nephrolens.io.pixel_size import micrometres_in

SHEET = ["slide"]  # all that a sample sheet requires

# Each is matched against a heading's words, and the earlier of a column's patterns wins.
_NAME = r"( ?(name|id|no|nr|number|#))?"
_SHEET_HEADINGS = {
    "slide": (
        r"((slide|image|wsi|scan) ?)?(file|path|filepath)s?( ?(name|path))?",
        rf"(slide|image|wsi|scan)s?{_NAME}",
    ),
    "mpp": (
        r"(mpp|(pixel|px) ?(size|width|spacing))( in)?( \S+( (per )?(px|pixel))?)?",
        r"(resolution |scale )?\S+ (per )?(px|pixel)",
    ),
    "stain": (r"stain(s|ing| type)",),
    "structures": (r"(structure|outline|annotation|mask|label|roi)s?( ?(file|path|filename))?",),
}
_WHO = "patient|animal|mouse|rat|donor|participant"
_SUBJECT = rf"{_WHO}|(subject|case|{_WHO}) ?(id|no|nr|number|#)"
_SHEET_SUBJECT = r"((sample|specimen|biopsy|study|kidney) ?)?id"  # in a table of objects, these are the objects' own


def key(name: object) -> str:
    return unicodedata.normalize("NFKC", str(name)).strip().lower()


def _words(name: object) -> str:
    return " ".join(re.findall(r"[^\W_]+|#", key(name)))


def _unit_in(text: str) -> float | None:
    return next(filter(None, (micrometres_in(word) for word in _words(text).split() if word != "in")), None)


def _meaning(names: Iterable[object], column: str) -> list[object]:
    """The headings of a sheet that mean one of our columns."""
    names = list(names)
    for n, pattern in enumerate((column, *_SHEET_HEADINGS[column])):
        found = [name for name in names if re.fullmatch(pattern, _words(name))]
        if found := [name for name in found if (column, n) != ("mpp", 2) or _unit_in(str(name))]:
            return found
    return []


def has_columns(row: Sequence[str], required: Sequence[str], loosely: bool) -> bool:
    if loosely and list(required) == SHEET:
        return bool(_meaning(row, "slide")) or "id" in map(key, row)
    return set(map(key, required)) <= set(map(key, row))


def missing_columns(name: str, found: Iterable[object], required: Sequence[str]) -> InputError:
    names = [str(one).strip() for one in found if str(one).strip()]
    absent = [one for one in required if key(one) not in map(key, names)]
    return InputError(
        f"{name} has no column '{', '.join(absent)}': add it, or rename one of {', '.join(names[:30]) or 'none'}."
    )


def as_sheet(table: pd.DataFrame, name: str) -> pd.DataFrame:
    """A sample sheet with our headings, and its pixel sizes in µm."""
    for column in _SHEET_HEADINGS:
        found = _meaning(table, column)
        if column == "slide":
            found = found or [one for one in table if key(one) == "id"]
        elif column == "structures" and column not in table:  # not a column of remarks
            found = [one for one in found if _names_files(table[one])]
        if len(found) > 1:
            raise InputError(
                f"The columns {' and '.join(map(str, found))} of {name} could each be `{column}`: rename one."
            )
        if found and column == "mpp":
            table = table.assign(
                **{str(found[0]): table[found[0]].map(lambda size, heading=found[0]: _in_um(size, heading))}
            )
        if found and found != [column]:
            notify(f"The column {found[0]} is taken as `{column}`.")
            table = table.rename(columns={found[0]: column})
    return table


def _names_files(values: pd.Series) -> bool:
    given = [text for text in map(str, values.dropna()) if text.strip()]
    return bool(given) and all(re.search(r"\w\.[a-zA-Z]{2,11}\s*$", text) for text in given)


def _in_um(size: object, heading: object) -> object:
    """`250 nm`, or 250 under `Pixel size (nm)`, is 0.25. What isn't such a length stays as it is."""
    found = re.fullmatch(r"(\d*[.,]?\d+)\s*([^\W\d_].*)?", key(size))
    factor = found and (_unit_in(found[2]) if found[2] else _unit_in(str(heading)) or 1)
    return str(round(float(found[1].replace(",", ".")) * factor, 12)) if found and factor else size


def holds_ids(heading: object) -> bool:
    return bool(re.fullmatch(f"{_SUBJECT}|{_SHEET_SUBJECT}", _words(heading)))


def subject_columns(table: pd.DataFrame, is_sheet: bool) -> list[str]:
    """The columns, besides `subject`, that may name the animals or patients."""
    for pattern in (_SUBJECT, _SHEET_SUBJECT)[: 1 + is_sheet]:
        if named := [name for name in table if re.fullmatch(pattern, _words(name)) and table[name].nunique() > 1]:
            return named
    return []
