"""A candidate database in order of mass, kept in the cache for the next run."""

import dataclasses
import functools
import json
import zipfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from sparc_jax.chem.formulas import ELEMENTS, NANODALTONS
from sparc_jax.data.acquisition import Acquisition
from sparc_jax.data.record import NO_PEAKS, ReadResult, Record, Rejection
from sparc_jax.identification.composition import compute_neutralized_formula, parse_component_formulas
from sparc_jax.io.keys import NAME, get_key_meaning, normalize_key
from sparc_jax.io.loader import InputLoader
from sparc_jax.io.prepared import is_prepared
from sparc_jax.io.read import Source
from sparc_jax.runtime.cache import compute_file_key
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.files import get_regular_file_path, write_atomically
from sparc_jax.validation.diagnostics import Validated

_CACHE_KIND = "candidates"
_MAX_EAGER_ROWS = 1_000  # so few are standardised in about a second, and then every invalid one is reported
_ARRAY_FIELDS = ("formulas", "masses", "row_indices")
_HEADER_FIELDS = ("entry_ranges", "columns", "rejected", "chosen_fields")


@dataclass(frozen=True)
class CandidateIndex:
    """Entries in order of query and then of mass. A row has an entry for each component that could be its parent.

    Attributes:
        rows: The usable rows, which have molecules only if all were standardised.
        formulas: Each entry's neutralised formula.
        masses: That formula's mass.
        row_indices: Each entry's index in `rows`.
        entry_ranges: The start and the end of each query's entries. Those of "" are offered to every feature.
        columns: The rows' fields, except their name and query.
        rejected: The rows that were found to be unusable.
        chosen_fields: The fields that were read from a column that the option `column` names.
    """

    rows: Sequence[Record]
    formulas: np.ndarray
    masses: np.ndarray
    row_indices: np.ndarray
    entry_ranges: dict[str, list[int]]
    columns: list[str]
    rejected: Sequence[Rejection] = ()
    chosen_fields: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.rows)

    def find_entries(self, query: str, min_mass: float, max_mass: float) -> slice:
        """Return the entries of `query` whose mass is in this range."""
        start, end = self.entry_ranges.get(query, (0, 0))
        return slice(*(start + np.searchsorted(self.masses[start:end], [min_mass, max_mass])))


def load_index(loader: InputLoader, source: Source, *, standardize_all: bool = False) -> Validated[CandidateIndex]:
    """Read and index a source. Its structures are standardised only if they are few, or if `standardize_all`."""
    path, cache = get_regular_file_path(source), loader.context.cache
    if path and is_prepared(path):
        index = _index_rows(loader, loader.load_structures(source))
        return Validated(index, index.rejected)
    key = compute_file_key(path, (sorted(loader.columns.items()), loader.tautomers)) if path else ""
    if key and not standardize_all and (cached := cache.load(_CACHE_KIND, key, _read_index)):
        loader.chosen_fields.update(cached.chosen_fields)
        return Validated(cached, cached.rejected)
    rows = loader.load_spectra(source, structures_only=True)
    is_eager = standardize_all or len(rows.records) <= _MAX_EAGER_ROWS
    index = _index_rows(loader, loader.load_structures(rows) if is_eager else rows)
    if key and not is_eager:
        index = dataclasses.replace(index, rows=_PackedRows.from_records(index.rows))
        cache.store(_CACHE_KIND, key, functools.partial(_write_index, index))
    return Validated(index, index.rejected)


def build_index(rows: Sequence[Record], row_formulas: Iterable[list[np.ndarray]] | None = None) -> CandidateIndex:
    """Index rows under `row_formulas`, or else under the formulas of their molecules."""
    formula_lists = list(map(_list_formulas, rows) if row_formulas is None else row_formulas)
    formulas = np.array([formula for formulas in formula_lists for formula in formulas], np.int16)
    formulas = formulas.reshape(-1, len(ELEMENTS))
    row_indices = np.repeat(np.arange(len(rows)), np.array(list(map(len, formula_lists)), int))
    keys = dict.fromkeys(key for row in rows for key in row.fields)
    query_keys = [key for key in keys if normalize_key(key) == "query"]
    queries = [next((row.fields[key] for key in query_keys if key in row.fields), "") for row in rows]
    query_indices = {query: index for index, query in enumerate(dict.fromkeys(queries))}
    entry_queries = np.array([query_indices[query] for query in queries], int)[row_indices]
    masses = formulas @ NANODALTONS / 1e9  # exact, so that the entries of one formula are adjacent
    order = np.lexsort((masses, entry_queries))
    starts = np.searchsorted(entry_queries[order], np.arange(len(query_indices) + 1)).tolist()
    return CandidateIndex(
        rows=rows,
        formulas=formulas[order],
        masses=masses[order],
        row_indices=row_indices[order],
        entry_ranges={query: starts[index : index + 2] for query, index in query_indices.items()},
        columns=[key for key in keys if key not in (NAME, *query_keys)],
    )


