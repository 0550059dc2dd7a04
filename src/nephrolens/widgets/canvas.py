"""The layers that NephroLens draws over one image."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import shapely
from napari.layers import Image, Labels, Shapes, Vectors

from nephrolens.core import lazy
from nephrolens.core.classes import class_color
from nephrolens.core.slide import Spacing
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.features.sets import titled
from nephrolens.pipeline.corrections import Edit
from nephrolens.pipeline.editing import Scene
from nephrolens.reports.page import shown
from nephrolens.widgets import layers, napari_internals, units
from nephrolens.widgets.layers import ROLE, STRUCTURES

COLORS, SELECTED, REGION = "colours", "selected", "region"
HOVER = ("class", "label", "region", "confidence", "sclerosed", "morphology_area", "nuclei_count", "nucleus_area")
MAX_OUTLINE_PIXELS = 5
MIN_FOCUS_PIXELS = 50
SAME_ZOOM = 1.8


class Canvas:
    """Each of our layers has a role, under which it is replaced. The user may rename or delete any of them."""

    def __init__(self, viewer: Any, image: Any) -> None:
        self.viewer, self.image = viewer, image
        self.borrowed: dict[str, Any] = {}  # the user's own label layers, by class
        self.colored_by: str | None = None
        self.colored_classes: list[str] = []
        self.scene = Scene((1, 1), {})
        self.pictures: dict[str, np.ndarray] = {}  # what we last drew of each class, at its layer's coarsest level
        self.is_drawing = False
        self._own: dict[object, Any] = {}

    def owns(self, layer: Any) -> bool:
        return self._own.get(layer.metadata.get(ROLE)) is layer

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

    def put(self, role: object, kind: Any, data: Any, *, box: Box | None = None, step: Any = 1, **style: Any) -> Any:
        """Show data in the role's layer, which keeps its place and opacity, or else in a new one."""
        place, old = len(self.viewer.layers), self.get(role)
        if isinstance(old, kind) and kind is not Shapes:  # far quicker than a new layer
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
        if kind is Labels:
            napari_internals.defer_tools(layer)
        self.remove(role)
        self._own[role] = layer
        napari_internals.insert_unselected(self.viewer, place, layer)
        return layer

    def remove(self, role: object) -> None:
        layer = self.get(role)
        self._own.pop(role, None)
        if layer is not None:
            self.viewer.layers.remove(layer)

    def calibrate(self, spacing: Spacing | None) -> None:
        """Put a slide from our reader, and what lies on it, at a typed pixel size, so that the scale bar is true."""
        image, camera = self.image, self.viewer.scene.camera
        if spacing is None or layers.SLIDE not in image.metadata or layers.is_at_spacing(image, spacing):
            return
        ratio, was = np.divide(spacing, image.scale), units.factors(self.viewer.layers.units, image.units)
        users = [one for one in self.viewer.layers if layers.holds_outlines(one) and one.ndim == 2 and one is not image]
        on_it = [one for one in users if np.allclose(one.scale, image.scale)]
        centre, zoom = np.multiply(camera.center[-2:], ratio * was), camera.zoom / np.mean(ratio * was)
        for layer in (image, *on_it, *(one for one in map(self.get, self._own) if one is not None)):
            layer.scale, layer.translate, layer.units = layer.scale * ratio, layer.translate * ratio, "µm"
        camera.center, camera.zoom = centre, zoom

    def follow_image(self) -> None:
        """Keep the outlines on an image whose scale or unit the user has changed."""
        for layer in (
            *self.roles("class").values(),
            *self.roles(REGION).values(),
            self.get(COLORS),
            self.get(SELECTED),
        ):
            if layer is not None and not np.allclose(layers.matrix_between(layer, self.image), np.eye(3), atol=1e-6):
                for name, value in layers.placement(self.image).items():
                    setattr(layer, name, value)

    def clearing(self) -> list[Callable[[], None]]:
        """The steps that take away all our layers."""
        return [self.uncolor, *(partial(self.remove, role) for role in self._own)]

    def layer_of(self, name: str) -> Any:
        layer = self.borrowed.get(name)
        return layer if layer is not None and layer in self.viewer.layers else self.get(("class", name))

    def is_visible(self, name: str) -> bool:
        """Whether a class is not hidden. One whose layer was deleted still counts."""
        return (layer := self.layer_of(name)) is None or layer.visible

    def outline(self, name: str, structures: Structures, coarsest: np.ndarray, features: pd.DataFrame) -> None:
        """A class as a Labels layer that draws the scene, unless the user's own layer shows it."""
        role = ("class", name)
        if name in self.borrowed and self._lends(name, structures):
            self.borrowed[name].metadata[layers.FOLLOWED] = True
            self.remove(role)
            self.describe(name, features)
            return
        was_active = (
            isinstance(own := self.borrowed.pop(name, None), Labels) and self.viewer.layers.selection.active is own
        )
        if own is not None:
            own.visible = False
        self.pictures[name] = coarsest
        if is_new := (layer := self.get(role)) is None:
            levels = [*(self._level(name, step) for step in lazy.pyramid_steps(structures.shape)[:-1]), coarsest.copy()]
            style: dict[str, Any] = layers.class_style(name) | {"multiscale": len(levels) > 1, "visible": False}
            layer = self.put(role, Labels, levels if len(levels) > 1 else levels[0], name=name, **style)
            across = np.sqrt(np.median(structures.areas))
            from_afar = np.inf if name == "glomerulus" else across  # glomeruli must always show
            napari_internals.draw_as_outlines(layer, from_afar, partial(self._has_any, name))
            layer.contour = int(np.clip(across / 40, 1, MAX_OUTLINE_PIXELS))
        layer.metadata[STRUCTURES] = structures
        edited = [part for edit in self.scene.edits for part in (edit.old, edit.new)]
        self._redraw(name, Structures.concat([Structures.empty(structures.shape), *edited]), unveil=is_new)
        self.describe(name, features)
        if was_active:
            self.viewer.layers.selection.active, layer.brush_size = layer, own.brush_size

    def _has_any(self, name: str, corners: np.ndarray) -> bool:
        """Whether a class has an object between two corners of the view. If not, what was last drawn of it will do."""
        points = np.array([units.from_world(self.viewer, self.image, corner) for corner in corners])
        middle, reach = points.mean(axis=0), np.linalg.norm(points[1] - points[0])
        saved, _, extra = self.scene.parts(name)
        return bool(extra) or bool(len(saved.query(Box.around(middle, int(reach) + 2))))

    def _level(self, name: str, step: int) -> lazy.LazyImage:
        shape = tuple(max(side // step, 1) for side in self.scene.shape)
        return lazy.LazyImage(shape, self.pictures[name].dtype, lambda box: self.scene.render(name, box, step))

    def _redraw(self, name: str, changed: Structures, *, unveil: bool = False) -> None:
        """A new layer is hidden until now, so that it is drawn only once."""
        if (layer := self.get(("class", name))) is None:
            return
        picture, step = self.pictures[name], lazy.pyramid_steps(self.scene.shape)[-1]
        if (box := changed.bounds().scaled((1 / step,) * 2).clipped(Box.of(picture.shape))).area:
            picture[box.slices] = self.scene.render(name, box, step)
        self.is_drawing = True
        try:
            np.copyto(layer.data[-1] if layer.multiscale else layer.data, picture, casting="unsafe")
            layer.refresh(extent=False, thumbnail=False)
            if unveil:
                layer.visible = name != "interstitium"
        finally:
            self.is_drawing = False

    def show_edit(self, edit: Edit) -> None:
        self.scene = self.scene.with_edit(edit)
        for name in () if edit.is_verdict else edit.classes:
            self._redraw(name, Structures.concat([edit.old, edit.new]))

    def settle(self, saved: Scene, done: Sequence[Edit] = ()) -> None:
        """Take the objects that are now saved, which hold the edits that are `done`, or have refused them."""
        before, self.scene = self.scene, replace(saved, edits=tuple(one for one in self.scene.edits if one not in done))
        for edit in done:
            for name in edit.classes:
                if saved.by_class.get(name) is before.by_class.get(name) and not edit.is_verdict:
                    self._redraw(name, Structures.concat([edit.old, edit.new]))

    def describe(self, name: str, features: pd.DataFrame) -> None:
        if (layer := self.layer_of(name)) is not None:
            layer.features = features
            napari_internals.set_hover_text(layer, partial(self._hover, layer))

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

    def color(self, drawn: Mapping[str, Any], values: np.ndarray, name: str, classes: list[str]) -> None:
        """Fill objects by a value, from what `layers.value_pyramid` drew."""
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
        self.put(COLORS, Image, **drawn, **style)
        self.colored_by, self.colored_classes = name, classes

    def show_color_bar(self) -> None:
        if (layer := self.get(COLORS)) is not None:
            layer.colorbar.visible = True

    def show_color_title(self) -> None:
        if self.colored_by:
            self.viewer.canvas.overlays.text.update({"text": f"Colour: {titled(self.colored_by)}", "visible": True})

    def uncolor(self) -> None:
        if self.colored_by:
            self.viewer.canvas.overlays.text.visible = False
        self.colored_by, self.colored_classes = None, []
        self.remove(COLORS)

    def highlight(self, box: Box) -> None:
        top, left, bottom, right = np.subtract(box.grown(3), 0.5)
        corners = np.array([(top, left), (top, right), (bottom, right), (bottom, left)])
        sides = np.stack([corners, np.roll(corners, -1, axis=0) - corners], axis=1)
        style: Any = {
            "edge_color": "yellow",
            "edge_width": max(*box.shape, MIN_FOCUS_PIXELS) / 70,
            "vector_style": "line",
        }
        if (layer := self.get(SELECTED)) is None:
            self.put(SELECTED, Vectors, sides, name=SELECTED, opacity=1, **style)
        else:
            napari_internals.move_quietly(layer, data=sides, edge_width=style["edge_width"])
            if not layer.visible:
                layer.visible = True

    def unhighlight(self) -> None:
        if (layer := self.get(SELECTED)) is not None:
            layer.visible = False

    def visible_box(self) -> Box:
        """The pixels in view. A pyramid's `corner_pixels` are those that are loaded, which reach further."""
        camera = self.viewer.scene.camera
        half = np.divide(self.viewer.canvas.viewbox_size(self.viewer.layers), 2 * camera.zoom)
        places = camera.center[-2:] + half * np.array([[-1, -1], [-1, 1], [1, -1], [1, 1]])
        places = places[:, np.argsort(self.viewer.dims.displayed[-2:])]
        corners = np.array([units.from_world(self.viewer, self.image, place) for place in places]) + 0.5
        box = Box(*corners.min(axis=0), *corners.max(axis=0)).scaled((1, 1))
        return box.clipped(Box.of(self.image.level_shapes[0][-2:]))

    def look_at(self, box: Box) -> None:
        """Centre the view on a box, at a zoom that shows its surroundings."""
        box = box.grown(max(MIN_FOCUS_PIXELS - max(box.shape), 0) // 2)
        corners = np.array([units.to_world(self.viewer, self.image, point) for point in (box[:2], box[2:])])
        camera, zoom = self.viewer.scene.camera, min(self.viewer.canvas.size) / (3 * np.ptp(corners, axis=0).max())
        camera.center = corners.mean(axis=0)
        if not 1 / SAME_ZOOM < camera.zoom / zoom < SAME_ZOOM:  # sizes can be compared while it stays
            camera.zoom = zoom
        napari_internals.redraw_soon(self.viewer)

    def sketch(self, role: object, name: str, color: Any) -> Any:
        """An empty Shapes layer whose lines are thin at the present zoom."""
        layer = self.put(role, Shapes, None, ndim=2, name=name)
        layer.current_edge_color, layer.current_face_color = color, "transparent"
        layer.current_edge_width = max(max(self.visible_box().shape) // 300, 1)
        return layer

    def region_layer(self, name: str, drawn: Structures | None = None) -> Any:
        """The Shapes layer in which a named region is drawn."""
        if (layer := self.get((REGION, name))) is not None:
            return layer
        parts = shapely.orient_polygons(shapely.get_parts(drawn.outlines())) if drawn else []
        outlines = [_as_one_path(part) - 0.5 for part in parts]
        layer = self.sketch((REGION, name), name, np.divide(class_color(name), 255))
        if outlines:
            layer.add_polygons(outlines)
        return layer


def _as_one_path(polygon: shapely.Polygon) -> np.ndarray:
    """napari's polygons have a single path, which goes to each hole and back the same way."""
    outer = shapely.get_coordinates(polygon.exterior)
    detours = [part for hole in polygon.interiors for part in (shapely.get_coordinates(hole), outer[:1])]
    return np.vstack([outer, *detours])[:-1]
