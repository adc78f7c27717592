"""The files in `tests/cases`, as far as result, standardising and writing decide their right results."""

import pytest

from sparc_jax import SparcError, read
from sparc_jax.chem.formulas import format_formula
from sparc_jax.chem.standardize import standardize
from tests.support import ROOT

CASES = ROOT / "tests" / "cases"
CAFFEINE, PARACETAMOL = "C8H10N4O2", "C8H9NO2"


def read_case(name, **options):
    result = read(CASES / name, **options)
    assert not result.rejected
    assert not [record.peak_error for record in result.records if record.peak_error]
    return result.records


def get_formula(record):
    return format_formula(standardize(record.structure).formula)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("mzmine_library.json", [("1", CAFFEINE, "60", 3), ("2", PARACETAMOL, "60", 4)]),
        ("mzvault.msp", [("CAFFEINE", CAFFEINE, "30", 3)]),
        ("library_with_peaks.sdf", [("EX1", CAFFEINE, "20 eV", 3)]),
        ("mona_no_m_end.sdf", [("EX1", CAFFEINE, "20 eV", 3)]),
        ("energy_or_list.txt", [("EX1", CAFFEINE, "NCE 15; 30; 45; 60", 3)]),
        (
            "energy_words.txt",
            [("EX1", CAFFEINE, "35 eV", 3), ("EX2", CAFFEINE, "NCE 30; 42; 55", 3), ("EX3", CAFFEINE, "None", 3)],
        ),
        (
            "wrapped_name.msp",
            [
                ("1,3,7-trimethyl-3,7-dihydro-1H-purine-2,6-dione", CAFFEINE, "None", 3),
                ("N-acetyl-4-aminophenol", PARACETAMOL, "None", 4),
            ],
        ),
        (
            "gnps_scans_1.mgf",
            [("CCMSLIB99000000001", CAFFEINE, "None", 3), ("CCMSLIB99000000002", PARACETAMOL, "None", 4)],
        ),
    ],
)
def test_libraries(name, expected):
    actual = read_case(name)
    assert [(r.id, get_formula(r), str(r.energy), len(r.mz)) for r in actual] == expected
    assert {r.adduct.name for r in actual} == {"[M+H]+"}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("unknown_adduct.mgf", [("11", 195.0877, None, 3)]),
        ("unknown_adduct.ms", [("unknown_adduct", 195.0877, None, 3)]),
        ("two_compounds.ms", [("feature1", 195.0877, None, 3), ("feature2", 152.0706, None, 4)]),
        ("msfinder.mat", [("feature1", 195.0877, "[M+H]+", 3)]),
        ("msnpy.msp", [("scan 1", 195.0877, "[M+H]+", 3)]),
    ],
)
def test_features_in_positive_mode(name, expected):
    actual = read_case(name)
    assert [(r.id, r.precursor_mz, r.adduct and r.adduct.name, len(r.mz)) for r in actual] == expected
    assert {r.polarity for r in actual} == {1}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("hmdb_ids.sdf", [("HMDB9900001", "Caffeine", CAFFEINE), ("HMDB9900002", "Paracetamol", PARACETAMOL)]),
        ("comptox_ids.csv", [("DTXSID9900001", "Caffeine", CAFFEINE), ("DTXSID9900002", "Paracetamol", PARACETAMOL)]),
        ("lotus_columns.csv", [("Q1", "phenacetin", "C10H13NO2")]),
    ],
)
def test_candidates_keep_their_databases_id_and_name(name, expected):
    assert [(r.id, r.fields["name"], get_formula(r)) for r in read_case(name)] == expected


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("pandas_index.csv", {"1": "C4H10O", "2": PARACETAMOL}),
        ("extended.smi", {"para cetamol": PARACETAMOL, "ala": "C3H7NO2", "tempo": "C9H18NO"}),
        (
            "amine_salt.csv",
            {"diclofenac diethylamine": "C14H11Cl2NO2", "ciclopirox olamine": "C12H17NO2", "paracetamol": PARACETAMOL},
        ),
    ],
)
def test_structures(name, expected):
    assert {record.id: get_formula(record) for record in read_case(name)} == expected


@pytest.mark.parametrize("row", range(4))
def test_metal_complexes_are_not_salts(row):
    with pytest.raises(SparcError, match=r"metal complex \((Fe|Pt)\)"):
        standardize(read_case("metal_complexes.csv")[row].structure)


def test_itft_with_hcd_is_an_orbitrap():
    assert read_case("orbitrap_hcd.txt")[0].instrument == "Orbitrap"


def test_every_spelling_of_negative_mode():
    assert [record.polarity for record in read_case("polarities.csv")] == [-1] * 7


def test_the_users_polarity_overrules_a_charge_and_is_counted():
    result = read(CASES / "negative_charge_plus.mgf", polarity="negative")
    assert (result.records[0].polarity, result.overruled_charges) == (-1, 1)


def test_a_doubly_charged_feature_is_rejected_for_its_charge():
    (rejection,) = read(CASES / "weak_evidence.mgf").rejected
    assert (rejection.id, "charge is 2+" in rejection.reason) == ("doubly", True)


def test_commas_in_energies():
    (ramp,), rejected = read(CASES / "comma_energies.csv")
    assert ramp.energy == ((20, 40), "eV")
    assert [(r.id, "ambiguous" in r.reason) for r in rejected] == [("e0", True), ("e1", True), ("e2", True)]


def test_further_columns_are_no_peaks():
    (record,) = read_case("four_columns.mgf")
    assert (record.mz.tolist(), record.intensity.tolist()) == ([110.06, 152.07], [5000, 2500])
