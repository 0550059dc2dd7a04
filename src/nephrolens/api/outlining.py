"""Finding structures and nuclei."""

from dataclasses import replace
from pathlib import Path

from nephrolens._utils.progress import notify
from nephrolens.core.classes import UNSEARCHED, ZONES, ClassMapLike, canonical
from nephrolens.core.errors import check_choice
from nephrolens.core.regions import FOUND, excluded, named_area
from nephrolens.core.slide import PixelSize
from nephrolens.core.structures import Structures, within
from nephrolens.io import outlines, tables
from nephrolens.io.atomic import output_path
from nephrolens.io.outlines import StructuresLike, write_structures
from nephrolens.io.settings import SettingsLike, files_named, settings_among
from nephrolens.io.slides import ImageLike
from nephrolens.pipeline.inputs import Inputs
from nephrolens.pipeline.nuclei import find_nuclei, nuclei_table
from nephrolens.pipeline.pipeline import Pipeline
from nephrolens.pipeline.summary import in_words, summarise
from nephrolens.segmentation import finders
from nephrolens.segmentation.interstitium import with_interstitium
from nephrolens.segmentation.nuclei import is_method
from nephrolens.settings import Finding, Names, Numbers, PathName
from nephrolens.settings.choices import NUCLEI_METHODS


def segment(
    image: ImageLike,
    *,
    out: str | Path | None = None,
    mpp: PixelSize | None = None,
    regions: StructuresLike | None = None,
    stain: str | None = None,
    method: str | None = None,
    model: PathName | None = None,
    species: str | None = None,
    classes: Names | None = None,
    cropped: bool | None = None,
    skip_checks: bool | None = None,
    keep_artefacts: bool | None = None,
    region: str | None = None,
    outline_scale: float | None = None,
    settings: SettingsLike = None,
) -> Structures:
    """Find glomeruli, or the `classes` named, and say how many there are.

    `numpy.asarray` turns the result into a label image.
    """
    chosen = settings_among(locals())
    path = None if out is None else output_path(out, outlines.WRITABLE, *files_named(locals(), chosen))
    pipeline = Pipeline(Inputs(image, mpp, regions=regions), chosen)
    slide, name = pipeline.slide, chosen.measuring.region
    listed = pipeline.split(Structures.empty(slide.shape))[1]
    is_to_be_found = name and canonical(name) in ZONES and not (listed and canonical(name) in listed.classes)
    wants_interstitium = pipeline.finding and "interstitium" in finders.wanted_classes(pipeline.finding)
    found = pipeline.find(named_area(listed, name) if name and not is_to_be_found else None)
    named = pipeline.split(found)[1]
    areas = pipeline.areas(named)
    if wants_interstitium and not found.is_class("interstitium").any():
        objects = with_interstitium(slide, found.keeping(~found.is_class(*ZONES)), areas[0].bounds() if areas else None)
        found = Structures.concat([objects, found.of_class(*ZONES)])
    found = found.keeping(found.is_class(*ZONES) | within(found, areas[0])) if areas else found
    found = replace(found, objects=found.objects.drop(columns=FOUND))
    if path:
        write_structures(path, found, slide.spacing)
    if found:
        notify(in_words(found, summarise(slide, found, named, areas)))
    return found


def nuclei(
    image: ImageLike,
    *,
    out: str | Path | None = None,
    mpp: PixelSize | None = None,
    method: str | None = None,
    model: PathName | None = None,
    structures: StructuresLike | None = None,
    table: str | Path | None = None,
    regions: StructuresLike | None = None,
    stain: str | None = None,
    stain_vectors: Numbers | None = None,
    region: str | None = None,
    class_map: ClassMapLike | None = None,
    class_name: str | None = None,
    instances: bool | None = None,
    outline_scale: float | None = None,
    settings: SettingsLike = None,
) -> Structures:
    """Find nuclei, by the `learned` method, the `watershed`, or a `model` of your own.

    `table` is a file for each nucleus's size, shape and texture, and for the one of `structures` that holds it.
    """
    chosen = settings_among(locals() | {"nuclei": model or method, "method": None, "model": None})
    inputs = files_named(locals() | {"table": None}, chosen)
    path = None if out is None else output_path(out, outlines.WRITABLE, *inputs)
    table = table and output_path(table, tables.WRITABLE, *inputs)
    if not model and not is_method(chosen.measuring.nuclei):
        check_choice("method for nuclei", chosen.measuring.nuclei, NUCLEI_METHODS)
    pipeline = Pipeline(Inputs(image, mpp, structures=structures, regions=regions), chosen.changed(Finding()))
    slide = pipeline.slide
    around, named = pipeline.split(Structures.empty(slide.shape) if structures is None else pipeline.found())
    found = find_nuclei(slide, chosen, area := next(iter(pipeline.areas(named)), None))
    found = found.take(~within(found, left_out)) if (left_out := excluded(named)) else found
    found = replace(found, unmapped=area.outside(UNSEARCHED) or None) if area else found
    if path:
        write_structures(path, found, slide.spacing)
    if table:
        tables.write_table(table, nuclei_table(slide, found, around, chosen.staining, named))
    notify(f"Found {len(found):,} nuclei.")
    return found
