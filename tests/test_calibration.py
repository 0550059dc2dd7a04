from dataclasses import replace

import cv2
import numpy as np
import pandas as pd
import pytest
from helpers import disc, write_tiff

import nephrolens
from nephrolens.core.slide import Slide
from nephrolens.datasets.restained import relit, restain
from nephrolens.datasets.synthetic import GLASS, PAS, generate
from nephrolens.io.outlines import write_structures
from nephrolens.reports.calibration import outliers
from nephrolens.segmentation.sampling import sample_of
from nephrolens.stains.calibrating import calibrated, degrees_between
from nephrolens.stains.model import StainModel

OTHERWISE = [{"strength": 0.8}, {"strength": 1.2}, {"lamp": 0.85}, {"lamp": 0.5}, {"lamp": (1, 0.94, 0.82)}]


@pytest.fixture(scope="module")
def field():
    return generate(8, 448, 0.1)


def tuft(image, field, features="color", **options):
    labels = {"tuft": field.labels["tuft"]}
    return nephrolens.measure(image, labels, mpp=0.5, stain="pas", features=features, **options).iloc[0]


def levels(image, stain):
    return calibrated(StainModel.preset(stain), sample_of(Slide.from_arrays([image], 0.5))).own


@pytest.mark.parametrize("how", OTHERWISE)
def test_colours_and_sub_compartments_hold_under_other_lamps_and_runs(field, how):
    before, after = (tuft(one, field, "color,histolens") for one in (field.image, relit(field.image, **how)))
    shares, areas = (before.filter(regex=one).index for one in ("^color.*fraction", "(lumen|pas|nuclei)_area_total$"))
    np.testing.assert_allclose(after[shares].astype(float), before[shares].astype(float), atol=0.015)
    whole = before["histolens_whole_area_total"]
    np.testing.assert_allclose(after[areas].astype(float), before[areas].astype(float), atol=0.04 * whole)


@pytest.mark.parametrize("amount", [0.9, 2.5])
def test_more_matrix_raises_the_index_however_dark_it_is(field, amount):
    inside, cols = field.labels["tuft"] > 0, np.indices(field.nuclei.shape)[1]
    image = field.image.copy()
    image[inside & (cols < np.percentile(cols[inside], 25))] = GLASS * np.exp(-amount * np.add(PAS[2], 0.1))
    rise = tuft(image, field)[-4:].astype(float) - tuft(field.image, field)[-4:].astype(float)
    assert rise["color_pas_dark_fraction"] > 0.12
    assert rise["color_hematoxylin_fraction"] < 0


def test_the_white_and_the_dyes_are_the_slides_own(field):
    looks = np.array([(0.2, 0.8, 0.5), (0.7, 0.9, 0.7), (0.7, 0.3, 0.3)])  # light green
    own = levels(relit(restain(field, "trichrome", 0.2, looks=looks).image, (0.9, 0.8, 0.7)), "trichrome")
    np.testing.assert_allclose(own.white, np.multiply((243, 241, 242), (0.9, 0.8, 0.7)), atol=2.5)
    assert max(degrees_between(np.array(own.vectors[k]), looks[2 * k]) for k in (0, 1)) < 4


@pytest.mark.parametrize("stain", ["pas", "sirius-red"])
def test_pink_glass_is_no_tissue(field, stain):
    image = field.image if stain == "pas" else restain(field, stain, 0.3).image
    image = np.hstack([image, np.full_like(image, GLASS if stain == "pas" else (243, 241, 242))])
    before, after = (
        nephrolens.quantify(one, mpp=0.5, stain=stain).iloc[0] for one in (image, relit(image, (1, 0.89, 1)))
    )
    assert after["white_is_guessed"] == 0
    assert after["area_mm2"] == pytest.approx(before["area_mm2"], rel=0.01)
    assert after["positive_fraction"] == pytest.approx(before["positive_fraction"], abs=0.005)


@pytest.mark.parametrize("fill", [255, 254])
def test_what_was_never_scanned_is_not_the_white(field, fill):
    image = np.pad(field.image, ((0, 0), (200, 0), (0, 0)), constant_values=fill)
    np.testing.assert_allclose(levels(image, "pas").white, GLASS, atol=2.5)
    image[:, :200], image[400:410, 300:450] = GLASS, 253  # glass, and a scale bar
    np.testing.assert_allclose(levels(image, "pas").white, GLASS, atol=2.5)


@pytest.mark.parametrize("stain", ["sirius-red", "trichrome"])
def test_a_field_without_glass(field, stain, notices):
    made = restain(field, stain, 0.3, scar=40, lumina=False)
    row = nephrolens.quantify(made.image, mpp=0.5).iloc[0]
    assert (row["stain"], row["white_is_guessed"], row["artefact_share"]) == (stain, 1, 0)
    assert row["positive_fraction"] == pytest.approx(made.positive.mean(), abs=0.025)
    assert any("no glass" in notice for notice in notices)


