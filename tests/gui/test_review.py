"""Correcting with real mouse and key events."""

import numpy as np
import pandas as pd
import pytest
from gestures import drag, press
from helpers import disc, pink, write_tiff
from qtpy.QtWidgets import QInputDialog
from studies import QUICK, small_sheet, work_on

import nephrolens
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.io.outlines import write_structures

PLUGIN = "napari-nephrolens"
SHAPE = 600, 2400  # wide enough for its layers to be pyramids
BOXES = [
    ("glomerulus", Box(100, 100, 300, 300)),
    ("tuft", Box(130, 130, 270, 270)),
    ("glomerulus", Box(100, 400, 300, 600)),
    ("tuft", Box(130, 430, 270, 570)),
    ("tubule", Box(400, 100, 500, 300)),
    ("tubule", Box(400, 304, 500, 500)),
]


def areas(session, name):
    return sorted(session.work.by_class[name].areas.tolist())


@pytest.fixture
def review(viewer, dock, tmp_path):
    """A measured slide whose left end is in view."""
    outlines = Structures.concat([Structures.from_box(box, name, SHAPE) for name, box in BOXES]).numbered()
    write_structures(tmp_path / "a.geojson", outlines, None)
    viewer.open(write_tiff(tmp_path / "a.tif", pink(SHAPE)), plugin=PLUGIN)
    panel = dock("Review")
    panel.session.change(lambda work: work.with_imported(outlines).measure(nephrolens.Settings(**QUICK), None))
    dock.wait()
    look(panel)
    return panel


def look(panel):
    panel.session.canvas.look_at(Box(180, 230, 420, 470))


def test_tools_change_outlines_parts_and_table_and_undo_outlasts_the_slide(viewer, dock, review, tmp_path):
    session = review.session
    press(session, "C")
    drag(session, (60, 200), (200, 200), (340, 200))
    assert viewer.layers["glomerulus"].data[0][200, 150] != viewer.layers["glomerulus"].data[0][200, 250]
    dock.wait()
    assert (len(areas(session, "glomerulus")), sum(areas(session, "glomerulus"))) == (3, 2 * 200**2)
    assert sorted(session.table.query("`class` == 'tuft'")["parent"]) == [1, 2, 3]

    review.kind.setCurrentText("tubule")
    press(session, "M")
    drag(session, (450, 250), (450, 350))
    press(session, "B")
    drag(session, (450, 480), (450, 560))
    drag(session, (540, 200), (540, 260))
    press(session, "E")
    drag(session, (380, 150), (520, 150))
    dock.wait()
    assert len(areas(session, "tubule")) == 3 and areas(session, "tubule")[-1] > 100 * 330
    fresh = session.work.measure(nephrolens.Settings(**QUICK), None).measured.table
    pd.testing.assert_frame_equal(session.table, fresh)
    last = areas(session, "tubule")

    press(session, "U")
    dock.wait()
    viewer.layers.clear()
    viewer.open(tmp_path / "a.tif", plugin=PLUGIN)
    dock.wait()
    press(session, "Y")
    dock.wait()
    assert areas(session, "tubule") == last
    press(session, *["Ctrl+Z"] * 6)
    dock.wait()
    assert "nothing to undo" in review.message.text()
    assert [areas(session, name) for name in ("tuft", "tubule")] == [[140**2] * 2, [19_600, 20_000]]


def test_keys_act_on_what_was_clicked_and_never_while_drawing(viewer, dock, review):
    session = review.session
    dock.press(review, "Start")
    look(review)
    drag(session, (200, 500))  # on the second glomerulus's tuft
    press(session, "S")
    dock.wait()
    assert session.table.query("`class` == 'glomerulus'")["sclerosed"].tolist() == [0, 1]
    drag(session, (450, 200))
    press(session, "S")
    assert "Only a glomerulus" in review.message.text()

    dock.press(review, "Draw")
    press(session, "R")
    assert viewer.layers["drawing"].mode == "add_rectangle"
    dock.press(review, "Brush")
    press(session, "R", "Esc")
    dock.wait()
    assert len(session.work.structures) == len(BOXES)
    press(session, "R")
    dock.wait()
    assert areas(session, "tubule") == [19_600]


def test_naparis_own_brush_works_on_a_pyramid(viewer, painted, dock, review):
    session, layer = review.session, viewer.layers["tubule"]
    assert layer.multiscale and layer.editable
    viewer.layers.selection.active, layer.mode, layer.brush_size = layer, "paint", 20
    drag(session, (450, 480), (450, 520), (450, 560))
    dock.wait()
    assert areas(session, "tubule")[-1] == pytest.approx(19_600 + 60 * 20 + 157, abs=60)
    layer.mode = "erase"
    drag(session, (450, 200))
    dock.wait()
    assert session.table.query("`class` == 'tubule'")["morphology_area"].min() == pytest.approx(19_686 / 4, abs=4)
    layer.undo()
    dock.wait()
    assert areas(session, "tubule")[0] == 20_000
    layer.mode, layer.selected_label = "polygon", 9
    for corner in ((330, 350), (330, 390), (370, 390)):
        drag(session, corner)
    layer._overlays["polygon"].add_polygon_to_labels(layer)
    dock.wait()
    assert areas(session, "tubule")[0] == pytest.approx(800, abs=80)
    viewer.scene.camera.zoom /= 40
    viewer.screenshot(flash=False)
    assert layer.data_level == len(layer.data) - 1 and 0 < np.mean(layer._slice.image.view != 0) < np.mean(
        layer.data[-1] != 0
    )


