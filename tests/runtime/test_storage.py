import shutil
import signal
import threading

import numpy as np
import orbax.checkpoint as ocp
import pytest

from sparc_jax.backbones.loading import BUNDLED
from sparc_jax.runtime.storage import save_leaves
from tests.support import start_command, wait_for_success

# Each script prints its errors, and then waits for the output of any I/O that is still pending.
LOAD_REPEATEDLY = """
import pathlib, sys, time
from sparc_jax.runtime.storage import SparcError, load_arrays
for _ in range(10):
    try:
        load_arrays(pathlib.Path(sys.argv[1]))
    except SparcError as error:
        print(error)
sys.exit(time.sleep(0.5))
"""
SAVE_REPEATEDLY = """
import numpy as np, pathlib, resource, sys, time
from sparc_jax.runtime.storage import SparcError, save_leaves
resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
for _ in range(10):
    try:
        save_leaves(pathlib.Path(sys.argv[1]), list(np.random.default_rng(0).random((40, 20_000))))
    except SparcError as error:
        print(error)
sys.exit(time.sleep(0.5))
"""


def test_damaged_arrays_give_one_error_and_no_other_output(tmp_path):
    directory = shutil.copytree(BUNDLED / "iceberg" / "weights", tmp_path / "weights")
    largest = max((path for path in directory.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:1000])
    output = wait_for_success(start_command(directory, prelude=LOAD_REPEATEDLY))
    assert output == f"{directory} is damaged or incomplete, and cannot be read.\n" * 10


def test_a_failed_save_gives_one_error_and_leaves_no_files(tmp_path):
    lines = wait_for_success(start_command(tmp_path / "state", prelude=SAVE_REPEATEDLY)).splitlines()
    assert lines == [f"Cannot write {tmp_path / 'state'}: File too large."] * 10
    assert not list(tmp_path.iterdir())


def test_an_interrupt_during_a_save_waits_for_orbax_and_leaves_no_files(tmp_path, monkeypatch):
    save, is_interrupted, saved_paths = ocp.Checkpointer.save, threading.Event(), []

    def raise_interrupt(*_):
        is_interrupted.set()
        raise KeyboardInterrupt

    def save_twice_with_interrupt(checkpointer, directory, tree):
        save(checkpointer, directory.with_name("first"), tree)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        assert is_interrupted.wait(timeout=60)
        save(checkpointer, directory, tree)
        saved_paths.append(directory.name)

    monkeypatch.setattr(ocp.Checkpointer, "save", save_twice_with_interrupt)
    previous_handler = signal.signal(signal.SIGINT, raise_interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            save_leaves(tmp_path / "state", [np.ones(3)])
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert (saved_paths, list(tmp_path.iterdir())) == (["state"], [])
