"""Functions that many tests share: the reference data, comparisons and subprocesses."""

import csv
import functools
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from sparc_jax import read
from weights_port import convert

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
REFERENCE = ROOT / "tests" / "reference"


def get_shared_path(*parts):
    """Return a path in the reference data, which is not part of the repository."""
    path = SHARED.joinpath(*parts)
    if not path.exists():
        (pytest.fail if os.environ.get("SPARC_REQUIRE_SHARED") else pytest.skip)(
            f"needs {Path('..', 'shared', *parts)}"
        )
    return path


def get_golden_directory(name):
    """Return the directory of a checkpoint pair with ms-pred's outputs. The repository holds one of them."""
    committed = REFERENCE / "iceberg" / name
    return committed if committed.exists() else get_shared_path("iceberg", name)


@functools.cache
def load_golden_model(name):
    return convert(get_golden_directory(name) / "generator.ckpt", get_golden_directory(name) / "scorer.ckpt")


@functools.cache
def load_golden_cases(name):
    """ms-pred's outputs for each case that it did not fail on, by case number."""
    cases = {}
    with np.load(get_golden_directory(name) / "golden.npz") as golden:
        for key in golden.files:
            number, _, field = key.partition("/")
            if field:
                cases.setdefault(int(number), {})[field] = golden[key]
    return {number: case for number, case in cases.items() if not str(case["error"])}


def cosine_similarity(a, b):
    return a @ b / np.linalg.norm(a) / np.linalg.norm(b)


def build_dense_bins(index, value):
    bins = np.zeros(15_000)
    np.add.at(bins, index, value)
    return bins


def read_tsv(path):
    """Return the rows of a TSV file."""
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def assert_same_spectra(first, second, atol=2e-3):
    """Equal peaks, to rounding on a base peak of 100."""
    for a, b in zip(*(read(source).records for source in (first, second)), strict=True):
        np.testing.assert_allclose(a.mz, b.mz, atol=1e-8, rtol=0)
        np.testing.assert_allclose(a.intensity, b.intensity, atol=atol, rtol=0)


def start_command(*arguments, prelude="", env=None, **options):
    """Start `sparc` in another process, after running `prelude` there."""
    code = f"{prelude}\nfrom sparc_jax.cli import main\nmain()"
    command = [sys.executable, "-c", code, *map(str, arguments)]
    env = os.environ | {"PYTHONPATH": str(ROOT)} | (env or {})  # this tree, whichever is installed
    return subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def wait_for_success(process):
    """Wait for a process to succeed, and return what it printed."""
    try:
        output, _ = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == 0, output
    return output


def simulate_library(predictions):
    """Return the records of predictions, marked as measured so that they can serve as references."""
    return [prediction.record.with_acquisition(is_predicted=False) for prediction in predictions]
