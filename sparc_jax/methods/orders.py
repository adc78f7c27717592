"""Adapt over the same measured queries in several orders."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from sparc_jax.adapt.state import Trial
from sparc_jax.data.query import Query
from sparc_jax.data.record import Prediction, Record
from sparc_jax.evaluation.metrics import compute_metrics
from sparc_jax.methods.adapted_model import AdaptedModel
from sparc_jax.methods.streaming import Lanes
from sparc_jax.runtime import sharding
from sparc_jax.runtime.accelerator import is_accelerator_backend


class StepDiagnostics(NamedTuple):
    """The diagnostics of each query's step, as `[runs, queries]` arrays. They are NaN for a query without a trial.

    Attributes:
        rollbacks: The number of rejected trials.
        support_loss: The support loss before the first trial.
        consistency_loss: The query loss before the first trial.
        restored_count: The number of weights restored in all trials.
        drift: The distance of the student from the source after the last trial.
    """

    rollbacks: np.ndarray
    support_loss: np.ndarray
    consistency_loss: np.ndarray
    restored_count: np.ndarray
    drift: np.ndarray


class OrderScores(NamedTuple):
    """The results of all runs.

    Attributes:
        adapted: The cosine and entropy similarity, `[runs, queries, 2]`.
        frozen: The same for the source model, `[queries, 2]`.
        first_predictions: The predictions of run 0.
        diagnostics: The steps' diagnostics.
        convention: The name of the metrics' convention.
    """

    adapted: np.ndarray
    frozen: np.ndarray
    first_predictions: list[Prediction]
    diagnostics: StepDiagnostics
    convention: str


def draw_runs(query_count: int, order_count: int, control_count: int, seed: int) -> Lanes:
    """Return the file's order, shuffles up to `order_count` in all, then the file's with `control_count` seeds."""
    file_order = np.arange(query_count)
    shuffles = [np.random.default_rng([seed, run]).permutation(query_count) for run in range(1, order_count)]
    seeds = [seed + run for run in (*range(order_count), *range(control_count))]
    return Lanes(np.array([file_order, *shuffles, *[file_order] * control_count]), seeds)


def count_lanes_per_device(runs: Lanes, group: int | None) -> int:
    """Return how many runs each device computes in one `vmap`."""
    # One lane keeps a CPU busy; more of them only take more memory.
    requested = group or (8 if is_accelerator_backend() else 1)
    return min(requested, -(-len(runs.seeds) // jax.device_count()))


def score_runs(
    model: AdaptedModel,
    queries: list[Query],
    measured: list[Record],
    runs: Lanes,
    lanes_per_device: int,
    checkpoint_directory: Path,
) -> OrderScores:
    """Return every query's scores in every run. A query that falls back to the source model keeps its frozen scores."""
    source = model.source
    convention = "iceberg" if model.config.representation == "bins" else "peaks"
    frozen_peaks = source.predict_peaks(queries)
    predictions = [
        source.build_prediction([query], [peaks]) for query, peaks in zip(queries, frozen_peaks, strict=True)
    ]
    frozen = np.array([_score_prediction(*pair, convention) for pair in zip(predictions, measured, strict=True)])
    scores = np.tile(frozen, (len(runs.orders), 1, 1))
    diagnostics = np.full((len(StepDiagnostics._fields), *scores.shape[:2]), np.nan)
    adapted_indices = np.flatnonzero(model.select_and_report(queries))
    adapted_queries = [queries[index] for index in adapted_indices]
    orders = np.searchsorted(adapted_indices, runs.orders[np.isin(runs.orders, adapted_indices)])
    orders = orders.reshape(len(scores), len(adapted_indices))
    mesh = sharding.create_lane_mesh(local=False)
    group_size = lanes_per_device * mesh.size
    with source.context.reporter.track_progress("Adapting in every order", orders.size) as advance:
        for start in range(0, len(scores), group_size):
            lanes = np.arange(start, start + group_size).clip(max=len(scores) - 1)  # the last group repeats a run
            group = Lanes(orders[lanes], [runs.seeds[lane] for lane in lanes], mesh)
            steps = model.stream_results(adapted_queries, group, checkpoint_directory / f"group-{start}")
            for position, results in enumerate(steps):
                for lane, result in dict(zip(lanes.tolist(), results, strict=True)).items():
                    index = adapted_indices[orders[lane, position]]
                    prediction = source.build_prediction([queries[index]], [result.peaks])
                    scores[lane, index] = _score_prediction(prediction, measured[index], convention)
                    if result.trials is not None and len(result.trials.drift):
                        diagnostics[:, lane, index] = _summarize_trials(result.trials)
                    if lane == 0:
                        predictions[index] = prediction
                    advance(1)
    return OrderScores(scores, frozen, predictions, StepDiagnostics(*diagnostics), convention)


def _summarize_trials(trials: Trial) -> tuple[Any, ...]:
    """Return one step's values for the fields of `StepDiagnostics`."""
    # Steps loaded from a format 1 checkpoint have a count of -1.
    restored_count = trials.restored_count.sum() if trials.restored_count.min() >= 0 else np.nan
    rollback_count = (~trials.verdict.accepted).sum()
    return rollback_count, trials.support_loss[0], trials.consistency_loss[0], restored_count, trials.drift[-1]


def _score_prediction(prediction: Prediction, measured: Record, convention: str) -> Sequence[float]:
    metrics = compute_metrics(prediction.record, measured, convention, measured.accuracy.fragment_da)
    return metrics.cosine, metrics.entropy_similarity
