"""Adducts, compared by composition so that spelling never matters."""

import functools
import re
from dataclasses import dataclass

import numpy as np

from sparc_jax.chem.formulas import ELEMENTS, compute_ion_mz, format_formula, parse_formula
from sparc_jax.runtime.errors import SparcError

# The rows of Iceberg 2.1's adduct table. Outputs use these spellings.
ADDUCT_NAMES = (
    "[M+H]+",
    "[M+Na]+",
    "[M+K]+",
    "[M+H-H2O]+",
    "[M+NH4]+",
    "[M]+",
    "[M+H-2H2O]+",
    "[M+H-NH3]+",
    "[M+H-CH2O2]+",
    "[M+CHO2]-",
    "[M-H]-",
    "[M+Cl]-",
    "[M-H-H2O]-",
    "[M-H-CO2]-",
)

_ABBREVIATIONS = {
    "FA": "CH2O2",
    "Hac": "C2H4O2",
    "HAc": "C2H4O2",
    "AcOH": "C2H4O2",
    "OAc": "C2H3O2",
    "ACN": "C2H3N",
    "MeOH": "CH4O",
    "TFA": "C2HF3O2",
}
_CARRIER_CHARGES = {"H": 1, "Na": 1, "K": 1, "H4N": 1, "Cl": -1, "Br": -1, "CHO2": -1, "C2H3O2": -1}
_ADDUCT_PATTERN = re.compile(r"\[?(\d?)M((?:[+-]\d?[A-Z][A-Za-z\d]*)*)\]?(?:(\d?)([+-])|([+-])(\d))?[*.•]?")


@dataclass(frozen=True)
class Adduct:
    """An ion made of `molecules` copies of M, with the atoms in `gain` added (or, if negative, lost)."""

    gain: tuple[int, ...]
    charge: int
    molecules: int = 1

    def compute_formula(self, neutral: np.ndarray) -> np.ndarray:
        """Return the element counts of the precursor ion."""
        return self.molecules * neutral + np.array(self.gain)

    def compute_mz(self, neutral: np.ndarray) -> float:
        """Return the m/z of the precursor ion."""
        return float(compute_ion_mz(self.compute_formula(neutral), self.charge))

    @functools.cached_property
    def name(self) -> str:
        """The canonical spelling."""
        if self in ADDUCTS:
            return ADDUCT_NAMES[ADDUCTS.index(self)]
        gained, lost = (format_formula(max(sign * count, 0) for count in self.gain) for sign in (1, -1))
        terms = (f"+{gained}" if gained else "") + (f"-{lost}" if lost else "")
        copies, charges = (str(n) if n > 1 else "" for n in (self.molecules, abs(self.charge)))
        return f"[{copies}M{terms}]{charges}{'+' if self.charge > 0 else '-'}"


@functools.lru_cache(maxsize=1024)
def parse_adduct(text: str) -> Adduct:
    """Parse a spelling such as `[M+H]+`, `M+H` or `[M+H]1+`.

    Example:
        >>> parse_adduct("[M+FA-H]-").name
        '[M+CHO2]-'
    """
    match = _ADDUCT_PATTERN.fullmatch(re.sub(r"\s", "", text).replace("\u2212", "-").replace("\u2013", "-"))
    if not match:
        raise SparcError(f"{text!r} is not an adduct such as [M+H]+")
    copies, terms, sign = match[1], match[2], match[4] or match[5]
    if terms == "+FA" and sign == "-":
        terms = "+CHO2"  # mzmine's name for formate
    gain, carrier_charge = np.zeros(len(ELEMENTS), np.int64), 0
    for direction, count, group in re.findall(r"([+-])(\d?)(\w+)", terms):
        multiplier = int(f"{direction}{count or 1}")
        atoms = parse_formula(_ABBREVIATIONS.get(group, group))
        gain += multiplier * atoms
        carrier_charge += multiplier * _CARRIER_CHARGES.get(format_formula(atoms), 0)
    charge = int(f"{sign}{match[3] or match[6] or 1}") if sign else carrier_charge
    if not charge or not int(copies or 1):
        raise SparcError(f"the adduct {text!r} does not say its charge")
    return Adduct(tuple(gain.tolist()), charge, int(copies or 1))


ADDUCTS = tuple(map(parse_adduct, ADDUCT_NAMES))
PROTONATED, CATION = parse_adduct("[M+H]+"), parse_adduct("[M]+")
# The adducts among which that of a row with a structure and a precursor is inferred.
KNOWN_ADDUCTS = (*ADDUCTS, *map(parse_adduct, ("[M+C2H3O2]-", "[2M+H]+", "[2M-H]-", "[2M+Na]+")))
# The adducts that `rank` and `collect` try by default.
COMMON_ADDUCTS = tuple(
    map(parse_adduct, ("[M+H]+", "[M+Na]+", "[M+NH4]+", "[M+K]+", "[M+H-H2O]+", "[M-H]-", "[M+CHO2]-", "[M+Cl]-"))
)
