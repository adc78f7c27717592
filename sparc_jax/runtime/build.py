"""Digests of the installed code, which invalidate cached results when the package or a dependency changes."""

import functools
import hashlib
import importlib.metadata
from pathlib import Path

_RESULT_DEPENDENCIES = ("flax", "jax", "jaxlib", "numpy", "optax", "rdkit")


def compute_source_digest() -> str:
    """Return the SHA-256 digest of the package's modules and rule files as they are on disk now."""
    digest, package_directory = hashlib.sha256(), Path(__file__).parents[1]
    for path in sorted([*package_directory.rglob("*.py"), *package_directory.rglob("*.txt")]):
        digest.update(path.read_bytes())
    return digest.hexdigest()


SOURCE_DIGEST = compute_source_digest()  # at import, so that it describes the code that this process runs


@functools.cache
def get_build_id() -> str:
    """Return `SOURCE_DIGEST` followed by the versions of the dependencies that affect results."""
    versions = [
        f"{name}=={distribution.version}"
        for name in _RESULT_DEPENDENCIES
        for distribution in importlib.metadata.distributions(name=name)
    ]
    return " ".join([SOURCE_DIGEST, *versions])
