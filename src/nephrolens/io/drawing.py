"""Outlines as a file holds them, before they are placed on an image."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import shapely
from numpy.typing import ArrayLike

from nephrolens._utils.progress import notify, report
from nephrolens._utils.words import number_of
from nephrolens.core.classes import KNOWN_CLASSES, REGION_NAMES, SEARCHED, TRAINING_REGION, UNSEARCHED, canonical
from nephrolens.core.contours import BATCH, repaired
from nephrolens.core.errors import InputError, check_positive
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.io.pieces import objects_in

MAX_VERTICES = 2_000_000
MAX_CROSSINGS = 10_000
FEW_VERTICES = 500  # these are mended within a second, however they cross
MAX_COORDINATE = 1e9
ELLIPSE_VERTICES = 128
UNCLASSIFIED = "unclassified"
HALO_GRID = 256  # on MRXS, HALO counts from the scanned area's corner, rounded down to a multiple of this
SPREAD_OUT = ("interstitium", "artefact", SEARCHED, UNSEARCHED, TRAINING_REGION, *REGION_NAMES)
_WKB_MULTIPOLYGON = 6


def ring(xy: ArrayLike) -> np.ndarray | None:
    """(row, column) points from (x, y) ones, or `None` if there are too few to enclose anything."""
    points = np.asarray(xy, float)
    if len(points) > MAX_VERTICES:
        raise InputError(f"An outline has {len(points):,} vertices, above the limit of {MAX_VERTICES:,}: simplify it.")
    if not (np.abs(points) < MAX_COORDINATE).all():
        raise InputError("An outline has a coordinate that is no position on a slide: export the outlines again.")
    if len(points) > FEW_VERTICES and not shapely.linearrings(points[:, :2]).is_simple:
        _check_crossings(points[:, :2])
    return points[:, 1::-1] if len(points) >= 3 else None


def _check_crossings(points: np.ndarray) -> None:
    """Mending a line takes time and memory for every place where it crosses itself."""
    edges = shapely.linestrings(np.stack([points[:-1], points[1:]], axis=1))
    index, crossings, step = shapely.STRtree(edges), 0, max(MAX_VERTICES // len(edges), 16)
    for start in range(0, len(edges), step):
        if (crossings := crossings + index.query(edges[start : start + step], "crosses").shape[1] / 2) > MAX_CROSSINGS:
            raise InputError(
                f"An outline crosses itself more often than the limit of {MAX_CROSSINGS:,}: draw it again."
            )


def polygon(xy: ArrayLike) -> shapely.Geometry | None:
    points = ring(xy)
    return None if points is None else shapely.Polygon(points)


def rectangle(xy: ArrayLike) -> shapely.Geometry | None:
    """From its four corners, or two opposite ones."""
    if len(points := np.asarray(xy, float)) == 2:
        points = points[[[0, 0], [0, 1], [1, 1], [1, 0]], [0, 1]]
    return polygon(points)


def ellipse(xy: ArrayLike) -> shapely.Geometry | None:
    """From the corners of its upright bounding box."""
    low, high = np.asarray(xy).min(axis=0), np.asarray(xy).max(axis=0)
    angles = np.linspace(0, 2 * np.pi, ELLIPSE_VERTICES, endpoint=False)
    return polygon((low + high) / 2 + (high - low) / 2 * np.column_stack([np.cos(angles), np.sin(angles)]))


def spline(xy: ArrayLike) -> shapely.Geometry | None:
    """The closed cubic spline through some knots, spaced as ImageJ spaces them."""
    from scipy.interpolate import CubicSpline

    if (knots := ring(xy)) is None or len(knots := knots[(knots != np.roll(knots, 1, axis=0)).any(axis=1)]) < 3:
        return None
    knots = np.vstack([knots, knots[:1]])
    along = np.append(0, np.cumsum(np.sqrt(np.hypot(*np.diff(knots, axis=0).T))))
    steps = np.linspace(0, len(knots) - 1, max(min(16 * len(knots), 4096), len(knots)))
    return shapely.Polygon(CubicSpline(along, knots, bc_type="periodic")(np.interp(steps, range(len(knots)), along)))


class Region(NamedTuple):
    """An outline in a layer of ImageScope's or HALO's. Those with one `label` above 0 are one object."""

    outline: shapely.Geometry | None
    is_negative: bool
    label: int
    text: str
    title: str


@dataclass
class Drawing:
    """Polygons in (row, column) pixels, each with a class and perhaps a label and other attributes.

    Attributes
    ----------
    mpp
        The pixel size at which the file says they were drawn.
    program
        What drew them, where that decides from which corner they count.
    extent
        The left, top, right and bottom of the image that a file of ours was made on.
    planes
        The focal planes and time points on which they were drawn.
    """

    mpp: float | None = None
    program: str = ""
    extent: object = None
    skipped: int = 0
    planes: set[tuple[int, int]] = field(default_factory=set)
    _packed: list[bytes] = field(default_factory=list)  # WKB takes half the memory of live geometries
    _rows: list[dict[str, Any]] = field(default_factory=list)

    def add(self, outline: shapely.Geometry | None, class_name: object, **attributes: Any) -> None:
        """Add an object. `None` stands for a point, ruler or arrow, which is counted and left out.

        Of the attributes, `layer`, `title` and `role` (annotation, detection or cell) only guide the reading.
        """
        if outline is None:
            self.skipped += 1
        else:
            self._packed.append(outline.wkb)
            self._rows.append(
                {"class": canonical(unicodedata.normalize("NFC", str(class_name or ""))) or UNCLASSIFIED, **attributes}
            )

    def add_unsearched(self, outlines: Iterable[shapely.Geometry]) -> None:
        for label, outline in enumerate(outlines, 1):
            self.add(outline, UNSEARCHED, label=label, role="annotation")

    @property
    def is_ours(self) -> bool:
        """Only the files that we write give every object a label."""
        return all("label" in row for row in self._rows)

    @property
    def bounds(self) -> np.ndarray:
        """The top, left, bottom and right of each outline."""
        batches = (self._packed[start : start + BATCH] for start in range(0, len(self._packed), BATCH))
        return np.concatenate([np.empty((0, 4)), *(shapely.bounds(shapely.from_wkb(batch)) for batch in batches)])

    def holed(self, regions: Iterable[Region]) -> Iterator[tuple[shapely.Geometry, Region]]:
        """The objects of a layer, each with its first region.

        A negative region is a hole in the smallest region that covers it, one of its own label first, or else in all
        that it overlaps.
        """
        regions = list(regions)
        self.skipped += sum(region.outline is None for region in regions)
        regions = [region for region in regions if region.outline is not None]
        everything = repaired(np.array([region.outline for region in regions], object))
        negative = np.array([region.is_negative for region in regions], bool)
        outlines = everything[~negative]
        index = shapely.STRtree(outlines)
        labels = np.array([region.label for region in regions])
        owners, holes = labels[~negative], defaultdict(list)
        for hole, label in zip(everything[negative], labels[negative], strict=True):
            around = index.query(hole, "covered_by")
            around = around[shapely.area(index.geometries[around]) > hole.area]  # an object may fill the hole exactly
            if (own := around[owners[around] == label]).size:
                around = own
            cut = (
                around[[shapely.area(index.geometries[around]).argmin()]]
                if len(around)
                else index.query(hole, "intersects")
            )
            for k in cut.tolist():
                holes[k].append(hole)
        for k, own_holes in holes.items():
            outlines[k] = outlines[k].difference(shapely.union_all(own_holes))
        objects: dict[int, tuple[list[shapely.Geometry], Region]] = {}
        for n, (outline, region) in enumerate(
            zip(outlines, (one for one in regions if not one.is_negative), strict=True)
        ):
            objects.setdefault(region.label or -n, ([], region))[0].append(outline)
        for pieces, region in objects.values():
            yield pieces[0] if len(pieces) == 1 else shapely.union_all(pieces), region

    def _with(self, objects: Iterable[tuple[bytes, dict[str, Any]]]) -> Self:
        objects = list(objects)
        return replace(self, _packed=[packed for packed, _ in objects], _rows=[row for _, row in objects])

    def by_layers(self, layers: Collection[str]) -> Self:
        """With the layer for a class, where it is one of these in lower case, whatever its regions say."""

        def named(row: dict[str, Any]) -> dict[str, Any]:
            layer = canonical(row.get("layer", ""))
            return row | {"class": layer} if {layer.lower(), layer.removeprefix("layer_")} & set(layers) else row

        return self._with(zip(self._packed, map(named, self._rows), strict=True))

    def by_titles(self, titles: Collection[str]) -> Self:
        """With its own title for a class, such as `Kidney 2`, if that is one of these and it is no known structure."""

        def named(row: dict[str, Any]) -> dict[str, Any]:
            is_wanted = row.get("title", "").lower() in titles and row["class"] not in KNOWN_CLASSES
            return row | {"class": row["title"]} if is_wanted else row

        return self._with(zip(self._packed, map(named, self._rows), strict=True))

    def without_hosts(self) -> Self:
        """As nuclei: without the cells around them, and the annotations in which they were detected."""
        if not any(row.get("role") == "detection" for row in self._rows):
            return self
        return self._with(
            (packed, row)
            for packed, row in zip(self._packed, self._rows, strict=True)
            if row.get("role") == "detection"
            or (row["class"] in ("nucleus", SEARCHED, UNSEARCHED) and row["role"] != "cell")
        )

    def without_copies(self, source: str) -> Self:
        """With each outline once. Importing twice in QuPath, or adding twice in ImageJ, lays a copy on it unseen."""
        firsts: dict[tuple[bytes, str, object], dict[str, Any]] = {}
        for packed, row in zip(self._packed, self._rows, strict=True):
            firsts.setdefault((packed, row["class"], row.get("label")), row)
        if not (copies := len(self._rows) - len(firsts)):
            return self
        notify(f"{source}: left out {number_of(copies, 'outline')} that another of its class repeats exactly.")
        return self._with((packed, row) for (packed, *_), row in firsts.items())

    def separated(self, source: str, regions: Collection[str]) -> Self:
        """With each of the objects that were merged into one outline by itself. What has a label is one object."""
        objects, merged = list[tuple[bytes, dict[str, Any]]](), 0
        for packed, row in zip(self._packed, self._rows, strict=True):
            is_whole = (
                packed[1] != _WKB_MULTIPOLYGON or "label" in row or row["class"].lower() in (*SPREAD_OUT, *regions)
            )
            if is_whole or len(parts := objects_in(shapely.from_wkb(packed), row["class"])) == 1:
                objects.append((packed, row))
            else:
                objects += [(part.wkb, row) for part in parts]
                merged += 1
        if merged:
            count = len(objects) - len(self._rows) + merged
            notify(f"{source}: the separate pieces of {merged} outlines are {count} objects, unless --instances is on.")
        return self._with(objects)

    def _shift(self, slide: Slide, boxes: np.ndarray, source: str) -> np.ndarray:
        """Where the slide's corner lies in these outlines' coordinates."""
        if slide.canvas is None:
            return np.zeros(2)
        origin = np.array(slide.canvas.origin)
        if self.program == "ASAP":
            return origin
        shift = origin % HALO_GRID if (self.program, slide.canvas.vendor) == ("HALO", "mirax") else np.zeros(2)
        if _outside(boxes, shift, slide).any() and not _outside(boxes, origin, slide).any():
            notify(f"{source} fits the image only when counted from the corner of the whole glass slide, as it now is.")
            return origin
        return shift

    def placed(self, slide: Slide, scale: float | None, source: str) -> Structures:
        """The outlines on a slide, multiplied by `scale`. Without one, outlines that don't fit are an error."""
        if self.skipped:
            what = (
                "points, lines and rulers, which enclose"
                if self.skipped > 1
                else "point, line or ruler, which encloses"
            )
            notify(f"{source}: left out {self.skipped} {what} no area.")
        if len(self.planes) > 1:
            notify(f"{source}: the outlines were drawn on {len(self.planes)} planes, and all go on this one image.")
        if self.is_ours and self.extent == [0, 0, *slide.shape[::-1]]:
            scale = None  # it is meant for another file that is given with this one
        if scale is None and self.mpp and slide.known_spacing and abs(self.mpp / slide.mpp - 1) > 0.1:
            raise InputError(
                f"The outlines in {source} were drawn at {self.mpp:.4g} µm per pixel and the image has "
                f"{slide.mpp:.4g}: give --outline-scale {self.mpp / slide.mpp:.5g}, or 1 if they fit as they are."
            )
        factor = 1 if scale is None else check_positive("outline scale", scale)
        boxes = self.bounds * factor
        shift = self._shift(slide, boxes, source)
        outside = _outside(boxes, shift, slide)
        # Another resolution makes outlines overshoot. It can't make them negative, as HALO lets its users draw.
        overshoots = (boxes[:, :2] - shift > np.multiply(slide.shape, 1.02)).any()
        if factor > 1 and overshoots:
            raise InputError(
                f"The outlines in {source} overshoot the image when multiplied by {factor:g}. --outline-scale holds "
                "for all outlines, nuclei and regions that are given together: check it, or first apply it to the "
                "file that needs it, with `nephrolens convert`."
            )
        if outside.any() and (outside.all() or (scale is None and overshoots)):
            reach = np.nanmax(boxes[:, 2:] - shift, axis=0)
            raise InputError(
                f"{outside.sum()} of the {len(boxes)} outlines in {source} lie outside the image, which is "
                f"{slide.shape[1]} x {slide.shape[0]} px while they reach x={reach[1]:.0f}, y={reach[0]:.0f}: if they "
                "were drawn at another resolution, give --outline-scale (this image's width over that one's)."
            )
        table = pd.DataFrame(self._rows, columns=None if self._rows else ["class"])
        objects, parts = (
            _labelled(table.drop(columns=["layer", "title", "role"], errors="ignore")),
            [Structures.empty(slide.shape)],
        )
        for start in range(0, len(objects), BATCH):
            report("Reading outlines", start, len(objects))
            outlines = shapely.from_wkb(self._packed[start : start + BATCH])
            outlines = shapely.transform(outlines, lambda points: points * factor - shift)
            parts.append(Structures.from_outlines(outlines, objects.iloc[start : start + BATCH], slide.shape))
        if not outside.any():
            return Structures.concat(parts)
        notify(f"{source}: left out {outside.sum()} outlines that lie outside the image.")
        return Structures.concat(parts).take(~outside)


def _outside(boxes: np.ndarray, shift: np.ndarray, slide: Slide) -> np.ndarray:
    return (boxes[:, :2] - shift >= slide.shape).any(axis=1) | (boxes[:, 2:] - shift <= 0).any(axis=1)


def _labelled(objects: pd.DataFrame) -> pd.DataFrame:
    """Keep the labels that the file has, and give the next free ones to objects with none, or with a copied one."""
    given = pd.to_numeric(objects.get("label", pd.Series(np.nan, objects.index)), errors="coerce")
    given = given.where(
        (given > 0) & (given < 2**53) & (given % 1 == 0) & ~objects.assign(label=given).duplicated(["class", "label"])
    )
    fresh = given.isna().groupby(objects["class"]).cumsum() + given.groupby(objects["class"]).transform("max").fillna(0)
    return objects.assign(label=given.fillna(fresh).astype(np.int64))
