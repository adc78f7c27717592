"""The search for a molecule's most probable fragments, in each version of Iceberg.

A search is a coroutine: it yields fragments, receives the leaving probabilities of their atoms, and returns the final
fragments. This lets many searches share the generator's batches.
"""

import bisect
from collections.abc import Callable, Generator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparc_jax.backbones.iceberg.architecture import MAX_BROKEN, MAX_FRAGMENTS, SEARCH_DEPTH
from sparc_jax.backbones.iceberg.cuts import cut_fragments, hash_fragments
from sparc_jax.chem.formulas import CARBON
from sparc_jax.chem.molecule import Molecule
from sparc_jax.data.binning import find_largest


class IcebergFragments(NamedTuple):
    """Fragments of one molecule, in descending order of probability. The first is the whole molecule.

    Attributes:
        masks: A boolean `[fragments, atoms]` array.
        broken: For each fragment, the summed order of the bonds broken on its path from the molecule.
    """

    masks: np.ndarray
    broken: np.ndarray


SearchCoroutine = Generator[IcebergFragments, np.ndarray, IcebergFragments]
EXPANSION_BATCH_SIZE = 12  # fragments expanded in one generator call


class _Beam(NamedTuple):
    masks: np.ndarray
    broken: np.ndarray
    probability: np.ndarray
    keys: np.ndarray
    is_new: np.ndarray


def search_21(molecule: Molecule) -> SearchCoroutine:
    """Run Iceberg 2.1's beam search: each level applies the cuts among the top 200, and keeps the top 100 fragments."""
    root_mask = np.ones((1, len(molecule.atoms)), bool)
    keys = hash_fragments(molecule.adjacency, molecule.atoms, root_mask, False)
    beam = _Beam(root_mask, np.zeros(1, np.int64), np.ones(1, np.float32), keys, np.ones(1, bool))
    for _ in range(SEARCH_DEPTH):
        (pending,) = np.nonzero(beam.is_new)
        cut_probabilities = np.zeros(beam.masks.shape, np.float32)
        result, batch_size = beam._replace(is_new=np.zeros_like(beam.is_new)), EXPANSION_BATCH_SIZE
        # A child is never more probable than its parent. So expand in descending order of probability, and prune the
        # fragments below the threshold, whose children cannot enter the beam.
        while len(selected := pending[:batch_size]):
            leaving = yield IcebergFragments(beam.masks[selected], beam.broken[selected])
            cut_probabilities[selected] = beam.probability[selected, None] * leaving
            result, threshold = _apply_best_cuts(molecule, beam, cut_probabilities)
            pending = pending[len(selected) :]
            batch_size = min(EXPANSION_BATCH_SIZE, int((beam.probability[pending] >= threshold).sum()))
        beam = result
    return IcebergFragments(beam.masks, beam.broken)


def _apply_best_cuts(molecule: Molecule, beam: _Beam, cut_probabilities: np.ndarray) -> tuple[_Beam, float]:
    """Return the next beam, and the probability threshold below which no further cut can change it."""
    parents, atoms = np.nonzero(cut_probabilities > 0)
    probabilities = np.concatenate([beam.probability, cut_probabilities[parents, atoms]])
    ranked = find_largest(probabilities, 2 * MAX_FRAGMENTS)
    selected = ranked[ranked >= len(beam.masks)] - len(beam.masks)
    parents, atoms = parents[selected], atoms[selected]
    masks, cut_indices, broken = cut_fragments(molecule.adjacency, beam.masks, parents, atoms)
    keys = hash_fragments(molecule.adjacency, molecule.atoms, masks, False)
    pieces = _Beam(
        masks,
        beam.broken[parents[cut_indices]] + broken,
        cut_probabilities[parents, atoms][cut_indices],
        keys,
        keys > 0,
    )
    merged = _Beam(*map(np.concatenate, zip(beam._replace(is_new=np.zeros_like(beam.is_new)), pieces, strict=True)))
    unique_indices = np.sort(np.unique(merged.keys, return_index=True)[1])
    unique_indices = unique_indices[merged.keys[unique_indices] > 0]  # a single atom has no bonds, so its key is 0
    kept = unique_indices[find_largest(merged.probability[unique_indices], MAX_FRAGMENTS)]
    threshold = max(
        probabilities[ranked[-1]] if len(ranked) == 2 * MAX_FRAGMENTS else 0.0,
        merged.probability[kept[-1]] if len(kept) == MAX_FRAGMENTS else 0.0,
    )
    return _Beam(*(column[kept] for column in merged)), threshold


@dataclass
class _FragmentNode:
    mask: np.ndarray
    broken: int
    probability: float


