"""Training a segmentation model on a lab's own outlines."""

from collections.abc import Callable, Iterable
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from nephrolens._utils.progress import notify, report, silently
from nephrolens._utils.words import number_of
from nephrolens.api.studies import entries_with, run
from nephrolens.cohort.folder import CORRECTIONS
from nephrolens.cohort.sheet import Entry, SheetLike
from nephrolens.cohort.study import Study
from nephrolens.cohort.training_set import outlined_in
from nephrolens.core.classes import ClassMapLike, canonical
from nephrolens.core.errors import InputError, check_positive
from nephrolens.core.regions import split_regions
from nephrolens.core.structures import Structures
from nephrolens.io.atomic import output_path, write_bytes
from nephrolens.io.outlines import is_unnamed, read_structures
from nephrolens.io.settings import SettingsLike, settings_among
from nephrolens.pipeline.inputs import Inputs
from nephrolens.pipeline.nuclei import read_nuclei
from nephrolens.pipeline.outliner import Outliner
from nephrolens.segmentation import finders
from nephrolens.segmentation.learned.description import BACKGROUND
from nephrolens.segmentation.learned.inference import working_mpp
from nephrolens.segmentation.learned.model import Model, load_model, shipped
from nephrolens.segmentation.nuclei import gathered, nuclei_in_bands
from nephrolens.settings import Finding, Names, PathName, Settings
from nephrolens.settings.choices import ALL_CLASSES, DEFAULT_METHOD, NEEDS_TORCH, TRAINING_EPOCHS
from nephrolens.training.lessons import Outlined, are_scribbles, fitting_pixel_size
from nephrolens.training.teaching import teach
from nephrolens.training.trial import LEAST_OUTLINES

if TYPE_CHECKING:
    from nephrolens.training.loop import Epoch

type OnEpoch = Callable[[Epoch], None]  # lazy, so that `help` needs no PyTorch


def can_train() -> bool:
    return all(map(find_spec, ("torch", "onnxscript")))


def _outlined(entry: Entry, sections: tuple[str, ...], settings: Settings) -> Outlined | None:
    """The outlines of a sheet's row, read as a study would."""
    files, how = entry.files, settings.importing
    outliner = Outliner(Inputs(files["slide"], entry.mpp, regions=files.get("regions"), sections=sections), settings)
    slide = outliner.slide
    parts = [read_structures(files["structures"], slide, how, outliner.region_names)] if "structures" in files else []
    parts += [read_nuclei(files["nuclei"], slide, how)] if "nuclei" in files else []
    subject = str(entry.about.get("subject") or entry.name)
    return Outlined(slide, subject, *outliner.split(Structures.concat(parts))) if parts else None


def _slides(sheet: SheetLike | list[Outlined], mpp: float | None, settings: Settings) -> list[Outlined]:
    if isinstance(sheet, list):
        return sheet
    study, slides = Study.open(sheet) if Study.is_at(sheet) else None, []
    entries = entries_with(sheet, mpp)
    sections = tuple(entry.section for entry in entries if entry.section)
    for done, entry in enumerate(entries):
        report("Reading outlines", done, len(entries))
        one = outlined_in(study, entry) if study else _outlined(entry, sections, settings)
        slides.append(one.in_section(entry.section) if one and entry.section else one)
    if (left_out := sum(one is None for one in slides)) and left_out < len(slides):
        notify(f"Left out {number_of(left_out, 'slide')} without imported or corrected outlines.")
    return [one for one in slides if one]


def _classes(slides: list[Outlined], settings: Settings) -> list[str]:
    present = list(dict.fromkeys(name for one in slides for name in one.structures.classes))
    named = [canonical(name) for name in settings.finding.classes if name.lower() != ALL_CLASSES]
    classes = named or [name for name in present if name.lower() not in ("interstitium", BACKGROUND)]
    if not classes or (set(classes) - set(present)):
        raise InputError(
            f"Training needs outlines of {', '.join(classes) or 'some class'}, "
            f"and the slides have {', '.join(present) or 'none'}: "
            "name the outline files in the sheet's `structures` column, or draw or correct some in Review."
        )
    if any(map(is_unnamed, classes)):
        raise InputError("Some outlines have no class: name it (--class-name), or choose the classes (--classes).")
    if "nucleus" in classes and len(classes) > 1:
        raise InputError(
            "Nuclei need a finer pixel size than structures, and so a model of their own: choose with --classes."
        )
    return classes


