"""A rerun keeps what was chosen, and gives what a first run would."""

import shutil
from dataclasses import replace

import pandas as pd
import pytest
import tifffile
from helpers import simulated
from PIL import Image
from studies import (
    QUICK,
    first,
    measured,
    redraw,
    reject_a_tubule,
    small_sheet,
    small_tissue,
    work_on,
    write_sheet,
    write_slide,
)
from typer.testing import CliRunner

import nephrolens
from nephrolens import InputError
from nephrolens.cli import app
from nephrolens.cohort.sheet import read_sheet
from nephrolens.cohort.study import Study
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.features import table
from nephrolens.io.settings import to_dict
from nephrolens.pipeline import reuse
from nephrolens.segmentation.methods import learned


def assert_as_fresh(study, sheet, **how):
    fresh = nephrolens.run(sheet, study.path.with_name("fresh"), **QUICK | how)
    pd.testing.assert_frame_equal(study.table(), fresh.table())
    pd.testing.assert_frame_equal(study.summary(), fresh.summary())
    assert study.mpp == fresh.mpp
    shutil.rmtree(fresh.path)


@pytest.mark.parametrize("source", ["study", "sheet.csv"])
@pytest.mark.usefixtures("no_reports")
def test_a_corrected_pixel_size_counts_and_stays(tmp_path, source):
    sheet, out = small_sheet(tmp_path, mpp=[None, 0.25]), tmp_path / "study"
    nephrolens.run(sheet, out, mpp=1, **QUICK)
    for mpp in (0.25, 2):
        nephrolens.run(tmp_path / source, out, mpp=mpp)
        assert_as_fresh(nephrolens.run(tmp_path / source, out), sheet, mpp=mpp)
    assert_as_fresh(nephrolens.run(tmp_path / source, out, defaults=True, **QUICK), sheet)


@pytest.mark.usefixtures("no_reports")
def test_the_measuring_resolution_and_the_colours_follow_the_sheet(tmp_path):
    how = {"features": "color", "normalise": True, "stain_vectors": "macenko"}
    small_sheet(tmp_path, "abc", mpp=[0.5, 0.5, 1])
    assert nephrolens.run(tmp_path / "sheet.csv", tmp_path / "study", stain="pas", **how).mpp == 1
    assert_as_fresh(nephrolens.run(sheet := write_sheet(tmp_path, "ab"), tmp_path / "study"), sheet, **how)


@pytest.mark.parametrize("features", ["pathomics", "histolens"])
@pytest.mark.usefixtures("no_reports")
def test_a_correction_costs_only_the_objects_that_it_changes(tmp_path, monkeypatch, features):
    sheet, out, how = small_sheet(tmp_path, "a"), tmp_path / "study", {"stain": "pas", "features": features}
    before = nephrolens.run(sheet, out, **how).table()
    monkeypatch.setattr(table, "MAX_VALUES_IN_MEMORY", 2000)  # so that the earlier rows are in another order
    monkeypatch.setattr(reuse, "ROWS_AT_ONCE", 7)
    measured, batch = [], table.Batch
    monkeypatch.setattr(table, "Batch", lambda objects, *more: measured.append(len(objects)) or batch(objects, *more))
    reject_a_tubule(out, "a")
    nephrolens.run(out)
    work = work_on(out, "a")
    old = first(work, "tubule", 2)
    work.corrected(redraw(work.corrections, old, old.transformed(1, (2, 3), old.shape)))
    after = nephrolens.run(out).table()
    assert 0 < sum(measured) < len(before) / 2
    next(out.glob("slides/*/table.json")).unlink()
    pd.testing.assert_frame_equal(after, nephrolens.run(out).table(), check_exact=True)


@pytest.mark.usefixtures("no_reports")
def test_the_tissue_of_a_large_slide_is_found_once(tmp_path, monkeypatch):
    sheet, out = small_sheet(tmp_path, "a"), tmp_path / "study"
    usual = nephrolens.run(sheet, tmp_path / "small", **QUICK).summary()
    monkeypatch.setattr("nephrolens.pipeline.outliner.LARGE_SLIDE_PIXELS", 0)
    pd.testing.assert_frame_equal(nephrolens.run(sheet, out, **QUICK).summary(), usual, check_exact=True)
    next(out.glob("slides/*/table.json")).unlink()
    monkeypatch.setattr("nephrolens.segmentation.tissue._in_chunks", None)
    monkeypatch.setattr("nephrolens.segmentation.tissue.SMALL_PIXELS", 0)
    pd.testing.assert_frame_equal(nephrolens.run(out).summary(), usual, check_exact=True)


