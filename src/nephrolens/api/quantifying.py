"""The positive share and the positive cells of one slide."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from nephrolens._utils.progress import notify
from nephrolens.core.classes import ARTEFACT, ClassMapLike
from nephrolens.core.errors import InputError
from nephrolens.core.slide import PixelSize
from nephrolens.io import tables
from nephrolens.io.atomic import output_path
from nephrolens.io.outlines import StructuresLike
from nephrolens.io.settings import SettingsLike, files_named, settings_among
from nephrolens.io.slides import ImageLike
from nephrolens.pipeline import calibration
from nephrolens.pipeline.inputs import Inputs
from nephrolens.pipeline.pipeline import Pipeline
from nephrolens.pipeline.quantifying import quantities_table, remarks_on
from nephrolens.settings import Names, Numbers, PathName


def quantify(
    image: ImageLike,
    *,
    out: str | Path | None = None,
    mpp: PixelSize | None = None,
    regions: StructuresLike | None = None,
    structures: StructuresLike | None = None,
    stain: str | None = None,
    stain_vectors: Numbers | None = None,
    white: Numbers | None = None,
    threshold: float | None = None,
    region: str | None = None,
    classes: Names | None = None,
    model: PathName | None = None,
    species: str | None = None,
    skip_checks: bool | None = None,
    keep_artefacts: bool | None = None,
    class_map: ClassMapLike | None = None,
    class_name: str | None = None,
    instances: bool | None = None,
    outline_scale: float | None = None,
    settings: SettingsLike = None,
) -> pd.DataFrame:
    """Measure how much is positive, and return a row for the `tissue`, each region and each class of structure.

    Parameters
    ----------
    image
        A slide or image file, an RGB array, or a pyramid of arrays.
    out
        A `.csv` or `.parquet` file to write as well.
    regions, structures
        Named regions, and outlines of tufts, tubules, arteries and the like, in any form that `measure` takes.
    classes
        Structures to find first, such as `cortex,artery,tuft`, or `all`.
    threshold
        The calibrated optical density from which a pixel or a cell is positive.
    """
    chosen = settings_among(locals())
    path = None if out is None else output_path(out, tables.WRITABLE, *files_named(locals(), chosen))
    if chosen.finding.model and not chosen.finding.classes:
        raise InputError("Name what the model is to find (--classes).")
    pipeline = Pipeline(Inputs(image, mpp, structures=structures, regions=regions), chosen)
    slide = pipeline.slide
    slide.spacing  # noqa: B018  # an unknown pixel size is the first thing to report
    slide.require_color("quantifying a stain")
    pipeline.inputs = replace(pipeline.inputs, stain=calibration.slide_stain(slide, chosen.staining))
    if not (chosen.finding.classes and chosen.finding.keep_artefacts):  # no classes at all would mean glomeruli
        pipeline.settings = chosen.changed(classes=(*chosen.finding.classes, ARTEFACT))
    survey = pipeline.survey(*pipeline.corrected())
    table = quantities_table(slide, survey)
    if path:
        tables.write_table(path, table)
    for sentence in remarks_on(survey):
        notify(sentence)
    return table
