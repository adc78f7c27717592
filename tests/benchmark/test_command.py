import json
from pathlib import Path

import jax
import numpy as np
import pytest
from rdkit import Chem

from sparc_jax.benchmark import workload


def test_the_synthetic_structures_are_valid_and_distinct():
    assert len(set(map(Chem.CanonSmiles, workload.build_structures(2048)))) == 2048


def test_the_report_has_the_median_of_each_case_with_the_hardware_and_versions(command, small):
    sizes = "--lanes", 2, "--supports", 2, "--steps", 2, "--molecules", 3, "--repeats", 3
    cases = "--case", "episodic", "--case", "predict", "--precision", "float32"
    status, table, _ = command("benchmark", "--model", small, *sizes, *cases, "-o", "report.json")
    report = json.loads(Path("report.json").read_text())
    assert status == 0
    episodic, predict = report["results"]
    assert [(row["unit"], row["item_count"]) for row in (episodic, predict)] == [("steps", 4), ("molecules", 3)]
    for row, line in zip(report["results"], table.splitlines()[1:], strict=True):
        assert row["per_second"] == pytest.approx(row["item_count"] / np.median(row["run_seconds"]))
        assert line.split()[:4] == ["iceberg", "float32", row["case"], f"{row['per_second']:.4g}"]
    assert episodic["memory_bytes"] > 2**27  # the record table
    assert 0 < episodic["first_support_loss"] < 1
    assert (report["hardware"]["platform"], report["versions"]["jax"]) == (jax.default_backend(), jax.__version__)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--repeats", 0), "repeats must be at least 1, got 0"),
        (("--model", "iceberg", "--molecules", 5000), "between 1 and 2048, got 5000"),
        (("--model", "iceberg", "--backbone", "onepass"), "mutually exclusive"),
    ],
)
def test_invalid_options_are_rejected(command, arguments, message):
    status, _, error = command("benchmark", *arguments)
    assert status == 2
    assert message in error
