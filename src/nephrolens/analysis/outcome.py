"""Predicting each subject's outcome from tissue patterns, with every fitted step inside the folds."""

from dataclasses import dataclass
from importlib.util import find_spec

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier

from nephrolens._utils.progress import notify, prefixed, report
from nephrolens.analysis import validation
from nephrolens.analysis.covariates import check_covariate
from nephrolens.analysis.dataset import column_named
from nephrolens.analysis.labels import labels_of
from nephrolens.analysis.patterns import Patterns, neighbours, subject_features
from nephrolens.core.errors import InputError

FOLDS = 3
TOP = 7
TREES = 200
MIN_SUBJECTS = 2 * FOLDS
EVERYTHING, TOP_SEVEN, GRAPH = "all features", "top seven", "graph network"


@dataclass(frozen=True, eq=False)
class Outcome:
    """For each subject, whether it has the outcome called `event`, and its clinical columns as numbers."""

    name: str
    event: str
    truth: pd.Series
    clinical: pd.DataFrame


@dataclass(frozen=True, eq=False)
class Prediction:
    """Out-of-fold `chances` from each group of features, their `metrics`, and a last forest's `importances`."""

    outcome: Outcome
    chances: pd.DataFrame
    metrics: pd.DataFrame
    importances: pd.Series

    @property
    def top(self) -> list[str]:
        return list(self.importances.index[:TOP])


def outcome_of(
    slides: pd.DataFrame, column: str, cutoff: float | None, baseline: str | None, clinical: tuple[str, ...]
) -> Outcome:
    """From a row for each slide. With a `baseline` column the outcome is the change since then, cut at 0 by default."""
    column, *others = (column_named(slides, name, "the outcome") for name in (column, *filter(None, [baseline])))
    names = [column_named(slides, name, "a clinical feature") for name in clinical]
    if column in names:
        raise InputError(f"'{column}' is the outcome, so it can't also be a clinical feature: leave it out there.")
    texts = slides[list(dict.fromkeys([column, *names]))].select_dtypes(["str", "object"])
    slides = slides.assign(**{str(name): labels_of(own) for name, own in texts.items()})
    by_subject = slides.groupby("subject", sort=False)[list(dict.fromkeys([column, *others, *names]))]
    if (differs := by_subject.nunique() > 1).any(axis=None):
        subject, name = differs.stack().idxmax()
        raise InputError(f"The slides of subject {subject} differ in '{name}': give each subject one value.")
    subjects = by_subject.first()
    if (missing := subjects[[column, *others]].isna().any(axis=1)).any():
        raise InputError(
            f"{missing.sum()} subjects have no outcome ({', '.join(subjects.index[missing][:6])}): fill it in, "
            "or remove them."
        )
    values = subjects[column]
    if others:
        if not all(pd.api.types.is_numeric_dtype(subjects[name]) for name in (column, *others)):
            raise InputError(f"A change from '{others[0]}' to '{column}' needs numbers in both columns.")
        values = (values - subjects[others[0]]).round(10)  # or a rise from 1.1 to 1.4 is below 0.3
        cutoff, column = cutoff or 0, f"{column} − {others[0]}"
    labels = labels_of(values, cutoff)
    if labels.nunique() > 2:
        raise InputError(
            f"'{column}' has {labels.nunique()} different values, and an outcome needs two: give a cut-off (--cutoff)."
        )
    validation.require_subjects(labels, labels.index.to_series(), MIN_SUBJECTS, "outcomes")
    event = labels.max()  # "below 60", "yes" or 1
    for name in texts.columns.intersection(names):
        check_covariate(subjects[name])
    parts = [  # a blank stays one, which the forest can take
        pd.get_dummies(subjects[[name]], drop_first=True).astype(float).where(subjects[name].notna(), axis=0)
        for name in names
    ]
    numbers = pd.concat([subjects[[]], *parts], axis=1)
    return Outcome(column, event, labels == event, numbers.add_prefix("clinical_"))


def _forest(x: pd.DataFrame, truth: pd.Series) -> RandomForestClassifier:
    return RandomForestClassifier(TREES, class_weight="balanced", random_state=0).fit(x.to_numpy(), truth)


