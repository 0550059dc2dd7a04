"""A printable page for each biopsy or animal. It needs no groups."""

import hashlib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from nephrolens._utils.progress import report, silently
from nephrolens._utils.words import listed
from nephrolens.analysis.animals import KEYS, Animals
from nephrolens.analysis.dataset import ALL, SLIDE_COUNT, Dataset
from nephrolens.analysis.unlike import stain_title
from nephrolens.cohort.folder import folder_name
from nephrolens.cohort.study import Study
from nephrolens.core.errors import InputError
from nephrolens.core.slide import Slide
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import map_tiles
from nephrolens.features.readouts import READOUTS
from nephrolens.features.readouts.declared.arteries import wall_to_lumen
from nephrolens.features.readouts.declared.glomeruli import sclerosis_calls
from nephrolens.io.atomic import write_bytes
from nephrolens.plots.gallery import MARGIN, Picture, thumbnail
from nephrolens.plots.outlined_slide import outlined_slide
from nephrolens.reports.methods import corrections_in_words, measuring_in_words, readouts_in_words
from nephrolens.reports.page import Section, page, shown

CASES = "cases"
FOR_RESEARCH = "For research use only. This page is no diagnosis, and no pathologist has signed it."
MAX_ARTERIES = 24
NOT_MEASURED = "not measured"


def write_cases(scratch: Path, study: Study, data: Dataset, animals: Animals, paired: bool) -> None:
    """Into the scratch folder of `replacing`. A page whose slides and words haven't changed keeps its pictures.

    Unless they are known to be `paired`, the subjects of one id in two groups are two cases.
    """
    objects, meanings = _listed_objects(data, animals), readouts_in_words(animals, list(animals.readouts))
    slides = data.everyone.drop_duplicates("slide")
    is_shared = (slides.groupby("subject")["group"].transform("nunique") > 1) & (not paired)
    cases = slides["subject"].mask(is_shared, slides["group"] + " " + slides["subject"])
    for done, (case, own) in enumerate(by_case := slides.groupby(cases, sort=False)):
        report("Writing case pages", done, by_case.ngroups)
        file, title, names = f"{CASES}/{folder_name(str(case))}.html", f"Case {case}", list(own["slide"])
        rows = objects[objects["slide"].isin(names)]
        words = [_summary(study, animals, own, rows), _readouts(animals, own)]
        done_by = list(filter(None, [measuring_in_words(study, names), corrections_in_words(data, names)]))
        methods = Section("Methods", done_by, notes=[meanings] * bool(meanings))
        known = page(title, [*words, methods]) + str([study.outcomes[name].key for name in names]).encode()
        key, earlier = hashlib.sha256(known).hexdigest(), study.path / file
        if earlier.is_file() and key.encode() in (content := earlier.read_bytes())[:1000]:
            write_bytes(scratch / file, content)
            continue
        pictured = [
            _slide_section(study, name, rows[rows["slide"] == name])
            for name in names
            if not study.outcomes[name].problem
        ]
        is_whole = not any(one.warnings for one in pictured)
        write_bytes(scratch / file, page(title, [*words, *pictured, methods], key=key * is_whole, is_case=True))


def _listed_objects(data: Dataset, animals: Animals) -> pd.DataFrame:
    """The glomeruli and arteries, cut ones included, each numbered on its slide."""
    everything = animals.evidence[ALL]
    positions = pd.concat([everything.of_class(name) for name in ("glomerulus", "artery")]).index
    columns = ["slide", "class", "label", "touches_border", "sclerosed", "reviewed"]
    rows = data.table[[name for name in columns if name in data.table]].iloc[positions].reindex(columns=columns)
    if (called := sclerosis_calls(everything)) is not None:
        rows["sclerosed"] = called.iloc[positions]
    return rows.assign(area=everything.areas.iloc[positions], ratio=wall_to_lumen(everything).iloc[positions])


def _sclerosis(glomeruli: pd.DataFrame) -> str:
    called = glomeruli["sclerosed"].dropna()
    if called.empty:
        return "not assessed"
    return f"{called.sum():.0f} of {len(called)}{' assessed' * (len(called) < len(glomeruli))} ({called.mean():.0%})"


