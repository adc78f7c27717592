"""The result of an order study, and its files."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sparc_jax.io.write import open_text, write_table
from sparc_jax.methods.orders import StepDiagnostics
from sparc_jax.reports import plots

FILES = ("summary.json", "queries.tsv", "orders.png")
_COLUMNS = ("kind", "run", "seed", "query", "position", "cosine", "entropy_similarity", "frozen_cosine")
_SENSITIVE_QUERY_COUNT = 10


@dataclass(frozen=True)
class OrderStudy:
    """The results of each query in each run: first the orders, then the controls.

    Attributes:
        ids: The query ids.
        count: The number of runs that are orders.
        seeds: Each run's restoration seed.
        positions: The position of each query in each run, `[runs, queries]`.
        scores: The cosine and entropy similarity, `[runs, queries, 2]`.
        frozen: The same without adaptation, `[queries, 2]`.
        diagnostics: The rollbacks, losses, restored counts and drift, each `[runs, queries]`.
        settings: The model, preset and every setting of the study.
        versions: The software versions.
    """

    ids: list[str]
    count: int
    seeds: list[int]
    positions: np.ndarray
    scores: np.ndarray
    frozen: np.ndarray
    diagnostics: StepDiagnostics
    settings: dict[str, Any]
    versions: dict[str, str]

    def __repr__(self) -> str:
        return f"<OrderStudy of {len(self.ids)} queries in {self.count} orders>"

    def summary(self) -> dict[str, Any]:
        """Return the content of summary.json: statistics of the orders and the controls, settings and versions."""
        cosines, control = self.scores[: self.count, :, 0], self.scores[self.count :, :, 0]
        sensitive = np.argsort(-np.ptp(cosines, axis=0), kind="stable")[:_SENSITIVE_QUERY_COUNT]
        return {
            "n": len(self.ids),
            "frozen_cosine": float(self.frozen[:, 0].mean()),
            **_summarize_cosines(cosines),
            "entropy_similarity": self.scores[: self.count, :, 1].mean(axis=1).tolist(),
            **self._summarize_steps(slice(self.count)),
            "control": _summarize_cosines(control) | self._summarize_steps(slice(self.count, None))
            if len(control)
            else None,
            "most_sensitive": [
                {"query": self.ids[i], "lowest": float(cosines[:, i].min()), "highest": float(cosines[:, i].max())}
                for i in sensitive
            ],
            "settings": self.settings,
            "versions": self.versions,
        }

    def _summarize_steps(self, runs: slice) -> dict[str, Any]:
        """Return each run's rollback count and mean losses. A mean is None if the run has no finite loss."""
        summary = {"rollbacks": np.nansum(self.diagnostics.rollbacks[runs], axis=1).astype(int).tolist()}
        for name in ("support_loss", "consistency_loss"):
            summary[name] = np.ma.masked_invalid(getattr(self.diagnostics, name)[runs]).mean(axis=1).tolist()
        return summary


def _summarize_cosines(cosines: np.ndarray) -> dict[str, Any]:
    means, ddof = cosines.mean(axis=1), int(len(cosines) > 1)
    return {
        "cosine": means.tolist(),
        "mean": float(means.mean()),
        "std": float(means.std(ddof=ddof)),
        "range": [float(means.min()), float(means.max())],
        "std_of_a_query": float(cosines.std(axis=0, ddof=ddof).mean()),
    }


def write_study(study: OrderStudy, paths: Sequence[Path]) -> None:
    """Write `FILES` to `paths`."""
    summary_path, table_path, plot_path = paths
    summary = study.summary()
    with open_text(summary_path) as file:
        json.dump(summary, file, indent=2)
    write_table(table_path, (*_COLUMNS, *StepDiagnostics._fields), _build_rows(study))
    plots.save_figure(plots.plot_order_spread(summary), plot_path)


def _build_rows(study: OrderStudy) -> Iterator[tuple[Any, ...]]:
    for run, seed in enumerate(study.seeds):
        kind, run_index = ("order", run) if run < study.count else ("control", run - study.count)
        for query, query_id in enumerate(study.ids):
            cosine, entropy_similarity = study.scores[run, query]
            yield (
                kind,
                run_index,
                seed,
                query_id,
                study.positions[run, query],
                cosine,
                entropy_similarity,
                study.frozen[query, 0],
                *(_format_diagnostic(values[run, query]) for values in study.diagnostics),
            )


def _format_diagnostic(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.8g}"
