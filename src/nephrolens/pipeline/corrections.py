"""A user's corrections. They are kept as outlines, not as labels, so that they apply again after any re-run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from nephrolens.core.classes import COMPARTMENTS, PARENT_CLASS, UNSEARCHED, ZONES
from nephrolens.core.regions import FOUND, is_found, is_marked, split_regions
from nephrolens.core.structures import ATTRIBUTES, DRAWN, TAG, Structures
from nephrolens.core.tiling import Box
from nephrolens.pipeline.masks import CRUMB, box_of, clipped, overlaps, positions_in, runs_of, shared_pixels

SAME_OBJECT = 0.5  # an intersection over union that no two separate objects can both reach with a third
MOSTLY = 0.5
VERDICT, KEPT, REJECTED, REPLACED = "verdict", "kept", "rejected", "replaced"
WITH_PARENT = "with_parent"  # of a tuft or lumen: it went because its parent changed, and not by a verdict on itself
_STORED = {"class", "label", VERDICT, WITH_PARENT, DRAWN, *ATTRIBUTES} - {"reviewed"}


def _counterparts(these: Structures, those: Structures, or_covered: bool = False) -> np.ndarray:
    """Pairs of positions of objects of one class that are the same object.

    With `or_covered`, one of `these` that has no such partner is paired with all of `those` that it mostly covers.
    """
    pairs = []
    own_classes, other_classes = (one.objects["class"].to_numpy() for one in (these, those))
    for k, sides in enumerate(these.boxes.tolist()):
        near = those.query(Box(*sides))
        if len(near := near[other_classes[near] == own_classes[k]]):
            shared = np.array([shared_pixels(runs_of(these, k), runs_of(those, n), these.shape[1]) for n in near])
            likeness = shared / (these.areas[k] + those.areas[near] - shared)
            if likeness.max() > SAME_OBJECT:
                pairs.append((k, near[likeness.argmax()]))
            elif or_covered:
                pairs += [(k, other) for other in near[shared > MOSTLY * those.areas[near]]]
    return np.array(pairs, np.int64).reshape(-1, 2)


def _overruling(these: Structures, those: Structures) -> np.ndarray:
    """As `_counterparts`. Strokes on the interstitium add up, however alike they are."""
    pairs = _counterparts(these, those)
    is_stroke = these.is_class("interstitium")
    is_stroke[is_stroke] = positions_in(those, these.take(is_stroke)) < 0
    return pairs[~is_stroke[pairs[:, 0]]]


def _among(count: int, positions: np.ndarray) -> np.ndarray:
    return np.isin(np.arange(count), positions)


@dataclass(frozen=True, eq=False)
class Edit:
    """`new` objects in place of `old` ones. Where objects are rejected, their pixels become no interstitium."""

    old: Structures
    new: Structures
    is_rejection: bool = False
    is_verdict: bool = False  # no outline changes

    def reversed(self) -> Edit:
        """What undoing it looks like."""
        return replace(self, new=self.new.take(np.arange(0))) if self.is_verdict else Edit(self.new, self.old)

    @cached_property
    def classes(self) -> set[str]:
        return {*self.old.classes, *self.new.classes}


@dataclass(frozen=True, eq=False)
class Corrections:
    """Outlines with a `verdict`. Each method returns new corrections, so the earlier ones serve to undo."""

    outlines: Structures

    @classmethod
    def none(cls, shape: tuple[int, int]) -> Self:
        return cls(Structures.empty(shape).assign(verdict=""))

    def _has(self, *verdicts: str) -> np.ndarray:
        return self.outlines.objects[VERDICT].isin(verdicts).to_numpy()

    def having(self, *verdicts: str) -> Structures:
        return _bare(self.outlines.take(self._has(*verdicts)))

    @cached_property
    def blanks(self) -> Structures:
        """The pixels of what was rejected. They are no interstitium either, until that is brushed over them."""
        outlines = self.outlines.assign(place=np.arange(len(self.outlines)))
        blanks = split_regions(outlines.take(self._has(REJECTED) & ~outlines.is_class("nucleus")))[0]
        strokes = outlines.take(self._has(KEPT) & outlines.is_class("interstitium"))
        for k in np.flatnonzero(overlaps(strokes, blanks)):
            is_earlier = blanks.objects["place"].to_numpy() < strokes.objects["place"].iat[k]
            blanks = blanks.without(strokes.take(np.array([k])), is_earlier)
        return _bare(blanks)

    def without_nuclei(self) -> Self:
        return type(self)(self.outlines.take(~self.outlines.is_class("nucleus")))

    def of_nuclei(self) -> Self:
        return type(self)(self.outlines.of_class("nucleus"))

    def _with(self, new: Structures, overruled: np.ndarray) -> Self:
        """What the overruled outlines had displaced must not come back, so they stay, as replaced."""
        verdicts = self.outlines.objects[VERDICT].mask(_among(len(self.outlines), overruled), REPLACED)
        return type(self)(Structures.concat([self.outlines.assign(verdict=verdicts), new]))

    def edited(self, edit: Edit) -> Self:
        """With an edit of the objects as they now are."""
        standing = np.flatnonzero(~self._has(REPLACED))
        present = self.outlines.take(standing)
        of_old, of_new = _overruling(edit.old, present), _overruling(edit.new, present)
        follows = edit.old.is_class(*(part for part, parent in PARENT_CLASS.items() if parent in edit.old.classes))
        gone = edit.old.assign(**{WITH_PARENT: np.where(follows, 1.0, np.nan)}) if follows.any() else edit.old
        # Where a verdict is overruled, its outline already keeps out what was found there.
        gone = gone.take(~_among(len(gone), of_old[:, 0]) | follows | (edit.is_rejection or not edit.new))
        back, parts = _rejected_along(present, of_new[:, 1], edit.new)
        gone = gone.assign(verdict=REJECTED if edit.is_rejection else REPLACED)
        new = _with_former_marks(edit.new, present, of_new).assign(verdict=KEPT)
        new = Structures.concat([gone, new, _bare(parts).assign(verdict=KEPT)])
        rows = new.objects.filter(regex=f"^({'|'.join(_STORED)})$|^{TAG}|^nucleus_")
        new = Structures(rows, new.runs, new.offsets, new.shape)
        return self._with(new, standing[np.concatenate([of_old[:, 1], of_new[:, 1], back])])

    def applied_to(self, found: Structures, complete: Callable[[Structures], Structures] | None = None) -> Structures:
        """What was found, less all with a verdict, plus what was kept.

        A glomerulus that goes takes its tuft along, and one that was drawn makes room among the other compartments.
        `complete` gives one drawn object its calls and its parts.
        """
        if not self.outlines:
            return found
        kept, gone = self.having(KEPT), self.outlines.take(self._has(REJECTED, REPLACED))
        same = _counterparts(kept, found, or_covered=True)
        judged = _among(len(found), np.concatenate([same[:, 1], _counterparts(gone, found)[:, 1]]))
        is_unchanged = (kept.areas[same[:, 0]] == found.areas[same[:, 1]]) & (
            kept.boxes[same[:, 0]] == found.boxes[same[:, 1]]
        ).all(axis=1)
        is_drawn = ~_among(len(kept), same[is_unchanged, 0])
        rest = _with_parts_following(_around(kept.take(is_drawn), found.take(~judged)), kept, found, self.outlines)
        rest, kept = rest.assign(reviewed=rest.objects.get("reviewed", 0.0)), kept.assign(reviewed=1.0)
        if complete:
            kept = _completed(kept, is_drawn, rest, gone, complete)
        if "tubule" in found.classes and "interstitium" not in found.classes:
            kept = kept.take(~kept.is_class("interstitium"))  # it has made room, and is then derived like the rest
        joined = _with_all_tags(_with_all_calls(Structures.concat([rest, _as_found(kept, found)]), found))
        blank = [one for one in (found.unmapped, self.blanks) if one]
        if "tubule" in kept.classes and "tubule" not in found.classes and found.is_class(*COMPARTMENTS).any():
            blank.append(Structures.empty(found.shape).outside(UNSEARCHED))  # or the other tubules are interstitium
        return replace(
            joined.assign(label=_unique_labels(joined.objects, found)),
            unmapped=Structures.concat(blank) if blank else None,
        )


def _bare(outlines: Structures) -> Structures:
    rows = outlines.objects.drop(columns=[VERDICT, WITH_PARENT, FOUND, "place"], errors="ignore")
    return replace(outlines, objects=rows)


def _with_former_marks(new: Structures, outlines: Structures, pairs: np.ndarray) -> Structures:
    """What comes back has the call and the tags that it had when it was rejected."""
    pairs = pairs[outlines.objects[VERDICT].eq(REJECTED).to_numpy()[pairs[:, 1]]]
    marks = outlines.objects.filter(regex=f"^(sclerosed$|{TAG})").iloc[pairs[:, 1]].set_axis(pairs[:, 0])
    return new.assign(**marks.dropna(axis=1, how="all").combine_first(new.objects.filter(marks.columns)))


def _rejected_along(outlines: Structures, overruled: np.ndarray, new: Structures) -> tuple[np.ndarray, Structures]:
    """The positions of the parts that were rejected with the parents that `new` brings back, and their new shapes."""
    is_rejected, places = outlines.objects[VERDICT].eq(REJECTED).to_numpy(), np.arange(len(outlines))
    is_back, parts = np.zeros(len(outlines), bool), [Structures.empty(outlines.shape)]
    for child, parent in PARENT_CLASS.items():
        for k in np.flatnonzero(_among(len(outlines), overruled) & is_rejected & outlines.is_class(parent)):
            one = outlines.take(np.array([k]))
            # A part that was rejected by itself stands before its parent.
            is_own = (places > k) & is_rejected & outlines.is_class(child) & (one.locate(outlines.inner_points) >= 0)
            is_back |= is_own
            parts.append(inherited(outlines.take(is_own), one, new.of_class(parent)))
    return places[is_back], Structures.concat(parts)


def yielding(rivals: Structures, to: Structures, among: np.ndarray | None = None) -> Structures:
    """The rivals less some pixels. An object that loses half of itself goes; an expanse of tissue never does."""
    return rivals.without(to, among, least_share=MOSTLY * ~rivals.is_class("interstitium", *ZONES))


def _around(drawn: Structures, rest: Structures) -> Structures:
    """The objects without a verdict, fitted to those that were drawn. What the user brought keeps its shape."""
    for group in (ZONES, COMPARTMENTS):
        rest = yielding(rest, drawn.of_class(*group), rest.is_class(*group) & is_found(rest))
    return rest


def inherited(parts: Structures, parents: Structures, heirs: Structures) -> Structures:
    """The tufts or lumina of some parents, shared among the `heirs` that have mostly taken those parents' places."""
    stays, shares = np.zeros(len(parts), bool), []

    def shared(objects: Structures, k: int, near: np.ndarray) -> np.ndarray:
        return np.array([shared_pixels(runs_of(objects, k), runs_of(heirs, n), heirs.shape[1]) for n in near], int)

    for k, holder in enumerate(parents.locate(parts.inner_points)):
        near = heirs.query(box_of(parts, k))
        inside = shared(parts, k, near)
        stays[k] = (inside == parts.areas[k]).any()
        if not stays[k]:
            is_heir = shared(parents, holder, near) > MOSTLY * np.minimum(parents.areas[holder], heirs.areas[near])
            near = near[is_heir & (inside >= CRUMB * parts.areas[k])]
            shares += [clipped(parts.take(np.array([k])), heirs.take(np.array([n]))) for n in near]
    return Structures.concat([parts.take(stays), *shares])


