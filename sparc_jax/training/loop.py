"""The training loop of every network, in parallel over the devices of this host."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array

from sparc_jax.runtime import precision, sharding
from sparc_jax.runtime.arrays import Params
from sparc_jax.runtime.checkpoints import load_latest_state, save_state
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.interrupts import propagate_interrupts
from sparc_jax.runtime.reporter import Reporter

SECONDS_BETWEEN_CHECKPOINTS = 30.0
# (params, batch, dropout key) -> each device's (summed loss, summed weight); given a key, with the sum's gradient
LossFunction = Callable[[Params, Any, Array | None], Any]


class TrainingSpec(NamedTuple):
    """The data, the loss and the optimiser of one network.

    Attributes:
        name: The network's name in messages, and that of its checkpoint directory.
        draw_batches: Returns one epoch's batches; their number must not vary.
        validation_batches: The batches that select the best epoch.
        compute_loss: The loss of a batch.
        build_optimizer: Takes the total number of steps.
        epochs: Passes over the batches.
        seed: The seed of the batches and of dropout.
    """

    name: str
    draw_batches: Callable[[np.random.Generator], Sequence[Any]]
    validation_batches: Sequence[Any]
    compute_loss: LossFunction
    build_optimizer: Callable[[int], optax.GradientTransformation]
    epochs: int
    seed: int


class TrainingState(NamedTuple):
    """The loop's whole state. `validation_losses` has the loss before training and after each epoch."""

    params: Params
    opt_state: optax.OptState
    best_params: Params
    validation_losses: np.ndarray


def build_update_functions(optimizer: optax.GradientTransformation) -> tuple[optax.TransformInitFn, Any]:
    """Return the `init` of `optimizer` with gradient clipping, and a jitted update from a `LossFunction`'s result."""
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optimizer)

    @jax.jit
    def apply_gradients(params: Params, opt_state: optax.OptState, sums: Any) -> tuple[Params, optax.OptState]:
        (_, weights), gradients = sums
        gradient = jax.tree.map(lambda leaf: leaf.sum(axis=0) / weights.sum(), gradients)
        with jax.default_matmul_precision(precision.get_matmul_precision()):
            updates, opt_state = optimizer.update(gradient, opt_state, params)
        return optax.apply_updates(params, updates), opt_state

    return optimizer.init, apply_gradients


@propagate_interrupts()
def fit(
    params: Params, spec: TrainingSpec, checkpoint_directory: Path, reporter: Reporter
) -> tuple[Params, list[float]]:
    """Train, resuming from any checkpoint. Return the weights of the best epoch and the validation losses."""
    steps_per_epoch = len(_draw_epoch(spec, 0))
    step_count, directory = spec.epochs * steps_per_epoch, checkpoint_directory / spec.name
    initialize_optimizer, apply_gradients = build_update_functions(spec.build_optimizer(step_count))
    initial_state = TrainingState(params, initialize_optimizer(params), params, np.full(spec.epochs + 1, np.inf))
    first_step, state = load_latest_state(directory, initial_state)
    if not first_step:
        state = _run_validation(spec, state, 0, reporter)
    saved_at = time.monotonic()
    with reporter.track_progress(f"Training the {spec.name}", step_count) as advance:
        advance(first_step)
        for step in range(first_step, step_count):
            epoch, batch_index = divmod(step, steps_per_epoch)
            if step == first_step or not batch_index:
                batches = _draw_epoch(spec, epoch)
            key = jax.random.fold_in(jax.random.PRNGKey(spec.seed), step)
            sums = spec.compute_loss(state.params, batches[batch_index], key)
            params, opt_state = apply_gradients(state.params, state.opt_state, sums)
            state = state._replace(params=params, opt_state=opt_state)
            if batch_index + 1 == steps_per_epoch:
                state = _run_validation(spec, state, epoch + 1, reporter)
            if step + 1 == step_count or time.monotonic() - saved_at >= SECONDS_BETWEEN_CHECKPOINTS:
                save_state(directory, step + 1, state)
                saved_at = time.monotonic()
            advance(1)
    return sharding.fetch_to_host(state.best_params), state.validation_losses.tolist()


def _draw_epoch(spec: TrainingSpec, epoch: int) -> Sequence[Any]:
    return spec.draw_batches(np.random.default_rng([spec.seed, epoch]))


def _run_validation(spec: TrainingSpec, state: TrainingState, epoch: int, reporter: Reporter) -> TrainingState:
    sums = [spec.compute_loss(state.params, batch, None) for batch in spec.validation_batches]
    total, weight = np.sum(sharding.fetch_to_host(sums), axis=(0, 2))
    if not np.isfinite(total):
        raise SparcError(f"The {spec.name} diverged in epoch {epoch}; train it with a lower learning rate.")
    reporter.log_warning(f"{spec.name.capitalize()} after {epoch} epochs: validation loss {total / weight:.4f}.")
    losses = np.where(np.arange(spec.epochs + 1) == epoch, total / weight, state.validation_losses)
    best_params = state.params if losses.argmin() == epoch else state.best_params
    return state._replace(best_params=best_params, validation_losses=losses)
