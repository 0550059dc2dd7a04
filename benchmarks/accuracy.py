"""Score the segmentations on the test images: `python benchmarks/accuracy.py [PART ...]`.

`scripts/real_data.py` holds the split. With `--role validation` it scores the images that may be used for tuning.
"""

import argparse
import time

import numpy as np
import pandas as pd
from common import real_data
from robustness import as_jpeg, nonsense, nuclei_counts, teaching, teaching_crowds, teaching_scribbles, zones
from scoring import HUMAN, MOUSE, hits, rows_of, show, slide_of, species_of, true_compartments, true_glomeruli
from sklearn.metrics import roc_auc_score

import nephrolens
from nephrolens.analysis.agreement import overlap
from nephrolens.analysis.animals import animals_of
from nephrolens.analysis.dataset import Dataset
from nephrolens.analysis.design import as_in_sheet
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.segmentation.gabor import Finder, likeliest_species
from nephrolens.segmentation.learned.stain import recognise_stain
from nephrolens.settings.choices import GLOMERULUS_DIAMETER_UM

FOR_GABOR = [*HUMAN[:2], *MOUSE[:2]]


def keys_of(row):
    return {row.source, f"{row.source} {row.stain}" if row.source in HUMAN[:2] else row.source}


def glomeruli(role, method="learned", sources=HUMAN + MOUSE, **options):
    results, calls = [], []
    for row in rows_of(sources, role):
        truth = true_glomeruli(row)
        found = nephrolens.segment(
            slide_of(row), method=method, species=species_of(row), classes="glomerulus", skip_checks=True, **options
        )
        both = overlap(found, truth)
        results.append((keys_of(row), both, hits(found, truth)))
        if method == "learned":
            ours, theirs = (one.objects.set_index("label") for one in (found, truth))
            chance = ours.reindex(columns=["sclerosis_probability"]).loc[both.pairs.found_label].to_numpy().ravel()
            calls.append(
                pd.DataFrame(
                    {"chance": chance, "true": theirs.sclerosed[both.pairs.true_label].to_numpy(), "source": row.source}
                )
            )
    table = show(
        f"Glomeruli, {method}",
        results,
        ["dice", "f1", "precision", "recall", "detected", "detection_precision", "area_bias"],
    )
    for source, own in pd.concat(calls).dropna().groupby("source") if calls else ():
        if not (true := own["true"] > 0.5).any():
            continue
        print(
            f"Sclerosis in {source}: AUC {roc_auc_score(true, own.chance):.3f}, {true.sum()} of {len(own)} matched; "
            f"at 0.5, sensitivity {np.mean(own.chance[true] > 0.5):.2f} and specificity "
            f"{np.mean(own.chance[~true] <= 0.5):.2f}"
        )
    return table


def gabor(role):
    glomeruli(role, "gabor", [*FOR_GABOR, "glomeruli-hubmap"])
    guesses = pd.DataFrame([(row.source, likeliest_species(slide_of(row))) for row in rows_of(FOR_GABOR, role)])
    print(f"\nThe preset chosen without --species\n{pd.crosstab(guesses[0], guesses[1])}")


def boundary(role):
    """From a point up to a tenth of the preset diameter off the centre, in a box two true diameters wide."""
    rng, measured = np.random.default_rng(0), []
    for row in rows_of(FOR_GABOR, role):
        slide, truth = slide_of(row), true_glomeruli(row)
        finder, radius = Finder(slide, species_of(row)), GLOMERULUS_DIAMETER_UM[species_of(row)] / row.mpp / 2
        for k in np.flatnonzero(~truth.touches_border & ~(truth.objects.sclerosed > 0.5)):
            point = truth.centroids[k] + rng.uniform(-0.14, 0.14, 2) * radius
            start = time.perf_counter()
            found = finder.outline_at(point[None])
            seconds = time.perf_counter() - start
            box = Box.around(truth.centroids[k], round(4 * np.sqrt(truth.areas[k] / np.pi))).clipped(
                Box.of(slide.shape)
            )
            true, rows, cols = truth.mask(k, box), *np.ogrid[box.slices]
            ours, disc = found.cover(box), np.hypot(rows - point[0], cols - point[1]) <= radius
            dice = [2 * np.sum(one & true) / (one.sum() + true.sum()) for one in (ours, disc)]
            measured.append(
                (f"{row.source} {row.stain}", ours[true].mean(), 1 - ours[~true].mean(), *dice, 1000 * seconds)
            )
    table = pd.DataFrame(measured, columns=["set", "sensitivity", "specificity", "dice", "disc_dice", "ms"])
    grouped = pd.concat([table, table.assign(set="all")]).groupby("set")
    print(
        "\nGabor "
        f"boundary\n{grouped.mean().assign(ms=grouped.ms.median(), glomeruli=grouped.size()).round(3).to_string()}"
    )


