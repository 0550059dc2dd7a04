"""The outlines of a study that a model can learn from."""

from nephrolens.cohort.folder import NUCLEI, OUTLINES
from nephrolens.cohort.sheet import Entry
from nephrolens.cohort.study import Study
from nephrolens.core.classes import PARENT_CLASS, SEARCHED
from nephrolens.core.regions import is_found, split_regions
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.pipeline.corrections import REJECTED, Corrections
from nephrolens.segmentation.learned.description import BACKGROUND
from nephrolens.training.lessons import Outlined


def outlined_in(study: Study, entry: Entry) -> Outlined | None:
    """A study's slide, with the classes that were imported or corrected. The model's own would teach it nothing."""
    folder, slide = study.folder(entry), study.slide(entry)
    corrections = folder.corrections(slide.shape)
    found = folder.outlines()
    was_imported = "structures" in entry.files or (folder.file(OUTLINES).is_file() and found and not found.attributes)
    if found is None or not (was_imported or corrections.outlines):
        return None
    nuclei = folder.read(NUCLEI) if corrections.outlines.is_class("nucleus").any() else None
    corrected = corrections.applied_to(Structures.concat([found, *filter(None, [nuclei])]))
    structures, regions = study.pipeline(entry).split(corrected)
    return reviewed(slide, str(entry.about.get("subject") or entry.name), structures, regions, corrections)


def reviewed(
    slide: Slide, subject: str, structures: Structures, regions: Structures | None, corrections: Corrections
) -> Outlined:
    """The classes that a user brought or corrected, with what was rejected as background."""
    structures = split_regions(structures)[0]  # a corrected cortex or artefact is nothing to teach
    seen = {*structures.objects["class"][~is_found(structures)], *corrections.outlines.classes} - {SEARCHED}
    if not corrections.outlines.is_class(*PARENT_CLASS).any():  # a drawn glomerulus is given a tuft by the model
        seen -= set(PARENT_CLASS) if corrections.outlines and is_found(structures).any() else set()
    rejected = split_regions(corrections.having(REJECTED))[0].assign(**{"class": BACKGROUND})
    return Outlined(slide, subject, Structures.concat([structures.of_class(*seen), rejected]), regions)
