"""Read-outs on shapes with known answers, and who counts as an animal."""

import runpy
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, disc, pink, simulated, write_tiff
from scipy import ndimage
from studies import glomeruli

import nephrolens
from nephrolens import InputError
from nephrolens.analysis.animals import animals_of
from nephrolens.analysis.dataset import Dataset, as_text
from nephrolens.analysis.design import as_in_sheet
from nephrolens.analysis.doubts import pooled_in_words
from nephrolens.api.comparing import comparison_of
from nephrolens.api.sources import Source
from nephrolens.cohort.sheet import read_sheet
from nephrolens.core.slide import Slide
from nephrolens.datasets.restained import restain
from nephrolens.datasets.synthetic import generate
from nephrolens.reports.answers import answers_of


def readouts_of(table, slides=None):
    animals = animals_of(as_in_sheet(Dataset.of(table, slides, for_readouts=True)))
    return animals.readouts.droplevel("group")


def test_read_outs_of_discs():
    shape, mpp = (300, 700), 0.5
    centres = {
        "glomerulus": (100, 100),
        "artery": (100, 260),
        "open": (100, 400),
        "cast": (100, 520),
        "thin": (100, 620),
    }
    image = np.full((*shape, 3), (205, 172, 210), np.uint8)
    image[250:], image[disc(shape, centres["open"], 40)] = 240, 240
    image[disc(shape, centres["cast"], 35)] = (150, 50, 150)
    tubules = sum(
        n * disc(shape, centres[name], r) for n, name, r in ((1, "open", 50), (2, "cast", 50), (3, "thin", 13))
    )
    sizes = {
        "glomerulus": ("glomerulus", 80),
        "tuft": ("glomerulus", 60),
        "artery": ("artery", 60),
        "lumen": ("artery", 24),
    }
    labels = {name: disc(shape, centres[at], radius).astype(int) for name, (at, radius) in sizes.items()}
    nuclei = sum(n * disc(shape, (100, 70 + 15 * n), 4) for n in range(1, 5))
    how = {"mpp": mpp, "stain": "pas", "features": "morphology,color,nuclei", "nuclei": nuclei}
    ours = readouts_of(nephrolens.measure(image, labels | {"tubule": tubules}, **how)).iloc[0]
    expected = {
        "glomerular_area_um2": np.pi * 40**2,
        "tuft_area_um2": np.pi * 30**2,
        "bowman_space_um2": np.pi * (40**2 - 30**2),
        "glomerular_volume_um3": 1.38 / 1.1 * (np.pi * 30**2) ** 1.5,
        "cells_per_tuft": 4,
        "wall_to_lumen_ratio": (60 - 24) / 24,
        "tubular_diameter_um": (50 + 50 + 13) / 3,
        "tubular_lumen_fraction": 0.64 / 3,
        "epithelial_height_um": (5 + 6.5) / 2,
        **dict.fromkeys(["percent_dilated_tubules", "percent_atrophic_tubules", "percent_cast_tubules"], 100 / 3),
    }
    assert ours[list(expected)].to_dict() == pytest.approx(expected, rel=0.03)


def test_the_lobes_in_a_glomerulus_are_one_tuft():
    lobes = glomeruli(
        slide=[*"aaaaab"],
        subject="m",
        parent=[1, 1, 2, 2, None, 1],
        touches_border=[False, False, False, True, False, False],
        morphology_area=[900.0, 100, 50, 50, 2000, 3000],
        nuclei_count=[9, 1, 0, 0, 20, 30],
        color_pas_dark_fraction=[0, 1, 1, 1, 0.2, 0.3],
    )
    ours = readouts_of(lobes.assign(**{"class": "tuft"})).iloc[0]
    expected = {"tuft_area_um2": 2000, "cells_per_tuft": 20, "mesangial_index": 0.2}
    assert ours.to_dict() == pytest.approx(expected | {"glomerular_volume_um3": 1.38 / 1.1 * 2000**1.5})


