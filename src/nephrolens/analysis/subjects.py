"""Who is who in a table: one animal however its id is typed, and no row of means or totals taken for one."""

import re
from collections.abc import Sequence

import pandas as pd

from nephrolens._utils.progress import notify
from nephrolens.io.tables import tidied

_MEANS = r"means?|averages?|avg|medians?|mittelwert|moyenne|promedio|st(an)?d(ard)?\.? ?(dev|deviation|err|error)|stdev"
_TOTALS = r"(sub|grand )?totals?|sum|summe|gesamt|overall"
_DOUBTFUL = r"s\.?d|s\.?e\.?m?|std|cv|n|count|min|max|minimum|maximum|range"  # these could be initials, or names
_BEFORE_AN_ID = r"(?i)(mouse|rat|animal|patient|donor|case|subject)[\W_]*$"  # as in cage1_mouse2
_IDS = ("subject", "slide", "label", "id", "object", "image", "name")


def folded(text: pd.Series) -> pd.Series:
    """Text with one spelling, the first, for all that differ only in letter case, spaces or a final full stop."""
    distinct = pd.Series(text.dropna().unique(), dtype="str")
    keys = distinct.str.normalize("NFKC").str.casefold().str.split().str.join(" ").str.removesuffix(".")
    if keys.is_unique:
        return text
    return text.map(dict(zip(distinct, distinct.groupby(keys).transform("first"), strict=True))).astype("str")


def _saying(cells: pd.Series, words: str, groups: list[str]) -> pd.Series:
    """Which cells hold one of some words, perhaps with a group's name, as in `Mean (control)` or `mean ± SD`."""
    around = "|".join([*map(re.escape, groups), "group", "of", "all", _DOUBTFUL, r"n ?= ?\d+"])
    pattern = re.compile(rf"(({around})[\W_]+){{0,3}}({words})([\W_]+({around})){{0,3}}\W*", re.IGNORECASE)
    return cells.isin([one for one in cells.dropna().unique() if pattern.fullmatch(str(one))])


def sums_up(table: pd.DataFrame) -> pd.Series:
    """Which rows are means, totals or the like of the others."""
    text = table.select_dtypes(["str", "object"])
    groups = [str(one) for one in text.get("group", pd.Series()).dropna().unique()[:50]]
    is_unnamed = table["subject"].isna() if "subject" in table else pd.Series(False, table.index)
    sure, doubtful = pd.Series(False, table.index), pd.Series(False, table.index)
    for name, cells in text.items():
        counts = True if str(name).casefold() in _IDS else is_unnamed
        if counts is True or is_unnamed.any():
            sure |= _saying(cells, f"{_MEANS}|{_TOTALS}", groups) & counts
            doubtful |= _saying(cells, _DOUBTFUL, groups) & counts
    if "group" in text:  # `total` could be a kind of nephrectomy
        sure |= _saying(text["group"], _MEANS, [])
    return sure | (doubtful & sure.any())


def without_summaries(table: pd.DataFrame) -> pd.DataFrame:
    """A row that names a slide's file is none, whatever its subject is called."""
    is_summary = sums_up(table)
    if is_summary.any() and "slide" in table:
        is_summary &= ~table["slide"].astype("str").str.contains(r"\.[a-zA-Z]{2,7}$", na=False)
    if is_summary.any():
        cells = table[is_summary].select_dtypes(["str", "object"]).iloc[:8, :2]
        listed = "; ".join(" ".join(map(str, row.dropna())) for _, row in cells.iterrows())
        notify(f"{is_summary.sum()} rows sum up the others, and are left out: {listed}.")
        table = tidied(table[~is_summary], [])  # a cell such as `12 ± 3` had made its column text
    return table


def of_animals_only(table: pd.DataFrame) -> pd.DataFrame:
    """The table without the rows that sum up others, and with one spelling for each subject."""
    table = without_summaries(table)
    if "subject" in table and (subjects := folded(own := table["subject"])) is not own:
        table = table.assign(subject=subjects)
    return table


def fields_of_one_subject(table: pd.DataFrame, factors: Sequence[str]) -> list[str]:
    """Slides such as `m1_1` and `m1_2`, where their group also has an `m2_1` and `m2_2`: the last number is no id."""
    slides = table.drop_duplicates("slide")
    parts = slides["slide"].str.extract(r"^(?P<stem>.*?\d\D+)(?P<number>\d+)(?:\D+\d+[xX])?\D*$")
    parts = parts.mask(parts["stem"].str.count(_BEFORE_AN_ID) > 0, axis=0)
    for _, group in parts.groupby([slides[name] for name in factors] or (lambda _: 0)):
        repeated = group[group["stem"].duplicated(keep=False)].dropna()
        if repeated.drop_duplicates()["number"].duplicated().any():
            return slides["slide"][repeated.index[repeated["stem"] == repeated["stem"].iloc[0]]].tolist()
    return []
