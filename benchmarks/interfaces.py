"""Time each job through function, command and widget: `python benchmarks/interfaces.py [WORD ...]`.

Each runs at its usual size and at ten times that. Words choose rows by their titles, and `extreme` adds some far
larger ones. It needs a screen. "Pause" is the longest that the window did not answer. On a busy machine, go by CPU.
"""

import os
import shutil
import sys
import tempfile
from functools import cache, partial, reduce
from pathlib import Path

import napari
import numpy as np
import pandas as pd
import tifffile
from common import CLASS_MAP, MPP, command, mosaic, seconds
from helpers import simulated, write_tiff
from scipy import ndimage
from window import Cost, Window

import nephrolens
from nephrolens.cohort import blind
from nephrolens.cohort.ratings import GLOMERULI, SCORING, Answer, Ratings
from nephrolens.cohort.study import Study
from nephrolens.cohort.work import Work
from nephrolens.core.tiling import Box
from nephrolens.pipeline import editing

SIDES, ANIMALS, OBJECTS = (1536, 4858), (6, 60), (30, 300)
FIELD, PICTURES = 512, 10
OUTLINED = {"class_map": CLASS_MAP, "stain": "pas"}

texture = cache(mosaic)


def write_slide(path, image, classes):
    path.parent.mkdir(exist_ok=True)
    labels = path.with_stem(f"{path.stem}_classes")
    tifffile.imwrite(labels, classes.astype(np.uint8), tile=(512, 512), compression="zlib")
    return write_tiff(path, image, MPP, tile=(512, 512), compression="jpeg"), labels


@cache
def slide(side):
    return write_slide(Path(f"slide{side}/a.tif"), *texture(side))


