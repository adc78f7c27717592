"""Matplotlib figures. They use no global pyplot state, and never parse users' text as mathematics."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sparc_jax.data.binning import find_largest
from sparc_jax.data.record import Prediction, Record
from sparc_jax.evaluation.metrics import check_convention, find_matched_peaks, resolve_tolerance, scale_to_base_peak
from sparc_jax.io.read import read
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.files import PathLike, write_atomically

_BLUE, _DARK_GRAY, _ORANGE = "#1565c0", "#333333", "#e65100"
_MAX_DRAWN_PEAKS = 500
_MIN_LABELED_INTENSITY = 0.005  # of the base peak
_MIN_LABEL_DISTANCE = 1 / 14  # of the highest m/z
_MIN_PLOTTED_LOSS = 1e-12


def create_figure(width: float, height: float, row_count: int = 1) -> tuple[Figure, Any]:
    """Return a figure of this size in inches, and its axes, which share the x axis."""
    figure = Figure(figsize=(width, height), dpi=130, layout="constrained")
    panels = figure.subplots(row_count, sharex=True)
    for axes in np.atleast_1d(panels):
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def save_figure(figure: Figure, path: PathLike) -> None:
    """Write a PNG file."""
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, format="png")


def select_labeled_peaks(record: Record, count: int) -> list[int]:
    """Return the indices of up to `count` strong peaks whose labels do not overlap, by ascending m/z."""
    indices: list[int] = []
    heights = scale_to_base_peak(record.intensity)
    for index in find_largest(heights, 10 * count).tolist():
        is_isolated = (np.abs(record.mz[indices] - record.mz[index]) > record.mz.max() * _MIN_LABEL_DISTANCE).all()
        if len(indices) < count and is_isolated and heights[index] >= _MIN_LABELED_INTENSITY:
            indices.append(index)
    return sorted(indices, key=record.mz.__getitem__)


def mirror_plot(
    predicted: Any,
    measured: Any,
    axes: Axes | None = None,
    labels: int = 5,
    name: str = "predicted",
    *,
    convention: str = "peaks",
    tolerance: float | None = None,
) -> Axes:
    """Draw a prediction upward and a measurement downward, on a square-root scale.

    Peaks that `evaluate` would match are blue or black, and all others are orange.

    Args:
        predicted: An item of what `predict` returns, a record, a matchms spectrum, or a dictionary with "peaks".
        measured: Any of the same.
        axes: Where to draw. By default, on a new figure.
        labels: The number of peaks to label in each half, with their m/z and any known formula.
        name: The label of the upper half.
        convention: As in `evaluate`.
        tolerance: As in `evaluate`.

    Returns:
        The axes.

    Example:
        >>> predicted = {"peaks": [(110.0600, 100), (152.0706, 40)]}
        >>> measured = {"peaks": [(110.0602, 100), (152.1013, 35)]}
        >>> mirror_plot(predicted, measured).get_title("right")
        '1 of 2 measured peaks matched within 0.01 Da'
    """
    check_convention(convention, tolerance)
    formulas = predicted.formulas if isinstance(predicted, Prediction) else []
    predicted, measured = _convert_to_record(predicted, "predicted"), _convert_to_record(measured, "measured")
    axes = axes or create_figure(8, 3.4)[1]
    matches = find_matched_peaks(predicted, measured, convention, tolerance)
    _draw_spectrum(axes, predicted, matches.predicted, 1, name)
    _draw_spectrum(axes, measured, matches.measured, -1, "measured")
    _label_peaks(axes, predicted, labels, 1, formulas)
    _label_peaks(axes, measured, labels, -1, [])
    rule = f"within {resolve_tolerance(measured, tolerance):g} Da" if convention == "peaks" else f"in {convention} bins"
    title = f"{matches.measured.sum()} of {len(measured.mz)} measured peaks matched {rule}"
    axes.set_title(title, loc="right", fontsize=8)
    axes.set_title("orange: not matched", loc="left", fontsize=8, color=_ORANGE)
    axes.axhline(0, color="black", linewidth=0.6)
    axes.set_yticks([-1, -0.5, 0, 0.5, 1], ["100", "25", "0", "25", "100"])
    axes.set(xlabel="m/z", ylabel="% of base peak (root scale)", ylim=(-1.45, 1.45))
    return axes


def _convert_to_record(spectrum: Any, parameter: str) -> Record:
    if isinstance(spectrum, Prediction | Record):
        return spectrum.record if isinstance(spectrum, Prediction) else spectrum
    if not (isinstance(spectrum, Mapping) or hasattr(spectrum, "peaks")):
        raise SparcError(
            f"{parameter} must be one prediction, record, matchms spectrum or dictionary, "
            f"got {type(spectrum).__name__}."
        )
    records, rejected = read([spectrum])
    if rejected or not len(records[0].mz):
        reason = rejected[0].reason if rejected else records[0].peak_error or "it has no peaks"
        raise SparcError(f"{parameter} cannot be plotted: {reason}.")
    return records[0]


def _draw_spectrum(axes: Axes, record: Record, is_matched: np.ndarray, sign: int, label: str) -> None:
    """Draw one half of a mirror plot: the upper if `sign` is 1, and the lower if it is -1."""
    color = _BLUE if sign > 0 else _DARK_GRAY
    heights = np.sqrt(scale_to_base_peak(record.intensity))
    drawn = find_largest(heights, _MAX_DRAWN_PEAKS)
    for indices, line_color, width in (
        (drawn[~is_matched[drawn]], _ORANGE, 0.8),
        (drawn[is_matched[drawn]], color, 1.6),
    ):
        axes.vlines(record.mz[indices], 0, sign * heights[indices], color=line_color, linewidth=width)
    axes.text(0.01, 0.5 + sign * 0.46, label, color=color, transform=axes.transAxes, va="center", parse_math=False)


def _label_peaks(axes: Axes, record: Record, count: int, sign: int, formulas: Sequence[str]) -> None:
    heights = np.sqrt(scale_to_base_peak(record.intensity))
    style: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "fontsize": 7}
    for index in select_labeled_peaks(record, count):
        tip = record.mz[index], sign * heights[index]
        axes.annotate(f"{record.mz[index]:.3f}", tip, (0, 2 * sign), va="bottom" if sign > 0 else "top", **style)
        if formulas and formulas[index]:
            axes.annotate(formulas[index], tip, (0, 10), va="bottom", **style)


def plot_histogram(scores: np.ndarray, label: str, frozen_scores: np.ndarray | None = None) -> Figure:
    """Plot the distribution of a score between 0 and 1, and that of `frozen_scores` as an outline."""
    figure, axes = create_figure(8, 2.4)
    bins = np.linspace(0, 1, 41)
    axes.hist(scores.clip(0, 1), bins, color=_BLUE, label="adapted")
    if frozen_scores is not None:
        axes.hist(frozen_scores.clip(0, 1), bins, histtype="step", color=_ORANGE, linewidth=1.5, label="frozen")
        _add_legend(axes)
    axes.set(xlabel=label, ylabel="spectra")
    return figure


def plot_held_out_loss(stage: Mapping[str, Any]) -> Figure:
    """Plot the held-out loss during fine-tuning, and the selected checkpoint, from the log's key "stage"."""
    figure, axes = create_figure(8, 2.4)
    steps, losses = np.array(stage["held_out_loss"], float).T
    axes.plot(steps, losses, "o-", markersize=4, color=_BLUE, label=f"{stage['held_out']:,} held-out spectra")
    axes.axvline(stage["steps"], color=_ORANGE, linestyle="--", linewidth=1, label="selected checkpoint")
    axes.set(xlabel="step", ylabel="held-out loss")
    _add_legend(axes)
    return figure


