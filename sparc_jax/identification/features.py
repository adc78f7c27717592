"""From the rows of a measured file to validated features."""

import collections
import dataclasses
from collections import Counter
from collections.abc import Sequence

import numpy as np

from sparc_jax.data.acquisition import Acquisition
from sparc_jax.data.energy import Energy
from sparc_jax.data.feature import Feature
from sparc_jax.data.mass_accuracy import NOMINAL_PRECURSOR_TOLERANCE, MassAccuracy, derive_mass_accuracy
from sparc_jax.data.record import ReadResult, Record
from sparc_jax.identification.isotope_patterns import (
    find_monoisotopic_mz,
    mark_isotope_features,
    measure_isotope_ratios,
)
from sparc_jax.identification.scans import (
    combine_energies,
    group_by_elution,
    group_by_feature_id,
    merge_feature_peaks,
)
from sparc_jax.identification.settings import RankSettings
from sparc_jax.io.loader import InputLoader
from sparc_jax.options import Options
from sparc_jax.runtime.errors import SparcError
from sparc_jax.validation.acquisitions import LibraryConditions, parse_energy_option, resolve_acquisition
from sparc_jax.validation.diagnostics import Validated
from sparc_jax.validation.measured import check_feature

_MISSING_UNIT = "has no unit, and on an Orbitrap may be eV or NCE"


@dataclasses.dataclass(frozen=True)
class MeasuredScans:
    """The usable MS2 spectra of a source, with their MS1 peaks. `is_raw_run` says that no program has grouped them."""

    records: list[Record]
    is_raw_run: bool

    def __len__(self) -> int:
        return len(self.records)


def validate_scans(rows: ReadResult, *, is_raw_run: bool) -> Validated[MeasuredScans]:
    """Return the MS2 spectra that have a precursor and peaks. An MS1 block becomes its feature's `ms1_peaks`."""
    ms1_blocks = [record for record in rows.records if record.acquisition.scan_type == "MS1"]
    ms1_by_id = {block.feature_id: np.column_stack([block.mz, block.intensity]) for block in reversed(ms1_blocks)}
    ms1_by_id.pop("", None)
    records = [
        record._replace(ms1_peaks=ms1_by_id[record.feature_id]) if record.feature_id in ms1_by_id else record
        for record in rows.records
        if record.acquisition.scan_type != "MS1"
    ]
    if not records and not rows.rejected:
        raise SparcError(f"{ms1_blocks[0].file} holds {len(ms1_blocks):,} MS1 spectra and no MS2 spectrum.")
    usable = ReadResult(records, rows.rejected).partition(check_feature)
    counts = {
        "Spectra whose CHARGE disagreed with --polarity, and was overruled": rows.overruled_charges,
        "MS1 blocks, used only for isotope patterns": len(ms1_blocks),
    }
    return Validated(MeasuredScans(usable.records, is_raw_run), usable.rejected, Counter(counts))


def build_features(
    scans: MeasuredScans, options: Options, library: LibraryConditions, settings: RankSettings
) -> Validated[list[Feature]]:
    """Resolve the scans' conditions, and merge the scans of each feature."""
    records = [
        scan._replace(acquisition=resolve_acquisition(scan.acquisition, options, library)) for scan in scans.records
    ]
    dropped_count = sum(record.acquisition.lacks_energy_unit for record in records)
    groups = group_by_elution(records) if scans.is_raw_run else group_by_feature_id(records)
    ids = _assign_unique_ids([group[0].feature_id or group[0].id for group in groups])
    features = [
        _build_feature(feature_id, group, settings, is_raw_run=scans.is_raw_run)
        for feature_id, group in zip(ids, groups, strict=True)
    ]
    with_energies = _fill_energies(mark_isotope_features(features), options, library)
    features = with_energies.value
    counts = {
        f"Spectra whose energy was dropped, as it {_MISSING_UNIT} (see --energy-unit)": dropped_count,
        f"Features merged from {len(records):,} MS2 scans": len(features) if len(features) < len(records) else 0,
        "Features whose id is not unique, numbered as in 'id#2'": sum(
            feature.id not in (feature.scans[0].feature_id, feature.scans[0].id) for feature in features
        ),
        f"Precursors at unit resolution, matched within {NOMINAL_PRECURSOR_TOLERANCE} Da (see --ppm)": sum(
            feature.accuracy.has_nominal_precursor for feature in features
        ),
        "Features that are another ion's carbon-13 peak (see the column isotope_of)": sum(
            bool(feature.isotope_of) for feature in features
        ),
    }
    return Validated(features, counts=Counter(counts), warnings=with_energies.warnings)


