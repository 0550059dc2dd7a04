"""Keeping compartments apart, from each other and from what is unmapped."""

from nephrolens.core.classes import COMPARTMENTS, UNSEARCHED
from nephrolens.core.structures import Structures

LEAST_LEFT = 0.5  # of an object's pixels; with less, it is only a rim around another


def compartments_of(structures: Structures) -> Structures:
    """The objects that no other compartment may overlap, with what a file outlined without naming it."""
    blank = structures.unmapped or Structures.empty(structures.shape)
    return Structures.concat([structures.of_class(*COMPARTMENTS), blank.take(~blank.is_class(UNSEARCHED))])


def still_unmapped(old: Structures, found: Structures) -> Structures | None:
    """After another search, what is unsearched is what all searches for tubules have left aside."""
    if "tubule" not in found.classes:
        return old.unmapped
    before, aside = (one.unmapped or Structures.empty(old.shape) for one in (old, found))
    if "tubule" in old.classes:
        aside = aside.without(aside.without(before.of_class(UNSEARCHED)))
    return Structures.concat([before.take(~before.is_class(UNSEARCHED)), aside]) or None


def clear_of(objects: Structures, others: Structures) -> Structures:
    """The objects without the pixels of any of `others`. Those that lose most of theirs are dropped."""
    return objects.without(others.take(others.query(objects.bounds())), least_share=LEAST_LEFT)
