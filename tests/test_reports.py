"""The files that tell the results: the report, the figure, the workbook and the case pages."""

import io
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import simulated
from PIL import Image
from studies import QUICK, glomeruli, small_sheet, small_tissue

import nephrolens
from nephrolens import InputError
from nephrolens.analysis.compare import compare_groups
from nephrolens.analysis.dataset import Dataset
from nephrolens.analysis.design import design_of
from nephrolens.api.comparing import comparison_of
from nephrolens.api.sources import Source
from nephrolens.cohort.folder import OUTLINES
from nephrolens.cohort.sheet import read_sheet
from nephrolens.cohort.study import Study
from nephrolens.features.readouts import READOUTS
from nephrolens.plots.panels import Dots, panel_figure
from nephrolens.reports.answers import answers_of, figures_of
from nephrolens.reports.comparison import verdict
from nephrolens.reports.methods import _origin, corrections_in_words
from nephrolens.reports.prism import write_prism
from nephrolens.reports.study_report import of_comparison
from nephrolens.settings import Settings


def test_the_files_for_a_paper(finished_study):
    folder = finished_study.path
    animals, book = pd.read_csv(folder / "animals.csv"), pd.read_excel(folder / "prism.xlsx", None)
    assert set(book) == set(READOUTS) & set(animals)
    by_group = animals.pivot(index="subject", columns="group", values="mesangial_index")
    np.testing.assert_allclose(book["mesangial_index"][["control", "injured"]], by_group)
    with Image.open(folder / "figure.tif") as tiff:
        assert (tiff.mode, tiff.info["dpi"], round(tiff.width / 300 * 25.4)) == ("RGB", (300, 300), 180)
    assert (folder / "figure.pdf").read_bytes().startswith(b"%PDF")
    assert all(words in (folder / "figure.svg").read_text("utf-8") for words in ("20 µm<", "Mesangial index"))
    assert "<dt>Glomeruli</dt><dd>control: " in (folder / "cases" / "000.html").read_text("utf-8")
    page = (folder / "report.html").read_text("utf-8").partition("</nav>")[2]
    assert page.index("at a glance") < page.index("Mesangial index") < page.index("Exploratory") < page.index("Methods")


def test_the_legend_and_the_methods_tell_what_was_done():
    table = glomeruli(subject=[*"abcabcd"], group=[*"xxxyyyy"], region="medulla")
    table["morphology_area"] = 1e4 * np.array([1, 2, 3, 4, 6, 5, np.nan])
    comparison = comparison_of(Source(table), "x", design="unpaired", primary="glomerular_area_um2", region="medulla")
    figures = figures_of(comparison, answers := answers_of(comparison), None)
    assert "(x: n = 3; y: n = 3)" in figures.paper_legend
    assert "except that of Glomerular area, the one primary test" in figures.paper_legend
    glance, *_, methods = of_comparison(comparison, answers, figures, None, None)
    assert glance.facts["Animals or patients"] == "7 (x: 3, y: 4)"
    assert "Only the region medulla" in methods.paragraphs[0]
    comparison = comparison_of(Source(table.fillna(7e4)), "x", design="paired")
    assert "without a partner is drawn" in figures_of(comparison, answers_of(comparison), None).paper_legend


def test_the_methods_know_outlines_that_were_imported_in_the_viewer(tmp_path):
    entry = read_sheet(small_sheet(tmp_path, "a"))[0]
    entry = replace(entry, files={"slide": entry.files["slide"]})
    study = Study(tmp_path / "study", [entry], Settings())
    assert _origin(study, entry) == (False, True)
    study.folder(entry).write(OUTLINES, small_tissue(0).structures)
    assert _origin(study, entry) == (True, False)


def test_a_long_name_never_hides_that_an_axis_is_in_thousands():
    values = pd.Series([4e4, 5e4], pd.MultiIndex.from_product([["x"], ["a", "b"]], names=["group", "subject"]))
    figure = panel_figure([Dots("a long name " * 9, values)], ["x"], False)
    assert any(text.get_text().endswith("× 1,000") for text in figure.axes[0].texts)


def test_partners_share_a_row_of_the_workbook_before_any_design_is_chosen(tmp_path):
    index = pd.MultiIndex.from_arrays([[*"xxyy"], [*"abba"]], names=["group", "subject"])
    write_prism(tmp_path / "prism.xlsx", {"area": pd.Series([1, 2, 20, 10], index)}, ["x", "y"])
    assert pd.read_excel(tmp_path / "prism.xlsx").to_numpy().tolist() == [[1, 10], [2, 20]]


def test_a_groups_name_stays_text_in_the_workbook(tmp_path):
    table = simulated(0, 3, 1, 1, paired=False).replace("treated", "=1+1").rename(columns={"f0": "a/b"})
    nephrolens.compare(table, "control", tmp_path)
    cell = openpyxl.load_workbook(io.BytesIO((tmp_path / "prism.xlsx").read_bytes()))["a_b"]["B1"]
    assert (cell.value, cell.data_type) == ("=1+1", "s")
    nephrolens.compare(table, "control", tmp_path / "again")
    assert (tmp_path / "again" / "report.html").read_bytes() == (tmp_path / "report.html").read_bytes()


