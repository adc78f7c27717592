"""Peaks of ions with one carbon-13, which a wide isolation window lets into a spectrum."""

import numpy as np

from sparc_jax.chem.formulas import CARBON_13_RATIO, CARBON_13_SHIFT
from sparc_jax.data.mass_accuracy import MassAccuracy
from sparc_jax.data.peaks import PeakList, find_nearest
from sparc_jax.data.query import Reference

ISOTOPE_TOLERANCE_DA = 0.003  # an ion with one more hydrogen is 4.5 mDa heavier
_MIN_DA_PER_CARBON = 14
_ABUNDANCE_MARGIN, _NOISE_FRACTION = 1.5, 0.02


def compute_max_isotope_ratio(mz: float | np.ndarray) -> float | np.ndarray:
    """Return the largest plausible intensity of the carbon-13 peak of an ion at `mz`, relative to that ion's."""
    return _ABUNDANCE_MARGIN * CARBON_13_RATIO * mz / _MIN_DA_PER_CARBON + _NOISE_FRACTION


def find_monoisotopic_parents(peaks: PeakList, accuracy: MassAccuracy) -> np.ndarray:
    """Return, for each isotope peak, the index of its monoisotopic peak, and -1 for any other.

    At unit resolution no peak counts as an isotope peak.
    """
    if accuracy.is_unit_resolution:
        return np.full(len(peaks.mz), -1)
    parents = find_nearest(peaks.mz - CARBON_13_SHIFT, peaks.mz, ISOTOPE_TOLERANCE_DA)
    max_ratio = compute_max_isotope_ratio(peaks.mz)
    return np.where(peaks.intensity < max_ratio * peaks.intensity[parents], parents, -1)


def find_isotope_intensities(reference: Reference) -> np.ndarray:
    """Return, for each peak, the intensity of its isotope peak, or 0."""
    parents = find_monoisotopic_parents(reference, reference.accuracy)
    return np.bincount(parents + 1, reference.intensity, len(parents) + 1)[1:]


def remove_isotope_peaks(reference: Reference) -> Reference:
    """Return the reference with only its monoisotopic peaks."""
    keep = find_monoisotopic_parents(reference, reference.accuracy) < 0
    return reference if keep.all() else reference.replace(mz=reference.mz[keep], intensity=reference.intensity[keep])
