"""The paper's steps against the same steps computed in PyTorch."""

import json

import jax
import numpy as np
import pytest

import sparc_jax as sparc
from sparc_jax.chem import standardize as standardization
from sparc_jax.data.binning import compute_bin_indices
from sparc_jax.runtime import sharding
from tests.support import REFERENCE, build_dense_bins, get_shared_path, load_golden_model

# One weak ion of the fourth query lies 2e-6 below a bin edge, and ms-pred's float32 mass lies above it.
# We bin exact masses on purpose, so these two bins, and that query's entropy, cannot be compared.
AT_A_BIN_EDGE = {3: [790, 791]}


@pytest.fixture(autouse=True)
def stored_kekule_forms(monkeypatch):
    """Give every molecule the bond orders that the expected values were computed with."""
    bond_orders = json.loads((REFERENCE / "adaptation" / "bond_orders.json").read_text())
    standardize = standardization.standardize

    def standardize_with_stored_orders(structure, tautomers):
        molecule = standardize(structure, tautomers)
        molecule.bonds[:, 2] = list(map(int, bond_orders[molecule.standard_smiles]))
        return molecule

    monkeypatch.setattr(standardization, "standardize", standardize_with_stored_orders)


def test_the_paper_preset_reproduces_eager_pytorch_on_simulated_spectra():
    assert_reproduces(REFERENCE / "adaptation", sparc.load_model("iceberg"), {})


def test_the_paper_preset_reproduces_ms_pred_on_measured_spectra():
    assert_reproduces(get_shared_path("adaptation"), load_golden_model("trained-compact"), AT_A_BIN_EDGE)


def assert_reproduces(directory, model, at_a_bin_edge):
    reference = json.loads((directory / "expected.json").read_text())
    steps, settings = reference["steps"], {name: reference[name] for name in ("k", "restore_probability")}
    options = {"library": directory / "library.mgf", "model": model, "preset": "paper", "set": settings}
    predictions = sparc.predict(directory / "queries.mgf", all_peaks=True, **options)
    adapter, episodes = sparc.episodes(directory / "queries.mgf", **options)
    state = adapter.init(jax.random.key(0))
    for index, (expected, entry, prediction) in enumerate(zip(steps, predictions.log, predictions, strict=True)):
        assert entry["query"] == expected["query"]
        assert dict(zip(entry["support"], entry["similarity"], strict=True)) == pytest.approx(
            dict(zip(expected["support"], expected["similarity"], strict=True)), abs=1e-5
        )
        assert entry["similarity"] == pytest.approx(expected["similarity"], abs=1e-5)
        entropies = () if index in at_a_bin_edge else ("entropy_before", "entropy_after")
        for name in ("support_loss", "consistency_loss", "smallest_bin_weight", *entropies):
            assert entry[name] == pytest.approx(expected[name], rel=1e-3), name
        state, info = adapter.step(state, sharding.index_tree(episodes, index))
        frozen, adapted = (
            build_dense_bins(expected[kind]["bin"], expected[kind]["value"]) for kind in ("frozen", "adapted")
        )
        difference = np.abs(adapter.predict(adapter.source, episodes.query[index]).bins - frozen)
        assert np.flatnonzero(~(difference <= 1e-4)).tolist() == at_a_bin_edge.get(index, [])
        comparable = ~np.isin(np.arange(len(adapted)), at_a_bin_edge.get(index, []))
        np.testing.assert_allclose(info.prediction.bins[comparable], adapted[comparable], atol=1e-3, equal_nan=False)
        written = np.sqrt(
            build_dense_bins(compute_bin_indices(prediction.record.mz), prediction.record.intensity) / 100
        )
        np.testing.assert_allclose(
            written / written.max(), info.prediction.bins / info.prediction.bins.max(), atol=1e-4
        )
