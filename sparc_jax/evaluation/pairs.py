"""Pair predictions with measurements by id, and score them. This module needs neither JAX nor RDKit."""

import collections
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sparc_jax.data.record import Record, Rejection, get_field
from sparc_jax.data.structures import PRECURSOR_MISMATCH_DA
from sparc_jax.evaluation.metrics import CONVENTIONS, Metrics, compute_metrics, resolve_tolerance
from sparc_jax.io.export import import_optional
from sparc_jax.runtime.errors import SparcError

_DEFAULT_MODEL_NAME = "iceberg"  # the model of files that do not name theirs


class Pair(NamedTuple):
    """A prediction, its measurement, their scores, and the m/z tolerance in Da of the convention "peaks"."""

    predicted: Record
    measured: Record
    metrics: Metrics
    tolerance: float

    @property
    def has_precursor_mismatch(self) -> bool:
        """Whether the two spectra state precursors of different ions."""
        predicted_mz, measured_mz = self.predicted.precursor_mz, self.measured.precursor_mz
        max_error_da = max(PRECURSOR_MISMATCH_DA, self.measured.accuracy.precursor_da)
        return bool(predicted_mz and measured_mz and abs(predicted_mz - measured_mz) > max_error_da)

    def __repr__(self) -> str:
        return f"<Pair {self.measured.id!r}, cosine {self.metrics.cosine:.3f}>"


@dataclass(frozen=True)
class Evaluation:
    """The result of `evaluate`.

    Attributes:
        pairs: Every measured spectrum that has a prediction, with its scores.
        missing: The ids of the measured spectra without a prediction.
        rejected: The rows of either input that cannot be scored.
        convention: A key of `CONVENTIONS`.
    """

    pairs: list[Pair]
    missing: list[str]
    rejected: list[Rejection]
    convention: str

    def __repr__(self) -> str:
        return f"<Evaluation of {len(self.pairs)} spectra, mean cosine {self.summary()['cosine']:.3f}>"

    @property
    def model_names(self) -> list[str]:
        """The models that made the predictions."""
        return self.get_field_values("model") or [_DEFAULT_MODEL_NAME]

    @property
    def is_adapted(self) -> bool:
        """Whether a library changed any prediction."""
        return "true" in self.get_field_values("adapted") or bool(self.get_field_values("measured"))

    def get_field_values(self, name: str) -> list[str]:
        """Return the distinct values of the predictions' field `name`, such as "model"."""
        return list(dict.fromkeys(filter(None, (get_field(pair.predicted.fields, name) for pair in self.pairs))))

    def format_tolerances(self) -> str:
        """Return the tolerance as text, such as "0.5 Da", with a spectrum count for each if there are several."""
        counts = collections.Counter(pair.tolerance for pair in self.pairs)
        if len(counts) == 1:
            return f"{self.pairs[0].tolerance:g} Da"
        return " or ".join(f"{tolerance:g} Da (n = {count:,})" for tolerance, count in sorted(counts.items()))

    def to_frame(self) -> Any:
        """Return a `pandas.DataFrame` with each pair's id, confidence and metrics, and its tolerance if it has one."""
        pandas = import_optional("pandas")
        frame = pandas.DataFrame([pair.metrics for pair in self.pairs], columns=Metrics._fields)
        confidences = [get_field(pair.predicted.fields, "confidence") for pair in self.pairs]
        frame.insert(0, "id", [pair.measured.id for pair in self.pairs])
        frame.insert(1, "confidence", pandas.to_numeric(confidences, errors="coerce"))
        if self.convention == "peaks":
            frame["tolerance"] = [pair.tolerance for pair in self.pairs]
        return frame

    def summary(self) -> dict[str, Any]:
        """Return the mean of each metric, the counts, and the convention with its tolerance."""
        description = CONVENTIONS[self.convention].format(tolerance=self.format_tolerances())
        return {
            **compute_mean_metrics(self.pairs)._asdict(),
            "n": len(self.pairs),
            "missing": len(self.missing),
            "unusable": len(self.rejected),
            "in_library": sum(get_field(pair.predicted.fields, "in_library") == "true" for pair in self.pairs),
            "convention": f"{self.convention}: {description}",
        }


def compute_mean_metrics(pairs: Sequence[Pair]) -> Metrics:
    """Return the mean of each metric over `pairs`."""
    return Metrics(*np.mean([pair.metrics for pair in pairs], axis=0).tolist())


def score_pair(predicted: Record, measured: Record, convention: str, tolerance: float | None) -> Pair:
    """Score one prediction. If `tolerance` is None, that of the measured spectrum applies."""
    tolerance = resolve_tolerance(measured, tolerance)
    return Pair(predicted, measured, compute_metrics(predicted, measured, convention, tolerance), tolerance)


def pair_spectra(
    predicted: Sequence[Record],
    measured: Sequence[Record],
    usable: Sequence[Record],
    convention: str,
    tolerance: float | None,
) -> tuple[list[Pair], list[str]]:
    """Score the `usable` subset of `measured`. Return the pairs, and the ids that have no prediction.

    Spectra that share an id are paired in order. An unusable one keeps its position if it has a prediction too.
    """
    predictions_by_id, usable_object_ids = _group_by_id(predicted), set(map(id, usable))
    pairs, missing_ids = [], []
    for record_id, measurements in _group_by_id(measured).items():
        predictions = predictions_by_id.get(record_id, [])
        if len(measurements) != len(predictions):
            measurements = [record for record in measurements if id(record) in usable_object_ids]
        if predictions and measurements and len(measurements) != len(predictions):
            raise SparcError(
                f"{measurements[0].file}, line {measurements[0].line}: the id {record_id!r} has {len(measurements)} "
                f"measured and {len(predictions)} predicted spectra; make the ids unique."
            )
        for measurement, prediction in itertools.zip_longest(measurements, predictions):
            if id(measurement) not in usable_object_ids:
                continue
            if prediction is None or prediction.peak_error:
                missing_ids.append(record_id)
            else:
                pairs.append(score_pair(prediction, measurement, convention, tolerance))
    return pairs, missing_ids


def _group_by_id(records: Sequence[Record]) -> dict[str, list[Record]]:
    groups = collections.defaultdict(list)
    for record in records:
        groups[record.id].append(record)
    return groups
