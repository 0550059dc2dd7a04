"""Tests on one value per subject, for many features at once. Tables have a row per subject and a column per feature."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import scipy

CONFIDENCE, POWER = 0.95, 0.8
NOISE = 1e-11  # a standard error this small, relative to the values, is rounding


@dataclass(frozen=True, eq=False)
class Model:
    """Whether the coefficient of the first column of `design` is zero, in a least-squares fit of each of `values`.

    The first `structural` columns are the design's own, and the rest are covariates. With `unequal_variances` there
    are two groups and no covariates, and the test is Welch's.
    """

    values: pd.DataFrame
    design: np.ndarray
    structural: int
    unequal_variances: bool = False

    def tested(self, size: pd.Series) -> pd.DataFrame:
        """A row for each feature, from the subjects that have a value. `size` is that of each feature's values."""
        if self.unequal_variances:
            return welch(*(self.values[self.design[:, 0] == side] for side in (0, 1)))
        values, rows = self.values.to_numpy(float), np.full((4, self.values.shape[1]), np.nan)
        for known, columns in self._alike():
            own, x = _beyond(self.design[known, 1:], values[known][:, columns]), self.contrast_among(known)
            if x is not None:
                effect, freedom = x @ own / (x @ x), known.sum() - np.linalg.matrix_rank(_scaled(self.design[known]))
                spread = np.sqrt(((own - np.outer(x, effect)) ** 2).sum(axis=0) / (freedom or np.nan))
                rows[:, columns] = effect, spread / np.sqrt(x @ x), np.full(len(effect), freedom), spread
        effects, errors, freedoms, spreads = (pd.Series(part, self.values.columns) for part in rows)
        return _result(effects, errors, freedoms, spreads, size)

    def contrast_among(self, known: np.ndarray) -> np.ndarray | None:
        """What the other columns leave of the first, among some subjects, unless that is nothing."""
        design = self.design[known]
        if len(design) < self.structural or np.linalg.matrix_rank(design[:, : self.structural]) < self.structural:
            return None
        x = _beyond(design[:, 1:], design[:, 0])
        return x if x @ x > NOISE * (design[:, 0] @ design[:, 0]) else None

    def residuals(self) -> pd.DataFrame:
        """Were there no effect."""
        values = self.values.to_numpy(float)
        residuals = np.zeros(values.shape)
        for known, columns in self._alike():
            residuals[np.ix_(known, columns)] = _beyond(self.design[known, 1:], values[known][:, columns])
        return pd.DataFrame(residuals, self.values.index, self.values.columns)

    def _alike(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Each set of subjects with a value, and the features that have that set."""
        if self.values.empty:
            return []
        sets, which = np.unique(self.values.notna().to_numpy(), axis=1, return_inverse=True)
        return [(known, which == n) for n, known in enumerate(sets.T) if known.any()]


def correlations(models: list[Model], names: list[str]) -> np.ndarray:
    """Between some features that vary, were there no effect."""
    directions = _scaled(pd.concat([one.residuals() for one in models], axis=1)[names].fillna(0).to_numpy())
    return directions.T @ directions


def _scaled(columns: np.ndarray) -> np.ndarray:
    lengths = np.linalg.norm(columns, axis=0)
    return columns / np.where(lengths, lengths, 1)


def _beyond(columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The residuals of a least-squares fit."""
    columns = _scaled(columns)
    return values - columns @ np.linalg.lstsq(columns, values, 1e-10)[0] if columns.size else values


def _result(
    effect: pd.Series, error: pd.Series, freedom: pd.Series, spread: pd.Series, size: pd.Series
) -> pd.DataFrame:
    error = error.where((error > NOISE * size) & (freedom > 0))
    reach = scipy.special.stdtrit(freedom, (1 + CONFIDENCE) / 2) * error
    hedges = 1 - 3 / (4 * freedom.where(freedom > 1) - 1)
    columns = {
        "effect": effect,
        "ci_low": effect - reach,
        "ci_high": effect + reach,
        "standardized_effect": (hedges * effect / spread).where(error.notna()),
        "p": 2 * scipy.special.stdtr(freedom, -(effect / error).abs()),
        "error": error,
        "df": freedom.where(error.notna()),
        "spread": spread,
    }
    return pd.DataFrame(columns)


def welch(control: pd.DataFrame, group: pd.DataFrame) -> pd.DataFrame:
    a, b = control.var() / control.count(), group.var() / group.count()
    freedom = (a + b) ** 2 / (a**2 / (control.count() - 1) + b**2 / (group.count() - 1))
    spread = np.sqrt((control.var() + group.var()) / 2)
    size = np.fmax(control.abs().max(), group.abs().max())
    return _result(group.mean() - control.mean(), np.sqrt(a + b), freedom, spread, size)


def detectable(error: pd.Series, freedom: pd.Series, alpha: float) -> pd.Series:
    """The true effect that a two-sided t-test at `alpha` finds four times in five."""
    return error * scipy.special.nctdtrinc(freedom, 1 - POWER, -scipy.special.stdtrit(freedom, alpha / 2))


def adjusted(p: pd.Series) -> pd.Series:
    """Benjamini and Hochberg's adjustment, over the tests that could be made."""
    known = p.dropna()
    return pd.Series(scipy.stats.false_discovery_control(known) if len(known) else [], known.index, float).reindex(
        p.index
    )
