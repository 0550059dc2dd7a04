"""The Study widget: a cohort from its folder of slides to its report."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from qtpy.QtWidgets import QInputDialog, QLineEdit

from nephrolens.cohort import sheet
from nephrolens.cohort.study import COMPARISON
from nephrolens.cohort.study import Study as StoredStudy
from nephrolens.core.errors import InputError
from nephrolens.io import slides, tables
from nephrolens.io.outputs import replacing
from nephrolens.io.settings import read_settings, write_settings
from nephrolens.settings import as_names
from nephrolens.widgets import drafts, study_jobs
from nephrolens.widgets.first_look import FirstLook
from nephrolens.widgets.panel import FOLDER, Panel, chosen_options, patterns_of, required
from nephrolens.widgets.question import Question
from nephrolens.widgets.sheet_editor import SheetDraft, SheetEditor
from nephrolens.widgets.sheet_sources import group_in, sheet_in, sheet_of_folder, usual_results_folder


class Study(Panel):
    about = "Drop a folder of slides, name the groups, and Run."

    def build(self) -> None:
        self.source = self.path(
            "Slides",
            "A sample sheet, a folder of slides, or a study to reopen.",
            patterns_of(tables.READABLE),
            FOLDER,
            handler=self.load,
        )
        self.source.setPlaceholderText("drop a folder or a sheet")
        self.source.setAcceptDrops(False)
        self.setAcceptDrops(True)
        self.sheet = self.add(SheetEditor(), 10)
        self._draft = SheetDraft(self.sheet, self.runner)
        self.sheet.cellDoubleClicked.connect(self.action(self._on_cell, 2))
        self.groups = self.row(
            "Groups",
            QLineEdit(placeholderText="such as sham, UUO"),
            "Each slide joins the group that its name holds. Or select some rows, and type one name for them.",
        )
        self.groups.editingFinished.connect(self.action(self.name_groups))
        for typed_into in (self.sheet, self.groups):  # a run ends by showing the sheet that it began with
            self.runner.busy_changed.connect(typed_into.setDisabled)
        self.look = FirstLook(self, self.sheet)
        self.pixel_size = self.look.pixel_size
        tip = "Say it before you see results. That read-out is then tested by itself, which finds smaller changes."
        self.primary = self.row("Study is about", Question(), tip)
        self.primary.show_choice("")
        self.session.primary_changed.connect(self.primary.show_choice)
        self.buttons(
            ("Run", self.run, "Find, measure and compare. Only what is new or has changed is done again."),
            ("Open report", self.report, "In your browser, with any corrections and scores since the run."),
            ("Last study", self._open_last, "Reopen the study or the slides that were open before."),
        )
        self.fold()
        self.out = self.path("Results folder", "The study folder. A run that was cut short goes on in it.", FOLDER)
        self.setting("features")
        self.setting(
            "classes",
            "method",
            "model",
            "cropped",
            "skip_checks",
            "keep_artefacts",
            "class_name",
            "class_map",
            "instances",
            "outline_scale",
        )
        self.setting(
            "nuclei",
            "region",
            "measure_at",
            "normalise",
            "stain_vectors",
            "white",
            "threshold",
            "colors",
            "subcompartments",
        )
        self._settings["classes"].set_placeholder("all")
        self.lines = self.options("control", "design", "scheduler")
        self.row(
            "",
            self.button("Save settings…", self._ask_save_settings, ""),
            "All widgets' settings, and the sheet, as files that `nephrolens run` repeats.",
            self.button("Load…", self._load_settings, "Use saved settings."),
        )
        self.row("", self.button("Add column…", self._ask_column, ""), "For a grade, an outcome, an age or a batch.")
        self._only: list[Path] = []
        self._choices_for: Path | None = None
        self.session.study_changed.connect(self._show_study)
        self.session.blinding_changed.connect(self._hide_if_blind)
        self._show_study()

    def dragEnterEvent(self, event: Any) -> None:
        event.setAccepted(bool(dropped_paths(event)))

    def dropEvent(self, event: Any) -> None:
        self.action(self.add_slides, 1)(dropped_paths(event))

    def add_slides(self, paths: list[Path]) -> None:
        """A folder, a sheet or a study; or some slides of one folder."""
        are_slides = all(map(slides.is_slide, paths))
        if len({path.parent for path in paths}) > 1 or not (
            are_slides or len(paths) == 1 or all(map(Path.is_dir, paths))
        ):
            raise InputError("Drop one folder, one sheet, or slides that lie in one folder.")
        self._only = paths if are_slides or len(paths) > 1 else []
        self.source.setText(str(paths[0].parent if self._only else paths[0]))
        self.load(again=True)

    def name_groups(self) -> None:
        if not (names := as_names(self.groups.text())):
            return
        self.sheet.table()
        cells, rows = self.sheet.cells()["slide"], self.sheet.chosen_rows()
        if len(names) == 1 and rows:
            groups = dict.fromkeys(rows, names[0])
        else:
            groups = {row: name for row, cell in enumerate(cells) if (name := group_in(cell or "", names))}
        self.sheet.put("group", groups)
        self.groups.clear()
        counts = pd.Series(self.sheet.cells()["group"]).fillna("no group").value_counts(sort=False)
        self.say(f"Slides: {', '.join(f'{name} {count}' for name, count in counts.items())}.")
        if "no group" in counts:
            self.say("For those without a group, select their rows and type its name under Groups.")

    def _hide_if_blind(self) -> None:
        self.sheet.setVisible(not (self.session.is_blind or self.session.is_scoring))

    def load(self, again: bool = False) -> None:
        only, self._only = self._only, []
        if self.source.text() == str(self._draft.source or "") and not again:
            return
        self._draft.keep()
        path = required(self.source, "the slides")
        if StoredStudy.is_at(path):
            self.runner.start(lambda: StoredStudy.open(path), self.session.open_study)
            return
        home = path if path.is_dir() else path.parent
        chosen = drafts.recall(path, drafts.OUT).get("path")

        def job() -> tuple[pd.DataFrame, Path, StoredStudy | None]:
            table = None if path.is_dir() else sheet_in(path)
            out = Path(chosen) if chosen else usual_results_folder(path, table)
            earlier = StoredStudy.open(out) if StoredStudy.is_at(out) else None
            return sheet_of_folder(path, earlier, only) if table is None else table, out, earlier

        def done(result: tuple[pd.DataFrame, Path, StoredStudy | None]) -> None:
            table, out, earlier = result
            # What is done on its slides from now on must be the study's.
            self.session.open_study(earlier) if earlier else self.session.close_study()
            self.out.setText(str(out))
            self._show_sheet(path, table, home)
            self._show_choices(earlier)
            self.look.start()

        self.runner.start(job, done)

    def _show_sheet(self, source: Path, table: pd.DataFrame, home: Path) -> None:
        self.source.setText(str(source))
        if self._draft.show(source, table, home):
            self.say("What you typed into this sheet is back.")

    def hideEvent(self, _event: object) -> None:
        self._draft.keep()

    def _show_choices(self, study: StoredStudy | None) -> None:
        """A study's pixel size, control and design are its own, and go when another is opened."""
        if (path := study.path if study else None) != self._choices_for:
            sizes = [one.mpp for one in study.entries if one.mpp_is_common] if study else []
            if self._choices_for or sizes:
                self.pixel_size.setText(f"{sizes[0]:.10g}" if sizes else "")
            for name in ("control", "design") if self._choices_for else ():
                self.lines[name].clear()
            if study or self._choices_for:
                self.primary.show_choice((study and study.recall(COMPARISON).get("primary")) or "")
            self._choices_for = path

    def _show_study(self) -> None:
        self._hide_if_blind()
        if study := self.session.study:
            self._show_sheet(study.path, *sheet.sheet_of(study.entries))
            self._show_choices(study)
            self.out.setText(str(study.path))
            if study.outcomes:
                self.look.show_settled(study)
            self.sheet.mark([study.problems().get(entry.name) for entry in study.entries])

    def _ask_column(self) -> None:
        self.sheet.table()
        name, accepted = QInputDialog.getText(self, "Add a column", "Its name, such as grade")
        if accepted and name.strip():
            self.sheet.add_column(name.strip())

    def _open_last(self) -> None:
        if (last := drafts.last()) is None:
            raise InputError("No study has been opened on this computer yet.")
        self.source.setText(str(last))
        self.load()

    def _on_cell(self, row: int, column: int) -> None:
        if column == 0:
            self.open_slide(row)

    def open_slide(self, row: int) -> None:
        wanted = sheet.entries_of(self.sheet.table().iloc[[row]], self.sheet.home)[0]
        for entry in self.session.study.entries if self.session.study else ():
            if (entry.files["slide"], entry.section) == (wanted.files["slide"], wanted.section):
                return self.session.open_slide(entry.name)
        raise InputError("That slide is not in a study yet: press Run first.")

    def _entries_reader(self) -> Callable[[], study_jobs.Slides]:
        """Note what the sheet holds now, for any thread."""
        return partial(study_jobs.slides_of, self.sheet.table(), self.sheet.home)

    def report(self) -> None:
        if (study := self.session.study) is None:
            raise InputError("There is no report yet: press Run.")

        self.session.runner.start(partial(study_jobs.refresh_report, study), lambda _: self.open_report(study.path))

    def run(self) -> None:
        self.name_groups()
        self._draft.keep()
        self.look.runner.cancel()
        read, out, mpp = (
            self._entries_reader(),
            required(self.out, "a results folder"),
            self.look.mpp,
        )
        settings, choices, source = self.session.settings, chosen_options(self.lines), self._draft.source or Path()
        named, opened = self.primary.primary or "", self.session.study

        def on_problems(problems: list[str | None]) -> None:
            self.runner.post(partial(self.sheet.mark, problems))

        def on_results(study: StoredStudy) -> None:
            self.runner.post(partial(self.session.reopen_study, study))

        self.runner.start(
            lambda: study_jobs.run_sheet(
                read(), source, opened, out, settings, mpp, choices, named, on_problems, on_results
            ),
            lambda _: self.say("Done. Check the outlines in Review, or open the report."),
        )

    def _ask_save_settings(self) -> None:
        if path := self.ask_path("Save the settings", "*.json", True, "settings.json"):
            self.save_settings(path)

    def save_settings(self, path: Path) -> None:
        write_settings(path, self.session.settings)
        if not self.sheet.rowCount():
            self.say(f"Saved {path}.")
            return
        entries, out = self._entries_reader(), required(self.out, "a results folder")
        typed = chosen_options(self.lines) | ({"mpp": mpp} if (mpp := self.look.mpp) else {})
        typed |= {"primary": self.primary.primary} if self.primary.primary else {}
        options = "".join(f' --{name} "{value}"' for name, value in typed.items())

        def done(saved: Path) -> None:
            self.say(
                f'Saved. To repeat this study: nephrolens run "{saved}" --settings "{path}" --out "{out}"{options}'
            )

        def job() -> Path:
            table, _ = sheet.sheet_of(entries()[0], path.parent.resolve())
            with replacing(path.parent) as scratch:
                return path.with_name(tables.write_table(scratch / f"{path.stem}-sheet.csv", table).name)

        self.runner.start(job, done)

    def _load_settings(self) -> None:
        if path := self.ask_path("Load settings", "*.json"):
            self.session.use_settings(read_settings(path))


def dropped_paths(event: Any) -> list[Path]:
    return [Path(url.toLocalFile()) for url in event.mimeData().urls() if url.isLocalFile()]
