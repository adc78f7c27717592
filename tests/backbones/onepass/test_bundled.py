"""The bundled weights against a stored prediction, textbook ions and measured spectra."""

import csv

import numpy as np
import pytest

import sparc_jax as sparc
from benchmarks.onepass import DIAGNOSTIC_PERCENT, predict_ion_percent, score_records
from tests.support import get_shared_path

# (SMILES, adduct, energy, instrument): the m/z and the intensity of the strongest peaks
GOLDEN_SPECTRA = {
    ("Cn1cnc2c1c(=O)n(C)c(=O)n2C", "[M+H]+", "20 eV", "QTOF"): {
        110.0713: 23.41,
        111.0553: 1.3,
        123.0427: 3.34,
        138.0662: 100.0,
        195.0877: 84.58,
    },
    (
        "CC1OC(OCC2OC(Oc3c(-c4ccc(O)c(O)c4)oc4cc(O)cc(O)c4c3=O)C(O)C(O)C2O)C(O)C(O)C1O",
        "[M-H]-",
        "20;40;60 eV",
        "Orbitrap",
    ): {243.0299: 5.3, 271.0248: 17.23, 300.0276: 100.0, 301.0354: 21.78, 609.1461: 54.55},
}


@pytest.fixture(scope="module")
def model():
    return sparc.load_model("onepass")


@pytest.mark.parametrize(("query", "expected"), GOLDEN_SPECTRA.items(), ids=["caffeine", "rutin"])
def test_the_default_model_predicts_its_golden_spectra(query, expected):
    smiles, adduct, energy, instrument = query
    record = sparc.predict([smiles], adduct=adduct, energy=energy, instrument=instrument)[0].record
    strongest = np.sort(np.argsort(-record.intensity)[: len(expected)])
    np.testing.assert_allclose(record.mz[strongest], list(expected), rtol=0, atol=1e-4)
    np.testing.assert_allclose(record.intensity[strongest], list(expected.values()), rtol=0, atol=0.02)


def test_measured_spectra_of_unseen_molecules_are_predicted_as_well_as_the_card_states(model):
    records = sparc.read(get_shared_path("libraries", "ipb_halle", "queries.mgf")).records
    np.testing.assert_allclose(score_records(model, records).mean(axis=0), [0.736, 0.663], atol=0.002)


def test_most_diagnostic_ions_are_strong(model):
    with get_shared_path("cases", "diagnostic_ions.tsv").open(encoding="utf-8") as file:
        percentages = [predict_ion_percent(model, ion) for ion in csv.DictReader(file, delimiter="\t")]
    assert sum(percent >= DIAGNOSTIC_PERCENT for percent in percentages) >= 12


def test_tryptophan_loses_ammonia_and_then_ketene_strongly():
    record = sparc.predict(["NC(Cc1c[nH]c2ccccc12)C(=O)O"], energy="20 eV", instrument="QTOF")[0].record
    assert {188.071, 146.060} <= set(record.mz[record.intensity > 10].round(3).tolist())
