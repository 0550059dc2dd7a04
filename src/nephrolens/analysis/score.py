"""Fitting a grading score by the MRPS paper's procedure, on the training subjects alone."""

import re
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import expit
from sklearn import config_context
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, lasso_path
from sklearn.tree import DecisionTreeClassifier

from nephrolens._utils.progress import notify, prefixed, report
from nephrolens.analysis import validation
from nephrolens.analysis.dataset import ALL, Dataset, as_text
from nephrolens.analysis.formula import Formula, Term
from nephrolens.analysis.subject_tests import welch
from nephrolens.analysis.summaries import subject_means
from nephrolens.core.errors import InputError
from nephrolens.features.sets import catalogue

MIN_TAU = 0.15
TOP = 15
FALLBACK_FEATURES = 5
LASSO_FOLDS = 10
PENALTIES = 30
REWEIGHTINGS = 3
TREES = 500
MIN_SUBJECTS_A_SIDE = 6
MAX_GRADES = 12
THIRDS = 3
_ROMAN = {"I": 1, "II": 2, "III": 3, "IV": 4, "V": 5, "VI": 6}


def grade_numbers(values: pd.Series, column: str) -> pd.Series:
    """Grades as numbers, whether typed as 2, S2, `grade 2`, 2+ or II."""
    numbers = {}
    for text in (typed := as_text(values)).dropna().unique():
        found = re.fullmatch(r"[A-Za-z]*[ _]?(\d+(?:[.,]\d+)?)\+?|(?:[A-Za-z]+ )?(I{1,3}|IV|VI?)", text.strip())
        if not found:
            raise InputError(f"The grade '{text}' in column '{column}' can't be read: write a number, such as 2 or S2.")
        numbers[text] = float(found[1].replace(",", ".")) if found[1] else _ROMAN[found[2]]
    return typed.map(numbers).astype(float)


def scored_objects(data: Dataset, object_class: str | None) -> tuple[str, Dataset]:
    """The class that is scored, by default the glomeruli, and its rows."""
    classes = list(data.rows["class"].unique())
    name = object_class or next(
        (one for one in ("glomerulus", "tuft") if one in classes),
        classes[0] if len(classes) == 1 and classes != [ALL] else "glomerulus",
    )
    if name not in classes and classes != [ALL]:
        raise InputError(
            f"The score needs a {name} that the image's border doesn't cut, and the whole objects are: "
            f"{', '.join(classes) or 'none'}."
        )
    data = data.keeping(data.rows["class"].isin([name, ALL]))
    if data.rows["stain"].nunique() > 1:
        raise InputError(
            f"Different stains are never pooled, and the table has {', '.join(data.rows['stain'].unique())}: use one."
        )
    return name, data


@dataclass(frozen=True, eq=False)
class Selection:
    """Each candidate's `tau`, `lasso` coefficient, `accuracy` and `gini` importance, and the LASSO's path."""

    candidates: pd.DataFrame
    path: pd.DataFrame
    deviance: pd.DataFrame
    chosen: list[str]
    remark: str


@dataclass(frozen=True, eq=False)
class Fit:
    """`subjects` has each one's `grade`, `set`, `exponent`, `score` and `predicted` grade, and the chosen features."""

    formula: Formula
    selection: Selection
    subjects: pd.DataFrame
    metrics: dict[str, Any]
    balance: pd.DataFrame
    exclusions: list[str]


def logistic_lasso(z: np.ndarray, upper: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """The intercept and coefficients at each of some falling penalties, by reweighted least squares as in glmnet."""
    exponent, slopes, path = np.zeros(len(z)), np.zeros(z.shape[1]), []
    how: dict[str, Any] = {"tol": 1e-3, "max_iter": 500, "precompute": False, "check_input": False}
    with (
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),  # the next step goes on from there
        config_context(skip_parameter_validation=True),  # it would take most of the time
    ):
        for penalty in penalties:
            for _ in range(REWEIGHTINGS):
                chance = expit(exponent)
                weights = (chance * (1 - chance)).clip(1e-3)
                target, shares, roots = exponent + (upper - chance) / weights, weights / weights.sum(), np.sqrt(weights)
                x, y = np.asfortranarray((z - shares @ z) * roots[:, None]), (target - shares @ target) * roots
                slopes = lasso_path(x, y, alphas=[penalty], coef_init=slopes, **how)[1][:, 0]
                intercept = shares @ (target - z @ slopes)
                exponent = z @ slopes + intercept
            path.append([intercept, *slopes])
    return np.array(path)


