"""The parts of `accuracy.py` that ask how results hold up: zones, turned and saved images, nonsense, and teaching."""

import io
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from common import real_data
from PIL import Image
from scoring import HUMAN, MOUSE, hits, rows_of, show, slide_of, true_compartments, true_glomeruli

import nephrolens
from nephrolens.analysis.agreement import overlap
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.io.slides import open_slide
from nephrolens.segmentation.learned.plausibility import check_kidney
from nephrolens.training.augmenting import density_of
from nephrolens.training.lessons import Outlined

DOZEN = 12


def zones(role, **options):
    """No outline of a cortex exists. The true glomeruli must lie in it, and it must leave out the deep tissue."""
    rows = []
    for row in rows_of(["mouse-sections", "mouse-diseased"], role):
        found = nephrolens.segment(slide_of(row), classes="cortex,medulla", **options)
        cortex = found.of_class("cortex")
        held = np.mean(cortex.locate(true_glomeruli(row).inner_points) >= 0)
        rows.append((row.file, held, cortex.areas.sum() / found.areas.sum()))
    table = pd.DataFrame(rows, columns=["image", "glomeruli_in_cortex", "cortex_share"]).set_index("image")
    print(f"\nZones\n{table.round(3)}")
    return table


def as_jpeg(image, quality):
    Image.fromarray(image).save(saved := io.BytesIO(), "jpeg", quality=quality)
    return np.array(Image.open(saved))


def nuclei_counts(role, **options):
    """The change in each kidney image's count when it is turned or saved."""
    changes = {"turned": np.rot90, "mirrored": np.fliplr, "JPEG 75": lambda image: as_jpeg(image, 75)}
    rows = []
    for row in rows_of(["mouse-compartments", "nuclei-monuseg"], role):
        for mpp in (row.mpp, 0.8) if getattr(row, "kidney", 1) else ():
            image = np.asarray(slide_of(row).resampled(mpp).levels[0])
            views = [image, *(change(image) for change in changes.values())]
            first, *others = (len(nephrolens.nuclei(np.ascontiguousarray(one), mpp=mpp, **options)) for one in views)
            rows.append(("0.8 µm" if mpp == 0.8 else "as scanned", *(abs(np.array(others) / first - 1))))
    table = pd.DataFrame(rows, columns=["size", *changes]).groupby("size").agg(["mean", "max"])
    print(f"\nChange in the count of nuclei\n{table.round(3)}")
    return table


def is_refused(slide):
    try:
        check_kidney(slide, None)
    except nephrolens.InputError:
        return True
    return False


def nonsense(role, every=1):
    """The share refused of kidney at its true pixel size and at tenfold wrong ones, and of other organs."""
    rows = []
    for row in rows_of(HUMAN + MOUSE, role)[::every]:
        slide = slide_of(row)
        for error in (1, 10, 0.1):
            is_too_coarse = row.mpp * error > 10
            rows.append(
                (f"kidney x{error}", row.source, is_too_coarse or is_refused(slide.with_pixel_size(row.mpp * error)))
            )
    rows += [
        ("other organs", row.source, is_refused(slide_of(row)))
        for row in rows_of(["nuclei-monuseg"], role)
        if not row.kidney
    ]
    skin = open_slide(real_data.DATA / "formats" / "slides" / "CMU-1-Small-Region.svs")
    table = pd.DataFrame([*rows, ("other organs", "skin", is_refused(skin))], columns=["kind", "source", "refused"])
    print(f"\nRefused\n{table.groupby(['kind', 'source']).refused.agg(['sum', 'size'])}")
    return table.groupby("kind").refused.mean()


def with_reversed(title, image, mpp, truth):
    """A case, and it in reversed contrast, which stands for a stain on which the shipped model fails."""
    density = density_of(image).mean(axis=2, keepdims=True)
    other = (255 * np.exp(-(1.2 - density).clip(0) * [0.4, 0.8, 1.1])).astype(np.uint8)
    yield title, Slide.from_arrays([image], mpp, title), truth
    yield f"{title}, reversed", Slide.from_arrays([other], mpp, title), truth


