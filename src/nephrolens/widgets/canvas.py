"""The layers that NephroLens draws over one image."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import shapely
from napari.layers import Image, Labels, Shapes

from nephrolens.classes import class_color
from nephrolens.features.sets import titled
from nephrolens.structures import Structures
from nephrolens.study.report import shown
from nephrolens.tiling import Box
from nephrolens.widgets import layers
from nephrolens.widgets.layers import ROLE, STRUCTURES

COLORS, SELECTED, REGION = "colours", "selected", "region"
HOVER = ("class", "label", "region", "confidence", "sclerosed", "morphology_area", "nuclei_count", "nucleus_area")
OUTLINE_PIXELS = 2


class Canvas:
    """Each of our layers has a role, under which it is replaced. The user may rename or delete any of them."""

    def __init__(self, viewer: Any, image: Any) -> None:
        self.viewer, self.image = viewer, image
        self.borrowed: dict[str, Any] = {}  # the user's own label layers, by class
        self.colored_by: str | None = None
        self.colored_classes: list[str] = []
        self._own: dict[object, Any] = {}

    def get(self, role: object) -> Any:
        layer = self._own.get(role)
        return layer if layer is not None and layer in self.viewer.layers else None

    def roles(self, kind: str) -> dict[str, Any]:
        """The layers whose role is `(kind, name)`, by name."""
        return {
            role[1]: self.get(role)
            for role in self._own
            if isinstance(role, tuple) and role[0] == kind and self.get(role) is not None
        }

    @contextmanager
    def _keeping_selection(self) -> Iterator[None]:
        active = self.viewer.layers.selection.active
        yield
        if active is not None and active in self.viewer.layers:
            self.viewer.layers.selection.active = active

    def put(self, role: object, kind: Any, data: Any, *, box: Box | None = None, step: Any = 1, **style: Any) -> Any:
        """Show data in the role's layer, which keeps its place and opacity, or else in a new one."""
        place, old = len(self.viewer.layers), self.get(role)
        if isinstance(old, kind) and kind is not Shapes:  # napari takes a third of a second to remove a layer
            fixed = ("opacity", "visible", "multiscale", "rgb")
            with old.events.set_data.blocker():
                old.data = data
                for name, value in (layers.placement(self.image, box, step) | style).items():
                    if name not in fixed:
                        setattr(old, name, value)
            if "contrast_limits" in style:
                old.contrast_limits_range = style["contrast_limits"]
            old.refresh()
            return old
        if old is not None:
            place = self.viewer.layers.index(old)
            style |= {"opacity": old.opacity}
        layer = kind(data, **layers.placement(self.image, box, step), **style)
        layer.metadata[ROLE] = role
        with self._keeping_selection():
            self.remove(role)
            self._own[role] = layer
            self.viewer.layers.insert(place, layer)
        return layer

    def remove(self, role: object) -> None:
        layer = self.get(role)
        self._own.pop(role, None)
        if layer is not None:
            self.viewer.layers.remove(layer)

    def clear(self) -> None:
        for role in list(self._own):
            self.remove(role)

    def layer_of(self, name: str) -> Any:
        layer = self.borrowed.get(name)
        return layer if layer is not None and layer in self.viewer.layers else self.get(("class", name))

    def outline(self, role: object, structures: Structures, name: str, drawn: Mapping[str, Any]) -> Any:
        """Structures as a Labels layer, from what `layers.label_pyramid` drew of them."""
        if (layer := self.get(role)) is not None:
            layer.data = drawn["data"]
        else:
            layer = self.put(role, Labels, name=name, visible=False, **drawn, **layers.class_style(name))
            layer.contour = OUTLINE_PIXELS  # while it is hidden, so that it is drawn once
            layer.visible = name != "interstitium"
        layer.editable = False  # Review corrects them, as painting would be neither saved nor measured
        layer.metadata[STRUCTURES] = structures
        return layer

    def show_class(
        self, name: str, structures: Structures, drawn: Mapping[str, Any] | None, features: pd.DataFrame
    ) -> None:
        if drawn is not None and not (name in self.borrowed and self._lends(name, structures)):
            if (own := self.borrowed.pop(name, None)) is not None:
                own.visible = False
            self.outline(("class", name), structures, name, drawn)
        elif name in self.borrowed:
            self.remove(("class", name))
        if (layer := self.layer_of(name)) is not None:
            layer.features = features
            layer._get_properties = lambda position, **where: self._hover(layer, position, where)  # else all 226

    def _lends(self, name: str, structures: Structures) -> bool:
        layer = self.borrowed[name]
        return (
            layer in self.viewer.layers
            and "reviewed" not in structures.objects
            and layers.shows(layer, self.image, structures)
        )

    def _hover(self, layer: Any, position: Any, where: dict[str, Any]) -> list[str]:
        value = layer.get_value(position, **where)
        label, features = value[1] if layer.multiscale and value else value, layer.features
        if (
            not label
            or "index" not in features
            or not len(rows := np.flatnonzero(features["index"].to_numpy() == label))
        ):
            return []
        names = [name for name in dict.fromkeys([*HOVER, self.colored_by or ""]) if name in features]
        names += list(features.columns[9:12]) * (len(names) < 4)
        return [f"{titled(name)}: {text}" for name in names if (text := shown(features[name].iloc[rows[0]]))]

    def color(self, drawn: Mapping[str, Any], values: np.ndarray, name: str) -> None:
        """Fill objects by a value, from what `layers.value_pyramid` drew, with a colour bar."""
        known = values[np.isfinite(values)]
        low, high = np.percentile(known, [2, 98]) if known.size else (0, 1)
        low, high = (low, high) if low < high else (low - 0.5, high + 0.5)
        style: dict[str, Any] = {
            "name": titled(name),
            "colormap": "viridis",
            "contrast_limits": (low, high),
            "opacity": 0.7,
            "rgb": False,
        }
        self.put(COLORS, Image, **drawn, **style).colorbar.visible = True
        self.viewer.canvas.overlays.text.update({"text": f"Colour: {titled(name)}", "visible": True})
        self.colored_by = name

    def uncolor(self) -> None:
        if self.colored_by:
            self.viewer.canvas.overlays.text.visible = False
        self.colored_by, self.colored_classes = None, []
        self.remove(COLORS)

    def highlight(self, box: Box) -> None:
        corners = np.array([box.grown(4)[:2], box.grown(4)[2:]]) - 0.5
        width = max(max(box.shape) / 60, 1)
        if (layer := self.get(SELECTED)) is None:
            layer = self.put(SELECTED, Shapes, None, ndim=2, name=SELECTED, opacity=1)
        layer.data = []
        layer.add_rectangles([corners], edge_color="yellow", face_color="transparent", edge_width=width)
        layer.editable = False

    def look_at(self, box: Box) -> None:
        """Centre the view on a box, at a zoom that shows its surroundings."""
        corners = np.array([self.image.data_to_world(point) for point in (box[:2], box[2:])])
        self.viewer.scene.camera.center = corners.mean(axis=0)
        self.viewer.scene.camera.zoom = min(self.viewer.canvas.size) / (3 * np.ptp(corners, axis=0).max().clip(1e-9))

    def region_layer(self, name: str, drawn: Structures | None = None) -> Any:
        """The Shapes layer in which a named region is drawn."""
        if (layer := self.get((REGION, name))) is not None:
            return layer
        parts = shapely.get_parts(drawn.outlines()) if drawn else []
        outlines = [shapely.get_coordinates(part.exterior)[:-1] - 0.5 for part in parts]
        style = {
            "edge_color": [np.divide(class_color(name), 255)],
            "face_color": "transparent",
            "edge_width": max(self.image.level_shapes[0]) / 300,
        }
        layer = self.put((REGION, name), Shapes, None, ndim=2, name=name)
        layer.current_edge_color, layer.current_face_color, layer.current_edge_width = (
            style["edge_color"][0],
            "transparent",
            style["edge_width"],
        )
        if outlines:
            layer.add_polygons(outlines)
        return layer
