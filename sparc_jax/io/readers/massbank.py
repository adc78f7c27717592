"""MassBank records."""

from collections.abc import Iterator

from sparc_jax.io.raw import Dialect, RawRecord
from sparc_jax.io.readers.text import Lines

_KEY_BY_TAG = {
    "ACCESSION": "accession",
    "LICENSE": "license",
    "CH$NAME": "name",
    "CH$SMILES": "smiles",
    "CH$IUPAC": "inchi",
    "AC$INSTRUMENT": "instrument",
    "AC$INSTRUMENT_TYPE": "instrument_type",
    "PK$NUM_PEAK": "num_peaks",
}
_SUBTAGS = {
    *("MS_TYPE", "ION_MODE", "FRAGMENTATION_MODE", "FRAGMENTATION_METHOD", "COLLISION_ENERGY"),
    *("PRECURSOR_M/Z", "PRECURSOR_TYPE", "RETENTION_TIME"),
}
_DIALECT = Dialect(has_one_peak_per_line=True)


def read_massbank(lines: Lines) -> Iterator[RawRecord]:
    """Yield the records, each from ACCESSION to `//`."""
    raw, tag = None, ""
    for line_number, line in lines:
        text = line.strip()
        if text[:1].isdigit() or text == "//" or not text:
            if raw and tag == "PK$PEAK" and text[:1].isdigit():
                raw.add_peak_line(text)
            continue
        tag, _, value = text.partition(":")
        if tag == "ACCESSION":
            if raw:
                yield raw
            raw = RawRecord(line_number, dialect=_DIALECT)
        if raw and (field := parse_massbank_field(tag, value)):
            raw.add_field(*field)
        elif raw and tag == "DEPRECATED":
            raw.error = "MassBank has deprecated it"
    if raw:
        yield raw


def parse_massbank_field(tag: str, value: str) -> tuple[str, str] | None:
    """Return a line's key and value, or None if neither its tag nor its subtag is read."""
    if tag in _KEY_BY_TAG:
        return _KEY_BY_TAG[tag], value
    subtag, _, subtag_value = value.strip().partition(" ")
    return (subtag.lower(), subtag_value) if subtag in _SUBTAGS else None
