"""The widgets take the same way as the functions, lose no work, and carry nothing over."""

import gc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import simulated, type_in
from studies import QUICK, small_sheet, write_sheet, write_slide
from typer.testing import CliRunner

import nephrolens
from nephrolens import Settings
from nephrolens.cli import app
from nephrolens.cohort.study import COMPARISON
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.io.outlines import write_structures
from nephrolens.io.settings import to_dict
from nephrolens.io.tables import read_table
from nephrolens.segmentation import finders
from nephrolens.settings import DECLARED
from nephrolens.widgets.forms import Control


@pytest.fixture
def imported(dock, tmp_path):
    """The session of a slide with imported outlines."""
    panel, path = dock("Segment"), write_slide(tmp_path / "a.tif", 0)
    dock.press(panel, "Open", answer=path)
    dock.press(panel, "Import", answer=path.with_suffix(".geojson"))
    return panel.session


def test_function_command_study_and_widget_give_one_table(dock, imported, tmp_path):
    files, shape = [tmp_path / "a.tif", tmp_path / "a.geojson"], imported.work.slide.shape
    regions = [
        Structures.from_box(Box(0, 0, 300, 480), "cortex", shape),
        Structures.from_box(Box(90, 0, 120, 480), "Ignore*", shape),
    ]
    write_structures(files[1], Structures.concat([imported.work.structures, *regions]), None)
    how = {"measure_at": 0.6, "nuclei": "watershed"}
    expected = nephrolens.measure(*files, **how)

    flags = ["--measure-at=0.6", "--nuclei=watershed", f"--out={tmp_path / 'a.parquet'}"]
    assert CliRunner().invoke(app, ["measure", *map(str, files), *flags]).exit_code == 0
    study = nephrolens.run(pd.DataFrame([files], columns=["slide", "structures"]), tmp_path / "study", **how)
    dock.press(dock.panels[0], "Import", answer=files[1])
    imported.use_settings(Settings(**how))
    dock.press(dock("Measure"), "Measure")
    for table in (read_table(tmp_path / "a.parquet", []), study.table().drop(columns="stain"), imported.table):
        pd.testing.assert_frame_equal(table, expected, check_exact=True)


def test_measuring_inside_shapes_or_a_layer_keeps_the_outlines(viewer, dock, imported):
    saved, count = imported.work.folder.file("outlines").read_bytes(), len(imported.work.structures)
    imported.use_settings(Settings(**QUICK))
    panel = dock("Measure")
    viewer.add_shapes([[(0, 0), (120, 240)]], shape_type="rectangle", name="part")
    panel.scope.setCurrentText("Inside part")
    for outlines in (panel.outlines.currentText(), "part"):
        panel.outlines.setCurrentText(outlines)
        dock.press(panel, "Measure")
        assert 3 < (imported.table["class"] == "tubule").sum() < count

    panel.scope.setCurrentIndex(0)
    panel.outlines.setCurrentText("part")
    dock.press(panel, "Measure")
    assert len(imported.table) == 1
    panel.outlines.setCurrentText("Those found or imported")
    dock.press(panel, "Measure")
    assert len(imported.work.structures) == count
    assert imported.work.folder.file("outlines").read_bytes() == saved


@pytest.mark.parametrize("verdict", ["Accept", "Sclerosed"])
def test_a_verdict_on_a_redrawn_outline_keeps_the_drawing(viewer, dock, imported, verdict):
    review = dock("Review")
    for title in ("Start", "Draw"):
        dock.press(review, title)
    top, left = imported.work.by_class["glomerulus"].boxes[0, :2] + 20.5
    viewer.layers["drawing"].add_rectangles([[(top, left), (top + 30, left + 30)]])
    for title in ("Redraw", "Back", verdict):
        dock.press(review, title)
    glomeruli = imported.work.by_class["glomerulus"]
    assert glomeruli.areas[glomeruli.labels == 1].tolist() == [900]


def test_a_region_keeps_its_hole_and_outlasts_its_layer(viewer, dock, imported, qtbot):
    session, square = imported, np.array([(0, 0), (0, 1), (1, 1), (1, 0), (0, 0)])

    def area_with(shape):
        before = session.work.drawn_regions
        session.regions.draw("cortex")
        dock.wait()
        viewer.layers["cortex"].add_polygons([shape - 0.5])
        qtbot.waitUntil(lambda: session.work.drawn_regions is not before)
        return session.work.drawn_regions.areas.sum()

    assert area_with(np.vstack([square * 300, square[::-1] * 100 + 100])) == 300**2 - 100**2
    viewer.layers.remove("cortex")
    assert area_with(square * 10 + 400) == 300**2 - 100**2 + 10**2


