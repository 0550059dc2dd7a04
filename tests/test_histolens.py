import numpy as np
import pytest
from helpers import disc, pink
from scipy import ndimage
from scipy.spatial.distance import cdist
from skimage.feature import graycomatrix, graycoprops

import nephrolens
from nephrolens import InputError, Settings
from nephrolens.analysis.dataset import matching
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.datasets.restained import restain
from nephrolens.datasets.synthetic import generate
from nephrolens.features.maps import GROUPS, FeatureMap
from nephrolens.pipeline.inputs import Inputs
from nephrolens.pipeline.pipeline import Pipeline
from nephrolens.segmentation.subcompartments import Rule, Rules, write_rules

SHAPE, MPP = (301, 301), 0.25
BODY = disc(SHAPE, (150, 150), 140)
LUMEN = disc(SHAPE, (150, 150), 30)
NUCLEAR_CENTRES = np.array([(90, 90), (90, 210), (210, 90), (210, 210), (60, 150)])
NUCLEI = np.any([disc(SHAPE, centre, 10) for centre in NUCLEAR_CENTRES], axis=0)
PARTS = {"lumen": LUMEN, "pas": BODY & ~LUMEN & ~NUCLEI, "nuclei": NUCLEI}
CODES = sum(code * mask for code, mask in enumerate(PARTS.values(), 1))
IMAGE = np.random.default_rng(0).integers(60, 250, (*SHAPE, 3), np.uint8)


def features_of(image, mask, mpp=MPP, **options):
    table = nephrolens.measure(image, {"tuft": mask.astype(int)}, mpp=mpp, stain="pas", features="histolens", **options)
    return table.filter(like="histolens_").iloc[0].rename(lambda name: name.removeprefix("histolens_"))


@pytest.fixture(scope="module")
def phantom():
    return features_of(IMAGE, BODY, subcompartments=CODES)


def test_collagen_is_not_taken_for_nuclei():
    field, looks = generate(2, 256), np.array([(0.14, 0.66, 0.5), (0.75, 1.0, 0.72), (1.6, 1.2, 0.4)])
    image, everything = restain(field, "trichrome", 0.4, scar=30, looks=looks).image, {"tuft": np.ones((256, 256), int)}
    row = nephrolens.measure(image, everything, mpp=0.5, stain="trichrome", features="histolens").iloc[0]
    assert 0.4 < row["histolens_nuclei_area_total"] / (np.count_nonzero(field.nuclei) / 4) < 1.2


def test_sizes_counts_and_shapes(phantom):
    assert len(phantom) == 334
    for name, mask in PARTS.items():
        assert phantom[f"{name}_area_total"] == mask.sum() / 16
        assert phantom[f"{name}_area_mean"] * phantom[f"{name}_count"] == pytest.approx(mask.sum() / 16)
    expected = {"nuclei_count": 5, "lumen_count": 1, "lumen_solidity": 1, "lumen_holds_pas": 0, "nuclei_ring_in_pas": 1}
    expected |= {"pas_holds_lumen": LUMEN.sum() / PARTS["pas"].sum(), "boundary_perimeter": 70 * np.pi}
    expected |= {"whole_area_total": 35**2 * np.pi, "boundary_solidity": 1, "boundary_eccentricity": 0}
    assert phantom[list(expected)].to_dict() == pytest.approx(expected, rel=0.03, abs=0.03)


@pytest.mark.parametrize("name", PARTS)
def test_histograms_and_quantiles(phantom, name):
    mask, radius = PARTS[name], np.hypot(*(np.indices(SHAPE) - 150))
    radial = np.histogram(radius[mask], [*range(0, 1100, 100), 1300])[0]
    np.testing.assert_allclose(phantom.filter(regex=f"^{name}_radial"), radial / 16)
    own, width = phantom.filter(regex=f"^{name}_thickness"), 1 + (name == "pas")
    edges = [*range(1, 1 + width * len(own), width), 2000]
    np.testing.assert_allclose(own, np.histogram(ndimage.distance_transform_edt(mask)[mask], edges)[0] / 16)
    depths = np.percentile(ndimage.distance_transform_edt(BODY)[mask], range(10, 101, 10), method="hazen")
    np.testing.assert_allclose(phantom.filter(regex=f"^{name}_depth_q"), depths * MPP, rtol=1e-5)


