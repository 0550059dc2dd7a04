"""Measuring how well two sets of outlines agree."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nephrolens._utils.progress import notify
from nephrolens._utils.words import FEW, listed
from nephrolens.analysis import agreement
from nephrolens.core.classes import EXCLUDE, TRAINING_REGION, ZONES, ClassMapLike
from nephrolens.core.errors import InputError
from nephrolens.core.regions import excluded, split_regions
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.io import outlines, tables
from nephrolens.io.atomic import check_not_input
from nephrolens.io.outlines import StructuresLike, natural_shape, read_structures
from nephrolens.io.outputs import output_folder, replacing
from nephrolens.io.settings import SettingsLike, files_named, settings_among
from nephrolens.io.slides import ImageLike, open_slide, slide_name
from nephrolens.pipeline.masks import united
from nephrolens.settings import Importing

SCORES = "scores.csv"


def overlaps_of(
    found: Any, truth: Any, image: ImageLike | None, how: Importing
) -> dict[str, dict[str, agreement.Overlap]]:
    """For each class that both sides have, the overlap on each image."""
    by_image: dict[str, dict[str, agreement.Overlap]] = {}
    nothing: dict[str, agreement.Overlap] = {}
    zones: dict[str, dict[str, agreement.Overlap]] = {}
    our_classes: list[str] = []
    their_classes: list[str] = []
    for name, pair in _pairs(found, truth).items():
        ours, theirs, pixels = _read(name, pair, image, how)
        zones[name] = _by_class(ours.of_class(*ZONES), theirs.of_class(*ZONES), pixels)
        ours, theirs = (one.take(~one.is_class(*ZONES)) for one in (ours, theirs))  # no unnamed label is a zone
        our_classes = list(dict.fromkeys(our_classes + ours.classes))
        their_classes = list(dict.fromkeys(their_classes + theirs.classes))
        if shared := _shared_class(ours.classes, theirs.classes):
            ours, theirs = (one.assign(**{"class": shared}) for one in (ours, theirs))
        nothing[name] = replace(agreement.overlap(ours.of_class(), theirs.of_class()), pixels=pixels)
        by_image[name] = _by_class(ours, theirs, pixels)
    if shared := _shared_class(our_classes, their_classes):  # also on the images where one side has nothing
        by_image = {name: {shared: one} for name, own in by_image.items() for one in own.values()}
    elif our_classes and their_classes and not set(our_classes) & set(their_classes):
        raise InputError(
            f"The found outlines have {', '.join(our_classes)} and the true ones {', '.join(their_classes)}: "
            "name them alike with --class-map or --class-name."
        )
    by_image = {name: by_image.get(name, {}) | own for name, own in zones.items()}
    kinds = dict.fromkeys(kind for own in by_image.values() for kind in own)
    overlaps = {kind: {name: by_image[name].get(kind, nothing[name]) for name in nothing} for kind in kinds}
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


def _by_class(ours: Structures, theirs: Structures, pixels: float) -> dict[str, agreement.Overlap]:
    return {
        kind: replace(agreement.overlap(ours.of_class(kind), theirs.of_class(kind)), pixels=pixels)
        for kind in dict.fromkeys(theirs.classes + ours.classes)
    }


def _read(
    name: str, pair: tuple[Any, Any], image: ImageLike | None, how: Importing
) -> tuple[Structures, Structures, float]:
    """The found and the true objects and zones where the truth is complete, and the pixels left, if known."""
    scale = how.outline_scale  # it is the truth's
    shape, is_known = natural_shape(pair, scale) if image is None else (open_slide(image).shape, True)
    if image is None and is_known and scale and not natural_shape(pair[:1], None)[1]:
        shape = round(shape[0] * scale), round(shape[1] * scale)
    blank, pixels = Slide.blank(shape, name), Box.of(shape).area if is_known else np.nan
    found = split_regions(read_structures(pair[0], blank, replace(how, outline_scale=None)))
    truth = split_regions(read_structures(pair[1], blank, how))
    ours, theirs = (
        Structures.concat([objects, regions.of_class(*ZONES)]) if regions else objects
        for objects, regions in (found, truth)
    )
    unscored = [excluded(truth[1])]
    if truth[1] and (complete := truth[1].of_class(TRAINING_REGION)):
        unscored.append(complete.outside(EXCLUDE))
    if any(unscored):
        left_out = Structures.concat([*filter(None, unscored)])
        ours, theirs = (one.without(left_out, least_share=0.5 * ~one.is_class(*ZONES)) for one in (ours, theirs))
        pixels -= united(left_out).areas.sum()
    return ours, theirs, pixels


def _shared_class(ours: list[str], theirs: list[str]) -> str | None:
    """Labels without a class are taken to be of the one class that the other side has."""
    is_shared = len(ours) == len(theirs) == 1 and any(map(outlines.is_unnamed, ours + theirs))
    return min(ours + theirs, key=outlines.is_unnamed) if is_shared else None


def _files_in(folder: Path) -> dict[str, Path]:
    files: dict[str, Path] = {}
    for path in sorted(one for one in folder.iterdir() if one.suffix.lower() in outlines.READABLE):
        if (other := files.setdefault(slide_name(path), path)) != path:
            raise InputError(
                f"{folder} has both {other.name} and {path.name}: keep only the outlines to compare in it."
            )
    return files


def _pairs(found: Any, truth: Any) -> dict[str, tuple[Any, Any]]:
    if not all(isinstance(one, str | Path) and Path(one).is_dir() for one in (found, truth)):
        return {slide_name(Path(truth)) if isinstance(truth, str | Path) else "image": (found, truth)}
    ours, theirs = _files_in(Path(found)), _files_in(Path(truth))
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
