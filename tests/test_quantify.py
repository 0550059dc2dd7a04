import cv2
import numpy as np
import pandas as pd
import pytest
from helpers import disc, write_tiff
from scipy import ndimage
from typer.testing import CliRunner

import nephrolens
from nephrolens import InputError
from nephrolens.cli import app
from nephrolens.datasets.restained import GLASS, LOOKS, relit, restain
from nephrolens.datasets.synthetic import generate
from nephrolens.features import quantities
from nephrolens.io.outlines import write_structures
from nephrolens.stains.declaration import HEMATOXYLIN

OTHERWISE = [{}, {"strength": 0.8, "lamp": 0.85}, {"strength": 1.2, "lamp": (1, 0.94, 0.82)}]


@pytest.fixture(scope="module")
def field():
    return generate(7, 512, 0.3)


def rows(image, stain, **options):
    return nephrolens.quantify(image, mpp=0.5, stain=stain, **options).set_index("region")


@pytest.mark.parametrize("stain", ["sirius-red", "trichrome", "congo-red"])
@pytest.mark.parametrize(("share", "scar"), [(0, None), (0.1, None), (0.5, 50)])
def test_the_positive_share_holds_under_other_lamps_and_runs(field, stain, share, scar):
    made = restain(field, stain, share, scar=scar)
    found = [rows(relit(made.image, **how), stain).loc["tissue", "positive_fraction"] for how in OTHERWISE]
    np.testing.assert_allclose(found, made.positive.mean(), atol=0.025 if share else 0.005)


@pytest.mark.parametrize("share", [0, 0.25])
def test_positive_cells_are_counted(field, share):
    made = restain(field, "dab", share)
    for how in OTHERWISE:
        row = rows(relit(made.image, **how), "dab").loc["tissue"]
        assert row["positive_cells"] == pytest.approx(len(made.positive_nuclei), rel=0.12, abs=1)
        assert row["cells"] == pytest.approx(field.nuclei.max(), rel=0.12)
    bands = row[["weak_cells", "moderate_cells", "strong_cells"]].to_numpy(float)
    assert (bands.sum(), 100 * bands @ [1, 2, 3] / row["cells"]) == pytest.approx(
        (row["positive_cells"], row["h_score"])
    )


def test_grains_of_stained_cytoplasm_are_no_cells(field):
    image, tubules = restain(field, "dab", 0).image, field.labels["tubule"]
    is_stained = (tubules % 2 == 1) & (field.nuclei == 0) & (image[..., 1] < 228)
    grain = np.exp(4 * cv2.GaussianBlur(np.random.default_rng(0).normal(size=tubules.shape), (0, 0), 3))
    brown = (image * np.exp(-(is_stained * grain)[..., None] * LOOKS["dab"][2])).astype(np.uint8)
    plain, stained = (rows(one, "dab").loc["tissue"] for one in (image, brown))
    assert stained["cells"] == pytest.approx(plain["cells"], rel=0.12)
    assert stained["positive_cells"] > 0.15 * stained["cells"]


@pytest.mark.parametrize(("inner", "outer", "amount"), [(0, 1.5, 0.7), (1, 2, 1.6), (0, 2.5, 1.6)])
def test_a_cell_with_a_stained_rim_counts_once(field, inner, outer, amount):
    image = restain(field, "dab", 0).image
    gap, nearest = ndimage.distance_transform_edt(field.nuclei == 0, 0.5, return_indices=True)
    cells = field.nuclei[*nearest]
    rims = np.float32((cells % 5 == 0) & (gap > inner) & (gap <= outer))
    brown = np.uint8(image * np.exp(-amount * cv2.GaussianBlur(rims, (0, 0), 0.6)[..., None] * LOOKS["dab"][2]))
    row = rows(brown, "dab", keep_artefacts=True).loc["tissue"]
    assert row["positive_cells"] == pytest.approx(len(np.unique(cells[rims > 0])), rel=0.15)


def test_counts_do_not_follow_the_scanners_pixel_size(field):
    image = restain(field, "dab", 0).image
    grain = np.exp(3 * cv2.GaussianBlur(np.random.default_rng(0).normal(size=image.shape[:2]), (0, 0), 2))
    image = (image * np.exp(-0.4 * ((image[..., 1] < 228) * grain)[..., None] * HEMATOXYLIN)).astype(np.uint8)
    counts = []
    for mpp in (0.46, 0.72):
        scanned = cv2.resize(image, None, fx=0.5 / mpp, fy=0.5 / mpp, interpolation=cv2.INTER_CUBIC)
        counts.append(nephrolens.quantify(scanned, mpp=mpp, stain="dab").loc[0, "cells"])
    assert counts[0] == pytest.approx(counts[1], rel=0.04)


def test_glass_and_large_lumina_are_no_tissue(field):
    made, cyst = restain(field, "sirius-red", 0.2), disc((512, 512), (300, 200), 90)
    image = np.where(cyst[..., None], GLASS, made.image).astype(np.uint8)
    image = np.pad(image, ((0, 0), (0, 300), (0, 0)))
    image[:, 512:] = GLASS
    row = rows(image, "sirius-red").loc["tissue"]
    assert row["area_mm2"] == pytest.approx((~cyst).sum() / 4e6, rel=0.04)
    assert row["positive_fraction"] == pytest.approx(made.positive[~cyst].mean(), abs=0.012)


