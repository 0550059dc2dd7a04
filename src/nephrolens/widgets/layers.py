"""Between napari's layers and our slides and structures. Positions stop being world coordinates here."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Image, Labels, Shapes
from napari.utils.colormaps import CyclicLabelColormap

from nephrolens._utils.progress import notify
from nephrolens.core import lazy
from nephrolens.core.classes import KNOWN_CLASSES, REGION_NAMES, canonical, class_color
from nephrolens.core.errors import InputError
from nephrolens.core.lazy import LazyImage, Raster
from nephrolens.core.regions import FOUND, RANK
from nephrolens.core.slide import Slide, Spacing
from nephrolens.core.structures import DRAWN, Structures
from nephrolens.core.tiling import Box
from nephrolens.io import drawing, slides
from nephrolens.io.identity import is_present
from nephrolens.io.outlines import read_structures
from nephrolens.pipeline.editing import repainted
from nephrolens.settings import Importing
from nephrolens.settings.choices import DEFAULT_CLASS
from nephrolens.widgets import channels, napari_internals, units

SLIDE, FILE, STRUCTURES, ROLE = "nephrolens_slide", "nephrolens_file", "nephrolens_structures", "nephrolens_role"
FOLLOWED = "nephrolens_followed"
WHOLE_IN_MEMORY = 4096

LayerData = tuple[Any, dict[str, Any], str]


def load_units() -> None:
    """napari reads its table of units when it first needs one, which would hold up the first slide."""
    Image(np.zeros((2, 2)), units="µm")


@cache
def compile_labels() -> None:
    """From a job: napari compiles for seconds before it first draws labels, and would do so on the window's thread."""
    Labels(np.eye(4, dtype=np.uint32), **class_style("")).contour = 1


@cache
def compile_shapes() -> None:
    """The same for shapes."""
    Shapes([np.array([(0, 0), (0, 4), (1, 1), (4, 0)])], shape_type="polygon")


def file_of(layer: Any) -> Path | None:
    path = layer.metadata.get(FILE) or layer.source.path
    return Path(path) if path and is_present(Path(path)) else None


def levels_of(layer: Any) -> list[Raster]:
    return list(layer.data) if layer.multiscale else [layer.data]


def is_slide(layer: Any) -> bool:
    return isinstance(layer, Image) and ROLE not in layer.metadata


def obvious_image(candidates: Sequence[Any]) -> Any:
    """The latest colour image, or else the latest of any kind."""
    return max(filter(is_slide, reversed(candidates)), key=lambda image: image.rgb, default=None)


def holds_outlines(layer: Any) -> bool:
    """Whether it is the user's, and could be outlines. napari opens a label image as a grey image."""
    is_whole_numbers = isinstance(layer, Image) and not layer.rgb and np.dtype(layer.dtype).kind in "uib"
    return (isinstance(layer, Labels | Shapes) or is_whole_numbers) and ROLE not in layer.metadata


def class_named(layer_name: str) -> str:
    """Without the number that napari adds to a name that another layer has."""
    return canonical(re.sub(r" \[\d+\]$", "", layer_name))


def class_of(layer: Any) -> str | None:
    """The class that a layer's file or name gives it, if either does."""
    if STRUCTURES in layer.metadata:
        return next(iter(layer.metadata[STRUCTURES].classes), None)
    return name if (name := class_named(layer.name)) in KNOWN_CLASSES else None


def spacing_of(layer: Any) -> Spacing | None:
    """From the layer's scale, which without a unit is taken as µm. A scale of 1 without one says nothing."""
    steps, lengths = np.linalg.norm(_to_world(layer)[:2, :2], axis=0), units.micrometres(layer.units)
    if np.isnan(lengths).all() and np.allclose(steps, 1):
        return None
    steps = steps * np.nan_to_num(lengths, nan=1)
    return float(steps[0]), float(steps[1])


def is_at_spacing(layer: Any, spacing: Spacing) -> bool:
    return (own := spacing_of(layer)) is not None and np.allclose(own, spacing)


