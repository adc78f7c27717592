"""Predict queries along a stream of adaptation steps."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jax.sharding import Mesh

from sparc_jax.adapt import Backbone, Settings
from sparc_jax.adapt.state import Episode
from sparc_jax.backbones.requests import SpectrumRepresentation
from sparc_jax.data.query import Query, Reference
from sparc_jax.methods.postprocessing import QueryResult, SpectrumPostprocessor
from sparc_jax.methods.predictor import Predictor
from sparc_jax.methods.resume import run_resumable_stream
from sparc_jax.methods.stream import Stream, initialize_states
from sparc_jax.methods.supports import build_episodes, retrieve_supports
from sparc_jax.runtime import sharding
from sparc_jax.runtime.errors import SparcError


class Lanes(NamedTuple):
    """For each lane, the order of its queries and the seed of its restoration."""

    orders: np.ndarray
    seeds: Sequence[int]
    mesh: Mesh | None = None


def build_stream(
    predictor: Predictor,
    settings: Settings,
    representation: SpectrumRepresentation,
    records: Sequence[Query],
    episodes: Episode,
    validation: Sequence[Reference] = (),
) -> Stream:
    """Return a stream of `[lanes, episodes]` that index `records`. The model gets only the records that they use."""
    all_records = [*records, *validation]

    def load_backbone(indices: Sequence[int]) -> Backbone:
        return predictor.build_backbone([all_records[index] for index in indices], representation)

    validation_indices = range(len(records), len(all_records))
    return Stream(
        predictor.model.params, settings, episodes, load_backbone, validation_indices, predictor.context.cache
    )


def adapt_queries(
    postprocessor: SpectrumPostprocessor,
    queries: Sequence[Query],
    seed: int,
    *,
    lanes: Lanes | None = None,
    checkpoint_directory: Path | None = None,
    across_hosts: bool = False,
) -> Iterator[list[QueryResult]]:
    """Step through the queries from the postprocessor's fitted weights, and yield each step's result in every lane.

    By default there is one lane. With `across_hosts`, every host must make this call, and they divide the queries if
    these take no step.
    """
    if not queries:
        return
    lanes = lanes or Lanes(np.arange(len(queries))[None], [seed])
    config, library = postprocessor.config, postprocessor.library
    predictor = postprocessor.predictor
    supports = retrieve_supports(config, library.index, queries, seed)
    if config.settings.steps or len(lanes.orders) > 1:
        episodes = sharding.index_tree(build_episodes(supports, len(library), config.k), lanes.orders)
        records = [*library.references, *queries]
        stream = build_stream(predictor, config.settings, config.representation, records, episodes, library.validation)
        steps = _run_steps(predictor, stream, queries, lanes, checkpoint_directory)
    else:  # the weights do not change between queries, so they can share batches
        ordered = [queries[index] for index in lanes.orders[0]]
        steps = ([QueryResult(peaks)] for peaks in predictor.predict_peaks(ordered, across_hosts=across_hosts))
    lane_results = []
    for lane, (order, lane_steps) in enumerate(zip(lanes.orders, itertools.tee(steps, len(lanes.orders)), strict=True)):
        lane_queries, lane_supports = [queries[index] for index in order], [supports[index] for index in order]
        results = _check_lane_results(lane_queries, lane_steps, lane)
        lane_results.append(postprocessor.process_results(lane_queries, lane_supports, results))
    yield from map(list, zip(*lane_results, strict=True))


def _check_lane_results(
    queries: Sequence[Query], steps: Iterator[list[QueryResult]], lane: int
) -> Iterator[QueryResult]:
    """Yield one lane's results, and raise if adaptation diverges."""
    for query, results in zip(queries, steps, strict=True):
        peaks = results[lane].peaks
        if not len(peaks.mz) or not np.isfinite(peaks.intensity).all():
            raise SparcError(f"Adaptation diverged, and left {query.id} no peaks; lower the learning rate.")
        yield results[lane]


def _run_steps(
    predictor: Predictor, stream: Stream, queries: Sequence[Query], lanes: Lanes, checkpoint_directory: Path | None
) -> Iterator[list[QueryResult]]:
    query_indices = iter(lanes.orders.T)
    for outcomes in run_resumable_stream(
        stream, initialize_states(stream, lanes.seeds), checkpoint_directory, lanes.mesh
    ):
        for column in range(outcomes.compact.shape[1]):
            results = []
            for lane, index in enumerate(next(query_indices)):
                compact, trials = sharding.index_tree(outcomes, (lane, column))
                results.append(QueryResult(predictor.decode_peaks(queries[index], compact), trials=trials))
            yield results
