"""The software versions that are recorded with experimental results."""

import contextlib
import importlib.metadata
import platform

import sparc_jax

_DISTRIBUTIONS = "jax", "jaxlib", "flax", "optax", "numpy", "rdkit"


def get_versions(*extra_distributions: str) -> dict[str, str]:
    """Return the versions of Python, this package and its numerical dependencies. Absent ones are omitted."""
    versions = {"python": platform.python_version(), "sparc-jax": sparc_jax.__version__}
    for name in (*_DISTRIBUTIONS, *extra_distributions):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions[name] = importlib.metadata.version(name)
    return versions
