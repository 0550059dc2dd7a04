"""The objects that Review goes through, of one slide or of many."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import cv2
import numpy as np

from nephrolens._utils.progress import notify, report, silently
from nephrolens.cohort.sheet import Entry
from nephrolens.cohort.study import Study
from nephrolens.cohort.work import Work
from nephrolens.core.classes import PARENT_CLASS
from nephrolens.core.errors import InputError
from nephrolens.core.slide import Slide
from nephrolens.core.structures import TAG, Structures, within
from nephrolens.core.tiling import Box
from nephrolens.features.drawing import rim
from nephrolens.pipeline.corrections import REJECTED, REPLACED
from nephrolens.pipeline.editing import Scene
from nephrolens.plots.gallery import OUTLINE, Picture, picture
from nephrolens.segmentation.misses import likely_misses
from nephrolens.settings import Finding

REMOVED, OFFERED = (213, 94, 0), (240, 228, 66)
MOST_OF_A_SLIDE = 5000  # in a gallery of a whole study, and in one verdict

type Color = tuple[int, int, int]


def least_certain_first(objects: Structures) -> np.ndarray:
    """A key to sort by: how sure the model was of the object, or of its call of sclerosis. Verdicts come last."""
    about = objects.objects.reindex(columns=["reviewed", "confidence", "sclerosis_probability"]).astype(float)
    call = 0.5 + (about["sclerosis_probability"] - 0.5).abs()
    return (np.fmin(about["confidence"], call).fillna(1) + 2 * about["reviewed"].fillna(0)).to_numpy()


@dataclass(eq=False)
class Shelf:
    """One slide's part of a listing: the objects as they were listed, and the `scene` that has them as they now are."""

    objects: Structures
    scene: Scene
    slide: Callable[[], Slide]
    entry: Entry | None = None


class Listing:
    def __init__(self, shelves: list[Shelf], name: str, are_offers: bool = False) -> None:
        self.shelves, self.name, self.are_offers = shelves, name, are_offers
        owners = np.repeat(np.arange(len(shelves)), [len(one.objects) for one in shelves])
        positions = np.concatenate([np.arange(len(one.objects)) for one in shelves])
        keys = np.concatenate([least_certain_first(one.objects) for one in shelves])
        shuffled = np.random.default_rng(0).random(len(keys)) * (len(shelves) > 1)  # or ties would go slide by slide
        order = np.arange(len(keys)) if are_offers else np.lexsort((shuffled, keys))
        self.owners, self.positions = owners[order], positions[order]
        self.dismissed: set[int] = set()
        self._present: dict[int, Structures] = {}

    def __len__(self) -> int:
        return len(self.owners)

    def shelf(self, place: int) -> Shelf:
        return self.shelves[self.owners[place]]

    def listed(self, place: int) -> Structures:
        return self.shelf(place).objects.take(self.positions[[place]])

    def present(self, place: int) -> Structures:
        if place not in self._present:
            self._present[place] = self.shelf(place).scene.present(self.listed(place))
        return self._present[place]

    def places_in(self, shelf: Shelf, box: Box) -> list[int]:
        is_there = (self.owners == self.shelves.index(shelf)) & np.isin(self.positions, shelf.objects.query(box))
        return np.flatnonzero(is_there).tolist()

    def update(self, shelf: Shelf, scene: Scene, box: Box | None = None) -> None:
        """Take a slide's new scene, which differs only inside `box`, if that is known."""
        shelf.scene = scene
        for place in list(self._present) if box is None else self.places_in(shelf, box):
            if self.shelf(place) is shelf:
                self._present.pop(place, None)

    def painter(self, place: int, size: int, margin: float) -> Callable[[], Picture]:
        """Note how an object stands now, and return the job that draws it."""
        one, is_offer = self.present(place), self.are_offers and place not in self.dismissed
        color = OUTLINE if one else OFFERED if is_offer else REMOVED
        shelf = self.shelf(place)
        return partial(_outlined, shelf.slide, one or shelf.scene.last_seen(self.listed(place)), color, size, margin)

    def caption(self, place: int) -> str:
        if not (one := self.present(place)):
            return "missed?" if self.are_offers and place not in self.dismissed else "✗ rejected"
        about = one.objects.iloc[0].dropna()
        words = [about["class"]] * (about["class"] != self.name) + marks_of(one)
        if about.get("reviewed") == 1:
            return f"✓ {', '.join(words) or 'accepted'}"
        if "confidence" not in about:
            return ", ".join(words) or f"no. {about['label']}"
        sureness = least_certain_first(one)[0]
        if sureness < about["confidence"]:
            return f"{'sclerosed' if 'sclerosed' in words else 'open'}? {sureness:.0%}"
        return f"{', '.join(words)} {sureness:.0%}" if words else f"{sureness:.0%} sure"


