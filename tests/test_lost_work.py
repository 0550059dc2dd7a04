"""Nothing of the user's is overwritten, and the last good results stay until whole new ones replace them."""

import shutil
import subprocess
import sys
import time

import pandas as pd
import pytest
from helpers import simulated
from studies import (
    QUICK,
    add,
    cancelled_at,
    contents,
    first,
    reject,
    reject_a_tubule,
    results,
    small_sheet,
    stages_done,
    work_on,
)

import nephrolens
from nephrolens import InputError
from nephrolens.cohort.running import holding
from nephrolens.cohort.study import Study
from nephrolens.cohort.training_set import outlined_in
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box

TABLE = simulated(0, 3, 4, features=1, effect=3)
GRADED = simulated(0, 9, 4, features=2, effect=2, paired=False, groups=["S0", "S2"])


@pytest.fixture
def sheet(tmp_path):
    return small_sheet(tmp_path / "drive")


@pytest.fixture
def out(sheet, tmp_path):
    return nephrolens.run(sheet, tmp_path / "study", **QUICK).path


def compare(out, table=TABLE):
    return nephrolens.compare(table, "control", out, design="paired")


@pytest.mark.parametrize("name", ["animals.csv", "results.csv", "summary.csv"])
def test_a_run_never_overwrites_a_sheet_or_table_of_the_users(sheet, name):
    before = contents(sheet.rename(sheet.with_name(name)).parent)
    with pytest.raises(InputError, match="also an input"):
        nephrolens.run(sheet.with_name(name), sheet.parent, **QUICK)
    with pytest.raises(InputError, match="not written by NephroLens"):
        nephrolens.run(sheet.with_name("a.tif"), sheet.parent, **QUICK)
    assert contents(sheet.parent) == before


def test_a_study_may_lie_among_its_slides(sheet):
    before = contents(sheet.parent)
    for _ in range(2):
        assert len(nephrolens.run(sheet.parent, sheet.parent, **QUICK).entries) == 2
    assert before.items() < contents(sheet.parent).items()


JOBS = {
    "results.csv": compare,
    "report.html": compare,
    "model.json": lambda out: nephrolens.score_fit(GRADED, "group", out),
    "patches.csv": lambda out: nephrolens.patterns(out / "a.tif", out),
    "bland_altman.png": lambda out: nephrolens.evaluate("a.geojson", "b.geojson", out=out),
}


@pytest.mark.parametrize("name", JOBS)
def test_no_folder_of_results_takes_a_file_of_the_users(name, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=f"{name} was not written by NephroLens"):
        JOBS[name](tmp_path)
    assert list(contents(tmp_path).values()) == [b"mine"]


def test_a_new_comparison_replaces_only_what_the_last_one_wrote(tmp_path):
    (tmp_path / "figures").mkdir()
    (mine := tmp_path / "figures" / "figure_01_for_the_paper.png").write_text("mine")
    compare(tmp_path)
    (edited := next(tmp_path.glob("figures/*f0*.svg"))).write_text("mine too")
    compare(tmp_path, TABLE.rename(columns={"f0": "other"}))
    assert [mine.read_text(), edited.read_text()] == ["mine", "mine too"]
    assert list(tmp_path.glob("figures/*f0*")) == [edited]

    before = contents(tmp_path)
    with cancelled_at("Drawing figures"):
        compare(tmp_path)
    assert contents(tmp_path) == before
    with (tmp_path / "animals.csv").open("a") as file:
        file.write("a note\n")
    with pytest.raises(InputError, match="has been changed since"):
        compare(tmp_path)


@pytest.mark.parametrize("what", ["regions", "nuclei"])
def test_no_input_of_any_kind_is_an_output(sheet, what):
    file = sheet.with_name("own.parquet")
    nephrolens.convert(sheet.with_name("a.geojson"), sheet.with_name("a.tif"), file)
    with pytest.raises(InputError, match="also an input"):
        nephrolens.measure(sheet.with_name("a.tif"), sheet.with_name("a.geojson"), out=file, **{what: file})


@pytest.mark.parametrize("how", [{}, {"features": "color"}])
def test_an_unplugged_drive_changes_nothing(sheet, out, tmp_path, how):
    before, kept_sheet = results(out), pd.read_csv(sheet).map(lambda name: sheet.with_name(name))
    reject_a_tubule(out, "a")
    sheet.parent.rename(tmp_path / "unplugged")
    for again in (
        lambda: nephrolens.run(out, **how),
        lambda: nephrolens.run(kept_sheet, out, **how),
        lambda: nephrolens.rank(out, "slide"),
    ):
        with pytest.raises(InputError, match="no file at"):
            again()
    assert results(out) == before
    (tmp_path / "unplugged").rename(sheet.parent)
    with stages_done() as done:
        assert nephrolens.run(out).summary()["rejected"].tolist() == [1, 0]
    assert done == [("a", "table")]


def test_a_rerun_that_fails_leaves_the_results_and_the_choices(sheet, out):
    before = results(out)
    with pytest.raises(InputError, match="keeps its earlier results"):
        nephrolens.run(out, region="nowhere")
    assert results(out) == before
    assert nephrolens.run(out).settings.measuring.region is None
    sheet.with_name("b.tif").write_text("damaged")
    with pytest.raises(InputError, match="1 of 2 slides failed; the study keeps"):
        nephrolens.run(out)
    assert results(out) == before


@pytest.mark.parametrize("stage", ["Slide", "Pooling"])
def test_cancelling_keeps_the_table(out, stage, notices):
    before = results(out)
    reject_a_tubule(out, "a")
    with cancelled_at(stage):
        nephrolens.compare(out, "a", by="slide")
    with cancelled_at(stage):
        nephrolens.run(out, features="color")
    assert results(out) == before
    assert nephrolens.rank(out, "slide")["feature"].str.startswith("morphology").all()
    assert any("results of the one before" in notice for notice in notices)
    assert "color_pas_dark_area" in nephrolens.run(out).table()


