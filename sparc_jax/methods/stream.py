"""The step over long streams of episodes: a `lax.scan` in chunks, for one lane or many.

A *chunk* is the episodes of one call of the compiled scan. A *window* is consecutive chunks whose records are on the
device together.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from sparc_jax.adapt.backbone import RECORD_CAPACITY, Backbone
from sparc_jax.adapt.settings import Settings
from sparc_jax.adapt.state import Episode, State, Trial, Verdict
from sparc_jax.adapt.step import Adapter
from sparc_jax.runtime import programs, sharding
from sparc_jax.runtime.accelerator import is_accelerator_backend
from sparc_jax.runtime.arrays import Params
from sparc_jax.runtime.cache import Cache

CHUNK_SIZE = 8
_MAX_WINDOW_SCALE = 8  # a window holds RECORD_CAPACITY records for each lane, up to this many lanes


class Stream(NamedTuple):
    """Episodes whose records need not fit on a device all at once.

    Attributes:
        source: The initial weights.
        settings: The step's settings.
        episodes: Host arrays with leading axes `[lanes, episodes]`. Each lane has its own state.
        load: Builds a backbone from the records with the given indices, in that order.
        validation: The indices of the validation records.
        cache: The cache for the exported program.
    """

    source: Params
    settings: Settings
    episodes: Episode
    load: Callable[[Sequence[int]], Backbone]
    validation: Sequence[int] = ()
    cache: Cache | None = None


class StepOutputs(NamedTuple):
    """Each episode's `BackboneOutput.compact` and trials."""

    compact: Any
    trials: Trial


OUTPUT_TEMPLATE = StepOutputs(0, Trial(0, 0, 0, Verdict(0, 0, 0), 0, 0))  # type: ignore[arg-type]  # a pytree structure


class Chunk(NamedTuple):
    """The outputs of episodes `start` to `end` in every lane, the states after them, and their window's adapter."""

    start: int
    end: int
    outcomes: StepOutputs
    states: State
    adapter: Adapter


def initialize_states(stream: Stream, seeds: Sequence[int]) -> State:
    """Return the initial states on the host, one lane for each seed. The keys are raw uint32, as in checkpoints."""
    backbone = stream.load([int(stream.episodes.query[0, 0])])
    state = Adapter.create(backbone, stream.source, stream.settings).init(jax.random.PRNGKey(0))
    return sharding.stack_trees([state._replace(key=jax.random.PRNGKey(seed)) for seed in seeds])


def run_stream(
    stream: Stream, states: State, mesh: Mesh | None = None, *, start: int = 0, chunk_size: int = CHUNK_SIZE
) -> Iterator[Chunk]:
    """Scan the stream, and yield each chunk with its outputs on the host.

    Args:
        stream: The episodes and their records.
        states: The state of each lane before episode `start`.
        mesh: The devices, whose number must divide the lane count. The default is one local device.
        start: The index of the first episode to run; a multiple of `chunk_size`.
        chunk_size: The number of episodes in one call of the compiled scan.
    """
    chunks = _dispatch_chunks(
        stream, states, mesh or sharding.create_lane_mesh(local=True, max_devices=1), start, chunk_size
    )
    if is_accelerator_backend():
        # Dispatch one chunk ahead, so that the device computes while the caller decodes, scores and saves.
        chunks = (chunk for chunk, _ in itertools.pairwise(itertools.chain(chunks, [None])) if chunk)
    for chunk in chunks:
        outputs = sharding.fetch_to_host(chunk.outcomes)
        yield chunk._replace(outcomes=sharding.index_tree(outputs, np.s_[:, : chunk.end - chunk.start]))


def _dispatch_chunks(stream: Stream, states: State, mesh: Mesh, start: int, chunk_size: int) -> Iterator[Chunk]:
    """Yield chunks whose padded outputs are still on the devices."""
    states = sharding.put_on_mesh(states, mesh, sharding.LANES)
    for adapter, chunk_inputs in load_windows(stream, start, chunk_size):
        adapter, scan = sharding.put_on_mesh(adapter, mesh), None  # the array shapes may differ between windows
        for chunk_start, chunk_end, episodes in chunk_inputs:
            shared = adapter, sharding.put_on_mesh(np.int32(chunk_end - chunk_start), mesh)
            arguments = shared, (states, sharding.put_on_mesh(episodes, mesh, sharding.LANES))
            scan = scan or programs.shard_lanes_cached(
                scan_chunk, mesh, stream.cache, arguments, (states, OUTPUT_TEMPLATE)
            )
            states, outputs = scan(*arguments)
            yield Chunk(chunk_start, chunk_end, outputs, states, adapter)


