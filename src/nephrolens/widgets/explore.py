"""The Explore widget: distributions, scatter plots, galleries, pins, notes and labels across a study."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely
from matplotlib.figure import Figure
from qtpy.QtWidgets import QLabel, QLineEdit

from nephrolens.analysis.animals import animals_of
from nephrolens.analysis.design import as_in_sheet, grouped
from nephrolens.analysis.embedding import principal_components
from nephrolens.api.sources import Source
from nephrolens.cohort.notebook import LABEL, NOTE, PIN, Notebook
from nephrolens.core.errors import InputError
from nephrolens.features.names import label_of
from nephrolens.features.readouts import READOUT, READOUTS
from nephrolens.plots.objects import boxes, drawn_points, scatter
from nephrolens.reports.examples import pictures_of
from nephrolens.reports.page import shown
from nephrolens.settings import as_names
from nephrolens.settings.choices import HELP
from nephrolens.widgets.figure_view import FigureView
from nephrolens.widgets.panel import FOLDER, beside, chosen_options, number, text_of
from nephrolens.widgets.table_panel import TablePanel, label_columns
from nephrolens.widgets.views import THUMBNAIL, FeaturePicker, Gallery, TableView, refill

TOPIC = "explore"
DISTRIBUTION, SCATTER, PCA = PLOTS = "Distribution", "Two features", "PCA"
NO_GROUPS, MY_LABELS = "nothing", "my labels"
GALLERY_SIZE = 8


class Explore(TablePanel):
    about = "Click a point to see its object. Draw around points to make selection A or B, and compare them."

    def build(self) -> None:
        self.table_row()
        self.kind = self.choice("Class", [], "The objects to plot.", self.draw)
        self.by = self.choice("Groups in", [], HELP["by"], self.draw)
        self.plot = self.choice(
            "Plot",
            PLOTS,
            "One feature by group, two against each other, or the first two components of many.",
            self.draw,
        )
        self.first, self.second = (
            self.row(title, FeaturePicker(), "Type any part of a read-out's or a feature's name.")
            for title in ("Feature", "Against")
        )
        self.fold("Subsets and labels")
        self.lines = self.options("cutoff", "merge", "features", "region") | {
            "only": self.row("Only groups", QLineEdit(), "The groups to show, with commas between.")
        }
        self.first.currentIndexChanged.connect(self._follow_readout)
        self.first.currentIndexChanged.connect(self.action(self._describe_selections))
        for signal in (
            self.first.currentIndexChanged,
            self.second.currentIndexChanged,
            *(line.editingFinished for line in self.lines.values()),
        ):
            signal.connect(self.action(self.draw))
        self.figure = self.add(FigureView(240), 2)
        self.figure.picked.connect(self.action(self._pick, 1))
        self.figure.enclosed.connect(self.action(self._enclose, 1))
        self.side = self.choice(
            "Select into", "AB", "The selection that a click or a drawn line makes, and that the buttons below act on."
        )
        self.galleries, self.captions = (
            {side: Gallery(2) for side in "AB"},
            {side: QLabel(wordWrap=True) for side in "AB"},
        )
        self.add(beside(*self.captions.values()))
        self.add(beside(*self.galleries.values()))
        self.text = self.row(
            "Text", QLineEdit(placeholderText="a note or a label"), "With no text, Note and Label remove theirs."
        )
        self.buttons(
            ("Pin", partial(self.write, PIN), "Pin the selection, or unpin it."),
            ("Note", partial(self.write, NOTE), "Attach the text to the selection."),
            ("Label", partial(self.write, LABEL), "Give the selection this label."),
            ("Export…", self._ask_export, "Write the labelled objects in the form that Train takes."),
        )
        self.counts, self.notes = self.add(QLabel(wordWrap=True)), self.add(TableView(110))
        self.buttons(
            ("Colour the slide", self._color, "Fill the objects of this class by the feature."),
            ("Save figure…", lambda: self.save_figure(self.figure), "As SVG or PNG."),
        )
        self.notes.picked.connect(self.action(self._go_to_note, 1))
        for gallery in self.galleries.values():
            gallery.picked.connect(self.action(self.show_row, 1))
        self.selections: dict[str, list[int]] = {"A": [], "B": []}
        self._boxes = {"class": self.kind, "by": self.by, "plot": self.plot, "first": self.first, "second": self.second}

    def forget_results(self) -> None:
        self.figure.clear()
        self.notes.display(None)
        self.counts.clear()
        for side in "AB":
            self.select(side, [])

    def on_table(self, source: Source) -> None:
        self.forget_results()

        def job() -> tuple[Source, list[str], list[str]]:
            data = source.dataset()
            maps = pd.DataFrame(index=source.table.index)
            if {"class", "label"} <= set(source.table):
                everyone = as_in_sheet(source.dataset(features=READOUT, for_readouts=True))
                maps = animals_of(everyone).maps().set_axis(source.table.index)
                maps = maps.drop(columns=source.table.columns, errors="ignore")
            with_maps = replace(source, table=pd.concat([source.table, maps], axis=1))
            return with_maps, list(data.rows["class"].unique()), [*maps, *data.features]

        self.runner.start(job, lambda found: self._offer(*found))

    def _follow_readout(self) -> None:
        if self.first.feature in READOUTS:
            self.kind.setCurrentText(READOUTS[self.first.feature].of_class)

    def _describe_selections(self) -> None:
        for side, rows in self.selections.items():
            self.select(side, rows)

    def _color(self) -> None:
        if not (self.source and self.source.study):
            raise InputError("This table has no slides to colour: run or open a study.")
        self.color_slide(self.first.feature, self.kind.currentText(), self.source.table[self.first.feature])

    def _offer(self, source: Source, classes: list[str], features: list[str]) -> None:
        self.source = source
        stored = source.study.recall(TOPIC) if source.study else {}
        refill(self.kind, classes, stored.get("class"))
        refill(
            self.by,
            [*label_columns(source), *[MY_LABELS] * bool(source.study), NO_GROUPS],
            stored.get("by") or ("group" if "group" in source.table else NO_GROUPS),
        )
        refill(self.plot, PLOTS, stored.get("plot"))
        self.first.offer(features, stored.get("first", "morphology_area"))
        self.second.offer(features, stored.get("second", features[-1]))
        for name, line in self.lines.items():
            line.setText(stored.get(name, ""))
        self.draw()
        if source.study:
            entries = self._list_notes()
            for side in "AB":
                self.select(side, entries["row"][(entries["kind"] == side) & (entries["row"] >= 0)].tolist())

    def draw(self) -> None:
        if not (source := self.source) or not self.kind.count():
            return
        state = {name: box.itemText(box.currentIndex()) for name, box in self._boxes.items()} | chosen_options(
            self.lines
        )
        cutoff = number(self.lines["cutoff"], "cut-off")
        self.second.setEnabled(state["plot"] == SCATTER)
        self.first.setEnabled(state["plot"] != PCA)

        def job() -> tuple[Figure, pd.DataFrame | None]:
            if source.study:
                source.study.remember(TOPIC, state)
            try:
                return _figure(source, state, cutoff)
            except InputError:  # or the last figure would pass for this one
                self.runner.post(self.figure.clear)
                raise

        self.runner.start(job, self._show_figure)

    def _show_figure(self, result: tuple[Figure, pd.DataFrame]) -> None:
        figure, self._points = result
        self.figure.display(figure)

    def _enclose(self, line: np.ndarray) -> None:
        inside = shapely.contains_xy(shapely.Polygon([*line, *line[:1], *line[:1]]), self._points[["x", "y"]])
        self.select(self.side.currentText(), self._points.index[inside].tolist(), True)

    def _pick(self, row: int) -> None:
        self.select(self.side.currentText(), [row], True)
        self.show_row(row)

    def select(self, side: str, rows: list[int], keep: bool = False) -> None:
        self.selections[side], name, source = rows, self.first.feature, self.source
        self.captions[side].clear()
        if source and rows:
            median = shown(source.table[name].iloc[rows].median())
            self.captions[side].setText(f"{side}: {len(rows):,} objects, median {median}")
        if not (source and rows and (study := source.study)):
            return self.galleries[side].display({})

        def job() -> dict[int, np.ndarray]:
            if keep:
                notebook = Notebook(study, source.table)
                notebook.write(side, notebook.entries()["row"].tolist(), "")
                notebook.write(side, rows, "selected")
            return pictures_of(study, source.table.iloc[rows[:: -(-len(rows) // GALLERY_SIZE)]], THUMBNAIL)

        return self.runner.start(
            job,
            lambda pictures: self.galleries[side].display(pictures, lambda row: shown(source.table[name].iloc[row])),
        )

    def _notebook(self) -> Notebook:
        if not (self.source and self.source.study):
            raise InputError("Pins, notes and labels are kept in a study: run or open one.")
        return Notebook(self.source.study, self.source.table)

    def write(self, kind: str) -> None:
        notebook, rows, text = self._notebook(), self.selections[self.side.currentText()], text_of(self.text) or ""
        if not rows:
            raise InputError("Nothing is selected: click a point, or draw around some.")

        def job() -> None:
            entries = notebook.entries()
            is_pinned = set(rows) <= set(entries["row"][entries["kind"] == PIN])
            notebook.write(kind, rows, text if kind != PIN else "" if is_pinned else "pinned")

        self.runner.start(job, lambda _: self._list_notes())

    def _list_notes(self) -> pd.DataFrame:
        entries = self._notebook().entries()
        listed = entries[entries["kind"].isin([PIN, NOTE, LABEL])]
        self.notes.display(listed[["kind", "text", "class", "slide", "row"]] if len(listed) else None)
        self.notes.setColumnHidden(4, True)
        counts = listed["text"][listed["kind"] == LABEL].value_counts()
        self.counts.setText(", ".join(f"{name}: {count}" for name, count in counts.items()))
        return entries

    def _go_to_note(self, position: int) -> None:
        if (row := int(self.notes.rows.table["row"].iloc[position])) < 0:
            raise InputError("That object is no longer in the study.")
        self._pick(row)

    def _ask_export(self) -> None:
        if folder := self.ask_path("A folder for the labelled outlines", FOLDER):
            self.export(folder / "labelled")

    def export(self, folder: Path) -> None:
        self.runner.start(
            partial(self._notebook().export, folder), lambda sheet: self.say(f"Saved {sheet}, which Train takes.")
        )


def _figure(source: Source, state: dict[str, Any], cutoff: float | None) -> tuple[Figure, pd.DataFrame]:
    """The plot that the controls describe, and each object's place in it."""
    if state["by"] == MY_LABELS and source.study:
        labels = Notebook(source.study, source.table).labels().rename(MY_LABELS)
        source = replace(source, table=source.table.join(labels))
    data = source.dataset([state["by"]], features=state.get("features"), region=state.get("region"))
    data = data.keeping(data.rows["class"] == state["class"])
    if data.rows["stain"].nunique() > 1 and state["by"] != "stain":
        data = data.keeping(data.rows["stain"] == data.rows["stain"].iloc[0])
    title = " ".join(
        one for one in (state["class"], data.rows["stain"].iloc[0] if len(data.rows) else "") if one != "all"
    )
    data = (
        data.labelled("group", data.rows["class"], "class")
        if state["by"] == NO_GROUPS
        else grouped(data, state["by"], cutoff, state.get("merge"), fewest=1)
    )
    if only := as_names(state.get("only")):
        data = data.keeping(data.rows["group"].str.casefold().isin([name.casefold() for name in only]))
    if data.rows.empty:
        raise InputError("No object is left: check the subsets.")
    groups, rows = sorted(data.rows["group"].unique()), data.rows
    if state["plot"] == DISTRIBUTION:
        points = rows.assign(x=pd.Categorical(rows["group"], groups).codes, y=data.values(state["first"]))
        figure = boxes(rows, points["y"].to_numpy(), groups, title, label_of(state["first"]), "whole")
        points = points.astype({"x": float})
        points.update(drawn_points(figure.axes[0]))  # they lie beside their box
        return figure, points
    if state["plot"] == PCA:
        places, shares = principal_components(data, data.features)
        x, y, titles = *places.T, [f"component {i} ({share:.0%})" for i, share in enumerate(shares, 1)]
    else:
        x, y, titles = (
            data.values(state["first"]),
            data.values(state["second"]),
            [label_of(state[name]) for name in ("first", "second")],
        )
    return scatter(points := rows.assign(x=x, y=y), groups, titles[0], titles[1], title), points
