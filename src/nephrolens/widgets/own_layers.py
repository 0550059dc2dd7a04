"""The user's own Labels and Shapes layers as a slide's outlines, and following what is painted on any layer."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Labels, Shapes

from nephrolens.cohort.work import Work
from nephrolens.core.errors import InputError
from nephrolens.core.structures import Structures
from nephrolens.pipeline import editing
from nephrolens.pipeline.measuring import check_outlined
from nephrolens.settings import Importing
from nephrolens.widgets import layers
from nephrolens.widgets.painting import Brush
from nephrolens.widgets.slide_state import SlideState

if TYPE_CHECKING:
    from nephrolens.widgets.session import Session


class OwnLayers:
    def __init__(self, session: Session) -> None:
        self._session, self._due = session, list[Any]()

    def borrower(self, state: SlideState, sources: Sequence[Any], how: Importing) -> Callable[[Work], Work]:
        """Note what is needed of some layers, and return the step that makes them the outlines."""
        names = [
            layers.class_of(layer) or (layers.class_named(layer.name) if len(sources) > 1 else None)
            for layer in sources
        ]
        readers = [
            layers.outlines_reader(one, state.canvas.image, name) for one, name in zip(sources, names, strict=True)
        ]

        def step(work: Work) -> Work:
            parts = [read(work.slide, how) for read in readers]
            found = Structures.concat(parts)
            if list(sources) != state.sources:
                check_outlined(found)
            found = found.numbered() if found.objects.duplicated(["class", "label"]).any() else found
            state.canvas.borrowed = {
                part.classes[0]: layer for part, layer in zip(parts, sources, strict=True) if len(part.classes) == 1
            }
            if list(sources) != state.sources:
                state.drawn = {}
            state.has_new_outlines, state.sources, state.read_as = False, list(sources), how
            return work.borrowing(found)

        return step

    def use_all(self, then: Callable[[], object]) -> None:
        """Take the user's label layers, or else their shapes, for the outlines."""
        session, own = self._session, self._session.own_outlines()
        if not (sources := [layer for layer in own if not isinstance(layer, Shapes)] or own):
            raise InputError("There are no outlines yet: open a label layer, or find or import some in Segment.")
        session.change(self.borrower(session.require_current(), sources, session.settings.importing), then)

    def align(self) -> None:
        for layer in self._session.own_outlines() if self._session.current else ():
            layers.align(layer, self._session.canvas.image)

    def watch(self, layer: Any) -> None:
        if isinstance(layer, Shapes) and layers.ROLE not in layer.metadata:
            layer.events.data.connect(self._on_change)
        if not isinstance(layer, Labels) or layer.ndim != 2:
            return
        role, state = layer.metadata.get(layers.ROLE), self._session.current
        is_ours = isinstance(role, tuple) and role[0] == "class"
        if is_ours:
            state = next((one for one in self._session.slides if one.canvas.owns(layer)), None)
        if state and (name := role[1] if is_ours else not role and layer.multiscale and layers.class_of(layer)):
            Brush(self._session, state, layer, name)
        if not layer.multiscale and (is_ours or not role):
            for event in (layer.events.paint, layer.events.set_data):
                event.connect(self._on_change)

    def _on_change(self, event: Any) -> None:
        layer, session = event.source, self._session
        is_unfinished = getattr(event, "action", "") in ("adding", "changing", "removing")
        is_followed = any(
            layer in one.sources or (one.canvas.owns(layer) and not one.canvas.is_drawing) for one in session.slides
        )
        if is_followed and not is_unfinished and layer not in self._due:
            self._due.append(layer)
            session.runner.start(lambda: None, partial(self._follow, layer), must_start=True)

    def _follow(self, layer: Any, _: object) -> None:
        self._due.remove(layer)
        session = self._session
        for state in session.slides:
            if layer in state.sources and state.work and state.work.borrowed is not None:
                session.change(self.borrower(state, state.sources, state.read_as), state=state, is_lazy=True)
                session.change(Work.refreshed, state=state, is_lazy=True)
            elif state.canvas.owns(layer):
                session.corrector.apply(state, _written(state, layer))


def _written(state: SlideState, layer: Any) -> editing.Edit | None:
    """What a script or another plugin has written into one of our own layers."""
    name, scene, labels = layer.metadata[layers.ROLE][1], state.canvas.scene, np.asarray(layer.data)
    if labels.shape != scene.shape or np.array_equal(labels, state.canvas.pictures[name]) or scene.is_derived(name):
        return None
    objects = scene.all_of(name)
    is_changed, new = editing.repainted(objects, name, labels, state.canvas.pictures[name])
    return editing.replaced(scene, objects.take(is_changed), new)