def _refuse_scribbles(one: Outlined, classes: list[str]) -> None:
    for name in classes:
        if are_scribbles(one.structures.of_class(name)):
            raise InputError(
                f"{one.slide.name} has scribbles of {name}, and fine-tuning needs outlines: leave out --full. "
                "If the objects are really that thin, draw a region called `training` around them."
            )


def _starting_point(slides: list[Outlined], classes: list[str], settings: Settings, full: bool) -> tuple[Model, float]:
    """The model to start from, and the pixel size to learn at."""
    own = settings.finding.model
    start = load_model(own) if own else shipped("nuclei" if classes == ["nucleus"] else "kidney")
    about = start.description
    if about.stages is None:
        raise InputError(f"{start.path.name} was not trained by NephroLens, and can't be taught: leave out --model.")
    if settings.measuring.measure_at:
        return start, settings.measuring.measure_at
    if about.coarse_mpp and set(classes) <= {"glomerulus", "tuft"}:
        fitting = 0 if full else fitting_pixel_size(slides, classes)
        return start, max(fitting, *(working_mpp(one.slide, about.coarse_mpp) for one in slides))
    return start, about.mpp if set(classes) <= set(about.classes) else fitting_pixel_size(slides, classes)


def _shipped_finds(one: Outlined, name: str, area: Structures) -> Structures | None:
    with silently():
        if name == "nucleus":
            return gathered(one.slide, nuclei_in_bands(one.slide, "learned", None, area))
        try:
            return finders.find(one.slide, Finding(classes=(name,), skip_checks=True), area)
        except InputError:  # it doesn't know the class, or can't find it at this pixel size
            return None


def _in_words(row: Any) -> str:
    def result(prefix: str) -> str:
        matched, overlap, found = (row[prefix + name] for name in ("matched", "overlap", "found"))
        fit = f"covering {overlap:.0%} of a stroke" if row["scribbled"] else f"with a mean overlap of {overlap:.2f}"
        return f"{matched:.0f}, {fit}, and {found:,.0f} in all on the tissue tried"

    drawn = "scribbles" if row["scribbled"] else "outlines"
    words = f"Of {row['outlines']} {drawn} of {row['class']}, each held aside in turn, it found {result('')}."
    if pd.notna(row.get("shipped_matched")):
        words += f" The shipped model found {result('shipped_')}."
    if not row["used"]:
        return (
            f"{words} That is no clear gain, so the shipped model stays in use for {row['class']}: "
            "outline more of what it gets wrong."
        )
    is_poor = row["matched"] < row["outlines"] / 2
    if row["scribbled"]:
        words += " That is poor: scribble more." * is_poor
        return f"{words} Scribbles don't test edges, so areas can be far off: to measure them, teach outlines."
    return words + " That is poor: outline more, or try --full." * is_poor


