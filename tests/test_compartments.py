"""Every compartment of a bare slide."""

import cv2
import numpy as np
import pytest
from helpers import disc
from scipy import ndimage

import nephrolens
from nephrolens import InputError
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.datasets.restained import relit
from nephrolens.datasets.synthetic import generate
from nephrolens.segmentation import finders
from nephrolens.segmentation.interstitium import with_interstitium
from nephrolens.segmentation.learned.arteries import whole_arteries
from nephrolens.segmentation.learned.plausibility import check_kidney, check_sizes, looks_of
from nephrolens.segmentation.sclerosis import with_calls
from nephrolens.segmentation.zones import find_zones
from nephrolens.settings import Finding

LEVEL = ("glomerulus", "tubule", "artery", "interstitium")


@pytest.fixture(scope="module")
def everything(slide):
    return nephrolens.segment(slide, classes="all")


def covered(structures, *names):
    """How many objects hold each pixel."""
    chosen, whole = structures.of_class(*names), Box.of(structures.shape)
    return sum((chosen.mask(k, whole).astype(int) for k in range(len(chosen))), np.zeros(structures.shape, int))


def scar(shape):
    fibres = ndimage.gaussian_filter(np.random.default_rng(0).normal(0, 60, shape), (1, 5))
    return (np.array([205, 150, 200]) + fibres[..., None]).clip(0, 255).astype(np.uint8)


def test_all_compartments_are_found_and_fill_the_tissue_once(everything, tissue):
    assert set(everything.classes) == {*LEVEL, "tuft", "lumen", "cortex"}
    scores = nephrolens.evaluate(everything, tissue.labels).set_index("class")
    assert (scores.loc[["glomerulus", "tuft", "tubule"], "dice"] > 0.85).all()
    assert covered(everything, *LEVEL).max() == 1
    assert covered(everything, *LEVEL).mean() > 0.99
    for part, parent in (("tuft", "glomerulus"), ("lumen", "artery")):
        assert (covered(everything, part) <= covered(everything, parent)).all()


@pytest.mark.parametrize("name", ["glomerulus", "tuft", "tubule", "lumen", "interstitium", "cortex"])
def test_a_class_is_the_same_whatever_else_is_asked_for(everything, slide, name):
    alone = nephrolens.segment(slide, classes=name)
    assert alone.classes == [name]
    assert np.array_equal(alone, everything.of_class(name))


def test_brought_outlines_win(slide, tissue):
    given = Structures.from_labels(disc(slide.shape, (300, 300), 90) | (tissue.labels["glomerulus"] > 0), "glomerulus")
    found = finders.find(slide, Finding(classes="all"), given=given)
    assert "glomerulus" not in found.classes
    assert not (covered(found, "tubule", "artery") & covered(given, "glomerulus")).any()
    assert (covered(found, "tuft") <= covered(given, "glomerulus")).all()
    assert covered(found, "tuft").any()


@pytest.mark.parametrize(("mpp", "narrowest", "with_lumen"), [(0.25, 2, 3), (1.0, 2, 3), (0.5, 5, 4)])
def test_arteries_are_whole_and_have_a_wall(mpp, narrowest, with_lumen):
    shape = (round(200 / mpp), round(900 / mpp))

    def spot(col, radius):
        return disc(shape, (100 / mpp, col / mpp), radius / mpp)

    is_upper = np.indices(shape)[0] < 100 / mpp
    halves = [spot(100, 60) & is_upper, spot(100, 60) & ~is_upper]
    side_by_side, collagen, vein, occluded = [spot(250, 40), spot(331, 40)], spot(450, 40), spot(600, 40), spot(750, 40)
    walls = sum(label * mask for label, mask in enumerate([*halves, *side_by_side, collagen, vein, occluded], 1))
    lumina = walls * (spot(100, 30) | spot(250, 20) | spot(331, 20) | spot(615, 30) | spot(750, narrowest))
    arteries = Structures.from_labels(walls, "artery").assign(confidence=[0.85] * 6 + [0.97])
    found = Structures.concat([arteries, Structures.from_labels(lumina, "lumen").assign(confidence=0.9)])
    kept = whole_arteries(mpp, found)
    assert (kept.of_class("artery").centroids[:, 1] * mpp).round().tolist() == [100, 250, 331, 750]
    assert kept.of_class("lumen").labels.tolist() == [1, 2, 3, 4][:with_lumen]
    assert kept.of_class("lumen").areas[0] == spot(100, 30).sum()


def test_a_long_strip_of_muscle_is_no_artery():
    walls = np.zeros((100, 500), int)
    walls[10:40, 20:100], walls[60:90, 20:480] = 1, 2
    kept = whole_arteries(4.0, Structures.from_labels(walls, "artery").assign(confidence=0.97))
    assert kept.areas.tolist() == [30 * 80]


