"""Write spectra as MGF, MSP or a long table, and other results as tables."""

import csv
import gzip
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, TextIO

import numpy as np

from sparc_jax.data.record import Prediction, Record
from sparc_jax.io.headers import (
    STANDARD_KEYS,
    build_library_header,
    build_output_keys,
    build_standard_header,
    format_decimal,
)
from sparc_jax.io.readers.peak_columns import PEAK_COLUMNS
from sparc_jax.io.values import remove_control_characters
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.files import PathLike, get_format_suffix, write_atomically

_MSP_KEYS = {
    "id": "DB#",
    "name": "Name",
    "precursor_mz": "PrecursorMZ",
    "adduct": "Precursor_type",
    "ionmode": "Ion_mode",
    "charge": "Charge",
    "formula": "Formula",
    "smiles": "SMILES",
    "inchikey": "InChIKey",
    "collision_energy": "Collision_energy",
    "instrument_type": "Instrument_type",
    "mslevel": "Spectrum_type",
    "comment": "Comment",
}
_MGF_KEYS = {"id": "TITLE", "precursor_mz": "PEPMASS"}
_DELIMITERS = {"csv": ",", "tsv": "\t", "tab": "\t", "txt": "\t", "": "\t"}


def get_output_format(path: PathLike) -> str:
    """Return the format of predicted spectra, from the file's name: "mgf", "msp", "tsv" or "csv"."""
    if get_format_suffix(path) not in ("mgf", "msp", "tsv", "csv"):
        raise SparcError(f"Cannot tell the format of {path}; end its name in .mgf, .msp, .tsv or .csv.")
    return get_format_suffix(path)


def check_library_name(path: PathLike) -> None:
    """Raise unless `write_library` can write a file of this name."""
    if get_format_suffix(path) not in ("mgf", "msp"):
        raise SparcError(f"Cannot write a library as {path}; end its name in .msp or .mgf.")


def check_table_name(path: PathLike) -> None:
    """Raise unless `write_table` can write a file of this name."""
    if get_format_suffix(path) not in _DELIMITERS:
        raise SparcError(f"Cannot write a table as {path}; end its name in .tsv or .csv, which spreadsheets open.")


@contextmanager
def open_text(path: PathLike) -> Iterator[TextIO]:
    """Open a UTF-8 file, gzipped if its name says so, that appears only once it is complete."""
    with write_atomically(path) as temporary_path, ExitStack() as stack:
        file: Any = stack.enter_context(temporary_path.open("wb"))
        if str(path).lower().endswith(".gz"):
            file = stack.enter_context(gzip.GzipFile("", "wb", compresslevel=4, fileobj=file, mtime=0))
        yield stack.enter_context(io.TextIOWrapper(file, "utf-8", "backslashreplace", newline=""))


