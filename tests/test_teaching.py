"""Teaching a light head, which needs no PyTorch."""

from dataclasses import replace
from unittest.mock import Mock

import cv2
import numpy as np
import pandas as pd
import pytest
from helpers import pink, write_tiff

import nephrolens
from nephrolens import InputError
from nephrolens.api import learning
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures, within
from nephrolens.core.tiling import Box
from nephrolens.datasets.synthetic import generate
from nephrolens.io.outlines import write_structures
from nephrolens.segmentation.learned.description import Description
from nephrolens.segmentation.learned.model import Model, load_model, shipped
from nephrolens.settings import Settings
from nephrolens.training.kinds import DOUBTFUL, GUESSED, INSIDE, RIMS, Marks
from nephrolens.training.lessons import MARGIN, TILE, Outlined, fitting_pixel_size, tiles_of
from nephrolens.training.sample import Sample
from nephrolens.training.teaching import Lesson
from nephrolens.training.trial import Result, Trial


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


def test_a_class_that_fills_the_tissue_is_learned_from_a_dozen_of_its_objects(tmp_path):
    tissue = generate(7, 384, mpp=1.0)
    slide, tubules = Slide.from_arrays([tissue.image], 1.0), tissue.structures.of_class("tubule")
    dozen = tubules.take(np.linspace(0, len(tubules) - 1, 12).astype(int)).assign(**{"class": "duct"})
    nephrolens.train([Outlined(slide, "a", dozen, None)], tmp_path / "a.onnx", measure_at=1)
    found = nephrolens.segment(slide, model=tmp_path / "a.onnx")
    assert nephrolens.evaluate(found, tubules.assign(**{"class": "duct"}))["recall"].item() > 0.6


def test_a_find_that_touches_what_was_rejected_is_not_taught():
    slide, spots = in_a_row([100, 200, 300])
    drawn = spots.take(np.arange(2)).assign(**{"class": ["spot", "background"]})
    tile = next(tiles_of(Outlined(slide, "a", drawn, None), ["spot"], 1, None, 1))
    finds = spots.transformed(1, (0, 12), slide.shape).render(
        Box(0, 0, TILE, TILE).grown(MARGIN), np.arange(1, 4), dtype=np.int32
    )
    (marks := Marks(tile, "spot", False)).guess(finds, np.ones(4, bool))
    assert set(finds[marks.kinds == GUESSED]) == {3}


def test_scribbles_are_not_taken_for_outlines(spotted, tmp_path, notices):
    image, labels = spotted
    strokes, background = np.zeros((2, 640, 640), np.int32)
    for label, (row, col) in enumerate(Structures.from_labels(labels, "").centroids.astype(int)[::2].tolist(), 1):
        cv2.line(strokes, (col - 14, row), (col + 14, row), label, 2)
        cv2.line(background, (col - 30, row + 34), (col + 30, row + 34), 1, 2)
    drawn = Structures.concat(
        [Structures.from_labels(strokes, "deposit"), Structures.from_labels(background * (labels == 0), "Background")]
    )
    nephrolens.train([Outlined(Slide.from_arrays([image], 1.0), "a", drawn, None)], tmp_path / "a.onnx")
    assert "Scribbles don't test edges" in notices[-1]
    found = nephrolens.segment(image, mpp=1, model=tmp_path / "a.onnx")
    assert found.classes == ["deposit"]
    assert nephrolens.evaluate(found, labels)["f1"].item() > 0.8


@pytest.mark.parametrize(("stroke", "mpp", "fitting"), [((8, 270), 0.5, 3), ((1, 270), 0.5, 1), ((1, 18), 2.5, 1)])
def test_a_stroke_tells_the_size_of_its_object_and_stays_visible(stroke, mpp, fitting):
    slide = Slide.from_arrays([pink((300, 300))], mpp)
    drawn = Outlined(slide, "a", Structures.from_box(Box(0, 0, *stroke), "spot", slide.shape), None)
    assert fitting_pixel_size([drawn], ["spot"]) == pytest.approx(fitting, abs=0.02)


@pytest.mark.usefixtures("short_lessons")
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


def test_nuclei_that_are_left_to_the_shipped_model_are_found_by_it(tmp_path, monkeypatch):
    image = generate(6, 192).image
    left = replace(shipped("nuclei"), description=Description(1, ("nucleus",), deferred=("nucleus",)))
    monkeypatch.setattr("nephrolens.segmentation.nuclei.load_model", lambda _: left)
    (model := tmp_path / "a.onnx").touch()
    assert np.array_equal(nephrolens.nuclei(image, mpp=0.5, method=model), nephrolens.nuclei(image, mpp=0.5))


