"""How a running job talks to whoever started it: progress, cancellation and notices."""

import logging
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from nephrolens._utils.words import FEW, listed

OnProgress = Callable[[str, int, int], None]
OnNotice = Callable[[str], None]

_on_progress: ContextVar[OnProgress | None] = ContextVar("on_progress", default=None)
_on_notice: ContextVar[OnNotice] = ContextVar("on_notice", default=logging.getLogger("nephrolens").warning)


class Passing(str):
    """A notice that says nothing about a result."""


@contextmanager
def reporting(on_progress: OnProgress | None = None, on_notice: OnNotice | None = None) -> Iterator[None]:
    """Send what the jobs inside this block report to plain callbacks.

    Parameters
    ----------
    on_progress
        Called with the stage, the steps done and the steps in all. Raising `Cancelled` stops the job.
    on_notice
        Called with each sentence that the user should read. Without it they go to the `nephrolens` logger.
    """
    progress = _on_progress.set(on_progress or _on_progress.get())
    notices = _on_notice.set(on_notice or _on_notice.get())
    try:
        yield
    finally:
        _on_progress.reset(progress)
        _on_notice.reset(notices)


def report(stage: str, done: int, total: int) -> None:
    """Say how far the job has come, and give its caller the chance to cancel."""
    if callback := _on_progress.get():
        callback(stage, done, total)


def notify(message: str) -> None:
    """Tell the user of a choice that was made for them."""
    _on_notice.get()(message)


def mention(message: str) -> None:
    """Tell the user of something that is true only now, and so is not kept with a result."""
    notify(Passing(message))


@contextmanager
def recording() -> Iterator[list[str]]:
    """Give a list that fills with the notices inside this block, which also go where they would have."""
    outer, notices = _on_notice.get(), list[str]()

    def on_notice(message: str) -> None:
        notices.extend([message] * (not isinstance(message, Passing)))
        outer(message)

    with reporting(on_notice=on_notice):
        yield notices


def silently() -> AbstractContextManager[None]:
    """Drop the notices inside a block, as they are given elsewhere. Passing ones are not."""
    outer = _on_notice.get()
    return reporting(on_notice=lambda message: outer(message) if isinstance(message, Passing) else None)


def merged(about_slides: Iterable[tuple[str, str]]) -> list[str]:
    """Sentences, each under its slide's name. Those that differ only in that name become one, and come last."""
    alike: dict[str, dict[str, str]] = {}
    for name, sentence in about_slides:
        alike.setdefault(sentence.replace(name, "\0"), {})[name] = sentence
    sentences = []
    for own in sorted(alike.values(), key=len):
        (first, sentence), others = next(iter(own.items())), list(own)[1:]
        likewise = f" The same goes for {listed(others, FEW)}."
        sentences.append(sentence + likewise * bool(others and first in sentence))
    return list(dict.fromkeys(sentences))


@contextmanager
def prefixed(prefix: str, steps: tuple[int, int] | None = None) -> Iterator[None]:
    """Report the stages inside this block as part of a larger one, or only that one's `steps`."""
    outer = _on_progress.get()

    def on_progress(stage: str, done: int, total: int) -> None:
        if outer:
            outer(prefix, *steps) if steps else outer(f"{prefix}: {stage.lower()}", done, total)

    with reporting(on_progress):
        yield
