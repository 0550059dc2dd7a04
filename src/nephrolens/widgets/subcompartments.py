"""The Sub-compartments widget: the rules that divide a structure into nuclei, PAS-positive matter and luminal space."""

from dataclasses import replace
from functools import partial
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
from napari.layers import Labels
from qtpy.QtWidgets import QCheckBox, QComboBox, QDoubleSpinBox, QSpinBox

from nephrolens.core.errors import InputError
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.features.family import Batch
from nephrolens.features.histolens.anatomy import FRAME, anatomy_of
from nephrolens.segmentation.subcompartments import (
    CHANNELS,
    CODES,
    FOUND,
    LUMEN,
    NUCLEI,
    PAS,
    Rules,
    read_rules,
    rules_from,
    write_rules,
)
from nephrolens.widgets import layers
from nephrolens.widgets.slide_panel import SlidePanel
from nephrolens.widgets.views import narrow, refill

TITLES = {"nuclei": "Nuclei", "pas": "PAS-positive", "lumen": "Luminal space"}
COLORS = {LUMEN: (240, 228, 66), PAS: (0, 210, 60), NUCLEI: (0, 30, 200)}  # seen through magenta
AUTOMATIC = -1


class SubCompartments(SlidePanel):
    about = (
        "The HistoLens features divide each structure into nuclei (blue), "
        "PAS-positive matter (green) and luminal space (yellow)."
    )

    def build(self) -> None:
        self._place, self._rules = 0, Rules()
        self.image_rows(with_scope=False)
        self.kind = self.choice("Class", [], "The structures to step through.", partial(self.move_by, 0))
        self.live_row(self.preview)
        self.live.setText("on the chosen structure")
        self.session.view_moved.disconnect(self.update_preview)
        self.buttons(
            ("Previous", partial(self.move_by, -1), "The structure before."),
            ("Next", partial(self.move_by, 1), "The next structure."),
        )
        self.controls: dict[str, dict[str, Any]] = {}
        for name, title in TITLES.items():
            channel, threshold = (
                narrow(QComboBox()),
                QSpinBox(
                    minimum=AUTOMATIC,
                    maximum=255,
                    specialValueText="auto",
                    toolTip="The threshold, from 0 to 255. auto is Otsu's, in each structure.",
                ),
            )
            channel.addItems([*CHANNELS, *[FOUND] * (name == "nuclei")])
            self.row(
                title,
                channel,
                "The stain or colour channel. For nuclei, `found` takes those of the nuclei method.",
                threshold,
            )
            self.controls[name] = {"channel": channel, "threshold": threshold}
        self.fold()
        for name, title in TITLES.items():
            least, below = (
                QDoubleSpinBox(maximum=1e4, suffix=" µm²"),
                QCheckBox("below", toolTip="Take the pixels below the threshold."),
            )
            self.row(title, least, "Smaller pieces are dropped.", below)
            self.controls[name] |= {"min_area_um2": least, "below": below}
        self.split = self.row("Split nuclei", QCheckBox(), "Divide nuclei that touch.")
        self.order = self.choice(
            "Order",
            [", ".join(one) for one in permutations(CODES)],
            "They claim pixels in this order, and the last takes what is left.",
        )
        self.setting("subcompartments", "stain")
        self.buttons(
            ("Save rules…", self._ask_save, "As a file for --subcompartments."),
            ("Load…", self._ask_load, "Use saved rules."),
            ("Defaults", partial(self.use, Rules()), "Go back to the default rules."),
        )
        self._show_rules(self._rules)
        for control in (self.split, self.order, *(one for own in self.controls.values() for one in own.values())):
            signal = (
                control.toggled
                if isinstance(control, QCheckBox)
                else control.currentIndexChanged
                if isinstance(control, QComboBox)
                else control.valueChanged
            )
            signal.connect(self.action(self._on_edit))
        self.session.selected.connect(self._on_selected)
        self.session.settings_changed.connect(partial(self.runner.guarded, self._follow_settings))
        self.runner.guarded(self._follow_settings)
        self.refresh()

    def refresh(self) -> None:
        super().refresh()
        work = self.session.current and self.session.current.work
        refill(self.kind, work.structures.classes if work else [])

    def _follow_settings(self) -> None:
        if isinstance(given := self.session.values.get("subcompartments"), dict):
            self._show_rules(rules_from(given))
        elif not given:
            self._show_rules(Rules())

    def _show_rules(self, rules: Rules) -> None:
        self._rules, self._is_filling = rules, True
        for name, own in self.controls.items():
            rule = getattr(rules, name)
            own["channel"].setCurrentText(rule.channel)
            own["threshold"].setValue(AUTOMATIC if rule.threshold is None else round(rule.threshold))
            own["min_area_um2"].setValue(rule.min_area_um2)
            own["below"].setChecked(rule.below)
        self.split.setChecked(rules.nuclei.split)
        self.order.setCurrentText(", ".join(rules.order))
        self._is_filling = False

    def _on_edit(self) -> None:
        if self._is_filling:
            return
        rules = {}
        for name, own in self.controls.items():
            default, channel, threshold = getattr(Rules, name), own["channel"].currentText(), own["threshold"].value()
            rules[name] = replace(
                default,
                channel=channel,
                threshold=None if threshold == AUTOMATIC else threshold,
                limits=default.limits if channel == default.channel else (0, 255),
                min_area_um2=own["min_area_um2"].value(),
                below=own["below"].isChecked(),
                split=name == "nuclei" and self.split.isChecked(),
            )
        self.use(Rules(**rules, order=tuple(self.order.currentText().split(", "))))

    def use(self, rules: Rules) -> None:
        self._show_rules(rules)
        self.session.set("subcompartments", None if rules == Rules() else rules.to_dict())

    def _objects(self) -> Structures:
        if not (objects := self.session.work.by_class.get(self.kind.currentText())):
            raise InputError("There are no structures yet: find or import some in Segment, or measure a label layer.")
        return objects

    def move_by(self, step: int) -> None:
        objects = self._objects()
        self._place = (self._place + step) % len(objects)
        self.session.canvas.look_at(Box(*objects.boxes[self._place].tolist()))
        self.update_preview() if self.live.isChecked() else self.live.setChecked(True)

    def _on_selected(self, name: str, label: int) -> None:
        if self.live.isChecked() and self.kind.findText(name) >= 0:
            refill(self.kind, map(self.kind.itemText, range(self.kind.count())), name)
            self._place = int(np.argmax(self._objects().labels == label))
            self.update_preview()

    def preview(self) -> None:
        work, objects = self.session.work, self._objects()
        one, settings = (
            objects.take(np.array([self._place % len(objects)])),
            self.session.settings.changed(features="histolens"),
        )

        def job() -> np.ndarray:
            area = Structures.from_box(one.bounds(), "view", work.slide.shape)
            ready = work.measurement(settings, [area], classes=one.classes)
            own = ready.structures.take(
                ready.structures.is_class(*one.classes) & (ready.structures.labels == one.labels[0])
            )
            anatomy = (
                anatomy_of(Batch(own, own.bounds(), ready.slide, ready.protocol, ready.nuclei), 0)
                if own.areas.any()
                else None
            )
            return anatomy.codes[FRAME:-FRAME, FRAME:-FRAME] if anatomy else np.zeros((1, 1), np.uint8)

        def done(codes: np.ndarray) -> None:
            step = np.divide(one.bounds().shape, codes.shape)
            self.show_preview(
                Labels,
                codes,
                box=one.bounds(),
                step=step,
                name="sub-compartments",
                colormap=layers.label_colors(COLORS[code] for code in sorted(COLORS)),
                opacity=0.5,
            )
            shares = ", ".join(
                f"{title} {np.sum(codes == CODES[name]) / max(np.count_nonzero(codes), 1):.0%}"
                for name, title in TITLES.items()
            )
            self.say(f"{one.classes[0]} {one.labels[0]}: {shares}.")

        self.runner.start(job, done)

    def _ask_save(self) -> None:
        if path := self.ask_path("Save the rules", "*.json", True, "subcompartments.json"):
            write_rules(path, self._rules)
            self.say_saved(path)

    def _ask_load(self) -> None:
        if path := self.ask_path("Load rules", "*.json"):
            self.use(read_rules(Path(path)))
