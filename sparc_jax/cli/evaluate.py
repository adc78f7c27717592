"""The command `evaluate`."""

from pathlib import Path
from typing import Literal

import sparc_jax as sparc
from sparc_jax.cli.app import app, build_run_options, import_terminal
from sparc_jax.cli.arguments import parse_column_options


@app.command
def evaluate(
    predicted: Path,
    measured: Path,
    /,
    *,
    json: bool = False,
    convention: Literal["peaks", "iceberg", "massspecgym"] = "peaks",
    tolerance: float | None = None,
    report: Path | None = None,
    log: Path | None = None,
    model: Path | None = None,
    column: list[str] | None = None,
) -> None:
    """Score predicted spectra against measured ones with the same ids.

    Parameters
    ----------
    predicted
        The output of `sparc predict`.
    measured
        The measured spectra.
    json
        Print JSON.
    convention
        Exact peaks; Iceberg's 0.1 Da bins; or MassSpecGym's 0.01 Da bins and linear intensities.
    tolerance
        The largest distance in Da between matched peaks, under the convention peaks. By default it follows each
        measured spectrum's resolution: 0.01, 0.015 if its m/z have two decimals, or 0.5 at unit resolution.
    report
        Write an HTML report with mirror plots.
    log
        The run's log, for the report.
    model
        The model for the report's frozen spectra and fragments. By default, the bundled one that the predictions name.
    column
        Read a field from another column, as FIELD=HEADER, in each table that has it.
    """
    options = build_run_options() if report else {"reporter": import_terminal().TerminalReporter()}
    evaluation = sparc.evaluate(
        predicted,
        measured,
        convention=convention,
        tolerance=tolerance,
        column=parse_column_options(column),
        report_file=report,
        log=log,
        model=model,
        **options,
    )
    import_terminal().print_summary(evaluation.summary(), as_json=json)
