"""A reference beside the backbone's prediction for it, with the structure of each ion's fragment."""

from typing import NamedTuple

import numpy as np

from sparc_jax.backbones.peaks import Peaks
from sparc_jax.chem.formulas import ELEMENTS
from sparc_jax.chem.molecule import MAX_BONDS, MAX_HYDROGENS, Molecule
from sparc_jax.data.binning import TARGET_PEAKS, find_largest
from sparc_jax.data.query import Query, Reference
from sparc_jax.library.measurements import align_measurements, annotate_reference

_BAND_EDGES = np.linspace(0, 1, 7)[1:]  # of m/z over the precursor's; the last band is the precursor
SQRT_INTENSITY_FLOOR = 0.02  # added to square-root intensities before a logarithm
_ATOM_TYPE_COUNT = len(ELEMENTS) * (MAX_HYDROGENS + 1) * (MAX_BONDS + 1)
# Whole numbers, small enough that their sums and pairwise products are exact in float64.
_TYPE_CODES = np.random.RandomState(0).randint(1, 1 << 22, (3, _ATOM_TYPE_COUNT)).astype(float)


class Analogue(NamedTuple):
    """A reference's strongest measured and predicted ions, by ascending mass.

    Attributes:
        reference: The reference.
        formulas: Each ion's element counts.
        measured: Its measured square-root intensity; the whole spectrum has unit length.
        predicted: The same for the model's prediction.
        structure_codes: See `compute_structure_codes`.
        band_log_ratios: The log of measured over predicted intensity in each band of m/z.
        is_seen: Whether the model was trained on its molecule.
    """

    reference: Reference
    formulas: np.ndarray
    measured: np.ndarray
    predicted: np.ndarray
    structure_codes: np.ndarray
    band_log_ratios: np.ndarray
    is_seen: bool


def build_analogue(reference: Reference, prediction: Peaks, is_seen: bool) -> Analogue:
    """Line up a reference's measured peaks with the model's prediction for it."""
    peaks, predicted, (measured,) = align_measurements(prediction, reference.ion, [annotate_reference(reference)])
    keep = np.union1d(np.flatnonzero(measured > 0), find_largest(predicted, TARGET_PEAKS))
    if len(keep) > 2 * TARGET_PEAKS:  # at unit resolution many ions share a peak
        keep = np.sort(find_largest(measured + predicted, 2 * TARGET_PEAKS))
    bands = find_mz_bands(peaks.mz, reference.precursor_mz)
    measured_bands, predicted_bands = (
        np.sqrt(np.bincount(bands, x**2, len(_BAND_EDGES) + 1)) for x in (measured, predicted)
    )
    return Analogue(
        reference=reference,
        formulas=peaks.formulas[keep].astype(np.int16),
        measured=measured[keep].astype(np.float32),
        predicted=predicted[keep].astype(np.float32),
        structure_codes=compute_structure_codes(reference.molecule, peaks.masks[keep]),
        band_log_ratios=compute_log_ratio(measured_bands, predicted_bands),
        is_seen=is_seen,
    )


def compute_structure_codes(molecule: Molecule, masks: np.ndarray) -> np.ndarray:
    """Return `[fragments, 3]` hashes of each fragment's atoms, of the atoms that it lost, and of its cut bonds.

    An atom is described by its element, hydrogens and degree, so the hashes do not depend on the Kekulé form. They are
    NaN for an ion without a fragment.
    """
    first, second = molecule.bonds[:, 0], molecule.bonds[:, 1]
    degrees = np.bincount(molecule.bonds[:, :2].ravel(), minlength=len(molecule.atoms))
    elements, hydrogens = molecule.atoms.astype(int).T
    atom_codes, inner_codes, outer_codes = _TYPE_CODES[
        :, (elements * (MAX_HYDROGENS + 1) + hydrogens) * (MAX_BONDS + 1) + degrees
    ]
    kept = masks @ atom_codes
    cuts = (masks[:, first] & ~masks[:, second]) @ (inner_codes[first] * outer_codes[second])
    cuts += (masks[:, second] & ~masks[:, first]) @ (inner_codes[second] * outer_codes[first])
    return np.where(kept[:, None] > 0, np.column_stack([kept, atom_codes.sum() - kept, cuts]), np.nan)


def compute_log_energy(query: Query) -> float:
    """Return the log of the query's mean energy, as 0 at 25 eV and finite at 0 eV; NaN if it states none."""
    energies_ev = query.energies_ev
    return float(np.log((5 + sum(energies_ev) / len(energies_ev)) / 30)) if energies_ev else np.nan


def find_mz_bands(mz: np.ndarray, precursor_mz: float | np.ndarray) -> np.ndarray:
    """Return the index in `Analogue.band_log_ratios` for each m/z."""
    return np.searchsorted(_BAND_EDGES, (mz + 0.5) / precursor_mz)


def compute_log_ratio(measured: np.ndarray, predicted: np.ndarray) -> np.ndarray:
    """Return the log of measured over predicted square-root intensities."""
    return np.log((measured + SQRT_INTENSITY_FLOOR) / (predicted + SQRT_INTENSITY_FLOOR))
