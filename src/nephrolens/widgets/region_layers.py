"""The named regions that a user draws, each in a Shapes layer that is saved as it changes."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from nephrolens.cohort.work import Work
from nephrolens.core.structures import Structures
from nephrolens.settings import Importing
from nephrolens.widgets import layers
from nephrolens.widgets.canvas import REGION

if TYPE_CHECKING:
    from nephrolens.widgets.session import Session


def begin_drawing(session: Session, make_layer: Callable[[], Any], mode: str = "add_polygon_lasso") -> None:
    """Make a Shapes layer the active one, once napari is ready to show it."""

    def show(_: object) -> None:
        layer = make_layer()
        session.viewer.layers.selection.active, layer.mode = layer, mode

    session.require_current()
    session.pen.take(None)
    session.runner.start(layers.compile_shapes, show)


class RegionLayers:
    def __init__(self, session: Session) -> None:
        self._session, self._timer = session, session.settle_timer(self._save)

    def draw(self, name: str) -> None:
        begin_drawing(self._session, lambda: self._layer(name))

    def show_saved(self) -> None:
        if drawn := self._session.work.drawn_regions:
            for name in drawn.classes:
                self._layer(name)

    def _layer(self, name: str) -> Any:
        """With all that is saved under the name, as its shapes will take the place of that."""
        drawn = self._session.work.drawn_regions
        layer = self._session.canvas.region_layer(name, drawn and drawn.of_class(name))
        layer.events.data.connect(self._on_drawn)
        return layer

    def _on_drawn(self, event: Any) -> None:
        if event.action not in ("adding", "changing", "removing"):
            self._timer.start()

    def _save(self) -> None:
        """A region whose layer was deleted stays: it goes when its shapes are deleted."""
        canvas = self._session.canvas
        readers = {
            name: layers.outlines_reader(layer, canvas.image, name) for name, layer in canvas.roles(REGION).items()
        }

        def step(work: Work) -> Work:
            old = work.drawn_regions or Structures.empty(work.slide.shape)
            drawn = [read(work.slide, Importing()) for read in readers.values()]
            return work.with_regions(Structures.concat([old.take(~old.is_class(*readers)), *drawn]))

        self._session.change(step)
