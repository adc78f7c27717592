"""A structure's formula, read from its text a hundred times faster than it is standardised.

A database's own mass and formula columns are not used: they may be an average mass, a salt's, or simply wrong.

Every formula here is *neutralised*: it has one hydrogen less for each positive charge, and one more for each negative.
That makes it the same however a salt's protons were drawn, and puts a permanent cation where [M+H]+ is looked for.
"""

import functools
import re

import numpy as np

from sparc_jax.chem.formulas import HYDROGEN, parse_formula
from sparc_jax.chem.molecule import Molecule
from sparc_jax.runtime.errors import SparcError

_VALENCES = {"B": (3,), "C": (4,), "N": (3, 5), "O": (2,), "P": (3, 5), "S": (2, 4, 6), "I": (1, 3, 5)}
_VALENCES |= {"F": (1,), "Cl": (1,), "Br": (1,), "c": (3,), "n": (2,), "o": (2,), "s": (2,)}
_BOND_ORDERS = {"-": 1, "/": 1, "\\": 1, ":": 1, "=": 2, "#": 3}
_TOKEN = re.compile(r"\[[^\]]*\]|Br|Cl|%\d\d|.", re.DOTALL)
_BRACKET_ATOM = re.compile(r"\[([A-Z][a-z]?|[a-z]{1,2})@{0,2}(?:(H)(\d?))?(?:([+-])(\d?))?(?::\d+)?\]")
_LONE_ATOM = re.compile(r"\[[^\]]*\]|[A-Z][lr]?")
_PLAIN_INCHI = re.compile(r"InChI=1S?/([A-Za-z\d]+)/(?!.*/q)")
_MAX_TEXT_LENGTH = 4_000


def compute_neutralized_formula(molecule: Molecule) -> np.ndarray:
    """Return the formula under which a standardised molecule is indexed."""
    formula = molecule.formula.astype(np.int16)
    formula[HYDROGEN] -= molecule.charge
    return formula


def parse_component_formulas(structure: str) -> list[np.ndarray]:
    """Return the formula of each component that could be the parent; none if only standardisation can tell.

    Example:
        >>> from sparc_jax.chem.formulas import format_formula
        >>> list(map(format_formula, parse_component_formulas("CC[NH3+].[Cl-]")))
        ['C2H7N']
    """
    if len(structure) > _MAX_TEXT_LENGTH:
        return []
    try:
        if inchi := _PLAIN_INCHI.match(structure):
            return [parse_formula(inchi[1]).astype(np.int16)]
        components = dict.fromkeys(structure.split("."))
        return [_parse_smiles_formula(smiles) for smiles in components if not _LONE_ATOM.fullmatch(smiles)]
    except SparcError:
        return []


def _parse_smiles_formula(smiles: str) -> np.ndarray:
    """Return the formula of one component, or raise for syntax beyond the common subset of SMILES."""
    atoms: list[str] = []
    bonds: list[int] = []  # the sum of each atom's bond orders
    branches: list[int] = []
    rings: dict[str, tuple[int, int]] = {}
    current, order = -1, 1

    def add_bond(first: int, second: int, order: int) -> None:
        if order > 1 and atoms[first].islower() and atoms[second].islower():
            raise SparcError("a double bond between aromatic atoms may or may not be in their ring")
        bonds[first] += order
        bonds[second] += order

    for token in _TOKEN.findall(smiles):
        if token in _VALENCES or token[0] == "[":
            atoms.append(token)
            bonds.append(0)
            if current >= 0:
                add_bond(current, len(atoms) - 1, order)
            current, order = len(atoms) - 1, 1
        elif token in _BOND_ORDERS:
            order = _BOND_ORDERS[token]
        elif token == "(":
            branches.append(current)
        elif token == ")" and branches:
            current = branches.pop()
        elif token in rings:
            other, opening_order = rings.pop(token)
            add_bond(other, current, max(order, opening_order))
            order = 1
        elif token[-1].isdecimal() and current >= 0:
            rings[token] = current, order
            order = 1
        else:
            raise SparcError(f"{token!r} is not supported SMILES")
    if rings or branches or not atoms:
        raise SparcError("the SMILES is incomplete")
    return np.array(list(map(_get_atom_formula, atoms, bonds))).sum(axis=0, dtype=np.int16)


@functools.lru_cache(maxsize=4096)
def _get_atom_formula(atom: str, bonds: int) -> np.ndarray:
    """Return the formula of one atom with its hydrogens, given the sum of its bond orders."""
    if atom in _VALENCES:
        symbol = atom
        hydrogens = next((valence - bonds for valence in _VALENCES[atom] if valence >= bonds), 0)
    elif match := _BRACKET_ATOM.fullmatch(atom):
        symbol, has_hydrogens, count, sign, size = match.groups()
        charge = int(f"{sign}{size or 1}") if sign else 0
        hydrogens = (int(count or 1) if has_hydrogens else 0) - charge
    else:
        raise SparcError(f"{atom} is not a supported atom")
    formula = parse_formula(symbol.capitalize()).astype(np.int16)
    formula[HYDROGEN] += hydrogens
    return formula
