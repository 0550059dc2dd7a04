"""The stages: what each change redoes, and what is and isn't measured."""

import inspect
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import typer.main
from helpers import pink
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from studies import QUICK, SIZE, first, reject_a_tubule, small_sheet, small_tissue, stages_done, work_on, write_sheet

import nephrolens
from nephrolens import InputError, Settings
from nephrolens._utils import memory
from nephrolens._utils.progress import notify
from nephrolens.cli import app
from nephrolens.cohort.work import Work
from nephrolens.core.regions import settled, without_excluded
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.io import identity
from nephrolens.io.outlines import write_structures
from nephrolens.io.stored import read_stored
from nephrolens.pipeline.inputs import Inputs
from nephrolens.pipeline.nuclei import read_nuclei
from nephrolens.pipeline.pipeline import Pipeline
from nephrolens.pipeline.stages import MEASURE
from nephrolens.pipeline.store import Store
from nephrolens.pipeline.summary import summarise
from nephrolens.segmentation import finders
from nephrolens.segmentation.interstitium import with_interstitium
from nephrolens.segmentation.learned.model import shipped_path
from nephrolens.segmentation.methods import learned
from nephrolens.settings import DECLARED, Finding, Importing

SHAPE = SIZE, SIZE
FUNCTIONS = [name for name in nephrolens.__all__ if name.islower() and name != "reporting"]


def box(name, *sides):
    return Structures.from_box(Box(*sides), name, SHAPE)


def measure(*more, **how):
    tissue = small_tissue(0)
    return nephrolens.measure(tissue.image, Structures.concat([tissue.structures, *more]), mpp=0.5, **QUICK | how)


