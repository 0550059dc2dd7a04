"""The figures of docs/accuracy.md, a little below what was measured."""

import re

import accuracy
import pytest
import robustness

from nephrolens.segmentation.methods.learned import CAVEATS

pytestmark = pytest.mark.shared_data


def test_glomeruli_in_mice_that_were_kept_out():
    table = accuracy.glomeruli("test", sources=["mouse-diseased", "mouse-compartments"])
    assert table.loc["mouse-diseased", "f1"] > 0.4
    assert table.loc["mouse-compartments", "dice"] > 0.8
    assert table.loc["mouse-compartments", "f1"] > 0.6  # of six objects, one moves it by 0.17


def test_human_glomeruli():
    assert (accuracy.glomeruli("validation", sources=["human-frozen", "glomeruli-multistain"])["f1"] > 0.75).all()


def test_compartments_and_what_is_said_beside_them():
    dice = accuracy.compartments("test")["dice"]
    assert dice["human-compartments tuft"] > 0.9
    for key, least in {
        "mouse-compartments tubule": 0.74,
        "mouse-compartments tuft": 0.8,
        "human-compartments artery": 0.4,
    }.items():
        assert dice[key] > least
        assert float(re.search(r"Dice of (0\.\d+)", CAVEATS[key.split()[1]])[1]) == pytest.approx(dice[key], abs=0.08)


def test_nuclei():
    quality = accuracy.nuclei("test")["panoptic_quality"]
    assert quality["learned"] > 0.49
    assert quality["learned, kidney"] > 0.53
    assert quality["learned at 0.8 µm"] > 0.46


def test_nonsense():
    refused = robustness.nonsense("test", every=9)
    assert refused["kidney x1"] == 0
    assert refused["kidney x10"] > 0.9


def test_teaching_on_the_diseased_mouse():
    f1 = robustness.teaching("test", lambda role: [next(robustness.teaching_cases(role))], [])["f1"]
    assert f1["section.jpg: glomerulus"] > max(0.55, f1["section.jpg: shipped"])
