"""Line up measured spectra with a prediction's ions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparc_jax.backbones.peaks import Peaks
from sparc_jax.backbones.requests import Tolerance
from sparc_jax.chem.formulas import LOWEST_MZ, compute_ion_mz
from sparc_jax.data.ion import Ion
from sparc_jax.data.peaks import select_strongest_peaks
from sparc_jax.data.query import Reference
from sparc_jax.library.formulas import assign_formulas, expand_index_ranges

_PREDICTION_WEIGHT = 0.05  # beside a measurement of the query itself


class AnnotatedSpectrum(NamedTuple):
    """A reference's strongest peaks.

    Attributes:
        mz: Their m/z.
        sqrt_intensities: The square roots of their intensities, with unit length.
        tolerances: Their tolerances in Da.
        formulas: Their likeliest formulas; all zero where there is none, or at unit resolution.
    """

    mz: np.ndarray
    sqrt_intensities: np.ndarray
    tolerances: np.ndarray
    formulas: np.ndarray


def annotate_reference(reference: Reference) -> AnnotatedSpectrum:
    """Assign formulas to a reference's strongest peaks."""
    precursor = reference.ion.formula
    mz, intensities = select_strongest_peaks(reference.mz, reference.intensity, reference.precursor_mz)
    tolerances = Tolerance.measured(reference.accuracy.fragment_da).at(mz)
    formulas = np.zeros((len(mz), len(precursor)), np.int16)
    if not reference.accuracy.is_unit_resolution:
        formulas = assign_formulas(mz, precursor, reference.adduct.charge, tolerances)
    return AnnotatedSpectrum(mz, np.sqrt(intensities / intensities.sum()), tolerances, formulas)


def average_measurements(peaks: Peaks, ion: Ion, spectra: Sequence[AnnotatedSpectrum]) -> tuple[Peaks, float]:
    """Return the mean of an ion's own spectra, as far as their peaks have formulas, and its mean cosine with them."""
    peaks, predicted, measured = align_measurements(peaks, ion, spectra)
    mean = measured.mean(axis=0) + _PREDICTION_WEIGHT * predicted
    cosine = float(np.mean(measured @ mean) / (np.linalg.norm(mean) or 1))
    return peaks._replace(intensity=mean**2).take(mean > 0), cosine


def align_measurements(
    peaks: Peaks, ion: Ion, spectra: Sequence[AnnotatedSpectrum]
) -> tuple[Peaks, np.ndarray, np.ndarray]:
    """Assign measured peaks to predicted ions. Several ions within a peak's tolerance divide it as predicted.

    Returns:
        `peaks` with the formulas of unmatched measured peaks added; their predicted square-root intensities; and
        `[spectra, ions]` the measured ones.
    """
    mz, sqrt_intensities, tolerances, formulas = (np.concatenate(column) for column in zip(*spectra, strict=True))
    spectrum_indices = np.repeat(np.arange(len(spectra)), [len(spectrum.mz) for spectrum in spectra])
    is_unmatched = np.searchsorted(peaks.mz, mz - tolerances) == np.searchsorted(peaks.mz, mz + tolerances)
    peaks = _add_formulas(peaks, ion, formulas[is_unmatched])
    fractions = peaks.intensity / (peaks.intensity.sum() or 1)

    peak_indices, ion_indices = expand_index_ranges(
        np.searchsorted(peaks.mz, mz - tolerances), np.searchsorted(peaks.mz, mz + tolerances)
    )
    weights = fractions[ion_indices] + 1e-8
    intensities = sqrt_intensities[peak_indices] ** 2 * weights / np.bincount(peak_indices, weights)[peak_indices]
    cells = spectrum_indices[peak_indices] * len(fractions) + ion_indices
    measured = np.bincount(cells, intensities, len(spectra) * len(fractions))
    return peaks, np.sqrt(fractions), np.sqrt(measured.reshape(len(spectra), -1))


def _add_formulas(peaks: Peaks, ion: Ion, formulas: np.ndarray) -> Peaks:
    """Add those of `formulas` that the precursor can contain, with no intensity and no fragment."""
    formulas = formulas[((formulas >= 0) & (formulas <= ion.formula)).all(axis=1)]
    mz = compute_ion_mz(formulas, ion.adduct.charge)
    formulas, mz = formulas[mz >= LOWEST_MZ].astype(peaks.formulas.dtype), mz[mz >= LOWEST_MZ]
    if not len(mz):
        return peaks
    combined = Peaks.concatenate(
        peaks, Peaks(mz, np.zeros(len(mz)), formulas, np.zeros((len(mz), peaks.masks.shape[1]), bool))
    )
    _, first = np.unique(combined.mz, return_index=True)
    return Peaks(*(column[first] for column in combined))
