"""Isomers to rank a true structure against: known ones of its formula, and ones made by rearranging it."""

import collections
from pathlib import Path

import numpy as np
from rdkit import Chem, rdBase

from sparc_jax.chem.molecule import Molecule
from sparc_jax.data.record import Record
from sparc_jax.io.loader import InputLoader
from sparc_jax.io.read import Source
from sparc_jax.runtime.context import RunContext

_STRUCTURE_FILES = ("*.tsv.gz", "*/*.mgf", "*/candidates.tsv")
_UNSTABLE_GROUP = Chem.MolFromSmarts(
    "[$([O,N,S;X2,X3]-[F,Cl,Br,I]),$([OX2]-[OX2]),$([CX4]([OH,NH2])[O,N,Cl,Br]),$([OH]C=[C;!R])]"
)


def load_records(source: Source) -> list[Record]:
    """Return a source's records, with their molecules."""
    return InputLoader(RunContext()).load_structures(source).records


class KnownIsomers:
    """Every structure in a directory of libraries, by its formula."""

    def __init__(self, libraries: Path) -> None:
        self._by_formula: dict[bytes, dict[str, str]] = collections.defaultdict(dict)
        paths = [path for pattern in _STRUCTURE_FILES for path in libraries.glob(pattern)]
        # CASMI is a test set, and `benchmarks.data` builds it beside the libraries.
        for path in sorted(path for path in paths if path.parent.name != "casmi2022"):
            for molecule in {record.molecule: None for record in load_records(path)}:
                self._by_formula[molecule.formula.tobytes()].setdefault(
                    molecule.connectivity_key, molecule.standard_smiles
                )

    def find_isomers(self, molecule: Molecule) -> list[str]:
        """Return the other molecules with this formula."""
        isomers = self._by_formula[molecule.formula.tobytes()]
        return [smiles for key, smiles in isomers.items() if key != molecule.connectivity_key]


def generate_isomers(smiles: str, count: int, rng: np.random.Generator) -> list[str]:
    """Return up to `count` isomers, each one to eight moves away. None has more unstable groups than the original."""
    original = Chem.MolFromSmiles(smiles)
    max_unstable_count = len(original.GetSubstructMatches(_UNSTABLE_GROUP))
    isomers = {Chem.MolToSmiles(original): None}
    with rdBase.BlockLogs():
        for _ in range(6 * count):
            mol = original
            for _ in range(rng.integers(1, 9)):
                mol = _move_bond(mol, rng) or mol
            if len(mol.GetSubstructMatches(_UNSTABLE_GROUP)) <= max_unstable_count:
                isomers[Chem.MolToSmiles(mol)] = None
            if len(isomers) > count:
                break
    return list(isomers)[1:]


def _move_bond(mol: Chem.Mol, rng: np.random.Generator) -> Chem.Mol | None:
    """Move one end of a single bond to another atom of the same element, which gives up a hydrogen in exchange."""
    single_bonds = [bond for bond in mol.GetBonds() if bond.GetBondType() == Chem.BondType.SINGLE]
    if not single_bonds:
        return None
    bond = single_bonds[rng.integers(len(single_bonds))]
    moving, old = (bond.GetBeginAtom(), bond.GetEndAtom())[:: rng.choice([1, -1])]
    targets = [
        atom
        for atom in mol.GetAtoms()
        if atom.GetAtomicNum() == old.GetAtomicNum() and atom.GetTotalNumHs() and atom.GetIdx() != moving.GetIdx()
    ]
    new = targets[rng.integers(len(targets))] if targets else old
    if mol.GetBondBetweenAtoms(moving.GetIdx(), new.GetIdx()):
        return None
    edited = Chem.RWMol(mol)
    edited.RemoveBond(moving.GetIdx(), old.GetIdx())
    edited.AddBond(moving.GetIdx(), new.GetIdx(), Chem.BondType.SINGLE)
    for atom, change in ((old, 1), (new, -1)):
        edited.GetAtomWithIdx(atom.GetIdx()).SetNumExplicitHs(atom.GetTotalNumHs() + change)
        edited.GetAtomWithIdx(atom.GetIdx()).SetNoImplicit(True)
    text = Chem.MolToSmiles(edited)
    result = None if "." in text else Chem.MolFromSmiles(text)
    return result if result and _count_unusual_rings(result) <= _count_unusual_rings(mol) else None


def _count_unusual_rings(mol: Chem.Mol) -> int:
    return sum(len(ring) not in (5, 6) for ring in mol.GetRingInfo().AtomRings())
