"""Predict what the evaluation report shows beside the scores: frozen spectra, and the fragments of plotted peaks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sparc_jax.backbones.loading import BACKBONES, load_bundled_model
from sparc_jax.data.peaks import find_nearest
from sparc_jax.data.query import Query
from sparc_jax.data.record import Prediction, Record, partition_rows
from sparc_jax.evaluation.comparison import compare_cosines
from sparc_jax.evaluation.pairs import Evaluation, score_pair
from sparc_jax.io.run_log import read_run_log
from sparc_jax.options import Options
from sparc_jax.reports.evaluation_page import FrozenBaseline, write_evaluation_report
from sparc_jax.reports.score_page import Case, select_cases
from sparc_jax.runtime.files import PathLike
from sparc_jax.runtime.reporter import Reporter
from sparc_jax.validation.queries import build_query
from sparc_jax.workflows.run import Run, start_run

_ANNOTATION_TOLERANCE_DA = 1e-3


def report_evaluation(
    path: PathLike, evaluation: Evaluation, log_path: PathLike | None, model: Any, reporter: Reporter
) -> None:
    """Write the report. Frozen spectra come from `model`, or else from the bundled one that the predictions name."""
    log = read_run_log(log_path) if log_path else []
    names = evaluation.model_names
    if model is None and len(names) == 1 and names[0] in BACKBONES:
        model = load_bundled_model(names[0])
    run = start_run(Options(model=model), reporter)
    if model is None and evaluation.is_adapted:
        reporter.log_warning(
            f"To see frozen spectra in the report, give the directory of {', '.join(names)} as --model."
        )
    needs_baseline = model is not None and (evaluation.is_adapted or names != [run.source.model.name])
    baseline = _predict_baseline(run, evaluation) if needs_baseline else None
    cosines = np.array([pair.metrics.cosine for pair in evaluation.pairs])
    sections = {
        title: [_build_case(run, evaluation, baseline, index) for index in indices]
        for title, indices in select_cases(cosines).items()
    }
    write_evaluation_report(path, evaluation, baseline, log, sections)


def _predict_baseline(run: Run, evaluation: Evaluation) -> FrozenBaseline | None:
    """Predict and score the evaluated spectra without a library. Return None if the model supports none of them."""
    queries = _build_queries(run, [pair.predicted for pair in evaluation.pairs])
    if not queries:
        return None
    pairs = {}
    with run.reporter.track_progress("Predicting without the library", len(queries)) as advance:
        spectra = run.source.predict_peaks(list(queries.values()))
        for (index, query), peaks in zip(queries.items(), spectra, strict=True):
            pair, frozen = evaluation.pairs[index], query.to_record(peaks.mz, peaks.intensity)
            pairs[index] = score_pair(frozen, pair.measured, evaluation.convention, pair.tolerance)
            advance(1)
    comparison = compare_cosines(
        np.array([pair.metrics.cosine for pair in pairs.values()]),
        np.array([evaluation.pairs[index].metrics.cosine for index in pairs]),
        [query.molecule.connectivity_key for query in queries.values()],
    )
    return FrozenBaseline(run.source.model.name, pairs, comparison)


def _build_case(run: Run, evaluation: Evaluation, baseline: FrozenBaseline | None, index: int) -> Case:
    pair = evaluation.pairs[index]
    records = {"predicted": pair.predicted}
    if baseline and index in baseline.pairs:
        records = {"frozen": baseline.pairs[index].predicted, "adapted": pair.predicted}
    predictions = {label: _annotate_peaks(run, record) for label, record in records.items()}
    tolerance = pair.tolerance if evaluation.convention == "peaks" else None
    return Case(pair.measured, predictions, evaluation.convention, tolerance)


def _annotate_peaks(run: Run, record: Record) -> Prediction | Record:
    """Find the fragments of a file's peaks by predicting its structure again. Without one, return the record."""
    query = _build_queries(run, [record]).get(0)
    if query is None or not len(record.mz):
        return record
    source = run.source
    (peaks,) = source.model.predict_peaks([source.defaults.build_request(query)], source.context, all_peaks=True)
    if not len(peaks.mz):
        return record
    nearest = find_nearest(record.mz, peaks.mz, _ANNOTATION_TOLERANCE_DA)
    is_matched = (nearest >= 0)[:, None]
    annotated = query.to_record(record.mz, record.intensity)
    return Prediction(annotated, peaks.formulas[nearest] * is_matched, peaks.masks[nearest] & is_matched)


def _build_queries(run: Run, records: Sequence[Record]) -> dict[int, Query]:
    """Return, by index, the records that the model can predict. Ids and lines may repeat, so `line` holds the index."""
    rows = run.loader.load_structures([record._replace(line=index) for index, record in enumerate(records)])
    defaults = run.source.defaults
    queries, _ = partition_rows(
        rows.records, lambda row: build_query(row, defaults, defaults.model.adducts, allow_heavy=True)
    )
    return {query.line: query for query in queries}
