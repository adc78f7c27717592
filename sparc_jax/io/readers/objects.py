"""Sources in memory: records, data frames, matchms spectra, dictionaries, RDKit molecules and SMILES."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from sparc_jax.data.record import Prediction, ReadResult, Record, Rejection
from sparc_jax.io.keys import NAME, ColumnChoice, get_key_meaning, rename_headers
from sparc_jax.io.raw import RawRecord
from sparc_jax.io.readers.peak_columns import attach_column_peaks
from sparc_jax.runtime.errors import SparcError

_MAX_EXACT_INTEGER = 2**53  # in a float


def read_objects(source: Any, choice: ColumnChoice) -> Iterator[RawRecord | Record | Rejection]:
    """Yield a row for each item. Records and rejections are yielded unchanged."""
    if isinstance(source, ReadResult):
        yield from source.records
        yield from source.rejected
    elif hasattr(source, "itertuples"):
        yield from _read_frame(source, choice)
    else:
        is_single = isinstance(source, str | Record | Prediction | Mapping) or not isinstance(source, Iterable)
        yield from _read_items([source] if is_single or _is_matchms_spectrum(source) else list(source), choice)


def _read_items(items: list[Any], choice: ColumnChoice) -> Iterator[RawRecord | Record | Rejection]:
    all_keys = dict.fromkeys(str(key) for item in items if isinstance(item, Mapping) for key in item)
    columns = choice.apply_to(all_keys, "The input") if all_keys else {}
    for row_number, item in enumerate(items, 1):
        record = getattr(item, "record", item)
        if isinstance(record, Record | Rejection):
            yield record
        elif isinstance(item, str):
            yield RawRecord(row_number, [("smiles", item)])
        elif isinstance(item, Mapping):
            header = rename_headers(list(map(str, item)), columns)
            yield from attach_column_peaks([_build_row(row_number, zip(header, item.values(), strict=True))], header)
        elif _is_matchms_spectrum(item):
            yield _read_matchms_spectrum(row_number, item)
        elif _is_rdkit_molecule(item):
            yield _read_rdkit_molecule(row_number, item)
        elif item is None:
            yield RawRecord(row_number, error="it is None, which RDKit returns for an invalid structure")
        else:
            raise SparcError(
                f"Item {row_number} has type {type(item).__name__}; "
                "expected a SMILES, an RDKit molecule, a dictionary or a spectrum."
            )


def _read_frame(frame: Any, choice: ColumnChoice) -> Iterable[RawRecord]:
    """Read a pandas data frame as the table that it would be saved as. A named index is a column."""
    if any(name is not None and name not in frame.columns for name in frame.index.names):
        frame = frame.reset_index()
    keys = list(map(str, frame.columns))
    header = rename_headers(keys, choice.apply_to(keys, "The data frame"))
    cells = frame.astype(object).where(frame.notna(), None).itertuples(index=False, name=None)
    rows = (_build_row(row_number, zip(header, row, strict=True)) for row_number, row in enumerate(cells, 1))
    return attach_column_peaks(rows, header)


def _is_matchms_spectrum(item: Any) -> bool:
    return hasattr(item, "metadata") and hasattr(item, "peaks")


def _is_rdkit_molecule(item: Any) -> bool:
    return hasattr(item, "GetNumAtoms")


def _read_matchms_spectrum(row_number: int, spectrum: Any) -> RawRecord:
    metadata = dict(spectrum.metadata)
    # matchms keeps the seconds of an MGF file and the minutes of an MSP file under one key, so it is not interpreted.
    metadata["matchms_retention_time"] = metadata.pop("retention_time", None)
    raw = _build_row(row_number, metadata.items())
    raw.peaks = np.column_stack([spectrum.peaks.mz, spectrum.peaks.intensities])
    return raw


def _read_rdkit_molecule(row_number: int, mol: Any) -> RawRecord:
    """The molecule itself takes precedence over a structure among its properties, which may be out of date."""
    properties = [(key, mol.GetProp(key)) for key in mol.GetPropNames() if get_key_meaning(key) != "structure"]
    if mol.HasProp("_Name"):
        properties.append((NAME, mol.GetProp("_Name")))
    return _build_row(row_number, [("smiles", mol), *properties])


def _build_row(row_number: int, items: Iterable[tuple[str, Any]]) -> RawRecord:
    raw = RawRecord(row_number)
    for key, value in items:
        if value is None or (isinstance(value, float) and math.isnan(value)):
            continue
        if key == "peaks":
            try:
                raw.peaks = np.array(value, float).reshape(len(value), 2)
            except (TypeError, ValueError):
                raw.peak_error = "its peaks are not pairs of an m/z and an intensity"
        elif _is_rdkit_molecule(value):
            from sparc_jax.chem.objects import format_rdkit_smiles  # other sources are read without RDKit

            raw.fields.append((key if get_key_meaning(key) == "structure" else "structure", format_rdkit_smiles(value)))
        else:
            raw.fields.append((str(key), _format_cell(value)))
    return raw


def _format_cell(value: Any) -> str:
    if isinstance(value, list | tuple | np.ndarray):
        return f"[{', '.join(map(str, value))}]"  # NumPy's `str` would abbreviate a long array
    if isinstance(value, float | np.floating) and value.is_integer() and abs(float(value)) < _MAX_EXACT_INTEGER:
        return str(int(value))  # one missing cell makes pandas store a column of integers as floats
    return str(value)
