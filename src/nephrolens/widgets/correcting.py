"""Edits show at once. They are then saved, and whatever depends on them follows, on the session's job thread."""

from collections.abc import Callable
from contextvars import copy_context
from functools import partial
from typing import TYPE_CHECKING

from nephrolens._utils.progress import notify, report, reporting, silently
from nephrolens.cohort.work import Work
from nephrolens.core.errors import Cancelled, InputError
from nephrolens.pipeline.corrections import Edit
from nephrolens.widgets.slide_state import SlideState

if TYPE_CHECKING:
    from nephrolens.widgets.session import Session


class Corrector:
    def __init__(self, session: Session) -> None:
        self._session = session

    def apply(self, state: SlideState, edit: Edit | None) -> None:
        if edit is None:
            return
        if state.work is None:
            raise InputError(state.problem)
        state.work.check_editable(edit.classes)
        state.work.check_in_section(edit.old, edit.new)
        state.done.append(edit)
        state.undone.clear()
        self._queue(state, edit, edit)

    def step(self, state: SlideState, steps: int) -> None:
        """Undo with -1, and redo with 1. The edits of an earlier day show when they have been read."""
        source, target = (state.done, state.undone) if steps < 0 else (state.undone, state.done)
        if edit := source.pop() if source else None:
            target.append(edit)
        else:
            target.clear()
        self._queue(state, steps, edit and (edit.reversed() if steps < 0 else edit))

    def correct(self, state: SlideState, verdict: Callable[[Work], Work]) -> None:
        """Apply a correction that takes time to make."""
        state.done.clear()
        state.undone.clear()
        self._session.change(verdict, state=state)
        self._session.change(partial(self._followed, state), state=state)

    def _queue(self, state: SlideState, change: Edit | int, shown: Edit | None) -> None:
        state.waiting.append((change, shown))
        if shown:
            state.canvas.show_edit(shown)
            self._session.edited.emit(state, shown)
        self._session.change(partial(self._saved, state), state=state, is_lazy=True)
        self._session.change(partial(self._followed, state), state=state, is_lazy=True)

    def _saved(self, state: SlideState, work: Work) -> Work:
        """All that is waiting is saved as one. Neither Cancel nor closing the window may lose it."""
        if not (changes := [state.waiting.popleft() for _ in range(len(state.waiting))]):
            return work
        history, shown = work.history, [edit for _, edit in changes if edit]
        try:
            for change, _ in changes:
                try:
                    history = history.with_edits(change) if isinstance(change, Edit) else history.moved(change)
                except InputError as error:
                    notify(str(error))
            with reporting(lambda *_: None), silently():  # its notices were given when the slide was opened
                work = work if history is work.history else work.with_history(history)
        except Exception:
            self._session.runner.post(state.done.clear)
            self._session.runner.post(state.undone.clear)
            raise
        finally:
            self._session.runner.post(partial(state.canvas.settle, work.scene(), shown))
        return work

    def _followed(self, state: SlideState, work: Work) -> Work:
        """The table gives way to the next edit, and then follows both."""
        outer = copy_context()

        def on_progress(stage: str, done: int, total: int) -> None:
            if state.waiting:
                raise Cancelled
            outer.copy().run(report, stage, done, total)

        with reporting(on_progress):
            return work if state.waiting else work.refreshed()
