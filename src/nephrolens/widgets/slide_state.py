"""One image layer and the work on it. Whatever takes time here is meant for a job's thread."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from nephrolens._utils.progress import notify
from nephrolens.cohort.folder import SlideFolder
from nephrolens.cohort.work import Work
from nephrolens.core import lazy
from nephrolens.core.errors import InputError
from nephrolens.core.structures import Structures
from nephrolens.pipeline.corrections import Edit
from nephrolens.settings import Importing
from nephrolens.widgets import layers
from nephrolens.widgets.canvas import Canvas

STUDY_SLIDE = "nephrolens_study"


@dataclass(eq=False)
class SlideState:
    """`work` belongs to the window's thread, and `latest` to the jobs that change it in turn."""

    canvas: Canvas
    work: Work | None = None
    latest: Work | None = None
    problem: str = "The image is still being opened: try again in a moment."
    drawn: dict[str, Structures] = field(default_factory=dict)
    guessed_species: str | None = None
    has_new_outlines: bool = False
    channels: list[Any] = field(default_factory=list)  # the layers that the image is split into
    colormaps: list[str] = field(default_factory=list)
    sources: list[Any] = field(default_factory=list)  # the user's layers that are its outlines
    read_as: Importing = field(default_factory=Importing)
    waiting: deque[tuple[Edit | int, Edit | None]] = field(default_factory=deque)  # to be saved, and how each shows
    done: list[Edit] = field(default_factory=list)
    undone: list[Edit] = field(default_factory=list)
    _described: dict[str, pd.DataFrame | None] = field(default_factory=dict)
    _colored: tuple[list[Structures], Structures] | None = None  # some classes, and all of them as one

    def opener(self) -> Callable[[], Work]:
        """Note what is needed of the image layer, and return a job that brings back the work saved on its file."""
        image = self.canvas.image
        read, path = layers.slide_reader(image, self.channels), layers.file_of(image)
        study, entry = image.metadata.get(STUDY_SLIDE, (None, None))

        def job() -> Work:
            try:
                if study:
                    study.check_unchanged(entry)
                    slide = replace(read().with_pixel_size(entry.mpp), name=entry.name)
                    work = Work.open(slide, study.folder(entry), study, entry)
                else:
                    work = Work.open(read(), SlideFolder.outside_a_study(path) if path else None)
            except InputError as error:
                self.problem = str(error)
                raise
            if work.slide.is_gray:
                notify(f"{work.slide.name} has one channel, so it is measured as grey, without stains or colours.")
            if entry and entry.section:
                notify("The slide has sections, and what you do here counts only in this row's.")
            if work.drawn_regions:
                layers.compile_shapes()
            if work.by_class and not study:
                notify("The work that was saved on this slide is back.")
            return work

        return job

    def class_updates(self, work: Work) -> Iterator[Callable[[], object]]:
        """The steps that bring each class's layer up to date. One that is as before needs no new picture."""
        table, canvas = work.measured.table if work.measured else None, self.canvas
        yield partial(canvas.settle, work.scene())
        for name, structures in work.by_class.items():
            is_new = self.drawn.get(name) is not structures
            if not is_new and (self._described.get(name) is table or work.outdated):
                continue
            features = layers.features_of(structures, None if table is None else table[table["class"] == name])
            if is_new:
                layers.compile_labels()
                coarsest = np.asarray(structures.label_image(step=lazy.pyramid_steps(structures.shape)[-1]))
                yield partial(canvas.outline, name, structures, coarsest, features)
            else:
                yield partial(canvas.describe, name, features)
            self._described[name] = table
        self.drawn = dict(work.by_class)

    def color_updates(
        self, work: Work, classes: list[str], rows: pd.DataFrame, name: str
    ) -> list[Callable[[], object]]:
        """The steps that fill the objects of some classes by a column of `rows`."""
        parts, key = [work.by_class[one] for one in classes], ["class", "label"]
        if self._colored is None or self._colored[0] != parts:
            self._colored = parts, Structures.concat([Structures.empty(work.slide.shape), *parts])
        structures, canvas = self._colored[1], self.canvas
        values = structures.objects[key].merge(rows[key].assign(value=rows[name]), how="left")["value"]
        numbers = values.to_numpy(float, na_value=np.nan)
        fill = partial(canvas.color, layers.value_pyramid(structures, numbers), numbers, name, classes)
        return [fill, canvas.show_color_bar, canvas.show_color_title]

    def object_at(self, point: np.ndarray) -> tuple[str, int] | None:
        """The class and label of the smallest visible object at a (row, column) point."""
        canvas = self.canvas
        shown = [name for name in canvas.scene.by_class if canvas.is_visible(name) or name in canvas.colored_classes]
        return (hit.classes[0], int(hit.labels[0])) if (hit := canvas.scene.at(point, *shown)) else None
