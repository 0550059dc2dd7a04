import shlex
import shutil

import pandas as pd
import pytest
from helpers import type_in
from PIL import Image
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QApplication, QTableWidgetSelectionRange
from studies import first, reject
from typer.testing import CliRunner

import nephrolens
from nephrolens.cli import app
from nephrolens.cohort.study import Study


@pytest.fixture
def slides(cohort, tmp_path):
    """Four slides with ImageScope outlines beside them."""
    (folder := tmp_path / "in").mkdir()
    for path in cohort.parent.glob("*[01].tif"):
        nephrolens.convert(path.with_suffix(".geojson"), shutil.copy(path, folder), folder / f"{path.stem}.xml")
    return folder


def reopened(dock, panel):
    """Another widget, which knows only what the first left on disk."""
    panel.hide()
    panel.session.study = None
    panel.session.use_settings(nephrolens.Settings())
    dock.panels.append(other := type(panel)(panel.session.viewer))
    other.setParent(panel)
    return other, dock.press(other, "Last study")


def paste(qtbot, grid, text, top, left, bottom=None):
    QApplication.clipboard().setText(text)
    grid.clearSelection()
    grid.setRangeSelected(QTableWidgetSelectionRange(top, left, bottom or top, left), True)
    qtbot.keyClick(grid, Qt.Key.Key_V, Qt.KeyboardModifier.ControlModifier)


@pytest.mark.usefixtures("blank_figures")
def test_from_an_excel_sheet_to_a_study_that_the_saved_command_repeats(viewer, dock, slides, tmp_path):
    names = ["control0", "control1", "injured0", "injured1"]
    sheet = pd.DataFrame({"Slide": names, "Mouse": [1, 2, 3, 4], "Group": [name[:-1] for name in names]})
    sheet.to_excel(slides / "mice.xlsx", index=False)
    panel = dock("Study")
    dock.press(panel, "File", answer=slides / "mice.xlsx")
    assert panel.sheet.cells()["structures"] == [f"{name}.xml" for name in names]
    panel.session.set("features", "morphology,color")
    assert "tests of the read-outs" in dock.press(panel, "Run")
    assert viewer.layers["tubule"].features["morphology_area"][1:].gt(0).all()

    said = dock.press(panel, "Save settings", answer=tmp_path / "settings.json")
    words = shlex.split(said.partition(": nephrolens ")[2].replace("\\", "/"))
    assert CliRunner().invoke(app, [*words[:-1], str(tmp_path / "again")]).exit_code == 0
    pd.testing.assert_frame_equal(Study.open(tmp_path / "again").table(), panel.session.study.table())


def test_what_was_typed_and_pasted_comes_back_with_any_new_slide(dock, slides, qtbot):
    panel = dock("Study")
    type_in(panel.source, slides)
    dock.wait()
    paste(qtbot, panel.sheet, "007\tsham\r\n008\tsham\r\n", 0, 1)
    paste(qtbot, panel.sheet, "UUO\n", 2, 2, 3)
    panel.sheet.add_column("grade")
    shutil.copy(slides / "control0.tif", slides / "new.tif")
    cells = reopened(dock, panel)[0].sheet.cells()
    assert cells["subject"][:2] == ["007", "008"]
    assert cells["group"] == ["sham", "sham", "UUO", "UUO", None]
    assert (cells["slide"][-1], list(cells)[-1]) == ("new.tif", "grade")


@pytest.mark.usefixtures("no_reports")
def test_changed_settings_come_back_until_the_study_runs_elsewhere(dock, study):
    panel = dock("Study")
    panel.session.open_study(study)
    panel.session.set("features", "morphology")
    other, said = reopened(dock, panel)
    assert "settings that you changed" in said
    assert other.session.settings.measuring.features == ("morphology",)
    nephrolens.run(study.path, features="color")
    assert reopened(dock, panel)[0].session.settings.measuring.features == ("color",)


def test_a_failed_slide_is_marked_and_the_control_that_mends_it_is_shown(dock, tissue, tmp_path):
    Image.fromarray(tissue.image).save(tmp_path / "a.png")
    panel = dock("Study")
    panel.session.set("features", "morphology")
    type_in(panel.source, tmp_path)
    dock.wait()
    assert panel.pixel_size.placeholderText() == "unknown for 1 of 1"
    dock.press(panel, "Run", fails=True)
    assert "pixel size" in panel.sheet.item(0, 0).toolTip()
    assert panel.focusWidget() is panel.pixel_size
    panel.pixel_size.setText("0,5")
    dock.press(panel, "Run")
    assert not panel.sheet.item(0, 0).toolTip()


@pytest.mark.usefixtures("no_reports")
def test_a_folder_opened_again_has_its_studys_latest_sheet_and_all_its_work(viewer, dock, slides, tmp_path):
    panel = dock("Study")
    panel.session.set("features", "morphology")
    dock.press(panel, "Folder", answer=slides)
    panel.out.setText(str(tmp_path / "elsewhere"))
    panel.sheet.item(0, 2).setText("mistyped")
    panel.run()
    assert not panel.sheet.isEnabled()
    dock.wait()
    dock.press(panel, "Folder", answer=slides)
    viewer.open(slides / "injured1.tif", plugin="napari-nephrolens")
    panel.session.correct(lambda work: work.corrected(reject(work.corrections, first(work, "tubule"))))
    dock.wait()
    panel.sheet.item(0, 2).setText("sham")
    panel.out.setText(str(tmp_path / "copy"))
    dock.press(panel, "Run")
    assert Study.open(tmp_path / "copy").summary()["rejected"].tolist() == [0, 0, 0, 1]
    shutil.copy(slides / "control0.tif", slides / "new.tif")
    dock.press(panel, "Folder", answer=slides)
    assert panel.sheet.cells()["group"] == ["sham", None, None, None, None]
    assert Study.is_at(panel.out.text())


def test_a_slide_that_is_open_joins_its_study(viewer, dock, study):
    session, entry = dock("Study").session, study.entries[1]
    viewer.open(entry.files["slide"], plugin="napari-nephrolens")
    session.open_study(study)
    dock.wait()
    assert session.work.folder == study.folder(entry)


def test_a_choice_for_another_slide_stays_out_of_the_study(viewer, dock, study, tissue):
    panel = dock("Study")
    panel.session.open_study(study)
    viewer.add_image(tissue.image)
    panel.session.set("stain", "silver")
    assert reopened(dock, panel)[0].session.settings == study.settings
