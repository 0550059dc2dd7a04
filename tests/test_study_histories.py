"""Whatever happens to a study, in any order, it equals a fresh run with the same corrections, and harms no file."""

import random
import shutil
from contextlib import suppress
from pathlib import Path
from threading import Lock

import numpy as np
import pandas as pd
import pytest
from studies import SIZE, accept, add, redraw, reject, without_reports, work_on, write_slide

import nephrolens
from nephrolens.cohort.planning import plan
from nephrolens.cohort.sheet import read_sheet
from nephrolens.cohort.study import Study
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box

CHOICES = {
    "features": ["morphology", "morphology,color", "nuclei"],
    "mpp": [0.45, 0.5, 0.6],
    "stain_vectors": ["", "macenko"],
    "normalise": [False, True],
    "classes": ["", "glomerulus", "glomerulus,tuft"],
}


class Killed(BaseException):
    pass


class Lab:
    """A user, and their own record of what they did: the slides by name, their choices, and what they drew on each."""

    def __init__(self, home, seed):
        self.home, self.random, self.fresh_runs, self.next_tissue = home, random.Random(seed), 0, 3
        self.slides, self.drawn = {"a": 0, "b": 1, "bare": 2}, {}
        self.choices = {"features": "morphology", "stain": "pas", "nuclei": "watershed", "skip_checks": True}
        self.untold = dict(self.choices)
        for name, tissue in self.slides.items():
            write_slide(home / f"{name}.tif", tissue)
        (self.out / "figures").mkdir(parents=True)
        (self.out / "figures" / "figure_01_mine.svg").write_text("mine")
        self.write_sheet()
        self.rerun()

    @property
    def out(self):
        return self.home / "study"

    def write_sheet(self):
        rows = [(f"{name}.tif", f"{name}.geojson" if tissue != 2 else None) for name, tissue in self.slides.items()]
        pd.DataFrame(rows, columns=["slide", "structures"]).to_csv(self.home / "sheet.csv", index=False)
        self.is_sheet_new = True

    def own_files(self):
        files = [*self.home.glob("*.*"), *self.out.glob("figures/*mine*")]
        files += [file for name in ("corrections", "regions") for file in self.out.glob(f"slides/*/{name}.parquet")]
        return {file: file.read_bytes() for file in files}

    def run(self):
        """With only the choices that the study hasn't yet been told."""
        before, source = (
            self.own_files(),
            self.home / "sheet.csv" if self.is_sheet_new or self.random.random() < 0.5 else self.out,
        )
        try:
            study = nephrolens.run(source, self.out, **self.untold)
        finally:
            assert self.own_files() == before
        self.untold, self.is_sheet_new = {}, False
        return study

    def rerun(self):
        study, self.fresh_runs = self.run(), self.fresh_runs + 1
        fresh = plan(
            self.home.parent / f"fresh{self.fresh_runs}", read_sheet(self.home / "sheet.csv"), nephrolens.Settings()
        )
        fresh.save()
        for entry in fresh.entries:
            for what, outlines in self.drawn.get(self.slides[entry.name], {}).items():
                fresh.folder(entry).write(what, outlines)
        with without_reports():
            fresh = nephrolens.run(self.home / "sheet.csv", fresh.path, **self.choices)
        pd.testing.assert_frame_equal(study.table(), fresh.table())
        assert (study.path / "summary.csv").read_bytes() == (fresh.path / "summary.csv").read_bytes()

    def edit(self):
        if self.is_sheet_new:
            self.run()
        work = work_on(self.out, name := self.random.choice(list(self.slides)))
        one = work.structures.take(
            np.array([self.random.randrange(len(work.structures))] if work.structures else [], int)
        )
        box = Box.around([self.random.randrange(60, SIZE - 60) for _ in range(2)], 90)
        drawn, corrections = Structures.from_box(box, "glomerulus", work.slide.shape), work.corrections
        if self.random.random() < 0.25:
            work = work.with_regions(drawn.assign(**{"class": "exclude"}))
        else:
            verdicts = [
                reject(corrections, one),
                add(corrections, drawn),
                redraw(corrections, one, drawn),
                accept(corrections, one),
            ]
            work = work.corrected(self.random.choice(verdicts))
        own = {"corrections": work.corrections.outlines, "regions": work.drawn_regions}
        self.drawn[self.slides[name]] = {what: outlines for what, outlines in own.items() if outlines}

    def change_a_setting(self):
        name = self.random.choice(list(CHOICES))
        self.choices[name] = self.untold[name] = self.random.choice(
            [one for one in CHOICES[name] if one != self.choices.get(name)]
        )

    def rename(self):
        """Sometimes another slide then takes the old name."""
        old, new = self.random.choice(list(self.slides)), f"renamed{self.random.randrange(10**6)}"
        for suffix in (".tif", ".geojson"):
            (self.home / old).with_suffix(suffix).rename((self.home / new).with_suffix(suffix))
        self.slides[new] = self.slides.pop(old)
        if self.random.random() < 0.5:
            self.slides[old], self.next_tissue = self.next_tissue, self.next_tissue + 1
            write_slide(self.home / f"{old}.tif", self.slides[old])
        self.write_sheet()

    def move(self):
        self.home = self.home.rename(self.home.with_name(f"moved{self.random.randrange(10**6)}"))

    def cancel(self):
        steps = iter(range(self.random.randrange(25)))

        def on_progress(*_):
            if next(steps, None) is None:
                raise nephrolens.Cancelled

        with suppress(nephrolens.Cancelled), nephrolens.reporting(on_progress):
            self.run()
        self.check_whole()

    def kill(self):
        """Leave the folder as it is just before some file takes its place, with none of the tidying up that follows."""
        self.change_a_setting()
        steps, replace, lock, left = (
            iter(range(self.random.randrange(30))),
            Path.replace,
            Lock(),
            self.home.with_name("left"),
        )

        def dying(source, target):
            with lock:
                if next(steps, None) is not None:
                    return replace(source, target)
                with suppress(OSError):  # scratch of other threads may vanish meanwhile
                    shutil.copytree(self.out, left)
                raise Killed

        with suppress(Killed), pytest.MonkeyPatch.context() as patch:
            patch.setattr(Path, "replace", dying)
            self.run()
        if left.exists():
            shutil.rmtree(self.out)
            left.rename(self.out)
        self.check_whole()

    def check_whole(self):
        assert Study.open(self.out).table()["slide"].nunique() >= 2


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.usefixtures("blank_figures")
def test_any_history_equals_a_fresh_run(seed, tmp_path):
    lab = Lab(tmp_path / "lab", seed)
    steps = [lab.edit, lab.edit, lab.change_a_setting, lab.rename, lab.move, lab.cancel, lab.kill, lab.rerun] * 2
    lab.random.shuffle(steps)
    for step in [*steps, lab.rerun]:
        print(step.__name__)
        step()
