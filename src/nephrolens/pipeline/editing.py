"""What a stroke or a verdict does to the objects around it. It takes as long on a whole slide as on a crop."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

import cv2
import numpy as np

from nephrolens.core.classes import COMPARTMENTS, PARENT_CLASS, ZONES, are_nested
from nephrolens.core.errors import InputError
from nephrolens.core.regions import is_checked, is_marked
from nephrolens.core.structures import TAG, Structures
from nephrolens.core.tiling import Box
from nephrolens.pipeline import masks
from nephrolens.pipeline.corrections import MOSTLY, Edit, inherited, yielding

INTERSTITIUM = "interstitium"
WIDEST_GAP = 0.25  # that merging closes, in diameters of the smallest object
MAX_RASTER_PIXELS = 2**24


@dataclass(frozen=True, eq=False)
class Scene:
    """The objects as the user sees them: those that are saved, under the `edits` that are still being saved.

    An edit that the saved objects already hold changes nothing. `rejections` are the saved outlines with that verdict.
    """

    shape: tuple[int, int]
    by_class: Mapping[str, Structures]
    edits: tuple[Edit, ...] = ()
    derives_interstitium: bool = False
    rejections: Structures | None = None
    _parts: dict[str, tuple[Structures, np.ndarray, Structures]] = field(default_factory=dict, init=False)

    def with_edit(self, edit: Edit) -> Scene:
        return replace(self, edits=(*self.edits, edit))

    def flattened(self) -> Scene:
        """With its edits taken into the saved objects."""
        names = {*self.by_class, *(name for edit in self.edits for name in edit.classes)}
        return replace(self, by_class={name: self.all_of(name) for name in names}, edits=(), rejections=self._rejected)

    @cached_property
    def _rejected(self) -> Structures:
        saved = self.rejections or Structures.empty(self.shape)
        return Structures.concat([saved, *(edit.old for edit in self.edits if edit.is_rejection)])

    def parts(self, name: str) -> tuple[Structures, np.ndarray, Structures]:
        """The saved objects of a class, their labels with 0 for those that have gone, and the new objects."""
        if name not in self._parts:
            extra = Structures.empty(self.shape)
            saved = self.by_class.get(name, extra)
            labels = saved.labels.copy()
            for edit in (one for one in self.edits if name in one.classes):
                both = Structures.concat([edit.old, edit.new]).of_class(name)
                labels[(places := masks.positions_in(saved, both))[places >= 0]] = 0
                stays = ~np.isin(np.arange(len(extra)), masks.positions_in(extra, both))
                extra = Structures.concat([extra.take(stays), edit.new.of_class(name)])
            self._parts[name] = saved, labels, extra
        return self._parts[name]

    def render(self, name: str, box: Box, step: int) -> np.ndarray:
        saved, labels, extra = self.parts(name)
        picture = saved.render(box, labels, step)
        if extra:
            new = extra.render(box, extra.labels, step)
            np.copyto(picture, new, where=new != 0)
        return picture

    def near(self, box: Box, *names: str) -> Structures:
        """The objects of some classes whose boxes overlap `box`."""
        found = []
        for saved, labels, extra in map(self.parts, names):
            chosen = saved.query(box)
            for own, places in ((saved, chosen[labels[chosen] != 0]), (extra, extra.query(box))):
                found += [own.take(places)] if len(places) else []
        return Structures.concat(found) if found else Structures.empty(self.shape)

    def all_of(self, name: str) -> Structures:
        saved, labels, extra = self.parts(name)
        return saved if labels.all() and not extra else Structures.concat([saved.take(labels != 0), extra])

    def touching(self, area: Structures, *names: str) -> Structures:
        near = self.near(area.bounds(), *names)
        return near.take(masks.overlaps(near, area) > 0)

    def at(self, point: np.ndarray, *names: str) -> Structures:
        """The smallest object of some classes at a (row, column) point, or none."""
        near = self.near(Box.around(point, 3), *names)
        return near.take((found := near.locate(point[None]))[found >= 0])

    def labelled_as(self, name: str, label: int) -> Structures:
        saved, labels, extra = self.parts(name)
        return extra.take(extra.labels == label) or saved.take(labels == label)

    def present(self, one: Structures) -> Structures:
        """What an object has become by being edited or reclassified, or nothing if it has gone."""
        near = self.near(box := one.bounds(), *one.classes)
        if (place := masks.positions_in(near, one))[0] >= 0:
            return near.take(place)
        if near and (shared := masks.overlaps(near, one) / np.minimum(near.areas, one.areas[0])).max() > MOSTLY:
            return near.take(np.array([(near.areas * (shared > MOSTLY)).argmax()]))
        near = self.near(box, *{*self.by_class, *(name for edit in self.edits for name in edit.classes)})
        kin = [name for name in near.classes if are_nested(name, one.classes[0])]
        is_like = masks.overlaps(near, one) > MOSTLY * np.maximum(near.areas, one.areas[0])
        is_like &= is_marked(near, "reviewed") & ~near.is_class(*kin)
        return near.take(np.flatnonzero(_is_same_outline(near, one) | is_like)[:1])

    def last_seen(self, one: Structures) -> Structures:
        """An object that has gone, with any edits that were made before it was rejected."""
        near = self._rejected.take(self._rejected.query(one.bounds()))
        is_edited = masks.overlaps(near, one) > MOSTLY * np.minimum(near.areas, one.areas[0])
        is_edited &= near.is_class(*one.classes)
        return near.take(np.flatnonzero(_is_same_outline(near, one) | is_edited)[-1:]) or one

    def resolved(self, objects: Structures) -> tuple[Structures, Structures]:
        """Many objects as they now are, and those that have gone as they last were, each once."""
        near = self.near(objects.bounds(), *objects.classes)
        places = masks.positions_in(near, objects)
        changed = objects.take(places < 0)
        others = list(map(self.present, _each(changed)))
        now = Structures.concat([near.take(places[places >= 0]), *others])
        gone = changed.take(np.array([not one for one in others], bool))
        return _distinct(now), _distinct(Structures.concat(list(map(self.last_seen, _each(gone))) or [gone]))

    def labelled(self, objects: Structures) -> Structures:
        """With a label that no other of its class has, for each object that has none."""
        labels = objects.labels.copy()
        for name in objects.classes:
            saved, _, extra = self.parts(name)
            last = max(one.max(initial=0) for one in (saved.labels, extra.labels, labels[objects.is_class(name)]))
            lacking = objects.is_class(name) & (labels == 0)
            labels[lacking] = last + 1 + np.arange(lacking.sum())
        return objects.assign(label=labels)

    def is_derived(self, name: str) -> bool:
        return name == INTERSTITIUM and self.derives_interstitium


def _reshaped(objects: Structures) -> Structures:
    """What a model said of the old shape doesn't hold for the new. Calls and tags do."""
    return replace(objects, objects=objects.objects.filter(regex=f"^(class$|label$|sclerosed$|{TAG})"))


