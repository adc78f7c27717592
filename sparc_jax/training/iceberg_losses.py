"""The training losses of Iceberg's generator and scorer, summed over a batch on all local devices."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

from sparc_jax.adapt import losses
from sparc_jax.adapt.packs import PackingSpec, sum_over_packs
from sparc_jax.backbones.iceberg import layers
from sparc_jax.backbones.iceberg.architecture import IcebergArchitecture
from sparc_jax.backbones.iceberg.generator import IcebergGenerator
from sparc_jax.backbones.iceberg.network import IcebergNetwork
from sparc_jax.backbones.iceberg.packing import IcebergPack, PackCapacity, gather_pack
from sparc_jax.backbones.iceberg.records import ExampleArrays, IcebergExample, concatenate_examples
from sparc_jax.backbones.iceberg.scorer import IcebergScorer
from sparc_jax.runtime import sharding
from sparc_jax.runtime.arrays import Params, next_power_of_two
from sparc_jax.training.loop import LossFunction

_ENTRIES_PER_RECORD = 1 << 15
# (architecture, variables, pack, dropout key) -> (summed loss, number of terms)
IcebergObjective = Callable[[IcebergArchitecture, dict[str, Any], IcebergPack, Array | None], tuple[Array, Array]]


def leaving_loss(
    architecture: IcebergArchitecture, variables: dict[str, Any], pack: IcebergPack, key: Array | None
) -> tuple[Array, Array]:
    """Return the generator's summed binary cross-entropy, and the number of atoms in the sum."""
    logits = layers.apply_network(IcebergGenerator(architecture), variables, pack, key)
    is_valid = pack.member_fragment < len(pack.fragments)
    cross_entropy = optax.sigmoid_binary_cross_entropy(logits, pack.member_labels[:, 0])
    return jnp.sum(cross_entropy, where=is_valid), is_valid.sum(dtype=float)


def cosine_loss(
    architecture: IcebergArchitecture, variables: dict[str, Any], pack: IcebergPack, key: Array | None
) -> tuple[Array, Array]:
    """Return the scorer's summed cosine distance, and the number of spectra in the sum."""
    distances = jax.vmap(losses.cosine_distance)(
        layers.apply_network(IcebergScorer(architecture), variables, pack, key).bins, pack.compute_dense_targets()
    )
    return jnp.sum(distances, where=pack.record_mask), pack.record_mask.sum(dtype=float)


def build_batch_loss_fn(
    objective: IcebergObjective,
    network: IcebergNetwork,
    capacity: PackCapacity,
    batch_size: int,
    load: Callable[[Sequence[int]], list[IcebergExample]],
) -> LossFunction:
    """Return the training loop's loss function, for batches of the example indices that `load` takes."""
    mesh = sharding.create_lane_mesh(local=True)
    device_batch_size = -(-batch_size // mesh.size)
    ids = np.arange(device_batch_size * mesh.size, dtype=np.int32).reshape(device_batch_size, mesh.size).T

    def compute_sums(params: Params, indices: np.ndarray, key: Array | None) -> Any:
        examples = load(indices.tolist())
        data_size = next_power_of_two(
            max(sum(len(example.data) for example in examples), batch_size * _ENTRIES_PER_RECORD)
        )
        function = build_device_loss_fn(objective, network.architecture, capacity.expand_to_fit(examples))
        shared = sharding.put_on_mesh(
            (params, network.tables, concatenate_examples(examples, batch_size, data_size), key), mesh
        )
        return sharding.shard_lanes(function, mesh)(shared, np.where(ids < len(examples), ids, -1))

    return compute_sums


@functools.cache
def build_device_loss_fn(
    objective: IcebergObjective, architecture: IcebergArchitecture, capacity: PackCapacity
) -> Callable[[Any, Array], Any]:
    """Return one device's summed loss and term count, with their gradient if a dropout key is given."""

    def compute_sums(shared: tuple[Params, Params, ExampleArrays, Array | None], ids: Array) -> Any:
        params, tables, records, key = shared

        def evaluate_pack(pack_ids: Array, positions: Array) -> Any:
            pack = gather_pack(records, pack_ids, capacity)

            def loss(params: Params, key: Array | None) -> tuple[Array, Array]:
                return objective(architecture, {"params": params, "tables": tables}, pack, key)

            if key is None:
                return loss(params, None)
            return jax.value_and_grad(loss, has_aux=True)(params, jax.random.fold_in(key, ids[positions[0]]))

        return sum_over_packs(evaluate_pack, ids, PackingSpec(capacity.records, records.rows, capacity.rows))

    return compute_sums
