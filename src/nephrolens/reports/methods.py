"""What was done, as prose that can go into a paper."""

import json
from collections.abc import Collection, Sequence
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from nephrolens._utils.words import listed, number_of
from nephrolens.analysis import paper_rule
from nephrolens.analysis.animals import Animals
from nephrolens.analysis.compare import Comparison
from nephrolens.analysis.dataset import ALL, Dataset
from nephrolens.analysis.step_down import ALPHA
from nephrolens.cohort.folder import OUTLINES
from nephrolens.cohort.sheet import Entry
from nephrolens.cohort.study import MANIFEST, Study
from nephrolens.core.classes import ARTEFACT
from nephrolens.core.regions import is_found
from nephrolens.features.names import title_of
from nephrolens.features.readouts import READOUT, READOUTS
from nephrolens.io.settings import FILE_SETTINGS, to_dict
from nephrolens.segmentation.nuclei import COARSEST_MPP
from nephrolens.settings import Settings
from nephrolens.stains import TITLES

_LIBRARIES = {"numpy": "NumPy", "scipy": "SciPy", "onnxruntime": "ONNX Runtime", "opencv-python-headless": "OpenCV"}
_FINDERS = {"learned": "a neural network", "gabor": "Gabor filtering"}
_NUCLEI = {"learned": "detected by a neural network", "watershed": "segmented by thresholding and watershed"}
_SAID_ELSEWHERE = ("features", "stain", "method", "nuclei", "model", "measure_at")


def _prose(*sentences: str) -> str:
    return " ".join(filter(None, sentences))


def _setting_in_words(name: str, value: object) -> str:
    words = name.replace("_", " ")
    if isinstance(value, bool):
        return f"{words} {'on' if value else 'off'}"
    if isinstance(value, dict) and name == "class_map":
        value = ", ".join(
            f"{'+'.join(map(str, own)) if isinstance(own, list | tuple) else own} = {key}" for key, own in value.items()
        )
    elif isinstance(value, dict):
        value = "as stored with the study"
    elif isinstance(value, list | tuple):
        value = ", ".join(f"{one:g}" if isinstance(one, float) else str(one) for one in value)
    return f"{words} {Path(str(value)).name if name in FILE_SETTINGS else value}"


@lru_cache(1)
def _versions_in(manifest: Path, _modified: int) -> dict[str, str | None]:
    return dict(json.loads(manifest.read_bytes()).get("versions", {}))


def _versions(study: Study) -> dict[str, str | None]:
    """Those that it was measured with. Every case page asks."""
    return _versions_in(file := study.path / MANIFEST, file.stat().st_mtime_ns)


def _origin(study: Study, entry: Entry) -> tuple[bool, bool]:
    """Whether any of a slide's outlines were imported, and whether any were found."""
    if own := study.folder(entry).read(OUTLINES):
        found = is_found(own)[~own.is_class(ARTEFACT)]
        return not found.all(), bool(found.any())
    is_brought = "structures" in entry.files
    return is_brought, not is_brought or study.pipeline(entry).finding is not None


def measuring_in_words(study: Study, slides: Collection[str] = ()) -> str:
    """Of some `slides`, or of all."""
    settings, entries = study.settings, [one for one in study.measured_entries() if not slides or one.name in slides]
    versions = _versions(study)
    libraries = ", ".join(f"{title} {versions[name]}" for name, title in _LIBRARIES.items() if versions.get(name))
    stains = [TITLES[name] for name in dict.fromkeys(map(study.stain_of, entries)) if name]
    defaults, origins = to_dict(Settings()), [_origin(study, entry) for entry in entries]
    imported, found = (sum(origin[n] for origin in origins) for n in (0, 1))
    changed = [
        _setting_in_words(name, value)
        for name, value in to_dict(settings).items()
        if value != defaults[name] and name not in _SAID_ELSEWHERE
    ]
    model, nuclei = settings.finding.model, str(settings.measuring.nuclei)
    finder = (
        f"the model {Path(model).name}" if model else _FINDERS.get(settings.finding.method, settings.finding.method)
    )
    has_nuclei = bool(
        {"pathomics", "nuclei", "nuclear_morphometry", "histolens", "mrps"} & set(settings.measuring.features)
    )
    brought_nuclei = sum("nuclei" in entry.files for entry in entries)
    return _prose(
        f"{number_of(len(entries), 'slide')}{f' stained with {listed(stains)}' * bool(stains)} "
        f"{'was' if len(entries) == 1 else 'were'} analysed at {study.mpp or 0:.3g} µm per pixel with NephroLens "
        f"{versions.get('napari-nephrolens') or ''} ({libraries}).",
        f"Outlines were imported for {number_of(imported, 'slide')}." * bool(imported),
        f"Structures were outlined by {finder} on {number_of(found, 'slide')}." * bool(found),
        f"Nuclei were {_NUCLEI.get(nuclei, f'taken from {Path(nuclei).name}')}."
        * (has_nuclei and brought_nuclei < len(entries) and (study.mpp or 0) <= COARSEST_MPP),
        f"Nuclei were imported for {number_of(brought_nuclei, 'slide')}." * (has_nuclei and brought_nuclei > 0),
        f"The feature sets were {listed(settings.measuring.features)}.",
        f"Settings were the defaults{', except for these: ' * bool(changed)}{'; '.join(changed)}.",
    )


