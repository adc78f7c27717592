"""The result of a validation stage, and the log that collects a run's diagnostics."""

from collections import Counter
from collections.abc import Sequence, Sized
from dataclasses import dataclass, field

from sparc_jax.data.record import ReadResult, Record, Rejection
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.reporter import Reporter


@dataclass(frozen=True)
class Validated[T]:
    """What a stage produced, and what the user must be told about it.

    Attributes:
        value: The usable input.
        rejected: The rows that were left out.
        counts: For each assumption, the number of rows that it applies to.
        warnings: Other messages.
    """

    value: T
    rejected: Sequence[Rejection] = ()
    counts: Counter[str] = field(default_factory=Counter)
    warnings: Sequence[str] = ()


class DiagnosticsLog:
    """Reports each stage's diagnostics, and keeps the rejected rows of a run.

    Attributes:
        strict: Whether any rejection is an error.
    """

    def __init__(self, reporter: Reporter, *, strict: bool = False) -> None:
        self.reporter = reporter
        self.strict = strict
        self.rejected: list[Rejection] = []

    def accept[T: Sized](self, result: Validated[T], description: str) -> T:
        """Report the diagnostics and return the value. `description` names the rows in messages, as in "queries".

        Raises:
            SparcError: If rows were rejected, and either none is left or the run is strict.
        """
        self.report(Validated(None, warnings=result.warnings))
        rejected = sorted(result.rejected)
        self.rejected += rejected
        if rejected and (self.strict or not result.value):
            subject = f"{len(rejected):,} of the {description}" if result.value else f"All {description}"
            raise SparcError(f"{subject} were rejected, first {rejected[0]}.")
        if rejected:
            self.reporter.log_warning(f"Rejected {description}: {len(rejected):,}, first {rejected[0]}.")
        return self.report(Validated(result.value, counts=result.counts))

    def report[T](self, result: Validated[T]) -> T:
        """Report the warnings and counts of a stage that rejects nothing, and return its value."""
        for warning in result.warnings:
            self.reporter.log_warning(warning)
        for message, row_count in result.counts.items():
            self.reporter.log_count(row_count, message)
        return result.value

    def accept_records(self, rows: ReadResult, description: str) -> list[Record]:
        """Apply `accept` to rows that need no further validation."""
        return self.accept(Validated(rows.records, rows.rejected), description)
