"""Notebooks often turn on JAX's 64-bit mode. The networks stay in float32, and give the same spectra."""

import jax
import pytest

import sparc_jax as sparc
from tests.support import assert_same_spectra


@pytest.mark.parametrize("adapting", [False, True], ids=["frozen", "adapting"])
@pytest.mark.parametrize("backbone", ["iceberg", "onepass"])
def test_64_bit_mode_changes_no_spectrum(lab, small, tmp_path, backbone, adapting):
    options = {"model": small if backbone == "iceberg" else backbone}
    if adapting:
        library = sparc.read(lab / "library.mgf").records[-2:]
        options |= {"library": library, "preset": "paper", "set": {"k": 2, "restore_probability": 0}}
    queries = ["CC(=O)Nc1ccc(O)cc1"]
    with jax.enable_x64(True):
        wide = sparc.predict(queries, cache_dir=tmp_path, **options)
    assert_same_spectra(wide, sparc.predict(queries, **options), atol=0.05 if adapting else 2e-3)
