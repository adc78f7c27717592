import errno
import os
from pathlib import Path

import pytest

import sparc_jax as sparc
from sparc_jax.runtime import build
from sparc_jax.runtime.cache import Cache, compute_key
from tests.support import assert_same_spectra, start_command, wait_for_success

KEYS = [compute_key(bytes([index])) for index in range(4)]


def create_file(path, size=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(size))
    return path


@pytest.mark.parametrize("kind", ["tests", "tests-1"])
def test_the_least_recently_used_entries_are_evicted_and_other_files_stay(tmp_path, monkeypatch, kind):
    monkeypatch.setenv("SPARC_CACHE_GB", "35e-6")
    other_files = [create_file(tmp_path / name, 100_000) for name in ("samples-1/ab/notes.txt", f"md5/ab/{'c' * 30}")]
    cache = Cache(tmp_path)
    for timestamp, key in enumerate(KEYS[:3]):
        cache.store_bytes(kind, key, bytes(10_000))
        os.utime(cache.load(kind, key, Path), (timestamp, timestamp))
    cache.load_bytes(kind, KEYS[0])
    cache.store_bytes(kind, KEYS[3], bytes(10_000))
    assert [cache.load_bytes(kind, key) is not None for key in KEYS] == [True, False, True, True]
    assert all(path.exists() for path in other_files)


def test_eviction_removes_entries_of_earlier_releases_and_abandoned_temporary_files(tmp_path, monkeypatch):
    monkeypatch.setenv("SPARC_CACHE_GB", "1e-5")
    create_file(tmp_path / "stages-5" / "ab" / ("c" * 30), 100_000)
    create_file(tmp_path / "stages" / "ab" / f".0123456789ab.{'c' * 30}.sparc" / "partial")
    other_file = create_file(tmp_path / "stages" / "ab" / ".0123456789ab.notes.txt")
    Cache(tmp_path).evict_if_due()
    assert list(tmp_path.glob("*/ab/*")) == [other_file]


def test_an_entry_is_visible_only_to_the_build_that_stored_it(tmp_path, monkeypatch):
    cache = Cache(tmp_path)
    cache.store_bytes("tests", KEYS[0], b"result")
    assert cache.load_bytes("tests", KEYS[0]) == b"result"
    monkeypatch.setattr("sparc_jax.runtime.cache.get_build_id", lambda: "another build")
    assert cache.load_bytes("tests", KEYS[0]) is None


def test_the_build_id_covers_source_files_and_dependency_versions(tmp_path, monkeypatch):
    assert build.get_build_id().startswith(build.SOURCE_DIGEST)
    assert all(f" {name}==" in build.get_build_id() for name in ("jax", "rdkit"))
    monkeypatch.setattr(build, "__file__", str(tmp_path / "runtime" / "build.py"))
    digests = {build.compute_source_digest()}
    for name in ("chem/molecule.py", "chem/tautomers.txt"):
        create_file(tmp_path / name, 1)
        digests.add(build.compute_source_digest())
    assert len(digests) == 3


def test_the_default_directory_follows_xdg_cache_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert Cache().directory == tmp_path / "sparc-jax"


def test_a_non_numeric_limit_is_refused(monkeypatch):
    monkeypatch.setenv("SPARC_CACHE_GB", "lots")
    with pytest.raises(sparc.SparcError, match="SPARC_CACHE_GB"):
        Cache()


def test_a_full_disk_is_reported_once_and_changes_no_result(tmp_path, monkeypatch, caplog):
    expected = sparc.predict(["CCCCO", "CCCN"], model="iceberg")

    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", raise_disk_full)
    assert_same_spectra(sparc.predict(["CCCCO", "CCCN"], model="iceberg", cache_dir=tmp_path), expected, atol=0)
    assert caplog.text.count("No space left") == 1


def test_the_command_runs_where_no_cache_can_be_created(tmp_path):
    (tmp_path / "home").touch()
    environment = {"XDG_CACHE_HOME": str(tmp_path / "home")}
    arguments = "predict", "--smiles", "CCCCO", "--model", "iceberg", "-o", tmp_path / "out.mgf"
    output = wait_for_success(start_command(*arguments, env=environment))
    assert ("without the cache" in output, (tmp_path / "out.mgf").exists()) == (True, True)


PREDICT_WITH_THE_API = """
import sys, jax, sparc_jax as sparc, sparc_jax.workflows.predict
before = dict(jax.config.values)
sparc.predict(["CCCCO"], cache_dir=sys.argv[1])
sys.exit(any(jax.config.values[name] != value for name, value in before.items()))
"""


def test_the_api_keeps_the_jax_configuration_and_caches_kernels_in_cache_dir(tmp_path):
    wait_for_success(start_command(tmp_path, prelude=PREDICT_WITH_THE_API))
    assert list(tmp_path.glob(f"kernels/{sparc.__version__}/*/*.nbc"))
