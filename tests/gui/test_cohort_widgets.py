from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from helpers import simulated, type_in
from PIL import Image
from qtpy.QtCore import QPoint, Qt

from nephrolens import InputError
from nephrolens.cohort.notebook import Notebook
from nephrolens.cohort.study import PENDING
from nephrolens.cohort.work import Work
from nephrolens.io.outlines import read_structures
from nephrolens.io.slides import open_slide
from nephrolens.plots.objects import drawn_points
from nephrolens.reports.page import shown
from nephrolens.widgets import study_jobs
from nephrolens.widgets.score import _as_entry

LEFT = Qt.MouseButton.LeftButton


def test_compare_plots_colours_and_goes_to_an_object(viewer, dock, study, qtbot, tmp_path):
    panel = dock("Compare")
    type_in(panel.location, study.path)
    dock.wait()
    assert (panel.control.currentText(), panel.design.currentText()) == ("control", "paired")
    assert "significant" in dock.press(panel, "Compare")
    panel.search.setText("tubule morphology_area")
    panel.table.selectRow(0)
    dock.wait()
    assert "morphology_area (µm²)" in viewer.layers
    points = drawn_points(axes := panel.figure.figure.axes[0])
    x, y = axes.transData.transform(points.loc[row := points["y"].idxmax()])
    qtbot.mouseClick(panel.figure, LEFT, pos=QPoint(round(x), round(panel.figure.height() - y)))
    dock.wait()
    assert panel.session.work.slide.name == study.table()["slide"][row]
    assert "selected" in viewer.layers
    for place in range(1, 4):
        panel.plot.setCurrentIndex(place)
        dock.wait()
        assert panel.figure.figure.axes
    panel.plot.setCurrentIndex(0)
    dock.wait()
    dock.press(panel, "Save figure", answer=tmp_path / "a.png")
    with Image.open(tmp_path / "a.png") as saved:
        assert saved.size == (1000, 680)
    maps = dock("Feature maps")
    assert (maps.kind.currentText(), maps.feature.feature) == ("tubule", "morphology_area")


def test_compare_asks_first_and_maps_a_read_out(viewer, dock, study, monkeypatch):
    panel = dock("Compare")
    for name in ("results.csv", "question.json"):
        (study.path / name).unlink()
    type_in(panel.location, study.path)
    assert "what the study is about" in dock.press(panel, "Compare", fails=True)
    assert panel.comparison is None
    monkeypatch.setattr(study_jobs, "run", (runs := []).append)
    (study.path / "report.html").touch()
    study_jobs.refresh_report(study)
    slides = dock("Study")
    panel.question.setCurrentText("Epithelial height")
    assert "Epithelial height (" in dock.press(panel, "Compare")
    assert slides.primary.currentText() == "Epithelial height"
    study_jobs.refresh_report(study)
    study.save(PENDING)
    with pytest.raises(InputError, match="unfinished"):
        study_jobs.refresh_report(study)
    assert runs == [study.path]
    assert len(drawn_points(panel.figure.figure.axes[0])) == 6
    panel.search.setText("bowman")
    panel.table.selectRow(0)
    dock.wait()
    assert np.nanmax(viewer.layers["Bowman's space (µm²)"].data) > 100
    explore = dock("Explore")
    explore.load()
    dock.wait()
    explore.first.setCurrentIndex(explore.first.findText("tubular_diameter_um"))
    dock.press(explore, "Colour the slide")
    assert 20 < np.nanmedian(viewer.layers["Tubular diameter (µm)"].data) < 60


