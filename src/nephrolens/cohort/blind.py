"""Drawing by lot the pictures that are scored blind, and showing them so that nothing tells their slide."""

import secrets
from collections.abc import Callable
from dataclasses import asdict, replace

import cv2
import numpy as np
import pandas as pd
from filelock import FileLock

from nephrolens._utils.progress import notify, report, silently
from nephrolens.cohort.ratings import GLOMERULI, SAMPLES, Item, Ratings, are_filled, by_picture
from nephrolens.cohort.running import LOCK, corrected_since_run
from nephrolens.cohort.study import Study
from nephrolens.cohort.work import Work
from nephrolens.core.classes import CORTEX, MEDULLA
from nephrolens.core.errors import InputError
from nephrolens.core.regions import excluded
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures, within
from nephrolens.core.tiling import Box
from nephrolens.io.identity import content_of, digest
from nephrolens.pipeline.masks import box_of, clipped
from nephrolens.plots.gallery import picture
from nephrolens.segmentation.tissue import find_tissue

FIELD_UM = 400
MARGIN, MOST_PIXELS = 1.35, 1400
MARK = (0, 160, 70)

type Picked = list[tuple[Box, np.ndarray]]


def _glomeruli(work: Work, count: int, rng: np.random.Generator) -> Picked:
    """Whole ones, that the study measures."""
    glomeruli = work.structures.of_class("glomerulus")
    if left_out := excluded(work.regions):
        glomeruli = glomeruli.without(left_out, mark=True)
    is_whole = (glomeruli.areas > 0) & ~glomeruli.touches_border
    for area in work.pipeline().areas(work.regions):
        is_whole &= within(glomeruli, area)
    points = glomeruli.inner_points
    return [(box_of(glomeruli, k), points[k]) for k in rng.permutation(np.flatnonzero(is_whole))[:count]]


def _cortex(work: Work) -> Structures:
    regions, ground = work.regions or Structures.empty(work.slide.shape), find_tissue(work.slide)
    for area in filter(None, [regions.of_class(CORTEX), *work.pipeline().areas(work.regions)]):
        ground = clipped(ground, area)
    for left_out in filter(None, [excluded(regions), regions.of_class(MEDULLA)]):
        ground = ground.without(left_out)
    return ground


