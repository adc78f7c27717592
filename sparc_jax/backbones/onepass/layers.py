"""Operations that several modules of the network share."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

SMALL_INIT = nn.initializers.normal(0.01)


def apply_dropout(module: nn.Module, x: Array, rate: float, shape: tuple[int, ...] | None = None) -> Array:
    """Apply dropout with a mask of `shape`, if `module` has a key. Hashing indices is faster than sampling."""
    if not module.has_rng("dropout") or not rate:
        return x
    shape = shape or x.shape
    noise = jnp.arange(np.prod(shape), dtype=jnp.uint32) + jax.random.bits(module.make_rng("dropout"), (), jnp.uint32)
    for factor in (0x7FEB352D, 0x846CA68B):
        noise = (noise ^ noise >> 16) * np.uint32(factor)
    return jnp.where(noise.reshape(shape) >= np.uint32(rate * 2**32), x / (1 - rate), 0)


def flatten_indices(indices: Array, row_count: int) -> Array:
    """Convert indices into each molecule's `row_count` rows to indices into one table for the whole pack."""
    offsets = row_count * jnp.arange(len(indices), dtype=jnp.int32)
    return indices + jnp.expand_dims(offsets, range(1, indices.ndim))