def nuclei(role, **options):
    """With a `model`, such as one that never saw MoNuSeg, in place of the shipped one."""
    results = []
    for row in rows_of(["nuclei-monuseg"], role):
        slide, truth = slide_of(row), Structures.from_labels(real_data.mask(row), "nucleus")
        found = nephrolens.nuclei(slide, **options)
        results.append((["learned", *["learned, kidney"] * row.kidney], overlap(found, truth), 0))
        results.append((["watershed"], overlap(nephrolens.nuclei(slide, method="watershed", stain="he"), truth), 0))
        for mpp in (0.5, 0.8, 1.0):
            coarse = slide.resampled(mpp)
            found = nephrolens.nuclei(np.asarray(coarse.levels[0]), mpp=mpp, **options)
            found = found.transformed(coarse.step_from(slide), 0, slide.shape, smooth=True)
            results.append(([f"learned at {mpp} µm"], overlap(found, truth), 0))
    return show("Nuclei on MoNuSeg", results, ["dice", "f1", "panoptic_quality", "precision", "recall"])


def compartments(role, **options):
    results = []
    for row in rows_of(["mouse-compartments", "human-frozen", "human-compartments"], role):
        truths, counts = true_compartments(row)
        found = truths and nephrolens.segment(slide_of(row), classes=list(truths), skip_checks=True, **options)
        for name, labels in truths.items():
            truth, ours = (
                Structures.from_labels(one * counts, name) for one in (labels, np.asarray(found.of_class(name)))
            )
            results.append(([f"{row.source} {name}"], overlap(ours, truth.take(truth.areas * row.mpp**2 > 20)), 0))
    return show("Compartments", results, ["dice", "f1", "precision", "recall", "area_bias"])


def pixel_sizes(role):
    """The mouse patches' read-outs as coarser scans give them. They come from bare tables: a study withholds them."""
    found = ["interstitial_fraction", "tubular_diameter_um", "percent_atrophic_tubules"]
    rows, how = [], {"stain": "pas", "features": "morphology,color"}
    for row in rows_of(["mouse-compartments"], role):
        slide, labels = slide_of(row), true_compartments(row)[0]
        truth = Structures.concat([Structures.from_labels(one, name) for name, one in labels.items()])
        for mpp in (0.5, 1, 2, 3, 4):
            coarse = slide.resampled(mpp)
            image, moved = as_jpeg(np.asarray(coarse.levels[0]), 90), truth.transformed(row.mpp / mpp, 0, coarse.shape)
            ours = nephrolens.segment(image, mpp=mpp, classes="glomerulus,tubule,artery", skip_checks=True)
            tables = [nephrolens.measure(image, one.take(one.areas > 0), mpp=mpp, **how) for one in (ours, moved)]
            readouts = animals_of(as_in_sheet(Dataset.of(tables[0], for_readouts=True))).readouts
            shares = tables[1].groupby("class")[["color_pas_dark_fraction", "color_unstained_fraction"]].mean()
            rows.append(
                readouts.reindex(columns=found).iloc[0].to_dict()
                | {"mesangial_index": shares.iloc[:, 0].get("tuft"), "lumen_share": shares.iloc[:, 1]["tubule"]}
                | {"mpp": mpp}
            )
    print(f"\nRead-outs by pixel size\n{pd.DataFrame(rows).groupby('mpp').mean().round(2).to_string()}")


def stain(role):
    def answer(row):
        try:
            return recognise_stain([slide_of(row)], row.file)
        except nephrolens.InputError:
            return "asks"

    rows = rows_of([*FOR_GABOR, "human-compartments", "nuclei-monuseg"], role)
    print(
        "\nStain, true against "
        f"recognised\n{pd.crosstab(np.array([row.stain for row in rows]), np.array([answer(row) for row in rows]))}"
    )


PARTS = {
    part.__name__: part
    for part in (
        *(glomeruli, compartments, zones, pixel_sizes, nuclei, nuclei_counts),
        *(nonsense, teaching, teaching_crowds, teaching_scribbles, gabor, boundary, stain),
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--role", default="test", choices=["test", "validation"])
    parser.add_argument("--model", help="score this model file in place of the shipped one")
    args = parser.parse_args()
    with nephrolens.reporting(on_notice=lambda _: None):
        for name in args.parts:
            PARTS[name](args.role, **({"model": args.model} if args.model else {}))
