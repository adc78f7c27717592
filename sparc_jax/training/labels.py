"""Training labels for Iceberg's generator: the atom removals that explain a measured spectrum."""

from typing import NamedTuple

import numpy as np

from sparc_jax.backbones.iceberg.architecture import MAX_BROKEN, SEARCH_DEPTH
from sparc_jax.backbones.iceberg.cuts import cut_fragments
from sparc_jax.backbones.iceberg.search import IcebergFragments, compute_cut_costs
from sparc_jax.backbones.iceberg.slots import SLOT_SHIFTS, compute_slot_formulas
from sparc_jax.chem.adducts import Adduct
from sparc_jax.chem.formulas import MASSES, compute_ion_mz
from sparc_jax.chem.molecule import Molecule
from sparc_jax.data.binning import TARGET_PEAKS, find_largest
from sparc_jax.library.formulas import expand_index_ranges

MAX_LABEL_ATOMS = 80  # the number of fragments is cubic in the atom count
_RELATIVE_TOLERANCE, _MIN_TOLERANCE_DA = 20e-6, 0.003


class FragmentTree(NamedTuple):
    """Every fragment that at most `SEARCH_DEPTH` atom removals produce from a molecule.

    `edges` has a row (parent, removed atom, child) for each cut that produces a fragment from the level above it.
    """

    masks: np.ndarray
    broken: np.ndarray
    depth: np.ndarray
    cost: np.ndarray
    mass: np.ndarray
    mass_order: np.ndarray
    edges: np.ndarray


def enumerate_fragments(molecule: Molecule) -> FragmentTree:
    """Enumerate the fragments of `molecule` breadth-first."""
    atoms = len(molecule.atoms)
    atom_hashes = np.random.default_rng(0).integers(0, 2**56, atoms)  # the sum is a hash of a set of atoms
    masks, broken, depth = np.ones((1, atoms), bool), np.zeros(1, np.int64), np.zeros(1, np.int64)
    edges = []
    for level in range(SEARCH_DEPTH):
        parents, removed = np.nonzero(masks & (depth == level)[:, None])
        pieces, cut_indices, cut_broken = cut_fragments(molecule.adjacency, masks, parents.copy(), removed.copy())
        keys, path_broken = pieces @ atom_hashes, broken[parents[cut_indices]] + cut_broken
        (new,) = np.nonzero((pieces.sum(1) > 1) & ~np.isin(keys, masks @ atom_hashes))
        new = new[np.argsort(path_broken[new], kind="stable")]  # keep the path with the fewest broken bonds
        _, first, child = np.unique(keys[new], return_index=True, return_inverse=True)
        edges.append(np.column_stack([parents[cut_indices[new]], removed[cut_indices[new]], len(masks) + child]))
        masks, broken = np.vstack([masks, pieces[new[first]]]), np.append(broken, path_broken[new[first]])
        depth = np.append(depth, np.full(len(first), level + 1))
    mass = masks @ (molecule.atom_formulas @ MASSES)
    return FragmentTree(
        masks, broken, depth, compute_cut_costs(molecule, masks), mass, np.argsort(mass), np.vstack(edges)
    )


def label_fragments(
    tree: FragmentTree, adduct: Adduct, mz: np.ndarray, intensity: np.ndarray
) -> tuple[IcebergFragments, np.ndarray]:
    """Return the training fragments, the whole molecule first, and a mask of the atoms whose label is 1 in each."""
    is_kept = np.zeros(len(tree.masks), bool)
    is_kept[0] = True
    is_kept[_find_explaining_fragments(tree, adduct, mz[find_largest(intensity, TARGET_PEAKS)])] = True
    parent, atom, child = tree.edges.T
    for level in range(SEARCH_DEPTH, 1, -1):
        (edge_indices,) = np.nonzero(is_kept[child] & (tree.depth[child] == level))
        # Greedy set cover: add the parent with the most uncovered children, until every kept child has a parent.
        while len(
            edge_indices := edge_indices[
                ~np.isin(child[edge_indices], child[edge_indices[is_kept[parent[edge_indices]]]])
            ]
        ):
            is_kept[np.bincount(parent[edge_indices]).argmax()] = True
    (rows,) = np.nonzero(is_kept & (tree.depth < SEARCH_DEPTH))
    is_kept_edge = is_kept[parent] & is_kept[child]
    leaving = np.zeros((len(rows), tree.masks.shape[1]), bool)
    leaving[np.searchsorted(rows, parent[is_kept_edge]), atom[is_kept_edge]] = True
    return IcebergFragments(tree.masks[rows], tree.broken[rows]), leaving


def _find_explaining_fragments(tree: FragmentTree, adduct: Adduct, mz: np.ndarray) -> np.ndarray:
    """Return, for each peak, the fragments of matching mass that have the lowest cut cost."""
    fragment_mass = mz[:, None] - compute_ion_mz(compute_slot_formulas(adduct), adduct.charge)
    tolerance = np.maximum(_RELATIVE_TOLERANCE * mz, _MIN_TOLERANCE_DA)[:, None]
    low, high = (
        np.searchsorted(tree.mass, (fragment_mass + sign * tolerance).ravel(), sorter=tree.mass_order)
        for sign in (-1, 1)
    )
    pair, sorted_index = expand_index_ranges(low, high)
    fragment = tree.mass_order[sorted_index]
    peak, slot = np.divmod(pair, len(SLOT_SHIFTS))
    possible = np.abs(SLOT_SHIFTS[slot]) <= np.minimum(tree.broken[fragment], MAX_BROKEN)
    peak, fragment = peak[possible], fragment[possible]
    lowest = np.full(len(mz), np.inf)
    np.minimum.at(lowest, peak, tree.cost[fragment])
    return fragment[tree.cost[fragment] == lowest[peak]]
