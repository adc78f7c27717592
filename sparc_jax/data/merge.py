"""Merge repeated scans of one ion at the instrument's resolution."""

from collections.abc import Sequence

import numpy as np

from sparc_jax.data.acquisition import Acquisition
from sparc_jax.data.instruments import get_instrument_family
from sparc_jax.data.mass_accuracy import MassAccuracy, derive_mass_accuracy

_MIN_SCANS_FOR_CONSENSUS = 3  # with fewer, a peak's absence from the other scans says little
_MIN_UNCONFIRMED_FRACTION = 0.05  # of the base peak, for a peak that only one scan has
_MIN_FRACTION = 0.001  # of the base peak; a time-of-flight scan has thousands of centroids below this
_MAX_DA_ABOVE_PRECURSOR = 0.6  # short of the first isotope


def merge_scans(
    scans: Sequence[tuple[np.ndarray, np.ndarray]],
    precursor_mz: float,
    instrument: str,
    accuracy: MassAccuracy | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Sum scans, and return the m/z and the intensities, with a base peak of 100.

    In order of intensity, each peak absorbs the unassigned peaks within the instrument's tolerance, and moves to their
    weighted mean. Peaks above the precursor are dropped, as are very weak ones and weak ones that only one scan has.

    Args:
        scans: The m/z and the intensities of each scan.
        precursor_mz: The m/z of their precursor.
        instrument: The kind of instrument.
        accuracy: The scans' accuracy. By default it is derived from the other arguments.
    """
    mz, intensity = (np.concatenate(column) for column in zip(*scans, strict=True))
    accuracy = accuracy or derive_mass_accuracy(Acquisition(instrument), precursor_mz, mz)
    scan_indices = np.repeat(np.arange(len(scans)), [len(scan[0]) for scan in scans])
    order = np.flatnonzero((intensity > 0) & (mz <= precursor_mz + _MAX_DA_ABOVE_PRECURSOR))
    order = order[np.argsort(mz[order])]
    mz, intensity, scan_indices = mz[order], intensity[order], scan_indices[order]

    clusters = _find_clusters(mz, intensity, _compute_merge_tolerance(mz, instrument, accuracy))
    total_intensity = np.bincount(clusters, intensity)
    mean_mz = np.bincount(clusters, intensity * mz) / total_intensity
    scan_counts = np.bincount(np.unique(clusters * len(scans) + scan_indices) // len(scans))
    fractions = total_intensity / total_intensity.max(initial=0)
    keep = (scan_counts > 1) | (fractions >= _MIN_UNCONFIRMED_FRACTION) | (len(scans) < _MIN_SCANS_FOR_CONSENSUS)
    keep &= fractions >= _MIN_FRACTION
    return mean_mz[keep].round(5), 100 * fractions[keep]


def _find_clusters(ascending_mz: np.ndarray, intensity: np.ndarray, tolerance: np.ndarray) -> np.ndarray:
    """Return the index of each peak's cluster."""
    starts = np.searchsorted(ascending_mz, ascending_mz - tolerance)
    ends = np.searchsorted(ascending_mz, ascending_mz + tolerance, side="right")
    seeds = np.full(len(ascending_mz), -1)
    for peak in np.argsort(-intensity, kind="stable"):
        if seeds[peak] < 0:
            neighbors = seeds[starts[peak] : ends[peak]]
            neighbors[neighbors < 0] = peak
    return np.unique(seeds, return_inverse=True)[1]


def _compute_merge_tolerance(mz: np.ndarray, instrument: str, accuracy: MassAccuracy) -> np.ndarray:
    """Return the distance in Da within which centroids belong to one ion."""
    if accuracy.is_unit_resolution:
        return np.full_like(mz, 0.4)
    if get_instrument_family(instrument) in ("Orbitrap", "IT-FT", "FT-ICR"):
        return np.maximum(0.002, 10e-6 * mz)
    return np.maximum(0.01, 25e-6 * mz)