def _with_parts_following(rest: Structures, kept: Structures, found: Structures, judged: Structures) -> Structures:
    """A tuft or lumen without a verdict follows its parent, whether that was edited or only made room."""
    for child, parent in PARENT_CLASS.items():
        before, now = found.of_class(parent), Structures.concat([one.of_class(parent) for one in (rest, kept)])
        if not (changed := before.take(positions_in(now, before) < 0)):
            continue
        if (follows := rest.is_class(child) & (changed.locate(rest.inner_points) >= 0)).any():
            shares = inherited(rest.take(follows), changed, now)
            # The user saw the share, which may be too small to pass for the part that was found.
            is_judged = _among(len(shares), _counterparts(shares, judged, or_covered=True)[:, 0])
            rest = Structures.concat([rest.take(~follows), shares.take(~is_judged)])
    return rest


def _have_lost_parts(parents: Structures, parts: Structures) -> np.ndarray:
    """In which parents the last of some removed parts only went along with an earlier parent."""
    holders, held = parents.holding(parts.inner_points)
    last = pd.Series(held).groupby(holders).max()
    return _among(len(parents), last.index[is_marked(parts, WITH_PARENT)[last]].to_numpy())


def _completed(
    kept: Structures,
    is_drawn: np.ndarray,
    rest: Structures,
    gone: Structures,
    complete: Callable[[Structures], Structures],
) -> Structures:
    """The kept objects, with the calls and parts that the drawn ones lack, unless the user has removed those."""
    objects, parts = kept.objects.reindex(columns=[*dict.fromkeys([*kept.objects, "sclerosed"])]), []
    for child, parent in PARENT_CLASS.items():
        has_lost = _have_lost_parts(kept, gone.of_class(child))
        if not (is_due := (is_drawn | has_lost) & kept.is_class(parent)).any():
            continue
        children = np.concatenate([one.inner_points[one.is_class(child)] for one in (rest, kept)])
        for k in np.flatnonzero(is_due):
            one = kept.take(np.array([k]))
            has_part = (one.locate(children) >= 0).any()
            if has_part and (parent != "glomerulus" or pd.notna(objects.loc[k, "sclerosed"])):
                continue
            seen = complete(one)
            if (
                (called := seen.of_class(parent))
                and "sclerosed" in called.objects
                and pd.isna(objects.loc[k, "sclerosed"])
            ):
                objects.loc[k, "sclerosed"] = called.objects["sclerosed"].iloc[0]
            own = seen.of_class(child)
            if not has_part and own and (has_lost[k] or not len(_counterparts(gone, own))):
                parts.append(own.without(own.without(one)).assign(label=0, reviewed=0.0))
    is_called = "sclerosed" in kept.objects or objects["sclerosed"].notna().any()
    return Structures.concat([replace(kept, objects=objects) if is_called else kept, *parts])


