"""Strokes, their history, and outlines from a click."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import disc, pink
from studies import QUICK, SIZE, first, reject, small_tissue, undone

from nephrolens import InputError, Settings
from nephrolens.api import learning
from nephrolens.cohort.folder import SlideFolder
from nephrolens.cohort.work import Work
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.pipeline import editing, masks
from nephrolens.segmentation.gabor import Finder
from nephrolens.segmentation.learned.model import shipped_path
from nephrolens.segmentation.prompted import outline_at, outline_in
from nephrolens.settings import Finding
from nephrolens.training.lessons import Outlined

SHAPE = SIZE, SIZE


def line(name, *points, width=1):
    return masks.stroke(np.array(points, float), width, name, SHAPE)


def box(name, *sides):
    return Structures.from_box(Box(*sides), name, SHAPE)


def opened(folder=None):
    return Work.open(Slide.from_arrays([small_tissue(0).image], 0.5), folder and SlideFolder(folder))


def picture(work):
    return {name: np.asarray(own.label_image()) > 0 for name, own in work.by_class.items() if name != "interstitium"}


def test_sums_of_masks_equal_those_of_their_pixels():
    rng = np.random.default_rng(0)
    for _ in range(20):
        a, b = rng.random((2, 30, 40)) < rng.uniform(0.05, 0.9, (2, 1, 1))
        one, other = (Structures.from_labels(mask, "a") for mask in (a, b))
        assert masks.overlaps(one, other).item() == np.sum(a & b)
        assert np.array_equal(
            masks.united(Structures.concat([one, other])).runs, Structures.from_labels(a | b, "a").runs
        )
        assert np.array_equal(np.asarray(masks.pieces_of(one, other).numbered()) > 0, a)


def test_many_objects_are_told_apart_like_few():
    objects = Structures.from_labels(np.arange(600).reshape(20, 30), "a")
    others = objects.take(np.arange(300)[::-1]).assign(**{"class": ["a"] * 299 + ["b"]})
    assert masks.positions_in(objects, others).tolist() == [*range(299, 0, -1), -1]
    assert masks.positions_in(objects, others.take(np.array([0, 299]))).tolist() == [299, -1]
    assert set(masks.positions_in(objects.take(np.arange(0)), others)) == {-1}


def random_edit(scene, rng):
    name = rng.choice(["glomerulus", "tuft", "tubule", "tubule", "interstitium", "cortex"])
    objects = scene.all_of(name) or scene.all_of("tubule")
    one = objects.take(rng.integers(len(objects), size=1))
    start, way = one.inner_points[0], rng.normal(0, 45, 2)
    return [
        lambda: editing.painted(scene, line(name, start, start + way, width=18), one.labels[0]),
        lambda: editing.erased(scene, line(name, start - way, start + way, width=12)),
        lambda: editing.cut(scene, line(name, start - 3 * way, start + 3 * way)),
        lambda: editing.merged(scene, line(name, start, start + 2 * way)),
        lambda: editing.added(scene, line(name, start + way, width=50)),
        lambda: editing.reclassified(scene, one, "vein" if name != "cortex" else "medulla"),
        lambda: editing.accepted(scene, one, tag_odd=1.0),
        lambda: editing.rejected(scene, one),
    ][rng.integers(8)]()


@pytest.mark.parametrize("found", [0.0, 1.0])
def test_any_edits_leave_no_pixel_counted_twice_a_true_table_and_a_way_back(found, tmp_path):
    rng, settings = np.random.default_rng(int(found)), Settings(**QUICK)
    outlines = Structures.concat([small_tissue(0).structures, box("cortex", 0, 0, 300, SIZE)])
    work = opened(tmp_path).with_found(outlines.assign(found=found), Finding(classes=("glomerulus",)))
    pictures = [picture(work := work.measure(settings, None))]
    while len(pictures) <= 12:
        try:
            edit = random_edit(work.scene(), rng)
        except InputError:
            continue
        if edit:
            pictures.append(picture(work := work.edited(edit).refreshed()))
            solid = work.structures.of_class("glomerulus", "tubule", "vein", "artery")
            assert solid.areas.sum() == solid.cover(Box.of(SHAPE)).sum()
            assert not work.structures.of_class("tuft").without(solid.of_class("glomerulus"))
    fresh = opened(tmp_path).measure(settings, None).measured.table
    pd.testing.assert_frame_equal(work.measured.table, fresh, check_dtype=False)
    assert "interstitium" in work.by_class and "interstitium" not in work.structures.classes

    for steps, expected in ((-12, pictures[0]), (7, pictures[7])):
        work = opened(tmp_path)
        np.testing.assert_equal(picture(work.with_history(work.history.moved(steps))), expected)
    work = opened(tmp_path)
    with pytest.raises(InputError, match="nothing to redo"):
        undone(work.edited(editing.rejected(work.scene(), first(work, "tubule"))), -1)


def test_a_history_that_is_not_of_these_corrections_is_dropped(tmp_path):
    work = opened(tmp_path / "a").with_imported(small_tissue(0).structures)
    work.corrected(reject(work.corrections, first(work, "tubule")))
    other = reject(work.corrections, first(work, "tubule", 1))
    SlideFolder(tmp_path / "a").write("corrections", other.outlines)
    assert np.array_equal(opened(tmp_path / "a").corrections.outlines.runs, other.outlines.runs)
    with pytest.raises(InputError, match="nothing to undo"):
        undone(opened(tmp_path / "a"))


def test_found_regions_are_corrected_one_by_one():
    regions = [box("artefact", 0, 0, 99, 99), box("artefact", 300, 0, 399, 99), box("cortex", 0, 0, 200, SIZE)]
    outlines = Structures.concat([small_tissue(0).structures, *regions]).numbered().assign(found=1.0)
    work = opened().with_found(outlines, Finding()).measure(Settings(**QUICK), None)
    work = work.edited(editing.rejected(work.scene(), first(work, "artefact")))
    work = work.edited(editing.painted(work.scene(), line("cortex", (400, 400), width=40), 0)).refreshed()
    assert work.structures.unmapped is None
    assert work.by_class["artefact"].areas.tolist() == [99 * 99]
    assert work.by_class["cortex"].areas.sum() == pytest.approx(200 * SIZE + np.pi * 20**2, abs=20)


def test_a_click_or_a_box_outlines_a_class_that_no_network_knows():
    image, cast = pink((300, 300)), disc((300, 300), (150, 140), 30)
    image[cast] = 120, 40, 110
    slide = Slide.from_arrays([image], 1.0)
    for found in (
        outline_at(slide, Finding(), "cast", np.array([160, 130])),
        outline_in(slide, Finding(), "cast", Box(115, 105, 185, 175)),
    ):
        mask = found.cover(Box.of(slide.shape))
        assert np.sum(mask & cast) / np.sum(mask | cast) > 0.85
    with pytest.raises(InputError, match="No edge"):
        outline_at(Slide.from_arrays([pink((900, 900))], 1.0), Finding(), "cast", np.array([450, 450]))


def test_a_glomerulus_that_the_network_doubts_is_round_and_glass_has_none():
    slide = Slide.from_arrays([np.random.default_rng(0).integers(150, 220, (900, 900, 3), np.uint8)], 1.0)
    for found in (
        outline_at(slide, Finding(), "glomerulus", np.array([450, 450])),
        outline_in(slide, Finding(), "glomerulus", Box(400, 380, 500, 520)),
    ):
        assert 0.55 < found.areas[0] / found.bounds().area < 0.92 and max(found.bounds().shape) < 340
    image = np.full((900, 900, 3), 240, np.uint8)
    image[:, :200] = pink((900, 200))
    glass = Slide.from_arrays([image], 2.0)
    for gabor in (None, Finder(glass, "mouse")):
        for point, words in (((450, 300), "No edge"), ((-900, 100), "beside the image")):
            with pytest.raises(InputError, match=words):
                outline_at(glass, Finding(), "glomerulus", np.array(point), gabor)
    for drag in (Box(0, 0, 900, 900), Box(100, 50, 101, 150)):
        with pytest.raises(InputError, match="fits no glomerulus"):
            outline_in(glass, Finding(), "glomerulus", drag)
    with pytest.raises(InputError, match="No glomerulus"):
        outline_in(glass, Finding(), "glomerulus", Box(400, 380, 500, 520))


@pytest.mark.parametrize(
    ("before", "usual", "after"),
    [((), ("all",), ("all",)), ((), (), ("glomerulus", "tubule")), (("tuft",), ("all",), ("tuft", "tubule"))],
)
def test_after_learning_the_other_classes_are_still_found(before, usual, after, tmp_path, monkeypatch):
    def train(_slides, path, settings):
        shutil.copy(shipped_path("kidney"), path)
        return pd.DataFrame({"class": settings.finding.classes, "used": True})

    monkeypatch.setattr(learning, "train", train)
    slides = [Outlined(opened().slide, "a", small_tissue(0).structures, None)]
    taught = learning.learned_from(slides, ["tubule", "cortex", "nucleus"], tmp_path, Settings(classes=before), usual)
    assert (taught.finding.classes, taught.finding.model) == (after, str(tmp_path / "model-1.onnx"))
