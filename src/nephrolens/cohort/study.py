"""A study: its slides, its choices, and how each slide came out. docs/formats.md describes the files."""

import os
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from importlib.metadata import PackageNotFoundError, distributions, version
from pathlib import Path
from typing import Any, Self

import pandas as pd

from nephrolens._utils.progress import merged
from nephrolens.cohort import format_1
from nephrolens.cohort.folder import SLIDES, STRUCTURES, SlideFolder, folder_name, recall, remember
from nephrolens.cohort.ratings import slide_scores, with_grades
from nephrolens.cohort.sheet import Entry
from nephrolens.core.errors import InputError, reading
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.features.table import Speed
from nephrolens.io.atomic import read_json, write_json
from nephrolens.io.identity import glance_at, is_present
from nephrolens.io.settings import FILE_SETTINGS, STUDY_FORMAT, file_of, to_dict, with_options
from nephrolens.io.slides import open_slide
from nephrolens.io.tables import read_table
from nephrolens.pipeline.calibration import Colors
from nephrolens.pipeline.inputs import Inputs
from nephrolens.pipeline.pipeline import Pipeline
from nephrolens.settings import Settings
from nephrolens.settings.choices import ALL_CLASSES, AUTO_STAIN
from nephrolens.stains.model import StainModel

MANIFEST, PENDING, POOLED, SUMMARY = "study.json", "unfinished.json", "table.parquet", "summary.csv"
RESULTS, ANIMALS, COMPARISON = "results.csv", "animals.csv", "comparison"
LIBRARIES = (
    "napari-nephrolens",
    "numpy",
    "numba",
    "opencv-python-headless",
    "onnxruntime",
    "tifffile",
    "scipy",
    "pandas",
)


def _version(library: str) -> str | None:
    """Of whichever build is installed, such as onnxruntime-gpu."""
    with suppress(PackageNotFoundError):
        return version(library)
    builds = (one for one in distributions() if (one.name or "").startswith(library.partition("-")[0]))
    return ", ".join(f"{one.version} ({one.name})" for one in builds) or None


@dataclass(frozen=True)
class Outcome:
    """How one slide came out: the `key` and `value` of its table's record, or the `problem` that stopped it."""

    key: str | None = None
    value: dict[str, Any] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    problem: str | None = None