def test_finding_the_same_outlines_among_many_more_is_no_gain():
    before = Result(np.full(12, 0.8), 100)
    assert Result(np.full(12, 0.85), 105).beats(before)
    assert not Result(np.full(12, 0.85), 200).beats(before)
    assert not Result(np.tile([0.9, 0.72], 6), 100).beats(before)  # a lead that chance explains
    assert Result(np.full(12, 0.8), 100).beats(Result(np.repeat([0.8, 0], 6), 20))


def test_scribbles_of_a_tuft_are_no_background_of_its_glomerulus_and_cannot_fine_tune(tmp_path, monkeypatch):
    slide, strokes = in_a_row([100, 110, 120], side=2)
    names = ["glomerulus", "tuft", "tubule"]
    drawn = Outlined(slide, "a", strokes.assign(**{"class": names}), None)
    kinds = Marks(next(tiles_of(drawn, names, 1, None, 1)), "glomerulus", True).kinds
    assert kinds[MARGIN + 20, MARGIN + 100 :: 10][:3].tolist() == [INSIDE, DOUBTFUL, RIMS]
    monkeypatch.setattr(learning, "can_train", lambda: True)
    with pytest.raises(InputError, match="fine-tuning needs outlines"):
        nephrolens.train([drawn], tmp_path / "a.onnx", full=True)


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


def lessons_of(slides, classes, tmp_path, monkeypatch):
    """What `train` would learn from, without the learning."""
    lessons = []
    monkeypatch.setattr(Lesson, "learn", lambda own: lessons.append(own) or (None, 0.5, Result(np.ones(3), 3)))
    monkeypatch.setattr(Trial, "result_of", lambda *_: None)
    monkeypatch.setattr("nephrolens.training.teaching.Backbone", lambda *_: Mock(widths={}))
    monkeypatch.setattr("nephrolens.training.teaching.calibrated", lambda *_: b"")
    monkeypatch.setattr("nephrolens.training.teaching.TILES", 6)
    nephrolens.train(slides, tmp_path / "a.onnx", classes=classes, measure_at=1)
    return lessons


def in_a_row(lefts, side=20):
    shape = 64, 12 * TILE
    boxes = [Structures.from_box(Box(0, left, 40, left + side), "spot", shape) for left in lefts]
    return Slide.from_arrays([pink(shape)], 1.0), Structures.concat(boxes).numbered()


FEW = np.isin(np.arange(12), [1, 5, 11])


def test_a_few_corrections_are_taught_among_many_finds(tmp_path, monkeypatch):
    slide, spots = in_a_row(np.arange(12) * TILE + 100)
    corrected = Outlined(slide, "a", spots.assign(confidence=0.9, reviewed=FEW * 1.0), None)
    [lesson] = lessons_of([corrected], "spot", tmp_path, monkeypatch)
    assert {label for _, label in lesson.trial.outlines} >= {2, 6, 12}


@pytest.mark.parametrize(("seen", "is_trusted"), [(100, False), (250, True)])
def test_a_model_that_misses_most_outlines_has_no_say_on_the_rest(tmp_path, monkeypatch, seen, is_trusted):
    slide, spots = in_a_row([50, 150, 250])
    [lesson] = lessons_of([Outlined(slide, "a", spots, None)], "spot", tmp_path, monkeypatch)
    logits = np.where(np.indices(lesson.tiles[0].image.shape[:2])[1:] < seen + MARGIN, 1, -1)
    lesson.trust(Mock(logits=lambda _: logits, description=lesson.about))
    assert (lesson.marks[0].kinds[MARGIN + 20, MARGIN + 20] == DOUBTFUL) == is_trusted


def test_glomeruli_that_look_like_all_else_are_not_taken_to_fill_the_tissue(tmp_path, monkeypatch):
    slide, spots = in_a_row([50, 150, 250])
    monkeypatch.setattr(Lesson, "trust", Mock())
    monkeypatch.setattr(Lesson, "_doubt", doubt := Mock())
    monkeypatch.setattr(Lesson, "_model", Mock())
    monkeypatch.setattr(Sample, "fit", lambda *_: Mock(log_odds=lambda features: np.zeros(len(features))))
    for name, is_thinned in (("glomerulus", False), ("spot", True)):
        [lesson] = lessons_of(
            [Outlined(slide, "a", spots.assign(**{"class": name}), None)], name, tmp_path, monkeypatch
        )
        lesson.sample.places = lesson.sample.features = np.array([(0, 50, col) for col in range(TILE)])
        lesson._thin_out(TILE)
        assert doubt.called == is_thinned


