"""Array operations that limit the number and the size of compiled programs."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

Params = Any  # a pytree of arrays

# Forces XLA to materialise a value, instead of recomputing it in every fusion that reads it.
optimization_barrier = jax.lax.optimization_barrier


def next_power_of_two(size: int) -> int:
    """Round `size` up to a power of two. Padding arrays to such sizes bounds the number of compiled shapes.

    Example:
        >>> [next_power_of_two(size) for size in (0, 4, 5)]
        [1, 4, 8]
    """
    return 1 << max(size - 1, 0).bit_length()


def gather_rows(table: Array, index: Array) -> Array:
    """Return `table[index]`, with out-of-range indices clipped.

    This omits the wrapping of negative indices, which is slow to trace and enlarges the program.
    """
    axes = jax.lax.GatherDimensionNumbers(tuple(range(index.ndim, index.ndim + table.ndim - 1)), (0,), (0,))
    return jax.lax.gather(table, jax.lax.expand_dims(index, [-1]), axes, (1, *table.shape[1:]), mode="clip")


@jax.custom_vjp
def gather_padded_rows(table: Array, index: Array) -> Array:
    """Return `gather_rows(table, index)`, with no gradient through indices past the end of `table`, which are padding.

    The gradient of `gather_rows` adds all padding to the last row, and a GPU serialises such colliding updates.
    """
    return gather_rows(table, index)


def scatter_add_rows(table: Array, index: Array, updates: Array) -> Array:
    """Add `updates` to the rows `index` of `table`. Indices past its end are skipped."""
    return table.at[index].add(updates, mode="drop", wrap_negative_indices=False)


def _gather_padded_rows_bwd(residuals: tuple[Array, Array], cotangent: Array) -> tuple[Array, None]:
    table, index = residuals
    return scatter_add_rows(jnp.zeros_like(table), index, cotangent), None


gather_padded_rows.defvjp(lambda table, index: (gather_rows(table, index), (table, index)), _gather_padded_rows_bwd)
