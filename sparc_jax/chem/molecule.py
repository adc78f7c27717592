"""A standardised molecule as plain arrays, usable without RDKit."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sparc_jax.chem.formulas import ELEMENTS, HYDROGEN

MAX_ATOMS = 200
MAX_BONDS = 6
MAX_HYDROGENS = 5


class Descriptors(NamedTuple):
    """The values by which a library is split and searched.

    Attributes:
        scaffold: The Murcko scaffold without stereochemistry; an acyclic molecule is its own.
        fingerprint: Morgan and atom-pair bits, packed.
    """

    scaffold: str
    fingerprint: np.ndarray


@dataclass(frozen=True, eq=False)
class Molecule:
    """A kekulised graph of heavy atoms, with its identifiers.

    Attributes:
        smiles: The neutral parent, as the tautomer and stereoisomer that was given.
        standard_smiles: The networks' input: one tautomer, without stereochemistry. Parsing it gives the atom order.
        inchikey: The InChIKey of `smiles`.
        charge: The net formal charge, which is 0 unless the molecule is a permanent ion.
        desalted: Whether counter-ions or solvent were removed.
        atoms: For each atom, its element's index and its number of hydrogens.
        bonds: For each bond, its two atoms and its order.
        find_descriptors: Returns the `Descriptors` of `standard_smiles`. It is called on first use.
        stored_connectivity_key: The `connectivity_key`, if it was loaded from a prepared file.
        removed_proton_count: The positive charge that the given parent had beyond `charge`.
    """

    smiles: str
    standard_smiles: str
    inchikey: str
    charge: int
    desalted: bool
    atoms: np.ndarray
    bonds: np.ndarray
    find_descriptors: Callable[[str], Descriptors]
    stored_connectivity_key: str = ""
    removed_proton_count: int = 0

    def __getstate__(self) -> dict[str, Any]:
        """If `find_descriptors` looks up a prepared file's whole table, pickle only this molecule's entry."""
        if not isinstance(getattr(self.find_descriptors, "__self__", None), dict):
            return self.__dict__
        return self.__dict__ | {"find_descriptors": {self.standard_smiles: self.descriptors}.__getitem__}

    @functools.cached_property
    def descriptors(self) -> Descriptors:
        """The scaffold and the fingerprint."""
        return self.find_descriptors(self.standard_smiles)

    @functools.cached_property
    def connectivity_key(self) -> str:
        """The molecule's identity, which its stereoisomers, tautomers, salts and protonation states share.

        It is the first block of the InChIKey of `standard_smiles`, and differs from that of `inchikey` only for a
        tautomer that InChI itself does not normalise, such as an enol.
        """
        key = self.stored_connectivity_key
        if not key and self.smiles != self.standard_smiles:
            with contextlib.suppress(ImportError):  # a prepared file of format 1 has no keys, and opens without RDKit
                from sparc_jax.chem.identity import compute_connectivity_key

                key = compute_connectivity_key(self.standard_smiles)
        return key or self.inchikey[:14]

    @property
    def stereo_key(self) -> str:
        """The InChIKey's hash of the stereochemistry; empty if none is specified."""
        block = self.inchikey[15:23]
        return "" if block == "UHFFFAOY" else block

    @functools.cached_property
    def atom_formulas(self) -> np.ndarray:
        """Element counts of each atom with its hydrogens."""
        counts = np.eye(len(ELEMENTS), dtype=np.int16)[self.atoms[:, 0]]
        counts[:, HYDROGEN] += self.atoms[:, 1]
        return counts

    @functools.cached_property
    def formula(self) -> np.ndarray:
        """Element counts of the whole molecule."""
        counts = np.bincount(self.atoms[:, 0], minlength=len(ELEMENTS))
        counts[HYDROGEN] += self.atoms[:, 1].sum()
        return counts

    @functools.cached_property
    def adjacency(self) -> np.ndarray:
        """(neighbour, bond order) pairs, `[atoms, MAX_BONDS, 2]`; order 0 marks padding."""
        table = np.zeros((len(self.atoms), MAX_BONDS, 2), np.int32)
        degrees = [0] * len(self.atoms)
        for first, second, order in self.bonds.tolist():
            for atom, neighbour in ((first, second), (second, first)):
                table[atom, degrees[atom]] = neighbour, order
                degrees[atom] += 1
        return table

    def compute_fragment_formulas(self, masks: np.ndarray) -> np.ndarray:
        """Element counts of the fragments that boolean `[fragments, atoms]` masks select."""
        return masks.astype(np.int16) @ self.atom_formulas
