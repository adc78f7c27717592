"""Libraries that only some functions need."""

import importlib
from types import ModuleType

from sparc_jax.runtime.errors import SparcError


def import_optional(name: str) -> ModuleType:
    """Import a library that is not a dependency, or raise an error that says how to install it."""
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise SparcError(f"This needs {name}; install it with `pip install {name}`.") from error
