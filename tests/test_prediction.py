import itertools
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import FEATURES, ROOT, arranged_cohort, pink, simulated, write_synthetic_slide, write_tiff
from scipy import stats
from statsmodels.discrete.discrete_model import Logit

import nephrolens
from nephrolens import InputError
from nephrolens.analysis import validation
from nephrolens.analysis.dataset import Dataset
from nephrolens.analysis.formula import Formula, Term
from nephrolens.analysis.outcome import outcome_of, predict
from nephrolens.analysis.patterns import Patterns
from nephrolens.analysis.score import _kendall, fit_score, logistic_lasso
from nephrolens.api.scoring import settings_of
from nephrolens.cohort.sheet import read_sheet

TRUTH = np.arange(16) >= 9
FIRST = np.array([1, 2, 2, 3, 5, 4, 6, 3, 8, 5, 7, 7, 9, 4, 6.5, 10])
SECOND = np.array([3, 1, 6, 2, 2, 7, 5, 4, 4, 3, 8, 5, 9, 2, 6, 6], float)


def test_equal_to_proc():
    """The values are those of auc, roc.test and coords in R's pROC 1.18."""
    areas = [validation.roc(TRUTH, scores, 0).auc for scores in (FIRST, SECOND)]
    assert areas == pytest.approx([0.85714285714286, 0.71428571428571])
    assert validation.delong_test(TRUTH, FIRST, SECOND) == pytest.approx(0.2733216782923)
    doubled = 2 * stats.norm.sf(stats.norm.isf(0.2733216782923 / 2) / np.sqrt(2))
    assert validation.delong_test(TRUTH, FIRST, SECOND, 2) == pytest.approx(doubled)
    assert validation.youden_threshold(TRUTH, FIRST) == 6.25


def test_obuchowski_equals_a_count_of_pairs():
    grades = np.arange(16) // 4
    pairs = [(a, b) for a, b in itertools.combinations(range(16), 2) if grades[a] < grades[b]]
    expected = np.mean([(FIRST[a] < FIRST[b]) + (FIRST[a] == FIRST[b]) / 2 for a, b in pairs])
    assert validation.obuchowski(grades, FIRST) == pytest.approx(expected)


@pytest.mark.parametrize("sizes", [(2, 2), (3, 3), (4, 9), (2, 2, 2, 2), (20, 20)])
@pytest.mark.parametrize("shift", [0, 1, 3])
def test_intervals_of_an_index_hold_in_small_sets(sizes, shift):
    rng, grades = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    gaps = (grades[:, None] - grades)[grades[:, None] > grades]
    truth = stats.norm.cdf(shift * gaps / np.sqrt(2)).mean()
    indices = [validation.obuchowski(grades, shift * grades + rng.normal(size=len(grades))) for _ in range(400)]
    low, high = np.array([validation.index_interval(index, [grades]) for index in indices]).T
    assert np.mean((low <= truth) & (truth <= high)) >= 0.94
    assert 0.05 < (high - low).min() <= (high - low).mean() < 3 / np.sqrt(len(grades))


def test_kendalls_tau_equals_scipys():
    x, grades = np.column_stack([FIRST, SECOND]), np.arange(16) // 4
    np.testing.assert_allclose(_kendall(x, grades), [stats.kendalltau(own, grades).statistic for own in x.T])


def test_folds_keep_subjects_together():
    subjects = np.repeat(np.arange(12), 3)
    for train, test in validation.splits(subjects % 2, subjects, 3):
        assert not set(subjects[train]) & set(subjects[test])
        assert np.mean(subjects[test] % 2) == 0.5


def test_the_lasso_equals_statsmodels():
    rng = np.random.default_rng(0)
    z, penalties = rng.normal(size=(80, 6)), np.geomspace(0.3, 0.03, 12)
    upper = z[:, 0] - z[:, 1] + rng.normal(size=80) > 0
    theirs = Logit(upper, np.column_stack([np.ones(80), z])).fit_regularized(alpha=[0] + [80 * 0.03] * 6, disp=False)
    np.testing.assert_allclose(logistic_lasso(z, upper, penalties)[-1], theirs.params, atol=0.01)


def graded(effect):
    return simulated(0, 12, 10, effect=effect, paired=False, groups=["S0", "S1", "2", "S3", "grade 4"])


