"""Predict the spectra that the ranking report plots, and write it."""

from collections.abc import Callable, Iterator, Sequence

from sparc_jax.data.query import Query
from sparc_jax.data.record import Prediction
from sparc_jax.identification.ranking import Ranking
from sparc_jax.reports.ranking_page import write_ranking_page
from sparc_jax.reports.ranking_payload import select_shown_matches
from sparc_jax.runtime.files import PathLike


def write_ranking_report(
    path: PathLike, ranking: Ranking, predict: Callable[[Sequence[Query]], Iterator[Prediction]]
) -> None:
    """Write the report. `predict` yields the spectra by which the given candidates were scored."""
    candidates = [match.candidate for ranked in ranking.spectra for match in select_shown_matches(ranked)]
    summary = ranking.summary() | {"rows_rejected": len(ranking.rejected)}
    write_ranking_page(path, ranking.spectra, predict(candidates), summary)