def slide_reader(layer: Any, split: Sequence[Any] = ()) -> Callable[[], Slide]:
    """Note what is needed of an image layer, or of all the channels that it was `split` into, for any thread."""
    levels, path, name = levels_of(layer), file_of(layer), layer.name
    known, spacing = layer.metadata.get(SLIDE), spacing_of(layer) if layer.ndim == 2 else None
    colormaps, planes = [one.colormap.name for one in split], list(map(levels_of, split))

    def read() -> Slide:
        if known is not None:
            return (
                known
                if known.known_spacing and spacing and np.allclose(known.spacing, spacing)
                else known.with_pixel_size(spacing)
            )
        stated = bits = None
        if split:
            channels.check_primaries(name, colormaps)
            notify("The red, green and blue layers are taken together, as one colour image.")
        own = [channels.joined(level) for level in zip(*planes, strict=True)] if split else levels
        if (spacing is None or levels[0].dtype == np.uint16) and path and slides.is_slide(path):
            stored, stated, bits = slides.read_levels(path)
            stated = stated if stored[0].shape[:2] == levels[0].shape[:2] else None
        return Slide.from_arrays(own, spacing or stated, slides.slide_name(path) if path else name, bits)

    return read


def _to_world(layer: Any) -> np.ndarray:
    origin, down, across = (
        np.array(layer.data_to_world(np.pad(point, (layer.ndim - 2, 0)))[-2:]) for point in ((0, 0), (1, 0), (0, 1))
    )
    return np.vstack([np.column_stack([down - origin, across - origin, origin]), (0, 0, 1)])


def matrix_between(source: Any, target: Any) -> np.ndarray:
    """From the pixels of one layer to those of another, whatever their units."""
    factors = np.diag([*units.factors(source.units, target.units), 1])
    return np.linalg.inv(_to_world(target)) @ factors @ _to_world(source)


def placement(image: Any, box: Box | None = None, step: Any = 1) -> dict[str, Any]:
    """The keywords that lay a new layer on an image, with its corner at `box` and pixels that span `step` of its."""
    step = np.broadcast_to(step, 2).astype(float)
    own = np.diag([*step, 1.0])
    own[:2, 2] = np.add(box[:2] if box else 0, (step - 1) / 2)
    matrix = _to_world(image) @ own
    if matrix[0, 1] or matrix[1, 0]:
        return {"affine": matrix, "units": image.units}
    return {"scale": matrix.diagonal()[:2], "translate": matrix[:2, 2], "units": image.units}


def has_size(image: Any, shape: Iterable[int]) -> bool:
    return tuple(image.level_shapes[0]) == tuple(shape)


def align(layer: Any, image: Any) -> None:
    """Lay a label image that has no place of its own on the image of its size."""
    if (
        not isinstance(layer, Shapes)
        and has_size(image, layer.level_shapes[0])
        and np.allclose(_to_world(layer), np.eye(3))
    ):
        for name, value in placement(image).items():
            setattr(layer, name, value)


def shapes_drawing(
    shapes: Sequence[np.ndarray], kinds: Sequence[str], names: Sequence[object], matrix: np.ndarray
) -> drawing.Drawing:
    """napari counts from the centre of a pixel, and we from its corner."""
    outlines = drawing.Drawing()
    for points, kind, name in zip(shapes, kinds, names, strict=True):
        points = points[:, -2:] @ matrix[:2, :2].T + matrix[:2, 2] + 0.5
        if np.ptp(points, axis=0).max() < 1 or (kind == "polygon" and len(np.unique(points, axis=0)) < 3):
            continue  # a stray click
        if kind == "ellipse":
            angles = np.linspace(0, 2 * np.pi, drawing.ELLIPSE_VERTICES, endpoint=False)
            points = (
                points.mean(axis=0)
                + np.column_stack([np.cos(angles), np.sin(angles)]) @ (points[[1, 3]] - points[0]) / 2
            )
        outlines.add(None if kind in ("line", "path") else drawing.polygon(points[:, ::-1]), name)
    return outlines


