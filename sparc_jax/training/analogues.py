"""Training of the analogue model."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from sparc_jax.data.query import Reference
from sparc_jax.library.analogue_model import AnalogueParams, apply_analogue_model, load_bundled_params
from sparc_jax.methods.predictor import Predictor
from sparc_jax.training.analogue_episodes import EPISODES_PER_ION, TrainingEpisodes, build_training_episodes
from sparc_jax.training.labs import get_lab_name

_BATCH_SIZE, _LEARNING_RATE, _WEIGHT_DECAY = 32, 5e-3, 0.05
_ENTROPY_WEIGHT = 0.4
MIN_EPISODES, _MAX_EPISODES, _REFIT_EPOCHS = 1000, 8000, 3
OTHER_LAB_WEIGHT = 3.0  # in the loss; it trades the gain for the library's lab against the loss for any other


def refit_analogue_model(
    predictor: Predictor, train: Sequence[Reference], validation: Sequence[Reference], seed: int
) -> AnalogueParams | None:
    """Train the bundled analogue model further on the predictor's validation spectra.

    With fewer than `MIN_EPISODES` episodes, return None, which stands for the bundled weights.
    """
    ions = {(get_lab_name(spectrum), *spectrum.ion) for spectrum in validation}
    episodes = None
    if len(ions) * EPISODES_PER_ION >= MIN_EPISODES:
        episodes = build_training_episodes(predictor, validation, [*train, *validation], _MAX_EPISODES, seed)
    if episodes is None or len(episodes.targets) < MIN_EPISODES:
        return None
    return fit_analogue_model(load_bundled_params(), episodes, _REFIT_EPOCHS, seed)


def score_episode(params: AnalogueParams, episode: TrainingEpisodes) -> tuple[Any, Any, Any]:
    """Return the cosine and the entropy similarity of the model's spectrum, and the cosine that the model expects."""
    evidence = episode.evidence._replace(channels=episode.evidence.channels.astype(jnp.float32))
    output, expected_cosine = apply_analogue_model(params, evidence)
    first, second = output / output.sum() + 1e-9, episode.targets / episode.target_sums + 1e-9
    overlap = (first + second) * jnp.log(first + second) - first * jnp.log(first) - second * jnp.log(second)
    return output @ episode.targets, overlap.sum() / jnp.log(4), expected_cosine


def fit_analogue_model(
    params: AnalogueParams,
    episodes: TrainingEpisodes,
    epoch_count: int,
    seed: int,
    other_lab_weight: float = OTHER_LAB_WEIGHT,
) -> AnalogueParams:
    """Train from `params`, on the cosine and entropy distances and on the squared error of the expected cosine."""
    episode_count = len(episodes.targets)
    batch_size = min(_BATCH_SIZE, episode_count)
    step_count = epoch_count * (episode_count // batch_size)
    schedule = optax.cosine_onecycle_schedule(max(step_count, 10), _LEARNING_RATE, 0.1)
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(schedule, weight_decay=_WEIGHT_DECAY))

    def compute_loss(params: AnalogueParams, batch: TrainingEpisodes) -> Any:
        cosines, entropy_similarities, expected = jax.vmap(score_episode, (None, 0))(params, batch)
        weights = jnp.where(batch.is_other_lab, other_lab_weight, 1.0)
        # The confidence is for spectra of the library's lab.
        confidence_errors = (expected - jax.lax.stop_gradient(cosines)) ** 2 * ~batch.is_other_lab
        return jnp.mean(confidence_errors / 2 - weights * (cosines + _ENTROPY_WEIGHT * entropy_similarities))

    @jax.jit
    def step(params: AnalogueParams, state: Any, batch: TrainingEpisodes) -> tuple[Any, Any]:
        updates, state = optimizer.update(jax.grad(compute_loss)(params, batch), state, params)
        return optax.apply_updates(params, updates), state

    rng, state = np.random.default_rng(seed), optimizer.init(params)
    for _ in range(epoch_count):
        order = rng.permutation(episode_count)[: episode_count // batch_size * batch_size]
        for rows in order.reshape(-1, batch_size):
            params, state = jax.block_until_ready(
                step(params, state, jax.tree.map(lambda leaf, rows=rows: leaf[rows], episodes))
            )
    return jax.tree.map(np.asarray, params)
