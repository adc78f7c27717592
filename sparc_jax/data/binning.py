"""Iceberg's m/z bins, and measured spectra as its training targets."""

import numpy as np

BINS = 15_000
MAX_MZ = 1500.0
TARGET_PEAKS = 50
EDGES = np.linspace(0.0, MAX_MZ, BINS)


def compute_bin_indices(mz: np.ndarray) -> np.ndarray:
    """The first edge at or above each m/z. Anything heavier than the last edge joins it."""
    return np.minimum(np.searchsorted(EDGES, mz), BINS - 1)


def find_largest(values: np.ndarray, count: int) -> np.ndarray:
    """Indices of the `count` largest values, largest first; earlier ones win ties."""
    return np.argsort(-values, kind="stable")[:count]


def reduce_bins(bins: np.ndarray, values: np.ndarray, how: np.ufunc) -> tuple[np.ndarray, np.ndarray]:
    """The occupied bins in ascending order, and their non-negative values combined with `how`."""
    occupied, inverse = np.unique(bins, return_inverse=True)
    combined = np.zeros(len(occupied))
    how.at(combined, inverse, values)
    return occupied, combined


def mask_usable_peaks(mz: np.ndarray, intensity: np.ndarray, precursor_mz: float | None) -> np.ndarray:
    """Which peaks have an intensity and lie no more than 1 above the precursor."""
    return (intensity > 0) & (mz <= (precursor_mz or np.inf) + 1)


def compute_binned_target(
    mz: np.ndarray, intensity: np.ndarray, precursor_mz: float | None
) -> tuple[np.ndarray, np.ndarray]:
    """Bins and values of a measured spectrum: square root, base peak 1, top 50, the maximum in a bin."""
    keep = mask_usable_peaks(mz, intensity, precursor_mz)
    roots = np.sqrt(intensity[keep] / intensity[keep].max(initial=0))
    top = find_largest(roots, min(TARGET_PEAKS, int((roots > 0.001).sum())))
    return reduce_bins(compute_bin_indices(mz[keep][top]), roots[top], np.maximum)
