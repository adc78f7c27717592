"""From a source to its records: files, pipes, prepared files and objects. This module needs no JAX."""

import functools
from pathlib import Path

from sparc_jax.data.record import ReadResult
from sparc_jax.data.structures import attach_molecules
from sparc_jax.io.keys import ColumnChoice, Columns
from sparc_jax.io.prepared import Prepared, is_prepared, load_prepared, save_prepared
from sparc_jax.io.read import Source, detect_format, read, read_records
from sparc_jax.runtime.cache import compute_file_key
from sparc_jax.runtime.context import RunContext
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.files import get_regular_file_path

_CACHE_KIND = "libraries"
_MIN_CACHED_BYTES = 500_000  # a smaller file is standardised in about a second
_MIN_LONG_LIST_ROWS = 2000  # from here on, workers standardise


class InputLoader:
    """Reads a run's sources.

    Attributes:
        context: The cache and the reporter.
        columns: The option `column`. A table takes those of its entries that it has.
        tautomers: The rules under which structures are standardised.
        chosen_fields: The keys of `columns` that some table has had so far.
    """

    def __init__(self, context: RunContext, columns: Columns | None = None, tautomers: str = "2.1") -> None:
        self.context = context
        self.columns = columns or {}
        self.tautomers = tautomers
        self.chosen_fields: set[str] = set()

    def load_spectra(
        self, source: Source, *, polarity: str | int | None = None, structures_only: bool = False
    ) -> ReadResult:
        """Return a source's records, as `read_records` does. Structures are not standardised, so none is needed."""
        if prepared := _open_prepared(source):
            return _get_prepared_rows(prepared, polarity)
        rows = read_records(
            source, polarity, ColumnChoice(self.columns, optional=True), structures_only=structures_only
        )
        self.chosen_fields |= rows.chosen_fields
        return rows

    def load_structures(self, source: Source) -> ReadResult:
        """Return a source's records with their molecules."""
        key = self._compute_cache_key(source)
        return self._load_standardized(source, key) or self._standardize(self.load_spectra(source), key)

    def load_for_blocks(self, source: Source) -> ReadResult:
        """Like `load_structures`, but leave a long list that is not cached to be standardised a block at a time."""
        key = self._compute_cache_key(source)
        if standardized := self._load_standardized(source, key):
            return standardized
        rows = self.load_spectra(source)
        return self._standardize(rows, key) if len(rows.records) < _MIN_LONG_LIST_ROWS else rows

    def require_columns(self) -> None:
        """Raise if no source had one of `columns`. Call this once all sources are loaded."""
        for field, header in self.columns.items():
            if field not in self.chosen_fields:
                raise SparcError(f"No table of this run has a column {header!r} to read as {field} (--column).")

    def _load_standardized(self, source: Source, key: str | None) -> ReadResult | None:
        """Return the source with its molecules, if it is a prepared file or the cache has one for it."""
        if prepared := _open_prepared(source):
            if prepared.tautomers != self.tautomers:
                raise SparcError(
                    f"{source} was prepared for Iceberg {prepared.tautomers}; prepare it again with this --model."
                )
            self.context.precomputed.update(prepared.precomputed)
            return _get_prepared_rows(prepared)
        path = get_regular_file_path(source)
        if path and key and (cached := self.context.cache.load(_CACHE_KIND, key, load_prepared)):
            cached.rows.format = detect_format(path)
            self.chosen_fields |= cached.rows.chosen_fields
            return cached.rows
        return None

    def _standardize(self, rows: ReadResult, key: str | None) -> ReadResult:
        with self.context.reporter.track_progress("Standardising structures", len(rows.records)) as advance:
            rows = attach_molecules(rows, self.tautomers, functools.partial(advance, 1))
        if key:
            prepared = Prepared(rows, self.tautomers, {})
            self.context.cache.store(_CACHE_KIND, key, lambda entry: save_prepared(entry, prepared))
        return rows

    def _compute_cache_key(self, source: Source) -> str | None:
        path = get_regular_file_path(source)
        if path is None or is_prepared(path) or not _is_worth_caching(path):
            return None
        return compute_file_key(path, (self.tautomers, sorted(self.columns.items())))


def _open_prepared(source: Source) -> Prepared | None:
    path = get_regular_file_path(source)
    return load_prepared(path) if path and is_prepared(path) else None


def _get_prepared_rows(prepared: Prepared, polarity: str | int | None = None) -> ReadResult:
    rows = read(prepared.rows, polarity=polarity) if polarity else prepared.rows
    rows.format, rows.chosen_fields = "prepared", frozenset()  # its columns were chosen in another run
    return rows


def _is_worth_caching(path: Path) -> bool:
    # ms-pred's labels point to other files, whose changes a hash of the labels would miss.
    return path.stat().st_size > _MIN_CACHED_BYTES and not (path.parent / "spec_files").exists()
