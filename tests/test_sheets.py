import unicodedata

import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import pink, write_tiff
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import nephrolens
from nephrolens import InputError, Settings
from nephrolens.cohort.sheet import read_sheet, with_common_mpp
from nephrolens.io import spreadsheets
from nephrolens.io.outputs import replacing
from nephrolens.io.settings import read_settings, write_settings
from nephrolens.io.tables import read_table, write_table

CLEAN = "slide,subject,group,mpp,age\nin/a.tif,007,sham,0.25,1.5\nin/b.tif,010,Übel,0.5,12\n"
AS_SAVED = {
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".25", ",25").replace(".5", ",5"),
    "tabs": CLEAN.replace(",", "\t"),
    "a title": "Our mice,,,,\n\n" + CLEAN,
    "capitals and spaces": CLEAN.replace("slide,subject,group,mpp", "Slide , SUBJECT,Group,MPP").replace(",0", ", 0"),
    "empty rows and a margin": CLEAN.replace("\n", ",\n,,,,,\n"),
    "Windows": "\ufeff" + CLEAN.replace("in/", "C:\\Users\\me\\in\\").replace("\n", "\r\n"),
    "no extensions": CLEAN.replace(".tif", ""),
    "only names, in capitals": CLEAN.replace("in/a.tif", "A").replace("in/b.tif", "B.TIF"),
    "other headings": CLEAN.replace("slide,", "File name,").replace("mpp", "Pixel size (µm)"),
    "pixel sizes in nm": CLEAN.replace("mpp", "Resolution [nm/px]").replace("0.25", "250").replace("0.5", "500"),
    "units with the values": CLEAN.replace("0.25", "0.25 µm").replace("0.5", "500nm/pixel"),
    "a row of units": CLEAN.replace("age\n", "age\n,,,µm,weeks\n"),
    "totals": CLEAN + "Mean,,,0.375,6.75\n,Total,,,13.5\n",
    "details of the export": "File,export.csv\nSlide,2 scanned\n" + CLEAN,
    "Markdown": "```\n" + CLEAN.replace(",", " | ").replace("age\n", "age\n---|---|---|---|---\n") + "```\n",
    "accents as on a Mac": unicodedata.normalize("NFD", CLEAN),
    "relative backslashes": CLEAN.replace("/", "\\"),
}


@pytest.fixture
def sheet(tmp_path):
    (tmp_path / "in").mkdir()
    for name in "ab":
        (tmp_path / "in" / f"{name}.tif").touch()

    def entries(text, encoding="utf-8"):
        (tmp_path / "sheet.csv").write_bytes(text.encode(encoding))
        return read_sheet(tmp_path / "sheet.csv")

    return entries


def test_a_clean_sheet(sheet, tmp_path):
    first, _ = sheet(CLEAN)
    assert (first.name, first.files, first.mpp) == ("a", {"slide": (tmp_path / "in" / "a.tif").resolve()}, 0.25)
    assert first.about == {"subject": "007", "group": "sham", "age": 1.5}


@pytest.mark.parametrize("how", AS_SAVED)
def test_sheets_as_people_save_them(sheet, how):
    assert sheet(AS_SAVED[how]) == sheet(CLEAN)


def test_a_workbook_shows_its_ids_as_excel_does(sheet, tmp_path):
    book = openpyxl.Workbook()
    rows = [["in/a.tif", 7, "sham", 0.25, 1.5], ["in/b.tif", 10, "Übel", 0.5, 12]]
    for row in [["Our mice"], [], ["Slide", "subject", "group", "mpp", "age"], *rows]:
        book.active.append(row)
    for cell in book.active["B"]:
        cell.number_format = "000"
    book.save(tmp_path / "sheet.xlsx")
    assert read_sheet(tmp_path / "sheet.xlsx") == sheet(CLEAN)


