"""Columns that tell of unlike things among a subject's rows, which no mean should mix unseen."""

import re
from collections.abc import Callable, Iterable

import pandas as pd

from nephrolens.analysis.subjects import folded
from nephrolens.stains import PRESETS, TITLES

DAB = "dab"
_ANTIBODY = re.compile(r"(primary|ihc|dab)?[\W_]*(antibod(y|ies)|markers?|antigen|target)([\W_]*name)?|ihc", re.I)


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
        values = folded(column(name).astype("str")).fillna("")
        groups = folded(column("group").astype("str")).fillna("") if "group" in names else pd.Series("", rows.index)
        in_subject = values.groupby([rows["stain"], groups, rows["subject"]]).transform("nunique") > 1
        if name in classifications:
            rows = rows.assign(**{"class": values.replace("", "unclassified")}) if in_subject.any() else rows
            continue
        is_dab = rows["stain"].str.casefold() == DAB
        is_meant = is_dab | ~rows["stain"].str.casefold().isin(PRESETS)
        if (is_meant & in_subject).any() or values[is_dab].groupby(groups).nunique().max() > 1:
            rows = rows.assign(stain=rows["stain"].mask(is_meant & (values != ""), f"{DAB}_" + values))
    return rows