def corrections_in_words(data: Dataset, slides: Collection[str] = ()) -> str:
    """What people did to the outlines of some of a study's `slides`, or of all."""
    if data.slides is None:
        return ""
    done = data.slides.loc[list(slides) or slice(None)].reindex(columns=["rejected", "excluded_mm2"]).astype(float)
    reviewed = data.table["slide"][data.table.get("reviewed", pd.Series(0, data.table.index)).gt(0)].value_counts()
    reviewed, rejected = reviewed.reindex(done.index, fill_value=0), done["rejected"].fillna(0).astype(int)
    touched, marked = int((reviewed + rejected > 0).sum()), int(done["excluded_mm2"].gt(0).sum())
    return _prose(
        f"Outlines were reviewed by hand on {number_of(touched, 'slide')}: {number_of(int(reviewed.sum()), 'object')} "
        f"accepted, changed or added; {rejected.sum():,} rejected." * bool(touched),
        f"Regions marked for exclusion were left out on {number_of(marked, 'slide')}." * bool(marked),
    )


def readouts_in_words(animals: Animals, names: Sequence[str]) -> str:
    if not names or all(animals.is_given(name) for name in names):
        return ""
    return _prose(
        "Each read-out pools all slides of one stain of a subject. Means leave out the objects that a border cuts, and "
        "weight each of the others by the inverse of its chance of lying wholly in the image.",
        f"Only the region {region} was analysed."
        if (region := animals.evidence[ALL].region)
        else "Tubules and interstitium were measured in the cortex, where one was outlined.",
        *(f"{READOUTS[name].title}: {READOUTS[name].meaning}" for name in names),
    )


def _tests_in_words(comparison: Comparison) -> str:
    design = comparison.design
    adjusted = f", adjusted for {listed(design.covariates)}" * bool(design.covariates)
    if design.is_factorial:
        repeated = f" with repeated measures on {listed(design.within)}" * comparison.paired
        return _prose(
            f"The effects of {listed(list(design.factors))} and their interaction were tested by two-way analysis of "
            f"variance{repeated} (type III sums of squares){adjusted}. A factor's effect is the difference from its "
            f"reference level ({comparison.control}), averaged over the levels of the other; the interaction is the "
            "difference of those differences.",
            "Each level besides the reference has a test of its own, in place of one F-test for the factor."
            * any(len(levels) > 2 for levels in design.factors.values()),
        )
    test = "a paired t-test" if comparison.paired else "Welch's t-test"
    if design.covariates:
        test = f"linear regression{' of the differences between partners' * comparison.paired}"
    trend = "the mean of the subjects' own least-squares slopes" if comparison.paired else "the least-squares slope"
    return _prose(
        f"{f'The group {comparison.groups[1]}' if len(comparison.groups) == 2 else 'Each group'} was compared "
        f"with {comparison.control} by {test}{adjusted}; an effect is the group minus the control.",
        f"The trend over {listed(design.stages)}, as equally spaced stages, is {trend}{adjusted}."
        * bool(design.stages),
    )


def statistics_in_words(comparison: Comparison) -> str:
    tested = comparison.results.dropna(subset="p")
    is_readout, named = tested["class"] == READOUT, listed([title_of(name) for name in comparison.named])
    families = {
        f"The primary outcome was {named}" if comparison.named else "The read-outs were the primary outcomes": tested[
            tested["primary"]
        ],
        "The other read-outs were secondary": tested[is_readout & ~tested["primary"]],
        "The features" + " were exploratory" * bool(tested["primary"].any()): tested[~is_readout & ~tested["primary"]],
    }
    sentences = []
    for lead, rows in families.items():
        how = (
            "Westfall and Young's step-down method, with a rotation test that keeps their correlations, to a "
            "family-wise error rate"
            if (rows["class"] == READOUT).all()
            else "Benjamini and Hochberg's method to a false discovery rate"
        )
        subject = "The features'" if lead == "The features" else f"{lead}; their"
        if len(rows):
            sentences.append(
                f"{subject} {len(rows):,} p-values were adjusted by {how} of {ALPHA:.0%}."
                if len(rows) > 1
                else f"{lead}: one test, at {ALPHA:.0%}."
            )
    return _prose(
        "The subject was the unit of analysis.",
        "Each slide was taken for one subject." * ("subject" not in comparison.data.table),
        "Features were averaged over the objects of a class on each slide, and then over the slides of each subject."
        * bool(len(comparison.data.features) and len(comparison.data.rows) > len(comparison.animals.about)),
        _tests_in_words(comparison),
        "Tests are two-sided, and 95% intervals are not adjusted for multiplicity.",
        *sentences,
        "The detectable effect is the one with 80% power, at the observed variance and the level that the "
        "adjustment asks of a first finding.",
        "The column selected_paper follows Gupta et al. (2022), who test the objects within each subject (Levene, then "
        f"Student or Welch), and ask for a Bonferroni-corrected p of at most {paper_rule.ALPHA} in "
        f"{paper_rule.SIGNIFICANT_SHARE:.0%} of subjects and the same trend of medians in all; that treats objects as "
        "independent, and so finds too much." * len(comparison.per_subject[:1]),
        f"Statistics were computed with NephroLens {version('napari-nephrolens')} and SciPy {version('scipy')}.",
    )
