import jax
import numpy as np
import pytest

from sparc_jax.backbones.peaks import Peaks
from sparc_jax.chem.adducts import parse_adduct
from sparc_jax.chem.formulas import compute_ion_mz, format_formula, parse_formula
from sparc_jax.chem.standardize import standardize
from sparc_jax.data.acquisition import Acquisition
from sparc_jax.data.mass_accuracy import MassAccuracy
from sparc_jax.data.query import Reference
from sparc_jax.library.analogue_model import apply_analogue_model, load_bundled_params, rescore_ions
from sparc_jax.library.analogues import build_analogue, compute_structure_codes
from sparc_jax.library.evidence import collect_evidence
from sparc_jax.library.formulas import assign_formulas
from sparc_jax.library.profile import LabProfile

TYROSINE, PHENYLALANINE = "NC(Cc1ccc(O)cc1)C(=O)O", "NC(Cc1ccccc1)C(=O)O"


def compute_mz(*formulas):
    return compute_ion_mz(np.array([parse_formula(formula) for formula in formulas]), 1)


def build_reference(smiles, formulas):
    query = "id", "file", 1, standardize(smiles), parse_adduct("[M+H]+"), Acquisition("QTOF"), {}
    return Reference(*query, compute_mz(*formulas) + 0.001, np.ones(len(formulas)), MassAccuracy(0.01, 0.003, True))


def build_peaks(reference, formulas, intensities=100.0):
    counts = np.array([parse_formula(formula) for formula in formulas])
    masks = np.ones((len(formulas), len(reference.molecule.atoms)), bool)
    return Peaks(compute_mz(*formulas), np.full(len(formulas), intensities), counts, masks)


def collect_tyrosine_evidence(predicted, measured, expected=("C9H12NO2",), intensities=100.0):
    """Tyrosine has the ions `predicted`. Its analogue phenylalanine has `measured`, and the prediction `expected`."""
    query, reference = build_reference(TYROSINE, predicted), build_reference(PHENYLALANINE, measured)
    analogue = build_analogue(reference, build_peaks(reference, expected), is_seen=False)
    peaks, profile = build_peaks(query, predicted, intensities), LabProfile([analogue])
    return collect_evidence(query, peaks, [analogue], np.array([0.9]), np.array([False]), profile, is_seen=False)


def rescore_tyrosine(*formulas, **keywords):
    peaks, _ = rescore_ions(load_bundled_params(), *collect_tyrosine_evidence(*formulas, **keywords))
    return dict(zip(map(format_formula, peaks.formulas), peaks.intensity, strict=True)), peaks


def test_evidence_separates_the_same_formula_from_the_same_loss():
    peaks, indices, evidence = collect_tyrosine_evidence(["C7H7O2", "C8H11O"], ["C7H7O"])
    assert list(map(format_formula, peaks.formulas[indices])) == ["C7H7O", "C7H7O2", "C8H11O"]
    same_formula, same_loss = evidence.channels[0, :3, 0], evidence.channels[0, :3, 7]
    np.testing.assert_allclose(same_formula, [1, 0, 0])
    np.testing.assert_allclose(same_loss, [0, 1, 0])


def test_structure_codes_compare_fragments_losses_and_cut_bonds():
    def compute_codes(smiles):
        """Return the codes of the fragment that has lost the methyl group."""
        molecule = standardize(smiles)
        return compute_structure_codes(molecule, (molecule.atoms[:, 1] != 3)[None])[0]

    anisole, chloroanisole, cresol = map(compute_codes, ("COc1ccccc1", "COc1ccc(Cl)cc1", "Cc1ccccc1O"))
    assert (anisole == chloroanisole).tolist() == [False, True, True]
    assert (anisole == cresol).tolist() == [False, True, False]


def test_an_analogue_raises_the_right_one_of_two_formulas_in_a_bin():
    predicted, expected = ["C7H7O2", "C8H11O", "C8H10NO", "C9H12NO3"], ["C8H10N", "C9H12NO2"]
    intensities, _ = rescore_tyrosine(predicted, ["C7H7O", *expected], expected, intensities=[5.0, 5.0, 100.0, 100.0])
    assert intensities["C7H7O2"] > 5 * intensities["C8H11O"]  # the same loss gives 123.044, and not 123.080


def test_an_ion_and_a_loss_that_the_model_lacks_are_added_if_the_formula_allows():
    intensities, peaks = rescore_tyrosine(["C9H12NO3"], ["C8H10N"])
    assert list(intensities) == ["C8H10N", "C8H10NO", "C9H12NO3"]
    assert peaks.mz == pytest.approx(compute_mz(*intensities), abs=1e-9)
    assert peaks.masks.any(axis=1).tolist() == [False, False, True]


def test_an_ion_that_is_predicted_for_an_analogue_but_not_measured_is_lowered():
    intensities, _ = rescore_tyrosine(["C6H5", "C7H7"], ["C6H5"], expected=["C6H5", "C7H7"])
    assert intensities["C6H5"] == 100 > 5 * intensities["C7H7"]


def test_a_peak_that_no_formula_explains_adds_nothing():
    assert list(rescore_tyrosine(["C9H12NO3"], ["C3Cl2"])[0]) == ["C9H12NO3"]


def test_padding_changes_nothing_and_jax_agrees_with_numpy():
    params, (_, _, evidence) = load_bundled_params(), collect_tyrosine_evidence(["C7H7O2", "C8H11O"], ["C7H7O"])
    padded = evidence._replace(
        analogues=np.pad(evidence.analogues, [(0, 3), (0, 0)]),
        channels=np.pad(evidence.channels, [(0, 3), (0, 0), (0, 0)]),
    )
    for actual, expected in zip(
        jax.jit(apply_analogue_model)(params, padded), apply_analogue_model(params, evidence), strict=True
    ):
        np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_a_profile_learns_that_a_lab_loses_precursors_but_not_from_the_query_itself():
    def build_amine(carbon_count):
        fragment, precursor = f"C{carbon_count}H{2 * carbon_count + 1}", f"C{carbon_count}H{2 * carbon_count + 4}N"
        reference = build_reference("C" * carbon_count + "N", [fragment])
        return build_analogue(reference, build_peaks(reference, [fragment, precursor]), is_seen=False)

    def estimate(analogues):
        return LabProfile(analogues).estimate_deviations(own.reference, own.formulas, own.predicted)

    own, *others = map(build_amine, (9, 6, 7, 8, 10, 11, 12))
    fragment, precursor = estimate(others)
    assert fragment > 0.25 > -0.25 > precursor
    np.testing.assert_allclose(estimate([*others, own]), [fragment, precursor], atol=1e-6)


def test_peaks_get_the_formulas_within_their_tolerance():
    expected = ["C4H5O2", "C5H11N", "C3H10N", "C9H18NO4"]
    mz = np.append(compute_mz(*expected) - 0.001, 85.5)
    formulas = assign_formulas(mz, parse_formula("C9H18NO4"), 1, np.full(5, 0.003))
    assert list(map(format_formula, formulas)) == [*expected, ""]
