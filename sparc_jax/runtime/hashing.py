"""Integer hash functions for Numba kernels."""

import numpy as np

from sparc_jax.runtime.kernels import kernel


@kernel
def hash_uint64(value: np.uint64) -> np.uint64:
    """Return the SplitMix64 hash of `value`. The sum of such hashes is a hash of a multiset."""
    value = value + np.uint64(0x9E3779B97F4A7C15)
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@kernel
def hash_int64(value: int) -> np.int64:
    """Return `hash_uint64` of a signed `value`, as a signed integer."""
    return np.int64(hash_uint64(np.uint64(value)))
