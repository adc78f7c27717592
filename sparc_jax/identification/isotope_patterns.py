"""MS1 isotope patterns: read them, compare them with formulas, and find features that are carbon-13 peaks."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from sparc_jax.chem.formulas import CARBON_13_RATIO, CARBON_13_SHIFT, ELEMENTS
from sparc_jax.data.feature import Feature
from sparc_jax.data.isotopes import ISOTOPE_TOLERANCE_DA, compute_max_isotope_ratio
from sparc_jax.data.mass_accuracy import MassAccuracy

# The natural abundance of the isotopes 1 and 2 Da above the monoisotopic one, relative to that one.
_ISOTOPE_RATIOS = {
    "C": (CARBON_13_RATIO, 0),
    "H": (0.00012, 0),
    "N": (0.00365, 0),
    "O": (0.00038, 0.00205),
    "S": (0.0079, 0.0447),
    "Si": (0.0508, 0.0335),
    "Cl": (0, 0.320),
    "Br": (0, 0.973),
    "K": (0.00013, 0.0722),
}
_RATIOS_BY_ELEMENT = np.array([_ISOTOPE_RATIOS.get(element, (0, 0)) for element in ELEMENTS])
_SHIFT_RANGES_DA = (0.997, 1.007), (1.995, 2.007)  # from 15N to 2H, and from 34S to two 13C
_ABSOLUTE_RATIO_ERROR, _RELATIVE_RATIO_ERROR = 0.01, 0.15
_MAX_COELUTION_MINUTES = 0.05


def measure_isotope_ratios(ms1_peaks: np.ndarray, precursor_mz: float, accuracy: MassAccuracy) -> tuple[float, ...]:
    """Return the intensities of M+1 and M+2 relative to the precursor's, up to the first that was not detected.

    Example:
        >>> ms1_peaks = np.array([[195.0877, 1000], [196.0910, 100], [196.5, 700]])
        >>> measure_isotope_ratios(ms1_peaks, 195.0877, MassAccuracy(0.004, 0.01))
        (0.1,)
    """
    tolerance_da = accuracy.precursor_da
    precursor_intensity = _sum_intensity(ms1_peaks, precursor_mz, precursor_mz, tolerance_da)
    ratios: list[float] = []
    for low, high in _SHIFT_RANGES_DA if precursor_intensity and not accuracy.has_nominal_precursor else ():
        intensity = _sum_intensity(ms1_peaks, precursor_mz + low, precursor_mz + high, tolerance_da)
        if not intensity:
            break
        ratios.append(intensity / precursor_intensity)
    return tuple(ratios)


def compute_isotope_errors(ratios: Sequence[float], ion_formulas: np.ndarray) -> np.ndarray:
    """Return `[ions, 2]` errors of the measured `ratios`, which hold M+1 at least, in units of their usual size."""
    expected = ion_formulas @ _RATIOS_BY_ELEMENT
    expected[:, 1] += expected[:, 0] ** 2 / 2
    # An M+2 that was not detected is only known to be weaker than the M+1 that was.
    measured = np.array(ratios) if len(ratios) == 2 else np.minimum(expected, ratios[0])
    measured[..., 0] = ratios[0]
    return (measured - expected) / (_ABSOLUTE_RATIO_ERROR + _RELATIVE_RATIO_ERROR * np.minimum(expected, measured))


def find_monoisotopic_mz(ms1_peaks: np.ndarray, precursor_mz: float) -> float | None:
    """Return the m/z of the MS1 ion whose carbon-13 peak the precursor is, if there is one."""
    parent_mz = precursor_mz - CARBON_13_SHIFT
    parent_intensity = _sum_intensity(ms1_peaks, parent_mz, parent_mz, ISOTOPE_TOLERANCE_DA)
    intensity = _sum_intensity(ms1_peaks, precursor_mz, precursor_mz, ISOTOPE_TOLERANCE_DA)
    return parent_mz if 0 < intensity < parent_intensity * compute_max_isotope_ratio(parent_mz) else None


def mark_isotope_features(features: Sequence[Feature]) -> list[Feature]:
    """Set `isotope_of` to the id of a co-eluting feature that is one carbon-13 lighter.

    A feature whose MS1 peaks show it to be monoisotopic is not marked.
    """
    precursor_mz = np.array([feature.precursor_mz for feature in features])
    order = np.argsort(precursor_mz, kind="stable")
    parent_mz = precursor_mz - CARBON_13_SHIFT
    starts, ends = (np.searchsorted(precursor_mz[order], parent_mz + sign * ISOTOPE_TOLERANCE_DA) for sign in (-1, 1))
    marked = []
    for feature, start, end in zip(features, starts, ends, strict=True):
        is_monoisotopic = feature.isotope_ratios and not feature.isotope_of
        parents = [features[index] for index in order[start:end] if _are_coeluting(feature, features[index])]
        is_marked = parents and not is_monoisotopic and not feature.accuracy.has_nominal_precursor
        marked.append(dataclasses.replace(feature, isotope_of=parents[0].id) if is_marked else feature)
    return marked


def _are_coeluting(first: Feature, second: Feature) -> bool:
    if first.retention_time_minutes is None or second.retention_time_minutes is None:
        return False
    is_same_run = (first.file, first.acquisition.polarity) == (second.file, second.acquisition.polarity)
    return is_same_run and abs(first.retention_time_minutes - second.retention_time_minutes) <= _MAX_COELUTION_MINUTES


def _sum_intensity(peaks: np.ndarray, low_mz: float, high_mz: float, tolerance_da: float) -> float:
    mz, intensity = peaks.T
    return float(intensity[(mz >= low_mz - tolerance_da) & (mz <= high_mz + tolerance_da)].sum())
