"""Subject ids that may stand for more than one animal, or for more than one of its kidneys."""

import re
from collections.abc import Sequence

import pandas as pd

from nephrolens._utils.words import FEW, listed
from nephrolens.analysis.dataset import Dataset
from nephrolens.analysis.labels import OF_OBJECTS, heading_like, labels_of
from nephrolens.core.errors import InputError
from nephrolens.io.table_cells import TEXT_COLUMNS

_OF_REPLICATES = heading_like(
    "level|field|rep(licate)?|block|section|slide|image|file|scan|roi|object|name|note|comment|remark"
)
_INBORN = re.compile(r"(?i)(^|[\W_])(genotype|strain|sex|gender|species|wt|wild.?type|(fe)?male)($|[\W_])")


def doubts_about_subjects(data: Dataset, within: Sequence[str], covariates: Sequence[str]) -> list[str]:
    """Sentences for the report. `within` are the factors that vary within subjects."""
    sentences = pooled_in_words(data, covariates)
    if _may_be_numbered_anew(within, pd.Index(data.everyone["subject"].unique())):
        sentences.append(
            f"Each subject is taken to have every combination of {' and '.join(within)}. If the animals were "
            "instead numbered anew in each level of one, these tests are wrong: give each an id of its own."
        )
    return sentences


def pooled_in_words(data: Dataset, covariates: Sequence[str] = ()) -> list[str]:
    """A sentence for each column, such as `kidney` or `week`, whose few values the means of several subjects mix."""
    known = {*covariates, *OF_OBJECTS, *TEXT_COLUMNS} - {"group"}
    names = data.sheet_columns if data.folder else list(data.table.select_dtypes(["str", "object"]))
    if not (names := [name for name in names if name not in known and not _OF_REPLICATES.fullmatch(name)]):
        return []
    keys, sentences = ["subject", "group", "stain", *["class"] * (not data.folder)], []
    cells = data.everyone.groupby([*keys, "slide"], sort=False).ngroup().to_numpy()
    for name in names:
        codes, distinct = pd.factorize(column := data.of_everyone(name))
        if labels_of(pd.Series(distinct[: 4 * FEW])).nunique() > FEW:
            continue
        is_new = ~pd.Index(cells * (len(distinct) + 1) + codes).duplicated()  # these few rows say it all
        rows, values = data.everyone[is_new], labels_of(column[is_new])
        if "slide" in data.table and values.groupby(rows["slide"]).nunique().max() > 1:  # it describes objects
            continue
        counts = values.groupby([rows[key] for key in keys]).nunique()
        if len(subjects := counts.index[counts > 1].unique("subject")) > 1:
            sentences.append(
                f"The means of {listed(list(subjects), FEW)} pool {listed(list(values.dropna().unique()))} in the "
                f"column {name}. If those are different animals, kidneys or times, compare by that too (--by), or "
                "give each its own subject or group."
            )
    return sentences


def _may_be_numbered_anew(within: Sequence[str], subjects: pd.Index) -> bool:
    """Mice 1 to 5 of each genotype, with two kidneys each, look like five mice that have both genotypes."""
    numbers = subjects.str.extract(r"(\d+)\D*$", expand=False).astype(float)
    return len(within) > 1 and bool(numbers.min() <= 1)


def check_not_inborn(factors: dict[str, list[str]], within: Sequence[str], subjects: pd.Index) -> None:
    for name, levels in factors.items() if _may_be_numbered_anew(within, subjects) else ():
        if any(map(_INBORN.search, [name, *levels])):
            raise InputError(
                f"The same subject ids ({listed(list(subjects), FEW)}) recur in {listed(levels)}, but an animal has "
                f"one {name}: give each an id of its own, such as wt1 and ko1. If the ids are those of litters or "
                "matched sets, use letters."
            )
