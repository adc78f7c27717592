"""What a file or a model holds, and how much of it can be used."""

import os
from pathlib import Path
from typing import Any, Unpack

from sparc_jax.backbones.directory import is_model_directory
from sparc_jax.backbones.loading import BACKBONES, load_model
from sparc_jax.backbones.model import Model
from sparc_jax.io.read import Source, describe_source
from sparc_jax.options import Options, QueryOptions
from sparc_jax.runtime.files import PathLike, get_regular_file_path
from sparc_jax.runtime.reporter import Reporter
from sparc_jax.validation.summary import summarize_model, summarize_source
from sparc_jax.workflows.run import start_run


def inspect(
    path: Source | Model, *, reporter: Reporter | None = None, **options: Unpack[QueryOptions]
) -> dict[str, Any]:
    """Describe a source of spectra or structures, or a model.

    Args:
        path: Any source, or a model, its directory or a bundled model's name.
        reporter: Receives notes and progress; by default notes go to the `sparc_jax` logger.
        **options: See `QueryOptions`.

    Returns:
        Counts and the rejected rows. `usable` counts references if the source has peaks and structures, features if
        it has only peaks, and otherwise queries.

    Example:
        >>> inspect(["CCO", "C1C"])["usable"]
        1
    """
    if isinstance(path, Model):
        return summarize_model(path)
    if isinstance(path, str | os.PathLike) and _is_model_name(path):
        return summarize_model(load_model(path))
    run = start_run(Options(**options), reporter)
    rows = run.loader.load_spectra(path)
    with_molecules = run.loader.load_structures(path if get_regular_file_path(path) else rows)  # a pipe is read once
    run.loader.require_columns()
    return {"file": describe_source(path), **summarize_source(rows, with_molecules, run.source.defaults, run.options)}


def _is_model_name(path: PathLike) -> bool:
    is_bundled_name = str(path) in BACKBONES and not Path(path).exists()
    return is_bundled_name or is_model_directory(path)
