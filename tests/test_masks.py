"""However a program stores a mask, it gives the same objects, or a message that names the option."""

import cv2
import numpy as np
import pytest
import tifffile
from helpers import disc, pink
from PIL import Image
from scanner_files import write_scn
from scipy import ndimage

from nephrolens import InputError
from nephrolens.core.slide import Slide
from nephrolens.io import mask_values
from nephrolens.io.outlines import read_structures
from nephrolens.io.slides import open_slide
from nephrolens.settings import Importing

SHAPE = (240, 320)
DISCS = [disc(SHAPE, centre, 30) for centre in ((50, 60), (110, 250), (170, 140))]
MASK, LABELS = np.any(DISCS, axis=0), sum(n * one for n, one in enumerate(DISCS, 1)).astype(np.uint8)
BYTES, AREA = MASK * np.uint8(255), DISCS[0].sum()
SOFT = ndimage.gaussian_filter(MASK.astype(np.float32), 1.5)
RED, GREEN, BLUE, BLACK, WHITE = (255, 0, 0), (0, 255, 0), (0, 0, 255), (0, 0, 0), (255, 255, 255)


def painted(*colors):
    return np.array(colors, np.uint8)[LABELS]


@pytest.fixture
def read(tmp_path):
    def structures(name, pixels, slide=None, tiff=None, **how):
        if name.endswith(".tif"):
            tifffile.imwrite(tmp_path / name, pixels, **tiff or {})
        elif name.endswith(".npy"):
            np.save(tmp_path / name, pixels)
        else:
            Image.fromarray(pixels).save(tmp_path / name)
        return read_structures(tmp_path / name, slide or Slide.blank(SHAPE, "blank"), Importing(**how))

    return structures


