"""What the widgets on a cohort's table share: choosing it, loading it off the window's thread, and its columns."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from nephrolens.api.sources import Source
from nephrolens.cohort.study import POOLED, Study
from nephrolens.core.errors import InputError
from nephrolens.features.readouts import READOUTS
from nephrolens.features.sets import family_of
from nephrolens.features.table import LEADING_COLUMNS
from nephrolens.io import tables
from nephrolens.widgets.panel import FOLDER, Panel, patterns_of, text_of


def label_columns(source: Source) -> list[str]:
    """The columns that could hold groups or grades."""
    hidden = {*LEADING_COLUMNS, "confidence", "sclerosis_probability"} - {"region", "slide"}
    names = [
        name for name in source.table.columns if name not in hidden and not family_of(name) and name not in READOUTS
    ]
    unlikely = {"slide", "subject", "region", "stain", *source.table.select_dtypes("float")}
    return sorted(names, key=unlikely.__contains__)


class TablePanel(Panel):
    """The table is read when the widget is first seen, and again after a run or a correction."""

    def table_row(self) -> None:
        self.source: Source | None = None
        self._read_from: object = None
        self.location = self.path(
            "Table",
            "A study folder, or any table with subject and group columns.",
            patterns_of(tables.READABLE),
            FOLDER,
            handler=self.load,
        )
        self.location.setPlaceholderText("the open study")
        self.session.study_changed.connect(self._on_study)

    def _on_study(self) -> None:
        self._read_from, typed, study = None, text_of(self.location), self.session.study
        if not typed or Study.is_at(typed):
            if typed and not (study and study.path.samefile(typed)):  # or it would take the other's place again
                self.location.clear()
            if self.source and not (study and self.source.study and self.source.study.path == study.path):
                self.runner.cancel()
                self.source = None
                self.forget_results()
        self.showEvent(None) if self.isVisible() else None

    def showEvent(self, _event: object) -> None:
        if self.session.study or text_of(self.location):
            self.action(partial(self.load, self.on_show))()

    def load(self, then: Callable[[Source], object] | None = None) -> None:
        typed = text_of(self.location)
        if typed and Study.is_at(typed) and (not self.session.study or not self.session.study.path.samefile(typed)):
            self.session.open_study(Study.open(typed))
        where: Any = self.session.study if not typed or Study.is_at(typed) else typed
        where = self.session.table if where is None else where
        if where is None:
            raise InputError("There is no table yet: run or open a study, or choose a table.")
        file = where.path / POOLED if isinstance(where, Study) else Path(typed or "")

        def present_state() -> object:
            return typed, id(where), self.session.study_edits, file.is_file() and file.stat().st_mtime_ns

        edits = self.session.study_edits
        if self.source is not None and present_state() == self._read_from:
            if then:
                then(self.source)
            return

        def done(source: Source) -> None:
            self.source, self._read_from = source, edits == self.session.study_edits and present_state()
            self.on_table(source)
            if then:
                then(source)

        def read(_: object = None) -> None:
            self.runner.start(lambda: Source.open(where), done)

        if isinstance(where, Study):
            self.session.runner.start(lambda: None, read)  # after any corrections that are being saved
        else:
            read()

    def on_table(self, source: Source) -> None:
        raise NotImplementedError

    def forget_results(self) -> None:
        raise NotImplementedError

    def on_show(self, source: Source) -> None:
        """The widget has come into view, and the table is up to date."""

    def color_slide(self, name: str, kind: str, values: pd.Series | None = None) -> None:
        """Fill the objects of a class by a feature, or by `values` for the table's rows. It may open a slide."""
        source, session = self.source, self.session
        assert source

        def color() -> None:
            if values is None:
                return session.color_by(name, [kind])
            is_here = source.table["slide"] == session.work.slide.name
            return session.color_by(
                name, [kind], source.table.loc[is_here, ["class", "label"]].assign(**{name: values})
            )

        if session.current is not None:
            if (source.study and values is not None) or (session.table is not None and name in session.table):
                color()
        elif source.study and len(
            own := source.table["slide"][source.table["class"] == kind if values is None else values.notna()]
        ):
            session.open_slide(own.iloc[0], color)

    def show_row(self, row: int) -> None:
        assert self.source
        self.session.opener.show_object(self.source.table.iloc[row], self.source.study)
