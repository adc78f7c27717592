"""JAX's persistent compilation cache. It is global to the process, so only the command enables it."""

import contextlib
import os

import jax

from sparc_jax.runtime.cache import Cache
from sparc_jax.runtime.files import PathLike


def enable_compilation_cache(cache_dir: PathLike | None = None) -> None:
    """Cache compiled programs under `cache_dir`, unless it is read-only or `jax_compilation_cache_dir` is set."""
    cache = Cache(cache_dir)
    # Only host 0 writes entries. It would skip a compilation for which XLA's GPU autotuner waits for every host.
    is_multihost_gpu = jax.distributed.is_initialized() and jax.process_count() > 1 and jax.default_backend() == "gpu"
    with contextlib.suppress(OSError):
        if jax.config.values["jax_compilation_cache_dir"] is None and not is_multihost_gpu:
            directory = cache.create_code_directory("compiled")
            if os.access(directory, os.W_OK):
                jax.config.update("jax_compilation_cache_dir", str(directory))
                jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    cache.evict_if_due()
