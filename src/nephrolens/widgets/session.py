"""What the widgets of one viewer share: the slide in view and the work on it, the settings, and the open study."""

import re
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from qtpy.QtCore import QEvent, QObject, QTimer, Signal
from qtpy.QtWidgets import QMainWindow

from nephrolens.cohort.sheet import Entry
from nephrolens.cohort.study import Study
from nephrolens.cohort.work import Work
from nephrolens.core.errors import InputError
from nephrolens.io.settings import to_dict, with_options
from nephrolens.settings import Settings
from nephrolens.widgets import drafts, layers, napari_internals, units
from nephrolens.widgets.canvas import Canvas
from nephrolens.widgets.channels import channels_with
from nephrolens.widgets.correcting import Corrector
from nephrolens.widgets.drafts import SETTINGS
from nephrolens.widgets.jobs import Runner, settle_timer
from nephrolens.widgets.layer_watch import LayerWatch
from nephrolens.widgets.own_layers import OwnLayers
from nephrolens.widgets.pen import CLICK_PIXELS, Pen
from nephrolens.widgets.region_layers import RegionLayers
from nephrolens.widgets.slide_opener import SlideOpener
from nephrolens.widgets.slide_state import STUDY_SLIDE, SlideState

TRAINED = ("model", "nuclei")
SETTLE_MS = 250


