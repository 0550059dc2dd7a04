"""Morphology, colour, nuclei and the MRPS predictors, on shapes with known answers."""

import numpy as np
import pytest
from helpers import disc, pink
from skimage import draw

import nephrolens
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.features.family import Protocol
from nephrolens.features.maps import FeatureMap
from nephrolens.features.sets import catalogue
from nephrolens.stains.model import StainModel

SHAPE = (300, 300)


def row_of(mask, features, image=None, nuclei=None, mpp=0.5):
    image, nuclei = pink(SHAPE) if image is None else image, np.zeros(SHAPE, int) if nuclei is None else nuclei
    labels = {"glomerulus": mask.astype(int)}
    return nephrolens.measure(image, labels, mpp=mpp, stain="pas", features=features, nuclei=nuclei).iloc[0]


def assert_values(row, prefix, expected, tolerance=0.015):
    assert {name: row[prefix + name] for name in expected} == pytest.approx(expected, rel=tolerance)


def test_morphology_of_a_disc():
    area, round_ = np.pi * 50**2, 2 * np.pi * 50
    expected = {"area": area, "convex_area": area, "perimeter": round_, "convex_perimeter": round_}
    expected |= dict.fromkeys(["solidity", "convexity", "elongation", "compactness"], 1)
    expected |= dict.fromkeys(["major_axis", "minor_axis", "equivalent_diameter"], 100)
    row = row_of(disc(SHAPE, (150, 150), 100), "morphology")
    assert_values(row, "morphology_", expected | {"rectangularity": np.pi / 4})


@pytest.mark.parametrize("angle", [0, 0.3, np.pi / 4])
def test_an_ellipse_at_any_angle(angle):
    mask = np.zeros(SHAPE, bool)
    mask[draw.ellipse(150, 150, 120, 60, rotation=angle)] = True
    row = row_of(mask, "morphology,mrps")
    assert_values(row, "morphology_", {"major_axis": 120, "minor_axis": 60, "eccentricity": 0.75**0.5})
    assert_values(row, "mrps_", {"perimeter": 290.65, "min_feret_diameter": 60, "min_internal_diameter": 60})


def test_oblong_pixels_give_lengths_in_micrometres():
    mask = np.zeros(SHAPE, bool)
    mask[draw.ellipse(150, 150, 120, 60)] = True
    row = row_of(mask, "morphology", mpp=(0.25, 0.5))
    assert_values(row, "morphology_", {"area": np.pi * 900, "elongation": 1, "perimeter": np.pi * 60}, 0.02)


def test_a_waist_and_the_published_exponent():
    mask = np.pad(np.ones((200, 200), bool), 50)
    mask[120:180, 50:130] = mask[120:180, 170:250] = False
    row = row_of(mask, "morphology,mrps")
    assert_values(
        row, "", {"morphology_solidity": 0.76, "mrps_min_internal_diameter": 20, "mrps_min_feret_diameter": 100}
    )
    predictors = row.filter(like="mrps_").to_numpy(float)[:5]
    assert row["mrps_exponent"] == pytest.approx(predictors @ [0.103, -2.254, -0.460, 1.350, 1.354])


def test_the_map_of_the_shortest_chord_is_that_chord():
    waisted = np.pad(np.ones((200, 200), bool), 50)
    waisted[120:180, 50:130] = waisted[120:180, 170:250] = False
    ring = disc(SHAPE, (150, 150), 100) & ~disc(SHAPE, (150, 150), 50)
    objects = Structures.concat([Structures.from_labels(one, "glomerulus") for one in (waisted, ring)])
    chords = FeatureMap(
        Slide.from_arrays([pink(SHAPE)], 0.5), objects, Protocol(), None, {"mrps_min_internal_diameter": 1}
    )
    assert np.ptp(np.argwhere(chords.of_object(0)), axis=0) + 1 == pytest.approx([4, 40], abs=2)
    assert not chords.of_object(1).any()


def test_colour_shares():
    stain = StainModel.preset("pas")
    stripes = np.repeat(np.arange(4), [30, 60, 90, 120])
    image = np.rint(stain.centres).astype(np.uint8)[np.tile(stripes, (300, 1))]
    row = row_of(np.ones(SHAPE, bool), "color", image)
    for name, share in zip(stain.colors, (0.1, 0.2, 0.3, 0.4), strict=True):
        assert_values(row, f"color_{name}_", {"fraction": share, "area": share * 150**2}, 1e-9)


def test_given_nuclei_are_counted_with_their_neighbours():
    centres = [(150, 100), (150, 120), (150, 140), (150, 220), (10, 10)]
    nuclei = sum(label * disc(SHAPE, centre, 6) for label, centre in enumerate(centres, 1))
    row = row_of(mask := disc(SHAPE, (150, 150), 100), "nuclei,nuclear_morphometry", nuclei=nuclei)
    near = {"min": 0, "max": 2, "mean": 1, "median": 1, "std": 0.5**0.5}
    assert_values(row, "nuclei_neighbors_", near, 1e-9)
    assert_values(row, "nuclei_", {"count": 4, "density": 4 / (mask.sum() / 4)}, 1e-9)
    assert_values(row, "nuclear_", {"count": 4, "area_mean": disc(SHAPE, (9, 9), 6).sum() / 4, "area_std": 0}, 1e-9)


def test_no_nuclei_give_a_count_of_zero_and_no_crowding():
    row = row_of(disc(SHAPE, (150, 150), 100), "nuclei")
    assert row["nuclei_count"] == 0
    assert row.filter(like="neighbors").isna().all()


def test_every_feature_has_a_sentence():
    assert all(feature.meaning.endswith(".") for _, feature in catalogue().values())
