"""The readers, writers and sample that the manifest names."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import napari
import numpy as np
import pandas as pd
import tifffile
from PIL import Image

from nephrolens.core import lazy
from nephrolens.core.errors import InputError, reading
from nephrolens.core.lazy import Raster
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.datasets.synthetic import generate
from nephrolens.io import label_images, outlines, tables, tiff
from nephrolens.io.slides import is_slide, open_slide, scenes_of, slide_name
from nephrolens.settings import Importing
from nephrolens.widgets import layers
from nephrolens.widgets.canvas import REGION
from nephrolens.widgets.layers import LayerData

MOST_EDGES = 0.4  # of the pixels of a mask's objects, those that differ from the next

Reader = Callable[[Any], list[LayerData]]


def _paths(path: str | Sequence[str]) -> list[Path]:
    return [Path(one) for one in ([path] if isinstance(path, str | Path) else path)]


def _open_image() -> Any:
    """The image that outlines are meant for, if one is open."""
    viewer = napari.current_viewer()
    return layers.obvious_image([layer for layer in (viewer.layers if viewer else ()) if layer.ndim == 2])


def _stand_in(source: Any) -> Slide:
    return Slide.blank(outlines.natural_shape([source], None)[0], "the outlines")


def _class_layers(structures: Structures, place: dict[str, Any], path: Path | None) -> list[LayerData]:
    made = []
    for name in structures.classes:
        own = structures.of_class(name)
        style = layers.label_pyramid(own) | place | layers.class_style(name) | {"name": name, "opacity": 0.3}
        style |= {
            "features": layers.features_of(own, None),
            "metadata": {layers.STRUCTURES: own, layers.FILE: path and str(path)},
        }
        made.append((style.pop("data"), style, "labels"))
    return made


def _read_outlines(path: Path) -> list[LayerData]:
    if (image := _open_image()) is not None:
        slide, place = layers.slide_reader(image)(), layers.placement(image)
    else:
        slide, place = _stand_in(path), {}
    if not (structures := outlines.read_structures(path, slide)):
        raise InputError(f"{path.name} holds no outlines.")
    return _class_layers(structures, place, path)


def _palette_labels(path: Path) -> Raster | None:
    """The values of a palette image that is flat like a mask, and so no photograph in few colours."""
    if not path.is_file() or path.suffix.lower() not in label_images.SUFFIXES:
        return None
    with reading(path, "an image"):
        if tiff.is_tiff(path):
            with tifffile.TiffFile(path) as file:
                has_palette = file.pages.first.photometric == tifffile.PHOTOMETRIC.PALETTE
        else:
            with Image.open(path) as picture:
                has_palette = picture.mode == "P"
    if not has_palette or len(planes := label_images.read_label_file(path).planes) != 1:
        return None
    pairs = np.concatenate(
        [np.stack([one[:, 1:], one[:, :-1]]).reshape(2, -1) for one in lazy.patches(planes[0][1])], axis=1
    )
    steps = pairs[:, pairs[0] != pairs[1]]
    shown = np.sum(pairs[0] != np.bincount(pairs[0]).argmax())  # glass is flat in a photograph too
    return planes[0][1] if len(steps.T) <= MOST_EDGES * shown else None


def _read_slide(path: Path) -> list[LayerData]:
    if path.is_file() and tiff.is_tiff(path) and label_images.is_ours(tiff.Tiff(path)):
        return _read_outlines(path)
    if (labels := _palette_labels(path)) is not None:
        data, style, kind = layers.labels_layer(labels, slide_name(path), path)
        is_on_image = (image := _open_image()) is not None and layers.has_size(image, labels.shape)
        return [(data, style | (layers.placement(image) if is_on_image else {}), kind)]
    if len(scenes := scenes_of(path)) > 1:
        made = [layers.slide_layer(open_slide(scene), scene) for scene in scenes]
        return [(data, style | {"visible": n == 0}, kind) for n, (data, style, kind) in enumerate(made)]
    data, style, kind = layers.slide_layer(slide := open_slide(path), path)
    image = _open_image()
    is_label_image = slide.is_gray and image is not None and layers.has_size(image, slide.shape)
    return [(data, style | (layers.placement(image) if is_label_image and not slide.known_spacing else {}), kind)]


def slide_reader(path: str | Sequence[str]) -> Reader | None:
    if any(one.is_dir() and not is_slide(one) for one in _paths(path)):
        return None  # another plugin's
    return lambda paths: [layer for one in _paths(paths) for layer in _read_slide(one)]


def outline_reader(path: str | Sequence[str]) -> Reader:
    return lambda paths: [layer for one in _paths(paths) for layer in _read_outlines(one)]


def _structures_of(data: Any, about: dict[str, Any], kind: str) -> Structures:
    """A layer as napari hands it to a writer, on the pixels of the open image if there is one."""
    name, image = layers.class_named(about["name"]), _open_image()
    if (known := about["metadata"].get(layers.STRUCTURES)) is not None:
        return layers.as_painted(known, data[0] if about["multiscale"] else data)
    if image is not None and about["name"] in (viewer := napari.current_viewer()).layers:
        return layers.outlines_reader(viewer.layers[about["name"]], image, name)(
            layers.slide_reader(image)(), Importing(instances=True)
        )
    source = (
        layers.shapes_drawing(data, about["shape_type"], [name] * len(data), np.eye(3))
        if kind == "shapes"
        else data[0]
        if about["multiscale"]
        else data
    )
    return outlines.read_structures(source, _stand_in(source), Importing(class_name=name, instances=True))


def _with_outlines(data: list[LayerData]) -> list[LayerData]:
    """Save All also hands over the slide, and our previews and marks."""

    def holds_outlines(about: dict[str, Any], kind: str) -> bool:
        role = about["metadata"].get(layers.ROLE)
        return kind in ("labels", "shapes") and (role is None or role[0] in ("class", REGION))

    if not (kept := [one for one in data if holds_outlines(*one[1:])]):
        raise InputError("None of these layers holds outlines: find, import or draw some first.")
    return kept


def _is_as_measured(data: Any, about: dict[str, Any]) -> bool:
    """Whether a layer's features are still those of its objects. Those of a layer in use follow what is painted."""
    known = about["metadata"].get(layers.STRUCTURES)
    is_followed = known is None or about["multiscale"] or about["metadata"].get(layers.FOLLOWED)
    return bool(is_followed) or layers.as_painted(known, data) is known


