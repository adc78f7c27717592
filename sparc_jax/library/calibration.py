"""Fit a library's mass errors against predicted ions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparc_jax.backbones.peaks import Peaks
from sparc_jax.data.binning import find_largest
from sparc_jax.data.mass_accuracy import UNIT_TOLERANCE
from sparc_jax.data.peaks import find_nearest
from sparc_jax.data.query import Reference

_MIN_TOLERANCE_DA, _MAX_TOLERANCE_DA = 0.003, 0.05  # the range of instruments that resolve formulas
_TOLERANCE_SIGMAS = 4
_PREDICTED_PEAK_COUNT, _MEASURED_PEAK_COUNT = 6, 10  # the strongest peaks of each spectrum are paired
_MIN_PAIR_COUNT = 20
_TYPICAL_MZ = 200.0


class MassCalibration(NamedTuple):
    """Measured m/z exceed exact ones by `offset_da + slope * m/z`, within `tolerance_da`."""

    tolerance_da: float
    offset_da: float = 0.0
    slope: float = 0.0

    def apply(self, reference: Reference) -> Reference:
        """Return the reference without the systematic error, and with the fitted tolerance."""
        accuracy = reference.accuracy._replace(fragment_da=self.tolerance_da, is_calibrated=True)
        return reference.replace(mz=reference.mz - self.offset_da - self.slope * reference.mz, accuracy=accuracy)

    def __str__(self) -> str:
        if self.tolerance_da == UNIT_TOLERANCE:
            return f"unit resolution, so peaks are matched within {UNIT_TOLERANCE} Da"
        text = f"peaks are matched within {1000 * self.tolerance_da:.1f} mDa"
        if not (self.offset_da or self.slope):
            return text
        shift_mda = 1000 * (self.offset_da + self.slope * _TYPICAL_MZ)
        return f"{text}, after correcting an offset of {shift_mda:+.1f} mDa at m/z {_TYPICAL_MZ:.0f}"


def fit_mass_calibration(references: Sequence[Reference], predictions: Sequence[Peaks]) -> MassCalibration:
    """Pair the strongest measured and predicted peaks of one nominal mass, and fit their errors robustly.

    The references must be of one instrument group. At unit resolution, or with too few pairs, the result is their
    derived tolerance: nominal masses are off by their mass defect, which would pass for a systematic error.
    """
    derived_tolerance_da = float(np.median([reference.accuracy.fragment_da for reference in references]))
    pairs = []
    for reference, peaks in zip(references, predictions, strict=True):
        exact = peaks.mz[find_largest(peaks.intensity, _PREDICTED_PEAK_COUNT)]
        measured = reference.mz[find_largest(reference.intensity, _MEASURED_PEAK_COUNT)]
        nearest = find_nearest(exact, measured, UNIT_TOLERANCE)
        pairs.append(np.column_stack([exact[nearest >= 0], measured[nearest[nearest >= 0]]]))
    exact, measured = np.concatenate(pairs).T
    if len(exact) < _MIN_PAIR_COUNT or references[0].accuracy.is_unit_resolution:
        return MassCalibration(derived_tolerance_da)
    errors = measured - exact
    design = np.column_stack([np.ones_like(exact), exact])
    coefficients = np.array([np.median(errors), 0.0])
    for _ in range(5):
        residuals = np.abs(errors - design @ coefficients)
        sigma = 1.48 * np.median(residuals)
        inliers = residuals <= 3 * sigma + 1e-6
        coefficients = np.linalg.lstsq(design[inliers], errors[inliers])[0]
    tolerance_da = float(max(_TOLERANCE_SIGMAS * sigma, _MIN_TOLERANCE_DA))
    if tolerance_da > 2 * _MAX_TOLERANCE_DA:
        return MassCalibration(UNIT_TOLERANCE)
    is_systematic = np.median(np.abs(design @ coefficients)) > tolerance_da / 10
    offset_da, slope = coefficients.tolist() if is_systematic else (0.0, 0.0)
    return MassCalibration(min(tolerance_da, _MAX_TOLERANCE_DA), offset_da, slope)
