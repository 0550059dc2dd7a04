import weakref

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from helpers import DATA, MOUSE_CLASS_MAP, type_in, write_tiff
from PIL import Image
from typer.testing import CliRunner

import nephrolens
from nephrolens.cli import app
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.io.tables import read_table
from nephrolens.widgets.dock import STEPS

PLUGIN = "napari-nephrolens"


def choose(panel, **settings):
    for name, value in settings.items():
        panel.session.set(name, value)


@pytest.fixture
def opened(viewer, tissue, tmp_path):
    """A slide from a file, so that work on it is saved."""
    return viewer.open(write_tiff(tmp_path / "kidney.tif", tissue.image), plugin=PLUGIN)[0]


def test_measure_links_layer_table_and_colours(viewer, painted, dock, tissue, tmp_path):
    viewer.add_image(tissue.image, scale=(0.5, 0.5))
    labels = viewer.add_labels(tissue.labels["glomerulus"], name="glomeruli", scale=(0.5, 0.5))
    panel = dock("Measure")
    dock.press(panel, "Measure")
    expected = nephrolens.measure(tissue.image, {"glomerulus": tissue.labels["glomerulus"]}, mpp=0.5)
    pd.testing.assert_frame_equal(panel.session.table.drop(columns="slide"), expected.drop(columns="slide"))
    assert labels.properties["morphology_area"][1:].tolist() == expected["morphology_area"].tolist()

    centre = expected.loc[1, ["centroid_y_um", "centroid_x_um"]].to_numpy(float)
    assert "morphology_area (µm²)" in labels._get_tooltip_text(centre, world=True)
    panel.session.click(centre / 0.5)
    assert panel.table.currentIndex().row() == 1
    panel.table.sortByColumn(2, panel.table.horizontalHeader().sortIndicatorOrder().DescendingOrder)
    panel.table.selectRow(len(expected) - 2)
    np.testing.assert_allclose(viewer.scene.camera.center[-2:], centre, atol=5)

    panel.feature.setCurrentIndex(panel.feature.findText("morphology_area"))
    dock.wait()
    colours = viewer.layers["morphology_area (µm²)"]
    assert colours.get_value(centre, world=True) == expected["morphology_area"][1]
    assert colours.colorbar.visible
    viewer.layers.selection = {labels}
    viewer.layers.save(str(tmp_path / "a.csv"), selected=True, plugin=PLUGIN)
    assert read_table(tmp_path / "a.csv", ["label"])["nuclei_count"].tolist() == expected["nuclei_count"].tolist()


def test_scaled_translated_and_multiscale_layers(viewer, dock, tissue):
    viewer.add_image([tissue.image, tissue.image[::4, ::4]], scale=(0.5, 0.5), translate=(100, -40))
    viewer.add_labels(tissue.labels["tuft"][20:, 10:], scale=(0.5, 0.5), translate=(110, -35))
    choose(panel := dock("Measure"), features="radiomics", stain="pas")
    dock.press(panel, "Measure")
    expected = nephrolens.measure(tissue.image, tissue.labels["tuft"], mpp=0.5, features="radiomics", stain="pas")
    pd.testing.assert_frame_equal(panel.session.table.iloc[:, 2:], expected.iloc[:, 2:])


def test_shapes_and_a_missing_pixel_size(viewer, dock, tissue):
    viewer.add_image(tissue.image)
    viewer.add_shapes([[(9.5, 19.5), (29.5, 59.5)]], shape_type="rectangle")
    choose(panel := dock("Measure"), features="morphology")
    assert "“Pixel size”" in dock.press(panel, "Measure", fails=True)
    panel.pixel_size.setText("0,5")
    dock.press(panel, "Measure")
    assert panel.session.table["morphology_area"].tolist() == [200]


