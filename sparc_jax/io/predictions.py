"""Predictions in memory, and writing them and their log to files."""

import collections
import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from sparc_jax.data.record import Prediction, Record, Rejection
from sparc_jax.io import export
from sparc_jax.io.keys import normalize_key
from sparc_jax.io.outputs import is_writer
from sparc_jax.io.read import Source
from sparc_jax.io.write import format_file_header, format_spectrum, get_output_format, open_text
from sparc_jax.options import Options
from sparc_jax.runtime.files import PathLike, check_output_paths

MSP_MIN_INTENSITY = 0.1
MODEL_FIELDS = ("model", "confidence")
LIBRARY_FIELDS = ("library", "adapted", "in_library", "measured", "nearest_references")
_RESERVED_KEYS = frozenset(map(normalize_key, MODEL_FIELDS + LIBRARY_FIELDS))
LogEntry = dict[str, Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Predictions(Sequence[Prediction]):
    """Predicted spectra in the order of the queries, the rejected rows, and a log entry for each adaptation step."""

    spectra: list[Prediction]
    rejected: list[Rejection]
    log: list[LogEntry]
    source: Source
    options: Options

    def __getitem__(self, index: Any) -> Any:
        return self.spectra[index]

    def __len__(self) -> int:
        return len(self.spectra)

    def __repr__(self) -> str:
        return f"<Predictions of {len(self)} spectra, {len(self.rejected)} rows rejected>"

    def to_frame(self) -> Any:
        """Return a `pandas.DataFrame` with a row for each peak."""
        return export.to_frame(self.spectra)

    def to_matchms(self) -> list[Any]:
        """Return a `matchms.Spectrum` for each prediction."""
        return export.to_matchms(self.spectra)

    def write(self, path: PathLike) -> None:
        """Write MGF, MSP or a long table, as the suffix of `path` says."""
        check_output_paths([path], [self.source, *self.options.inputs])
        columns = _list_field_keys(spectrum.record for spectrum in self.spectra)
        formatter = SpectrumFormatter.for_columns(path, self.options, columns)
        _write_file(path, formatter, map(formatter.format_spectrum, self.spectra))


@dataclasses.dataclass(frozen=True)
class SpectrumFormatter:
    """Turns predictions into the text of one output file, in any process.

    Attributes:
        format_name: The file's format, from `get_output_format`.
        columns: The records' fields that get a column in a table.
        min_intensity: Weaker peaks are left out.
    """

    format_name: str
    columns: Sequence[str]
    min_intensity: float

    @classmethod
    def for_columns(cls, path: PathLike, options: Options, columns: Sequence[str]) -> Self:
        """Return the formatter of `path`. By default an MSP omits the weakest peaks."""
        format_name = get_output_format(path)
        is_filtered = format_name == "msp" and options.min_intensity is None and not options.all_peaks
        return cls(format_name, columns, MSP_MIN_INTENSITY if is_filtered else 0.0)

    @classmethod
    def for_queries(cls, path: PathLike, options: Options, rows: Iterable[Record], *, has_library: bool) -> Self:
        """Return the formatter for the predictions of `rows`. A table has a column for each of their fields."""
        added_keys = MODEL_FIELDS + LIBRARY_FIELDS if has_library else MODEL_FIELDS
        return cls.for_columns(path, options, [*map(get_passthrough_key, _list_field_keys(rows)), *added_keys])

    def format_spectrum(self, spectrum: Prediction) -> str:
        """Return the text of one prediction."""
        if self.min_intensity and spectrum.record.intensity.min(initial=np.inf) < self.min_intensity:
            spectrum = spectrum.filter_by_intensity(self.min_intensity)
        return format_spectrum(self.format_name, spectrum, self.columns)


def get_passthrough_key(key: str) -> str:
    """Return the key under which a query's field is written, which must differ from those that we add."""
    return f"input_{key}" if normalize_key(key) in _RESERVED_KEYS else key


def write_predictions(
    path: PathLike, spectra: Iterable[Prediction], options: Options, rows: Iterable[Record], *, has_library: bool
) -> int:
    """Write spectra as they are produced, and return their number. A table has a column for each field of `rows`."""
    spectrum_count = 0

    def count_spectra() -> Iterator[Prediction]:
        nonlocal spectrum_count
        for spectrum in spectra:
            spectrum_count += 1
            yield spectrum

    formatter = SpectrumFormatter.for_queries(path, options, rows, has_library=has_library)
    write_formatted(path, formatter, map(formatter.format_spectrum, count_spectra()))
    return spectrum_count


def write_formatted(path: PathLike, formatter: SpectrumFormatter, texts: Iterable[str]) -> None:
    """Write the texts from `formatter` as they are produced. A secondary host only consumes them."""
    if is_writer():
        _write_file(path, formatter, texts)
    else:
        collections.deque(texts, maxlen=0)  # this host still computes its part


@contextlib.contextmanager
def open_log(path: PathLike | None) -> Iterator[Callable[[LogEntry], object]]:
    """Yield a function that appends an entry to the log, or does nothing without a `path` or on a secondary host."""
    if path is None or not is_writer():
        yield lambda entry: None
        return
    with open_text(path) as file:
        yield lambda entry: print(json.dumps(entry), file=file)


def _write_file(path: PathLike, formatter: SpectrumFormatter, texts: Iterable[str]) -> None:
    with open_text(path) as file:
        file.write(format_file_header(formatter.format_name, formatter.columns))
        file.writelines(texts)


def _list_field_keys(records: Iterable[Record]) -> list[str]:
    return list(dict.fromkeys(key for record in records for key in record.fields))
