"""The default preset on small libraries with known results, and on measured ones."""

import numpy as np
import pytest

import sparc_jax as sparc
from sparc_jax.data.energy import Energy
from tests.support import ROOT, assert_same_spectra, get_shared_path

CASES = ROOT / "tests" / "cases" / "libraries"


def get_intensity(prediction, mz):
    return prediction.record.intensity[np.abs(prediction.record.mz - mz) < 0.005].sum()


@pytest.mark.parametrize(("name", "count"), [("mixed_resolution.msp", 12), ("small_qqq_library.msp", 3)])
def test_references_at_unit_resolution_are_kept(name, count):
    predictions = sparc.predict(CASES / "paracetamol.csv", library=CASES / name)
    assert (predictions.rejected, len(predictions.log[0]["support"])) == ([], count)


def test_a_predicted_spectrum_is_no_reference():
    with pytest.raises(sparc.SparcError, match="marked as predicted"):
        sparc.predict(["CCCCO"], library=sparc.predict(["CCCCO"]))


@pytest.mark.parametrize("libraries", [["glycosides"], ["ipb_halle"], ["ipb_halle", "glycosides"]])
def test_an_ion_is_not_copied_from_analogues_of_another_substructure(libraries):
    paths = [
        CASES / "o_glycosides.msp" if name == "glycosides" else get_shared_path("libraries", name, "library.mgf")
        for name in libraries
    ]
    vitexin, myricitrin = sparc.predict(CASES / "glycosides.csv", library=paths)
    assert get_intensity(vitexin, 271.060) < 5  # the aglycone, which only an O-glycoside gives
    assert get_intensity(myricitrin, 303.050) == 0  # quercetin, where myricitrin has myricetin


def test_a_measured_library_gains_and_a_second_one_does_not_undo_that():
    queries, first = (get_shared_path("libraries", "ipb_halle", name) for name in ("queries.mgf", "library.mgf"))
    second = get_shared_path("libraries", "aafc_mycotoxins", "library.mgf")
    frozen, alone, both = (
        sparc.evaluate(sparc.predict(queries, library=library), queries).summary()["cosine"]
        for library in (None, first, [first, second])
    )
    assert alone > frozen + 0.04
    assert both > alone - 0.01


def test_a_small_library_of_normalised_energies_is_never_read_as_ev():
    records = sparc.read(get_shared_path("libraries", "aafc_mycotoxins", "library.mgf")).records
    structures, rng = sorted({record.structure for record in records}), np.random.default_rng(0)
    for molecule_count in (4, 5, 6, 7, 8, 9) * 2:
        chosen = set(rng.choice(structures, molecule_count, replace=False))
        library = [
            record.with_acquisition(energy=Energy((round(record.energy.values[0] * 500 / record.precursor_mz),), ""))
            for record in records
            if record.structure in chosen
        ]
        try:
            predictions = sparc.predict(["CCCCO"], library=library, energy="35")
        except sparc.SparcError as error:
            assert "--energy-unit" in str(error)
        else:
            assert_same_spectra(predictions, sparc.predict(["CCCCO"], library=library, energy="35", energy_unit="NCE"))


def test_a_feature_file_is_usable():
    summary = sparc.inspect(ROOT / "tests" / "cases" / "features.mgf")
    assert (
        summary["usable"] == summary["usable_as_features"] == summary["spectra"] > summary["usable_as_references"] == 0
    )
