"""The settings of glibc's allocator. They are global to the process, so only the command changes them."""

import ctypes
import os
import platform

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8  # from malloc.h


def configure_allocator() -> None:
    """Make glibc reuse large freed blocks, unless the environment configures the allocator.

    XLA allocates a program's buffers anew at each call. By default glibc maps each such block and returns it to
    the system afterwards, so that every page faults again.
    """
    is_tuned = any(name.startswith("MALLOC_") or name == "GLIBC_TUNABLES" for name in os.environ)
    if is_tuned or platform.libc_ver()[0] != "glibc":
        return
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(_ARENA_MAX, 1)  # a thread's own arena would map any block over 64 MB
    mallopt(_MMAP_MAX, 0)
    mallopt(_TRIM_THRESHOLD, 2**31 - 1)