def train(
    sheet: SheetLike | list[Outlined],
    out: str | Path,
    *,
    full: bool = False,
    epochs: int | None = None,
    mpp: float | None = None,
    on_epoch: OnEpoch | None = None,
    stain: str | None = None,
    model: PathName | None = None,
    classes: Names | None = None,
    region: str | None = None,
    measure_at: float | None = None,
    class_map: ClassMapLike | None = None,
    class_name: str | None = None,
    instances: bool | None = None,
    outline_scale: float | None = None,
    settings: SettingsLike = None,
) -> pd.DataFrame:
    """Teach a model a lab's stain or new classes, and write it to `out`, an `.onnx` file that `model` takes.

    `sheet` names slides and their `structures`, or is a study with corrected slides. One slide with a dozen outlines or
    scribbles will do. The result has a row for each class: how the new model and the shipped one did on outlines held
    aside. `model` is the one to start from.

    `full`, `epochs` or `on_epoch` fine-tunes the whole network, which needs PyTorch and complete outlines of two or
    more subjects. The result then has each epoch's loss and validation Dice.
    """
    settings = settings_among(locals())
    path, region = output_path(out, [".onnx"], settings.finding.model), settings.measuring.region
    if full := full or epochs is not None or on_epoch is not None:
        epochs = int(check_positive("number of epochs", TRAINING_EPOCHS if epochs is None else epochs))
        if not can_train():
            raise InputError(NEEDS_TORCH)
    slides = _slides(sheet, mpp, settings)
    names = _classes(slides, settings)
    slides = [one for one in slides if one.structures.is_class(*names).any()]
    for one in slides:
        one.slide.require_color("teaching")
        if full and not one.complete_in(region):
            _refuse_scribbles(one, names)
    start, size = _starting_point(slides, names, settings, full)
    if full and epochs:
        from nephrolens.training.fine_tuning import fine_tune

        return fine_tune(slides, names, start, size, region, path, epochs, on_epoch)
    content, results = teach(slides, names, start, size, region, _shipped_finds)
    write_bytes(path, content)
    for _, row in results.iterrows():
        notify(_in_words(row))
    return results


def next_model_in(folder: Path) -> Path:
    return next(path for n in count(1) if not (path := folder / f"model-{n}.onnx").exists())


def learned_from(
    slides: list[Outlined], corrected: Iterable[str], folder: Path, settings: Settings, usual: Names = (ALL_CLASSES,)
) -> Settings | None:
    """Teach a model the `corrected` classes. The settings that come back find them with it, and the rest as before.

    There are none unless it clearly beat the shipped model on the outlines that were held aside.
    """
    objects = [split_regions(one.structures)[0].objects["class"] for one in slides]
    counts = pd.concat([pd.Series(), *objects]).value_counts()
    names = [name for name in dict.fromkeys(corrected) if name not in ("interstitium", "nucleus")]
    if not (names := [name for name in names if counts.get(name, 0) >= LEAST_OUTLINES]):
        raise InputError("There is too little to learn from: accept, redraw, add or reject a dozen objects first.")
    own = load_model(settings.finding.model).description if settings.finding.model else None
    in_use = set(own.classes) & set(own.taught) & set(finders.wanted_classes(settings.finding)) if own else set()
    if lost := sorted(in_use - set(names)):
        raise InputError(
            f"A new model would forget what yours was taught of {', '.join(lost)}: "
            "accept or correct a dozen of those too."
        )
    lesson = settings.changed(classes=names, region=None, measure_at=None)  # those two are for measuring
    results = train(slides, path := next_model_in(folder), settings=lesson)
    if not (taught := list(results["class"][results["used"]])):
        path.unlink()
        notify("Nothing has changed.")
        return None
    before = settings.finding.classes or (finders.wanted_classes(settings.finding) if settings.finding.model else usual)
    after = settings.changed(model=str(path), method=DEFAULT_METHOD, classes=[ALL_CLASSES])
    findable = {ALL_CLASSES, *finders.wanted_classes(after.finding)}
    classes = [name for name in map(canonical, before or ["glomerulus"]) if name in findable]
    return after.changed(classes=[ALL_CLASSES] if ALL_CLASSES in classes else list(dict.fromkeys([*classes, *taught])))


def relearn(path: Path) -> Study | None:
    """Teach a model a study's corrections, and run the study with it. The corrections stay."""
    study = Study.open(path)
    corrected = [
        name
        for one in study.entries
        for name in (study.folder(one).read(CORRECTIONS) or Structures.empty((1, 1))).classes
    ]
    if all("structures" in one.files for one in study.entries) and not study.settings.finding.classes:
        raise InputError("This study's outlines are your own, and no model replaces them: to teach it them, use Train.")
    slides = _slides(study.path, None, study.settings)
    if (settings := learned_from(slides, corrected, study.path, study.settings, study.usual_classes)) is None:
        return None
    return run(study.path, settings=settings)