def test_positive_cells_are_per_tuft_and_not_per_lobe():
    image, shape = restain(generate(7, 256, 0.3), "dab", 0.5).image, (256, 256)
    capsules = disc(shape, (100, 100), 90) + 2 * disc(shape, (250, 220), 30)
    tufts = disc(shape, (100, 100), 80) | disc(shape, (250, 220), 25)
    tufts[[100, 240]] = False
    lobes = ndimage.label(tufts)[0]
    table = nephrolens.quantify(image, mpp=0.5, stain="dab", structures={"glomerulus": capsules, "tuft": lobes})
    assert table.set_index("region").loc[["glomerulus", "tuft"], "glomeruli"].tolist() == [1, 1]


@pytest.mark.parametrize(("small", "region"), [(None, "medulla"), ("touches_border", None), ("sclerosed", None)])
def test_a_kidney_stays_human_in_any_region_and_beside_shrunken_glomeruli(small, region):
    large = glomeruli(slide=["a"], region="cortex", morphology_area=28000.0)
    shrunken = glomeruli(slide=["a"] * 9, region="cortex", **{small: True}) if small else None
    tubules = glomeruli(slide="a", region=["cortex", "medulla"], morphology_area=314.0, morphology_major_axis=20.0)
    table = pd.concat([large, shrunken, tubules.assign(**{"class": "tubule"})], ignore_index=True)
    animals = animals_of(as_in_sheet(Dataset.of(table, region=region, for_readouts=True)))
    assert animals.readouts["percent_atrophic_tubules"].item() == 100


@pytest.mark.parametrize(
    ("labels", "parents"), [([1, 2], [0, 0]), ([1, 2], [-1, -1]), ([1, 2], ["cortex"] * 2), ([1, 1], [1, 1])]
)
def test_tufts_whose_parent_names_no_one_glomerulus_stay_apart(labels, parents):
    tufts = {"class": "tuft", "label": labels, "parent": parents, "morphology_area": 1000.0}
    assert readouts_of(pd.DataFrame(tufts | {"subject": "m", "group": "g"}))["tuft_area_um2"].tolist() == [1000]


def test_the_list_of_read_outs_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "write_catalogue.py"))
    assert script["READOUT_PAGE"].read_text("utf-8") == script["readouts"]()


def test_slides_and_animals_without_whole_glomeruli_count():
    table = glomeruli(
        slide=["a1"] * 6 + ["b"], subject=[*"aaaaaab"], touches_border=[False] * 6 + [True], sclerosed=[0] * 6 + [1]
    )
    slides = pd.DataFrame(
        {
            "subject": [*"aabc"],
            "tissue_mm2": [1, 2, 1, 1],
            "glomeruli": [6, 0, 1, 0],
            "glomeruli_per_mm2_tissue": [6, 0, 0.5, 0],
        },
        pd.Index(["a1", "a2", "b", "c"], name="slide"),
    )
    ours = readouts_of(table, slides.assign(problem=None, is_found=False))
    assert ours["glomeruli_per_mm2"].to_dict() == {"a": 2, "b": 0.5, "c": 0}
    assert ours["percent_sclerosed"].dropna().to_dict() == {"a": 0, "b": 100}
    assert ours["glomerular_area_um2"].dropna().to_dict() == {"a": 3000}
    unsought = slides.assign(problem=None, is_found=True, glomeruli=0, glomeruli_per_mm2_tissue=0)
    assert "glomeruli_per_mm2" not in readouts_of(table.assign(**{"class": "tubule"}), unsought)


def test_yes_and_no_are_read_and_grades_are_no_percentage():
    table = glomeruli(
        slide="a", sclerosed=["Yes", "no", "no", "no"], reviewed="AB", touches_border=["yes", *["no"] * 3]
    )
    ours = readouts_of(table.assign(morphology_area=[9.0, 1, 2, 3])).iloc[0]
    assert (ours["percent_sclerosed"], ours["glomerular_area_um2"]) == (25, 2)
    assert "percent_sclerosed" not in readouts_of(table.assign(sclerosed=[0, 1, 3, 4]))