def _split(one: Structures, seam: Structures | None = None) -> Structures:
    pieces = masks.pieces_of(_reshaped(one), seam)
    return pieces.assign(label=pieces.labels * (np.arange(len(pieces)) == 0))


def _each(objects: Structures) -> list[Structures]:
    return [objects.take(np.array([k])) for k in range(len(objects))]


def _is_same_outline(objects: Structures, one: Structures) -> np.ndarray:
    return (objects.boxes == one.bounds()).all(axis=1) & (objects.areas == one.areas[0])


def _distinct(objects: Structures) -> Structures:
    return objects.take(masks.positions_in(objects, objects) == np.arange(len(objects)))


def _besides(objects: Structures, others: Structures) -> Structures:
    return objects.take(masks.positions_in(others, objects) < 0)


def _is_settled(scene: Scene, objects: Structures) -> np.ndarray:
    """What a method found, and nobody has checked, is fitted to the corrections later. The rest must be edited."""
    parts = scene.near(objects.bounds(), *PARENT_CLASS)
    holders = objects.locate(parts.inner_points[is_marked(parts, "reviewed")])
    return is_checked(objects) | np.isin(np.arange(len(objects)), holders)


def _holder(scene: Scene, one: Structures) -> Structures:
    """The glomerulus that has most of a tuft, or the artery that has most of a lumen, if any."""
    parents = scene.touching(one, *filter(None, map(PARENT_CLASS.get, one.classes)))
    return parents.take(np.argsort(-masks.overlaps(parents, one), kind="stable")[:1])


