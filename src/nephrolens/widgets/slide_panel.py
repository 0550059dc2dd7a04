"""What the widgets on one slide share: the choice of image, its pixel size, where to work, and a live preview."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from napari.layers import Shapes
from qtpy.QtWidgets import QCheckBox, QInputDialog, QLineEdit

from nephrolens.cohort.work import Work
from nephrolens.core.classes import REGION_NAMES, TRAINING_REGION, ZONES, canonical
from nephrolens.core.errors import InputError
from nephrolens.core.regions import describing, named_area
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.io import slides
from nephrolens.settings import Importing
from nephrolens.settings.choices import MPP_HELP
from nephrolens.widgets import layers
from nephrolens.widgets.panel import Panel, number, patterns_of
from nephrolens.widgets.scale_bar import measure_scale_bar
from nephrolens.widgets.views import refill

WHOLE, VISIBLE = "Whole image", "Visible region"
PREVIEW = "preview"
# Without it, the tissue beyond a preview would seem to hold nothing.
FRAME = {"visible": True, "points": False, "line_color": "black", "line_thickness": 2}


class SlidePanel(Panel):
    def image_rows(self, *, with_scope: bool = True) -> None:
        opener = self.button("Open…", self._ask_image, "Open a slide. What you did on it before comes back.")
        self.image = self.choice("Image", [], "The stained image to work on.", self._choose_image, opener)
        bar = self.button("Scale bar…", self._measure_scale_bar, "Get the pixel size by dragging along a scale bar.")
        self.pixel_size = self.row("Pixel size", QLineEdit(placeholderText="µm per pixel"), MPP_HELP, bar)
        self.pixel_size.editingFinished.connect(self.action(self._use_pixel_size))
        self.scope = self.choice("Where", [], "Objects count where their centres are.") if with_scope else None
        if self.scope is not None:
            self.row(
                "",
                self.button("Draw a region…", self._draw_region, ""),
                "Draw cortex, medulla, a part to exclude, or any other named region.",
            )
        self._shown_size = ""
        self.session.work_changed.connect(self.refresh)
        self.session.layers_changed.connect(self.refresh)

    def showEvent(self, _event: object) -> None:
        self.refresh()

    def refresh(self) -> None:
        """Bring the controls up to date with the layers and the work."""
        state = self.session.current
        refill(self.image, [layer.name for layer in self.session.images()], state.canvas.image.name if state else None)
        work = state and state.work
        size = f"{work.slide.mpp:.6g}" if work and work.slide.known_spacing else ""
        if size != self._shown_size:
            self.pixel_size.setText(size)
            self._shown_size = size
        if self.scope is not None:
            own = work.regions if work else None
            named = describing(own)
            regions = [
                *(named.classes if named else ()),
                *[TRAINING_REGION] * bool(own and TRAINING_REGION in own.classes),
            ]
            shapes = [f"Inside {layer.name}" for layer in self._shapes()]
            refill(self.scope, [WHOLE, VISIBLE, *regions, *shapes])

    def _shapes(self) -> list[Any]:
        return [
            layer for layer in self.session.viewer.layers if isinstance(layer, Shapes) and layers.holds_outlines(layer)
        ]

    def scope_layer(self) -> Any:
        """The user's Shapes layer that says where to work, if one is chosen."""
        chosen = self.scope.currentText() if self.scope is not None else WHOLE
        return next((layer for layer in self._shapes() if chosen == f"Inside {layer.name}"), None)

    def _ask_image(self) -> None:
        if not (path := self.ask_path("Open a slide", patterns_of(slides.SUFFIXES))):
            return
        names, accepted = list[str](), True
        with suppress(InputError, OSError):  # opening it will say so
            names = [scene.name for scene in slides.scenes_of(path)]
        if len(names) > 1:
            name, accepted = QInputDialog.getItem(self, "Open a slide", "Its scene", names, editable=False)
            path = path.with_name(name)
        if accepted:
            self.session.opener.show(lambda: layers.slide_layer(slides.open_slide(path), path))

    def _choose_image(self) -> None:
        self.session.choose(self.session.images()[self.image.currentIndex()])

    def _use_pixel_size(self) -> None:
        if self.pixel_size.text() != self._shown_size and (mpp := number(self.pixel_size, "pixel size")) is not None:
            self._shown_size = self.pixel_size.text()
            self.session.change(lambda work: work.with_pixel_size(mpp))

    def _measure_scale_bar(self) -> None:
        measure_scale_bar(self, lambda mpp: self.session.change(lambda work: work.with_pixel_size(mpp)))

    def _draw_region(self) -> None:
        self.session.require_current()
        name, accepted = QInputDialog.getItem(self, "Draw a region", "Its name", [*REGION_NAMES, TRAINING_REGION])
        if accepted and name.strip():
            self.session.regions.draw(canonical(name))
            self.say("Hold the mouse button and draw around the region. It is saved as you go.")
            if canonical(name) in ZONES:
                self.say(f"What you draw takes the place of any {canonical(name)} that was found.")

    def area_reader(self) -> Callable[[Work], Structures | None]:
        """Note where the user wants to work, and return a function that any thread may call."""
        self._use_pixel_size()
        image, chosen = self.session.canvas.image, self.scope.currentText() if self.scope is not None else WHOLE
        if chosen == VISIBLE:
            box = self._visible_box()
            return lambda work: Structures.from_box(box, VISIBLE, work.slide.shape)
        if (layer := self.scope_layer()) is not None:
            if not layer.nshapes:
                raise InputError(f"Nothing is drawn in {layer.name}: draw around the part to work on.")
            read = layers.outlines_reader(layer, image)
            return lambda work: read(work.slide, Importing())
        return lambda work: None if chosen in (WHOLE, "") else named_area(work.regions, chosen)

    def _visible_box(self) -> Box:
        if not (box := self.session.canvas.visible_box()).area:
            raise InputError("None of the image is in view: move back to it.")
        return box

    def view(self, most_um: float) -> Box:
        """The visible part of the image, or the middle of it where it is wider than `most_um`."""
        box = self._visible_box()
        return box.clipped(Box.around(box.centre, round(most_um / self.session.work.slide.mpp)))

    def live_row(self, preview: Callable[[], None], title: str = "Preview") -> None:
        """A box that, while ticked, has `preview` run again whenever the view, a setting or an outline changes."""
        self._preview = preview
        self.live = self.row(
            title,
            QCheckBox("follow the view"),
            "Shows the result within a frame, and keeps nothing.",
        )
        self.live.toggled.connect(self.update_preview)
        self.session.view_moved.connect(self.update_preview)
        self.session.settings_changed.connect(self.update_preview)
        self.session.basis_changed.connect(self._follow_basis)

    def _follow_basis(self) -> None:
        if self.live.isChecked():
            self.update_preview() if self.session.basis else self.runner.cancel()

    def update_preview(self, *_: object) -> None:
        if self.live.isChecked():
            self.runner.cancel()
            self.action(self._preview)()
        elif self.session.current:
            self.session.canvas.remove((PREVIEW, type(self).__name__))

    def show_preview(self, kind: Any, data: Any, **style: Any) -> Any:
        if not (self.live.isChecked() and self.session.current):
            return None
        layer = self.session.canvas.put((PREVIEW, type(self).__name__), kind, data, **style)
        layer.bounding_box.update(FRAME)
        return layer
