"""The commands that write a model. Each imports its workflow when called, so that help appears at once."""

from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import sparc_jax as sparc
from sparc_jax.cli.app import app, build_run_options, import_terminal
from sparc_jax.cli.arguments import AdaptationArguments, BasicArguments, OutputPath
from sparc_jax.options import Training


@app.command
def specialize(
    *, output: OutputPath, basics: BasicArguments | None = None, adaptation: AdaptationArguments | None = None
) -> None:
    """Adapt a model to a library once, and save it as an ordinary model.

    Parameters
    ----------
    output
        A new directory for the model.
    """
    options = build_run_options(basics, adaptation)
    sparc.specialize(options.pop("library", None), output, **options)


@app.command
def convert(
    generator: Path,
    scorer: Path,
    /,
    *,
    output: OutputPath,
    search: Literal["2.0", "2.1"] | None = None,
    adduct_order: Literal["released", "appended"] | None = None,
) -> None:
    """Turn ms-pred's pair of Iceberg checkpoints into a model directory.

    Parameters
    ----------
    generator
        The fragment generator's checkpoint.
    scorer
        The intensity model's checkpoint.
    output
        A new directory for the model.
    search
        The Iceberg version whose search the scorer was trained with. By default, told from the adducts.
    adduct_order
        For 14 adducts without mode flags: `appended` if the pair dates from March 2026.
    """
    import weights_port
    from sparc_jax.validation.summary import summarize_model

    model = weights_port.convert(generator, scorer, search=search, adduct_order=adduct_order)
    model.save(output)
    import_terminal().print_summary(summarize_model(model))


@app.command
def export(model: Path, /, *, output: OutputPath) -> None:
    """Turn a model into a pair of checkpoints that ms-pred loads.

    Parameters
    ----------
    model
        An Iceberg model's directory, or `iceberg` for the bundled one.
    output
        A new directory for generator.ckpt and scorer.ckpt.
    """
    import weights_port

    print(*weights_port.export(sparc.load_model(model), output), sep="\n")


@app.command
def train(
    spectra: list[Path],
    /,
    *,
    output: OutputPath,
    backbone: Literal["onepass", "iceberg"] | None = None,
    seed: int = 0,
    resume: bool = False,
    basics: BasicArguments | None = None,
    training: Annotated[Training | None, Parameter(name="*", group="Training")] = None,
) -> None:
    """Train a model on measured spectra: from scratch, or from --model.

    Parameters
    ----------
    spectra
        Files of spectra with structures. With a `fold` column, `train` is trained on and `val` validates.
    output
        A new directory for the model.
    backbone
        The kind of model. By default that of --model, or else onepass unless an option is Iceberg's alone.
    seed
        The seed of the weights, the split and the batches.
    resume
        Resume an interrupted run with the same output.
    """
    sparc.train_model(
        spectra, output, training, backbone=backbone, seed=seed, resume=resume, **build_run_options(basics)
    )
