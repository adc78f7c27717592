"""The command `collect`."""

from pathlib import Path

import sparc_jax as sparc
from sparc_jax.cli.app import app, import_terminal
from sparc_jax.cli.arguments import OutputPath, parse_column_options


@app.command
def collect(
    runs: list[Path],
    /,
    *,
    standards: Path,
    output: OutputPath,
    blank: list[Path] | None = None,
    ppm: float | None = None,
    window: float = 0.2,
    column: list[str] | None = None,
    instrument: str | None = None,
    energy_unit: str | None = None,
    strict: bool = False,
) -> None:
    """Make a library from runs of standards.

    Parameters
    ----------
    runs
        mzML files with centroided MS2 scans.
    standards
        The standards' structures, each with an optional adduct, retention time and file.
    output
        The library, .msp or .mgf.
    blank
        A blank run. Peaks that are less than three times as intense as in it are removed. Repeat it for several.
    ppm
        The precursor's tolerance; 20 by default. It does not apply at unit resolution.
    window
        How many minutes a scan may lie from its standard's retention time, or else from the strongest scan.
    column
        Read a field of the standards from another column, as FIELD=HEADER. Repeat it for several.
    instrument
        The instrument, if the runs do not name it.
    energy_unit
        The unit of energies that state none, such as those of Thermo's runs: eV or NCE.
    strict
        Stop if any scan or standard is rejected.
    """
    reporter = import_terminal().TerminalReporter()
    library = sparc.collect(
        runs,
        standards,
        output,
        blank=blank,
        ppm=ppm,
        window_minutes=window,
        column=parse_column_options(column),
        instrument=instrument,
        energy_unit=energy_unit,
        strict=strict,
        reporter=reporter,
    )
    reporter.log_count(len(library.records), f"Spectra written to {output}")
