"""The charge carrier of each adduct, and the atoms that its fragments may gain.

Most adducts have few spectra to learn from. But ammonium adducts, dimers and in-source losses fragment as the
protonated or deprotonated molecule does, as do the anion adducts, and potassium behaves as sodium. So the network sees
a *carrier* of the charge, which many adducts share, and a *route* to it.
"""

import functools
from typing import NamedTuple

import numpy as np

from sparc_jax.chem.adducts import Adduct, parse_adduct
from sparc_jax.chem.formulas import HYDROGEN, parse_formula

CARRIERS = PROTON, METAL, CATION, ANION = range(4)
ROUTES = DIRECT, CLUSTER, DIMER, LOSS = range(4)

# Each adduct's carrier and route, and the atoms that a fragment may keep besides its own. Where the adduct has none to
# give, these are water: a fragment can take up an oxygen from elsewhere in the molecule.
_CHEMISTRY = {
    "[M+H]+": (PROTON, DIRECT, "H3O"),
    "[M+NH4]+": (PROTON, CLUSTER, "NH4"),
    "[2M+H]+": (PROTON, DIMER, "H3O"),
    "[M+H-H2O]+": (PROTON, LOSS, "H3O"),
    "[M+H-2H2O]+": (PROTON, LOSS, "H3O"),
    "[M+H-NH3]+": (PROTON, LOSS, "H3O"),
    "[M+H-CH2O2]+": (PROTON, LOSS, "H3O"),
    "[M+Na]+": (METAL, DIRECT, "Na"),
    "[M+K]+": (METAL, DIRECT, "K"),
    "[2M+Na]+": (METAL, DIMER, "Na"),
    "[M]+": (CATION, DIRECT, "H2O"),
    "[M-H]-": (ANION, DIRECT, "HO"),
    "[M+CHO2]-": (ANION, CLUSTER, "CHO2"),
    "[M+C2H3O2]-": (ANION, CLUSTER, "C2H3O2"),
    "[M+Cl]-": (ANION, CLUSTER, "Cl"),
    "[2M-H]-": (ANION, DIMER, "HO"),
    "[M-H-H2O]-": (ANION, LOSS, "HO"),
    "[M-H-CO2]-": (ANION, LOSS, "HO"),
}
ADDUCTS = tuple(map(parse_adduct, _CHEMISTRY))
_PARENT_HYDROGENS = {PROTON: 1, METAL: 1, CATION: 0, ANION: -1}

BARE_SHIFTS, HOLDING_SHIFTS = np.arange(-4, 4), np.arange(-2, 2)
SHIFTS = np.concatenate([BARE_SHIFTS, HOLDING_SHIFTS])
SLOTS = len(SHIFTS)


class Chemistry(NamedTuple):
    """An adduct's carrier and route, and what each slot adds to a fragment's formula."""

    carrier: int
    route: int
    gains: np.ndarray

    @property
    def parent_gain(self) -> np.ndarray:
        """The element counts that the protonated or deprotonated molecule adds to the molecule."""
        return self.gains[-BARE_SHIFTS[0]]

    @property
    def holds_adduct(self) -> bool:
        """Whether the last slots hold the adduct's own atoms."""
        return self.carrier == METAL or self.route == CLUSTER


@functools.cache
def get_chemistry(adduct: Adduct) -> Chemistry:
    """Return the chemistry of one of `ADDUCTS`."""
    carrier, route, retained_formula = list(_CHEMISTRY.values())[ADDUCTS.index(adduct)]
    gains = np.outer(np.arange(SLOTS) >= len(BARE_SHIFTS), parse_formula(retained_formula))
    gains[: len(BARE_SHIFTS), HYDROGEN] = _PARENT_HYDROGENS[carrier]
    gains[:, HYDROGEN] += SHIFTS
    return Chemistry(carrier, route, gains)