def _list_formulas(row: Record) -> list[np.ndarray]:
    return [compute_neutralized_formula(row.molecule)] if row.molecule else parse_component_formulas(row.structure)


def _index_rows(loader: InputLoader, source_rows: ReadResult) -> CandidateIndex:
    """Index the rows, and standardise those whose formula cannot be read from their text."""
    rows, row_formulas, unparsed_rows = [], [], []
    with loader.context.reporter.track_progress("Indexing candidates", len(source_rows.records)) as advance:
        for row in map(_move_conditions_to_fields, source_rows.records):
            if formulas := _list_formulas(row):
                rows.append(row)
                row_formulas.append(formulas)
            else:
                unparsed_rows.append(row)
            advance(1)
    standardized = loader.load_structures(unparsed_rows) if unparsed_rows else ReadResult([], [])
    index = build_index([*rows, *standardized.records], [*row_formulas, *map(_list_formulas, standardized.records)])
    rejected = [*source_rows.rejected, *standardized.rejected]
    return dataclasses.replace(index, rejected=rejected, chosen_fields=sorted(source_rows.chosen_fields))


def _move_conditions_to_fields(row: Record) -> Record:
    """Keep the conditions of an already parsed row, such as a prepared one, as text. The feature's conditions apply."""
    if not (row.adduct or row.precursor_mz or row.energy or row.instrument or row.polarity):
        return row
    values = {
        "adduct": row.adduct and row.adduct.name,
        "precursor_mz": row.precursor_mz,
        "instrument": row.instrument,
        "collision_energy": row.energy,
    }
    meanings = set(map(get_key_meaning, row.fields))
    fields = {key: str(value) for key, value in values.items() if value and get_key_meaning(key) not in meanings}
    acquisition = Acquisition(retention_time_minutes=row.acquisition.retention_time_minutes)
    return row._replace(adduct=None, precursor_mz=None, acquisition=acquisition, fields=row.fields | fields)


@dataclass(frozen=True)
class _PackedRows(Sequence[Record]):
    """Rows as concatenated JSON, which takes a fraction of the memory of records and loads without parsing."""

    text: np.ndarray
    starts: np.ndarray

    @classmethod
    def from_records(cls, rows: Iterable[Record]) -> "_PackedRows":
        values = (
            [row.id, row.file, row.line, row.structure, row.acquisition.retention_time_minutes, row.fields]
            for row in rows
        )
        parts = [json.dumps(row_values).encode() for row_values in values]
        return cls(np.frombuffer(b"".join(parts), np.uint8), np.cumsum([0, *map(len, parts)]))

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, index: Any) -> Any:
        text = self.text[self.starts[index] : self.starts[index + 1]]
        row_id, file, line, structure, minutes, fields = json.loads(text.tobytes())
        acquisition = Acquisition(retention_time_minutes=minutes)
        return Record(row_id, file, line, structure, None, None, acquisition, NO_PEAKS, NO_PEAKS, fields)


def _write_index(index: CandidateIndex, path: Path) -> None:
    assert isinstance(index.rows, _PackedRows)
    header = {name: getattr(index, name) for name in _HEADER_FIELDS}
    arrays = {name: getattr(index, name) for name in _ARRAY_FIELDS} | vars(index.rows)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, allow_pickle=False, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def _read_index(path: Path) -> CandidateIndex:
    try:
        with path.open("rb") as file, np.load(file) as arrays:
            header = json.loads(arrays["header"].tobytes())
            header["rejected"] = [Rejection(*row) for row in header["rejected"]]
            rows = _PackedRows(arrays["text"], arrays["starts"])
            return CandidateIndex(rows, **{name: arrays[name] for name in _ARRAY_FIELDS}, **header)
    except (zipfile.BadZipFile, EOFError, ValueError, LookupError, NotImplementedError) as error:
        raise SparcError(f"{path} is damaged.") from error
