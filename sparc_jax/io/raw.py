"""A row as its reader found it, before any value is interpreted."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from sparc_jax.io.numbers import MAX_PEAKS, TOO_MANY_PEAKS

_MAX_FIELDS = 10_000


class Dialect(NamedTuple):
    """What a format defines, so that its records need not state it.

    Attributes:
        id_keys: The normalised keys that give the id, in place of the usual ones and the name.
        energy_unit: The unit of a collision energy that names none.
        keys_in_seconds: The normalised keys of retention times that are implicitly in seconds.
        has_one_peak_per_line: Whether further numbers on a line are columns, and never more peaks.
    """

    id_keys: tuple[str, ...] = ()
    energy_unit: str = ""
    keys_in_seconds: tuple[str, ...] = ()
    has_one_peak_per_line: bool = False


@dataclass
class RawRecord:
    """The keys, values and peaks of one row.

    Attributes:
        line: The line on which the row starts.
        fields: Its keys and values, as written.
        peaks: The lines of its peaks, or an array of shape [peaks, 2].
        error: Why the whole row is rejected.
        peak_error: Why its peaks are unusable. The row can still be a query.
        dialect: The conventions of its format.
        ms1_peaks: The MS1 peaks that the file gives for it, like `peaks`.
        feature_id: The id of its feature, if the reader decides that; None leaves it to the keys.
        isolation_window: The lowest and highest isolated m/z, if the format states them.
        scan_type: The `Acquisition.scan_type`, if the format states it.
    """

    line: int
    fields: list[tuple[str, str]] = field(default_factory=list)
    peaks: list[str] | np.ndarray = field(default_factory=list)
    error: str = ""
    peak_error: str = ""
    dialect: Dialect = Dialect()  # noqa: RUF009 (it is immutable)
    ms1_peaks: list[str] | np.ndarray | None = None
    feature_id: str | None = None
    isolation_window: tuple[float, float] | None = None
    scan_type: str = ""

    def add_peak_line(self, line: str) -> None:
        """Append a line of peaks, or set `peak_error` at the limit."""
        assert isinstance(self.peaks, list)
        if len(self.peaks) < MAX_PEAKS:
            self.peaks.append(line)
        else:
            self.peak_error = TOO_MANY_PEAKS

    def add_field(self, key: str, value: str) -> None:
        """Append a key and its value, or set `error` at the limit."""
        if len(self.fields) < _MAX_FIELDS:
            self.fields.append((key.strip(), value.strip()))
        else:
            self.error = f"it has more than the limit of {_MAX_FIELDS:,} fields"
