"""Remove the peaks that a blank run has too."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from sparc_jax.chem.adducts import Adduct
from sparc_jax.collection.matching import ScanMatch
from sparc_jax.data.energy import Energy, group_energies
from sparc_jax.data.peaks import find_nearest
from sparc_jax.data.record import Record

MIN_SAMPLE_TO_BLANK_RATIO = 3.0
_MIN_REMAINING_FRACTION = 0.5  # of a scan's intensity


def subtract_blanks(
    matches: Sequence[ScanMatch], blank_matches: Sequence[ScanMatch], window_minutes: float
) -> list[ScanMatch]:
    """Return one standard's matches without their background peaks, and without the scans that are mostly those.

    Each scan is compared with the strongest blank scan of its ion and energy within `window_minutes`.
    """
    if not blank_matches:
        return list(matches)
    settings = group_energies(match.scan.energy for match in (*matches, *blank_matches))
    groups: dict[tuple[Adduct, Energy | None], list[ScanMatch]] = defaultdict(list)
    for blank in blank_matches:
        groups[blank.target.adduct, settings[blank.scan.energy]].append(blank)
    series_by_key = {key: _BlankSeries(group) for key, group in groups.items()}
    remaining = []
    for match in matches:
        series = series_by_key.get((match.target.adduct, settings[match.scan.energy]))
        blank_scan = series.find_strongest(match.minutes, window_minutes) if series else None
        scan = _remove_blank_peaks(match.scan, blank_scan) if blank_scan else match.scan
        if scan.intensity.sum() >= _MIN_REMAINING_FRACTION * match.scan.intensity.sum():
            remaining.append(match._replace(scan=scan))
    return remaining


class _BlankSeries:
    """The blank scans of one ion and energy, in order of time."""

    def __init__(self, matches: list[ScanMatch]) -> None:
        self._matches = sorted(matches, key=lambda match: match.minutes or 0.0)
        self._times = np.array([match.minutes for match in self._matches], float)
        self._totals = np.array([match.scan.intensity.sum() for match in self._matches])
        self._has_times = not np.isnan(self._times).any()

    def find_strongest(self, minutes: float | None, window_minutes: float) -> Record | None:
        """Return the strongest scan within the window, or of all scans if a time is unknown."""
        start, end = 0, len(self._matches)
        if minutes is not None and self._has_times:
            start, end = np.searchsorted(self._times, [minutes - window_minutes, minutes + window_minutes]).tolist()
        return self._matches[start + int(self._totals[start:end].argmax())].scan if start < end else None


def _remove_blank_peaks(scan: Record, blank: Record) -> Record:
    nearest = find_nearest(scan.mz, blank.mz, scan.accuracy.fragment_da)
    keep = (nearest < 0) | (scan.intensity >= MIN_SAMPLE_TO_BLANK_RATIO * blank.intensity[nearest])
    return scan._replace(mz=scan.mz[keep], intensity=scan.intensity[keep])
