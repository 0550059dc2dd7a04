"""The XML of Aperio ImageScope, of HALO, which follows it closely, and of ASAP."""

import re
from pathlib import Path
from typing import IO, Any
from xml.sax.saxutils import quoteattr

import numpy as np
import shapely
from defusedxml import DefusedXmlException, ElementTree

from nephrolens._utils.progress import report
from nephrolens.core.classes import KNOWN_CLASSES, REGION_NAMES, canonical, class_color
from nephrolens.core.errors import InputError
from nephrolens.core.structures import Structures
from nephrolens.io.drawing import Drawing, Region, ellipse, polygon, rectangle, spline
from nephrolens.io.unsearched import outlines_in, unsearched_text

# ImageScope numbers its region types and HALO names them. The others are arrows, rulers, pins and counters.
_REGIONS = {"0": polygon, "1": rectangle, "2": ellipse, "Polygon": polygon, "Rectangle": rectangle, "Ellipse": ellipse}
_ASAP_SHAPES = {"Polygon": polygon, "Spline": spline, "Rectangle": polygon}
_KNOWN = (*KNOWN_CLASSES, *REGION_NAMES)
_NUMBERING = re.compile(r"[\s\d_#.-]+$")


def _number(text: str) -> float:
    return float(text.replace(",", "."))  # these programs write the decimal mark of the computer's language


def _points(vertices: Any) -> list[tuple[float, float]]:
    return [(_number(vertex.attrib["X"]), _number(vertex.attrib["Y"])) for vertex in vertices]


def _described(element: Any) -> str:
    """What was typed into the attributes of an ImageScope layer or region."""
    texts = (one.get(key, "").strip() for one in element.iterfind("Attributes/Attribute") for key in ("Value", "Name"))
    return next((text for text in texts if text and not text.isdecimal() and text != "Description"), "")


def _region(element: Any) -> Region:
    make, points = _REGIONS.get(element.get("Type", "0")), _points(element.iterfind("Vertices/*"))
    text = element.get("Text", "").strip()
    label = re.fullmatch(r"label (\d{1,15})", text)
    return Region(
        make(points) if make and points else None,
        element.get("NegativeROA", "0").lower() in ("1", "true"),
        int(label[1]) if label else 0,
        "" if label else _NUMBERING.sub("", text) or _described(element),
        text,
    )


def _add_layer(drawing: Drawing, element: Any, number: int, regions: list[Region]) -> None:
    """A region's text is its class if it is a known one, or if an unnamed layer has text on every region."""
    name = element.get("Name", "").strip()
    is_named = bool(name) and not re.fullmatch(r"layer ?\d+", name, re.IGNORECASE)
    layer = name or f"layer_{element.get('Id', number)}"
    if not is_named and canonical(_described(element)) in _KNOWN:
        name, is_named = _described(element), True
    is_all_text = not is_named and all(one.text for one in regions if one.outline and not one.is_negative)
    for outline, region in drawing.holed(regions):
        is_known = canonical(region.text) in _KNOWN and canonical(name) not in _KNOWN
        label = {"label": region.label} if region.label else {}
        drawing.add(
            outline, region.text if is_known or is_all_text else name or layer, layer=layer, title=region.title, **label
        )


def _asap_outline(element: Any) -> shapely.Geometry | None:
    points = sorted(element.iterfind("Coordinates/*"), key=lambda point: int(point.get("Order", 0)))
    return make(_points(points)) if (make := _ASAP_SHAPES.get(element.get("Type"))) else None


def read_xml(file: IO[bytes], name: str) -> Drawing:
    """Read any of the three. A layer without a name is called `layer_1`, `layer_2` and so on."""
    drawing, regions, layers, is_halo = Drawing(), [], 0, False
    try:
        for _, element in ElementTree.iterparse(file):
            element.tag = element.tag.rpartition("}")[2]
            if element.tag == "Region":
                regions.append(_region(element))
                is_halo = element.find("Vertices/V") is not None
                element.clear()
            elif element.tag == "Annotation" and element.find("Coordinates") is not None:
                group = element.get("PartOfGroup")
                drawing.add(_asap_outline(element), None if group == "None" else group)
                element.clear()
            elif element.tag == "Annotation":
                layers += 1
                _add_layer(drawing, element, layers, regions)
                regions = []
    except DefusedXmlException as error:
        raise InputError(f"{name} declares XML entities, which are not expanded: export it again.") from error
    if element.tag not in ("Annotations", "ASAP_Annotations"):
        raise InputError(f"{name} is not an ImageScope, HALO or ASAP file: export the outlines as GeoJSON.")
    drawing.program = "ASAP" if element.tag == "ASAP_Annotations" else "HALO" if is_halo else "ImageScope"
    drawing.mpp = _number(element.get("MicronsPerPixel") or "0") or None
    drawing.add_unsearched(outlines_in(element.get("Unsearched")))
    return drawing


def write_imagescope(path: Path, structures: Structures, mpp: float | None) -> None:
    """Write a layer for each class. Holes are negative regions, and the pieces of an object share its label."""
    with path.open("w", encoding="utf-8") as file:
        aside = f' Unsearched="{text}"' if (text := unsearched_text(structures)) else ""
        file.write(f'<Annotations MicronsPerPixel="{mpp or 0:.6f}"{aside}>\n')
        regions = written = 0
        for layer, name in enumerate(structures.classes, 1):
            red, green, blue = class_color(name)
            file.write(
                f'<Annotation Id="{layer}" Name={quoteattr(name)} ReadOnly="0" Type="4" Visible="1" '
                f'LineColor="{red | green << 8 | blue << 16}">\n<Attributes/>\n<Regions>\n'
            )
            for batch in structures.of_class(name).batches():
                report("Writing outlines", written, len(structures))
                written += len(batch)
                parts, owners = shapely.get_parts(batch.outlines(), return_index=True)
                rings, ring_parts = shapely.get_rings(parts, return_index=True)
                is_hole = np.diff(ring_parts, prepend=-1) == 0
                for outline, label, hole in zip(rings, batch.labels[owners[ring_parts]], is_hole, strict=True):
                    regions += 1
                    points = shapely.get_coordinates(outline).tolist()
                    vertices = "".join(f'<Vertex X="{x:.10g}" Y="{y:.10g}"/>' for y, x in points)
                    file.write(
                        f'<Region Id="{regions}" Type="0" Text="label {label}" NegativeROA="{hole:d}" Analyze="1" '
                        f'DisplayId="{regions}"><Attributes/><Vertices>{vertices}</Vertices></Region>\n'
                    )
            file.write("</Regions>\n<Plots/>\n</Annotation>\n")
        file.write("</Annotations>\n")