EXACT = {
    "floats.tif": LABELS.astype(np.float32),
    "floats on NaN.tif": np.where(MASK, LABELS, np.nan),
    "floats from 0 to 1.tif": LABELS / 255,
    "one float.tif": MASK.astype(np.float32),
    "big-endian.npy": LABELS.astype(">i4"),
    "one bit.png": MASK,
    "one bit, black on white.png": ~MASK,
    "black on white.png": ~BYTES,
    "black on white.tif": ~BYTES * np.uint16(257),
    "labels on white.png": np.where(MASK, LABELS, 255).astype(np.uint8),
    "ilastik.tif": np.where(MASK, 1, 2).astype(np.uint8),
    "red.png": painted(BLACK, RED, RED, RED),
    "red on white.bmp": painted(WHITE, RED, RED, RED),
    "red on blue.tif": painted(BLUE, RED, RED, RED),
    "a colour each.png": painted(BLACK, RED, GREEN, BLUE),
    "grey as RGB.png": np.dstack([LABELS] * 3),
    "red on nothing.png": np.dstack([painted(WHITE, RED, RED, RED), BYTES // 3]),
    "black on nothing.png": np.dstack([0 * BYTES] * 3 + [BYTES]),
    "empty alpha.png": np.dstack([BYTES] * 3 + [0 * BYTES]),
    "palette.gif": BYTES,
}
BLURRED = {
    "grey.jpg": BYTES,
    "black on white.jpg": ~BYTES,
    "red.jpg": painted(BLACK, RED, RED, RED),
    "a colour each.jpg": painted(WHITE, RED, GREEN, BLUE),
    "a grey each.jpg": LABELS * np.uint8(80),
    "soft.png": np.rint(SOFT * 255).astype(np.uint8),
    "soft red.png": np.rint(SOFT[..., None] * RED).astype(np.uint8),
    "soft greys.png": cv2.GaussianBlur(LABELS * np.uint8(80), (0, 0), 1),
    "few shades of edge.png": cv2.blur(BYTES, (3, 3)),
    "soft floats.tif": SOFT * 255,
    "probabilities.tif": (0.8 * SOFT + np.random.default_rng(0).uniform(0, 0.2, SHAPE)).astype(np.float32),
}


@pytest.mark.parametrize("name", EXACT)
def test_exact_masks(read, name):
    found = read(name, EXACT[name])
    assert found.areas.tolist() == [AREA] * 3 and np.array_equal(np.asarray(found) > 0, MASK)


@pytest.mark.parametrize("name", BLURRED)
def test_soft_edges_are_cut_in_the_middle(read, name, notices):
    assert read(name, BLURRED[name]).areas.tolist() == pytest.approx([AREA] * 3, rel=0.025)
    assert "soft edges" in notices[0]


def test_a_soft_mask_of_a_whole_slide_is_noticed_wherever_its_objects_are(read, monkeypatch):
    monkeypatch.setattr(mask_values, "BAND_PIXELS", 1000)
    tall = np.pad(BLURRED["soft.png"], ((2100, 2000), (0, 0)))
    assert len(read("a.tif", tall, Slide.blank(tall.shape, "tall"))) == 3


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_colours_as_classes(read, name):
    pixels = painted(WHITE, RED, RED, (0, 128, 0))
    with pytest.raises(InputError, match=r"ff0000.*--class-map"):
        read(name, pixels)
    for class_map in ("ff0000=glomerulus,008000=artery", "red=glomerulus,#008000=artery"):
        found = read(name, pixels, class_map=class_map)
        assert found.objects["class"].tolist() == ["glomerulus", "glomerulus", "artery"] and found.unmapped is None


def test_an_unclear_background_must_be_named(read):
    halves = np.where(MASK, 3, 1 + (np.indices(SHAPE)[1] > 160)).astype(np.uint8)
    with pytest.raises(InputError, match=r"background.*--class-map"):
        read("a.png", halves)
    assert read("a.png", halves, class_map="3=tuft,1+2=background").areas.tolist() == [AREA] * 3
    with pytest.raises(InputError, match="--class-map 0="):
        read("a.png", np.uint8(~MASK))
    assert read("a.png", np.uint8(~MASK), class_map="0=glomerulus").areas.tolist() == [AREA] * 3


def test_crowded_black_objects_on_white_are_not_taken_for_one_white_one(read):
    rows, cols = np.indices(SHAPE)
    net = np.uint8(255) * ((rows % 40 > 29) | (cols % 40 > 29))
    with pytest.raises(InputError, match="--class-map 0="):
        read("a.png", net)
    assert len(read("a.png", ~net)) == len(read("a.png", net, class_map="0=tubule")) == 48


def test_a_sheet_with_holes_is_not_turned_inside_out(read):
    assert read("a.png", ~BYTES, class_name="interstitium").areas.tolist() == [(~MASK).sum()]
    assert read_structures(~BYTES, Slide.blank(SHAPE, "")).areas.tolist() == [(~MASK).sum()]


def test_objects_of_one_pixel_are_no_soft_edges(read):
    dots = np.zeros(SHAPE, np.uint8)
    dots[::24, ::32] = np.arange(1, 101).reshape(10, 10)
    assert len(read("a.png", dots)) == 100


def test_what_is_no_mask_is_refused(read, tissue):
    photograph = np.ascontiguousarray(tissue.image[:240, :320])
    for name, pixels in {"a.png": photograph, "a.jpg": photograph, "small values.jpg": LABELS}.items():
        with pytest.raises(InputError, match="photograph"):
            read(name, pixels)
    with pytest.raises(InputError, match="interpolation"):
        read("a.tif", SOFT * 1000)


def test_a_plane_for_each_class(read):
    planes = np.stack([~BYTES, BYTES, DISCS[0] * np.uint8(255)])
    names = ["Background", "Glomeruli", "Tuft"]
    found = [
        read("a.ome.tif", planes, tiff={"metadata": {"axes": "CYX", "Channel": {"Name": names}}}),
        read("a.tif", planes, tiff={"imagej": True, "metadata": {"axes": "ZYX", "Labels": names}}),
        read("a.tif", planes[1:], class_map="1=glomerulus,2=tuft"),
        read("a.tif", np.dstack([*planes, *planes]), class_map="2=glomerulus,3=tuft"),
        read("a.npy", planes / 255, class_map="2=glomerulus,3=tuft"),
    ]
    for one in found:
        assert one.objects["class"].tolist() == ["glomerulus"] * 3 + ["tuft"] and set(one.areas) == {AREA}
    with pytest.raises(InputError, match="--class-map 1="):
        read("a.tif", planes[1:])


@pytest.mark.parametrize("shape", [(960, 1280), (963, 1282), (600, 800), (120, 160)])
def test_a_mask_of_another_scale(read, shape, notices):
    found, factor = read("a.png", LABELS, Slide.blank(shape, "")), round(shape[1] / 320, 1)
    assert found.areas.tolist() == pytest.approx([AREA * factor**2] * 3, rel=0.02)
    assert found.centroids[0] + 0.5 == pytest.approx(np.array([50.5, 60.5]) * factor, abs=0.5)
    assert f"scaled by {factor:g}" in notices[0]


def test_a_mask_of_another_shape_asks_for_its_scale(read):
    for shape in ((480, 600), (241, 320)):
        with pytest.raises(InputError, match="--outline-scale"):
            read("a.png", LABELS, Slide.blank(shape, ""))
    found = read("a.png", LABELS, Slide.blank((480, 600), ""), outline_scale=2)
    assert found.areas.tolist() == pytest.approx([4 * AREA] * 3, rel=0.01)


@pytest.mark.parametrize("step", [1, 2])
def test_a_mask_of_the_whole_canvas(read, tmp_path, step):
    slide = open_slide(write_scn(tmp_path / "a.scn", pink(SHAPE), (40, 60), (400, 700)))
    canvas = np.pad(LABELS, ((40, 120), (60, 320)))[::step, ::step]
    assert read("a.tif", canvas, slide).centroids[0] == pytest.approx((50, 60), abs=0.6)


def test_outlines_that_miss_the_tissue_are_refused(read):
    image = np.where(MASK[..., None], pink(SHAPE), np.uint8(240))
    slide = Slide.from_arrays([np.pad(image, ((0, 0), (0, 320), (0, 0)), constant_values=240)])
    right, wrong = np.pad(LABELS, ((0, 0), (0, 320))), np.pad(LABELS, ((0, 0), (320, 0)))
    assert len(read("a.png", right, slide)) == len(read("a.png", wrong, slide, outline_scale=1)) == 3
    with pytest.raises(InputError, match="bare glass"):
        read("a.png", wrong, slide)
    cysts = Slide.from_arrays([np.where(MASK[..., None], np.uint8(240), pink(SHAPE))])
    assert len(read("a.png", LABELS, cysts)) == 3


def test_a_capsule_takes_in_its_tuft_and_a_bare_tuft_gets_none(read):
    classes = np.uint8(2 * DISCS[0] + disc(SHAPE, (50, 60), 20) + 3 * DISCS[1])
    found = read("a.png", classes, class_map="2=glomerulus,3=tuft")
    assert found.of_class("glomerulus").areas.tolist() == [AREA]
    assert found.parents()[found.is_class("tuft")].fillna(0).tolist() == [1, 0]
