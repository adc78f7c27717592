"""Compilation of loops with Numba, whose machine code is cached in the run's cache directory."""

import contextlib
import pickle
import threading
from collections.abc import Callable
from typing import Any

import numba
from numba.core.registry import CPUDispatcher

import sparc_jax
from sparc_jax.runtime.cache import Cache
from sparc_jax.runtime.files import remove_path

_config_lock = threading.Lock()


def kernel(function: Callable[..., Any]) -> Any:
    """Decorate `function` like `numba.njit(nogil=True, cache=True)`, but choose the cache directory on first use."""
    return _KernelDispatcher(function, targetoptions={"nopython": True, "nogil": True})


def set_kernel_cache(cache: Cache) -> None:
    """Use the directory of `cache` for the kernels that are compiled from now on."""
    _KernelDispatcher.disk_cache = cache


class _KernelDispatcher(CPUDispatcher):
    """A Numba function that still compiles if its cache is read-only, full or truncated."""

    disk_cache: Cache | None = None

    def compile(self, sig: Any) -> Any:
        cache = self.disk_cache or Cache()
        # Numba's key omits the functions and constants that a kernel imports, so releases must not share entries.
        directory = cache.directory / "kernels" / sparc_jax.__version__
        with contextlib.suppress(OSError, RuntimeError):  # the directory is not writable
            cache.create_code_directory("kernels")
            _enable_caching(self, str(directory))
        with contextlib.suppress(OSError):  # saving failed after compiling, so the last call returns at once
            try:
                super().compile(sig)
            except (EOFError, pickle.UnpicklingError):
                remove_path(directory)
                super().compile(sig)
        return super().compile(sig)


def _enable_caching(dispatcher: CPUDispatcher, directory: str) -> None:
    """Cache `dispatcher` in `directory` only, and leave Numba's settings as they were for other packages."""
    config: Any = numba.config
    with _config_lock:
        previous_settings = config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES
        config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES = directory, "UserProvidedCacheLocator"
        try:
            dispatcher.enable_caching()
        finally:
            config.CACHE_DIR, config.CACHE_LOCATOR_CLASSES = previous_settings
