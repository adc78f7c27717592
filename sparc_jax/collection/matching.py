"""Match scans to the ions of standards by precursor, polarity, run and retention time."""

import bisect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sparc_jax.collection.targets import TargetIon, normalize_run_name
from sparc_jax.data.acquisition import Acquisition, resolve_energy_unit
from sparc_jax.data.instruments import classify_instrument
from sparc_jax.data.mass_accuracy import NOMINAL_PRECURSOR_TOLERANCE, derive_mass_accuracy
from sparc_jax.data.record import NO_PEAKS, Record
from sparc_jax.runtime.errors import SparcError

_MIN_PRECURSOR_TOLERANCE_DA = 0.005


@dataclass(frozen=True)
class CollectionSettings:
    """The tolerances and defaults of `collect`, which documents them."""

    ppm: float | None = None
    window_minutes: float = 0.2
    instrument: str | None = None
    energy_unit: str | None = None

    def __post_init__(self) -> None:
        for name, value in {"ppm": self.ppm, "window_minutes": self.window_minutes}.items():
            if value is not None and not value > 0:
                raise SparcError(f"{name} must be above 0, got {value}.")

    def complete_acquisition(self, scan: Record, standard: Record) -> Acquisition:
        """Return the scan's conditions, with missing values taken from the standard and then from the options."""
        acquisition = scan.acquisition.fill_missing("option", instrument=standard.instrument, energy=standard.energy)
        acquisition = acquisition.fill_missing("option", instrument=classify_instrument(self.instrument or ""))
        return resolve_energy_unit(acquisition, self.energy_unit) if self.energy_unit else acquisition

    def compute_precursor_tolerance(self, acquisition: Acquisition, precursor_mz: float) -> float:
        """Return the tolerance in Da. `ppm` does not apply to a nominal precursor."""
        accuracy = derive_mass_accuracy(acquisition, precursor_mz, NO_PEAKS)
        if not accuracy.has_nominal_precursor:
            accuracy = derive_mass_accuracy(acquisition, precursor_mz, NO_PEAKS, ppm=self.ppm)
        return max(accuracy.precursor_da, _MIN_PRECURSOR_TOLERANCE_DA)


class ScanMatch(NamedTuple):
    """A scan, with its conditions completed, and an ion that it fits."""

    target: TargetIon
    scan: Record

    @property
    def minutes(self) -> float | None:
        """The scan's retention time."""
        return self.scan.acquisition.retention_time_minutes


def is_within_window(first_minutes: float | None, second_minutes: float | None, window_minutes: float) -> bool:
    """Return whether two retention times differ by at most `window_minutes`, or one is unknown."""
    return first_minutes is None or second_minutes is None or abs(first_minutes - second_minutes) <= window_minutes


def match_scans(
    scans: Iterable[Record], targets: Iterable[TargetIon], standards: Sequence[Record], settings: CollectionSettings
) -> list[list[ScanMatch]]:
    """Return, for each scan that fits any target, all of its matches."""
    sorted_targets = sorted(targets, key=lambda target: target.mz)
    target_mz = [target.mz for target in sorted_targets]
    matches_by_scan = []
    for scan in scans:
        precursor_mz = scan.precursor_mz or 0.0
        radius = max(NOMINAL_PRECURSOR_TOLERANCE, settings.compute_precursor_tolerance(scan.acquisition, precursor_mz))
        start, end = (bisect.bisect(target_mz, precursor_mz + offset) for offset in (-radius, radius))
        matches = []
        for target in sorted_targets[start:end]:
            if _is_expected_in(target, scan, settings.window_minutes):
                acquisition = settings.complete_acquisition(scan, standards[target.standard_index])
                if abs(target.mz - precursor_mz) <= settings.compute_precursor_tolerance(acquisition, precursor_mz):
                    matches.append(ScanMatch(target, scan._replace(acquisition=acquisition)))
        if matches:
            matches_by_scan.append(matches)
    return matches_by_scan


def _is_expected_in(target: TargetIon, scan: Record, window_minutes: float) -> bool:
    return (
        target.adduct.charge * scan.polarity >= 0
        and target.run_name in ("", normalize_run_name(scan.file))
        and is_within_window(target.minutes, scan.acquisition.retention_time_minutes, window_minutes)
    )