@cache
def sheet(animals):
    """A field of each animal, with a glomerulus in its middle."""
    image, classes = texture(SIDES[1])
    labels, count = ndimage.label(np.isin(classes, (2, 3)))
    boxes = [Box.around(point, FIELD) for point in ndimage.center_of_mass(labels > 0, labels, range(1, count + 1))]
    boxes = [box for box in boxes if box.clipped(Box.of(classes.shape)) == box]
    rows = []
    for n, box in enumerate(boxes[n % len(boxes)].moved(n // len(boxes), 0) for n in range(animals)):
        files = write_slide(Path(f"fields{animals}/{n}.tif").resolve(), image[box.slices], classes[box.slices])
        rows.append((*files, f"mouse{n}", ["sham", "uuo"][n % 2]))
    path = Path(f"fields{animals}/sheet.csv")
    pd.DataFrame(rows, columns=["slide", "structures", "subject", "group"]).to_csv(path, index=False)
    return path


@cache
def study(animals):
    return nephrolens.run(sheet(animals), f"study{animals}", **OUTLINED).path


@cache
def table(objects):
    simulated(0, 12, objects, 226, 1, False, ["S0", "S1", "S2"]).to_parquet(path := f"table{objects}.parquet")
    return path


def call(name, *arguments, **options):
    """A function, and the words of the command that does the same."""
    flags = [f"--{key.replace('_', '-')}" + f"={value}" * (value is not True) for key, value in options.items()]
    return partial(getattr(nephrolens, name), *arguments, **options), [*name.split("_"), *arguments, *flags]


def on_files(name, widget, button, files, **options):
    return *call(name, *files, out="out.parquet", **options), lambda: Window(widget, *files, **options).press(button)


def finding(name, widget, button, side, **options):
    return on_files(name, widget, button, slide(side)[:1], **options)


def measuring(side, **options):
    return on_files("measure", "Measure", "Measure", slide(side), **OUTLINED | options)


def running(source, **how):
    return (
        *call("run", source, out="out", **how),
        lambda: Window("Study", **how).type(source=source, out="out").press("Run"),
    )


def convert(side):
    image, labels = slide(side)

    def in_window():
        window = Window("Segment", image, class_map=CLASS_MAP)
        imported = window.wait(partial(window.panel.import_outlines, labels))
        window.dock("Measure")
        window.panel.ask_path = lambda *_: Path("out.geojson")
        return imported.then(window.press("Save outlines…"))

    return *call("convert", labels, image=image, out="out.geojson", class_map=CLASS_MAP), in_window


def evaluate(side):
    labels = slide(side)[1]

    def in_window():
        window = Window("Evaluate", class_map=CLASS_MAP)
        for field in window.panel.files.values():
            field.setText(str(labels))
        return window.press("Evaluate")

    return *call("evaluate", labels, labels, class_map=CLASS_MAP), in_window


def teach(side):
    how, path = {"classes": "tubule", "class_map": CLASS_MAP}, Path("teach.csv")
    pd.DataFrame([slide(side)], columns=["slide", "structures"]).to_csv(path, index=False)
    return (
        *call("train", path, out="out.onnx", **how),
        lambda: Window("Train", **how).type(source=path, out="out.onnx").press("Train"),
    )


def score_apply(side):
    rows = simulated(0, 9, 4, 2, 2, False, ["S0", "S2"]).rename(columns={"f0": "mrps_nuclei", "f1": "mrps_perimeter"})
    if not Path("score").exists():
        nephrolens.score_fit(rows, "group", "score")
    image = slide(side)[0]
    return (
        *call("score_apply", "score/model.json", image, out="out.csv", stain="pas"),
        lambda: Window("Score", image, stain="pas").type(out="score").press("Apply"),
    )


def patterns(side):
    def in_window():
        window = Window("Patterns").type(source=folder, out="out")
        window.panel.numbers["count"].setText("2")
        return window.press("Find patterns")

    folder = slide(side)[0].parent
    return *call("patterns", folder, out="out", count=2), in_window


def in_study(widget, animals):
    window = Window(widget)
    window.wait(partial(window.session.open_study, Study.open(study(animals))))
    return window


def readouts(animals):
    def in_window():
        window = in_study("Compare", animals)
        window.panel.lines["features"].setText("readout")
        return window.press("Compare")

    return *call("compare", study(animals), control="sham", out="out", features="readout"), in_window


def rank(animals):
    return *call("rank", study(animals), out="out.csv"), lambda: in_study("Feature maps", animals).press("Rank")


def review(animals):
    """Rejecting a glomerulus, until the report has followed. A command or function can only do the following."""
    path = study(animals)

    def reject():
        own = Study.open(path)
        entry = next(entry for entry in own.entries if "glomerulus" in Work.of_entry(own, entry).by_class)
        work = Work.of_entry(own, entry)
        work.edited(editing.rejected(work.scene(), work.by_class["glomerulus"].take(np.arange(1))))

    def in_window():
        window = in_study("Study", animals)
        window.panel.open_report = lambda _: None
        return window.press("Open report")

    return *call("run", path), in_window, reject


def blind_scoring(animals):
    """Drawing the lots, and grading some pictures. There is no command, and the function is the library's part."""
    from gestures import press

    own = Study.open(study(animals))
    count = min(PICTURES, animals // 2)

    def in_library():
        shutil.rmtree(own.path / SCORING, ignore_errors=True)
        ratings = Ratings.of(own, GLOMERULI)
        blind.draw_lots(ratings, lambda name: Work.of_entry(own, own.entry(name)), GLOMERULI.per_slide)
        plan = ratings.plan()
        for name, item in list(ratings.items().values())[:count]:
            blind.picture_of(own.slide(own.entry(name)), item, plan["side_um"], plan["mpp"], True)
            ratings.answer("rater", item.id, Answer(1))

    def in_window():
        shutil.rmtree(own.path / SCORING)
        window = in_study("Blind scoring", animals)
        window.panel.rater.setCurrentText("rater")
        costs = [window.press("Start"), *(window.wait(partial(press, window.session, "1")) for _ in range(count))]
        return reduce(Cost.then, costs)

    return in_library, None, in_window


def compare(objects):
    path = table(objects)
    return (
        *call("compare", path, control="S0", out="out"),
        lambda: Window("Compare").type(location=path).press("Compare"),
    )


def score_fit(objects):
    path = table(objects)
    return (
        *call("score_fit", path, grade="group", out="out"),
        lambda: Window("Score").type(location=path, out="out").press("Fit"),
    )


def measuring_labels(draw):
    rows, cols = np.ogrid[:8192, :8192]
    tifffile.imwrite("labels.tif", draw(rows, cols).astype(np.uint32), tile=(512, 512), compression="zlib")
    return on_files("measure", "Measure", "Measure", (slide(8192)[0], "labels.tif"), stain="pas", nuclei="watershed")


def crops():
    Path("crops").mkdir()
    for n, corner in enumerate(np.random.default_rng(0).integers(SIDES[1] - 256, size=(200, 2))):
        write_tiff(f"crops/{n}.tif", texture(SIDES[1])[0][Box.around(corner + 128, 256).slices], MPP)
    return running(Path("crops"), cropped=True, stain="pas")


segmenting = partial(finding, "segment", "Segment", "Segment")
JOBS = {
    ("{0} x {0} px", SIDES): {
        "segment glomeruli": partial(segmenting, classes="glomerulus"),
        "segment all compartments": partial(segmenting, classes="all"),
        "segment by Gabor": partial(segmenting, method="gabor", species="mouse"),
        "artefacts": partial(segmenting, classes="artefact"),
        "nuclei": partial(finding, "nuclei", "Nuclei", "Find nuclei", stain="pas"),
        "quantify": partial(finding, "quantify", "Quantify", "Quantify", stain="pas"),
        "measure": measuring,
        "measure histolens": partial(measuring, class_map="2+3=glomerulus", features="histolens"),
        "convert": convert,
        "evaluate": evaluate,
        "score apply": score_apply,
        "patterns": patterns,
    },
    ("{0} x {0} px", SIDES[:1]): {"teach": teach},
    ("{} animals", ANIMALS): {
        "run": lambda animals: running(sheet(animals), **OUTLINED),
        "read-outs": readouts,
        "rank": rank,
        "review": review,
        "blind scoring": blind_scoring,
    },
    ("36 animals of {} objects", OBJECTS): {"compare": compare, "score fit": score_fit},
}
EXTREME = {
    "measure, one object of 50 Mpx": partial(measuring_labels, lambda y, x: np.hypot(y - 4096, x - 4096) < 4000),
    "measure, a million objects": partial(
        measuring_labels, lambda y, x: (y // 8 * 1024 + x // 8 + 1) * (y % 8 < 6) * (x % 8 < 6)
    ),
    "run, 200 crops": crops,
    f"teach, {SIDES[1]} x {SIDES[1]} px": partial(teach, SIDES[1]),
}


def fresh():
    for name in ("out", "saved"):
        shutil.rmtree(name, ignore_errors=True)


def with_cpu(job):
    start = sum(os.times()[:4])
    return job(), sum(os.times()[:4]) - start


def timed(is_first, function, words, widget, prepare=fresh):
    """What is loaded or compiled once is left out: the function runs before, and `main` has shown a slide."""
    if is_first:
        function()
    prepare()
    (by_command, memory), command_cpu = with_cpu(lambda: command(*words) if words else (np.nan, np.nan))
    prepare()
    by_function, function_cpu = with_cpu(partial(seconds, function, 1))
    prepare()
    cost = widget()
    napari.current_viewer().close()
    return {
        "function s": by_function,
        "command s": by_command,
        "widget s": cost.seconds,
        "pause s": cost.pause,
        "function CPU": function_cpu,
        "command CPU": command_cpu,
        "widget CPU": cost.cpu,
        "pause CPU": cost.cpu_pause,
        "command GiB": memory,
    }


def main(words):
    jobs = {
        f"{name}, {unit.format(size)}": (partial(job, size), size == sizes[0] and name != "teach")
        for (unit, sizes), own in JOBS.items()
        for name, job in own.items()
        for size in sizes
    }
    jobs |= {f"extreme: {name}": (job, False) for name, job in EXTREME.items() if "extreme" in words}
    measuring(FIELD)[2]()
    napari.current_viewer().close()
    rows = {}
    for title, (job, is_first) in jobs.items():
        if any(word in title for word in words or [""]):
            rows[title] = timed(is_first, *job())
            print(title, *(f"{value:.2f}" for value in rows[title].values()), file=sys.stderr, flush=True)
    print(pd.DataFrame(rows).T.round(2).to_string())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, nephrolens.reporting(on_notice=lambda _: None):
        os.chdir(scratch)
        os.environ["XDG_DATA_HOME"] = str(Path("saved").resolve())
        main(sys.argv[1:])
