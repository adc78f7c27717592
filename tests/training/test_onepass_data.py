"""From measured spectra to the arrays of the loss."""

import dataclasses

import chex
import jax
import numpy as np
import pytest

from sparc_jax.chem.adducts import parse_adduct
from sparc_jax.chem.standardize import standardize
from sparc_jax.data.acquisition import Acquisition
from sparc_jax.data.energy import Energy
from sparc_jax.data.mass_accuracy import MassAccuracy
from sparc_jax.data.query import Reference
from sparc_jax.runtime import sharding
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.reporter import Reporter
from sparc_jax.training.folds import split_for_training
from sparc_jax.training.labs import get_lab_name, index_labs
from sparc_jax.training.onepass import OnePassTrainingConfig, initialize_model
from sparc_jax.training.onepass_batches import assign_buckets, build_batch_arrays, draw_batches
from sparc_jax.training.onepass_examples import build_training_examples
from sparc_jax.training.onepass_losses import TrainingParams, build_device_loss

CAFFEINE = "Cn1cnc2c1c(=O)n(C)c(=O)n2C"
FRAGMENT_MZ, PRECURSOR_MZ, NOISE_MZ = 138.0662, 195.0877, 150.6


def build_reference(peaks, energies_ev=(20.0,), smiles=CAFFEINE, name="a", **fields):
    acquisition = Acquisition("QTOF", energy=Energy(energies_ev, "eV") if energies_ev else None)
    mz, intensity = np.array(sorted(peaks.items()), float).T
    molecule, adduct = standardize(smiles), parse_adduct("[M+H]+")
    return Reference(
        name, "table.tsv", 2, molecule, adduct, acquisition, fields, mz, intensity, MassAccuracy(0.01, 0.01)
    )


@pytest.fixture(scope="module")
def model():
    return initialize_model(OnePassTrainingConfig(hidden=8, rounds=1, dropout=0.0), 0)


def build_examples(model, records, lab_indices=None):
    return build_training_examples(model, records, lab_indices or {}, "spectra", Reporter())


def test_a_spectrum_weighs_less_if_ions_explain_under_half_of_it_and_is_dropped_if_they_explain_none(model):
    peak_lists = [{FRAGMENT_MZ: 3, NOISE_MZ: 1}, {PRECURSOR_MZ: 1, NOISE_MZ: 9}, {NOISE_MZ: 1}]
    (example,) = build_examples(model, list(map(build_reference, peak_lists)))
    assert [spectrum.weight for spectrum in example.spectra] == pytest.approx([1, 0.2])
    with pytest.raises(SparcError, match="No peak of the 1 spectra"):
        build_examples(model, [build_reference({NOISE_MZ: 1})])


def test_a_repeat_is_dropped_unless_its_energy_differs(model):
    peaks = {FRAGMENT_MZ: 100, PRECURSOR_MZ: 40}
    rounded = {FRAGMENT_MZ + 0.0002: 1, PRECURSOR_MZ: 0.401}
    records = [(peaks, ()), (peaks, (20.0,)), (rounded, (20.4,)), (peaks, (30.0,)), ({FRAGMENT_MZ: 1}, (20.0,))]
    (example,) = build_examples(model, [build_reference(*record) for record in records])
    assert [spectrum.energy_steps_ev for spectrum in example.spectra] == [[20], [30], [20]]


@pytest.mark.parametrize("steps", [{"energies_ev": (10.0, 20.0, 60.0)}, {"steps_ev": "10 20 60"}])
def test_a_stepped_spectrum_is_the_mixture_of_three_columns_with_one_lab(model, steps):
    examples = build_examples(model, [build_reference({FRAGMENT_MZ: 1}, lab="x", **steps)], {"x": 1})
    (batch,) = draw_batches(assign_buckets(examples), 4, None)
    arrays = build_batch_arrays(batch, 1, 0.0)
    assert arrays.conditions[0, :3, 0].tolist() == [10, 20, 60]
    np.testing.assert_allclose(arrays.mixture_weights[0, 0], [1 / 3] * 3 + [0] * 4)
    assert (arrays.weights[0].tolist(), arrays.lab_indices.any()) == ([1] + [0] * 6, False)
    labs = {tuple(build_batch_arrays(batch._replace(seed=seed), 1, 0.5).lab_indices[0, :3]) for seed in range(20)}
    assert labs == {(0, 0, 0), (1, 1, 1)}


def test_unparsable_steps_are_an_error(model):
    with pytest.raises(SparcError, match=r"table.tsv, line 2: steps_ev"):
        build_examples(model, [build_reference({FRAGMENT_MZ: 1}, steps_ev="low high")])


def test_only_labs_with_enough_spectra_get_a_vector():
    record = build_reference({FRAGMENT_MZ: 1})
    massbank, named = record.replace(id="MSBNK-Athens_Univ-AU1"), record.replace(fields={"source": "gnps"})
    assert list(map(get_lab_name, (record, massbank, named))) == ["", "Athens_Univ", "gnps"]
    assert index_labs([record] * 60 + [massbank] * 50 + [named] * 49) == {"Athens_Univ": 1}
    assert index_labs([named] * 60) == {}


def test_microbatches_give_the_gradient_of_the_whole_batch_and_only_a_used_lab_has_one(model):
    records = [
        build_reference({FRAGMENT_MZ: 1, PRECURSOR_MZ: 1}, lab="x"),
        build_reference({110.06: 1}, smiles="CC(=O)Nc1ccc(O)cc1", lab="x"),
    ]
    (batch,) = draw_batches(assign_buckets(build_examples(model, records, {"x": 2})), 2, np.random.default_rng(0))
    mesh = sharding.create_lane_mesh(local=True)
    arrays = sharding.split_over_devices(build_batch_arrays(batch, 2, 0.0), mesh)
    shared = TrainingParams(model.weights, np.zeros((2, 16), np.float32)), jax.random.PRNGKey(0)
    whole, accumulated = (
        sharding.shard_lanes(build_device_loss(model.architecture, size), mesh)(shared, arrays) for size in (2, 1)
    )
    chex.assert_trees_all_close(accumulated, whole, atol=1e-5)
    assert np.any(whole[1].lab_vectors[0], axis=1).tolist() == [False, True]


@pytest.mark.parametrize("fold", ["val", "valid", "Validation", "dev"])
def test_common_names_of_the_validation_fold_validate_and_other_folds_are_reported(fold, caplog):
    record = build_reference({FRAGMENT_MZ: 1})
    records = [dataclasses.replace(record, fields={"fold": name}) for name in ("train", fold, "holdout", "")]
    assert split_for_training(records, 0, Reporter()) == ([records[0], records[3]], [records[1]])
    assert "fold 'holdout', used neither to train nor to validate: 1" in caplog.text
