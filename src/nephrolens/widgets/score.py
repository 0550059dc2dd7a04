"""The Score widget: fitting a grading score to a lab's graded slides, and applying it to new ones."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from nephrolens._utils.progress import notify
from nephrolens.analysis.formula import Formula, read_formula
from nephrolens.analysis.score import Fit
from nephrolens.api.scoring import CONTRIBUTIONS, score_apply, score_fit, settings_of, usual_classes_of
from nephrolens.api.sources import Source
from nephrolens.cohort.sheet import Entry
from nephrolens.cohort.work import Work
from nephrolens.core.errors import InputError
from nephrolens.core.regions import is_found
from nephrolens.core.structures import Structures
from nephrolens.io import slides, tables
from nephrolens.io.outlines import write_structures
from nephrolens.reports import score as score_report
from nephrolens.settings.choices import HELP
from nephrolens.widgets import layers
from nephrolens.widgets.figure_view import FigureView
from nephrolens.widgets.panel import FOLDER, chosen_options, number, patterns_of, required, text_of
from nephrolens.widgets.table_panel import TablePanel, label_columns
from nephrolens.widgets.views import TableView, refill

SHOWN = ["slide", "grade", "score", "objects", "outside_range"]


class Score(TablePanel):
    about = "Fit a score (MRPS) to graded slides; then grade new ones, and see what each glomerulus adds."

    def build(self) -> None:
        self.table_row()
        self.grade = self.choice("Grades in", [], HELP["grade"], self._on_grade)
        self.out = self.path("Score folder", "Fit writes the formula and its report here, and Apply reads it.", FOLDER)
        self.fold()
        self.lines = self.options("object_class", "upper_from", "features", "exclude", "region")
        self.pixel_size = self.options("mpp")["mpp"]
        self.setting("stain")
        self.buttons(
            ("Fit", self.fit, "On two thirds of the subjects; the rest validate it."),
            ("Open report", lambda: self.open_report(required(self.out, "the score folder")), "In your browser."),
        )
        self.plot = self.choice("Figure", [], "The figures of the fit.", self._draw)
        self.figure = self.add(FigureView(230), 1)
        self.slides = self.path(
            "New slides",
            "An image, a folder, a sheet or a study.",
            patterns_of([*slides.SUFFIXES, *tables.READABLE]),
            FOLDER,
        )
        self.slides.setPlaceholderText("the open slide")
        self.buttons(
            ("Apply", self.apply, "Find the glomeruli where there are none, measure them, and grade."),
            ("Save grades…", lambda: self.save_table(self.scores, "scores", "Apply"), "As CSV."),
        )
        self.table = self.add(TableView(90))
        self._offered = self._chosen_grade = ""
        self.fitted: Fit | None = None
        self.scores: pd.DataFrame | None = None
        self._is_of_open_slide = False
        self.session.basis_changed.connect(self._forget_grade)

    def forget_results(self) -> None:
        self.fitted = None
        refill(self.plot, [])
        self.figure.clear()
        self._show_scores(None)
        if self.session.current and self.session.canvas.colored_by == "exponent":
            self.session.canvas.uncolor()

    def _forget_grade(self) -> None:
        if self._is_of_open_slide:
            self._show_scores(None)

    def _on_grade(self) -> None:
        self._chosen_grade = self.grade.currentText()

    def on_table(self, source: Source) -> None:
        names = label_columns(source)
        likely = next((name for name in names if "grade" in name.lower()), None)
        refill(self.grade, names, self._chosen_grade if self._chosen_grade in names else likely)
        if source.study and text_of(self.out) in (None, self._offered):
            self._offered = str(source.study.path / "score")
            self.out.setText(self._offered)
            if (source.study.path / "score" / "model.json").is_file():
                self.say("This study has a fitted score: open a new slide, and press Apply.")

    def fit(self) -> None:
        self.load(self._fit)

    def _fit(self, source: Source) -> None:
        grade, out, options = self.grade.currentText(), required(self.out, "a score folder"), chosen_options(self.lines)

        def done(fit: Fit) -> None:
            self.forget_results()
            self.fitted = fit
            refill(self.plot, score_report.figures(fit))
            self._draw()

        self.runner.start(lambda: score_fit(source, grade, out, **options), done)

    def _draw(self) -> None:
        if fit := self.fitted:
            caption = self.plot.currentText()
            self.runner.start(lambda: score_report.figures(fit)[caption], self.figure.display)

    def _show_scores(self, scores: pd.DataFrame | None, is_of_open_slide: bool = False) -> None:
        self.scores, self._is_of_open_slide = scores, is_of_open_slide
        self.table.display(None if scores is None else scores[SHOWN])
        if scores is not None:
            self.reveal(self.table)

    def apply(self) -> None:
        formula, settings = read_formula(required(self.out, "the score folder")), self.session.settings
        mpp = number(self.pixel_size, "pixel size")
        if typed := text_of(self.slides):
            self.runner.start(
                lambda: score_apply(formula, typed, mpp=mpp, stain=settings.staining.stain), self._show_scores
            )
            return
        if (path := layers.file_of(self.session.canvas.image)) is None:
            raise InputError("The open image has no file: save it, and open that.")
        results = []

        def step(work: Work) -> Work:
            work = work.with_pixel_size(mpp) if mpp and not work.slide.known_spacing else work
            work = _outlined_as_fitted(work, formula)
            with TemporaryDirectory() as scratch:
                entry = _as_entry(work, path, Path(scratch))
                results.append(score_apply(formula, [entry], scratch, stain=settings.staining.stain, classes=""))
                results.append(tables.read_table(Path(scratch) / CONTRIBUTIONS, ["class", "label"]))
            return work

        def done() -> None:
            self._show_scores(results[0], is_of_open_slide=True)
            if pd.notna(grade := results[0]["grade"].iloc[0]):
                self.session.color_by("exponent", [formula.object_class], results[1])
                self.say(f"Grade {grade}. Each object is coloured by its exponent, which is what it adds to the score.")

        self.session.change(step, done)


def _as_entry(work: Work, slide: Path, folder: Path) -> Entry:
    """The slide as the window has it, with its corrected outlines and nuclei saved in `folder`."""
    entry = work.entry or Entry(work.slide.name, {})
    files = {what: file for what, file in entry.files.items() if what == "nuclei"}
    files |= {"slide": slide, "structures": write_structures(folder / "outlines.parquet", work.structures, None)}
    for what, own in (("regions", work.regions), ("nuclei", work.corrected_nuclei)):
        if own:
            files[what] = write_structures(folder / f"{what}.parquet", own, None)
    stain = work.study.stain_of(entry) if work.study else None
    return Entry(entry.name, files, work.slide.mpp, stain, section=entry.section, about=entry.about)


def _outlined_as_fitted(work: Work, formula: Formula) -> Work:
    """Outlines that the user brought are graded as they are. Any others must come from the score's own model."""
    finding, outlines, name = settings_of(formula).finding, work.outlines, formula.object_class
    brought = outlines.take(~is_found(outlines))
    is_same = work.finding and (work.finding.method, work.finding.model) == (finding.method, finding.model)
    if name in brought.classes or (is_same and name in outlines.classes and work.borrowed is None):
        return work
    usual = () if finding.model else usual_classes_of(formula) or (name,)
    found = work.find(finding := replace(finding, classes=finding.classes or usual))
    if len(brought) == len(outlines):
        return work.with_found(found, finding)
    notify("The score's own model has outlined this slide anew. Your outlines are kept, and Measure brings them back.")
    return work.borrowing(Structures.concat([brought, found]))
