"""The Evaluate widget: how well two sets of outlines agree."""

from collections.abc import Callable

import pandas as pd
from matplotlib.figure import Figure
from qtpy.QtWidgets import QComboBox

from nephrolens.analysis.agreement import score_table
from nephrolens.api.evaluating import overlaps_of
from nephrolens.core.classes import REGION_NAMES, TRAINING_REGION
from nephrolens.core.structures import Structures
from nephrolens.io import outlines
from nephrolens.plots.agreement import bland_altman
from nephrolens.widgets import layers
from nephrolens.widgets.figure_view import FigureView
from nephrolens.widgets.panel import FOLDER, Panel, patterns_of, text_of
from nephrolens.widgets.views import TableView, refill

AS_FOUND, AS_CORRECTED = "As found or imported", "As corrected"


class Evaluate(Panel):
    about = "Score found outlines against true ones: two layers of this slide, or two files or folders."

    def build(self) -> None:
        self.sides = {
            name: self.choice(name, [], f"The {name.lower()} outlines on the open slide.") for name in ("Found", "True")
        }
        self.fold("From files")
        tip = "Used in place of the layer. Folders hold files of the same names, and add the agreement of counts."
        self.files = {name: self.path(name, tip, patterns_of(outlines.READABLE), FOLDER) for name in self.sides}
        self.setting("class_name", "class_map", "outline_scale")
        self.buttons(
            ("Evaluate", self.evaluate, "Dice, IoU, object F1, panoptic quality, ICC and a Bland-Altman plot.")
        )
        self.table, self.figure = self.add(TableView(), 1), self.add(FigureView())
        self.buttons(
            ("Save scores…", lambda: self.save_table(self.scores, "scores", "Evaluate"), "As CSV."),
            ("Save figure…", lambda: self.save_figure(self.figure), "As SVG or PNG."),
        )
        self.scores: pd.DataFrame | None = None
        self._is_of_open_slide = False
        self.session.layers_changed.connect(self._refresh)
        self.session.basis_changed.connect(self._forget_results)
        self._refresh()

    def _forget_results(self) -> None:
        if self._is_of_open_slide:
            self.runner.cancel()
            self.scores = None
            self.table.display(None)
            self.figure.clear()

    def _refresh(self) -> None:
        self._forget_results()
        own = [layer.name for layer in self.session.own_outlines()]
        obvious = [AS_FOUND, *own][-2:] if own else [AS_FOUND, AS_CORRECTED]
        for box, name in zip(self.sides.values(), obvious, strict=True):
            refill(box, [AS_FOUND, AS_CORRECTED, *own], name)

    def _reader(self, box: QComboBox) -> Callable[[], Structures]:
        work, settings = self.session.work, self.session.settings
        if box.currentIndex() < 2:
            regions = [work.regions.of_class(*REGION_NAMES, TRAINING_REGION)] if work.regions else []
            return lambda: Structures.concat([work.structures, *regions]) if box.currentIndex() else work.outlines
        read = layers.outlines_reader(self.session.own_outlines()[box.currentIndex() - 2], self.session.canvas.image)
        return lambda: read(work.slide, settings.importing)

    def evaluate(self) -> None:
        paths, settings = [text_of(field) for field in self.files.values()], self.session.settings
        readers = [None if path else self._reader(box) for path, box in zip(paths, self.sides.values(), strict=True)]
        slide = self.session.work.slide if any(readers) else None
        self._forget_results()
        self._is_of_open_slide = slide is not None

        def job() -> tuple[pd.DataFrame, Figure]:
            found, truth = (read() if read else path for read, path in zip(readers, paths, strict=True))
            overlaps = overlaps_of(found, truth, slide, settings.importing)
            return score_table(overlaps), bland_altman(overlaps, slide.known_spacing if slide else None)

        def done(result: tuple[pd.DataFrame, Figure]) -> None:
            self.scores = result[0]
            self.table.display(self.scores.set_index("class").T.reset_index(names="score"))
            self.figure.display(result[1])

        self.runner.start(job, done)
