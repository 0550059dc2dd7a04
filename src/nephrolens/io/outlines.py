"""Structures from and to any file, chosen by its extension."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from nephrolens._utils.progress import notify
from nephrolens.core.classes import UNSEARCHED, ClassMap, canonical, parse_class_map
from nephrolens.core.errors import InputError, existing_file, reading
from nephrolens.core.lazy import Raster
from nephrolens.core.slide import Slide, Spacing
from nephrolens.core.structures import Structures, check_same_size
from nephrolens.io import drawing_files, label_images, placing
from nephrolens.io.atomic import output_path, writing
from nephrolens.io.drawing import SPREAD_OUT, UNCLASSIFIED, Drawing
from nephrolens.io.geojson import write_geojson
from nephrolens.io.label_images import LabelFile, planes_of
from nephrolens.io.masks import Mask, Origin, is_background, understood
from nephrolens.io.stored import read_stored, write_stored
from nephrolens.io.xml_outlines import write_imagescope
from nephrolens.settings import Importing
from nephrolens.settings.choices import DEFAULT_CLASS

READABLE = (*drawing_files.SUFFIXES, ".parquet", *label_images.SUFFIXES)
WRITABLE = (".geojson", ".json", ".xml", ".tif", ".tiff", ".parquet")

StructuresLike = str | Path | Structures | Drawing | Raster | Mapping[str, Raster]


def read_structures(
    source: StructuresLike, slide: Slide, how: Importing | None = None, regions: Iterable[str] = ()
) -> Structures:
    """The structures of a slide, from a file, a label array, or a label array for each class name.

    Drawn outlines that bear the name of one of `regions` keep it for a class, even if it is only a number.
    """
    how = how or Importing()
    class_map = parse_class_map(how.class_map) if how.class_map else None
    if isinstance(source, str | Path):
        return _from_file(existing_file(source), slide, how, class_map, {name.lower() for name in regions})
    if isinstance(source, Drawing):
        return _classified(source.placed(slide, how.outline_scale, "the shapes"), how.class_name, class_map)
    if isinstance(source, Structures):
        check_same_size(source.shape, slide.shape)
        return _classified(source, how.class_name, class_map)
    is_plain = (
        not isinstance(source, Mapping) and source.shape[:2] == slide.shape and source.shape[2:] in ((), (3,), (4,))
    )
    planes = (
        list(source.items()) if isinstance(source, Mapping) else [(None, source)] if is_plain else planes_of(source)
    )
    for _, plane in planes:
        if len(plane.shape) != 2 and plane.shape[:2] != slide.shape:
            raise InputError(f"The labels have shape {plane.shape}, like a stack: use one 2-D label image.")
        check_same_size(plane.shape[:2], slide.shape)
    return _from_planes(LabelFile(planes, Origin()), how, class_map) if planes else Structures.empty(slide.shape)


def _from_file(path: Path, slide: Slide, how: Importing, class_map: ClassMap | None, regions: set[str]) -> Structures:
    if (suffix := path.suffix.lower()) == ".parquet":
        with reading(path, "structures"):
            stored = read_stored(path)
        return read_structures(stored, slide, how)
    if suffix in drawing_files.SUFFIXES:
        structures = _from_drawing(path, slide, how, class_map, regions)
    elif suffix in label_images.SUFFIXES:
        file = label_images.read_label_file(path)
        if file.shape != slide.shape:
            _check_one_scene(slide, path)
        factor, shift = placing.mask_placement(file.shape, slide, how.outline_scale, path.name)
        structures = placing.placed(_from_planes(file, how, class_map), slide, factor, shift)
    else:
        raise InputError(f"{path.name} is not in a format of outlines that can be read: use {', '.join(READABLE)}.")
    if how.outline_scale is None:
        placing.check_on_tissue(structures, slide, path.name)
    return structures


def _check_one_scene(slide: Slide, path: Path) -> None:
    if slide.unchosen_scenes:
        raise InputError(
            f"{slide.name} has {slide.unchosen_scenes} scenes, and {path.name} doesn't say on which it was drawn: add "
            "#1, #2 and so on to the name of the slide's file."
        )


def _from_drawing(
    path: Path, slide: Slide, how: Importing, class_map: ClassMap | None, regions: set[str]
) -> Structures:
    drawing = drawing_files.read_drawing(path)
    if not drawing.is_ours:
        _check_one_scene(slide, path)
    if regions:
        drawing = drawing.by_titles(regions)
    if class_map:
        drawing = drawing.by_layers({source.lower() for sources in class_map.values() for source in sources})
    if canonical(how.class_name or "") == "nucleus":
        drawing = drawing.without_hosts()
    drawing = drawing.without_copies(path.name)
    with reading(path, "outlines"):
        if not how.instances and canonical(how.class_name or "") not in SPREAD_OUT:
            drawing = drawing.separated(path.name, regions)
        placed = drawing.placed(slide, how.outline_scale, path.name)
    if (is_aside := placed.is_class(UNSEARCHED)).any():
        placed = replace(placed.take(~is_aside), unmapped=placed.take(is_aside))
    return _classified(placed, how.class_name, class_map, regions)


def read_regions(
    regions: StructuresLike | None, slide: Slide, how: Importing, names: Iterable[str] = ()
) -> Structures | None:
    """Named regions, in any form that structures take. Of `names`, a number also means that layer or label value."""
    if regions is None:
        return None
    names = list(names)
    found = read_structures(regions, slide, Importing(instances=True, outline_scale=how.outline_scale), names)
    classes = found.objects["class"]
    numbers = classes.str.removeprefix("layer_").mask(classes == DEFAULT_CLASS, found.objects["label"].astype(str))
    return _with_unique_labels(found.assign(**{"class": classes.mask(numbers.isin(names), numbers)}))


def natural_shape(sources: Iterable[StructuresLike], scale: float | None) -> tuple[tuple[int, int], bool]:
    """The size of the image that some outlines belong to, if they say, or else one that holds them all."""
    reach = np.ones(2)
    for source in sources:
        if isinstance(source, Mapping):
            return natural_shape(source.values(), scale)
        if isinstance(source, str | Path) and Path(source).suffix.lower() in drawing_files.SUFFIXES:
            source = drawing_files.read_drawing(Path(source))
        if isinstance(source, Drawing):
            reach = np.fmax.reduce([reach, *source.bounds[:, 2:] * max(scale or 1, 1)])
            continue
        if isinstance(source, str | Path) and (path := existing_file(source)).suffix.lower() == ".parquet":
            with reading(path, "structures"):
                return read_stored(path).shape, True
        shape = label_images.read_label_file(Path(source)).shape if isinstance(source, str | Path) else source.shape
        return (shape[0], shape[1]), True
    return (int(reach[0]) + 1, int(reach[1]) + 1), False


def _from_planes(file: LabelFile, how: Importing, class_map: ClassMap | None) -> Structures:
    name, first = file.planes[0]
    if name is None:
        mask = understood(first, file.origin, how, class_map)
        if class_map:
            return label_images.from_class_map(mask, class_map)
        return label_images.from_instances(mask, canonical(how.class_name or DEFAULT_CLASS), trusted=how.instances)
    planes = [(canonical(name), plane) for name, plane in file.planes if file.is_ours or not is_background(name)]
    if not file.is_ours and [name for name, _ in planes] == [f"layer_{n + 1}" for n in range(max(len(planes), 2))]:
        numbers = {source.removeprefix("layer_") for sources in (class_map or {}).values() for source in sources}
        if not (planes := [(name, plane) for name, plane in planes if name.removeprefix("layer_") in numbers]):
            raise InputError(
                f"{file.origin.name} is a stack of {len(file.planes)} unnamed planes: if each is a class, name them by "
                "number (--class-map 1=glomerulus,2=tubule), or else use one 2-D label image."
            )
    parts = [replace(Structures.empty(file.shape), unmapped=file.unsearched)]
    origin = replace(file.origin, is_plane=True)
    for name, plane in planes:
        mask = Mask(plane) if file.is_ours else understood(plane, origin, how, None)
        parts.append(label_images.from_instances(mask, name, trusted=how.instances or file.is_ours))
    structures = _classified(_with_unique_labels(Structures.concat(parts)), how.class_name, class_map)
    is_kept = ~structures.objects["class"].map(is_background).to_numpy(bool) | file.is_ours
    return structures if is_kept.all() else structures.take(is_kept)


def _classified(
    structures: Structures, class_name: str | None, class_map: ClassMap | None, kept: Collection[str] = ()
) -> Structures:
    """Rename the classes that a file names. Those that the map doesn't mention keep their names."""
    names = structures.objects["class"]
    unnamed = [name for name in structures.classes if is_unnamed(name) and name not in kept]
    renamed = dict.fromkeys(unnamed, class_name) if class_name else {}
    if class_map:
        targets = {source.lower(): name for name, sources in class_map.items() for source in sources}
        for name in structures.classes:
            if target := targets.get(name.lower(), targets.get(name.removeprefix("layer_"))):
                renamed[name] = target
        if len(structures) and not renamed:
            notify(f"The class map names none of these outlines' classes, which are {', '.join(structures.classes)}.")
    if not renamed:
        return structures
    return _with_unique_labels(structures.assign(**{"class": names.replace(renamed).map(canonical)}))


def _with_unique_labels(structures: Structures) -> Structures:
    clashing = structures.objects["class"][structures.objects.duplicated(["class", "label"])].unique()
    return structures.assign(
        label=np.where(structures.is_class(*clashing), structures.numbered().labels, structures.labels)
    )


def is_unnamed(name: str) -> bool:
    return name in (UNCLASSIFIED, DEFAULT_CLASS) or name.removeprefix("layer_").isdecimal()


def write_structures(
    path: str | Path, structures: Structures, spacing: Spacing | None, table: pd.DataFrame | None = None
) -> Path:
    """Write structures in the format of the extension. GeoJSON also takes their measurements from `table`."""
    path = output_path(path, WRITABLE)
    with writing(path) as scratch:
        match path.suffix.lower():
            case ".parquet":
                write_stored(scratch, structures)
            case ".tif" | ".tiff":
                label_images.write_labels(scratch, structures, spacing)
            case ".xml":
                write_imagescope(scratch, structures, spacing[1] if spacing else None)
            case _:
                write_geojson(scratch, structures, table)
    return path