def _held(scene: Scene, objects: Structures) -> Structures:
    """A tuft or lumen ends where its parent does. None is drawn beside them all, as it would count as a whole one."""
    is_part, held = objects.is_class(*PARENT_CLASS), []
    for one in _each(objects.take(is_part)):
        holder, parent = _holder(scene, one), PARENT_CLASS[name := one.classes[0]]
        if not (holder or scene.touching(one, name) or one.labels[0]) and scene.all_of(parent):
            raise InputError(f"A {name} lies in its {parent}, and none is outlined there: outline the {parent} first.")
        held.append(masks.clipped(one, holder) if holder else one)
    return Structures.concat([objects.take(~is_part), *held]) if held else objects


def _with_room(scene: Scene, old: Structures, new: Structures) -> tuple[Structures, Structures]:
    """The latest stroke wins, so that no pixel is counted twice."""
    for name in new.classes:
        group = next((one for one in (COMPARTMENTS, ZONES) if name in one), (name,))
        gained = new.of_class(name).without(old.of_class(name)) if old else new.of_class(name)
        if not gained:
            continue
        rivals = _besides(scene.touching(gained, *(one for one in group if not scene.is_derived(one))), old)
        rivals = rivals.take(_is_settled(scene, rivals) | (group != COMPARTMENTS))
        if rivals:
            old, new = Structures.concat([old, rivals]), Structures.concat([new, _reshaped(yielding(rivals, gained))])
    return old, new


def _with_parts(scene: Scene, old: Structures, new: Structures) -> tuple[Structures, Structures]:
    """A tuft or lumen is cut, merged and removed with its parent."""
    for child, parent in PARENT_CLASS.items():
        if not (parents := old.of_class(parent)):
            continue
        heirs = new.of_class(parent)
        parts = scene.near(parents.bounds(), child)
        parts = parts.take(parents.locate(parts.inner_points) >= 0)
        if not heirs or len(heirs) == len(parents) == 1:  # then those without a verdict follow by themselves
            parts = parts.take(is_marked(parts, "reviewed"))
        if parts:
            each = [masks.united(inherited(_reshaped(parts), parents, heir)) for heir in _each(heirs)]
            shares = Structures.concat([Structures.empty(scene.shape), *each])
            shares = shares.assign(label=shares.labels * ~shares.objects.duplicated("label"))
            old, new = Structures.concat([old, parts]), Structures.concat([new, shares])
    return old, new


def replaced(scene: Scene, old: Structures, new: Structures) -> Edit:
    """`new` objects in place of `old` ones, with their neighbours and parts fitted to them."""
    old, new = _with_parts(scene, *_with_room(scene, old, _held(scene, _reshaped(new))))
    return Edit(old, scene.labelled(new).assign(reviewed=1.0))


def added(scene: Scene, drawn: Structures) -> Edit:
    """New objects, in place of any of their class that they mostly cover."""
    if not drawn:
        raise InputError("The drawing encloses nothing: draw a closed shape on the image.")
    near = scene.near(drawn.bounds(), *(name for name in drawn.classes if not scene.is_derived(name)))
    drawn = _held(scene, drawn.assign(label=0))
    apart = reduce(lambda earlier, one: Structures.concat([yielding(earlier, one), one]), _each(drawn))
    return replaced(scene, near.take(masks.overlaps(near, apart) > MOSTLY * near.areas), apart)


