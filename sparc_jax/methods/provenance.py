"""The output fields and log entries that say how a spectrum was made."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from sparc_jax.data.query import Query
from sparc_jax.io.predictions import LogEntry, get_passthrough_key
from sparc_jax.library.reference_set import ReferenceSet
from sparc_jax.library.retrieval import Supports
from sparc_jax.methods.config import MethodConfig
from sparc_jax.methods.postprocessing import QueryResult

_NEAREST_REFERENCE_COUNT = 3


def build_fields(
    query: Query,
    results: Sequence[QueryResult],
    confidences: Sequence[float | None],
    model_name: str,
    library: ReferenceSet,
) -> dict[str, str]:
    """Return the query's fields, followed by the provenance of the spectrum that is merged from `results`."""
    fields = {get_passthrough_key(key): value for key, value in query.fields.items()}
    fields["model"] = model_name
    if None not in confidences:
        fields["confidence"] = f"{sum(filter(None, confidences)) / len(confidences):.3f}"
    if not library:
        return fields
    fields["library"] = "; ".join(library.display_names)
    fields["adapted"] = str(any(result.supports for result in results)).lower()
    fields["in_library"] = str(query.molecule.connectivity_key in library.connectivity_keys).lower()
    if measured_ids := [library.references[index].id for result in results for index in result.measurement_indices]:
        fields["measured"] = "; ".join(dict.fromkeys(measured_ids))
    if results[0].supports:
        fields["nearest_references"] = _format_nearest_references(results[0].supports, library)
    return fields


def build_run_entry(library: ReferenceSet, stage_summary: Mapping[str, Any]) -> LogEntry:
    """Return the additional keys of the log's first entry."""
    return {"libraries": library.display_names, **({"stage": stage_summary} if stage_summary else {})}


def build_log_entry(query: Query, result: QueryResult, library: ReferenceSet, config: MethodConfig) -> LogEntry:
    """Return an adapted query's supports, and the losses and verdict of its last trial."""
    assert result.supports
    entry: LogEntry = {
        "query": query.id,
        "support": [library.references[index].id for index in result.supports.indices],
        "similarity": [round(value, 6) for value in result.supports.similarity.tolist()],
        "trials": 0,
        "accepted": 0,
    }
    trials = result.trials
    if trials is None or not len(trials.support_loss):
        return entry
    entry["trials"] = len(trials.support_loss)
    entry["accepted"] = int(trials.verdict.accepted.sum())
    guard = config.values["guard"]
    guard_name = guard if isinstance(guard, str) and guard != "none" else "guard"
    metrics = {
        "support_loss": trials.support_loss,
        "consistency_loss": trials.consistency_loss,
        "smallest_bin_weight": trials.smallest_bin_weight,
        f"{guard_name}_before": trials.verdict.before,
        f"{guard_name}_after": trials.verdict.after,
    }
    for name, values in metrics.items():
        last = float(values[-1])
        entry[name] = last if math.isfinite(last) else None
    return entry


def _format_nearest_references(supports: Supports, library: ReferenceSet) -> str:
    text_by_molecule: dict[str, str] = {}
    for index, similarity in zip(supports.indices, supports.similarity, strict=True):
        reference = library.references[index]
        text_by_molecule.setdefault(reference.molecule.connectivity_key, f"{reference.id} ({similarity:.2f})")
    return "; ".join(list(text_by_molecule.values())[:_NEAREST_REFERENCE_COUNT])
