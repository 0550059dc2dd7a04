import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import write_tiff
from PIL import Image
from studies import reject, small_sheet, undone

import nephrolens
from nephrolens import InputError
from nephrolens.cohort.notebook import LABEL, Notebook
from nephrolens.cohort.pooling import with_sheet_columns_apart
from nephrolens.cohort.study import Study
from nephrolens.cohort.work import Work
from nephrolens.core.slide import Slide
from nephrolens.datasets.synthetic import generate

QUICK = {"features": "morphology,color", "design": "paired"}


def stamps(study):
    return [study.folder(entry).file("table").stat().st_mtime_ns for entry in study.entries]


def work_on(study, position=0):
    entry = study.entries[position]
    return Work.open(study.slide(entry), study.folder(entry), study, entry)


@pytest.fixture
def sheet(cohort, tmp_path):
    """The cohort's sheet, with slides that a test may change."""
    return shutil.copytree(cohort.parent, tmp_path / "in", ignore=shutil.ignore_patterns("study")) / cohort.name


def test_a_study_holds_what_measure_gives_and_a_report(finished_study, cohort):
    table = finished_study.table()
    alone = nephrolens.measure(
        cohort.with_name("control1.tif"), cohort.with_name("control1.geojson"), stain="pas", nuclei="watershed"
    )
    own = table[table["slide"] == "control1"].reset_index(drop=True)
    pd.testing.assert_frame_equal(own[alone.columns], alone, check_dtype=False)
    assert set(own["subject"]) == {"001"}
    assert json.loads((finished_study.path / "study.json").read_bytes())["versions"]["numpy"] == np.__version__
    assert "data:image/jpeg" in (finished_study.path / "report.html").read_text("utf-8")
    animals = pd.read_csv(finished_study.path / "animals.csv").groupby("group").mean()
    assert animals["tuft_to_capsule_ratio"].between(0.5, 1).all()
    assert (animals[["interstitial_fraction", "mesangial_index"]].diff().loc["injured"] > 0).all()


@pytest.mark.usefixtures("no_reports")
def test_only_what_changed_is_done_again(sheet, tmp_path):
    def cancel(stage, *_):
        if stage.startswith(("Slide 4", "Slide 5", "Slide 6")):
            raise nephrolens.Cancelled

    with pytest.raises(nephrolens.Cancelled), nephrolens.reporting(cancel):
        nephrolens.run(sheet, tmp_path / "out", **QUICK)
    with pytest.raises(InputError, match="unfinished"):
        Study.open(tmp_path / "out").table()
    done = {path: path.stat().st_mtime_ns for path in (tmp_path / "out").glob("slides/*/table.parquet")}
    before = stamps(study := nephrolens.run(sheet, tmp_path / "out", **QUICK))
    assert len(done) == 3
    assert set(done.values()) < set(before)
    write_tiff(sheet.with_name("control0.tif"), generate(9, 640).image)
    nephrolens.run(sheet, study.path, **QUICK)
    assert np.not_equal(stamps(study), before).tolist() == [True] + [False] * 5
    assert "shape2D_Perimeter" in nephrolens.run(study.path, features="radiomics").table()


@pytest.mark.usefixtures("blank_figures")
def test_one_broken_slide_is_reported_and_the_rest_finish(sheet, tmp_path):
    sheet.with_name("injured2.tif").write_bytes(b"no image")
    with pytest.raises(InputError, match=r"1 of 6 slides failed(.|\n)*injured2"):
        nephrolens.run(sheet, tmp_path / "out", **QUICK)
    assert Study.open(tmp_path / "out").table()["slide"].nunique() == 5
    assert "for want of a partner: 002" in (tmp_path / "out" / "report.html").read_text("utf-8")


@pytest.mark.usefixtures("no_reports")
def test_corrections_refresh_their_rows_and_survive_a_run(study):
    before = work_on(study)
    tubules = before.by_class["tubule"]
    after = before.corrected(reject(before.corrections, tubules.take(np.array([10])))).refreshed(before)
    assert len(after.measured.table) == len(before.measured.table) - 1
    table = nephrolens.run(study.path).table()
    own = table[table["slide"] == "control0"].reset_index(drop=True)
    pd.testing.assert_frame_equal(own[after.measured.table.columns], after.measured.table, check_dtype=False)
    assert len(undone(after).by_class["tubule"]) == len(tubules)