def test_a_workbooks_numbers_are_sure_and_its_text_may_be_unclear(tmp_path):
    def read(*rows):
        book = openpyxl.Workbook()
        for row in [["subject", "area", "length"], *rows]:
            book.active.append(row)
        book.save(tmp_path / "a.xlsx")
        return read_table(tmp_path / "a.xlsx", ["subject"])

    assert read(["a", 1.125, 1.125], ["b", "2,5", 3]).iloc[:, 1:].to_numpy().tolist() == [[1.125, 1.125], [2.5, 3]]
    assert read(["a", "1.500", "2.5"])["area"].item() == 1.5
    with pytest.raises(InputError, match=r"'1\.500' in column 'area'"):
        read(["a", "1.500", "2,5"])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CLEAN.replace("slide", "what"), "no column 'slide'"),
        (CLEAN.replace("b.tif", "a.tif"), "twice"),
        (CLEAN.replace("0.25", "20x"), "20x"),
        (CLEAN.replace("0.25", "0,25"), "more values"),
        (CLEAN.replace("1.5", '"1,500"'), "decimal mark"),
        (AS_SAVED["tabs"].replace("1.5", "1.500").replace("0.", "0,"), "decimal mark"),
        (CLEAN.replace(",", ";").replace("1.5", "1,500"), "decimal mark"),
        ("Our mice\n\n" + CLEAN.replace("in/b.tif", "\n"), "Row 6 of the sheet has no slide"),
        ("slide\n", "0 rows"),
        ("", "empty"),
        (CLEAN.replace("sham", '"sham'), "Row 2 .* quotation mark"),
        ("sep=,\nOur mice\n" + CLEAN.replace("0.5", "0,5"), "Row 4 "),
        (CLEAN.replace("mpp,age", "Pixel size,Pixel width"), "rename one"),
    ],
)
def test_unclear_sheets_name_the_cause(sheet, text, cause):
    with pytest.raises(InputError, match=cause):
        sheet(text)


def test_a_name_that_fits_two_slides_is_refused_and_another_folder_is_not_searched(sheet, tmp_path):
    assert not sheet("slide\nother/a.tif")[0].files["slide"].exists()
    (tmp_path / "in" / "a.svs").touch()
    with pytest.raises(InputError, match=r"in/a\.svs or in/a\.tif"):
        sheet("slide\na")


@pytest.mark.parametrize("heading", ["Patient", "mouse", "Animal ID", "case_no."])
def test_other_words_for_the_subject(sheet, heading, notices):
    assert [one.about["subject"] for one in sheet(CLEAN.replace("subject", heading))] == ["007", "010"]
    assert heading in notices[0]
    caged = CLEAN.replace("subject", heading).replace("007", "1.1").replace("010", "1.10")
    assert [one.about["subject"] for one in sheet(caged)] == ["1.1", "1.10"]


def test_two_columns_that_could_name_the_subjects(sheet):
    with pytest.raises(InputError, match="Mouse and Animal ID"):
        sheet("slide,Mouse,Animal ID\na.tif,1,x\nb.tif,1,y\nc.tif,2,z")
    assert "subject" not in sheet("slide,Animal\na.tif,rat\nb.tif,rat")[0].about


@pytest.mark.parametrize(("encoding", "separator"), [("cp1252", ";"), ("utf-16", "\t")])
@pytest.mark.parametrize("is_large", [False, True])
def test_excels_own_encodings(sheet, monkeypatch, encoding, separator, is_large):
    clean = sheet(CLEAN)
    if is_large:
        monkeypatch.setattr(spreadsheets, "TYPED_BY_PEOPLE_BYTES", len(CLEAN.encode(encoding)) + 20)
    assert sheet(CLEAN.replace(",", separator).replace("\n", "\r\n") + "\r\n" * 30, encoding) == clean


def test_id_names_the_subjects_or_else_the_slides(sheet):
    assert [one.about["subject"] for one in sheet(CLEAN.replace("subject", "ID"))] == ["007", "010"]
    assert sheet(CLEAN.replace("slide", "ID")) == sheet(CLEAN)


