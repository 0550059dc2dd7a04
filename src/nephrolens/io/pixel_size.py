"""The one rule by which any file's word on its pixel size is believed."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress

from nephrolens._utils.progress import notify
from nephrolens.core.slide import Spacing

FINEST, COARSEST = 0.05, 50  # µm; a 100x oil objective resolves 0.2
FINEST_PRINT = 10  # µm, or 2,540 dpi
MAX_OBLONG = 4
UM_PER_INCH = 25400

_METRE = r"(m|met(er|re)s?)"
_UNITS = {
    rf"(u|µ|μ|âµ|\\u00b5|\\u03bc|mu|micro|mikro){_METRE}|mi[ck]rons?|µ|μ": 1.0,
    rf"(n|nano){_METRE}": 1e-3,
    rf"(m|milli){_METRE}": 1e3,
    rf"(c|centi){_METRE}": 1e4,
    _METRE: 1e6,
    r"in|inch(es)?": UM_PER_INCH,
    r"å|\\u00c5|angstroms?": 1e-4,
}


def micrometres_in(unit: object) -> float | None:
    """The length of a unit in any of its spellings. `pixel` and the like have none."""
    spelling = re.sub(r"[\s.-]", "", str(unit)).lower()
    return next((size for pattern, size in _UNITS.items() if re.fullmatch(pattern, spelling)), None)


def stated(height: object, width: object, unit: object = "µm", height_unit: object = None) -> Iterator[Spacing]:
    """A pixel size in µm, if these are lengths. A file that gives only the width has square pixels."""
    if height is None:
        height, height_unit = width, unit
    with suppress(ValueError):
        rows, cols = (
            float(str(size).replace(",", ".")) * (micrometres_in(own) or 0)
            for size, own in ((height, height_unit or unit), (width, unit))
        )
        if 0 < rows < math.inf and 0 < cols < math.inf:
            yield rows, cols


def from_resolution(across: float, down: float, unit: object, down_unit: object = None) -> Iterator[Spacing]:
    """The same, from pixels per unit."""
    width, height = micrometres_in(unit), micrometres_in(down_unit or unit)
    if width and height and across > 0 and down > 0:
        yield from stated(height / down, width / across)


def from_bio_formats(statements: Iterable[Spacing], name: str) -> Iterator[Spacing]:
    """The statements of a file that Bio-Formats wrote. It turns one pixel per no unit into 1 µm."""
    for spacing in statements:
        if spacing == (1, 1):
            notify(f"{name} states exactly 1 µm per pixel, which Bio-Formats writes for no size, so it is not used.")
            return
        yield spacing


def _is_for_display(size: float) -> bool:
    """Screens and printers have a round number of dots per inch, which converters carry into every format."""
    dpi = UM_PER_INCH / size
    return size > COARSEST or (size > FINEST_PRINT and abs(dpi - 20 * round(dpi / 20)) < 0.1)


def believed(statements: Iterable[Spacing], name: str) -> Spacing | None:
    """The first of a file's statements that a light microscope could have made. A magnification is none."""
    doubted = None
    for spacing in statements:
        if _is_for_display(max(spacing)):
            continue
        if min(spacing) >= FINEST and max(spacing) <= MAX_OBLONG * min(spacing):
            return spacing
        doubted = doubted or spacing
    if doubted:
        size = " by ".join(dict.fromkeys(f"{side:.4g}" for side in doubted))
        notify(f"{name} states pixels of {size} µm, which no light microscope has, so that size is not used.")
    return None
