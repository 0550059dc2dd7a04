"""The Quantify widget: what is positive, as an overlay that follows a slider, and as a table."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Image
from napari.utils import Colormap
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel, QSlider

from nephrolens.cohort.work import Work
from nephrolens.core.classes import DYE_MARKS, WHITE_MARK
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.features.quantities import BAND, Survey
from nephrolens.pipeline import calibration
from nephrolens.pipeline.quantifying import NO_LEVEL, Picture, picture_of, quantities_table, remarks_on
from nephrolens.settings import DECLARED, Settings, about
from nephrolens.stains.model import LEVELS_PER_DENSITY, StainModel, level_of
from nephrolens.widgets.canvas import REGION
from nephrolens.widgets.jobs import settle_timer
from nephrolens.widgets.slide_panel import PREVIEW, SlidePanel
from nephrolens.widgets.views import TableView

WIDEST_VIEW_UM, SETTLE_MS = 1200, 400
SPOT_UM = 2.0
CELLS = (PREVIEW, "positive cells")
CLEAR = 0, 0, 0, 0
PIXEL_COLORS = [CLEAR, (0.1, 1, 0.3, 1), (0, 0.85, 0.85, 1), (1, 0.1, 1, 1)]  # negative, and the three bands
CELL_COLORS = [(0, 0.45, 0.7, 1), (1, 0.9, 0, 1), (1, 0.5, 0, 1), (1, 0, 0, 1)]
MARKS = {WHITE_MARK: "empty glass", DYE_MARKS[0]: "the counterstain alone", DYE_MARKS[1]: "the marker alone"}
SHOWN = {
    "region": "region",
    "positive_fraction": "positive %",
    "positive_cells": "positive cells",
    "positive_cells_per_mm2": "per mm²",
    "cells": "all cells",
    "h_score": "H-score",
    "area_mm2": "area (mm²)",
}
SPAN = 12  # of bands, in the overlay's colour map: enough to reach from `NO_LEVEL` to past the third band


def _colormap(name: str, colors: Sequence[object]) -> Colormap:
    """Steps that lie on the bands when the contrast limits are those of `_limits`."""
    controls = np.array([0, 0.5, SPAN - 3, SPAN - 2, SPAN - 1, SPAN]) / SPAN
    return Colormap([CLEAR, *colors], controls=controls, interpolation="zero", name=name)


def _limits(least: int) -> tuple[float, float]:
    return least - 0.5 - (SPAN - 3) * level_of(BAND), least - 0.5 + 3 * level_of(BAND)


def _calibrated(work: Work, settings: Settings, regions: Structures | None) -> StainModel:
    work.slide.spacing  # noqa: B018  # an unknown pixel size is the first thing to report
    work.slide.require_color("quantifying a stain")
    stain = work.pipeline(settings.changed(threshold=None)).calibrated(work.structures, regions).stain
    assert stain
    return stain


class Quantify(SlidePanel):
    about = (
        "How much is positive: collagen, DAB, Congo red or matrix. "
        "Weak, moderate and strong are green, cyan and magenta; for cells yellow, orange and red."
    )

    def build(self) -> None:
        self._stain: StainModel | None = None
        self._picture: Picture | None = None
        self._result: tuple[Slide, Survey] | None = None
        self._result_staining: object = None
        self._mark: str | None = None
        self.image_rows()
        self.setting("stain")
        self.live_row(self.preview, "Overlay")
        self.live.toggled.connect(self._forget_picture)
        self.slider = QSlider(Qt.Orientation.Horizontal, minimum=1, maximum=255, enabled=False)
        self.reading = QLabel(wordWrap=True)
        default = self.button("Default", partial(self.session.set, "threshold", None), "The stain's own threshold.")
        self.row("Threshold", self.slider, about(DECLARED["threshold"]).help, default)
        self.row("", self.reading, "The threshold, and what is positive under the overlay.")
        self._settle = settle_timer(self, SETTLE_MS, self._keep_threshold)
        self.slider.valueChanged.connect(self._on_slider)
        self.buttons(
            ("Quantify", self.quantify, "Find artefacts, and measure the tissue and each region."),
            ("Save table…", self._save, "With the calibration that was used."),
        )
        self.table = self.add(TableView(110), 1)
        self.calibration = self.add(QLabel(wordWrap=True, textFormat=Qt.TextFormat.RichText))
        self.buttons(
            *(
                (f"Set {name[:-1]}", partial(self._await_click, name), f"Then click on {what}.")
                for name, what in MARKS.items()
            )
        )
        self.fold()
        self.row("", self.button("Forget clicks", partial(self._set_mark, None), ""), "Calibrate by itself again.")
        self.setting("threshold", "white", "stain_vectors", "keep_artefacts")
        self.session.clicked.connect(self._on_click)
        self.session.settings_changed.connect(partial(self.runner.guarded, self._show_threshold))
        self.session.basis_changed.connect(self._forget_results)
        self._forget_results()
        self.refresh()

    # The threshold

    def _show_threshold(self) -> None:
        if self._stain and not self._settle.isActive():
            self.slider.blockSignals(True)
            self.slider.setValue(replace(self._stain, threshold=self.session.settings.staining.threshold).least_level)
            self.slider.blockSignals(False)
            self.slider.setEnabled(True)
            self._follow_slider()
        if self._result and self._result_staining != self._staining():
            self._result = None
            self._show_table()

    def _on_slider(self) -> None:
        self._follow_slider()
        self._settle.start()

    def _follow_slider(self) -> None:
        """Only the layers' colours change, so no pixel is read or classified again."""
        least, words = self.slider.value(), ""
        if self._picture and self.session.current:
            for role in ((PREVIEW, type(self).__name__), CELLS):
                if (layer := self.session.canvas.get(role)) is not None:
                    layer.contrast_limits = _limits(least)
            words = f": {self._picture.in_words(least)}"
        self.reading.setText(f"{least / LEVELS_PER_DENSITY:.3f}{words}")
        self._show_table()

    def _keep_threshold(self) -> None:
        self.session.set("threshold", self.slider.value() / LEVELS_PER_DENSITY)
        if self.session.study:
            self.say("Run the study again to apply this threshold to all its slides.")

    # The overlay

    def _use_stain(self, stain: StainModel) -> None:
        self._stain, white = stain, np.array(stain.own.white)
        colors = [white, *(white * np.exp(-1.2 * np.array(dye)) for dye in stain.own.vectors)]
        swatches = " ".join(f'<span style="color: rgb({r:.0f}, {g:.0f}, {b:.0f})">██</span>' for r, g, b in colors)
        self.calibration.setText(f"{swatches} {calibration.in_words(stain).replace('&', '&amp;')}")
        self._show_threshold()

    def preview(self) -> None:
        work, settings, box = self.session.work, self.session.settings, self.view(WIDEST_VIEW_UM)

        def job() -> tuple[StainModel, Picture]:
            stain = _calibrated(work, settings, work.regions)
            return stain, picture_of(work.slide, stain, work.structures, work.regions, box)

        def done(made: tuple[StainModel, Picture]) -> None:
            stain, picture = made
            if not (self.live.isChecked() and self.session.current and picture.levels.size):
                return
            style: dict[str, Any] = {
                "box": picture.box,
                "step": picture.step,
                "contrast_limits": _limits(self.slider.value()),
            }
            colors = _colormap("positive", PIXEL_COLORS)
            shown = [self.show_preview(Image, picture.levels, name="positive", colormap=colors, opacity=0.55, **style)]
            if picture.dots is None:
                self.session.canvas.remove(CELLS)
            else:
                colors = _colormap("cells", CELL_COLORS)
                shown.append(
                    self.session.canvas.put(CELLS, Image, picture.dots, name="cells", colormap=colors, **style)
                )
            for layer in shown:
                layer.contrast_limits_range = NO_LEVEL, -NO_LEVEL
            self._picture = picture
            self._use_stain(stain)

        self.runner.start(job, done)

    def _forget_picture(self) -> None:
        if not self.live.isChecked():
            self._picture = None
            if self.session.current:
                self.session.canvas.remove(CELLS)

    def _forget_results(self) -> None:
        self._result = self._picture = None
        self._show_table()
        self.calibration.clear()

    # Clicks

    def _await_click(self, name: str) -> None:
        self.session.require_current()
        self._mark = name
        self.say(f"Click on {MARKS[name]}.")

    def _on_click(self, point: np.ndarray) -> None:
        name, self._mark = self._mark, None
        if name and self.isVisible():
            self.action(partial(self._set_mark, name, point))()

    def _set_mark(self, name: str | None, point: np.ndarray | None = None) -> None:
        """The spot is a region of the slide, so it is saved with it and counts in its study. No `name` forgets all."""
        settings, gone = self.session.settings, [name] if name else list(MARKS)
        for one in gone:
            self.session.canvas.remove((REGION, one))

        def step(work: Work) -> Work:
            def marked(regions: Structures | None) -> Structures:
                regions = regions or Structures.empty(work.slide.shape)
                return Structures.concat([regions.take(~regions.is_class(*gone)), *spots])

            spots = []
            if name and point is not None:
                side = max(round(SPOT_UM / work.slide.mpp), 3)
                spots.append(Structures.from_box(Box.around(point, side), name, work.slide.shape))
                _calibrated(work, settings, marked(work.regions))  # a spot that is refused must not be saved
            return work.with_regions(marked(work.drawn_regions))

        self.session.change(step, partial(self.live.setChecked, True))

    # The table

    def _staining(self) -> object:
        settings = self.session.settings
        return settings.changed(threshold=None).staining, settings.finding.keep_artefacts

    def quantify(self) -> None:
        read_area, settings = self.area_reader(), self.session.settings

        def with_artefacts(work: Work) -> Work:
            if work.study:  # its run has settled them
                return work
            stain = _calibrated(work, settings, work.regions).name
            return work.with_artefacts(None if settings.finding.keep_artefacts else stain)

        def measure() -> None:
            work, staining, basis = self.session.work, self._staining(), self.session.basis

            def job() -> Survey:
                pipeline = work.pipeline(settings.changed(threshold=None))
                survey = pipeline.survey(work.structures, work.regions, read_area(work))
                quantities_table(work.slide, survey)  # says so if there is no tissue
                return survey

            def done(survey: Survey) -> None:
                if self.session.basis is basis:
                    self._result, self._result_staining = (work.slide, survey), staining
                    self._use_stain(survey.stain)
                    for sentence in remarks_on(survey)[1:]:
                        self.say(sentence.replace("(--classes artery)", "in Segment"))

            self.session.runner.start(job, done)

        self.session.change(with_artefacts, measure)

    def result(self) -> pd.DataFrame | None:
        if self._result is None:
            return None
        slide, survey = self._result
        return quantities_table(slide, survey.at(self.slider.value() / LEVELS_PER_DENSITY))

    def _show_table(self) -> None:
        if (table := self.result()) is not None:
            table = table[list(SHOWN)].assign(positive_fraction=100 * table["positive_fraction"])
            table = table.dropna(axis=1, how="all").rename(columns=SHOWN)
        self.table.display(table)

    def _save(self) -> None:
        self.save_table(self.result(), "quantities", "Quantify")
