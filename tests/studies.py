"""Small studies that run in a moment, and what a user does to them."""

from contextlib import contextmanager
from functools import cache
from unittest.mock import DEFAULT, patch

import numpy as np
import pandas as pd
import pytest
from helpers import write_tiff

import nephrolens
from nephrolens.cohort.planning import plan
from nephrolens.cohort.running import run_study
from nephrolens.cohort.sheet import read_sheet
from nephrolens.cohort.study import Study
from nephrolens.cohort.work import Work
from nephrolens.core.structures import Structures
from nephrolens.datasets.synthetic import generate
from nephrolens.io.outlines import write_structures
from nephrolens.pipeline.corrections import Edit
from nephrolens.pipeline.store import Store
from nephrolens.settings import Settings

QUICK = {"features": "morphology", "stain": "pas"}
SIZE = 480


@cache
def small_tissue(seed):
    return generate(seed, SIZE)


def write_slide(path, seed, mpp=0.5):
    """With its outlines beside it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    write_structures(path.with_suffix(".geojson"), small_tissue(seed).structures, None)
    return write_tiff(path, small_tissue(seed).image, mpp)


def write_sheet(folder, names, **columns):
    rows = {"slide": [f"{name}.tif" for name in names], "structures": [f"{name}.geojson" for name in names]}
    pd.DataFrame(rows | columns).to_csv(folder / "sheet.csv", index=False)
    return folder / "sheet.csv"


def small_sheet(folder, names="ab", **columns):
    for seed, name in enumerate(names):
        write_slide(folder / f"{name}.tif", seed)
    return write_sheet(folder, names, **columns)


@contextmanager
def without_reports():
    """`run` then writes no report, which takes most of a small study's time."""
    with patch.multiple("nephrolens.api.studies", write_comparison=DEFAULT, write_description=DEFAULT):
        yield


def measured(sheet, out):
    """A study without read-outs or report."""
    return run_study(plan(out, read_sheet(sheet), Settings().changed(**QUICK)))


def work_on(path, name):
    study = Study.open(path)
    entry = study.entry(name)
    return Work.open(study.slide(entry), study.folder(entry), study, entry)


def undone(work, steps=1):
    return work.with_history(work.history.moved(-steps))


def first(work, name, position=0):
    return work.by_class[name].take(np.array([position]))


def add(corrections, drawn):
    return corrections.edited(Edit(Structures.empty(drawn.shape), drawn.assign(label=0)))


def accept(corrections, objects):
    return corrections.edited(Edit(Structures.empty(objects.shape), objects, is_verdict=True))


def reject(corrections, objects):
    return corrections.edited(Edit(objects, Structures.empty(objects.shape), is_rejection=True))


def redraw(corrections, old, drawn):
    return corrections.edited(Edit(old, drawn))


def reject_a_tubule(path, name):
    work = work_on(path, name)
    return work.corrected(reject(work.corrections, first(work, "tubule")))


def contents(folder, pattern="*"):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob(pattern) if path.is_file()}


def results(study):
    """The bytes of all that a finished study shows."""
    return {
        name: own
        for name, own in contents(study).items()
        if name.parts[0] == "figures" or name.suffix in (".csv", ".html") or str(name) == "table.parquet"
    }


@contextmanager
def stages_done():
    """Give a list that fills with the slide and the name of each stage that is really done."""
    done, put = [], Store.put

    def counting(store, stage, key, make, slide):
        done.append((slide, stage.name))
        return put(store, stage, key, make, slide)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Store, "put", counting)
        yield done


@contextmanager
def cancelled_at(words):
    def on_progress(stage, *_):
        if words in stage:
            raise nephrolens.Cancelled

    with pytest.raises(nephrolens.Cancelled), nephrolens.reporting(on_progress):
        yield


def glomeruli(**columns):
    table = pd.DataFrame({"class": "glomerulus", "morphology_area": 3000.0, "touches_border": False} | columns)
    return table.assign(label=table.index + 1)
