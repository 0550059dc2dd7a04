"""The table that the window shows of a slide, as the slide's folder keeps it."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from nephrolens.cohort.folder import BORROWED, STRUCTURES, TABLE, USER_FILES, SlideFolder
from nephrolens.cohort.sheet import Entry
from nephrolens.cohort.study import Study
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.io.identity import content_of
from nephrolens.io.outlines import write_structures
from nephrolens.io.settings import to_dict, with_options
from nephrolens.io.tables import read_table, write_table
from nephrolens.pipeline.patching import AREA, Measured
from nephrolens.pipeline.stages import MEASURE, STRUCTURES_FILE, TABLE_FILE
from nephrolens.stains.model import StainModel


def read_measured(folder: SlideFolder, slide: Slide, study: Study | None, entry: Entry | None) -> Measured | None:
    """The last table, unless the user's files, the pixel size or the study have changed since."""
    if (record := folder.measured()) is None or not folder.is_as_drawn((about := record.value)["drawn"]):
        return None
    if study and entry:
        if study.outcomes.get(entry.name, record).key != record.key:
            return None
        settings, stain = study.settings, None
    elif about["spacing"] == list(slide.known_spacing or ()):
        settings, stain = with_options(None, about["settings"]), about["stain"] and StainModel.from_dict(about["stain"])
    else:
        return None
    stored = folder.read(STRUCTURES) or Structures.empty(slide.shape)
    table = read_table(folder.file(TABLE), []).assign(slide=slide.name)
    return Measured(
        table, stored.of_class("interstitium"), settings, stain, stored.of_class(AREA) or None, about.get("release")
    )


def write_measured(folder: SlideFolder, slide: Slide, measured: Measured) -> None:
    def write(scratch: Path) -> dict[str, Any]:
        write_table(scratch / TABLE_FILE, measured.table)
        area = [measured.area.assign(**{"class": AREA})] if measured.area else []
        write_structures(scratch / STRUCTURES_FILE, Structures.concat([measured.interstitium, *area]), None)
        drawn = {what: content_of(folder.file(what)) for what in (*USER_FILES, BORROWED)}
        about = {"settings": to_dict(measured.settings), "stain": measured.stain and asdict(measured.stain)}
        return about | {"drawn": drawn, "spacing": slide.spacing, "release": measured.release}

    folder.store.put(MEASURE, "window", write, slide.name)
