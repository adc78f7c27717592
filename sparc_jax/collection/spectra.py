"""From the MS2 scans of runs of standards to one spectrum for each ion and set of conditions."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from sparc_jax.collection.blanks import MIN_SAMPLE_TO_BLANK_RATIO, subtract_blanks
from sparc_jax.collection.conflicts import assign_scans
from sparc_jax.collection.elution import select_scan_groups
from sparc_jax.collection.matching import CollectionSettings, ScanMatch, match_scans
from sparc_jax.collection.purity import MIN_PURITY, compute_precursor_purity, compute_purity
from sparc_jax.collection.targets import (
    build_targets,
    describe_formula_mismatch,
    get_stated_run_name,
    normalize_run_name,
)
from sparc_jax.data.ion import Ion
from sparc_jax.data.mass_accuracy import PRECURSOR_PPM
from sparc_jax.data.merge import merge_scans
from sparc_jax.data.record import Record, Rejection
from sparc_jax.io.keys import NAME, get_key_meaning
from sparc_jax.runtime.errors import SparcError
from sparc_jax.validation.diagnostics import Validated

_REPLACED_MEANINGS = ("rt", "fragmentation", "isolation_width")  # the scans' values replace the standard's


def collect_spectra(
    scans: Sequence[Record], standards: Sequence[Record], settings: CollectionSettings, blanks: Iterable[Record] = ()
) -> Validated[list[Record]]:
    """Assign scans to standards, drop background, and merge the scans of each ion and set of conditions.

    Args:
        scans: The MS2 scans of all runs.
        standards: Records with molecules, which `check_standard` has accepted.
        settings: The tolerances and defaults.
        blanks: The MS2 scans of blank runs.

    Returns:
        The merged spectra, the counts of dropped scans, and a rejection for each standard that has no spectrum or
        shares scans with another molecule.
    """
    targets = [target for index, standard in enumerate(standards) for target in build_targets(index, standard)]
    matches_by_scan = match_scans(filter(_has_signal, scans), targets, standards, settings)
    matches, conflicts = assign_scans(matches_by_scan, standards, settings.window_minutes)
    blank_targets = [target._replace(run_name="", minutes=None) for target in targets]
    blank_matches = defaultdict(list)
    for scan_matches in match_scans(filter(_has_signal, blanks), blank_targets, standards, settings):
        for match in scan_matches:
            blank_matches[match.target.standard_index].append(match)

    run_names = {normalize_run_name(scan.file) for scan in scans}
    spectra: list[Record] = []
    rejected, counts = [], Counter[str]()
    for index, standard in enumerate(standards):
        reason = conflicts.get(index, "")
        try:
            if not matches[index]:
                raise SparcError(_describe_missing_scans(standard, run_names, settings))
            groups = _drop_background(standard, matches[index], blank_matches[index], settings.window_minutes, counts)
            spectra += _build_spectra(standard, groups)
        except SparcError as error:
            reason = reason or "; ".join(filter(None, [str(error), describe_formula_mismatch(standard)]))
        if reason:
            rejected.append(Rejection.from_row(standard, reason))
    counts["Spectra whose energy has no unit (--energy-unit gives one)"] = sum(
        spectrum.acquisition.lacks_energy_unit for spectrum in spectra
    )
    return Validated(_make_ids_unique(spectra), rejected, counts)


def _has_signal(scan: Record) -> bool:
    """Return whether a scan has a precursor, and a peak that could come from it."""
    return bool(scan.precursor_mz and scan.intensity[scan.mz <= scan.precursor_mz + 0.01].any())


def _build_ion(standard: Record, match: ScanMatch) -> Ion:
    assert standard.molecule
    return Ion(standard.molecule, match.target.adduct)


def _drop_background(
    standard: Record,
    matches: list[ScanMatch],
    blank_matches: list[ScanMatch],
    window_minutes: float,
    counts: Counter[str],
) -> list[list[ScanMatch]]:
    """Return the groups of scans to merge, and add the other scans to `counts`. Raise if none is left."""
    above_blank = subtract_blanks(matches, blank_matches, window_minutes)
    counts["Scans left out because the blank has them too"] += len(matches) - len(above_blank)
    if _is_standard_lost(matches, above_blank):
        raise SparcError(f"its scans are less than {MIN_SAMPLE_TO_BLANK_RATIO:g} times as intense as the blank's")
    purities = [compute_purity(match.scan, _build_ion(standard, match)) for match in above_blank]
    pure = list(itertools.compress(above_blank, (purity is None or purity >= MIN_PURITY for purity in purities)))
    counts[f"Scans left out because their purity is under {MIN_PURITY:g}"] += len(above_blank) - len(pure)
    if _is_standard_lost(above_blank, pure):
        prefix = "" if _has_main_ion(matches) else f"{matches[0].target.describe_absent_main_ion()}, and "
        best_purity = max(purity for purity in purities if purity is not None and purity < MIN_PURITY)
        raise SparcError(
            f"{prefix}its scans have a purity of at most {best_purity:.2f}: most of their intensity fits no subformula"
        )
    groups = select_scan_groups(pure, window_minutes)
    counts["Scans left out because they lie outside their standard's peak"] += len(pure) - sum(map(len, groups))
    return groups


def _has_main_ion(matches: list[ScanMatch]) -> bool:
    return any(match.target.is_main for match in matches)


def _is_standard_lost(matches: list[ScanMatch], remaining: list[ScanMatch]) -> bool:
    """Return whether a filter left no scan, or removed the main ion that the retention time would be taken from."""
    needs_main_ion = matches[0].target.minutes is None and _has_main_ion(matches)
    return not (_has_main_ion(remaining) if needs_main_ion else remaining)


def _build_spectra(standard: Record, groups: list[list[ScanMatch]]) -> list[Record]:
    """A spectrum's id has the instrument and the activation only if the standard has several."""
    spectra = [_merge_group(standard, group) for group in groups]
    varying = [
        name for name in ("instrument", "activation") if len({getattr(s.acquisition, name) for s in spectra}) > 1
    ]

    def format_id(spectrum: Record) -> str:
        parts = [standard.id, spectrum.ion.adduct.name, str(spectrum.energy or "").replace(" ", "")]
        return "_".join(filter(None, [*parts, *(getattr(spectrum.acquisition, name) for name in varying)]))

    return [spectrum._replace(id=format_id(spectrum)) for spectrum in spectra]


