"""Teaching a light head, which needs no PyTorch."""

import cv2
import numpy as np
import pandas as pd
import pytest
from helpers import write_tiff

import nephrolens
from nephrolens import InputError
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.datasets.synthetic import generate
from nephrolens.io.outlines import write_structures
from nephrolens.segmentation.learned.model import load_model
from nephrolens.training.lessons import Outlined, tiles_of
from nephrolens.training.teaching import Result


@pytest.fixture(scope="module")
def spotted():
    """Kidney with 25 brown deposits, which no shipped model knows, and their labels."""
    image, labels = generate(5, 640, mpp=1.0).image.copy(), np.zeros((640, 640), np.int32)
    rng = np.random.default_rng(0)
    for label, place in enumerate(np.ndindex(5, 5), 1):
        centre = (np.array(place) * 120 + 80 + rng.integers(-25, 25, 2)).tolist()
        cv2.ellipse(labels, centre, rng.integers(16, 26, 2).tolist(), rng.uniform(0, 180), 0, 360, label, -1)
    image[labels > 0] = (image[labels > 0] * [0.7, 0.55, 0.3]).astype(np.uint8)
    return image, labels


def test_a_new_class_from_a_dozen_outlines_on_one_slide(spotted, tmp_path, notices):
    image, labels = spotted
    write_tiff(tmp_path / "a.tif", image, 1.0)
    write_tiff(tmp_path / "some.tif", labels * (labels % 2 == 0), 1.0)
    sheet = pd.DataFrame({"slide": [tmp_path / "a.tif"], "structures": tmp_path / "some.tif"})
    model = tmp_path / "a.onnx"
    [row] = nephrolens.train(sheet, model, class_name="deposit", instances=True).to_dict("records")
    assert (row["outlines"], row["used"]) == (12, True)
    assert row["matched"] >= 11
    assert "Of 12 outlines of deposit, each held aside in turn" in notices[-1]
    assert nephrolens.evaluate(nephrolens.segment(image, mpp=1, model=model), labels)["f1"].item() > 0.9
    assert {"deposit", "tubule", "glomerulus"} <= set(
        nephrolens.segment(image, mpp=1, model=model, classes="all").classes
    )


def test_scribbles_are_not_taken_for_outlines(spotted, tmp_path):
    image, labels = spotted
    strokes, background = np.zeros((2, 640, 640), np.int32)
    for label, (row, col) in enumerate(Structures.from_labels(labels, "").centroids.astype(int)[::2].tolist(), 1):
        cv2.line(strokes, (col - 14, row), (col + 14, row), label, 2)
        cv2.line(background, (col - 30, row + 34), (col + 30, row + 34), 1, 2)
    drawn = Structures.concat(
        [Structures.from_labels(strokes, "deposit"), Structures.from_labels(background * (labels == 0), "Background")]
    )
    nephrolens.train([Outlined(Slide.from_arrays([image], 1.0), "a", drawn, None)], tmp_path / "a.onnx")
    found = nephrolens.segment(image, mpp=1, model=tmp_path / "a.onnx")
    assert found.classes == ["deposit"]
    assert nephrolens.evaluate(found, labels)["f1"].item() > 0.8


def test_the_shipped_model_stays_where_it_does_better(tmp_path, notices, monkeypatch):
    tissue = generate(6, 640, mpp=1.0)
    slide, glomeruli = Slide.from_arrays([tissue.image], 1.0), tissue.structures.of_class("glomerulus")
    monkeypatch.setattr("nephrolens.training.head.PASSES", 1)
    monkeypatch.setattr("nephrolens.training.head.PENALTY", 1e4)
    results = nephrolens.train([Outlined(slide, "a", glomeruli, None)], model := tmp_path / "a.onnx")
    assert not results["used"].item()
    assert "the shipped model stays in use" in notices[-1]
    assert load_model(model).description.deferred == ("glomerulus",)
    assert np.array_equal(nephrolens.segment(slide, model=model), nephrolens.segment(slide))


def test_finding_the_same_outlines_among_many_more_is_no_gain():
    shipped = Result(np.full(12, 0.8), 100)
    assert Result(np.full(12, 0.85), 105).beats(shipped)
    assert not Result(np.full(12, 0.85), 200).beats(shipped)
    assert Result(np.full(12, 0.8), 100).beats(Result(np.repeat([0.8, 0], 6), 20))


def test_too_few_outlines(slide, tissue, tmp_path):
    two = tissue.structures.of_class("tubule").take(np.arange(2))
    with pytest.raises(InputError, match="3 or more outlines, and 2 count"):
        nephrolens.train([Outlined(slide, "a", two, None)], tmp_path / "a.onnx")
    assert not (tmp_path / "a.onnx").exists()


def test_each_section_of_a_slide_teaches_only_its_own_outlines(spotted, tmp_path, monkeypatch):
    image, labels = spotted
    halves = [Structures.from_box(Box(0, x, 640, x + 260), name, labels.shape) for name, x in (("1", 0), ("2", 380))]
    write_tiff(tmp_path / "a.tif", image, 1.0)
    write_structures(tmp_path / "a.geojson", Structures.concat([Structures.from_labels(labels, "spot"), *halves]), None)
    sheet = pd.DataFrame({"slide": tmp_path / "a.tif", "structures": tmp_path / "a.geojson", "section": ["1", "2"]})
    taught = []
    monkeypatch.setattr("nephrolens.api.learning.teach", lambda *given: taught.extend(given) or (b"", pd.DataFrame()))
    nephrolens.train(sheet, tmp_path / "a.onnx")
    slides, classes = taught[:2]
    assert classes == ["spot"]
    assert [len(one.structures) for one in slides] == [10, 10]
    assert sum(tile.usable[32:-32, 32:-32].sum() for tile in tiles_of(slides[0], classes, 1, None, 9)) == 640 * 260
