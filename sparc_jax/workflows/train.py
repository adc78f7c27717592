"""Training a model on measured spectra, and writing it with its card."""

import dataclasses
from typing import Unpack

from sparc_jax.backbones.directory import require_new_directory
from sparc_jax.backbones.model import Model
from sparc_jax.data.record import partition_rows
from sparc_jax.io.read import Source
from sparc_jax.methods.confidence import fit_model_confidence
from sparc_jax.options import Options, Training, TrainOptions, as_sources
from sparc_jax.runtime.checkpoints import get_checkpoint_directory, remove_checkpoints
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.files import PathLike
from sparc_jax.runtime.reporter import Reporter
from sparc_jax.training.analogues import refit_analogue_model
from sparc_jax.training.folds import split_for_training
from sparc_jax.training.trainers import select_trainer
from sparc_jax.validation.acquisitions import require_energy_unit
from sparc_jax.validation.diagnostics import Validated
from sparc_jax.workflows.run import load_option_model, load_references, start_run


def train_model(
    spectra: Source,
    output: PathLike,
    training: Training | None = None,
    *,
    backbone: str | None = None,
    resume: bool = False,
    reporter: Reporter | None = None,
    **options: Unpack[TrainOptions],
) -> Model:
    """Train a model on one source or a list of files, from scratch or from the `model` option, and save it.

    If the spectra have a `fold` column, `train` is trained on and `val` (or `valid`, `validation`, `dev`) validates;
    without a validation fold, 5% are held out by scaffold.

    Args:
        spectra: One source of measured spectra, or a list of files, readings or data frames.
        output: A new directory for the model.
        training: The size of new networks, and the schedule.
        backbone: "onepass" or "iceberg". By default that of `model`, or else "onepass" unless an option of
            `training` is Iceberg's alone.
        resume: Resume an interrupted run with the same output.
        reporter: Receives notes and progress; by default notes go to the `sparc_jax` logger.
        **options: See `TrainOptions`.

    Returns:
        The saved model.

    Example:
        >>> rows = [
        ...     {"smiles": "CC(=O)Nc1ccc(O)cc1", "adduct": "[M+H]+", "peaks": [(110.060, 100), (152.071, 40)]},
        ...     {"smiles": "Cn1cnc2c1c(=O)n(C)c(=O)n2C", "adduct": "[M+H]+", "peaks": [(138.066, 100), (195.088, 45)]},
        ... ]
        >>> from sparc_jax import read
        >>> model = train_model(read(rows), "our-model", Training(hidden=8, rounds=1, epochs=1))
        >>> model.card.adduct_spectra
        {'[M+H]+': 1}
    """
    run_options, training, sources = Options(**options), training or Training(), as_sources(spectra)
    if run_options.precision != "float32":
        raise SparcError("Training is always in float32; leave out --precision.")
    initial_model = load_option_model(run_options)
    trainer, config = select_trainer(backbone, initial_model, training, reporter or Reporter())
    require_new_directory(output)
    run = start_run(run_options, reporter, model=initial_model or trainer.initialize_model(config, run_options.seed))
    with run.lock_output(output, sources):
        references = load_references(run, sources, "spectra")
        run.loader.require_columns()
        references = run.diagnostics.accept(Validated(*partition_rows(references, require_energy_unit)), "spectra")
        train, validation = split_for_training(references, run_options.seed, run.reporter)
        checkpoint_directory = get_checkpoint_directory(output)
        model = trainer.train(
            run.source.model,
            train,
            validation,
            config,
            run_options,
            run.source.context,
            checkpoint_directory,
            resume=resume,
        )
        trained = start_run(run_options, reporter, model=model).source
        analogue_params = refit_analogue_model(trained, train, validation, run_options.seed)
        model = dataclasses.replace(fit_model_confidence(trained, validation), analogue_params=analogue_params)
        model.save(output)
        remove_checkpoints(checkpoint_directory)
    return model
