"""Opening whatever an analysis is given as its table: a study, a file or a DataFrame."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from nephrolens._utils.progress import notify
from nephrolens._utils.words import FEW, listed, number_of
from nephrolens.analysis.dataset import Dataset
from nephrolens.analysis.subjects import fields_of_one_subject, of_animals_only
from nephrolens.cohort.folder import OUTLINES
from nephrolens.cohort.running import refreshed
from nephrolens.cohort.study import PENDING, Study
from nephrolens.core.errors import InputError
from nephrolens.io.tables import read_table, tidied, with_subjects
from nephrolens.settings import Names

type TableLike = str | Path | pd.DataFrame | Study


@dataclass(frozen=True, eq=False)
class Source:
    table: pd.DataFrame
    study: Study | None = None

    @classmethod
    def open(cls, table: TableLike | Source, required: Sequence[str] = ()) -> Source:
        """A study's slides are first brought up to date with their corrections."""
        if isinstance(table, Source):
            return table
        if isinstance(table, pd.DataFrame):
            return cls(of_animals_only(with_subjects(tidied(table, required))))
        if isinstance(table, Study) or Path(table).is_dir():
            study = refreshed(Study.open(table.path if isinstance(table, Study) else table))
            if (study.path / PENDING).is_file():
                notify(f"The last run of {study.path.name} is unfinished, so these are the results of the one before.")
            return cls(with_subjects(study.table()), study)
        return cls(of_animals_only(with_subjects(read_table(table, required, numbered=True))))

    def dataset(
        self,
        targets: Sequence[str] = (),
        features: Names | None = None,
        exclude: Names | None = None,
        region: str | None = None,
        classes: Names | None = None,
        for_readouts: bool = False,
    ) -> Dataset:
        """The columns and rows that some choices leave."""
        choices: dict[str, Any] = {"features": features, "exclude": exclude, "region": region, "classes": classes}
        choices["for_readouts"] = for_readouts
        if self.study is None:
            return Dataset.of(self.table, targets=targets, **choices)
        slides = self.study.summary().set_index("slide")
        slides = slides.assign(
            is_found=[
                "structures" not in one.files and not self.study.folder(one).file(OUTLINES).is_file()
                for one in self.study.entries
            ],
            species=[one.settings(self.study.settings).finding.species for one in self.study.entries],
        ).astype({"species": "str"})
        data = Dataset.of(self.table, slides, targets=targets, **choices)
        columns, measured_in = list(self.study.entries[0].about), self.study.settings.measuring.region
        data = replace(data, folder=self.study.path, sheet_columns=columns, measured_in=measured_in)
        said = [f"Slide {name} is left out: {why}" for name, why in slides["problem"].dropna().items()]
        said += [
            f"Slide {name} has no objects: it adds nothing to means, and zero to counts."
            for name in slides.index[slides["objects"] == 0]
        ]
        for sentence in said:
            notify(sentence)
        rejected = int(slides["rejected"].sum())
        said += [f"Rejected in review: {number_of(rejected, 'object')}."] * bool(rejected)
        if marked := int(slides.get("excluded_mm2", pd.Series()).gt(0).sum()):
            said.append(f"What is marked exclude on {number_of(marked, 'slide')} was not measured.")
        if marked := int(slides.get("artefact_share", pd.Series()).gt(0).sum()):
            said.append(f"Artefacts on {number_of(marked, 'slide')} were not measured.")
        return replace(data, exclusions=said + data.exclusions)

    def require_subjects(self, factors: Sequence[str] = ()) -> None:
        """Without a `subject` column each slide is one, unless slides are single objects, or fields of one kidney."""
        if "subject" in self.table:
            return
        kinds = [name for name in ("slide", "class") if name in self.table]
        or_folders = ", or in a folder of images a subfolder for each, inside its group's" * bool(self.study)
        remedy = f"add a `subject` column{or_folders}"
        if "slide" not in kinds or self.table.groupby(kinds).size().groupby("slide").max().median() < 2:
            raise InputError(
                "The table doesn't say which animal or patient each row is from, and objects of one subject are not "
                f"independent: {remedy}."
            )
        if fields := fields_of_one_subject(self.table, factors):
            raise InputError(
                f"{listed(fields, FEW)} are named like pictures of one animal or patient, which are not independent. "
                f"To say whose each is, {remedy}."
            )
        notify("There is no `subject` column, so each slide is taken as one subject.")
