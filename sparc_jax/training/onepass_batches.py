"""Batches of training examples for the one-pass network, and their padded arrays."""

import collections
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparc_jax.backbones.onepass import network
from sparc_jax.backbones.onepass.architecture import Size
from sparc_jax.backbones.onepass.examples import Pack, pack_examples
from sparc_jax.backbones.onepass.targets import Target
from sparc_jax.data.binning import TARGET_PEAKS
from sparc_jax.runtime.accelerator import is_accelerator_backend
from sparc_jax.training.onepass_examples import TrainingExample

ENERGIES_PER_PASS = 7  # one more column predicts all of a molecule's spectra merged
MASKING_RATE = 0.06  # of the spectra of a batch lose their energy, and as many their instrument
_ENERGY_JITTER = 0.05
_MAX_COUNTED_SPECTRA = 12  # a molecule's weight is the square root of its number of spectra, up to this many
_ATOM_BUCKETS = (16, 24, 32, 48, 64, 96)
_MIN_BUCKET_EXAMPLES = 512  # with fewer, compiling a further shape takes longer than the padding that it saves


class Batch(NamedTuple):
    """Examples that are padded to `size` and to `row_count` rows. A validation batch has no `seed`."""

    examples: list[TrainingExample]
    size: Size
    row_count: int
    seed: int | None


class BatchArrays(NamedTuple):
    """The input of the loss. Every array has a leading axis of molecules.

    Attributes:
        inputs: The molecules.
        conditions: The energy and the instrument of each column of the network's output.
        lab_indices: The lab of each column; 0 is the generic lab.
        mixture_weights: For each measured spectrum, the weight of each column but the last.
        targets: The measured spectra.
        weights: The loss weight of each measured spectrum; 0 for padding.
        merged_target: The target of the last column.
    """

    inputs: Pack
    conditions: np.ndarray
    lab_indices: np.ndarray
    mixture_weights: np.ndarray
    targets: Target
    weights: np.ndarray
    merged_target: np.ndarray


def assign_buckets(examples: Sequence[TrainingExample]) -> dict[Size, list[TrainingExample]]:
    """Group examples by padded size. On a CPU, where time grows with padding, common sizes are divided further."""
    smallest_sizes = [_find_smallest_size(example) for example in examples]
    counts, buckets = collections.Counter(smallest_sizes), collections.defaultdict(list)
    for example, size in zip(examples, smallest_sizes, strict=True):
        is_worth_compiling = not is_accelerator_backend() or example.example.size.atoms > _ATOM_BUCKETS[-1]
        is_separate_bucket = is_worth_compiling and counts[size] >= _MIN_BUCKET_EXAMPLES
        buckets[size if is_separate_bucket else example.example.size].append(example)
    return dict(buckets)


def _find_smallest_size(training_example: TrainingExample) -> Size:
    inputs, size = training_example.example.inputs, training_example.example.size
    for atoms in _ATOM_BUCKETS:
        if len(inputs.atoms) <= atoms <= size.atoms and len(inputs.bonds) <= 9 * atoms // 8:
            return size._replace(atoms=atoms, bonds=9 * atoms // 8)
    return size


def draw_batches(
    buckets: dict[Size, list[TrainingExample]], batch_size: int, rng: np.random.Generator | None
) -> list[Batch]:
    """Return one epoch of batches, each from one bucket. Without `rng` they are neither shuffled nor augmented."""
    batches = []
    for size, examples in buckets.items():
        order = rng.permutation(len(examples)) if rng else np.arange(len(examples))
        for indices in np.array_split(order, math.ceil(len(examples) / batch_size)):
            seed = int(rng.integers(2**63)) if rng else None
            batches.append(Batch([examples[index] for index in indices], size, min(batch_size, len(examples)), seed))
    return [batches[index] for index in rng.permutation(len(batches))] if rng else batches


def build_batch_arrays(batch: Batch, row_count: int, generic_lab_rate: float) -> BatchArrays:
    """Draw as many spectra of each example as fit in its pass, and pad the batch to `row_count` rows.

    A training batch is augmented, and gives each spectrum the generic lab with probability `generic_lab_rate`.
    A validation batch has the generic lab throughout, as a prediction does.
    """
    rng, shape = np.random.default_rng(batch.seed or 0), (row_count, ENERGIES_PER_PASS)
    arrays = BatchArrays(
        inputs=pack_examples([example.example for example in batch.examples], batch.size, row_count),
        conditions=np.zeros((row_count, ENERGIES_PER_PASS + 1, 2), np.float32),
        lab_indices=np.zeros((row_count, ENERGIES_PER_PASS + 1), np.int32),
        mixture_weights=np.zeros((*shape, ENERGIES_PER_PASS), np.float32),
        targets=Target(np.zeros((*shape, batch.size.ions), np.int8), np.ones((*shape, TARGET_PEAKS), np.float32)),  # type: ignore[arg-type]
        weights=np.zeros(shape, np.float32),
        merged_target=np.zeros((row_count, batch.size.ions), np.float32),
    )
    first_columns = np.zeros(shape, int)  # for each column, the first column of its spectrum
    for row, (_, spectra, merged_target) in enumerate(batch.examples):
        start = drawn_count = 0
        for index in rng.permutation(len(spectra))[:ENERGIES_PER_PASS]:
            steps, instrument, lab_index, target, weight = spectra[index]
            if start + len(steps) > ENERGIES_PER_PASS:
                break
            columns = slice(start, start + len(steps))
            arrays.conditions[row, columns] = [(step, instrument) for step in steps]
            arrays.lab_indices[row, columns], first_columns[row, columns] = lab_index, start
            arrays.mixture_weights[row, drawn_count, columns] = 1 / len(steps)
            arrays.targets.indices[row, drawn_count], arrays.targets.sqrt_intensities[row, drawn_count] = target
            arrays.weights[row, drawn_count] = weight
            start, drawn_count = columns.stop, drawn_count + 1
        arrays.weights[row] *= math.sqrt(min(len(spectra), _MAX_COUNTED_SPECTRA)) / drawn_count
        arrays.merged_target[row] = merged_target
    if batch.seed is None:
        arrays.lab_indices[:] = 0
    else:
        _augment_conditions(arrays, first_columns[: len(batch.examples)], generic_lab_rate, rng)
    arrays.conditions[:, -1] = np.nan, network.MERGED
    return arrays


def _augment_conditions(
    arrays: BatchArrays, first_columns: np.ndarray, generic_lab_rate: float, rng: np.random.Generator
) -> None:
    """Jitter the energies and mask some conditions, so that the network learns to predict without them."""

    def draw_mask(rate: float) -> np.ndarray:
        return np.take_along_axis(rng.random(first_columns.shape), first_columns, axis=1) < rate

    used = np.s_[: len(first_columns), :-1]
    energies, instruments = arrays.conditions[used][..., 0], arrays.conditions[used][..., 1]
    energies *= np.exp(_ENERGY_JITTER * rng.normal(size=energies.shape))
    energies[draw_mask(MASKING_RATE)] = np.nan
    instruments[draw_mask(MASKING_RATE)] = network.INSTRUMENTS.index("Unknown")
    arrays.lab_indices[used][draw_mask(generic_lab_rate)] = 0
