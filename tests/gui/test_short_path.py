"""From a folder of slides to the report, and blind scoring, with real events."""

import pandas as pd
from gestures import drop, press
from qtpy.QtGui import QDesktopServices
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QComboBox, QLabel, QLineEdit
from studies import QUICK, small_sheet, small_tissue, write_slide

import nephrolens
from nephrolens.cohort.study import COMPARISON, Study
from nephrolens.widgets import napari_internals


def test_five_actions_lead_from_a_folder_to_the_report(viewer, painted, dock, tmp_path, monkeypatch):
    opened = []
    monkeypatch.setattr(QDesktopServices, "openUrl", opened.append)
    for seed, name in enumerate(["untreated1", "Untreated_2", "treated-3", "m4Treated"]):
        write_slide(tmp_path / "in" / f"{name}.tif", seed)
    steps = viewer.window.add_plugin_dock_widget("napari-nephrolens", "NephroLens")[1]
    dock.panels.append(study := steps.go_to("Study"))
    study.session.set("features", "morphology")
    dock.wait()

    drop(napari_internals.drop_receivers(viewer)[0], tmp_path / "in")
    dock.wait()
    assert study.pixel_size.placeholderText().startswith("0.5 µm")
    assert "glomeruli's size" in study._settings["species"].native.currentText()
    assert study.session.settings == nephrolens.Settings(features="morphology")
    QTest.keyClicks(study.groups, "untreated, treated")
    press(study.session, "Return", on=study.groups)
    assert study.sheet.cells()["group"] == ["untreated", "treated", "treated", "untreated"]
    study.sheet.put("subject", dict(enumerate("1234")))  # fields this small could be crops of one animal
    study.primary.setCurrentIndex(1)
    dock.press(study, "Run")
    assert study.session.study.recall(COMPARISON)["primary"] == "glomerular_area_um2"

    steps._path["Review"].click()
    dock.panels.append(review := steps.go_to("Review"))
    dock.wait()
    press(study.session, "R", on=review.gallery)
    steps._path["Compare"].click()
    dock.panels.append(results := steps.go_to("Compare"))
    dock.wait()
    assert results.table.rows.rowCount(), results.message.text()
    assert "Rejected in review: 1 object." in results.comparison.data.exclusions
    dock.press(steps.go_to("Study"), "Open report")
    assert [url.fileName() for url in opened] == ["report.html"]
    assert Study.open(study.session.study.path).summary()["rejected"].sum() == 1

    drop(steps, write_slide(tmp_path / "next" / "a.tif", 0).parent)
    dock.wait()
    assert not viewer.layers


def test_two_raters_score_blind_and_one_resumes(viewer, dock, tmp_path):
    names = ["shamA", "shamB", "uuoC"]
    sheet = small_sheet(tmp_path, names, group=["sham", "sham", "uuo"], subject=["mouse1", "mouse2", "mouse3"])
    study = nephrolens.run(sheet, tmp_path / "study", **QUICK)
    session = (panel := dock("Blind scoring")).session
    session.open_study(study)
    session.open_slide("uuoC")
    score_panel = dock("Score")
    panel.kind.setCurrentIndex(1)
    panel.own_tags.setText("Casts")
    assert "Rater" in dock.press(panel, "Start", fails=True)

    def score(*keys):
        for key in keys:
            press(session, key)
            dock.wait()

    panel.rater.setCurrentText("first rater")
    dock.press(panel, "Start")
    window = napari_internals.main_window(viewer)
    shown = [one.text() for kind in (QLabel, QLineEdit) for one in window.findChildren(kind) if one.isVisible()]
    shown += [one.currentText() for one in window.findChildren(QComboBox)]
    shown += [f"{layer.name} {layer.metadata} {layer.source}" for layer in viewer.layers]
    assert not [text for text in shown if "sham" in text or "uuo" in text or "mouse" in text.replace("the mouse", "")]
    score("5", "1")
    panel.rater.setCurrentText("someone else")
    score("3")
    assert panel.position.text() == "first rater has scored 1 of 3."
    panel.rater.setCurrentText(" First  Rater")
    dock.press(panel, "Start")
    assert panel.position.text().startswith("Picture 2 of 3")
    score("2", "4")
    panel.rater.setCurrentText("second rater")
    dock.press(panel, "Start")
    score("0", "Left", "1", "2", "3")
    dock.press(panel, "Results")
    animals, agreement = (pd.read_csv(study.path / f"scoring/fields/{name}.csv") for name in ("animals", "agreement"))
    assert sorted(animals["tubular_injury_index"]) == [1, 2, 3.5]
    assert sorted(animals["percent casts"]) == [0, 0, 100]
    assert agreement["weighted_kappa"].round(3)[0] == 0.857
    assert "2 with a grade below" in dock.press(score_panel, "Fit", fails=True)
    assert score_panel.grade.currentText() == "tubular_injury_grade"


def test_plain_layers_are_scored_too_and_get_the_grades(viewer, dock):
    viewer.add_image(small_tissue(0).image, scale=(0.5, 0.5))
    layer = viewer.add_labels(small_tissue(0).labels["glomerulus"], name="glomeruli")
    panel = dock("Blind scoring")
    panel.rater.setCurrentText("rater")
    dock.press(panel, "Start")
    press(panel.session, "G", "4")
    dock.press(panel, "Stop")
    assert layer.visible
    assert layer.features[["blind_grade", "blind_tag_global sclerosis"]].dropna().to_numpy().tolist() == [[4, 1]]