def teaching_cases(role):
    role = "test" if role == "test" else "train"  # no validation image has enough glomeruli
    sets = [rows_of([source], role) for source in ("mouse-diseased", "mouse-sections", "glomeruli-widefield")]
    rows = [max(own, key=lambda row: len(true_glomeruli(row))) for own in sets if own]
    for row in rows:
        if len(truth := true_glomeruli(row)) > 2 * DOZEN:
            yield from with_reversed(row.file, real_data.image(row), row.mpp, truth)


def crowded_cases(role):
    """The tubules of the mouse patches, laid side by side, and the nuclei of a kidney tile."""
    if rows := rows_of(["mouse-compartments"], role):
        labels = [true_compartments(row)[0]["tubule"] for row in rows]
        joined = np.hstack([np.where(one > 0, one + 1000 * k, 0) for k, one in enumerate(labels)])
        truth, image = Structures.from_labels(joined, "tubule"), np.hstack([real_data.image(row) for row in rows])
        yield from with_reversed("tubules", image, rows[0].mpp, truth.take(truth.areas * rows[0].mpp ** 2 >= 20))
    row = max(rows_of(["nuclei-monuseg"], role), key=lambda row: row.kidney)
    yield from with_reversed(
        "nuclei", real_data.image(row), row.mpp, Structures.from_labels(real_data.mask(row), "nucleus")
    )


def found_by(model, slide, name):
    if name == "nucleus":
        return nephrolens.nuclei(slide, method=model or "learned")
    return nephrolens.segment(slide, model=model, classes=name, skip_checks=True)


def scribbled(taught, truth):
    """A straight stroke across each object, and an arc of background beside it."""
    rng, (strokes, arcs) = np.random.default_rng(0), np.zeros((2, *truth.shape), np.int32)
    whole = Box.of(truth.shape)
    is_free, (rows, cols) = ~truth.cover(whole), np.indices(truth.shape)
    for k, (row, col) in enumerate(taught.inner_points):
        inside, radius, turn = taught.mask(k, whole), np.sqrt(taught.areas[k] / np.pi), rng.uniform(0, np.pi)
        along = (cols - col) * np.cos(turn) + (rows - row) * np.sin(turn)
        across = (cols - col) * np.sin(turn) - (rows - row) * np.cos(turn)
        half_width, away = max(radius / 24, 0.5), cv2.distanceTransform((~inside).view(np.uint8), cv2.DIST_L2, 3)
        strokes[inside & (abs(along) < 0.7 * radius) & (abs(across) <= half_width)] = k + 1
        arcs[is_free & (abs(away - max(radius / 5, 2)) <= half_width) & (across > radius / 2)] = k + 1
    drawn = {taught.classes[0]: strokes, "background": arcs}
    return Structures.concat([Structures.from_labels(labels, name) for name, labels in drawn.items()])


def teaching(role, cases=teaching_cases, new_names=("new class",), by_scribbles=False):
    """A dozen objects by lot are taught, as a known class and as a new one. The rest of that slide is scored."""
    results = []
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder) / "taught.onnx"
        for title, slide, truth in cases(role):
            order = np.random.default_rng(0).permutation(len(truth))
            taught, rest = (truth.take(np.sort(part)) for part in np.split(order, [DOZEN]))

            def score(found: Structures, key, taught=taught, rest=rest):
                found = found.take(taught.locate(found.inner_points) < 0)
                results.append(([key], overlap(found, rest), hits(found, rest)))

            score(found_by(None, slide, truth.classes[0]), f"{title}: shipped")
            for name in new_names if by_scribbles else (*truth.classes, *new_names):
                drawn = taught.assign(**{"class": name})
                drawn, start = scribbled(drawn, truth) if by_scribbles else drawn, time.perf_counter()
                nephrolens.train([Outlined(slide, title, drawn, None)], model)
                print(f"{title}, {name}: taught in {time.perf_counter() - start:.0f} s")
                score(found_by(model, slide, name), f"{title}: {name}")
    return show("Teaching", results, ["f1", "precision", "recall", "dice", "area_bias"])


def teaching_crowds(role):
    return teaching(role, crowded_cases)


def teaching_scribbles(role):
    cases = [case for case in (*teaching_cases(role), *crowded_cases(role)) if "reversed" not in case[0]]
    return teaching(role, lambda _: cases, by_scribbles=True)
