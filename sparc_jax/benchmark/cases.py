"""The timed workloads. Each calls the function that the commands call."""

import tempfile
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from sparc_jax.adapt import State
from sparc_jax.backbones.model import Model
from sparc_jax.benchmark.workload import build_requests
from sparc_jax.chem.molecule import Molecule
from sparc_jax.methods.stream import Stream, initialize_states, load_windows, run_stream, scan_chunk
from sparc_jax.runtime import sharding
from sparc_jax.runtime.cache import Cache
from sparc_jax.runtime.context import RunContext
from sparc_jax.runtime.precision import set_matmul_precision


class BenchmarkCase(NamedTuple):
    """A workload that is compiled and warmed up.

    Attributes:
        run: Runs the workload once, and returns when its results are on the host.
        item_count: The number of items in one run.
        unit: The items: "steps" or "molecules".
        compile_seconds: The time to trace, lower and compile, if it can be timed separately.
        memory_bytes: The device memory of the program's arguments, outputs and temporaries, if known.
        first_support_loss: The support loss of the first step, which shows whether two cases do the same work.
    """

    run: Callable[[], Any]
    item_count: int
    unit: str
    compile_seconds: float | None = None
    memory_bytes: int | None = None
    first_support_loss: float | None = None


def describe_on_mesh(tree: Any, mesh: Mesh, spec: PartitionSpec | None = None) -> Any:
    """Return the shapes that `sharding.put_on_mesh` would return. `mesh` may hold compile-only devices."""
    placement = NamedSharding(mesh, spec or PartitionSpec())
    return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=placement), tree)


def lower_on_mesh(function: Callable[[Any, Any], Any], shared: Any, lanes: Any, mesh: Mesh) -> jax.stages.Lowered:
    """Lower `sharding.shard_lanes(function, mesh)` from shapes alone."""
    program: Any = sharding.shard_lanes(function, mesh)
    return program.lower(describe_on_mesh(shared, mesh), describe_on_mesh(lanes, mesh, sharding.LANES))


def lower_stream(stream: Stream, states: State, mesh: Mesh) -> jax.stages.Lowered:
    """Lower the program that `run_stream` calls for the stream's first chunk."""
    adapter, ((_, episode_count, episodes), *_) = next(load_windows(stream))
    return lower_on_mesh(scan_chunk, (adapter, np.int32(episode_count)), (states, episodes), mesh)


def prepare_stream_case(stream: Stream) -> BenchmarkCase:
    """Compile and warm up `run_stream` on one device. Building the records is not timed."""
    mesh = sharding.create_lane_mesh(local=True, max_devices=1)
    states = sharding.put_on_mesh(initialize_states(stream, range(len(stream.episodes.query))), mesh, sharding.LANES)
    next(load_windows(stream))  # fills the stream's cache of backbones

    def run() -> list[Any]:
        return [chunk.outcomes for chunk in run_stream(stream, states, mesh)]

    start_time = time.perf_counter()
    memory: Any = lower_stream(stream, states, mesh).compile().memory_analysis()
    compile_seconds = time.perf_counter() - start_time
    memory_bytes = memory.argument_size_in_bytes + memory.output_size_in_bytes + memory.temp_size_in_bytes
    first_support_loss = float(run()[0].trials.support_loss[0, 0, 0])
    return BenchmarkCase(run, stream.episodes.query.size, "steps", compile_seconds, memory_bytes, first_support_loss)


def prepare_prediction_case(model: Model, molecules: Sequence[Molecule], precision: str) -> BenchmarkCase:
    """Warm up `Model.predict_peaks`, from standardised structures to peaks, with an empty cache in every run."""

    def run() -> list[Any]:
        with tempfile.TemporaryDirectory() as cache_directory, set_matmul_precision(precision):
            return model.predict_peaks(build_requests(molecules), RunContext(Cache(cache_directory)))

    run()
    return BenchmarkCase(run, len(molecules), "molecules")