def _lasso(x: pd.DataFrame, upper: np.ndarray, subjects: np.ndarray) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The coefficients at each penalty, and the cross-validated deviance with its standard error."""

    def standardised(rows: Any) -> np.ndarray:
        return ((x - x.iloc[rows].mean()) / x.iloc[rows].std(ddof=0).replace(0, 1)).to_numpy()

    whole, losses = standardised(slice(None)), []
    penalties = np.abs(whole.T @ (upper - upper.mean())).max() / len(x) * np.geomspace(1, 0.005, PENALTIES)
    for fold, (train, test) in enumerate(validation.splits(upper, subjects, LASSO_FOLDS)):
        report("LASSO", fold, LASSO_FOLDS)
        z = standardised(train)
        path = logistic_lasso(z[train], upper[train], penalties)
        exponents = path[:, :1] + path[:, 1:] @ z[test].T
        losses.append(2 * np.logaddexp(0, np.where(upper[test], -exponents, exponents)).mean(axis=1))
    coefficients = pd.DataFrame(logistic_lasso(whole, upper, penalties)[:, 1:], penalties, x.columns)
    return coefficients, pd.DataFrame(losses, columns=penalties).agg(["mean", "sem"]).T


def forest_importances(x: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Breiman's mean decrease in out-of-bag accuracy when a feature is shuffled, and the mean decrease in Gini.

    `labels` are true or false.
    """
    x, rng, tree_seeds = x.astype(np.float32), np.random.default_rng(0), np.random.RandomState(0)
    decrease, gini = np.zeros((2, x.shape[1]))
    with config_context(skip_parameter_validation=True):
        for drawn in rng.multinomial(len(x), np.full(len(x), 1 / len(x)), TREES):
            tree = DecisionTreeClassifier(max_features="sqrt", random_state=tree_seeds)
            tree = tree.fit(x, labels, drawn.astype(float), check_input=False).tree_
            gini += tree.compute_feature_importances()
            if len(out := np.flatnonzero(drawn == 0)):
                used = np.unique(tree.feature[tree.feature >= 0])
                shuffled = np.repeat(x[None, out], len(used) + 1, axis=0)
                for copy, feature in zip(shuffled[1:], used, strict=True):
                    copy[:, feature] = rng.permutation(copy[:, feature])
                called = tree.predict(shuffled.reshape(-1, x.shape[1])).argmax(axis=1)
                accuracy = (called.reshape(len(shuffled), -1) == labels[out]).mean(axis=1)
                decrease[used] += accuracy[0] - accuracy[1:]
    return decrease / TREES, gini / (gini.sum() or 1)


def _kendall(x: np.ndarray, grades: np.ndarray) -> np.ndarray:
    """Tau-b of each column with the grades."""
    concordance, untied = np.zeros((2, x.shape[1]))
    for row, grade in zip(x, grades, strict=True):
        signs = np.sign(x - row)
        concordance += np.sign(grades - grade) @ signs
        untied += np.abs(signs).sum(axis=0)
    return concordance / np.sqrt(2 * validation.graded_pairs(grades) * untied)


