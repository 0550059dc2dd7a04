"""What a search for tissue patterns keeps on disk, and how its slides' patches are described."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from safetensors.numpy import load, save

from nephrolens.analysis.patterns import Patterns
from nephrolens.cohort.sheet import Entry
from nephrolens.cohort.study import Study
from nephrolens.core.errors import reading
from nephrolens.core.regions import excluded
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.features import patches, resnet
from nephrolens.features.resnet import PATCH
from nephrolens.io.atomic import read_json, write_bytes, write_json
from nephrolens.io.identity import digest
from nephrolens.io.outlines import read_structures
from nephrolens.io.tables import read_table
from nephrolens.pipeline.calibration import tissue_pixels
from nephrolens.pipeline.inputs import identity, release_identity
from nephrolens.pipeline.store import Stage, Store
from nephrolens.plots.gallery import picture
from nephrolens.stains.model import StainModel
from nephrolens.stains.reinhard import color_statistics, normalised

PATTERNS_FORMAT = 1
MODEL, PATCHES = "patterns.json", "patches.csv"
TYPICAL_PATCHES = 8
DESCRIBED = Stage("patches", files=("patches.safetensors",))


class NoPatch(Exception):
    """A slide has no patch that is mostly tissue."""


@dataclass(frozen=True)
class Recipe:
    """How a patch becomes numbers: its pixel size, the colours that slides are brought to, and the description."""

    embedding: str
    mpp: float
    reference_colors: list[list[float]]
    stain: str | None


@dataclass(frozen=True, eq=False)
class PatternModel:
    """`slides` holds the file and pixel size of each slide of the folder's own `patches.csv`."""

    recipe: Recipe
    patterns: Patterns
    names: list[str]
    slides: dict[str, tuple[str, float | None]]

    def save(self, folder: Path) -> None:
        found = {
            name: value.tolist() if isinstance(value, np.ndarray) else value
            for name, value in vars(self.patterns).items()
        }
        write_json(
            folder / MODEL,
            {"format": PATTERNS_FORMAT, "names": self.names, **asdict(self.recipe), "slides": self.slides, **found},
        )

    @classmethod
    def open(cls, path: Path) -> Self:
        content = read_json(path := path / MODEL if path.is_dir() else path, "saved patterns", PATTERNS_FORMAT)
        with reading(path, "saved patterns"):
            arrays = [np.array(content[name], np.float32) for name in ("centres", "scale", "places")]
            if len(content["names"]) != len(arrays[0]):
                raise ValueError("it needs one name for each pattern")
            patterns = Patterns(
                arrays[0], arrays[1], arrays[2], {int(k): value for k, value in content["silhouettes"].items()}
            )
            recipe = Recipe(*(content[name] for name in ("embedding", "mpp", "reference_colors", "stain")))
            return cls(recipe, patterns, content["names"], content["slides"])


def read_patches(folder: Path) -> pd.DataFrame:
    return read_table(folder / PATCHES, ["slide", "pattern"])


def _ground(study: Study, entry: Entry, slide: Slide) -> tuple[list[Structures], Structures | None]:
    """The areas that a patch's centre must lie in, and what it must not touch."""
    pipeline, outlines = study.pipeline(entry), study.folder(entry).outlines() if entry.folder else None
    if (
        outlines is None and "structures" in entry.files
    ):  # only for the regions among them, so a class map needs no names
        how = replace(study.settings.importing, instances=True)
        outlines = read_structures(entry.files["structures"], slide, how, pipeline.inputs.sections)
    corrections = study.folder(entry).corrections(slide.shape).without_nuclei()
    regions = pipeline.split(corrections.applied_to(outlines or Structures.empty(slide.shape)))[1]
    return pipeline.areas(regions), excluded(regions)


