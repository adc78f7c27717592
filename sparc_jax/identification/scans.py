"""Group MS2 scans by the feature that they belong to, and merge their peaks."""

import collections
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from sparc_jax.data.energy import Energy, group_energies
from sparc_jax.data.mass_accuracy import MassAccuracy
from sparc_jax.data.merge import merge_scans
from sparc_jax.data.record import Record

_MAX_MINUTES_FROM_APEX = 0.2
_MAX_MINUTES_WITHIN_FEATURE = 1.0  # between spectra with one feature id; beyond it the id is a reused label


def group_by_feature_id(scans: Sequence[Record]) -> list[list[Record]]:
    """Group the spectra that share a feature id, unless their precursors, polarities or retention times disagree."""
    groups: list[list[Record]] = []
    groups_by_id: dict[Hashable, list[list[Record]]] = collections.defaultdict(list)
    for scan in scans:
        same_id_groups = groups_by_id[scan.file, scan.feature_id, scan.polarity] if scan.feature_id else []
        group = next((group for group in same_id_groups if _is_same_ion(group[0], scan)), None)
        if group is None:
            group = []
            groups.append(group)
            same_id_groups.append(group)
        group.append(scan)
    return groups


def group_by_elution(scans: Sequence[Record]) -> list[list[Record]]:
    """Group a run's scans of one precursor that elute together. Each group starts with its strongest scan."""
    scans_by_method = collections.defaultdict(list)
    for scan in scans:
        scans_by_method[scan.file, scan.polarity, scan.instrument].append(scan)
    groups = [group for method_scans in scans_by_method.values() for group in _cluster_scans(method_scans)]
    return sorted(groups, key=lambda group: (group[0].file, group[0].line))


def merge_feature_peaks(
    scans: Sequence[Record], accuracy: MassAccuracy, *, is_raw_run: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the m/z and intensities of a feature's merged spectra, each of which has the same total weight.

    In a raw run, the scans of one energy are replicates, and are first summed into one spectrum.
    """
    precursor_mz, instrument = scans[0].precursor_mz or 0.0, scans[0].instrument
    spectra = [(scan.mz, scan.intensity) for scan in scans]
    if is_raw_run:
        settings, replicates = group_energies(scan.energy for scan in scans), collections.defaultdict(list)
        for scan, peaks in zip(scans, spectra, strict=True):
            replicates[settings[scan.energy]].append(peaks)
        spectra = [merge_scans(group, precursor_mz, instrument, accuracy) for group in replicates.values()]
    if len(spectra) == 1:
        return spectra[0]
    # As a single scan, because a peak that only one spectrum has needs no confirmation by the others.
    all_mz = np.concatenate([mz for mz, _ in spectra])
    fractions = np.concatenate([intensity / (intensity.sum() or 1) for _, intensity in spectra])
    return merge_scans([(all_mz, fractions)], precursor_mz, instrument, accuracy)


def combine_energies(energies: Sequence[Energy], precursor_mz: float) -> Energy | None:
    """Return one energy with the distinct steps of `energies`, which must have units; in eV if these differ."""
    distinct = list(dict.fromkeys(filter(None, group_energies(energies).values())))
    if len(distinct) <= 1:
        return next(iter(distinct), None)
    if len({energy.unit for energy in distinct}) > 1:
        distinct = [Energy(energy.to_ev(precursor_mz), "eV") for energy in distinct]
    return Energy(tuple(sorted({value for energy in distinct for value in energy.values})), distinct[0].unit)


def _is_same_ion(first: Record, second: Record) -> bool:
    tolerance_da = first.accuracy.precursor_da + second.accuracy.precursor_da
    if abs((first.precursor_mz or 0) - (second.precursor_mz or 0)) > tolerance_da:
        return False
    first_minutes, second_minutes = (scan.acquisition.retention_time_minutes for scan in (first, second))
    if first_minutes is None or second_minutes is None:
        return True
    return abs(first_minutes - second_minutes) <= _MAX_MINUTES_WITHIN_FEATURE


def _cluster_scans(scans: list[Record]) -> Iterator[list[Record]]:
    """In order of intensity, each scan absorbs the unassigned ones near it. A scan without a time stays alone."""
    scans = sorted(scans, key=lambda scan: scan.precursor_mz or 0)
    precursor_mz = np.array([scan.precursor_mz for scan in scans])
    minutes = np.array([scan.acquisition.retention_time_minutes for scan in scans], float)
    is_unassigned = np.ones(len(scans), bool)
    for apex in np.argsort([-scan.intensity.sum() for scan in scans], kind="stable"):
        if not is_unassigned[apex]:
            continue
        is_unassigned[apex] = False
        window = precursor_mz[apex] + np.array([-1, 1]) * scans[apex].accuracy.precursor_da
        indices = np.arange(*np.searchsorted(precursor_mz, window))
        indices = indices[is_unassigned[indices] & (np.abs(minutes[indices] - minutes[apex]) <= _MAX_MINUTES_FROM_APEX)]
        is_unassigned[indices] = False
        yield [scans[index] for index in (apex, *indices)]
