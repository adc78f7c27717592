"""How well a precursor's formula fits a feature, before any structure is predicted."""

import numpy as np

from sparc_jax.chem.formulas import CARBON, ELECTRON_MASS, HYDROGEN, MASSES, UNSATURATION, compute_ion_mz
from sparc_jax.data.feature import Feature
from sparc_jax.identification.isotope_patterns import compute_isotope_errors
from sparc_jax.identification.results import FragmentSpectrum
from sparc_jax.runtime.kernels import kernel

_FRAGMENT_ERROR_SCALE, _PRECURSOR_ERROR_SCALE = 1 / 4, 1 / 3  # the usual errors, as fractions of the tolerances


def compute_formula_terms(fragments: FragmentSpectrum, ion_formulas: np.ndarray, charge: int) -> np.ndarray:
    """Return the `FORMULA_TERMS` of each precursor formula.

    The first three are the fractions of the peaks, weighted by the square roots of their intensities, that have a
    subformula: within the tolerance, with a small error, and with paired electrons. The last is the logarithm of the
    number of subformulas, since a formula with many explains more peaks by chance.
    """
    errors = np.full((len(ion_formulas), 2, len(fragments.mz)), np.inf)
    masses = fragments.mz.astype(np.float64) + charge * ELECTRON_MASS
    _find_subformula_errors(np.ascontiguousarray(ion_formulas, np.int64), masses, MASSES, UNSATURATION, errors)
    any_errors, even_electron_errors = np.moveaxis(errors, 1, 0) / fragments.tolerance_da
    is_precise = np.exp(-0.5 * (any_errors / _FRAGMENT_ERROR_SCALE) ** 2)
    weights = np.sqrt(fragments.fractions) / (fragments.information_content or 1)
    explained = np.array([any_errors <= 1, is_precise, even_electron_errors <= 1]) @ weights
    return np.column_stack([*explained, np.log1p(np.delete(ion_formulas, HYDROGEN, axis=1)).sum(axis=1)])


def compute_ms1_log_likelihoods(feature: Feature, ion_formulas: np.ndarray, charge: int) -> np.ndarray:
    """Return the log-likelihood of the precursor's m/z and isotope pattern under each formula; 0 for a perfect fit.

    Each error follows Student's t with 3 degrees of freedom, so that one outlier does not exclude a formula.
    """
    error_scale_da = _PRECURSOR_ERROR_SCALE * feature.accuracy.precursor_da
    errors = (feature.precursor_mz - compute_ion_mz(ion_formulas, charge))[:, None] / error_scale_da
    if feature.isotope_ratios:
        errors = np.hstack([errors, compute_isotope_errors(feature.isotope_ratios, ion_formulas)])
    return -2 * np.log1p(errors**2 / 3).sum(axis=1)


@kernel
def _find_subformula_errors(
    formulas: np.ndarray, masses: np.ndarray, element_masses: np.ndarray, unsaturations: np.ndarray, errors: np.ndarray
) -> None:
    """Lower `errors[formula, kind, peak]` to the distance of the nearest subformula: any (0) or even-electron (1).

    The heteroatoms' counts are enumerated, and those of carbon and hydrogen follow from the remaining mass.
    """
    hydrogen_mass = element_masses[HYDROGEN]
    for row in range(len(formulas)):
        formula, counts = formulas[row], np.zeros(len(element_masses), np.int64)
        heteroatom_mass, heteroatom_unsaturation, element = 0.0, 2, 0
        while element < len(formula):
            for peak in range(len(masses)):
                remainder = masses[peak] - heteroatom_mass
                for carbon_count in range(min(formula[CARBON], int((remainder + 0.5) // 12)), -1, -1):
                    hydrogen_count = int((remainder - 12 * carbon_count) / hydrogen_mass + 0.5)
                    unsaturation = heteroatom_unsaturation + 2 * carbon_count - hydrogen_count
                    if hydrogen_count > formula[HYDROGEN] or unsaturation < -1:
                        break
                    error = abs(remainder - 12 * carbon_count - hydrogen_count * hydrogen_mass)
                    errors[row, 0, peak] = min(errors[row, 0, peak], error)
                    if unsaturation % 2:
                        errors[row, 1, peak] = min(errors[row, 1, peak], error)
            element = 0
            while element < len(formula):
                if element != CARBON and element != HYDROGEN:
                    change = 1 if counts[element] < formula[element] else -counts[element]
                    counts[element] += change
                    heteroatom_mass += change * element_masses[element]
                    heteroatom_unsaturation += change * unsaturations[element]
                    if change == 1:
                        break
                element += 1