def test_a_cell_that_was_retyped_in_our_table_counts_or_is_named():
    table = glomeruli(slide="a", morphology_area=[1.0, 2.0, 6.0], morphology_perimeter=1.0)
    table.loc[2, "class"] = "Glomerulus"
    assert readouts_of(Source.open(table).table)["glomerular_area_um2"].item() == 3
    with pytest.raises(InputError, match="'morphology_perimeter' holds 'about 3'"):
        readouts_of(table.assign(morphology_perimeter=["1", "2", "about 3"]))


def test_a_read_out_never_pools_stains_nor_the_medulla():
    table = glomeruli(slide=[*"abc"], subject=[*"mmn"], stain=["he", "pas", "pas"], morphology_area=[9.0, 2.0, 3.0])
    assert readouts_of(table)["glomerular_area_um2"].tolist() == [2, 3]
    table = glomeruli(slide="a", region=["cortex", "cortex", "medulla"], morphology_area=[3.0, 1.0, 50.0])
    table["class"] = ["tubule", "interstitium", "interstitium"]
    assert readouts_of(table)["interstitial_fraction"].item() == 0.25
    with_tuft = pd.concat([table, table.iloc[1:2].assign(**{"class": "tuft"}, label=9)], ignore_index=True)
    assert readouts_of(with_tuft)["interstitial_fraction"].item() == 0.2
    with_lone_tubule = pd.concat([table, table.iloc[:1].assign(slide="b")], ignore_index=True)
    assert readouts_of(with_lone_tubule.assign(subject="m"))["interstitial_fraction"].item() == 0.25


def test_a_region_of_another_name_counts_as_cortex_only_where_it_lies_in_that():
    columns = np.indices((40, 90))[1]
    spans = {"cortex": (0, 60), "scar": (30, 60), "papilla": (60, 90)}
    regions = {name: np.uint8((columns >= left) & (columns < right)) for name, (left, right) in spans.items()}
    tubules = sum(n * disc((40, 90), (20, 30 * n - 15), 4 * n) for n in (1, 2, 3))
    table = nephrolens.measure(pink((40, 90)), {"tubule": tubules}, mpp=1, regions=regions, features="morphology")
    table = table[table["class"] == "tubule"]
    assert table[["region", "kidney_zone"]].to_numpy().T.tolist() == [[*spans], ["cortex", "cortex", "neither"]]
    assert readouts_of(table)["tubular_diameter_um"].item() == pytest.approx(12, abs=0.6)
    assert Dataset.of(table, region="cortex").column("label").tolist() == [1, 2]


def test_a_region_holds_the_objects_of_the_regions_within_it_in_any_spelling():
    columns = np.indices((40, 90))[1]
    regions = {name: np.uint8(columns < right) for name, right in (("pole", 90), ("scar", 60), ("core", 30))}
    tubules = sum(n * disc((40, 90), (20, 30 * n - 15), 8) for n in (1, 2, 3))
    table = nephrolens.measure(pink((40, 90)), {"tubule": tubules}, mpp=1, regions=regions, features="morphology")
    table = table[table["class"] == "tubule"]
    assert table["region"].tolist() == ["core", "scar", "pole"]
    both = pd.concat([table, table.assign(slide="b").replace({"scar": "Scar"})])
    assert [len(Dataset.of(both, region=name).rows) for name in regions] == [6, 4, 2]


def test_a_regions_density_is_of_all_slides_in_any_spelling(finished_study):
    outcomes = {
        name: replace(one, value={"summary": one.value["summary"] | {f"{region}_mm2": 1}})
        for (name, one), region in zip(finished_study.outcomes.items(), ["scar", "Scar"] * 3, strict=True)
    }
    assert replace(finished_study, outcomes=outcomes).summary()["scar_mm2"].tolist() == [1] * 6


@pytest.mark.parametrize(
    "others",
    [
        {"cast": (10, 30), "atrophic": (30, 70), "debris": (50, 60)},
        {"tuft": (40, 70), "lumen": (10, 30), "mesangium": (50, 60)},
        {"glomerulus": (40, 60), "tuft": (45, 55), "lumen": (60, 70)},
    ],
)
def test_all_outlined_ground_counts_once_in_the_interstitial_share(others):
    columns = np.indices((40, 100))[1]
    spans = {"tubule": (0, 40), **others, "interstitium": (70, 100)}
    labels = {name: np.uint8((columns >= left) & (columns < right)) for name, (left, right) in spans.items()}
    table = nephrolens.measure(pink((40, 100)), labels, mpp=1, features="color", stain="pas")
    assert readouts_of(table)["interstitial_fraction"].item() == pytest.approx(0.3)