def load_windows(
    stream: Stream, start: int = 0, chunk_size: int = CHUNK_SIZE
) -> Iterator[tuple[Adapter, list[tuple[int, int, Episode]]]]:
    """Yield each window's adapter, and the start, end and padded episodes of its chunks from episode `start` on."""
    for window_start, window_end, record_indices in _split_into_windows(stream, chunk_size):
        chunk_inputs = []
        for chunk_start in range(max(window_start, start), window_end, chunk_size):
            chunk_end = min(chunk_start + chunk_size, window_end)
            episodes = sharding.index_tree(stream.episodes, np.s_[:, chunk_start:chunk_end])
            chunk_inputs.append((chunk_start, chunk_end, _reindex_and_pad(episodes, record_indices, chunk_size)))
        if chunk_inputs:
            validation = np.searchsorted(record_indices, stream.validation).tolist()
            backbone = stream.load(record_indices.tolist())
            yield Adapter.create(backbone, stream.source, stream.settings, validation), chunk_inputs


def scan_chunk(shared: tuple[Adapter, jax.Array], lane: tuple[State, Episode]) -> tuple[State, StepOutputs]:
    """Scan one lane's chunk. `shared` is the adapter and the number of episodes that precede the padding."""
    (adapter, episode_count), (state, episodes) = shared, lane

    def step(state: State, episode: Episode) -> tuple[State, StepOutputs]:
        state, info = adapter.step(state, episode)
        return state, StepOutputs(info.prediction.compact, info.trials)

    def skip(state: State, episode: Episode) -> tuple[State, StepOutputs]:
        return state, jax.tree.map(jnp.zeros_like, jax.eval_shape(step, state, episode)[1])

    if is_accelerator_backend():
        # A conditional would synchronise with the host in every step. The step rejects padding episodes itself.
        return jax.lax.scan(step, state, episodes)
    # The predicate must not depend on the lane: vmap would turn the conditional into a select, and broadcast every
    # operand, the record tables included, to all lanes.
    is_valid = jnp.arange(len(episodes.query)) < episode_count
    return jax.lax.scan(lambda state, x: jax.lax.cond(x[0], step, skip, state, x[1]), state, (is_valid, episodes))


def _split_into_windows(stream: Stream, chunk_size: int) -> Iterator[tuple[int, int, np.ndarray]]:
    """Yield each window's first episode, its end, and the ascending indices of the records that it uses."""
    lane_count, episode_count = stream.episodes.query.shape
    capacity = RECORD_CAPACITY * min(lane_count, _MAX_WINDOW_SCALE)
    validation_indices = np.unique(np.array(stream.validation, int))
    window_start, window_indices = 0, validation_indices
    for chunk_start in range(0, episode_count, chunk_size):
        episodes = sharding.index_tree(stream.episodes, np.s_[:, chunk_start : chunk_start + chunk_size])
        chunk_indices = np.union1d(episodes.query, episodes.supports[episodes.supports >= 0])
        if chunk_start > window_start and len(np.union1d(window_indices, chunk_indices)) > capacity:
            yield window_start, chunk_start, window_indices
            window_start, window_indices = chunk_start, validation_indices
        window_indices = np.union1d(window_indices, chunk_indices)
    if episode_count:
        yield window_start, episode_count, window_indices


def _reindex_and_pad(episodes: Episode, record_indices: np.ndarray, length: int) -> Episode:
    """Replace each record index by its position in `record_indices`, and pad to `length` episodes."""

    def pad(array: Any, value: int) -> Any:
        return np.pad(array, [(0, 0), (0, length - array.shape[1]), (0, 0)][: array.ndim], constant_values=value)

    query, supports = (
        np.where(ids >= 0, np.searchsorted(record_indices, ids), -1).astype(np.int32)
        for ids in (episodes.query, episodes.supports)
    )
    return Episode(pad(query, -1), pad(supports, -1), pad(episodes.similarity, 0))
