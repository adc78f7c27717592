"""Confidence intervals and Markdown tables for the benchmarks."""

from collections.abc import Iterable, Sequence

import numpy as np


def compute_bootstrap_interval(
    values: np.ndarray, molecules: Sequence[str], resample_count: int = 2000
) -> tuple[float, float, float]:
    """Return the mean of one value for each spectrum, and its 95% interval when molecules are resampled."""
    _, molecule_indices = np.unique(molecules, return_inverse=True)
    sums, counts = np.bincount(molecule_indices, values), np.bincount(molecule_indices)
    resamples = np.random.default_rng(0).integers(len(sums), size=(resample_count, len(sums)))
    low, high = np.quantile(sums[resamples].sum(axis=1) / counts[resamples].sum(axis=1), [0.025, 0.975])
    return float(np.mean(values)), float(low), float(high)


def format_interval(values: np.ndarray, molecules: Sequence[str], form: str = "+.3f") -> str:
    """Return the mean and its bootstrap interval as text."""
    mean, low, high = compute_bootstrap_interval(values, molecules)
    return f"{mean:{form}} ({low:{form}} to {high:{form}})"


def format_markdown_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Return a Markdown table."""
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in (columns, ["---"] * len(columns), *rows))