def test_a_region_reaches_the_read_outs_or_keeps_them_out():
    table = glomeruli(slide="a", region=["cortex", "medulla", "medulla"], morphology_major_axis=90.0)
    table["class"] = ["glomerulus", "glomerulus", "tubule"]
    slides = pd.DataFrame(
        {"sclerosis_scored": 2, "sclerosis_score": 1.0, "problem": None, "is_found": False},
        pd.Index(["a"], name="slide"),
    )

    def animals(measured_in=None, **how):
        data = Dataset.of(table, slides, for_readouts=True, **how)
        return animals_of(as_in_sheet(replace(data, measured_in=measured_in)))

    assert {"sclerosis_index", "tubular_diameter_um"} & set(animals().readouts) == {"sclerosis_index"}
    assert {"sclerosis_index", "tubular_diameter_um"} <= set(animals("medulla").readouts)
    narrowed = animals(region="cortex")
    assert "sclerosis_index" not in narrowed.readouts and "Left out of sclerosis_index" in narrowed.withheld[0]


def test_long_numbers_stay_apart_as_labels():
    assert as_text(pd.Series([2024001.0, 2024002.0, 0.1 + 0.2])).tolist() == ["2024001", "2024002", "0.3"]


def coarse_study(folder, are_outlines_brought, **options):
    """One field, as it would be scanned at 1 µm and at 3 µm per pixel."""
    tissue, rows = generate(0, 450, mpp=1.0), []
    fine = Slide.from_arrays([tissue.image], 1.0)
    for name, slide in (("fine", fine), ("coarse", fine.resampled(3))):
        path = write_tiff(folder / f"{name}.tif", np.asarray(slide.levels[0]), slide.mpp)
        outlines = tissue.structures.transformed(fine.step_from(slide), 0, slide.shape)
        nephrolens.convert(outlines.take(outlines.areas > 0), path, path.with_suffix(".geojson"))
        rows.append({"slide": path.name, "subject": name, "structures": f"{name}.geojson"})
    sheet = pd.DataFrame(rows).drop(columns=[] if are_outlines_brought else "structures")
    sheet.to_csv(folder / "sheet.csv", index=False)
    how = {"features": "morphology,color", "stain": "pas", "skip_checks": True}
    study = nephrolens.run(folder / "sheet.csv", folder / "study", **how, **options)
    return study, pd.read_csv(study.path / "animals.csv", index_col="subject")


def test_tubules_found_on_large_pixels_give_no_read_outs(tmp_path, notices):
    study, animals = coarse_study(tmp_path, are_outlines_brought=False)
    for name in ("interstitial_fraction", "tubular_diameter_um", "percent_atrophic_tubules"):
        assert animals[name].notna().to_dict() == {"fine": True, "coarse": False}
    assert animals["glomeruli_per_mm2"].notna().all()
    assert study.summary().set_index("slide")["interstitium_share_of_cortex"].isna().tolist() == [False, True]
    (said,) = {one for one in notices if "interstitial_fraction" in one}
    assert said.startswith("Left out of tubular_diameter_um")
    assert said in (study.path / "report.html").read_text("utf-8")


@pytest.mark.parametrize(("measure_at", "with_index"), [(None, []), (1.0, ["fine"])])
def test_large_pixels_give_shapes_and_no_mesangial_index(tmp_path, notices, measure_at, with_index):
    _, animals = coarse_study(tmp_path, are_outlines_brought=True, measure_at=measure_at)
    assert animals.reindex(columns=["mesangial_index"]).dropna().index.tolist() == with_index
    assert np.ptp(animals["interstitial_fraction"]) < 0.03
    assert any("mesangial_index" in one and "over 2.2 µm" in one for one in notices)


