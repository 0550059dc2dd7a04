"""The Study widget's rows for pixel size, stain and species, which fill in from a first look at the slides."""

from contextlib import suppress
from pathlib import Path

from qtpy.QtCore import QObject
from qtpy.QtWidgets import QLineEdit

from nephrolens.cohort import locating, sheet
from nephrolens.cohort.study import Study
from nephrolens.cohort.survey import Survey, survey
from nephrolens.core.errors import InputError
from nephrolens.io import slides
from nephrolens.settings.choices import HELP
from nephrolens.stains import TITLES
from nephrolens.widgets import layers
from nephrolens.widgets.jobs import Runner
from nephrolens.widgets.panel import UNSET, Panel, number
from nephrolens.widgets.scale_bar import measure_scale_bar
from nephrolens.widgets.sheet_editor import SheetEditor


class FirstLook(QObject):
    def __init__(self, panel: Panel, editor: SheetEditor) -> None:
        super().__init__(panel)
        self._panel, self._editor, self._survey, self.runner = panel, editor, Survey({}), Runner(self)
        panel.attend(self.runner)
        bar = panel.button("Scale bar…", self._measure_bar, "For slides that state none: drag along a scale bar.")
        self.pixel_size = panel.row("Pixel size", QLineEdit(placeholderText="µm per pixel"), HELP["mpp"], bar)
        self.pixel_size.editingFinished.connect(panel.action(self.start))
        self._stain, self._species = panel.setting("stain", "species")

    @property
    def mpp(self) -> float | None:
        return number(self.pixel_size, "pixel size")

    def start(self) -> None:
        """Fill in what a run would take, without holding up anything else."""
        self.runner.cancel()
        with suppress(InputError):
            table, home, mpp = self._editor.table(), self._editor.home, self.mpp

            def job() -> Survey:
                with suppress(InputError):  # the run will say what is wrong with the sheet
                    return survey(sheet.with_common_mpp(sheet.entries_of(table, home), mpp))
                return Survey({})

            self.runner.start(job, self._show)

    def show_settled(self, study: Study) -> None:
        """What a study's run took."""
        sizes = {
            one.files["slide"]: study.outcomes[one.name].value.get("summary", {}).get("scanned_mpp")
            for one in study.measured_entries()
        }
        stain = study.stain or next(iter(study.stains), None)
        self._show(Survey({path: size for path, size in sizes.items() if size}, stain, self._survey.species))

    def _show(self, found: Survey) -> None:
        self._survey, sizes = found, [size for size in found.sizes.values() if size]
        span = " to ".join(dict.fromkeys(f"{size:.3g}" for size in (min(sizes), max(sizes)))) if sizes else ""
        lacking = f"{len(found.sizes) - len(sizes)} of {len(found.sizes)}" * (len(sizes) < len(found.sizes))
        words = f"unknown for {lacking}" if lacking else f"{span} µm, as stated"
        self.pixel_size.setPlaceholderText(words if found.sizes else "µm per pixel")
        stain = f"auto: looks like {TITLES[found.stain]}" if found.stain else "auto: unclear, so please choose"
        self._stain.set_placeholder(stain if sizes and (found.stain or not self._panel.session.study) else UNSET)
        self._species.set_placeholder(f"auto: {found.species}, by the glomeruli's size" if found.species else UNSET)
        if lacking:
            where = " in their mpp cells" * bool(sizes)
            self._panel.say(f"The pixel size is unknown for {lacking} slides: type it{where}, or press Scale bar.")

    def _measure_bar(self) -> None:
        """On the selected slides, or else on those that state no pixel size."""
        panel, editor = self._panel, self._editor
        paths = [cell and locating.located(cell, editor.home) for cell in editor.cells().get("slide", [])]
        lacking = [row for row, path in enumerate(paths) if path and self._survey.sizes.get(path, 1) is None]
        if not (rows := [row for row in editor.chosen_rows() if paths[row]] or lacking):
            raise InputError("Select the slides whose pixel size is wanted. The first of them must show a scale bar.")
        first = Path(paths[rows[0]] or "")

        def fill(mpp: float) -> None:
            editor.put("mpp", dict.fromkeys(rows, f"{mpp:g}"))
            others = f", for all {len(rows)} slides: they must share one magnification" * (len(rows) > 1)
            panel.say(f"That is now in the mpp column{others}.")
            self.start()

        panel.session.opener.show(
            lambda: layers.slide_layer(slides.open_slide(first), first), lambda: measure_scale_bar(panel, fill)
        )
