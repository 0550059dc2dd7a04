"""`data/format-N` was written, from generated tissue, by the first release with that format. It must always open."""

import json
import re
import shutil

import pandas as pd
import pytest
from helpers import ROOT, simulated, write_cohort
from studies import contents, reject_a_tubule, work_on, write_slide

import nephrolens
from nephrolens._utils.places import application_data
from nephrolens.cohort import format_1
from nephrolens.cohort.folder import SlideFolder
from nephrolens.cohort.notebook import Notebook
from nephrolens.cohort.pattern_folder import PatternModel
from nephrolens.cohort.study import Study
from nephrolens.cohort.work import Work
from nephrolens.core.slide import Slide
from nephrolens.io.outlines import write_structures
from nephrolens.io.outputs import LEDGER
from nephrolens.io.settings import read_settings
from nephrolens.segmentation.subcompartments import read_rules


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(ROOT / "tests" / "data" / "format-1", tmp_path / "stored")


@pytest.fixture
def with_slides(stored, tmp_path):
    """The study of format 1, and its outlines where it left them. It measured shapes only, so any tissue will do."""
    write_cohort(tmp_path, subjects=1)
    for folder in stored.glob("study/slides/*"):
        slide = tmp_path / f"{folder.name}.tif"
        write_structures(slide.with_suffix(".geojson"), SlideFolder(folder).read("found"), (0.5, 0.5))
        for record in folder.glob("*.json"):
            record.write_text(re.sub(r"[0-9a-f]{24}-1229072", format_1.fingerprint(slide), record.read_text()))
    return stored / "study"


@pytest.mark.parametrize("version", [1, 2])
def test_a_study_with_its_corrections_regions_and_notes(version, tmp_path):
    study = Study.open(shutil.copytree(ROOT / "tests" / "data" / f"format-{version}" / "study", tmp_path / "study"))
    entry = study.entry("control0")
    work = Work.open(Slide.blank((640, 640), entry.name).with_pixel_size(0.5), study.folder(entry), study, entry)
    assert (
        len(work.structures)
        == len(work.outlines) - 1
        == study.summary()["objects"][0] - len(work.measured.interstitium)
    )
    assert work.regions.classes == ["cortex"]
    assert Notebook(study, study.table()).entries()[["text", "row"]].to_numpy().tolist() == [["odd", 1]]
    assert nephrolens.compare(study, "control", design="paired")["effect"].notna().any()


def test_settings_rules_a_score_and_patterns(stored):
    assert read_settings(stored / "settings.json") == nephrolens.Settings(stain="he", features="color", bin_width=10)
    assert read_rules(stored / "rules.json").pas.threshold == 90
    assert nephrolens.score_apply(stored / "model.json", stored / "new.csv")["grade"].tolist() == ["0", "2"]
    assert PatternModel.open(stored / "patterns.json").names == ["pattern 1", "pattern 2"]


def test_opening_an_old_study_writes_nothing(with_slides):
    before = contents(with_slides)
    assert work_on(with_slides, "control0").measured
    nephrolens.rank(with_slides)
    assert contents(with_slides) == before


def test_an_old_study_runs_again_with_its_work_even_on_a_renamed_slide(with_slides, tmp_path):
    before = Study.open(with_slides).table()
    (tmp_path / "control0.tif").rename(tmp_path / "renamed.tif")
    sheet = pd.read_csv(tmp_path / "sheet.csv", dtype=str).replace("control0.tif", "renamed.tif")
    sheet.to_csv(tmp_path / "sheet.csv", index=False)
    study = nephrolens.run(tmp_path / "sheet.csv", with_slides)
    pd.testing.assert_frame_equal(study.table(), before.replace({"slide": {"control0": "renamed"}}), rtol=1e-6)
    assert Notebook(study, study.table()).entries()[["slide", "row"]].to_numpy().tolist() == [["renamed", 1]]


def test_a_correction_reaches_an_old_studys_table(with_slides):
    reject_a_tubule(with_slides, "injured0")
    nephrolens.rank(with_slides)
    assert Study.open(with_slides).summary()["rejected"].tolist() == [1, 1]


@pytest.mark.usefixtures("blank_figures")
def test_an_old_study_goes_on_finding_glomeruli_and_takes_a_corrected_pixel_size(with_slides):
    content = json.loads((with_slides / "study.json").read_bytes())
    for row in content["slides"]:
        row["mpp"] = 0.55
        del row["files"]["structures"]
    (with_slides / "study.json").write_text(json.dumps(content))
    study = nephrolens.run(with_slides, mpp=0.5, skip_checks=True)
    assert (set(study.table()["class"]), study.mpp) == ({"glomerulus"}, 0.5)
    assert set(nephrolens.run(with_slides).table()["class"]) == {"glomerulus"}


def test_old_work_on_a_slide_outside_a_study(stored, tmp_path):
    slide = write_slide(tmp_path / "a.tif", 0)
    shutil.copytree(stored / "study/slides/control0", application_data() / "slides" / format_1.fingerprint(slide))
    assert SlideFolder.outside_a_study(slide).read("regions").classes == ["cortex"]


def test_results_from_before_the_list_of_our_files_are_still_replaced(tmp_path):
    table = simulated(0, 3, 4, features=1, effect=3)
    nephrolens.compare(table, "control", tmp_path, design="paired")
    (tmp_path / LEDGER).unlink()
    (mine := tmp_path / "figures" / "figure_09_mine.svg").write_text("mine")
    nephrolens.compare(table.rename(columns={"f0": "other"}), "control", tmp_path, design="paired")
    assert (mine.exists(), list(tmp_path.glob("figures/*f0*"))) == (True, [])
