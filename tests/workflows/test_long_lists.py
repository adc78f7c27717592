"""A long list of structures goes through in blocks, which worker processes predict."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

import sparc_jax as sparc
from sparc_jax.backbones.onepass import inference
from sparc_jax.io import loader
from sparc_jax.workflows import frozen
from tests.support import ROOT, assert_same_spectra, read_tsv

ROWS = "smiles,lot\nC1C,a\nC1CC,b\nCCOC(C)=O,c\nCCCCN,d\nCCOC(C)=O,e\n[Pt],f\nCCCCO,g\n"
UNGUARDED_SCRIPT = """
import warnings

import jax.numpy as jnp

from sparc_jax.chem import workers

print("started")
warnings.filterwarnings("error", message=".*fork.*")
jnp.ones(2).block_until_ready()
structures = ["C" * length + "O" for length in range(1, 40)] + ["C1C"]
alone = list(workers.standardize_all(structures, "2.1"))

workers.choose_worker_count, workers._CHUNK_SIZE = lambda structure_count: 2, 2
shared = list(workers.standardize_all(structures, "2.1"))
assert [molecule.inchikey for molecule in shared[:-1]] == [molecule.inchikey for molecule in alone[:-1]]
assert shared[-1] == alone[-1] and "not valid" in shared[-1]
"""


def test_blocks_give_the_spectra_rejections_and_notes_of_the_whole(command, tmp_path, monkeypatch):
    (tmp_path / "q.csv").write_text(ROWS)
    arguments = "predict", "q.csv", "--energy", "20", "--energy", "40", "-o", "out.tsv"
    said = command(*arguments)
    whole, rejected = sparc.read("out.tsv"), read_tsv("out.tsv.rejected.tsv")
    monkeypatch.setattr(loader, "_MIN_LONG_LIST_ROWS", 2)
    monkeypatch.setattr(frozen, "_BLOCK_SIZE", 2)
    assert command(*arguments) == said
    assert (read_tsv("out.tsv.rejected.tsv"), len(rejected)) == (rejected, 3)
    assert [record.fields["lot"] for record in sparc.read("out.tsv").records] == list("ccddeegg")
    assert_same_spectra("out.tsv", whole)
    with pytest.raises(sparc.SparcError, match="rejected"):
        sparc.predict_to_file(["CCCCO", "CCCCN", "C1C"], "strict.msp", strict=True)
    assert not (tmp_path / "strict.msp").exists()


def test_workers_write_the_same_bytes_rejections_and_notes(command, tmp_path, monkeypatch):
    (tmp_path / "q.csv").write_text(ROWS)
    arguments = "predict", "q.csv", "--energy", "20", "--energy", "40", "-o", "out.msp"
    monkeypatch.setattr(loader, "_MIN_LONG_LIST_ROWS", 2)
    monkeypatch.setattr(frozen, "_BLOCK_SIZE", 2)

    def run_command():
        return command(*arguments), Path("out.msp").read_bytes(), Path("out.msp.rejected.tsv").read_bytes()

    expected = run_command()
    monkeypatch.setattr(frozen, "choose_worker_count", lambda *counts: 2)
    assert run_command() == expected
    assert expected[1].count(b"Num Peaks") == 8


def test_with_an_accelerator_the_workers_send_their_batches_to_the_parent(tmp_path, monkeypatch):
    sparc.prepare(["CCOC(C)=O", "CCCCN"], tmp_path / "q.prepared", fragments=False)
    sparc.predict_to_file(tmp_path / "q.prepared", tmp_path / "expected.mgf")
    batch_sizes, compute = [], inference.DeviceNetwork.compute

    def record_batch(network, inputs):
        batch_sizes.append(len(inputs[1]))
        return compute(network, inputs)

    monkeypatch.setattr(inference.DeviceNetwork, "compute", record_batch)
    monkeypatch.setattr(frozen, "choose_worker_count", lambda *counts: 1)
    monkeypatch.setattr(frozen, "is_accelerator_backend", lambda: True)
    assert sparc.predict_to_file(tmp_path / "q.prepared", tmp_path / "actual.mgf") == 2
    assert batch_sizes == [128]
    assert_same_spectra(tmp_path / "actual.mgf", sparc.read(tmp_path / "expected.mgf"))


def test_workers_serve_a_script_without_a_main_guard_after_jax_has_started(tmp_path):
    (script := tmp_path / "script.py").write_text(UNGUARDED_SCRIPT)
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout, done.stderr) == (0, "started\n", "")