def test_tubules_found_in_dab_give_no_read_outs(tmp_path, notices):
    write_tiff(tmp_path / "kidney.tif", restain(generate(1, 768, 0.4), "dab", 0.2).image)
    study = nephrolens.run(tmp_path, tmp_path / "study", features="morphology,color", stain="dab")
    animals = pd.read_csv(study.path / "animals.csv")
    assert "positive_area_fraction" in animals
    assert not {"interstitial_fraction", "tubular_diameter_um"} & set(animals)
    assert any("interstitial_fraction: kidney. In DAB" in one for one in notices)


@pytest.mark.parametrize("subjects", ["abcd", "abab"])
def test_slides_of_one_name_are_told_apart(subjects):
    capsules = glomeruli(slide="PAS.svs", subject=[*subjects], group=[*"xxyy"]).assign(label=1)
    tufts = capsules.assign(**{"class": "tuft"}, parent=1, morphology_area=[900.0, 1200, 1500, 1800])
    ratios = readouts_of(pd.concat([capsules, tufts]))["tuft_to_capsule_ratio"]
    assert ratios.tolist() == pytest.approx([0.3, 0.4, 0.5, 0.6])


def test_summary_rows_and_spellings_make_no_animals(notices):
    table = simulated(0, 4, 3, 2, effect=1, paired=False).rename(columns={"f0": "Injury index"})
    sums = pd.DataFrame(
        {"subject": ["Mean (control)", "SD", "Total", None], "group": ["control", "control", None, "Average"]}
    )
    untidy = pd.concat([table[:12], sums.assign(f1="1 ± 2"), table[12:]], ignore_index=True).assign(
        touches_border=False
    )
    untidy.loc[0, "subject"] = "CONTROL0"
    clean, ours = (nephrolens.compare(one, "control") for one in (table, untidy))
    pd.testing.assert_frame_equal(ours, clean)
    assert set(ours["feature"]) == {"Injury index", "f1"}
    assert any("4 rows sum up" in notice for notice in notices)
    with pytest.raises(InputError, match="treated3 has no group"):
        nephrolens.compare(table.assign(group=table["group"].mask(table["subject"] == "treated3")), "control")


def test_a_sheet_may_sum_up_each_group():
    rows = [("a.tif", "m00", "x"), (None, "Mean", "x"), ("b.tif", "M00", "x"), ("c.tif", "Total", "y")]
    entries = read_sheet(pd.DataFrame(rows, columns=["slide", "subject", "group"]))
    assert [one.about["subject"] for one in entries] == ["m00", "m00", "Total"]


def test_read_outs_lead_and_survive_the_table_of_animals(finished_study):
    results = pd.read_csv(finished_study.path / "results.csv")
    again = nephrolens.compare(finished_study.path / "animals.csv", "control", design="paired")
    first, second = (one[one["class"] == "readout"].set_index("feature").sort_index() for one in (results, again))
    assert len(first) >= 17
    assert results["primary"].tolist() == [True] * len(first) + [False] * (len(results) - len(first))
    columns = ["effect", "p", "p_adjusted"]
    pd.testing.assert_frame_equal(first[columns], second[columns], check_index_type=False)
    maps = animals_of(as_in_sheet(Source.open(finished_study).dataset(features="readouts", for_readouts=True))).maps()
    assert set(first.index) == set(maps.dropna(axis=1, how="all"))


def test_a_reviewed_slide_without_marks_has_no_sclerosis():
    table = glomeruli(slide=[*"aabc"], sclerosed=[1, 0, None, None], reviewed=[1, 0, 1, 0])
    assert readouts_of(table)["percent_sclerosed"].dropna().to_dict() == {"a": 50, "b": 0}
    assert "Without c," in animals_of(as_in_sheet(Dataset.of(table, for_readouts=True))).basis("percent_sclerosed")


