"""Iceberg's generator, which predicts for each atom of a fragment the probability that it is removed next."""

import flax.linen as nn
import numpy as np
from jaxtyping import Array, Float

from sparc_jax.backbones.iceberg.architecture import IcebergArchitecture
from sparc_jax.backbones.iceberg.layers import GraphNetwork, HeadInput, apply_dropout
from sparc_jax.backbones.iceberg.packing import IcebergPack, PackCapacity
from sparc_jax.backbones.iceberg.records import IcebergExample, build_example, build_fragment_table
from sparc_jax.backbones.requests import Conditions
from sparc_jax.chem.molecule import Molecule
from sparc_jax.runtime.accelerator import is_accelerator_backend

EXAMPLE_ATOMS = 512  # members per example; callers split longer fragment lists, so that packs have little padding


class IcebergGenerator(nn.Module):
    """Maps a pack to the leaving logit of each member, that is, each atom of each fragment."""

    architecture: IcebergArchitecture

    @nn.compact
    def __call__(self, pack: IcebergPack) -> Float[Array, " members"]:
        states, means = GraphNetwork(self.architecture, name="graph")(pack)
        x = nn.relu(HeadInput(name="head")(pack, means, states))
        return nn.Dense(1, name="leaving")(apply_dropout(self, x, self.architecture.dropout))[:, 0]


def build_generator_example(
    architecture: IcebergArchitecture,
    molecule: Molecule,
    conditions: Conditions,
    masks: np.ndarray,
    broken: np.ndarray,
    labels: np.ndarray | None = None,
) -> IcebergExample:
    """Build the generator's input for the fragments `masks`, of which the first must be the whole molecule."""
    return build_example(
        architecture, molecule, conditions, masks, build_fragment_table(molecule, masks, broken), labels
    )


def compute_generator_capacity(architecture: IcebergArchitecture) -> PackCapacity:
    """Return the pack shape. It is independent of the input, so a result never depends on the rest of the batch."""
    member_count = EXAMPLE_ATOMS * (64 if is_accelerator_backend() else 2)
    round_rows = member_count * 9 // 16, member_count // 16, member_count
    rows = member_count // 8, member_count, member_count, *round_rows * architecture.rounds
    return PackCapacity(member_count // 64, rows)
