"""Work on a part of a slide must count where its study looks for it."""

import pandas as pd
import pytest
from helpers import pink, write_tiff
from studies import QUICK, first, work_on

import nephrolens
from nephrolens import InputError
from nephrolens.core.structures import Structures
from nephrolens.core.tiling import Box
from nephrolens.io.outlines import write_structures
from nephrolens.settings import Finding
from nephrolens.widgets.listing import study_listing

SHAPE = 100, 200


def box(name, *sides):
    return Structures.from_box(Box(*sides), name, SHAPE)


@pytest.fixture(scope="module")
def two_kidneys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sections")
    parts = [box("glomerulus", 30, left, 60, left + 30) for left in (10, 50, 140)]
    parts += [box("left", 0, 0, 100, 100), box("right", 0, 100, 100, 200)]
    files = {
        "slide": write_tiff(folder / "a.tif", pink(SHAPE)),
        "structures": write_structures(folder / "a.geojson", Structures.concat(parts).numbered(), None),
    }
    return nephrolens.run(pd.DataFrame(files | {"section": ["left", "right"]}), folder / "study", **QUICK)


def test_each_section_is_reviewed_under_its_own_row(two_kidneys):
    assert [len(one.objects) for one in study_listing(two_kidneys, "glomerulus").shelves] == [2, 1]
    work = work_on(two_kidneys.path, two_kidneys.entries[0].name)
    work.check_in_section(first(work, "glomerulus"))
    with pytest.raises(InputError, match="outside this row's section"):
        work.check_in_section(first(work, "glomerulus", 2))


def test_a_study_takes_no_class_that_was_sought_in_only_a_part(two_kidneys):
    work = work_on(two_kidneys.path, two_kidneys.entries[0].name)
    with pytest.raises(InputError, match="Whole image"):
        work.with_found(box("tubule", 70, 10, 90, 30), Finding(), box("view", 60, 0, 100, 50))
