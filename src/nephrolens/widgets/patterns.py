"""The Patterns widget: a cohort's tissue patterns as a map, with galleries, names and an outcome."""

import html
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Labels
from qtpy.QtCore import QSignalBlocker, Qt
from qtpy.QtWidgets import QLabel, QLineEdit

from nephrolens.api.patterns import METRICS, patterns
from nephrolens.cohort.pattern_folder import MODEL, PATCHES, PatternModel, pattern_map, read_patches, typical_patches
from nephrolens.core.classes import pattern_color
from nephrolens.core.errors import InputError
from nephrolens.core.slide import Slide
from nephrolens.io import tables
from nephrolens.io.atomic import read_json
from nephrolens.io.outputs import replacing
from nephrolens.io.slides import open_slide
from nephrolens.settings.choices import EMBEDDINGS, HELP
from nephrolens.widgets import layers
from nephrolens.widgets.panel import FOLDER, UNSET, Panel, chosen_options, number, patterns_of, required, text_of
from nephrolens.widgets.views import THUMBNAIL, Gallery, TableView, refill

MAP = "patterns"


def _features(model: PatternModel) -> pd.DataFrame:
    return pd.DataFrame({"index": range(len(model.names) + 1), "pattern": ["no tissue", *model.names]})


class Patterns(Panel):
    about = (
        "Sort a cohort's tissue into recurring patterns (CluSA), name them, and see whether they predict an outcome."
    )

    def build(self) -> None:
        self.source = self.path(
            "Slides", "A sample sheet, a folder of slides, or a study.", patterns_of(tables.READABLE), FOLDER
        )
        self.source.setPlaceholderText("the open study")
        self.out = self.path("Results folder", "Choose an earlier one to reopen it.", FOLDER, handler=self.load)
        self.embedding = self.choice("Embedding", EMBEDDINGS, HELP["embedding"])
        self.lines = self.options("outcome")
        self.fold()
        self.numbers = self.options("cutoff", "count", "mpp")
        self.lines |= self.options("baseline", "covariates") | {
            name: self.path(name.capitalize(), HELP[name], FOLDER) for name in ("saved", "weights")
        }
        tip = "The pixel size, in µm, at which patches of 256 pixels are cut. The study's own doesn't change."
        self.numbers["measure_at"] = self.row("Measure at", QLineEdit(placeholderText=UNSET), tip)
        self.lines |= self.options("region")
        self.setting("stain")
        self.buttons(
            ("Find patterns", self.find, "Descriptions of patches are kept, so a second run is quick."),
            ("Open report", lambda: self.open_report(required(self.out, "the results folder")), "In your browser."),
        )
        self.slide = self.choice("Map of", [], "The slide to show, under its patterns.", self.show_map)
        self.legend = self.add(QLabel(wordWrap=True, textFormat=Qt.TextFormat.RichText))
        self.pattern = self.choice("Pattern", [], "Its typical patches are shown below.", self._show_pattern)
        self.name = self.row("Its name", QLineEdit(), "Saved with the patterns, and used wherever they are applied.")
        self.name.editingFinished.connect(self.action(self.rename))
        self.gallery, self.table = self.add(Gallery(2), 1), self.add(TableView(150))
        self.model: PatternModel | None = None
        self._followed: Path | None = None
        self.session.study_changed.connect(self.action(self._follow_study))
        self.action(self._follow_study)()

    def _follow_study(self) -> None:
        if (folder := self.session.results_folder(MAP)) != self._followed:
            self._followed, self.model = folder, None
            self.out.setText(str(folder or ""))
            for box in (self.slide, self.pattern):
                refill(box, [])
            for shown in (self.legend, self.name):
                shown.clear()
            self.gallery.display({})
            self.table.display(None)
            self.load(show=False)

    def find(self) -> None:
        source = (
            text_of(self.source)
            or (self.session.study and self.session.study.path)
            or required(self.source, "the slides")
        )
        out, settings = required(self.out, "a results folder"), self.session.settings
        options: dict[str, Any] = chosen_options(self.lines) | {
            name: number(line, line.accessibleName().lower()) for name, line in self.numbers.items()
        }
        options |= {"embedding": self.embedding.currentText(), "count": options["count"] and int(options["count"])}
        options |= {"stain": settings.staining.stain, "outline_scale": settings.importing.outline_scale}
        self.runner.start(lambda: patterns(source, out, **options), lambda _: self.load())

    def _slide(self, name: str) -> Slide:
        assert self.model
        return replace(open_slide(*self.model.slides[name]), name=name)

    def load(self, show: bool = True) -> None:
        if not text_of(self.out) or not ((folder := required(self.out, "")) / MODEL).is_file():
            return
        self.model, self._folder = (model := PatternModel.open(folder)), folder

        def job() -> tuple[pd.DataFrame, dict[int, list[np.ndarray]]]:
            return (table := read_patches(folder)), typical_patches(table, model, self._slide, THUMBNAIL)

        def done(result: tuple[pd.DataFrame, dict[int, list[np.ndarray]]]) -> None:
            if model is not self.model:  # another study was opened meanwhile
                return
            self.patches, self._pictures = result
            metrics = read_json(folder / METRICS, "metrics", 1)["groups"] if (folder / METRICS).is_file() else None
            self.table.display(metrics and pd.DataFrame(metrics).T.reset_index(names="features"))
            self.embedding.setCurrentText(model.recipe.embedding)
            refill(self.slide, model.slides)
            self._show_pattern()
            if show:
                self.say(f"{len(model.names)} patterns in {len(self.patches):,} patches. Look at each, and name it.")
                self.reveal(self.gallery)
                self.show_map()
            else:
                with QSignalBlocker(self.slide):
                    self.slide.setCurrentIndex(-1)  # or choosing the first slide would be no change

        self.runner.start(job, done)

    def _show_pattern(self) -> None:
        assert self.model
        place, shares = (
            max(self.pattern.currentIndex(), 0) % len(self.model.names),
            self.patches["pattern"].value_counts(normalize=True),
        )
        titles = [f"{k}. {name} ({shares.get(k, 0):.0%})" for k, name in enumerate(self.model.names, 1)]
        keys = (
            f'<span style="color: rgb{pattern_color(k)}">██</span>&nbsp;<nobr>{html.escape(name)}</nobr>'
            for k, name in enumerate(self.model.names, 1)
        )
        self.legend.setText("&nbsp;&nbsp; ".join(keys))
        refill(self.pattern, titles, titles[place])
        self.name.setText(self.model.names[place])
        self.gallery.display(dict(enumerate(self._pictures.get(place + 1, []))))

    def rename(self) -> None:
        if self.model is None:
            raise InputError("There are no patterns yet: press Find patterns.")
        names, place = list(self.model.names), self.pattern.currentIndex()
        if (name := text_of(self.name)) and name != names[place]:
            names[place] = name
            self.model = replace(self.model, names=names)
            self.model.save(self._folder)
            table, folder = self.patches.assign(name=np.take(names, self.patches["pattern"] - 1)), self._folder

            def job() -> None:
                with replacing(folder) as scratch:
                    tables.write_table(scratch / PATCHES, table)

            self.runner.start(job, lambda _: self.say("For the names in the report and its maps, press Find patterns."))
            self._show_pattern()
            if self.session.current and (layer := self.session.canvas.get(MAP)) is not None:
                layer.features = _features(self.model)

    def show_map(self) -> None:
        model = self.model
        assert model
        name = self.slide.currentText()
        path, own = Path(model.slides[name][0]), self.patches[self.patches["slide"] == name]

        def draw() -> None:
            self.runner.start(lambda: pattern_map(own, self._slide(name), model.recipe.mpp), lambda made: put(*made))

        def put(numbers: np.ndarray, step: Any) -> None:
            self.session.canvas.put(
                MAP,
                Labels,
                numbers.astype(np.uint16),
                step=step,
                name=MAP,
                colormap=layers.label_colors(map(pattern_color, range(1, len(model.names) + 1))),
                features=_features(model),
                opacity=0.5,
            ).editable = False

        entries = self.session.study.entries if self.session.study else ()
        if self.session.current and layers.file_of(self.session.canvas.image) == path:
            draw()
        elif any((one.name, one.files["slide"]) == (name, path) for one in entries):
            self.session.open_slide(name, draw)  # so that what is drawn on it belongs to the study
        else:
            self.session.opener.show(lambda: layers.slide_layer(self._slide(name), path), draw)
