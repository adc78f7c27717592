import signal
import subprocess
import sys
from pathlib import Path

import pytest

from sparc_jax import SparcError
from sparc_jax.runtime.files import write_atomically
from tests.support import ROOT

KILL_WHILE_WRITING = """
import os, signal, sys
from sparc_jax.runtime.files import write_atomically
with write_atomically(sys.argv[1]) as file, write_atomically(sys.argv[2]) as directory:
    file.write_text("partial")
    directory.with_name("weights.orbax-checkpoint-tmp").mkdir()
    os.kill(os.getpid(), signal.SIGKILL)
"""


def list_names(directory):
    return sorted(path.name for path in directory.iterdir())


def test_a_rerun_removes_the_temporary_files_of_a_killed_process(tmp_path):
    paths = [tmp_path / "out.mgf", tmp_path / "weights"]
    process = subprocess.run([sys.executable, "-c", KILL_WHILE_WRITING, *paths], cwd=ROOT, check=False)
    assert (process.returncode, [name[0] for name in list_names(tmp_path)]) == (-signal.SIGKILL, [".", "."])
    (tmp_path / ".0123456789ab.out.mgf").write_text("left by release 0.2.0")
    (tmp_path / ".0123456789ab.other.mgf").touch()
    with write_atomically(paths[0]) as file, write_atomically(paths[1]) as directory:
        file.write_text("complete")
        directory.mkdir()
    assert list_names(tmp_path) == [".0123456789ab.other.mgf", "out.mgf", "weights"]


def test_the_temporary_file_of_a_running_writer_is_kept(tmp_path):
    with write_atomically(tmp_path / "out") as first:
        first.write_text("first")
        with write_atomically(tmp_path / "out") as second:
            second.write_text("second")
    assert (list_names(tmp_path), (tmp_path / "out").read_text()) == (["out"], "first")


def test_a_failed_block_keeps_the_previous_file(tmp_path):
    (tmp_path / "out").write_text("previous")
    with pytest.raises(KeyboardInterrupt), write_atomically(tmp_path / "out") as path:
        path.write_text("partial")
        raise KeyboardInterrupt
    assert (list_names(tmp_path), (tmp_path / "out").read_text()) == (["out"], "previous")


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_failed_write_to_a_device_names_it():
    with pytest.raises(SparcError, match="Cannot write /dev/full: No space"), write_atomically("/dev/full") as path:
        path.write_text("text")
