"""Detect a file's format from its name and its first lines."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from sparc_jax.io.keys import get_key_meaning
from sparc_jax.io.readers.json_exports import MAX_JSON_LENGTH
from sparc_jax.io.readers.text import MAX_LINE_LENGTH, Lines, read_numbered_lines
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.files import get_format_suffix

_SUFFIXES_BY_FORMAT = {
    "mgf": "mgf",
    "msp": "msp mat",
    "json": "json jsonl",
    "ms": "ms",
    "smi": "smi smiles cxsmiles",
    "sdf": "sdf sd mol",
    "table": "csv tsv",
    "mzml": "mzml",
}
_FORMAT_BY_SUFFIX = {suffix: name for name, suffixes in _SUFFIXES_BY_FORMAT.items() for suffix in suffixes.split()}
# The start of a line, in lower case, that identifies the format of a pipe or a `.txt` file.
_SIGNATURE_BY_FORMAT = {
    "mgf": r"begin ions",
    "massbank": r"accession:",
    "msp": r"name:|ms:\d+\|name =",
    "ms": r">compound ",
    "sdf": r".* v[23]000$",
    "json": r'(\[\s*)?\{\s*("|$)',
}
_UNSUPPORTED_SUFFIXES = {
    "mzxml mzmlb raw wiff wiff2 d cdf mz5": "raw instrument data, which is not supported; convert it to mzML",
    "xlsx xls ods": "a workbook, which is not supported; save the sheet as CSV",
    "hdf5 h5": "an HDF5 file, which is not supported; give ms-pred's spectra as a directory spec_files of .ms files",
}
_HEAD_LINE_COUNT = 30


def open_lines(path: Path) -> tuple[str, Lines]:
    """Return a file's format and its lines; none for mzML. It is opened once, because a pipe cannot be read twice."""
    _check_suffix(path)
    format_name = _FORMAT_BY_SUFFIX.get(get_format_suffix(path))
    if format_name == "mzml":
        return format_name, iter(())
    head, lines = _peek_head(read_numbered_lines(path, MAX_JSON_LENGTH if format_name == "json" else MAX_LINE_LENGTH))
    if any("\0" in line for line in head):
        raise SparcError(f"{path} is not UTF-8 text; save it as UTF-8, or name it .gz if it is gzipped.")
    if "<mzspeclib>" in head:
        raise SparcError(f"{path} is an mzSpecLib library, which is not supported; convert it to MSP or MGF.")
    if any(line.startswith("<?xml") for line in head):
        raise SparcError(f"{path} is XML, of which only mzML is read, from a file named .mzML or .mzML.gz.")
    if format_name == "smi" and any(map(_is_table_header, head)):
        return "table", lines
    return format_name or _detect_from_content(head), lines


def iterate_massbank_files(directory: Path) -> Iterator[tuple[Path, Lines]]:
    """Yield the path and the lines of each MassBank record under `directory`."""
    _check_suffix(directory)
    for path in sorted(path for path in directory.rglob("[!.]*") if get_format_suffix(path) == "txt"):
        head, lines = _peek_head(read_numbered_lines(path))
        if _detect_from_content(head) == "massbank":
            yield path, lines


def _peek_head(lines: Lines) -> tuple[list[str], Lines]:
    """Return the starts of the first lines in lower case, and an iterator over all lines."""
    first_lines = list(itertools.islice(lines, _HEAD_LINE_COUNT))
    return [line[:200].strip().lower() for _, line in first_lines], itertools.chain(first_lines, lines)


def _detect_from_content(head: list[str]) -> str:
    matches = (name for line in head for name, signature in _SIGNATURE_BY_FORMAT.items() if re.match(signature, line))
    return next(matches, "table")


def _is_table_header(line: str) -> bool:
    """Return whether a line of a SMILES file names a column of structures, other than in that format's header."""
    if not line or line.startswith("#") or get_key_meaning(line.split()[0]) == "structure":
        return False
    return any(get_key_meaning(cell) == "structure" for cell in re.split(r"[\t,;]", line))


def _check_suffix(path: Path) -> None:
    for suffixes, description in _UNSUPPORTED_SUFFIXES.items():
        if get_format_suffix(path) in suffixes.split():
            raise SparcError(f"{path} is {description}.")
