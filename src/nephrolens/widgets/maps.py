"""The Feature maps widget: which pixels make a feature's value, alone or combined by rank."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from napari.layers import Image
from napari.utils import Colormap
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLineEdit
from superqt import QLabeledDoubleSlider, QLabeledSlider

from nephrolens.analysis.dataset import matching
from nephrolens.api.comparing import rank
from nephrolens.cohort.study import POOLED
from nephrolens.core.errors import InputError
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box, map_tiles
from nephrolens.features import histolens
from nephrolens.features.family import Protocol
from nephrolens.features.maps import DEFAULT_TOLERANCE, GROUPS, FeatureMap, rank_weights
from nephrolens.features.sets import FAMILIES, catalogue, meaning_of, sets_holding
from nephrolens.io.outputs import replacing
from nephrolens.io.tables import read_table, write_table
from nephrolens.pipeline.measuring import Measurement
from nephrolens.settings.choices import HELP
from nephrolens.stains.model import StainModel
from nephrolens.widgets.panel import number, text_of
from nephrolens.widgets.region_layers import begin_drawing
from nephrolens.widgets.slide_panel import SlidePanel
from nephrolens.widgets.views import FeaturePicker, TableView, refill

ONE, RANKED, LISTED = "One feature", "The best ranked", "My list"
VIEW_UM, VIEW_PIXELS = 700, 1500
BOX, RANKS = "drivers box", "ranks.csv"


@cache
def _fading(name: str) -> Colormap:
    """A colour map that only dims the tissue where the value is low, and covers it where it is high."""
    colors = colormaps[name](np.linspace(0, 1, 32))
    colors[:, 3] = np.linspace(0.4, 0.9, 32)
    return Colormap(colors, name=f"fading {name}")


class FeatureMaps(SlidePanel):
    about = "See which pixels make a feature's value. The map follows the view; bright means it counts."

    def build(self) -> None:
        self.image_rows(with_scope=False)
        self.kind = self.choice("Class", [], "The objects to draw on.", self.update_preview)
        self.which = self.choice(
            "Show",
            [ONE, RANKED, *GROUPS, LISTED],
            "Several features are summed, weighted by rank where they are ranked.",
            self.update_preview,
        )
        self.feature = self.row("Feature", FeaturePicker(), "Type any part of a feature's name.")
        self.top = self.row(
            "Best", QLabeledSlider(Qt.Orientation.Horizontal), "How many of the best ranked features to combine."
        )
        self.top.setRange(1, 100)
        self.top.setValue(10)
        self.live_row(self.draw, "Map")
        self.fold()
        self.listed = self.row("My list", QLineEdit(), HELP["features"])
        self.tolerance = self.row(
            "Tolerance",
            QLabeledDoubleSlider(Qt.Orientation.Horizontal),
            "How near to the feature's value a pixel's must be, as a share of it.",
        )
        self.tolerance.setRange(0.01, 1)
        self.tolerance.setValue(DEFAULT_TOLERANCE)
        self.colors = self.choice(
            "Colours",
            ["inferno", "viridis", "jet"],
            "Jet is the paper's, and not perceptually uniform.",
            self.update_preview,
        )
        self.fold("Rank the study's features")
        self.lines = self.options("by", "cutoff", "merge")
        self.lines["by"].setText("group")
        self.row(
            "",
            self.button("Rank", self.rank, ""),
            "By the summed ranks of MRMR, chi-square and ReliefF. Saved in the study as ranks.csv.",
        )
        self.buttons(
            ("Show map", self._show, "Draw the map, and keep it following the view."),
            ("What drives it here?", self.add_box, "Adds a box to move about; the list follows it."),
        )
        self.table = self.add(TableView(), 1)
        self.table.picked.connect(self.action(self._pick, 1))
        for signal in (
            self.feature.currentIndexChanged,
            self.top.valueChanged,
            self.tolerance.valueChanged,
            self.listed.editingFinished,
        ):
            signal.connect(self.update_preview)
        self.which.currentTextChanged.connect(self._enable_controls)
        self._enable_controls(ONE)
        self.ranks: pd.DataFrame | None = None
        self._prepared: tuple[object, Box, Measurement] | None = None
        self.map: FeatureMap | None = None
        self._lists_drivers = False
        self.session.study_changed.connect(self._load_ranks)
        self.session.selected.connect(self._on_selected)
        self.session.basis_changed.connect(self._forget_map)
        self._load_ranks()
        self.refresh()

    def refresh(self) -> None:
        super().refresh()
        work, table = self.session.current and self.session.current.work, self.session.table
        colored = self.session.canvas.colored_classes if work else []
        refill(
            self.kind,
            [name for name in work.by_class if name in (*work.structures.classes, "interstitium")] if work else [],
            colored[0] if len(colored) == 1 else None,
        )
        stain = self.session.values.get("stain")
        protocol = Protocol(StainModel.preset(stain if stain not in (None, "auto") else "pas"))
        own = [name for name in ([] if table is None else table.columns) if name in catalogue()]
        others = [
            feature.name for family in ([histolens.FAMILY] if own else FAMILIES) for feature in family.declare(protocol)
        ]
        self._names = list(dict.fromkeys(own + others))
        chosen = self.session.current and self.session.current.canvas.colored_by
        if not chosen and self.feature.feature not in self._names:  # the stain's marker is the first colour
            chosen = next((name for name in self._names if re.fullmatch("color_.*_fraction", name)), None)
        self.feature.offer(self._names, chosen)

    def _forget_map(self) -> None:
        self.map = self._prepared = None
        if self._lists_drivers:
            self.table.display(None)

    def _on_selected(self, name: str, _label: int) -> None:
        self.kind.setCurrentText(name)

    def _enable_controls(self, which: str) -> None:
        self.feature.setEnabled(which == ONE)
        self.top.setEnabled(which == RANKED)

    def _show(self) -> None:
        objects, view = self.session.work.by_class.get(self.kind.currentText()), self.view(VIEW_UM)
        if objects and not len(objects.query(view)):  # the middle of a whole slide seldom holds a glomerulus
            distances = np.hypot(*(objects.centroids - view.centre).T)
            self.session.canvas.look_at(objects.bounds(np.argsort(distances)[:1]))
        self.update_preview() if self.live.isChecked() else self.live.setChecked(True)

    def _weights(self) -> dict[str, float]:
        which, own = self.which.currentText(), self.ranks
        own = None if own is None else own[(own["class"] == self.kind.currentText()) & own["feature"].isin(self._names)]
        ranks = {} if own is None else dict(zip(own["feature"], own["rank"], strict=True))
        if which == RANKED and not ranks:
            raise InputError("This class has no ranking yet: rank the study's features, below.")
        if which == LISTED and not text_of(self.listed):
            raise InputError("My list is empty: type features or patterns into it, under More settings.")
        chosen = {ONE: [self.feature.feature], RANKED: list(ranks)[: self.top.value()]}.get(which)
        return rank_weights(
            chosen or matching(self._names, GROUPS.get(which, self.listed.text()), "The feature"), ranks
        )

    def draw(self) -> None:
        work, name, weights, tolerance = (
            self.session.work,
            self.kind.currentText(),
            self._weights(),
            self.tolerance.value(),
        )
        if name not in work.by_class:
            raise InputError("There are no outlines to draw on: find or import some in Segment.")
        view, base = self.view(VIEW_UM), work.measured.settings if work.measured else self.session.settings
        settings = base.changed(
            features=sets_holding(weights), subcompartments=self.session.settings.measuring.subcompartments
        )
        self.say(meaning_of(next(iter(weights))) if len(weights) == 1 else f"{len(weights)} features.")

        def job() -> tuple[FeatureMap, np.ndarray, Box, np.ndarray]:
            objects = work.by_class[name]
            around, key = objects.bounds(objects.query(view)), (work, name, settings)
            if not (self._prepared and self._prepared[0] == key and around.clipped(self._prepared[1]) == around):
                area = Structures.from_box(around, "view", work.slide.shape)
                self._prepared = (
                    key,
                    around,
                    work.measurement(settings, [area], classes=[name]),
                )
            ready = self._prepared[2]
            feature_map = FeatureMap(
                ready.slide, ready.structures.take(ready.chosen), ready.protocol, ready.nuclei, weights, tolerance
            )
            scale = ready.slide.step_from(work.slide)
            box = view.scaled(1 / scale)
            list(map_tiles(feature_map.of_object, feature_map.structures.query(box).tolist(), "Drawing the map"))
            step = -(-max(box.shape) // VIEW_PIXELS) or 1
            coarse = Box(*(side // step for side in box))
            picture = feature_map.render(coarse, step)
            inside = feature_map.structures.render(coarse, np.ones(len(feature_map.structures)), step, np.uint8)
            return feature_map, np.where(inside, picture, np.nan), coarse.scaled(step * scale), step * scale

        def done(result: tuple[FeatureMap, np.ndarray, Box, np.ndarray]) -> None:
            self.map, picture, box, step = result
            title = f"map: {next(iter(weights))}" if len(weights) == 1 else f"map of {len(weights)} features"
            limits = (0, float(np.nanmax(picture, initial=0)) or 1)
            self.session.canvas.uncolor() if self.session.current else None
            self.show_preview(
                Image,
                picture,
                box=box,
                step=step,
                name=title,
                colormap=_fading(self.colors.currentText()),
                contrast_limits=limits,
                opacity=1,
            )
            self._list_drivers()

        self.runner.start(job, done)

    def add_box(self) -> None:
        if self.map is None:
            raise InputError("There is no map yet: press Show map.")
        view = self.view(VIEW_UM)
        box = Box.around(view.centre, min(view.shape) // 4)

        def make_layer() -> Any:
            layer = self.session.canvas.sketch(BOX, BOX, "cyan")
            layer.add_rectangles([np.reshape(box, (2, 2))], face_color=[(0, 1, 1, 0.05)])
            layer.events.data.connect(self._list_drivers)
            self._list_drivers()
            return layer

        begin_drawing(self.session, make_layer, "select")

    def _list_drivers(self, _event: Any = None) -> None:
        layer = self.session.canvas.get(BOX) if self.session.current else None
        if layer is not None and layer.nshapes and (feature_map := self.map):
            self._lists_drivers = True
            corners, scale = layer.data[0], self.session.work.slide.step_from(feature_map.slide)
            box = Box(*corners.min(axis=0), *corners.max(axis=0)).scaled(scale)
            self.runner.start(
                lambda: (
                    pd.Series(feature_map.drivers(box), dtype=float)
                    .mul(100)
                    .rename_axis("feature")
                    .reset_index(name="share %")
                ),
                self.table.display,
            )

    def _ranks_file(self) -> Path | None:
        return self.session.results_folder(RANKS)

    def _load_ranks(self) -> None:
        path = self._ranks_file()
        files = [path, path.with_name(POOLED)] if path else []
        is_current = path and all(map(Path.is_file, files)) and path.stat().st_mtime >= files[1].stat().st_mtime
        self.ranks = read_table(path, ["feature", "rank"]) if path and is_current else None

    def rank(self) -> None:
        source = self.session.study or self.session.table
        if source is None:
            raise InputError("There is no table to rank: run or open a study.")
        by, cutoff, merge, path = (
            self.lines["by"].text(),
            number(self.lines["cutoff"], "cut-off"),
            text_of(self.lines["merge"]),
            self._ranks_file(),
        )

        def done(ranks: pd.DataFrame) -> None:
            self.ranks, self._lists_drivers = ranks, False
            self.table.display(
                ranks[ranks["class"] == self.kind.currentText()].dropna(axis=1) if self.kind.currentText() else ranks
            )
            self.which.setCurrentText(RANKED)

        def job() -> pd.DataFrame:
            ranks = rank(source, by, cutoff=cutoff, merge=merge)
            if path:
                with replacing(path.parent) as scratch:
                    write_table(scratch / path.name, ranks)
            return ranks

        self.runner.start(job, done)

    def _pick(self, position: int) -> None:
        self.say(meaning_of(name := self.table.rows.table["feature"].iloc[position]))
        self.feature.offer(self._names, name)
        self.which.setCurrentText(ONE)
