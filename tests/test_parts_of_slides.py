"""Scenes, sections and slides of many files, from the sheet to the table."""

import json

import numpy as np
import pandas as pd
import pytest
import roifile
import tifffile
from helpers import DATA, pink, write_tiff
from test_outline_files import LAYER, circle, feature, vertices

import nephrolens
from nephrolens import InputError
from nephrolens.cohort.planning import plan
from nephrolens.cohort.sheet import read_sheet
from nephrolens.io.slides import scenes_of

HALVES = [[(left, 0), (left + 100, 0), (left + 100, 100), (left, 100)] for left in (0, 100)]
OBJECTS = [feature(circle(x, 50, 15)) for x in (25, 70, 150)]


def write_sections(folder, kind, names):
    pairs = list(zip(HALVES, names, strict=True))
    regions = [
        f'<Region Text="{name}"><Vertices>{vertices("Vertex", half)}</Vertices></Region>' for half, name in pairs
    ]
    match kind:
        case "with the objects.geojson":
            (folder / kind).write_text(json.dumps(OBJECTS + [feature(half, name=name) for half, name in pairs]))
        case "named.geojson":
            (folder / kind).write_text(
                json.dumps([feature(one, name=name, classification="Region*") for one, name in pairs])
            )
        case "texts.xml":
            (folder / kind).write_text(LAYER.format("", "".join(regions)))
        case "layers.xml":
            layers = (f"<Annotation><Regions>{one.replace('Text', 'Note')}</Regions></Annotation>" for one in regions)
            (folder / kind).write_text(f"<Annotations>{''.join(layers)}</Annotations>")
        case "rois.zip":
            roifile.roiwrite(folder / kind, [roifile.ImagejRoi.frompoints(half, name=name) for half, name in pairs])
        case "labels.tif":
            tifffile.imwrite(folder / kind, np.uint8(1 + (np.indices((100, 200))[1] >= 100)))


@pytest.mark.parametrize(
    ("kind", "names"),
    [
        *((kind, ["1", "2"]) for kind in ("with the objects.geojson", "named.geojson", "layers.xml", "labels.tif")),
        ("texts.xml", ["Kidney 1", "Kidney 2"]),
        ("rois.zip", ["Kidney-1", "Kidney-2"]),
    ],
)
@pytest.mark.usefixtures("blank_figures")
def test_sections_that_are_told_apart_by_a_number(tmp_path, kind, names):
    write_tiff(tmp_path / "a.tif", pink((100, 200)))
    write_sections(tmp_path, kind, names)
    (tmp_path / "a.geojson").write_text(json.dumps(OBJECTS))
    files = f"{kind}," if kind.startswith("with") else f"a.geojson,{kind}"
    (tmp_path / "a.csv").write_text(
        "slide,structures,regions,section\n" + "".join(f"a.tif,{files},{n}\n" for n in names)
    )
    study = nephrolens.run(tmp_path / "a.csv", tmp_path / "study", features="morphology", class_name="glomerulus")
    assert study.table()[["section", "class"]].to_numpy().tolist() == [[names[n], "glomerulus"] for n in (0, 0, 1)]


def test_corrections_under_a_sections_earlier_name_are_pointed_out(tmp_path, notices):
    def planned(section):
        entries = read_sheet(pd.DataFrame({"slide": [tmp_path / "a.tif"], "section": section}))
        return plan(tmp_path / "study", entries, nephrolens.Settings())

    write_tiff(tmp_path / "a.tif", pink((100, 200)))
    study = planned("left")
    (drawn := study.folder(study.entries[0]).file("corrections")).touch()
    planned("L")
    assert drawn.exists()
    assert "a (L) is kept aside" in notices[-1]


def test_a_sheet_names_scenes_whose_file_is_never_overwritten(tmp_path):
    with tifffile.TiffWriter(path := tmp_path / "a.ome.tif") as file:
        for shade, shape in ((90, (100, 200)), (120, (120, 200))):
            file.write(np.uint8(shade + 60 * (np.indices(shape)[1] % 2)), metadata={"PhysicalSizeX": 0.5})
    (tmp_path / "a.geojson").write_text(json.dumps(OBJECTS[:1]))
    (tmp_path / "a.csv").write_text(
        "slide,structures\n" + "".join(f"{one.name},a.geojson\n" for one in scenes_of(path))
    )
    table = nephrolens.run(tmp_path / "a.csv", tmp_path / "study", features="radiomics").table()
    assert table[["slide", "gray_firstorder_Minimum"]].to_numpy().tolist() == [["a#1", 90], ["a#2", 120]]
    with pytest.raises(InputError, match="also an input"):
        nephrolens.convert(tmp_path / "a.geojson", tmp_path / "a.ome.tif#1", path)


def test_a_folder_counts_each_slide_once(tmp_path):
    (tmp_path / "b.zarr" / "0").mkdir(parents=True)
    (tmp_path / "a.vms").write_text("ImageFile=a0.jpg\nMacroImage=a_macro.jpg")
    for name in ("a0.jpg", "a_macro.jpg", "a.geojson.gz", "b.zarr/zarr.json", "b.zarr/0/x.png", "b_mask.jpg"):
        (tmp_path / name).touch()
    found = [(one.name, one.files["structures"].name) for one in read_sheet(tmp_path)]
    assert found == [("a", "a.geojson.gz"), ("b", "b_mask.jpg")]


@pytest.mark.shared_data
def test_a_real_dicom_slide_counts_once():
    assert len(read_sheet(DATA / "formats" / "slides" / "dicom-boxes")) == 1