def _are_allowed(areas: list[Structures], left_out: Structures | None, side: int, centres: np.ndarray) -> np.ndarray:
    boxes = (Box.around(centre, side) for centre in centres)
    is_clear = [not (left_out and len(left_out.query(box)) and left_out.cover(box).any()) for box in boxes]
    return np.logical_and.reduce([np.array(is_clear, bool), *(area.locate(centres) >= 0 for area in areas)])


def described(
    study: Study,
    entry: Entry,
    recipe: Recipe,
    cache: Path,
    embed: Callable[[np.ndarray], np.ndarray] | None,
    weights: Path | None,
) -> tuple[pd.DataFrame, np.ndarray]:
    """A slide's patches and their descriptions, from the cache where nothing has changed."""
    slide = study.slide(entry)
    slide.require_color("finding patterns")
    areas, left_out = _ground(study, entry, slide)
    key = digest(release_identity(), identity([recipe, entry.files["slide"], slide.spacing, areas, left_out, weights]))

    def make(folder: Path) -> dict[str, Any]:
        working = slide.resampled(recipe.mpp)
        side = round(PATCH * working.mpp / slide.mpp)
        found = patches.tissue_patches(slide, working, partial(_are_allowed, areas, left_out, side))
        if found.empty:
            raise NoPatch
        working = normalised(working, color_statistics(tissue_pixels(slide)), np.array(recipe.reference_colors))
        values = (
            patches.by_network(working, found, embed)
            if embed
            else patches.by_features(working, found, StainModel.preset(str(recipe.stain)))
        )
        write_bytes(
            folder / DESCRIBED.files[0],
            save({"patches": np.ascontiguousarray(found), "descriptions": np.ascontiguousarray(values)}),
        )
        return {}

    Store(cache / key).kept(DESCRIBED, key, make, slide.name)
    stored = load((cache / key / DESCRIBED.files[0]).read_bytes())
    found = pd.DataFrame(stored["patches"], columns=["core", "row", "col"])
    x, y = (
        (found[name] + 0.5) * PATCH * size
        for name, size in zip(("col", "row"), slide.resampled(recipe.mpp).spacing[::-1], strict=True)
    )
    about = {"slide": entry.name, "subject": str(entry.about.get("subject") or entry.name)}
    return pd.DataFrame(about | dict(found) | {"x_um": x, "y_um": y}), stored["descriptions"]


def embedder(
    recipe: Recipe, weights: str | Path | None
) -> tuple[Callable[[np.ndarray], np.ndarray] | None, Path | None]:
    if recipe.embedding != "resnet":
        return None, None
    return resnet.embedder(path := resnet.weights_file(weights)), path


def pattern_map(own: pd.DataFrame, slide: Slide, mpp: float) -> tuple[np.ndarray, np.ndarray]:
    """The pattern of each patch of one slide, 0 where there is none, and the slide's pixels that a patch spans."""
    working = slide.resampled(mpp)
    numbers = np.zeros(-(-np.array(working.shape) // PATCH), np.uint8)
    numbers[own["row"], own["col"]] = own["pattern"]
    return numbers, PATCH * working.step_from(slide)


def typical_patches(
    table: pd.DataFrame, model: PatternModel, slide_of: Callable[[str], Slide], size: int
) -> dict[int, list[np.ndarray]]:
    """For each pattern the patches nearest its centre, taken from each slide in turn."""
    turn = table.groupby(["pattern", "slide"])["distance"].rank(method="first")
    chosen = table.assign(turn=turn).sort_values(["turn", "distance"]).groupby("pattern").head(TYPICAL_PATCHES)
    pictures: dict[int, list[np.ndarray]] = {number: [] for number in sorted(chosen["pattern"].unique())}
    for name, own in chosen.groupby("slide"):
        slide = slide_of(str(name))
        step = slide.resampled(model.recipe.mpp).step_from(slide)
        for number, row, col in own[["pattern", "row", "col"]].to_numpy().tolist():
            pictures[number].append(picture(slide, patches.box_of(row, col).scaled(step), size))
    return pictures
