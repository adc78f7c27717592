"""Standardise a file's structures once, so that later runs need no RDKit."""

from typing import Unpack

from sparc_jax.io.prepared import Prepared, save_prepared
from sparc_jax.io.read import Source
from sparc_jax.options import Options, QueryOptions
from sparc_jax.runtime.files import PathLike
from sparc_jax.runtime.precision import set_matmul_precision
from sparc_jax.runtime.reporter import Reporter
from sparc_jax.validation.acquisitions import LibraryConditions
from sparc_jax.validation.queries import validate_queries
from sparc_jax.workflows.run import start_run

MAX_ROWS_WITH_FRAGMENTS = 5000


def prepare(
    source: Source,
    output: PathLike,
    *,
    fragments: bool | None = None,
    reporter: Reporter | None = None,
    **options: Unpack[QueryOptions],
) -> int:
    """Save a source's records with their graphs and fingerprints.

    Args:
        source: Any source of structures or spectra.
        output: The prepared file, which can replace the source in any command.
        fragments: Whether to save fragments too. By default, if a `model` is named or there are at most 5,000 records.
        reporter: Receives notes and progress; by default notes go to the `sparc_jax` logger.
        **options: See `QueryOptions`.

    Returns:
        The number of records saved.

    Example:
        >>> prepare(["CCO", "CCN"], "suspects.prepared")
        2
    """
    run = start_run(Options(**options), reporter)
    model, defaults = run.source.model, run.source.defaults
    with run.lock_output(output, [source]):
        rows = run.loader.load_structures(source)
        run.loader.require_columns()
        records, precomputed = run.diagnostics.accept_records(rows, "rows"), {}
        if fragments is None:
            fragments = run.options.model is not None or len(records) <= MAX_ROWS_WITH_FRAGMENTS
        if fragments:
            queries = validate_queries(
                rows, defaults, run.options, LibraryConditions(adducts=model.adducts)
            ).value.queries
            with set_matmul_precision(run.options.precision):
                precomputed = model.precompute(list(map(defaults.build_request, queries)), run.source.context)
        save_prepared(output, Prepared(rows, model.tautomers, precomputed))
    return len(records)