def as_painted(structures: Structures, labels: Raster) -> Structures:
    """The objects of a layer that we made, with whatever has been painted on it since."""
    if not isinstance(labels, np.ndarray) or labels.shape != structures.shape or not structures:
        return structures
    is_changed, new = repainted(structures, structures.classes[0], labels, np.asarray(structures.label_image()))
    return Structures.concat([structures.take(~is_changed), new]) if new or is_changed.any() else structures


def outlines_reader(layer: Any, image: Any, name: str | None = None) -> Callable[[Slide, Importing], Structures]:
    """Note what is needed of a Labels or Shapes layer, and return a function that places it on the image's pixels."""
    name, matrix = name or class_of(layer), matrix_between(layer, image)
    if isinstance(layer, Shapes):
        own = layer.features.get("class", pd.Series([None] * layer.nshapes, dtype=object))
        whole = slice(layer.nshapes - napari_internals.is_mid_shape(layer))
        shapes = shapes_drawing(layer.data[whole], layer.shape_type[whole], own.where(own.notna(), name)[whole], matrix)
        return lambda slide, how: read_structures(shapes, slide, replace(how, outline_scale=None))
    stored, path, labels = layer.metadata.get(STRUCTURES), file_of(layer), levels_of(layer)[0]
    is_unplaced = np.allclose(_to_world(layer), np.eye(3))

    def read(slide: Slide, how: Importing) -> Structures:
        if stored is not None:
            known = as_painted(stored, labels)
            if path and (known.shape != slide.shape or how.outline_scale):
                if known is not stored:
                    raise InputError(f"{name} was painted on at another size than the image's: open the image first.")
                placed = read_structures(path, slide, Importing(outline_scale=how.outline_scale))
                return read_structures(placed.of_class(*known.classes), slide, how)
            return read_structures(known, slide, how)
        how = replace(how, class_name=how.class_name or name or DEFAULT_CLASS)
        scale = matrix.diagonal()[:2]
        covers_image = np.allclose(scale * labels.shape[-2:], slide.shape, rtol=0.02)
        if (
            np.allclose(matrix, np.eye(3), atol=1e-6)
            or (is_unplaced and (labels.shape == slide.shape or not covers_image))
            or len(labels.shape) != 2
        ):
            return read_structures(labels, slide, how)
        if not np.allclose(matrix[[0, 1], [1, 0]], 0) or (scale <= 0).any():
            raise InputError("The labels are turned or mirrored against the image: give both layers the same rotation.")
        found = read_structures(labels, Slide([labels], None, slide.name), how)
        return found.transformed(scale, matrix[:2, 2] + (1 - scale) / 2, slide.shape)

    return read


def shows(layer: Any, image: Any, structures: Structures) -> bool:
    """Whether the values of a user's layer are the labels of these structures, in their place on the image."""
    if not isinstance(layer, Labels) or layer.ndim != 2:
        return False
    some = structures.take(np.unique(np.linspace(0, len(structures) - 1, 8).astype(int)))
    labels, matrix = levels_of(layer)[0], matrix_between(image, layer)
    points = (
        np.nan_to_num(some.inner_points @ matrix[:2, :2].T + matrix[:2, 2])
        .round()
        .astype(int)
        .clip(0, np.subtract(labels.shape, 1))
    )
    return all(
        np.asarray(labels[row, col]) == label for (row, col), label in zip(points.tolist(), some.labels, strict=True)
    )


def pyramid(shape: tuple[int, int], level: Callable[[int], Raster]) -> dict[str, Any]:
    """Layer data that is drawn on demand. The coarsest level, which napari reads for each thumbnail, is drawn once."""
    levels = [level(step) for step in lazy.pyramid_steps(shape)]
    levels[-1] = np.asarray(levels[-1])
    return {"data": levels if len(levels) > 1 else levels[0], "multiscale": len(levels) > 1}


