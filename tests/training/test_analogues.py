import dataclasses

import jax
import numpy as np
import pytest

import sparc_jax as sparc
from sparc_jax.library.analogue_model import initialize_analogue_params
from sparc_jax.options import Options
from sparc_jax.training import analogues
from sparc_jax.training.analogue_episodes import build_training_episodes
from sparc_jax.workflows import demo
from sparc_jax.workflows.run import load_references, start_run


@pytest.fixture(scope="module")
def simulated_lab():
    run = start_run(Options())
    return run.source, load_references(
        run, [demo.simulate_spectra(demo.REFERENCES | demo.QUERIES, model="onepass")], "spectra"
    )


def test_training_from_random_weights_learns_to_use_analogues(simulated_lab):
    predictor, references = simulated_lab
    episodes = build_training_episodes(predictor, references, references, 64, seed=0)
    initial = initialize_analogue_params(np.random.default_rng(0))
    trained = analogues.fit_analogue_model(initial, episodes, 60, seed=0)
    score = jax.jit(jax.vmap(analogues.score_episode, (None, 0)))
    assert score(trained, episodes)[0].mean() > score(initial, episodes)[0].mean() + 0.1


def test_a_model_stores_and_uses_its_analogue_model(simulated_lab, tmp_path):
    predictor, references = simulated_lab
    assert analogues.refit_analogue_model(predictor, references[:10], references[10:], seed=0) is None
    params = initialize_analogue_params(np.random.default_rng(0))
    params["confidence_output"] *= 0  # so that it expects a cosine of 0.5
    dataclasses.replace(predictor.model, analogue_params=params).save(tmp_path / "model")
    library = demo.simulate_spectra(dict(list(demo.REFERENCES.items())[:3]), model="onepass")
    (prediction,) = sparc.predict([demo.QUERIES["caffeine"]], model=tmp_path / "model", library=library)
    assert prediction.record.fields["confidence"] == "0.500"