def marks_of(one: Structures) -> list[str]:
    about = one.objects.iloc[0]
    return [name.removeprefix(TAG) for name in about.index if name.startswith((TAG, "sclerosed")) and about[name] == 1]


def in_words(one: Structures) -> str:
    if not one:
        return "Rejected or removed."
    about = one.objects.iloc[0].dropna()
    facts = [f"{about['class']} {about['label']}"]
    facts += [f"confidence {about['confidence']:.2f}"] if "confidence" in about else []
    facts += ["not sclerosed"] * int(about.get("sclerosed") == 0)
    return ", ".join(facts + marks_of(one))


def only_class(scene: Scene, name: str) -> Scene:
    """With one class, and its parts or parents."""
    kin = {name, PARENT_CLASS.get(name), *(part for part, parent in PARENT_CLASS.items() if parent == name)}
    return replace(scene, by_class={one: own for one, own in scene.by_class.items() if one in kin})


def in_section(objects: Structures, work: Work) -> Structures:
    return objects.take(within(objects, section)) if (section := work.section) else objects


def study_listing(study: Study, name: str) -> Listing:
    shelves, entries, is_cut_short = [], study.measured_entries(), False
    if not entries:
        raise InputError("This study has no results yet: press Run, under Slides.")
    opened = lru_cache(8)(lambda slide: study.slide(study.entry(slide)))
    for done, entry in enumerate(entries):
        report("Reading outlines", done, len(entries))
        with silently():
            work = Work.of_entry(study, entry)
        scene = only_class(work.scene(), name)
        if len(objects := in_section(scene.all_of(name), work)) > MOST_OF_A_SLIDE:
            objects, is_cut_short = objects.take(np.argsort(least_certain_first(objects))[:MOST_OF_A_SLIDE]), True
            scene = replace(scene, by_class={**scene.by_class, name: objects})
        shelves.append(Shelf(objects, scene, partial(opened, entry.name), entry))
    if not any(shelf.objects for shelf in shelves):
        raise InputError(f"No slide of this study has a {name} to review.")
    if is_cut_short:
        notify(f"Of each slide, only the {MOST_OF_A_SLIDE:,} least certain are shown. “This slide” shows all.")
    return Listing(shelves, name)


def offers_on(work: Work, finding: Finding) -> Listing:
    """The likely misses of a slide, less those that were judged before."""
    judged = work.corrections.having(REJECTED, REPLACED)
    known = Structures.concat([one.of_class("glomerulus") for one in (work.structures, judged)])
    shelf = Shelf(in_section(likely_misses(work.slide, finding, known), work), work.scene(), lambda: work.slide)
    notify(f"Places that may hold a missed glomerulus: {len(shelf.objects)}. A adds one, and R dismisses it.")
    return Listing([shelf], "glomerulus", are_offers=True)


def _outlined(slide: Callable[[], Slide], one: Structures, color: Color, size: int, margin: float) -> Picture:
    bounds = one.bounds()
    box = Box.around(bounds.centre - 0.5, max(round(margin * max(bounds.shape)), 16))
    with silently():
        rgb = np.ascontiguousarray(picture(own := slide(), box, size))
    step = max(box.shape[0] // (4 * size), 1)
    mask = one.render(Box(*(side // step for side in box)), np.full(1, 255), step, np.uint8)
    line = rim(cv2.resize(mask, rgb.shape[1::-1]) > 127).view(np.uint8)
    rgb[cv2.dilate(line, np.ones((1 + size // 400,) * 2, np.uint8)).view(bool)] = color
    return Picture(rgb, box.shape[1] * own.known_spacing[1] if own.known_spacing else 0)
