import gzip
import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import roifile
import shapely
from helpers import DATA, pink

import nephrolens
from nephrolens import InputError
from nephrolens.core.slide import Canvas, Slide
from nephrolens.io import drawing, drawing_files
from nephrolens.io.outlines import natural_shape, read_structures, write_structures
from nephrolens.settings import Importing

BLANK = Slide.blank((100, 200), "blank")
OUTER, HOLE = [(110, 10), (150, 10), (150, 30), (110, 30)], [(120, 15), (130, 15), (130, 20), (120, 20)]


def vertices(tag, points):
    return "".join(f'<{tag} Order="{n}" X="{x}" Y="{y}"/>' for n, (x, y) in enumerate(points))


def regions(tag, kind):
    return "".join(
        f'<Region Type="{kind}" NegativeROA="{negative}"><Vertices>{vertices(tag, points)}</Vertices></Region>'
        for negative, points in enumerate((OUTER, HOLE))
    )


FEATURE = {
    "type": "Feature",
    "geometry": {"type": "Polygon", "coordinates": [OUTER + OUTER[:1], HOLE + HOLE[:1]]},
    "properties": {"classification": {"name": "Glomeruli"}},
}
LAYER = '<Annotations><Annotation Id="3" Name="{}"><Regions>{}</Regions></Annotation></Annotations>'
FILES = {
    "qupath.geojson": json.dumps({"type": "FeatureCollection", "features": [FEATURE]}),
    "list.json": json.dumps([FEATURE]),
    "imagescope.xml": LAYER.format("glomerulus", regions("Vertex", "0")),
    "halo.annotations": LAYER.format("Glomerulus", regions("V", "Polygon")),
}


def read(folder, name, text, encoding="utf-8", **how):
    (folder / name).write_text(text, encoding)
    return read_structures(folder / name, BLANK, Importing(**how))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", FILES)
def test_class_position_and_hole(tmp_path, name, encoding):
    found = read(tmp_path, name, FILES[name], encoding)
    assert (found.classes, found.boxes.tolist(), found.areas.tolist()) == (["glomerulus"], [[10, 110, 30, 150]], [750])


def test_asap(tmp_path):
    shape = f'<Annotation Type="Polygon" PartOfGroup="tubules"><Coordinates>{vertices("Coordinate", OUTER)}'
    text = f"<ASAP_Annotations><Annotations>{shape}</Coordinates></Annotation></Annotations></ASAP_Annotations>"
    found = read(tmp_path, "a.xml", text)
    assert (found.classes, found.boxes.tolist()) == (["tubule"], [[10, 110, 30, 150]])


def test_imagej(tmp_path):
    roifile.roiwrite(tmp_path / "a.zip", [roifile.ImagejRoi.frompoints(OUTER, name="tubule-1")])
    found = read_structures(tmp_path / "a.zip", BLANK)
    assert (found.classes, found.boxes.tolist()) == (["tubule"], [[10, 110, 30, 150]])


def test_an_unnamed_layer_can_be_mapped(tmp_path):
    text = LAYER.format("", regions("Vertex", "0"))
    assert read(tmp_path, "a.xml", text).classes == ["layer_3"]
    assert read(tmp_path, "a.xml", text, class_map="3=tuft").classes == ["tuft"]


def test_outlines_of_another_resolution_ask_for_a_scale(tmp_path):
    text = json.dumps({"type": "Polygon", "coordinates": [(np.array(OUTER) * 10).tolist()]})
    with pytest.raises(InputError, match="--outline-scale"):
        read(tmp_path, "a.geojson", text)
    assert read(tmp_path, "a.geojson", text, outline_scale=0.1).areas.tolist() == [800]


def test_entities_are_not_expanded(tmp_path):
    with pytest.raises(InputError, match="entities"):
        read(tmp_path, "a.xml", '<!DOCTYPE a [<!ENTITY e "x">]>' + LAYER.format("&e;", ""))


def test_too_many_vertices_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(drawing, "MAX_VERTICES", 3)
    with pytest.raises(InputError, match="vertices"):
        read(tmp_path, "a.geojson", FILES["qupath.geojson"])


def test_a_scribble_is_refused_and_a_loop_is_not(tmp_path):
    with pytest.raises(InputError, match="crosses itself"):
        read(tmp_path, "a.geojson", json.dumps(feature(np.random.default_rng(0).uniform(0, 99, (5000, 2)).tolist())))
    looped = circle(50, 50, 30, 1000) + circle(80, 50, 3, 10)
    assert read(tmp_path, "a.geojson", json.dumps(feature(looped))).areas[0] == pytest.approx(np.pi * 900, rel=0.01)


def circle(x, y, radius, count=64):
    angles = np.linspace(0, 2 * np.pi, count, endpoint=False)
    return np.column_stack([x + radius * np.cos(angles), y + radius * np.sin(angles)]).tolist()