def _of_case(table: pd.DataFrame, slides: pd.DataFrame) -> pd.DataFrame:
    """The rows of a table of animals that some slides are from, under their groups."""
    return table[table.index.isin(pd.MultiIndex.from_frame(slides[KEYS]))].droplevel("subject")


def _by_group(words: dict[str, str]) -> str:
    return "; ".join(f"{where}: " * (len(words) > 1) + own for where, own in words.items())


def _summary(study: Study, animals: Animals, slides: pd.DataFrame, objects: pd.DataFrame) -> Section:
    rows, warnings = [], [FOR_RESEARCH]
    for name, stain in slides[["slide", "stain"]].itertuples(index=False):
        if problem := study.outcomes[name].problem:
            warnings.append(f"Slide {name} could not be measured, and is left out: {problem}")
            continue
        glomeruli, arteries = (
            objects[(objects["slide"] == name) & (objects["class"] == kind)] for kind in ("glomerulus", "artery")
        )
        summary = study.outcomes[name].value["summary"]
        rows.append(
            {
                "Slide": name,
                "Stain": None if stain == ALL else stain_title(stain),
                "Tissue (mm²)": summary.get("tissue_mm2"),
                "Cortex (mm²)": summary.get("cortex_mm2"),
                "Glomeruli": len(glomeruli),
                "Of them cut by an edge": int(glomeruli["touches_border"].sum()),
                "Globally sclerosed": _sclerosis(glomeruli),
                "Arteries": len(arteries),
                "Rejected in review": summary.get("rejected"),
            }
        )
    measured = slides[slides["slide"].isin([row["Slide"] for row in rows])]
    glomeruli = {  # a treated kidney and its partner have no total that means anything
        str(group): objects[(objects["class"] == "glomerulus") & objects["slide"].isin(own)]
        for group, own in measured.groupby("group", sort=False)["slide"]
    }
    facts = {
        name: listed(list(dict.fromkeys(map(shown, own.dropna()))))
        for name, own in _of_case(animals.about, slides).reset_index().drop(columns=SLIDE_COUNT).items()
    }
    facts = {str(name): text for name, text in facts.items() if text and (name, text) != ("group", ALL)}
    if rows:
        is_unsought = "glomeruli_per_mm2" not in animals.stains  # with none in the study, nobody may have looked
        shares = _values(animals, slides, "interstitial_fraction")
        facts |= {
            "Glomeruli": _by_group(
                {group: f"{len(own)}{' outlined' * is_unsought}" for group, own in glomeruli.items()}
            )
            + f", on {len(rows)} slides; one that lies in several sections counts in each"
            * (len(rows) > len(glomeruli)),
            "Globally sclerosed": _by_group({group: _sclerosis(own) for group, own in glomeruli.items()}),
            "Interstitial share": _by_group({where: f"{value:.0%}" for where, value in shares.items()}) or NOT_MEASURED,
            "Arteries": f"{np.sum(objects['class'] == 'artery')} outlined",
        }
    if animals.found:
        is_rough = bool(set(animals.found) - {"glomerulus", "tuft"})
        warnings.append(
            "A model found the outlines, and may have missed glomeruli or miscalled sclerosis: check the pictures."
            + " Its tubules, interstitium and arteries are rough, and so is every number that rests on them." * is_rough
        )
    notices = dict.fromkeys(notice for name in slides["slide"] for notice in study.outcomes[name].notices)
    table = pd.DataFrame(rows).dropna(axis=1, how="all") if rows else None
    return Section("Summary", warnings=warnings, facts=facts, table=table, notes=list(notices))


