"""A predicted spectrum with the formula and fragment of each peak."""

from typing import NamedTuple

import numpy as np

from sparc_jax.data.binning import compute_bin_indices, find_largest, reduce_bins
from sparc_jax.evaluation.metrics import TOP_BINS


class Peaks(NamedTuple):
    """One peak for each ion formula, by ascending m/z, with linear intensities and a base peak of 100.

    `masks` holds the atoms of the fragment that contributes most to each peak. An isotope peak, where one
    has been added, repeats the formula and the mask of its fragment.
    """

    mz: np.ndarray
    intensity: np.ndarray
    formulas: np.ndarray
    masks: np.ndarray

    @classmethod
    def concatenate(cls, *spectra: "Peaks") -> "Peaks":
        """Return the peaks of several spectra one after another, neither sorted, merged nor rescaled."""
        return cls(*map(np.concatenate, zip(*spectra, strict=True)))

    def take(self, index: np.ndarray) -> "Peaks":
        """Return the peaks at `index`, rescaled."""
        intensity = self.intensity[index]
        return Peaks(
            self.mz[index], 100 * (intensity / intensity.max(initial=0)), self.formulas[index], self.masks[index]
        )

    def filter_subformulas(self, precursor: np.ndarray) -> "Peaks":
        """Return the ions that a precursor of this formula can contain."""
        is_possible = ((self.formulas >= 0) & (self.formulas <= precursor)).all(axis=1)
        return self if is_possible.all() else self.take(np.flatnonzero(is_possible))


def interpolate_peaks(first: Peaks, second: Peaks, weight: float) -> Peaks:
    """Interpolate square-root intensities between `first` (at `weight` 0) and `second` (at 1)."""
    peaks = Peaks.concatenate(first, second)
    sqrt_intensities = [np.sqrt(each.intensity / each.intensity.sum()) for each in (first, second)]
    _, kept, inverse = np.unique(peaks.mz, return_index=True, return_inverse=True)
    interpolated = np.bincount(
        inverse, np.concatenate([(1 - weight) * sqrt_intensities[0], weight * sqrt_intensities[1]])
    )
    return peaks._replace(intensity=interpolated[inverse] ** 2).take(kept[interpolated > 0])


def merge_peaks(spectra: list[Peaks], *, all_peaks: bool = False) -> Peaks:
    """Add up the intensities of equal formulas, and rescale."""
    peaks = Peaks.concatenate(*spectra)
    order = find_largest(peaks.intensity, len(peaks.mz))
    _, first, inverse = np.unique(peaks.mz[order], return_index=True, return_inverse=True)
    intensity, kept = np.bincount(inverse, peaks.intensity[order]), order[first]
    if not all_peaks:
        bins = compute_bin_indices(peaks.mz[kept])
        occupied, totals = reduce_bins(bins, intensity, np.add)
        strong = np.isin(bins, occupied[find_largest(totals, TOP_BINS)])
        intensity, kept = intensity[strong], kept[strong]
    return Peaks(peaks.mz[kept], 100 * (intensity / intensity.max(initial=0)), peaks.formulas[kept], peaks.masks[kept])