def feature(*parts, **about):
    geometry = {"type": "MultiPolygon", "coordinates": [[part] for part in parts]}
    return {"type": "Feature", "geometry": geometry, "properties": about}


@pytest.mark.parametrize("name", FILES)
def test_compressed_files(tmp_path, name):
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(FILES[name].encode()))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(f"export/{name}", FILES[name])
        archive.writestr(f"__MACOSX/export/._{name}", "")
    assert [read_structures(path, BLANK).areas.tolist() for path in tmp_path.iterdir()] == [[750]] * 2


def test_archives_that_are_unclear_or_too_large(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name, text in FILES.items():
            archive.writestr(name, text)
    with pytest.raises(InputError, match="4 files"):
        read_structures(tmp_path / "a.zip", BLANK)
    (tmp_path / "a.geojson.gz").write_bytes(gzip.compress(FILES["list.json"].encode()))
    monkeypatch.setattr(drawing_files, "MAX_UNPACKED_BYTES", 100)
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="limit"):
            read_structures(path, BLANK)


@pytest.mark.parametrize(
    "kind",
    ["Tubule", ["Tubule"], '{ "color": [1, 2, 3], "name": "Tubule" }', "{'name': 'Tubule'}", '{"names":["Tubule"]}'],
)
def test_a_classification_as_text(tmp_path, kind):
    text = json.dumps(feature(OUTER, classification=kind, measurements='{ "label": 7 }', type="Polygon"))
    assert read(tmp_path, "a.geojson", text).objects[["class", "label"]].to_numpy().tolist() == [["tubule", 7]]


def test_a_cell_gives_its_nucleus(tmp_path):
    cell = feature(OUTER, objectType="cell") | {"nucleusGeometry": {"type": "Polygon", "coordinates": [HOLE]}}
    text = json.dumps([feature(circle(130, 30, 29), objectType="annotation"), cell])
    assert read(tmp_path, "a.geojson", text).of_class("nucleus").areas.tolist() == [50]
    assert read(tmp_path, "a.geojson", text, class_name="nucleus").areas.tolist() == [50]


def test_merged_objects_are_separated_and_torn_ones_are_not(tmp_path, notices):
    def count(*parts, name="Glomerulus", instances=False, **about):
        text = json.dumps(feature(*parts, classification=name, **about))
        return len(read(tmp_path, "a.geojson", text, instances=instances))

    far, near = [circle(30, 50, 20), circle(150, 50, 20)], [circle(30, 50, 20), circle(72, 50, 20)]
    halves = [np.add(circle(50, 50, 30)[:33], (0, 1)).tolist(), circle(50, 50, 30)[32:]]
    crumb = circle(30, 73, 2)
    assert count(*halves) == count(far[0], crumb) == count(*near, name="Tuft") == 1 and not notices
    assert count(*far) == count(*far, crumb) == count(*near) == count(*far, name="Tuft") == 2
    assert "separate pieces" in notices[0]
    assert count(*far, name="Cortex") == count(*far, instances=True) == count(*far, measurements={"label": 1}) == 1


@pytest.mark.parametrize(
    ("layer", "texts", "how", "classes"),
    [
        ("", ["Glomerulus 1", "Artery"], {}, ["glomerulus", "artery"]),
        ("Layer 1", ["sclerotic", "open"], {}, ["sclerotic", "open"]),
        ("Anna", ["Tubule", ""], {}, ["tubule", "Anna"]),
        ("Glomeruli", ["near an artery", "artery"], {}, ["glomerulus"] * 2),
        ("", ["check this", ""], {}, ["layer_3"] * 2),
        ("", ["1", "2"], {}, ["layer_3"] * 2),
        ("", ["sclerotic", "open"], {"class_map": "3=glomerulus"}, ["glomerulus"] * 2),
    ],
)
def test_imagescope_classes_in_the_regions_text(tmp_path, layer, texts, how, classes):
    drawn = "".join(
        f'<Region Text="{text}"><Vertices>{vertices("Vertex", np.add(OUTER, n))}</Vertices></Region>'
        for n, text in enumerate(texts)
    )
    assert read(tmp_path, "a.xml", LAYER.format(layer, drawn), **how).objects["class"].tolist() == classes


