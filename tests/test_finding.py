import json
from dataclasses import replace

import numpy as np
import onnx
import pandas as pd
import pytest
from helpers import disc, pink
from scipy import ndimage
from studies import add, reject

import nephrolens
from nephrolens import InputError
from nephrolens.analysis.agreement import icc
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box, grid
from nephrolens.datasets.synthetic import generate
from nephrolens.features.readouts.evidence import areas_in
from nephrolens.pipeline.corrections import Corrections
from nephrolens.pipeline.summary import in_words, summarise
from nephrolens.segmentation.blocks import Labelled, find_in_blocks
from nephrolens.segmentation.gabor import Finder
from nephrolens.segmentation.learned.inference import label_outputs
from nephrolens.segmentation.learned.model import shipped, shipped_path
from nephrolens.segmentation.methods import learned
from nephrolens.segmentation.tissue import find_tissue
from nephrolens.settings import Finding

GLASS = np.random.default_rng(0).normal(238, 1.5, (600, 600, 3)).astype(np.uint8)


def scores(found, truth):
    return nephrolens.evaluate(found, truth).iloc[0]


def test_the_generator_repeats_itself(tissue):
    assert np.array_equal(generate(1, 768, 0.1).image, tissue.image)


@pytest.mark.parametrize("gamma", [0.35, 1, 2.5])
@pytest.mark.parametrize("vignette", [0, 0.5])
def test_tissue_on_pale_dark_and_vignetted_glass(tissue, gamma, vignette):
    inside = disc((600, 600), (300, 280), 220)
    image = np.where(inside[..., None], 238 * (tissue.image[:600, :600] / 240) ** gamma, GLASS)
    light = 1 - vignette * (np.hypot(*(np.indices((600, 600)) - 300)) / 424) ** 2
    found = find_tissue(Slide.from_arrays([(image * light[..., None]).clip(0, 255).astype(np.uint8)], 1.0))
    assert scores(found, inside.astype(int))["dice"] > 0.95


def test_weakly_stained_tissue_is_told_from_noisy_glass(tissue):
    inside, rng = disc((600, 600), (300, 280), 220), np.random.default_rng(0)
    faint = np.where(inside, 240 * (tissue.image[:600, :600, 1] / 240) ** 0.16, 240) + rng.normal(0, 3, inside.shape)
    found = find_tissue(Slide.from_arrays([np.dstack([faint] * 3).clip(0, 255).astype(np.uint8)], 1.0))
    assert scores(found, inside.astype(int))["dice"] > 0.93
    assert not find_tissue(Slide.from_arrays([np.dstack([rng.normal(100, 4, (300, 300))] * 3).astype(np.uint8)], 2.0))


@pytest.mark.parametrize(("lamp", "noise"), [(1, 12), (0.65, 8)])
def test_very_noisy_glass_is_no_tissue(tissue, lamp, noise):
    image = np.full((400, 400, 3), 238.0)
    image[:192, :192] = tissue.image[::4, ::4]
    image = (lamp * image + np.random.default_rng(0).normal(0, noise, image.shape)).clip(0, 255).astype(np.uint8)
    assert find_tissue(Slide.from_arrays([image], 2.0)).areas.sum() == pytest.approx(192**2, rel=0.05)


def test_a_band_of_pink_glass_amid_what_was_not_scanned_is_no_tissue(tissue):
    scanned = np.pad(tissue.image[:300, :300], ((60, 60), (60, 60), (0, 0)), constant_values=240) * [1, 0.9, 1]
    image = np.pad(scanned.astype(np.uint8), ((300, 300), (300, 300), (0, 0)), constant_values=255)
    assert find_tissue(Slide.from_arrays([image], 2.0)).areas.sum() == pytest.approx(300**2, rel=0.05)


def test_one_channel_from_0_to_1_has_tissue(tissue):
    gray = np.pad(tissue.image[:300, :300, 1], 100, constant_values=240) / 255
    assert find_tissue(Slide.from_arrays([gray], 1.0)).areas.sum() == pytest.approx(300**2, rel=0.08)


@pytest.mark.parametrize("method", ["learned", "gabor"])
def test_blank_glass_gives_nothing_and_says_so(method, notices):
    assert not nephrolens.segment(GLASS, mpp=1, method=method, species="mouse")
    assert "blank glass" in notices[-1]


@pytest.mark.parametrize("method", ["learned", "gabor"])
def test_glomeruli_are_found(tissue, method, notices):
    found = nephrolens.segment(tissue.image, mpp=0.5, method=method, species="mouse")
    result = scores(found, tissue.labels["glomerulus"])
    assert result["f1"] > 0.7
    assert found.objects["confidence"].between(0, 1).all()
    assert "per mm² of tissue" in notices[-1]


def test_a_tuft_lies_in_its_glomerulus(tissue):
    found = nephrolens.segment(tissue.image, mpp=0.5, classes="glomerulus,tuft", species="human")
    glomeruli, tufts = np.asarray(found)
    assert tufts.any()
    assert np.array_equal(glomeruli[tufts > 0], tufts[tufts > 0])
    assert found.of_class("glomerulus").objects["sclerosed"].tolist() == [0] * len(found.of_class("glomerulus"))


