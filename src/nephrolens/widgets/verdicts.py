"""Verdicts on the selected objects, on whichever slides they lie, and taking them back."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

from qtpy.QtCore import QObject

from nephrolens.cohort.history import History
from nephrolens.cohort.work import Work
from nephrolens.core.errors import InputError
from nephrolens.core.regions import is_marked
from nephrolens.core.structures import Structures
from nephrolens.pipeline import editing
from nephrolens.pipeline.corrections import Edit
from nephrolens.pipeline.editing import Scene
from nephrolens.widgets.listing import Shelf
from nephrolens.widgets.panel import Panel
from nephrolens.widgets.selection import Selection

type Maker = Callable[[Scene, Structures], Edit]
type Changed = list[tuple[Shelf, Scene, list[int]]]  # each slide of one verdict, as it was, and the places judged


class Verdicts(QObject):
    def __init__(self, panel: Panel, selection: Selection) -> None:
        super().__init__(panel)
        self._panel, self._session, self._selection = panel, panel.session, selection
        self._done, self._undone, self._is_judging = list[Changed](), list[Changed](), False
        selection.listed.connect(self._forget)
        self._session.edited.connect(self._forget)

    def _forget(self, *_: object) -> None:
        """After any other edit, undoing goes by the slide in view."""
        if not self._is_judging:
            self._done, self._undone = [], []

    @contextmanager
    def _judging(self) -> Iterator[None]:
        self._is_judging = True
        try:
            yield
        finally:
            self._is_judging = False

    def judge(self, make: Maker, of_absent: Maker | None = None, advance: bool = True) -> None:
        """One edit for each slide. `of_absent` makes one of those that were rejected, or are only on offer."""
        selection, edits = self._selection, []
        for shelf, places in selection.by_slide():
            state = selection.state_of(shelf) if places else self._session.current
            scene = state.canvas.scene if state and state.work else shelf.scene
            present, absent = selection.resolved(shelf, places)
            parts = [make(scene, present)] if present else []
            parts += [of_absent(scene, absent)] if absent and of_absent else []
            if parts:
                edits.append((shelf, places, state, editing.together(parts)))
        if not edits and not advance:
            raise InputError("That object was rejected or removed: accept it first, or undo.")
        changed: Changed = []
        with self._judging():
            for shelf, places, state, edit in edits:
                changed.append((shelf, shelf.scene, places))
                if state:
                    self._session.corrector.apply(state, edit)
                else:
                    self._save_elsewhere(shelf, lambda history, edit=edit: history.with_edits(edit))  # type: ignore[misc]
                    selection.update(shelf, shelf.scene.with_edit(edit).flattened())
        if changed:
            self._done, self._undone = [*self._done, changed] if changed[0][2] else [], []
        if advance and selection.listing and (places := selection.gallery.chosen()):
            if places[-1] + 1 == len(selection.listing):
                self._panel.say("That was the last one.")
            selection.go_to(places[-1] + 1)
        selection.describe()

    def _save_elsewhere(self, shelf: Shelf, change: Callable[[History], History]) -> None:
        """Change the corrections of a slide of the study that isn't open."""
        study, entry, shape = self._session.require_study(), shelf.entry, shelf.scene.shape
        assert entry
        self._session.study_edits += 1

        def job() -> None:
            Work.check_owner(folder := study.folder(entry), entry)
            for what, outlines in change(History.of(folder, shape)).files.items():
                folder.write(what, outlines)

        self._session.runner.start(job, must_start=True)

    def accept(self) -> None:
        self.judge(editing.accepted, editing.restored)

    def reject(self) -> None:
        listing, chosen = self._selection.listing, self._selection.gallery.chosen()
        if listing and listing.are_offers and not self._selection.loose:
            fresh = {k for k in chosen if not listing.present(k)} - listing.dismissed
            listing.dismissed |= set(chosen)
            self.judge(editing.rejected, editing.dismissed if fresh else None)
        else:
            self.judge(editing.rejected)

    def toggle(self, column: str, of: Callable[[Scene, Structures], Structures] = lambda _, objects: objects) -> None:
        """All get the mark, unless all have it."""
        selection = self._selection
        chosen = [of(shelf.scene, selection.resolved(shelf, places)[0]) for shelf, places in selection.by_slide()]
        have_it = all(is_marked(one, column).all() for one in chosen)
        self.judge(
            lambda scene, objects: editing.accepted(scene, of(scene, objects), **{column: float(not have_it)}),
            advance=False,
        )

    def step(self, steps: int) -> None:
        """Undo or redo the last verdict, on whichever slides it was, or else the last change of the slide in view."""
        selection, corrector = self._selection, self._session.corrector
        source, target = (self._done, self._undone) if steps < 0 else (self._undone, self._done)
        if not (selection.listing and source):
            if selection.closeup.is_shown:  # or it would change a slide that the user can't see
                raise InputError(f"No verdict of this gallery is left to {'undo' if steps < 0 else 'redo'}.")
            with self._judging():
                corrector.step(self._session.require_current(), steps)
            return
        changed = source.pop()
        target.append([(shelf, shelf.scene, places) for shelf, _, places in changed])
        with self._judging():
            for shelf, scene, places in changed:
                selection.listing.dismissed -= set(places)
                if state := selection.state_of(shelf):
                    corrector.step(state, steps)
                else:
                    self._save_elsewhere(shelf, partial(History.moved, steps=steps))
                    selection.update(shelf, scene)
        selection.go_to(changed[0][2][0])