@pytest.mark.parametrize(("sides", "is_human"), [((170, 170, 100), True), ((*[100] * 7, 170), False)])
@pytest.mark.usefixtures("no_reports")
def test_sclerosis_is_called_in_all_slides_or_in_none(tmp_path, monkeypatch, notices, sides, is_human):
    def find(slide, *_):
        side = sides["abcdefgh".index(slide.name)] * 2
        boxes = Box(9, 9, 9 + side, 9 + side), Box(370, 370, 470, 470)
        found = Structures.concat([Structures.from_box(box, "glomerulus", slide.shape) for box in boxes])
        return found.numbered().assign(sclerosis_probability=[0.1, 0.9])

    def percent_sclerosed(**columns):
        write_sheet(tmp_path, names, structures=None, **columns)
        return nephrolens.run(sheet, tmp_path / "study", classes="glomerulus", **QUICK).summary()["percent_sclerosed"]

    monkeypatch.setattr(learned, "find", find)
    names, sheet = "abcdefgh"[: len(sides)], tmp_path / "sheet.csv"
    for name in names:
        write_slide(tmp_path / f"{name}.tif", 0)
        with (tmp_path / f"{name}.tif").open("ab") as file:  # slides are known by their content
            file.write(name.encode())
    assert list(percent_sclerosed().fillna(-1)) == [50 if is_human else -1] * len(sides)
    assert sum(f"er in {names[-1]}:" in notice for notice in notices) == 1
    assert any("not called in rodents" in notice for notice in notices) != is_human
    assert work_on(tmp_path / "study", names[-1]).structures.objects["sclerosed"].count() == 2 * is_human
    stated = percent_sclerosed(species=[None] * (len(sides) - 1) + ["rat" if is_human else "human"])
    assert list(stated.notna()) == [is_human] * (len(sides) - 1) + [not is_human]


@pytest.mark.usefixtures("no_reports")
def test_a_rerun_keeps_each_choice_until_it_is_taken_back(tmp_path):
    def command(*words):
        result = CliRunner().invoke(app, ["run", str(sheet), "--out", str(tmp_path / "study"), *words])
        assert result.exit_code == 0, result.output
        return Study.open(tmp_path / "study").settings, result.stderr

    sheet = small_sheet(tmp_path, "a")
    chosen, _ = command("--stain=he", "--features=morphology", "--normalise", "--measure-at=1", "--class-name=cast")
    kept, said = command()
    assert kept == chosen
    assert "keeps what you chose earlier for --stain, --normalise" in said
    assert command("--no-normalise", "--class-name=")[0] == chosen.changed(normalise=False, class_name=None)
    assert command("--defaults", "--features=morphology")[0] == nephrolens.Settings(features="morphology")


@pytest.mark.usefixtures("blank_figures")
def test_no_comparison_outlives_its_groups(tmp_path):
    sheet, out = small_sheet(tmp_path, group=["sham", "uuo"], subject=[1, 2]), tmp_path / "study"
    nephrolens.run(sheet, out, control="uuo", **QUICK)
    nephrolens.run(write_sheet(tmp_path, "ab", group=["control", "day3"], subject=[1, 2]), out)
    assert set(pd.read_csv(out / "results.csv")["control"]) == {"control"}
    nephrolens.run(write_sheet(tmp_path, "ab"), out)
    assert not [*out.glob("figures/*read_outs*"), *out.glob("results.csv"), *out.glob("figure.*")]
    assert set(pd.read_csv(out / "animals.csv")["group"]) == {"all"}
    assert sorted(one.name for one in out.glob("cases/*")) == ["a.html", "b.html"]


def test_a_missing_slide_is_not_replaced_by_another_of_its_name(tmp_path):
    sheet, out = small_sheet(tmp_path / "in"), tmp_path / "in" / "study"
    nephrolens.run(sheet, out, **QUICK)
    copy = shutil.copytree(out, tmp_path / "other" / "study")
    write_slide(tmp_path / "other" / "a.tif", 2)
    assert Study.open(copy).entry("a").files["slide"] == tmp_path / "in" / "a.tif"

    (tmp_path / "in" / "a.tif").unlink()
    write_slide(tmp_path / "in" / "old" / "a.tif", 2)
    with pytest.raises(InputError, match="is not the a that this study measured"):
        nephrolens.run(sheet, out)
    with pytest.raises(InputError, match="no file at"):
        nephrolens.run(copy)
    pd.DataFrame({"slide": [tmp_path / "in" / "a.tif"]}).to_csv(elsewhere := tmp_path / "other" / "sheet.csv")
    assert read_sheet(elsewhere)[0].files["slide"] == tmp_path / "in" / "a.tif"


