"""The formulas and bins of the scorer's slots, and the conversion of slot intensities to peaks."""

import numpy as np

from sparc_jax.backbones.iceberg.architecture import CHANNELS, MAX_BROKEN, SHIFTS, SLOTS
from sparc_jax.backbones.iceberg.search import VERSIONS, IcebergFragments
from sparc_jax.backbones.peaks import Peaks, merge_peaks
from sparc_jax.chem.adducts import Adduct
from sparc_jax.chem.formulas import HYDROGEN, MASSES, compute_ion_mz
from sparc_jax.chem.molecule import Molecule
from sparc_jax.data.binning import MAX_MZ, compute_bin_indices

SLOT_SHIFTS = np.tile(np.arange(-MAX_BROKEN, MAX_BROKEN + 1), CHANNELS)


def compute_slot_formulas(adduct: Adduct) -> np.ndarray:
    """Return the element counts that each slot adds to a fragment: the adduct's atoms or none, and a hydrogen shift."""
    gains = np.repeat([adduct.gain, [0] * len(adduct.gain)], SHIFTS, axis=0)
    gains[:, HYDROGEN] += SLOT_SHIFTS
    return gains


def compute_slot_bins(molecule: Molecule, fragments: IcebergFragments, adduct: Adduct, search: str) -> np.ndarray:
    """Return the bin of every slot, `[fragments, SLOTS]`, or -1 where the hydrogen shift is not allowed."""
    formulas = molecule.compute_fragment_formulas(fragments.masks)
    hydrogen_count = formulas[:, HYDROGEN]
    max_gain = VERSIONS[search].max_hydrogen_gain(fragments.broken, molecule.formula[HYDROGEN] - hydrogen_count)
    allowed = (-np.minimum(fragments.broken, hydrogen_count)[:, None] <= SLOT_SHIFTS) & (
        max_gain[:, None] >= SLOT_SHIFTS
    )
    mz = (formulas @ MASSES)[:, None] + compute_ion_mz(compute_slot_formulas(adduct), adduct.charge)
    bins = np.full(mz.shape, -1)
    bins[allowed] = compute_bin_indices(mz[allowed])
    return bins


def decode_slots(
    molecule: Molecule, adduct: Adduct, masks: np.ndarray, slots: np.ndarray, *, all_peaks: bool = False
) -> Peaks:
    """Convert `ScorerOutput.slots` to peaks: square each bin's output, and divide it among the bin's formulas.

    Unless `all_peaks`, keep only subformulas of the precursor, and only the most intense bins.
    """
    (active_slots,) = np.nonzero(slots > 0)
    fragment, slot = np.divmod(active_slots, SLOTS)
    formulas = molecule.compute_fragment_formulas(masks)[fragment] + compute_slot_formulas(adduct)[slot]
    mz, sqrt_intensities = compute_ion_mz(formulas, adduct.charge), slots[active_slots].astype(np.float64)
    bins = compute_bin_indices(mz)
    intensity = sqrt_intensities * np.bincount(bins, sqrt_intensities)[bins]
    keep = (mz > 0.5) & (mz <= MAX_MZ)
    if not all_peaks:
        keep &= ((formulas >= 0) & (formulas <= adduct.compute_formula(molecule.formula))).all(axis=1)
    peaks = Peaks(mz[keep], intensity[keep], formulas[keep], masks[fragment[keep]])
    return merge_peaks([peaks], all_peaks=all_peaks)
