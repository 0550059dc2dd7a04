"""What a stain declares. Densities are natural logarithms, except thresholds, which users know in base 10."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

type Vector = tuple[float, float, float]

HEMATOXYLIN = (0.6443, 0.7167, 0.2669)
ROLES = POSITIVE, DEEP, PALE, BLANK = range(4)


class Color(NamedTuple):
    """Its `role` on a calibrated slide; and, for sorting by centres, its kind of pixel and its centre in RGB."""

    role: int
    typical: Literal["first", "second", "deep first", "deep second", "pale", "darkest", "blank"]
    centre: Vector


class Hues(NamedTuple):
    """Arrays that describe the stained pixels of a slide.

    Attributes
    ----------
    warmth
        Blue density less red, over `depth`: -0.4 for aniline blue, -0.2 for haematoxylin, 0.3 for DAB and for red
        dyes, and 0.6 for picric acid.
    pinkness
        How much more green is absorbed than by any mix of haematoxylin and DAB: 0.2 for red dyes, 0.4 for eosin.
    depth
        The sum of the three densities.
    """

    warmth: Any
    pinkness: Any
    depth: Any

    @property
    def yellow(self) -> float:
        return ((self.warmth > 0.36) & (self.pinkness < 0.08)).mean()

    @property
    def red(self) -> float:
        return ((self.warmth > 0.15) & (self.pinkness > 0.08)).mean()

    @property
    def pale_blue(self) -> float:
        """The share that is a counterstain of haematoxylin alone."""
        return ((self.warmth < 0) & (self.warmth > -0.3) & (self.pinkness < 0.04) & (self.depth < 0.9)).mean()


@dataclass(frozen=True)
class Marker:
    """The second dye, which makes a pixel positive.

    Attributes
    ----------
    shows
        What is positive, in words.
    reference
        What tells its strength: the `membranes` between tubules, `collagen` however much there is, or `none`.
    usual
        The amount of it in that reference, at a strength of 1.
    threshold
        The optical density, at a strength of 1, from which a pixel is positive.
    least_share
        Of the first dye's amount. Any less is that dye's own tinge.
    marks_cells
        Whether cells are positive or negative, too.
    """

    shows: str
    reference: Literal["membranes", "collagen", "none"]
    usual: float
    threshold: float
    least_share: float = 0.0
    marks_cells: bool = False


@dataclass(frozen=True)
class Stain:
    """The optical densities of its two dyes, and its four colours. Their names go into the table's columns.

    Attributes
    ----------
    nuclear
        Weights that give the amount of nuclear dye: two for the dyes, or three for red, green and blue density.
    ranges
        The degrees by which a slide's own dyes may differ from `dyes`.
    usual_depth
        The sum of the three densities in ordinary tissue.
    third_dye
        A nuclear dye that can be unmixed from the two.
    sign
        How surely, from 0 to 1, some hues are those of this stain. Where none is sure, a network decides.
    has_plain_nuclei
        Whether colour alone tells nuclei from the matrix or the marker.
    shows_tubules
        Whether the shipped network can outline tubules in it.
    place
        Lists show the stains by this, and then by name.
    """

    name: str
    title: str
    dyes: dict[str, Vector]
    colors: dict[str, Color]
    marker: Marker
    nuclear: tuple[float, ...] = (1, -0.35)  # membranes take up some hematoxylin, but far more of the other dye
    ranges: tuple[float, float] = (16, 16)
    usual_depth: float = 1.0
    third_dye: Vector | None = None
    sign: Callable[[Hues], float] | None = None
    has_plain_nuclei: bool = True
    shows_tubules: bool = True
    place: int = 100

    @property
    def shows_fibrosis(self) -> bool:
        return self.marker.reference == "collagen"

    @property
    def is_quantified(self) -> bool:
        """Whether slides are stained with it for the sake of their positive share."""
        return self.marker.reference != "membranes"
