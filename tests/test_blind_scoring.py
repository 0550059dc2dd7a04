from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score
from studies import QUICK, measured, small_sheet, work_on, write_sheet, write_slide

import nephrolens
from nephrolens.analysis.raters import agreement, weighted_kappa
from nephrolens.cohort import blind
from nephrolens.cohort.ratings import FIELDS, GLOMERULI, Answer, Ratings
from nephrolens.cohort.work import Work
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.io.outlines import write_structures
from nephrolens.pipeline import editing
from nephrolens.widgets.time_left import TimeLeft


@pytest.mark.parametrize(("power", "weights"), [(1, "linear"), (2, "quadratic")])
def test_kappa_counts_a_grade_that_nobody_gave_as_a_step(power, weights):
    first, second = np.random.default_rng(0).choice([0, 1, 4], (2, 50))
    expected = cohen_kappa_score(first, second, labels=range(5), weights=weights)
    assert weighted_kappa(first, second, power) == pytest.approx(expected)
    assert np.isnan(weighted_kappa(np.ones(5), np.ones(5), power))


def test_the_icc_of_all_raters_is_shrout_and_fleiss():
    grades = [[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7], [1, 2, 3, None]]
    scores = pd.DataFrame(grades).melt(ignore_index=False, var_name="rater", value_name="grade")
    table = agreement(scores.reset_index(names="item").assign(animal=0)).set_index("raters")
    assert (table.loc["all", "icc"], table.loc["all", "n"]) == (pytest.approx(0.29, abs=0.005), 6)
    assert table.loc["0 and 1", "n"] == 7


@pytest.mark.usefixtures("blank_figures")
def test_scores_become_read_outs_and_grades_and_follow_their_slides(tmp_path):
    about = {"group": ["sham", "sham", "uuo", "uuo"], "subject": list("1234")}
    study = nephrolens.run(small_sheet(tmp_path, "abcd", **about), out := tmp_path / "study", **QUICK)
    ratings, given = Ratings.of(study, GLOMERULI), {"a": 0, "b": 1, "c": 3, "d": 4}
    works = {entry.name: Work.of_entry(study, entry) for entry in study.entries}
    blind.draw_lots(ratings, lambda name: replace(works[name], slide=works[name].slide.with_pixel_size(5)), 50)
    blind.draw_lots(ratings, works.__getitem__, 50)
    items = ratings.items()
    blind.draw_lots(ratings, works.__getitem__, 50)  # a second rater begins before the first has given a grade
    assert (list(ratings.items().items()), ratings.plan()["mpp"]) == (list(items.items()), study.mpp)
    assert len(items) == len(study.table().query("`class` == 'glomerulus' and not touches_border"))
    for key, (name, _) in items.items():
        ratings.answer("one", key, Answer(given[name]))
        ratings.answer("other", key, Answer(2) if name == "b" else Answer(is_unusable=True))
    blind.draw_lots(ratings, lambda _: pytest.fail("the lots are drawn once"), 3)

    study = nephrolens.run(out)
    assert pd.read_csv(out / "animals.csv")["sclerosis_index"].tolist() == [0, 1.5, 3, 4]
    assert study.table().groupby("slide")["sclerosis_grade"].mean().tolist() == [0, 2, 3, 4]
    with pytest.raises(nephrolens.InputError, match="subjects"):
        nephrolens.score_fit(out, "sclerosis_grade")

    work = work_on(out, "d")
    work.edited(editing.rejected(work.scene(), work.by_class["glomerulus"]))
    for suffix in (".tif", ".geojson"):
        (tmp_path / f"c{suffix}").rename(tmp_path / f"x{suffix}")
    write_slide(tmp_path / "a.tif", 7)
    study = nephrolens.run(write_sheet(tmp_path, "abxd", **about), out)
    np.testing.assert_equal(study.summary()["sclerosis_score"].to_numpy(), [np.nan, 1.5, 3, np.nan])


def test_pictures_count_only_in_the_regions_as_they_now_are(tmp_path):
    def region(name, left, right):
        return Structures.from_box(Box(0, left, 480, right), name, (480, 480))

    write_structures(tmp_path / "regions.geojson", region("pole", 0, 300), None)
    study = measured(small_sheet(tmp_path, "a", regions="regions.geojson"), tmp_path / "study")
    where = {"folder": "a", "content": study.entries[0].content, "section": None}
    items = [where | {"id": f"{n}", "box": [0, n, 160, n + 160], "point": [80, n + 80]} for n in (0, 160, 320)]
    for kind in (GLOMERULI, FIELDS):
        Ratings.of(study, kind).save_plan(items=items)
        for item, grade in zip(items, (0, 2, 4), strict=True):
            Ratings.of(study, kind).answer("one", item["id"], Answer(grade))
    work_on(study.path, "a").with_regions(region("Ignore*", 0, 100))
    assert study.summary().filter(like="_score").iloc[0].tolist() == [2, 3, 2, 3]
    in_pole = replace(study, settings=study.settings.changed(region="Pole"))
    assert in_pole.summary().filter(like="_score").iloc[0].tolist() == [1, 2, 1, 2]
    work = work_on(study.path, "a")
    work = work.edited(editing.painted(work.scene(), region("cortex", 320, 480), 0))
    assert list(blind.with_present_regions(Ratings.of(study, FIELDS), lambda _: work, study).items()) == ["320"]


def test_time_left_is_of_the_whole_study_once_a_slide_is_done():
    left = TimeLeft(iter([0, 10, 60, 90]).__next__)
    steps = [
        ("Slide 1 of 11: finding", 0, 4),
        ("Slide 1 of 11: finding", 1, 4),
        ("Slide 2 of 11: finding", 0, 4),
        ("Slide 2 of 11: measuring", 0, 4),
    ]
    assert [left(*step) for step in steps] == [
        "",
        "30 s left of this step",
        "about 10 min until measuring starts",
        "about 10 min left",
    ]
