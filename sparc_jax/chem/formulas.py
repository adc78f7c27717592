"""Elements, and formulas as vectors of element counts."""

import functools
import re
from collections.abc import Iterable

import numpy as np

from sparc_jax.runtime.errors import SparcError

# Monoisotopic masses, in the order of Iceberg's feature columns.
_MASSES = {
    "C": 12.0,
    "N": 14.003074,
    "P": 30.97376163,
    "O": 15.99491462,
    "S": 31.972071,
    "Si": 27.97692653,
    "I": 126.904473,
    "H": 1.007825032,
    "Cl": 34.96885268,
    "F": 18.99840322,
    "Br": 78.9183371,
    "B": 11.0093054,
    "Se": 79.9165213,
    "Fe": 55.9349375,
    "Co": 58.933195,
    "As": 74.9215965,
    "Na": 22.98976928,
    "K": 38.96370668,
}
ELEMENTS = tuple(_MASSES)
MASSES = np.array(list(_MASSES.values()))
NANODALTONS = np.rint(MASSES * 1e9)  # integers, so a sum is exact in any order
CARBON, HYDROGEN = ELEMENTS.index("C"), ELEMENTS.index("H")
CARBON_13_SHIFT, CARBON_13_RATIO = 1.003354835, 0.0108  # the mass shift in Da, and the 13C/12C ratio
LOWEST_MZ = 25.0  # instruments record nothing lighter
ELECTRON_MASS = 0.00054858
# What each atom adds to twice the count of rings and double bonds, which is odd for an ion with paired electrons.
_VALENCES = {"C": 4, "Si": 4, "N": 3, "P": 3, "As": 3, "B": 3, "O": 2, "S": 2, "Se": 2, "Fe": 2, "Co": 2}
UNSATURATION = np.array([_VALENCES.get(element, 1) - 2 for element in ELEMENTS])

_HILL_ORDER = [(ELEMENTS.index(s), s) for s in ["C", "H", *sorted(set(ELEMENTS) - {"C", "H"})]]


def get_element_index(symbol: str) -> int:
    """Return the column of an element in a formula vector."""
    if symbol not in _MASSES:
        raise SparcError(f"the element {symbol} is not supported; supported elements: {' '.join(ELEMENTS)}")
    return ELEMENTS.index(symbol)


def parse_formula(text: str) -> np.ndarray:
    """Return the element counts of a formula.

    Example:
        >>> format_formula(parse_formula("CH3COOH"))
        'C2H4O2'
    """
    if not re.fullmatch(r"([A-Z][a-z]?\d{0,4})+", text):
        raise SparcError(f"{text!r} is not a formula")
    counts = np.zeros(len(ELEMENTS), np.int64)
    for symbol, count in re.findall(r"([A-Z][a-z]?)(\d*)", text):
        counts[get_element_index(symbol)] += int(count or 1)
    return counts


def format_formula(counts: Iterable[int]) -> str:
    """Return the formula in Hill order: carbon, hydrogen, then the other elements alphabetically."""
    values = list(counts)
    return "".join([s if values[i] == 1 else f"{s}{values[i]}" for i, s in _HILL_ORDER if values[i]])


def format_ion_formulas(counts: np.ndarray, charge: int) -> list[str]:
    """Return the formula and sign of each row of `[ions, elements]` counts; empty for a row without atoms."""
    sign = "+" if charge > 0 else "-"
    rows = np.ascontiguousarray(counts, np.int16).view(f"V{2 * len(ELEMENTS)}")
    return [_format_ion_formula(row, sign) for row in rows.ravel().tolist()]


@functools.lru_cache(maxsize=1 << 17)
def _format_ion_formula(counts: bytes, sign: str) -> str:
    """Cached, because the spectra of a large library repeat the same ions."""
    formula = format_formula(memoryview(counts).cast("h"))
    return formula and formula + sign


def compute_ion_mz(counts: np.ndarray, charge: int) -> np.ndarray:
    """Return the exact m/z of ions with these element counts (last axis), electrons included."""
    return convert_mass_to_mz(counts @ NANODALTONS, charge)


def convert_mass_to_mz(nanodaltons: np.ndarray, charge: int) -> np.ndarray:
    """Return the m/z of ions whose atoms have this mass, electrons included."""
    return (nanodaltons / 1e9 - charge * ELECTRON_MASS) / abs(charge)
