import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from helpers import DATA, write_tiff
from PIL import Image
from scanner_files import APERIO, write_czi, write_scn, write_svs
from scipy import ndimage

from nephrolens import InputError
from nephrolens.core.tiling import Box, grid
from nephrolens.io import tiff_tiles
from nephrolens.io.identity import pixels_of
from nephrolens.io.slides import open_slide, without_parts
from nephrolens.io.vendors import read_with_openslide

PART = Box(100, 200, 420, 700)


@pytest.mark.parametrize(
    "layout", [{}, {"tile": (128, 256), "compression": "zlib"}, {"rowsperstrip": 50, "compression": "lzw"}]
)
def test_tiff_layouts(tmp_path, tissue, layout):
    slide = open_slide(write_tiff(tmp_path / "a.tif", tissue.image, 0.25, **layout))
    assert slide.spacing == pytest.approx((0.25, 0.25))
    assert np.array_equal(slide.read(PART), tissue.image[PART.slices])


def test_planar_ome_tiff_with_oblong_pixels(tmp_path, tissue):
    sizes = {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5}
    tifffile.imwrite(tmp_path / "a.ome.tif", np.moveaxis(tissue.image, 2, 0), photometric="rgb", metadata=sizes)
    slide = open_slide(tmp_path / "a.ome.tif")
    assert (slide.name, slide.spacing) == ("a", (0.5, 0.25))
    assert np.array_equal(slide.read(PART), tissue.image[PART.slices])


def test_svs_has_its_pyramid_and_pixel_size(tmp_path, tissue):
    slide = open_slide(path := write_svs(tmp_path / "a.svs", tissue.image))
    assert [level.shape[0] for level in slide.levels] == [768, 192]
    assert slide.mpp == pytest.approx(0.499)
    assert np.abs(slide.read(PART).astype(int) - tifffile.imread(path)[PART.slices]).mean() < 1


def test_levels_that_are_marked_as_reduced_or_unevenly_spaced(tmp_path, tissue):
    slide = open_slide(write_svs(tmp_path / "a.svs", tissue.image, levels=(2, 4, 6), subfiletype=1))
    assert [level.shape[0] for level in slide.levels] == [768, 384, 192, 128]
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for step in (1, 4, 8):
            file.write(tissue.image[::step, ::step], tile=(64, 64), metadata=None)
    assert [level.shape[0] for level in open_slide(tmp_path / "a.tif").levels] == [768, 192, 96]


@pytest.mark.parametrize("name", ["a.qptiff", "a.png", "a.TIF", "a.scan"])
def test_a_tiff_under_another_name(tmp_path, tissue, name):
    assert np.array_equal(open_slide(write_tiff(tmp_path / name, tissue.image)).read(PART), tissue.image[PART.slices])


def test_further_scenes_are_named_and_can_be_chosen(tmp_path, tissue, notices):
    first, second = tissue.image[:500], tissue.image[::-1, :700]
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for name, image in {"left": first, "right": second, "label": tissue.image[:400, :300]}.items():
            file.write(image, metadata={"Name": name})
    assert open_slide(tmp_path / "a.ome.tif").shape == (768, 700)
    assert "2 scenes, and only scene 2" in notices.pop()
    chosen = open_slide(tmp_path / "a.ome.tif#1")
    assert (chosen.name, notices) == ("a#1", []) and np.array_equal(chosen.levels[0], first)
    with pytest.raises(InputError, match="holds 2"):
        open_slide(tmp_path / "a.ome.tif#3")


@pytest.mark.parametrize("order", [1, -1])
def test_a_thumbnail_at_the_same_72_dpi_is_no_scene(tmp_path, tissue, notices, order):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for image in [tissue.image, tissue.image[:120, :160]][::order]:
            file.write(image, resolution=(72, 72), metadata=None)
    assert (open_slide(tmp_path / "a.tif").shape, notices) == ((768, 768), [])


