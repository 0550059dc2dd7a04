"""Which slides can't give which read-outs. docs/accuracy.md shows how far off those would be."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import pandas as pd

from nephrolens._utils.words import FEW, listed
from nephrolens.core.classes import canonical
from nephrolens.features.readouts.declaration import Readout
from nephrolens.features.readouts.evidence import Evidence
from nephrolens.segmentation.learned.tubules import SHARP_MPP


@dataclass(frozen=True, eq=False)
class Limit:
    """Some `slides` have no part in the read-outs that it `concerns`."""

    slides: list[str]
    concerns: Callable[[Readout], bool]
    reason: str

    def holds_for(self, readout: Readout, evidence: Evidence) -> bool:
        return self.concerns(readout) and bool(evidence.objects["slide"].isin(self.slides).any())

    def in_words(self, readouts: list[str]) -> str:
        return f"Left out of {', '.join(dict.fromkeys(readouts))}: {listed(self.slides, FEW)}. {self.reason}"


def of_region(slides: pd.DataFrame, region: str, classes_outside: Collection[str]) -> Limit:
    """For a region that is chosen after the run, and leaves out objects of some classes."""
    return Limit(
        slides.index.tolist(),
        lambda readout: readout.pooled_over not in (None, canonical(region)) and readout.of_class in classes_outside,
        f"They hold for more than the region {region}: to have them for that alone, run a study with --region.",
    )


def limits_of(slides: pd.DataFrame | None) -> list[Limit]:
    """From a study's summary. A bare table doesn't say how it was scanned."""
    if slides is None:
        return []
    about = slides.reindex(columns=["scanned_mpp", "measured_mpp", "rough_tubules"]).astype(float)
    is_blurred = about[["scanned_mpp", "measured_mpp"]].max(axis=1) > SHARP_MPP
    is_reduced = is_blurred & (about["scanned_mpp"] <= SHARP_MPP)
    limits = [
        Limit(
            about.index[is_blurred].tolist(),
            lambda readout: readout.reads_detail,
            f"Matrix and small lumina don't show at over {SHARP_MPP:g} µm per pixel: "
            + ("take the coarse slides out, or measure finer (--measure-at)." if is_reduced.any() else "scan finer."),
        ),
        Limit(
            about.index[about["rough_tubules"] > 0].tolist(),
            lambda readout: "tubule" in readout.rests_on,
            f"In DAB, or at over {SHARP_MPP:g} µm per pixel, many tubules merge or are missed: use a finer scan or "
            "another stain, or bring outlines.",
        ),
    ]
    return [limit for limit in limits if limit.slides]
