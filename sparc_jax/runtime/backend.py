"""Initialisation of JAX's backend, with an error that names the cause."""

import jax

from sparc_jax.runtime.errors import SparcError


def initialize_backend() -> None:
    """Initialise JAX's backend unless that has been done, and raise `SparcError` if it is unavailable."""
    try:
        jax.devices()
    except (RuntimeError, AssertionError) as error:  # JAX fails an assertion for `cuda` without a visible GPU
        platforms = jax.config.values["jax_platforms"]
        subject = f"the platform in JAX_PLATFORMS={platforms}" if platforms else "its default platform"
        cause = " ".join(str(error).split()) or "no device is visible"
        raise SparcError(f"JAX cannot initialise {subject}: {cause.removesuffix('.')}.") from error


def get_host_index() -> int:
    """Return this process's index in a `jax.distributed` job, or 0 outside one."""
    initialize_backend()
    return jax.process_index()