def find_true_keys(features: Sequence[Feature], loader: InputLoader) -> list[str | None]:
    """Return the `connectivity_key` of each feature's stated structure, which serves only to count hits."""
    scans = [feature.scans[0] for feature in features]
    raw_scans = {scan.structure: scan for scan in scans if scan.structure and not scan.molecule}
    standardized = loader.load_structures(list(raw_scans.values())).records if raw_scans else []
    molecule_by_structure = {record.structure: record.molecule for record in standardized}
    molecules = (scan.molecule or molecule_by_structure.get(scan.structure) for scan in scans)
    return [molecule.connectivity_key if molecule else None for molecule in molecules]


def _build_feature(feature_id: str, scans: Sequence[Record], settings: RankSettings, *, is_raw_run: bool) -> Feature:
    first, ppm, fragment_da = scans[0], settings.ppm, settings.tolerance
    assert first.precursor_mz
    # Derived before merging, which hides how many decimals were written.
    accuracies = [
        derive_mass_accuracy(scan.acquisition, scan.precursor_mz, scan.mz, ppm=ppm, fragment_da=fragment_da)
        for scan in scans
    ]
    accuracy = MassAccuracy(accuracies[0].precursor_da, max(accuracy.fragment_da for accuracy in accuracies))
    mz, intensity = merge_feature_peaks(scans, accuracy, is_raw_run=is_raw_run)
    energies = [scan.energy for scan in scans if scan.energy and not scan.acquisition.lacks_energy_unit]
    ms1_peaks = next((scan.ms1_peaks for scan in scans if scan.ms1_peaks is not None), np.zeros((0, 2)))
    monoisotopic_mz = find_monoisotopic_mz(ms1_peaks, first.precursor_mz)
    return Feature(
        id=feature_id,
        precursor_mz=first.precursor_mz,
        adduct=next((scan.adduct for scan in scans if scan.adduct), None),
        acquisition=first.acquisition._replace(energy=combine_energies(energies, first.precursor_mz)),
        accuracy=accuracy,
        mz=mz,
        intensity=intensity,
        scans=tuple(scans),
        isotope_ratios=measure_isotope_ratios(ms1_peaks, first.precursor_mz, accuracy),
        isotope_of=f"m/z {monoisotopic_mz:.4f}" if monoisotopic_mz else "",
    )


def _assign_unique_ids(ids: Sequence[str]) -> list[str]:
    """Append "#2", "#3" and so on to repeated ids."""
    used_ids, unique_ids = set(ids), []
    occurrence_counts: dict[str, int] = collections.defaultdict(int)
    for original_id in ids:
        occurrence_counts[original_id] += 1
        if occurrence_counts[original_id] == 1:
            unique_ids.append(original_id)
            continue
        while (unique_id := f"{original_id}#{occurrence_counts[original_id]}") in used_ids:
            occurrence_counts[original_id] += 1
        unique_ids.append(unique_id)
    return unique_ids


def _fill_energies(features: list[Feature], options: Options, library: LibraryConditions) -> Validated[list[Feature]]:
    """Give the features without an energy all of those of the option `energy`, as steps."""
    option_energies, filled = parse_energy_option(options), []
    warnings: dict[str, None] = {}
    if option_energies and all(feature.energy for feature in features):
        warnings["Every spectrum states its own energy, so --energy has no effect."] = None
    for feature in features:
        energies: list[Energy] = []
        for energy in () if feature.energy else option_energies:
            resolved = resolve_acquisition(Acquisition(feature.instrument, energy=energy), options, library)
            if resolved.energy and not resolved.lacks_energy_unit:
                energies.append(resolved.energy)
            else:
                warnings[f"--energy {energy} was dropped, as it {_MISSING_UNIT}; write the unit."] = None
        acquisition = feature.acquisition.fill_missing(
            "option", energy=combine_energies(energies, feature.precursor_mz)
        )
        filled.append(dataclasses.replace(feature, acquisition=acquisition))
    return Validated(filled, warnings=list(warnings))