@pytest.mark.shared_data
@pytest.mark.parametrize("position", [0, 3])
def test_widget_command_and_function_agree_on_real_tissue(viewer, dock, tmp_path, position):
    image = sorted((DATA / "mouse-compartments" / "images").iterdir())[position]
    mask = image.parents[1] / "masks" / f"{image.stem}.png"
    expected = nephrolens.measure(image, mask, mpp=0.337, class_map=MOUSE_CLASS_MAP)
    words = ["measure", image, mask, "--mpp", 0.337, "--class-map", MOUSE_CLASS_MAP, "--out", tmp_path / "a.csv"]
    assert CliRunner().invoke(app, list(map(str, words))).exit_code == 0
    pd.testing.assert_frame_equal(read_table(tmp_path / "a.csv", ["label"]), expected, check_dtype=False)
    viewer.open(image, plugin=PLUGIN)
    viewer.add_labels(np.array(Image.open(mask)))
    choose(panel := dock("Measure"), class_map=MOUSE_CLASS_MAP)
    panel.pixel_size.setText("0.337")
    dock.press(panel, "Measure")
    pd.testing.assert_frame_equal(panel.session.table, expected)


def test_from_a_bare_slide_to_corrected_glomeruli_and_back_after_closing(viewer, dock, opened, tmp_path):
    assert tuple(opened.scale) == (0.5, 0.5)
    segment, review, measure = map(dock, ("Segment", "Review", "Measure"))
    choose(segment, classes="glomerulus")
    assert "per mm² of tissue" in dock.press(segment, "Segment")
    count = len(segment.session.work.structures)
    dock.press(measure, "Measure")
    for title in ("Start", "Reject", "Reject", "Undo", "Sclerosed", "Reclassify", "Draw"):
        dock.press(review, title)
    viewer.layers["drawing"].add_rectangles([[(0.5, 0.5), (20.5, 20.5)]])
    dock.press(review, "Add")
    table = measure.session.table
    assert len(table) == count
    assert 100 in table["morphology_area"].array

    viewer.layers.clear()
    viewer.open(tmp_path / "kidney.tif", plugin=PLUGIN)
    dock.wait()
    pd.testing.assert_frame_equal(measure.session.table, table, check_dtype=False)
    dock.press(segment, "Segment")
    dock.press(measure, "Measure")
    assert sorted(measure.session.table["morphology_area"]) == sorted(table["morphology_area"])
    dock.press(measure, "Save outlines", answer=tmp_path / "a.geojson")
    dock.press(measure, "Save table", answer=tmp_path / "a.csv")
    assert len(read_table(tmp_path / "a.csv", ["label"])) == count
    assert (tmp_path / "a.geojson").read_text().count("pas_glcm_Contrast") == count
    evaluate = dock("Evaluate")
    dock.press(evaluate, "Evaluate")
    assert evaluate.scores["matched"].item() == count - 1
    dock.press(review, "Undo")
    assert evaluate.scores is evaluate.figure.figure is None
    one = measure.session.work.structures.take(np.array([0]))
    measure.session.change(lambda work: work.with_regions(Structures.from_box(one.bounds(), "training", one.shape)))
    dock.wait()
    dock.press(evaluate, "Evaluate")
    assert evaluate.scores["true"].item() == 1 < count


def test_a_typed_pixel_size_reaches_the_layers_and_a_study(viewer, dock, tissue, tmp_path):
    (folder := tmp_path / "in").mkdir()
    Image.fromarray(tissue.image).save(folder / "a.png")
    panel = dock("Measure")
    dock.press(panel, "Open", answer=folder / "a.png")
    type_in(panel.pixel_size, 0.5)
    dock.wait()
    labels = viewer.add_labels(tissue.labels["tuft"])
    assert [(tuple(layer.scale), str(layer.units[0])) for layer in viewer.layers] == [((0.5, 0.5), "micrometer")] * 2

    viewer.layers.remove(labels)
    choose(study := dock("Study"), features="morphology")
    type_in(study.source, folder)
    dock.wait()
    assert "a keeps the 0.5 µm per pixel" in dock.press(study, "Run")


def test_opening_the_next_slide_puts_away_the_last(viewer, dock, cohort):
    panel = dock("Segment")
    dock.press(panel, "Open", answer=cohort.with_name("control0.tif"))
    assert "glomeruli" in dock.press(panel, "Import", answer=cohort.with_name("control0.geojson"))
    dock.press(panel, "Open", answer=cohort.with_name("control1.tif"))
    assert [layer.name for layer in viewer.layers] == ["control1"]
    dock.press(panel, "Open", answer=cohort.with_name("control0.tif"))
    assert "tubule" in viewer.layers