@dataclass(frozen=True)
class Study:
    """A cohort, and what is one for all of its slides. As `study.json` holds it, it describes `table.parquet`.

    Attributes
    ----------
    given_mpp
        The pixel size that was given for the slides whose row gives none.
    usual_classes
        What is found on bare slides where the settings name no classes.
    mpp
        The pixel size at which slides are measured.
    stain
        The stain of the slides whose own is stated nowhere.
    stains, reference_colors
        For each stain, its model, and the colour statistics that slides are normalised to, if they are.
    is_human
        Whether the glomeruli of the slides whose species is stated nowhere look human, taken together.
    notices
        What was said as these were settled.
    outcomes
        Under each slide's name. There are none until a run has finished.
    """

    path: Path
    entries: list[Entry]
    settings: Settings
    given_mpp: float | None = None
    usual_classes: tuple[str, ...] = (ALL_CLASSES,)
    mpp: float | None = None
    stain: str | None = None
    stains: dict[str, StainModel] = field(default_factory=dict)
    reference_colors: dict[str, Colors] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)
    outcomes: dict[str, Outcome] = field(default_factory=dict)
    is_human: bool | None = None

    @staticmethod
    def is_at(path: object) -> bool:
        return isinstance(path, str | Path) and (Path(path) / MANIFEST).is_file()

    @classmethod
    def open(cls, path: str | Path, *, with_unfinished: bool = False) -> Self:
        """The study as it last finished, or as a later run that was cut short meant it to be."""
        path = Path(path).resolve()
        if not cls.is_at(path):
            raise InputError(f"{path} is not a study: choose the folder that `nephrolens run` wrote.")
        file = path / PENDING if with_unfinished and (path / PENDING).is_file() else path / MANIFEST
        content = read_json(file, "a study", STUDY_FORMAT)
        with reading(file, "a study"):
            content = _from_format_1(path, content) if content.get("format", 1) == 1 else content
            files = {name: str(_located(path, *own)) for name, own in content["setting_files"].items()}
            # Slides that are measured again are calibrated, even in a study from before that was done.
            sorting = {"by_centres": bool(content["settings"].get("colors"))}
            return cls(
                path,
                [Entry(**row | {"files": _slide_files(path, row["files"])}) for row in content["slides"]],
                with_options(None, content["settings"] | files),
                content["given_mpp"],
                tuple(content["usual_classes"]),
                content["mpp"],
                content["stain"],
                {name: StainModel.from_dict(sorting | model) for name, model in content["stains"].items()},
                content["reference_colors"],
                content["notices"],
                {name: Outcome(**own) for name, own in content["outcomes"].items()},
                content.get("is_human"),
            )

    def save(self, name: str = MANIFEST) -> None:
        def whereabouts(file: Path) -> list[str | None]:
            relative = Path(os.path.relpath(file, self.path)) if file.anchor == self.path.anchor else file
            return [relative.as_posix(), str(file), glance_at(file)]

        named = {name: file.resolve() for name in FILE_SETTINGS if (file := file_of(self.settings, name))}
        content = {
            "format": STUDY_FORMAT,
            "versions": {name: _version(name) for name in LIBRARIES},
            "settings": to_dict(self.settings),
            "setting_files": {name: whereabouts(file) for name, file in named.items()},
            **{
                name: getattr(self, name)
                for name in ("given_mpp", "usual_classes", "mpp", "stain", "reference_colors", "is_human", "notices")
            },
            "stains": {name: asdict(model) for name, model in self.stains.items()},
            "slides": [
                asdict(entry) | {"files": {what: whereabouts(file) for what, file in entry.files.items()}}
                for entry in self.entries
            ],
            "outcomes": {name: asdict(outcome) for name, outcome in self.outcomes.items()},
        }
        write_json(self.path / name, content)

    def recall(self, topic: str) -> dict[str, Any]:
        """What the user chose or noted on a topic, or nothing."""
        return recall(self.path, topic)

    def remember(self, topic: str, content: dict[str, Any]) -> None:
        remember(self.path, topic, content)

    def table(self) -> pd.DataFrame:
        """A row for each object of every slide."""
        if not (self.path / POOLED).is_file():
            raise InputError(
                f"The run of {self.path.name} is unfinished: run it again, and it goes on where it stopped."
            )
        return with_grades(read_table(self.path / POOLED, []), slide_scores(self))

    def entry(self, name: str) -> Entry:
        for entry in self.entries:
            if entry.name == name:
                return entry
        raise InputError(
            f"The study has no slide called '{name}': choose from {', '.join(one.name for one in self.entries[:20])}."
        )

    def folder(self, entry: Entry) -> SlideFolder:
        return SlideFolder(self.path / SLIDES / (entry.folder or folder_name(entry.name)))

    def stain_of(self, entry: Entry) -> str | None:
        stated = entry.settings(self.settings).staining.stain
        return self.stain if stated == AUTO_STAIN else stated

    def check_unchanged(self, entry: Entry) -> None:
        """What is stored with a slide must never be laid on another of its name."""
        if entry.content and is_present(file := entry.files["slide"]) and not format_1.holds(file, entry.content):
            raise InputError(f"{file} is no longer the file that the study measured: run the study again.")

    def slide(self, entry: Entry) -> Slide:
        self.check_unchanged(entry)
        return replace(open_slide(entry.files["slide"], entry.mpp), name=entry.name)

    def structures(self, entry: Entry) -> Structures:
        """The objects that the study's table has of a slide."""
        record, outcome = self.folder(entry).measured(), self.outcomes.get(entry.name, Outcome())
        if record is None or record.key != outcome.key or (stored := self.folder(entry).read(STRUCTURES)) is None:
            raise InputError(
                f"The outlines of {entry.name} have changed since its table was made: run the study again."
            )
        return stored

    @cached_property
    def _sections(self) -> tuple[str, ...]:
        return tuple(sorted({entry.section for entry in self.entries if entry.section}))

    @cached_property
    def _memory(self) -> dict[Any, Any]:
        return {}

    def pipeline(self, entry: Entry, workers: int | None = None) -> Pipeline:
        """A slide's stages, as the study runs them."""
        settings, stain, folder = entry.settings(self.settings), self.stain_of(entry) or "", self.folder(entry)
        inputs = Inputs(
            entry.files["slide"],
            entry.mpp,
            entry.name,
            entry.pixels or entry.content,
            entry.files.get("structures"),
            entry.files.get("regions"),
            entry.files.get("nuclei"),
            **folder.drawn_inputs(),
            section=entry.section,
            sections=self._sections,
            usual_classes=self.usual_classes,
            stain=self.stains.get(stain),
            reference_colors=self.reference_colors.get(stain),
            is_stain_assumed=settings.staining.stain == AUTO_STAIN,
            is_human=None if settings.finding.species else self.is_human,
        )
        return Pipeline(
            inputs, settings.changed(measure_at=self.mpp), folder.store, Speed(workers=workers), self._memory
        )

    def measured_entries(self) -> list[Entry]:
        return [one for one in self.entries if one.name in self.outcomes and not self.outcomes[one.name].problem]

    def problems(self) -> dict[str, str]:
        return {name: outcome.problem for name, outcome in self.outcomes.items() if outcome.problem}

    def all_notices(self) -> list[str]:
        """All that was said of the study and its slides as they were measured."""
        return [*self.notices, *merged((name, one) for name, own in self.outcomes.items() for one in own.notices)]

    def summary(self) -> pd.DataFrame:
        """A row for each slide: the sheet's columns, and what its run noted or why it failed."""
        rows, spellings = [], dict[str, str]()  # slides may differ in the letter case of a region's name
        for entry in self.entries:
            outcome = self.outcomes.get(entry.name, Outcome(problem="Not measured yet."))
            noted = {} if outcome.problem else {"stain": self.stain_of(entry), **outcome.value["summary"]}
            common = {name: spellings.setdefault(name.casefold(), name) for name in noted}
            noted = {name if common[name] in noted else common[name]: value for name, value in noted.items()}
            rows.append({"slide": entry.name, **entry.about, **noted, "problem": outcome.problem})
        scores = slide_scores(self)
        table = (table := pd.DataFrame(rows)).join(scores.drop(columns=table.columns, errors="ignore"), on="slide")
        return table.reindex(
            columns=[*dict.fromkeys([*table.drop(columns="problem"), "objects", "rejected"]), "problem"]
        )