def _columns(animals: Animals, slides: pd.DataFrame) -> dict[str, tuple[str, pd.Series]]:
    """The stain and the read-outs of each of a case's groups and stains, under a heading."""
    found = {
        (str(group), stain): values.dropna()
        for stain, table in animals.by_stain.items()
        for group, values in _of_case(table, slides).iterrows()
        if values.notna().any()
    }
    has_groups, has_stains = (len({key[n] for key in found} - {ALL}) > 1 for n in (0, 1))
    columns: dict[str, tuple[str, pd.Series]] = {}
    for (group, stain), values in found.items():
        heading = (
            ", ".join([group] * has_groups + ["any stain" if stain == ALL else stain_title(stain)] * has_stains)
            or "Value"
        )
        earlier = columns.get(heading)
        columns[heading] = (earlier[0], pd.concat([earlier[1], values])) if earlier else (stain, values)
    return columns


def _values(animals: Animals, slides: pd.DataFrame, name: str) -> dict[str, float]:
    return {heading: own[name] for heading, (_, own) in _columns(animals, slides).items() if name in own}


def _readouts(animals: Animals, slides: pd.DataFrame) -> Section:
    columns, rows = _columns(animals, slides), []
    for name, readout in READOUTS.items():
        if stains := [stain for stain, own in columns.values() if name in own]:
            basis = animals.basis(name, ALL if readout.any_stain else stains[0])
            rows.append([readout.label, *(own.get(name) for _, own in columns.values()), basis])
    if not rows:
        return Section("Read-outs", ["Nothing on these slides gives a read-out."])
    table = pd.DataFrame(rows, columns=["", *columns, "Remarks"])
    return Section("Read-outs", table=table if table.iloc[:, -1].any() else table.iloc[:, :-1])


def _slide_section(study: Study, name: str, objects: pd.DataFrame) -> Section:
    with suppress(InputError), silently():
        slide, structures = study.slide(entry := study.entry(name)), study.structures(entry)
        keys = pd.MultiIndex.from_frame(structures.objects[["class", "label"]])
        objects = objects.assign(position=keys.get_indexer(pd.MultiIndex.from_frame(objects[["class", "label"]])))
        glomeruli = objects[objects["class"] == "glomerulus"]
        arteries = objects[objects["class"] == "artery"].sort_values("area", ascending=False, kind="stable")
        sclerosed = np.isin(np.arange(len(structures)), glomeruli["position"][glomeruli["sclerosed"] > 0])
        numbers = dict(zip(glomeruli["position"], glomeruli["label"], strict=True))
        pictures = {"": [outlined_slide(slide, structures, sclerosed, numbers)]}
        largest = (
            f"The {MAX_ARTERIES} largest of {len(arteries)} arteries" if len(arteries) > MAX_ARTERIES else "Arteries"
        )
        for heading, own in ((f"All {len(glomeruli)} glomeruli", glomeruli), (largest, arteries.head(MAX_ARTERIES))):
            pictures |= {heading: _gallery(slide, structures, own)} if len(own) else {}
        return Section(f"Slide {name}", pictures=pictures)
    return Section(f"Slide {name}", warnings=["The slide is out of reach, so this page lacks its pictures."])


def _gallery(slide: Slide, structures: Structures, rows: pd.DataFrame) -> list[Picture]:
    """At one scale, but for a few giants."""
    boxes = structures.boxes[rows["position"]]
    sides = MARGIN * (boxes[:, 2:] - boxes[:, :2]).max(axis=1) * slide.mpp
    sides = np.maximum(sides, np.percentile(sides, 90))

    def draw(n: int) -> Picture:
        row = rows.iloc[n]
        remarks = [
            f"{shown(row['area'])} µm²" * bool(np.isfinite(row["area"])),
            f"wall to lumen {row['ratio']:.2f}" * bool(row["class"] == "artery" and np.isfinite(row["ratio"])),
            "sclerosed" * bool(row["sclerosed"] > 0),
            "cut" * bool(row["touches_border"]),
            "reviewed" * bool(row["reviewed"] > 0),
        ]
        caption = f"{row['label']}: {', '.join(filter(None, remarks))}".rstrip(": ")
        return Picture(thumbnail(slide, structures, row["position"], sides[n]), sides[n], caption)

    return list(map_tiles(draw, range(len(rows)), "Picturing objects"))