def test_a_layer_that_the_user_deletes_frees_its_memory(viewer, dock, qtbot):
    pixels = weakref.ref(viewer.add_image(np.zeros((64, 64), np.float32)).data)
    dock("Segment")
    viewer.layers.clear()
    qtbot.waitUntil(lambda: pixels() is None, timeout=60_000)


def test_previews_clicks_and_the_gabor_steps(viewer, dock, opened, tissue):
    choose(panel := dock("Segment"), method="gabor", species="mouse")
    panel.live.setChecked(True)
    dock.wait()
    assert viewer.layers["preview"].data.any()
    assert viewer.layers["preview"].bounding_box.visible
    dock.press(panel, "Show the Gabor")
    assert "hot spots" in viewer.layers
    panel.by_click.setChecked(True)
    centre = tissue.structures.centroids[0]
    tubule = Structures.from_box(Box.around(centre, 10), "tubule", tissue.structures.shape)
    panel.session.change(lambda work: work.with_imported(tubule))
    panel.session.click(centre)
    dock.wait()
    assert viewer.layers["glomerulus"].get_value(centre) == 1
    assert "tubule" not in panel.session.work.by_class
    panel.scope.setCurrentText("Visible region")
    panel.session.canvas.visible_box = lambda: Box(0, 0, 8, 8)
    said = dock.press(panel, "Segment")
    assert "“Visible region” only: Found nothing. In all, the slide now has 1 glomerulus" in said
    panel.hide()
    panel.session.click(centre)
    assert not panel.is_busy


@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_the_visible_region_is_what_the_canvas_shows(viewer, painted, dock, tissue, qtbot, order):
    image, place = da.from_array(np.tile(tissue.image, (4, 4, 1)), (1024, 1024, 3)), {"scale": (0.5, 0.5)}
    viewer.add_image([image, image[::2, ::2]], units="µm", **place)
    plain = viewer.add_labels(np.zeros(image.shape[:2], np.uint8), units="µm", **place)
    panel, camera, viewer.dims.order = dock("Segment"), viewer.scene.camera, order
    panel.scope.setCurrentText("Visible region")
    camera.center, camera.zoom = (600, 700), 4
    qtbot.waitUntil(lambda: np.ptp(plain.corner_pixels, axis=0).max() < 500)
    dock.wait()
    box = panel.area_reader()(panel.session.work).bounds()
    np.testing.assert_allclose(box, plain.corner_pixels.ravel(), atol=2)
    camera.center = (-5000, 0)
    assert "None of the image is in view" in dock.press(panel, "Segment", fails=True)


def test_the_nuclei_that_the_user_corrected_are_the_ones_counted(viewer, dock, opened, tissue):
    viewer.add_labels(np.ones((768, 768), np.uint8), name="tuft")
    nuclei, review, measure = map(dock, ("Nuclei", "Review", "Measure"))
    dock.press(nuclei, "Find nuclei")
    features = viewer.layers["nucleus"].features
    assert features["nucleus_area"][1:].gt(0).all()
    dock.press(measure, "Measure")
    review.kind.setCurrentText("nucleus")
    dock.press(review, "Start")
    review.selection.move_by(40)
    review.kind.setCurrentText("tuft")
    assert review.position.text().startswith("1 of 1:")
    review.kind.setCurrentText("nucleus")
    dock.press(review, "Start")
    dock.press(review, "Reject")
    assert measure.session.table["nuclei_count"].item() == len(features) - 2


def test_a_drawn_region_limits_a_job_and_fills_the_column(viewer, dock, opened, tissue, qtbot):
    viewer.layers[0].name = "tubule"
    viewer.add_labels(tissue.labels["tubule"], name="tubule")
    choose(panel := dock("Measure"), features="morphology")
    panel.session.regions.draw("cortex")
    dock.wait()
    viewer.layers["cortex"].add_rectangles([[(0, 0), (300, 767)]])
    qtbot.waitUntil(lambda: panel.scope.findText("cortex") > 0, timeout=60_000)
    panel.scope.setCurrentText("cortex")
    dock.press(panel, "Measure")
    assert set(panel.session.table["region"]) == {"cortex"}
    assert panel.session.table["centroid_y_um"].max() <= 150
    assert "tubule" in set(panel.session.table["class"])


