"""Identify spectra within their file, in the native id formats of the PSI-MS vocabulary."""

import bisect
import re
from collections.abc import Sequence
from typing import Literal, NamedTuple

from sparc_jax.data.record import Record
from sparc_jax.io.read import detect_format
from sparc_jax.io.readers.text import read_numbered_lines
from sparc_jax.runtime.files import get_regular_file_path

IdFormat = Literal["scan", "mzml", "index", "line"]


class SpectrumIds(NamedTuple):
    """The native ids of one file's spectra.

    Attributes:
        uri: The file's URI, or None for a pipe or objects in memory.
        id_format: "scan" for the scan numbers of an mzML run, "mzml" for its other ids, "index" for the position in
            an MGF file from 0, and "line" for the line number in any other source.
        id_by_line: Each spectrum's id, by its `Record.line`.
    """

    uri: str | None
    id_format: IdFormat
    id_by_line: dict[int, str]


def find_spectrum_ids(records: Sequence[Record]) -> SpectrumIds:
    """Return the native ids of `records`, which were read from one file."""
    path = get_regular_file_path(records[0].file)
    file_format, uri = (detect_format(path), path.resolve().as_uri()) if path else (None, None)
    if file_format == "mzml":
        ids = {record.line: record.id.rpartition(":")[2] for record in records}
        has_scan_numbers = all(re.fullmatch(r"scan=\d+", spectrum_id) for spectrum_id in ids.values())
        return SpectrumIds(uri, "scan" if has_scan_numbers else "mzml", ids)
    if path and file_format == "mgf":
        starts = [number for number, line in read_numbered_lines(path) if line.strip().upper() == "BEGIN IONS"]
        ids = {record.line: f"index={bisect.bisect_right(starts, record.line) - 1}" for record in records}
        return SpectrumIds(uri, "index", ids)
    return SpectrumIds(uri, "line", {record.line: f"line={record.line}" for record in records})
