"""Every row of `tests/cases/expected.tsv` that uses `predict` or `inspect`, through the command."""

import json

import pytest

from sparc_jax import read
from tests.support import ROOT, read_tsv

CASES = ROOT / "tests" / "cases"


@pytest.fixture
def predicted(command, tmp_path):
    """Gives the spectra that `sparc predict` writes for a case, and the reason for each rejected id."""

    def run(name):
        status, _, err = command("predict", CASES / name, "-o", "out.mgf")
        listing = tmp_path / "out.mgf.rejected.tsv"
        reasons = {row["id"]: row["reason"] for row in read_tsv(listing)} if listing.exists() else {}
        spectra = read("out.mgf").records if (tmp_path / "out.mgf").exists() else []
        assert status == (0 if spectra else 2), err
        assert all(len(spectrum.mz) for spectrum in spectra)
        return spectra, reasons

    return run


@pytest.mark.parametrize(
    ("name", "references", "also"),
    [
        ("orbitrap_hcd.txt", 1, {"instruments": {"Orbitrap": 1}}),
        ("energy_words.txt", 3, {"energies": {"eV": 1, "NCE": 1, "none": 1}}),
        ("energy_or_list.txt", 1, {"energies": {"NCE": 1}}),
        ("amine_salt.csv", 0, {"usable": 3}),
        ("wrapped_name.msp", 2, {"records": 2}),
        ("mzmine_library.json", 2, {"energies": {"no unit": 2}}),
        ("mzvault.msp", 1, {"adducts": {"[M+H]+": 1}}),
        ("library_with_peaks.sdf", 1, {}),
        ("mona_no_m_end.sdf", 1, {}),
        ("unit_resolution.txt", 1, {"instruments": {"QQQ": 1}}),
    ],
)
def test_inspect(command, name, references, also):
    summary = json.loads(command("inspect", CASES / name, "--json")[1])
    expected = {"usable_as_references": references, "rejected": [], **also}
    assert {key: summary[key] for key in expected} == expected


def test_itft_with_hcd_is_predicted_for_an_orbitrap(predicted):
    (spectrum,), _ = predicted("orbitrap_hcd.txt")
    assert spectrum.instrument == "Orbitrap"


def test_every_spelling_of_negative_mode_loses_a_proton(predicted):
    spectra, reasons = predicted("polarities.csv")
    assert ([spectrum.adduct.name for spectrum in spectra], reasons) == (["[M-H]-"] * 7, {})


def test_ambiguous_commas_in_energies_are_rejected(predicted):
    (ramp,), reasons = predicted("comma_energies.csv")
    assert sum(ramp.energy.values) / len(ramp.energy.values) == 30
    assert ["ambiguous" in reason for reason in reasons.values()] == [True] * 3


def test_similar_columns_are_all_carried(predicted):
    (spectrum,), _ = predicted("similar_columns.csv")
    assert spectrum.acquisition.retention_time_minutes == 1
    assert {"2", "0.5", "0.9", "46", "quant"} <= set(spectrum.fields.values())


def test_a_pandas_index_is_no_part_of_the_structure(predicted):
    spectra, _ = predicted("pandas_index.csv")
    assert [round(spectrum.precursor_mz) for spectrum in spectra] == [75, 152]


def test_metal_complexes_are_rejected_with_their_cause(predicted):
    spectra, reasons = predicted("metal_complexes.csv")
    assert ["metal complex" in reason for reason in reasons.values()] == [True] * 4
    assert len(spectra) == len(read(CASES / "metal_complexes.csv").records) - 4
    assert not [spectrum for spectrum in spectra if "." in spectrum.structure]


def test_an_extension_is_no_name_and_a_radical_gains_no_hydrogen(predicted):
    spectra, _ = predicted("extended.smi")
    assert {spectrum.id: round(spectrum.precursor_mz) for spectrum in spectra} == {
        "para cetamol": 152,
        "ala": 90,
        "tempo": 157,
    }


def test_a_precursor_far_from_its_structure_is_rejected(predicted):
    spectra, reasons = predicted("wrong_precursor.csv")
    assert not spectra
    assert ["disagrees with its structure" in reason for reason in reasons.values()] == [True]


def test_an_mzmine_library_is_predicted_at_its_energy(predicted):
    spectra, _ = predicted("mzmine_library.json")
    assert [str(spectrum.energy) for spectrum in spectra] == ["60 eV"] * 2


def test_of_the_suspects_only_the_labelled_one_is_rejected(predicted):
    spectra, reasons = predicted("suspects.csv")
    assert len(spectra) == 29
    assert ["isotope label" in reason for reason in reasons.values()] == [True]
