"""Kernels that remove atoms from fragments, and hash fragments for deduplication."""

import numpy as np

from sparc_jax.chem.molecule import MAX_BONDS
from sparc_jax.runtime.hashing import hash_uint64
from sparc_jax.runtime.kernels import kernel


@kernel
def cut_fragments(
    adjacency: np.ndarray, masks: np.ndarray, parents: np.ndarray, removed: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Remove atom `removed[i]` from fragment `masks[parents[i]]`, for every cut `i`.

    Returns:
        For each connected component, ordered by cut and then by lowest atom index: its mask, the index of its cut,
        and the summed order of its bonds to the removed atom.
    """
    atoms = masks.shape[1]
    pieces = np.zeros((len(parents) * MAX_BONDS, atoms), np.bool_)
    cut_indices, broken = np.zeros(len(pieces), np.int64), np.zeros(len(pieces), np.int64)
    is_unvisited, stack = np.zeros(atoms, np.bool_), np.zeros(atoms, np.int64)
    piece_count = 0
    for index in range(len(parents)):
        for atom in range(atoms):
            is_unvisited[atom] = masks[parents[index], atom] and atom != removed[index]
        for seed in range(atoms):
            if not is_unvisited[seed]:
                continue
            is_unvisited[seed], stack[0], stack_size = False, seed, 1
            while stack_size:
                stack_size -= 1
                atom = stack[stack_size]
                pieces[piece_count, atom] = True
                for bond_index in range(MAX_BONDS):
                    neighbor, order = adjacency[atom, bond_index, 0], adjacency[atom, bond_index, 1]
                    if not order:
                        break
                    if neighbor == removed[index]:
                        broken[piece_count] += order
                    elif is_unvisited[neighbor]:
                        is_unvisited[neighbor], stack[stack_size] = False, neighbor
                        stack_size += 1
            cut_indices[piece_count] = index
            piece_count += 1
    return pieces[:piece_count], cut_indices[:piece_count], broken[:piece_count]


@kernel
def hash_fragments(adjacency: np.ndarray, atoms: np.ndarray, masks: np.ndarray, by_neighbors: bool) -> np.ndarray:
    """Return a hash of each fragment. The search treats fragments with equal hashes as duplicates.

    Iceberg 2.1 sums the elements and hydrogen counts, each atom weighted by its bond orders within the fragment.
    Iceberg 2.0 (`by_neighbors`) hashes the multiset of (element, neighbouring elements and bond orders).
    """
    keys = np.zeros(len(masks), np.uint64)
    for fragment in range(len(masks)):
        for atom in range(len(atoms)):
            if not masks[fragment, atom]:
                continue
            element = hash_uint64(np.uint64(atoms[atom, 0]))
            neighborhood_hash, valence = element, np.uint64(0)
            for bond_index in range(MAX_BONDS):
                neighbor, order = adjacency[atom, bond_index, 0], adjacency[atom, bond_index, 1]
                if order and masks[fragment, neighbor]:
                    valence += np.uint64(order)
                    if by_neighbors:
                        neighborhood_hash += hash_uint64(np.uint64(256 * order + atoms[neighbor, 0]))
            keys[fragment] += (
                hash_uint64(neighborhood_hash)
                if by_neighbors
                else valence * (element + hash_uint64(np.uint64(64 + atoms[atom, 1])))
            )
    return keys