@pytest.mark.usefixtures("no_reports")
def test_a_studys_choices_stay_out_of_the_next(dock, tmp_path):
    groups = {"group": ["sham", "uuo"], "subject": [1, 1]}
    panel, compare = dock("Study"), dock("Compare")
    type_in(panel.source, small_sheet(tmp_path / "first", **groups))
    dock.wait()
    panel.session.use_settings(Settings(stain="he", features="morphology"))
    for line, text in ((panel.lines["design"], "paired"), (panel.lines["control"], "uuo"), (panel.pixel_size, "0.6")):
        line.setText(text)
    dock.press(panel, "Run")
    dock.press(compare, "Compare")
    assert (compare.design.currentText(), panel.pixel_size.text()) == ("paired", "0.6")
    study = panel.session.study
    study.remember(COMPARISON, study.recall(COMPARISON) | {"control": "sham"})  # as a run with that control does
    panel.session.open_study(study)
    dock.wait()
    assert compare.control.currentText() == study.recall(COMPARISON)["control"] == "sham"

    for seed, name in enumerate("cd"):
        write_slide(tmp_path / "first" / f"{name}.tif", seed)
    sheet = write_sheet(tmp_path / "first", "cd", **groups | {"subject": [1, 2]})
    type_in(panel.source, sheet.rename(sheet.with_stem("second")))
    dock.wait()
    assert (compare.comparison, panel.out.text()) == (None, f"{study.path}-second")
    assert panel.session.settings == Settings()
    assert [line.text() for line in (*panel.lines.values(), panel.pixel_size)] == [""] * 4
    panel.session.set("features", "morphology")
    dock.press(panel, "Run")
    dock.press(compare, "Compare")
    assert (compare.design.currentText(), compare.control.currentText()) == ("automatic", "sham")


def test_a_refused_run_keeps_what_was_typed(dock, tmp_path):
    study = nephrolens.run(small_sheet(tmp_path), tmp_path / "study", **QUICK)
    panel = dock("Study")
    panel.session.open_study(study)
    for column in panel.sheet.cells():
        panel.sheet.put(column, {0: ""})
    panel.sheet.item(1, 2).setText("sham")
    panel.session.set("region", "nowhere")
    assert "keeps its earlier results" in dock.press(panel, "Run", fails=True)
    assert "nowhere" in panel.sheet.item(1, 0).toolTip()
    assert panel.sheet.cells()["group"] == [None, "sham"]


def test_a_score_is_applied_with_its_own_finder(dock, tmp_path, monkeypatch):
    methods, find = [], finders.find
    monkeypatch.setattr(
        finders, "find", lambda slide, how, *more: methods.append(how.method) or find(slide, how, *more)
    )
    table = simulated(0, 9, 4, features=2, effect=2, paired=False, groups=["S0", "S2"])
    fit = nephrolens.score_fit(table.rename(columns={"f0": "morphology_area", "f1": "morphology_perimeter"}), "group")
    about = {"settings": to_dict(Settings(method="gabor", species="mouse")), "mpp": 0.5, "stain": None}
    replace(fit.formula, measured_with=about).save(tmp_path / "score" / "model.json")
    segment, score = dock("Segment"), dock("Score")
    dock.press(segment, "Open", answer=write_slide(tmp_path / "a.tif", 2))
    segment.session.use_settings(Settings(classes="glomerulus", skip_checks=True))
    dock.press(segment, "Segment")
    saved = segment.session.work.folder.file("outlines").read_bytes()
    score.out.setText(str(tmp_path / "score"))
    dock.press(score, "Apply")
    assert methods == ["learned", "gabor"]
    assert segment.session.work.folder.file("outlines").read_bytes() == saved


def test_every_setting_has_a_control_that_gives_back_what_it_shows(qapp):
    chosen = to_dict(
        Settings(stain="he", features="color,mrps", normalise=True, bin_width=2.5, model="a b.onnx", classes="tuft")
    )
    controls, changes = {name: Control.of(one) for name, one in DECLARED.items()}, []
    for name, control in controls.items():
        control.on_change(changes.append)
        control.show(chosen[name])
    assert to_dict(Settings(**{name: control.value for name, control in controls.items()})) == chosen
    controls["measure_at"].native.setText("0,5")
    controls["classes"].native.setEditText("cast")
    controls["instances"].native.click()
    assert changes == ["0.5", "cast", True]


def test_nothing_stays_hidden_from_the_garbage_collector(viewer, imported):
    viewer.layers.clear()
    assert gc.get_freeze_count() == 0
