"""A user's verdicts reach the right object, and what depends on it."""

import shutil
from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import disc, pink
from studies import (
    QUICK,
    SIZE,
    accept,
    add,
    first,
    redraw,
    reject,
    reject_a_tubule,
    small_sheet,
    small_tissue,
    undone,
    work_on,
    write_sheet,
    write_slide,
)

import nephrolens
from nephrolens import Settings
from nephrolens.cohort.folder import SlideFolder
from nephrolens.cohort.notebook import NOTE, Notebook
from nephrolens.cohort.work import Work
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.io.slides import open_slide
from nephrolens.pipeline import editing
from nephrolens.pipeline.corrections import Corrections
from nephrolens.segmentation import finders
from nephrolens.segmentation.zones import find_zones
from nephrolens.settings import Finding

SHAPE = SIZE, SIZE
NONE = Corrections.none(SHAPE)


def square(corner, side, name="glomerulus", **about):
    return Structures.from_box(Box(corner, corner, corner + side, corner + side), name, SHAPE).assign(**about)


def together(*objects):
    return Structures.concat(objects).numbered()


def sides(structures):
    return sorted(np.sqrt(structures.areas).tolist())


@pytest.mark.parametrize("name", ["glomerulus", "tubule"])
def test_the_last_object_can_be_rejected(name, tmp_path):
    slide, folder = Slide.from_arrays([pink(SHAPE)], 0.5), SlideFolder(tmp_path)
    before = Work.open(slide, folder).with_imported(square(10, 50, name)).measure(Settings(**QUICK), None)
    after = before.corrected(reject(before.corrections, first(before, name))).refreshed(before)
    assert after.measured.table.empty
    assert not Work.open(slide, folder).structures
    assert len(undone(after).refreshed(after).measured.table) == len(before.measured.table)


def test_a_study_counts_a_slide_whose_objects_are_all_rejected_as_zero(tmp_path):
    nephrolens.run(small_sheet(tmp_path), out := tmp_path / "study", **QUICK)
    (work := work_on(out, "a")).corrected(reject(work.corrections, work.structures))
    assert nephrolens.run(out).summary()["glomeruli"].gt(0).tolist() == [False, True]


def after(found, *steps, complete=None):
    """Each step is given the scene and the object that the user last saw there, as in Review."""
    corrections, seen = NONE, found.take(np.array([0]))
    for step in steps:
        now = corrections.applied_to(found, complete)
        scene = editing.Scene(SHAPE, {name: now.of_class(name) for name in now.classes})
        edit = step(scene, scene.present(seen) or seen)
        corrections, seen = corrections.edited(edit), edit.new or edit.old
    return corrections.applied_to(found, complete)


@pytest.mark.parametrize("drawn", [square(10, 45), square(20, 12), square(200, 30)], ids=["alike", "smaller", "apart"])
def test_a_later_verdict_on_a_redrawn_object_keeps_the_drawing(drawn):
    found, redrawn = square(10, 50, sclerosed=0.0), partial(editing.redrawn, drawn=drawn)
    for later in (
        [editing.accepted],
        [editing.rejected, editing.restored],
        [partial(editing.reclassified, name="cast")],
    ):
        assert sides(after(found, redrawn, *later)) == sides(drawn)
    marked = after(found, redrawn, partial(editing.accepted, sclerosed=1.0))
    assert (sides(marked), marked.objects["sclerosed"].tolist()) == (sides(drawn), [1])
    assert not after(found, redrawn, editing.rejected)


def test_what_was_redrawn_and_reclassified_is_still_there_but_a_rejected_tuft_is_not_its_glomerulus():
    listed, redrawn = square(10, 50), partial(editing.redrawn, drawn=square(10, 45))
    cast = after(listed, redrawn, partial(editing.reclassified, name="cast"))
    assert editing.Scene(SHAPE, {"cast": cast}).present(listed).classes == ["cast"]
    around = editing.Scene(SHAPE, {"glomerulus": cast.assign(**{"class": "glomerulus"})})
    assert not around.present(listed.assign(**{"class": "tuft"}))


def test_accepting_what_was_reclassified_keeps_its_class():
    assert after(square(10, 20), partial(editing.reclassified, name="cast"), editing.accepted).classes == ["cast"]


def test_a_verdict_never_passes_to_a_much_larger_or_smaller_object():
    small, large = square(30, 10), square(10, 60)
    assert sides(reject(NONE, small).applied_to(large)) == [60]
    assert sides(reject(NONE, large).applied_to(small)) == [10]
    both = together(small, large)
    assert sides(reject(NONE, small).applied_to(both)) == [60]
    assert sides(accept(NONE, large).applied_to(both)) == sides(add(NONE, small).applied_to(large)) == [10, 60]
    assert not reject(NONE, large).applied_to(square(13, 60))