def test_a_blind_review_reaches_the_comparison(viewer, dock, study, monkeypatch):
    review = dock("Review")
    review.session.open_study(study)
    review.blind.setChecked(True)
    dock.press(review, "Next slide")
    assert not any("control" in layer.name or "injured" in layer.name for layer in viewer.layers)
    dock.press(review, "Reject")
    dock.press(compare := dock("Compare"), "Compare")
    assert "Rejected in review: 1 object." in compare.comparison.data.exclusions
    written, compare.open_report = [], lambda _: None
    monkeypatch.setattr(
        "nephrolens.widgets.compare.write_comparison", lambda comparison, *_: written.append(comparison)
    )
    dock.press(review, "Undo")
    dock.press(compare, "Report")
    assert not any("Rejected" in sentence for sentence in written[0].data.exclusions)


def test_explore_keeps_selections_notes_and_labels(dock, study, qtbot):
    panel = dock("Explore")
    type_in(panel.location, study.path)
    dock.wait()
    for plot in ("Two features", "PCA"):
        panel.plot.setCurrentText(plot)
        dock.wait()
    frame = panel.figure.rect().adjusted(1, 1, -1, -1)
    qtbot.mousePress(panel.figure, LEFT, pos=frame.topLeft())
    for corner in (frame.topRight(), frame.bottomRight(), frame.bottomLeft()):
        qtbot.mouseMove(panel.figure, corner)
    qtbot.mouseRelease(panel.figure, LEFT)
    dock.wait()
    count = np.sum(study.table()["class"] == "glomerulus")
    assert len(panel.selections["A"]) == count
    assert panel.galleries["A"].count() > 3
    panel.text.setText("odd")
    for title in ("Pin", "Note", "Label"):
        dock.press(panel, title)
    assert panel.counts.text() == f"odd: {count}"
    assert len(Notebook(study, study.table()).entries()) == 4 * count

    reopened = type(panel)(panel.session.viewer)
    reopened.setParent(panel)
    dock.panels.append(reopened)
    reopened.load()
    dock.wait()
    assert (reopened.plot.currentText(), reopened.selections) == ("PCA", panel.selections)
    panel.first.setCurrentIndex(panel.first.findText("morphology_perimeter"))
    assert shown(study.table()["morphology_perimeter"][panel.selections["A"]].median()) in panel.captions["A"].text()
    panel.session.close_study()
    dock.wait()
    assert (panel.session.study, panel.figure.figure, panel.galleries["A"].count()) == (None, None, 0)


def test_ranked_maps(viewer, dock, study):
    panel = dock("Feature maps")
    panel.session.open_study(study)
    panel.session.open_slide("injured0")
    dock.wait()
    dock.press(panel, "Rank")
    dock.press(panel, "Show map")
    assert np.nanmax(viewer.layers["map of 10 features"].data) > 0
    assert (study.path / "ranks.csv").is_file()


def test_a_score_is_fitted_and_shown_on_the_slide(viewer, dock, cohort, tmp_path, monkeypatch):
    table = simulated(0, 9, 4, features=2, effect=2, paired=False, groups=["S0", "S2"])
    table.rename(columns={"f0": "mrps_nuclei", "f1": "mrps_perimeter", "group": "grade"}).to_csv(tmp_path / "a.csv")
    panel = dock("Score")
    type_in(panel.location, tmp_path / "a.csv")
    panel.out.setText(str(tmp_path / "score"))
    assert "Obuchowski" in dock.press(panel, "Fit")
    viewer.open(cohort.with_name("control0.tif"), plugin="napari-nephrolens")
    outlines = read_structures(cohort.with_name("control0.geojson"), open_slide(cohort.with_name("control0.tif")))
    nuclei = outlines.of_class("glomerulus").assign(**{"class": "nucleus"})
    panel.session.change(lambda work: work.with_nuclei(nuclei, None))
    dock.wait()
    assert "outside the range" in dock.press(panel, "Apply")
    assert panel.scores[["grade", "mrps_nuclei"]].to_numpy().tolist() == [["2", 1]]
    assert np.isfinite(viewer.layers["exponent"].data).any()
    fitted, scores = panel.fitted, panel.scores
    monkeypatch.setattr("nephrolens.widgets.score.score_fit", lambda *_: fitted)
    dock.press(panel, "Fit")
    assert panel.scores is None and "exponent" not in viewer.layers
    panel._show_scores(scores, is_of_open_slide=True)
    viewer.layers.clear()
    assert panel.scores is None


