"""Where tubules or nuclei weren't sought. It is no object, so files hold it where other programs pass over it."""

import numpy as np
import shapely

from nephrolens.core.classes import UNSEARCHED
from nephrolens.core.structures import Structures


def unsearched(structures: Structures) -> Structures | None:
    return (structures.unmapped and structures.unmapped.of_class(UNSEARCHED)) or None


def unsearched_text(structures: Structures) -> str:
    """As well-known text, in rows and columns. It is empty if all was searched."""
    aside = unsearched(structures)
    return shapely.to_wkt(shapely.geometrycollections(aside.outlines())) if aside else ""


def outlines_in(text: str | None) -> np.ndarray:
    return shapely.get_parts(shapely.from_wkt(text or None))