def test_a_drawn_glomerulus_makes_room_and_holds_its_tuft():
    glomerulus = square(10, 60, confidence=1.0)
    found = together(glomerulus, square(20, 40, "tuft"), square(100, 40, "tubule", confidence=1.0))
    corrected = add(redraw(NONE, glomerulus, square(10, 40)), square(130, 40)).applied_to(found)
    assert corrected.of_class("tuft").areas.tolist() == [30 * 30]
    assert corrected.of_class("tubule").areas.tolist() == [40 * 40 - 10 * 10]
    assert "tuft" not in after(found, partial(editing.reclassified, name="cast")).classes


def box(name, *sides):
    return Structures.from_box(Box(*sides), name, SHAPE)


def adding(*drawn):
    return lambda scene, _: editing.added(scene, Structures.concat(drawn))


def on_all(name, edit, **how):
    return lambda scene, _: edit(scene, scene.all_of(name), **how)


def tufts_by_parent(structures):
    is_tuft = structures.is_class("tuft")
    return sorted(zip(structures.parents()[is_tuft].tolist(), structures.areas[is_tuft].tolist(), strict=True))


GLOMERULUS = together(square(100, 100), square(110, 80, "tuft")).assign(found=1.0)
SHRINKING = on_all("glomerulus", editing.redrawn, drawn=box("glomerulus", 130, 130, 170, 200))


@pytest.mark.parametrize("checked", [None, "glomerulus", "tuft"])
def test_a_tuft_gives_way_with_its_glomerulus(checked):
    before = [on_all(checked, editing.accepted)] if checked else []
    assert not after(GLOMERULUS, *before, adding(box("tubule", 100, 100, 200, 170))).of_class("tuft")
    for name in ("tubule", "glomerulus"):
        assert tufts_by_parent(after(GLOMERULUS, *before, adding(box(name, 100, 30, 200, 130)))) == [(1, 80 * 60)]
    aside = on_all("glomerulus", editing.redrawn, drawn=box("glomerulus", 100, 100, 200, 148))
    assert tufts_by_parent(after(GLOMERULUS, *before, aside)) == [(1, 80 * 38)]


def test_a_verdict_reaches_a_tuft_that_has_lost_most_of_itself():
    assert tufts_by_parent(after(GLOMERULUS, SHRINKING, on_all("tuft", editing.accepted))) == [(1, 40 * 60)]
    assert not after(GLOMERULUS, SHRINKING, on_all("tuft", editing.rejected)).of_class("tuft")


def test_an_accepted_glomerulus_has_its_share_of_a_tuft_that_another_run_merges():
    merged = together(box("glomerulus", 100, 100, 200, 330), box("tuft", 110, 110, 190, 320)).assign(found=1.0)
    corrected = accept(NONE, GLOMERULUS.of_class("glomerulus")).applied_to(merged)
    assert tufts_by_parent(corrected) == [(1, 80 * 120), (2, 80 * 90)]


def test_a_glomerulus_comes_back_with_the_tuft_that_it_had():
    there_and_back = (
        on_all("glomerulus", editing.rejected),
        lambda scene, _: editing.restored(scene, GLOMERULUS.of_class("glomerulus")),
    )
    redrawn = on_all("tuft", editing.redrawn, drawn=square(120, 60, "tuft"))
    assert tufts_by_parent(after(GLOMERULUS, redrawn, *there_and_back)) == [(1, 60 * 60)]
    assert not after(GLOMERULUS, on_all("tuft", editing.rejected), *there_and_back).of_class("tuft")


def erasing(name, *sides):
    return lambda scene, _: editing.erased(scene, box(name, *sides))


def test_a_glomerulus_that_is_outlined_again_has_a_tuft_unless_that_was_removed_by_itself():
    def tufts(*steps):
        modelled = after(GLOMERULUS, *steps, complete=lambda _: square(112, 76, "tuft"))
        return sides(modelled.of_class("tuft"))

    checked, gone = on_all("tuft", editing.accepted), erasing("glomerulus", 0, 0, 300, 300)
    assert tufts(checked, gone, adding(square(100, 100))) == [76]
    assert tufts(erasing("tuft", 0, 0, 300, 300), gone, adding(square(102, 100))) == []


def test_a_tuft_ends_at_its_capsule_however_it_is_drawn():
    found, past = together(GLOMERULUS, box("glomerulus", 100, 205, 200, 300)), box("tuft", 110, 110, 190, 220)
    for step in (adding(past), on_all("tuft", editing.redrawn, drawn=past)):
        assert tufts_by_parent(after(found, step)) == [(1, 80 * 90)]
    with pytest.raises(nephrolens.InputError, match="outline the glomerulus first"):
        after(found, adding(square(300, 50, "tuft")))
    with pytest.raises(nephrolens.InputError, match="its own glomerulus"):
        after(found, adding(box("tuft", 110, 210, 190, 290)), lambda scene, _: editing.merged(scene, past))
    assert sides(after(square(10, 20, "tuft"), adding(square(300, 50, "tuft")))) == [20, 50]


