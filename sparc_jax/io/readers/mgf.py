"""MGF: `KEY=value` lines and peaks, between BEGIN IONS and END IONS."""

from collections.abc import Iterator

from sparc_jax.io.keys import get_key_meaning
from sparc_jax.io.numbers import PEAK_START_CHARACTERS
from sparc_jax.io.raw import Dialect, RawRecord
from sparc_jax.io.readers.text import Lines

# GNPS gives every spectrum of a library SCANS=1. matchms renames RTINSECONDS to RETENTION_TIME.
_DIALECT = Dialect(
    id_keys=("title", "featureid", "spectrumid", "scans"),
    keys_in_seconds=("retentiontime",),
    has_one_peak_per_line=True,
)


def read_mgf(lines: Lines) -> Iterator[RawRecord]:
    """Yield the records. Keys before the first record apply to all of them."""
    header = RawRecord(0)
    raw, is_past_header = None, False
    for line_number, text in lines:
        line = text.strip()
        if not line or line[0] in "#;!/":
            continue
        if raw and line[0] in PEAK_START_CHARACTERS and "=" not in line.partition('"')[0]:
            raw.add_peak_line(line)
        elif line.upper() == "BEGIN IONS":
            if raw:
                yield _finish_record(raw, header, "it has no END IONS")
            raw, is_past_header = RawRecord(line_number), True
        elif line.upper() == "END IONS":
            if raw:
                yield _finish_record(raw, header)
            elif header.fields:  # they were the keys of a first record
                yield RawRecord(line_number, header.fields, error="it has no BEGIN IONS")
                header = RawRecord(0)
            raw = None
        elif "=" in line:
            if raw is None and is_past_header:
                raw = RawRecord(line_number, error="it has no BEGIN IONS")
            (raw or header).add_field(*line.split("=", 1))
        elif raw and ":" in line and get_key_meaning(line.partition(":")[0]) == "peak_count":  # MS-DIAL 5
            raw.add_field(*line.split(":", 1))
        elif raw:
            raw.error = f"line {line_number} is neither KEY=value nor a peak: {line[:40]!r}"
    if raw and (raw.peaks or not raw.error):
        yield _finish_record(raw, header, "it has no END IONS, so the file may be cut short")


def _finish_record(raw: RawRecord, header: RawRecord, error: str = "") -> RawRecord:
    """Add the header's fields whose meaning the record lacks."""
    excluded = {get_key_meaning(key) for key, value in raw.fields if value} | {None, "id", "name", "comment"}
    raw.fields += [(key, value) for key, value in header.fields if get_key_meaning(key) not in excluded]
    raw.error, raw.dialect = raw.error or error, _DIALECT
    return raw
