"""Iceberg's scorer, which predicts the intensities of a molecule's fragments."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from sparc_jax.backbones.iceberg.architecture import MAX_FRAGMENTS, SLOTS, IcebergArchitecture
from sparc_jax.backbones.iceberg.layers import GraphNetwork, HeadInput, TransformerLayer, apply_dropout, make_dense
from sparc_jax.backbones.iceberg.packing import IcebergPack, PackCapacity
from sparc_jax.backbones.iceberg.records import IcebergExample, build_example, build_fragment_table
from sparc_jax.backbones.requests import Conditions
from sparc_jax.chem.molecule import Molecule
from sparc_jax.data.binning import BINS
from sparc_jax.runtime.accelerator import is_accelerator_backend


class ScorerOutput(NamedTuple):
    """The scorer's output: square-root intensities that are not normalised.

    Attributes:
        bins: The sigmoid output of every m/z bin; 0 for a bin without ions.
        slots: The part of its bin's output that each (fragment, channel, hydrogen shift) accounts for.
    """

    bins: Float[Array, "records bins"]
    slots: Float[Array, "records slots"]


class IcebergScorer(nn.Module):
    """Maps a pack to its records' spectra."""

    architecture: IcebergArchitecture

    @nn.compact
    def __call__(self, pack: IcebergPack) -> ScorerOutput:
        record_count, rate = len(pack.record_mask), self.architecture.dropout
        _, means = GraphNetwork(self.architecture, name="graph")(pack)
        x = nn.relu(HeadInput(name="head")(pack, means))
        x = make_dense(self.architecture.hidden, "embed")(apply_dropout(self, x, rate))
        fragment_mask = pack.fragments[:, 0].reshape(record_count, MAX_FRAGMENTS) > 0
        for layer in range(self.architecture.layers):
            x = TransformerLayer(rate, name=f"layer{layer}")(x, fragment_mask)
        logits, attention = (make_dense(SLOTS, name)(x).reshape(record_count, -1) for name in ("logit", "attention"))
        return pool_into_bins(logits, attention, pack.fragments[:, -SLOTS:].reshape(record_count, -1) - 1)


def pool_into_bins(logits: Array, attention: Array, bins: Array) -> ScorerOutput:
    """Average the logits in each bin, weighted by the softmax of their attention, and apply the sigmoid.

    Slots with a negative bin are masked. The arithmetic is done per slot, because most bins are empty.
    """
    allowed, size = bins >= 0, len(bins) * BINS
    flat_bins = jnp.arange(len(bins))[:, None] * BINS + jnp.maximum(bins, 0)
    index = jnp.where(allowed, flat_bins, size)

    def sum_by_bin(values: Array) -> Array:
        return jnp.zeros(size, values.dtype).at[index].add(values, mode="drop")

    max_attention = (
        jnp.full(size, -jnp.inf, attention.dtype).at[index].max(jax.lax.stop_gradient(attention), mode="drop")
    )
    weights = jnp.exp(jnp.where(allowed, attention - max_attention[flat_bins], -jnp.inf))
    slot_weights = weights / jnp.where(allowed, sum_by_bin(weights)[flat_bins], 1.0)
    slots = slot_weights * nn.sigmoid(sum_by_bin(slot_weights * logits)[flat_bins])
    return ScorerOutput(sum_by_bin(slots).reshape(len(bins), BINS), slots)


def build_scorer_example(
    architecture: IcebergArchitecture,
    molecule: Molecule,
    conditions: Conditions,
    masks: np.ndarray,
    broken: np.ndarray,
    slot_bins: np.ndarray,
) -> IcebergExample:
    """Build the scorer's input. `slot_bins` is `[fragments, SLOTS]`, with -1 for masked slots."""
    columns = np.hstack([build_fragment_table(molecule, masks, broken), slot_bins + 1])
    padded = np.zeros((MAX_FRAGMENTS, columns.shape[1]), np.uint16)
    padded[: len(masks)] = columns
    return build_example(architecture, molecule, conditions, masks, padded)


# Atom classes of a typical record in rounds 0, 1, 2 and so on, and its atoms over all fragments.
_TYPICAL_CLASSES = (12, 60, 196, 416, 688, 960, 1200)
_TYPICAL_MEMBERS = 2700
_MARGIN = 0.4  # standard deviations of a record's size; with it, about nine in ten sets of eight fit one pack


def compute_scorer_capacity(
    architecture: IcebergArchitecture, records: int | None = None, examples: Sequence[IcebergExample] = ()
) -> PackCapacity:
    """Return the shape of a pack of `records` records; the default depends on the device.

    The tables are sized for typical molecules, or for the size and unsaturation of `examples`.
    """
    records = records or (72 if is_accelerator_backend() else 8)  # 64 supports and their query
    typical = [
        _TYPICAL_CLASSES[min(round_index, len(_TYPICAL_CLASSES) - 1)] for round_index in range(architecture.rounds + 1)
    ]
    scale, double_bond_fraction = 1.0, 0.5
    if examples:
        rows = np.array([example.rows for example in examples])
        *_, double_rows, _, last_rows = rows.mean(axis=0) + _MARGIN * rows.std(axis=0)
        # Both factors are quantised, so that similar data share a compiled program.
        scale = max(math.ceil(last_rows / typical[-1] * 8) / 8, 0.75)
        double_bond_fraction = max(math.ceil(double_rows / (scale * typical[-2]) * 4) / 4, 0.5)
    typical_record_count = max(records * scale, 2)  # one large record must always fit
    classes = [int(typical_record_count * class_count) for class_count in typical]
    tables = [records * MAX_FRAGMENTS, classes[0], int(typical_record_count * _TYPICAL_MEMBERS)]
    for previous_count, next_count in itertools.pairwise(classes):
        tables += [int(previous_count * double_bond_fraction), max(previous_count // 64, 32), next_count]
    return PackCapacity(records, tuple(tables))
