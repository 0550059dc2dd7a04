"""Parts of sentences."""

from collections.abc import Sequence

FEW = 5  # names, in a message


def listed(names: Sequence[str], most: int = 20) -> str:
    """`a, b and c`, or `a, b and 7 more`."""
    names = [*names[:most], *[f"{len(names) - most:,} more"] * (len(names) > most)]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def number_of(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * bool(count != 1)}"
