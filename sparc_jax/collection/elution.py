"""Select the scans of a standard's chromatographic peak, and group them by ion and conditions."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from sparc_jax.collection.matching import ScanMatch, is_within_window
from sparc_jax.data.energy import group_energies
from sparc_jax.runtime.errors import SparcError

_MIN_AMBIGUOUS_FRACTION = 0.5  # of the apex's intensity, for a second peak
_MIN_INFUSION_FRACTION = 0.05  # of the apex's intensity, for an energy that was not scanned near the apex


def select_scan_groups(matches: Sequence[ScanMatch], window_minutes: float) -> list[list[ScanMatch]]:
    """Return the matches of one standard that are summed into each record, the strongest of each group first.

    Raises:
        SparcError: If the table states no retention time, and the scans do not establish one.
    """
    groups = _group_by_conditions(matches)
    if matches[0].target.minutes is None:
        apexes = _find_apexes(matches, window_minutes)
        groups = [_select_near_apex(group, apexes, window_minutes) for group in groups]
    return list(filter(None, groups))


def _sum_intensity(match: ScanMatch) -> float:
    return float(match.scan.intensity.sum())


def _group_by_conditions(matches: Sequence[ScanMatch]) -> list[list[ScanMatch]]:
    """Nearly equal energies are replaced by their common setting."""
    settings = group_energies(match.scan.energy for match in matches)
    groups: dict[Hashable, list[ScanMatch]] = defaultdict(list)
    for target, scan in matches:
        scan = scan.with_acquisition(energy=settings[scan.energy])
        groups[target, scan.energy, scan.instrument, scan.acquisition.activation].append(ScanMatch(target, scan))
    return [sorted(group, key=_sum_intensity, reverse=True) for group in groups.values()]


class _Apex:
    """The strongest scan of a main ion, and the period around it in which that ion was scanned without a gap."""

    def __init__(self, matches: list[ScanMatch], window_minutes: float) -> None:
        self.match = max(matches, key=_sum_intensity)
        self.intensity = _sum_intensity(self.match)
        self._start = self._end = self.match.minutes or 0.0
        times = sorted(match.minutes for match in matches if match.minutes is not None)
        for minutes in times:
            if self._end < minutes <= self._end + window_minutes:
                self._end = minutes
        for minutes in reversed(times):
            if self._start - window_minutes <= minutes < self._start:
                self._start = minutes

    def contains(self, match: ScanMatch) -> bool:
        """Return whether the match lies in the period, or a time is unknown."""
        return match.minutes is None or self.match.minutes is None or self._start <= match.minutes <= self._end


def _find_apexes(matches: Sequence[ScanMatch], window_minutes: float) -> dict[int, _Apex]:
    """Return the apex by charge, because the two polarities may have been run with different gradients."""
    main_matches: dict[int, list[ScanMatch]] = defaultdict(list)
    for match in matches:
        if match.target.is_main:
            main_matches[match.target.adduct.charge].append(match)
    if not main_matches:
        target = matches[0].target
        raise SparcError(
            f"{target.describe_absent_main_ion()}, so its scans as {target.adduct.name} may be background; "
            "state its adduct or its rt to accept them"
        )
    apexes = {charge: _Apex(group, window_minutes) for charge, group in main_matches.items()}
    for charge, apex in apexes.items():
        for match in main_matches[charge]:
            if not apex.contains(match) and _sum_intensity(match) >= _MIN_AMBIGUOUS_FRACTION * apex.intensity:
                raise SparcError(
                    f"its {match.target.adduct.name} has scans of similar intensity at {apex.match.minutes:.4g} and "
                    f"{match.minutes:.4g} min; state its rt or its file"
                )
    return apexes


def _select_near_apex(group: list[ScanMatch], apexes: dict[int, _Apex], window_minutes: float) -> list[ScanMatch]:
    target = group[0].target
    apex = apexes.get(target.adduct.charge) or next(iter(apexes.values()))
    selected = [match for match in group if is_within_window(apex.match.minutes, match.minutes, window_minutes)]
    if selected or not target.is_main:
        return selected
    # An infusion steps through its energies one after another.
    strongest = next(filter(apex.contains, group), None)
    if strongest is None or _sum_intensity(strongest) < _MIN_INFUSION_FRACTION * apex.intensity:
        return []
    return [match for match in group if is_within_window(strongest.minutes, match.minutes, window_minutes)]