@pytest.fixture
def seeing(monkeypatch):
    """A network that sees the true structures, and cortex in the upper half."""
    truth = Structures.concat([small_tissue(0).structures, box("cortex", 0, 0, SIZE // 2, SIZE)])
    monkeypatch.setattr(learned, "find", lambda *_: truth.take(~truth.is_class("interstitium")))


@pytest.fixture
def zoned(monkeypatch):
    """A finder that sees the true structures, cortex in the upper half and medulla in the lower, and has a caveat."""
    asked = []

    def find(slide, settings, area=None, given=None, in_study=False):
        asked.append(settings.classes)
        notify(f"The tubules of {slide.name} are uncertain.")
        zones = [box("cortex", 0, 0, SIZE // 2, SIZE), box("medulla", SIZE // 2, 0, SIZE, SIZE)]
        found = Structures.concat([small_tissue(0).structures, *zones])
        found = found if "all" in settings.classes else found.of_class(*settings.classes or ["glomerulus"])
        return found.take(~found.is_class(*given.classes)) if given else found

    monkeypatch.setattr(finders, "find", find)
    return asked


@pytest.mark.usefixtures("no_reports")
def test_a_change_redoes_exactly_what_depends_on_it(tmp_path):
    sheet, out = small_sheet(tmp_path), tmp_path / "study"

    def redone(**how):
        with stages_done() as done:
            nephrolens.run(sheet, out, **how)
        return {name: {stage for slide, stage in done if slide == name} for name, _ in done if name}

    every = {"opened", "found", "artefacts", "calibration", "counted", "table"}
    assert redone(stain="pas", features="nuclei", nuclei="watershed") == {"a": every, "b": every}
    assert redone() == {}
    assert redone(features="nuclei,morphology") == {"a": {"table"}, "b": {"table"}}
    reject_a_tubule(out, "a")
    assert redone() == {"a": {"table"}}
    write_structures(tmp_path / "b.geojson", small_tissue(1).structures.of_class("tubule"), None)
    assert redone() == {"b": {"found", "table"}}
    for suffix in (".tif", ".geojson"):
        (tmp_path / "a").with_suffix(suffix).rename((tmp_path / "c").with_suffix(suffix))
    write_sheet(tmp_path, "cb", age=[3, 4])
    assert redone() == {}
    assert set(nephrolens.run(out).table()["slide"]) == {"b", "c"}


OTHER_VALUES = {
    "stain": "he",
    "stain_vectors": "macenko",
    "colors": "fit",
    "class_map": "tubule=cast",
    "class_name": "cast",
    "instances": True,
    "outline_scale": 0.5,
    "method": "gabor",
    "species": "rat",
    "classes": "tuft",
    "cropped": True,
    "skip_checks": True,
    "features": "color",
    "nuclei": "watershed",
    "bin_width": 10,
    "measure_at": 1,
    "region": "left",
    "normalise": True,
    "white": "230,230,230",
    "threshold": 0.3,
    "keep_artefacts": True,
}


@pytest.mark.parametrize("name", DECLARED)
def test_no_setting_is_missing_from_the_keys(name, tmp_path, monkeypatch):
    monkeypatch.setattr(finders, "identity", lambda finding: finding.model and identity.content_of(tmp_path / "file"))
    small_sheet(tmp_path, "a")
    inputs = Inputs(
        tmp_path / "a.tif", name="a", content="a", structures=tmp_path / "a.geojson", usual_classes=("all",)
    )
    keys = set()
    for content in ("", "one", "another")[: 2 if name in OTHER_VALUES else 3]:
        (tmp_path / "file").write_text(content)
        change = {name: OTHER_VALUES.get(name, tmp_path / "file")} if content else {}
        keys.add(Pipeline(inputs, Settings(classes="glomerulus").changed(**change), Store(tmp_path / "a")).key(MEASURE))
    assert len(keys) == (2 if name in OTHER_VALUES else 3)


def test_a_large_file_is_known_by_every_byte_and_read_once(tmp_path, monkeypatch):
    with (path := tmp_path / "a.svs").open("wb") as file:
        file.truncate(2**26 + 2**20)
    before = identity.content_of(path)
    assert identity.content_of(shutil.copy(path, tmp_path / "b.svs")) == before
    with path.open("r+b") as file:
        file.seek(2**25)
        file.write(b"x")
    assert (after := identity.content_of(path)) != before
    monkeypatch.setattr(identity, "_hashed", None)
    assert identity.content_of(path) == after


def test_a_slide_of_many_files_is_known_by_all_of_them(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a.mrxs").write_text("index")
    seen = {identity.content_of(tmp_path / "a.mrxs#2")}
    for content in ("one", "another"):
        (tmp_path / "a" / "Data0001.dat").write_text(content)
        seen.add(identity.content_of(tmp_path / "a.mrxs"))
    assert len(seen) == 3


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_shows_its_keywords_and_takes_its_commands_options(name):
    parameters = inspect.signature(getattr(nephrolens, name)).parameters
    assert not [one for one in parameters.values() if one.kind == one.VAR_KEYWORD]
    command = typer.main.get_command(app)
    for word in name.split("_"):
        command = command.commands[word]
    assert {one.name for one in command.params} & set(DECLARED) <= set(parameters)


def test_measure_takes_only_the_classes_named():
    whole = measure()
    expected = whole[whole["class"].isin(["tuft", "interstitium"])].reset_index(drop=True)
    pd.testing.assert_frame_equal(measure(classes="Tufts, interstitium"), expected)
    with pytest.raises(InputError, match="no outlines of 'cast'"):
        measure(classes=["cast"])


@pytest.mark.parametrize("name", ["training", "Training", "Region*"])
def test_a_region_for_another_purpose_is_no_object_and_names_none(name):
    cortex = box("cortex", 0, 0, 300, SIZE)
    pd.testing.assert_frame_equal(measure(cortex, box(name, 0, 0, 200, 200)), measure(cortex))


@pytest.mark.parametrize("name", ["exclude", "Ignore*"])
def test_no_excluded_pixel_is_measured(name):
    tissue, pen = small_tissue(0), box(name, 130, 0, 170, SIZE)
    marked = tissue.image.copy()
    marked[135:165] = 60, 200, 60
    how = {"mpp": 0.5, "stain": "pas", "features": "morphology,radiomics"}
    clean, inked = (nephrolens.measure(one, tissue.structures, regions=pen, **how) for one in (tissue.image, marked))
    solid = "`class` != 'interstitium'"
    pd.testing.assert_frame_equal(clean.query(solid), inked.query(solid))
    assert clean.query("`class` not in ['tuft', 'lumen']")["morphology_area"].sum() <= (SIZE - 40) * SIZE / 4
    both = measure().merge(measure(pen), on=["class", "label"]).query(solid)
    is_cut = both["morphology_area_y"] < both["morphology_area_x"]
    assert is_cut.any()
    assert both["touches_border_y"].tolist() == (both["touches_border_x"] | is_cut).tolist()


@given(arrays(np.int32, (7, 9), elements=st.integers(0, 3)), arrays(np.int32, (2, 7, 9), elements=st.integers(0, 1)))
def test_taking_pixels_from_objects(labels, masks):
    others = Structures.concat([Structures.from_labels(mask, "other") for mask in masks])
    left = Structures.from_labels(labels, "a").without(others)
    np.testing.assert_array_equal(left, labels * ~masks.any(axis=0))
    assert left.areas.all()


def test_medulla_within_a_cortex_outline_is_not_cortex(tmp_path):
    sheet = small_sheet(tmp_path, "a", regions=["regions.geojson"])
    regions = Structures.concat([box("cortex", 0, 0, *SHAPE), box("medulla", 240, 0, SIZE, 240)])
    write_structures(tmp_path / "regions.geojson", regions, None)
    study = nephrolens.run(sheet, tmp_path / "study", region="cortex", **QUICK)
    (summary,) = study.summary().to_dict("records")
    assert summary["cortex_mm2"] == pytest.approx(0.75 * (SIZE / 2000) ** 2)
    assert study.table().query("centroid_y_um > 120 and centroid_x_um < 120").empty
    is_cortex = np.ones(SHAPE, bool)
    is_cortex[240:, :240] = False
    true_share = (small_tissue(0).labels["tubule"][is_cortex] > 0).mean()
    assert summary["tubule_share_of_cortex"] == pytest.approx(true_share, abs=0.02)
    assert sum(value for name, value in summary.items() if "share" in name) == pytest.approx(1, abs=0.02)


@pytest.mark.usefixtures("no_reports")
def test_run_finds_everything_and_segment_glomeruli_and_what_is_brought_wins(tmp_path, zoned):
    sheet, out = small_sheet(tmp_path, "a"), tmp_path / "study"
    assert nephrolens.segment(tmp_path / "a.tif").classes == ["glomerulus"]
    assert {"tubule", "tuft"} < set(nephrolens.run(tmp_path / "a.tif", tmp_path / "bare", **QUICK).table()["class"])
    write_structures(tmp_path / "a.geojson", box("glomerulus", 0, 0, 20, 20), None)
    assert nephrolens.run(sheet, out, **QUICK).table()["class"].tolist() == ["glomerulus"]
    assert zoned == [(), ("all",)]
    table = nephrolens.run(sheet, out, classes="all").table()
    assert table.query("`class` == 'glomerulus'")["morphology_area"].tolist() == [100]
    assert "tubule" in table["class"].array


def test_found_zones_are_regions_that_a_drawing_replaces(tmp_path, zoned):
    small_sheet(tmp_path, "a")
    table = nephrolens.run(tmp_path / "a.tif", out := tmp_path / "study", **QUICK).table()
    assert (table["region"] == "cortex").tolist() == (table["centroid_y_um"] < 119.75).tolist()
    assert not {"cortex", "medulla"} & set(table["class"])
    work = work_on(out, "a")
    assert work.by_class["cortex"].areas.sum() == SIZE**2 / 2
    work = work.with_regions(box("cortex", 0, 0, SIZE, 120))
    assert "cortex" not in work.by_class
    study = nephrolens.run(out, region="cortex")
    assert study.table()["centroid_x_um"].max() < 60 < 120 < study.table()["centroid_y_um"].max()
    assert study.summary()["cortex_mm2"].item() == pytest.approx(SIZE * 120 / 4e6)
    assert nephrolens.segment(tmp_path / "a.tif", classes="tubule", region="medulla").centroids[:, 0].min() > 239


def test_what_a_stage_said_is_said_again_and_stands_in_the_report(tmp_path, zoned, notices):
    small_sheet(tmp_path, "a")
    nephrolens.run(tmp_path / "a.tif", out := tmp_path / "study", **QUICK)
    for how in ({}, {"features": "color"}):
        notices.clear()
        nephrolens.run(out, **how)
        assert "The tubules of a are uncertain." in notices
        assert "The tubules of a are uncertain." in (out / "report.html").read_text("utf-8")
    assert len(zoned) == 1


def test_a_slide_that_is_refused_as_nonsense_fails_alone(tmp_path, monkeypatch):
    def find(slide, *_):
        if slide.mpp > 1:
            raise InputError("Its glomeruli are too large: check the pixel size.")
        return small_tissue(0).structures

    monkeypatch.setattr(finders, "find", find)
    small_sheet(tmp_path)
    sheet = pd.DataFrame({"slide": [tmp_path / "a.tif", tmp_path / "b.tif"], "mpp": [0.5, 5]})
    with pytest.raises(InputError, match=r"1 of 2 slides failed; any others are done.\n  b: Its glomeruli are too"):
        nephrolens.run(sheet, tmp_path / "study", **QUICK)
    assert work_on(tmp_path / "study", "a").study.mpp == 0.5


def test_segmenting_in_the_window_keeps_what_was_imported(zoned):
    work = Work.open(Slide.from_arrays([pink(SHAPE)], 0.5), None).with_imported(box("glomerulus", 0, 0, 20, 20))
    for _ in range(2):
        work = work.with_found(work.find(Finding()), Finding())
    assert first(work, "glomerulus").areas.tolist() == work.by_class["glomerulus"].areas.tolist() == [400]
    assert len(work.by_class["tubule"]) == len(small_tissue(0).structures.of_class("tubule"))
    narrower = replace(Finding(), classes=("tuft",))
    assert "tubule" in work.with_found(work.find(narrower), narrower).by_class


def test_memory_is_released_only_after_a_large_slide(monkeypatch):
    collections = []
    monkeypatch.setattr(memory.gc, "collect", lambda: collections.append(1))
    for pixels in (10**6, memory.LARGE_SLIDE_PIXELS):
        memory.release_after(pixels)
    assert len(collections) == 1


def test_a_drawn_cortex_keeps_the_artefacts_that_were_found_in_it():
    found = Structures.concat([box("artefact", 10, 10, 20, 20), box("medulla", 40, 0, 60, 50)]).assign(found=1.0)
    regions = settled(Structures.concat([found, box("cortex", 0, 0, 50, 50).assign(found=0.0)]))
    sizes = dict(zip(regions.objects["class"], regions.areas, strict=True))
    assert sizes == {"cortex": 2500, "artefact": 100, "medulla": 500}


def test_a_glomerulus_whose_corner_is_excluded_stays_cut_in_every_count():
    image, glomerulus, corner = small_tissue(0).image, box("glomerulus", 50, 50, 150, 150), box("exclude", 0, 0, 99, 99)
    table = nephrolens.quantify(image, mpp=0.5, stain="pas", structures=glomerulus, regions=corner)
    assert table.set_index("region").loc["glomerulus", "glomeruli"] == 0
    summary = summarise(Slide.from_arrays([image], 0.5), without_excluded(glomerulus, corner), corner)
    assert summary["glomeruli_per_mm2_tissue"] * summary["tissue_mm2"] == pytest.approx(0.5)


@pytest.mark.parametrize(("region", "regions"), [("cortex", None), ("middle", box("middle", 110, 110, 290, 290))])
def test_tubules_that_reach_into_a_region_are_not_its_interstitium(seeing, region, regions):
    tissue, how = small_tissue(0), {"classes": "all", "region": region, "regions": regions, "keep_artefacts": True}
    interstitium = np.asarray(nephrolens.segment(tissue.image, mpp=0.5, **how).of_class("interstitium")) > 0
    assert interstitium.any()
    assert not tissue.labels["tubule"][interstitium].any()


def test_what_was_not_searched_is_neither_interstitium_nor_cortex(seeing, tmp_path):
    def interstitium(work):
        write_structures(path := tmp_path / "outlines.parquet", work.structures, None)
        return np.asarray(with_interstitium(work.slide, read_stored(path)).of_class("interstitium")) > 0

    def searched(work, area, classes="all"):
        finding = Finding(classes=(classes,), keep_artefacts=True)
        return work.with_found(work.find(finding, area), finding, area)

    bare = Work.open(Slide.from_arrays([small_tissue(0).image], 0.5), None)
    left, right = box("view", 0, 0, SIZE, SIZE // 2), box("view", 0, SIZE // 2, SIZE, SIZE)
    whole, half = interstitium(searched(bare, None)), searched(bare, left)
    assert (interstitium(half) <= whole & (np.asarray(left) > 0)).all()
    assert interstitium(half).sum() == pytest.approx(whole[:, : SIZE // 2].sum(), rel=0.02)
    for rest in (searched(half, right), searched(half, None), searched(bare, None, "tubule")):
        assert np.array_equal(interstitium(rest), whole)
    middle = box("view", 60, 60, 400, 400)
    cortices = [
        one.regions.areas.sum() for one in (half, searched(half, right), searched(searched(bare, None), middle))
    ]
    assert cortices == [SIZE**2 / 4, SIZE**2 / 2, SIZE**2 / 2]


def test_quantify_finds_the_cortex_that_it_is_to_keep_to(zoned):
    table = nephrolens.quantify(small_tissue(0).image, mpp=0.5, stain="pas", region="cortex").set_index("region")
    assert table.loc["tissue", "area_mm2"] == pytest.approx(SIZE**2 / 2 * 0.5**2 / 1e6, rel=0.05)


def test_given_nuclei_are_not_lost_at_a_coarse_pixel_size():
    tissue, columns = small_tissue(0), ["nuclei_count", "nuclei_neighbors_mean"]
    whole, how = box("tubule", 0, 0, *SHAPE), {"mpp": 0.5, "nuclei": tissue.nuclei, "features": "nuclei"}
    fine, coarse = (nephrolens.measure(tissue.image, whole, measure_at=size, **how)[columns] for size in (None, 4))
    pd.testing.assert_frame_equal(coarse, fine)


@pytest.mark.parametrize("names", [("structure", "Podocyte"), ("Negative", "Positive")])
def test_given_nuclei_count_whatever_their_class(names):
    nuclei = [box(name, 20, x, 30, x + 10) for name, x in zip(names, (20, 60), strict=True)]
    others = [box("cortex", 0, 0, 99, 99), box("tuft", 40, 40, 50, 50)]
    others += [box("cell", 18, 18, 32, 32), box("cast", 50, 0, 99, 99)] if "structure" in names else []
    read = read_nuclei(Structures.concat(nuclei + others), Slide.blank(SHAPE, "a"), Importing())
    assert (read.classes, read.labels.tolist(), read.boxes[:, 1].tolist()) == (["nucleus"], [1, 2], [20, 60])
    with pytest.raises(InputError, match="outlines of cortex, tuft"):
        read_nuclei(Structures.concat(others[:2]), Slide.blank(SHAPE, "a"), Importing())


def test_the_description_of_a_model_for_nuclei_is_in_the_key(tmp_path):
    small_sheet(tmp_path, "a")
    (model := tmp_path / "theirs.onnx").write_text("weights")
    inputs, keys = Inputs(tmp_path / "a.tif", name="a", content="a", structures=tmp_path / "a.geojson"), set()
    for description in ('{"mpp": 0.5}', '{"mpp": 0.25}'):
        model.with_suffix(".json").write_text(description)
        keys.add(Pipeline(inputs, Settings(nuclei=model), Store(tmp_path / "a")).key(MEASURE))
    assert len(keys) == 2


def test_quantify_leaves_out_artefacts_beside_a_model_of_ones_own(monkeypatch, zoned):
    monkeypatch.setattr(
        "nephrolens.pipeline.outliner.find_artefacts", lambda *_: box("artefact", 0, 0, SIZE // 4, SIZE)
    )
    how = {"mpp": 0.5, "stain": "pas", "model": shipped_path("kidney"), "classes": "glomerulus"}
    shares = [
        nephrolens.quantify(small_tissue(0).image, keep_artefacts=keeps, **how)["artefact_share"][0]
        for keeps in (False, True)
    ]
    assert shares == pytest.approx([0.25, 0], abs=0.02)


def test_the_table_of_nuclei_names_regions_and_is_as_evenly_lit_as_any(tmp_path, notices):
    falloff = np.exp(-0.25 * ((np.indices(SHAPE) / SIZE * 2 - 1) ** 2).sum(axis=0))
    image, how = (small_tissue(0).image * falloff[..., None]).astype(np.uint8), {"mpp": 0.5, "stain": "pas"}
    nephrolens.nuclei(image, method="watershed", table=tmp_path / "a.csv", regions=box("cortex", 0, 0, *SHAPE), **how)
    table, whole = pd.read_csv(tmp_path / "a.csv"), box("tubule", 0, 0, *SHAPE)
    assert set(table["region"]) == {"cortex"}
    row = nephrolens.measure(image, whole, nuclei="watershed", features="nuclear_morphometry,color", **how).iloc[0]
    assert any("evened out" in notice for notice in notices)
    assert table["nucleus_brightness"].mean() == pytest.approx(row["nuclear_brightness_mean"], rel=0.002)
