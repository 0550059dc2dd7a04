"""Which families each feature set holds, and the catalogue of all their columns."""

from collections.abc import Iterable
from functools import cache

from nephrolens.features import color, morphology, nuclear_morphometry, nuclei, radiomics, shape
from nephrolens.features.family import Family, Feature, Protocol
from nephrolens.options import STAINS
from nephrolens.stains import StainModel

SETS: dict[str, tuple[Family, ...]] = {
    "radiomics": (radiomics.FAMILY, shape.FAMILY),
    "morphology": (morphology.FAMILY,),
    "color": (color.FAMILY,),
    "nuclei": (nuclei.FAMILY,),
    "nuclear_morphometry": (nuclear_morphometry.FAMILY,),
}
FAMILIES = tuple(dict.fromkeys(family for families in SETS.values() for family in families))
SETS["pathomics"] = SETS["radiomics"] + SETS["morphology"] + SETS["color"] + SETS["nuclei"]


def families_of(sets: Iterable[str]) -> list[Family]:
    """The families of some sets, each once, in the order of the table's columns."""
    chosen = {family for name in sets for family in SETS[name]}
    return [family for family in FAMILIES if family in chosen]


@cache
def catalogue() -> dict[str, tuple[Family, Feature]]:
    """Every column that a family can declare, under any stain."""
    protocols = [Protocol(StainModel.preset(stain)) for stain in STAINS]
    return {
        feature.name: (family, feature)
        for family in FAMILIES
        for protocol in protocols + [Protocol()] * (family.reads != "color")
        for feature in family.declare(protocol)
    }


def titled(name: str) -> str:
    """A column's name with its unit, for an axis or a colour bar."""
    unit = catalogue()[name][1].unit if name in catalogue() else ""
    return f"{name} ({unit})" if unit else name