@pytest.mark.usefixtures("no_reports")
def test_a_study_is_measured_at_its_coarsest_pixel_size_and_normalised_on_request(tmp_path):
    (tmp_path / "in").mkdir()
    for name, mpp, gamma in (("fine", 0.25, 1), ("coarse", 0.5, 1.5)):
        tissue = generate(0, round(160 / mpp), mpp=mpp)
        image = (255 * (tissue.image / 255) ** gamma).astype(np.uint8)
        path = write_tiff(tmp_path / "in" / f"{name}.tif", image, mpp)
        nephrolens.convert(tissue.structures, path, path.with_suffix(".geojson"))
    gaps = []
    for normalise in (False, True):
        study = nephrolens.run(
            tmp_path / "in", tmp_path / "out", stain="pas", features="radiomics", normalise=normalise
        )
        gaps.append(np.ptp(study.table().groupby("slide")["hematoxylin_firstorder_Mean"].mean()))
    assert study.mpp == 0.5
    assert gaps[1] < gaps[0] / 4


@pytest.mark.parametrize("mpp", [1.0, 2.0])
def test_the_scanner_does_not_change_the_mesangial_index(tissue, tmp_path, mpp):
    (tmp_path / "in").mkdir()
    fine = Slide.from_arrays([tissue.image], tissue.mpp)
    for name, slide in (("fine", fine), ("coarse", fine.resampled(mpp))):
        path = write_tiff(tmp_path / "in" / f"{name}.tif", np.asarray(slide.levels[0]), slide.mpp)
        tufts = tissue.structures.of_class("tuft").transformed(fine.step_from(slide), 0, slide.shape)
        nephrolens.convert(tufts, path, path.with_suffix(".geojson"))
    table = nephrolens.run(tmp_path / "in", tmp_path / "out", stain="pas", features="color").table()
    assert np.ptp(table.groupby("slide")["color_pas_dark_fraction"].mean()) < 0.002


def test_a_folder_of_cropped_glomeruli(tissue, tmp_path):
    (tmp_path / "in").mkdir()
    glomeruli = tissue.structures.of_class("glomerulus")
    for k, (top, left, bottom, right) in enumerate(glomeruli.boxes):
        Image.fromarray(tissue.image[top - 9 : bottom + 9, left - 9 : right + 9]).save(tmp_path / "in" / f"{k}.png")
    study = nephrolens.run(tmp_path / "in", tmp_path / "out", mpp=0.5, cropped=True, features="morphology")
    areas = study.table().query("`class` == 'glomerulus'")["morphology_area"]
    np.testing.assert_allclose(areas, glomeruli.areas / 4, rtol=0.3)


def test_a_folder_with_other_work_is_not_overwritten(cohort, tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match="overwrite"):
        nephrolens.run(cohort, tmp_path)


def test_labels_are_kept_and_exported_for_training(study, tmp_path):
    Notebook(study, study.table()).write(LABEL, [0, 1], "crescent")
    notebook = Notebook(Study.open(study.path), study.table())
    assert notebook.labels().to_dict() == {0: "crescent", 1: "crescent"}
    (row,) = pd.read_csv(notebook.export(tmp_path / "labelled")).itertuples()
    assert (tmp_path / "labelled" / row.structures).read_text().count("crescent") == 2


def test_a_run_says_once_what_holds_for_many_slides(cohort, tmp_path, notices):
    present = [cohort.with_name(f"control{n}.tif") for n in range(2)]
    sheet = pd.DataFrame({"slide": [*present, *(tmp_path / f"lost{n}.tif" for n in range(8))], "mpp": [0.5, 0.6] * 5})
    with pytest.raises(InputError, match="8 of 10 slides failed") as error:
        nephrolens.run(sheet, tmp_path / "study", features="morphology")
    assert str(error.value).endswith("The same goes for lost1, lost2, lost3, lost4, lost5 and 2 more.")
    assert "The outlines beside 2 slides, such as control0.geojson, are not used" in " ".join(notices)
    assert "at the coarsest: 0.6 µm, that of control1" in " ".join(notices)


def test_a_column_of_the_sheet_never_passes_for_one_that_is_measured(tmp_path):
    typed = {"sclerosed": [3, 5], "reviewed": ["yes", "no"], "rejected": ["no", "yes"], "sclerosis_score": [1, 2]}
    study = nephrolens.run(small_sheet(tmp_path, **typed), tmp_path / "study", features="morphology", stain="pas")
    kept = study.table().groupby("slide").first()
    assert not set(typed) & set(kept)
    assert {name: kept[f"sheet_{name}"].tolist() for name in typed} == typed
    assert study.summary()["rejected"].tolist() == [0, 0]


def test_a_renamed_column_of_the_sheet_answers_to_its_name_and_is_renamed_once(tmp_path):
    sheet = small_sheet(tmp_path, sclerosis_score=[1, 2], pas_glcm_Contrast=[5.0, 6.0])
    nephrolens.run(sheet, tmp_path / "study", features="morphology", stain="pas", by="sclerosis_score")
    ours = pd.read_csv(tmp_path / "study" / "results.csv", dtype={"group": "str"})
    assert set(ours["group"]) == {"2"}
    assert not ours["feature"].str.contains("glcm").any()
    study = Study.open(tmp_path / "study")
    assert with_sheet_columns_apart(study).entries == study.entries
