import numpy as np
import pytest
import tifffile
from helpers import pink, write_tiff
from PIL import Image
from scanner_files import with_olympus_size

from nephrolens import InputError
from nephrolens.io.slides import open_slide, stated_spacing

IMAGE = pink((32, 48))


def imagej(folder, size, unit):
    tifffile.imwrite(folder / "a.tif", IMAGE, imagej=True, resolution=(1 / size,) * 2, metadata={"unit": unit})
    return folder / "a.tif"


def ome(folder, size, unit="µm"):
    tifffile.imwrite(folder / "a.ome.tif", IMAGE, metadata={"PhysicalSizeX": size, "PhysicalSizeXUnit": unit})
    return folder / "a.ome.tif"


def aperio(folder, size):
    tifffile.imwrite(folder / "a.svs", IMAGE, description=f"Aperio Image Library\n|MPP = {size}", metadata=None)
    return folder / "a.svs"


def png(folder, size):
    Image.fromarray(IMAGE).save(folder / "a.png", dpi=(25400 / size,) * 2)
    return folder / "a.png"


FORMATS = {
    "tags": lambda folder, size: write_tiff(folder / "a.tif", IMAGE, size),
    "ImageJ": lambda folder, size: imagej(folder, size, "micron"),
    "Olympus": lambda folder, size: with_olympus_size(folder / "a.tif", IMAGE, size),
    "OME": ome,
    "Aperio": aperio,
    "PNG": png,
}


@pytest.mark.parametrize("size", [0.11, 0.5, 16])
@pytest.mark.parametrize("kind", FORMATS)
def test_a_microscopes_size_is_believed(tmp_path, kind, size):
    assert open_slide(FORMATS[kind](tmp_path, size)).spacing == pytest.approx((size, size), rel=1e-4)


@pytest.mark.parametrize("dpi", [72, 96, 300, 600, 1200, 2400])
@pytest.mark.parametrize("kind", FORMATS)
def test_a_screens_or_a_printers_is_not(tmp_path, kind, dpi, notices):
    with pytest.raises(InputError, match="--mpp"):
        _ = open_slide(FORMATS[kind](tmp_path, 25400 / dpi)).mpp
    assert not notices


@pytest.mark.parametrize("kind", FORMATS)
def test_a_size_that_no_microscope_has_is_named_and_not_used(tmp_path, kind, notices):
    assert open_slide(path := FORMATS[kind](tmp_path, 0.025)).known_spacing is None
    assert "0.025 µm" in notices[0]
    assert open_slide(path, 0.25).mpp == 0.25


@pytest.mark.parametrize(
    ("size", "unit"),
    [
        *((0.5, unit) for unit in ("um", "microns", "Micrometer", "micrometres", "\\u00B5m")),
        (500, "nm"),
        (5e-4, "mm"),
        (5e-5, "cm"),
        (0.5 / 25400, "inch"),
    ],
)
def test_every_spelling_of_a_unit(tmp_path, size, unit):
    assert open_slide(imagej(tmp_path, size, unit)).mpp == pytest.approx(0.5, rel=1e-4)


def test_greek_mu_a_decimal_comma_and_pixels(tmp_path):
    assert open_slide(ome(tmp_path, 0.5, "\N{GREEK SMALL LETTER MU}m")).mpp == 0.5
    assert open_slide(aperio(tmp_path, "0,5")).mpp == 0.5
    assert open_slide(ome(tmp_path, 1, "pixel")).known_spacing is None
    assert open_slide(imagej(tmp_path, 1, "pixel")).known_spacing is None


def test_the_size_that_bio_formats_makes_up_is_not_used(tmp_path, notices):
    def converted(size):
        how = {"software": "OME Bio-Formats 6.11.1", "resolution": (1e4 / size,) * 2, "resolutionunit": "CENTIMETER"}
        tifffile.imwrite(tmp_path / "b.ome.tif", IMAGE, metadata={"PhysicalSizeX": size}, **how)
        return open_slide(tmp_path / "b.ome.tif").known_spacing

    assert (converted(1.01), open_slide(ome(tmp_path, 1)).mpp, notices) == ((1.01, 1.01), 1, [])
    assert converted(1) is None and len(notices) == 1 and "Bio-Formats" in notices[0]


def test_an_ome_size_comes_before_the_originals_description(tmp_path):
    about = {"PhysicalSizeX": 2, "Description": "Aperio Image Library|MPP = 0.499"}
    tifffile.imwrite(tmp_path / "a.ome.tif", IMAGE, metadata=about)
    assert open_slide(tmp_path / "a.ome.tif").mpp == 2


def test_no_statement_is_no_size(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", IMAGE)
    tifffile.imwrite(tmp_path / "a.ome.tif", IMAGE)
    tifffile.imwrite(tmp_path / "b.tif", IMAGE, imagej=True)
    Image.fromarray(IMAGE).save(tmp_path / "a.jpg")
    assert [open_slide(path).known_spacing for path in tmp_path.iterdir()] == [None] * 4
    assert np.array_equal(open_slide(tmp_path / "a.tif").levels[0], IMAGE)


def test_each_scene_states_its_own_size(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        for size in (0.5, 0.25):
            file.write(IMAGE, metadata={"PhysicalSizeX": size, "PhysicalSizeY": size})
    assert [stated_spacing(tmp_path / f"a.ome.tif{scene}")[0] for scene in ("", "#1", "#2")] == [0.5, 0.5, 0.25]
