import re

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as formulas
from helpers import FEATURES, simulated
from scipy import stats
from statsmodels.stats.multitest import multipletests

import nephrolens
from nephrolens import InputError
from nephrolens.analysis.dataset import Dataset
from nephrolens.analysis.summaries import subject_means
from nephrolens.plots.comparison import z_scores


def results_of(table, **options):
    return nephrolens.compare(table, "control", **options).set_index("feature")


@pytest.mark.parametrize("design", ["paired", "unpaired"])
def test_tests_equal_scipys(design):
    table = simulated(0, effect=1)
    ours, means = results_of(table, design=design).loc[FEATURES], table.groupby(["group", "subject"]).mean()
    sides = means.loc["treated"], means.loc["control"]
    theirs = stats.ttest_rel(*sides) if design == "paired" else stats.ttest_ind(*sides, equal_var=False)
    np.testing.assert_allclose(ours["p"], theirs.pvalue)
    np.testing.assert_allclose(ours[["ci_low", "ci_high"]].T, theirs.confidence_interval())
    np.testing.assert_allclose(ours["p_adjusted"], multipletests(theirs.pvalue, method="fdr_bh")[1])


def test_covariates_and_trends_equal_statsmodels():
    table = simulated(1, effect=1, paired=False, groups=("control", "day3", "day7"))
    table["age"] = table["subject"].map(lambda name: sum(name.encode()) % 7)
    means = table.groupby(["group", "subject"]).mean().reset_index()
    means["stage"] = means["group"].map({"control": 0, "day3": 1, "day7": 2})
    ours = results_of(table, covariates="age", order="control,day3,day7").loc["f0"].set_index("group")
    for name, rows in {"day3": means[means["stage"] < 2], "trend over stages": means}.items():
        fit = formulas.ols("f0 ~ stage + age", rows).fit()
        assert ours.loc[name, ["effect", "p"]].tolist() == pytest.approx([fit.params["stage"], fit.pvalues["stage"]])


def test_the_papers_rule_step_by_step():
    table = simulated(2, objects=80, effect=0.9)
    table.loc[table["group"] == "treated", "f3"] *= 1.6
    ours = results_of(table, design="paired")
    for name in FEATURES:
        pairs = [[part[name] for _, part in own.groupby("group")] for _, own in table.groupby("subject")]
        p = np.array([stats.ttest_ind(a, b, equal_var=stats.levene(a, b).pvalue >= 0.05).pvalue for a, b in pairs])
        trends, z = (
            {np.sign(b.median() - a.median()) for a, b in pairs},
            [(b - a.mean()).mean() / a.std() for a, b in pairs],
        )
        assert ours.loc[name, "selected_paper"] == (np.sum(5 * p <= 0.005) >= 3 and len(trends) == 1)
        expected = [np.sum(5 * p <= 0.005), np.mean(z), np.std(z, ddof=1)]
        assert ours.loc[name, ["significant_subjects", "mean_z", "sd_z"]].tolist() == pytest.approx(expected)


@pytest.mark.parametrize("paired", [True, False])
def test_planted_effects_are_found_and_null_studies_stay_quiet(paired):
    design = "paired" if paired else None
    results = results_of(simulated(0, 8, effect=2, paired=paired), design=design)
    assert set(results.index[:2]) == {"f0", "f1"}
    assert results["selected"].iloc[:2].all()
    alarms = [results_of(simulated(seed, paired=paired), design=design)["selected"].any() for seed in range(30)]
    assert sum(alarms) <= 4


def test_one_subject_a_group_is_described_and_not_tested():
    results = results_of(simulated(0, 1, effect=3, paired=False))
    assert results["p"].isna().all()
    assert not results["selected"].any()
    assert results.loc["f0", "effect"] > 1


def test_nothing_is_dropped_in_silence(notices):
    table = simulated(0).assign(flat=1.0, absent=np.nan).query("not (subject == 'm4' and group == 'treated')")
    results = results_of(table, design="paired")
    assert results.loc["flat", "note"].startswith("constant")
    assert results.loc["absent", "note"] == "no values"
    assert any("partner: m4" in notice for notice in notices)


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda table: table, {}, "--design paired"),
        (lambda table: table.replace("control", "ctrl"), {}, "the groups are ctrl, treated"),
        (lambda table: table.drop(columns="subject"), {}, "`subject` column"),
        (
            lambda table: table.assign(stain=np.where(table["group"] == "control", "pas", "he")),
            {"design": "paired"},
            "never pooled",
        ),
        (lambda table: table.assign(f0=["1.2x", *table["f0"][1:]]), {"design": "paired"}, "1.2x"),
    ],
)
def test_unclear_tables_name_the_cause(change, options, cause):
    with pytest.raises(InputError, match=cause):
        results_of(change(simulated(0)), **options)


def test_batches_mark_colour_findings_as_confounded():
    table = simulated(0, effect=2).rename(columns={"f0": "mean_intensity", "f1": "area"})
    results = results_of(table.assign(batch=table["group"]), design="paired")
    assert results.loc[["mean_intensity", "area"], "confounded"].tolist() == [True, False]