def search_20(molecule: Molecule) -> SearchCoroutine:
    """Run Iceberg 2.0's search: apply cuts in descending order while they exceed the 100th fragment, and evict none."""
    root_mask = np.ones((1, len(molecule.atoms)), bool)
    frontier = [_FragmentNode(root_mask[0], 0, 1.0)]
    nodes = {hash_fragments(molecule.adjacency, molecule.atoms, root_mask, True)[0]: frontier[0]}
    sorted_probabilities = [1.0]
    for _ in range(SEARCH_DEPTH):
        parents, frontier = [fragment for fragment in frontier if fragment.mask.sum() > 1], []
        if not parents:
            break
        leaving = yield _stack_fragments(parents)
        cut_probabilities = np.array([[parent.probability] for parent in parents], np.float32) * leaving
        for flat_index in find_largest(cut_probabilities.ravel(), cut_probabilities.size).tolist():
            row, atom = divmod(flat_index, cut_probabilities.shape[1])
            cut_probability = float(cut_probabilities[row, atom])
            if cut_probability <= (
                sorted_probabilities[-MAX_FRAGMENTS] if len(sorted_probabilities) >= MAX_FRAGMENTS else 0.0
            ):
                break
            for key, mask, order in _cut_fragment_20(molecule, parents[row].mask, atom):
                if key not in nodes:
                    nodes[key] = _FragmentNode(mask, parents[row].broken + order, cut_probability)
                    frontier.append(nodes[key])
                elif nodes[key].probability < cut_probability:
                    sorted_probabilities.remove(nodes[key].probability)
                    nodes[key].probability = cut_probability
                else:
                    continue
                bisect.insort(sorted_probabilities, cut_probability)
    masks, broken = _stack_fragments(list(nodes.values()))
    (cheapest,) = np.nonzero(_is_cheapest_of_formula(molecule, masks))
    kept = cheapest[find_largest(np.array([f.probability for f in nodes.values()])[cheapest], MAX_FRAGMENTS)]
    return IcebergFragments(masks[kept], broken[kept])


def _stack_fragments(nodes: list[_FragmentNode]) -> IcebergFragments:
    return IcebergFragments(np.array([f.mask for f in nodes]), np.array([f.broken for f in nodes]))


def _cut_fragment_20(molecule: Molecule, mask: np.ndarray, atom: int) -> list[tuple[int, np.ndarray, int]]:
    """Return each component's hash, mask and broken bond order. Of two ring bonds, the first in set order counts."""
    masks, _, _ = cut_fragments(molecule.adjacency, mask[None], np.zeros(1, np.int64), np.array([atom]))
    keys = hash_fragments(molecule.adjacency, molecule.atoms, masks, True)
    orders = {other: order for other, order in molecule.adjacency[atom].tolist() if order and mask[other]}
    pieces: dict[int, int] = {}
    for neighbor in set(iter(orders)):  # set(dict) presizes its table, which changes the iteration order
        pieces.setdefault(int(masks[:, neighbor].argmax()), orders[neighbor])
    return [(keys[i], masks[i], order) for i, order in pieces.items() if len(orders) == 1 or masks[i].sum() > 1]


def compute_cut_costs(molecule: Molecule, masks: np.ndarray) -> np.ndarray:
    """Return the summed order of the bonds across each fragment's boundary. Carbon-carbon bonds count twice."""
    first, second, order = molecule.bonds.T
    carbon = molecule.atoms[:, 0] == CARBON
    return (masks[:, first] != masks[:, second]) @ (order * (1 + (carbon[first] & carbon[second])))


def _is_cheapest_of_formula(molecule: Molecule, masks: np.ndarray) -> np.ndarray:
    costs = compute_cut_costs(molecule, masks)
    _, formula = np.unique(molecule.compute_fragment_formulas(masks), axis=0, return_inverse=True)
    lowest = np.full(len(masks), costs.max())
    np.minimum.at(lowest, formula, costs)
    return costs == lowest[formula]


class SearchVersion(NamedTuple):
    """A search, and the maximum hydrogen gain of a fragment as a function of (broken bonds, hydrogens lost)."""

    search: Callable[[Molecule], SearchCoroutine]
    max_hydrogen_gain: Callable[[np.ndarray, np.ndarray], np.ndarray]


VERSIONS = {
    "2.1": SearchVersion(search_21, lambda broken, _lost: np.minimum(broken, MAX_BROKEN)),
    "2.0": SearchVersion(search_20, lambda broken, lost: np.minimum(np.minimum(broken, lost), MAX_BROKEN)),
}