def test_imagej_curves(tmp_path):
    def area(roi):
        roi.tofile(tmp_path / "a.roi")
        return read_structures(tmp_path / "a.roi", BLANK).areas.sum()

    knots = roifile.ImagejRoi.frompoints(circle(100, 50, 40, count=6))
    knots.options |= roifile.ROI_OPTIONS.SPLINE_FIT
    assert area(knots) == pytest.approx(np.pi * 40**2, rel=0.015)
    box = {"roitype": roifile.ROI_TYPE.RECT, "left": 10, "top": 10, "right": 110, "bottom": 90}
    assert area(roifile.ImagejRoi(**box, rounded_rect_arc_size=60)) == pytest.approx(8000 - (4 - np.pi) * 900, abs=15)
    # Between a parabola and its chord lie 2/3 of their triangle. The cubic arch covers 3/5 of its box. Then a hole.
    path = [
        0,
        10,
        50,
        2,
        70,
        -30,
        130,
        50,
        3,
        130,
        110,
        10,
        110,
        10,
        50,
        4,
        0,
        60,
        40,
        1,
        70,
        40,
        1,
        70,
        50,
        1,
        60,
        50,
        4,
    ]
    curved = roifile.ImagejRoi(**box, shape_roi_size=len(path), multi_coordinates=np.float32(path))
    assert area(curved) == pytest.approx(2 / 3 * 4800 + 0.6 * 7200 - 100, rel=0.01)


def halo(*rings):
    drawn = "".join(f'<Region Type="Polygon"><Vertices>{vertices("V", one)}</Vertices></Region>' for one in rings)
    return LAYER.format("tubule", drawn)


def test_halo_outlines_beyond_the_top_left_corner(tmp_path, notices):
    found = read(tmp_path, "a.annotations", halo(OUTER, np.subtract(OUTER, 120 * np.array([1, 0])), np.negative(OUTER)))
    assert found.areas.tolist() == [800, 600] and "left out 1" in notices[0]


@pytest.mark.parametrize(("vendor", "shift"), [("mirax", (20, 5)), ("leica", (0, 0)), ("leica", (1300, 517))])
def test_from_which_corner_halo_counts(tmp_path, vendor, shift):
    (tmp_path / "a.annotations").write_text(halo(np.add(OUTER, shift)))
    slide = replace(BLANK, canvas=Canvas((517, 1300), (2000, 2000), vendor))
    assert read_structures(tmp_path / "a.annotations", slide).boxes.tolist() == [[10, 110, 30, 150]]


def test_outlines_need_their_scene(tmp_path):
    (tmp_path / "a.geojson").write_text(FILES["qupath.geojson"])
    with pytest.raises(InputError, match="#1, #2"):
        read_structures(tmp_path / "a.geojson", replace(BLANK, unchosen_scenes=2))


def test_rounding_never_makes_an_exported_outline_invalid(tmp_path):
    sliver = [(10, 10), (50, 10.00004), (50, 40), (30, 10.00003), (10, 40)]
    structures = read(tmp_path, "a.geojson", json.dumps(feature(sliver)))
    (written,) = json.loads(write_structures(tmp_path / "b.geojson", structures, None).read_bytes())["features"]
    assert shapely.geometry.shape(written["geometry"]).is_valid


def test_geojson_carries_measurements_as_qupath_reads_them(tmp_path):
    labels = np.pad(np.full((4, 6), 7), 3)
    table = nephrolens.measure(pink(labels.shape), labels, mpp=0.5, features="morphology", class_name="tuft")
    nephrolens.convert(labels, pink(labels.shape), tmp_path / "a.geojson", table=table, class_name="tuft")
    (feature,) = json.loads((tmp_path / "a.geojson").read_bytes())["features"]
    assert feature["properties"]["classification"]["name"] == "tuft"
    assert feature["properties"]["measurements"]["morphology_area"] == 6
    assert np.max(feature["geometry"]["coordinates"][0], axis=0).tolist() == [9, 7]


@pytest.mark.shared_data
def test_other_programs_files():
    paths = [path for path in (DATA / "formats" / "annotations").rglob("*.*") if path.suffix in (".xml", ".geojson")]
    paths += (DATA / "formats" / "annotations").rglob("*.annotations")
    assert len(paths) > 6
    for path in paths:
        assert read_structures(path, Slide.blank(natural_shape([path], None)[0], ""), Importing(outline_scale=1)), path
    with pytest.raises(InputError, match="geojson"):
        read_structures(next((DATA / "formats").rglob("*.ndpa")), BLANK)


def test_an_outline_that_was_added_twice_counts_once(tmp_path, notices):
    tuft = FEATURE | {"properties": {"classification": "tuft"}}
    found = read(tmp_path, "a.geojson", json.dumps([FEATURE, tuft, FEATURE]))
    assert found.objects["class"].tolist() == ["glomerulus", "tuft"]
    assert "left out 1 outline" in notices[0]


def test_a_scale_for_other_outlines_spares_those_made_on_this_image(tmp_path):
    found = read(tmp_path, "theirs.geojson", FILES["qupath.geojson"])
    write_structures(tmp_path / "ours.geojson", found, None)
    for scale in (0.5, 2):
        assert read_structures(tmp_path / "ours.geojson", BLANK, Importing(outline_scale=scale)).areas.tolist() == [750]
    with pytest.raises(InputError, match="overshoot the image when multiplied by 2"):
        read(tmp_path, "a.geojson", json.dumps([feature(circle(x, 20, 9)) for x in (20, 180)]), outline_scale=2)