def _located(home: Path, relative: str, whole: str, known: str | None) -> Path:
    """A study may have moved with its files, or without, and another file of that name may then lie where one did."""
    near = (home / relative).resolve()
    if near == Path(whole) or not is_present(near):
        return Path(whole)
    is_same = format_1.holds(near, known) if format_1.is_fingerprint(known) else known in (None, glance_at(near))
    return near if is_same or near.is_relative_to(home) else Path(whole)


def _slide_files(home: Path, stored: dict[str, list[Any]]) -> dict[str, Path]:
    """Outlines that came along with their slide may have been edited since."""
    slide = _located(home, *stored["slide"])
    has_moved = slide != Path(stored["slide"][1])
    return {
        what: slide if what == "slide" else _located(home, near, whole, None if has_moved else known)
        for what, (near, whole, known) in stored.items()
    }


def _from_format_1(path: Path, content: dict[str, Any]) -> dict[str, Any]:
    """Each slide's outcome then lay in its own folder, and a pixel size that was given for all stood in every row."""
    slides, outcomes = [], {}
    is_common = len({row["mpp"] for row in content["slides"]}) == 1
    for row in content["slides"]:
        folder = SlideFolder(path / SLIDES / folder_name(row["name"]))
        known, record, problem = folder.owner()[0], folder.measured(), recall(folder.path, "failure").get("message")
        files = {what: [*both, known if what == "slide" else None] for what, both in row["files"].items()}
        slides.append(
            row
            | {
                "files": files,
                "content": known,
                "folder": folder.path.name,
                "mpp_is_common": is_common and bool(row["mpp"]),
            }
        )
        if problem or (record and "summary" in record.value):
            outcome = Outcome(record.key, record.value) if record and not problem else Outcome(problem=problem)
            outcomes[row["name"]] = asdict(outcome)
    new: dict[str, Any] = {"given_mpp": None, "usual_classes": [], "setting_files": {}, "notices": []}
    return content | new | {"slides": slides, "outcomes": outcomes if (path / POOLED).is_file() else {}}
