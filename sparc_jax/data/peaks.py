"""Matching and selecting peaks."""

from typing import Protocol

import numpy as np

from sparc_jax.data.binning import TARGET_PEAKS, find_largest, mask_usable_peaks


class PeakList(Protocol):
    """Anything with m/z values and linear intensities."""

    @property
    def mz(self) -> np.ndarray: ...

    @property
    def intensity(self) -> np.ndarray: ...


def find_nearest(mz: np.ndarray, target_mz: np.ndarray, tolerance: float | np.ndarray) -> np.ndarray:
    """Return, for each of `mz`, the index of the nearest of `target_mz` within `tolerance` Da, or -1."""
    if not len(target_mz):
        return np.full(len(mz), -1)
    order = np.argsort(target_mz, kind="stable")
    ascending = target_mz[order]
    nearest = order[np.searchsorted((ascending[1:] + ascending[:-1]) / 2, mz)]
    return np.where(np.abs(target_mz[nearest] - mz) <= tolerance, nearest, -1)


def select_strongest_peaks(mz: np.ndarray, intensity: np.ndarray, precursor_mz: float | None) -> tuple[np.ndarray, ...]:
    """Return the m/z and intensities of the `TARGET_PEAKS` strongest usable peaks, strongest first."""
    (usable,) = np.nonzero(mask_usable_peaks(mz, intensity, precursor_mz))
    strongest = usable[find_largest(intensity[usable], TARGET_PEAKS)]
    return mz[strongest], intensity[strongest]