def label_pyramid(structures: Structures) -> dict[str, Any]:
    return pyramid(structures.shape, lambda step: structures.label_image(step=step))


def value_pyramid(structures: Structures, values: np.ndarray) -> dict[str, Any]:
    """Each object filled with its value, on a background of NaN, which napari leaves clear."""
    table, positions = np.append(np.nan, values).astype(np.float32), np.arange(1, len(values) + 1) * np.isfinite(values)

    def level(step: int) -> LazyImage:
        drawn = structures.label_image(positions, step)
        return LazyImage(drawn.shape, np.float32, lambda box: table[lazy.read(drawn, box)])

    return pyramid(structures.shape, level)


def label_colors(colors: Iterable[tuple[int, int, int]]) -> CyclicLabelColormap:
    """RGB colours for the labels 1, 2, 3 and so on, in turn. napari's direct colour map would first compile."""
    return CyclicLabelColormap(colors=[(0, 0, 0, 0), *((*np.divide(color, 255), 1) for color in colors)])


def class_style(name: str) -> dict[str, Any]:
    return {"colormap": label_colors([class_color(name)]), "opacity": 0.9}


def features_of(structures: Structures, table: pd.DataFrame | None) -> pd.DataFrame:
    """A row for each object, under `index`. napari's own table takes row 0 for the background, so that one is blank."""
    rows = (
        structures.objects.drop(columns=[DRAWN, FOUND, RANK], errors="ignore")
        if table is None or table.empty
        else table
    )
    rows = rows.assign(**rows.select_dtypes(bool).astype("boolean")).copy()  # as one block, which is far quicker
    rows = rows.set_axis(pd.RangeIndex(1, len(rows) + 1)).reindex(range(len(rows) + 1))
    labels = rows["label"].fillna(0).astype(np.int64)
    return pd.concat([labels.rename("index"), rows.assign(label=labels)], axis=1)


def labels_layer(labels: Raster, name: str, path: Path) -> LayerData:
    """A label image as it is stored. A large one gets coarser levels, of every fourth pixel."""

    def coarser(finer: Raster) -> LazyImage:
        shape = tuple(side // 4 for side in finer.shape)
        return lazy.tiled(shape, finer.dtype, (256, 256), lambda box: lazy.read(finer, box.scaled((4, 4)))[::4, ::4])

    levels = [labels]
    while max(levels[-1].shape) > WHOLE_IN_MEMORY:
        levels.append(coarser(levels[-1]))
    levels[-1] = np.array(levels[-1])
    style = {"name": name, "multiscale": len(levels) > 1, "metadata": {FILE: str(path)}}
    return levels if len(levels) > 1 else levels[0], style, "labels"


def name_for(slide: Slide) -> str:
    """A slide's layer leaves the name of a class to that class's own."""
    return f"{slide.name} (slide)" if slide.name in (*KNOWN_CLASSES, *REGION_NAMES) else slide.name


def slide_layer(slide: Slide, path: Path | None = None) -> LayerData:
    """A slide as napari's layer data: lazy, multiscale and in µm. Levels that the file lacks are made on demand."""
    levels = list(slide.levels)
    while max(levels[-1].shape[:2]) > WHOLE_IN_MEMORY:
        rows, cols = levels[-1].shape[:2]
        levels.append(lazy.resampled(levels[-1], (math.ceil(rows / 4), math.ceil(cols / 4)), (4, 4)))
    levels[-1] = np.asarray(levels[-1])
    style: dict[str, Any] = {"name": name_for(slide), "rgb": not slide.is_gray, "multiscale": len(levels) > 1}
    style["metadata"] = {SLIDE: slide} | ({FILE: str(path)} if path else {})
    style |= {} if slide.is_gray else {"interpolation2d": "linear"}  # a grey image may be a mask
    if slide.known_spacing:
        style |= {"scale": slide.spacing, "units": "µm"}
    return levels if len(levels) > 1 else levels[0], style, "image"
