"""The first stage's folds and batches."""

import collections
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from sparc_jax.backbones.model import Model
from sparc_jax.chem.adducts import Adduct
from sparc_jax.data.query import Reference
from sparc_jax.library.reference_set import ReferenceSet
from sparc_jax.library.splits import split_by_scaffold
from sparc_jax.methods.config import MethodConfig

MIN_HELD_OUT_MOLECULES = 10  # for a gain to be significant
MAX_HELD_OUT_SPECTRA = 384  # over all folds
_MAX_EPOCHS = 6


class Fold(NamedTuple):
    """References to train on, and references to score."""

    train: Sequence[Reference]
    validation: Sequence[Reference]


def select_primary_references(references: Sequence[Reference]) -> list[Reference]:
    """Return, for each adduct, the references of the first library that has it."""
    first_library_indices: dict[Adduct, int] = {}
    for reference in references:
        first_library_indices.setdefault(reference.adduct, reference.library_index)
    return [reference for reference in references if reference.library_index == first_library_indices[reference.adduct]]


def select_scored_references(references: Sequence[Reference], model: Model) -> list[Reference]:
    """Return the references that may be held out and scored.

    The model scores too well on molecules that it was trained on, so those are left out if there are enough others.
    """
    unseen = {molecule for molecule in {reference.molecule for reference in references} if not model.has_seen(molecule)}
    if len({molecule.connectivity_key for molecule in unseen}) < 2 * MIN_HELD_OUT_MOLECULES:
        return list(references)
    return [reference for reference in references if reference.molecule in unseen]


def build_folds(config: MethodConfig, model: Model, library: ReferenceSet, seed: int) -> list[Fold]:
    """Hold out the validation spectra, or else parts of the library that share no scaffold with the rest."""
    references = library.references
    if library.validation:
        folds = [Fold(references, library.validation)]
    else:
        parts = split_by_scaffold(references, config.stage.folds if config.stage.folds > 1 else 5, seed)
        scored, folds = set(select_scored_references(references, model)), []
        for part in parts:
            train = [reference for other in parts if other is not part for reference in other]
            folds.append(Fold(train, [reference for reference in part if reference in scored]))
        folds = [fold for fold in folds if all(fold)][-config.stage.folds :]
    rng, sampled_folds = np.random.default_rng(seed), []
    for fold in folds:
        sample = np.sort(rng.permutation(len(fold.validation))[: MAX_HELD_OUT_SPECTRA // len(folds)])
        sampled_folds.append(Fold(fold.train, [fold.validation[index] for index in sample]))
    return sampled_folds


def draw_batches(
    config: MethodConfig, references: Sequence[Reference], spectra_per_pass: int, rng: np.random.Generator
) -> np.ndarray:
    """Return fine-tuning's batches, as indices padded with -1. Up to `spectra_per_pass` of one ion share a pass."""
    groups: dict[Hashable, list[int]] = collections.defaultdict(list)
    for index, reference in enumerate(references):
        groups[(reference.molecule.standard_smiles, reference.adduct) if spectra_per_pass > 1 else index].append(index)
    batch_size = config.fine_tuning.batch_size
    step_count = min(
        config.stage.steps, max(_MAX_EPOCHS * len(groups) // batch_size, config.stage.early_stopping_steps)
    )
    return _draw_groups(list(groups.values()), step_count * batch_size, spectra_per_pass, rng).reshape(step_count, -1)


def _draw_groups(groups: list[list[int]], count: int, width: int, rng: np.random.Generator) -> np.ndarray:
    """Draw `count` groups, every one once before any repeats, each as up to `width` of its members."""
    order = np.concatenate([rng.permutation(len(groups)) for _ in range(-(-count // len(groups)))])[:count]
    drawn = np.full((count, width), -1)
    for row, group_index in zip(drawn, order, strict=True):
        members = groups[group_index]
        row[: len(members)] = members if len(members) <= width else rng.choice(members, width, replace=False)
    return drawn
