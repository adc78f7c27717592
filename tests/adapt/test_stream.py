import chex
import jax
import numpy as np
import pytest

from sparc_jax.methods import stream as streams
from sparc_jax.methods.streaming import build_stream
from sparc_jax.methods.supports import build_episodes, retrieve_supports
from sparc_jax.options import Options
from sparc_jax.runtime import sharding
from sparc_jax.workflows.run import build_method, load_library, load_queries, start_run

ORDERS = np.array([[0, 1, 2, 3, 4], [3, 0, 4, 2, 1], [4, 3, 2, 1, 0], [1, 4, 0, 3, 2]])


@pytest.fixture(scope="module")
def run_lanes(lab, small):
    context = start_run(
        Options(model=small, library=lab / "library.mgf", preset="paper", set={"k": 10, "learning_rate": 1e-3})
    )
    method = build_method(context)
    library = load_library(context, method)
    queries = load_queries(context, context.loader.load_structures(lab / "queries.mgf"), library).queries
    episodes = build_episodes(retrieve_supports(method.config, library.index, queries, 0), len(library), 10)

    def run(lanes, **options):
        stream = build_stream(
            context.source,
            method.config.settings,
            method.config.representation,
            [*library.references, *queries],
            sharding.index_tree(episodes, ORDERS[lanes]),
        )
        chunks = streams.run_stream(stream, streams.initialize_states(stream, lanes), **options)
        return jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *(chunk.outcomes for chunk in chunks))

    return run


def test_chunks_and_windows_change_nothing_beyond_rounding(run_lanes, monkeypatch):
    expected = run_lanes([0])
    monkeypatch.setattr(streams, "RECORD_CAPACITY", 4)
    chex.assert_trees_all_close(run_lanes([0], chunk_size=2), expected, atol=1e-5, rtol=1e-4)


def test_each_vmapped_order_equals_that_order_alone(run_lanes):
    vmapped = run_lanes([0, 1, 2, 3])
    for lane in range(4):
        chex.assert_trees_all_close(sharding.index_tree(vmapped, [lane]), run_lanes([lane]), atol=1e-5, rtol=1e-4)
    assert np.abs(vmapped.compact[0, 0] - vmapped.compact[2, 4]).max() > 1e-3  # the same query, first and last