def _table_of(data: list[LayerData]) -> pd.DataFrame | None:
    parts = [
        rows[rows["index"] > 0].drop(columns="index")
        for pixels, about, _ in data
        if {"index", "class", "label"} <= set(rows := about["features"]) and _is_as_measured(pixels, about)
    ]
    return pd.concat(parts, ignore_index=True) if parts else None


def write_outlines(path: str, data: list[LayerData]) -> list[str]:
    data = _with_outlines(data)
    image, found = _open_image(), Structures.concat([_structures_of(*one) for one in data])
    outlines.output_path(path, outlines.WRITABLE, image is not None and layers.file_of(image))
    spacing = None if image is None else layers.slide_reader(image)().known_spacing
    return [str(outlines.write_structures(path, found, spacing, _table_of(data)))]


def write_features(path: str, data: list[LayerData]) -> list[str]:
    if (table := _table_of(_with_outlines(data))) is None:
        raise InputError("These layers have no measurements yet: press Measure first.")
    return [str(tables.write_table(path, table))]


def synthetic_sample() -> list[LayerData]:
    tissue = generate(0, 1536, 0.2)
    image = layers.slide_layer(Slide.from_arrays([tissue.image], tissue.mpp, "synthetic PAS kidney"))
    return [image, *_class_layers(tissue.structures, {"scale": (tissue.mpp,) * 2, "units": "µm"}, None)]
