"""Fragments: a molecule less up to five leaving groups that neither overlap nor touch."""

import math
from typing import NamedTuple

import numpy as np

from sparc_jax.backbones.onepass.graph import Graph
from sparc_jax.backbones.onepass.groups import (
    COLUMNS,
    COST,
    GROUPS,
    HEAVY_FORMULA,
    IDENTITY,
    MIDDLES,
    find_leaving_groups,
)
from sparc_jax.runtime.kernels import kernel

MAX_GROUPS = 5
CANDIDATES_PER_FRAGMENT = 6
_CAPACITY_FACTOR = 4  # times `candidate_count`; a cost level that exceeds the capacity is omitted entirely
_INFINITE_COST = 1 << 30
_FORMULA_SHIFT, _IDENTITY_MASK = 43, 0xFFFFFFFF  # a sort key holds the heavy formula, the cost and the identity
_REPEAT_COST = 24  # for each doubling of the number of cheaper fragments with the same heavy atoms


class Fragments(NamedTuple):
    """Fragments in ascending order of adjusted cost. The first is the whole molecule.

    Attributes:
        masks: The atoms of each.
        sums: The columns of `Groups.sums`, over the groups that it has lost.
        copies: How many fragments it represents by symmetry.
    """

    masks: np.ndarray
    sums: np.ndarray
    copies: np.ndarray


def enumerate_fragments(graph: Graph, count: int, candidate_count: int | None = None) -> Fragments:
    """Return up to `count` of the `candidate_count` cheapest fragments, preferring distinct formulas."""
    lost, sums = _combine_groups(*find_leaving_groups(graph), candidate_count or CANDIDATES_PER_FRAGMENT * count)
    # One sort merges symmetric copies, and lines up each formula's fragments by cost. Hashes break ties, so the
    # choice does not depend on the order of the atoms.
    keys = (
        (sums[:, HEAVY_FORMULA] & 0xFFFFF) << _FORMULA_SHIFT | sums[:, COST] << 32 | sums[:, IDENTITY] & _IDENTITY_MASK
    )
    distinct, copies, adjusted_keys = _merge_copies(keys, np.argsort(keys))
    kept = np.argsort(adjusted_keys)[:count]
    selected = distinct[kept]
    bits = np.unpackbits(lost.take(selected, axis=0).view(np.uint8), axis=1, count=len(graph.atoms), bitorder="little")
    return Fragments(bits == 0, sums.take(selected, axis=0), copies[kept])


@kernel
def _merge_copies(keys: np.ndarray, order: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return, for each distinct key, its first index in `order`, its count, and its adjusted cost and identity."""
    distinct, copies, adjusted_keys = np.full(len(keys), 0), np.full(len(keys), 0), np.full(len(keys), 0)
    count, formula_rank, previous_key = 0, 0, -1
    for index in order:
        key = keys[index]
        if key != previous_key:
            formula_rank = formula_rank + 1 if key >> _FORMULA_SHIFT == previous_key >> _FORMULA_SHIFT else 0
            penalty = int(_REPEAT_COST * math.log2(1 + formula_rank))
            distinct[count], adjusted_keys[count] = index, key % (1 << _FORMULA_SHIFT) + (penalty << 32)
            count, previous_key = count + 1, key
        copies[count - 1] += 1
    return distinct[:count], copies[:count], adjusted_keys[:count]


@kernel
def _combine_groups(
    masks: np.ndarray, neighborhoods: np.ndarray, sums: np.ndarray, candidate_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lost atoms and the sums of all combinations up to the lowest cost that gives `candidate_count`."""
    capacity, word_count = max(_CAPACITY_FACTOR * candidate_count, len(sums) + 1), masks.shape[1]
    lost, totals = np.empty((capacity, word_count), np.int64), np.empty((capacity, COLUMNS), np.int64)
    lost[0], totals[0] = 0, 0
    next_groups = np.full(capacity, 0)  # the next group to try; a combination takes its groups in order
    next_costs = np.full(capacity, sums[0, COST] if len(sums) else _INFINITE_COST)  # what it would cost with that group
    count, cost_limit = 1, next_costs[0]
    while count < candidate_count and cost_limit < _INFINITE_COST:
        complete_count, next_cost_limit = count, _INFINITE_COST
        for parent in range(capacity):
            if parent == count:
                break
            if next_costs[parent] == cost_limit:
                group, budget = next_groups[parent], cost_limit - totals[parent, COST]
                while group < len(sums) and sums[group, COST] <= budget:
                    overlap = totals[parent, MIDDLES] & sums[group, MIDDLES]
                    for word in range(word_count):
                        overlap |= lost[parent, word] & neighborhoods[group, word]
                    if not overlap:
                        if count == capacity:
                            return lost[:complete_count], totals[:complete_count]
                        for word in range(word_count):
                            lost[count, word] = lost[parent, word] | masks[group, word]
                        for column in range(COLUMNS):
                            totals[count, column] = totals[parent, column] + sums[group, column]
                        is_extendable = totals[count, GROUPS] < MAX_GROUPS and group + 1 < len(sums)
                        next_groups[count], next_costs[count] = (
                            group + 1,
                            cost_limit + sums[group + 1, COST] if is_extendable else _INFINITE_COST,
                        )
                        count += 1
                    group += 1
                next_groups[parent] = group
                next_costs[parent] = totals[parent, COST] + sums[group, COST] if group < len(sums) else _INFINITE_COST
            next_cost_limit = min(next_cost_limit, next_costs[parent])
        cost_limit = next_cost_limit
    return lost[:count], totals[:count]