def test_a_common_class_does_not_crowd_out_a_rare_one(tmp_path, monkeypatch):
    slide, spots = in_a_row(np.arange(12) * TILE + 100)
    mixed = spots.assign(**{"class": np.where(FEW, "rare", "spot")})
    slides = [Outlined(slide, "a", spots, None), Outlined(slide, "b", mixed, None)]
    assert len(lessons_of(slides, "rare,spot", tmp_path, monkeypatch)[0].trial.outlines) == 3


def test_an_outline_counts_once_and_is_not_compared_with_a_mirror_image(tmp_path, monkeypatch):
    slide, spots = in_a_row([TILE - 50, 500, 800], side=100)
    [lesson] = lessons_of([Outlined(slide, "a", spots, None)], "spot", tmp_path, monkeypatch)
    assert sorted(label for _, label in lesson.trial.outlines) == [1, 2, 3]
    k, label = next(one for one in lesson.trial.outlines if one[1] == 2)
    seen = np.pad(lesson.tiles[k].labels["spot"][MARGIN:] == label, ((MARGIN, 0), (0, 0)), "symmetric")
    monkeypatch.setattr("nephrolens.training.teaching.session_of", Mock())
    monkeypatch.setattr(Model, "logits", lambda *_: np.float32([10 * seen - 5] * 2))
    assert lesson._tried(lesson._finds(None, [k]))[0, lesson.trial.outlines.index((k, label))] == 1


def test_learning_from_corrections_forgets_no_class_and_ignores_how_objects_are_measured(tmp_path, monkeypatch):
    slide, spots = in_a_row([100, 500, 800])
    slides, used = [Outlined(slide, "a", spots, None)], []
    unused = pd.DataFrame({"class": ["spot"], "used": False})
    monkeypatch.setattr(learning, "train", lambda _, path, settings: used.append(settings) or path.touch() or unused)
    learning.learned_from(slides, ["spot"], tmp_path, Settings(measure_at=0.25))
    assert used[0].measuring.measure_at is None
    own = Mock(description=Description(1, ("cast",), taught=("cast",)))
    for module in ("api.learning", "segmentation.methods.learned"):
        monkeypatch.setattr(f"nephrolens.{module}.load_model", lambda _: own)
    with pytest.raises(InputError, match="forget what yours was taught of cast"):
        learning.learned_from(slides, ["spot"], tmp_path, Settings(model="own.onnx", classes="all"))


def test_the_shipped_model_is_credited_with_a_find_centred_just_beyond_a_tile():
    slide, spots = in_a_row([100, 200, 2 * TILE - 52], side=100)
    found = spots.transformed(1, (0, 4), slide.shape)
    trial = Trial("spot", list(tiles_of(Outlined(slide, "a", spots, None), ["spot"], 1, None, 6))[:2])
    assert trial.result_of(lambda _slide, _name, area: found.take(within(found, area)), 1).matched == 3


def test_nothing_of_a_subject_that_is_held_aside_is_taught(tmp_path, monkeypatch):
    slide, spots = in_a_row([100])
    [lesson] = lessons_of([Outlined(slide, name, spots, None) for name in "abc"], "spot", tmp_path, monkeypatch)
    lesson.sample.places = np.array([(k, 50, col) for k in range(len(lesson.tiles)) for col in (140, 300)])
    lesson.sample.features, taught = np.array([lesson.tiles[k].source.subject for k in lesson.sample.places[:, 0]]), []
    monkeypatch.setattr(
        "nephrolens.training.sample.fit_head", lambda features, *_: taught.append(set(features)) or Mock()
    )
    monkeypatch.setattr(
        Lesson, "_finds", lambda _, __, tiles: {k: (lesson.marks[k].nearest, np.ones(2)) for k in tiles}
    )
    lesson._held_aside()
    assert taught == [set("bc"), set("ac"), set("ab")]


def test_a_head_inherits_no_threshold_that_was_set_for_the_shipped_outputs(tmp_path, monkeypatch):
    slide, spots = in_a_row([100, 200, 300])
    monkeypatch.setattr(Lesson, "trust", Mock())
    [lesson] = lessons_of(
        [Outlined(slide, "a", spots.assign(**{"class": "nucleus"}), None)], None, tmp_path, monkeypatch
    )
    assert not (lesson.about.sure_cores or lesson.about.prominences or lesson.about.min_confidence)