def test_a_case_page_needs_no_groups_and_shows_every_glomerulus(tmp_path):
    sheet = small_sheet(tmp_path, "abc", subject=["<b>1/2", "<B>1/2", "empty"])
    (tmp_path / "c.geojson").write_text('{"type": "FeatureCollection", "features": []}')
    study = nephrolens.run(sheet, tmp_path / "study", **QUICK)
    both, empty = (file.read_text("utf-8") for file in sorted(study.path.glob("cases/*")))
    count = np.sum(study.table()["class"] == "glomerulus")
    assert f"<dt>Glomeruli</dt><dd>{count}, on 2 slides" in both
    assert both.count("data:image/jpeg") == 2 + count + np.sum(study.table()["class"] == "artery")
    assert "<b>" not in both
    assert "<dt>Glomeruli</dt><dd>0<" in empty
    assert "For research use only" in empty
    assert pd.read_csv(study.path / "animals.csv")["glomeruli_per_mm2"].iloc[1] == 0


def test_a_study_without_any_object_has_its_pages(tmp_path):
    sheet = small_sheet(tmp_path, group=["sham", "uuo"])
    (tmp_path / "a.tif").write_bytes(b"no image")
    (tmp_path / "b.geojson").write_text('{"type": "FeatureCollection", "features": []}')
    with pytest.raises(InputError, match="1 of 2 slides failed"):
        nephrolens.run(sheet, tmp_path / "study", **QUICK)
    assert "could not be measured" in (tmp_path / "study" / "cases" / "a.html").read_text("utf-8")
    (tmp_path / "b.tif").write_bytes(b"no image either")
    with pytest.raises(InputError, match="2 of 2 slides failed"):
        nephrolens.run(sheet, tmp_path / "other", **QUICK)
    assert pd.read_csv(tmp_path / "other" / "animals.csv")["subject"].tolist() == ["a", "b"]


def test_the_report_says_what_was_named_and_when(study):
    nephrolens.compare(
        study.path,
        "control",
        out := study.path / "named",
        design="paired",
        primary="mesangial_index,morphology_area",
        features="morphology_area",
    )
    page = (out / "report.html").read_text("utf-8")
    assert "Mesangial index and Area, named as primary. When the study&#39;s first results were shown, nothing" in page
    with pytest.raises(InputError, match="mesangial_index"):
        nephrolens.run(study.path, primary="mesangial_indx")


def test_an_animal_whose_only_slide_failed_is_not_among_the_subjects_of_the_verdict():
    slides = pd.DataFrame({"subject": [*"abcde"], "group": [*"xxyyy"]}, pd.Index([*"abcde"], name="slide"))
    table = glomeruli(slide=[*"abcd"], subject=[*"abcd"], group=[*"xxyy"])
    data = Dataset.of(table, slides.assign(problem=[None] * 4 + ["broken"], is_found=False), for_readouts=True)
    assert "2 in x; 2 in y" in verdict(compare_groups(*design_of(data, ["group"], "x", None, [], None)))


def test_the_methods_tell_of_corrections_by_hand():
    table = glomeruli(slide=[*"aab"], reviewed=[1, 1, 0])
    data = Dataset.of(table, pd.DataFrame({"rejected": [0, 0, 3]}, pd.Index([*"abc"], name="slide")))
    assert "by hand on 2 slides: 2 objects accepted, changed or added; 3 rejected" in corrections_in_words(data)
    assert corrections_in_words(data, ["b"]) == ""


def test_one_id_in_two_groups_is_two_cases_until_they_are_paired(tmp_path):
    sheet = small_sheet(tmp_path, subject=[1, 1], kidney=["sham", "uuo"])
    with pytest.raises(InputError, match="more than one group"):
        nephrolens.run(sheet, tmp_path / "study", by="kidney", **QUICK)
    assert sorted(file.stem for file in tmp_path.glob("study/cases/*")) == ["sham 1", "uuo 1"]
    assert pd.read_csv(tmp_path / "study" / "animals.csv")["group"].tolist() == ["sham", "uuo"]


@pytest.mark.usefixtures("blank_figures")
def test_a_case_keeps_its_kidneys_apart_when_another_column_is_compared(tmp_path):
    sheet = small_sheet(tmp_path, "abc", subject=[1, 1, 2], group=["sham", "uuo", "uuo"], sex=[*"mmf"])
    nephrolens.run(sheet, tmp_path / "study", by="sex", control="m", **QUICK)
    assert "<dt>Glomeruli</dt><dd>sham: " in (tmp_path / "study" / "cases" / "1.html").read_text("utf-8")