def test_a_drawn_glomerulus_gets_its_tuft(slide, tissue):
    drawn = tissue.structures.of_class("glomerulus")
    tufts = finders.parts_of(slide, Finding(), drawn).of_class("tuft")
    assert tufts.labels.tolist() == drawn.labels.tolist()
    assert nephrolens.evaluate(tufts, tissue.labels["tuft"])["dice"].item() > 0.9


def test_coarse_slides_give_what_they_can(notices):
    image = generate(3, 400, mpp=2.5).image[::2, ::2].copy()
    with pytest.raises(InputError, match=r"need 4\.5 or finer"):
        nephrolens.segment(image, mpp=5, classes="tubule", skip_checks=True)
    assert "tubule" not in nephrolens.segment(image, mpp=5, classes="all", skip_checks=True).classes
    assert any("are left out" in notice for notice in notices)


def test_scar_is_interstitium_and_unoutlined_tubules_are_not(tissue):
    """Tubules are outlined in the left field only. Scar lies to its right, or else the same tubules again."""
    labels = Structures.from_labels(np.pad(tissue.labels["tubule"], ((0, 0), (0, 768))), "tubule")
    shares = []
    for right in (scar((768, 768)), tissue.image):
        found = with_interstitium(Slide.from_arrays([np.hstack([tissue.image, right])], 0.5), labels)
        shares.append(covered(found, "interstitium")[:, 1000:].mean())
    assert shares[0] > 0.99
    assert shares[1] < 0.1


def test_fat_is_no_scar_under_a_dim_lamp(tissue):
    field, labels = tissue.image[:400, :400], np.pad(tissue.labels["tubule"][:400, :400], ((0, 0), (0, 800)))
    fat = np.where((np.indices((400, 400)) % 40 < 4).any(axis=0)[..., None], scar((400, 400)), np.uint8(240))
    slide = Slide.from_arrays([relit(np.hstack([field, scar((400, 400)), fat]), 0.75)], 0.5)
    tubules = Structures.from_labels(labels, "tubule").assign(found=1.0)
    found = covered(with_interstitium(slide, tubules), "interstitium")
    assert found[:, 600:800].mean() > 0.99
    assert not found[:, 800:].any()


@pytest.mark.parametrize(("diameter", "mpp"), [(70, 4.0), (190, 11.0)])
def test_the_medulla_is_the_tissue_far_from_glomeruli(diameter, mpp):
    shape, rng = (1400, 1400), np.random.default_rng(0)
    radius = np.hypot(*(np.indices(shape) - 700))
    image = np.where((radius < 650)[..., None], scar(shape), np.uint8(240))
    glomeruli = np.zeros(shape, int)
    spots = rng.permutation(np.argwhere((radius > 380) & (radius < 610))[::100])[:220]
    for label, spot in enumerate([*spots, (700, 700)], 1):  # the last is a false find, deep in the medulla
        near = Box.around(spot, 31)
        glomeruli[near.slices][disc((31, 31), (15, 15), diameter / mpp / 2)] = label
    zones = find_zones(Slide.from_arrays([image], mpp), Structures.from_labels(glomeruli, "glomerulus"))
    cortex, medulla = covered(zones, "cortex"), covered(zones, "medulla")
    assert cortex[(radius > 400) & (radius < 640)].mean() > 0.95
    assert medulla[radius < 250].all()
    assert not (cortex & medulla).any()
    assert not (cortex | medulla)[radius > 670].any()


@pytest.mark.parametrize(("side", "least_cortex"), [(250, 0.99), (900, 0.015)])
def test_a_sliver_of_a_glomerulus_at_the_edge_does_not_shrink_the_cortex(side, least_cortex):
    sliver = Structures.from_labels(disc((side, side), (-32, 60), 40), "glomerulus")
    zones = find_zones(Slide.from_arrays([scar((side, side))], 2.0), sliver)
    assert covered(zones, "cortex").mean() > least_cortex


def test_a_gap_between_the_glomeruli_of_a_core_is_cortex_and_a_long_end_is_medulla():
    shape = (200, 1500)  # at 10 µm per pixel
    image = np.full((*shape, 3), 240, np.uint8)
    image[65:135] = scar((70, 1500))
    columns = [30, 90, 140, 200, 260, 620, 690, 740, 800, 870]
    glomeruli = sum(n * disc(shape, (100, col), 8.5) for n, col in enumerate(columns, 1))
    zones = find_zones(Slide.from_arrays([image], 10.0), Structures.from_labels(glomeruli, "glomerulus"))
    assert covered(zones, "cortex")[70:130, :880].all()
    assert covered(zones, "medulla")[70:130, 950:].all()


