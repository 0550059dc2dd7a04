"""From a column to the labels that an analysis tells apart."""

import re

import numpy as np
import pandas as pd

from nephrolens.analysis.dataset import as_text
from nephrolens.analysis.subjects import folded
from nephrolens.core.classes import ZONE_COLUMN, parse_class_map
from nephrolens.core.errors import InputError

MAX_GROUPS = 30
OF_OBJECTS = ("region", ZONE_COLUMN, "sclerosed", "reviewed", "parent_class")  # these label objects, and not slides


def heading_like(words: str) -> re.Pattern[str]:
    """What matches a column that is named by one of some words, such as `Cage no.`."""
    return re.compile(rf"(?i)({words})s?([\W_]*(id|no|nr|number|#|name|type|date))?")


def labels_of(values: pd.Series, cutoff: float | None = None, merge: str | None = None) -> pd.Series:
    """Numbers split at a `cutoff`, or else text, with the labels that `merge` names as in `S0+S1=mild` joined.

    Spellings that differ only in letter case are one label.
    """
    if cutoff is not None:
        if not pd.api.types.is_numeric_dtype(values):
            raise InputError(f"Column '{values.name}' holds text, and a cut-off needs numbers: leave the cut-off out.")
        sides = np.where(values < cutoff, f"below {cutoff:g}", f"{cutoff:g} or more")
        return pd.Series(sides, values.index, "str").where(values.notna())
    codes, distinct = pd.factorize(values)
    text = folded(as_text(pd.Series(distinct)))
    spellings = {one.casefold(): one for one in text.dropna().unique()}
    for name, members in parse_class_map(merge).items() if merge else ():
        if unknown := [one for one in members if one.casefold() not in spellings]:
            raise InputError(f"There is no label '{unknown[0]}' to merge: the labels are {', '.join(spellings)}.")
        spellings |= dict.fromkeys(map(str.casefold, members), name)
    labels = pd.Series([spellings[one.casefold()] for one in text], dtype="str")
    return labels.reindex(codes).set_axis(values.index)