def test_a_wide_scar_in_pale_tissue_without_glass_is_no_ink(field):
    looks = np.array([(0.03, 0.1, 0.4), (0.4, 0.45, 0.4), (0.12, 0.66, 0.44)])
    made = restain(field, "sirius-red", 0.45, scar=70, lumina=False, looks=looks)
    row = nephrolens.quantify(made.image, mpp=0.5, stain="sirius-red").iloc[0]
    assert row["artefact_share"] == 0
    assert row["positive_fraction"] == pytest.approx(made.positive.mean(), abs=0.025)


def test_wide_lumina_under_a_warm_lamp_are_not_picric_acid(field):
    image = np.where(np.indices(field.nuclei.shape)[1, ..., None] % 90 < 35, GLASS, field.image).astype(np.uint8)
    own = levels(relit(image, (1, 0.96, 0.8)), "pas")
    np.testing.assert_allclose(own.white, np.multiply(GLASS, (1, 0.96, 0.8)), atol=2.5)


def test_a_cameras_shading_is_evened_out(field, notices):
    made, (rows, cols) = restain(field, "dab", 0.2), np.indices(field.nuclei.shape) / 448 - 0.4
    shaded = (made.image * np.exp(-0.7 * (rows**2 + cols**2))[..., None]).astype(np.uint8)
    even, uneven = (nephrolens.quantify(one, mpp=0.5).iloc[0] for one in (made.image, shaded))
    assert uneven["positive_fraction"] == pytest.approx(even["positive_fraction"], abs=0.003)
    assert sum("evened out" in notice for notice in notices) == 1


def test_a_given_or_a_marked_white_is_used(field):
    assert nephrolens.quantify(field.image, mpp=0.5, stain="pas", white="230,231,232")["white_blue"][0] == 232
    image, spot = field.image.copy(), disc(field.nuclei.shape, (30, 30), 4)
    image[spot] = 225
    table = nephrolens.quantify(image, mpp=0.5, stain="pas", white="230,231,232", regions={"white*": spot * 1})
    assert table[["region", "white_blue"]].to_numpy().tolist() == [["tissue", 225]]


def test_radiomics_use_the_recorded_light(field):
    channel = StainModel.preset("pas").separate(field.image)[1]
    gray = nephrolens.measure(channel, field.labels["tuft"], mpp=0.5, features="radiomics").filter(like="gray_")
    np.testing.assert_allclose(tuft(field.image, field, "radiomics").filter(regex="^pas_").astype(float), gray.iloc[0])


def test_a_model_from_before_calibration_keeps_its_centres(field):
    preset = StainModel.preset("pas")
    old = StainModel.from_dict({"name": "pas", "vectors": preset.vectors, "centres": preset.centres})
    assert (replace(old, levels=levels(field.image, "pas")).classify(field.image) == preset.classify(field.image)).all()


def test_nuclei_are_counted_as_scanned_when_measuring_coarsely(field):
    fine, coarse = (tuft(field.image, field, "nuclei", nuclei="watershed", measure_at=size) for size in (0.5, 1.5))
    assert coarse["nuclei_count"] == pytest.approx(fine["nuclei_count"], abs=2)
    assert fine["nuclei_count"] > 10


@pytest.mark.usefixtures("blank_figures")
def test_even_a_normalised_study_marks_what_staining_explains_and_what_stands_out(field, tmp_path):
    write_structures(tmp_path / "a.geojson", field.structures.of_class("tuft", "glomerulus"), None)
    rows = []
    for n in range(6):
        image = relit(field.image, 0.7 if n == 5 else 1, (0.85 if n < 3 else 1.1) + 0.01 * n)
        if n == 0:
            image[:230, :230] = cv2.GaussianBlur(image, (0, 0), 8)[:230, :230]
        write_tiff(tmp_path / f"s{n}.tif", image)
        rows.append((f"s{n}.tif", "a.geojson", f"m{n}", "sham" if n < 3 else "uuo"))
    pd.DataFrame(rows, columns=["slide", "structures", "subject", "group"]).to_csv(tmp_path / "s.csv", index=False)
    study = nephrolens.run(
        tmp_path / "s.csv", tmp_path / "out", stain="pas", features="radiomics,color", normalise=True
    )
    results = pd.read_csv(study.path / "results.csv")
    of_stain = results["feature"].str.contains("^pas_|^hematoxylin_|^color_|mesangial")
    assert results.loc[of_stain, "confounded"].all()
    assert not results.loc[results["feature"].str.contains("^shape2D"), "confounded"].any()
    assert study.summary()["artefact_share"].gt(0).tolist() == [True] + [False] * 5
    assert "Look at s5 first: it has a dimmer lamp than the others." in outliers(study)
    assert "s0 first: it has lost" in (study.path / "report.html").read_text("utf-8")
