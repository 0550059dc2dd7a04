"""GeoJSON as QuPath reads and writes it: pixel coordinates, with x to the right and y down."""

import ast
import json
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import shapely

from nephrolens._utils.progress import report
from nephrolens.core.classes import UNSEARCHED, class_color
from nephrolens.core.errors import InputError
from nephrolens.core.structures import ATTRIBUTES, Structures
from nephrolens.io.drawing import Drawing, ring
from nephrolens.io.unsearched import unsearched

MAX_ANNOTATIONS = 2000  # QuPath slows down with more; it is built to hold a million detections
_NO_AREA = ("Point", "MultiPoint", "LineString", "MultiLineString")
_CLASS_KEYS = ("classification", "class", "class_name", "name", "label")
_NAME_IN_TEXT = re.compile(r"""\s*\{.*?["']names?["']\s*:\s*(\[.*?\]|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*')""", re.DOTALL)


def _polygon(rings: list[Any]) -> shapely.Polygon:
    shell, *holes = [ring(points) for points in rings] or [None]
    return (
        shapely.Polygon(shell, [hole for hole in holes if hole is not None]) if shell is not None else shapely.Polygon()
    )


class _Geometry(NamedTuple):
    """Packed as soon as it is parsed: as Python lists, a slide's vertices would take gigabytes."""

    wkb: bytes | None
    plane: tuple[int, int]


def _parsed(node: dict[str, Any]) -> Any:
    kind, wkb = node.get("type"), None
    if "coordinates" in node and kind == "Polygon":
        wkb = _polygon(node["coordinates"]).wkb
    elif "coordinates" in node and kind == "MultiPolygon":
        wkb = shapely.MultiPolygon([_polygon(rings) for rings in node["coordinates"]]).wkb
    elif kind == "GeometryCollection":
        parts = shapely.get_parts(shapely.from_wkb([one.wkb for one in node["geometries"]]))
        wkb = shapely.multipolygons(parts).wkb if len(parts) else None
    elif not ("coordinates" in node and kind in _NO_AREA):
        if "measurements" in node:
            node["measurements"] = _kept_measurements(node["measurements"])
        return node
    plane = node.get("plane") or {}
    return _Geometry(wkb, (plane.get("z", 0), plane.get("t", 0)))


def _kept_measurements(found: Any) -> dict[str, float]:
    if isinstance(found, str):  # GeoPandas and GDAL turn what is nested into text
        found = json.loads(found) if found.startswith(('{"', '[{"', '{ "')) else {}
    pairs = found.items() if isinstance(found, dict) else ((one["name"], one["value"]) for one in found or ())
    kept = ((name, value) for name, value in pairs if name in ("label", *ATTRIBUTES) and value is not None)
    return {name: value if isinstance(value, int) and abs(value) < 2**53 else float(value) for name, value in kept}


def _class_name(kind: Any) -> str | None:
    """From a classification that is an object, a name, a list of names, or an object turned into text."""
    if isinstance(kind, str) and (found := _NAME_IN_TEXT.match(kind)):
        return _class_name(ast.literal_eval(found[1]))
    if isinstance(kind, dict):
        return _class_name(kind.get("name") or kind.get("names"))
    if isinstance(kind, list):
        return ": ".join(map(str, kind))
    return None if kind is None else str(kind)


def _features(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, list):
        for child in node:
            yield from _features(child)
    elif node is None or isinstance(node, _Geometry):
        yield {"geometry": node}
    elif "features" in node:
        yield from _features(node["features"])
    else:
        yield node
        yield from _features((node.get("properties") or {}).get("childObjects", []))


def read_geojson(file: IO[bytes], name: str) -> Drawing:
    """Read a FeatureCollection, a list of features, one feature or one geometry. A cell also gives its nucleus."""
    drawing, content = Drawing(), json.loads(file.read(), object_hook=_parsed)
    if isinstance(content, dict):
        drawing.extent = content.get("bbox")
        drawing.add_unsearched(shapely.from_wkb(geometry.wkb) for geometry in content.get(UNSEARCHED, ()))
    for feature in _features(content):
        if "geometry" not in feature:
            raise InputError(f"{name} is JSON, but not GeoJSON: export the outlines as QuPath does.")
        about, geometry = feature.get("properties") or {}, feature["geometry"] or _Geometry(None, (0, 0))
        if not isinstance(geometry, _Geometry):
            raise InputError(f"{name} has a geometry of no known type, or without coordinates: export it again.")
        class_name = next(filter(None, (_class_name(about.get(key)) for key in _CLASS_KEYS)), None)
        kind = str(about.get("objectType") or about.get("object_type") or feature.get("id")).lower()
        role = "cell" if feature.get("nucleusGeometry") else "annotation" if "annotation" in kind else "detection"
        drawing.planes.add(geometry.plane)
        title = {"title": str(about["name"]).strip()} if about.get("name") else {}
        drawing.add(shapely.from_wkb(geometry.wkb), class_name, role=role, **title, **about.get("measurements", {}))
        if role == "cell":
            drawing.add(shapely.from_wkb(feature["nucleusGeometry"].wkb), "nucleus", role="detection")
    return drawing


def _rounded(outlines: np.ndarray) -> np.ndarray:
    """In x and y, with four decimals unless that would make edges cross."""
    exact = shapely.transform(outlines, lambda points: points[:, ::-1])
    rounded = shapely.transform(exact, lambda points: points.round(4))
    return np.where(shapely.is_valid(rounded), rounded, exact)


def write_geojson(path: Path, structures: Structures, table: pd.DataFrame | None) -> None:
    """Write each object with its class and label, and as measurements the numbers of its row in `table`."""
    numbers = structures.objects[["class", "label", *structures.attributes]]
    if table is not None:
        columns = [name for name in table.select_dtypes("number") if name not in numbers]
        numbers = numbers.merge(table[["class", "label", *columns]], how="left", validate="one_to_one")
    kind = "annotation" if len(structures) <= MAX_ANNOTATIONS else "detection"
    written = 0
    with path.open("w", encoding="utf-8") as file:
        file.write(f'{{"type":"FeatureCollection","bbox":{[0, 0, *map(int, structures.shape[::-1])]},')
        if aside := unsearched(structures):
            file.write(f'"{UNSEARCHED}":[{",".join(shapely.to_geojson(_rounded(aside.outlines())))}],')
        file.write('"features":[')
        for batch in structures.batches():
            report("Writing outlines", written, len(structures))
            outlines = _rounded(batch.outlines())
            rows = numbers.iloc[written : written + len(batch)].to_dict("records")
            for outline, row in zip(shapely.to_geojson(outlines), rows, strict=True):
                name = row.pop("class")
                about = {
                    "objectType": kind,
                    "classification": {"name": name, "color": class_color(name)},
                    "measurements": {
                        key: +value for key, value in row.items() if value is not None and math.isfinite(value)
                    },
                }
                shortened = outline.replace(".0,", ",").replace(".0]", "]")
                file.write(f'{"," * (written > 0)}\n{{"type":"Feature","geometry":{shortened},')
                file.write(f'"properties":{json.dumps(about, separators=(",", ":"))}}}')
                written += 1
        file.write("\n]}\n")
