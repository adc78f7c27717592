"""A molecule with its adduct."""

import functools
from typing import NamedTuple

import numpy as np

from sparc_jax.chem.adducts import Adduct
from sparc_jax.chem.formulas import ELEMENTS
from sparc_jax.chem.molecule import Molecule
from sparc_jax.data.binning import MAX_MZ


class Ion(NamedTuple):
    """A molecule, and the adduct that it is observed as."""

    molecule: Molecule
    adduct: Adduct

    @property
    def formula(self) -> np.ndarray:
        """Element counts of the precursor."""
        return self.adduct.compute_formula(self.molecule.formula)

    @property
    def mz(self) -> float:
        """The exact m/z of the precursor."""
        return compute_precursor_mz(*self)


@functools.lru_cache(maxsize=4096)
def compute_precursor_mz(molecule: Molecule, adduct: Adduct) -> float:
    """Return the exact m/z of an ion."""
    return adduct.compute_mz(molecule.formula)


@functools.lru_cache(maxsize=4096)
def find_ion_error(molecule: Molecule, adduct: Adduct) -> str:
    """Return why this ion cannot exist, or an empty string."""
    if molecule.charge and (any(adduct.gain) or adduct.charge != molecule.charge):
        remedy = "[M]+ is its only ion" if molecule.charge == 1 else "only singly charged cations are supported"
        return f"the structure has a charge of {molecule.charge:+d}, so {adduct.name} is impossible: {remedy}"
    counts = adduct.compute_formula(molecule.formula)
    missing = [element for element, count in zip(ELEMENTS, counts, strict=True) if count < 0]
    return f"{adduct.name} is impossible: the molecule has too little {missing[0]}" if missing else ""


def find_mass_limit_error(ion: Ion) -> str:
    """Return why this ion is too heavy for the models, or an empty string."""
    return f"its precursor, m/z {ion.mz:.1f}, exceeds the model's limit of {MAX_MZ:.0f}" if ion.mz > MAX_MZ else ""
