"""However a file stores an image's colours, the slide has the same ones."""

import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image
from scanner_files import APERIO, retagged, write_czi

from nephrolens import InputError
from nephrolens.core.tiling import Box
from nephrolens.datasets.synthetic import GLASS
from nephrolens.io.slides import open_slide


@pytest.fixture(scope="module")
def rgb(tissue):
    return np.ascontiguousarray(tissue.image[:256, :256])


def pixels(source):
    slide = open_slide(source)
    return slide.read(Box.of(slide.shape))


def error(source, expected):
    return np.abs(pixels(source).astype(int) - expected).mean()


def ycbcr(rgb):
    return np.asarray(Image.fromarray(rgb).convert("YCbCr"))


def one_tile(path, content, **how):
    tifffile.imwrite(path, iter([content]), shape=(256, 256, 3), dtype="u1", tile=(256, 256), **how)
    return path


@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "zstd", "packbits", "png"])
def test_ycbcr_in_any_compression(tmp_path, rgb, compression):
    tifffile.imwrite(tmp_path / "a.tif", ycbcr(rgb), photometric="ycbcr", compression=compression, subsampling=(1, 1))
    assert error(tmp_path / "a.tif", rgb) < 1.5


def test_subsampled_ycbcr(tmp_path, rgb):
    blocks = ycbcr(rgb).reshape(128, 2, 128, 2, 3).swapaxes(1, 2).reshape(128, 128, 4, 3)
    packed = np.dstack([blocks[..., 0], blocks[..., 1:].mean(axis=2).round()]).astype(np.uint8)
    path = one_tile(tmp_path / "a.tif", zlib.compress(packed), photometric="ycbcr", compression="zlib")
    with Image.open(retagged(path, YCbCrSubSampling=(2, 2))) as by_libtiff:
        assert error(path, np.asarray(by_libtiff.convert("RGB"))) < 1 and error(path, rgb) < 4


def test_jpeg_2000_is_ycbcr_in_aperios_files_only(tmp_path, rgb):
    def written(name, samples, mct, **how):
        stream = imagecodecs.jpeg2k_encode(samples, codecformat="j2k", mct=mct)
        return one_tile(tmp_path / name, stream, compression=33003, photometric="rgb", **how)

    assert error(written("a.svs", ycbcr(rgb), False, description=APERIO, metadata=None), rgb) < 1.5
    assert error(written("b.svs", rgb, True, description=APERIO, metadata=None), rgb) == 0
    assert error(written("c.ome.tif", rgb, False), rgb) == 0


def test_subsampled_jpeg_that_is_tagged_as_rgb(tmp_path, rgb):
    stream = imagecodecs.jpeg8_encode(rgb, 95, subsampling="420")
    bare = stream[:2] + stream[20:]  # without the JFIF marker, which would settle it
    path = retagged(one_tile(tmp_path / "a.tif", bare, compression="jpeg"), PhotometricInterpretation=2)
    assert error(path, rgb) < 5


@pytest.mark.parametrize(("meaning", "value"), [("unspecified", 255), ("unspecified", 7), ("unassalpha", 0)])
def test_a_fourth_sample_that_is_padding(tmp_path, rgb, meaning, value):
    padded = np.dstack([rgb, np.full((256, 256), value, np.uint8)])
    padded[:9, :9, 3] = 0
    tifffile.imwrite(tmp_path / "a.tif", padded, extrasamples=[meaning])
    assert error(tmp_path / "a.tif", rgb) == 0


def test_what_is_transparent_is_glass(tmp_path, rgb):
    alpha = np.pad(np.full((256, 128), 255, np.uint8), ((0, 0), (0, 128)))
    Image.fromarray(np.dstack([rgb, alpha])).save(tmp_path / "a.png")
    tifffile.imwrite(tmp_path / "a.tif", np.dstack([rgb & alpha[..., None], alpha]), extrasamples=["assocalpha"])
    for name in ("a.png", "a.tif"):
        assert error(tmp_path / name, rgb | ~alpha[..., None]) == 0


def test_min_is_white(tmp_path, rgb):
    tifffile.imwrite(tmp_path / "a.tif", 255 - rgb[..., 1], photometric="miniswhite")
    assert error(tmp_path / "a.tif", rgb[..., 1]) == 0


@pytest.mark.parametrize("compression", ["zlib", "jpeg"])
def test_black_where_nothing_was_scanned_is_glass(tmp_path, rgb, compression):
    canvas, place = np.zeros((3000, 3000, 3), np.uint8), np.s_[301:557, 301:557]
    canvas[place] = rgb
    canvas[400:420, 400:420] = 0  # a deposit of silver
    tifffile.imwrite(tmp_path / "a.tif", canvas, tile=(256, 256), compression=compression)
    slide = open_slide(tmp_path / "a.tif")
    read = slide.read(Box(0, 0, 800, 800))
    assert np.array_equal(slide.read(Box(290, 295, 330, 500)), read[290:330, 295:500])
    assert np.abs(read[place].astype(int) - canvas[place]).mean() < 5 and read[405:415, 405:415].max() < 40
    read = read.copy()
    read[place] = 255
    assert (read < 255).mean() < 0.001


@pytest.mark.parametrize("place", [np.s_[:60], np.s_[:, -60:], np.s_[-60:, :300]])
def test_black_at_the_rim_of_a_stitched_image_is_glass(rgb, place):
    image = np.tile(rgb, (8, 8, 1))
    image[place] = 0
    assert pixels(image)[place].min() == 255


