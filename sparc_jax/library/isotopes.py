"""Estimate how strong a lab's isotope peaks are, and add such peaks to a prediction."""

from collections.abc import Iterable

import numpy as np

from sparc_jax.backbones.peaks import Peaks
from sparc_jax.chem.formulas import CARBON, CARBON_13_RATIO, CARBON_13_SHIFT
from sparc_jax.data.ion import Ion
from sparc_jax.data.isotopes import find_isotope_intensities
from sparc_jax.data.query import Reference

_PRECURSOR_MARGIN_DA = 1.5  # a spectrum ends at its precursor, so the precursor has no isotope peak
_MIN_ISOTOPE_FRACTION = 0.05


def estimate_isotope_fraction(references: Iterable[Reference]) -> float:
    """Return the fragments' isotope peaks as a fraction of their natural abundance, fitted on square roots.

    A fraction under 5% is returned as 0.
    """
    cross_sum = natural_sum = 0.0
    for reference in references:
        weights = (reference.mz < reference.precursor_mz - _PRECURSOR_MARGIN_DA) / reference.intensity.sum()
        carbon_counts = reference.ion.formula[CARBON] * reference.mz / reference.precursor_mz
        natural_intensities = CARBON_13_RATIO * carbon_counts * reference.intensity
        cross_sum += weights @ np.sqrt(natural_intensities * find_isotope_intensities(reference))
        natural_sum += weights @ natural_intensities
    fraction = min((cross_sum / natural_sum) ** 2, 1.0) if natural_sum else 0.0
    return float(fraction) if fraction >= _MIN_ISOTOPE_FRACTION else 0.0


def add_isotope_peaks(peaks: Peaks, ion: Ion, isotope_fraction: float) -> Peaks:
    """Give each fragment an isotope peak, at this fraction of its natural abundance and with the same formula."""
    if not isotope_fraction:
        return peaks
    intensities = isotope_fraction * CARBON_13_RATIO * peaks.formulas[:, CARBON] * peaks.intensity
    intensities *= peaks.mz < ion.mz - _PRECURSOR_MARGIN_DA
    combined = Peaks.concatenate(peaks, peaks._replace(mz=peaks.mz + CARBON_13_SHIFT, intensity=intensities))
    order = np.argsort(combined.mz)
    return combined.take(order[combined.intensity[order] > 0])