def _merge_group(standard: Record, group: list[ScanMatch]) -> Record:
    strongest, ion = group[0], _build_ion(standard, group[0])
    peaks = [(match.scan.mz, match.scan.intensity) for match in group]
    mz, intensity = merge_scans(peaks, ion.mz, strongest.scan.instrument, strongest.scan.accuracy)
    spectrum = standard._replace(
        adduct=ion.adduct,
        precursor_mz=ion.mz,
        acquisition=strongest.scan.acquisition._replace(polarity=1 if ion.adduct.charge > 0 else -1, origins=()),
        mz=mz,
        intensity=intensity,
        peak_error="",
        reference_error="",
    )
    purities = {
        "purity": compute_purity(spectrum, ion),
        "precursor_purity": compute_precursor_purity(strongest.scan, ion),
    }
    fields = {NAME: standard.id}
    for key, value in standard.fields.items():
        if get_key_meaning(key) not in _REPLACED_MEANINGS:
            fields[f"input_{key}" if key.lower() in purities else key] = value  # a supplier's purity
    fields["merged_scans"] = str(len(group))
    fields |= {name: f"{purity:.3f}" for name, purity in purities.items() if purity is not None}
    return spectrum._replace(fields=fields)


def _make_ids_unique(spectra: list[Record]) -> list[Record]:
    """Number the spectra of a standard that the table repeats."""
    id_counts: Counter[str] = Counter()
    unique = []
    for spectrum in spectra:
        id_counts[spectrum.id] += 1
        count = id_counts[spectrum.id]
        unique.append(spectrum if count == 1 else spectrum._replace(id=f"{spectrum.id}_{count}"))
    return unique


def _describe_missing_scans(standard: Record, run_names: set[str], settings: CollectionSettings) -> str:
    run_name, minutes = get_stated_run_name(standard), standard.acquisition.retention_time_minutes
    if run_name and run_name not in run_names:
        return f"its file {run_name!r} is not among the runs with usable MS2 scans"
    ion = standard.adduct.name if standard.adduct else "any of its common adducts"
    period = "" if minutes is None else f" and within {settings.window_minutes:g} min of {minutes:g} min"
    return f"no MS2 scan is within {settings.ppm or PRECURSOR_PPM:g} ppm of {ion}{period}"
