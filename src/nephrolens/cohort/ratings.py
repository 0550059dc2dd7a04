"""Blind scoring as it is stored: the pictures that were drawn by lot, and each rater's answers. See docs/review.md."""

import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from nephrolens.cohort import format_1
from nephrolens.cohort.folder import CORRECTIONS, SlideFolder, recall, remember
from nephrolens.cohort.sheet import Entry
from nephrolens.core.classes import CORTEX, MEDULLA, canonical
from nephrolens.core.errors import InputError, reading
from nephrolens.core.regions import excluded
from nephrolens.core.structures import Structures
from nephrolens.io.identity import digest
from nephrolens.pipeline.corrections import KEPT, Corrections

if TYPE_CHECKING:
    from nephrolens.cohort.study import Study

SCORING = "scoring"
GRADES = range(5)
FILLED = (0.75, 0.25)  # the share of a field that must be cortex; the second is for a slide too narrow for the first
SAMPLES = 16  # along a field's side


@dataclass(frozen=True)
class Kind:
    """What is shown, the stem of its columns, what a grade is the extent of, and the usual tags under their keys."""

    name: str
    title: str
    stem: str
    extent: str
    per_slide: int
    tags: Mapping[str, str]


GLOMERULI = Kind(
    "glomeruli",
    "Glomeruli, for sclerosis",
    "sclerosis",
    "of the tuft is sclerosed",
    50,
    {"S": "segmental sclerosis", "G": "global sclerosis", "C": "crescent"},
)
FIELDS = Kind("fields", "Cortical fields, for tubular injury", "tubular_injury", "of the tubules are injured", 10, {})
KINDS = (GLOMERULI, FIELDS)


@dataclass(frozen=True)
class Item:
    """One picture: its slide, its box there, and a (row, column) point inside what is scored."""

    id: str
    folder: str
    content: str | None
    section: str | None
    box: Sequence[int]
    point: Sequence[float]


@dataclass(frozen=True)
class Answer:
    grade: int | None = None
    tags: Sequence[str] = ()
    is_unusable: bool = False


@dataclass(frozen=True)
class Scored:
    """A slide whose pictures may be scored, in the `region` of its study. Without `regions`, its folder has them."""

    folder: SlideFolder
    content: str | None = None
    section: str | None = None
    region: str | None = None
    regions: Structures | None = None

    def still_counts(self, kind: Kind, items: Sequence[Item]) -> np.ndarray:
        """Which pictures Review hasn't removed, and the regions haven't left out, since they were drawn by lot."""
        if kind is not GLOMERULI:
            steps = (np.arange(SAMPLES) + 0.5) / SAMPLES
            boxes, grid = np.array([one.box for one in items]), np.dstack(np.meshgrid(steps, steps)).reshape(-1, 1, 2)
            points = np.floor(boxes[:, :2] + grid * (boxes[:, 2:] - boxes[:, :2])).reshape(-1, 2)
            return are_filled(self._counts_at(points, in_cortex=True).reshape(-1, len(items)).mean(axis=0))
        counts = self._counts_at(points := np.array([one.point for one in items], float), in_cortex=False)
        if outlines := self.folder.read(CORRECTIONS):
            judged = outlines.of_class("glomerulus")
            counts &= (judged.locate(points) < 0) | (Corrections(judged).having(KEPT).locate(points) >= 0)
        return counts

    def _counts_at(self, points: np.ndarray, in_cortex: bool) -> np.ndarray:
        counts = np.ones(len(points), bool)
        if regions := self.folder.regions() if self.regions is None else self.regions:
            wanted = [canonical(name).lower() for name in (self.section, self.region, in_cortex and CORTEX) if name]
            for name in (name for name in regions.classes if name.lower() in wanted):
                counts &= regions.of_class(name).locate(points) >= 0
            for left_out in filter(None, [excluded(regions), regions.of_class(MEDULLA) if in_cortex else None]):
                counts &= left_out.locate(points) < 0
        return counts


def are_filled(shares: np.ndarray) -> np.ndarray:
    """Which of a slide's fields hold enough cortex."""
    return shares >= (FILLED[0] if shares.max() >= FILLED[0] else FILLED[1])