def test_a_column_of_remarks_is_no_column_of_outlines(sheet):
    assert "structures" in sheet("slide,Annotation\na.tif,a.xml")[0].files
    assert "structures" not in sheet("slide,Annotation\na.tif,a fold.")[0].files


def test_merged_cells_hold_for_each_of_their_rows(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Our mice"], ["slide", "group"], [], ["a", "sham"], ["b"], ["c", "uuo"], ["d"]]:
        book.active.append(row)
    for cells in ("A1:B1", "A2:A3", "B2:B3", "B4:B5", "B6:B9"):
        book.active.merge_cells(cells)
    book.active["C3"] = "age"
    book.save(tmp_path / "sheet.xlsx")
    assert [one.about["group"] for one in read_sheet(tmp_path / "sheet.xlsx")] == ["sham", "sham", "uuo", "uuo"]


def test_a_row_of_a_table_is_named_as_a_spreadsheet_numbers_it(tmp_path):
    (tmp_path / "a.csv").write_text("Our mice\n\nsubject,group,area\nm1,a,1\n\n,b,2\n")
    with pytest.raises(InputError, match="Row 6 of the table has no subject"):
        nephrolens.compare(tmp_path / "a.csv", control="a")


def test_spellings_of_one_label_are_one(tmp_path):
    (tmp_path / "a.csv").write_text("group,class,x\nsham,tuft,１２\nSham.,TUFT,#VALUE!\n", "utf-8")  # noqa: RUF001
    table = read_table(tmp_path / "a.csv", ["group"])
    assert table.fillna(0).to_numpy().tolist() == [["sham", "tuft", 12], ["sham", "tuft", 0]]


def test_a_folder_is_a_sheet(tmp_path):
    for name in ("sham/a.png", "sham/a.geojson", "uuo/a.png", "uuo/a_mask.png", "uuo/.hidden.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    found = [(one.name, one.about["group"], one.files["structures"].name) for one in read_sheet(tmp_path)]
    assert found == [("sham_a", "sham", "a.geojson"), ("uuo_a", "uuo", "a_mask.png")]


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@given(
    st.lists(st.floats(allow_infinity=False), min_size=2, max_size=2), st.sampled_from(["=1+1", "'-a", 'a,"b', "007"])
)
def test_tables_survive_files(tmp_path, suffix, numbers, name):
    table = pd.DataFrame({"class": name, "label": [1, 2], "value": numbers})
    back = read_table(write_table(tmp_path / f"a{suffix}", table), ["class"])
    assert back["class"].tolist() == [name] * 2
    np.testing.assert_array_equal(back["value"].astype(float), numbers)


def test_formulas_stay_text_in_a_spreadsheet(tmp_path):
    write_table(tmp_path / "a.csv", pd.DataFrame({"class": ["=SUM(A1)"], "@x": [-1.5]}))
    assert (tmp_path / "a.csv").read_text().splitlines() == ['"class","\'@x"', '"\'=SUM(A1)",-1.5']


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def parts():
        yield pd.DataFrame({"a": [2]})
        raise InputError("stop")

    before = write_table(tmp_path / "a.csv", pd.DataFrame({"a": [1]})).read_bytes()
    with pytest.raises(InputError):
        write_table(tmp_path / "a.csv", parts())
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [before]


def test_settings_survive_a_file_and_a_later_format_is_refused(tmp_path):
    settings = Settings(stain="H&E", features="color,mrps", bin_width=10, stain_vectors="1,1,0,0,1,1", normalise=True)
    write_settings(path := tmp_path / "settings.json", settings)
    assert read_settings(path) == settings
    path.write_text('{"format": 2}')
    with pytest.raises(InputError, match="newer"):
        read_settings(path)


def test_a_group_called_sd_is_no_row_of_totals(tmp_path):
    (tmp_path / "a.csv").write_text("subject,group,x\n1,HFD,3\n2,HFD,4\n3,SD,1\n4,SD,2\nMean,,2.5\nSD,,1.3\n")
    assert read_table(tmp_path / "a.csv", ["group"])["subject"].tolist() == list("1234")


def test_what_excel_and_r_write_for_nothing_is_nothing(sheet):
    (typed,) = sheet("slide,subject,group,batch,structures,stain\na.tif,#N/A,ND,n/a,NA,NA")
    assert [typed] == sheet("slide,subject,group,batch,structures,stain\na.tif,,ND,,,")
    assert typed.about["group"] == "ND"


def test_a_hidden_tab_is_not_read_and_a_second_one_is_named(tmp_path, notices):
    book = openpyxl.Workbook()
    for title in ("old", "final", "spare"):
        for row in [["slide", "group"], ["a.tif", title]]:
            (book[title] if title in book else book.create_sheet(title)).append(row)
    book["old"].sheet_state = "hidden"
    book.save(tmp_path / "sheet.xlsx")
    assert read_sheet(tmp_path / "sheet.xlsx")[0].about["group"] == "final"
    assert notices == ["Only the tab final of sheet.xlsx is read, and not spare."]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_an_accent_late_in_a_large_file(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(spreadsheets, "TYPED_BY_PEOPLE_BYTES", 50)
    (tmp_path / "a.csv").write_text("group,x\n" + "sham,1\n" * 20 + "Übel,2\n", encoding)
    assert read_table(tmp_path / "a.csv", ["group"])["group"].tolist() == ["sham"] * 20 + ["Übel"]


def test_ids_stay_text_in_a_large_file(tmp_path, monkeypatch):
    monkeypatch.setattr(spreadsheets, "TYPED_BY_PEOPLE_BYTES", 50)
    (tmp_path / "a.csv").write_text("Mouse,x\n" + "1.1,1\n1.10,2\n" * 20)
    assert set(read_table(tmp_path / "a.csv", [])["Mouse"]) == {"1.1", "1.10"}


def test_a_folders_slides_are_in_order_and_find_their_outlines_however_named(tmp_path, notices):
    for name in ("m10.svs", "m10.svs.geojson", "m2.svs", "M2.xml", "m1.ome.tif", "m1.ome.tif_mask.png", "m3.xml"):
        (tmp_path / name).touch()
    found = [(one.name, one.files["structures"].name) for one in read_sheet(tmp_path)]
    assert found == [("m1", "m1.ome.tif_mask.png"), ("m2", "M2.xml"), ("m10", "m10.svs.geojson")]
    assert "from m3.xml:" in notices[0]


def test_slides_that_cannot_be_read_do_not_leave_a_folder_unnoticed(tmp_path, notices):
    for name in ("m1.svs", "m2.vsi"):
        (tmp_path / name).touch()
    assert [one.name for one in read_sheet(tmp_path)] == ["m1"]
    assert "Olympus VSI format, which are left out" in notices[0]


def test_a_pixel_size_for_the_files_without_one_overrules_no_other(tmp_path):
    write_tiff(tmp_path / "scan.tif", pink((8, 8)), 0.25)
    assert with_common_mpp(read_sheet(tmp_path), 0.5)[0].mpp == 0.5
    Image.fromarray(pink((8, 8))).save(tmp_path / "photo.jpg")
    assert [one.mpp for one in with_common_mpp(read_sheet(tmp_path), 0.25)] == [0.25, 0.25]
    with pytest.raises(InputError, match=r"photo states no pixel size, but scan states 0\.25 µm"):
        nephrolens.run(tmp_path, tmp_path / "study", mpp=0.5)


@pytest.mark.parametrize("out", [".", "findings"])
def test_the_figures_of_a_report_are_no_slides(tmp_path, out):
    (tmp_path / "a.tif").touch()
    with replacing(tmp_path / out) as results:
        for name in ("report.html", "figure.tif"):
            (results / name).touch()
    assert [one.name for one in read_sheet(tmp_path)] == ["a"]
