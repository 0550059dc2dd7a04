"""From tests to findings: the families, their corrections, and what each could have detected."""

import numpy as np
import pandas as pd

from nephrolens.analysis import subject_tests
from nephrolens.analysis.step_down import ALPHA, Tests, step_down
from nephrolens.analysis.subject_tests import Model
from nephrolens.features.names import title_of, unit_of
from nephrolens.features.readouts import READOUT
from nephrolens.features.sets import family_of

READOUT_FAMILY = "Read-outs"
RESULT_COLUMNS = [
    *("class", "feature", "effect", "p_adjusted", "selected", "selected_paper", "group", "control", "stain", "unit"),
    *("ci_low", "ci_high", "percent_change", "standardized_effect", "term", "p", "df", "mean_control", "mean_group"),
    *("sd_control", "sd_group", "n_control", "n_group", "detectable", "detectable_in_sd", "primary", "confounded"),
    *("significant_subjects", "mean_z", "sd_z", "family", "title", "note", "basis"),
]


def finished(results: pd.DataFrame, named: list[str], models: dict[int, list[Model]]) -> pd.DataFrame:
    """Adjust the p-values, say why any is missing, and put the primary family first, each the surest first.

    `models` are the read-outs' of each stain, under the numbers in the column `contrast`.
    """
    results = _meaningful(results.reindex(columns=[*RESULT_COLUMNS, "contrast", "error", "spread"]))
    fewest, is_readout = results[["n_control", "n_group"]].min(axis=1), results["class"] == READOUT
    results.loc[fewest < 2, ["p", "ci_low", "ci_high", "standardized_effect", "error", "df"]] = np.nan
    is_primary = results["feature"].isin(named) if named else is_readout
    tested = results[results["p"].notna()]
    for (primary, _), family in tested.groupby([is_primary, is_readout & ~is_primary]):
        if (family["class"] == READOUT).all():
            results.loc[family.index, "p_adjusted"], needed = _among_readouts(family, models)
        else:
            results.loc[family.index, "p_adjusted"], needed = subject_tests.adjusted(family["p"]), ALPHA / len(family)
        if primary or not is_primary.any() or (family["class"] == READOUT).all():
            results.loc[family.index, "detectable"] = subject_tests.detectable(family["error"], family["df"], needed)
    reasons = {
        "no values": fewest == 0,
        "one subject in a group: described, not tested": fewest == 1,
        "constant, or too few subjects for the design": results["p"].isna(),
    }
    results = results.assign(
        selected=(results["p_adjusted"] <= ALPHA) & (is_primary | (not named)),
        selected_paper=results["selected_paper"].astype("boolean"),
        primary=is_primary,
        percent_change=(100 * results["effect"] / results["mean_control"]).where(
            (results["mean_control"] > 0) & ~(results["mean_group"] < 0)
        ),
        detectable_in_sd=results["detectable"] / results["spread"],
        unit=results["feature"].map(unit_of),
        title=results["feature"].map(title_of),
        note=np.select(list(reasons.values()), list(reasons), ""),
        basis=results["basis"].astype("str").fillna(""),
    )
    keys = results[["primary"]].assign(
        is_readout=is_readout,
        selected=results["selected"],
        size=results["standardized_effect"].abs(),
        change=results["percent_change"].abs(),
    )
    order = keys.sort_values(list(keys), ascending=False, kind="stable").index
    return results.loc[order, RESULT_COLUMNS].reset_index(drop=True)


def _meaningful(results: pd.DataFrame) -> pd.DataFrame:
    """With their `family`, and without the features that mean nothing in their class or belong to another stain."""
    is_readout = results["class"] == READOUT
    families = results["feature"].map(family_of).mask(is_readout)
    meant = [
        not family or name not in family.not_for
        for name, family in zip(results["class"], families.fillna(False), strict=True)
    ]
    has_values = results["n_control"] + results["n_group"] > 0
    in_stain = has_values.groupby([results["stain"], results["feature"]]).transform("any")
    anywhere = has_values.groupby(results["feature"]).transform("any")
    titles = families.map(lambda family: family.title, na_action="ignore").astype("str")
    return results.assign(family=titles.mask(is_readout, READOUT_FAMILY))[(in_stain | ~anywhere) & np.array(meant)]


def _among_readouts(family: pd.DataFrame, models: dict[int, list[Model]]) -> tuple[pd.Series, float]:
    contrasts = []
    for number, own in models.items():
        if len(rows := family[family["contrast"] == number]):
            counts = rows[["n_control", "n_group"]].astype(int)
            is_welch = own[0].unequal_variances
            freedom = counts.sum(axis=1).max() - 2 if is_welch else rows["df"].max()
            sizes = list(counts.itertuples(index=False, name=None)) if is_welch else []
            correlations = subject_tests.correlations(own, list(rows["feature"]))
            contrasts.append((rows["p"], Tests(correlations, int(freedom), sizes)))
    adjusted, needed = step_down(contrasts)
    return adjusted[family.index], needed
