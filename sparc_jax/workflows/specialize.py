"""Fit a model's weights to a library once, and save them as an ordinary model."""

from typing import Any, Unpack

from sparc_jax.backbones.directory import require_new_directory
from sparc_jax.backbones.model import Model
from sparc_jax.options import MethodOptions, Options
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.files import PathLike
from sparc_jax.runtime.reporter import Reporter
from sparc_jax.workflows.run import build_method, fit_model, load_library, start_run


def specialize(
    library: Any, output: PathLike, *, reporter: Reporter | None = None, **options: Unpack[MethodOptions]
) -> Model:
    """Fine-tune on a library, or run the preset's own first stage, and save the best checkpoint.

    Without `validation`, scaffolds are held out from the library. With it, references that share a scaffold
    with the validation spectra are left out, unless `exclude` says otherwise.

    Args:
        library: One source of measured spectra, or a list of files, read results or data frames.
        output: A new directory for the model.
        reporter: Receives notes and progress; by default notes go to the `sparc_jax` logger.
        **options: See `MethodOptions`.

    Returns:
        The saved model, which is the source if the stage did not help.

    Example:
        >>> library = [{"smiles": "CCCCO", "adduct": "[M+H]+", "peaks": [(57.0699, 100)]}]  # too small to gain from
        >>> specialize(library, "our-model").name
        'onepass'
    """
    run = start_run(Options.from_keywords(options, library=library, exclude="scaffold"), reporter)
    if not run.options.libraries:
        raise SparcError("Specialising needs a library (--library).")
    require_new_directory(output)
    with run.lock_output(output, []):
        method = build_method(run, exports_weights=True)
        reference_set = load_library(run, method)
        run.loader.require_columns()
        model = fit_model(run, method, reference_set).export_model(run.options.preset)
        model.save(output)
    return model
