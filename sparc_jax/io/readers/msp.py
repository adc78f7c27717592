"""MSP and its relatives from MS-FINDER, mzVault, CFM-ID and MSnPy: `Key: value` lines, then peaks."""

import re
from collections.abc import Iterator

from sparc_jax.io.keys import get_key_meaning, normalize_key
from sparc_jax.io.numbers import PEAK_START_CHARACTERS
from sparc_jax.io.raw import RawRecord
from sparc_jax.io.readers.massbank import parse_massbank_field
from sparc_jax.io.readers.text import Lines

_KEY_STARTING_WITH_DIGIT = re.compile(r"\w*[A-Za-z][\w ]*:")
_PEAK = re.compile(r'\(?\s*[\d.,]+[\s,:]+[\d.,eE+-]*\d(?=[\s;)"]|$)')
_MZVAULT_PREFIX = re.compile(r"MS:\d+\|")
_KEY_SEPARATOR = re.compile(r":| =(?= |$)")
_COMMENT_FIELD = re.compile(r'"(?:computed )?(SMILES|InChI|fragmentation mode)=([^"]*)"', re.IGNORECASE)
_COMMENT_KEYS = ("comment", "comments")
_FREE_TEXT_KEYS = ("name", "synon", *_COMMENT_KEYS)


def read_msp(lines: Lines) -> Iterator[RawRecord]:
    """Yield the records. A key that follows peaks, or a second name, starts the next one."""
    raw, key = None, ""  # `key` is that of the last field, normalised
    is_in_peaks = has_name = is_after_blank = False
    for line_number, text in lines:
        line = text.strip()
        if not line or line == "//":
            is_after_blank = True
            continue
        if line[0] == "#":
            continue
        is_numeric = line[0] in PEAK_START_CHARACTERS and not (":" in line and _KEY_STARTING_WITH_DIGIT.match(line))
        if field := None if is_numeric else _parse_field(line):
            key = normalize_key(field[0])
            is_after_peaks = raw and is_in_peaks and (is_after_blank or (len(raw.peaks) and key != "pkannotation"))
            if raw and is_in_peaks and not is_after_blank and key == "mstype" and _get_ms_type(raw):
                if _get_ms_type(raw) != "MS1":
                    yield raw
                raw, is_in_peaks = _start_next_block(raw), False
            elif raw is None or is_after_peaks or (key == "name" and (has_name or is_in_peaks)):
                if raw:
                    yield raw
                raw, is_in_peaks, has_name = RawRecord(line_number), False, False
            if key in _COMMENT_KEYS:
                raw.fields += _parse_comment_fields(field[1])
            raw.add_field(*field)
            is_in_peaks |= get_key_meaning(key) == "peak_count"
            has_name, is_after_blank = has_name or key == "name", False
        elif raw is None or key == "pkannotation":  # MSnPy's annotation rows look like peaks
            continue
        elif not is_in_peaks and key in _FREE_TEXT_KEYS and not _PEAK.match(line):
            written_key, start = raw.fields[-1]
            raw.fields[-1] = written_key, start + ("" if start.endswith(("-", ",")) else " ") + line
        elif is_numeric:
            raw.add_peak_line(line)
            is_in_peaks = True
        else:
            raw.peak_error = f"line {line_number} is neither Key: value nor a peak: {line[:40]!r}"
    if raw:
        yield raw


def _parse_field(line: str) -> tuple[str, str] | None:
    """Return the key and the value on a line, or None."""
    if prefix := _MZVAULT_PREFIX.match(line):
        line = line[prefix.end() :]
    if line.lower() in ("positive scan", "negative scan"):
        return "polarity", line
    key, *value = _KEY_SEPARATOR.split(line, maxsplit=1)
    if not value:
        return None
    if key in ("PK$PEAK", "PK$ANNOTATION"):
        return key, ""  # the value is only the column titles
    return ("$" in key and parse_massbank_field(key, value[0])) or (key, value[0])


def _get_ms_type(raw: RawRecord) -> str:
    return next((value.upper() for key, value in raw.fields if normalize_key(key) == "mstype"), "")


def _start_next_block(previous: RawRecord) -> RawRecord:
    """MS-FINDER lists the isotope pattern and then the MS2 spectrum under one header."""
    header = [field for field in previous.fields if get_key_meaning(field[0]) not in ("level", "peak_count")]
    ms1_peaks = previous.peaks if _get_ms_type(previous) == "MS1" else previous.ms1_peaks
    return RawRecord(previous.line, header, error=previous.error, ms1_peaks=ms1_peaks)


def _parse_comment_fields(comment: str) -> list[tuple[str, str]]:
    """Return MoNA's quoted `"key=value"` pairs. Structures get a key of lower priority than a field's."""
    first_values = {key.lower(): value for key, value in reversed(_COMMENT_FIELD.findall(comment))}
    return [
        (f"computed {key}" if get_key_meaning(key) == "structure" else key, value)
        for key, value in first_values.items()
    ]