def _importances(x: pd.DataFrame, truth: pd.Series) -> pd.Series:
    return pd.Series(_forest(x, truth).feature_importances_, x.columns).sort_values(ascending=False, kind="stable")


def graph_scores(patches: pd.DataFrame, values: np.ndarray, pairs: np.ndarray, known: pd.Series) -> pd.Series:
    """Each subject's area-weighted score. No subject is scored by a network that was trained on it.

    Those whose outcome is `known` are scored in inner folds, and the others by the mean of those folds' networks.
    """
    from nephrolens.analysis.graph_network import Graph, fitted

    cores = patches.groupby(["subject", "slide", "core"], sort=False)
    owners, within, areas = cores.ngroup().to_numpy(), cores.cumcount().to_numpy(), cores.size()
    graphs = [Graph(values[owners == k], within[pairs[owners[pairs[:, 0]] == k]]) for k in range(len(areas))]
    subjects, calls = areas.index.get_level_values("subject"), np.zeros(len(areas))
    for train, held_out in validation.splits(known.to_numpy(), known.index.to_numpy(), FOLDS, seed=1):
        report("Graph network", 0, 1)
        learn = np.flatnonzero(subjects.isin(known.index[train]))
        call = fitted([graphs[k] for k in learn], known[subjects[learn]].to_numpy())(graphs)
        calls += call * (subjects.isin(known.index[held_out]) + ~subjects.isin(known.index) / FOLDS)
    return (calls * areas).groupby("subject").sum() / areas.groupby("subject").sum()


def predict(
    patches: pd.DataFrame,
    descriptions: np.ndarray,
    final: Patterns,
    standardise: bool,
    count: int | None,
    outcome: Outcome,
) -> Prediction:
    """Cross-validate by subject. Patterns, graph networks and the top seven are all found anew in each fold."""
    subjects, pairs = patches["subject"].to_numpy(), neighbours(patches)
    truth = outcome.truth[outcome.truth.index.isin(subjects)]
    validation.require_subjects(truth, truth.index.to_series(), MIN_SUBJECTS, "outcomes")
    if not (has_torch := find_spec("torch") is not None):
        notify("The graph network is left out, as it needs PyTorch: install that with  pip install torch")

    def groups_of(patterns: Patterns, known: pd.Series) -> dict[str, pd.DataFrame]:
        numbers = patterns.assign(descriptions)[0]
        groups = subject_features(subjects, numbers, pairs, len(patterns.centres))
        if has_torch:
            groups[GRAPH] = graph_scores(patches, patterns.places[numbers - 1], pairs, known).to_frame("graph_score")
        groups |= {"clinical": outcome.clinical} if outcome.clinical.shape[1] else {}
        groups = {name: table.loc[truth.index] for name, table in groups.items()}
        return groups | {EVERYTHING: pd.concat(groups.values(), axis=1)}

    parts = []
    for fold, (train, test) in enumerate(validation.splits(truth.to_numpy(), truth.index.to_numpy(), FOLDS)):
        with prefixed("Cross-validating", (fold, FOLDS + 1)):
            known = truth.iloc[train]
            groups = groups_of(Patterns.fit(descriptions[np.isin(subjects, known.index)], standardise, count), known)
        groups[TOP_SEVEN] = groups[EVERYTHING][_importances(groups[EVERYTHING].iloc[train], known).index[:TOP]]
        chances = {
            name: _forest(x.iloc[train], known).predict_proba(x.iloc[test].to_numpy())[:, 1]
            for name, x in groups.items()
        }
        parts.append(pd.DataFrame(chances, truth.index[test]))
    table = pd.concat(parts).loc[truth.index].dropna(axis=1)
    cases, reference = truth.to_numpy(), table["histogram"].to_numpy()
    metrics = [
        {
            "features": name,
            **validation.roc(cases, own.to_numpy(), 0.5, validation.CROSS_VALIDATED).to_dict(),
            "p_against_histogram": validation.delong_test(cases, own.to_numpy(), reference, validation.CROSS_VALIDATED),
        }
        for name, own in table.items()
    ]
    with prefixed("Cross-validating", (FOLDS, FOLDS + 1)):
        importances = _importances(groups_of(final, truth)[EVERYTHING], truth)
    return Prediction(
        Outcome(outcome.name, outcome.event, truth, outcome.clinical), table, pd.DataFrame(metrics), importances
    )
