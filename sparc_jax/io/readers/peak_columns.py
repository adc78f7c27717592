"""Peaks in the columns of a table: two lists in each row, or a row for each peak."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from sparc_jax.io.keys import normalize_key
from sparc_jax.io.numbers import parse_peak
from sparc_jax.io.raw import Dialect, RawRecord
from sparc_jax.runtime.errors import SparcError

PEAK_COLUMNS = ("mz", "intensity", "peak_formula", "fragment_smiles")
_MASSSPECGYM_DIALECT = Dialect(energy_unit="eV")
_Fields = tuple[tuple[str, str], ...]


def attach_column_peaks(rows: Iterable[RawRecord], header: list[str]) -> Iterable[RawRecord]:
    """Return the rows with the peaks that their columns hold, if `header` has such columns."""
    keys = set(map(normalize_key, header))
    if {"mz", "intensity", "peakformula"} <= keys:
        return _join_peak_rows(rows)
    if {"mzs", "intensities"} <= keys:
        dialect = _MASSSPECGYM_DIALECT if "identifier" in keys else Dialect()
        return (_attach_peak_lists(row, dialect) for row in rows)
    return rows


def extract_fields(raw: RawRecord, *normalized_keys: str) -> list[str]:
    """Remove fields from a record, and return their values."""
    values = {normalize_key(key): value for key, value in raw.fields}
    raw.fields = [(key, value) for key, value in raw.fields if normalize_key(key) not in normalized_keys]
    return [values.get(key, "") for key in normalized_keys]


def _attach_peak_lists(raw: RawRecord, dialect: Dialect) -> RawRecord:
    raw.dialect = dialect
    columns = [text.strip("[] ").replace(",", " ").split() for text in extract_fields(raw, "mzs", "intensities")]
    try:
        raw.peaks = np.array(columns, float).T
    except ValueError:
        raw.peak_error = "its mzs and intensities are not two equally long lists of numbers"
    return raw


def _join_peak_rows(rows: Iterable[RawRecord]) -> Iterator[RawRecord]:
    """Join the rows that agree in all other columns, in any order. A repeated m/z belongs to a further spectrum."""
    spectra: dict[tuple[_Fields, int], tuple[RawRecord, list[tuple[float, float]]]] = {}
    mz_counts: defaultdict[_Fields, Counter[str]] = defaultdict(Counter)
    for raw in rows:
        mz, intensity, *_ = extract_fields(raw, *map(normalize_key, PEAK_COLUMNS))
        if raw.error:
            yield raw
            continue
        fields = tuple((key, unicodedata.normalize("NFC", value.strip())) for key, value in raw.fields)
        first_row, peaks = spectra.setdefault((fields, mz_counts[fields][mz]), (raw, []))
        mz_counts[fields][mz] += 1
        try:
            if mz or intensity:
                peaks.append(parse_peak(mz.strip(), intensity.strip()))
        except SparcError as error:
            first_row.peak_error = f"on line {raw.line}, {error}"
    for first_row, peaks in spectra.values():
        first_row.peaks = np.array(sorted(peaks)).reshape(-1, 2)
        yield first_row
