"""Leaving groups: the parts that a molecule can lose in one step, and what each costs.

A group is one side of a minimal cut of one to three bonds, or up to four atoms with a heteroatom between two bonds that
are in no ring (such as SO2 or CO), which leave from the middle.
"""

from typing import NamedTuple

import numpy as np

from sparc_jax.backbones.onepass.graph import SINGLE, Graph
from sparc_jax.chem.formulas import CARBON
from sparc_jax.runtime.hashing import hash_int64
from sparc_jax.runtime.kernels import kernel

# The columns of `Groups.sums`. Each adds up over the groups that a fragment has lost.
COST, CUTS, HALF_ORDERS, GROUPS, MIDDLES, IDENTITY, HEAVY_FORMULA = range(7)
COLUMNS = 7
MAX_MIDDLE_ATOMS = 4

# Costs are in twentieths of a carbon-carbon single bond. Rows: single, double, triple, aromatic. Columns: between
# carbons, with a heteroatom.
_BOND_COSTS = np.array([[20, 14], [40, 32], [40, 32], [28, 18]])
_HALF_ORDERS = np.array([2, 4, 6, 3])
_CHAIN_COST, _GROUP_COST, _MIDDLE_COST = 2, 3, 10


class Groups(NamedTuple):
    """Every leaving group of a molecule, cheapest first.

    Attributes:
        masks: Its atoms, as bits in 64-bit words.
        neighborhoods: Its atoms and their neighbours, likewise.
        sums: The columns above. Groups of one `IDENTITY` are alike by symmetry, as far as the network can tell.
    """

    masks: np.ndarray
    neighborhoods: np.ndarray
    sums: np.ndarray


def find_leaving_groups(graph: Graph) -> Groups:
    """Return all leaving groups of a molecule."""
    bridges, ring_bonds = np.flatnonzero(graph.cycles == 0), np.flatnonzero(graph.cycles)
    cuts = _find_ring_cuts(graph.cycles, ring_bonds)
    subtrees = np.concatenate(
        [graph.subtrees, np.zeros_like(graph.subtrees[:1])]
    )  # for the -1 that pads a cut of two bonds
    sides = np.concatenate([subtrees[bridges], subtrees[cuts[:, 0]] ^ subtrees[cuts[:, 1]] ^ subtrees[cuts[:, 2]]])
    bridge_sides = np.concatenate([subtrees[bridges], ~subtrees[bridges]])
    pairs = _find_middle_groups(bridge_sides, bridge_sides.sum(axis=1), graph.atoms[:, 0] != CARBON)
    middles = ~(bridge_sides[pairs[:, 0]] | bridge_sides[pairs[:, 1]])
    members = np.concatenate([sides, ~sides, middles])
    masks, neighborhoods, sums = _tabulate_groups(members, 2 * len(sides), graph.atoms, graph.bonds, graph.colors)
    order = np.argsort(sums[:, COST])
    return Groups(masks[order], neighborhoods[order], sums[order])


@kernel
def _find_ring_cuts(cycles: np.ndarray, ring_bonds: np.ndarray) -> np.ndarray:
    """Return the pairs of bonds on the same cycles, and triples whose cycles cancel."""
    cut_bonds = [0][:0]
    for i, first in enumerate(ring_bonds):
        for j in range(i + 1, len(ring_bonds)):
            second = ring_bonds[j]
            remaining_cycles = cycles[first] ^ cycles[second]
            for k in range(j, len(ring_bonds)):
                if remaining_cycles == (cycles[ring_bonds[k]] if k > j else 0):
                    cut_bonds.append(first)
                    cut_bonds.append(second)
                    cut_bonds.append(ring_bonds[k] if k > j else -1)
    cuts = np.full((len(cut_bonds) // 3, 3), 0)
    for index, bond in enumerate(cut_bonds):
        cuts[index // 3, index % 3] = bond
    return cuts


@kernel
def _find_middle_groups(sides: np.ndarray, sizes: np.ndarray, is_hetero: np.ndarray) -> np.ndarray:
    """Return the pairs of disjoint sides of bridges between which are few atoms, including a heteroatom."""
    pairs, pair_count = np.empty((len(sides) ** 2 // 2, 2), np.int64), 0
    for first in range(len(sides)):
        for second in range(first + 1, len(sides)):
            if 1 <= sides.shape[1] - sizes[first] - sizes[second] <= MAX_MIDDLE_ATOMS:
                overlaps = has_heteroatom = False
                for atom in range(sides.shape[1]):
                    overlaps |= sides[first, atom] & sides[second, atom]
                    has_heteroatom |= is_hetero[atom] & ~(sides[first, atom] | sides[second, atom])
                if has_heteroatom and not overlaps:
                    pairs[pair_count, 0], pairs[pair_count, 1] = first, second
                    pair_count += 1
    return pairs[:pair_count]


@kernel
def _tabulate_groups(
    members: np.ndarray, first_middle: int, atoms: np.ndarray, bonds: np.ndarray, colors: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    shape = len(members), (len(atoms) + 63) // 64
    masks, neighborhoods, sums = np.full(shape, 0), np.full(shape, 0), np.full((len(members), COLUMNS), 0)
    for group in range(len(members)):
        inside, group_sums = members[group], sums[group]
        group_sums[GROUPS], group_sums[MIDDLES] = 1, group >= first_middle
        group_sums[COST] = _GROUP_COST + _MIDDLE_COST * group_sums[MIDDLES]
        for atom in range(len(atoms)):
            if inside[atom]:
                masks[group, atom // 64] |= 1 << atom % 64
                neighborhoods[group, atom // 64] |= 1 << atom % 64
                group_sums[IDENTITY] += colors[atom]
                group_sums[HEAVY_FORMULA] += hash_int64(atoms[atom, 0])
        for bond in range(len(bonds)):
            first, second, kind = bonds[bond, 0], bonds[bond, 1], bonds[bond, 2]
            if inside[first] != inside[second]:
                leaving_atom, remaining_atom = (first, second) if inside[first] else (second, first)
                neighborhoods[group, remaining_atom // 64] |= 1 << remaining_atom % 64
                has_heteroatom = atoms[first, 0] != CARBON or atoms[second, 0] != CARBON
                group_sums[COST] += _BOND_COSTS[kind // 4, int(has_heteroatom)] + _CHAIN_COST * (
                    kind // 2 == 2 * SINGLE
                )
                group_sums[CUTS] += 1
                group_sums[HALF_ORDERS] += _HALF_ORDERS[kind // 4]
                group_sums[IDENTITY] += hash_int64(3 * colors[leaving_atom] + colors[remaining_atom] + kind)
    return masks, neighborhoods, sums
