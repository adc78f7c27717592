"""Read any supported source into records."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from sparc_jax.data.record import ReadResult, Record, Rejection
from sparc_jax.io.formats import iterate_massbank_files, open_lines
from sparc_jax.io.keys import ColumnChoice, Columns
from sparc_jax.io.normalize import normalize_record
from sparc_jax.io.polarity import find_polarity
from sparc_jax.io.raw import RawRecord
from sparc_jax.io.readers.json_exports import read_json
from sparc_jax.io.readers.massbank import read_massbank
from sparc_jax.io.readers.mgf import read_mgf
from sparc_jax.io.readers.msp import read_msp
from sparc_jax.io.readers.mspred import read_ms
from sparc_jax.io.readers.mzml import read_mzml
from sparc_jax.io.readers.objects import read_objects
from sparc_jax.io.readers.structures import read_sdf, read_smiles
from sparc_jax.io.readers.table import read_table
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.files import PathLike

Source = PathLike | Iterable[Any]  # see `read`
_Rows = Iterable[RawRecord | Record | Rejection]
_ATOM = r"Cl|Br|[BCNOPSFIbcnops]|\[[^\]\s]+\]"
_STRUCTURE = re.compile(rf"InChI=.*|(?:{_ATOM})(?:{_ATOM}|[-=#:/\\.()%*\d])*")


def read(source: Source, *, polarity: str | int | None = None, columns: Columns | None = None) -> ReadResult:
    """Return every row of a source, as a record or as a rejection.

    Args:
        source: A file or a pipe, a directory of MassBank records, a data frame, a result of `read`, or one or a list
            of records, SMILES, RDKit molecules, dictionaries or matchms spectra.
        polarity: "positive" or "negative", for rows with neither an adduct nor an ion mode. It takes precedence over
            the sign of a charge, and the result's `overruled_charges` counts those rows.
        columns: For a table, an SD file, a data frame or dictionaries, the column to read each field from, as in
            `{"smiles": "MS_READY_SMILES"}`. Other formats have no columns.

    Returns:
        The pair `records, rejected`, which also has the source's `format` and the method `to_frame`.

    Raises:
        SparcError: If the source cannot be read at all.

    Example:
        >>> read([{"label": "ethanol", "smiles": "CCO"}], columns={"id": "label"}).records
        [<Record 'ethanol'>]
    """
    return read_records(source, polarity, ColumnChoice(columns))


def read_records(
    source: Source, polarity: str | int | None, choice: ColumnChoice, *, structures_only: bool = False
) -> ReadResult:
    """Like `read`. Under `structures_only`, adducts, precursors and conditions stay in `fields` as they are written."""
    sign = find_polarity(str(polarity))
    if polarity and not sign:
        raise SparcError(f"polarity must be positive or negative, got {polarity!r}.")
    result = ReadResult([], [])
    for file, result.format, rows in _iterate_files(source, choice):
        for row_number, row in enumerate(rows, 1):
            if isinstance(row, RawRecord):
                row = normalize_record(row, file, row_number, sign, structures_only=structures_only)
            if isinstance(row, Rejection):
                result.rejected.append(row)
            else:
                result.records.append(row if row.polarity or not sign else row.with_acquisition(polarity=sign))
    if not result.records and not result.rejected:
        raise SparcError(f"{describe_source(source)} holds no records.")
    result.chosen_fields = frozenset(choice.found_fields)
    return result


def describe_source(source: Source) -> str:
    """Return the name of a source in messages."""
    return str(source) if _is_path(source) else "The input"


def detect_format(path: Path) -> str:
    """Return the format's short name. This consumes the start of a pipe, so prefer `ReadResult.format`."""
    return open_lines(path)[0]


def _is_path(source: Source) -> bool:
    """A string is a structure if it has the syntax of one and names no existing file."""
    if isinstance(source, str):
        return not _STRUCTURE.fullmatch(source) or os.path.exists(source)  # noqa: PTH110 (Path raises on long names)
    return isinstance(source, os.PathLike)


def _iterate_files(source: Any, choice: ColumnChoice) -> Iterator[tuple[str, str, _Rows]]:
    """Yield the name, the format and the rows of each file of a source."""
    if not _is_path(source):
        yield "<input>", "objects", read_objects(source, choice)
        return
    path = Path(source)
    if path.is_dir():
        for file, lines in iterate_massbank_files(path):
            yield str(file), "massbank", read_massbank(lines)
        return
    format_name, lines = open_lines(path)
    readers: dict[str, Callable[[], _Rows]] = {
        "mgf": lambda: read_mgf(lines),
        "msp": lambda: read_msp(lines),
        "massbank": lambda: read_massbank(lines),
        "smi": lambda: read_smiles(lines),
        "sdf": lambda: read_sdf(lines, path, choice),
        "table": lambda: read_table(lines, path, choice),
        "json": lambda: read_json(lines, path),
        "ms": lambda: read_ms(lines, path),
        "mzml": lambda: read_mzml(path),
    }
    yield str(path), format_name, readers[format_name]()