def _fields(work: Work, count: int, rng: np.random.Generator) -> Picked:
    """Squares of a grid that starts at random, so that none overlap and every place has its chance."""
    cortex, step = _cortex(work), max(round(FIELD_UM / work.slide.mpp / SAMPLES), 1)
    side, bounds = SAMPLES * step, cortex.bounds()
    counts = np.maximum(np.array(bounds.shape) // side, 1)
    spare = np.array(bounds.shape) - counts * side
    corner = (bounds[:2] + np.where(spare > 0, rng.uniform(size=2) * spare, spare / 2)) // step
    coarse = Box(*corner.astype(int).tolist(), *(corner + counts * SAMPLES).astype(int).tolist())
    inside = cortex.render(coarse, np.ones(len(cortex)), step, np.uint8)
    shares = inside.reshape(counts[0], SAMPLES, counts[1], SAMPLES).mean(axis=(1, 3))
    corners = (rng.permutation(np.argwhere(are_filled(shares)))[:count] * SAMPLES + coarse[:2]) * step
    return [(Box(*own.tolist(), *(own + side).tolist()), own + side / 2) for own in corners]


def with_present_regions(ratings: Ratings, work_on: Callable[[str], Work], study: Study | None) -> Ratings:
    """A slide's folder has the regions that it was last measured with, which may have been corrected since."""
    slides = dict(ratings.slides)
    for name in corrected_since_run(study) & slides.keys() if study else slides:
        with silently():
            work = work_on(name)
        slides[name] = replace(slides[name], regions=work.regions or Structures.empty(work.slide.shape))
    return replace(ratings, slides=slides)


def draw_lots(ratings: Ratings, work_on: Callable[[str], Work], per_slide: int) -> None:
    """Pick the pictures of any slide that has none, or of all until someone scores. Every rater gets the same."""
    ratings.folder.mkdir(parents=True, exist_ok=True)
    with FileLock(ratings.folder / LOCK):  # two raters may begin at once
        _draw_lots(ratings, work_on, per_slide)


def _draw_lots(ratings: Ratings, work_on: Callable[[str], Work], per_slide: int) -> None:
    plan, kind = ratings.plan(), ratings.kind
    rng = np.random.default_rng(seed := plan.get("seed", secrets.randbits(48)))
    if not ratings.raters():  # nothing rests on the lots yet, and unless a slide has changed they fall as before
        plan = {"items": []}
    per_slide, items = plan.get("per_slide", per_slide), plan["items"]
    drawn = {ratings.slide_of(*key) for key in {(row["folder"], row["content"], row["section"]) for row in items}}
    due, sides, sizes, lacks_cortex = [name for name in ratings.slides if name not in drawn], [], [], 0
    for done, name in enumerate(due):
        report("Drawing lots", done, len(due))
        with silently():
            work, own = work_on(name), ratings.slides[name]
            picked = (_glomeruli if kind is GLOMERULI else _fields)(work, per_slide, rng)
        lacks_cortex += not (work.regions and CORTEX in work.regions.classes)
        content = content_of(work.entry.files["slide"]) if work.entry else None
        for box, point in picked:
            where = own.folder.path.name, content, own.section, box, point.tolist()
            items.append(asdict(Item(digest(seed, where)[:16], *where)))
            sides.append(max(box.shape) * work.slide.mpp)
            sizes.append(work.slide.mpp)
    if not items:
        raise InputError(
            "There are no whole glomeruli to score: find or import them first."
            if kind is GLOMERULI
            else f"No slide has cortex for a field of {FIELD_UM} µm: check the pixel size, or draw the cortex."
        )
    if sides:
        side = MARGIN * float(np.percentile(sides, 95)) if kind is GLOMERULI else FIELD_UM
        ratings.save_plan(
            items=sorted(items, key=lambda row: digest(row["id"])),
            seed=seed,
            per_slide=per_slide,
            side_um=plan.get("side_um", side),
            mpp=max(plan.get("mpp", 0), *sizes, side / MOST_PIXELS),
        )
    if lacks_cortex and kind is not GLOMERULI:
        notify(f"{lacks_cortex} of the slides have no cortex outlined, so their fields are from all of their tissue.")
    if lacking := len(ratings.slides) - len({name for name, _ in ratings.items().values()}):
        notify(f"There is nothing to score on {lacking} of the {len(ratings.slides)} slides.")


def picture_of(slide: Slide, item: Item, side_um: float, mpp: float, is_marked: bool) -> np.ndarray:
    """All pictures have the coarsest slide's pixel size. Corners mark the glomerulus that is meant."""
    own = Box(*item.box)
    side_um = max(side_um, 1.1 * max(own.shape) * slide.mpp) if is_marked else side_um
    box = Box.around(own.centre - 0.5, round(side_um / slide.mpp))
    rgb = np.ascontiguousarray(picture(slide, box, size := round(side_um / mpp)))
    if is_marked:
        top, left, bottom, right = np.rint(np.multiply(own.moved(-box.top, -box.left), size / box.shape[0])).astype(int)
        reach, thickness = max(size // 25, 2), size // 350 + 1
        for row, down in ((top - thickness, 1), (bottom + thickness, -1)):
            for col, across in ((left - thickness, 1), (right + thickness, -1)):
                corner = np.array([(col + across * reach, row), (col, row), (col, row + down * reach)], np.int32)
                cv2.polylines(rgb, [corner], False, MARK, thickness)
    return rgb


def by_animal(ratings: Ratings, table: pd.DataFrame, animals: dict[str, tuple[str, str]]) -> pd.DataFrame:
    """The index, the pictures behind it, the percentage with each tag, and each rater's own index."""

    def grouped(rows: pd.DataFrame) -> pd.api.typing.DataFrameGroupBy:
        owners = pd.DataFrame([animals[name] for name in rows["slide"]], rows.index, ["group", "subject"])
        return rows.drop(columns="slide").join(owners).groupby(["group", "subject"])

    pictures, index = grouped(by_picture(table)), f"{ratings.kind.stem}_index"
    means = pictures.mean()
    parts = [means["grade"].rename(index), pictures["grade"].count().rename("graded")]
    parts += [
        100 * own.rename(f"percent {str(name).removeprefix('tag_')}") for name, own in means.filter(like="tag_").items()
    ]
    if table["rater"].nunique() > 1:
        parts += [grouped(own)["grade"].mean().rename(f"index by {rater}") for rater, own in table.groupby("rater")]
    everyone = pd.MultiIndex.from_tuples(dict.fromkeys(animals.values()), names=["group", "subject"])
    return pd.concat(parts, axis=1).reindex(everyone).fillna({"graded": 0}).astype({"graded": int}).reset_index()
