import numpy as np
import pytest

import sparc_jax as sparc
from sparc_jax.chem.adducts import parse_adduct
from sparc_jax.chem.standardize import standardize
from sparc_jax.data.query import Query
from sparc_jax.training import loop
from sparc_jax.training.labels import enumerate_fragments, label_fragments
from sparc_jax.validation.conditions import ConditionDefaults
from tests.support import start_command, wait_for_success

TINY = {
    "hidden": 16,
    "rounds": 1,
    "layers": 1,
    "generator_epochs": 4,
    "scorer_epochs": 4,
    "batch_size": 8,
    "dropout": 0.0,
}
TINY |= {"generator_learning_rate": 0.01, "scorer_learning_rate": 0.003}


def get_validation_losses(model):
    return np.array([model.card.provenance[f"{role}_validation_loss"] for role in ("generator", "scorer")])


@pytest.fixture(scope="module")
def trained(lab, tmp_path_factory):
    return sparc.train_model(lab / "library.mgf", tmp_path_factory.mktemp("train") / "model", sparc.Training(**TINY))


def test_the_label_of_a_water_loss_is_the_oxygen():
    molecule = standardize("NCCCO")
    fragments, leaving = label_fragments(
        enumerate_fragments(molecule), parse_adduct("M+H"), np.array([58.0651]), np.ones(1)
    )
    assert fragments.masks.sum(axis=1).tolist() == [5, 4]
    assert np.argwhere(leaving).tolist() == [[0, 4]]


def test_a_deep_fragment_gets_a_chain_of_parents():
    tree = enumerate_fragments(standardize("Oc1c(O)c(N)ccc1Cl"))
    fragments, leaving = label_fragments(
        tree, parse_adduct("M+H"), np.array([92.0495]), np.ones(1)
    )  # C6H6N+: both O and Cl are gone
    assert fragments.masks.sum(axis=1).tolist() == [10, 9, 8]
    assert leaving.sum(axis=1).tolist() == [1, 1, 1]


def test_training_lowers_both_losses_and_writes_a_card(trained):
    assert (get_validation_losses(trained)[:, -1] < get_validation_losses(trained)[:, 0]).all()
    assert (trained.card.adduct_spectra, trained.card.learned_missing_energy) == ({"[M+H]+": 15}, True)
    (prediction,) = sparc.predict(["CCCCO"], model=trained)
    assert (prediction.record.energy, prediction.record.intensity.max()) == (None, 100)


def test_even_a_small_library_shows_the_networks_an_unknown_instrument(trained):
    defaults = ConditionDefaults(trained)
    record = Query.from_record(sparc.predict(["CCCCO"], model=trained)[0].record.with_acquisition(instrument=""))
    assert trained.instruments[defaults.build_training_request(record).conditions.instrument] == "Unknown"
    assert (trained.card.instrument_spectra["Unknown"], defaults.default_instrument) == (2, "QTOF")


def test_an_interrupted_run_resumes_to_the_same_weights(trained, lab, tmp_path, monkeypatch):
    save = loop.save_state

    def save_and_stop(directory, position, state):
        save(directory, position, state)
        if position == 5 and directory.name == "scorer":
            raise KeyboardInterrupt

    monkeypatch.setattr(loop, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    monkeypatch.setattr(loop, "save_state", save_and_stop)
    with pytest.raises(KeyboardInterrupt):
        sparc.train_model(lab / "library.mgf", tmp_path / "model", sparc.Training(**TINY))
    resumed = sparc.train_model(lab / "library.mgf", tmp_path / "model", sparc.Training(**TINY), resume=True)
    assert (resumed.generator.digest, resumed.scorer.digest) == (trained.generator.digest, trained.scorer.digest)


@pytest.mark.distributed
def test_two_devices_train_as_one_does(trained, lab, tmp_path):
    options = [f"--{name.replace('_', '-')}={value}" for name, value in TINY.items()]
    wait_for_success(
        start_command(
            "train", lab / "library.mgf", "-o", tmp_path / "model", *options, env={"JAX_NUM_CPU_DEVICES": "2"}
        )
    )
    np.testing.assert_allclose(
        get_validation_losses(sparc.load_model(tmp_path / "model")), get_validation_losses(trained), atol=1e-3
    )


def test_training_goes_on_from_a_model(trained, lab, tmp_path):
    model = sparc.train_model(lab / "library.mgf", tmp_path / "model", sparc.Training(**TINY), model=trained)
    assert get_validation_losses(model)[0, 0] == pytest.approx(get_validation_losses(trained)[0].min(), rel=1e-5)
    assert model.card.adduct_spectra == {"[M+H]+": 30}
