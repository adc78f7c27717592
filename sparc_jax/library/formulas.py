"""Formulas for measured peaks, found among all that the precursor can contain."""

import functools

import numpy as np

from sparc_jax.chem.formulas import CARBON, HYDROGEN, MASSES, UNSATURATION, compute_ion_mz

_MAX_HEAVY_ATOM_FORMULAS = 300_000  # combinations of heavy atoms; beyond that nearly any mass has a formula
_RADICAL_PENALTY, _ELEMENT_RATIO_PENALTY = 0.5, 1.0  # what these cost, in tolerances of mass error


def assign_formulas(mz: np.ndarray, precursor: np.ndarray, charge: int, tolerance: np.ndarray) -> np.ndarray:
    """Each peak's likeliest ion formula; all zero where there is none."""
    found = np.zeros((len(mz), len(MASSES)), np.int16)
    heavy_atom_formulas, remainders = _enumerate_heavy_atom_formulas(tuple(precursor.tolist()), charge)
    # Heavy atoms fit a peak if whole hydrogens make up the difference, so they are sorted by mass modulo hydrogen.
    remainder = mz % MASSES[HYDROGEN]
    low, high = (np.searchsorted(remainders, remainder + sign * tolerance) for sign in (-1, 1))
    peak, formula_index = expand_index_ranges(low, high)
    formulas = heavy_atom_formulas[formula_index % max(len(heavy_atom_formulas), 1)]
    formulas[:, HYDROGEN] = np.rint((mz[peak] - compute_ion_mz(formulas, charge)) / MASSES[HYDROGEN])
    hydrogens, carbons = formulas[:, HYDROGEN], formulas[:, CARBON]
    unsaturation = formulas @ UNSATURATION + 2
    lost = (precursor - formulas) @ UNSATURATION + 2
    possible = (hydrogens >= 0) & (hydrogens <= precursor[HYDROGEN]) & (unsaturation >= -1) & (lost >= -6)
    others = formulas.sum(axis=1) - hydrogens - carbons
    cost = np.abs(compute_ion_mz(formulas, charge) - mz[peak]) / tolerance[peak] + _RADICAL_PENALTY * (
        unsaturation % 2 == 0
    )
    cost += _ELEMENT_RATIO_PENALTY * ((others > carbons + 3).astype(int) + (3 * hydrogens < carbons))
    order = np.argsort(-cost[possible], kind="stable")  # the cheapest is written last
    found[peak[possible][order]] = formulas[possible][order]
    return found


def expand_index_ranges(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every index in each span `low:high`, as the number of its span and the index itself."""
    span = np.repeat(np.arange(len(low)), high - low)
    return span, np.arange(len(span)) + (high - np.cumsum(high - low))[span]


@functools.lru_cache(maxsize=16)
def _enumerate_heavy_atom_formulas(precursor: tuple[int, ...], charge: int) -> tuple[np.ndarray, np.ndarray]:
    """Formulas without hydrogen, by ascending remainder of their mass, and those remainders three times around."""
    counts = np.array(precursor) + 1
    counts[HYDROGEN] = 1
    if counts.prod(dtype=float) > _MAX_HEAVY_ATOM_FORMULAS:
        return np.zeros((0, len(MASSES)), np.int16), np.zeros(0)
    heavy_atom_formulas = np.indices(counts, np.int16).reshape(len(counts), -1).T[1:]
    remainders = compute_ion_mz(heavy_atom_formulas, charge) % MASSES[HYDROGEN]
    order = np.argsort(remainders)
    return heavy_atom_formulas[order], np.concatenate(
        [remainders[order] + turn * MASSES[HYDROGEN] for turn in (-1, 0, 1)]
    )
