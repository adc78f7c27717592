"""The kind of device that programs are traced for."""

import jax


def is_accelerator_backend() -> bool:
    """Return whether JAX's default backend is a GPU or TPU.

    An accelerator needs few large kernels and few host synchronisations. A CPU needs operands that fit in its cache.
    """
    return jax.default_backend() != "cpu"