def test_what_is_listed_comes_back_as_it_was_when_it_was_rejected():
    listed = together(square(10, 50), square(100, 50), square(200, 50))
    work = Work.open(Slide.from_arrays([pink(SHAPE)], 0.5), None).with_imported(listed)
    work = work.edited(editing.redrawn(work.scene(), first(work, "glomerulus"), square(10, 40)))
    work = work.edited(editing.reclassified(work.scene(), work.scene().labelled_as("glomerulus", 2), "cast"))
    rejection = editing.rejected(work.scene(), work.structures)
    for scene in (work.edited(rejection).scene(), work.scene([rejection]).flattened()):
        back = editing.restored(scene, scene.resolved(listed)[1]).new
        assert (sides(back.of_class("glomerulus")), sides(back.of_class("cast"))) == ([40, 50], [50])


def test_a_glomerulus_comes_back_with_its_marks():
    found = square(10, 50, sclerosed=0.0)
    marked = partial(editing.accepted, sclerosed=1.0, tag_crescent=1.0)
    back = after(found, marked, editing.rejected, lambda scene, _: editing.restored(scene, found))
    assert back.objects[["sclerosed", "tag_crescent"]].to_numpy().tolist() == [[1, 1]]


def test_drawings_that_are_added_together_share_no_pixel():
    drawn = after(GLOMERULUS, adding(box("tubule", 0, 0, 40, 40), box("tubule", 0, 30, 40, 70)))
    assert drawn.of_class("tubule").areas.tolist() == [40 * 30, 40 * 40]


def test_strokes_on_the_interstitium_add_up_also_over_what_was_rejected():
    work = Work.open(Slide.from_arrays([pink(SHAPE)], 0.5), None)
    work = work.with_imported(together(square(10, 50, "tubule"), square(100, 50, "tubule")))
    work, stroke, areas = work.measure(Settings(**QUICK), None), box("interstitium", 0, 0, 35, 70), []
    for edit in (
        lambda scene: editing.rejected(scene, scene.labelled_as("tubule", 1)),
        lambda scene: editing.painted(scene, stroke, 0),
        lambda scene: editing.erased(scene, square(10, 10, "interstitium")),
        lambda scene: editing.erased(scene, square(11, 10, "interstitium")),
    ):
        work = work.edited(edit(work.scene())).refreshed()
        areas.append(work.measured.interstitium.areas.sum())
    assert np.diff(areas).tolist() == [25 * 50, -10 * 10, -19]


def test_a_lone_tubule_among_glomeruli_does_not_make_the_rest_interstitium():
    work = Work.open(Slide.from_arrays([pink(SHAPE)], 0.5), None)
    work = work.with_imported(together(square(10, 50), square(100, 50))).measure(Settings(**QUICK), None)
    work = work.edited(editing.reclassified(work.scene(), first(work, "glomerulus"), "tubule")).refreshed()
    assert work.measured.table["class"].tolist() == ["glomerulus", "tubule"]


def test_a_glomerulus_added_by_hand_gets_its_tuft_and_counts_in_percent_sclerosed(tmp_path, monkeypatch):
    def parts_of(_slide, _settings, parents, _is_human):
        return Structures.concat([parents.assign(sclerosed=0.0), square(210, 40, "tuft")])

    monkeypatch.setattr(finders, "find", lambda *_: together(square(10, 60, sclerosed=1.0), square(20, 40, "tuft")))
    monkeypatch.setattr(finders, "parts_of", parts_of)
    nephrolens.run(write_slide(tmp_path / "a.tif", 0), out := tmp_path / "study", **QUICK)
    work = (before := work_on(out, "a")).corrected(add(before.corrections, square(200, 60))).refreshed(before)
    study = nephrolens.run(out)
    assert study.summary()["percent_sclerosed"].item() == 50
    assert study.table().query("`class` == 'tuft'")["parent"].tolist() == [1, 2]
    pd.testing.assert_frame_equal(study.table()[work.measured.table.columns], work.measured.table, check_dtype=False)
    assert len(work.corrected(reject(work.corrections, first(work, "tuft", 1))).by_class["tuft"]) == 1


def test_the_shipped_model_finds_the_tuft_of_a_drawn_glomerulus(slide, tissue):
    glomeruli, tufts = (tissue.structures.of_class(name) for name in ("glomerulus", "tuft"))
    others = Structures.concat([one.take(np.arange(1, len(one))) for one in (glomeruli, tufts)])
    work = Work.open(slide, None).with_found(others.assign(found=1.0), Finding())
    work = work.corrected(add(work.corrections, glomeruli.take(np.array([0]))))
    assert work.by_class["tuft"].areas[-1] == pytest.approx(tufts.areas[0], rel=0.35)


