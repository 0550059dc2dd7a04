"""Covariates as the numbers that a design adjusts for."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from nephrolens._utils.words import FEW, listed
from nephrolens.analysis.dataset import ALL, Dataset
from nephrolens.analysis.labels import MAX_GROUPS, heading_like, labels_of
from nephrolens.core.errors import InputError
from nephrolens.io.table_cells import MISSING

_OF_CATEGORIES = heading_like(
    r"(stain\w*[\W_]*)?(batch|run)|cage|litter|cohort|experiment|site|cent(er|re)|hospital|scanner"
)


def check_covariate(values: pd.Series) -> None:
    """One slip makes a column of numbers text, and each number would then be a category; and so would `NA`."""
    levels = pd.Series(values.dropna().unique(), dtype="str")
    is_blank = levels.str.casefold().isin(MISSING)
    if (~is_blank).sum() < 2 or levels.str.contains("+", regex=False).any():  # as in ND and HFD, or - and +
        is_blank &= levels.str.casefold().str.fullmatch(r"n\W?a\W?|nan|null")
    if is_blank.any():
        raise InputError(
            f"Column '{values.name}' holds '{levels[is_blank].iloc[0]}', which could mean no value: fill it in, spell "
            "it out if it is a category, or leave out that covariate."
        )
    is_number = levels.str.fullmatch(r"[-+]?\d*[.,]?\d+")
    if not _OF_CATEGORIES.fullmatch(str(values.name)) and 0.5 < is_number.mean() < 1:
        raise InputError(f"Column '{values.name}' holds '{levels[~is_number].iloc[0]}' among its numbers: correct it.")
    if len(levels) > MAX_GROUPS:
        raise InputError(f"The covariate {values.name} holds {len(levels)} different words: give it as numbers.")


def covariate_tables(data: Dataset, names: Sequence[str]) -> dict[str, pd.DataFrame]:
    """The mean of a numeric covariate and indicators of any other, by stain, as each has batches of its own."""
    everyone, columns = data.everyone, [pd.DataFrame(index=data.everyone.index)]
    for name in names:
        values = data.of_everyone(name)
        is_numeric = pd.api.types.is_numeric_dtype(values) and not _OF_CATEGORIES.fullmatch(name)
        if (missing := ~np.isfinite(values.astype(float)) if is_numeric else values.isna()).any():
            subjects = listed(everyone["subject"][missing].unique(), FEW)
            raise InputError(f"Subject {subjects} has no {name}: fill it in, or leave out that covariate.")
        if not is_numeric:
            check_covariate(values := labels_of(values).rename(name))
        columns.append(values.to_frame() if is_numeric else pd.get_dummies(values, name, drop_first=True))
    numbers, keys = pd.concat(columns, axis=1).astype(float), [everyone["group"], everyone["subject"]]
    pooled = numbers.groupby(keys).mean()
    return {
        str(stain): own.groupby(keys).mean().reindex(pooled.index).fillna(pooled)
        for stain, own in numbers.groupby(everyone["stain"])
    } | {ALL: pooled}