def test_a_study_is_run_by_one_at_a_time(out, monkeypatch):
    monkeypatch.setattr("nephrolens.cohort.running.LOCK_WAIT_SECONDS", 0)
    before = contents(out, "*.json")
    with holding(out), pytest.raises(InputError, match="being run by another"):
        nephrolens.run(out, features="color")
    assert contents(out, "*.json") == before


def test_a_killed_run_leaves_no_lock_and_goes_on(sheet, out, tmp_path):
    code = "import nephrolens, sys, time\n"
    code += "with nephrolens.reporting(lambda stage, *_: 'Pooling' in stage and time.sleep(600)):"
    with subprocess.Popen([sys.executable, "-c", f"{code} nephrolens.run(sys.argv[1], features='color')", out]) as run:
        while not (out / "unfinished.json").exists():
            assert run.poll() is None
            time.sleep(0.01)
        run.kill()
    assert "morphology_area" in Study.open(out).table()
    expected = nephrolens.run(sheet, tmp_path / "fresh", stain="pas", features="color").table()
    pd.testing.assert_frame_equal(nephrolens.run(out).table(), expected)


@pytest.mark.parametrize("damage", [lambda old: b"", lambda old: b"[]", lambda old: old[:99] + b"!" + old[100:]])
@pytest.mark.usefixtures("blank_figures")
def test_whatever_a_run_made_is_made_again_when_damaged(sheet, tmp_path, damage):
    out = tmp_path / "study"
    expected = nephrolens.run(sheet, out, stain="pas", features="nuclei", nuclei="watershed").table()
    made = [out / "table.parquet", *(out / "slides").glob("*.json"), *(out / "slides" / "a").iterdir()]
    for file in made:
        if len(old := file.read_bytes()) > 100 or file.suffix == ".json":
            file.write_bytes(damage(old))
        pd.testing.assert_frame_equal(nephrolens.run(out).table(), expected)
    (out / "slides" / "a" / "table.parquet").write_bytes(b"")
    assert work_on(out, "a").structures


def test_damaged_corrections_are_never_passed_over(out):
    (file := reject_a_tubule(out, "a").folder.file("corrections")).write_bytes(b"damaged")
    with pytest.raises(InputError, match=r"corrections\.parquet can't be read"):
        nephrolens.run(out)
    assert file.read_bytes() == b"damaged"


def test_patterns_and_teaching_follow_the_regions_as_corrected(sheet, tmp_path):
    study = nephrolens.run(sheet, tmp_path / "study", **QUICK)
    work = work_on(study.path, "a")
    work.corrected(add(work.corrections, Structures.from_box(Box(0, 0, 480, 200), "artefact", work.slide.shape)))
    patches = nephrolens.patterns(study.path, tmp_path / "patterns", embedding="features", count=2, measure_at=0.3)
    leftmost = patches.groupby("slide")["x_um"].min()
    assert leftmost["b"] < 100 < leftmost["a"]
    assert outlined_in(study, study.entry("a")).regions.classes == ["artefact"]


def test_damaged_patches_are_described_again(sheet, tmp_path):
    how = {"embedding": "features", "count": 2, "stain": "pas", "measure_at": 0.3}
    expected = nephrolens.patterns(sheet, tmp_path / "patterns", **how)
    for file in tmp_path.glob("patterns/cache/*/*.safetensors"):
        file.write_bytes(b"damaged")
    pd.testing.assert_frame_equal(nephrolens.patterns(sheet, tmp_path / "patterns", **how), expected)


def test_scoring_never_takes_over_a_study(sheet, out, tmp_path):
    fit = nephrolens.score_fit(GRADED.rename(columns={"f0": "mrps_nuclei", "f1": "mrps_perimeter"}), "group")
    with pytest.raises(InputError, match="a study of yours"):
        nephrolens.score_apply(fit.formula, shutil.copy(sheet.with_name("a.tif"), tmp_path), out.parent)


def test_one_window_never_overwrites_anothers_corrections(out):
    stale = work_on(out, "a")
    reject_a_tubule(out, "a")
    with pytest.raises(InputError, match="Another window"):
        stale.corrected(reject(stale.corrections, first(stale, "tuft")))
    assert work_on(out, "a").corrections.having("rejected").classes == ["tubule"]


@pytest.mark.skipif(sys.platform == "win32", reason="links need special rights")
def test_a_link_to_an_unplugged_slide_does_not_drop_it_from_a_folders_study(sheet, tmp_path, notices):
    folder, out = shutil.copytree(sheet.parent, tmp_path / "in"), tmp_path / "study"
    (folder / "b.tif").unlink()
    (folder / "b.tif").symlink_to(sheet.with_name("b.tif"))
    nephrolens.run(folder, out, **QUICK)
    sheet.parent.rename(tmp_path / "unplugged")
    with pytest.raises(InputError, match="connect the drive"):
        nephrolens.run(folder, out)
    (folder / "b.tif").unlink()
    assert set(nephrolens.run(folder, out).table()["slide"]) == {"a"}
    assert any("such as b, are no longer in the sheet" in notice for notice in notices)


def test_a_study_takes_its_corrections_and_notes_to_a_new_folder(sheet):
    old = nephrolens.run(sheet, sheet.parent / "old", **QUICK)
    reject_a_tubule(old.path, "a")
    old.remember("explore", {"pinned": 1})
    new = nephrolens.run(old.path, sheet.parent / "new")
    assert (new.summary()["rejected"].tolist(), new.recall("explore")) == ([1, 0], {"pinned": 1})
