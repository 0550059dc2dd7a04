"""The Train widget: teaching a model a lab's stain or new classes."""

from pathlib import Path
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QCheckBox, QLabel, QLineEdit, QSpinBox

from nephrolens.api.learning import can_train, next_model_in, train
from nephrolens.cohort.training_set import reviewed
from nephrolens.io import tables
from nephrolens.plots.prediction import learning_curves
from nephrolens.segmentation.finders import wanted_classes
from nephrolens.settings import Finding
from nephrolens.settings.choices import ALL_CLASSES, HELP, NEEDS_TORCH, TRAINING_EPOCHS
from nephrolens.widgets.figure_view import FigureView
from nephrolens.widgets.panel import FOLDER, UNSET, Panel, patterns_of, required, text_of


class Train(Panel):
    about = (
        "Teach the model your stain, or a new class, in about a minute. Draw or correct a dozen objects in Review, "
        "or import outlines or scribbles. One slide is enough."
    )

    def build(self) -> None:
        self.source = self.path(
            "Learn from", "A sheet with a structures column, or a study.", patterns_of(tables.READABLE), FOLDER
        )
        self.source.setPlaceholderText("the open study or slides")
        self.out = self.path("Save as", "The model file to write.", "*.onnx", saving=True)
        self.out.setPlaceholderText("in the open study")
        tip = "What to teach, with commas between. By default, all that you imported or corrected."
        self.classes = self.row("Classes", QLineEdit(placeholderText=UNSET), tip)
        self.fold()
        self.full = self.row("Fine-tune", QCheckBox(enabled=can_train()), HELP["full"])
        if not can_train():
            self.row("", QLabel(NEEDS_TORCH, wordWrap=True), HELP["full"]).setTextInteractionFlags(
                Qt.TextInteractionFlag.TextSelectableByMouse
            )
        self.epochs = self.row("Epochs", QSpinBox(minimum=1, maximum=1000, value=TRAINING_EPOCHS), HELP["epochs"])
        self.setting("model", "class_name", "class_map", "outline_scale")
        self.buttons(("Train", self.train, "Segment then uses the new model."))
        self.figure = self.add(FigureView(220))
        self.figure.hide()
        self.full.toggled.connect(self.figure.setVisible)

    def _out(self) -> Path:
        if (study := self.session.study) and not text_of(self.out):
            return next_model_in(study.path)
        return required(self.out, "where to save the model")

    def _find_also(self, model: Path) -> None:
        """The next run finds what was taught, and all that the last one did."""
        study, before = self.session.study, self.session.settings.finding.classes
        if study and not (before or any("structures" in one.files for one in study.entries)):
            self.session.set("classes", ALL_CLASSES)
        elif (before or text_of(self.classes)) and ALL_CLASSES not in before:
            taught = wanted_classes(Finding(model=str(model)))
            self.session.set("classes", ",".join(dict.fromkeys([*before, *taught])))

    def train(self) -> None:
        out, settings = self._out(), self.session.settings.changed(classes=text_of(self.classes))
        epochs, history = self.epochs.value() if self.full.isChecked() else None, []
        works = [state.work for state in self.session.slides if state.work and state.work.structures]
        source: Any = text_of(self.source) or (self.session.study and self.session.study.path)
        source = source or [reviewed(w.slide, w.slide.name, w.structures, w.regions, w.corrections) for w in works]

        def on_epoch(epoch: Any) -> None:
            history.append(epoch)
            figure = learning_curves([one.loss for one in history], [one.score for one in history])
            self.runner.post(lambda: self.figure.display(figure))

        def done(results: Any) -> None:
            if not (epochs or results["used"].any()):
                self.say("Nothing has changed.")
                return
            finds_nuclei = "nucleus" in (results if epochs else results["class"].tolist())
            self.session.set("nuclei" if finds_nuclei else "model", str(out))
            if not finds_nuclei:
                self._find_also(out)
            users = "Nuclei and Measure now use" if finds_nuclei else "Segment now uses"
            self.say(f"{users} {out}. For the whole cohort, press Run in Study.")

        how: dict[str, Any] = {"epochs": epochs, "on_epoch": on_epoch} if epochs else {}
        self.runner.start(lambda: train(source, out, settings=settings, **how), done)
