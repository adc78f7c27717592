"""How much of a spectrum can come from a standard's ion."""

import numpy as np

from sparc_jax.chem.formulas import CARBON_13_SHIFT
from sparc_jax.data.ion import Ion
from sparc_jax.data.peaks import find_nearest, select_strongest_peaks
from sparc_jax.data.record import Record
from sparc_jax.library.formulas import assign_formulas

MIN_PURITY = 0.5
_ISOTOPE_COUNT = 3


def compute_purity(spectrum: Record, ion: Ion) -> float | None:
    """Return the fraction of the strongest peaks' intensity that has a subformula of `ion`.

    The result is None for an ion with so many subformulas that nearly any peak has one.
    """
    mz, intensity = select_strongest_peaks(spectrum.mz, spectrum.intensity, ion.mz)
    tolerance = np.full(len(mz) + 1, spectrum.accuracy.fragment_da)
    has_formula = assign_formulas(np.append(mz, ion.mz), ion.formula, ion.adduct.charge, tolerance).any(axis=1)
    if not has_formula[-1]:  # not even the precursor, so the subformulas were not enumerated
        return None
    return float(intensity[has_formula[:-1]].sum() / intensity.sum()) if len(mz) else 0.0


def compute_precursor_purity(scan: Record, ion: Ion) -> float | None:
    """Return the fraction of the MS1 intensity in the isolation window that `ion` and its isotopes have, if known."""
    if scan.ms1_peaks is None or scan.acquisition.isolation_window is None:
        return None
    lowest, highest = scan.acquisition.isolation_window
    mz, intensity = scan.ms1_peaks[(scan.ms1_peaks[:, 0] >= lowest) & (scan.ms1_peaks[:, 0] <= highest)].T
    is_isotope = find_nearest(mz, ion.mz + CARBON_13_SHIFT * np.arange(_ISOTOPE_COUNT), scan.accuracy.fragment_da) >= 0
    return float(intensity[is_isotope].sum() / intensity.sum()) if intensity.any() else None
