import tifffile
from helpers import pink
from qtpy.QtWidgets import QInputDialog

from nephrolens.widgets.contributions import slide_reader


def test_each_scene_is_a_layer_and_the_open_button_asks_which(viewer, dock, tmp_path, monkeypatch):
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as file:
        for shape in ((100, 200), (120, 200)):
            file.write(pink(shape), metadata={"PhysicalSizeX": 0.5})
    layers = viewer.open(path, plugin="napari-nephrolens")
    assert [(one.name, one.visible, len(one.data)) for one in layers] == [("a#1", True, 100), ("a#2", False, 120)]
    viewer.layers.clear()
    monkeypatch.setattr(QInputDialog, "getItem", lambda *asked, **_: (asked[3][1], True))
    dock.press(dock("Segment"), "Open", answer=path)
    assert [one.name for one in viewer.layers] == ["a#2"]


def test_a_slide_leaves_a_class_its_name(tmp_path):
    tifffile.imwrite(path := str(tmp_path / "cortex.tif"), pink((20, 20)))
    assert slide_reader(path)(path)[0][1]["name"] == "cortex (slide)"


def test_of_folders_only_zarr_is_ours(tmp_path):
    (tmp_path / "a.zarr").mkdir()
    assert slide_reader(str(tmp_path)) is None and slide_reader(str(tmp_path / "a.zarr"))
