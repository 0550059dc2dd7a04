"""The Segment and Nuclei widgets: finding structures and nuclei, with a live preview."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from napari.layers import Image, Labels
from qtpy.QtWidgets import QCheckBox

from nephrolens._utils.progress import notify
from nephrolens.cohort.work import Work
from nephrolens.core.classes import ZONES
from nephrolens.core.regions import is_found
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures, within
from nephrolens.core.tiling import Box
from nephrolens.io import outlines
from nephrolens.pipeline import editing
from nephrolens.pipeline.nuclei import find_nuclei, nuclei_table, read_nuclei
from nephrolens.pipeline.summary import counts_in_words, in_words, summarise
from nephrolens.segmentation import prompted
from nephrolens.segmentation.gabor import WORKING_CROP
from nephrolens.segmentation.methods import gabor
from nephrolens.segmentation.nuclei import is_method
from nephrolens.settings import Settings
from nephrolens.widgets import layers
from nephrolens.widgets.panel import patterns_of
from nephrolens.widgets.slide_panel import SlidePanel

PREVIEW_PIXELS = 1500
MAX_DESCRIBED_NUCLEI = 300_000


def _sized(slide: Slide, nuclei: Structures, around: Structures) -> Structures:
    holders = around.objects.reindex(around.locate(nuclei.centroids)).set_axis(nuclei.objects.index)
    parents = {"parent": holders["label"].astype("Int64"), "parent_class": holders["class"]} if around else {}
    return nuclei.assign(**parents, nucleus_area=nuclei.areas * slide.mpp**2)


class _Finding(SlidePanel):
    preview_um = 2000

    def find(self, work: Work, settings: Settings, area: Structures | None) -> Structures:
        raise NotImplementedError

    def preview(self) -> None:
        work, settings, box = self.session.work, self.session.settings, self.view(self.preview_um)
        step = -(-max(box.shape) // PREVIEW_PIXELS) or 1
        coarse = Box(*(side // step for side in box))

        def job() -> np.ndarray:
            found = self.find(work, settings, Structures.from_box(box, "view", work.slide.shape))
            found = found.take(~found.is_class(*ZONES))  # they can't be told from one field, and would cover it
            notify(f"{len(found):,} in the preview.")
            layers.compile_labels()
            return found.render(coarse, np.arange(1, len(found) + 1), step)

        self.runner.start(
            job,
            lambda labels: self.show_preview(
                Labels, labels, name="preview", box=coarse.scaled((step, step)), step=step, opacity=0.5
            ),
        )


class Segment(_Finding):
    about = "Find glomeruli and other structures, or import outlines from QuPath, ImageScope, HALO, ASAP or ImageJ."

    def build(self) -> None:
        self.image_rows()
        self.setting("method", "classes")
        self._settings["classes"].set_placeholder("all")
        self.live_row(self.preview)
        self.by_click = self.row(
            "Add by click",
            QCheckBox("outline the glomerulus that I click"),
            "Uses the Gabor method, at the size of the species.",
        )
        self.fold()
        self.setting(
            "model",
            "species",
            "cropped",
            "skip_checks",
            "keep_artefacts",
            "class_name",
            "class_map",
            "instances",
            "outline_scale",
        )
        self.row(
            "",
            self.button("Show the Gabor method's steps", self.show_steps, ""),
            "Adds its intermediate images for the middle of the view.",
        )
        self.row(
            "",
            self.button("Forget outlines and nuclei", self._forget, ""),
            "Drops what was found or imported here. Corrections and regions stay.",
        )
        self.buttons(
            ("Segment", self.segment, "Find the structures. Your corrections still apply."),
            ("Import outlines…", self._ask_import, "Outlines or a label image of this slide."),
        )
        self.session.clicked.connect(self._on_click)
        self.refresh()

    def find(self, work: Work, settings: Settings, area: Structures | None) -> Structures:
        return work.find(settings.finding, area, settings.staining)

    def segment(self) -> None:
        settings, area_of = self.session.settings, self.area_reader()
        where = f"“{self.scope.currentText()}” only" if self.scope is not None else ""
        self.live.setChecked(False)

        def step(work: Work) -> Work:
            area = area_of(work)
            work = work.with_found(self.find(work, settings, area), settings.finding, area)
            if brought := work.outlines.take(~is_found(work.outlines)).classes:
                notify(
                    f"Your own outlines of {', '.join(brought)} are kept. To have those found instead, press "
                    "More settings > Forget outlines and nuclei."
                )
            summary = summarise(work.slide, work.structures, work.regions, [area] if area else [])
            here = work.structures.take(within(work.structures, area))
            said, total = in_words(here, summary), counts_in_words(work.structures)
            notify(said if area is None else f"{where}: {said} In all, the slide now has {total}.")
            return work

        self.session.require_current().has_new_outlines = True
        self.session.change(step)

    def _ask_import(self) -> None:
        if path := self.ask_path("Import outlines", patterns_of(outlines.READABLE)):
            self.import_outlines(path)

    def import_outlines(self, path: Path) -> None:
        settings = self.session.settings

        def step(work: Work) -> Work:
            found = outlines.read_structures(path, work.slide, settings.importing)
            notify(f"Imported {counts_in_words(found)}.")
            if any(map(outlines.is_unnamed, found.classes)):
                notify(
                    "To name their class, choose it (--class-name) or map the layers (--class-map), and import again."
                )
            return work.with_imported(found)

        self.session.require_current().has_new_outlines = True
        self.session.change(step)

    def _forget(self) -> None:
        self.session.change(Work.without_own_outlines)

    def _on_click(self, point: np.ndarray) -> None:
        if self.by_click.isChecked() and self.isVisible():
            self.action(lambda: self.outline_at(point))()

    def outline_at(self, point: np.ndarray) -> None:
        finding, state = self.session.settings.finding, self.session.require_current()

        def verdict(work: Work) -> Work:
            finder = gabor.finder_for(work.slide, replace(finding, species=finding.species or state.guessed_species))
            state.guessed_species = state.guessed_species if finding.species else finder.species
            work.check_in_section(drawn := prompted.outline_at(work.slide, finding, "glomerulus", point, finder))
            return work.edited(editing.outlined(work.scene(), drawn.assign(label=0), point))

        self.session.correct(verdict)

    def show_steps(self) -> None:
        work, settings, view, canvas = (
            self.session.work,
            self.session.settings,
            self.view(self.preview_um),
            self.session.canvas,
        )

        def job() -> list[tuple[str, np.ndarray, Box, np.ndarray]]:
            finder = gabor.finder_for(work.slide, settings.finding)
            step = finder.working.step_from(work.slide)
            window = view.scaled(1 / step).clipped(Box.of(finder.working.shape))
            crop, maps = finder.evidence_at(window.centre)
            steps = [(name, picture, window.scaled(step), step) for name, picture in finder.heat(window).items()]
            return steps + [
                (f"centre: {name}", picture, crop.scaled(step), step * WORKING_CROP / len(picture))
                for name, picture in maps.items()
            ]

        def show(steps: list[tuple[str, np.ndarray, Box, np.ndarray]]) -> None:
            for name, picture, box, step in steps if canvas.image in self.session.viewer.layers else ():
                canvas.put(
                    ("step", name),
                    Image,
                    picture.astype(np.float32),
                    box=box,
                    step=step,
                    name=name,
                    colormap="magma",
                    visible=name == "hot spots",
                )

        self.runner.start(job, show)


class Nuclei(_Finding):
    about = "Find nuclei. Measure then counts these, with your corrections, in each structure."
    preview_um = 400

    def build(self) -> None:
        self.image_rows()
        self.setting("nuclei", "stain")
        self.live_row(self.preview)
        self.described = self.row("Also", QCheckBox("each one's shape and texture"), "It takes twice as long.")
        self.buttons(("Find nuclei", self.find_nuclei, "Each gets its area and the structure that holds it."))
        self.refresh()

    def find(self, work: Work, settings: Settings, area: Structures | None) -> Structures:
        if not is_method(settings.measuring.nuclei):
            return read_nuclei(settings.measuring.nuclei, work.slide, settings.importing)
        return find_nuclei(work.slide, settings, area)

    def find_nuclei(self) -> None:
        settings, area_of, is_described = self.session.settings, self.area_reader(), self.described.isChecked()
        self.live.setChecked(False)

        def step(work: Work) -> Work:
            area = area_of(work) if is_method(settings.measuring.nuclei) else None  # a file has those of all the slide
            found = self.find(work, settings, area)
            notify(f"Found {len(found):,} nuclei.")
            if found and is_described and len(found) <= MAX_DESCRIBED_NUCLEI:
                table = nuclei_table(work.slide, found, work.structures, settings.staining)
                found = found.assign(**table.filter(regex="^(parent|nucleus_)"))
            elif found:
                found = _sized(work.slide, found, work.structures)
                if is_described:
                    notify(
                        f"Above {MAX_DESCRIBED_NUCLEI:,} they get no texture here: choose a region, "
                        "or use `nephrolens nuclei --table`."
                    )
            return work.with_nuclei(found, area)

        self.session.change(step)
