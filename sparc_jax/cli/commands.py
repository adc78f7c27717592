"""The commands `demo`, `predict`, `prepare` and `inspect`. Workflows are imported on use, so that help is fast."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

import sparc_jax as sparc
from sparc_jax.cli.app import app, build_run_options, import_terminal
from sparc_jax.cli.arguments import AdaptationArguments, BasicArguments, HostArguments, OutputPath, QueryArguments
from sparc_jax.runtime.errors import SparcError


@app.command
def demo(*, output: OutputPath = Path("sparc-demo")) -> None:
    """Adapt to a simulated instrument, offline and in seconds.

    Parameters
    ----------
    output
        The directory for the spectra.
    """
    from sparc_jax.workflows import demo

    print(
        "The library and the queries are SIMULATED, not measured: the model's own spectra at "
        f"{demo.TRUE_EV:.0f} eV,\nlabelled {demo.STATED_EV:.0f} eV and with heavy ions suppressed. "
        "Gains on real data are smaller.\n",
        flush=True,
    )
    cosines = demo.run_demo(output, **build_run_options())
    cosines["mean"] = tuple(sum(column) / len(column) for column in zip(*cosines.values(), strict=True))  # type: ignore[assignment]
    print(f"\n{'cosine':18}frozen  adapted")
    for name, (frozen, adapted) in cosines.items():
        print(f"{name:18}{frozen:6.3f}  {adapted:7.3f}")
    print(f"\nThe spectra are in {output}. On your own data:")
    print("  sparc predict queries.csv --library library.msp -o predicted.msp")


@app.command
def predict(
    source: Annotated[Path | None, Parameter(name="QUERIES")] = None,
    /,
    *,
    output: OutputPath,
    smiles: list[str] | None = None,
    log: Path | None = None,
    resume: bool = False,
    basics: BasicArguments | None = None,
    queries: QueryArguments | None = None,
    adaptation: AdaptationArguments | None = None,
    hosts: HostArguments | None = None,
) -> None:
    """Predict spectra; with a library, adapt the model to it.

    Parameters
    ----------
    source
        Structures to predict: CSV, TSV, SMILES, SDF, MGF, MSP, a prepared file and more.
    output
        A name ending in .mgf, .msp, .tsv or .csv.
    smiles
        A structure to predict, in place of a file. Repeat it for several.
    log
        Write each adaptation step's supports, losses and verdict to this JSON Lines file.
    resume
        Continue an interrupted run with the same output.
    """
    if bool(source) == bool(smiles):
        raise SparcError("Give either a file of queries or --smiles.")
    options = build_run_options(basics, queries, adaptation, hosts=hosts)
    count = sparc.predict_to_file(source or smiles or (), output, log=log, resume=resume, **options)
    options["reporter"].log_count(count, f"Spectra written to {output}")


@app.command
def prepare(
    file: Path,
    /,
    *,
    output: OutputPath,
    fragments: Annotated[bool | None, Parameter(negative="--no-fragments")] = None,
    basics: BasicArguments | None = None,
    queries: QueryArguments | None = None,
) -> None:
    """Standardise a file's structures once. The result replaces the file in any command, and needs no RDKit.

    Parameters
    ----------
    file
        Spectra or structures.
    output
        The prepared file.
    fragments
        Generate and save fragments too. By default, if --model is given or there are at most 5,000 rows.
    """
    options = build_run_options(basics, queries)
    options["reporter"].log_count(
        sparc.prepare(file, output, fragments=fragments, **options), f"Records written to {output}"
    )


@app.command
def inspect(
    file: Path, /, *, json: bool = False, basics: BasicArguments | None = None, queries: QueryArguments | None = None
) -> None:
    """Say what a file or a model holds, what is usable, and why the rest is not.

    Parameters
    ----------
    file
        Spectra, structures or a model directory.
    json
        Print JSON, with every rejected row.
    """
    summary = sparc.inspect(file, **build_run_options(basics, queries))
    import_terminal().print_summary(
        {name: value for name, value in summary.items() if json or name != "rejected"}, as_json=json
    )
