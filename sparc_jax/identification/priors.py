"""The evidence about a candidate that does not come from spectra: counts and retention times."""

import collections
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from sparc_jax.data.feature import Feature
from sparc_jax.data.query import Query, Reference
from sparc_jax.data.record import NO_PEAKS
from sparc_jax.identification.candidates import Candidate, is_same_structure
from sparc_jax.io.retention import check_retention_time
from sparc_jax.runtime.errors import SparcError
from sparc_jax.validation.diagnostics import Validated

# Not fitted, as public spectra share no chromatography: a wrong structure elutes within the tolerance one time in 20,
# and the true one outside it one time in 100.
_RETENTION_MATCH_RATIO, _RETENTION_MISMATCH_RATIO = 20.0, 0.01


class StructurePrior(NamedTuple):
    """One candidate's count and retention time, against its feature.

    Attributes:
        log_count: log(1 + count) from the prior column, or 0.
        retention_log_ratio: The log-likelihood ratio of the feature's retention time; 0 if either time is unknown.
        coelutes_with_reference: Whether a reference of this structure has the feature's retention time.
    """

    log_count: float
    retention_log_ratio: float
    coelutes_with_reference: bool


def resolve_prior_column(name: str, columns: Sequence[str], source_name: str) -> str:
    """Return the column of the candidates that `name` means, in any case."""
    matching = [name] if name in columns else [column for column in columns if column.casefold() == name.casefold()]
    if not matching:
        available = ", ".join(columns) or "none"
        raise SparcError(
            f"{source_name} has no column {name!r} for --prior-column; its other columns are: {available}."
        )
    return matching[0]


def compute_structure_priors(
    features: Sequence[Feature],
    all_candidates: Sequence[Sequence[Candidate]],
    references: Sequence[Reference],
    prior_column: str | None,
    rt_tolerance_minutes: float | None,
) -> Validated[list[list[StructurePrior]]]:
    """Return the prior of each candidate of each feature.

    The retention times of the first library's references take precedence over the candidate's own.
    """
    references_by_key: dict[str, list[Query]] = collections.defaultdict(list)
    for reference in references if rt_tolerance_minutes else ():
        if reference.library_index == 0 and reference.acquisition.retention_time_minutes is not None:
            references_by_key[reference.molecule.connectivity_key].append(reference)

    def compare_retention_times(feature: Feature, query: Query) -> tuple[float, bool]:
        if not rt_tolerance_minutes or feature.retention_time_minutes is None:
            return 0.0, False
        same_molecule = references_by_key.get(query.molecule.connectivity_key, [])
        standards = [reference for reference in same_molecule if is_same_structure(reference.molecule, query.molecule)]
        times = [time for row in standards or [query] if (time := _get_retention_time(row)) is not None]
        if not times:
            return 0.0, False
        is_match = min(abs(time - feature.retention_time_minutes) for time in times) <= rt_tolerance_minutes
        return math.log(_RETENTION_MATCH_RATIO if is_match else _RETENTION_MISMATCH_RATIO), is_match and bool(standards)

    all_priors = []
    for feature, candidates in zip(features, all_candidates, strict=True):
        log_counts = [_parse_log_count(each.query, prior_column) if prior_column else 0.0 for each in candidates]
        # A molecule that the lab has as a standard is at least as well known as any listed candidate.
        max_log_count = max(log_counts, default=0.0)
        all_priors.append(
            [
                StructurePrior(log_count if is_listed else max_log_count, *compare_retention_times(feature, query))
                for (query, _, is_listed), log_count in zip(candidates, log_counts, strict=True)
            ]
        )
    if not rt_tolerance_minutes:
        return Validated(all_priors)
    untimed_count = sum(feature.retention_time_minutes is None for feature in features)
    is_used = any(prior.retention_log_ratio for priors in all_priors for prior in priors)
    warning = "No feature and candidate both have a retention time, so --rt-tolerance has no effect."
    counts = Counter({"Features without a retention time for --rt-tolerance": untimed_count})
    return Validated(all_priors, counts=counts, warnings=[] if is_used else [warning])


def _get_retention_time(query: Query) -> float | None:
    try:
        check_retention_time(query.to_record(NO_PEAKS, NO_PEAKS))
    except SparcError as error:
        raise SparcError(f"{query.file}, line {query.line} ({query.id}): {error} (--rt-tolerance).") from error
    return query.acquisition.retention_time_minutes


def _parse_log_count(query: Query, column: str) -> float:
    text = query.fields.get(column, "")
    try:
        count = 0.0 if text.lower() in ("", "na", "n/a", "nan") else float(text)
    except ValueError:
        count = math.nan
    if not 0 <= count < math.inf:
        raise SparcError(
            f"{query.file}, line {query.line} ({query.id}): {column} must be a count of at least 0 for "
            f"--prior-column, got {text!r}."
        )
    return math.log1p(count)
