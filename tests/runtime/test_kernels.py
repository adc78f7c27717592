import errno
import os

import numba
import pytest

from sparc_jax.runtime import kernels
from sparc_jax.runtime.cache import Cache


def add_one(value):
    return value + 1


@pytest.fixture(autouse=True)
def kernel_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(kernels._KernelDispatcher, "disk_cache", Cache(tmp_path))


def count_cache_hits():
    """Call the kernel as a new process would."""
    function = kernels.kernel(add_one)
    assert function(1) == 2
    return function.stats.cache_hits.total()


def test_a_kernel_is_compiled_once_and_numbas_settings_are_unchanged():
    settings = numba.config.CACHE_DIR, numba.config.CACHE_LOCATOR_CLASSES
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]
    assert settings == (numba.config.CACHE_DIR, numba.config.CACHE_LOCATOR_CLASSES)


@pytest.mark.parametrize(("suffix", "size"), [("nbi", 0), ("nbc", 100)])
def test_a_truncated_entry_is_replaced(tmp_path, suffix, size):
    count_cache_hits()
    (path,) = tmp_path.rglob(f"*.{suffix}")
    os.truncate(path, size)
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]


def test_a_kernel_runs_on_a_full_disk(monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "replace", raise_disk_full)
    assert [count_cache_hits(), count_cache_hits()] == [0, 0]


def test_a_kernel_runs_if_the_cache_directory_cannot_be_created(tmp_path):
    (tmp_path / "kernels").touch()
    assert [count_cache_hits(), count_cache_hits()] == [0, 0]
