"""Predicting spectra, frozen or adapted to a library."""

from collections.abc import Iterable, Iterator
from typing import Unpack

from sparc_jax.data.record import Prediction, Rejection
from sparc_jax.io.predictions import LogEntry, Predictions, open_log, write_predictions
from sparc_jax.io.read import Source
from sparc_jax.io.write import get_output_format
from sparc_jax.methods.identity import compute_run_identity
from sparc_jax.options import AllOptions, Options
from sparc_jax.runtime import sharding
from sparc_jax.runtime.checkpoints import get_checkpoint_directory, open_checkpoints, remove_checkpoints
from sparc_jax.runtime.files import PathLike
from sparc_jax.runtime.reporter import Reporter
from sparc_jax.validation.diagnostics import Validated
from sparc_jax.validation.spectra import reject_empty_spectra
from sparc_jax.workflows.frozen import write_frozen
from sparc_jax.workflows.run import (
    Run,
    build_method,
    fit_model,
    load_library,
    load_queries,
    select_predictable,
    start_run,
)


def predict(queries: Source, *, reporter: Reporter | None = None, **options: Unpack[AllOptions]) -> Predictions:
    """Predict a spectrum for each query; with a `library`, adapt to it.

    Args:
        queries: A file, a data frame, what `read` returns, or a list of SMILES, dictionaries or matchms spectra.
        reporter: Receives notes and progress; by default notes go to the `sparc_jax` logger.
        **options: See `AllOptions`.

    Returns:
        A sequence of predictions, with `rejected`, `log`, `write()`, `to_frame()` and `to_matchms()`.

    Example:
        >>> spectra = predict([{"id": "phenacetin", "smiles": "CCOc1ccc(NC(C)=O)cc1"}], energy=["20 eV", "40 eV"])
        >>> [spectrum.record.id for spectrum in spectra], "C6H8NO+" in spectra[0].formulas
        (['phenacetin_20eV', 'phenacetin_40eV'], True)
    """
    run = start_run(Options(**options), reporter)
    method = build_method(run)
    rows = run.loader.load_structures(queries)
    library = load_library(run, method, rows.records)
    query_set = load_queries(run, rows, library)
    model = fit_model(run, method, library)
    log: list[LogEntry] = []
    spectra = model.predict_spectra(select_predictable(run, model, query_set).groups, log.append)
    return Predictions(list(_reject_empty_spectra(run, spectra)), run.diagnostics.rejected, log, queries, run.options)


def predict_to_file(
    queries: Source,
    output: PathLike,
    *,
    log: PathLike | None = None,
    resume: bool = False,
    reporter: Reporter | None = None,
    **options: Unpack[AllOptions],
) -> int:
    """Like `predict`, but write spectra as they come and keep checkpoints.

    Args:
        queries: Any source of structures.
        output: A name ending in .mgf, .msp, .tsv or .csv. Rejected rows go to `OUTPUT.rejected.tsv`.
        log: A JSON Lines file for each adaptation step's supports, losses and verdict.
        resume: Continue an interrupted run with the same output.
        reporter: Receives notes and progress; by default notes go to the `sparc_jax` logger.
        **options: See `AllOptions`.

    Returns:
        The number of spectra written.

    Example:
        >>> predict_to_file(["CCOc1ccc(NC(C)=O)cc1"], "suspects.msp", adduct=["[M+H]+", "[M-H]-"])
        2
    """
    get_output_format(output)
    run = start_run(Options(**options), reporter)
    with run.lock_output(output, [queries], [log]):
        has_checkpoints = sharding.run_on_first_host(get_checkpoint_directory(output).exists)
        if run.options.libraries or has_checkpoints:
            return _write_adapted(run, queries, output, log, resume)
        with open_log(log):
            return write_frozen(run, build_method(run).config, queries, output)


def _write_adapted(run: Run, source: Source, output: PathLike, log: PathLike | None, resume: bool) -> int:
    method = build_method(run)
    rows = run.loader.load_structures(source)
    library = load_library(run, method, rows.records)
    query_set = load_queries(run, rows, library)
    checkpoint_directory = get_checkpoint_directory(output)
    identity = compute_run_identity(
        run.source, method.config, method.seed, library, query_set.queries, are_prepared=rows.format == "prepared"
    )
    open_checkpoints(checkpoint_directory, identity, resume=resume)
    model = fit_model(run, method, library)
    query_set = select_predictable(run, model, query_set)
    with open_log(log) as write_entry:
        spectra = _reject_empty_spectra(run, model.predict_spectra(query_set.groups, write_entry, checkpoint_directory))
        spectrum_count = write_predictions(output, spectra, run.options, query_set.rows, has_library=bool(library))
    remove_checkpoints(checkpoint_directory)
    return spectrum_count


def _reject_empty_spectra(run: Run, spectra: Iterable[Prediction]) -> Iterator[Prediction]:
    """Yield the spectra that have a peak, and report the others at the end."""
    last_accepted, rejected = [], list[Rejection]()
    for spectrum in reject_empty_spectra(spectra, rejected):
        last_accepted = [spectrum]
        yield spectrum
    run.diagnostics.accept(Validated(last_accepted, rejected), "predictions")
