"""The ions that fragments can give. A *slot* is a fragment at one shift of hydrogens; an *ion* is a formula."""

import functools
from typing import NamedTuple

import numpy as np

from sparc_jax.backbones.onepass.carriers import BARE_SHIFTS, SHIFTS, SLOTS, get_chemistry
from sparc_jax.backbones.onepass.fragments import Fragments
from sparc_jax.backbones.onepass.groups import COST, HALF_ORDERS
from sparc_jax.chem.adducts import Adduct
from sparc_jax.chem.formulas import HYDROGEN, LOWEST_MZ, NANODALTONS, UNSATURATION, convert_mass_to_mz, parse_formula
from sparc_jax.chem.molecule import Molecule
from sparc_jax.runtime.kernels import kernel

# Frequent neutral losses of an ion, independent of its fragment.
SMALL_LOSSES = (
    *("H", "H2", "CH3", "CH4", "C2H2", "C2H4", "C3H6"),
    *("H2O", "CO", "CO2", "CH2O", "CH4O", "C2H2O", "NH3", "HCN", "HNCO"),
)
_LOSS_MASSES = (np.array([parse_formula(loss) for loss in SMALL_LOSSES]) @ NANODALTONS).astype(np.int64)
_SHIFT_COST, _WATER_COST, _RADICAL_COST, _OVERSATURATED_COST = 5, 50, 35, 100
_MAX_COST = 1023  # no fragment within a budget comes close
_SLOT_BITS = 17  # of a sort key; the other 46 hold a mass of up to 70 kDa
_SLOT_MASK = (1 << _SLOT_BITS) - 1
_RESERVED_SLOTS = 2
_ADDUCT_SLOT = np.flatnonzero(SHIFTS == 0)[-1]  # its gain is the adduct's atoms
_FREE_SHIFT = 2  # hydrogens that may move beyond those that the cut bonds explain
_HOLDS_ADDUCT = (np.arange(SLOTS) >= len(BARE_SHIFTS)).astype(int)
# Sums over a formula, exact in floating point: its mass, its unsaturation and its hydrogens.
_FORMULA_SUMS = np.column_stack([NANODALTONS, UNSATURATION, np.arange(len(NANODALTONS)) == HYDROGEN])


class Ions(NamedTuple):
    """Ions by ascending m/z, and `[fragments, SLOTS]` the ion of each slot, or -1."""

    mz: np.ndarray
    formulas: np.ndarray
    slots: np.ndarray


def enumerate_ions(molecule: Molecule, adduct: Adduct, fragments: Fragments, count: int) -> Ions:
    """Return the `count` cheapest ions that the precursor can contain.

    The first two slots of the whole molecule are reserved for the precursor, and for the adduct's atoms alone.
    """
    chemistry, precursor = get_chemistry(adduct), adduct.compute_formula(molecule.formula)
    # The reserved slots are given as two more fragments, with no gain.
    reserved_formulas = precursor, chemistry.gains[_ADDUCT_SLOT] * chemistry.holds_adduct
    atom_formulas = molecule.atom_formulas.astype(np.float32)
    formulas = np.concatenate([fragments.masks.astype(np.float32) @ atom_formulas, reserved_formulas])
    keys, costs = _list_slots(
        (formulas @ _FORMULA_SUMS).astype(np.int64),
        fragments.sums,
        _fits_in_precursor(formulas, chemistry.gains, precursor),
        _tabulate_slots(adduct),
    )
    keys.sort()  # a mass identifies its formula, so this lines up each ion's slots
    masses, ion_formulas, slots = _select_ions(keys, costs, count, formulas.astype(np.int16), chemistry.gains)
    return Ions(convert_mass_to_mz(masses, adduct.charge), ion_formulas, slots.reshape(-1, SLOTS))


def find_cascade_sources(masses: np.ndarray) -> np.ndarray:
    """Return one plus the source of each ion by each of `SMALL_LOSSES`, or 0. `masses` are ascending, in nDa."""
    sources = np.zeros((len(masses), len(SMALL_LOSSES)), np.int16)
    _find_sources(masses, _LOSS_MASSES, sources)
    return sources


def _fits_in_precursor(fragment_formulas: np.ndarray, gains: np.ndarray, precursor: np.ndarray) -> np.ndarray:
    """Return `[2, fragments]`, whether the precursor has a fragment's heavy atoms, without and with the adduct's."""
    fits = np.full((2, len(fragment_formulas)), True)
    available = precursor - gains[[0, -1]]
    for holds_adduct, element in zip(*np.nonzero(fragment_formulas[0] > available), strict=True):
        if element != HYDROGEN:
            fits[holds_adduct] &= fragment_formulas[:, element] <= available[holds_adduct, element]
    return fits


@functools.cache
def _tabulate_slots(adduct: Adduct) -> np.ndarray:
    """Return a row for each slot: the `_FORMULA_SUMS` of its gain, and its cost."""
    chemistry = get_chemistry(adduct)
    costs = _SHIFT_COST * np.abs(SHIFTS) + _HOLDS_ADDUCT * (0 if chemistry.holds_adduct else _WATER_COST)
    return np.column_stack([chemistry.gains @ _FORMULA_SUMS, costs]).astype(np.int64)


