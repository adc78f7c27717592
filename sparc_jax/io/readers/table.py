"""Delimited tables: query lists, MassSpecGym's TSV, ms-pred's labels and the long table."""

import csv
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from sparc_jax.io.keys import ColumnChoice, get_key_meaning, normalize_key, rename_headers
from sparc_jax.io.raw import RawRecord
from sparc_jax.io.readers.mspred import CompoundEntry, read_compounds, split_blocks
from sparc_jax.io.readers.peak_columns import attach_column_peaks, extract_fields
from sparc_jax.io.readers.text import MAX_LINE_LENGTH, Lines, read_numbered_lines
from sparc_jax.runtime.errors import SparcError

_MAX_HEADER_LINE = 30
_HDF5_ERROR = (
    "its peaks are in spec_files.hdf5, which is not supported; give them as a directory spec_files of .ms files"
)


class _TableHeader(NamedTuple):
    line: int
    delimiter: str
    cells: list[str]


def read_table(lines: Lines, path: Path, choice: ColumnChoice) -> Iterable[RawRecord]:
    """Return the rows below the first line that names a column of structures or of peaks."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    header = _find_header(lines, path, choice)
    keys = rename_headers(header.cells, choice.apply_to(header.cells, str(path)))
    rows = _read_rows(lines, header, keys)
    if "spec" in map(normalize_key, keys):
        if (path.parent / "spec_files").is_dir():
            return (raw for row in rows for raw in _read_spec_file(row, path.parent / "spec_files"))
        if (path.parent / "spec_files.hdf5").exists():
            return (dataclasses.replace(row, peak_error=_HDF5_ERROR) for row in rows)
    return attach_column_peaks(rows, keys)


def _find_header(lines: Lines, path: Path, choice: ColumnChoice) -> _TableHeader:
    for line_number, line in itertools.islice(lines, _MAX_HEADER_LINE):
        headers = []
        for delimiter in "\t,;|":
            cells = [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]
            keys = {*cells, *rename_headers(cells, choice.select_present(cells))}
            if any(get_key_meaning(key) == "structure" or normalize_key(key) == "mzs" for key in keys):
                headers.append(_TableHeader(line_number, delimiter, cells))
        if headers:
            # Punctuation does not matter in a key, so an unsplit ",smiles" matches too.
            return max(headers, key=lambda header: len(header.cells))
    chosen = [repr(header) for field, header in choice.columns.items() if get_key_meaning(field) == "structure"]
    raise SparcError(
        f"{path} has no header with a column named {chosen[0] if chosen else 'smiles or inchi'} in its first "
        f"{_MAX_HEADER_LINE} lines (--column smiles=HEADER names another)."
    )


def _read_rows(lines: Lines, header: _TableHeader, keys: list[str]) -> Iterator[RawRecord]:
    reader = csv.reader((line for _, line in lines), delimiter=header.delimiter, skipinitialspace=True, strict=True)
    while True:
        line_number = header.line + reader.line_num + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error:
            last_line = header.line + reader.line_num
            yield RawRecord(line_number, error=f"a quotation mark is unmatched in lines {line_number} to {last_line}")
            continue
        if not "".join(cells).strip() or [cell.strip() for cell in cells] == header.cells:
            continue
        # `write_table` puts an apostrophe before text that a spreadsheet would run as a formula.
        cells = [re.sub(r"^'(?='*[=+@-])", "", cell) if cell[:1] == "'" else cell for cell in cells]
        raw = RawRecord(line_number, [(key, cell) for key, cell in zip(keys, cells, strict=False) if key])
        if "".join(cells[len(keys) :]).strip():
            raw.error = (
                f"it has {len(cells)} cells under {len(keys)} columns; quote any cell that holds {header.delimiter!r}"
            )
        yield raw


def _read_spec_file(row: RawRecord, directory: Path) -> Iterator[RawRecord]:
    """Yield the spectra of the `.ms` file that a row of ms-pred's labels names. The row's fields take precedence."""
    name, _ = extract_fields(row, "spec", "collisionenergies")
    try:
        header, blocks = read_compounds(read_numbered_lines(directory / f"{Path(name).name}.ms"))[0]
    except SparcError as error:
        header, blocks, row.peak_error = RawRecord(1), [], str(error).rstrip(".")
    excluded = {get_key_meaning(key) for key, value in row.fields if value} | {None, "property", "comment"}
    row.fields += [(key, value) for key, value in header.fields if get_key_meaning(key) not in excluded]
    row.ms1_peaks = header.ms1_peaks
    return split_blocks(CompoundEntry(row, blocks), name)