def write_table(path: PathLike, columns: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """Write a CSV file, or else a TSV file, in which no text can run as a spreadsheet formula."""
    check_table_name(path)
    with open_text(path) as file:
        _write_rows(file, get_format_suffix(path), itertools.chain([columns], rows))


def _write_rows(file: TextIO, format_name: str, rows: Iterable[Sequence[Any]]) -> None:
    writer = csv.writer(file, delimiter=_DELIMITERS[format_name], lineterminator="\n")
    writer.writerows(map(_format_cell, row) for row in rows)


def _format_rows(format_name: str, rows: Iterable[Sequence[Any]]) -> str:
    text = io.StringIO(newline="")
    _write_rows(text, format_name, rows)
    return text.getvalue()


def _format_cell(value: Any) -> Any:
    if not isinstance(value, str):
        return f"{value:.6g}" if isinstance(value, float | np.floating) else value
    text = remove_control_characters(value)
    return f"'{text}" if re.match(r"'*[=+@-]", text) and not re.fullmatch(r"[+-][\d.]+", text) else text


def write_spectra(path: PathLike, spectra: Iterable[Prediction], extra_columns: Sequence[str] = ()) -> None:
    """Write predicted spectra. A table has a column for each of the records' fields in `extra_columns`."""
    format_name = get_output_format(path)
    with open_text(path) as file:
        file.write(format_file_header(format_name, extra_columns))
        file.writelines(format_spectrum(format_name, spectrum, extra_columns) for spectrum in spectra)


def format_file_header(format_name: str, extra_columns: Sequence[str]) -> str:
    """Return the text that precedes the spectra in a format of `get_output_format`."""
    if format_name not in _DELIMITERS:
        return ""
    return _format_rows(format_name, [build_long_table((), extra_columns)[0]])


def format_spectrum(format_name: str, spectrum: Prediction, extra_columns: Sequence[str]) -> str:
    """Return a predicted spectrum as text in a format of `get_output_format`."""
    if format_name in _DELIMITERS:
        return _format_rows(format_name, build_long_table([spectrum], extra_columns)[1])
    record, header = spectrum.record, build_library_header(spectrum.record, predicted=True)
    return _format_mgf(record, header) if format_name == "mgf" else _format_msp(record, header, spectrum.formulas)


def write_library(path: PathLike, records: Iterable[Record]) -> None:
    """Write spectra, whose records have a molecule, an adduct and a precursor, as MSP or MGF."""
    check_library_name(path)
    format_record = _format_mgf if get_format_suffix(path) == "mgf" else _format_msp
    with open_text(path) as file:
        for record in records:
            file.write(format_record(record, build_library_header(record, predicted=record.acquisition.is_predicted)))


def build_long_table(spectra: Iterable[Prediction], fields: Sequence[str]) -> tuple[list[str], Iterator[list[str]]]:
    """Return the columns, and a row for each peak. Each of the records' fields that is in `fields` gets a column."""
    names = build_output_keys(tuple(dict.fromkeys(fields)))
    rows = (row for spectrum in spectra for row in _build_peak_rows(spectrum, list(names)))
    return [*STANDARD_KEYS, *names.values(), *PEAK_COLUMNS], rows


def _build_peak_rows(spectrum: Prediction, fields: list[str]) -> list[list[str]]:
    record = spectrum.record
    header_cells = [
        *build_standard_header(record, predicted=True).values(),
        *(record.fields.get(key, "") for key in fields),
    ]
    lines = _format_peak_lines(record, " ").splitlines()
    peaks = zip(lines, spectrum.formulas, spectrum.fragment_smiles, strict=True)
    rows = [[*header_cells, *line.split(), formula, smiles] for line, formula, smiles in peaks]
    return rows or [[*header_cells, *[""] * len(PEAK_COLUMNS)]]


def _format_peak_lines(record: Record, separator: str, formulas: Sequence[str] = ()) -> str:
    """Format all peaks in one operation, because a large library has millions."""
    intensities, intensity_format = record.intensity.tolist(), "%.6g"
    if intensities and (min(intensities) < 1e-4 or max(intensities) >= 999_999):  # where that format takes an exponent
        intensities, intensity_format = list(map(format_decimal, intensities)), "%s"
    # Element masses have nine decimals, so these m/z are exact and stay in their bins.
    formats, columns = ["%.9f", intensity_format], [record.mz.tolist(), intensities]
    if formulas:
        formats.append('"%s"')
        columns.append(formulas)
    cells: list[Any] = [None] * (len(columns) * len(intensities))
    for index, column in enumerate(columns):
        cells[index :: len(columns)] = column
    return (separator.join(formats) + "\n") * len(intensities) % tuple(cells)


def _format_mgf(record: Record, header: dict[str, str]) -> str:
    charge = record.ion.adduct.charge
    header = header | {"charge": f"{abs(charge)}{'+' if charge > 0 else '-'}"}
    if (minutes := record.acquisition.retention_time_minutes) is not None:
        header["rtinseconds"] = format_decimal(60 * minutes)
    lines = "".join([f"{_MGF_KEYS.get(key) or key.upper()}={value}\n" for key, value in header.items()])
    return f"BEGIN IONS\n{lines}{_format_peak_lines(record, ' ')}END IONS\n\n"


def _format_msp(record: Record, header: dict[str, str], formulas: Sequence[str] = ()) -> str:
    header = {"name": "", **header, "mslevel": "MS2", "ionmode": header["ionmode"].title()}
    if (minutes := record.acquisition.retention_time_minutes) is not None:
        # Skyline takes the first of these keys, and the second as seconds. MS-DIAL and mzmine know only the second.
        header["RetentionTimeMins"] = header["RetentionTime"] = format_decimal(minutes)
    lines = "".join([f"{_MSP_KEYS.get(key, key)}: {value}\n" for key, value in header.items()])
    peaks = _format_peak_lines(record, "\t", formulas)
    return f"{lines}Num Peaks: {len(record.mz)}\n{peaks}\n"
