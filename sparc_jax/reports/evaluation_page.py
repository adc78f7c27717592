"""The evaluation report, which compares the predictions with those of a frozen model."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from sparc_jax.evaluation.comparison import CosineComparison
from sparc_jax.evaluation.metrics import Metrics
from sparc_jax.evaluation.pairs import Evaluation, Pair, compute_mean_metrics
from sparc_jax.io.predictions import LogEntry
from sparc_jax.reports import plots
from sparc_jax.reports.score_page import Case, write_score_page
from sparc_jax.runtime.files import PathLike

_ADAPTATION_VERDICTS = {
    1: "Adapting helped",
    0: "Adapting did not clearly help",
    -1: "Adapting made the predictions worse",
}
_MODEL_VERDICTS = {1: "better than", 0: "not clearly different from", -1: "worse than"}


class FrozenBaseline(NamedTuple):
    """The predictions of a model without a library.

    Attributes:
        model_name: The model's name.
        pairs: The scored frozen predictions, by the index of the evaluated pair.
        comparison: The change from them to the evaluated predictions.
    """

    model_name: str
    pairs: dict[int, Pair]
    comparison: CosineComparison


def write_evaluation_report(
    path: PathLike,
    evaluation: Evaluation,
    baseline: FrozenBaseline | None,
    log: Sequence[LogEntry],
    sections: Mapping[str, Sequence[Case]],
) -> None:
    """Write the page. `sections` holds the spectra to plot, and `log` may be empty."""
    summary, figures = _build_summary(evaluation, baseline, log), _plot_figures(evaluation, baseline, log)
    write_score_page(path, "Evaluation", summary, figures, sections, format_conclusion(evaluation, baseline))


def format_conclusion(evaluation: Evaluation, baseline: FrozenBaseline | None) -> str:
    """Return the page's opening sentences, which state whether adapting helped."""
    summary = evaluation.summary()
    if baseline is None:
        cause = (
            "Whether adapting helped is unknown: that needs the frozen model (--model) and the spectra's structures"
            if evaluation.is_adapted
            else "These predictions were not adapted to a library"
        )
        return f"{cause}. The mean cosine is {summary['cosine']:.3f} (n = {summary['n']:,})."
    comparison = baseline.comparison
    if evaluation.is_adapted and evaluation.model_names == [baseline.model_name]:
        verdict = _ADAPTATION_VERDICTS[comparison.direction]
    else:
        verdict = f"These predictions are {_MODEL_VERDICTS[comparison.direction]} those of {baseline.model_name}"
    uncertainty = "one molecule gives no confidence interval"
    if comparison.interval:
        uncertainty = "95% interval of the change: {:+.3f} to {:+.3f}".format(*comparison.interval)
    conclusion = (
        f"{verdict}: the mean cosine is {comparison.mean:.3f}, against {comparison.baseline_mean:.3f} for the frozen "
        f"model ({uncertainty}). It is higher for {comparison.higher_count:,} of {comparison.spectrum_count:,} "
        f"spectra and lower for {comparison.lower_count:,}."
    )
    if summary["in_library"]:
        conclusion += f" The library has the molecule of {summary['in_library']:,}, so expect less on new molecules."
    return conclusion


def _build_summary(evaluation: Evaluation, baseline: FrozenBaseline | None, log: Sequence[LogEntry]) -> dict[str, Any]:
    libraries = evaluation.get_field_values("library") or (log[0].get("libraries", []) if log else [])
    sources = {"model": evaluation.get_field_values("model") or None, "library": libraries or None}
    if baseline is None:
        return sources | evaluation.summary()
    frozen_means = compute_mean_metrics(list(baseline.pairs.values()))
    means = compute_mean_metrics([evaluation.pairs[index] for index in baseline.pairs])
    scores = [
        {"mean": name.replace("_", " "), "frozen": frozen, "adapted": adapted, "change": f"{adapted - frozen:+.4f}"}
        for name, frozen, adapted in zip(Metrics._fields, frozen_means, means, strict=True)
    ]
    counts = {name: value for name, value in evaluation.summary().items() if name not in Metrics._fields}
    return sources | {"frozen_model": baseline.model_name, "scores": scores, "compared": len(baseline.pairs)} | counts


def _plot_figures(
    evaluation: Evaluation, baseline: FrozenBaseline | None, log: Sequence[LogEntry]
) -> dict[str, Figure]:
    cosines = np.array([pair.metrics.cosine for pair in evaluation.pairs])
    frozen_cosines = np.array([pair.metrics.cosine for pair in baseline.pairs.values()]) if baseline else None
    figures = {"Distribution": plots.plot_histogram(cosines, "cosine", frozen_cosines)}
    if log and log[0].get("stage", {}).get("held_out_loss"):
        figures["Fine-tuning"] = plots.plot_held_out_loss(log[0]["stage"])
    if log:
        figures["Queries in run order"] = plots.plot_run_log(log)
    return figures
