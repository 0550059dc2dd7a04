"""The Review widget: a gallery to accept, reject and tag objects in, and tools to correct their outlines."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from napari.layers import Labels, Points, Shapes
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QInputDialog

from nephrolens.cohort.ratings import GLOMERULI
from nephrolens.core.classes import KNOWN_CLASSES, canonical, counted
from nephrolens.core.errors import InputError
from nephrolens.core.structures import TAG
from nephrolens.pipeline import editing
from nephrolens.settings import Importing
from nephrolens.widgets import layers
from nephrolens.widgets.keys import Keys
from nephrolens.widgets.learning import learn_from_corrections
from nephrolens.widgets.listing import Listing, Shelf, in_section, offers_on, study_listing
from nephrolens.widgets.panel import Panel
from nephrolens.widgets.region_layers import begin_drawing
from nephrolens.widgets.selection import Selection
from nephrolens.widgets.tools import Tools
from nephrolens.widgets.verdicts import Verdicts
from nephrolens.widgets.views import refill

DRAWING, NEW_CLASS = "drawing", "Another class…"
SLIDE, STUDY, MISSES = SCOPES = "This slide", "The whole study", "Likely misses"


class Review(Panel):
    about = "The least certain come first. Select one or many, and press a key. All is saved at once."

    def build(self) -> None:
        self._own_classes: list[str] = []
        self.scope = self.choice("Show", SCOPES, "Likely misses are glomeruli that the model doubted.", self.start)
        start = self.button("Start", self.start, "Fill the gallery, with the objects that have no verdict first.")
        self.kind = self.choice("Class", [], "What the gallery shows, and the tools work on.", self._on_kind, start)
        self.selection = selection = Selection(self)
        self.gallery, self.position, self.verdicts = selection.gallery, selection.position, Verdicts(self, selection)
        self.gallery.moved.connect(self.action(self._on_moved, 1))
        self._verdicts: dict[str, tuple[str, Callable[[], object], str]] = {
            "Left": ("Back", partial(selection.move_by, -1), "The object before. Key: ←."),
            "A": ("Accept (A)", self.verdicts.accept, "Right as it is."),
            "R": ("Reject (R)", self.verdicts.reject, "Not measured, and not counted."),
            "Right": ("Skip", partial(selection.move_by, 1), "The next object, with no verdict. Key: →."),
            "S": ("Sclerosed (S)", self.toggle_sclerosed, "Reverse the call of global sclerosis."),
        }
        self._steps: dict[str, tuple[str, Callable[[], object], str]] = {
            "U": ("Undo (U)", partial(self.verdicts.step, -1), "Take back the last change, even an earlier day's."),
            "Y": ("Redo (Y)", partial(self.verdicts.step, 1), "Make the change again that was undone."),
        }
        self.buttons(*list(self._verdicts.values())[:4])
        self.buttons(self._verdicts["S"], *self._steps.values())
        self.tools = Tools(self, self._class_name, selection.on_its_slide)
        self.fold("Tags, other classes, drawing", summarised=False)
        tag = self.button(
            "Tag (T)", self.toggle_tag, "Give this tag, or take it away. It becomes a column of the table."
        )
        self.tag = self.choice("Tag", list(GLOMERULI.tags.values())[::-2], "Choose or type a lesion.", None, tag)
        reclassify = self.button("Reclassify", self.reclassify, "Give the selected objects this class.")
        self.other = self.choice("As class", KNOWN_CLASSES, "For Reclassify and Add. Type any name.", None, reclassify)
        for box in (self.tag, self.other):
            box.setEditable(True)
        self.row(
            "Polygon",
            self.button("Draw", partial(selection.on_its_slide, self.draw), ""),
            "Draw with the mouse, then press Redraw or Add.",
            self.button("Redraw", partial(self.keep_drawing, True), "The drawing replaces the selected object."),
            self.button("Add", partial(self.keep_drawing, False), "The drawings become new objects."),
        )
        tip = "Slides lose their names, and Next slide goes in random order."
        self.blind = self.row("Blind", QCheckBox("hide names and groups"), tip)
        self.blind.toggled.connect(self.action(self._set_blind))
        self.buttons(
            ("Next slide", self.next_slide, "Go on to another slide of the study."),
            (
                "Learn from my corrections",
                partial(learn_from_corrections, self),
                "Teach the model, and find everything again with it. Your corrections stay.",
            ),
        )
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        Keys(self, self.session.viewer, self._bindings, self.gallery)
        self.session.work_changed.connect(self._on_work)
        self.session.clicked.connect(self._on_clicked)
        selection.listed.connect(self._count)
        self._on_work()

    # Keys

    def _bindings(self) -> dict[str, Callable[[], object]]:
        """While the user draws, napari has its own keys, and none gives a verdict."""
        active = self.session.viewer.layers.selection.active if self.session.viewer else None
        is_painting = getattr(active, "mode", "pan_zoom") not in ("pan_zoom", "pick")
        is_ours = isinstance(active, Labels) and layers.ROLE in active.metadata
        if self.session.is_scoring or isinstance(active, Shapes | Points) or (is_painting and not is_ours):
            return {}
        keys = {key: handler for key, (_, handler, _) in self._steps.items()}
        if is_ours or not isinstance(active, Labels):
            keys |= {"Ctrl+Z": keys["U"], "Ctrl+Shift+Z": keys["Y"]}
        if not is_painting and (self.session.current or self.selection.listing):
            keys |= self.tools.keys()
        verdicts = {key: handler for key, (_, handler, _) in self._verdicts.items()}
        verdicts |= {"T": self.toggle_tag, "Return": self.selection.open_object}
        if self.session.pen.tool:
            keys |= dict.fromkeys(verdicts, partial(self.say, "Press Esc to put the tool down first."))
        elif not is_painting and (self.selection.listing or self.selection.loose):
            keys |= verdicts
        return {key: self.action(handler) for key, handler in keys.items()}

    def hideEvent(self, event: Any) -> None:
        self.tools.put_down()
        if not event.spontaneous() and self.session.viewer:
            self.selection.closeup.clear()

    def _take_keys(self) -> None:
        self.tools.put_down()
        if self.session.current and self.session.viewer.layers.selection.active is not self.session.canvas.image:
            self.session.viewer.layers.selection.active = self.session.canvas.image
        self.gallery.setFocus()

    # What is listed

    def _class_name(self) -> str:
        return self.kind.currentText() if self.kind.currentText() != NEW_CLASS else KNOWN_CLASSES[0]

    def _on_kind(self) -> None:
        if self.kind.currentText() == NEW_CLASS:
            typed, accepted = QInputDialog.getText(self, "Another class", "Its name, such as cast")
            self._own_classes.append(canonical(typed) if accepted and typed.strip() else KNOWN_CLASSES[0])
            self._offer_classes(self._own_classes[-1])
        self.other.setCurrentText(name := self._class_name())
        if self.session.pen.tool or (self.scope.currentText() != STUDY and name not in self.session.work.by_class):
            self.selection.display(None)
        else:
            refill(self.scope, SCOPES, SLIDE if self.scope.currentText() == MISSES else None)
            self.start()

    def _offer_classes(self, chosen: str | None = None) -> None:
        work = self.session.current and self.session.current.work
        present = [name for name in work.by_class if not name.endswith("*")] if work else []
        names = list(dict.fromkeys([*present, *self._own_classes, *KNOWN_CLASSES]))
        if not (
            chosen
            or self.selection.listing
            or self.session.pen.tool
            or self.kind.currentText() in (*present, *self._own_classes)
        ):
            chosen = names[0]
        refill(self.kind, [*names, NEW_CLASS], chosen)

    def _on_work(self) -> None:
        self._offer_classes()
        self._count()

    def _count(self) -> None:
        state, name = self.session.current, self._class_name()
        if not (self.selection.listing and state and state.work and (objects := state.work.by_class.get(name))):
            self.heading.setText(self.about)
            return
        objects = in_section(objects, state.work)
        checked, sclerosed = objects.objects.reindex(columns=["reviewed", "sclerosed"]).eq(1).sum()
        words = [counted(name, len(objects)), *[f"{sclerosed:,} sclerosed"] * bool(sclerosed), f"{checked:,} checked"]
        self.heading.setText(f"On the open slide: {', '.join(words)}.")

    def start(self) -> None:
        session, scope = self.session, self.scope.currentText()
        if scope == STUDY:
            session.runner.start(partial(study_listing, session.require_study(), self._class_name()), self._begin)
        elif not session.work.by_class and session.own_outlines():
            session.own_layers.use_all(self.start)
        elif scope == MISSES:
            self._offer_classes("glomerulus")
            state, work, finding = session.require_current(), session.work, session.settings.finding
            session.runner.start(
                lambda: offers_on(state.latest or work, finding),
                lambda listing: self._begin(listing) if state is session.current else None,
            )
        else:
            scene, slide, name = session.canvas.scene, session.work.slide, self._class_name()
            if not (objects := in_section(scene.all_of(name), session.work)):
                raise InputError(f"This slide has no {name} yet: find or import some in Segment, or use Outline.")
            self._begin(Listing([Shelf(objects, scene, lambda: slide)], name))

    def resume(self) -> None:
        """Go on where the user was, or else begin with the glomeruli of the whole study."""
        if self.selection.listing:
            self._take_keys()
            if self.gallery.chosen():
                self.selection.show(self.selection.place)
        else:
            refill(self.scope, SCOPES, STUDY if self.session.study else SLIDE)
            self.start()

    def _begin(self, listing: Listing) -> None:
        self.selection.display(listing)
        self.other.setCurrentText(listing.name)
        if listing:
            self._take_keys()
            self.selection.go_to(0)

    # What is selected

    def _on_moved(self, place: int) -> None:
        self._take_keys()
        self.selection.show(place)

    def _on_clicked(self, point: np.ndarray) -> None:
        """A click on a tuft means the glomerulus, while those are under review."""
        canvas = self.session.canvas
        if self.isVisible() and (own := canvas.scene.at(point, self._class_name())):
            self.session.select(own.classes[0], int(own.labels[0]))
        elif self.session.require_current().object_at(point) is None:
            self.selection.select(None)

    # Verdicts

    def toggle_sclerosed(self) -> None:
        self.verdicts.toggle("sclerosed", editing.glomeruli_of)

    def toggle_tag(self) -> None:
        if not (name := "_".join(self.tag.currentText().lower().split())):
            raise InputError("Type or choose a “Tag” first.")
        self.verdicts.toggle(TAG + name)
        self.gallery.setFocus()

    def _other_class(self) -> str:
        if not (name := canonical(self.other.currentText())):
            raise InputError("Type or choose a class first, under “As class”.")
        return name

    def reclassify(self) -> None:
        if (name := self._other_class()) == "nucleus" or self._class_name() == "nucleus":
            raise InputError("Nuclei are kept apart from the other classes: reject the object, and draw the new one.")
        self.verdicts.judge(partial(editing.reclassified, name=name))
        self.gallery.setFocus()

    # Polygons

    def draw(self) -> None:
        begin_drawing(self.session, lambda: self.session.canvas.sketch(DRAWING, DRAWING, "yellow"))
        self.say("Hold the mouse button and draw around the object. Then press Redraw or Add.")

    def keep_drawing(self, replaces: bool) -> None:
        state, canvas = self.session.require_current(), self.session.canvas
        if (layer := canvas.get(DRAWING)) is None or not layer.nshapes:
            raise InputError("Nothing is drawn yet: press Draw, and draw around the object.")
        name = self._other_class()
        drawn = layers.outlines_reader(layer, canvas.image, name)(self.session.work.slide, Importing())
        drawn = drawn.take(drawn.areas > 0)
        if replaces:
            (shelf, places), *others = self.selection.by_slide()
            if others or len(places) > 1 or (places and self.selection.state_of(shelf) is not state):
                raise InputError("Select the one object of this slide that the drawing replaces.")
            self.verdicts.judge(partial(editing.redrawn, drawn=drawn), partial(editing.redrawn, drawn=drawn))
        else:
            self.session.corrector.apply(state, editing.added(canvas.scene, drawn))
        canvas.remove(DRAWING)
        self._take_keys()

    # Slides

    def _set_blind(self) -> None:
        self.session.is_blind = self.blind.isChecked()
        for state in self.session.slides:
            work = None if self.session.is_blind else state.work
            state.canvas.image.name = layers.name_for(work.slide) if work else "slide"
        self.session.blinding_changed.emit()

    def next_slide(self) -> None:
        study = self.session.require_study()
        names, state = [entry.name for entry in study.measured_entries() or study.entries], self.session.current
        if self.session.is_blind:
            random.Random(str(study.path)).shuffle(names)
        current = state and state.work and state.work.slide.name
        place = (names.index(current) + 1) % len(names) if current in names else 0
        refill(self.scope, SCOPES, SLIDE if self.scope.currentText() == STUDY else None)
        self.session.open_slide(names[place], self.start)
        self.say(f"Slide {place + 1} of {len(names)}.")
