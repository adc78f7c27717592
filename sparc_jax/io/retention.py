"""Retention times in all their spellings."""

import re

from sparc_jax.data.record import Record
from sparc_jax.io.keys import get_key_meaning, get_time_unit
from sparc_jax.io.values import EMPTY_VALUES
from sparc_jax.runtime.errors import SparcError

_TIME = re.compile(
    r"(?:[~\u2248]|ca?\.?)?\s*(\d*[.,]?\d+(?:e[+-]?\d{1,2})?)\s*(min(?:ute)?s?|m|sec(?:ond)?s?|s)?\.?", re.IGNORECASE
)
_NO_TIME = re.compile(r"-1([.,]0*)?")  # as MS-DIAL writes it


def find_retention_minutes(fields: dict[str, str]) -> float | None:
    """Return the first retention time that one of `fields` gives, in minutes."""
    for key, value in fields.items():
        if (minutes := parse_retention_minutes(key, value)) is not None:
            return minutes
    return None


def parse_retention_minutes(key: str, value: str) -> float | None:
    """Return the retention time that a field gives, if any. It is in minutes unless `value` or `key` says seconds.

    Example:
        >>> parse_retention_minutes("RTINSECONDS", "126"), parse_retention_minutes("rt", "~2,1 min")
        (2.1, 2.1)
    """
    match = _TIME.fullmatch(value) if get_key_meaning(key) == "rt" else None
    if not match:
        return None
    number, unit = float(match[1].replace(",", ".")), match[2] or get_time_unit(key)
    return number / 60 if unit.lower().startswith("s") else number


def check_retention_time(record: Record) -> Record:
    """Return the record, or raise if it has no retention time because a stated one could not be parsed."""
    if record.acquisition.retention_time_minutes is None:
        for key, value in record.fields.items():
            if get_key_meaning(key) == "rt" and value.lower() not in EMPTY_VALUES and not _NO_TIME.fullmatch(value):
                raise SparcError(f"its {key} {value[:40]!r} is not one retention time such as 2.1 or 126 s")
    return record


def with_time_unit(value: str, unit: str) -> str:
    """Return a retention time with `unit` appended, unless it names a unit."""
    match = _TIME.fullmatch(value)
    return f"{value} {unit}" if match and not match[2] else value