def test_a_first_call_of_sclerosis_is_a_share_of_all_glomeruli():
    found = together(*(square(100 * n, 50) for n in range(4)))
    marked = accept(NONE, found.take(np.array([0])).assign(sclerosed=1.0)).applied_to(found)
    assert marked.objects["sclerosed"].mean() == 0.25
    assert "sclerosed" not in add(NONE, square(400, 50)).applied_to(found).objects


def test_the_cortex_follows_its_glomeruli_until_it_is_corrected_itself():
    shape = (200, 1500)  # a needle core, at 10 µm per pixel
    image = np.full((*shape, 3), 240, np.uint8)
    image[65:135] = pink((70, 1500))
    slide, columns = Slide.from_arrays([image], 10.0), [30, 90, 140, 200, 260, 330, 560]
    glomeruli = Structures.from_labels(
        sum(n * disc(shape, (100, at), 8.5) for n, at in enumerate(columns, 1)), "glomerulus"
    )
    true, stray = glomeruli.take(np.arange(6)), glomeruli.take(np.array([6]))

    def found(objects):
        outlines = Structures.concat([objects, find_zones(slide, objects)]).assign(found=1.0)
        return Work.open(slide, None).with_found(outlines, Finding(classes=("glomerulus", "cortex")))

    def cortex(work):
        return work.by_class["cortex"].areas.sum()

    wide, narrow = found(glomeruli), found(true)
    assert cortex(wide) > 1.5 * cortex(narrow)
    assert cortex(wide.edited(editing.rejected(wide.scene(), stray))) == pytest.approx(cortex(narrow), rel=0.01)
    assert cortex(narrow.edited(editing.added(narrow.scene(), stray))) == pytest.approx(cortex(wide), rel=0.01)
    checked = wide.edited(editing.accepted(wide.scene(), wide.by_class["cortex"]))
    assert cortex(checked.edited(editing.rejected(checked.scene(), stray))) == cortex(wide)


def rename(folder, old, new):
    for suffix in (".tif", ".geojson"):
        (folder / old).with_suffix(suffix).rename((folder / new).with_suffix(suffix))


def rejected(sheet, out):
    return nephrolens.run(sheet, out).summary().set_index("slide")["rejected"].to_dict()


@pytest.mark.usefixtures("no_reports")
def test_corrections_and_notes_follow_a_slides_content_and_not_its_name(tmp_path, notices):
    study = nephrolens.run(sheet := small_sheet(tmp_path), out := tmp_path / "study", **QUICK)
    reject_a_tubule(out, "a")
    Notebook(study, study.table()).write(NOTE, [0], "odd")
    for old, new in ("ax", "ba", "xb"):
        rename(tmp_path, old, new)
    assert rejected(sheet, out) == {"a": 0, "b": 1}
    study = nephrolens.run(out)
    assert study.table()["slide"][Notebook(study, study.table()).entries()["row"]].tolist() == ["b"]

    rename(tmp_path, "b", "aside")
    write_slide(tmp_path / "b.tif", 2)
    assert rejected(sheet, out) == {"a": 0, "b": 0}
    assert any("b is now another file" in notice for notice in notices)
    study = nephrolens.run(out)
    assert Notebook(study, study.table()).entries()["row"].tolist() == [-1]
    assert rejected(write_sheet(tmp_path, ["b", "aside"]), out) == {"b": 0, "aside": 1}


def test_a_copy_of_a_slide_has_its_own_corrections(tmp_path):
    nephrolens.run(small_sheet(tmp_path, "b"), out := tmp_path / "study", **QUICK)
    reject_a_tubule(out, "b")
    write_slide(tmp_path / "a.tif", 0)
    assert rejected(write_sheet(tmp_path, "ab"), out) == {"a": 0, "b": 1}
    assert "each copy counts: a = b." in (out / "report.html").read_text()


def test_work_outside_a_study_follows_the_content_too(tmp_path):
    def opened(path):
        return Work.open(open_slide(path), SlideFolder.outside_a_study(path))

    opened(path := write_slide(tmp_path / "a.tif", 0)).with_imported(small_tissue(0).structures)
    assert opened(shutil.move(path, tmp_path / "b.tif")).structures
    assert not opened(write_slide(path, 1)).structures


def test_a_slide_that_was_replaced_is_not_shown_with_the_old_ones_outlines(tmp_path):
    nephrolens.run(small_sheet(tmp_path, "a"), tmp_path / "study", **QUICK)
    write_slide(tmp_path / "a.tif", 1)
    with pytest.raises(nephrolens.InputError, match="no longer the file"):
        work_on(tmp_path / "study", "a")
