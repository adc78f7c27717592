"""Data parallelism over devices and hosts.

A *lane* is one entry of the mapped leading axis: a query order, a hyperparameter setting or a part of a batch.
"""

import contextlib
import contextvars
import functools
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sparc_jax.runtime.arrays import next_power_of_two

LANES = PartitionSpec("lanes")
_MAX_MESSAGE_BYTES = 1 << 24  # per host and collective
_is_host_sharding_disabled = contextvars.ContextVar("is_host_sharding_disabled", default=False)


def create_lane_mesh(*, local: bool, max_devices: int | None = None) -> Mesh:
    """Create a one-axis mesh over at most `max_devices` devices: this host's if `local`, and otherwise all hosts'."""
    return Mesh(np.array((jax.local_devices() if local else jax.devices())[:max_devices]), tuple(LANES))


def stack_trees(trees: list[Any]) -> Any:
    """Stack pytrees along a new leading axis, as NumPy arrays."""
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def index_tree(tree: Any, index: Any) -> Any:
    """Return `leaf[index]` for every leaf."""
    return jax.tree.map(lambda leaf: leaf[index], tree)


def split_over_devices(tree: Any, mesh: Mesh) -> Any:
    """Reshape the leading axis of every leaf to `[mesh.size, -1]`."""
    return jax.tree.map(lambda leaf: leaf.reshape(mesh.size, -1, *leaf.shape[1:]), tree)


def is_typed_key(leaf: Any) -> bool:
    """Return whether `leaf` is an array of keys from `jax.random.key`, which has no NumPy representation."""
    return isinstance(leaf, jax.Array) and jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _map_array_data(function: Callable[[Any], Any], tree: Any) -> Any:
    """Apply `function` to every leaf, and for typed keys to their underlying integers."""

    def apply(leaf: Any) -> Any:
        if is_typed_key(leaf):
            return jax.random.wrap_key_data(function(jax.random.key_data(leaf)), impl=jax.random.key_impl(leaf))
        return function(leaf)

    return jax.tree.map(apply, tree)


def put_on_mesh(tree: Any, mesh: Mesh, spec: PartitionSpec | None = None) -> Any:
    """Transfer arrays to `mesh`, partitioned by `spec` or else replicated. Every host must pass the same values."""
    sharding = NamedSharding(mesh, spec or PartitionSpec())
    if sharding.is_fully_addressable:
        return jax.device_put(tree, sharding)
    return _map_array_data(
        lambda leaf: jax.make_array_from_callback(np.shape(leaf), sharding, np.asarray(leaf).__getitem__), tree
    )


def fetch_to_host(tree: Any) -> Any:
    """Return the leaves as NumPy arrays, with the shards of other hosts gathered. Typed keys stay typed keys."""

    def fetch_array(leaf: Any) -> np.ndarray:
        is_remote = isinstance(leaf, jax.Array) and not leaf.is_fully_addressable
        return np.asarray(multihost_utils.process_allgather(leaf, tiled=True) if is_remote else leaf)

    return _map_array_data(fetch_array, tree)


def map_over_hosts(function: Callable[[Sequence[Any]], list[Any]], items: Sequence[Any]) -> list[Any]:
    """Return `function(items)` on every host, with each host computing one contiguous part of `items`."""
    host_count = jax.process_count()
    if host_count == 1 or _is_host_sharding_disabled.get():
        return function(items)
    indices = np.array_split(np.arange(len(items)), host_count)[jax.process_index()]
    results_by_host = _gather_objects(function([items[index] for index in indices.tolist()]))
    return [result for results in results_by_host for result in results]


def run_on_first_host[T](function: Callable[[], T]) -> T:
    """Call `function` on host 0, and return its result or raise its exception on every host. All hosts must call it."""
    if jax.process_count() == 1:
        return function()
    try:
        outcome: Any = function() if jax.process_index() == 0 else None
    except Exception as error:  # the other hosts would otherwise block in the collective
        outcome = error
    outcome = _gather_objects(outcome)[0]
    if isinstance(outcome, Exception):
        raise outcome
    return outcome


@contextlib.contextmanager
def disable_host_sharding() -> Iterator[None]:
    """Make `map_over_hosts` compute locally, for a block that not every host runs."""
    token = _is_host_sharding_disabled.set(True)
    try:
        yield
    finally:
        _is_host_sharding_disabled.reset(token)


def _gather_objects(value: Any) -> list[Any]:
    """Return every host's `value`. The pickles are sent in messages of bounded size, which bounds device memory."""
    data = np.frombuffer(pickle.dumps(value), np.uint8)
    sizes = _gather_sizes(len(data))
    message_size = min(next_power_of_two(max(sizes)), _MAX_MESSAGE_BYTES)
    buffers = [bytearray() for _ in sizes]
    for offset in range(0, max(sizes), message_size):
        part = data[offset : offset + message_size]
        messages = multihost_utils.process_allgather(np.pad(part, (0, message_size - len(part))))
        for buffer, message, size in zip(buffers, messages, sizes, strict=True):
            buffer += message[: size - len(buffer)].tobytes()
    return [pickle.loads(buffer) for buffer in buffers]


def _gather_sizes(size: int) -> list[int]:
    """Return every host's `size`. It is sent as two uint32 words, because JAX truncates int64 to int32."""
    words = multihost_utils.process_allgather(np.array(divmod(size, 1 << 32), np.uint32))
    return [(high << 32) + low for high, low in words.tolist()]


@functools.lru_cache(maxsize=64)
def shard_lanes(function: Callable[[Any, Any], Any], mesh: Mesh) -> Callable[[Any, Any], Any]:
    """Return a jitted `function(shared, lane)` that maps over the leading axis of its second argument.

    Each device of `mesh` runs an equal number of lanes as one `vmap`, so `mesh.size` must divide the lane count.

    Example:
        >>> scale = shard_lanes(lambda factor, lane: factor * lane, create_lane_mesh(local=True, max_devices=1))
        >>> scale(2, np.arange(3)).tolist()
        [0, 2, 4]
    """

    def run_local_lanes(shared: Any, lanes: Any) -> Any:
        if len(jax.tree.leaves(lanes)[0]) > 1:
            return jax.vmap(function, in_axes=(None, 0))(shared, lanes)
        # Under vmap a conditional evaluates both branches, which a single lane can avoid.
        return index_tree(function(shared, index_tree(lanes, 0)), None)

    in_specs = (PartitionSpec(), LANES)
    return jax.jit(jax.shard_map(run_local_lanes, mesh=mesh, in_specs=in_specs, out_specs=LANES, check_vma=False))
