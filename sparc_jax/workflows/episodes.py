"""The adaptation step and its inputs, for use in a custom `scan` or `vmap`."""

from typing import Any, Unpack

import jax
import jax.numpy as jnp
import numpy as np

from sparc_jax.adapt import Adapter, Episode
from sparc_jax.adapt.state import encode_query_ids
from sparc_jax.data.binning import BINS, compute_binned_target
from sparc_jax.io.read import Source
from sparc_jax.methods.supports import build_episodes, retrieve_supports
from sparc_jax.options import AllOptions, Options
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.reporter import Reporter
from sparc_jax.validation.queries import QuerySet
from sparc_jax.workflows.run import build_method, fit_model, load_library, load_queries, select_predictable, start_run


def episodes(
    queries: Source, *, reporter: Reporter | None = None, **options: Unpack[AllOptions]
) -> tuple[Adapter, Episode]:
    """Build an adapter for a library, and an episode for each query, on the device.

    The preset defaults to "paper". The adapter's source weights are those after any first stage.

    Args:
        queries: Any source of structures. Measured peaks are used only for `Episode.measured`.
        reporter: Receives warnings and progress. The default logs to the `sparc_jax` logger.
        **options: See `AllOptions`.

    Returns:
        The adapter, and the episodes stacked on a leading axis. `Episode.measured` is NaN for a query without peaks.
        It is None if no query has peaks, or if the backbone compares spectra ion by ion instead of in bins.
    """
    run = start_run(Options.from_keywords(options, preset="paper"), reporter)
    method = build_method(run)
    rows = run.loader.load_structures(queries)
    library = load_library(run, method, rows.records)
    if not library:
        raise SparcError("episodes needs a library with usable references.")
    query_set = load_queries(run, rows, library)
    model = fit_model(run, method, library)
    query_set, config = select_predictable(run, model, query_set), method.config
    valid_queries = query_set.queries

    all_supports = retrieve_supports(config, library.index, valid_queries, method.seed)
    used_indices = np.unique(np.concatenate([supports.indices for supports in all_supports]))
    records = [*(library.references[index] for index in used_indices), *valid_queries, *library.validation]
    validation_indices = range(len(used_indices) + len(valid_queries), len(records))
    backbone = run.source.build_backbone(records, config.representation)
    adapter = Adapter.create(backbone, model.fitted.model.params, config.settings, validation_indices)
    reindexed = [
        supports._replace(indices=np.searchsorted(used_indices, supports.indices)) for supports in all_supports
    ]
    is_binned = config.representation == "bins" or not run.source.model.exact
    stacked_episodes = build_episodes(reindexed, len(used_indices), config.k)._replace(
        measured=_bin_measured_spectra(query_set) if is_binned else None,
        query_id=jnp.asarray(encode_query_ids([query.id for query in valid_queries])),
    )
    return jax.device_put((adapter, stacked_episodes))


def _bin_measured_spectra(query_set: QuerySet) -> Any:
    """Return each query's measured spectrum as a dense training target, or None if no query has usable peaks."""
    pairs = [(query, row) for group, row in zip(query_set.groups, query_set.rows, strict=True) for query in group]
    targets = [compute_binned_target(row.mz, row.intensity, query.precursor_mz) for query, row in pairs]
    if not any(len(bins) for bins, _ in targets):
        return None
    measured = np.zeros((len(targets), BINS), np.float32)
    for spectrum, (bins, values) in zip(measured, targets, strict=True):
        spectrum[bins] = values
    measured[~measured.any(axis=1)] = np.nan
    return measured
