"""The Compare widget: which read-outs and features differ between groups."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
from qtpy.QtWidgets import QLineEdit

from nephrolens._utils.progress import notify
from nephrolens.analysis.compare import Comparison
from nephrolens.analysis.labels import labels_of
from nephrolens.api.comparing import comparison_of, remember_shown
from nephrolens.api.reporting import COMPARISON_FILES, write_comparison
from nephrolens.api.sources import Source
from nephrolens.api.studies import likely_control
from nephrolens.cohort.study import COMPARISON, RESULTS
from nephrolens.core.errors import InputError
from nephrolens.features.readouts import READOUT, READOUTS
from nephrolens.io.outputs import output_folder
from nephrolens.reports import comparison as comparison_report
from nephrolens.settings import as_names
from nephrolens.settings.choices import DESIGNS, HELP, UMAP_CHOICES
from nephrolens.widgets import question
from nephrolens.widgets.figure_view import FigureView
from nephrolens.widgets.panel import FOLDER, UNSET, chosen_options, text_of
from nephrolens.widgets.study_jobs import outdate_report
from nephrolens.widgets.table_panel import TablePanel, label_columns
from nephrolens.widgets.views import TableView, refill

SHOWN = {
    "title": "name",
    "class": "class",
    "percent_change": "change %",
    "p_adjusted": "adjusted p",
    "selected": "significant",
    "selected_paper": "paper's rule",
    "confounded": "confounded",
    "group": "group",
    "effect": "effect",
    "ci_low": "from",
    "ci_high": "to",
    "unit": "unit",
    "note": "note",
    "feature": "feature",
}
BOXES, NO_FACTOR = "The chosen row", ""


def _groups_in(source: Source, column: str) -> list[str]:
    """A group may have no objects at all."""
    slides = source.study.summary() if source.study else pd.DataFrame()
    values = slides[column] if column in slides else source.table[column].drop_duplicates()
    return list(labels_of(values).dropna().unique())[:100]


def _may_have_readouts(source: Source) -> bool:
    return {"class", "label"} <= set(source.table) or any(name in READOUTS for name in source.table)


class Compare(TablePanel):
    about = "Say what the study is about. Click a row to plot it and colour the slide; click a point to see its object."

    def build(self) -> None:
        self.table_row()
        self.question = self.row(question.TITLE, question.Question(), HELP["primary"])
        self.by = self.choice("Groups in", [], HELP["by"], self._list_groups)
        self.control = self.choice("Control", [], HELP["control"])
        self.design = self.choice("Design", [UNSET, *DESIGNS], HELP["design"])
        self.fold()
        self.second = self.choice(
            "Second factor", [], "For a two-way design, such as genotype and treatment.", self._list_groups
        )
        self.reference = self.choice("Its control", [], "The second factor's reference level.")
        self.lines = self.options("covariates", "order", "region", "classes", "features", "exclude")
        self.buttons(
            ("Compare", self.compare, "Tests rest on subjects, and are corrected for their number."),
            ("Report…", self._ask_report, "Write the report, the tables, and the figure for a paper."),
            ("Save figure…", lambda: self.save_figure(self.figure), "As SVG or PNG."),
        )
        self.search = self.row(
            "Search",
            QLineEdit(placeholderText="mesangial, or tubule area"),
            "Show the rows that hold all of these words.",
        )
        self.search.textChanged.connect(self._list_results)
        self.plot = self.choice("Figure", [BOXES], "The chosen row, an overview, or a UMAP of its class.", self._draw)
        self.table, self.figure = self.add(TableView(130), 1), self.add(FigureView(230), 2)
        self.table.picked.connect(self.action(self.show_finding, 1))
        self.figure.picked.connect(self.action(self.show_row, 1))
        self.comparison: Comparison | None = None
        self._origin: object = None
        self._kept: dict[str, Any] = {}  # the study's own choices, as the controls give them
        self.session.study_changed.connect(self.forget_results)

    def _forget(self) -> None:
        """One table's design says nothing of the next's."""
        if self.by.count():
            for box in (self.by, self.control, self.second, self.reference):
                refill(box, [])
            self.design.setCurrentIndex(0)
            self.question.show_choice(None)
            for line in self.lines.values():
                line.clear()

    def forget_results(self) -> None:
        self.comparison = None
        self.table.display(None)
        self.figure.clear()

    def on_table(self, source: Source) -> None:
        stored = source.study.recall(COMPARISON) if source.study else {}
        origin = source.study.path if source.study else text_of(self.location)
        if is_new := (origin, stored) != self._origin:  # a run may have been given other choices
            self._origin = origin, stored
            self._forget()
        self.forget_results()
        by, second = [*(as_names(stored.get("by")) or ("group",)), NO_FACTOR][:2]
        refill(self.by, label_columns(source), self.by.currentText() or by)
        refill(self.second, [NO_FACTOR, *label_columns(source)], self.second.currentText() or second)
        control = stored.get("control")
        self._list_groups(*(as_names(control) if second or not isinstance(control, str) else [control]))
        if self.question.primary is None:
            was_asked = source.study and (source.study.path / RESULTS).exists()
            self.question.show_choice(
                stored.get("primary", "" if was_asked or not _may_have_readouts(source) else None)
            )
        self.design.setCurrentText(self._design() or stored.get("design") or UNSET)
        for name, line in self.lines.items():
            line.setText(line.text() or ",".join(as_names(stored.get(name))))
        if is_new:
            self._kept = self._choices()

    def _design(self) -> str | None:
        return self.design.currentText() if self.design.currentIndex() else None

    def on_show(self, source: Source) -> None:
        """A study's results show at once, if it has been said what it is about."""
        if self.comparison is None and source.study and self.control.count() > 1 and self.question.primary is not None:
            self._compare(source)

    def _list_groups(self, *stored: str) -> None:
        for n, (column, box) in enumerate(((self.by, self.control), (self.second, self.reference))):
            groups = _groups_in(self.source, column.currentText()) if self.source and column.currentText() else []
            earlier = stored[n] if n < len(stored) else None
            refill(box, groups, box.currentText() if box.currentText() in groups else earlier or likely_control(groups))

    def _choices(self) -> dict[str, Any]:
        by, control, second = self.by.currentText(), self.control.currentText(), self.second.currentText()
        return chosen_options(self.lines) | {
            "by": [by, second] if second else by,
            "control": [control, self.reference.currentText()] if second else control,
            "design": self._design(),
            "primary": self.question.primary,
        }

    def compare(self) -> None:
        self.load(self._compare)

    def _compare(self, source: Source, then: Callable[[], object] = lambda: None) -> None:
        if self.question.primary is None:
            self.question.setFocus()
            raise InputError(question.UNANSWERED)
        choices = self._choices()

        def job() -> Comparison:
            comparison = comparison_of(source, **choices)
            if source.study:
                remember_shown(source.study, choices, comparison)
                if choices["primary"] != self._kept.get("primary"):
                    self.runner.post(lambda: self.session.primary_changed.emit(choices["primary"]))
                if choices != self._kept:
                    outdate_report(source.study)
                self._origin, self._kept = (source.study.path, choices), choices
            for sentence in (*comparison_report.warnings_of(comparison), comparison_report.verdict(comparison)):
                notify(sentence)
            return comparison

        def done(comparison: Comparison) -> None:
            self.comparison, self._finding = comparison, comparison.results.iloc[0]
            umaps = (f"UMAP: {choice}" for choice in UMAP_CHOICES)
            refill(self.plot, [BOXES, *comparison_report.overviews_of(comparison), *umaps], BOXES)
            self._list_results()
            self._draw()
            then()

        self.runner.start(job, done)

    def _list_results(self) -> None:
        if self.comparison:
            rows = self.comparison.results
            for word in self.search.text().split():
                words = rows["class"].str.cat(rows[["feature", "title", "group"]], " ")
                rows = rows[words.str.contains(word, case=False, regex=False)]
            self.table.display(rows[list(SHOWN)].rename(columns=SHOWN))
            for column, width in enumerate((140, 74, 68, 78)):
                self.table.setColumnWidth(column, width)

    def show_finding(self, position: int) -> None:
        assert self.comparison and self.source
        self._finding = finding = self.comparison.results.loc[self.table.rows.table.index[position]]
        self.say(comparison_report.in_words(finding))
        refill(self.plot, map(self.plot.itemText, range(self.plot.count())), BOXES)
        self._draw()
        name, animals = finding["feature"], self.comparison.animals
        if finding["class"] != READOUT:
            self.color_slide(name, finding["class"])
        elif self.source.study:
            self.runner.start(
                lambda: animals.maps([name]),
                lambda maps: self.color_slide(name, READOUTS[name].of_class, maps[name]) if name in maps else None,
            )

    def _draw(self) -> None:
        if not (comparison := self.comparison):
            return
        chosen, finding = self.plot.currentText(), self._finding
        kind = READOUTS[finding["feature"]].of_class if finding["class"] == READOUT else finding["class"]

        def job() -> object:
            if chosen == BOXES:
                return comparison_report.plot_of(comparison, finding)
            if not chosen.startswith("UMAP: "):
                return comparison_report.overviews_of(comparison)[chosen]()
            for caption, figure in comparison_report.umap_figures(
                comparison, chosen.removeprefix("UMAP: "), kind
            ).items():
                notify(caption)
                return figure
            raise InputError("This class has too few objects or selected features for a UMAP.")

        def done(figure: Any) -> None:
            self.figure.display(figure)
            self.reveal(self.figure)

        self.runner.start(job, done)

    def _ask_report(self) -> None:
        """Corrections since the comparison have it made again."""
        if self.comparison is None:
            raise InputError("There are no results yet: press Compare.")
        self.load(lambda source: self._report() if self.comparison else self._compare(source, self._report))

    def _report(self) -> None:
        comparison, source = self.comparison, self.source
        assert comparison and source
        if not (out := source.study.path if source.study else self.ask_path("A folder for the report", FOLDER)):
            return
        output_folder(out, COMPARISON_FILES, text_of(self.location))

        def done(path: Path) -> None:
            self.say(f"Saved {path}, with results.csv, animals.csv, prism.xlsx and the figures.")
            self.open_report(out)

        self.runner.start(lambda: write_comparison(comparison, out, source.study), done)
