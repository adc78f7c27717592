"""The prepared file: records, molecules and fragments as arrays, which open without RDKit."""

import gc
import itertools
import json
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sparc_jax.chem.adducts import Adduct
from sparc_jax.chem.molecule import Descriptors, Molecule
from sparc_jax.data.acquisition import Acquisition
from sparc_jax.data.energy import Energy
from sparc_jax.data.record import NO_PEAKS, ReadResult, Record, Rejection
from sparc_jax.io.retention import find_retention_minutes
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.files import PathLike, write_atomically

FORMAT_VERSION = 2
_RECORD_COLUMNS = ("id", "file", "line", "precursor_mz", "peak_error", "reference_error", "fields", "feature_id")
_MOLECULE_COLUMNS = ("smiles", "standard_smiles", "inchikey", "charge", "desalted")
_MOLECULE_ARRAYS = ("atoms", "bonds")


class Prepared(NamedTuple):
    """Records standardised under the rules `tautomers`, and what `Model.precompute` gave for them."""

    rows: ReadResult
    tautomers: str
    precomputed: dict[str, np.ndarray]


def is_prepared(path: Path) -> bool:
    """Return whether a file starts like a prepared file, whatever its name."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(64)
    return start.startswith(b"PK") and b"sparc_prepared" in start


def save_prepared(path: PathLike, prepared: Prepared) -> None:
    """Write a NumPy zip archive without pickles."""
    records = prepared.rows.records
    distinct, arrays = {}, {}
    for name in ("molecule", "adduct", "acquisition"):
        index_by_value: dict[Any, int] = {}
        arrays[name] = np.array(
            [index_by_value.setdefault(getattr(r, name), len(index_by_value)) for r in records], np.int32
        )
        distinct[name] = list(index_by_value)
    molecules = distinct["molecule"]
    texts = {name: [getattr(molecule, name) for molecule in molecules] for name in _MOLECULE_COLUMNS}
    texts["scaffold"] = [molecule.descriptors.scaffold for molecule in molecules]
    texts["connectivity_key"] = [molecule.connectivity_key for molecule in molecules]
    header = {
        "format_version": FORMAT_VERSION,
        "search": prepared.tautomers,
        "records": {name: [getattr(record, name) for record in records] for name in _RECORD_COLUMNS},
        "molecules": texts,
        "adducts": [adduct and (adduct.gain, adduct.charge, adduct.molecules) for adduct in distinct["adduct"]],
        "acquisitions": [acquisition._asdict() for acquisition in distinct["acquisition"]],
        "rejected": prepared.rows.rejected,
        "chosen_fields": sorted(prepared.rows.chosen_fields),
        "fragment_keys": list(prepared.precomputed),
    }
    ragged = {name: [getattr(molecule, name) for molecule in molecules] for name in _MOLECULE_ARRAYS}
    ragged["fingerprint"] = [molecule.descriptors.fingerprint for molecule in molecules]
    ragged |= {"mz": [r.mz for r in records], "intensity": [r.intensity for r in records]}
    ragged["ms1_peaks"] = [NO_PEAKS if r.ms1_peaks is None else r.ms1_peaks.ravel() for r in records]
    for name, parts in (ragged | {"fragments": list(prepared.precomputed.values())}).items():
        arrays[name] = np.concatenate(parts or [np.zeros(0)])
        arrays[f"{name}_ends"] = np.cumsum([len(part) for part in parts], dtype=np.int64)
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(
            file, allow_pickle=False, sparc_prepared=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays
        )


def load_prepared(path: PathLike) -> Prepared:
    """Load a file that `save_prepared` wrote, in this format or an earlier one."""
    try:
        with np.load(path) as arrays, _disable_garbage_collection():
            header = json.loads(arrays["sparc_prepared"].tobytes())
            if header["format_version"] > FORMAT_VERSION:
                raise SparcError(f"{path} has format {header['format_version']}; upgrade sparc-jax to open it.")
            return _decode_prepared(header, arrays)
    except SparcError:
        raise
    except (zipfile.BadZipFile, OSError, EOFError, ValueError, LookupError, NotImplementedError) as error:
        raise SparcError(f"{path} is truncated or damaged; run `sparc prepare` again.") from error


@contextmanager
def _disable_garbage_collection() -> Iterator[None]:
    """The collector would otherwise take half the time of opening a large library."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def _decode_prepared(header: dict[str, Any], arrays: Any) -> Prepared:
    def split_ragged(name: str) -> list[np.ndarray]:
        joined = arrays[name]
        return [joined[start:end] for start, end in itertools.pairwise([0, *arrays[f"{name}_ends"].tolist()])]

    def gather_distinct(name: str, distinct: Sequence[Any]) -> list[Any]:
        return [distinct[index] for index in arrays[name].tolist()]

    texts = header["molecules"]
    descriptors = dict(
        zip(texts["standard_smiles"], map(Descriptors, texts["scaffold"], split_ragged("fingerprint")), strict=True)
    )
    fields = *(texts[name] for name in _MOLECULE_COLUMNS), *map(split_ragged, _MOLECULE_ARRAYS)
    connectivity_keys = texts.get("connectivity_key") or itertools.repeat("")
    molecules = list(map(Molecule, *fields, itertools.repeat(descriptors.__getitem__), connectivity_keys))
    columns = header["records"] | {
        "molecule": gather_distinct("molecule", molecules),
        "structure": gather_distinct("molecule", texts["smiles"]),
        "adduct": gather_distinct("adduct", [a and Adduct(tuple(a[0]), *a[1:]) for a in header["adducts"]]),
        "mz": split_ragged("mz"),
        "intensity": split_ragged("intensity"),
    }
    if header["format_version"] == 1:
        energies = gather_distinct("energy", list(map(_decode_energy, header["energies"])))
        columns |= _migrate_format_1(columns, energies)
    else:
        columns["acquisition"] = gather_distinct("acquisition", list(map(_decode_acquisition, header["acquisitions"])))
    if "ms1_peaks" in arrays:
        columns["ms1_peaks"] = [peaks.reshape(-1, 2) if len(peaks) else None for peaks in split_ragged("ms1_peaks")]
    defaults = {name: itertools.repeat(value) for name, value in Record._field_defaults.items()}
    records = list(map(Record, *((defaults | columns)[name] for name in Record._fields)))
    rows = ReadResult(records, [Rejection(*row) for row in header["rejected"]])
    rows.chosen_fields = frozenset(header.get("chosen_fields", ()))
    return Prepared(rows, header["search"], dict(zip(header["fragment_keys"], split_ragged("fragments"), strict=True)))


def _decode_energy(stored_values: list[Any] | None) -> Energy | None:
    return Energy(tuple(stored_values[0]), stored_values[1]) if stored_values else None


def _decode_acquisition(stored_values: dict[str, Any]) -> Acquisition:
    window = stored_values["isolation_window"]
    return Acquisition(**stored_values)._replace(
        energy=_decode_energy(stored_values["energy"]),
        isolation_window=window and tuple(window),
        origins=tuple(map(tuple, stored_values["origins"])),
    )


def _migrate_format_1(columns: dict[str, list[Any]], energies: list[Energy | None]) -> dict[str, list[Any]]:
    """Return the columns that format 1 stored_values under other names, or in parts."""
    conditions = zip(columns["instrument"], columns["polarity"], energies, columns["fields"], strict=True)
    acquisitions = [
        Acquisition(instrument, polarity=polarity, energy=energy, retention_time_minutes=find_retention_minutes(fields))
        for instrument, polarity, energy, fields in conditions
    ]
    return {"acquisition": acquisitions, "peak_error": columns["defect"], "reference_error": columns["unfit"]}