@pytest.mark.parametrize("name", PARTS)
def test_colour_and_texture(phantom, name):
    pixels = IMAGE[PARTS[name]] / 255
    np.testing.assert_allclose(phantom.filter(regex=f"^{name}_color"), [*pixels.mean(0), *pixels.std(0, ddof=1)])
    levels = np.where(PARTS[name], np.rint(IMAGE @ [0.299, 0.587, 0.114]) // 32, 8).astype(np.uint8)
    matrix = graycomatrix(levels, [1], [0], 9)[:8, :8]
    for ours, theirs in {"contrast": "contrast", "energy": "ASM", "correlation": "correlation"}.items():
        assert phantom[f"{name}_texture_{ours}"] == pytest.approx(graycoprops(matrix, theirs).item(), abs=0.005)


def test_the_arrangement_of_nuclei(phantom):
    apart, from_centre = cdist(NUCLEAR_CENTRES, NUCLEAR_CENTRES) * MPP, np.hypot(*(NUCLEAR_CENTRES - 150).T) * MPP
    expected = {
        "distance_centre": from_centre.mean(),
        "distance_border_min": 35 - from_centre.mean(),
        "distance_border_max": 35 + from_centre.mean(),
        "distance_others_max": apart.max(axis=1).mean(),
        "distance_others_min": np.sort(apart)[:, 1].mean(),
        "tree_degree": 1.6,
        "tree_leaves": 0.5,
        "tree_edge_mean": (30 + apart[0, 4]) / 2,
    }
    assert {name: phantom[f"nuclei_{name}"] for name in expected} == pytest.approx(expected, rel=0.02)
    angles = np.degrees(np.arctan2(*(np.argwhere(NUCLEI) - 150).T))
    np.testing.assert_allclose(phantom.filter(like="angular"), np.histogram(angles, 20, (-180, 180))[0] / 16)


def test_depth_and_bands(phantom):
    thickness = ndimage.distance_transform_edt(PARTS["pas"])
    for band, (low, high) in enumerate([(0, 10), (10, 20), (20, 1000)], 1):
        assert phantom[f"pas_band{band}_area_total"] == np.sum((thickness > low) & (thickness <= high)) / 16
    assert phantom["whole_depth_02"] == pytest.approx(np.pi * (52**2 - 27**2) / 16, rel=0.03)


def test_a_structure_in_several_pieces_is_measured_whole():
    large, small = disc(SHAPE, (70, 150), 60), disc(SHAPE, (240, 150), 40)
    mask = large | small
    tuft = Structures.from_labels(mask, "tuft")
    how = {"mpp": MPP, "stain": "pas", "features": "histolens,morphology", "subcompartments": 2 * large + 3 * small}
    row = nephrolens.measure(IMAGE, tuft, **how).iloc[0]
    assert row["histolens_whole_area_total"] == row["histolens_boundary_area"] == mask.sum() / 16
    assert row["histolens_boundary_convex_area"] == pytest.approx(row["morphology_convex_area"], rel=0.01)
    assert row["histolens_nuclei_depth_q100"] == pytest.approx(10, abs=0.1)


@pytest.mark.parametrize("mpp", [0.5, 1.0])
def test_the_boundary_is_as_long_on_larger_pixels(mpp):
    row = features_of(IMAGE, disc(SHAPE, (150, 150), 30 / mpp), mpp)
    assert row["boundary_perimeter"] == pytest.approx(60 * np.pi, rel=0.015)


def test_a_lone_piece_has_no_distance_to_others(phantom):
    assert phantom.filter(regex="^(lumen|pas)_distance_others").isna().all()
    assert phantom["nuclei_distance_others_mean"] == pytest.approx(cdist(NUCLEAR_CENTRES, NUCLEAR_CENTRES).mean() * MPP)


def test_empty_compartments_are_undefined_and_no_error():
    row = features_of(pink(SHAPE), BODY, subcompartments=lambda _, mask: 2 * mask)
    assert row[["nuclei_count", "lumen_area_total"]].tolist() == [0, 0]
    assert row.filter(regex="^(nuclei|lumen)_(color|texture|distance|tree|voronoi|depth)").isna().all()


@pytest.mark.parametrize("change", [np.rot90, np.flipud, lambda array: array[3:-5, 7:]])
def test_turning_mirroring_and_cropping_change_nothing_without_a_direction(tissue, change):
    mask = tissue.labels["glomerulus"] == 1
    before, after = features_of(tissue.image, mask, 0.5), features_of(change(tissue.image), change(mask), 0.5)
    names = before.index[~before.index.str.contains("angular|texture")]
    np.testing.assert_allclose(after[names], before[names], rtol=1e-4, atol=1e-6)


def test_default_rules_find_the_generated_nuclei_and_a_file_changes_them(tissue, tmp_path):
    mask = tissue.labels["glomerulus"] == 1
    row = features_of(tissue.image, mask, 0.5)
    assert row["nuclei_area_total"] == pytest.approx(np.sum(mask & (tissue.nuclei > 0)) / 4, rel=0.3)
    write_rules(tmp_path / "rules.json", Rules(nuclei=Rule("red", 0, below=True)))
    assert features_of(tissue.image, mask, 0.5, subcompartments=tmp_path / "rules.json")["nuclei_count"] == 0
    (tmp_path / "rules.json").write_text('{"nuclei": {"channel": "purple"}}')
    with pytest.raises(InputError, match="purple"):
        features_of(tissue.image, mask, subcompartments=tmp_path / "rules.json")


@pytest.fixture(scope="module")
def mapped(slide, tissue):
    """One glomerulus's row, and a function that gives the map of some weighted features."""
    one = Structures.from_labels(tissue.labels["glomerulus"] == 1, "glomerulus")
    settings = Settings(stain="pas", features="pathomics,histolens,mrps,nuclear_morphometry", nuclei="watershed")
    ready = Pipeline(Inputs(slide), settings).measurement(one, None)
    return ready.table().iloc[0, 8:], lambda weights: FeatureMap(slide, one, ready.protocol, ready.nuclei, weights)


def test_every_feature_has_a_map_that_agrees_with_its_number(mapped):
    row, map_of = mapped
    pictures = map_of(dict.fromkeys(row.index, 1)).layers(0)
    assert len(pictures) == 226 + 334 + 6 + 13
    assert all(0 <= picture.min() <= picture.max() <= 1.0001 for picture in pictures.values())
    for name in row.filter(regex=r"^histolens_.*(_\d\d|area_total)$").index:
        assert pictures[name].sum() / 16 == row[name], name
    assert pictures["color_unstained_area"].sum() / 4 == row["color_unstained_area"]


def test_a_combined_map_is_weighted_and_names_what_drives_it(mapped):
    combined = mapped[1]({"color_unstained_area": 3, "color_hematoxylin_area": 1})
    whole = Box.of(combined.slide.shape)
    assert np.unique(combined.render(whole)).tolist() == [0, 0.25, 0.75]
    row, col = np.argwhere(combined.render(whole) == 0.25)[0].tolist()
    assert combined.drivers(Box(row, col, row + 1, col + 1)) == {"color_hematoxylin_area": 1}


def test_every_group_has_features(mapped):
    assert all(matching(list(mapped[0].index), patterns, "") for patterns in GROUPS.values())