def test_a_click_outlines_one_glomerulus(slide, tissue):
    truth = tissue.structures.of_class("glomerulus")
    assert scores(Finder(slide, "mouse").outline_at(truth.centroids + 5), truth)["dice"] > 0.85


@pytest.mark.parametrize("method", ["learned", "watershed"])
def test_nuclei_and_their_parents(tissue, method, tmp_path):
    how = {"mpp": 0.5, "stain": "pas", "method": method}
    found = nephrolens.nuclei(tissue.image, structures=tissue.labels, table=tmp_path / "a.csv", **how)
    assert scores(found, tissue.nuclei)["f1"] > 0.8
    table = pd.read_csv(tmp_path / "a.csv")
    assert table["nucleus_area"].tolist() == (found.areas / 4).tolist()
    assert {"tubule", "tuft"} <= set(table["parent_class"])
    with pytest.raises(InputError, match=r"1\.1 or finer"):
        nephrolens.nuclei(tissue.image, **how | {"mpp": 2})


@pytest.mark.parametrize(("neck", "count"), [(0.9, 1), (0.7, 2)])
def test_touching_nuclei_part_where_their_cores_dip(neck, count):
    chance = np.full((2, 9, 21), 0.95, np.float32)
    chance[1, :, 10] = neck
    found = label_outputs(np.log(chance / (1 - chance)), shipped("nuclei").description, ["nucleus"])
    assert found["nucleus"].labels.max() == count


@pytest.mark.parametrize("size", [37, 64, 200])
def test_seams_neither_cut_nor_double_objects(tissue, size):
    labels = ndimage.label(tissue.labels["tubule"][:300, :300])[0]

    def label_window(window):
        return {"tubule": Labelled(np.pad(labels, 4)[window.moved(4, 4).slices])}

    found = Structures.concat(list(find_in_blocks(labels.shape, grid(labels.shape, size), 4, label_window, "")))
    assert sorted(found.areas) == sorted(np.bincount(labels.ravel())[1:])


def test_a_density_names_its_denominator(slide, tissue):
    cortex = Structures.from_box(Box(0, 0, 768, 384), "cortex", slide.shape)
    summary = summarise(slide, tissue.structures, cortex)
    glomeruli = tissue.structures.of_class("glomerulus")
    assert summary["cortex_mm2"] == pytest.approx(0.384 * 0.192, rel=0.02)
    assert summary["glomeruli_per_mm2_cortex"] * summary["cortex_mm2"] == np.sum(glomeruli.centroids[:, 1] < 384)
    beyond = summarise(slide, tissue.structures, cortex, [cortex.outside("area")])
    assert "per mm² of tissue" in in_words(glomeruli, beyond)
    assert "cortex" not in in_words(glomeruli, beyond)


def own_model(path, outputs):
    """A network whose one output is high where the image is dark."""
    helper, weights = onnx.helper, onnx.numpy_helper.from_array(np.full((1, 3, 1, 1), -5, np.float32), "w")
    ends = [[helper.make_tensor_value_info(name, 1, [1, n, "h", "w"])] for name, n in (("x", 3), ("y", 1))]
    graph = helper.make_graph([helper.make_node("Conv", ["x", "w"], ["y"])], "dark", *ends, [weights])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), path)
    path.with_suffix(".json").write_text(json.dumps({"mpp": 1, "outputs": outputs}))
    return path


def test_a_labs_tuft_ends_at_its_capsule_and_one_without_any_stays(tmp_path):
    image, capsule = pink((100, 200)), disc((100, 200), (50, 50), 30)
    inner, alone = (disc((100, 200), (50, col), 25) for col in (60, 150))
    image[inner | alone] = 50
    settings = Finding(model=str(own_model(tmp_path / "a.onnx", ["tuft"])), classes=("tuft",))
    found = learned.find(
        Slide.from_arrays([image], 1.0), settings, ["tuft"], None, Structures.from_labels(capsule * 1, "glomerulus")
    )
    assert np.array_equal(np.asarray(found) > 0, inner & capsule | alone)


def test_a_labs_own_model(tmp_path):
    image, spot = pink((100, 100)), disc((100, 100), (40, 60), 15)
    image[spot] = 50
    found = nephrolens.segment(image, mpp=1, model=own_model(tmp_path / "a.onnx", ["cast"]))
    assert found.classes == ["cast"]
    assert np.array_equal(found, spot)
    how = {"mpp": 1, "features": "nuclei", "nuclei": own_model(tmp_path / "b.onnx", ["nucleus"])}
    assert nephrolens.measure(image, np.ones((100, 100), int), **how)["nuclei_count"].tolist() == [1]


def test_damaged_and_mismatched_models(tmp_path):
    (tmp_path / "cut.onnx").write_bytes(shipped_path("kidney").read_bytes()[:9000])
    for how, cause in [
        ({"model": tmp_path / "cut.onnx"}, "can't be read as an ONNX model"),
        ({"model": own_model(tmp_path / "a.onnx", ["cast", "cyst"])}, "lists 2 outputs"),
        ({"classes": "vein"}, "nephrolens train"),
    ]:
        with pytest.raises(InputError, match=cause):
            nephrolens.segment(pink((64, 64)), mpp=1, **how)