@kernel
def _list_slots(
    formula_sums: np.ndarray, fragment_sums: np.ndarray, fits: np.ndarray, slot_table: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `mass << _SLOT_BITS | flat slot index` for each possible slot, and the costs by flat slot index."""
    fragment_count = len(fragment_sums)
    keys, costs, key_count = np.full(fragment_count * SLOTS, 0), np.full(fragment_count * SLOTS, 0), 0
    for fragment in range(fragment_count):
        max_shift = _FREE_SHIFT + fragment_sums[fragment, HALF_ORDERS] // 2
        for slot in range(SLOTS):
            index = fragment * SLOTS + slot
            if index < _RESERVED_SLOTS:
                mass, is_possible = formula_sums[fragment_count + index, 0], True
            else:
                mass = formula_sums[fragment, 0] + slot_table[slot, 0]
                unsaturation = formula_sums[fragment, 1] + slot_table[slot, 1]
                hydrogens = formula_sums[fragment, 2] + slot_table[slot, 2]
                is_possible = fits[_HOLDS_ADDUCT[slot], fragment] & (abs(SHIFTS[slot]) <= max_shift)
                is_possible &= (hydrogens >= 0) & (hydrogens <= formula_sums[fragment_count, 2])
                penalty = _RADICAL_COST * (1 - (unsaturation & 1)) + _OVERSATURATED_COST * (unsaturation < -3)
                costs[index] = fragment_sums[fragment, COST] + slot_table[slot, 3] + penalty
            keys[key_count] = mass << _SLOT_BITS | index
            key_count += is_possible & (mass >= LOWEST_MZ * 1e9)
    return keys[:key_count], costs


@kernel
def _select_ions(
    keys: np.ndarray, costs: np.ndarray, count: int, formulas: np.ndarray, gains: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the masses and formulas of the `count` cheapest ions in the sorted `keys`, and each slot's ion.

    An ion costs as much as its cheapest slot, and the lighter of two equally cheap ions is preferred.
    """
    starts, ion_costs, ion_count = np.full(len(keys) + 1, len(keys)), np.full(len(keys), _MAX_COST), 0
    for position in range(len(keys)):
        starts[ion_count] = position
        ion_count += position == 0 or keys[position] >> _SLOT_BITS != keys[position - 1] >> _SLOT_BITS
        ion_costs[ion_count - 1] = min(ion_costs[ion_count - 1], costs[keys[position] & _SLOT_MASK])
    starts[ion_count] = len(keys)
    quotas, remaining_count = np.full(_MAX_COST + 1, 0), count
    for ion in range(ion_count):
        quotas[ion_costs[ion]] += 1
    for cost in range(len(quotas)):
        quotas[cost] = min(quotas[cost], remaining_count)
        remaining_count -= quotas[cost]

    masses, kept_count = np.full(count - remaining_count, 0), 0
    ion_formulas, slot_ions = np.empty((len(masses), gains.shape[1]), np.int16), np.empty(len(costs), np.int16)
    slot_ions[:] = -1
    for ion in range(ion_count):
        if quotas[ion_costs[ion]]:
            quotas[ion_costs[ion]] -= 1
            for position in range(starts[ion], starts[ion + 1]):
                slot_ions[keys[position] & _SLOT_MASK] = kept_count
            masses[kept_count], index = keys[starts[ion]] >> _SLOT_BITS, keys[starts[ion]] & _SLOT_MASK
            has_gain, slot = index >= _RESERVED_SLOTS, index % SLOTS
            row = index // SLOTS if has_gain else len(formulas) - _RESERVED_SLOTS + index
            for element in range(gains.shape[1]):
                ion_formulas[kept_count, element] = formulas[row, element] + has_gain * gains[slot, element]
            kept_count += 1
    return masses, ion_formulas, slot_ions


@kernel
def _find_sources(masses: np.ndarray, losses: np.ndarray, sources: np.ndarray) -> None:
    """Merge `masses` with itself for each loss. The merges are interleaved and free of branches, so they pipeline."""
    ions, candidates, last = np.full(len(losses), 0), np.full(len(losses), 0), len(masses) - 1
    for _ in range(2 * last):
        for loss in range(len(losses)):
            ion, candidate = np.uint64(ions[loss]), np.uint64(candidates[loss])  # unsigned indices never wrap around
            excess = masses[candidate] - masses[ion] - losses[loss]
            sources[ion, loss] = (candidates[loss] + 1) * (excess == 0)
            ions[loss] += excess >= 0
            candidates[loss] += (excess < 0) & (candidates[loss] < last)


@kernel
def match_peaks(
    ion_mz: np.ndarray, peak_mz: np.ndarray, window: np.ndarray, fallback_da: float, indices: np.ndarray
) -> None:
    """Set `indices` to one plus each ion's strongest peak. Ions ascend in m/z, and peaks descend in intensity."""
    for peak in range(len(peak_mz) - 1, -1, -1):
        for tolerance in (window[peak], max(window[peak], fallback_da)):
            start = np.searchsorted(ion_mz, peak_mz[peak] - tolerance)
            stop = start
            while stop < len(ion_mz) and ion_mz[stop] - peak_mz[peak] <= tolerance:
                indices[stop] = peak + 1
                stop += 1
            if stop > start:
                break
