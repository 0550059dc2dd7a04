"""What grading and outcome prediction share: folds by subject, and how well a score orders them, with intervals."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd
from scipy import stats

from nephrolens.core.errors import InputError

Z_95 = stats.norm.ppf(0.975)
CROSS_VALIDATED = 2.0  # each subject also trains the models that score the others, which can double the variance


def require_subjects(labels: pd.Series, subjects: pd.Series, least: int, what: str) -> None:
    counts = subjects.groupby(labels.to_numpy()).nunique()
    if len(counts) < 2 or counts.min() < least:
        have = ", ".join(f"{count} with {label}" for label, count in counts.items()) or "none"
        raise InputError(f"This needs at least {least} subjects in each of two or more {what}, and there are {have}.")


def fold_numbers(labels: np.ndarray, subjects: np.ndarray, folds: int, seed: int = 0) -> np.ndarray:
    """Each row's fold. A subject's rows stay together, and each label is spread evenly."""
    own = pd.Series(labels).groupby(subjects).max()
    dealt = own.sample(frac=1, random_state=seed).sort_values(kind="stable")
    return pd.Series(np.arange(len(dealt)) % folds, dealt.index)[subjects].to_numpy()


def splits(
    labels: np.ndarray, subjects: np.ndarray, folds: int, seed: int = 0
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The positions of the training rows and of the held-out rows of each fold."""
    numbers = fold_numbers(labels, subjects, folds, seed)
    for fold in np.unique(numbers):
        yield np.flatnonzero(numbers != fold), np.flatnonzero(numbers == fold)


def _placements(truth: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each case the share of controls below it, and for each control the share of cases above it."""
    beyond = stats.rankdata(scores)
    for side in (truth, ~truth):
        beyond[side] -= stats.rankdata(scores[side])
    return beyond[truth] / np.sum(~truth), 1 - beyond[~truth] / np.sum(truth)


def _variance(*placements: np.ndarray) -> float:
    return float(sum(pd.Series(one).var() / len(one) for one in placements))


@dataclass(frozen=True)
class Roc:
    """The area under the curve with its 95% interval, and the rates at a threshold that was chosen elsewhere."""

    auc: float
    auc_low: float
    auc_high: float
    sensitivity: float
    specificity: float
    accuracy: float

    def to_dict(self) -> dict[str, float | None]:
        return {name: None if np.isnan(value) else value for name, value in asdict(self).items()}


def roc(truth: np.ndarray, scores: np.ndarray, threshold: float | np.ndarray, inflation: float = 1) -> Roc:
    if truth.all() or not truth.any():
        return Roc(*[np.nan] * 6)
    auc, called = _placements(truth, scores)[0].mean(), scores > threshold
    rates = called[truth].mean(), 1 - called[~truth].mean(), np.mean(called == truth)
    return Roc(*map(float, (auc, *index_interval(auc, [truth], inflation), *rates)))


def delong_test(truth: np.ndarray, first: np.ndarray, second: np.ndarray, inflation: float = 1) -> float:
    """The two-sided p-value for the difference between the areas of two scores on the same subjects."""
    cases, controls = (a - b for a, b in zip(_placements(truth, first), _placements(truth, second), strict=True))
    variance = inflation * _variance(cases, controls)
    return float(2 * stats.norm.sf(abs(cases.mean()) / np.sqrt(variance))) if variance > 0 else float(cases.mean() == 0)


def youden_threshold(truth: np.ndarray, scores: np.ndarray) -> float:
    """The cut, midway between two scores, with the greatest sensitivity plus specificity; of equals, the middle one."""
    distinct = np.unique(scores)
    cuts = (distinct[1:] + distinct[:-1]) / 2 if len(distinct) > 1 else distinct
    below = [np.searchsorted(np.sort(scores[side]), cuts, "right") / side.sum() for side in (~truth, truth)]
    best = np.flatnonzero(np.isclose(below[0] - below[1], np.max(below[0] - below[1])))
    return float(cuts[best[len(best) // 2]])


def obuchowski(grades: np.ndarray, scores: np.ndarray) -> float:
    """The chance that, of two subjects with different grades, the higher grade has the higher score. Ties count half.

    That is the mean AUC over pairs of grades, each weighted by its number of pairs of subjects.
    """
    higher = grades[:, None] > grades
    return float((np.sign(scores[:, None] - scores)[higher].mean() + 1) / 2) if higher.any() else np.nan


def graded_pairs(grades: np.ndarray) -> int:
    return int(np.sum(grades[:, None] > grades))


def index_interval(index: float, sets: Sequence[np.ndarray], inflation: float = 1) -> tuple[float, float]:
    """A 95% interval for an AUC or an Obuchowski index, taken over the pairs within some `sets` of grades.

    It is Wilson's score interval with a continuity correction, on the exact variance under chance (Jonckheere's) times
    an `inflation`. DeLong's and the bootstrap's shrink to a point when a few subjects happen to fall in order.
    """
    pairs, variance = sum(map(graded_pairs, sets)), 0.0
    for grades in sets:
        sizes = np.unique(grades, return_counts=True)[1]
        variance += float(len(grades) ** 2 * (2 * len(grades) + 3) - sizes**2 @ (2 * sizes + 3)) / 72
    spread, ends = 4 * Z_95**2 * inflation * variance / pairs**2, []
    for side in (-1, 1):
        own = np.clip(index + side / (2 * pairs), 0, 1)
        end = (own + spread / 2 + side * np.sqrt(spread * own * (1 - own) + spread**2 / 4)) / (1 + spread)
        ends.append(float(np.clip(round(end, 12), 0, 1)))
    return ends[0], ends[1]
