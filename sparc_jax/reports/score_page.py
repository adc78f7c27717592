"""The page of an evaluation or an order study: a summary, figures, and the best, median and worst spectra.

Its size does not grow with the number of spectra.
"""

import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure

from sparc_jax.data.record import Prediction, Record, get_field
from sparc_jax.evaluation.metrics import compute_metrics
from sparc_jax.reports import plots
from sparc_jax.reports.orders import OrderStudy
from sparc_jax.reports.rendering import encode_image, write_page
from sparc_jax.runtime.files import PathLike

_CASES_PER_SECTION, _LABEL_COUNT = 3, 5
_CASE_METRICS = ("cosine", "entropy_similarity", "f1", "unreached")


class Case(NamedTuple):
    """A measured spectrum that the page plots.

    Attributes:
        measured: The measurement.
        predictions: Its predictions by label. The page draws the structure and fragments of the last.
        convention: The convention under which they are scored.
        tolerance: In Da, for the convention "peaks". If None, that of the measurement.
    """

    measured: Record
    predictions: Mapping[str, Prediction | Record]
    convention: str = "peaks"
    tolerance: float | None = None


def select_cases(scores: np.ndarray) -> dict[str, list[int]]:
    """Return the indices of the best, median and worst scores by section title. No index occurs twice.

    Example:
        >>> select_cases(np.array([0.5, 0.9, 0.1]))
        {'Best': [1], 'Median': [0], 'Worst': [2]}
    """
    order = np.argsort(-scores, kind="stable").tolist()
    count = min(_CASES_PER_SECTION, max(len(order) // 3, 1))
    sections = {
        "Best": order[:count],
        "Median": order[count:-count][max(len(order) - 3 * count, 0) // 2 :][:count],
        "Worst": order[count:][-count:],
    }
    return {title: indices for title, indices in sections.items() if indices}


def write_orders_report(
    path: PathLike, study: OrderStudy, predictions: Sequence[Prediction], measured: Sequence[Record], convention: str
) -> None:
    """Write the page of an order study. `predictions` are those of the first order."""
    summary, cosines = study.summary(), study.scores[0, :, 0]
    figures = {
        "Distribution": plots.plot_histogram(cosines, "cosine in the first order"),
        "Mean cosine of each run": plots.plot_order_spread(summary),
    }
    sections = {
        title: [Case(measured[index], {"predicted": predictions[index]}, convention) for index in indices]
        for title, indices in select_cases(cosines).items()
    }
    write_score_page(path, "Order study", summary, figures, sections)


def write_score_page(
    path: PathLike,
    title: str,
    summary: Mapping[str, Any],
    figures: Mapping[str, Figure],
    sections: Mapping[str, Sequence[Case]],
    conclusion: str = "",
) -> None:
    """Write the page. It opens with `conclusion`; `figures` and `sections` are keyed by their headings."""
    write_page(
        path,
        "scores.html",
        title=title,
        conclusion=conclusion,
        summary=summary,
        figures={heading: _encode_figure(figure) for heading, figure in figures.items()},
        sections={heading: list(map(_render_case, cases)) for heading, cases in sections.items()},
    )


def _render_case(case: Case) -> dict[str, Any]:
    measured, predictions, convention, tolerance = case
    figure, panels = plots.create_figure(8, 0.8 + 2.6 * len(predictions), row_count=len(predictions))
    rows, captions = [], []
    for axes, (label, prediction) in zip(np.atleast_1d(panels), predictions.items(), strict=True):
        record = prediction.record if isinstance(prediction, Prediction) else prediction
        plots.mirror_plot(prediction, measured, axes, _LABEL_COUNT, label, convention=convention, tolerance=tolerance)
        axes.label_outer()
        metrics = compute_metrics(record, measured, convention, tolerance)
        rows.append([label, *(getattr(metrics, name) for name in _CASE_METRICS)])
        captions.append(f"{label}: {axes.get_title('right')}")
    name = get_field(record.fields, "name")
    conditions = [name != measured.id and name, record.adduct and record.adduct.name, record.energy, record.instrument]
    return {
        "id": measured.id,
        "conditions": [str(condition) for condition in conditions if condition],
        "plot": _encode_figure(figure),
        "caption": "; ".join(captions),
        "columns": ["", *_CASE_METRICS],
        "rows": rows,
        "structure": _render_structure(prediction) if isinstance(prediction, Prediction) else None,
    }


def _render_structure(prediction: Prediction) -> dict[str, Any]:
    from sparc_jax.chem.depict import draw_molecule  # a run without a report needs no RDKit

    record, formulas = prediction.record, prediction.formulas
    molecule = record.ion.molecule
    fragments = [
        {
            "mz": record.mz[index],
            "formula": formulas[index],
            "image": encode_image("svg+xml", draw_molecule(molecule, prediction.masks[index], (200, 150)).encode()),
        }
        for index in plots.select_labeled_peaks(record, _LABEL_COUNT)
        if prediction.masks[index].any()
    ]
    image = encode_image("svg+xml", draw_molecule(molecule).encode())
    return {"smiles": molecule.smiles, "image": image, "fragments": fragments}


def _encode_figure(figure: Figure) -> str:
    figure.savefig(buffer := io.BytesIO(), format="png")
    return encode_image("png", buffer.getvalue())
