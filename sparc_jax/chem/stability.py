"""Recognise molecules that InChI and the tautomer rules of Iceberg 2.1 leave unchanged.

Such a molecule passes both checks, and can skip a round trip that takes half of the time of standardising. The checks
are conservative: a false negative only costs time.
"""

import re

from rdkit import Chem

_PLAIN_SMILES = re.compile(r"(?:Cl|Br|[CNOPSFIcnos()=#%\d-])+")
_UNSTABLE_GROUPS = (
    Chem.MolFromSmarts("*=,:;@*-;@*=,:;@*"),  # a ring whose double bonds may shift
    Chem.MolFromSmarts("[#15&!X4,#15&!v5,#16&!X2&!v6,#16&X3,I&!X1,#7&!H0&X2]"),  # an unusual valence, or an imine
)
_DONOR = Chem.MolFromSmarts("[#7,#8,#15,#16;!H0]~*=,#,:*")  # its first atom may have a mobile hydrogen
_BENZENE = "$(c1ccccc1);!$(c:c:[!#6]);!$(c:c:c:[!#6])"  # an atom of a benzene ring, far from any fused heterocycle
_STABLE_DONORS = tuple(
    map(
        Chem.MolFromSmarts,
        (
            "[OH][CX3](=O)[#6]",  # a carboxylic acid
            f"[OH,NH2,$([NH]-[CX4])]-[{_BENZENE}]",  # a phenol or an aniline
            f"[NH2,$([NH]-[CX4]),$([NH]-[{_BENZENE}])][CX3](=O)[#6,OX2&H0]",  # an amide or a carbamate
            "[OH][PX4](=O)([OX2])[OX2]",  # a phosphate
        ),
    )
)
_MAX_NITROGENS = 5  # with more amides, RDKit's tautomer search can reach its limit before it has restored them all


def has_stable_bonds(mol: Chem.Mol) -> bool:
    """Whether neither a hydrogen nor a double bond of `mol` can move."""
    if any(map(mol.HasSubstructMatch, _UNSTABLE_GROUPS)):
        return False
    donors = _find_first_atoms(mol, _DONOR)
    for pattern in _STABLE_DONORS:
        if donors:
            donors -= _find_first_atoms(mol, pattern)
    return not donors


def is_plain_smiles(flat_smiles: str) -> bool:
    """Whether a SMILES without stereochemistry has few nitrogens, and no charge, radical, atom map or dative bond."""
    return flat_smiles.count("N") <= _MAX_NITROGENS and bool(_PLAIN_SMILES.fullmatch(flat_smiles))


def _find_first_atoms(mol: Chem.Mol, pattern: Chem.Mol) -> set[int]:
    return {match[0] for match in mol.GetSubstructMatches(pattern, uniquify=False)}
