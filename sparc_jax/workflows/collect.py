"""Build a library from runs of standards."""

import contextlib
from collections.abc import Sequence

from sparc_jax.collection.matching import CollectionSettings
from sparc_jax.collection.spectra import collect_spectra
from sparc_jax.collection.targets import check_standard
from sparc_jax.data.record import ReadResult, Record
from sparc_jax.io.keys import Columns
from sparc_jax.io.loader import InputLoader
from sparc_jax.io.outputs import lock_output
from sparc_jax.io.read import Source
from sparc_jax.io.retention import check_retention_time
from sparc_jax.io.write import check_library_name, write_library
from sparc_jax.options import Options, as_sources
from sparc_jax.runtime.cache import Cache
from sparc_jax.runtime.context import RunContext
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.files import PathLike
from sparc_jax.runtime.reporter import Reporter
from sparc_jax.validation.diagnostics import DiagnosticsLog


def collect(
    runs: Source | Sequence[Source],
    standards: Source,
    output: PathLike | None = None,
    *,
    blank: Source | Sequence[Source] | None = None,
    ppm: float | None = None,
    window_minutes: float = 0.2,
    column: Columns | None = None,
    instrument: str | None = None,
    energy_unit: str | None = None,
    strict: bool = False,
    reporter: Reporter | None = None,
) -> ReadResult:
    """Find each standard's MS2 scans, and merge those of one ion and energy.

    Args:
        runs: An mzML file or any other source of scans, or a list of files.
        standards: The structures, each with an optional adduct, retention time and `file`.
        output: The library to write, .msp or .mgf. Rejected rows go to `OUTPUT.rejected.tsv`.
        blank: Blank runs. Peaks that are less than three times as intense as in a blank are removed.
        ppm: The precursor's tolerance; 20 by default. It does not apply at unit resolution.
        window_minutes: How far a scan may lie from its standard's retention time, or else from the strongest scan.
        column: For tables, the header to read each field from.
        instrument: The instrument of spectra whose scans and standard name none.
        energy_unit: The unit of energies that state none, such as those of Thermo's runs: "eV" or "NCE".
        strict: Raise if any scan or standard is rejected.
        reporter: Receives warnings and progress; by default warnings go to the `sparc_jax` logger.

    Returns:
        The merged spectra and the rejected rows. It serves as a `library`.

    Example:
        >>> scan = {"precursor_mz": 132.1019, "polarity": "+", "energy": "20 eV", "peaks": [(86.0964, 100)]}
        >>> collect([scan], [{"name": "leucine", "smiles": "CC(C)CC(N)C(=O)O"}]).records
        [<Record 'leucine_[M+H]+_20eV', [M+H]+, 20 eV, 1 peaks>]
    """
    if output:
        check_library_name(output)
    options = Options(column=column or {}, energy_unit=energy_unit)
    settings = CollectionSettings(ppm, window_minutes, instrument, options.energy_unit)
    reporter = reporter or Reporter()
    loader = InputLoader(RunContext(Cache(options.cache_dir, reporter), reporter), options.column)
    diagnostics = DiagnosticsLog(reporter, strict=strict)
    run_sources, blank_sources = as_sources(runs), as_sources(blank)
    inputs = [*run_sources, *blank_sources, standards]
    with lock_output(output, inputs, diagnostics.rejected, reporter) if output else contextlib.nullcontext():
        rows = diagnostics.accept_records(loader.load_structures(standards).partition(check_standard), "standards")
        scans = diagnostics.accept_records(_load_scans(loader, run_sources), "scans")
        blank_scans = diagnostics.accept_records(_load_scans(loader, blank_sources), "blank scans")
        loader.require_columns()
        spectra = diagnostics.accept(collect_spectra(scans, rows, settings, blank_scans), "standards")
        if output:
            write_library(output, spectra)
    return ReadResult(spectra, diagnostics.rejected)


def _load_scans(loader: InputLoader, sources: list[Source]) -> ReadResult:
    """Return the MS2 scans of `sources`, and reject those that are not the spectrum of one precursor."""
    records, rejected = ReadResult.concatenate(map(loader.load_spectra, sources))
    return ReadResult([scan for scan in records if scan.acquisition.scan_type != "MS1"], rejected).partition(
        _check_scan
    )


def _check_scan(scan: Record) -> Record:
    if scan.peak_error or not scan.precursor_mz:
        raise SparcError(scan.peak_error or "it has no precursor m/z")
    return check_retention_time(scan)
