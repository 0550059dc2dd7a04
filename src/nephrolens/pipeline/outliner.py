"""The first stages: from a slide to its corrected objects and its regions."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from nephrolens._utils.memory import LARGE_SLIDE_PIXELS, release_after
from nephrolens._utils.progress import notify, silently
from nephrolens.core.classes import ARTEFACT, COMPARTMENTS, PARENT_CLASS, ZONES, canonical
from nephrolens.core.errors import InputError, reading
from nephrolens.core.regions import FOUND, is_found, named_area, settled, split_regions
from nephrolens.core.slide import SAME_PIXEL_SIZE, Slide
from nephrolens.core.structures import Structures, within
from nephrolens.core.tiling import Box
from nephrolens.features.table import Speed
from nephrolens.io.identity import digest
from nephrolens.io.outlines import is_unnamed, read_regions, read_structures, write_structures
from nephrolens.io.settings import FILE_SETTINGS, file_of, to_dict
from nephrolens.io.slides import open_slide
from nephrolens.io.stored import read_stored
from nephrolens.pipeline.corrections import Corrections
from nephrolens.pipeline.inputs import Drawn, Inputs, identity, release_identity
from nephrolens.pipeline.masks import positions_in
from nephrolens.pipeline.stages import ARTEFACTS, ARTEFACTS_FILE, FIND, FOUND_FILE, OPEN, TISSUE, TISSUE_FILE
from nephrolens.pipeline.store import Record, Stage, Store
from nephrolens.segmentation import finders
from nephrolens.segmentation.artefacts import find_artefacts
from nephrolens.segmentation.learned.model import model_files
from nephrolens.segmentation.methods import method_of
from nephrolens.segmentation.nuclei import is_method
from nephrolens.segmentation.sclerosis import LEAST_HUMAN_UM, called, usual_width, widths_of
from nephrolens.segmentation.tissue import find_tissue, remember_tissue
from nephrolens.segmentation.zones import following
from nephrolens.settings import Finding, Settings
from nephrolens.settings.choices import ALL_CLASSES, AUTO_STAIN


class Outliner:
    """The stages of one slide under some settings. It holds no structures, as a whole slide's take 500 MB.

    `memory` lets pipelines on one slide share what is small and slow to find.
    """

    def __init__(
        self,
        inputs: Inputs,
        settings: Settings,
        store: Store | None = None,
        speed: Speed = Speed(),
        memory: dict[Any, Any] | None = None,
    ) -> None:
        self.inputs, self.settings, self.store, self.speed = inputs, settings, store, speed
        self._memory, self._is_shared = {} if memory is None else memory, memory is not None
        self._slide: Slide | None = None

    # Keys

    def key(self, stage: Stage, *computed: object) -> str:
        """Made of all that a stage declares, and of anything that earlier ones have `computed` for it."""
        if stage is FIND and (self.inputs.found_key or self.inputs.own_outlines is not None):
            return str(identity(self.inputs.own_outlines) or self.inputs.found_key)
        values = [getattr(self.inputs if hasattr(self.inputs, name) else self, name) for name in stage.inputs]
        chosen = [self._setting(name) for name in stage.settings]
        earlier = list(map(self.key, stage.after))
        return digest(stage.name, release_identity(), earlier, identity([values, chosen, computed]))

    def _setting(self, name: str) -> object:
        file = file_of(self.settings, name) if name in FILE_SETTINGS else None
        if name == "nuclei" and file and is_method(file.name) and file.is_file():
            return model_files(file)  # its description decides as much as its weights
        return file or to_dict(self.settings)[name]

    def _remembered[Result](self, key: object, make: Callable[[], Result]) -> Result:
        if key not in self._memory:
            self._memory[key] = make()
        return self._memory[key]

    def _finder(self, finding: Finding) -> list[object]:
        return [replace(finding, model=None), self._remembered(finding, lambda: finders.identity(finding))]

    # Open

    def opened(self) -> Record:
        """Its value has the slide's `shape` and `spacing`, so that a finished slide needn't be opened again."""

        def make(_folder: Path) -> dict[str, Any]:
            self._slide = slide = self._open()
            return {"shape": slide.shape, "spacing": slide.spacing}

        assert self.store
        return self.store.kept(OPEN, self.key(OPEN), make, self.inputs.name or "")

    def _open(self) -> Slide:
        slide = open_slide(self.inputs.image, self.inputs.mpp)
        return replace(slide, name=self.inputs.name) if self.inputs.name else slide

    @property
    def slide(self) -> Slide:
        if self._slide is None and self.store:
            with silently():  # `opened` has kept what there is to say
                self._slide = self._open()
        self._slide = self._slide or self._open()
        return self._slide

    @cached_property
    def spacing(self) -> Sequence[float]:
        with silently():
            return self.opened().value["spacing"] if self.store else self.slide.spacing

    @property
    def measured_spacing(self) -> Sequence[float]:
        wanted = self.settings.measuring.measure_at
        is_resampled = wanted and any(abs(size / wanted - 1) > SAME_PIXEL_SIZE for size in self.spacing)
        return (wanted, wanted) if wanted and is_resampled else self.spacing

    def _keep_tissue(self) -> None:
        """Nearly every stage asks for it, and a large slide's takes seconds."""

        def make(folder: Path) -> dict[str, Any]:
            write_structures(folder / TISSUE_FILE, find_tissue(self.slide), None)
            return {}

        if self.store and Box.of(self.slide.shape).area >= LARGE_SLIDE_PIXELS:
            self.store.kept(TISSUE, self.key(TISSUE), make, self.inputs.name or "")
            remember_tissue(self.slide, read_drawn(self.store.folder / TISSUE_FILE, self.slide.shape))

    # Find

    @cached_property
    def finding(self) -> Finding | None:
        """What is looked for. Brought outlines are taken as they are, unless classes are asked for."""
        finding, region = without_artefacts(self.settings.finding), canonical(self.settings.measuring.region or "")
        if self.inputs.structures is not None:
            return finding if finding.classes else None
        are_named = bool(self.settings.finding.classes)
        classes = finding.classes if are_named or finding.model else self.inputs.usual_classes
        if region in ZONES and not {region, ALL_CLASSES} & set(map(canonical, classes)) and not finding.model:
            listed = self._listed_regions()
            classes = classes if listed and region in listed.classes else (*(classes or ["glomerulus"]), region)
        return None if are_named and not classes else replace(finding, classes=classes)

    @property
    def importer(self) -> object:
        how = {name: self._setting(name) for name in vars(self.settings.importing)}
        return self.inputs.structures is not None and [self.inputs.structures, how, self.region_names]

    @property
    def finder(self) -> object:
        return self.finding and self._finder(self.finding)

    @property
    def region_names(self) -> list[str]:
        return [*self.inputs.sections, *filter(None, [self.settings.measuring.region])]

    def find(self, area: Structures | None = None, given: Structures | None = None) -> Structures:
        """What was brought or is `given`, and what is then found besides, in the slide or with its centre in `area`."""
        return self._with_artefacts(self._structures(area, given), area)

    def _structures(self, area: Structures | None = None, given: Structures | None = None) -> Structures:
        self.slide.spacing  # noqa: B018  # say that it is unknown before a slide's worth of labels is read
        if self.inputs.structures is not None:
            given = read_structures(self.inputs.structures, self.slide, self.settings.importing, self.region_names)
            given = given.assign(**{FOUND: 0.0})
        if self.finding is None:
            return Structures.empty(self.slide.shape).assign(**{FOUND: 0.0}) if given is None else given
        objects = split_regions(given, None, self.region_names)[0] if given else None
        found = finders.find(self.slide, self.finding, area, objects or None, bool(self.store)).assign(**{FOUND: 1.0})
        return Structures.concat([given, found]) if given else found

    @property
    def artefact_finder(self) -> str | None:
        """The stain by which artefacts are looked for, if they are: wherever all is found, or they are named."""
        finding, stain = self.settings.finding, self.inputs.stain
        is_named = finding != without_artefacts(finding)
        is_usual = ALL_CLASSES in (*map(str.lower, finding.classes), *self.inputs.usual_classes) and not finding.cropped
        if not (is_named or is_usual) or finding.keep_artefacts:
            return None
        return stain.name if stain else self.settings.staining.stain

    def _with_artefacts(self, outlines: Structures, area: Structures | None = None) -> Structures:
        """Artefacts that were brought take the place of any that would be found."""
        stain, slide = None if ARTEFACT in outlines.classes else self.artefact_finder, self.slide

        def find() -> Structures:
            found = find_artefacts(slide, None if stain == AUTO_STAIN else stain, area.bounds() if area else None)
            return found.take(within(found, area)).assign(**{FOUND: 1.0})

        def make(folder: Path) -> dict[str, Any]:
            if stain and (found := find()):
                write_structures(folder / ARTEFACTS_FILE, found, None)
            return {}

        if self.store and area is None:
            record = self.store.kept(ARTEFACTS, self.key(ARTEFACTS, stain), make, self.inputs.name or "")
            found = read_drawn(self.store.folder / ARTEFACTS_FILE, slide.shape) if record.files else None
        else:
            found = find() if stain else None
        return Structures.concat([outlines, found]) if found else outlines

    def keep_found(self) -> Record:
        def make(folder: Path) -> dict[str, Any]:
            if self.finding:
                self._keep_tissue()
            write_structures(folder / FOUND_FILE, found := self._structures(), None)
            if unnamed := list(filter(is_unnamed, (name for name in found.classes if name not in self.region_names))):
                notify(
                    f"Outlines without a class are measured as {', '.join(unnamed)}. For read-outs such as the density "
                    "of glomeruli, name the class (--class-name), or that of each layer (--class-map)."
                )
            return {"widths": widths_of(self.slide, found, is_found(found))} if self.finding else {}

        assert self.store
        return self.store.kept(FIND, self.key(FIND), make, self.inputs.name or "")

    def found(self) -> Structures:
        if (own := self._drawn(self.inputs.own_outlines)) is not None:
            if self.store:
                notify(
                    f"{self.slide.name} keeps the outlines that you made of it in Segment. For the study's own, open "
                    "it and press Segment > More settings > Forget outlines and nuclei."
                )
            return own
        if not self.store:
            return self.find()
        self.keep_found()
        release_after(Box.of(self.slide.shape).area)
        return self._with_artefacts(read_drawn(self.store.folder / FOUND_FILE, self.slide.shape))

    # Correct

    def _drawn(self, drawn: Drawn) -> Structures | None:
        return read_drawn(drawn, self.slide.shape) if isinstance(drawn, Path) else drawn

    @cached_property
    def _corrections(self) -> Corrections:
        outlines = self._drawn(self.inputs.corrections)
        return Corrections.none(self.slide.shape) if outlines is None else Corrections(outlines)

    def _listed_regions(self) -> Structures | None:
        listed = read_regions(self.inputs.regions, self.slide, self.settings.importing, self.region_names)
        parts = [one.assign(**{FOUND: 0.0}) for one in (listed, self._drawn(self.inputs.own_regions)) if one]
        return Structures.concat(parts) if parts else None

    @property
    def finder_of_parts(self) -> object:
        return self.inputs.corrections is not None and self._finder(self.settings.finding)

    def corrected(self) -> tuple[Structures, Structures | None]:
        """The objects with the user's corrections, and the regions that count."""
        found, is_human = self.found(), self.inputs.is_human
        found = found if is_human is None else called(found, is_human, is_found(found))
        if self.inputs.corrections is None:
            return self.split(found)
        found = self._with_zones_following(found)
        structures = self._corrections.without_nuclei().applied_to(found, lambda one: self._completed(one, found))
        return self.split(structures)

    def _with_zones_following(self, found: Structures) -> Structures:
        """Cortex is told from medulla by the glomeruli, so a false or a missed one must not go on deciding it."""
        is_ruled = found.is_class(*ZONES) & is_found(found)
        if "confidence" in found.objects:  # then a model was taught them
            is_ruled &= found.objects["confidence"].isna().to_numpy()
        if not (is_ruled.any() and self.slide.known_spacing):
            return found
        zones, before = found.take(is_ruled), found.of_class("glomerulus")
        corrections = Corrections(self._corrections.outlines.of_class(*COMPARTMENTS))
        after = corrections.applied_to(before).of_class("glomerulus")
        if len(before) == len(after) and (positions_in(before, after) >= 0).all():
            return found
        key = identity([zones, before, after, self.slide.mpp])
        if self._memory.get(ZONES, [None])[0] != key:  # only the last is kept, as they are large
            self._memory[ZONES] = key, following(zones, before, after, self.slide.mpp)
        moved = self._memory[ZONES][1]
        return Structures.concat([found.keeping(~is_ruled), moved.assign(**{FOUND: 1.0})]) if moved else found

    def split(self, outlines: Structures) -> tuple[Structures, Structures | None]:
        """The objects among some outlines, and their regions together with those that were listed or drawn."""
        structures, regions = split_regions(outlines, self._listed_regions(), self.region_names)
        return structures, settled(regions, self.inputs.sections)

    def _completed(self, drawn: Structures, found: Structures) -> Structures:
        """One drawn object, with the part and the call that the others of its class have, or would have had."""
        others, finding = found.of_class(*drawn.classes), self.settings.finding
        wanted = self.finding.classes if self.finding and not others else ()
        parts = [part for part in PARENT_CLASS if {part, ALL_CLASSES} & {*found.classes, *map(canonical, wanted)}]
        is_called = others.objects.reindex(columns=["sclerosed"]).notna().any(axis=None) if others else self.finding
        has_parts = drawn.is_class(*(PARENT_CLASS[part] for part in parts)).any()
        if not (has_parts or is_called) or self.slide.is_gray or not self.slide.known_spacing:
            return drawn
        is_human = self.inputs.is_human
        if is_human is None and not finding.species and (width := usual_width([widths_of(self.slide, others)])):
            is_human = width >= LEAST_HUMAN_UM  # one glomerulus can't tell
        key = finding, is_human, self.inputs.content, self.slide.spacing, identity(drawn.assign(label=0))
        seen = self._remembered(key, lambda: finders.parts_of(self.slide, finding, drawn, is_human))
        return seen.of_class(*parts, *drawn.classes * bool(is_called))

    def areas(self, regions: Structures | None) -> list[Structures]:
        """The regions that an object's centre must lie in: its row's section, and the chosen region."""
        return [named_area(regions, name) for name in (self.inputs.section, self.settings.measuring.region) if name]


def without_artefacts(finding: Finding) -> Finding:
    """They have a finder of their own, unless a user's model was taught them."""
    others = tuple(name for name in finding.classes if canonical(name) != ARTEFACT)
    if finding.model and others != finding.classes and ARTEFACT in method_of(finding).findable(finding):
        return finding
    return replace(finding, classes=others)


def read_drawn(path: Path, shape: tuple[int, int]) -> Structures:
    """Structures that were stored with a slide."""
    with reading(path, "structures"):
        structures = read_stored(path)
    if structures.shape != shape:
        raise InputError(f"{path} was made on an image of another size: move it away.")
    return structures
