"""Score predictions against measurements. Without a report, this needs neither JAX nor RDKit."""

from typing import Any

from sparc_jax.data.mass_accuracy import UNIT_TOLERANCE
from sparc_jax.data.record import ReadResult
from sparc_jax.evaluation.metrics import check_convention
from sparc_jax.evaluation.pairs import Evaluation, pair_spectra
from sparc_jax.io.keys import Columns
from sparc_jax.io.loader import InputLoader
from sparc_jax.io.read import Source
from sparc_jax.runtime.context import RunContext
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.files import PathLike, check_output_paths
from sparc_jax.runtime.reporter import Reporter
from sparc_jax.validation.measured import check_measured


def evaluate(
    predicted: Source,
    measured: Source,
    *,
    convention: str = "peaks",
    tolerance: float | None = None,
    column: Columns | None = None,
    report_file: PathLike | None = None,
    log: PathLike | None = None,
    model: Any = None,
    reporter: Reporter | None = None,
) -> Evaluation:
    """Pair spectra by id and score them. Spectra that share an id are paired in order.

    Args:
        predicted: What `predict` returns, or any source of spectra.
        measured: Any source of spectra.
        convention: "peaks", "iceberg" for 0.1 Da bins, or "massspecgym" for 0.01 Da bins and linear intensities.
        tolerance: The largest distance in Da between matched peaks, under "peaks". By default it follows each
            measured spectrum's resolution: 0.01, 0.015 if its m/z have two decimals, or 0.5 at unit resolution.
        column: For tables, the header to read each field from.
        report_file: Where to write an HTML report, which shows frozen spectra beside adapted ones.
        log: The log that `predict_to_file` wrote, for the report.
        model: The model for the report's frozen spectra. By default, the bundled one that the predictions name.
        reporter: Receives warnings and progress; by default warnings go to the `sparc_jax` logger.

    Returns:
        The scores of each pair, with `summary()` and `to_frame()`.

    Example:
        >>> predicted = [{"id": "a", "peaks": [(110.0600, 100), (152.0706, 40)]}]
        >>> measured = [{"id": "a", "instrument": "QQQ", "peaks": [(110.2, 100), (152.2, 40)]}]
        >>> evaluate(predicted, measured)
        <Evaluation of 1 spectra, mean cosine 1.000>
    """
    check_convention(convention, tolerance)
    check_output_paths([report_file], [predicted, measured, log, model])
    reporter = reporter or Reporter()
    if not report_file and (log or model):
        reporter.log_warning("Without --report, --log and --model have no effect.")
    loader = InputLoader(RunContext(reporter=reporter), column)
    predictions, measurements = loader.load_spectra(predicted), loader.load_spectra(measured)
    loader.require_columns()
    usable = measurements.partition(check_measured)
    if not usable.records:
        raise SparcError(f"measured has no spectrum that can be scored; first: {usable.rejected[0]}.")
    pairs, missing_ids = pair_spectra(predictions.records, measurements.records, usable.records, convention, tolerance)
    if not pairs:
        raise SparcError(_describe_unpaired(predictions, usable))
    evaluation = Evaluation(pairs, missing_ids, predictions.rejected + usable.rejected, convention)
    _log_warnings(evaluation, tolerance, reporter)
    if report_file:
        from sparc_jax.workflows.evaluation_report import report_evaluation

        report_evaluation(report_file, evaluation, log, model, reporter)
    return evaluation


def _describe_unpaired(predictions: ReadResult, measurements: ReadResult) -> str:
    spectra = predictions.partition(check_measured)
    if not spectra.records:
        return f"predicted has no spectrum that can be scored; first: {spectra.rejected[0]}."
    return (
        f"predicted and measured have no id in common; first predicted id: {spectra.records[0].id!r}, "
        f"first measured id: {measurements.records[0].id!r}."
    )


def _log_warnings(evaluation: Evaluation, tolerance: float | None, reporter: Reporter) -> None:
    pairs, rejected = evaluation.pairs, evaluation.rejected
    if rejected:
        reporter.log_warning(f"Spectra that cannot be scored: {len(rejected):,}, first {rejected[0]}.")
    reporter.log_count(sum(pair.has_precursor_mismatch for pair in pairs), "Pairs that share an id but not a precursor")
    if tolerance is None:
        effect = (
            f"scored within {UNIT_TOLERANCE:g} Da (--tolerance overrides this)"
            if evaluation.convention == "peaks"
            else f"for which the bins of --convention {evaluation.convention} are too narrow"
        )
        unit_resolution_count = sum(pair.measured.accuracy.is_unit_resolution for pair in pairs)
        reporter.log_count(unit_resolution_count, f"Measured spectra at unit resolution, {effect}")
