"""The atom and bond features, and the cycle structure, of a molecule.

All of it follows from elements, hydrogens and bond orders, so it needs no RDKit, and none of it depends on the order of
the atoms or on the Kekulé form.
"""

from typing import NamedTuple

import numpy as np

from sparc_jax.chem.formulas import ELEMENTS
from sparc_jax.chem.molecule import MAX_BONDS, MAX_HYDROGENS, Molecule
from sparc_jax.runtime.hashing import hash_int64
from sparc_jax.runtime.kernels import kernel

SINGLE, DOUBLE, TRIPLE, AROMATIC = range(4)
# How many values each column of `Graph.atoms` takes: element, hydrogens, bonds, pi bonds, ring bonds,
# smallest ring, aromatic or not, charge.
ATOM_VALUES = (len(ELEMENTS), MAX_HYDROGENS + 1, MAX_BONDS + 1, 4, MAX_BONDS + 1, 9, 2, 3)
BOND_KINDS = 16  # type, in a ring or not, conjugated or not
COLOR_ROUNDS = 6  # the maximum rounds of message passing for which equal colors mean equal states

_HAS_LONE_PAIR = np.array([element in ("N", "O", "S", "Se") for element in ELEMENTS])
_NEUTRAL_VALENCE = np.array([{"N": 3, "O": 2}.get(element, 0) for element in ELEMENTS])


class Graph(NamedTuple):
    """A molecule's features and its cycle structure.

    Attributes:
        atoms: For each atom, the columns of `ATOM_VALUES`.
        bonds: For each bond, its two atoms and its kind, which is 4 * type + 2 * in a ring + conjugated.
        colors: A hash of each atom's neighbourhood. The network cannot tell atoms of one color apart.
        cycles: For each bond, the XOR of the labels of the cycles through it. Bonds whose values XOR to 0 are a cut.
        subtrees: For each bond of a spanning tree, the atoms of the subtree that it leads to; none for the other bonds.
    """

    atoms: np.ndarray
    bonds: np.ndarray
    colors: np.ndarray
    cycles: np.ndarray
    subtrees: np.ndarray


def build_graph(molecule: Molecule) -> Graph:
    """Find a molecule's rings and conjugation.

    A bond counts as aromatic if it lies in a ring whose atoms all have a pi bond or a lone pair. That includes every
    bond whose order differs between Kekulé forms.
    """
    atoms, bonds = molecule.atoms.astype(np.int64), molecule.bonds.astype(np.int64)
    cycles, subtrees = _build_spanning_tree(len(atoms), bonds)
    features, kinds = _compute_features(atoms, bonds, cycles != 0)
    bonds[:, 2] = kinds
    return Graph(features, bonds, _compute_colors(features, bonds), cycles, subtrees)


