"""The Blind scoring widget: shuffled glomeruli or fields of a whole study, graded by key."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
from napari.layers import Image
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QLabel, QLineEdit, QPushButton, QSpinBox, QVBoxLayout, QWidget

from nephrolens._utils.places import application_data
from nephrolens._utils.progress import silently
from nephrolens.analysis.raters import agreement
from nephrolens.cohort import blind
from nephrolens.cohort.folder import SLIDES, SlideFolder
from nephrolens.cohort.ratings import GLOMERULI, GRADES, KINDS, Answer, Item, Ratings, Scored, animal_of, by_picture
from nephrolens.cohort.study import Study
from nephrolens.cohort.work import Work
from nephrolens.core.errors import InputError
from nephrolens.core.slide import Slide
from nephrolens.io.identity import digest
from nephrolens.io.outputs import replacing
from nephrolens.io.tables import write_table
from nephrolens.settings import as_names
from nephrolens.widgets import layers, units
from nephrolens.widgets.jobs import Runner, settle_timer
from nephrolens.widgets.keys import Keys
from nephrolens.widgets.panel import FOLDER, Panel, beside, text_of
from nephrolens.widgets.views import TableView, refill

PICTURE = "blind picture"
EXTENTS = ("none", "up to 25%", "26 to 50%", "51 to 75%", "over 75%")
OWN_TAG_KEYS = "56789"
AHEAD = 3


class BlindScoring(Panel):
    about = "Score shuffled pictures of the whole study. Nothing tells you their slide or group. Each key is saved."

    def build(self) -> None:
        self._ratings: Ratings | None = None
        self._items: list[tuple[str, Item]] = []
        self._answers: dict[str, Answer] = {}
        self._shown: Item | None = None
        self._layer: Any = None
        self._place, self._rater, self._hidden = 0, "", list[Any]()
        self._loader = Runner(self)
        self.attend(self._loader)
        self._scale_bar_timer = settle_timer(self, 100, self._show_scale_bar)  # its first drawing takes a while
        self.source = self.path("Study", "A study's folder.", FOLDER, handler=self._open_study)
        self.source.setPlaceholderText("the open study or slide")
        self.kind = self.choice("Score", [one.title for one in KINDS], "What is shown.", self._on_kind)
        self.rater = self.choice("Rater", [], "Your name. Type the same one to go on where you stopped.")
        self.rater.setEditable(True)
        self.rater.lineEdit().setPlaceholderText("your name")
        self.rater.editTextChanged.connect(self.action(self.stop))  # or the next grades would be the last rater's
        self.fold()
        tip = "Drawn by lot from each slide. The number is fixed once anyone has scored."
        self.per_slide = self.row("Per slide", QSpinBox(minimum=1, maximum=5000), tip)
        tip = "Your lab's own lesions, such as mesangiolysis, with commas between. They get the keys 5 to 9."
        self.own_tags = self.row("Own tags", QLineEdit(placeholderText="none"), tip)
        self.buttons(
            ("Start", self.start, "Begin, or go on with the first picture that you haven't scored."),
            ("Stop", self.stop, "All is saved."),
            (
                "Results",
                self.show_results,
                "Stops the scoring, and shows each animal's index and the raters' agreement.",
            ),
        )
        self.position = self.add(QLabel(wordWrap=True, textFormat=Qt.TextFormat.PlainText))
        self._pad = self.add(QWidget(visible=False))
        self._pad.setLayout(QVBoxLayout())
        self._pad.layout().setContentsMargins(0, 0, 0, 0)
        self._pad.layout().setSpacing(3)
        self._grades = [self.button("", partial(self.give, grade), "Then shows the next.") for grade in GRADES]
        self._tag_buttons: dict[str, QPushButton] = {}
        self._tags: dict[str, str] = {}
        self._moves: dict[str, tuple[str, Callable[[], object], str]] = {
            "Left": ("Back (←)", partial(self.move_by, -1), "The picture before, to change its score."),
            "Right": ("Skip (→)", partial(self.move_by, 1), "It comes again the next time that you start."),
            "Return": ("Tags only (Enter)", self.give_tags, "Keep these tags, or none, without a grade."),
            "X": ("Unfit (X)", self.give_up, "No glomerulus, a fold, out of focus: it counts for nothing."),
        }
        moves = [self.button(*one) for one in self._moves.values()]
        for part in (*self._grades, beside(*moves[:2]), beside(*moves[2:])):
            self._pad.layout().addWidget(part)
        self.animals, self.agreement = self.add(TableView(130), 2), self.add(TableView(90), 1)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        Keys(self, self.session.viewer, self._bindings, *self._grades, *moves)
        self.session.study_changed.connect(self._on_study)
        self.session.layers_changed.connect(self._on_layers)
        self._study = self.session.study and self.session.study.path
        self.runner.guarded(self._on_kind)

    def _open_study(self) -> None:
        if (path := text_of(self.source)) and not (
            self.session.study and self.session.study.path == Study.open(path).path
        ):
            self.session.open_study(Study.open(path))

    def _on_study(self) -> None:
        if (path := self.session.study and self.session.study.path) != self._study:
            self._study = path
            self.runner.guarded(self._on_kind)

    def _on_layers(self) -> None:
        """A slide that is opened meanwhile would lie over the picture."""
        if self.session.is_scoring and any(layer.visible for layer in self.session.images()):
            self.runner.post(self.stop)

    def _on_kind(self) -> None:
        self.stop()
        self.position.clear()
        kind, plan = KINDS[self.kind.currentIndex()], dict[str, Any]()
        if study := self.session.study:
            ratings, typed = Ratings.of(study, kind), self.rater.currentText()
            refill(self.rater, ratings.raters())
            self.rater.setEditText(typed)
            plan = ratings.plan()
        self.per_slide.setValue(plan.get("per_slide", kind.per_slide))
        self.own_tags.setText(", ".join(plan.get("tags", [])))
        for table in (self.animals, self.agreement):
            table.display(None)

    def _sources(self) -> tuple[Ratings, Callable[[str], Work], Callable[[str], Slide]]:
        """The scoring of the open study, or else of the open slide, and how to get at a slide's objects and pixels."""
        kind = KINDS[self.kind.currentIndex()]
        if study := self.session.study:
            ratings = Ratings.of(study, kind, study.measured_entries())
            return (
                ratings,
                lambda name: Work.of_entry(study, study.entry(name)),
                lambda name: study.slide(study.entry(name)),
            )
        state, work = self.session.require_current(), self.session.work
        folder = work.folder or SlideFolder(application_data() / SLIDES / digest(work.slide.sample().tolist()))
        ratings = Ratings(folder.path, kind, {work.slide.name: Scored(folder)})
        return ratings, lambda _: state.latest or work, lambda _: work.slide

    def start(self) -> None:
        self.stop()
        self.position.clear()
        self._open_study()
        session, rater, per_slide = self.session, self.rater.currentText(), self.per_slide.value()
        if not session.study and not session.work.structures and session.own_outlines():
            session.own_layers.use_all(self.start)
            return
        (stored, work_on, slide_of), study = self._sources(), session.study
        stored.answers(rater)
        if len(own_tags := [name.lower() for name in as_names(self.own_tags.text())]) > len(OWN_TAG_KEYS):
            raise InputError(f"There are keys for {len(OWN_TAG_KEYS)} “Own tags”: take some out.")

        def job() -> tuple[Ratings, dict[str, Any], list[tuple[str, Item]]]:
            ratings = blind.with_present_regions(stored, work_on, study)
            blind.draw_lots(ratings, work_on, per_slide)
            if own_tags and own_tags != ratings.plan()["tags"]:
                ratings.save_plan(tags=own_tags)
            return ratings, ratings.plan(), list(ratings.items().values())

        def done(result: tuple[Ratings, dict[str, Any], list[tuple[str, Item]]]) -> None:
            ratings, plan, self._items = result
            self._ratings, self._rater, self._answers = ratings, rater, ratings.answers(rater)
            self._mpp, opened, items = plan["mpp"], lru_cache(8)(slide_of), self._items

            def draw(place: int) -> np.ndarray:
                name, item = items[place]
                with silently():
                    return blind.picture_of(opened(name), item, plan["side_um"], plan["mpp"], ratings.kind is GLOMERULI)

            self._picture = lru_cache(2 * AHEAD + 2)(draw)
            self.per_slide.setValue(plan["per_slide"])
            self._lay_out_keys(dict(ratings.kind.tags) | dict(zip(OWN_TAG_KEYS, plan["tags"], strict=False)))
            self._veil()
            self.go_to(self._first_open() or 0)
            self.setFocus()

        session.runner.start(job, done)  # after any corrections that are being saved

    def _lay_out_keys(self, tags: dict[str, str]) -> None:
        assert self._ratings
        for grade, button in enumerate(self._grades):
            button.setText(f"{grade}: {EXTENTS[grade]} {self._ratings.kind.extent}")
            button.setCheckable(True)
        for button in self._tag_buttons.values():
            button.setParent(None)
        self._tags, self._tag_buttons = tags, {}
        for n, (key, name) in enumerate(tags.items()):
            self._tag_buttons[name] = QPushButton(f"Tag: {name.replace('&', '&&')} ({key})", checkable=True)
            self._tag_buttons[name].setFocusPolicy(Qt.FocusPolicy.NoFocus)
            self._tag_buttons[name].clicked.connect(self.action(self._on_tag))
            self._pad.layout().insertWidget(len(self._grades) + n, self._tag_buttons[name])
        self._pad.show()

    def _veil(self) -> None:
        session = self.session
        session.pen.take(None)
        if session.study:
            session.opener.close()
        self._hidden = [layer for layer in session.viewer.layers if layer.visible]
        for layer in self._hidden:
            layer.visible = False
        for table in (self.animals, self.agreement):
            table.display(None)
        session.set_scoring(True)

    def stop(self) -> None:
        if self._ratings is None:
            return
        ratings, viewer = self._ratings, self.session.viewer
        self._ratings = self._shown = None
        self._loader.cancel()
        self._pad.hide()
        self.position.setText(f"{self._rater} has scored {self._count():,} of {len(self._items):,}.")
        if self._layer in viewer.layers:
            viewer.layers.remove(self._layer)
        for layer in self._hidden:
            layer.visible = True
        self._layer, self._hidden = None, []
        self.session.set_scoring(False)
        viewer.reset_view()
        if not self.session.study:
            self._write_features(ratings)

    def hideEvent(self, event: Any) -> None:
        if not event.spontaneous() and self.session.viewer and self.window().isVisible():
            self.runner.post(self.stop)

    def _write_features(self, ratings: Ratings) -> None:
        state = self.session.current
        if ratings.kind is GLOMERULI and state and (layer := state.canvas.layer_of("glomerulus")) is not None:
            glomeruli, items, table = self.session.work.by_class["glomerulus"], ratings.items(), ratings.table()
            holders = glomeruli.locate(np.reshape([items[key][1].point for key in table["item"]], (-1, 2)))
            means = by_picture(table.assign(slide=glomeruli.labels[holders])[holders >= 0]).groupby("slide").mean()
            layer.features = layer.features.assign(
                **{f"blind_{name}": layer.features["index"].map(own) for name, own in means.items()}
            )

    def _count(self) -> int:
        return sum(item.id in self._answers for _, item in self._items)

    def _first_open(self, start: int = 0) -> int | None:
        places = [*range(start, len(self._items)), *range(start)]
        return next((place for place in places if self._items[place][1].id not in self._answers), None)

    def move_by(self, step: int) -> None:
        self._require_shown()
        self.go_to(self._place + step)

    def go_to(self, place: int) -> None:
        """No key counts until the picture is in view."""
        self._place, self._shown = int(np.clip(place, 0, len(self._items) - 1)), None
        self._loader.cancel()
        self._loader.start(partial(self._picture, self._place), self._show)
        for ahead in range(self._place + 1, min(self._place + 1 + AHEAD, len(self._items))):
            self._loader.start(partial(self._picture, ahead))

    def _show(self, rgb: np.ndarray) -> None:
        viewer, item = self.session.viewer, self._items[self._place][1]
        if self._layer in viewer.layers:
            self._layer.data, self._layer.visible = rgb, True
        else:
            has_units = not len(viewer.layers) or np.isfinite(units.micrometres(viewer.layers.units)).all()
            place = {"scale": (self._mpp,) * 2, "units": "µm"} if has_units else {}
            self._layer = Image(
                rgb, rgb=True, name=PICTURE, interpolation2d="linear", metadata={layers.ROLE: PICTURE}, **place
            )
            viewer.add_layer(self._layer)
            self._scale_bar_timer.start()
        corners = np.array([units.to_world(viewer, self._layer, point) for point in ((0, 0), rgb.shape[:2])])
        viewer.scene.camera.center = corners.mean(axis=0)
        viewer.scene.camera.zoom = 0.97 * min(viewer.canvas.size) / np.ptp(corners, axis=0).max()
        self._shown, answer = item, self._answers.get(item.id)
        self._show_answer(answer or Answer())
        state = "" if answer is None else " You found it unfit." if answer.is_unusable else " You have scored it."
        self.position.setText(f"Picture {self._place + 1:,} of {len(self._items):,}; {self._count():,} scored.{state}")

    def _show_scale_bar(self) -> None:
        if self._layer is not None:
            has_units = bool(np.isfinite(units.micrometres(self._layer.units)).all())
            bar = self.session.viewer.canvas.overlays.scale_bar
            bar.update({"visible": has_units, "box": True, "position": "bottom_left"})

    def _show_answer(self, answer: Answer) -> None:
        for grade, button in enumerate(self._grades):
            button.setChecked(grade == answer.grade)
        for name, button in self._tag_buttons.items():
            button.setChecked(name in answer.tags)

    def _bindings(self) -> dict[str, Callable[[], object]]:
        if self._ratings is None:
            return {}
        keys: dict[str, Callable[[], object]] = {str(grade): partial(self.give, grade) for grade in GRADES}
        keys |= {key: self._tag_buttons[name].click for key, name in self._tags.items()}
        keys |= {key: handler for key, (_, handler, _) in self._moves.items()} | {"Enter": self.give_tags}
        return {key: self.action(handler) if self._shown else lambda: None for key, handler in keys.items()}

    def _require_shown(self) -> Item:
        if self._ratings is None:
            raise InputError("Press Start first.")
        return self._shown or self._items[self._place][1]

    def _chosen_tags(self) -> list[str]:
        earlier = self._answers.get(self._require_shown().id, Answer()).tags
        chosen = [name for name, button in self._tag_buttons.items() if button.isChecked()]
        return chosen + [name for name in earlier if name not in self._tag_buttons]

    def _save(self, answer: Answer) -> bool:
        self._require_shown()
        if self._ratings and self._shown:
            self._ratings.answer(self._rater, self._shown.id, answer)
            self._answers[self._shown.id] = answer
            self.session.study_edits += 1
        return self._shown is not None

    def _on_tag(self) -> None:
        """A tag on a picture that has its grade is saved at once. Otherwise it goes with the grade."""
        if (earlier := self._answers.get(self._require_shown().id)) and not earlier.is_unusable:
            self._save(Answer(earlier.grade, self._chosen_tags()))

    def _answer(self, answer: Answer) -> None:
        if not self._save(answer):
            return
        self._show_answer(answer)
        if (place := self._first_open(self._place + 1)) is None:
            self.stop()
            self.say("That was the last one. Press Results, or hand over to the next rater.")
        else:
            self.go_to(place)

    def give(self, grade: int) -> None:
        self._answer(Answer(grade, self._chosen_tags()))

    def give_tags(self) -> None:
        self._answer(Answer(self._answers.get(self._require_shown().id, Answer()).grade, self._chosen_tags()))

    def give_up(self) -> None:
        self._answer(Answer(is_unusable=True))

    def show_results(self) -> None:
        self.stop()
        self._open_study()
        (stored, work_on, _), study = self._sources(), self.session.study
        animals = {name: animal_of(study.entry(name)) if study else ("", name) for name in stored.slides}

        def job() -> tuple[pd.DataFrame, pd.DataFrame, int]:
            ratings = blind.with_present_regions(stored, work_on, study)
            if (scores := ratings.table()).empty:
                raise InputError("Nothing has been scored yet: type your name, and press Start.")
            results = (
                blind.by_animal(ratings, scores, animals),
                agreement(scores.assign(animal=scores["slide"].map(animals))),
            )
            with replacing(ratings.folder) as scratch:
                for name, table in zip(("animals", "agreement", "scores"), (*results, scores), strict=True):
                    write_table(scratch / f"{name}.csv", table)
            answered = {key for rater in ratings.raters() for key in ratings.answers(rater)}
            return *results, len(ratings.items().keys() - answered)

        def done(result: tuple[pd.DataFrame, pd.DataFrame, int]) -> None:
            self.animals.display(result[0])
            self.agreement.display(result[1] if len(result[1]) else None)
            self.say(f"Saved animals.csv, agreement.csv and scores.csv in {stored.folder}.")
            if study:
                self.say(f"The index is now a read-out of the report, and Score can fit {stored.kind.stem}_grade.")
            for pair in result[1].query("of == 'grade'").dropna().itertuples():
                self.say(f"{pair.raters}: weighted kappa {pair.weighted_kappa:.2f}, ICC {pair.icc:.2f} (n={pair.n}).")
            if result[2]:
                self.say(f"{result[2]:,} pictures have no score yet, so these figures may still change.")

        self.session.runner.start(job, done)  # after any corrections that are being saved
