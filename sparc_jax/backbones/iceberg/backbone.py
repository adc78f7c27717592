"""Iceberg's scorer as a `Backbone` of the adaptation step."""

import functools
import hashlib
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jaxtyping import Array, Int

from sparc_jax.adapt.backbone import RECORD_CAPACITY, Backbone, BackboneOutput, Term
from sparc_jax.adapt.packs import PackingSpec, sum_term_over_packs
from sparc_jax.backbones.iceberg import layers
from sparc_jax.backbones.iceberg.adam import SCALE_BY_ADAM
from sparc_jax.backbones.iceberg.architecture import IcebergArchitecture
from sparc_jax.backbones.iceberg.network import IcebergNetwork
from sparc_jax.backbones.iceberg.packing import IcebergPack, PackCapacity, gather_pack, gather_targets
from sparc_jax.backbones.iceberg.records import ExampleArrays, IcebergExample, concatenate_examples
from sparc_jax.backbones.iceberg.scorer import IcebergScorer, ScorerOutput, compute_scorer_capacity
from sparc_jax.runtime.arrays import Params, next_power_of_two

_MIN_DATA_SIZE = 1 << 26


@struct.dataclass
class IcebergBackbone(Backbone):
    """The scorer's fixed tables and its records. `BackboneOutput.compact` is `ScorerOutput.slots`.

    Attributes:
        tables: The scorer's non-trainable tables.
        records: The fragments, conditions and target of every record.
        input_ids: For each record, the index of the first record with the same fragments and conditions.
        architecture: The scorer's hyperparameters.
        capacity: The largest shape of a pack of supports.
        query_capacity: The shape of a pack of one record.
    """

    tables: Params
    records: ExampleArrays
    input_ids: Int[Array, " records"]
    architecture: IcebergArchitecture = struct.field(pytree_node=False)
    capacity: PackCapacity = struct.field(pytree_node=False)
    query_capacity: PackCapacity = struct.field(pytree_node=False)

    @classmethod
    def create(cls, scorer: IcebergNetwork, examples: Sequence[IcebergExample]) -> "IcebergBackbone":
        """Create a backbone whose arrays are padded to a power of two, so that most runs share one compiled step."""
        data_size = next_power_of_two(max(sum(len(example.data) for example in examples), _MIN_DATA_SIZE))
        record_count = next_power_of_two(max(len(examples), RECORD_CAPACITY))
        return cls(
            tables=scorer.tables,
            records=concatenate_examples(examples, record_count, data_size),
            input_ids=jnp.asarray(_compute_input_ids(examples, record_count)),
            architecture=scorer.architecture,
            capacity=compute_scorer_capacity(scorer.architecture, examples=examples).expand_to_fit(examples),
            query_capacity=compute_scorer_capacity(scorer.architecture, 1).expand_to_fit(examples),
        )

    def predict(self, params: Params, record: Int[Array, ""], energy_scale: float = 1.0) -> BackboneOutput:
        pack = gather_pack(self.records, jnp.reshape(record, 1), self.query_capacity)
        pack = pack._replace(conditions=pack.conditions * jnp.array([1.0, energy_scale, 1.0], jnp.float32))
        scores = _apply_scorer(self.architecture, self.tables, params, pack)
        return BackboneOutput(scores.bins[0], scores.slots[0])

    def total(self, term: Term, params: Params, ids: Int[Array, " n"]) -> Any:
        capacity = self.capacity.shrink_to(len(ids), self.query_capacity)

        def predict(params: Params, pack_ids: Array) -> Array:
            pack = gather_pack(self.records, pack_ids, capacity)
            return _apply_scorer(self.architecture, self.tables, params, pack).bins

        packing = PackingSpec(capacity.records, self.records.rows, capacity.rows, self.input_ids)
        return sum_term_over_packs(term, params, ids, predict, functools.partial(gather_targets, self.records), packing)

    def adam(self, learning_rate: float) -> optax.GradientTransformation:
        return optax.chain(SCALE_BY_ADAM, optax.scale_by_learning_rate(learning_rate))


def _compute_input_ids(examples: Sequence[IcebergExample], record_count: int) -> np.ndarray:
    input_ids = np.arange(record_count, dtype=np.int32)
    first_index_by_digest: dict[bytes, int] = {}
    for index, example in enumerate(examples):
        parts = example.data, example.rows, np.array(example.conditions)
        digest = hashlib.sha256(b"".join(part.tobytes() for part in parts)).digest()
        input_ids[index] = first_index_by_digest.setdefault(digest, index)
    return input_ids


@functools.partial(jax.jit, static_argnums=0)  # so that the step's several passes are traced once
def _apply_scorer(architecture: IcebergArchitecture, tables: Params, params: Params, pack: IcebergPack) -> ScorerOutput:
    return layers.apply_network(IcebergScorer(architecture), {"params": params, "tables": tables}, pack)
