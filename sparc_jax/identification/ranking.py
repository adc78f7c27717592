"""The result of `rank`: its tables and its summary."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from sparc_jax.data.record import Rejection
from sparc_jax.identification import table
from sparc_jax.identification.results import Match, RankedFeature
from sparc_jax.io.write import write_table
from sparc_jax.runtime.files import PathLike
from sparc_jax.runtime.optional import import_optional

HIT_RATE_RANKS = (1, 5, 20)
DEFAULT_TOP = 10
_FRAME_TYPES = {"rank": "Int64", "matched_peaks": "Int64", "annotation_level": "Int64", "correct": "boolean"}
_FRAME_TYPES |= dict.fromkeys(("margin", "rt_min", "q_value", "formula_probability"), "float")


@dataclass(frozen=True)
class Ranking:
    """Every usable feature with its ranked candidates.

    Attributes:
        spectra: The features in the order of their source, each with all of its candidates.
        rejected: The rows of any input that could not be used.
        model: The name of the model that predicted the candidates.
        fields: The candidates' other columns, which are passed through to the tables.
        top: The last rank that the full table lists, or "all". None lists a feature's candidates in full if it has at
            most `DEFAULT_TOP`, and otherwise the ranks up to that.
        fdr: The largest q-value of a structure that the table of best hits names, if any.
        missing_rate: The estimated fraction of the features with a ranked candidate whose structure is not listed.
        prior_column: The column of counts that weighed the candidates, if any.
    """

    spectra: list[RankedFeature]
    rejected: list[Rejection]
    model: str = ""
    fields: Sequence[str] = ()
    top: int | Literal["all"] | None = None
    fdr: float | None = None
    missing_rate: float | None = None
    prior_column: str | None = None

    @property
    def columns(self) -> list[str]:
        """The columns of both tables."""
        return [*table.COLUMNS, *table.build_passthrough_columns(self.fields).values(), table.MODEL_COLUMN]

    def is_accepted(self, ranked: RankedFeature) -> bool:
        """Whether the feature has a ranked candidate, with a q-value of at most `fdr` if that is given."""
        if self.fdr is None:
            return ranked.best_match is not None
        return ranked.q_value is not None and ranked.q_value <= self.fdr

    def rows(self, *, best: bool = False) -> Iterator[table.Row]:
        """Yield a dictionary for each listed candidate, or with `best` exactly one for each feature."""
        passthrough_columns = table.build_passthrough_columns(self.fields)
        for ranked in self.spectra:
            if best and not self.is_accepted(ranked):
                rows = iter([table.build_unaccepted_row(ranked)])
            else:
                matches = ranked.matches[:1] if best else self._select_listed_matches(ranked)
                rows = table.build_rows(ranked, matches, passthrough_columns)
            yield from (row | {table.MODEL_COLUMN: self.model} for row in rows)

    def write(self, path: PathLike, *, best: bool = False) -> None:
        """Write `rows` as TSV or CSV, according to the suffix of `path`."""
        columns = self.columns
        write_table(path, columns, (table.format_cells(row, columns) for row in self.rows(best=best)))

    def to_frame(self, *, best: bool = False) -> Any:
        """Return `rows` as a `pandas.DataFrame`."""
        frame = import_optional("pandas").DataFrame(list(self.rows(best=best)), columns=self.columns)
        return frame.astype(_FRAME_TYPES)

    def summary(self) -> dict[str, Any]:
        """Return counts of features, and hit rates over those whose structure is known."""
        known = [ranked for ranked in self.spectra if ranked.true_key]
        level_counts = Counter(str(ranked.annotation_level) for ranked in self.spectra)
        summary: dict[str, Any] = {
            "model": self.model,
            "spectra": len(self.spectra),
            "without_candidates": sum(not ranked.matches for ranked in self.spectra),
            "with_a_ranked_candidate": sum(ranked.best_match is not None for ranked in self.spectra),
            "annotation_levels": dict(sorted(level_counts.items())),
        }
        if self.missing_rate is not None:
            summary["estimated_missing_rate"] = self.missing_rate
        if self.fdr is not None:
            summary["accepted"] = sum(map(self.is_accepted, self.spectra))
        summary["with_known_structure"] = len(known)
        for top in HIT_RATE_RANKS if known else ():
            summary[f"hit_rate_at_{top}"] = float(np.mean([ranked.compute_hit_rate(top) for ranked in known]))
        return summary

    def _select_listed_matches(self, ranked: RankedFeature) -> list[Match]:
        if self.top == "all" or (self.top is None and len(ranked.matches) <= DEFAULT_TOP):
            return ranked.matches
        return [match for match in ranked.matches if match.rank and match.rank <= (self.top or DEFAULT_TOP)]

    def __repr__(self) -> str:
        match_count = sum(len(ranked.matches) for ranked in self.spectra)
        return f"<Ranking of {len(self.spectra)} spectra, {match_count} candidates, {len(self.rejected)} rows rejected>"
