"""Time and peak memory on a whole slide: `python benchmarks/whole_slide.py FOLDER [PART ...]`.

FOLDER holds `slide.svs` and its class map, `classes.tif`. The results are written beside them.
"""

import sys
from pathlib import Path

import numpy as np
import openslide
import plain
import pyarrow.parquet as pq
from common import CLASS_MAP, command, run_parts, seconds

from nephrolens import Settings
from nephrolens.io.outlines import read_structures
from nephrolens.io.slides import open_slide
from nephrolens.segmentation.interstitium import with_interstitium
from nephrolens.tiling import Box, grid

SAMPLE = 300


def measure(folder, nuclei):
    files = folder / "slide.svs", folder / "classes.tif"
    took, peak = command("measure", *files, "--class-map", CLASS_MAP, "--nuclei", nuclei, "--out", folder / "a.parquet")
    rows = pq.read_metadata(folder / "a.parquet").num_rows
    print(f"226 features of {rows:,} objects, {nuclei} nuclei: {took:.0f} s, {peak:.2f} GiB")
    return took


def watershed(folder):
    took, slide = measure(folder, "watershed"), open_slide(folder / "slide.svs")
    objects = with_interstitium(slide, read_structures(folder / "classes.tif", slide, Settings(class_map=CLASS_MAP)))
    reader, extract = openslide.OpenSlide(folder / "slide.svs"), plain.pyradiomics_extractor()

    def papers_way():
        for k in np.random.default_rng(0).choice(len(objects), SAMPLE):
            if min((box := Box(*objects.boxes[k].tolist())).shape) > 3:
                rgb = np.asarray(reader.read_region((box.left, box.top), 0, box.shape[::-1]).convert("RGB"))
                plain.pathomics(rgb, objects.mask(k, box), extract)

    theirs = seconds(papers_way, 1) * len(objects) / SAMPLE
    print(f"The paper's way, from {SAMPLE} objects: {theirs / 60:.0f} min, {theirs / took:.0f}x")


def learned(folder):
    measure(folder, "learned")


def glomeruli(folder):
    reader = openslide.OpenSlide(folder / "slide.svs")
    tiles = grid(reader.dimensions[::-1], 2048)
    some = tiles[::7]
    read = seconds(lambda: [reader.read_region((box.left, box.top), 0, box.shape[::-1]).size for box in some], 1)
    print(f"OpenSlide reads level 0 in {read * len(tiles) / len(some):.0f} s, from a seventh of it")
    for method in ("learned", "gabor"):
        how = "--method", method, "--species", "mouse", "--out", folder / "glomeruli.geojson"
        print("Glomeruli, {}: {:.0f} s, {:.2f} GiB".format(method, *command("segment", folder / "slide.svs", *how)))


if __name__ == "__main__":
    run_parts([watershed, learned, glomeruli], Path(sys.argv[1]))
