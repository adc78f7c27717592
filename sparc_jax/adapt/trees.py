"""The step's operations on whole pytrees of weights."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, PRNGKeyArray

from sparc_jax.runtime.arrays import Params, optimization_barrier


def interpolate_trees(start: Params, end: Params, fraction: float) -> Params:
    """Return `start + fraction * (end - start)`.

    Unlike `optax.incremental_update`, this leaves an entry bitwise unchanged where `start` equals `end`.
    """
    return jax.tree.map(lambda a, b: a + fraction * (b - a), start, end)


def mask_tree(tree: Params, mask: Params) -> Params:
    """Zero the leaves for which `mask` is false."""
    return jax.tree.map(jnp.multiply, tree, mask)


def restore_randomly(student: Params, source: Params, probability: float, key: PRNGKeyArray) -> tuple[Params, Array]:
    """Reset each entry of `student` to its `source` value with `probability`. Return the weights and the count."""
    # One draw for the whole tree compiles and runs much faster than one for each leaf.
    flat_mask, unravel = ravel_pytree(optax.tree.zeros_like(student, dtype=bool))
    flat_mask = optimization_barrier(jax.random.bernoulli(key, probability, flat_mask.shape))
    return jax.tree.map(jnp.where, unravel(flat_mask), source, student), flat_mask.sum(dtype=jnp.int32)


def select_tree(condition: Array, if_true: Any, if_false: Any) -> Any:
    """Return one of two pytrees, without branching."""
    return optax.tree.where(optimization_barrier(condition), if_true, if_false)


def compute_distance(first: Params, second: Params) -> Array:
    """Return the Euclidean distance between two pytrees, as one reduction instead of one for each leaf."""
    return jnp.linalg.norm(ravel_pytree(optax.tree.sub(first, second))[0])


def is_finite(tree: Any) -> Array:
    """Return whether no leaf contains a NaN or an infinity."""
    return jnp.isfinite(jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(tree)])).all()
