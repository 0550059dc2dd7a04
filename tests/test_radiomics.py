import numpy as np
import pandas as pd
import pytest
from radiomics_cases import REFERENCE, cases, pyradiomics_table

import nephrolens

# PyRadiomics takes the root of rounding noise for the width of a straight line, where ours is exactly 0.
COLLINEAR, WIDTHS = [3, 10], ["shape2D_MinorAxisLength", "shape2D_Elongation"]


def assert_equal(reference, image, labels, spacing, bin_width):
    ours = nephrolens.measure(image, labels, mpp=spacing, features="radiomics", bin_width=bin_width, instances=True)
    ours, reference = ours.set_index("label"), reference.copy()
    assert reference.shape[1] == 104
    assert not (reference.loc[COLLINEAR, WIDTHS] > 1e-6).any(axis=None)
    reference.loc[COLLINEAR, WIDTHS] = 0
    for name in reference:
        np.testing.assert_allclose(ours[name], reference[name], rtol=1e-6, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("case", cases(), ids=lambda case: case[0])
def test_equal_to_stored_values(case):
    assert_equal(pd.read_parquet(REFERENCE).loc[case[0]], *case[1:])


@pytest.mark.pyradiomics
@pytest.mark.parametrize("case", cases(seed=7), ids=lambda case: case[0])
def test_equal_to_pyradiomics(case):
    assert_equal(pyradiomics_table(*case[1:]), *case[1:])


@pytest.mark.pyradiomics
@pytest.mark.filterwarnings("ignore")  # PyRadiomics' own
def test_a_parameter_file_adds_columns(tmp_path, tissue):
    (tmp_path / "a.yaml").write_text("imageType:\n  Original: {}\n  Wavelet: {}\nfeatureClass:\n  firstorder: [Mean]\n")
    table = nephrolens.measure(
        tissue.image,
        tissue.labels["tuft"],
        mpp=0.5,
        stain="pas",
        features="radiomics",
        radiomics_params=tmp_path / "a.yaml",
    )
    np.testing.assert_allclose(table["pas_original_firstorder_Mean"], table["pas_firstorder_Mean"])
    assert table["hematoxylin_wavelet-LH_firstorder_Mean"].notna().all()
