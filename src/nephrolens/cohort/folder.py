"""One slide's folder: the results of its stages, and what its user drew. docs/formats.md describes the files."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from nephrolens._utils.places import application_data
from nephrolens.cohort import format_1
from nephrolens.core.errors import InputError, reading
from nephrolens.core.regions import RANK, settled, split_regions
from nephrolens.core.structures import Structures
from nephrolens.io.atomic import move, read_json, write_json
from nephrolens.io.identity import content_of
from nephrolens.io.outlines import write_structures
from nephrolens.io.stored import read_stored
from nephrolens.pipeline.corrections import Corrections
from nephrolens.pipeline.inputs import DRAWN_INPUTS
from nephrolens.pipeline.outliner import read_drawn
from nephrolens.pipeline.stages import ARTEFACTS, FIND, MEASURE
from nephrolens.pipeline.store import UNKEYED, Record, Store

NOTE_FORMAT = 1
SLIDES, SLIDE = "slides", "slide"
FOUND, STRUCTURES, TABLE, BORROWED = "found", "structures", "table", "layers"
OUTLINES, CORRECTIONS, REGIONS, NUCLEI = USER_FILES = "outlines", "corrections", "regions", "nuclei"


def folder_name(name: str) -> str:
    """A slide's name as any file system takes it."""
    return re.sub(r'[<>:"/\\|?*\x00-\x1f]|[. ]$', lambda found: f"%{ord(found[0]):02x}", name)


def recall(folder: Path, topic: str) -> dict[str, Any]:
    """What was chosen or noted on a topic, or nothing."""
    content = read_json(path, "a note", NOTE_FORMAT) if (path := folder / f"{topic}.json").is_file() else {}
    return {key: value for key, value in content.items() if key != "format"}


def remember(folder: Path, topic: str, content: dict[str, Any]) -> None:
    write_json(folder / f"{topic}.json", {"format": NOTE_FORMAT, **content})


@dataclass(frozen=True)
class SlideFolder:
    """It belongs to a slide's content, whatever the file is called. A run only ever reads what the user drew."""

    path: Path

    @classmethod
    def outside_a_study(cls, slide: Path) -> Self:
        """A folder among the user's application data, as slides often lie in archives that can't be written."""
        path = application_data() / SLIDES / str(content_of(slide))
        for earlier in path.parent.glob(f"*-{slide.stat().st_size}") if slide.is_file() and not path.exists() else ():
            if format_1.holds(slide, earlier.name):
                move(earlier, path)
        return cls(path)

    @property
    def store(self) -> Store:
        return Store(self.path)

    def file(self, what: str) -> Path:
        return self.path / f"{what}.parquet"

    def read(self, what: str) -> Structures | None:
        if not self.file(what).is_file():
            return None
        with reading(self.file(what), "structures"):
            return read_stored(self.file(what))

    def write(self, what: str, structures: Structures) -> None:
        write_structures(self.file(what), structures, None)

    def outlines(self) -> Structures | None:
        """The user's own, or else those that a run found or imported."""
        own = self.read(OUTLINES)
        return self.found() if own is None else own

    def found(self) -> Structures | None:
        try:
            found, record = self.read(FOUND), self.store.record(ARTEFACTS)
            artefacts = self.read(ARTEFACTS.name) if record and record.files else None
            return Structures.concat([found, artefacts]) if found is not None and artefacts else found
        except InputError as error:
            raise InputError(f"The outlines in {self.path} are damaged: run the study again to remake them.") from error

    def regions(self) -> Structures | None:
        """Those that its study measured with, and any that were drawn since."""
        file, drawn = self.file(STRUCTURES), self.read(REGIONS)
        with reading(file, "structures"):
            measured = read_stored(file, having=RANK) if file.is_file() else None
        parts = [one for one in (measured, drawn) if one]
        return settled(split_regions(parts[0].of_class(), Structures.concat(parts))[1]) if parts else None

    def corrections(self, shape: tuple[int, int]) -> Corrections:
        file = self.file(CORRECTIONS)
        return Corrections(read_drawn(file, shape)) if file.is_file() else Corrections.none(shape)

    def drawn_inputs(self) -> dict[str, Any]:
        """The user's files, under their names among the pipeline's inputs."""
        return {name: self.file(what) for what, name in DRAWN_INPUTS.items() if self.file(what).is_file()}

    def is_as_drawn(self, drawn: dict[str, str | None]) -> bool:
        """Whether the user's files are those that a table was measured with."""
        return all(format_1.holds(self.file(what), known) for what, known in drawn.items())

    def measured(self) -> Record | None:
        """The record of its table, if that is whole."""
        record = self.store.whole(MEASURE)
        return replace(record, value=format_1.measured_in(record.value)) if record and record.key == UNKEYED else record

    def forget_results(self) -> None:
        for stage in (MEASURE, FIND, ARTEFACTS):
            for name in (f"{stage.name}.json", *stage.files):
                (self.path / name).unlink(missing_ok=True)

    def owner(self) -> tuple[str | None, str | None]:
        """The content and the section of the slide that it belongs to, where that is known."""
        with suppress(InputError, KeyError):
            if about := recall(self.path, SLIDE):
                return about["content"], about["section"]
            return format_1.owner_in(
                *(record.value if (record := self.store.record(one)) else {} for one in (MEASURE, FIND))
            )
        return None, None

    def note(self, **about: Any) -> None:
        """Add to what is noted of the slide."""
        known: dict[str, Any] = {}
        with suppress(InputError):
            known = recall(self.path, SLIDE)
        if known | about != known:
            remember(self.path, SLIDE, known | about)
