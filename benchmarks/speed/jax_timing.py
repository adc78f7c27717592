"""Times sparc-jax on the workload that `prepare` writes.

Usage: python -m benchmarks.speed.jax_timing CASE DIRECTORY [PRECISION], where CASE is a key of `CASES`
"""

import gzip
import json
import resource
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import sparc_jax as sparc
from benchmarks.speed.matmul_rate import measure_matmul_rate
from sparc_jax.benchmark.cases import prepare_stream_case
from sparc_jax.cli.compiled import enable_compilation_cache
from sparc_jax.methods import stream
from sparc_jax.runtime import sharding
from sparc_jax.runtime.cache import Cache
from sparc_jax.runtime.precision import FLOAT32, matmul, set_matmul_precision


def _load_episodes(directory: Path, queries: str = "queries") -> tuple[sparc.Adapter, sparc.Episode]:
    """Load episodes with the fragments prepared in float32, so that every precision and the peer do the same work."""
    with jax.default_matmul_precision(FLOAT32):
        return sparc.episodes(
            directory / queries, library=directory / "library", model=directory / "model", allow_heavy=True
        )


def _get_peak_memory_gb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def _build_stream(adapter: sparc.Adapter, episodes: sparc.Episode, cache: Cache | None = None) -> stream.Stream:
    """Return a stream of one lane over the records of `adapter`, whose episodes must use every record."""
    lanes = sharding.stack_trees([sparc.Episode(*sharding.fetch_to_host(episodes[:3]))])
    return stream.Stream(adapter.source, adapter.settings, lanes, lambda _: adapter.backbone, cache=cache)


def _time_scan(adapter: sparc.Adapter, episodes: sparc.Episode) -> dict[str, Any]:
    """Time the steps in `run_stream`, as the commands run them, after a warm-up run."""
    case = prepare_stream_case(_build_stream(adapter, episodes))
    start_time = time.perf_counter()
    case.run()
    return {
        "seconds": (time.perf_counter() - start_time) / case.item_count,
        "compile_seconds": case.compile_seconds,
        "program_memory_gb": case.memory_bytes / 1e9,
        "support_losses": [case.first_support_loss],
    }


def time_step(directory: Path) -> dict[str, Any]:
    """Time the workload's steps."""
    return _time_scan(*_load_episodes(directory))


def time_separate_calls(directory: Path) -> dict[str, Any]:
    """Time the same steps, each in a separate call. The first is a warm-up."""
    adapter, episodes = _load_episodes(directory)
    state, seconds = adapter.init(jax.random.key(0)), []
    for episode in zip(*sharding.fetch_to_host(episodes[:3]), strict=True):
        start_time = time.perf_counter()
        state, _ = jax.block_until_ready(adapter.step(state, sparc.Episode(*episode)))
        seconds.append(time.perf_counter() - start_time)
    return {"seconds": float(np.mean(seconds[1:]))}


def time_first_chunk(directory: Path) -> dict[str, Any]:
    """Time tracing, compiling or loading the stream's program from the cache, and running its first step."""
    single_step = _build_stream(*_load_episodes(directory), cache=Cache())
    start_time = time.perf_counter()
    next(stream.run_stream(single_step, stream.initialize_states(single_step, [0]), chunk_size=1))
    return {"seconds": time.perf_counter() - start_time}


def time_step_with_large_molecule(directory: Path) -> dict[str, Any]:
    """Time the same steps, with a molecule of 150 atoms as the first query."""
    return _time_scan(*_load_episodes(directory, "large_molecule"))


def time_step_with_subnormal_weights(directory: Path) -> dict[str, Any]:
    """Time the same steps with a fifth of the weights nearly subnormal, as unused ones are in released checkpoints."""
    (adapter, episodes), rng = _load_episodes(directory), np.random.default_rng(0)
    source = jax.tree.map(lambda leaf: np.where(rng.random(leaf.shape) < 0.2, 5e-38, leaf), adapter.source)
    return _time_scan(adapter.replace(source=jax.device_put(source)), episodes)


def _time_predict(name: str | Path, queries: Any) -> dict[str, Any]:
    """Return the wall time and this thread's CPU time per spectrum, with an empty cache. The first run is a warm-up."""
    model = sparc.load_model(name)
    for _ in range(2):
        with tempfile.TemporaryDirectory() as cache:
            start_time, thread_seconds = time.perf_counter(), time.thread_time()
            count = len(sparc.predict(queries, model=model, cache_dir=cache))
            seconds, thread_seconds = time.perf_counter() - start_time, time.thread_time() - thread_seconds
    return {"seconds": seconds / count, "host_seconds": thread_seconds / count}


def time_frozen(directory: Path) -> dict[str, Any]:
    """Time prediction from SMILES. The peer's first batch of eight is its warm-up, so it is omitted here too."""
    names = {"smiles": "smiles", "adduct_name": "adduct", "energy_ev": "energy_ev", "instrument_name": "instrument"}
    records = json.loads(gzip.decompress((directory / "frozen.json.gz").read_bytes()))["records"][8:]
    return _time_predict(
        directory / "model", [{column: record[field] for field, column in names.items()} for record in records]
    )


def measure_rate(directory: Path) -> dict[str, Any]:
    """Measure XLA's rate for one large matrix product."""
    jitted = jax.jit(matmul)
    return {"gflops": measure_matmul_rate(jnp.ones, lambda left, right: jitted(left, right).block_until_ready())}


CASES = {
    "step": time_step,
    "first_chunk": time_first_chunk,
    "calls": time_separate_calls,
    "large_molecule": time_step_with_large_molecule,
    "subnormal": time_step_with_subnormal_weights,
    "frozen": time_frozen,
    "rate": measure_rate,
}

if __name__ == "__main__":
    enable_compilation_cache()
    precision = sys.argv[3] if len(sys.argv) > 3 else "float32"
    with set_matmul_precision(precision):
        result = CASES[sys.argv[1]](Path(sys.argv[2]))
    print(
        json.dumps(
            result | {"precision": precision, "peak_gb": _get_peak_memory_gb(), "device": jax.devices()[0].device_kind}
        )
    )