def test_planted_grades_are_recovered_and_the_formula_is_readable(tmp_path):
    table = graded(2)
    nephrolens.score_fit(table, "group", tmp_path)
    metrics, model = (json.loads((tmp_path / f"{name}.json").read_bytes()) for name in ("metrics", "model"))
    assert metrics["obuchowski"] > 0.93
    assert {"f0", "f1"} & set(metrics["features"])
    new = table.assign(slide=table["subject"])
    new.loc[new["slide"] == "S00", FEATURES] -= 50
    scores = nephrolens.score_apply(tmp_path / "model.json", new).set_index("slide")
    means = new.groupby("slide")[FEATURES].mean()
    by_hand = model["intercept"] + sum(term["coefficient"] * means[term["feature"]] for term in model["terms"])
    np.testing.assert_allclose(scores["exponent"], by_hand[scores.index])
    assert scores.loc["S00", "outside_range"]


def test_grades_without_an_effect_score_as_chance():
    low, high = nephrolens.score_fit(graded(0), "group").metrics["obuchowski_interval"]
    assert low < 0.5 < high


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda table: table.assign(group="S1"), "2 to 12 different grades"),
        (lambda table: table[table["subject"].str.endswith("3")], "at least 6 subjects"),
        (lambda table: table.replace("S3", None), "no grade"),
        (lambda table: table.replace("S3", "severe"), "severe"),
    ],
)
def test_unusable_grades_name_what_is_needed(change, cause):
    with pytest.raises(InputError, match=cause):
        nephrolens.score_fit(change(graded(1)), "group")


def test_an_animal_without_a_blind_score_is_left_out_and_named(tmp_path, notices):
    table = graded(2)
    table.loc[table["subject"] == (unscored := table["subject"][0]), "group"] = None
    study = replace(Dataset.of(table, targets=["group"]), folder=tmp_path)
    fit = fit_score(study, "group")
    assert set(fit.subjects["subject"]) == set(table["subject"]) - {unscored}
    assert f"Left out for want of a blind score: {unscored}." in set(notices) & set(fit.exclusions)
    with pytest.raises(InputError, match="no grade"):
        fit_score(replace(study, sheet_columns=["group"]), "group")


@pytest.mark.usefixtures("no_reports")
def test_from_graded_slides_to_a_grade_for_a_new_one(tmp_path):
    for n in range(17):
        write_synthetic_slide(tmp_path / f"{n}.tif", n, n % 2, 400)
    sheet = (
        pd.DataFrame({"slide": [tmp_path / f"{n}.tif" for n in range(16)], "grade": [0, 3] * 8})
        .rename_axis("subject")
        .reset_index()
    )
    sheet["structures"] = [path.with_suffix(".geojson") for path in sheet["slide"]]
    study = nephrolens.run(sheet, tmp_path / "study", stain="pas", features="color")
    nephrolens.score_fit(study.path, "grade", tmp_path / "score")
    scores = nephrolens.score_apply(tmp_path / "score", tmp_path / "16.tif", tmp_path / "new")
    assert scores["grade"].tolist() == ["0"]
    assert pd.read_csv(tmp_path / "new" / "contributions.csv")["exponent"].mean() == pytest.approx(
        scores["exponent"][0]
    )


@pytest.mark.parametrize(("fitted", "sizing"), [("pathomics", "morphology"), ("nuclei,color", "color")])
def test_new_slides_get_the_sizes_that_weighted_the_objects_of_the_fit(fitted, sizing):
    term = Term("nuclei_count", "", 1, 0, 0, 1)
    formula = Formula("glomerulus", 0, [term], ["0", "1"], [0], {"settings": {"features": fitted.split(",")}})
    assert set(settings_of(formula).measuring.features) == {"nuclei", sizing}
    table = pd.DataFrame({"slide": "a", "class": "glomerulus", "label": [1, 2, 3], "nuclei_count": [1.0, 5, 9]})
    table = table.assign(centroid_x_um=[60, 200, 390], centroid_y_um=200, touches_border=[False, False, True])
    sizes = {"color_pas_dark_area": [900.0, 9000, 500], "morphology_convex_perimeter": [150.0, 600, 90]}
    own = {name: values for name, values in sizes.items() if name.startswith(sizing)}
    scores = [nephrolens.score_apply(formula, table.assign(**one))["exponent"].item() for one in (sizes, own)]
    assert scores[0] == scores[1] > 3
    with pytest.raises(InputError, match=sizing):
        nephrolens.score_apply(formula, table)


def aucs(patches, descriptions, outcomes):
    patterns = Patterns.fit(descriptions, False, 5)
    prediction = predict(patches, descriptions, patterns, False, 5, outcome_of(outcomes, "egfr", 60, None, ()))
    return prediction.metrics.set_index("features")["auc"]


@pytest.fixture
def without_torch(monkeypatch):
    monkeypatch.setattr("nephrolens.analysis.outcome.find_spec", lambda _: None)


def test_arrangement_is_seen_by_neighbours_and_not_by_the_histogram(without_torch):
    found = aucs(*arranged_cohort(0))
    assert found["neighbours"] > 0.9
    assert found["histogram"] < 0.7


