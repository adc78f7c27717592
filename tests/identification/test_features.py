import pytest

from sparc_jax import SparcError
from sparc_jax.data.energy import Energy
from tests.identification.builders import read_features

SCAN = {"precursor_mz": 195.0877, "rt": 3.0, "energy": "20 eV", "polarity": "+", "peaks": [(138.066, 10)]}


def read_run(*changes):
    return read_features([SCAN | {"id": index} | change for index, change in enumerate(changes)], is_raw_run=True)


def read_blocks(tmp_path, *blocks):
    (tmp_path / "features.mgf").write_text("".join(f"BEGIN IONS\nCHARGE=1+\n{block}\nEND IONS\n" for block in blocks))
    return read_features(tmp_path / "features.mgf")


def test_scans_that_elute_together_are_one_feature_named_after_the_strongest():
    (feature,) = read_run({"rt": 2.9}, {"peaks": [(110.071, 20), (138.066, 20)]}, {"precursor_mz": 195.0881, "rt": 3.1})
    assert (feature.id, len(feature.scans), feature.intensity.tolist()) == ("1", 3, [50, 100])


@pytest.mark.parametrize(
    "change", [{"rt": 3.5}, {"rt": None}, {"precursor_mz": 195.12}, {"polarity": "-"}, {"instrument": "ion trap"}]
)
def test_other_scans_are_other_features(change):
    assert [feature.id for feature in read_run({}, change)] == ["0", "1"]


def test_each_energy_of_a_feature_has_the_same_weight():
    (feature,) = read_run({}, {}, {"energy": "NCE 100", "peaks": [(110.071, 0.001)]})
    assert (feature.mz.tolist(), feature.intensity.tolist()) == ([110.071, 138.066], [100, 100])
    assert feature.energy == Energy((20, pytest.approx(39.0175, abs=1e-3)), "eV")


@pytest.mark.parametrize("change", [{"precursor_mz": 152.0706}, {"rt": 9.8}, {"polarity": "-"}])
def test_a_reused_id_does_not_merge_different_ions(change):
    rows = [SCAN | {"id": "a"}, SCAN | {"id": "a"} | change, SCAN | {"id": "a#2"}, SCAN | {"id": "a"}]
    assert [(feature.id, len(feature.scans)) for feature in read_features(rows)] == [("a", 2), ("a#3", 1), ("a#2", 1)]


def test_a_display_name_does_not_identify_a_feature():
    assert [feature.id for feature in read_features([SCAN | {"name": "Unknown"}] * 2)] == ["Unknown", "Unknown#2"]


def test_merging_keeps_the_resolution_that_was_written():
    scans = [SCAN | {"id": "a", "peaks": [(110.1, 1), (mz, 3)]} for mz in (138.0, 138.1)]
    (feature,) = read_features(scans)
    assert (feature.accuracy.is_unit_resolution, feature.mz.tolist()) == (True, [110.1, 138.05])


def test_an_ms1_block_gives_its_feature_an_isotope_pattern(tmp_path):
    ms1 = "FEATURE_ID=1\nPEPMASS=216.1010\nMSLEVEL=1\n216.1010 1000\n217.1039 100\n217.2 900\n218.0981 320"
    ms2 = "FEATURE_ID={}\nPEPMASS=216.1010\nMSLEVEL=2\n174.0541 100"
    features = read_blocks(tmp_path, ms1, ms2.format(1), ms2.format(2))
    assert [feature.isotope_ratios for feature in features] == [(0.1, 0.32), ()]
    with pytest.raises(SparcError, match=r"features\.mgf holds 1 MS1 spectra and no MS2"):
        read_blocks(tmp_path, ms1)


@pytest.mark.parametrize(
    ("change", "expected"),
    [({}, "0"), ({"rt": 3.3}, ""), ({"rt": None}, ""), ({"precursor_mz": 196.0955}, ""), ({"polarity": "-"}, "")],
)
def test_a_coeluting_feature_one_carbon_13_heavier_is_marked(change, expected):
    assert [feature.isotope_of for feature in read_run({}, {"precursor_mz": 196.0911} | change)] == ["", expected]


@pytest.mark.parametrize(("lighter_intensity", "expected"), [(1000, "m/z 195.0877"), (50, "")])
def test_ms1_intensities_decide_whether_a_precursor_is_a_carbon_13_peak(tmp_path, lighter_intensity, expected):
    header = "FEATURE_ID=1\nPEPMASS=196.0911\nMSLEVEL="
    (feature,) = read_blocks(tmp_path, f"{header}1\n195.0877 {lighter_intensity}\n196.0911 100", f"{header}2\n139.07 1")
    assert feature.isotope_of == expected
