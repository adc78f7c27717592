import jax
import numpy as np
import optax
import pytest

import sparc_jax as sparc
from sparc_jax.chem.standardize import standardize
from sparc_jax.runtime.reporter import Reporter
from sparc_jax.training import iceberg, loop
from sparc_jax.training.trainers import select_trainer
from sparc_jax.workflows.demo import QUERIES
from tests.support import start_command, wait_for_success

TINY_OPTIONS = {"hidden": 16, "rounds": 1, "epochs": 6, "batch_size": 8, "dropout": 0.0, "learning_rate": 0.02}


@pytest.fixture(scope="module")
def spectrum_files(lab):
    return [lab / "library.mgf", lab / "queries.mgf"]


@pytest.fixture(scope="module")
def trained_model(spectrum_files, tmp_path_factory):
    directory = tmp_path_factory.mktemp("train") / "model"
    sparc.train_model(spectrum_files, directory, sparc.Training(**TINY_OPTIONS))
    return sparc.load_model(directory)


def test_training_on_several_files_lowers_the_loss_and_writes_a_card(trained_model):
    first, *_, last = trained_model.card.provenance["validation_loss"]
    assert (trained_model.backbone_name, last < first) == ("onepass", True)
    assert 16 < trained_model.card.adduct_spectra["[M+H]+"] < 21
    assert (trained_model.has_seen(standardize(QUERIES["diazepam"])), trained_model.has_seen(standardize("CCO"))) == (
        True,
        False,
    )


def test_an_adduct_counts_as_trained_if_its_carrier_is(trained_model):
    predictions = sparc.predict(["OCCCCO"], adduct=["M+NH4", "M-H", "M+K"], model=trained_model)
    assert [prediction.record.adduct.name for prediction in predictions] == ["[M+NH4]+"]
    assert ["untrained" in row.reason for row in predictions.rejected] == [True, True]


def test_an_interrupted_run_resumes_to_the_same_weights(trained_model, spectrum_files, tmp_path, monkeypatch):
    save = loop.save_state

    def save_and_stop(directory, position, state):
        save(directory, position, state)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
        patch.setattr(loop, "save_state", save_and_stop)
        sparc.train_model(spectrum_files, tmp_path / "model", sparc.Training(**TINY_OPTIONS))
    assert (
        sparc.train_model(spectrum_files, tmp_path / "model", sparc.Training(**TINY_OPTIONS), resume=True).digests
        == trained_model.digests
    )


@pytest.mark.distributed
def test_two_devices_train_as_one_does(trained_model, spectrum_files, tmp_path):
    options = [f"--{name.replace('_', '-')}={value}" for name, value in TINY_OPTIONS.items()]
    wait_for_success(
        start_command("train", *spectrum_files, "-o", tmp_path / "model", *options, env={"JAX_NUM_CPU_DEVICES": "2"})
    )
    two_devices, one_device = (
        model.card.provenance["validation_loss"] for model in (sparc.load_model(tmp_path / "model"), trained_model)
    )
    np.testing.assert_allclose(two_devices, one_device, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--backbone", "onepass", "--layers", 1), "has no training option layers"),
        (("--model", "iceberg", "--epochs", 1), "has no training option epochs"),
        (("--model", "iceberg", "--backbone", "onepass"), "has the backbone iceberg"),
    ],
)
def test_options_of_the_other_backbone_are_refused(command, spectrum_files, options, message):
    status, _, err = command("train", *spectrum_files, "-o", "model", *options)
    assert (status, message in err) == (2, True)


def test_an_option_that_selects_iceberg_is_reported(caplog):
    trainer, config = select_trainer(None, None, sparc.Training(layers=2), Reporter())
    assert (trainer, config.layers) == (iceberg, 2)
    assert (
        "Training the backbone iceberg, because the default backbone onepass has no training option layers"
        in caplog.text
    )
    caplog.clear()
    select_trainer("iceberg", None, sparc.Training(layers=2), Reporter())
    assert not caplog.text


def test_weights_stay_float32_under_x64(spectrum_files, tmp_path):
    with jax.enable_x64():
        model = sparc.train_model(spectrum_files, tmp_path / "model", sparc.Training(**TINY_OPTIONS | {"epochs": 1}))
    assert {leaf.dtype for leaf in jax.tree.leaves(model.params)} == {np.dtype(np.float32)}


def test_an_interrupt_in_a_finalizer_stops_training(tmp_path):
    class InterruptingFinalizer:
        def __del__(self):
            raise KeyboardInterrupt

    batch_indices = []

    def compute_loss(params, batch_index, key):
        sums = np.ones(1, np.float32), np.ones(1, np.float32)
        if key is None:
            return sums
        batch_indices.append(batch_index)
        InterruptingFinalizer()
        return sums, params[None]

    spec = loop.TrainingSpec("network", lambda _: range(5), [0], compute_loss, lambda _: optax.sgd(0.1), 1, 0)
    with pytest.raises(KeyboardInterrupt):
        loop.fit(np.ones(2, np.float32), spec, tmp_path, Reporter())
    assert batch_indices == [0]