def test_a_study_slide_is_graded_as_its_sheet_describes_it(study, tmp_path):
    entry = replace(study.entries[0], stain="silver")
    own = _as_entry(Work.of_entry(study, entry), entry.files["slide"], tmp_path)
    assert (own.stain, own.about["subject"]) == ("silver", entry.about["subject"])


def test_patterns_are_a_layer_with_names(viewer, dock, study):
    panel = dock("Patterns")
    panel.session.open_study(study)
    panel.embedding.setCurrentText("features")
    type_in(panel.numbers["measure_at"], "0,501")
    dock.press(panel, "Find patterns")
    assert (panel.model.recipe.mpp, panel.session.settings) == (0.501, study.settings)
    assert np.count_nonzero(viewer.layers["patterns"].data) == 4
    assert panel.gallery.count()
    type_in(panel.name, "fibrosis")
    dock.wait()
    assert "fibrosis" in (study.path / "patterns" / "patches.csv").read_text()
    assert viewer.layers["patterns"].features["pattern"][1] == "fibrosis"
    panel.session.close_study()
    assert (panel.model, panel.out.text(), panel.gallery.count()) == (None, "", 0)
    panel.embedding.setCurrentText("resnet")
    panel.session.open_study(study)
    dock.wait()
    assert (panel.embedding.currentText(), panel.slide.currentText(), panel.name.text()) == ("features", "", "fibrosis")


@pytest.mark.usefixtures("short_lessons")
def test_a_taught_model_is_used_next(dock, cohort, tmp_path, monkeypatch):
    panel, sheet = dock("Train"), tmp_path / "one.csv"
    (tmp_path / "a.geojson").write_text(cohort.with_name("control0.geojson").read_text().replace("tubule", "cast"))
    sheet.write_text(f"slide,structures\n{cohort.with_name('control0.tif')},a.geojson")
    panel.session.set("classes", "glomerulus")
    panel.classes.setText("cast")
    panel.source.setText(str(sheet))
    panel.out.setText(str(tmp_path / "a.onnx"))
    assert "held aside" in dock.press(panel, "Train")
    finding = panel.session.settings.finding
    assert (finding.model, finding.classes) == (str(tmp_path / "a.onnx"), ("glomerulus", "cast"))
    monkeypatch.setattr("nephrolens.widgets.train.train", lambda *_, **__: pd.DataFrame({"used": [False]}))
    panel.out.setText(str(tmp_path / "worse.onnx"))
    assert "Nothing has changed" in dock.press(panel, "Train")
    assert panel.session.settings.finding == finding


def test_fine_tuning_shows_its_curves(dock, cohort, tmp_path, monkeypatch):
    def train(_sheet, _out, *, on_epoch, **_):
        on_epoch(SimpleNamespace(loss=0.3, score=0.9, dice={"glomerulus": 0.9}))
        return {"glomerulus": [0.9]}

    monkeypatch.setattr("nephrolens.widgets.train.can_train", lambda: True)
    monkeypatch.setattr("nephrolens.widgets.train.train", train)
    panel = dock("Train")
    panel.full.setChecked(True)
    panel.source.setText(str(cohort))
    panel.out.setText(str(tmp_path / "a.onnx"))
    dock.press(panel, "Train")
    assert panel.session.settings.finding.model == str(tmp_path / "a.onnx")
    assert len(panel.figure.figure.axes[0].lines) == 2


def test_train_says_how_to_get_pytorch(dock, monkeypatch):
    from qtpy.QtWidgets import QLabel

    monkeypatch.setattr("nephrolens.widgets.train.can_train", lambda: False)
    assert any("pip install torch" in label.text() for label in dock("Train").findChildren(QLabel))