def _as_found(kept: Structures, found: Structures) -> Structures:
    """A corrected region stands beside the found ones of its class, which one that a user drew would replace."""
    if not (regions := split_regions(kept)[1]):
        return kept
    names = [name for name in regions.classes if is_found(found)[found.is_class(name)].any()]
    return kept.assign(**{FOUND: np.where(kept.is_class(*names), 1.0, np.nan)})


def _with_all_tags(joined: Structures) -> Structures:
    """Where one object has a tag, the others of its class count as being without it."""
    tags, classes = joined.objects.filter(regex=f"^{TAG}"), joined.objects["class"]
    return joined.assign(
        **{name: own.mask(own.isna() & classes.isin(classes[own.notna()]), 0.0) for name, own in tags.items()}
    )


def _with_all_calls(joined: Structures, found: Structures) -> Structures:
    """Where others are called, a glomerulus that the user saw and left uncalled isn't sclerosed, and so counts."""
    if "sclerosed" not in joined.objects or (calls := joined.objects["sclerosed"]).isna().all():
        return joined
    are_all_users = "sclerosed" not in found.objects or found.objects["sclerosed"].isna().all()
    is_seen = joined.is_class("glomerulus") & (are_all_users | (joined.objects["reviewed"] == 1))
    return joined.assign(sclerosed=calls.mask(is_seen & calls.isna(), 0.0))


def _unique_labels(objects: pd.DataFrame, found: Structures) -> np.ndarray:
    """Each object's own label, or a new one where that is taken or is 0."""
    needs_one = objects.duplicated(["class", "label"]) | (objects["label"] < 1)
    greatest = pd.concat([objects, found.objects]).groupby("class")["label"].max()
    fresh = objects["class"].map(greatest).to_numpy(np.int64) + needs_one.groupby(objects["class"]).cumsum()
    return np.where(needs_one, fresh, objects["label"]).astype(np.int64)