def rater_key(name: str) -> str:
    """One rater, however they type their name."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


@dataclass(frozen=True)
class Ratings:
    """The scoring of one kind, in a study or on one slide. `slides` are under their present names."""

    home: Path
    kind: Kind
    slides: Mapping[str, Scored]

    @classmethod
    def of(cls, study: Study, kind: Kind, entries: Sequence[Entry] | None = None) -> Self:
        region, entries = study.settings.measuring.region, study.entries if entries is None else entries
        slides = {one.name: Scored(study.folder(one), one.content, one.section, region) for one in entries}
        return cls(study.path, kind, slides)

    @property
    def folder(self) -> Path:
        return self.home / SCORING / self.kind.name

    def plan(self) -> dict[str, Any]:
        """Its `items` in the order in which they are shown, their `side_um`, the number `per_slide`, and own `tags`."""
        return {"items": [], "tags": []} | recall(self.folder, "plan")

    def save_plan(self, **changes: Any) -> None:
        remember(self.folder, "plan", self.plan() | changes)

    def slide_of(self, folder: str, content: str | None, section: str | None) -> str | None:
        """Scores follow a slide's content, and never pass to another file of its name."""
        alike = {
            name: own.folder.path.name == folder
            for name, own in self.slides.items()
            if own.section == section
            and (own.content == content or (own.folder.path.name == folder and format_1.is_fingerprint(own.content)))
        }
        return max(alike, key=alike.__getitem__, default=None)

    def items(self) -> dict[str, tuple[str, Item]]:
        """Each with its slide's name. Those whose slide has left, or that no longer count, are left out."""
        with reading(self.folder / "plan.json", "blind scoring"):
            items = [Item(**row) for row in self.plan()["items"]]
        names = {key: self.slide_of(*key) for key in {(one.folder, one.content, one.section) for one in items}}
        present = {one.id: (name, one) for one in items if (name := names[one.folder, one.content, one.section])}
        for name in set(filter(None, names.values())):
            own = [one for slide, one in present.values() if slide == name]
            for k in np.flatnonzero(~self.slides[name].still_counts(self.kind, own)):
                del present[own[k].id]
        return present

    def raters(self) -> list[str]:
        return sorted(self._answered(file.stem)["rater"] for file in self.folder.glob("rater-*.json"))

    def _answered(self, topic: str) -> dict[str, Any]:
        stored = recall(self.folder, topic)
        with reading(self.folder / f"{topic}.json", "a rater's scores"):
            return stored and {"rater": stored["rater"], "answers": dict(stored["answers"])}

    def _topic(self, rater: str) -> str:
        if not rater_key(rater):
            raise InputError("Type your name under “Rater”, so that you can stop and go on later.")
        return f"rater-{digest(rater_key(rater))[:12]}"

    def answers(self, rater: str) -> dict[str, Answer]:
        with reading(self.folder / f"{(topic := self._topic(rater))}.json", "a rater's scores"):
            return {key: Answer(**own) for key, own in self._answered(topic).get("answers", {}).items()}

    def answer(self, rater: str, item: str, answer: Answer) -> None:
        """Each rater has a file, so that several can score one study at once."""
        stored = self._answered(topic := self._topic(rater)) or {"rater": " ".join(rater.split()), "answers": {}}
        remember(self.folder, topic, stored | {"answers": stored["answers"] | {item: asdict(answer)}})

    def table(self) -> pd.DataFrame:
        """A row for each picture and rater: `slide`, `item`, `rater`, `grade`, and 0 or 1 for each tag that was used.

        A rater who gave no tag at all didn't look for them, so theirs are NaN.
        """
        items, rows = self.items() if (raters := self.raters()) else {}, []
        for rater in raters:
            usable = {key: one for key, one in self.answers(rater).items() if key in items and not one.is_unusable}
            uses_tags = any(one.tags for one in usable.values())
            rows += [
                (items[key][0], key, rater, one.grade, one.tags if uses_tags else None) for key, one in usable.items()
            ]
        table = pd.DataFrame(rows, columns=["slide", "item", "rater", "grade", "tags"]).astype({"grade": float})
        tags = table.pop("tags")
        return table.assign(
            **{
                f"tag_{name}": [np.nan if own is None else float(name in own) for own in tags]
                for name in sorted({name for own in tags for name in own or ()})
            }
        )


def by_picture(table: pd.DataFrame) -> pd.DataFrame:
    """The raters' mean for each picture, so that one that several have scored counts once."""
    return table.drop(columns="rater").groupby(["slide", "item"]).mean().reset_index().drop(columns="item")


def slide_scores(study: Study) -> pd.DataFrame:
    """For each slide of a study: the number of pictures with a grade, their mean, and its animal's whole grade."""
    scores = pd.DataFrame(index=pd.Index([entry.name for entry in study.entries], name="slide"))
    for kind in KINDS if (study.path / SCORING).is_dir() else ():
        if (graded := by_picture(Ratings.of(study, kind).table()).dropna(subset="grade")).empty:
            continue
        animals = {one.name: "\0".join(animal_of(one)) for one in study.entries}
        means = graded["grade"].groupby(graded["slide"].map(animals)).mean()
        scores[f"{kind.stem}_scored"] = graded.groupby("slide").size().reindex(scores.index, fill_value=0)
        scores[f"{kind.stem}_score"] = graded.groupby("slide")["grade"].mean()
        scores[f"{kind.stem}_grade"] = np.floor(pd.Series(animals).map(means) + 0.5)
    return scores


def animal_of(entry: Entry) -> tuple[str, str]:
    """The group and subject. A slide without a subject is its own."""
    return str(entry.about.get("group") or ""), str(entry.about.get("subject") or entry.name)


def with_grades(table: pd.DataFrame, scores: pd.DataFrame) -> pd.DataFrame:
    """A study's table with the grades that `score fit` takes. A column of the sheet's keeps its name."""
    grades = scores.filter(regex="_grade$").drop(columns=table.columns, errors="ignore")
    return pd.concat([table, grades.reindex(table["slide"]).set_axis(table.index)], axis=1) if grades.size else table
