import dataclasses
import gc
import os
from pathlib import Path

import jax
import pytest
from hypothesis import settings

from tests import shapes  # noqa: F401 (it hooks the imports below)

# isort: split
from sparc_jax import load_model
from sparc_jax.backbones.iceberg.architecture import IcebergArchitecture
from sparc_jax.backbones.iceberg.initialization import initialize_params
from sparc_jax.backbones.iceberg.network import IcebergNetwork
from sparc_jax.cli import main
from sparc_jax.io.write import write_library
from sparc_jax.runtime import sharding
from sparc_jax.workflows import demo

# Compiling takes most of the tests' time, and this halves it. Subprocesses read the variable.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
jax.config.update("jax_disable_most_optimizations", True)
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="module", autouse=True)
def release_compiled_programs():
    """Every compiled kernel is a memory mapping, and Linux allows a process 65,530 of them."""
    mappings = Path("/proc/self/maps")
    if mappings.exists() and mappings.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def optimized(monkeypatch):
    """For tests that fine-tune the one-pass model, which takes longer to run unoptimised than to compile."""
    monkeypatch.setenv("JAX_DISABLE_MOST_OPTIMIZATIONS", "0")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    """A directory with the bundled generator and a small random scorer, whose steps compile and run quickly."""
    model, size = load_model(), IcebergArchitecture(hidden=16, rounds=1, layers=1)
    params = sharding.fetch_to_host(initialize_params("scorer", size, model.scorer.tables, jax.random.key(0)))
    directory = tmp_path_factory.mktemp("small") / "model"
    dataclasses.replace(model, scorer=IcebergNetwork(size, params, model.scorer.tables)).save(directory)
    return directory


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    """A directory with the demo's `library.mgf` (16 spectra) and `queries.mgf` (5), simulated with Iceberg."""
    directory = tmp_path_factory.mktemp("lab")
    write_library(directory / "library.mgf", demo.simulate_spectra(demo.REFERENCES, model="iceberg"))
    write_library(directory / "queries.mgf", demo.simulate_spectra(demo.QUERIES, model="iceberg"))
    return directory


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs `sparc` in a temporary directory, and returns its status, standard output and standard error."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capsys.readouterr()
        try:
            main([str(argument) for argument in arguments])
            status = 0
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
