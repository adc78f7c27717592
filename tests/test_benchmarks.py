import subprocess
import sys

import numpy as np
import pytest

import sparc_jax as sparc
from benchmarks import quality
from benchmarks.isomers import KnownIsomers
from benchmarks.statistics import compute_bootstrap_interval
from sparc_jax.chem.standardize import standardize
from tests.support import ROOT


def test_intervals_resample_molecules_and_not_spectra():
    values = np.repeat([0.0, 1.0], 50)
    assert compute_bootstrap_interval(values, np.repeat(["a", "b"], 50)) == (0.5, 0, 1)
    assert compute_bootstrap_interval(values, list(map(str, range(100)))) == pytest.approx((0.5, 0.4, 0.6), abs=0.011)


def test_quality_takes_a_massspecgym_table_and_an_adduct(lab, small, tmp_path):
    lines = ["identifier\tmzs\tintensities\tsmiles\tadduct\tfold", "other\t50\t1\tCCCO\t[M-H]-\ttest"]
    for name, fold in (("library", "train"), ("queries", "test")):
        for r in sparc.read(lab / f"{name}.mgf").records:
            peaks = (",".join(map(str, column)) for column in (r.mz, r.intensity))
            lines.append("\t".join([r.id, *peaks, r.structure, "[M+H]+", fold]))
    (tmp_path / "gym.tsv").write_text("\n".join(lines))
    options = {"adduct": "M+H", "model": small, "convention": "massspecgym", "exclude": "molecule"}
    quality.main(tmp_path / "gym.tsv", output=tmp_path / "out", methods=("frozen", "paper"), **options)
    text = (tmp_path / "out" / "table.md").read_text()
    assert "massspecgym" in text
    assert "| 5/5 |" in text


def test_known_isomers_come_from_the_libraries_and_never_from_casmi(tmp_path):
    for directory, isomer in (("lab", "CCOC"), ("casmi2022", "CC(C)O")):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "candidates.tsv").write_text(f"smiles\nCCCO\n{isomer}\n")
    (tmp_path / "casmi2022" / "peers.tsv").write_text("query\tchance_at_1\ncasmi_001\t0.5\n")
    assert KnownIsomers(tmp_path).find_isomers(standardize("CCCO")) == ["CCOC"]


EMULATED = """
import jax, jax.numpy as jnp
from benchmarks.speed.precision import emulate_tensorfloat32
emulate_tensorfloat32()
factors = jnp.diag(jnp.array([1 + 2**-10, 1 + 2**-12]))
total, gradient = jax.jit(jax.value_and_grad(lambda x: (x @ factors).sum()))(jnp.ones((2, 2)))
assert total == 4 + 2**-9 and gradient.tolist() == [[1 + 2**-10, 1]] * 2
"""


def test_emulated_tf32_keeps_ten_bits_in_products_and_their_gradients():
    assert subprocess.run([sys.executable, "-c", EMULATED], cwd=ROOT).returncode == 0
