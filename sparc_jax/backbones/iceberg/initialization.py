"""Random initialisation of Iceberg's weights."""

import jax
import jax.numpy as jnp
import numpy as np

from sparc_jax.backbones.iceberg.architecture import MAX_FRAGMENTS, SLOTS, IcebergArchitecture
from sparc_jax.backbones.iceberg.generator import IcebergGenerator
from sparc_jax.backbones.iceberg.packing import IcebergPack, MessageRound
from sparc_jax.backbones.iceberg.scorer import IcebergScorer
from sparc_jax.chem.formulas import ELEMENTS
from sparc_jax.runtime.arrays import Params


def initialize_params(role: str, architecture: IcebergArchitecture, tables: Params, key: jax.Array) -> Params:
    """Return random weights for the `role` "generator" or "scorer", given its non-trainable `tables`."""

    def make_zeros(*shape: int) -> jax.Array:
        return jnp.zeros(shape or 1, np.int32)

    pack = IcebergPack(
        record_mask=jnp.ones(1, bool),
        conditions=jnp.zeros((1, 3), np.float32),
        target_bins=make_zeros(1, 1),
        target_values=jnp.zeros((1, 1), np.float32),
        fragments=make_zeros(MAX_FRAGMENTS, 2 + len(ELEMENTS) + SLOTS),
        fragment_record=make_zeros(MAX_FRAGMENTS),
        roots=make_zeros(1),
        atoms=make_zeros(1, 2 + 2 * architecture.walk_steps),
        atom_record=make_zeros(),
        rounds=(MessageRound(make_zeros(), make_zeros(), make_zeros(), make_zeros(1, 1)),),
        member_fragment=make_zeros(),
        member_class=make_zeros(),
        member_labels=make_zeros(1, 0),
    )
    module = IcebergGenerator(architecture) if role == "generator" else IcebergScorer(architecture)
    with jax.enable_x64(False):  # some initialisers would otherwise sample float64
        return module.apply({"tables": tables}, pack, rngs={"params": key}, mutable="params")[1]["params"]