def test_a_core_of_medulla_does_not_borrow_the_glomeruli_of_the_core_beside_it():
    shape = (240, 1000)  # at 10 µm per pixel
    image = np.full((*shape, 3), 240, np.uint8)
    image[50:120] = image[150:220] = scar((70, 1000))
    image[5:30, 400:460] = scar((25, 60))  # a crumb of the first core
    glomeruli = sum(n * disc(shape, (85, col), 8.5) for n, col in enumerate(range(30, 1000, 60), 1))
    zones = find_zones(Slide.from_arrays([image], 10.0), Structures.from_labels(glomeruli, "glomerulus"))
    assert covered(zones, "cortex")[55:115].all()
    assert covered(zones, "cortex")[10:25, 410:450].all()
    assert covered(zones, "medulla")[155:215].all()


def test_fat_and_its_arteries_are_in_no_zone():
    """From the left: tubules and glomeruli, scar with glomeruli alone, and fat with an artery and false tubules."""
    shape, mpp = (500, 900), 4.0
    rows, cols = np.indices(shape)
    webbed = np.where(((rows % 6 == 0) | (cols % 6 == 0))[..., None], scar(shape), np.uint8(240))
    artery = disc(shape, (250, 720), 60)
    image = np.where(((cols < 600) | artery)[..., None], scar(shape), webbed)
    places = [(row, col) for row in (60, 190, 320, 450) for col in (80, 230, 400, 570)]
    glomeruli = sum(n * disc(shape, at, 22) for n, at in enumerate(places, 1))
    is_tubule = (rows % 12 < 10) & (cols % 12 < 10) & (glomeruli == 0)
    is_tubule &= (cols < 300) | ((cols > 620) & (rows < 150) & (rows // 12 % 2 == 0) & (cols // 12 % 2 == 0))
    labels = {"glomerulus": glomeruli, "tubule": is_tubule, "artery": artery}
    outlined = Structures.concat([Structures.from_labels(one.astype(int), name) for name, one in labels.items()])
    zones = find_zones(Slide.from_arrays([image], mpp), outlined)
    assert zones.classes == ["cortex"]
    assert covered(zones, "cortex")[:, :590].mean() > 0.98
    assert covered(zones, "cortex")[:, 615:].mean() < 0.01


@pytest.mark.parametrize(
    ("across_um", "species", "called"), [(70, None, 0), (180, None, 1), (70, "human", 1), (180, "rat", 0)]
)
def test_sclerosis_is_called_in_human_tissue_only(across_um, species, called, notices):
    found = Structures.from_labels(disc((300, 300), (150, 150), across_um / 2), "glomerulus")
    slide = Slide.from_arrays([scar((300, 300))], 1.0)
    calls = with_calls(slide, found.assign(sclerosis_probability=0.9), species).objects["sclerosed"]
    assert calls.count() == calls.sum() == called
    assert any("not called in rodents" in notice for notice in notices) != called


@pytest.mark.parametrize(("mpp", "cause"), [(5, "probably smaller"), (0.05, "less than one glomerulus")])
def test_a_tenfold_wrong_pixel_size_stops_the_slide(tissue, mpp, cause):
    with pytest.raises(InputError, match=f"{cause}.*--skip-checks"):
        nephrolens.segment(tissue.image, mpp=mpp)
    nephrolens.segment(tissue.image[:200, :200], mpp=mpp, skip_checks=True)


def test_kidney_under_a_warm_lamp_is_kidney(tissue):
    eosin = 255 * (tissue.image[..., 1:2] / 255) ** np.array([0.2, 1.3, 0.5])
    slide = Slide.from_arrays([relit((0.7 * tissue.image + 0.3 * eosin).astype(np.uint8), (1, 0.88, 0.68))], 0.5)
    assert looks_of(slide)["kidney"].max() < 0.25
    check_kidney(slide, None)


def test_a_sharpened_scan_does_not_pass_at_ten_times_its_pixel_size(tissue):
    sharpened = cv2.addWeighted(tissue.image, 3, cv2.GaussianBlur(tissue.image, (0, 0), 1.5), -2, 0)
    assert nephrolens.segment(sharpened, mpp=0.5)
    with pytest.raises(InputError, match="probably smaller"):
        nephrolens.segment(sharpened, mpp=5)


def test_glomeruli_of_an_impossible_size_stop_the_slide():
    labels = np.kron(np.arange(1, 10).reshape(3, 3), disc((40, 40), (20, 20), 15))
    slide, glomeruli = Slide.from_arrays([scar((120, 120))], 2.0), Structures.from_labels(labels, "glomerulus")
    check_sizes(slide, glomeruli, None)
    with pytest.raises(InputError, match="60 µm across, as no human's are"):
        check_sizes(slide, glomeruli, "human")
    with pytest.raises(InputError, match="as no kidney's are"):
        check_sizes(slide.with_pixel_size(0.2), glomeruli, None)