@kernel
def _search_breadth_first(
    atom_count: int, bonds: np.ndarray, is_usable: np.ndarray, start: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each atom's distance from `start` over the usable bonds (or -1), and the bond that led to it."""
    distance, parent_bonds = np.full(atom_count, -1), np.full(atom_count, -1)
    distance[start] = 0
    level, has_frontier = 0, True
    while has_frontier:
        has_frontier = False
        for bond in range(len(bonds)):
            for end in range(2):
                source, target = bonds[bond, end], bonds[bond, 1 - end]
                if is_usable[bond] and distance[source] == level and distance[target] < 0:
                    distance[target], parent_bonds[target], has_frontier = level + 1, bond, True
        level += 1
    return distance, parent_bonds


@kernel
def _build_spanning_tree(atom_count: int, bonds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    _, parent_bonds = _search_breadth_first(atom_count, bonds, np.full(len(bonds), True), np.int64(0))
    subtrees = np.full((len(bonds), atom_count), False)
    for atom in range(atom_count):
        ancestor = atom
        while parent_bonds[ancestor] >= 0:
            subtrees[parent_bonds[ancestor], atom] = True
            ancestor = bonds[parent_bonds[ancestor], 0] + bonds[parent_bonds[ancestor], 1] - ancestor
    cycles = np.full(len(bonds), 0)
    for closing_bond in range(len(bonds)):
        first, second = bonds[closing_bond, 0], bonds[closing_bond, 1]
        if parent_bonds[first] != closing_bond and parent_bonds[second] != closing_bond:
            cycles[closing_bond] = hash_int64(closing_bond)
            for bond in range(len(bonds)):
                if subtrees[bond, first] != subtrees[bond, second]:
                    cycles[bond] ^= cycles[closing_bond]
    return cycles, subtrees


@kernel
def _compute_ring_size(atom_count: int, bonds: np.ndarray, is_usable: np.ndarray, bond: int) -> int:
    """Return the size of the smallest ring of usable bonds through one of them; 0 if there is none."""
    is_usable[bond] = False
    distance, _ = _search_breadth_first(atom_count, bonds, is_usable, bonds[bond, 0])
    is_usable[bond] = True
    return distance[bonds[bond, 1]] + 1


@kernel
def _compute_features(atoms: np.ndarray, bonds: np.ndarray, in_ring: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    atom_count = len(atoms)
    degree, pi_counts = np.full(atom_count, 0), np.full(atom_count, 0)
    for bond in range(len(bonds)):
        for end in range(2):
            degree[bonds[bond, end]] += 1
            pi_counts[bonds[bond, end]] += bonds[bond, 2] - 1
    conjugated, is_conjugated_ring = np.full(len(bonds), True), np.full(len(bonds), False)
    for bond in range(len(bonds)):
        for end in range(2):
            conjugated[bond] &= pi_counts[bonds[bond, end]] > 0 or _HAS_LONE_PAIR[atoms[bonds[bond, end], 0]]
        is_conjugated_ring[bond] = conjugated[bond] and in_ring[bond]

    features, kinds = np.full((atom_count, len(ATOM_VALUES)), 0), np.full(len(bonds), 0)
    for bond in range(len(bonds)):
        aromatic = is_conjugated_ring[bond] and _compute_ring_size(atom_count, bonds, is_conjugated_ring, bond) > 0
        kinds[bond] = 4 * (AROMATIC if aromatic else bonds[bond, 2] - 1) + 2 * in_ring[bond] + conjugated[bond]
        if in_ring[bond]:
            size = min(_compute_ring_size(atom_count, bonds, in_ring, bond), 8)
            for end in range(2):
                atom = bonds[bond, end]
                features[atom, 5] = min(size, features[atom, 5]) if features[atom, 4] else size
                features[atom, 4] += 1
                features[atom, 6] |= aromatic
    for atom in range(atom_count):
        element, hydrogens = atoms[atom, 0], atoms[atom, 1]
        neutral_valence = _NEUTRAL_VALENCE[element]
        excess = degree[atom] + pi_counts[atom] + hydrogens - neutral_valence if neutral_valence else 0
        features[atom, 0], features[atom, 1], features[atom, 2] = element, hydrogens, degree[atom]
        features[atom, 3], features[atom, 7] = min(pi_counts[atom], 3), (excess > 0) + 2 * (excess < 0)
    return features, kinds


@kernel
def _compute_colors(features: np.ndarray, bonds: np.ndarray) -> np.ndarray:
    colors = np.full(len(features), 0)
    for atom in range(len(features)):
        for value in features[atom]:
            colors[atom] = hash_int64(colors[atom] + value)
    for _ in range(COLOR_ROUNDS):
        messages = np.full(len(features), 0)
        for bond in range(len(bonds)):
            for end in range(2):
                messages[bonds[bond, end]] += hash_int64(colors[bonds[bond, 1 - end]] + bonds[bond, 2])
        for atom in range(len(features)):
            colors[atom] = hash_int64(3 * colors[atom] + messages[atom])
    return colors
