"""Training of Iceberg: first the generator, then the scorer on the generator's fragments."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax

from sparc_jax.backbones.iceberg.architecture import HEADS, MAX_FRAGMENTS, IcebergArchitecture
from sparc_jax.backbones.iceberg.generator import EXAMPLE_ATOMS, build_generator_example, compute_generator_capacity
from sparc_jax.backbones.iceberg.initialization import initialize_params
from sparc_jax.backbones.iceberg.model import Iceberg
from sparc_jax.backbones.iceberg.network import IcebergNetwork
from sparc_jax.backbones.iceberg.packing import PackCapacity
from sparc_jax.backbones.iceberg.records import IcebergExample
from sparc_jax.backbones.iceberg.scorer import compute_scorer_capacity
from sparc_jax.backbones.iceberg.search import IcebergFragments
from sparc_jax.backbones.loading import load_bundled_model
from sparc_jax.backbones.requests import MeasuredPeaks
from sparc_jax.data.query import Reference
from sparc_jax.options import Options
from sparc_jax.runtime import sharding
from sparc_jax.runtime.context import RunContext
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.reporter import Reporter
from sparc_jax.training.cards import attach_training_card
from sparc_jax.training.checkpoints import open_training_checkpoints
from sparc_jax.training.iceberg_losses import IcebergObjective, build_batch_loss_fn, cosine_loss, leaving_loss
from sparc_jax.training.labels import MAX_LABEL_ATOMS, enumerate_fragments, label_fragments
from sparc_jax.training.loop import TrainingSpec, fit
from sparc_jax.validation.conditions import ConditionDefaults

_MASKED_FRACTION = 0.1  # of the spectra are duplicated without their energy, and as many without their instrument


@dataclasses.dataclass(frozen=True)
class IcebergTrainingConfig:
    """The fields of `Training` that apply to Iceberg, with their defaults."""

    hidden: int = 128
    rounds: int = 4
    layers: int = 2
    dropout: float = 0.1
    generator_epochs: int = 12
    scorer_epochs: int = 24
    generator_learning_rate: float = 1e-3
    scorer_learning_rate: float = 7e-4
    batch_size: int = 64


def initialize_model(config: IcebergTrainingConfig, seed: int) -> Iceberg:
    """Return an Iceberg 2.1 with random weights, and the bundled model's vocabularies and tables."""
    if config.hidden % HEADS:
        raise SparcError(f"hidden must be a multiple of {HEADS}, the number of attention heads; got {config.hidden}.")
    model: Any = load_bundled_model("iceberg")
    architectures = {
        "generator": IcebergArchitecture(config.hidden, config.rounds, walk_steps=14, dropout=config.dropout),
        "scorer": IcebergArchitecture(config.hidden, config.rounds, layers=config.layers, dropout=config.dropout),
    }
    for (role, architecture), key in zip(architectures.items(), jax.random.split(jax.random.key(seed)), strict=True):
        tables = getattr(model, role).tables
        params = sharding.fetch_to_host(
            jax.jit(initialize_params, static_argnums=(0, 1))(role, architecture, tables, key)
        )
        model = dataclasses.replace(model, **{role: IcebergNetwork(architecture, params, tables)})
    return model


