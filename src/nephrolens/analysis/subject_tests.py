"""Tests on one value per subject, for many features at once. Tables have a row per subject and a column per feature."""

import numpy as np
import pandas as pd
from scipy import stats

CONFIDENCE = 0.95
NOISE = 1e-11  # a standard error this small, relative to the values, is rounding


def _result(
    effect: pd.Series, error: pd.Series, freedom: pd.Series, spread: pd.Series, size: pd.Series
) -> pd.DataFrame:
    error = error.where((error > NOISE * size) & (freedom > 0))
    reach = stats.t.ppf((1 + CONFIDENCE) / 2, freedom) * error
    hedges = 1 - 3 / (4 * freedom.where(freedom > 1) - 1)
    columns = {
        "effect": effect,
        "ci_low": effect - reach,
        "ci_high": effect + reach,
        "standardized_effect": (hedges * effect / spread).where(error.notna()),
        "p": 2 * stats.t.sf((effect / error).abs(), freedom),
    }
    return pd.DataFrame(columns)


def one_sample(differences: pd.DataFrame, size: pd.Series) -> pd.DataFrame:
    """The paired t-test."""
    n, spread = differences.count(), differences.std()
    return _result(differences.mean(), spread / np.sqrt(n), n - 1, spread, size)


def welch(control: pd.DataFrame, group: pd.DataFrame) -> pd.DataFrame:
    a, b = control.var() / control.count(), group.var() / group.count()
    freedom = (a + b) ** 2 / (a**2 / (control.count() - 1) + b**2 / (group.count() - 1))
    spread = np.sqrt((control.var() + group.var()) / 2)
    return _result(group.mean() - control.mean(), np.sqrt(a + b), freedom, spread, control.abs().max())


def regression(values: pd.DataFrame, design: np.ndarray, size: pd.Series) -> pd.DataFrame:
    """The first coefficient of a least-squares fit to the columns of `design`, on the subjects that have a value."""
    from statsmodels.regression.linear_model import OLS

    rows = np.full((values.shape[1], 4), np.nan)
    for row, column in zip(rows, values.to_numpy().T, strict=True):
        known = design[~np.isnan(column)]
        if len(known) > design.shape[1] and np.linalg.matrix_rank(known) == design.shape[1]:
            fit = OLS(column[~np.isnan(column)], known, hasconst=True).fit()
            row[:] = fit.params[0], fit.bse[0], fit.df_resid, np.sqrt(fit.scale)
    effect, error, freedom, spread = (pd.Series(part, values.columns) for part in rows.T)
    return _result(effect, error, freedom, spread, size)


def adjusted(p: pd.Series) -> pd.Series:
    """Benjamini and Hochberg's adjustment, over the tests that could be made."""
    known = p.dropna()
    return pd.Series(stats.false_discovery_control(known) if len(known) else [], known.index, float).reindex(p.index)
