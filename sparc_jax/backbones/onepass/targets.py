"""Measured spectra matched to a molecule's ions, and the two representations in which the step compares them.

In the ion representation a spectrum is one vector: first the ions that match no peak, then the measured peaks, each
against the ions that match it. Every loss on such vectors is then a loss at the instrument's resolution.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from sparc_jax.backbones.onepass.ions import match_peaks
from sparc_jax.backbones.requests import MeasuredPeaks
from sparc_jax.data.binning import BINS, TARGET_PEAKS, compute_bin_indices, compute_binned_target
from sparc_jax.evaluation.metrics import select_strongest_peaks


class Target(NamedTuple):
    """A measured spectrum.

    Attributes:
        indices: For each ion, one plus the index of the peak that it matches, or 0. In a binned target, the bin of
            each peak.
        sqrt_intensities: The square root of each peak's intensity, with a base peak of 1.
    """

    indices: Int[Array, "*spectra indices"]
    sqrt_intensities: Float[Array, "*spectra peaks"]


def build_ion_target(ion_mz: np.ndarray, measured: MeasuredPeaks, precursor_mz: float, ion_capacity: int) -> Target:
    """Match a spectrum's strongest peaks to ions. `indices` is padded to `ion_capacity`."""
    indices, sqrt_intensities = np.zeros(ion_capacity, np.int8), np.zeros(TARGET_PEAKS, np.float32)
    mz, intensities = select_strongest_peaks(measured.mz, measured.intensity, precursor_mz)
    if len(mz) and len(ion_mz):
        sqrt_intensities[: len(mz)] = np.sqrt(intensities / intensities[0])
        window = measured.tolerance.at(mz)
        match_peaks(ion_mz, np.asarray(mz, float), np.asarray(window, float), measured.tolerance.fallback_da, indices)
    return Target(indices, sqrt_intensities)  # type: ignore[arg-type]


def build_binned_target(measured: MeasuredPeaks, precursor_mz: float) -> Target:
    """Return the paper's target."""
    bins, values = compute_binned_target(measured.mz, measured.intensity, precursor_mz)
    padding = 0, TARGET_PEAKS - len(bins)
    return Target(np.pad(bins.astype(np.int16), padding), np.pad(values.astype(np.float32), padding))  # type: ignore[arg-type]


def compute_ion_bins(ion_mz: np.ndarray, ion_capacity: int) -> np.ndarray:
    """Return the bin of each ion, padded to `ion_capacity`."""
    return np.pad(compute_bin_indices(ion_mz).astype(np.int16), (0, ion_capacity - len(ion_mz)))


def align_on_bins(
    sqrt_intensities: Float[Array, " ions"], bins: Int[Array, " ions"], measured: Target
) -> tuple[Array, Array]:
    """Return the predicted and the measured spectrum in the paper's bins, each with a base peak of 1."""
    zeros = jnp.zeros(BINS, jnp.float32)
    totals = zeros.at[bins].add(sqrt_intensities**2)[bins] + 1e-20
    # The square root of a bin's total is divided among its ions, so that none is taken of an empty bin.
    contributions = sqrt_intensities**2 * jax.lax.rsqrt(totals) * jax.lax.rsqrt(totals.max())
    return zeros.at[bins].add(contributions), zeros.at[measured.indices].add(measured.sqrt_intensities)


def align_on_ions(sqrt_intensities: Float[Array, " ions"], measured: Target) -> tuple[Array, Array]:
    """Return the predicted and the measured spectrum as vectors of one length, on the square-root scale."""
    matched = jax.ops.segment_sum(sqrt_intensities**2, measured.indices.astype(jnp.int32), TARGET_PEAKS + 1)[1:]
    unmatched = jnp.where(measured.indices > 0, 0, sqrt_intensities)
    predicted = jnp.concatenate([unmatched, jnp.sqrt(matched + 1e-20)])
    return predicted, jnp.concatenate([jnp.zeros_like(unmatched), measured.sqrt_intensities])
