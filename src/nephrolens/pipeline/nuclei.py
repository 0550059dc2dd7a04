"""The nuclei of a slide: as outlines to look at, or as the compact arrays that features count."""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd

from nephrolens._utils.progress import notify
from nephrolens.core import run_length as rle
from nephrolens.core.classes import KNOWN_CLASSES, REGION_NAMES, SEARCHED
from nephrolens.core.errors import InputError
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures, within
from nephrolens.features import morphology, nuclear_morphometry, radiomics
from nephrolens.features.family import Nuclei, Protocol
from nephrolens.features.table import identify, measure_objects
from nephrolens.io.outlines import StructuresLike, read_structures, write_structures
from nephrolens.io.stored import read_stored
from nephrolens.io.tables import write_table
from nephrolens.io.unsearched import unsearched
from nephrolens.pipeline.calibration import slide_stain
from nephrolens.segmentation.nuclei import gathered, is_method, nuclei_in_bands, why_no_nuclei
from nephrolens.settings import Importing, Settings, Staining
from nephrolens.settings.choices import NUCLEI_METHODS
from nephrolens.stains.shading import evenly_lit

MEASURES, MASKS = NUCLEI_FILES = "counted.parquet", "counted_masks.parquet"
LARGEST_TO_MEDIAN = 5  # of the areas of nuclei


def find_nuclei(slide: Slide, settings: Settings, area: Structures | None = None) -> Structures:
    """The nuclei of a slide, or of `area`, by the method that the setting `nuclei` names."""
    slide, method = evenly_lit(slide), settings.measuring.nuclei
    stain = slide_stain(slide, settings.staining, area) if method == "watershed" and not why_no_nuclei(slide) else None
    found = gathered(slide, (band.take(within(band, area)) for band in nuclei_in_bands(slide, method, stain, area)))
    if not found:
        notify(f"No nuclei were found in {slide.name}: it may be blank glass, or its pixel size may be wrong.")
    return found


def nuclei_file(name: str) -> Path:
    if not Path(name).is_file():
        raise InputError(f"Nuclei '{name}' is neither a method nor a file: use {', '.join(NUCLEI_METHODS)} or a path.")
    return Path(name)


def read_nuclei(source: StructuresLike, slide: Slide, how: Importing) -> Structures:
    """Nuclei may bear a class of their own, such as `Positive`. Cells, structures and regions beside them are none."""
    found = read_structures(source, slide, Importing(class_name="nucleus", outline_scale=how.outline_scale))
    is_plain, is_classed = found.is_class("nucleus", SEARCHED), ~found.is_class(*KNOWN_CLASSES, *REGION_NAMES, SEARCHED)
    if is_classed.any() and (plain := found.of_class("nucleus")):
        is_classed &= found.areas <= LARGEST_TO_MEDIAN * np.median(plain.areas)
        is_classed[found.holding(plain.centroids)[0]] = False
    if found and not (is_plain | is_classed).any():
        raise InputError(f"The nuclei were given as outlines of {', '.join(found.classes)}: choose the file of nuclei.")
    nuclei = found.assign(**{"class": found.objects["class"].mask(is_classed, "nucleus")}).take(is_plain | is_classed)
    if beyond := unsearched(found):
        notify(f"The given nuclei are of a part of {slide.name}. Elsewhere, the learned method finds them.")
        nuclei = Structures.concat([nuclei, beyond.outside(SEARCHED)])
    return nuclei.numbered() if is_classed.any() else nuclei


def describe_nuclei(slide: Slide, nuclei: Structures, protocol: Protocol) -> pd.DataFrame:
    """Each nucleus's size, shape and texture."""
    columns = {column.format(protocol.channels[0]): one.name for one, column in nuclear_morphometry.MEASURES.items()}
    parts = measure_objects(slide, nuclei, np.arange(len(nuclei)), [radiomics.FAMILY, morphology.FAMILY], protocol)
    return pd.concat([part[list(columns)].copy() for part in parts]).sort_index().rename(columns=columns)


def nuclei_table(
    slide: Slide, found: Structures, around: Structures | None, settings: Staining, regions: Structures | None = None
) -> pd.DataFrame:
    """A row for each nucleus, with the label and class of the smallest structure around it."""
    rows = identify(slide, Structures.concat([found, *filter(None, [around])]), regions).iloc[: len(found)]
    protocol = Protocol(slide_stain(slide, settings, found))
    return rows.join(describe_nuclei(evenly_lit(slide), found, protocol).add_prefix("nucleus_"))


def count_nuclei(
    slide: Slide,
    area: Structures,
    method: str,
    given: Structures | None,
    protocol: Protocol,
    described: bool,
    keep_masks: bool,
) -> Nuclei | None:
    """Those that are `given`, and those that `method` finds in any part of `area` that wasn't searched for them."""
    bands: Iterable[Structures]
    if given is not None and SEARCHED in given.classes:
        searched = given.of_class(SEARCHED)
        found = nuclei_in_bands(
            slide, method if is_method(method) else "learned", protocol.stain, area.without(searched)
        )
        bands = chain([given.of_class("nucleus")], (band.take(~within(band, searched)) for band in found))
    elif given is not None:
        bands = [given]
    elif (reason := why_no_nuclei(slide)) and not keep_masks:
        notify(f"{reason}, so the nuclear features are NaN.")
        return None
    else:
        bands = nuclei_in_bands(slide, method, protocol.stain, area)
    parts, masks = [], []
    for band in chain([Structures.empty(slide.shape)], bands):
        masks += [band] * keep_masks
        lengths = rle.axis_lengths(band.runs, band.offsets, *slide.spacing)[:, 0]
        part = pd.DataFrame({"row": band.centroids[:, 0], "col": band.centroids[:, 1], "length": lengths})
        parts.append(part.join(describe_nuclei(slide, band, protocol)) if described else part)
    table = pd.concat(parts).dropna(subset="row").sort_values(["row", "col"])
    return _from_table(table, gathered(slide, masks) if keep_masks else None)


def _from_table(table: pd.DataFrame, masks: Structures | None) -> Nuclei:
    return Nuclei(table[["row", "col"]].to_numpy(), {name: table[name].to_numpy() for name in table.columns[2:]}, masks)


def write_counted(folder: Path, nuclei: Nuclei) -> None:
    write_table(folder / MEASURES, pd.DataFrame(nuclei.centroids, columns=["row", "col"]).assign(**nuclei.measures))
    if nuclei.masks is not None:
        write_structures(folder / MASKS, nuclei.masks, None)


def read_counted(folder: Path, with_masks: bool) -> Nuclei:
    return _from_table(pd.read_parquet(folder / MEASURES), read_stored(folder / MASKS) if with_masks else None)
