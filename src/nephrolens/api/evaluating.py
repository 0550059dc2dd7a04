"""Measuring how well two sets of outlines agree."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nephrolens._utils.progress import notify
from nephrolens._utils.words import FEW, listed
from nephrolens.analysis import agreement
from nephrolens.core.classes import ClassMapLike
from nephrolens.core.errors import InputError
from nephrolens.core.regions import split_regions
from nephrolens.core.slide import Slide
from nephrolens.io import outlines, tables
from nephrolens.io.atomic import check_not_input
from nephrolens.io.outlines import StructuresLike, natural_shape, read_structures
from nephrolens.io.outputs import output_folder, replacing
from nephrolens.io.settings import SettingsLike, files_named, settings_among
from nephrolens.io.slides import ImageLike, open_slide, slide_name
from nephrolens.settings import Importing

SCORES = "scores.csv"


def overlaps_of(
    found: Any, truth: Any, image: ImageLike | None, how: Importing
) -> dict[str, dict[str, agreement.Overlap]]:
    """For each class that both sides have, the overlap on each image."""
    overlaps: dict[str, dict[str, agreement.Overlap]] = {}
    for name, pair in _pairs(found, truth).items():
        shape, is_known = (
            (open_slide(image).shape, True) if image is not None else natural_shape(pair, how.outline_scale)
        )
        blank = Slide.blank(shape, name)
        readings = zip(pair, (replace(how, outline_scale=None), how), strict=True)  # the scale is the truth's
        ours, theirs = (split_regions(read_structures(one, blank, how))[0] for one, how in readings)
        # Labels without a class are taken to be of the one class that the other side has.
        if len(ours.classes) == len(theirs.classes) == 1 and any(
            map(outlines.is_unnamed, ours.classes + theirs.classes)
        ):
            shared = min(ours.classes + theirs.classes, key=outlines.is_unnamed)
            ours, theirs = (one.assign(**{"class": shared}) for one in (ours, theirs))
        if ours and theirs and not set(ours.classes) & set(theirs.classes):
            raise InputError(
                f"The found outlines have {', '.join(ours.classes)} and the true ones {', '.join(theirs.classes)}: "
                "name them alike with --class-map or --class-name."
            )
        for kind in dict.fromkeys(theirs.classes + ours.classes):
            overlap = agreement.overlap(ours.of_class(kind), theirs.of_class(kind))
            overlaps.setdefault(kind, {})[name] = overlap if is_known else replace(overlap, pixels=np.nan)
    if not overlaps:
        raise InputError("Both sets of outlines are empty, so there is nothing to compare.")
    on_both = {
        kind: own
        for kind, own in overlaps.items()
        if all(sum(getattr(one, side) for one in own.values()) for side in ("found", "true"))
    }
    if on_both and (lone := [kind for kind in overlaps if kind not in on_both]):
        notify(f"Only one side has {', '.join(lone)}, which is not scored.")
    return on_both or overlaps


def _pairs(found: Any, truth: Any) -> dict[str, tuple[Any, Any]]:
    if not all(isinstance(one, str | Path) and Path(one).is_dir() for one in (found, truth)):
        return {slide_name(Path(truth)) if isinstance(truth, str | Path) else "image": (found, truth)}
    ours, theirs = (
        {slide_name(path): path for path in sorted(Path(one).iterdir()) if path.suffix.lower() in outlines.READABLE}
        for one in (found, truth)
    )
    if lone := sorted(ours.keys() ^ theirs.keys()):
        raise InputError(f"Only one of the two folders has {listed(lone, FEW)}: give both the same file names.")
    return {name: (ours[name], theirs[name]) for name in theirs}


def evaluate(
    found: StructuresLike,
    truth: StructuresLike,
    *,
    image: ImageLike | None = None,
    out: str | Path | None = None,
    stain: str | None = None,
    class_map: ClassMapLike | None = None,
    class_name: str | None = None,
    instances: bool | None = None,
    outline_scale: float | None = None,
    settings: SettingsLike = None,
) -> pd.DataFrame:
    """Score found outlines against true ones, with a row for each class.

    Both may be folders of files with the same names, which adds the agreement of counts. Specificity needs the size
    of the `image`, unless one side is a label image. `out` is a folder for the scores and the Bland-Altman plots.
    """
    chosen = settings_among(locals())
    inputs, path = files_named(locals(), chosen), None if out is None else Path(out)
    is_file = path is not None and path.suffix.lower() in tables.WRITABLE
    if path:
        folder, stem = (path.parent, path.stem) if is_file else (path, "bland_altman")
        check_not_input(path, *inputs) if is_file else None
        output_folder(folder, [*[SCORES] * (not is_file), f"{stem}.svg", f"{stem}.png"], *inputs)
    overlaps = overlaps_of(found, truth, image, chosen.importing)
    scores = agreement.score_table(overlaps)
    if path:
        from nephrolens.plots.agreement import bland_altman
        from nephrolens.plots.figure import save_figure

        with replacing(folder) as scratch:
            save_figure(bland_altman(overlaps), scratch / stem)
            tables.write_table(path if is_file else scratch / SCORES, scores)
    return scores
