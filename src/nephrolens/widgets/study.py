"""The Study widget: a cohort from its folder of slides to its report."""

import shutil
from pathlib import Path

import pandas as pd
import platformdirs
from qtpy.QtWidgets import QTableWidget, QTableWidgetItem

from nephrolens.api.studies import entries_with, run
from nephrolens.errors import InputError
from nephrolens.io import tables
from nephrolens.io.atomic import read_json, write_json
from nephrolens.io.settings import read_settings, write_settings
from nephrolens.progress import notify
from nephrolens.study import folder, sheet
from nephrolens.study.planning import plan
from nephrolens.widgets.panel import FOLDER, Panel, chosen_options, patterns_of, required

ALWAYS_SHOWN = ("slide", "subject", "group", "structures", "mpp", "stain")


def _recent_file() -> Path:
    return platformdirs.user_data_path("nephrolens", appauthor=False) / "recent.json"


class Study(Panel):
    about = (
        "Choose a folder of slides or a sample sheet, fill in subjects and groups, and run. "
        "Double-click a slide to see it."
    )

    def build(self) -> None:
        self.source = self.path(
            "Slides",
            "A sample sheet, a folder of slides, or a study to reopen.",
            patterns_of(tables.READABLE),
            FOLDER,
            handler=self.load,
        )
        self.out = self.path("Results folder", "The study folder. A run that was cut short goes on in it.", FOLDER)
        self.setting("stain", "features")
        self.fold()
        self.setting(
            "classes", "method", "model", "species", "cropped", "class_name", "class_map", "instances", "outline_scale"
        )
        self.setting("nuclei", "region", "measure_at", "normalise", "stain_vectors", "colors", "subcompartments")
        self.lines = self.options("control", "design", "scheduler")
        self.row(
            "",
            self.button("Save settings…", self._save_settings, ""),
            "All widgets' settings, as a file that `nephrolens run --settings` repeats.",
            self.button("Load…", self._load_settings, "Use saved settings."),
        )
        self.sheet = self.add(QTableWidget(minimumHeight=190), 1)
        self.sheet.verticalHeader().hide()
        self.sheet.verticalHeader().setDefaultSectionSize(20)
        self.sheet.cellDoubleClicked.connect(self.action(self._on_cell, 2))
        self.buttons(
            ("Run", self.run, "Find, measure and compare. Only what is new or has changed is done again."),
            (
                "Open report",
                lambda: self.open_report(self.session.results_folder("")),
                "In your browser.",
            ),
            ("Last study", self._open_last, "Reopen the study that was open before."),
        )
        self._folder, self._loaded = Path(), ""
        self.session.study_changed.connect(self._show_study)
        self._show_study()

    def load(self) -> None:
        if self.source.text() == self._loaded:
            return
        self._loaded, path = self.source.text(), required(self.source, "the slides")
        if folder.Study.is_at(path):
            self.runner.start(lambda: folder.Study.open(path), self.session.open_study)
            return

        def done(table: pd.DataFrame) -> None:
            self._folder = path if path.is_dir() else path.parent
            self.out.setText(str(self._folder / "nephrolens-study"))
            self._fill(table)

        self.runner.start(
            lambda: sheet.sheet_of_folder(path) if path.is_dir() else tables.read_table(path, ["slide"]), done
        )

    def _fill(self, table: pd.DataFrame) -> None:
        table = table.reindex(columns=list(dict.fromkeys([*ALWAYS_SHOWN, *table.columns])))
        self.sheet.setRowCount(len(table))
        self.sheet.setColumnCount(table.shape[1])
        self.sheet.setHorizontalHeaderLabels(list(table.columns))
        for row, values in enumerate(table.itertuples(index=False)):
            for column, value in enumerate(values):
                self.sheet.setItem(row, column, QTableWidgetItem("" if pd.isna(value) else str(value)))
        self.sheet.resizeColumnsToContents()
        self.sheet.setColumnWidth(0, min(self.sheet.columnWidth(0), 190))

    def _table(self) -> pd.DataFrame:
        columns, rows = range(self.sheet.columnCount()), range(self.sheet.rowCount())
        cells = {
            self.sheet.horizontalHeaderItem(j).text(): [self.sheet.item(i, j).text() or None for i in rows]
            for j in columns
        }
        if not rows:
            raise InputError("There are no slides yet: choose a folder of them, or a sample sheet.")
        return tables.tidied(pd.DataFrame(cells, dtype="str").dropna(axis=1, how="all"), ["slide"], "The sheet", ",")

    def _show_study(self) -> None:
        self.sheet.setVisible(not self.session.is_blind)
        if study := self.session.study:
            table, self._folder = sheet.sheet_of(study.entries)
            self._fill(table)
            self._loaded = str(study.path)
            for field in (self.source, self.out):
                field.setText(self._loaded)
            write_json(_recent_file(), {"format": 1, "study": self._loaded})

    def _open_last(self) -> None:
        if not _recent_file().is_file():
            raise InputError("No study has been opened on this computer yet.")
        self.session.open_study(folder.Study.open(read_json(_recent_file(), "the last study", 1)["study"]))

    def _on_cell(self, row: int, column: int) -> None:
        if column == 0:
            self.open_slide(row)

    def open_slide(self, row: int) -> None:
        wanted = sheet.entries_of(self._table().iloc[[row]], self._folder)[0]
        for entry in self.session.study.entries if self.session.study else ():
            if (entry.files["slide"], entry.section) == (wanted.files["slide"], wanted.section):
                return self.session.open_slide(entry.name)
        raise InputError("That slide is not in a study yet: press Run first.")

    def run(self) -> None:
        table, home, out = self._table(), self._folder, required(self.out, "a results folder")
        settings, options = self.session.settings, chosen_options(self.lines)

        def job() -> None:
            study = plan(out, entries_with(sheet.entries_of(table, home), None), settings)
            study.save()
            _adopt_corrections(study)
            try:
                run(study.path, **options)
            finally:
                self.runner.post(lambda: self._reopen(study))

        self.runner.start(job, lambda _: self.say("Done: open the report, or go on to Compare."))

    def _reopen(self, study: folder.Study) -> None:
        self.session.open_study(study)
        desk = self.session.desk
        if desk and desk.work and desk.work.entry and desk.work.entry.name in [entry.name for entry in study.entries]:
            self.session.open_slide(desk.work.entry.name, again=True)

    def _save_settings(self) -> None:
        if path := self.ask_path("Save the settings", "*.json", True, "settings.json"):
            write_settings(path, self.session.settings)
            self.say(f"Saved {path}.")

    def _load_settings(self) -> None:
        if path := self.ask_path("Load settings", "*.json"):
            self.session.use_settings(read_settings(path))


def _adopt_corrections(study: folder.Study) -> None:
    """Slides that are new to a study bring along what was corrected and drawn on them before."""
    for entry in study.entries:
        if not (own := study.folder(entry)).path.exists() and entry.files["slide"].is_file():
            earlier = folder.SlideFolder.outside_a_study(entry.files["slide"])
            for what in (folder.CORRECTIONS, folder.REGIONS):
                if earlier.file(what).is_file():
                    own.path.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(earlier.file(what), own.file(what))
                    notify(f"{entry.name} brings its earlier {what} along.")
