"""The later stages: from a slide's corrected objects to their table."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from nephrolens._utils.memory import release_after
from nephrolens._utils.progress import notify, silently
from nephrolens.core.classes import CORTEX, SEARCHED
from nephrolens.core.regions import excluded, is_found, named_area, without_excluded
from nephrolens.core.slide import SAME_PIXEL_SIZE, Slide
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.features import histolens, nuclear_morphometry
from nephrolens.features.family import Nuclei, Protocol
from nephrolens.features.quantities import Survey, survey
from nephrolens.io.outlines import write_structures
from nephrolens.io.tables import write_table
from nephrolens.pipeline import calibration, nuclei
from nephrolens.pipeline.calibration import Calibration, needs_stain, tissue_pixels
from nephrolens.pipeline.corrections import REJECTED
from nephrolens.pipeline.inputs import DRAWN_INPUTS, identity, release_identity
from nephrolens.pipeline.measuring import Measurement, chosen_objects
from nephrolens.pipeline.outliner import Outliner
from nephrolens.pipeline.protocol import families_for, protocol_for
from nephrolens.pipeline.reuse import FINGERPRINT, EarlierRows, fingerprints
from nephrolens.pipeline.stages import (
    CALIBRATE,
    FIND,
    FINGERPRINTS_FILE,
    MEASURE,
    NUCLEI,
    ROW,
    STRUCTURES_FILE,
    TABLE_FILE,
)
from nephrolens.pipeline.store import Record
from nephrolens.pipeline.summary import COLOR_COLUMNS, summarise
from nephrolens.segmentation import subcompartments
from nephrolens.segmentation.interstitium import with_interstitium
from nephrolens.segmentation.learned.runtime import precision
from nephrolens.segmentation.learned.tubules import SHARP_MPP
from nephrolens.segmentation.nuclei import COARSEST_MPP, is_method, why_no_nuclei
from nephrolens.segmentation.sampling import sample_of
from nephrolens.segmentation.tissue import find_tissue, remember_tissue
from nephrolens.stains.model import StainModel
from nephrolens.stains.reinhard import color_statistics
from nephrolens.stains.shading import evenly_lit


def _moved(part: Any, source: Slide, slide: Slide) -> Any:
    return part.transformed(source.step_from(slide), 0, slide.shape) if isinstance(part, Structures) else part


class Pipeline(Outliner):
    """The one way from a slide to its table, for functions, commands, studies and widgets."""

    # Calibrate

    @property
    def is_quantified(self) -> bool:
        """Whether its study has settled on a stain whose positive share is a read-out."""
        return bool(self.inputs.stain and self.inputs.stain.stain.is_quantified)

    @property
    def staining(self) -> object:
        own = [self.inputs.stain, self.inputs.is_stain_assumed] if self.inputs.stain else self.settings.staining
        return (needs_stain(self.settings.measuring) or self.is_quantified) and own

    def _resampled(self, slide: Slide) -> Slide:
        wanted = self.settings.measuring.measure_at
        return slide.resampled(wanted) if wanted else slide

    def calibrated(
        self, structures: Structures, regions: Structures | None, wants_stain: bool = True, wants_levels: bool = True
    ) -> Calibration:
        """It depends on no object, so that correcting one changes the numbers of no other."""
        slide, inputs, left_out = evenly_lit(self.slide), self.inputs, excluded(regions)
        section = named_area(regions, inputs.section) if inputs.section else None

        def make(_folder: Path | None = None) -> dict[str, Any]:
            own = inputs.reference_colors and color_statistics(tissue_pixels(slide, excluded=left_out)).tolist()
            made = Calibration(None, own, inputs.reference_colors)
            if not wants_stain:
                return made.to_dict()
            stain = inputs.stain or calibration.slide_stain(slide, self.settings.staining, structures)
            if inputs.is_stain_assumed:
                calibration.check_stain(slide, structures, stain.name)
            if not wants_levels:
                return replace(made, stain=stain).to_dict()
            if slide is not self.slide:
                notify(f"The light in {slide.name} falls off towards the edges, and is evened out.")
            white, sample = self.settings.staining.white, sample_of(slide, left_out, section)
            made = replace(made, stain=calibration.calibrate(slide, sample, stain, white, regions))
            source = made.applied_to(self.slide)
            if (measured := self._resampled(source)) is not slide:
                remember_tissue(measured, _moved(find_tissue(slide), source, measured))
                sample = sample_of(measured, *(_moved(one, source, measured) for one in (left_out, section)))
                with silently():
                    other = calibration.calibrate(source, sample, stain, None if own else white, regions)
                made = replace(made, measured_stain=other)
            return made.to_dict()

        if slide.is_gray:
            return Calibration()
        if not (self.store or self._is_shared):
            return Calibration.from_dict(make())
        key = self.key(
            CALIBRATE,
            wants_stain,
            wants_levels,
            self.inputs.stain or self.settings.staining,
            left_out,
            calibration.marks_among(regions),
            section,
        )
        kept = self.store.kept(CALIBRATE, key, make, slide.name).value if self.store else self._remembered(key, make)
        return Calibration.from_dict(kept)

    # Quantify

    def survey(self, structures: Structures, regions: Structures | None, area: Structures | None = None) -> Survey:
        """The marker in the tissue, in each region and in each class of the corrected objects, within any `area`."""
        self.slide.spacing  # noqa: B018  # an unknown pixel size is the first thing to report
        self.slide.require_color("quantifying a stain")
        stain, areas = self.calibrated(structures, regions).stain, [*filter(None, [area]), *self.areas(regions)]
        assert stain
        structures = without_excluded(structures, regions)
        structures = with_interstitium(self.slide, structures, areas[0].bounds() if areas else None)
        return survey(self.slide, stain, structures, regions, areas, self.speed.workers)

    # Nuclei

    def _given_nuclei(self, structures: Structures) -> Structures | None:
        if (own := self._drawn(self.inputs.own_nuclei)) is not None:
            return self._corrections.of_nuclei().applied_to(own)
        source, method = self.inputs.nuclei, self.settings.measuring.nuclei
        if source is None and not is_method(method):
            source = nuclei.nuclei_file(method)
        if source is None:
            return structures.of_class("nucleus") if "nucleus" in structures.classes else None
        return nuclei.read_nuclei(source, self.slide, self.settings.importing)

    def _counted(
        self,
        slide: Slide,
        searched: Structures,
        given: Structures | None,
        protocol: Protocol,
        colors: Calibration,
        is_kept: bool,
    ) -> Nuclei | None:
        families, method = families_for(slide, self.settings.measuring), self.settings.measuring.nuclei
        by_masks = given is not None or protocol.rules.nuclei.channel == subcompartments.FOUND
        with_masks, described = histolens.FAMILY in families and by_masks, nuclear_morphometry.FAMILY in families
        if not (with_masks or any(family.reads == "nuclei" for family in families)):
            return None

        def count() -> Nuclei | None:
            return nuclei.count_nuclei(slide, searched, method, given, protocol, described, with_masks)

        def make(folder: Path) -> dict[str, Any]:
            if counted := count():
                nuclei.write_counted(folder, counted)
            return {}

        if not (self.store and is_kept):
            return count()
        colors = colors if described or method == "watershed" else replace(colors, stain=None, measured_stain=None)
        key = self.key(NUCLEI, searched, given, colors, described and protocol.bin_width, with_masks)
        record = self.store.kept(NUCLEI, key, make, slide.name)
        return nuclei.read_counted(self.store.folder, with_masks) if record.files else None

    # Measure

    def measurement(
        self,
        structures: Structures,
        regions: Structures | None,
        areas: Sequence[Structures] = (),
        classes: Sequence[str] = (),
    ) -> Measurement:
        """The corrected objects, calibrated, less what is excluded, and with the interstitium.

        Only those whose centroids lie in all `areas` are chosen, and of them only some `classes`, if any are named.
        """
        self.slide.spacing  # noqa: B018  # an unknown pixel size is the first thing to report
        areas, families = [*areas, *self.areas(regions)], families_for(self.slide, self.settings.measuring)
        given = self._given_nuclei(structures)
        wants_stain = needs_stain(self.settings.measuring, given is None or SEARCHED in given.classes)
        wants_levels = bool(self.store) or any(family.reads == "color" for family in families)  # a study reports them
        colors = self.calibrated(structures, regions, wants_stain or self.is_quantified, wants_levels)
        source = colors.applied_to(self.slide)
        protocol = protocol_for(source, self.settings, colors.measured_stain or colors.stain)
        structures = without_excluded(structures, regions)
        if not classes or "interstitium" in classes:
            structures = with_interstitium(source, structures, areas[0].bounds() if areas else None)
        outlined, slide = structures, self._resampled(source)
        if slide is not source:
            if max(source.spacing) > slide.mpp * (1 + SAME_PIXEL_SIZE):
                notify(
                    f"{slide.name} is enlarged from {source.mpp:.4g} to {slide.mpp:.4g} µm per pixel, "
                    "which smooths its texture."
                )
            structures, regions, custom, *areas = (
                _moved(part, source, slide) for part in [structures, regions, protocol.rules.custom, *areas]
            )
            protocol = replace(protocol, rules=replace(protocol.rules, custom=custom))
        chosen = chosen_objects(structures, areas, classes)

        def find_nuclei(due: np.ndarray) -> Nuclei | None:
            searched, is_kept = (
                structures.take(due) if len(due) < len(structures) else structures,
                len(due) == len(chosen),
            )
            cannot_find = given is None and (nuclear_morphometry.FAMILY in families or why_no_nuclei(source))
            if cannot_find or max(slide.spacing) <= COARSEST_MPP:
                return self._counted(slide, searched, _moved(given, source, slide), protocol, colors, is_kept)
            # One coarse slide in a study must not take the nuclei from the others, which are counted as scanned.
            step = source.step_from(slide)
            searched = searched.transformed(1 / step, 0, source.shape)
            found = self._counted(source, searched, given, protocol, colors, is_kept)
            return found and Nuclei(
                (found.centroids + 0.5) * step - 0.5,
                found.measures,
                found.masks and found.masks.transformed(step, 0, slide.shape),
            )

        return Measurement(
            slide,
            structures,
            regions,
            chosen,
            families,
            protocol,
            find_nuclei,
            self.speed,
            outlined,
            colors.stain,
            partial(self.key, ROW, colors, given, protocol.rules.custom),
        )

    def measured(self) -> Record:
        """Do whatever stages the store lacks. The record's value has the slide's `summary`."""
        assert self.store
        return self.store.kept(MEASURE, self.key(MEASURE), self._measure_into, self.inputs.name or "")

    def _write_table(self, folder: Path, measurement: Measurement) -> None:
        assert self.store
        present, written = fingerprints(measurement.structures, measurement.row_key()), []
        if (record := self.store.whole(MEASURE)) and FINGERPRINTS_FILE in record.files:
            earlier = EarlierRows.of(self.store.folder / TABLE_FILE, self.store.folder / FINGERPRINTS_FILE, present)
            measurement = replace(measurement, earlier=earlier)

        def parts() -> Iterator[pd.DataFrame]:
            for part in measurement.parts_by_position():
                written.append(present[part.index])
                yield part

        write_table(folder / TABLE_FILE, parts())
        write_table(folder / FINGERPRINTS_FILE, pd.DataFrame({FINGERPRINT: np.concatenate(written)}))

    def _has_rough_tubules(self, structures: Structures, stain: StainModel | None) -> bool:
        """Whether they were found where many merge, or are missed and pass for interstitium."""
        is_foreign = stain is not None and not stain.stain.shows_tubules and not self.settings.finding.model
        is_unclear = is_foreign or self.slide.mpp > SHARP_MPP
        return is_unclear and bool(is_found(structures)[structures.is_class("tubule")].any())

    def _measure_into(self, folder: Path) -> dict[str, Any]:
        drawn, slide = identity({what: getattr(self.inputs, name) for what, name in DRAWN_INPUTS.items()}), self.slide
        self.opened()
        self._keep_tissue()
        structures, regions = self.corrected()
        measurement = self.measurement(structures, regions)
        stain, structures = measurement.stain, measurement.outlined  # and so lets go of the copy without interstitium
        self._write_table(folder, measurement)
        summary: dict[str, Any] = {"scanned_mpp": slide.mpp, "measured_mpp": measurement.slide.mpp}
        summary |= {"networks": precision(), "rough_tubules": int(self._has_rough_tubules(structures, stain))}
        summary |= dict(zip(("height_um", "width_um"), np.multiply(slide.shape, slide.spacing).tolist(), strict=True))
        summary |= {
            "objects": len(measurement.chosen),
            "rejected": len(self._corrections.without_nuclei().having(REJECTED)),
        }
        del measurement  # with its nuclei, before the structures are copied
        release_after(pixels := Box.of(slide.shape).area)
        write_structures(folder / STRUCTURES_FILE, Structures.concat([structures, *filter(None, [regions])]), None)
        quantities = {} if stain is None else calibration.as_columns(stain)
        if stain and self.is_quantified:
            quantities |= survey(slide, stain, structures, regions, self.areas(regions), self.speed.workers).summary()
        if not (regions and CORTEX in regions.classes):  # only its shares need the other compartments
            structures = structures.of_class("glomerulus")
        release_after(pixels)
        summary |= summarise(slide, structures, regions, areas := self.areas(regions))
        for name in ("tubule", "interstitium") if summary["rough_tubules"] else ():
            summary.pop(f"{name}_share_of_cortex", None)
        if not slide.is_gray:
            colors = color_statistics(tissue_pixels(slide, areas[:1], excluded(regions))).tolist()
            summary |= dict(zip(COLOR_COLUMNS, colors[0], strict=True)) | quantities
        summary = {key: None if value != value else value for key, value in summary.items()}
        return {"summary": summary, "drawn": drawn, "found_key": self.key(FIND), "release": release_identity()}