def test_cut_objects_do_not_bias_the_mean():
    rng = np.random.default_rng(0)
    radius, (x, y) = rng.choice([10, 50], 40_000), rng.uniform(0, 300, (2, 40_000))
    table = pd.DataFrame({"slide": "a", "class": "tubule", "label": 1, "centroid_x_um": x, "centroid_y_um": y})
    table = table.assign(morphology_area=np.pi * radius**2, touches_border=np.min([x, y, 300 - x, 300 - y], 0) < radius)
    mean = subject_means(Dataset.of(table), ["class"])["morphology_area"].item()
    assert mean == pytest.approx(table["morphology_area"].mean(), rel=0.02)


@pytest.mark.parametrize("slides", [None, pd.DataFrame({"width_um": 500.0, "height_um": 500.0}, ["a"])])
def test_a_glomerulus_cut_by_the_first_corner_is_no_crop_and_no_choice_changes_a_weight(slides):
    table = pd.DataFrame({"slide": "a", "class": ["glomerulus", "tubule", "tubule"], "label": [1, 1, 2]}).assign(
        morphology_area=[3000.0, 500, 2000],
        centroid_x_um=[25, 200, 450],
        centroid_y_um=[30, 450, 200],
        touches_border=[True, False, False],
    )
    rows = Dataset.of(table, slides).rows
    assert rows["class"].tolist() == ["tubule"] * 2
    pd.testing.assert_frame_equal(Dataset.of(table, slides, classes="tubule").rows, rows)


def test_the_report_stands_alone_and_keeps_text_as_text(tmp_path):
    name = "<script>alert(1)</script> $x^$"
    simulated(0, effect=2).replace("treated", name).to_csv(tmp_path / "a.csv", sep=";", decimal=",")
    nephrolens.compare(tmp_path / "a.csv", "Control", tmp_path / "out", design="paired")
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert "&lt;script&gt;" in page
    assert "<script" not in page
    assert "://" not in page
    assert len(list((tmp_path / "out" / "figures").glob("*.svg"))) == page.count("data:image/svg") > 4
    assert pd.read_csv(tmp_path / "out" / "results.csv")["selected"].sum() >= 2


def test_planted_features_rank_first_whatever_the_scale_of_the_noise():
    table = simulated(0, 10, effect=2).assign(loud=np.random.default_rng(0).normal(1e6, 1e5, 600), flat=1)
    ranks = nephrolens.rank(table)
    assert set(ranks["feature"][:2]) == {"f0", "f1"}
    assert ranks["feature"].iloc[-1] == "flat"
    assert ranks[["rank_mrmr", "rank_chi_square", "rank_relieff"]].iloc[:2].max(axis=None) <= 2
    assert nephrolens.rank(table, "f0", cutoff=11)["feature"][0] == "f1"


def test_the_order_of_columns_decides_no_rank():
    table = simulated(0, 5).assign(twin=lambda rows: rows["f0"])
    pd.testing.assert_frame_equal(nephrolens.rank(table), nephrolens.rank(table.iloc[:, ::-1]))


def test_the_slides_of_one_patient_count_once():
    table = simulated(0, 4, paired=False).rename(columns={"subject": "Patient"})
    results = nephrolens.compare(table.assign(slide=table.index // 10), "control")
    assert set(results["n_control"]) == {4}


def test_the_most_changed_feature_is_within_the_plot_of_z_scores():
    results = pd.DataFrame({"class": "all", "mean_z": [*np.linspace(-1, 1, 40), 9], "sd_z": 1, "selected_paper": True})
    axes = z_scores(results).axes[0]
    assert axes.collections[0].get_offsets()[:, 0].max() == axes.get_xlim()[1]


def test_a_umap_joins_the_report(tmp_path):
    nephrolens.compare(simulated(0, 3, 8, 4, effect=3), "control", tmp_path, design="paired", umap="selected")
    assert "48 of 48 objects, 2 features" in (tmp_path / "report.html").read_text("utf-8")


def test_one_primary_feature_gets_its_answer_in_words(notices):
    nephrolens.compare(simulated(0, 5, effect=3), "control", design="paired", primary="f0")
    assert re.search(r"f0 \(\+\d+%\): the difference is significant, p < 0.001\.", notices[-1])
    nephrolens.compare(simulated(0, 5, effect=3), "control", design="paired", primary="f5")
    assert "the difference is not significant" in notices[-1]


def test_a_finding_names_its_stain_where_there_are_several(notices):
    table = simulated(0, 4, 1, 2, effect=9, paired=False)
    nephrolens.compare(pd.concat([table.assign(stain="pas"), table.assign(stain="he")]), "control", primary="f0")
    assert any("PAS: f0" in one and "H&E: f0" in one for one in notices)


def test_a_primary_feature_without_values_is_refused():
    with pytest.raises(InputError, match="about f0, which has no values"):
        nephrolens.compare(simulated(0, 3, 1, 2, paired=False).assign(f0=np.nan), "control", primary="f0")


def test_fields_with_one_glomerulus_and_many_tubules_are_subjects(notices):
    table = simulated(0, 3, paired=False).rename(columns={"subject": "slide"})
    kinds = np.resize(["glomerulus", "tuft", "artery", *["tubule"] * 27], len(table))
    assert set(nephrolens.compare(table.assign(**{"class": kinds}), "control")["n_control"]) == {3}
    with pytest.raises(nephrolens.InputError, match="which animal"):
        nephrolens.compare(table.assign(slide=table.index.astype(str)), "control")