def test_a_sheet_from_another_computer_moves_as_a_whole(tmp_path):
    write_slide(tmp_path / "sham" / "a.tif", 0)
    write_slide(tmp_path / "a.tif", 1)
    (tmp_path / "sheet.csv").write_text("slide\nD:\\scans\\sham\\a.tif\nD:\\scans\\uuo\\a.tif\n")
    assert [one.files["slide"].exists() for one in read_sheet(tmp_path / "sheet.csv")] == [True, False]


@pytest.mark.usefixtures("no_reports")
def test_a_study_moves_with_the_files_that_its_settings_name(tmp_path, monkeypatch):
    sheet = small_sheet(tmp_path / "here", "a")
    monkeypatch.chdir(sheet.parent)
    Image.fromarray(small_tissue(0).nuclei.astype("u2")).save("nuclei.png")
    expected = nephrolens.run(sheet, "study", features="nuclei", nuclei="nuclei.png").table()
    monkeypatch.chdir(tmp_path)
    sheet.parent.rename("there")
    pd.testing.assert_frame_equal(nephrolens.run("there/study").table(), expected)


def test_a_score_refuses_a_coarser_slide_and_another_finder(tmp_path):
    rows = simulated(0, 9, 4, features=2, effect=2, paired=False, groups=["S0", "S2"])
    fit = nephrolens.score_fit(rows.rename(columns={"f0": "morphology_area", "f1": "morphology_perimeter"}), "group")
    about = {
        "settings": to_dict(nephrolens.Settings(method="gabor")),
        "mpp": 0.5,
        "stain": None,
        "reference_colors": None,
    }
    formula, sheet = replace(fit.formula, measured_with=about), small_sheet(tmp_path, "a")
    assert nephrolens.score_apply(formula, sheet)["objects"].item()
    with pytest.raises(InputError, match=r"a has 1 µm per pixel, and the score was fitted at 0\.5"):
        nephrolens.score_apply(formula, sheet, mpp=1)
    study = nephrolens.run(tmp_path / "a.tif", tmp_path / "study", classes="glomerulus", skip_checks=True, **QUICK)
    with pytest.raises(InputError, match=r"otherwise than the score's \(method"):
        nephrolens.score_apply(formula, study)
    (tmp_path / "own.onnx").write_text("trained again since")
    about["settings"], about["model_content"] = to_dict(nephrolens.Settings(model=tmp_path / "own.onnx")), "as it was"
    with pytest.raises(InputError, match="fitted with another model"):
        nephrolens.score_apply(formula, tmp_path / "a.tif")


def test_a_change_in_another_file_of_a_slide_is_measured_and_costs_no_correction(tmp_path):
    sheet, image = small_sheet(tmp_path, "a", slide="0.ome.tif", mpp=0.5), small_tissue(0).image
    planes = "".join(
        f'<Channel Name="{name}"/><TiffData FirstC="{n}"><UUID FileName="{n}.ome.tif">{n}</UUID></TiffData>'
        for n, name in enumerate(["red", "green", "blue"])
    )
    sizes = f'SizeX="{image.shape[1]}" SizeY="{image.shape[0]}" SizeC="3" SizeZ="1" SizeT="1"'
    pixels = f'<Image><Pixels DimensionOrder="XYCZT" Type="uint8" {sizes}>{planes}</Pixels></Image>'

    def write(n, plane):
        tifffile.imwrite(tmp_path / f"{n}.ome.tif", plane, description=f'<OME UUID="{n}">{pixels}</OME>', metadata=None)

    for n in range(3):
        write(n, image[..., n])
    before = measured(sheet, out := tmp_path / "out")
    write(1, image[..., 2])
    after = measured(sheet, out)
    assert after.summary()["tissue_lightness"].item() > before.summary()["tissue_lightness"].item() + 1
    assert after.entries[0].content == before.entries[0].content  # which corrections and blind scores belong to