def plot_run_log(log: Sequence[Mapping[str, Any]]) -> Figure:
    """Plot each query's similarity to its nearest support, and the losses and acceptance rate if steps were taken."""
    has_steps = any(entry["trials"] for entry in log)
    figure, panels = create_figure(8, 5, row_count=3) if has_steps else create_figure(8, 2.2)
    if has_steps:
        _draw_steps(log, *panels[:2])
    axes = np.atleast_1d(panels)[-1]
    axes.plot([max(entry["similarity"], default=np.nan) for entry in log], ".", markersize=3, color=_BLUE)
    axes.set(ylabel="nearest support", xlabel="query", ylim=(0, 1.05))
    return figure


def _draw_steps(log: Sequence[Mapping[str, Any]], loss_axes: Axes, acceptance_axes: Axes) -> None:
    for key, color in (("support_loss", _BLUE), ("consistency_loss", _ORANGE)):
        losses = np.array([entry.get(key) for entry in log], float)
        if (is_plotted := losses > _MIN_PLOTTED_LOSS).any():
            label = key.replace("_", " ")
            loss_axes.semilogy(np.where(is_plotted, losses, np.nan), ".", markersize=3, color=color, label=label)
            _add_legend(loss_axes)
    accepted_counts, trial_counts = (np.cumsum([entry[key] for entry in log]) for key in ("accepted", "trials"))
    acceptance_axes.plot(accepted_counts / np.maximum(trial_counts, 1), color=_BLUE)
    loss_axes.set(ylabel="loss")
    acceptance_axes.set(ylabel="acceptance rate", ylim=(-0.05, 1.05))


def _add_legend(axes: Axes) -> None:
    axes.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))


def plot_order_spread(summary: Mapping[str, Any]) -> Figure:
    """Plot the mean cosine of each order, and that of each seed of the control."""
    figure, axes = create_figure(8, 2.2)
    groups = {"orders and seeds": summary, "one order, other seeds": summary["control"] or {"cosine": []}}
    for row, (group, color) in enumerate(zip(groups.values(), (_BLUE, _ORANGE), strict=True)):
        axes.plot(group["cosine"], [row] * len(group["cosine"]), "o", color=color, alpha=0.6)
    axes.set_yticks([0, 1], list(groups))
    axes.ticklabel_format(axis="x", useOffset=False)
    axes.set(xlabel=f"mean cosine (frozen: {summary['frozen_cosine']:.3f})", ylim=(1.6, -0.6))
    return figure