def test_corrections_apply_to_a_different_run(tissue):
    first = tissue.structures.of_class("glomerulus", "tuft")
    drawn = Structures.from_box(Box(0, 0, 9, 9), "glomerulus", first.shape).assign(label=0)
    corrections = add(reject(Corrections.none(first.shape), first.take(np.array([0]))), drawn)
    again = first.transformed(1, 2, first.shape).take(np.arange(len(first))[::-1]).numbered()
    corrected = corrections.applied_to(again)
    assert (corrected.locate(first.centroids[:3]) >= 0).tolist() == [False, True, True]
    assert len(corrected) == len(first) - 2 + 1
    assert not corrected.objects.duplicated(["class", "label"]).any()


def test_scores_of_known_overlaps(tmp_path):
    truth, found = np.zeros((2, 20, 50), int)
    truth[:10, :10], truth[:10, 20:30], found[2:10, :10], found[15:, 40:] = 1, 2, 5, 6
    row = nephrolens.evaluate(found, truth, out=tmp_path).iloc[0]
    expected = {"dice": 160 / 330, "iou": 80 / 250, "sensitivity": 0.4, "specificity": 750 / 800, "f1": 0.5}
    assert row[[*expected, "panoptic_quality"]].tolist() == pytest.approx([*expected.values(), 0.4])
    assert {path.name for path in tmp_path.glob("[!.]*")} == {"scores.csv", "bland_altman.svg", "bland_altman.png"}


def test_icc_of_shrout_and_fleiss_example():
    ratings = np.array([[9, 2, 5, 8], [6, 1, 3, 2], [8, 4, 6, 8], [7, 1, 2, 6], [10, 5, 6, 9], [6, 2, 4, 7]])
    assert icc(ratings) == pytest.approx(0.29, abs=0.005)


def test_tissue_is_the_same_in_one_piece_and_in_chunks(tissue, monkeypatch):
    slide = Slide.from_arrays(
        [np.where(disc((600, 600), (300, 280), 220)[..., None], tissue.image[:600, :600], GLASS)], 4.0
    )
    in_one_piece = find_tissue(slide)
    monkeypatch.setattr("nephrolens.segmentation.tissue.SMALL_PIXELS", 0)
    assert np.array_equal(find_tissue(replace(slide)).runs, in_one_piece.runs)


def test_nuclei_are_the_same_when_only_the_glomeruli_are_searched():
    tissue = generate(2, 1280)
    glomeruli, how = {"glomerulus": tissue.labels["glomerulus"]}, {"mpp": 0.5, "features": "nuclei"}
    everywhere = nephrolens.nuclei(tissue.image, mpp=0.5)
    expected = nephrolens.measure(tissue.image, glomeruli, nuclei=everywhere, **how)
    assert expected["nuclei_count"].sum() > 50
    pd.testing.assert_frame_equal(nephrolens.measure(tissue.image, glomeruli, **how), expected)


@pytest.mark.parametrize("suffix", [".geojson", ".parquet", ".tif", ".xml"])
def test_nuclei_of_a_region_leave_no_zeros_beside_it(tissue, tmp_path, suffix):
    image, halves = tissue.image[:192, :384], np.int32(1 + (np.indices((192, 384))[1] >= 192))
    given = {"mpp": tissue.mpp, "stain": "pas", "features": "nuclei", "instances": True}
    file = tmp_path / f"left{suffix}"
    left = nephrolens.nuclei(image, out=file, mpp=tissue.mpp, regions={"left": np.int32(halves == 1)}, region="left")
    counts = nephrolens.measure(image, halves, nuclei=file, **given)["nuclei_count"]
    assert counts[0] == len(left) and counts.min() > 5
    assert counts.tolist() == pytest.approx(nephrolens.measure(image, halves, **given)["nuclei_count"].tolist(), abs=1)


def test_saved_tubules_keep_the_glomeruli_out_of_the_interstitium(tissue, tmp_path):
    def interstitium(outlines):
        table = nephrolens.measure(tissue.image, outlines, mpp=tissue.mpp, stain="pas", features="color")
        return areas_in(table)[table["class"] == "interstitium"].sum()

    found = nephrolens.segment(tissue.image, out=tmp_path / "a.geojson", mpp=tissue.mpp, classes="tubule")
    assert interstitium(tmp_path / "a.geojson") == interstitium(found) < interstitium(replace(found, unmapped=None))


def test_tubules_of_a_region_are_not_taken_for_its_nuclei(tissue):
    labels = np.pad(np.ones((40, 40), np.int32), 28)
    tubule = Structures.from_labels(labels, "tubule", labels.shape)
    given = replace(tubule, unmapped=tubule.outside("unsearched"))
    with pytest.raises(InputError, match="choose the file of nuclei"):
        nephrolens.measure(tissue.image[:96, :96], labels, mpp=0.5, stain="pas", features="nuclei", nuclei=given)