def select(x: pd.DataFrame, grades: np.ndarray, upper: np.ndarray, subjects: np.ndarray) -> Selection:
    tau = pd.Series(_kendall(x.to_numpy(), grades), x.columns)
    passed, remarks = tau.index[tau.abs() >= MIN_TAU], []
    if passed.empty:
        passed, remarks = (
            tau.abs().nlargest(1).index,
            [f"No feature reaches |tau| {MIN_TAU}, so the nearest is used: expect no predictive power."],
        )
    path, deviance = _lasso(x[passed], upper, subjects)
    accuracy, gini = forest_importances(x[passed].to_numpy(), upper)
    table = pd.DataFrame(
        {"tau": tau[passed], "lasso": path.loc[deviance["mean"].idxmin()], "accuracy": accuracy, "gini": gini}
    )
    ranks = table[["accuracy", "gini"]].rank(ascending=False, method="first")
    chosen = (table["lasso"] != 0) & (ranks <= TOP).all(axis=1)
    if not chosen.any():
        chosen = ranks.sum(axis=1).rank(method="first") <= FALLBACK_FEATURES
        remarks.append(
            f"The LASSO and the forest share no feature, so the forest's best {chosen.sum()} are used: "
            "the evidence for them is weak."
        )
    return Selection(table.assign(chosen=chosen), path, deviance, list(table.index[chosen]), " ".join(remarks))


