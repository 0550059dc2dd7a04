"""How well and how fast Review works: `python benchmarks/review.py ROLE [clicks] [misses] [window] [overhead]`.

ROLE is `test`, or `validation` for making choices. The last two need a screen.
"""

import os
import shutil
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
from common import real_data, run_parts
from qtpy.QtWidgets import QApplication
from scipy import ndimage
from scoring import true_compartments
from window import Window

import nephrolens
from nephrolens import InputError
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.io.slides import open_slide
from nephrolens.pipeline.masks import box_of, overlaps
from nephrolens.segmentation import finders, prompted
from nephrolens.segmentation.misses import likely_misses
from nephrolens.settings import Finding

GLOMERULI = ["glomeruli-widefield", "glomeruli-multistain", "glomeruli-he-biopsies", "mouse-sections", "mouse-diseased"]
GLOMERULI += ["glomeruli-hubmap"]
PER_SET = 60


def true_objects(role):
    """Each image with the whole glomeruli or tubules that people outlined on it."""
    for source in (*GLOMERULI, "mouse-compartments", "human-frozen", "human-compartments"):
        for row in real_data.index(source, role).itertuples():
            if source != "human-compartments":
                yield row, "glomerulus", lambda row=row: real_data.glomeruli(row)[0]
            if source in ("mouse-compartments", "human-frozen"):
                yield row, "tubule", lambda row=row: true_compartments(row)[0]["tubule"]
            elif "tubule" in getattr(row, "structure", ""):
                yield row, "tubule", lambda row=row: ndimage.label(real_data.mask(row))[0]