def test_sub_compartments_and_maps_on_the_sample(viewer, dock):
    viewer.open_sample(PLUGIN, "synthetic")
    choose(measure := dock("Measure"), features="color")
    dock.press(measure, "Measure")
    parts, maps = dock("Sub-compartments"), dock("Feature maps")
    assert "PAS-positive" in dock.press(parts, "Next")
    before = np.sum(viewer.layers["sub-compartments"].data == 3)
    parts.controls["nuclei"]["threshold"].setValue(255)
    dock.wait()
    assert np.sum(viewer.layers["sub-compartments"].data == 3) == 0 < before
    (later := type(parts)(viewer)).setParent(parts)
    assert later.controls["nuclei"]["threshold"].value() == 255
    maps.which.setCurrentText("Colour")
    dock.press(maps, "Show map")
    assert np.nanmax(viewer.layers["map of 18 features"].data) > 0
    dock.press(maps, "What drives")
    assert maps.table.rows.table["share %"].sum() == pytest.approx(100)
    viewer.layers.clear()
    assert maps.map is None


def test_a_map_is_brought_into_view(viewer, dock, tissue, tmp_path, qtbot):
    image, labels = np.tile(tissue.image, (4, 4, 1)), np.zeros((3072, 3072), np.uint8)
    labels[100:200, 200:300] = 1
    viewer.open(write_tiff(tmp_path / "wide.tif", image), plugin=PLUGIN)
    viewer.add_labels(labels, name="glomerulus", scale=viewer.layers[0].scale)
    choose(measure := dock("Measure"), features="color", stain="pas")
    dock.press(measure, "Measure")
    dock.press(maps := dock("Feature maps"), "Show map")
    assert viewer.scene.camera.center[-2:] == pytest.approx((75, 125), abs=1)
    qtbot.waitUntil(lambda: len(maps.map.structures) == 1)


def test_outline_files_open_and_save_as_layers(viewer, cohort, tmp_path):
    viewer.open(cohort.with_name("control0.tif"), plugin=PLUGIN)
    layers = viewer.open(cohort.with_name("control0.geojson"), plugin=PLUGIN)
    assert [layer.name for layer in layers] == ["glomerulus", "tuft", "tubule", "artery", "lumen"]
    viewer.layers.selection = set(layers)
    viewer.layers.save(str(tmp_path / "a.xml"), selected=True, plugin=PLUGIN)
    assert set(nephrolens.evaluate(tmp_path / "a.xml", cohort.with_name("control0.geojson"))["dice"]) == {1}


@pytest.mark.parametrize("upset", ["delete", "rename", "cancel", "close"])
def test_a_job_survives_what_a_user_does_meanwhile(viewer, dock, opened, upset, qtbot):
    panel = dock("Nuclei")
    session, jobs = panel.session, panel.session.runner._pool
    panel.find_nuclei()
    if upset == "close":
        viewer.close()
        jobs.shutdown()
        qtbot.wait(50)
        assert session.current is None
        return
    {"delete": viewer.layers.clear, "rename": lambda: setattr(opened, "name", "other"), "cancel": panel._cancel}[
        upset
    ]()
    dock.wait()
    assert ("nucleus" in viewer.layers) == (upset == "rename")


def test_every_step_fits_a_small_screen_and_asks_for_what_it_lacks(viewer, painted, qtbot):
    from qtpy.QtWidgets import QComboBox, QPushButton, QScrollArea

    steps = viewer.window.add_plugin_dock_widget(PLUGIN, "NephroLens")[1]
    for name in STEPS:
        panel = steps.go_to(name)
        qtbot.wait(20)
        scroller = panel.findChild(QScrollArea)
        assert scroller.widget().minimumSizeHint().width() <= scroller.viewport().width(), name
        assert viewer.window._qt_window.height() <= 768
        assert all(box.toolTip() for box in panel.findChildren(QComboBox))
        for button in panel.findChildren(QPushButton):
            if not button.text().endswith("…"):
                button.click()
        qtbot.waitUntil(lambda panel=panel: not panel.is_busy, timeout=60_000)