@pytest.mark.parametrize("kept", [0, 2])
def test_an_ome_tiff_without_its_other_files(tmp_path, tissue, kept):
    planes = "".join(
        f'<TiffData FirstC="{n}" PlaneCount="1"><UUID FileName="{n}.ome.tif">urn:uuid:{n}</UUID></TiffData>'
        for n in range(3)
    )
    about = (
        f'<OME UUID="urn:uuid:{kept}"><Image ID="Image:0"><Pixels DimensionOrder="XYCZT" Type="uint8" SizeX="768" '
        f'SizeY="768" SizeC="3" SizeZ="1" SizeT="1">{planes}</Pixels></Image></OME>'
    )
    tifffile.imwrite(path := tmp_path / f"{kept}.ome.tif", tissue.image[..., kept], description=about, metadata=None)
    with pytest.raises(InputError, match="keep all the files"):
        open_slide(path)


@pytest.mark.parametrize("kind", ["OME", "SVS", "ImageJ"])
def test_the_sharpest_focal_plane_is_read(tmp_path, tissue, notices, kind):
    planes = np.stack([ndimage.gaussian_filter(tissue.image, (blur, blur, 0)) for blur in (2, 1, 0)])
    how = {
        "OME": {"ome": True, "metadata": {"axes": "ZYXS"}},
        "SVS": {"description": APERIO, "metadata": None, "tile": (256, 256)},
        "ImageJ": {"imagej": True, "metadata": {"axes": "ZYXS"}, "truncate": True},
    }
    tifffile.imwrite(tmp_path / "a.tif", planes, **how[kind])
    assert np.array_equal(open_slide(tmp_path / "a.tif").levels[0], tissue.image)
    assert "3 focal planes" in notices[0]
    assert np.array_equal(open_slide(tmp_path / "a.tif#2").levels[0], planes[1])


def test_one_page_of_many_must_be_named(tmp_path, tissue):
    tifffile.imwrite(tmp_path / "a.tif", np.stack([tissue.image, tissue.image[::-1]]), metadata=None)
    with pytest.raises(InputError, match=r"a\.tif#2"):
        open_slide(tmp_path / "a.tif")
    assert np.array_equal(open_slide(tmp_path / "a.tif#2").levels[0], tissue.image[::-1])


@pytest.mark.parametrize("jpeg_xr", [False, True])
def test_a_czi_mosaic_with_scenes_and_a_pyramid(tmp_path, tissue, notices, jpeg_xr):
    image, (top, left) = tissue.image, (2000, -9000)
    fields = [(image[:, :400], top, left, 0, 1), (image[:, 368:], top, left + 368, 0, 1)]
    fields += [(image[::2, ::2], top, left, 0, 2)]
    fields += [(image[:256, :512], top, left + 5000, 1, 1), (image[:256:2, :512:2], top, left + 5000, 1, 2)]
    whole = open_slide(write_czi(tmp_path / "a.czi", fields, jpeg_xr))
    expected = np.full((768, 5512, 3), 255, np.uint8)
    expected[:, :768], expected[:256, 5000:] = image, image[:256, :512]
    assert whole.spacing == pytest.approx((0.5, 0.5)) and "2 scenes" in notices[0]
    assert np.array_equal(whole.levels[0], expected) and np.array_equal(whole.levels[1], expected[::2, ::2])
    assert np.array_equal(open_slide(tmp_path / "a.czi#2").levels[0], image[:256, :512])


def test_the_rounded_corner_of_a_czi_level_is_no_level_of_its_own(tmp_path, tissue):
    image, steps = tissue.image[:701, :603], (1, 2, 4)
    fields = [
        (image[box.slices][::step, ::step], box.top, box.left, 0, step)
        for step in steps
        for box in grid(image.shape, 128 * step)
    ]
    levels = open_slide(write_czi(tmp_path / "a.czi", fields)).levels
    for level, step in zip(levels, steps, strict=True):
        assert np.array_equal(level, image[::step, ::step][: level.shape[0], : level.shape[1]])


def test_the_later_of_two_czi_fields_lies_on_top_and_gaps_are_glass(tmp_path, tissue):
    first, second = tissue.image[:200, :300], tissue.image[300:500, :300]
    fields = [(np.rint(first * (4095 / 255)).astype("u2"), 0, 9, 0, 1)]
    fields += [(np.rint(second * (4095 / 255)).astype("u2"), 180, 0, 0, 1)]
    expected = np.full((380, 309, 3), 255, np.uint8)
    expected[:200, 9:], expected[180:, :300] = first, second
    assert np.array_equal(open_slide(write_czi(tmp_path / "a.czi", fields, bits=12)).levels[0], expected)