def test_pale_smooth_tissue_counts(field):
    image = restain(field, "dab", 0.2).image
    image[100:400, 100:400] = np.median(image[(field.nuclei == 0) & (image[..., 1] < 225)], axis=0)
    assert rows(image, "dab", keep_artefacts=True).loc["tissue", "area_mm2"] == pytest.approx(0.256**2, rel=0.02)


def test_regions_and_structures_have_rows(field):
    made, left = restain(field, "dab", 0.3), np.indices((512, 512))[1] < 200
    table = rows(made.image, "dab", structures=field.labels, regions={"left": left * 1, "tissue": ~left * 1})
    assert table.loc[["left", "outlined_tissue"], "area_mm2"].sum() == pytest.approx(table.loc["tissue", "area_mm2"])
    assert {"tissue", "left", "tuft", "glomerulus", "tubule", "interstitium"} <= set(table.index)
    assert table.loc["left", "positive_fraction"] == pytest.approx(made.positive[left].mean(), abs=0.01)
    inside = len(np.unique(field.nuclei[made.positive & (field.labels["glomerulus"] > 0)]))
    assert table.loc["glomerulus", "positive_cells_per_glomerulus"] == pytest.approx(inside, rel=0.15)


def test_collagen_around_an_artery_is_no_fibrosis(field, notices):
    made, artery = restain(field, "sirius-red", 0.05), disc((512, 512), (250, 250), 50)
    cuff = disc((512, 512), (250, 250), 90) & ~artery
    image = np.where(cuff[..., None], restain(field, "sirius-red", 0.99, scar=50).image, made.image)
    assert rows(image, "sirius-red").loc["tissue", "positive_fraction"] > 0.09
    assert any("No arteries" in notice for notice in notices)
    without = rows(image, "sirius-red", structures={"artery": artery * 1})
    assert without.loc["tissue", "positive_fraction"] == pytest.approx(made.positive.mean(), abs=0.012)


def test_blocks_change_nothing(field, monkeypatch):
    image = restain(field, "dab", 0.3).image
    whole = rows(image, "dab")
    monkeypatch.setattr(quantities, "BLOCK", 200)
    pd.testing.assert_frame_equal(rows(image, "dab"), whole)


def test_a_threshold_and_what_cannot_be_quantified(field):
    image = restain(field, "dab", 0.3).image
    low, high = (rows(image, "dab", threshold=one).loc["tissue", "positive_cells"] for one in (0.1, 0.5))
    assert 0 < high < low
    for bad, options, words in (
        (image, {"threshold": 30}, "optical density"),
        (image, {"white": "1,1,1"}, "White"),
        (image[..., 0], {}, "needs colour"),
        (np.full_like(image, 240), {}, "no tissue"),
    ):
        with pytest.raises(InputError, match=words):
            rows(bad, "dab", **options)


@pytest.mark.parametrize("stain", ["sirius-red", "trichrome", "dab", "congo-red"])
def test_the_command_recognises_the_stain(field, stain, tmp_path):
    path = write_tiff(tmp_path / "a.tif", image := restain(field, stain, 0.2).image)
    result = CliRunner().invoke(app, ["quantify", str(path), "--out", str(tmp_path / "a.csv")], catch_exceptions=False)
    row = pd.read_csv(tmp_path / "a.csv").iloc[0]
    assert (result.exit_code, row["region"], row["stain"]) == (0, "tissue", stain)
    assert row["positive_fraction"] == pytest.approx(rows(image, stain).loc["tissue", "positive_fraction"])


@pytest.mark.usefixtures("blank_figures")
def test_a_studys_quantities_are_read_outs(field, tmp_path):
    sheet, truth = [], {}
    write_structures(tmp_path / "a.geojson", field.structures.of_class("glomerulus", "tubule"), None)
    for n, (group, share) in enumerate([("sham", 0.04), ("sham", 0.06), ("uuo", 0.3), ("uuo", 0.35)]):
        for stain in ("sirius-red", "dab"):
            made = restain(field, stain, share, n)
            write_tiff(tmp_path / f"{stain}{n}.tif", relit(made.image, **OTHERWISE[n % 3]))
            sheet.append((f"{stain}{n}.tif", "a.geojson", f"m{n}", group, stain))
            truth[stain, n] = len(made.positive_nuclei) / 0.256**2 if stain == "dab" else made.positive.mean()
    pd.DataFrame(sheet, columns=["slide", "structures", "subject", "group", "stain"]).to_csv(tmp_path / "s.csv")
    nephrolens.run(tmp_path / "s.csv", tmp_path / "study", features="morphology")
    animals, truth = pd.read_csv(tmp_path / "study" / "animals.csv"), pd.Series(truth)
    np.testing.assert_allclose(animals["collagen_area_fraction"], truth["sirius-red"], atol=0.025)
    np.testing.assert_allclose(animals["positive_cells_per_mm2"], truth["dab"], rtol=0.12)
    assert animals[["h_score", "positive_area_fraction", "positive_cells_per_glomerulus"]].notna().all(axis=None)
