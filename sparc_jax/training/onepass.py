"""Training of the one-pass model."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from sparc_jax.backbones.card import Card
from sparc_jax.backbones.onepass import network
from sparc_jax.backbones.onepass.architecture import Architecture
from sparc_jax.backbones.onepass.carriers import ADDUCTS
from sparc_jax.backbones.onepass.examples import pack_examples
from sparc_jax.backbones.onepass.graph import COLOR_ROUNDS
from sparc_jax.backbones.onepass.model import OnePass, compute_molecule_checksum
from sparc_jax.data.query import Reference
from sparc_jax.options import Options
from sparc_jax.runtime import sharding
from sparc_jax.runtime.accelerator import is_accelerator_backend
from sparc_jax.runtime.arrays import next_power_of_two
from sparc_jax.runtime.context import RunContext
from sparc_jax.runtime.errors import SparcError
from sparc_jax.training.cards import attach_training_card
from sparc_jax.training.checkpoints import open_training_checkpoints
from sparc_jax.training.labs import index_labs
from sparc_jax.training.loop import TrainingSpec, fit
from sparc_jax.training.onepass_batches import MASKING_RATE, Batch, assign_buckets, build_batch_arrays, draw_batches
from sparc_jax.training.onepass_examples import build_training_examples, hash_labels
from sparc_jax.training.onepass_losses import TrainingParams, build_device_loss
from sparc_jax.training.onepass_optimizer import build_optimizer

_RECIPE_VERSION = 2  # of the batches, the loss and the optimiser; a checkpoint of another version is refused
_MIN_HIDDEN = 8
_CPU_MICROBATCH_ATOMS = 256  # bounds the activations that a CPU holds at once, whatever the batch size


@dataclasses.dataclass(frozen=True)
class OnePassTrainingConfig:
    """The hyperparameters of training, with their defaults. `Training` sets all but the last two."""

    hidden: int = 160
    rounds: int = 4
    dropout: float = 0.1
    epochs: int = 32
    learning_rate: float = 4e-3
    batch_size: int = 48
    weight_decay: float = 0.15
    generic_lab_rate: float = 0.4


def initialize_model(config: OnePassTrainingConfig, seed: int) -> OnePass:
    """Return a model with random weights."""
    if config.rounds > COLOR_ROUNDS:
        raise SparcError(f"rounds must be at most {COLOR_ROUNDS} for the one-pass model, got {config.rounds}.")
    if config.hidden < _MIN_HIDDEN:
        raise SparcError(f"hidden must be at least {_MIN_HIDDEN} for the one-pass model, got {config.hidden}.")
    architecture = Architecture(
        hidden=config.hidden,
        rounds=config.rounds,
        dropout=config.dropout,
        fragment_width=3 * config.hidden // 5,
        ion_width=3 * config.hidden // 10,
        condition_width=3 * config.hidden // 2,
        lab_width=16,
        cascade_steps=2,
        has_ion_context=True,
        scales_budget=True,
        mixes_energies=True,
    )
    inputs = pack_examples([], architecture.sizes[0], 1), np.zeros((1, 1, 2), np.float32)
    variables = jax.jit(network.Network(architecture).init)(jax.random.key(seed), *inputs)
    return OnePass(
        architecture=architecture,
        weights=sharding.fetch_to_host(variables["params"]),
        seen=np.zeros(0, np.uint32),
        adducts=ADDUCTS,
        instruments=network.INSTRUMENTS,
        card=Card(),
    )


def train(
    model: OnePass,
    train_records: list[Reference],
    validation: list[Reference],
    config: OnePassTrainingConfig,
    options: Options,
    context: RunContext,
    checkpoint_directory: Path,
    *,
    resume: bool,
) -> OnePass:
    """Train `model`, and return it with the weights of its best epoch and a new card."""
    reporter, lab_indices = context.reporter, index_labs(train_records)
    masked_count = min(round(MASKING_RATE * len(train_records) * config.epochs), len(train_records))
    model = _add_seen_molecules(model, train_records)
    model = attach_training_card(model, train_records, validation, masked_count, config, options, reporter)
    records = [*validation, *train_records]
    identity = {
        "recipe version": _RECIPE_VERSION,
        "model": model.digests,
        "validation spectra": len(validation),
        "labs and energy steps": hash_labels(records),
    }
    open_training_checkpoints(checkpoint_directory, identity, records, config, options, resume=resume)

    train_examples = build_training_examples(model, train_records, lab_indices, "training spectra", reporter)
    validation_examples = build_training_examples(model, validation, {}, "validation spectra", reporter)
    spec = TrainingSpec(
        name="network",
        draw_batches=functools.partial(draw_batches, assign_buckets(train_examples), config.batch_size),
        validation_batches=draw_batches(assign_buckets(validation_examples), config.batch_size, None),
        compute_loss=functools.partial(_compute_batch_loss, model.architecture, config.generic_lab_rate),
        build_optimizer=functools.partial(build_optimizer, config.learning_rate, config.weight_decay),
        epochs=config.epochs,
        seed=options.seed,
    )
    # Orbax cannot store an empty array, so the table has at least one entry.
    lab_vectors = jnp.zeros((max(len(lab_indices), 1), max(model.architecture.lab_width, 1)), np.float32)
    params, losses = fit(TrainingParams(model.weights, lab_vectors), spec, checkpoint_directory, reporter)
    card = dataclasses.replace(model.card, provenance=model.card.provenance | {"validation_loss": losses})
    return dataclasses.replace(model, weights=params.network, card=card)


def _add_seen_molecules(model: OnePass, records: Sequence[Reference]) -> OnePass:
    checksums = [compute_molecule_checksum(record.molecule.connectivity_key) for record in records]
    return dataclasses.replace(model, seen=np.union1d(model.seen, checksums).astype(np.uint32))


def _compute_batch_loss(
    architecture: Architecture, generic_lab_rate: float, params: TrainingParams, batch: Batch, key: Array | None
) -> Any:
    mesh = sharding.create_lane_mesh(local=True)
    microbatch_size = rows_per_device = math.ceil(batch.row_count / mesh.size)
    if not is_accelerator_backend():
        microbatch_size = min(next_power_of_two(math.ceil(_CPU_MICROBATCH_ATOMS / batch.size.atoms)), rows_per_device)
    row_count = mesh.size * microbatch_size * math.ceil(rows_per_device / microbatch_size)
    lanes = sharding.split_over_devices(build_batch_arrays(batch, row_count, generic_lab_rate), mesh)
    compute_sums = sharding.shard_lanes(build_device_loss(architecture, microbatch_size), mesh)
    return compute_sums(sharding.put_on_mesh((params, key), mesh), lanes)