@pytest.mark.parametrize(("version", "inner"), [(2, ""), (3, ""), (2, "0")])
def test_ome_zarr(tmp_path, tissue, version, inner):
    root = zarr.open_group(tmp_path / "a.ome.zarr", mode="w", zarr_format=version)
    group = root.create_group(inner) if inner else root
    for step in (1, 2):
        planes = np.moveaxis(tissue.image[::step, ::step], 2, 0)[None, :, None]
        group.create_array(f"s{step}", data=np.ascontiguousarray(planes), chunks=(1, 1, 1, 300, 300))
    scales = {
        "axes": [{"name": axis} for axis in "tcz"] + [{"name": axis, "unit": "nanometer"} for axis in "yx"],
        "datasets": [
            {"path": f"s{n}", "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 1, 500 * n, 250 * n]}]}
            for n in (1, 2)
        ],
    }
    group.attrs.update({"multiscales": [scales]} if version == 2 else {"ome": {"multiscales": [scales]}})
    slide = open_slide(tmp_path / "a.ome.zarr")
    assert (slide.name, slide.spacing, slide.levels[1].shape) == ("a", (0.5, 0.25), (384, 384, 3))
    assert np.array_equal(slide.read(PART), tissue.image[PART.slices])


def test_of_a_converted_zarr_the_largest_image_is_read(tmp_path, tissue):
    root = zarr.open_group(tmp_path / "a.zarr", mode="w", zarr_format=2, attributes={"bioformats2raw.layout": 3})
    axes = [{"name": axis, "unit": "micrometer"} for axis in "yx"]
    for number, (side, mpp) in enumerate([(64, 16), (256, 0.5), (128, 1)]):
        dataset = {"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [mpp, mpp]}]}
        group = root.create_group(str(number), attributes={"multiscales": [{"axes": axes, "datasets": [dataset]}]})
        group.create_array("0", data=tissue.image[:side, :side, 1].copy())
    slide = open_slide(tmp_path / "a.zarr")
    assert (slide.shape, slide.mpp) == ((256, 256), 0.5)
    assert open_slide(tmp_path / "a.zarr#3").known_spacing is None


def test_one_bad_tile_does_not_spoil_the_rest_for_openslide(tmp_path, tissue):
    path = write_scn(tmp_path / "a.scn", tissue.image, (40, 60), (900, 900), compression="zlib")
    slide = open_slide(path)
    with tifffile.TiffFile(path) as file:
        start = file.pages[1].dataoffsets[0]
    with path.open("r+b") as file:
        file.seek(start)
        file.write(bytes(200))
    level = read_with_openslide(path).pyramid(())[0]
    with pytest.raises(InputError, match="x=10, y=0 to x=50, y=30"):
        level[:30, 10:50]
    assert np.array_equal(level[PART.slices], slide.read(PART))
    assert np.array_equal(slide.read(PART), tissue.image[PART.slices])


def test_the_files_of_one_slide_count_once(tmp_path):
    (tmp_path / "a.vms").write_text("[Virtual]\r\nImageFile=a0.jpg\r\nImageFile(1,0)=a1.jpg\r\nMapFile=a map.jpg\r\n")
    parts, slides = ["a0.jpg", "a1.jpg", "a map.jpg", "b/0.jpg", "c.zarr/0.png"], ["a.vms", "b.mrxs", "c.zarr", "d.jpg"]
    assert [path.name for path in without_parts(tmp_path / name for name in parts + slides)] == slides


def test_a_damaged_tile_is_an_error_and_never_blank(tmp_path, tissue):
    path = write_svs(tmp_path / "a.svs", tissue.image)
    with tifffile.TiffFile(path) as file:
        start = file.pages[0].dataoffsets[4] + file.pages[0].databytecounts[4] // 2
    content = bytearray(path.read_bytes())
    content[start : start + 400] = b"\xff\xd9" * 200
    path.write_bytes(content)
    with pytest.raises(InputError, match="near x=256, y=256"):
        open_slide(path).read(PART)


@pytest.mark.parametrize("name", ["a.tif", "a.png", "a.jpg"])
def test_truncated_files_are_refused(tmp_path, tissue, name):
    path = tmp_path / name
    write_tiff(path, tissue.image, tile=(256, 256)) if name == "a.tif" else Image.fromarray(tissue.image).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="truncated"):
        open_slide(path)


def test_an_untiled_image_past_the_limit_is_refused(tmp_path, tissue, monkeypatch):
    monkeypatch.setattr(tiff_tiles, "MAX_UNTILED_PIXELS", 100_000)
    with pytest.raises(InputError, match="tiled OME-TIFF"):
        open_slide(write_tiff(tmp_path / "a.tif", tissue.image))


@pytest.mark.parametrize(("name", "converter"), [("a.vsi", "QuPath"), ("a.isyntax", "isyntax2raw")])
def test_unreadable_formats_say_how_to_convert(tmp_path, name, converter):
    (tmp_path / name).write_bytes(b"II*\0")
    with pytest.raises(InputError, match=converter):
        open_slide(tmp_path / name)


@pytest.mark.parametrize(
    "convert",
    [
        lambda rgb: rgb.astype(np.uint16) * 257,
        lambda rgb: np.rint(rgb * (4095 / 255)).astype(np.uint16),
        lambda rgb: rgb / 255,
        lambda rgb: rgb.astype(np.float32),
        lambda rgb: np.dstack([rgb, np.full(rgb.shape[:2], 255, np.uint8)]),
    ],
)
def test_any_kind_of_colour_becomes_the_same_bytes(tissue, convert):
    assert np.array_equal(open_slide(convert(tissue.image), 0.5).read(PART), tissue.image[PART.slices])


def test_resampled_pixels_do_not_depend_on_how_they_are_asked_for(slide):
    coarse = slide.resampled(0.7)
    whole, part = coarse.read(Box.of(coarse.shape)), Box(490, 3, 540, 530)
    assert coarse.shape == (549, 549)
    assert np.array_equal(slide.resampled(0.7).read(part), whole[part.slices])


@pytest.mark.shared_data
@pytest.mark.parametrize(
    ("name", "refusal"),
    [
        ("CMU-1-Small-Region.svs", None),
        ("small.svs", None),
        ("boxes.tiff", None),
        ("dicom-boxes/boxes_0.dcm", None),
        ("dicom-highdicom/sm_image.dcm", None),
        ("dicom-pathml/small_dicom.dcm", "QuPath"),
        ("4D-series.ome.tiff", "stack"),
        ("test3-DAPI-2-(387).ndpi", "fluorescence"),
        ("vsi/vsi-ets-test-jpg2k.vsi", "Olympus"),
    ],
)
def test_scanners_files(name, refusal):
    import openslide

    path = DATA / "formats" / "slides" / name
    if refusal:
        with pytest.raises(InputError, match=refusal):
            open_slide(path)
        return
    slide = open_slide(path)
    with openslide.OpenSlide(path) as reference:
        expected = np.asarray(reference.read_region((0, 0), 0, reference.dimensions))[..., :3]
    assert np.abs(slide.read(Box.of(slide.shape)).astype(int) - expected).mean() < 1


@pytest.mark.shared_data
def test_a_real_czi_and_the_files_of_a_real_dicom_slide(tmp_path):
    folder = DATA / "formats" / "slides"
    slide = open_slide(folder / "RGB-8bit.czi")
    assert (slide.shape, slide.mpp) == ((624, 924), pytest.approx(1.0833, abs=1e-4))
    assert len(without_parts(folder.glob("dicom-*/*.dcm"))) == 3
    named, seen = shutil.copyfile(folder / "dicom-boxes/boxes_0.dcm", tmp_path / "a.dcm"), []
    for other in ("dicom-highdicom/sm_image.dcm", "dicom-boxes/boxes_1.dcm"):
        seen.append(pixels_of(named))
        shutil.copyfile(folder / other, tmp_path / Path(other).name)
    assert seen[0] == seen[1] != pixels_of(named)
