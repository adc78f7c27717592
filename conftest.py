"""Fixtures for the tests and for the examples in docstrings."""

import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory: pytest.TempPathFactory) -> None:
    """Give all tests and their subprocesses one cache, apart from the user's."""
    from sparc_jax.cli.compiled import enable_compilation_cache  # tests/shapes.py must hook the imports first

    base = tmp_path_factory.getbasetemp()
    os.environ["XDG_CACHE_HOME"] = str((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache")
    enable_compilation_cache()


@pytest.fixture(autouse=True)
def doctest_directory(request: pytest.FixtureRequest) -> None:
    """Run each docstring example in an empty directory."""
    if isinstance(request.node, pytest.DoctestItem):
        request.getfixturevalue("monkeypatch").chdir(request.getfixturevalue("tmp_path"))