@pytest.mark.parametrize("color", [60, 128, 190, 222, 246, 252, (255, 225, 240), (120, 160, 255)])
def test_flat_padding_is_white(tmp_path, rgb, color):
    margins = (0, 100), (0, 100), (0, 0)
    padded = np.full((356, 356, 3), color, np.uint8)
    padded[:256, :256] = rgb
    Image.fromarray(padded).save(tmp_path / "a.jpg", quality=90)
    assert error(padded, np.pad(rgb, margins, constant_values=255)) < 0.1
    assert (pixels(tmp_path / "a.jpg")[256:] == 255).mean() > 0.99


def test_flat_or_dim_glass_is_no_padding(rgb):
    glass = np.full((656, 656, 3), GLASS, np.uint8)
    glass[200:456, 200:456] = rgb
    shadow = np.linspace(0.7, 1, len(glass))[:, None, None]
    for image in (glass, glass // 2, np.uint8(glass * shadow)):
        assert error(image, image) == 0


@pytest.mark.parametrize("name", ["a.png", "a.jpg"])
def test_a_grey_picture_stored_as_rgb_has_one_channel(tmp_path, rgb, name):
    Image.fromarray(rgb[..., [1, 1, 1]]).save(tmp_path / name, quality=95)
    assert open_slide(tmp_path / name).is_gray and error(tmp_path / name, rgb[..., 1]) < 3


def test_a_small_biopsy_on_grey_glass_keeps_its_colour(rgb):
    image = np.repeat(np.resize(np.arange(200, 250, dtype=np.uint8), (3000, 3000, 1)), 3, axis=2)
    image[300:420, 300:420] = rgb[:120, :120]
    assert not open_slide(image).is_gray


@pytest.mark.parametrize("widened", [1, 256, 257])
def test_a_palette(tmp_path, rgb, widened):
    picture = Image.fromarray(rgb).quantize(256)
    colors = np.resize(picture.getpalette(), (256, 3)).T.astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", np.asarray(picture), colormap=colors * widened)
    assert error(tmp_path / "a.tif", np.asarray(picture.convert("RGB"))) == 0


def test_fluorescence_on_pure_black_is_still_refused(rgb):
    with pytest.raises(InputError, match="fluorescence"):
        open_slide(np.pad(rgb * np.uint8([0, 1, 0]), ((0, 500), (0, 500), (0, 0))))
    with pytest.raises(InputError, match="dark"):
        open_slide(np.zeros((200, 200, 3), np.uint8))


@pytest.mark.parametrize("gain", [16, 17.6, 64])
def test_a_stated_depth_gives_all_fields_one_scale(tmp_path, rgb, gain):
    deep = np.rint(rgb * float(gain)).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.ome.tif", deep, metadata={"SignificantBits": 14})
    tifffile.imwrite(tmp_path / "b.tif", deep, extratags=[(281, "H", 3, (16383,) * 3, True)])
    write_czi(tmp_path / "c.czi", [(deep, 0, 0, 0, 1)], bits=14)
    for name in ("a.ome.tif", "b.tif", "c.czi"):
        assert error(tmp_path / name, deep * (255 / 16383)) < 0.5


def test_without_a_stated_depth_a_brighter_field_does_not_turn_dark(rgb, notices):
    dim, bright = (pixels(np.rint(rgb * gain).astype(np.uint16)).mean() for gain in (16.0, 17.6))
    assert bright == pytest.approx(dim, rel=0.05)
    assert len(notices) == 1 and "bits" in notices[0]


def test_twelve_bits_in_a_sixteen_bit_file(tmp_path, rgb):
    deep = np.rint(rgb * (4095 / 255)).astype(np.uint16)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(deep))
    (tmp_path / "a.jp2").write_bytes(imagecodecs.jpeg2k_encode(deep))
    tifffile.imwrite(tmp_path / "a.ome.tif", deep, metadata={"SignificantBits": 16})
    tifffile.imwrite(tmp_path / "a.tif", deep, bitspersample=12)
    tifffile.imwrite(tmp_path / "shifted.ome.tif", deep << 4, metadata={"SignificantBits": 12})
    for name in ("a.png", "a.jp2", "a.ome.tif", "a.tif", "shifted.ome.tif"):
        assert error(tmp_path / name, rgb) < 0.1


@pytest.mark.parametrize(
    ("order", "how"),
    [
        ([0, 1, 2], {"ome": True, "metadata": {"axes": "CYX", "Channel": {"Name": ["TL Brightfield"] * 3}}}),
        ([2, 1, 0], {"ome": True, "metadata": {"axes": "CYX", "Channel": {"Name": ["Blue", "Green", "Red"]}}}),
        ([2, 1, 0], {"ome": True, "metadata": {"axes": "CYX", "Channel": {"Color": [65535, 16711935, -16776961]}}}),
        ([0, 1, 2], {"imagej": True, "metadata": {"axes": "CYX"}}),
        ([0, 1, 2], {"planarconfig": "separate", "metadata": None}),
    ],
)
def test_brightfield_as_three_planes(tmp_path, rgb, order, how):
    tifffile.imwrite(tmp_path / "a.tif", np.moveaxis(rgb[..., order], 2, 0), photometric="minisblack", **how)
    assert error(tmp_path / "a.tif", rgb) == 0


def test_three_planes_of_fluorescence_are_refused(tmp_path, rgb):
    planes = np.moveaxis(rgb, 2, 0)
    for image, names in ((planes, ["DAPI", "FITC", "Cy5"]), (np.where(planes < 130, 3000, 600).astype("u2"), "abc")):
        about = {"axes": "CYX", "Channel": {"Name": list(names)}}
        tifffile.imwrite(tmp_path / "a.ome.tif", image, photometric="minisblack", metadata=about)
        with pytest.raises(InputError, match="fluorescence"):
            open_slide(tmp_path / "a.ome.tif")
