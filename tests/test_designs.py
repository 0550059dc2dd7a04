"""Designs against statsmodels, and the read-outs' correction against brute force."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as formulas
from scipy import stats
from statsmodels.stats.anova import AnovaRM, anova_lm
from statsmodels.stats.power import TTestIndPower

import nephrolens
from nephrolens import InputError
from nephrolens.analysis.step_down import Tests as Correlated
from nephrolens.features.readouts import READOUTS

AREA, TERMS = "tuft_area_um2", ["genotype", "treatment", "genotype:treatment"]


def two_factors(sizes=(5, 7, 4, 6), seed=0):
    rng = np.random.default_rng(seed)
    cells = np.repeat([("wt", "sham"), ("wt", "uuo"), ("ko", "sham"), ("ko", "uuo")], sizes, axis=0)
    table = pd.DataFrame(cells, columns=TERMS[:2])
    table = table.assign(subject=[f"m{n}" for n in table.index], age=rng.normal(12, 2, len(table)))
    both = (table["genotype"] == "ko") & (table["treatment"] == "uuo")
    return table.assign(**{AREA: 10 + 2 * both + 0.3 * table["age"] + rng.normal(size=len(table))})


def by_term(table, **options):
    return nephrolens.compare(table, "wt,sham", by="genotype,treatment", **options).set_index("term").loc[TERMS]


@pytest.mark.parametrize("covariate", ["", "age"])
def test_two_factors_equal_statsmodels(covariate):
    ours = by_term(table := two_factors(), covariates=covariate)
    fit = formulas.ols(f"{AREA} ~ C(genotype, Sum) * C(treatment, Sum) {covariate and '+ age'}", table).fit()
    np.testing.assert_allclose(ours["p"], anova_lm(fit, typ=3)["PR(>F)"].iloc[1:4])
    np.testing.assert_allclose(ours["effect"], fit.params.iloc[1:4] * [2, -2, -4])  # its levels are alphabetical


def test_reports_of_two_factors_and_of_stages(tmp_path):
    nephrolens.compare(table := two_factors(), "wt,sham", tmp_path, by="genotype,treatment", covariates="age")
    assert "genotype × treatment: p" in (tmp_path / "figure.svg").read_text("utf-8")
    again, first = (by_term(one, covariates="age")["p"] for one in (tmp_path / "animals.csv", table))
    np.testing.assert_allclose(again, first)
    stages = table.assign(group=[*"abc" * 7, "c"])[["subject", "group", AREA]]
    nephrolens.compare(stages, "a", tmp_path, order="a,b,c")
    assert "Trend, per stage" in (tmp_path / "report.html").read_text("utf-8")


def test_two_paired_factors_equal_repeated_measures():
    table = two_factors([6] * 4).assign(subject=list("abcdef") * 4)
    theirs = AnovaRM(table, AREA, "subject", TERMS[:2]).fit().anova_table
    np.testing.assert_allclose(by_term(table, design="paired")["p"], theirs["Pr > F"])


def test_a_factor_within_and_one_between_animals():
    table = two_factors([5, 5, 7, 7]).assign(subject=[*"abcde" * 2, *"fghijkl" * 2])
    means = table.groupby(["genotype", "subject"])[AREA].mean()
    ours = by_term(table, design="paired")["p"]
    assert ours["genotype"] == pytest.approx(stats.ttest_ind(means["ko"], means["wt"]).pvalue)
    side, kind = (np.where(table[name] == level, 1, -1) for name, level in (("treatment", "uuo"), ("genotype", "ko")))
    within = formulas.ols(f"{AREA} ~ side + both + C(subject)", table.assign(side=side, both=side * kind)).fit()
    np.testing.assert_allclose(ours[TERMS[1:]], within.pvalues[["side", "both"]])


def test_a_paired_trend_is_adjusted():
    rng, stages = np.random.default_rng(0), ["sham", "day3", "day7"]
    table = pd.DataFrame({"subject": np.repeat(list("abcdefgh"), 3), "group": stages * 8, "stage": [0, 1, 2] * 8})
    table["thickness"] = table["stage"] + rng.normal(size=24)
    table[AREA] = 3 * table["thickness"] + rng.normal(size=24)
    slopes = table.groupby("subject").apply(
        lambda own: own[[AREA, "thickness"]].mul(own["stage"] - 1, axis=0).sum() / 2
    )
    fit = formulas.ols(f"{AREA} ~ thickness", slopes).fit()
    ours = nephrolens.compare(table, "sham", design="paired", order=stages, covariates="thickness", features=AREA)
    (trend,) = ours[ours["group"] == "trend over stages"].itertuples()
    assert [trend.effect, trend.p] == pytest.approx([fit.params["Intercept"], fit.pvalues["Intercept"]])


def test_each_stain_is_adjusted_for_its_own_batches():
    rng, pas = np.random.default_rng(0), two_factors()[["subject", "genotype"]].assign(stain="pas")
    pas, trichrome = (
        one.assign(batch=rng.choice(["1", "2"], len(pas))) for one in (pas, pas.assign(stain="trichrome"))
    )
    for table, name in ((pas, "mesangial_index"), (trichrome, "collagen_area_fraction")):
        table[name] = 0.2 + 0.1 * table["batch"].eq("2") + rng.normal(0, 0.01, len(table))
    ours = nephrolens.compare(pd.concat([pas, trichrome]), "wt", by="genotype", covariates="batch").set_index("feature")
    for table in (pas, trichrome):
        fit = formulas.ols(f"{table.columns[-1]} ~ genotype + batch", table).fit()
        assert ours.loc[table.columns[-1], "p"] == pytest.approx(fit.pvalues["genotype[T.wt]"])


def test_a_level_is_one_however_it_is_typed():
    table = two_factors().assign(sex=list("mf") * 11)
    untidy = table.assign(sex=[*"MF", *table["sex"][2:]], genotype=["WT", *table["genotype"][1:]])
    np.testing.assert_allclose(by_term(untidy, covariates="sex")["p"], by_term(table, covariates="sex")["p"])


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda table: table.head(16), {}, "No subject is ko, uuo"),
        (lambda table: table.assign(genotype=[None, *table["genotype"][1:]]), {}, "m0 has no genotype"),
        (lambda table: table.assign(cage=table["genotype"]), {"covariates": "cage"}, "follows the groups"),
        (lambda table: table.assign(age=["12w", *table["age"][1:].round()]), {"covariates": "age"}, "12w"),
        (lambda table: table, {"primary": "mesangial_index"}, "no values here"),
    ],
)
def test_unusable_designs_name_the_cause(change, options, cause):
    with pytest.raises(InputError, match=cause):
        by_term(change(two_factors()), **options)


def animals(values):
    table = pd.DataFrame(values, columns=list(READOUTS)[: values.shape[1]])
    return table.assign(
        subject=[f"m{n}" for n in table.index], group=np.repeat(["control", "treated"], len(table) // 2)
    )


def test_the_chance_of_any_finding_equals_that_of_plain_rotations():
    rng = np.random.default_rng(0)
    directions = rng.normal(size=(11, 1)) + 0.6 * rng.normal(size=(11, 15))
    directions /= np.linalg.norm(directions, axis=0)
    turned = rng.normal(size=(200_000, 11))
    largest = np.abs(turned @ directions).max(axis=1) / np.linalg.norm(turned, axis=1)
    smallest_p = 2 * stats.t.sf(largest * np.sqrt(10 / (1 - largest**2)), 10)
    tests = Correlated(directions.T @ directions, 10)
    for p in (0.002, 0.02):
        assert tests.chance(p, np.full(15, True)) == pytest.approx(np.mean(smallest_p <= p), rel=0.04)


def test_read_outs_that_say_the_same_share_no_correction():
    values = np.random.default_rng(0).normal(size=(12, 10)) + np.repeat([[0], [2.5]], 6, axis=0) * np.eye(10)[0]
    apart, alike = (nephrolens.compare(animals(own), "control").iloc[0] for own in (values, values[:, [0] * 10]))
    assert 6 * apart["p"] < apart["p_adjusted"] <= 10 * apart["p"]
    assert alike["p_adjusted"] == pytest.approx(alike["p"])


def test_a_named_read_out_is_tested_alone_and_says_what_it_could_detect():
    table = animals(np.random.default_rng(0).normal(size=(12, 5)) + np.repeat([[0], [3]], 6, axis=0))
    named, *others = nephrolens.compare(table, "control", primary="Tuft area").itertuples()
    assert (named.feature, named.primary, named.selected, named.p_adjusted) == (AREA, True, True, named.p)
    assert not any(one.selected for one in others)
    power = TTestIndPower().power(named.detectable_in_sd, 6, 0.05, df=named.df)
    assert power == pytest.approx(0.8, abs=1e-3)


def test_mice_numbered_within_each_genotype_are_not_taken_for_repeated():
    table = two_factors([5] * 4).assign(subject=[f"mouse {n}" for n in range(1, 6)] * 4)
    with pytest.raises(InputError, match="an id of its own"):
        by_term(table, design="paired")
    assert by_term(table, design="unpaired")["df"].tolist() == [16] * 3


def test_numbered_mice_may_each_have_both_sides_at_both_times(notices):
    table = pd.DataFrame(product([f"m{n}" for n in range(1, 7)], "LR", "ab"), columns=["subject", "side", "time"])
    table[AREA] = np.random.default_rng(0).normal(size=len(table))
    ours = nephrolens.compare(table, "L,a", by="side,time", design="paired").set_index("term")["p"]
    theirs = AnovaRM(table, AREA, "subject", ["side", "time"]).fit().anova_table["Pr > F"]
    np.testing.assert_allclose(ours[theirs.index], theirs)
    assert any("every combination of side and time" in one for one in notices)


def test_numbered_cages_are_categories():
    ours = by_term(table := two_factors().assign(Cage=np.resize([1, 2, 3, 4], 22)), covariates="cage")
    fit = formulas.ols(f"{AREA} ~ C(genotype, Sum) * C(treatment, Sum) + C(Cage)", table).fit()
    np.testing.assert_allclose(ours["p"], anova_lm(fit, typ=3)["PR(>F)"].drop("C(Cage)").iloc[1:4])


@pytest.mark.parametrize(
    ("levels", "blank"), [("m f NA", "NA"), ("m f -", "-"), ("yes n.a.", "n.a."), ("ND HFD", None), ("- + ++", None)]
)
def test_a_word_for_no_value_is_no_level_of_a_covariate(levels, blank):
    table = two_factors().assign(trait=np.resize(levels.split(), 22))
    if blank:
        with pytest.raises(InputError, match=f"'{blank}', which could mean no value"):
            by_term(table, covariates="trait")
    else:
        assert set(by_term(table, covariates="trait")["df"]) == {19 - len(levels.split())}


def test_it_is_said_when_a_subjects_mean_pools_two_kidneys(notices):
    table = two_factors([5] * 4).assign(subject=[*"abcde" * 2, *"fghij" * 2])
    by_term(pd.concat([table.assign(Level="L1"), table.assign(Level="L2")]), design="paired")
    assert not any("pool" in one for one in notices)
    nephrolens.compare(table, "wt", by="genotype")
    assert any("pool sham and uuo in the column treatment" in one for one in notices)


@pytest.mark.parametrize(
    ("names", "is_refused"),
    [
        ("m1_1 m1_2 m2_1 m2_2", True),
        ("m1-field1_20x m1-field2_20x m2-field1_20x m2-field2_20x", True),
        ("S23-1234 S23-1235 S24-0012 S24-0345", False),
        ("cage1_mouse1 cage1_mouse2 cage2_mouse1 cage2_mouse2", False),
        ("day1_1 day1_2 day1_3 day1_4", False),
    ],
)
def test_fields_of_one_kidney_do_not_pass_for_animals(names, is_refused):
    rows = [(f"{group}{name}", group) for group in "ab" for name in names.split()] * 3
    table = pd.DataFrame(rows, columns=["slide", "group"]).assign(size=np.random.default_rng(0).normal(size=len(rows)))
    if is_refused:
        with pytest.raises(InputError, match=f"a{names.split()[0]} and .* pictures of one animal"):
            nephrolens.compare(table, control="a")
    else:
        assert nephrolens.compare(table, control="a")["n_group"].tolist() == [4]