def test_an_outcome_is_read_as_it_was_typed():
    sheet = pd.DataFrame({"subject": [*"abcdefghijkl"], "now": [1.4, 1.2] * 6, "then": 1.1})
    assert outcome_of(sheet, "now", 0.3, "then", ()).truth.tolist() == [False, True] * 6
    with pytest.raises(InputError, match="'>90' among its numbers"):
        outcome_of(sheet.assign(egfr=[">90", *map(str, range(11))]), "now", 0.3, "then", ("egfr",))
    clinical = outcome_of(sheet.assign(sex=[None, *"fm" * 5, "f"]), "now", 0.3, "then", ("sex",)).clinical
    np.testing.assert_array_equal(clinical["clinical_sex_m"][:3], [np.nan, 0, 1])


def test_a_score_keeps_apart_the_mice_of_one_number(monkeypatch):
    monkeypatch.setattr("nephrolens.analysis.score.TREES", 5)
    monkeypatch.setattr("nephrolens.analysis.score.PENALTIES", 3)
    table = simulated(0, 14, 1, 2).assign(grade=[0, 1] * 14)
    assert sorted(
        nephrolens.score_fit(table.assign(f0=table["f0"] + 9 * table["grade"]), "grade").subjects["group"]
    ) == (sorted(table["group"]))


def test_the_silhouette_finds_the_number_of_patterns():
    assert len(Patterns.fit(arranged_cohort(0)[1], False).centres) == 5


def test_patterns_are_mapped_named_and_applied_again(cohort, tmp_path):
    table = nephrolens.patterns(cohort, tmp_path / "a", embedding="features")
    assert len(table) == 6 * 4
    assert {"control 000", "injured 000"} <= set(pd.read_csv(tmp_path / "a" / "subjects.csv")["subject"])
    assert len(list((tmp_path / "a" / "maps").iterdir())) == 6
    model = json.loads((tmp_path / "a" / "patterns.json").read_bytes())
    model["names"][0] = "fibrosis"
    (tmp_path / "a" / "patterns.json").write_text(json.dumps(model))
    crumb = write_tiff(tmp_path / "crumb.tif", pink((100, 100)))
    entries = [*read_sheet(crumb), *read_sheet(cohort)]
    again = nephrolens.patterns(entries, tmp_path / "b", saved=tmp_path / "a")
    assert "crumb is left out" in (tmp_path / "b" / "report.html").read_text("utf-8")
    with pytest.raises(InputError, match="No slide has a patch"):
        nephrolens.patterns(crumb, tmp_path / "c", saved=tmp_path / "a")
    assert again["pattern"].equals(table["pattern"])
    assert set(again["name"][again["pattern"] == 1]) == {"fibrosis"}
    with pytest.raises(InputError, match="has CD68 and Ki67"):
        nephrolens.patterns(pd.read_csv(cohort).assign(stain="dab", marker=["CD68"] * 2 + ["Ki67"] * 4), tmp_path / "c")
    with pytest.raises(InputError, match="at least 6 subjects"):
        nephrolens.patterns(pd.read_csv(cohort).assign(lost=[0, 0, 1, 1, 1, 1]), tmp_path / "c", outcome="lost")


def test_a_slide_without_a_grade_is_told_why(notices):
    new = pd.DataFrame({"subject": ["a", "b"], "f0": [np.nan, 13], "f1": [np.nan, 13]})
    assert nephrolens.score_apply(ROOT / "tests" / "data" / "format-1", new)["grade"].isna().tolist() == [True, False]
    assert any(notice.startswith("a gets no grade, as the score needs f") for notice in notices)


def test_the_two_kidneys_of_a_table_without_slides_are_graded_apart():
    new = pd.DataFrame({"subject": "a", "group": ["sham", "uuo"], "f0": [9, 14], "f1": [9, 14]})
    scores = nephrolens.score_apply(ROOT / "tests" / "data" / "format-1", new)
    assert scores["slide"].tolist() == ["sham, a", "uuo, a"]
    assert scores["score"].is_unique


def test_mrmr_keeps_its_first_picks_when_there_are_too_many_pairs(monkeypatch):
    table = simulated(0, 4, 20, 50, effect=2)
    exact = nephrolens.rank(table).sort_values("rank_mrmr")
    monkeypatch.setattr("nephrolens.analysis.rank.MAX_PAIRS", 0)
    capped = nephrolens.rank(table).sort_values("rank_mrmr")
    assert list(capped["rank_mrmr"]) == list(range(1, 51))
    assert list(capped["feature"][:33]) == list(exact["feature"][:33])
