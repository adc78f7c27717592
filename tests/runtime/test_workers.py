"""Worker processes keep the order, pass on errors, and exit when the generator is closed."""

import itertools
import os
import signal

import loky
import pytest

from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.workers import choose_worker_count, get_device_function, map_in_workers


def assert_exited(process_ids):
    for process_id in process_ids:
        with pytest.raises(ProcessLookupError):
            os.kill(process_id, 0)


@pytest.mark.parametrize(
    ("core_count", "item_count", "expected"), [(16, 1999, 0), (1, 10_000, 0), (16, 3000, 3), (2, 10_000, 2)]
)
def test_only_large_inputs_on_several_cores_get_workers(core_count, item_count, expected, monkeypatch):
    monkeypatch.setattr(loky, "cpu_count", lambda: core_count)
    assert choose_worker_count(item_count) == expected


def test_results_keep_their_order_and_the_device_function_runs_in_the_parent():
    def run_task(item):
        return get_device_function()(item), os.getpid()

    results = list(map_in_workers(run_task, range(20), 2, device_function=lambda item: (item**2, os.getpid())))
    assert [result for result, _ in results] == [(item**2, os.getpid()) for item in range(20)]
    assert_exited({process_id for _, process_id in results})


def test_prefetching_is_bounded_and_an_interrupt_kills_the_workers():
    items = itertools.count()
    results = map_in_workers(lambda item: os.getpid(), items, 2)
    process_ids = set(itertools.islice(results, 4))
    with pytest.raises(KeyboardInterrupt):
        results.throw(KeyboardInterrupt)
    assert next(items) == 8
    assert_exited(process_ids)


def test_an_exception_in_a_worker_is_raised_in_the_parent():
    with pytest.raises(ValueError, match="invalid literal"):
        list(map_in_workers(lambda text: int(text), ["1", "one"], 1))


def test_a_killed_worker_is_reported():
    with pytest.raises(SparcError, match="exited with status -9"):
        list(map_in_workers(lambda item: signal.raise_signal(signal.SIGKILL), range(3), 1))