def test_a_click_or_box_outlines_what_was_missed_and_a_plain_layer_is_enough(viewer, dock, tissue):
    labels, glomeruli = tissue.labels["glomerulus"], tissue.structures.of_class("glomerulus")
    k = int(np.flatnonzero(~glomeruli.touches_border)[0])
    viewer.add_image(tissue.image, scale=(0.5, 0.5))
    viewer.add_labels(labels * (labels != glomeruli.labels[k]), name="glomeruli")
    session = (review := dock("Review")).session
    review.scope.setCurrentText("Likely misses")
    dock.wait()
    assert "missed?" in review.position.text()
    gestures = [lambda: press(session, "A"), lambda: drag(session, glomeruli.centroids[k])]
    for gesture in (*gestures, lambda: drag(session, *glomeruli.boxes[k].reshape(2, 2))):
        gesture()
        dock.wait()
        ours, true = viewer.layers["glomerulus"].data > 0, labels == glomeruli.labels[k]
        new = ours & (true | (labels == 0))
        assert np.sum(new & true) / np.sum(new | true) > 0.6
        assert viewer.layers["glomerulus"].features["reviewed"].sum() == 1
        press(session, "U", *["O"] * (session.pen.tool is None))
        dock.wait()
        viewer.reset_view()


@pytest.mark.usefixtures("no_reports")
def test_a_gallery_of_the_whole_study_takes_many_verdicts_at_once(dock, tmp_path):
    study = nephrolens.run(small_sheet(tmp_path), tmp_path / "study", **QUICK)
    session = (review := dock("Review")).session
    session.open_study(study)
    session.open_slide("a")
    dock.wait()
    review.kind.setCurrentText("tubule")
    review.scope.setCurrentText("The whole study")
    dock.wait()
    count = np.sum(study.table()["class"] == "tubule")
    assert review.gallery.count() == count
    review.tag.setCurrentText("Thyroid like")
    press(session, "Ctrl+A", "T", "R", "U", on=review.gallery)
    press(session, "R", on=review.gallery)
    dock.wait()
    tubules = [work_on(study.path, name).structures.of_class("tubule").objects for name in "ab"]
    assert pd.concat(tubules)["tag_thyroid_like"].tolist() == [1] * (count - 1)


def test_an_object_of_another_slide_shows_large_and_a_tool_opens_that_slide(viewer, painted, dock, tmp_path):
    study = nephrolens.run(small_sheet(tmp_path), tmp_path / "study", **QUICK)
    session = (review := dock("Review")).session
    session.open_study(study)
    review.scope.setCurrentText("The whole study")
    dock.wait()
    shown = review.selection.closeup._cover.grab().toImage()
    assert shown.pixelColor(shown.rect().center()).lightness() > 20 and session.current is None
    press(session, "B", on=review.gallery)
    dock.wait()
    assert session.work.entry.name == review.selection.listing.shelf(0).entry.name
    assert session.pen.tool.name == "Brush" and not review.selection.closeup.is_shown


@pytest.mark.usefixtures("short_lessons")
def test_a_study_of_one_slide_learns_a_new_class_from_corrections(dock, tmp_path, monkeypatch):
    image, casts = pink((480, 480)), [(row, col) for row in range(60, 480, 120) for col in range(60, 480, 120)]
    for centre in casts:
        image[disc(image.shape[:2], centre, 20)] = 40, 120, 60
    write_tiff(tmp_path / "a.tif", image)
    study = nephrolens.run(
        tmp_path, tmp_path / "study", classes="glomerulus", skip_checks=True, keep_artefacts=True, **QUICK
    )
    session = (review := dock("Review")).session
    session.reopen_study(study)
    dock.wait()
    monkeypatch.setattr(QInputDialog, "getText", lambda *_: ("cast", True))
    review.kind.setCurrentText("Another class…")
    press(session, "O")
    for centre in casts[:12]:
        drag(session, centre, pause=0)
    dock.wait()
    assert "corrections are kept" in dock.press(review, "Learn")
    found = session.work.by_class["cast"]
    assert (found.locate(np.array(casts)) >= 0).all() and found.objects["reviewed"].sum() == 12
    assert np.sum(session.study.table()["class"] == "cast") == len(casts)
