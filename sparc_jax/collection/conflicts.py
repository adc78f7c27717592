"""Scans that fit the ions of several standards."""

import bisect
from collections import defaultdict
from collections.abc import Sequence

from sparc_jax.collection.matching import ScanMatch
from sparc_jax.data.record import Record


def assign_scans(
    matches_by_scan: list[list[ScanMatch]], standards: Sequence[Record], window_minutes: float
) -> tuple[dict[int, list[ScanMatch]], dict[int, str]]:
    """Return, by standard index, the matches whose scan fits no other molecule, and a message if some scan does."""
    main_ion_times = _MainIonTimes(matches_by_scan, window_minutes)
    inchikeys = [standard.molecule and standard.molecule.inchikey for standard in standards]  # with stereochemistry
    assigned: dict[int, list[ScanMatch]] = defaultdict(list)
    conflicts: dict[int, str] = {}
    for matches in matches_by_scan:
        if any(match.target.is_main for match in matches):
            matches = list(filter(main_ion_times.supports, matches))
        for match in matches:
            index = match.target.standard_index
            other = next((m.target for m in matches if inchikeys[m.target.standard_index] != inchikeys[index]), None)
            if other is None:
                assigned[index].append(match)
            elif index not in conflicts:
                other_standard = standards[other.standard_index]
                conflicts[index] = (
                    f"its scans at m/z {match.target.mz:.4f} were left out, because they also fit {other_standard.id} "
                    f"(line {other_standard.line}) as {other.adduct.name}; give each a file, or retention times over "
                    f"{2 * window_minutes:g} min apart"
                )
    return assigned, conflicts


class _MainIonTimes:
    """The times at which each standard's main ions were scanned in each run.

    A minor adduct competes with another standard's main ion only where its standard elutes. Catechin less water has
    the mass of naringenin, which does not matter in a run that shows no catechin.
    """

    def __init__(self, matches_by_scan: list[list[ScanMatch]], window_minutes: float) -> None:
        self._window_minutes = window_minutes
        self._times: dict[tuple[int, str], list[float]] = defaultdict(list)
        for match in (match for matches in matches_by_scan for match in matches if match.target.is_main):
            self._times[match.target.standard_index, match.scan.file].append(match.minutes or 0.0)
        for times in self._times.values():
            times.sort()

    def supports(self, match: ScanMatch) -> bool:
        """Return whether the match is of a main ion, or its standard is known to elute at its time."""
        if match.target.is_main or match.target.minutes is not None:
            return True
        times, minutes = self._times[match.target.standard_index, match.scan.file], match.minutes or 0.0
        index = bisect.bisect_left(times, minutes - self._window_minutes)
        return index < len(times) and times[index] <= minutes + self._window_minutes
