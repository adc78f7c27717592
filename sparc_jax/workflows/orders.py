"""The order study: the effect of the query order on test-time adaptation."""

from pathlib import Path
from typing import Unpack

import jax

from sparc_jax.io.outputs import claim_directory_files, is_writer
from sparc_jax.io.read import Source
from sparc_jax.methods.identity import compute_run_identity
from sparc_jax.methods.orders import count_lanes_per_device, draw_runs, score_runs
from sparc_jax.options import AllOptions, Options
from sparc_jax.reports.orders import FILES, OrderStudy, write_study
from sparc_jax.reports.score_page import write_orders_report
from sparc_jax.runtime.checkpoints import get_checkpoint_directory, open_checkpoints, remove_checkpoints
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.files import PathLike, check_output_paths
from sparc_jax.runtime.reporter import Reporter
from sparc_jax.runtime.versions import get_versions
from sparc_jax.validation.measured import check_measured
from sparc_jax.workflows.run import build_method, fit_model, load_library, load_queries, select_predictable, start_run


def orders(
    queries: Source,
    output: PathLike,
    count: int = 8,
    *,
    controls: int | None = None,
    group: int | None = None,
    report_file: PathLike | None = None,
    resume: bool = False,
    reporter: Reporter | None = None,
    **options: Unpack[AllOptions],
) -> OrderStudy:
    """Adapt over `count` orders of measured queries, and over the input order with `controls` seeds.

    Order 0 is the input order. Order `i` and control `i` use the restoration seed `seed + i`.
    `preset` defaults to "paper", and `exclude` to "scaffold".

    Args:
        queries: Any source of structures with measured peaks, which are used only for scoring.
        output: The directory for summary.json, queries.tsv and orders.png.
        count: The number of orders.
        controls: The number of runs in the input order that differ only in their seed. Defaults to `count`.
        group: The number of runs in each device's `vmap`. Defaults to 1 on a CPU, and otherwise 8.
        report_file: The path of an HTML report.
        resume: Whether to continue from the checkpoints of an interrupted run with the same `output`.
        reporter: Receives warnings and progress. The default logs to the `sparc_jax` logger.
        **options: See `AllOptions`.

    Returns:
        The scores and diagnostics of each query in each run.
    """
    run = start_run(Options.from_keywords(options, preset="paper", exclude="scaffold"), reporter)
    controls = count if controls is None else controls
    for name, value, minimum in (("orders", count, 1), ("controls", controls, 0), ("group", group, 1)):
        if value is not None and value < minimum:
            raise SparcError(f"--{name} must be at least {minimum}, got {value}.")
    if not run.options.libraries:
        raise SparcError("An order study needs a library (--library).")
    check_output_paths([*(Path(output, name) for name in FILES), report_file], [queries, *run.options.inputs])
    with run.lock_output(output, [queries]), claim_directory_files(output, FILES) as paths:
        method = build_method(run)
        rows = run.loader.load_structures(queries).partition(check_measured)
        library = load_library(run, method, rows.records)
        query_set = load_queries(run, rows, library)
        if len(query_set.queries) != len(set(map(id, query_set.rows))):
            raise SparcError(
                "An order study predicts each measured spectrum once, so give one energy and do not merge."
            )
        if method.config.settings.episodic:
            run.reporter.log_warning("This preset resets the state for every query, so the order cannot matter.")
        model = fit_model(run, method, library)
        query_set = select_predictable(run, model, query_set)

        runs = draw_runs(len(query_set), count, controls, method.seed)
        lanes_per_device = count_lanes_per_device(runs, group)
        checkpoint_directory = get_checkpoint_directory(output)
        identity = compute_run_identity(
            run.source, method.config, method.seed, library, query_set.queries, are_prepared=rows.format == "prepared"
        )
        shape = {"orders": count, "controls": controls, "group": lanes_per_device, "devices": jax.device_count()}
        open_checkpoints(checkpoint_directory, identity | shape, resume=resume)
        scores = score_runs(model, query_set.queries, query_set.rows, runs, lanes_per_device, checkpoint_directory)

        ids, positions = [query.id for query in query_set.queries], runs.orders.argsort(axis=1)
        settings = {
            "preset": run.options.preset,
            "model": run.source.model.name,
            "model_digests": run.source.model.digests,
            "exclude": run.options.exclude,
            "convention": scores.convention,
            **{name: identity[name] for name in ("precision", "seed", *method.config.values)},
            **shape,
        }
        study = OrderStudy(
            ids=ids,
            count=count,
            seeds=list(runs.seeds),
            positions=positions,
            scores=scores.adapted,
            frozen=scores.frozen,
            diagnostics=scores.diagnostics,
            settings=settings,
            versions=get_versions(),
        )
        if is_writer():
            write_study(study, paths)
        if is_writer() and report_file:
            write_orders_report(report_file, study, scores.first_predictions, query_set.rows, scores.convention)
        remove_checkpoints(checkpoint_directory)
    return study