class Session(QObject):
    work_changed = Signal()
    basis_changed = Signal()  # what was computed from the slide in view no longer holds
    primary_changed = Signal(str)
    layers_changed = Signal()
    settings_changed = Signal()
    study_changed = Signal()
    blinding_changed = Signal()
    view_moved = Signal()
    selected = Signal(str, int)
    clicked = Signal(object)
    edited = Signal(object, object)  # the slide's state and the edit, as soon as that shows

    @classmethod
    def of(cls, viewer: Any) -> Session:
        viewer = napari_internals.unwrapped(viewer)
        window = napari_internals.main_window(viewer)
        return window.findChild(cls) or cls(viewer, window)

    def __init__(self, viewer: Any, window: QMainWindow) -> None:
        super().__init__(window)
        self.viewer, self.runner = viewer, Runner(self)
        self.values: dict[str, Any] = {}  # the settings as typed
        layers.load_units()
        self.study: Study | None = None
        self.current: SlideState | None = None
        self.slides: list[SlideState] = []
        self.basis: tuple[object, ...] = ()
        self.work_changed.connect(self._on_work)
        self.corrector, self.own_layers = Corrector(self), OwnLayers(self)
        self.pen = Pen(viewer, lambda: self.current and self.current.canvas.image, self)
        self.is_blind = self.is_scoring = self._offered_scale_bar = False
        self.study_edits = 0  # how often a slide of a study was drawn on or scored
        self.last_used = 0  # the id of the widget
        self._links: list[tuple[Any, Callable[[Any], None]]] = []
        self._view_timer = self.settle_timer(self.view_moved.emit)
        self.regions, self.opener, self.watch = RegionLayers(self), SlideOpener(self), LayerWatch(self)
        for event in (viewer.scene.camera.events.center, viewer.scene.camera.events.zoom):
            self.link(event, self._on_camera)
        viewer.mouse_drag_callbacks.append(self._on_mouse)
        window.installEventFilter(self)
        self.watch.start()

    def link(self, event: Any, callback: Callable[[Any], None], **how: Any) -> None:
        """Follow an event of the viewer until the window closes."""
        event.connect(callback, **how)
        self._links.append((event, callback))

    def settle_timer(self, action: Callable[[], object]) -> QTimer:
        return settle_timer(self, SETTLE_MS, partial(self.runner.post, action))

    def eventFilter(self, window: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.DeferredDelete:
            for emitter, callback in self._links:
                emitter.disconnect(callback)
            for runner in window.findChildren(Runner):
                runner.close()
            self.viewer.mouse_drag_callbacks.remove(self._on_mouse)
            self.slides, self.current, self.viewer, self.basis = [], None, None, ()
            self.pen.viewer = self.pen.tool = None
            window.removeEventFilter(self)
        return False

    @property
    def settings(self) -> Settings:
        return with_options(None, self.values)

    def use_settings(self, settings: Settings) -> None:
        self.values = to_dict(settings)
        self.settings_changed.emit()

    def set(self, name: str, value: Any) -> None:
        if self.values.get(name) != value:
            self.values[name] = value
            # What is chosen for some other slide must not come back with the study.
            is_elsewhere = self.current and STUDY_SLIDE not in self.canvas.image.metadata
            if (study := self.study) and (name in TRAINED or not is_elsewhere):
                self.runner.guarded(
                    lambda: drafts.keep(study.path, SETTINGS, drafts.recall(study.path, SETTINGS) | {name: value})
                )
            self.settings_changed.emit()

    def require_current(self) -> SlideState:
        if self.current is None:
            raise InputError("No image is open: drop a slide on the window, or choose File > Open Sample.")
        return self.current

    def require_study(self) -> Study:
        if self.study is None:
            raise InputError("No study is open: run or open one in the Study widget.")
        return self.study

    @property
    def canvas(self) -> Canvas:
        return self.require_current().canvas

    @property
    def work(self) -> Work:
        if (work := self.require_current().work) is None:
            raise InputError(self.require_current().problem)
        return work

    @property
    def table(self) -> pd.DataFrame | None:
        return (
            self.current.work.measured.table
            if self.current and self.current.work and self.current.work.measured
            else None
        )

    def images(self) -> list[Any]:
        return [layer for layer in self.viewer.layers if layers.is_slide(layer)]

    def own_outlines(self) -> list[Any]:
        """The user's layers that could be outlines."""
        image = self.current and self.current.canvas.image
        images = self.images()
        return [
            layer
            for layer in self.viewer.layers
            if layers.holds_outlines(layer) and layer is not image and not channels_with(layer, images)
        ]

    def set_scoring(self, is_scoring: bool) -> None:
        self.is_scoring = is_scoring
        self.blinding_changed.emit()

    def veiled(self, sentence: str) -> str:
        """Without the names and files of the study's slides, while the user is not to know them."""
        if not (self.study and (self.is_blind or self.is_scoring)):
            return sentence
        names = {
            str(name)
            for one in self.study.entries
            for file in one.files.values()
            for name in (one.name, file, file.name)
        }
        pattern = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
        return re.sub(rf"(?<!\w)({pattern})(?!\w)", "the slide", sentence)

    def _on_work(self) -> None:
        work = self.current and self.current.work
        basis = (work.slide, work.outlines, work.corrections, work.drawn_regions, work.nuclei) if work else ()
        if list(map(id, basis)) != list(map(id, self.basis)):
            self.basis = basis
            self.basis_changed.emit()

    def _on_camera(self, _event: object) -> None:
        self._view_timer.start()

    def choose(self, image: Any) -> None:
        """Make an image layer the one that the widgets work on, and bring back what was saved on its file."""
        self.current = next((state for state in self.slides if state.canvas.image is image), None)
        if self.current is None and image is not None:
            if entry := self._unclaimed_entry(image):
                image.metadata[STUDY_SLIDE] = self.study, entry
            self.current = state = SlideState(Canvas(self.viewer, image))
            state.channels = channels_with(image, self.images())
            state.colormaps = [one.colormap.name for one in state.channels]
            self.slides.append(state)
            opener = state.opener()
            self.change(lambda _: opener(), self.regions.show_saved, is_first=True)
            self.runner.start(layers.compile_labels)  # while the user looks at the slide
        self.own_layers.align()
        self.work_changed.emit()

    def _unclaimed_entry(self, image: Any) -> Entry | None:
        """The study's slide that was opened as a mere file. What is drawn on it must count in the study."""
        about, file = image.metadata, layers.file_of(image)
        if not (self.study and file and layers.SLIDE in about) or STUDY_SLIDE in about:
            return None
        file = file.resolve()
        return next((one for one in self.study.measured_entries() if one.files["slide"] == file), None)

    def change(
        self,
        step: Callable[[Any], Work],
        then: Callable[[], object] | None = None,
        *,
        is_first: bool = False,
        state: SlideState | None = None,
        is_lazy: bool = False,
    ) -> None:
        """Queue a change of the work. Changes run in turn, each on what the one before left, and are then shown.

        One that `is_lazy` shows nothing if it changes nothing.
        """
        own = state or self.require_current()

        def job() -> Work | None:
            if own.latest is None and not is_first:
                raise InputError(own.problem)
            before, own.latest = own.latest, (work := step(own.latest))
            if is_lazy and work is before:
                return None
            self._while_open(own, own.class_updates(work))
            return work

        self.runner.start(job, lambda work: self._show(own, then, work) if work else None, must_start=True)

    def _while_open(self, state: SlideState, updates: Iterable[Callable[[], object]]) -> None:
        """From a job, update the layers a little at a time, unless their image has gone."""
        for update in updates:
            self.runner.post_in_turn(lambda update=update: state in self.slides and update())  # type: ignore[misc]

    def _show(self, state: SlideState, then: Callable[[], object] | None, work: Work) -> None:
        self.study_edits += bool(work.study and state.work and not work.is_drawn_like(state.work))
        before, state.work = state.work, work
        if state not in self.slides:
            return
        if not before or before.slide is not work.slide:
            state.canvas.calibrate(work.slide.known_spacing)
        if not self._offered_scale_bar and layers.SLIDE in state.canvas.image.metadata and work.slide.known_spacing:
            self._offered_scale_bar = True
            self.viewer.canvas.overlays.scale_bar.update({"visible": True, "box": True, "position": "bottom_left"})
        for name in state.canvas.roles("class").keys() - work.by_class.keys():
            state.canvas.remove(("class", name))
        if (
            state is self.current
            and self.table is not None
            and (colored_by := state.canvas.colored_by or "") in self.table
        ):
            self.color_by(colored_by, state.canvas.colored_classes)
        elif not work.outdated:
            state.canvas.uncolor()
        if state is self.current:
            self.work_changed.emit()
            if then:
                then()

    def correct(self, verdict: Callable[[Work], Work]) -> None:
        """Apply a correction, and measure again the rows that it affects."""
        self.corrector.correct(self.require_current(), verdict)

    def color_by(self, name: str, classes: list[str] | None = None, table: pd.DataFrame | None = None) -> None:
        """Fill the objects by a column of their table, or of another with `class` and `label`."""
        state, work, rows = self.require_current(), self.work, self.table if table is None else table
        if rows is None or name not in rows:
            raise InputError(f"This slide has no {name} yet: measure it first.")
        shown = [one for one in work.by_class if (one in classes if classes else state.canvas.is_visible(one))]
        self.runner.start(lambda: self._while_open(state, state.color_updates(work, shown, rows, name)))

    def select(self, name: str, label: int, *, look: bool = False) -> None:
        if one := self.canvas.scene.labelled_as(name, label):
            self.canvas.highlight(box := one.bounds())
            if look:
                self.canvas.look_at(box)
            self.selected.emit(name, label)

    def _on_mouse(self, viewer: Any, event: Any) -> Any:
        start = event.pos
        yield
        while event.type == "mouse_move":
            yield
        is_drawing = getattr(viewer.layers.selection.active, "mode", "pan_zoom") not in ("pan_zoom", "pick")
        if (
            self.current
            and self.current.work
            and not (is_drawing or self.is_scoring)
            and np.hypot(*np.subtract(event.pos, start)) < CLICK_PIXELS
        ):
            self.click(units.from_world(viewer, self.canvas.image, event.position))

    def click(self, point: np.ndarray) -> None:
        """Select the smallest visible object at a (row, column) point of the image."""
        hit = self.require_current().object_at(point)
        self.select(*hit) if hit else self.canvas.unhighlight()
        self.clicked.emit(point)

    def open_study(self, study: Study, *, has_run: bool = False) -> None:
        if self.study and self.study.path != study.path:
            self.opener.close(only_of_study=True)
        self.study = study
        self.use_settings(study.settings)
        if (drafted := self.values | drafts.recall(study.path, SETTINGS)) != self.values:
            self.values = drafted
            self.settings_changed.emit()
            self.runner.said.emit("The settings that you changed since this study last ran are back.")
        self.study_changed.emit()
        if has_run or (self.current and self._unclaimed_entry(self.canvas.image)):
            self.opener.show_results()

    def reopen_study(self, study: Study) -> None:
        self.open_study(study, has_run=True)

    def close_study(self) -> None:
        """Its slides and settings go with it, or they would be taken for those of the next."""
        if self.study:
            self.opener.close(only_of_study=True)
            self.study = None
            self.use_settings(Settings())
            self.study_changed.emit()

    def open_slide(self, name: str, then: Callable[[], object] | None = None) -> None:
        self.opener.show_entry(name, then)

    def results_folder(self, name: str) -> Path | None:
        return self.study.path / name if self.study else None