def test_antibodies_are_never_pooled():
    names = pd.Index([*"abcdefgh"], name="slide")
    about = {"subject": [*"mnop"] * 2, "group": [*"xxyy"] * 2, "stain": "dab", "Antibody": ["CD68"] * 4 + ["Ki67"] * 4}
    shares = {"positive_fraction_tissue": [0.1, 0.2, 0.3, 0.4, 0.9, 0.8, 0.7, 0.6], "quantified_mm2_tissue": 1.0}
    slides = pd.DataFrame(about | shares, names).assign(problem=None, is_found=False)
    table = glomeruli(slide=names, **about)
    animals = animals_of(as_in_sheet(Dataset.of(table[:-1], slides, for_readouts=True))).table()
    assert animals["positive_area_fraction"].tolist() == [0.1, 0.2, 0.3, 0.4]
    assert animals["dab_Ki67_positive_area_fraction"].tolist() == [0.9, 0.8, 0.7, 0.6]

    table = pd.DataFrame(about).assign(positive_area_fraction=shares["positive_fraction_tissue"])
    comparison = comparison_of(Source(table.drop(columns="stain")), "x", covariates="Antibody")
    (answer,) = answers_of(comparison)
    assert (answer.label, answer.results["effect"].item()) == ("Positive share, CD68", pytest.approx(0.2))
    assert "Ki67 are only listed in animals.csv" in comparison.data.exclusions[0]
    as_treatment = table.assign(subject=names, group=table["Antibody"])
    assert nephrolens.compare(as_treatment, "CD68")["effect"].item() == pytest.approx(0.5)


def test_qupaths_classifications_are_classes():
    table = pd.DataFrame({"subject": [*"abcd"] * 2, "group": [*"xxyy"] * 2, "Area": [9, 10, 11, 12, 1, 2, 1, 2]})
    ours = nephrolens.compare(table.assign(Classification=["Glomerulus"] * 4 + ["Tubule"] * 4), "x")
    assert ours.set_index("class")["mean_control"].to_dict() == {"Glomerulus": 9.5, "Tubule": 1.5}
    assert nephrolens.compare(table.assign(Classification=[*"pqpq"] * 2), "x")["mean_control"].item() == 5.5


@pytest.mark.parametrize(
    ("columns", "exclude"),
    [
        ({"marker": np.arange(8) / 10}, None),
        ({"stain": "dab", "IHC": ["positive", "negative"] * 4}, None),
        ({"stain": "dab", "antibody": ["CD68", None, None, None] * 2}, None),
        ({"Classification": ["Tubule: 2+"] * 4 + ["Tubule: Negative"] * 4}, None),
        ({"Classification": ["Sound"] * 4 + ["Sclerotic"] * 4}, "classification"),
    ],
)
def test_what_names_no_antibody_or_class_parts_no_rows(columns, exclude):
    table = pd.DataFrame({"subject": [*"abcd"] * 2, "group": [*"xxyy"] * 2, "Area": [9, 10, 11, 12, 1, 2, 1, 2]})
    ours = nephrolens.compare(table.assign(**columns), "x", exclude=exclude)
    assert ours.loc[ours["feature"] == "Area", ["mean_control", "n_control"]].to_numpy().tolist() == [[5.5, 2]]


def test_a_choice_of_classes_changes_none_of_their_read_outs():
    capsules = glomeruli(slide=[*"abcd"], subject=[*"abcd"], group=[*"xxyy"])
    tufts = capsules.assign(**{"class": "tuft"}, parent=capsules["label"], morphology_area=[900.0, 1000, 1500, 1700])
    some, every = (
        nephrolens.compare(pd.concat([capsules, tufts]), "x", classes=classes).set_index("feature")["effect"]
        for classes in ("glomerulus", None)
    )
    assert some["glomerular_volume_um3"] == every["glomerular_volume_um3"] > 0


def test_it_is_said_when_a_sheet_without_groups_pools_mice_of_one_number(tmp_path):
    sheet = pd.DataFrame(
        {"subject": [*"1212"], "genotype": ["wt", "wt", "ko", "ko"]}, pd.Index([*"abcd"], name="slide")
    )
    data = Dataset.of(glomeruli(slide=sheet.index, subject=[*"1212"], genotype=[*sheet["genotype"]]), sheet)
    data = replace(data, folder=tmp_path, sheet_columns=list(sheet))
    assert "1 and 2 pool wt and ko in the column genotype" in pooled_in_words(as_in_sheet(data))[0]
    assert not pooled_in_words(as_in_sheet(data, ["genotype"]))
