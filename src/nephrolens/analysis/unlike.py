"""Columns that tell of unlike things among a subject's rows, which no mean should mix unseen."""

import re
from collections.abc import Callable, Iterable

import pandas as pd

from nephrolens._utils.progress import notify
from nephrolens.analysis.subjects import folded
from nephrolens.stains import PRESETS, TITLES

DAB = "dab"
_ANTIBODY = re.compile(r"(primary|ihc|dab)?[\W_]*(antibod(y|ies)|markers?|antigen|target)([\W_]*name)?|ihc", re.I)
_OUTCOME = r"(?i)(^|:\s*)(pos(itive)?|neg(ative)?|yes|no|weak|moderate|strong|[0-4]?\++|[-0])$"  # as in `Tubule: 2+`


def antibody_columns(names: Iterable[str]) -> list[str]:
    return [name for name in names if _ANTIBODY.fullmatch(name)]


def antibody_of(stain: str) -> str:
    """From a stain such as `dab_CD68`, which is what slides of several antibodies have."""
    return stain.removeprefix(f"{DAB}_") if stain.startswith(f"{DAB}_") else ""


def stain_title(stain: str) -> str:
    return antibody_of(stain) or TITLES.get(stain, stain)


def kept_apart(rows: pd.DataFrame, names: list[str], column: Callable[[str], pd.Series]) -> pd.DataFrame:
    """With a `stain` for each antibody, and a `class` for each of QuPath's classifications, in the columns `names`.

    What differs only between groups, or outside DAB only between subjects, is a treatment or a diagnosis instead.
    """
    classifications = [name for name in names if name.casefold() == "classification" and "class" not in names]
    for name in [*antibody_columns(names), *classifications]:
        if pd.api.types.is_numeric_dtype(cells := column(name)) or cells.nunique(dropna=False) < 2:
            continue
        kinds = _spelled(cells, without=_OUTCOME)  # to part by what was measured would hide its effect
        groups = _spelled(column("group")) if "group" in names else ""
        seen = rows[["stain", "subject"]].assign(group=groups, kind=kinds).drop_duplicates()
        in_subject = seen.duplicated(["stain", "subject", "group"])
        if name not in classifications:
            named = seen[(seen["stain"].str.casefold() == DAB) & (seen["kind"] != "")]
            others = [stain for stain in seen["stain"].unique() if stain.casefold() in PRESETS.keys() - {DAB}]
            if in_subject[~seen["stain"].isin(others)].any() or named.groupby("group")["kind"].nunique().max() > 1:
                rows = rows.assign(
                    stain=rows["stain"].where(rows["stain"].isin(others) | (kinds == ""), f"{DAB}_" + kinds)
                )
        elif in_subject.any():
            notify(f"Each {name} is analysed by itself; to pool them, --exclude that column.")
            rows = rows.assign(**{"class": kinds.replace("", "unclassified")})
    return rows


def _spelled(cells: pd.Series, without: str = "^$") -> pd.Series:
    """In one spelling, and empty for a blank."""
    codes, distinct = pd.factorize(cells)
    text = folded(pd.Series(distinct).astype("str").str.replace(without, "", regex=True))
    return text.reindex(codes, fill_value="").set_axis(cells.index)