def outlined(scene: Scene, found: Structures, click: np.ndarray | None) -> Edit:
    """What a model outlined is a guess, so it yields to the neighbours of its class, and replaces what was clicked."""
    name, near = found.classes[0], scene.touching(found, *found.classes)
    is_meant = masks.overlaps(near, found) > MOSTLY * near.areas
    if click is not None:
        is_meant = np.arange(len(near)) == near.locate(click[None])[0]
    if holder := _holder(scene, found):
        found, is_meant = masks.clipped(found, holder), holder.locate(near.inner_points) >= 0
    if not (found := found.without(near.take(~is_meant), least_share=masks.CRUMB)):
        raise InputError("All that shows there is already outlined: use Brush, Cut or Merge.")
    found = masks.pieces_of(found) if name not in PARENT_CLASS else found
    return replaced(scene, near.take(is_meant), _inheriting(found.take(np.array([0])), near.take(is_meant)))


def _inheriting(new: Structures, old: Structures) -> Structures:
    return replace(new, objects=old.objects) if len(old) == 1 else new


def redrawn(scene: Scene, one: Structures, drawn: Structures) -> Edit:
    if not drawn:
        raise InputError("The drawing encloses nothing: draw a closed shape on the image.")
    return replaced(scene, one, replace(masks.united(drawn), objects=one.objects))


def painted(scene: Scene, stroke: Structures, label: int) -> Edit | None:
    """The stroke joins the object of its class with this `label` if it touches that, and else is a new object."""
    if not stroke:
        return None
    name = stroke.classes[0]
    if scene.is_derived(name):
        return replaced(scene, Structures.empty(scene.shape), stroke)
    touched = scene.touching(stroke, name)
    if holder := _holder(scene, stroke):
        stroke, own = masks.clipped(stroke, holder), scene.near(holder.bounds(), name)
        own = own.take(holder.locate(own.inner_points) >= 0)  # a parent has one tuft, in however many pieces
    else:
        own = touched if name in ZONES else touched.take(touched.labels == label)
    return replaced(scene, own, masks.united(Structures.concat([own, stroke])))


def erased(scene: Scene, stroke: Structures) -> Edit | None:
    """The objects of the stroke's class, less the stroke. One that falls apart becomes several."""
    if not (stroke and (touched := scene.touching(stroke, name := stroke.classes[0]))):
        return None
    if scene.is_derived(name):
        return Edit(stroke, Structures.empty(scene.shape), is_rejection=True)
    left = [Structures.empty(scene.shape)]
    for one in _each(touched):
        rest = one.without(stroke)
        may_split = rest and name not in (*PARENT_CLASS, *ZONES, INTERSTITIUM) and len(masks.pieces_of(one)) == 1
        left.append(_split(rest) if may_split else rest)
    return replaced(scene, touched, Structures.concat(left))


def cut(scene: Scene, line: Structures) -> Edit:
    """Each object of the line's class that it runs right across becomes two or more."""
    old, new = [], []
    for one in _each(scene.touching(line, *_shaped(scene, line))):
        if len(pieces := _split(one, line)) > len(masks.pieces_of(one)):
            old.append(one)
            new.append(pieces)
    if not old:
        raise InputError("The line cuts nothing in two: draw it right across an object of the chosen class.")
    return replaced(scene, Structures.concat(old), Structures.concat(new))


def merged(scene: Scene, line: Structures) -> Edit:
    """The objects of the line's class that it touches become one, with any narrow gap between them."""
    if len(touched := scene.touching(line, *_shaped(scene, line))) < 2:
        raise InputError("The line touches fewer than two objects of the chosen class: draw it from one into another.")
    if len({label for one in _each(touched) for label in _holder(scene, one).labels}) > 1:
        raise InputError(f"Each lies in its own {PARENT_CLASS[line.classes[0]]}: merge those, and these follow.")
    touched = touched.take(np.argsort(-touched.areas, kind="stable"))
    return replaced(scene, touched, masks.united(Structures.concat([touched, _gaps_between(touched)])))


