"""The command `orders`."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

import sparc_jax as sparc
from sparc_jax.cli.app import app, build_run_options, import_terminal
from sparc_jax.cli.arguments import AdaptationArguments, BasicArguments, HostArguments, OutputPath, QueryArguments


@app.command
def orders(
    measured: Annotated[Path, Parameter(name="QUERIES")],
    /,
    *,
    output: OutputPath,
    orders: int = 8,
    controls: int | None = None,
    group: int | None = None,
    report: Path | None = None,
    resume: bool = False,
    basics: BasicArguments | None = None,
    queries: QueryArguments | None = None,
    adaptation: AdaptationArguments | None = None,
    hosts: HostArguments | None = None,
) -> None:
    """Measure how much the order of the queries matters.

    The preset is `paper` and the exclusion `scaffold`, unless given.

    Parameters
    ----------
    measured
        Queries with measured peaks, which serve only for scoring.
    output
        The directory for summary.json, queries.tsv and orders.png.
    orders
        The number of orders. The first is the input order.
    controls
        The number of runs in the input order that differ only in their seed. Default: as many as orders.
    group
        The number of runs that each device computes in parallel. Default: 1 on a CPU, and otherwise 8.
    report
        Write an HTML report with mirror plots.
    resume
        Continue from the checkpoints of an interrupted run with the same output.
    """
    study_options: dict[str, Any] = {"controls": controls, "group": group, "report_file": report, "resume": resume}
    summary = sparc.orders(
        measured, output, orders, **study_options | build_run_options(basics, queries, adaptation, hosts=hosts)
    ).summary()
    import_terminal().print_summary(
        {name: value for name, value in summary.items() if name not in ("most_sensitive", "settings", "versions")}
    )
