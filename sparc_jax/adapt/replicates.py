"""Replicates: records with identical network input and different measured spectra, which share one prediction.

They are common in libraries that repeat a measurement or state no collision energies.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from sparc_jax.runtime.arrays import gather_rows


def link_replicates(
    input_ids: Int[Array, " records"], ids: Int[Array, " n"]
) -> tuple[Int[Array, " n"], Int[Array, " n"]]:
    """Link the entries of `ids` that have equal `input_ids` into lists.

    Returns:
        `ids` with -1 for every entry but the head of each list, and for each entry the position of the next in its
        list, which is `len(ids)` for the last.

    Example:
        >>> heads, next_positions = link_replicates(jnp.array([0, 0, 2]), jnp.array([1, 2, 0]))
        >>> heads.tolist(), next_positions.tolist()
        ([1, 2, -1], [2, 3, 3])
    """
    labels, position = jnp.where(ids >= 0, gather_rows(input_ids, ids), -1), jnp.arange(len(ids))
    is_later_replicate = (labels[:, None] == labels) & (position[:, None] < position)
    heads = jnp.where(is_later_replicate.any(axis=0), -1, ids)
    return heads, jnp.where(is_later_replicate, position, len(ids)).min(axis=1)


def sum_over_replicates(
    function: Callable[[Array, Array], Any], predicted: Array, positions: Array, next_positions: Array | None
) -> Any:
    """Return the sum of `function(predicted, positions)` over `positions` and their successors in `next_positions`."""
    if next_positions is None:
        return function(predicted, positions)
    function, id_count = jax.jit(function), len(next_positions)  # traced once, for the shapes and for the loop

    def body(carry: tuple[Array, Any]) -> tuple[Array, Any]:
        positions, total = carry
        # The last position has no successor, so the clipped gather leaves an out-of-range position out of range.
        return gather_rows(next_positions, positions), jax.tree.map(jnp.add, total, function(predicted, positions))

    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, predicted, positions))
    return jax.lax.while_loop(lambda carry: (carry[0] < id_count).any(), body, (positions, zeros))[1]
