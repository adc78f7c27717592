import subprocess
import sys
from pathlib import Path

import jax
import pytest

from sparc_jax.cli.compiled import enable_compilation_cache
from tests.support import ROOT

PRINT_IN_A_COMMAND = """
import sys
from sparc_jax.cli import app, main
app.command(lambda: print(*["summary"] * int(sys.argv[1]), sep="\\n"), name="example")
main(["example"])
"""


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("line_count", [1, 100_000])
def test_a_failed_write_to_standard_output_ends_in_one_sentence(monkeypatch, line_count):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    with Path("/dev/full").open("w") as full_device:
        process = subprocess.run(
            [sys.executable, "-c", PRINT_IN_A_COMMAND, str(line_count)],
            cwd=ROOT,
            stdout=full_device,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert (process.returncode, process.stderr) == (
        2,
        "sparc: Cannot write standard output: No space left on device.\n",
    )


@pytest.mark.parametrize(
    ("host_count", "backend", "is_enabled"), [(1, "gpu", True), (2, "cpu", True), (2, "gpu", False)]
)
def test_the_compilation_cache_is_enabled_except_on_several_gpu_hosts(
    tmp_path, monkeypatch, host_count, backend, is_enabled
):
    previous_directory = jax.config.values["jax_compilation_cache_dir"]
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)
    monkeypatch.setattr(jax, "process_count", lambda: host_count)
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    jax.config.update("jax_compilation_cache_dir", None)
    try:
        enable_compilation_cache(tmp_path)
        assert jax.config.values["jax_compilation_cache_dir"] == (str(tmp_path / "compiled") if is_enabled else None)
    finally:
        jax.config.update("jax_compilation_cache_dir", previous_directory)
