import numpy as np
import pandas as pd
import pytest
from helpers import write_tiff

import nephrolens
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.datasets.restained import restain, spoilt
from nephrolens.datasets.synthetic import generate
from nephrolens.settings import Finding
from nephrolens.widgets.quantify import Quantify


def test_the_overlay_the_slider_the_clicks_and_the_table(viewer, dock, qtbot, tmp_path):
    made = restain(tissue := generate(7, 512, 0.3), "dab", 0.3)
    path = write_tiff(tmp_path / "kidney.tif", made.image)
    viewer.open(path, plugin="napari-nephrolens")
    viewer.window.add_dock_widget(panel := Quantify(viewer))
    dock.panels.append(panel)
    dock.wait()
    viewer.reset_view()  # the overlay covers what is in view
    panel.live.setChecked(True)
    dock.press(panel, "Quantify")
    pd.testing.assert_frame_equal(panel.result(), nephrolens.quantify(path))

    panel.slider.setValue(80)
    overlay, row = viewer.layers["positive"], panel.result().iloc[0]
    low, high = overlay.contrast_limits
    is_shown = overlay.colormap.map(((overlay.data - low) / (high - low)).clip(0, 1).ravel())[:, 3] > 0
    assert is_shown.sum() * 0.25e-6 == pytest.approx(row["positive_area_mm2"], rel=0.02)
    assert row["positive_cells"] == nephrolens.quantify(path, threshold=0.4)["positive_cells"][0] > 0
    qtbot.waitUntil(lambda: panel.session.settings.staining.threshold == 0.4)

    dock.press(panel, "Set white")
    panel.session.click(np.argwhere(tissue.nuclei == made.positive_nuclei[3]).mean(axis=0))
    dock.wait()
    assert "far darker" in panel.message.text()
    assert not panel.session.work.drawn_regions
    dock.press(panel, "Set marker")
    panel.session.click(np.argwhere(tissue.nuclei == made.positive_nuclei[3]).mean(axis=0))
    dock.wait()
    assert (panel.session.work.folder.read("regions").classes, panel.result()) == (["marker*"], None)
    dock.press(panel, "Quantify")
    assert panel.result()["dye2_red"][0] > row["dye2_red"]  # the spot holds haematoxylin too
    dock.press(panel, "Forget clicks")
    dock.press(panel, "Quantify")
    pd.testing.assert_series_equal(panel.result().iloc[0], row)


def test_artefacts_are_left_out_as_by_the_command_whatever_was_segmented(viewer, dock, tissue):
    viewer.add_image(image := spoilt(tissue.image, "green pen", 0.5)[0], scale=(0.5, 0.5))
    panel, corner = dock("Quantify"), Structures.from_box(Box(0, 0, 40, 40), "glomerulus", image.shape[:2])
    panel.session.set("stain", "pas")
    panel.session.change(lambda work: work.with_found(corner, Finding(), corner))
    for keep in (False, True):
        panel.session.set("keep_artefacts", keep)
        assert panel.result() is None
        dock.press(panel, "Quantify")
        expected = nephrolens.quantify(image, mpp=0.5, stain="pas", keep_artefacts=keep)
        pd.testing.assert_series_equal(panel.result().iloc[0, 1:], expected.iloc[0, 1:])
        assert (expected["artefact_share"][0] == 0) == keep
