"""Which objects and pixels `evaluate` scores, over folders and beside other options."""

import numpy as np
import pytest
import tifffile

import nephrolens
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.io.outlines import write_structures

SHAPE = 100, 100
NOTHING = Structures.empty(SHAPE)


def box(name, *sides):
    return Structures.from_box(Box(*sides), name, SHAPE)


GLOMERULUS = box("glomerulus", 10, 10, 40, 40)


def folders(root, pairs, true_suffix=".geojson"):
    for side in ("found", "true"):
        (root / side).mkdir()
    for n, (found, truth) in enumerate(pairs):
        write_structures(root / "found" / f"{n}.geojson", found, None)
        if true_suffix == ".tif":
            tifffile.imwrite(root / "true" / f"{n}.tif", np.asarray(truth, np.uint8))
        else:
            write_structures(root / "true" / f"{n}{true_suffix}", truth, None)
    return root / "found", root / "true"


def test_images_with_nothing_on_one_side_or_both_count(tmp_path):
    pairs = [(GLOMERULUS, GLOMERULUS), (NOTHING, GLOMERULUS), (GLOMERULUS, NOTHING), (NOTHING, NOTHING)]
    (row,) = nephrolens.evaluate(*folders(tmp_path, pairs, ".tif")).to_dict("records")
    assert (row["class"], row["recall"], row["precision"]) == ("glomerulus", 0.5, 0.5)
    assert row["specificity"] == pytest.approx(1 - 900 / (40_000 - 1800))


def test_one_image_may_share_no_class_but_no_name_may_stand_twice(tmp_path):
    found, truth = folders(tmp_path, [(GLOMERULUS, GLOMERULUS), (box("artery", 5, 5, 20, 20), GLOMERULUS)])
    assert nephrolens.evaluate(found, truth)["recall"].tolist() == [0.5]
    write_structures(truth / "0.xml", GLOMERULUS, None)
    with pytest.raises(nephrolens.InputError, match=r"both 0\.geojson and 0\.xml"):
        nephrolens.evaluate(found, truth)


def test_a_true_mask_of_another_resolution_needs_no_image(tmp_path):
    write_structures(tmp_path / "found.geojson", GLOMERULUS, None)
    tifffile.imwrite(tmp_path / "half.tif", np.asarray(GLOMERULUS, np.uint8)[::2, ::2])
    assert nephrolens.evaluate(tmp_path / "found.geojson", tmp_path / "half.tif", outline_scale=2)["dice"].item() > 0.98


def test_only_what_the_truth_excludes_is_not_scored():
    found = Structures.concat([GLOMERULUS, box("glomerulus", 48, 0, 70, 20), box("glomerulus", 0, 90, 10, 100)])
    truth = Structures.concat([GLOMERULUS, box("exclude", 50, 0, 100, 100)])
    row = nephrolens.evaluate(found.numbered(), truth).iloc[0]
    assert (row["found"], row["specificity"]) == (2, pytest.approx(1 - 100 / (5000 - 900)))
    assert nephrolens.evaluate(truth, found.numbered())["true"].item() == 3
    row = nephrolens.evaluate(found.numbered(), Structures.concat([truth, box("training", 0, 0, 100, 50)])).iloc[0]
    assert (row["found"], row["specificity"]) == (1, 1)


def test_outlines_that_overlap_are_compared_whole_and_match_once():
    found = Structures.concat([GLOMERULUS, box("glomerulus", 12, 12, 36, 36), box("glomerulus", 10, 40, 40, 60)])
    truth = Structures.concat([GLOMERULUS, box("glomerulus", 10, 35, 40, 60)])
    row = nephrolens.evaluate(found.numbered(), truth.numbered()).iloc[0]
    assert (row["matched"], row["dice"]) == (2, 1)
    assert row["area_bias"] == pytest.approx(1500 / 1650 - 1)
    assert row["panoptic_quality"] == pytest.approx(2 * (1 + 0.8) / 5)


def test_zones_are_scored_and_never_taken_for_unnamed_labels():
    found = Structures.concat([GLOMERULUS, box("cortex", 0, 0, 100, 40)])
    scores = nephrolens.evaluate(found, box("cortex", 0, 0, 100, 60))
    assert scores[["class", "dice"]].to_numpy().tolist() == [["cortex", 0.8]]
    assert nephrolens.evaluate(found, np.asarray(GLOMERULUS))["class"].tolist() == ["glomerulus"]