def fit_score(data: Dataset, column: str, object_class: str | None = None, upper_from: str | None = None) -> Fit:
    """Fit on two thirds of the subjects, and validate on the rest. The index comes from doing so for every third."""
    name, data = scored_objects(data, object_class)
    everyone = data.everyone["subject"]
    if absent := list(everyone[~everyone.isin(data.rows["subject"])].unique()):
        notify(sentence := f"Left out for want of a whole {name}: {', '.join(absent)}.")
        data = replace(data, exclusions=[*data.exclusions, sentence])
    numbers = grade_numbers(data.column(column), column)
    if lacking := list(data.rows["subject"][numbers.isna()].unique()):
        if not data.folder or column in data.sheet_columns:  # a typed blank may well stand for 0
            raise InputError(
                f"{len(lacking)} subjects have no grade in column '{column}' ({', '.join(lacking[:6])}): fill them in, "
                "or remove them."
            )
        notify(sentence := f"Left out for want of a blind score: {', '.join(lacking)}.")
        data = replace(data, exclusions=[*data.exclusions, sentence]).keeping(numbers.notna())
        numbers = numbers.dropna()
    data, keys = data.labelled("grade", numbers, "grade"), ["grade"]
    if column != "group" and "group" in data.table:  # mouse 1 of two groups is two mice, even if they share a grade
        groups = as_text(data.column("group")).fillna("no group")
        if groups.groupby(data.rows["subject"]).nunique().max() > 1:
            data, keys = data.labelled("group", groups, "group"), ["grade", "group"]
    means = subject_means(data, keys)
    grades, subjects = (means.index.get_level_values(level).to_numpy() for level in ("grade", "subject"))
    levels = np.unique(grades)
    if not 2 <= len(levels) <= MAX_GRADES:
        raise InputError(f"A score needs 2 to {MAX_GRADES} different grades, and column '{column}' has {len(levels)}.")
    first_upper = (
        grade_numbers(pd.Series([upper_from]), "--upper-from").item() if upper_from else levels[(len(levels) + 1) // 2]
    )
    upper = grades >= first_upper
    sides = pd.Series(np.where(upper, f"grade {first_upper:g} or more", f"a grade below {first_upper:g}"))
    validation.require_subjects(sides, pd.Series(subjects), MIN_SUBJECTS_A_SIDE, "ranges of grades")

    thirds, held_out = validation.fold_numbers(grades, subjects, THIRDS), []
    for third in range(THIRDS):  # the last is the one that is kept
        train = thirds != third
        usable = (means[train].count() >= 0.9 * train.sum()) & (means[train].std() > 1e-11 * means[train].abs().max())
        if not usable.any():
            raise InputError(
                "No feature is defined for nearly all subjects and varies among them: measure more features."
            )
        x = means.loc[:, usable].fillna(means[train].median())
        with prefixed(f"Fit {third + 1} of {THIRDS}"):
            selection = select(x[train], grades[train], upper[train], subjects[train])
        formula = _formula(name, x[selection.chosen][train], grades[train], upper[train])
        held_out.append((grades[~train], formula.exponent(x[~train]).to_numpy()))
    if selection.remark:
        notify(selection.remark)
    table = (
        formula.apply(x).rename(columns={"grade": "predicted"}).assign(set=np.where(train, "training", "validation"))
    )
    table = table.join(x[selection.chosen]).reset_index()
    unused = [f"{np.sum(~usable)} features were constant, or undefined in over a tenth of the subjects."] * int(
        (~usable).any()
    )
    metrics = _of_procedure(held_out, subjects) | _metrics(formula, table)
    return Fit(formula, selection, table, metrics, _balance(table, selection.chosen), data.exclusions + unused)


def _of_procedure(held_out: list[tuple[np.ndarray, np.ndarray]], subjects: np.ndarray) -> dict[str, Any]:
    """From the grades and exponents of each third. Exponents of different formulas are never compared."""
    held_out = [one for one in held_out if validation.graded_pairs(one[0])]
    each, sets = [validation.obuchowski(*one) for one in held_out], [grades for grades, _ in held_out]
    index = float(np.average(each, weights=[validation.graded_pairs(grades) for grades in sets]))
    inflation = validation.CROSS_VALIDATED * len(subjects) / len(set(subjects))  # one may have been graded twice
    return {
        "obuchowski": index,
        "obuchowski_interval": validation.index_interval(index, sets, inflation),
        "obuchowski_by_third": each,
    }


def _formula(object_class: str, x: pd.DataFrame, grades: np.ndarray, upper: np.ndarray) -> Formula:
    """A slight ridge penalty keeps the coefficients finite where the grades separate completely."""
    model = LogisticRegression(max_iter=1000).fit(((x - x.mean()) / x.std()).to_numpy(), upper, sample_weight=10)
    slopes = model.coef_[0] / x.std()
    intercept = float(model.intercept_[0] - slopes @ x.mean())
    exponent, levels = (x @ slopes + intercept).to_numpy(), np.unique(grades)
    thresholds = np.maximum.accumulate([validation.youden_threshold(grades >= level, exponent) for level in levels[1:]])
    terms = [
        Term(
            name,
            catalogue()[name][1].unit if name in catalogue() else "",
            *map(float, (slopes[name], x[name].median(), x[name].min(), x[name].max())),
        )
        for name in x
    ]
    return Formula(object_class, intercept, terms, [f"{level:g}" for level in levels], thresholds.tolist())


def _metrics(formula: Formula, table: pd.DataFrame) -> dict[str, Any]:
    """The figures of the validation subjects, and under `training` the optimistic ones of the rest."""

    def of(part: pd.DataFrame) -> dict[str, Any]:
        grades, exponent = part["grade"].to_numpy(), part["exponent"].to_numpy()
        correlation = stats.spearmanr(grades, exponent) if np.ptp(exponent) else None
        return {
            "subjects": int(part["subject"].nunique()),
            "spearman": correlation and float(correlation.statistic),
            "spearman_p": correlation and float(np.nan_to_num(correlation.pvalue, nan=1)),
            "exact_agreement": float(np.mean(part["predicted"].astype(float) == grades)),
            "boundaries": [
                {
                    "grade_at_least": grade,
                    "threshold": cut,
                    **validation.roc(grades >= float(grade), exponent, cut).to_dict(),
                }
                for grade, cut in zip(formula.grades[1:], formula.thresholds, strict=True)
            ],
        }

    training = table[table["set"] == "training"]
    return of(table[table["set"] == "validation"]) | {
        "features": formula.features,
        "training": of(training)
        | {"obuchowski": validation.obuchowski(*training[["grade", "exponent"]].to_numpy(float).T)},
    }


def _balance(table: pd.DataFrame, features: list[str]) -> pd.DataFrame:
    """The two sets side by side: grades by the chi-square test, and features by Welch's."""
    counts = pd.crosstab(table["grade"], table["set"])
    rows = [{"": f"Grade {grade:g}", **{name: str(n) for name, n in row.items()}} for grade, row in counts.iterrows()]
    rows[0]["p"] = stats.chi2_contingency(counts).pvalue
    p = welch(*(part[features] for _, part in table.groupby("set")))["p"]
    for name in features:
        rows.append(
            {
                "": name,
                **{key: f"{own.mean():.4g} ± {own.std():.2g}" for key, own in table.groupby("set")[name]},
                "p": p[name],
            }
        )
    return pd.DataFrame(rows)