def _shaped(scene: Scene, objects: Structures) -> list[str]:
    if any(map(scene.is_derived, objects.classes)):
        raise InputError("The interstitium is what the other outlines leave: use Brush or Erase on it, or edit those.")
    return objects.classes


def _gaps_between(objects: Structures) -> Structures:
    reach = max(WIDEST_GAP * np.sqrt(objects.areas.min()), 2)
    if (box := objects.bounds().grown(round(reach) + 2)).area > MAX_RASTER_PIXELS:
        return Structures.empty(objects.shape)
    away = [_distance_from(objects.mask(k, box)) for k in range(len(objects))]
    nearest, second = np.partition(away, 1, axis=0)[:2]
    is_gap = (nearest + second <= reach) & (_distance_from(nearest > reach / 2) > reach / 2)
    inside = box.clipped(Box.of(objects.shape))
    return Structures.from_labels(is_gap[inside.within(box)], "", objects.shape, inside.top, inside.left)


def _distance_from(mask: np.ndarray) -> np.ndarray:
    return cv2.distanceTransform((~mask).view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_5)


def reclassified(scene: Scene, objects: Structures, name: str) -> Edit:
    _shaped(scene, objects)
    others = objects.take(~objects.is_class(name))
    new = replace(others, objects=others.objects[["label"]]).assign(**{"class": name, "label": 0})
    return replaced(scene, others, new) if others else accepted(scene, objects)


def accepted(scene: Scene, objects: Structures, **marks: float) -> Edit:
    """They are right as they are, with any call of sclerosis or tags that are given."""
    _shaped(scene, objects)
    return Edit(Structures.empty(scene.shape), objects.assign(reviewed=1.0, **marks), is_verdict=True)


def rejected(scene: Scene, objects: Structures) -> Edit:
    nothing = Structures.empty(scene.shape)
    return Edit(_with_parts(scene, objects, nothing)[0], nothing, is_rejection=True)


def restored(scene: Scene, objects: Structures) -> Edit:
    """Objects that were rejected, or only offered, become part of the slide."""
    is_taken = np.array([bool(scene.labelled_as(*key)) for key in objects.objects[["class", "label"]].to_numpy()])
    objects = objects.assign(label=objects.labels * ~is_taken)
    return replaced(scene, Structures.empty(scene.shape), objects)


def dismissed(scene: Scene, offers: Structures) -> Edit:
    """They are never offered or found again, and their tissue stays what it was."""
    return Edit(offers, Structures.empty(scene.shape), is_verdict=True)


def together(edits: Sequence[Edit]) -> Edit:
    """Edits of different objects, as one."""
    if len(edits) == 1:
        return edits[0]
    if edits[0].is_rejection:  # offers that are dismissed beside it are offered once more
        return edits[0]
    new = Structures.concat([edit.new for edit in edits])
    old = Structures.concat([part for edit in edits for part in (edit.old, *[edit.new] * edit.is_verdict)])
    return Edit(old, new)


def glomeruli_of(scene: Scene, objects: Structures) -> Structures:
    """Some glomeruli, or those that hold some tufts."""
    if objects.is_class("glomerulus").all():
        return objects
    holders = [scene.at(point, "glomerulus") for point in objects.inner_points]
    if not (objects.is_class("glomerulus", "tuft").all() and all(holders)):
        raise InputError("Only a glomerulus can be called sclerosed: click one first.")
    return Structures.concat(holders)


def repainted(objects: Structures, name: str, labels: np.ndarray, before: np.ndarray) -> tuple[np.ndarray, Structures]:
    """Which objects differ between two label images of them, and all that the newer has in their place."""
    differs = before != labels
    touched = np.setdiff1d(np.append(before[differs], labels[differs]), 0)
    new = Structures.from_labels(np.where(np.isin(labels, touched), labels, 0), name)
    about = _reshaped(objects).objects.drop(columns="class")
    return np.isin(objects.labels, touched), replace(new, objects=new.objects.merge(about, how="left"))
