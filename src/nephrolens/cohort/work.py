"""All that a user has done on one slide. Each change is saved at once, and gives a new `Work`."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from nephrolens._utils.progress import notify
from nephrolens.cohort import format_1
from nephrolens.cohort.folder import (
    BORROWED,
    NUCLEI,
    OUTLINES,
    REGIONS,
    SLIDE,
    USER_FILES,
    SlideFolder,
    recall,
)
from nephrolens.cohort.history import History
from nephrolens.cohort.kept_table import read_measured, write_measured
from nephrolens.cohort.sheet import Entry
from nephrolens.cohort.study import Study
from nephrolens.core.classes import ARTEFACT, SEARCHED, ZONES, canonical
from nephrolens.core.errors import InputError
from nephrolens.core.regions import FOUND, is_found, named_area
from nephrolens.core.slide import PixelSize, Slide
from nephrolens.core.structures import Structures, within
from nephrolens.core.tiling import Box
from nephrolens.io.identity import content_of
from nephrolens.io.settings import to_dict
from nephrolens.pipeline.corrections import REJECTED, Corrections, Edit
from nephrolens.pipeline.editing import Scene
from nephrolens.pipeline.inputs import Inputs, release_identity
from nephrolens.pipeline.masks import difference, overlaps
from nephrolens.pipeline.measuring import Measurement, check_outlined
from nephrolens.pipeline.patching import Measured, patched
from nephrolens.pipeline.pipeline import Pipeline
from nephrolens.segmentation.artefacts import find_artefacts
from nephrolens.segmentation.overlaps import still_unmapped
from nephrolens.settings import Finding, Settings, Staining
from nephrolens.settings.choices import ALL_CLASSES
from nephrolens.stains.model import StainModel

CHANGED_MEANWHILE = "Another window or a run has changed this slide's work meanwhile: open the slide again."
_SAVED = ("own_outlines", "history", "drawn_regions", "nuclei")


@dataclass(frozen=True, eq=False)
class Work:
    """A slide in the window. Without a `folder`, as for an image that has no file, nothing is saved.

    Attributes
    ----------
    own_outlines, finding, nuclei
        As they were found or imported, and how they were found, where that is known.
    borrowed
        The objects of the user's own layers, which for now stand in for the outlines, and leave them as they are.
    structures, regions, by_class
        With the corrections applied.
    outdated
        The work that was last measured, while its table has yet to follow the corrections.
    saved
        The content of the user's files, as they were read or last written here.
    """

    slide: Slide
    folder: SlideFolder | None
    own_outlines: Structures
    history: History
    structures: Structures
    study: Study | None = None
    entry: Entry | None = None
    finding: Finding | None = None
    borrowed: Structures | None = None
    drawn_regions: Structures | None = None
    regions: Structures | None = None
    nuclei: Structures | None = None
    measured: Measured | None = None
    outdated: Work | None = None
    object_classes: tuple[str, ...] = ()
    by_class: dict[str, Structures] = field(default_factory=dict)
    saved: dict[str, str | None] = field(default_factory=dict)
    memory: dict[Any, Any] = field(default_factory=dict)

    @classmethod
    def open(
        cls,
        slide: Slide,
        folder: SlideFolder | None,
        study: Study | None = None,
        entry: Entry | None = None,
        *,
        with_table: bool = True,
    ) -> Self:
        nothing = Structures.empty(slide.shape)
        work = cls(slide, folder, nothing, History.starting_at(Corrections.none(slide.shape)), nothing, study, entry)
        if folder is None:
            return work
        noted = recall(folder.path, SLIDE)
        finding = Finding(**noted["finding"]) if noted.get("finding") else None
        work = replace(
            work,
            slide=slide.with_pixel_size(noted.get("spacing")),
            own_outlines=folder.outlines() or nothing,
            finding=study.settings.finding if study and not folder.file(OUTLINES).is_file() else finding,
            saved={what: content_of(folder.file(what)) for what in USER_FILES},
            borrowed=None if study else folder.read(BORROWED),
            history=History.of(folder, slide.shape),
            drawn_regions=folder.read(REGIONS),
            nuclei=folder.read(NUCLEI),
        )
        with suppress(InputError):  # a damaged table is only measured again
            work = replace(work, measured=read_measured(folder, work.slide, study, entry) if with_table else None)
        return work._settled()

    @classmethod
    def of_entry(cls, study: Study, entry: Entry) -> Self:
        """A study's slide with its corrected objects, and without its table."""
        return cls.open(study.slide(entry), study.folder(entry), study, entry, with_table=False)

    @staticmethod
    def check_owner(folder: SlideFolder, entry: Entry | None) -> None:
        owner, own = folder.owner()[0], entry and entry.content
        if owner and own and owner != own and not format_1.is_fingerprint(own):
            raise InputError(CHANGED_MEANWHILE)

    @property
    def corrections(self) -> Corrections:
        return self.history.corrections

    def scene(self, edits: Sequence[Edit] = ()) -> Scene:
        is_derived = "interstitium" not in self.object_classes
        return Scene(self.slide.shape, self.by_class, tuple(edits), is_derived, self.corrections.having(REJECTED))

    @property
    def outlines(self) -> Structures:
        return self.own_outlines if self.borrowed is None else self.borrowed

    @property
    def corrected_nuclei(self) -> Structures | None:
        return None if self.nuclei is None else self.corrections.of_nuclei().applied_to(self.nuclei)

    @property
    def section(self) -> Structures | None:
        """The part of the slide that its row in a study stands for, if that isn't all of it."""
        return named_area(self.regions, self.entry.section) if self.entry and self.entry.section else None

    def is_drawn_like(self, other: Work) -> bool:
        return all(getattr(self, name) is getattr(other, name) for name in _SAVED)

    def pipeline(self, settings: Settings | None = None, stain: StainModel | None = None) -> Pipeline:
        """A slide of a study is measured as the study does it, whatever else `settings` say besides the features."""
        if self.study and self.entry:
            own = self.study.pipeline(self.entry)
            inputs, chosen = replace(own.inputs, image=self.slide, mpp=None), settings and settings.measuring
            settings = (
                own.settings.changed(features=chosen.features, subcompartments=chosen.subcompartments)
                if chosen
                else own.settings
            )
        else:
            inputs = Inputs(self.slide, usual_classes=(ALL_CLASSES,), stain=stain)
            settings = (settings or Settings()).changed(self.finding or Finding(), normalise=False)
        drawn: dict[str, Any] = {
            "own_regions": self.drawn_regions,
            "own_nuclei": self.nuclei,
            "corrections": self.corrections.outlines,
        }
        return Pipeline(replace(inputs, own_outlines=self.outlines, **drawn), settings, memory=self.memory)

    def _corrected(self) -> tuple[Structures, Structures | None]:
        pipeline = self.pipeline()
        if (model := pipeline.settings.finding.model) and not Path(model).is_file():  # the slide must open all the same
            notify(f"There is no model at {model}, so the shipped one completes what you draw.")
            pipeline.settings = pipeline.settings.changed(model=None, classes=None)
        return pipeline.corrected()

    def _settled(self) -> Self:
        """With the corrections applied."""
        structures, regions = self._corrected()
        brought = set(self.outlines.objects["class"][~is_found(self.outlines)])
        in_shapes_layers = set(self.drawn_regions.classes if self.drawn_regions else ()) - brought
        parts = [structures, regions and regions.take(~regions.is_class(*in_shapes_layers)), self.corrected_nuclei]
        measured = self.measured or (self.outdated and self.outdated.measured)
        parts += [measured.interstitium] if measured and "interstitium" not in structures.classes else []
        by_class = {
            name: _as_before(part.of_class(name), self.by_class.get(name))
            for part in parts
            if part
            for name in part.classes
            if name != SEARCHED
        }
        return replace(
            self, structures=structures, regions=regions, by_class=by_class, object_classes=tuple(structures.classes)
        )

    def _changed(self, files: Mapping[str, Structures | None], outdated: Work | None = None, **fields: Any) -> Self:
        """The `files` are saved, or deleted, only once the change is known to work, so that the slide always opens."""
        work, folder = replace(self, **fields, measured=None, outdated=outdated)._settled(), self.folder
        if folder is None:
            return work
        self.check_owner(folder, self.entry)
        if not folder.is_as_drawn({what: self.saved[what] for what in files.keys() & self.saved}):
            raise InputError(CHANGED_MEANWHILE)
        for what, structures in files.items():
            folder.file(what).unlink(missing_ok=True) if structures is None else folder.write(what, structures)
        return replace(
            work, saved=self.saved | {what: content_of(folder.file(what)) for what in files.keys() & self.saved}
        )

    def with_pixel_size(self, mpp: PixelSize) -> Self:
        if self.study:
            raise InputError("A study's pixel sizes come from its sheet: change the `mpp` column, and run it again.")
        work = self._changed({}, slide=self.slide.with_pixel_size(mpp))
        if self.folder:
            self.folder.note(spacing=work.slide.spacing)
        return work

    def with_imported(self, imported: Structures) -> Self:
        """In place of all outlines."""
        outlines = imported.assign(**{FOUND: 0.0})
        return self._changed({OUTLINES: outlines, BORROWED: None}, own_outlines=outlines, borrowed=None)

    def borrowing(self, objects: Structures | None) -> Self:
        """With other objects in place of the outlines, or with those again. A study never measures the others."""
        old, is_repainted = self.borrowed, bool(self.borrowed is not None and objects is not None)
        if old is not None and objects is not None and _as_before(objects, old) is old:
            return self
        outdated = (self if self.measured else self.outdated) if is_repainted else None
        return self._changed({} if self.study else {BORROWED: objects}, borrowed=objects, outdated=outdated)

    def find(self, finding: Finding, area: Structures | None = None, staining: Staining | None = None) -> Structures:
        """What a method finds besides the outlines that the user brought, which always win."""
        outlines = self.own_outlines or self.outlines
        inputs = replace(self.pipeline().inputs, structures=None, usual_classes=(ALL_CLASSES,))
        both = Pipeline(inputs, Settings(finding, staining or Staining())).find(
            area, outlines.take(~is_found(outlines))
        )
        return both.keeping(is_found(both))

    def with_found(self, found: Structures, finding: Finding, area: Structures | None = None) -> Self:
        """`found` in place of what was found before in `area`: of the classes that were looked for, or of all."""
        old, named = self.own_outlines or self.outlines, set(map(canonical, finding.classes))
        if self.study and area and (partial := set(found.classes) - {*old.classes, ARTEFACT}):
            raise InputError(
                f"No {min(partial)} was found on the rest of this slide, which its study would count as empty: "
                "set “Where” to Whole image."
            )
        is_redone = old.is_class(*named, *found.classes) | (ALL_CLASSES in named or not (named or finding.model))
        is_redone &= is_found(old) & within(old, area)
        if area is not None:  # zones rest on all of a slide's glomeruli, so a search of a part only adds to them
            is_redone &= ~old.is_class(*ZONES)
            found = found.without(old.of_class(*ZONES), found.is_class(*ZONES))
        kept = old.take(~is_redone)
        after = found.objects["class"].map(kept.objects.groupby("class")["label"].max()).fillna(0)
        found = found.assign(label=found.labels + after.to_numpy(np.int64))
        outlines = replace(Structures.concat([kept, found]), unmapped=still_unmapped(old, found))
        work = self._changed(
            {OUTLINES: outlines, BORROWED: None}, own_outlines=outlines, borrowed=None, finding=finding
        )
        if self.folder:
            self.folder.note(finding={name: to_dict(Settings(finding))[name] for name in vars(finding)})
        return work

    def with_artefacts(self, stain: str | None) -> Self:
        """With those of the whole slide in that `stain`, or with none. Any that were brought or taught stay instead."""
        old = self.outlines.of_class(ARTEFACT)
        if not is_found(old).all() or old.objects.filter(["confidence"]).notna().any(axis=None):
            return self
        if (key := (ARTEFACT, stain, self.slide.spacing)) not in self.memory:
            self.memory[key] = find_artefacts(self.slide, stain) if stain else Structures.empty(self.slide.shape)
        if np.array_equal(old.runs, (found := self.memory[key]).runs):
            return self
        others = self.outlines.keeping(~self.outlines.is_class(ARTEFACT))
        outlines = Structures.concat([others, found.assign(**{FOUND: 1.0})])
        if self.borrowed is None:
            return self._changed({OUTLINES: outlines}, own_outlines=outlines)
        return self._changed({BORROWED: outlines}, borrowed=outlines)

    def with_nuclei(self, found: Structures, area: Structures | None) -> Self:
        """Nuclei of the whole slide, or of `area`. Measuring finds those of any part that was not searched."""
        if area is not None:
            old = self.nuclei or Structures.empty(self.slide.shape)
            is_partial = self.nuclei is None or SEARCHED in old.classes
            searched = [
                Structures(area.objects[["label"]], area.runs, area.offsets, area.shape).assign(**{"class": SEARCHED})
            ]
            kept = old.take(old.is_class(SEARCHED) | ~within(old, area))
            found = Structures.concat([kept, found, *searched * is_partial]).numbered()
        return self._changed({NUCLEI: found}, nuclei=found)

    def with_regions(self, drawn: Structures) -> Self:
        return self._changed({REGIONS: drawn}, drawn_regions=drawn)

    def without_own_outlines(self) -> Self:
        """Without the outlines and nuclei that were found or imported here. Corrections and regions stay."""
        outlines = (self.folder and self.folder.found()) or Structures.empty(self.slide.shape)
        return self._changed(
            dict.fromkeys([OUTLINES, NUCLEI, BORROWED]),
            own_outlines=outlines,
            nuclei=None,
            borrowed=None,
            finding=self.study.settings.finding if self.study else None,
        )

    def with_history(self, history: History) -> Self:
        return self._changed(history.files, history=history, outdated=self if self.measured else self.outdated)

    def corrected(self, corrections: Corrections) -> Self:
        return self.with_history(self.history.then(corrections))

    def edited(self, *edits: Edit) -> Self:
        """Each edit is a step of its own to undo."""
        return self.with_history(self.history.with_edits(*edits))

    def check_editable(self, names: Iterable[str]) -> None:
        for name in names:
            if name == "nucleus" and self.nuclei is None:
                raise InputError("Find the nuclei first, in the Nuclei widget; then correct them here.")
            if self.drawn_regions and name in self.drawn_regions.classes and name not in self.by_class:
                raise InputError(f"You drew the {name} yourself: change it in its own layer, with napari's tools.")

    def check_in_section(self, *changed: Structures) -> None:
        """Each section of a slide has corrections of its own, so one that is made on another would count nowhere."""
        if (section := self.section) and not any(overlaps(part, section).any() for part in changed):
            raise InputError("That lies outside this row's section: under Slides, double-click the row that it is in.")

    def measurement(
        self,
        settings: Settings,
        areas: Sequence[Structures],
        classes: Sequence[str] = (),
        stain: StainModel | None = None,
    ) -> Measurement:
        return self.pipeline(settings, stain).measurement(self.structures, self.regions, areas, classes)

    def measure(self, settings: Settings, area: Structures | None) -> Self:
        check_outlined(self.structures)
        measurement = self.measurement(settings, [area] if area else [])
        measurement.check_objects()
        return self._with_measured(Measured.of(measurement, settings, area))

    def refreshed(self, before: Work | None = None) -> Self:
        """With the last table, or that of `before`, measured again around whatever has changed."""
        before = before or self.outdated
        if before is None or not (measured := before.measured):
            return self
        stain = measured.stain if measured.release == release_identity() else None
        pipeline, limits = self.pipeline(measured.settings, stain), list(filter(None, [measured.area]))

        def measure(structures: Structures, area: Structures) -> Measurement:
            return pipeline.measurement(structures, self.regions, [area, *limits])

        old, new = (
            {name: own for name, own in work.by_class.items() if name in (*work.object_classes, "nucleus")}
            for work in (before, self)
        )
        regions, blanks = (difference(one(before), one(self)) for one in (Work._regions, Work._blanks))
        # The stain is calibrated on all that is left of the slide, or of its section.
        recalibrates = set(regions.classes) - set(ZONES)
        if measured.release != release_identity() or ("tubule" in old) != ("tubule" in new) or recalibrates:
            whole = pipeline.measurement(self.structures, self.regions, limits)
            return self._with_measured(Measured.of(whole, measured.settings, measured.area))
        ground = Structures.concat([regions, blanks])
        return self._with_measured(patched(measured, old, new, ground, self.structures, self.slide, measure))

    def _regions(self) -> Structures:
        return self.regions or Structures.empty(self.slide.shape)

    def _blanks(self) -> Structures:
        return self.corrections.blanks

    def _with_measured(self, measured: Measured) -> Self:
        if self.folder and not self.study:  # a study's own tables are written by its run
            write_measured(self.folder, self.slide, measured)
        by_class = {
            name: own for name, own in self.by_class.items() if name != "interstitium" or name in self.object_classes
        }
        if measured.interstitium and "interstitium" not in by_class:
            by_class["interstitium"] = _as_before(measured.interstitium, self.by_class.get("interstitium"))
        return replace(self, measured=measured, outdated=None, by_class=by_class)


def _as_before(new: Structures, old: Structures | None) -> Structures:
    """A class that is as before keeps its object, so its layer needs no redrawing."""
    if old and np.array_equal(old.runs, new.runs) and old.objects.equals(new.objects):
        return old
    new.query(Box(0, 0, 1, 1))  # builds its index now, and not while the viewer waits
    return new