def train(
    model: Iceberg,
    train_records: list[Reference],
    validation: list[Reference],
    config: IcebergTrainingConfig,
    options: Options,
    context: RunContext,
    checkpoint_directory: Path,
    *,
    resume: bool,
) -> Iceberg:
    """Train both networks of `model`, and return it with the weights of their best epochs and a new card."""
    masked_count = max(round(_MASKED_FRACTION * len(train_records)), 1)
    model = attach_training_card(model, train_records, validation, masked_count, config, options, context.reporter)
    records = [*validation, *train_records, *_mask_conditions(train_records, model, masked_count, options.seed)]
    requests = list(map(ConditionDefaults(model).build_training_request, records))
    digests = [model.generator.digest, model.scorer.digest]
    open_training_checkpoints(checkpoint_directory, {"model": digests}, records, config, options, resume=resume)

    def train_network(
        model: Iceberg,
        role: str,
        indices: np.ndarray,
        objective: IcebergObjective,
        capacity: PackCapacity,
        load: Callable[[Sequence[int]], list[IcebergExample]],
    ) -> Iceberg:
        validation_indices, train_indices = indices[indices < len(validation)], indices[indices >= len(validation)]
        if not len(validation_indices) or not len(train_indices):
            raise SparcError(
                f"The generator needs molecules of at most {MAX_LABEL_ATOMS} atoms in both splits; there are "
                f"{len(train_indices)} such training spectra and {len(validation_indices)} validation spectra."
            )
        network, batch_size = getattr(model, role), config.batch_size
        training_spec = TrainingSpec(
            name=role,
            draw_batches=lambda rng: np.split(
                rng.permutation(train_indices), range(batch_size, len(train_indices), batch_size)
            ),
            validation_batches=np.array_split(validation_indices, -(-len(validation_indices) // batch_size)),
            compute_loss=build_batch_loss_fn(objective, network, capacity, batch_size, load),
            build_optimizer=functools.partial(_create_optimizer, getattr(config, f"{role}_learning_rate")),
            epochs=getattr(config, f"{role}_epochs"),
            seed=options.seed,
        )
        params, history = fit(network.params, training_spec, checkpoint_directory, context.reporter)
        card = dataclasses.replace(model.card, provenance=model.card.provenance | {f"{role}_validation_loss": history})
        return dataclasses.replace(model, **{role: dataclasses.replace(network, params=params)}, card=card)

    labels, architecture = _compute_labels(context.reporter, records), model.generator.architecture

    def load_generator_examples(indices: Sequence[int]) -> list[IcebergExample]:
        return [
            build_generator_example(
                architecture, requests[index].molecule, requests[index].conditions, *labels[index][0], labels[index][1]
            )
            for index in indices
        ]

    model = train_network(
        model,
        "generator",
        np.array(sorted(labels)),
        leaving_loss,
        compute_generator_capacity(architecture),
        load_generator_examples,
    )
    fragments = model.get_fragments(requests, context)

    def load_scorer_examples(indices: Sequence[int]) -> list[IcebergExample]:
        return [
            model.build_example(
                requests[index], fragments[index], MeasuredPeaks(records[index].mz, records[index].intensity)
            )
            for index in indices
        ]

    capacity = compute_scorer_capacity(
        model.scorer.architecture, examples=load_scorer_examples(range(0, len(records), len(records) // 256 + 1))
    )
    return train_network(model, "scorer", np.arange(len(records)), cosine_loss, capacity, load_scorer_examples)


def _create_optimizer(learning_rate: float, step_count: int) -> optax.GradientTransformation:
    schedule = optax.warmup_cosine_decay_schedule(0, learning_rate, min(step_count // 10, 500), step_count)
    return optax.adamw(schedule, weight_decay=0.05)


def _mask_conditions(records: list[Reference], model: Iceberg, count: int, seed: int) -> list[Reference]:
    """Return copies of records without energy or instrument, which get the same fragments as at prediction time."""
    rng = np.random.default_rng(seed)
    masks: list[dict[str, Any]] = [{"energy": None}, *([{"instrument": ""}] if "Unknown" in model.instruments else [])]
    return [
        records[i].with_acquisition(**mask) for mask in masks for i in rng.choice(len(records), count, replace=False)
    ]


def _compute_labels(reporter: Reporter, records: list[Reference]) -> dict[int, tuple[IcebergFragments, np.ndarray]]:
    indices_by_molecule = collections.defaultdict(list)
    for index, record in enumerate(records):
        if len(record.ion.molecule.atoms) <= MAX_LABEL_ATOMS:
            indices_by_molecule[record.ion.molecule.standard_smiles].append(index)
    labels = {}
    with reporter.track_progress("Labelling fragments", len(indices_by_molecule)) as advance:
        for indices in indices_by_molecule.values():
            tree = enumerate_fragments(records[indices[0]].ion.molecule)
            for index in indices:
                (masks, broken), leaving = label_fragments(
                    tree, records[index].ion.adduct, records[index].mz, records[index].intensity
                )
                fragment_count = min(int((masks.sum(1).cumsum() <= 2 * EXAMPLE_ATOMS).sum()), MAX_FRAGMENTS)
                labels[index] = (
                    IcebergFragments(masks[:fragment_count], broken[:fragment_count]),
                    leaving[:fragment_count],
                )
            advance(1)
    reporter.log_count(
        len(records) - len(labels), f"Spectra of over {MAX_LABEL_ATOMS} atoms, which only the scorer is trained on"
    )
    return labels
