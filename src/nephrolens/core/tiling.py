"""Rectangles of pixels, and running a job over many of them on threads."""

import math
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import NamedTuple, Self

import numpy as np

from nephrolens._utils.progress import report

MAX_THREADS = 8  # each holds a tile of up to 100 MB, and memory must stay under 2 GiB


class Box(NamedTuple):
    """Rows `top` to `bottom` and columns `left` to `right`, the ends excluded."""

    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def of(cls, shape: Sequence[int]) -> Self:
        """The box that covers an image of this shape."""
        return cls(0, 0, shape[0], shape[1])

    @classmethod
    def around(cls, point: Iterable[float], size: int) -> Self:
        """A square centred on a (row, column) point."""
        top, left = (round(at - (size - 1) / 2) for at in point)
        return cls(top, left, top + size, left + size)

    @property
    def shape(self) -> tuple[int, int]:
        return max(self.bottom - self.top, 0), max(self.right - self.left, 0)

    @property
    def area(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def centre(self) -> np.ndarray:
        """The row and column of the middle, counted from the pixels' corners."""
        return np.reshape(self, (2, 2)).mean(axis=0)

    @property
    def slices(self) -> tuple[slice, slice]:
        return slice(self.top, self.bottom), slice(self.left, self.right)

    def grown(self, margin: int) -> Box:
        return Box(self.top - margin, self.left - margin, self.bottom + margin, self.right + margin)

    def moved(self, rows: int, cols: int) -> Box:
        return Box(self.top + rows, self.left + cols, self.bottom + rows, self.right + cols)

    def scaled(self, factors: Iterable[float]) -> Box:
        """The box that covers this one on a grid with `factors` times as many rows and columns."""
        rows, cols = factors
        return Box(
            math.floor(self.top * rows),
            math.floor(self.left * cols),
            math.ceil(self.bottom * rows),
            math.ceil(self.right * cols),
        )

    def clipped(self, other: Box) -> Box:
        top, left = max(self.top, other.top), max(self.left, other.left)
        return Box(top, left, max(min(self.bottom, other.bottom), top), max(min(self.right, other.right), left))

    def joined(self, other: Box | None) -> Box:
        """The smallest box around both."""
        other = other or self
        return Box(*map(min, self[:2], other[:2], strict=True), *map(max, self[2:], other[2:], strict=True))

    def within(self, outer: Box) -> tuple[slice, slice]:
        """Where this box lies in an array that holds `outer`."""
        return self.moved(-outer.top, -outer.left).slices


def grid(shape: Sequence[int], size: int | tuple[int, int], touching: Box | None = None) -> list[Box]:
    """Cut an image into tiles from its top left corner, and return those that overlap `touching`."""
    height, width = (size, size) if isinstance(size, int) else size
    whole = Box.of(shape)
    part = (touching or whole).clipped(whole)
    if not part.area:
        return []
    return [
        Box(top, left, min(top + height, whole.bottom), min(left + width, whole.right))
        for top in range(part.top // height * height, part.bottom, height)
        for left in range(part.left // width * width, part.right, width)
    ]


def spread_squares(shape: tuple[int, int], along: int, side: int) -> list[Box]:
    """Squares of some `side`, evenly over an image, with so many `along` each of its edges."""
    places = (np.indices((along, along)).reshape(2, -1).T + 0.5) / along * shape
    return [Box.around(at, side).clipped(Box.of(shape)) for at in places]


def rim_squares(shape: Sequence[int], side: int) -> list[Box]:
    """Squares of some `side` in an image's corners, and in the middle of its edges."""
    whole = Box.of(shape)
    places = [(row, col) for row in (0, 0.5, 1) for col in (0, 0.5, 1) if (row, col) != (0.5, 0.5)]
    corners = np.multiply(places, np.subtract(whole.shape, side).clip(0)).astype(int).tolist()
    return [Box(top, left, top + side, left + side).clipped(whole) for top, left in corners]


def default_workers() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, MAX_THREADS)


def map_tiles[Item, Result](
    job: Callable[[Item], Result], items: Sequence[Item], stage: str, workers: int | None = None
) -> Iterator[Result]:
    """Yield `job(item)` in order, a few tiles ahead on threads, and report progress."""
    workers = workers or default_workers()
    report(stage, 0, len(items))
    if len(items) == 1:  # starting a thread may take longer than the job
        yield job(items[0])
        report(stage, 1, 1)
        return
    pool = ThreadPoolExecutor(workers, thread_name_prefix="nephrolens")
    pending: deque[Future[Result]] = deque()
    submitted = 0
    try:
        for done in range(1, len(items) + 1):
            while submitted < len(items) and len(pending) < 3 * workers:
                pending.append(pool.submit(copy_context().run, job, items[submitted]))
                submitted += 1
            yield pending.popleft().result()
            report(stage, done, len(items))
    finally:
        pool.shutdown(cancel_futures=True)