def sampled(role):
    """About `PER_SET` objects of each class and set, from all over it."""
    rng, sets = np.random.default_rng(0), {}
    for row, name, read in true_objects(role):
        sets.setdefault((name, row.source), []).append((row, read))
    for (name, source), images in sets.items():
        for row, read in (images := images[:: -(-len(images) // PER_SET)]):
            slide = Slide.from_arrays([real_data.image(row)], row.mpp)
            truth = Structures.from_labels(read(), name)
            truth = truth.take(~truth.touches_border & (truth.areas * row.mpp**2 > 100))
            yield source, name, slide, truth, rng.permutation(len(truth))[: -(-PER_SET // len(images))]


def clicks(role):
    """A click falls anywhere in the inner half of an object, and each side of a box is up to 5% off."""
    rng, rows = np.random.default_rng(1), []
    for source, name, slide, truth, chosen in sampled(role):
        for k in chosen:
            box, one = box_of(truth, k), truth.take(np.array([k]))
            depth = ndimage.distance_transform_edt(truth.mask(k, box.grown(1)))
            point = rng.choice(np.argwhere(depth >= depth.max() / 2)) + box.grown(1)[:2]
            drawn = Box(*np.rint(box + rng.uniform(-0.05, 0.05, 4) * np.tile(box.shape, 2)).astype(int).tolist())
            for how, outline, prompt in (("click", prompted.outline_at, point), ("box", prompted.outline_in, drawn)):
                start = time.process_time()
                try:
                    found = outline(slide, Finding(), name, prompt)
                    iou = (shared := overlaps(found, one)[0]) / (found.areas[0] + one.areas[0] - shared)
                except InputError:
                    iou = 0.0
                rows.append((name, how, source, iou, 1000 * (time.process_time() - start)))
    table = pd.DataFrame(rows, columns=["class", "prompt", "set", "iou", "ms"])
    table = pd.concat([table, table.assign(set="all")]).groupby(["class", "prompt", "set"])
    summary = table.agg(
        n=("iou", "size"), iou=("iou", "median"), poor=("iou", lambda x: np.mean(x < 0.5)), cpu_ms=("ms", "median")
    )
    print(summary.round(2).to_string())


def misses(role):
    """Of the glomeruli that Segment misses, how many are offered, and among how many offers."""
    rows = []
    for source in GLOMERULI:
        own = list(real_data.index(source, role).itertuples())
        for row in own[:: -(-len(own) // 8) or 1]:
            slide = Slide.from_arrays([real_data.image(row)], row.mpp)
            truth = Structures.from_labels(real_data.glomeruli(row)[0], "glomerulus")
            found = finders.find(slide, Finding(skip_checks=True))
            missed = truth.take(overlaps(truth, found) < 0.3 * truth.areas)
            offered = likely_misses(slide, Finding(), found)
            rows.append(
                (source, len(truth), len(missed), np.sum(overlaps(missed, offered) > missed.areas / 2), len(offered))
            )
    print(pd.DataFrame(rows, columns=["set", "true", "missed", "recovered", "offered"]).groupby("set").sum())


def opened_pyramid():
    """Review on the real pyramid, with all that the networks find on it and its nuclei, which are saved."""
    os.environ["XDG_DATA_HOME"] = str(Path(tempfile.gettempdir()) / "nephrolens-review-benchmark")
    return Window("Review", real_data.DATA / "slides" / "cortex.tif")


def prepare(work):
    if work.nuclei is None:
        found = nephrolens.segment(work.slide, classes="all")
        work = work.with_found(found.assign(found=1.0), Finding(classes=("all",)))
        work = work.with_nuclei(nephrolens.nuclei(work.slide, method="watershed", stain="he"), None)
    work = work.with_history(work.history.moved(-work.history.place))
    return work.measure(nephrolens.Settings(features="morphology", stain="he"), None)


def window(_role):
    """From the event until the canvas is drawn. CPU time is that of the window's and the click's thread."""
    shown = opened_pyramid()
    from gestures import drag, press

    from nephrolens.widgets.napari_internals import canvas_widget

    review, session, rows = shown.panel, shown.panel.session, []
    shown.wait(lambda: session.change(prepare))
    print({name: len(own) for name, own in session.work.by_class.items()})

    def timed(what, action, waits=False):
        """What is left to do afterwards, such as measuring, must not stop the window either."""
        job_thread = review.runner._pool.submit(threading.get_ident).result()

        def clock():
            return time.thread_time() + time.clock_gettime(time.pthread_getcpuclockid(job_thread))

        start, cpu, edits = time.perf_counter(), clock(), len(session.current.done)
        action()
        while waits and review.runner.is_busy and len(session.current.done) == edits:
            time.sleep(0.002)
            QApplication.processEvents()
        before_drawing = clock() - cpu
        canvas_widget(shown.viewer).repaint()
        times = [time.perf_counter() - start, clock() - cpu, before_drawing]
        rest = shown.wait()
        rows.append((name, what, *np.multiply(1000, [*times, rest.seconds, rest.cpu_pause])))

    for name in ("glomerulus", "tubule", "nucleus"):
        review.kind.setCurrentText(name)
        shown.wait(review.start)
        for _ in range(3):
            timed("next object", lambda: press(session, "Right"))
            one = review.gallery.pictures.listing.present(review.gallery.chosen()[0])
            start, end = one.inner_points[0], np.array(one.bounds()[2:])
            press(session, "B")
            timed("brush", lambda start=start, end=end: drag(session, start, end, pause=0))
            press(session, "O")
            timed("click", lambda start=start: drag(session, start, pause=0), waits=True)
            timed("undo", lambda: press(session, "U"))
            press(session, "Esc")
    columns = ["class", "action", "shown ms", "CPU ms", "before drawing", "all follows ms", "longest pause, CPU ms"]
    print(pd.DataFrame(rows, columns=columns).groupby(columns[:2], sort=False).median().round().to_string())


def overhead(_role):
    """CPU seconds of all threads, for a function and for its widget, on the real pyramid. Both have run before."""
    path = real_data.DATA / "slides" / "cortex.tif"
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_DATA_HOME"] = str(Path(scratch) / "saved")
        for name, widget, button, options in (
            ("segment", "Segment", "Segment", {"classes": "glomerulus"}),
            ("nuclei", "Nuclei", "Find nuclei", {"stain": "he"}),
        ):
            function, shown = getattr(nephrolens, name), Window(widget, **options)
            crop = open_slide(path).read(Box(5000, 4800, 6000, 5800))
            function(crop, mpp=0.5, **options)
            shown.viewer.add_image(crop, scale=(0.5, 0.5))
            shown.press(button)
            shown.viewer.layers.clear()
            shown.panel.ask_path = lambda *_: path
            opening = shown.press("Open…")
            start = time.process_time()
            function(path, out=Path(scratch) / "out.parquet", **options)
            theirs, ours = time.process_time() - start, shown.press(button)
            print(
                f"{name}: function {theirs:.1f} s, widget {ours.cpu:.1f} s, "
                f"pause {ours.cpu_pause:.2f} s, and {opening.cpu_pause:.2f} s on opening the slide"
            )
            shown.viewer.close()
            shutil.rmtree(os.environ["XDG_DATA_HOME"])


if __name__ == "__main__":
    run_parts([clicks, misses, window, overhead], sys.argv[1])
