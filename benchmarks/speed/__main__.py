"""Runs the speed benchmarks, and prints one JSON line for each measurement."""

import functools
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Literal, get_args

import cyclopts

import sparc_jax as sparc
import weights_port
from benchmarks.speed import commands, large_library
from benchmarks.speed.comparison import (
    Runner,
    compare_with_peer,
    make_process_runner,
    print_result,
    time_command,
)

SCRIPT_DIRECTORY = Path(__file__).parent
JAX_TIMING_COMMAND = sys.executable, "-m", "benchmarks.speed.jax_timing"
BackboneName = Literal["onepass", "iceberg"]
BACKBONES = get_args(BackboneName)
PRECISIONS = "float32", "bfloat16"
STEP_VARIANTS = (
    ("first_chunk", "start of a stream, first run"),
    ("first_chunk", "start of a stream, from the cache"),
    ("calls", "step, in separate calls"),
    ("large_molecule", "step, beside a 150-atom molecule"),
    ("subnormal", "step, with nearly subnormal weights"),
)
app = cyclopts.App(help=__doc__)


@app.command
def prepare(checkpoints: Path, library: Path, directory: Path, *, steps: int = 9, molecules: int = 72) -> None:
    """Write a workload. `cpu` and `precision` read it.

    Parameters
    ----------
    checkpoints
        A directory with generator.ckpt and scorer.ckpt.
    library
        A directory with library.mgf and queries.mgf.
    directory
        A new directory for the workload.
    steps
        Paper steps, of which the first is warm-up.
    molecules
        Frozen predictions from SMILES, of which the first eight are warm-up.
    """
    from benchmarks.speed import workload

    workload.write_workload(checkpoints, library, directory, steps, molecules)


@app.command
def cpu(checkpoints: Path, directory: Path, *, peer_python: Path, repeats: int = 5, only: str = "") -> None:
    """Time a workload in float32 and bfloat16 against ms-pred.

    Parameters
    ----------
    checkpoints
        The directory with generator.ckpt and scorer.ckpt that the workload was made from.
    directory
        What `prepare` wrote.
    peer_python
        A Python in which ms-pred imports.
    repeats
        The number of alternating runs.
    only
        A regular expression that chooses among step, frozen, first_chunk, calls, large_molecule and subnormal.
    """
    with tempfile.TemporaryDirectory() as cache:

        def make_jax_runner(case: str, precision: str = "float32") -> Runner:
            return make_process_runner(
                *JAX_TIMING_COMMAND, case, directory, precision, XDG_CACHE_HOME=cache, JAX_PLATFORMS="cpu"
            )

        for precision in PRECISIONS:
            print_result(f"matrix rate, {precision}", make_jax_runner("rate", precision)())
        if re.search(only, "step"):
            for precision in PRECISIONS:
                print_result(f"step, {precision}, first run", make_jax_runner("step", precision)())
        for case in filter(functools.partial(re.search, only), ("step", "frozen")):
            peer = make_process_runner(
                peer_python, SCRIPT_DIRECTORY / "peer_ms_pred.py", case, checkpoints, directory / f"{case}.json.gz"
            )
            compare_with_peer(
                {f"{case}, {precision}": make_jax_runner(case, precision) for precision in PRECISIONS}, peer, repeats
            )
        for case, name in STEP_VARIANTS:
            if re.search(only, case):
                print_result(name, make_jax_runner(case)())


@app.command
def launches(
    *,
    model: list[BackboneName] | None = None,
    program: list[Literal["step", "orders", "fine-tuning", "training"]] | None = None,
    device: str = "NVIDIA H100 80GB HBM3",
) -> None:
    """Compile for a GPU without one, and print the kernel launches, host syncs and temporary memory of one step.

    Parameters
    ----------
    model
        The backbone, at full size. Repeatable; default: both.
    program
        The paper's step, eight vmapped orders, a fine-tuning step, or a training step (for Iceberg, of
        its scorer). Repeatable; default: all.
    device
        The name of a GPU whose description JAX's CUDA plugin embeds.
    """
    from benchmarks.speed.launches import PROGRAMS, measure_programs

    for backbone in model or BACKBONES:
        for name, counts in measure_programs(backbone, program or PROGRAMS, device):
            print_result(f"{backbone}: {name}", counts)


@app.command
def against(checkout: Path, checkpoints: Path, library: Path, *, steps: int = 9, repeats: int = 3) -> None:
    """Time Iceberg's paper step against that of another checkout, which is the peer and runs on this Python.

    Parameters
    ----------
    checkout
        The root of another commit of this project.
    checkpoints
        A directory with generator.ckpt and scorer.ckpt.
    library
        A directory with library.mgf and queries.mgf.
    steps
        Paper steps, of which the first is warm-up.
    repeats
        The number of alternating runs.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        runners = []
        for name, root in (("step", SCRIPT_DIRECTORY.parents[1]), ("step, peer", checkout)):
            directory = Path(temporary_directory, str(len(runners)))
            environment = {"XDG_CACHE_HOME": f"{directory}-cache", "PYTHONPATH": str(root.resolve())}
            arguments = "prepare", checkpoints.resolve(), library.resolve(), directory, f"--steps={steps}"
            command = sys.executable, "-m", "benchmarks.speed", *arguments
            subprocess.run(command, cwd=root, env=os.environ | environment, check=True)
            runners.append(make_process_runner(*JAX_TIMING_COMMAND, "step", directory, cwd=root, **environment))
            print_result(f"{name}, first run", runners[-1]())
        compare_with_peer({"step": runners[0]}, runners[1], repeats)


@app.command
def predicted(
    source: Path,
    *,
    molecules: int = 10_000,
    model: BackboneName = "onepass",
    peer_python: Path | None = None,
    fiora: Path | None = None,
    peer_molecules: int = 48,
    repeats: int = 3,
) -> None:
    """Time a predicted library, from new SMILES to an MSP at three energies. `seconds` are for one molecule.

    So are `cpu_seconds`, of all processes, and `main_cpu_seconds`, without the workers. All include start-up.

    Parameters
    ----------
    source
        A file of structures, such as source.tsv.gz, from which new ones are made by adding chains.
    molecules
        The size of the library.
    model
        The bundled model.
    peer_python
        A Python in which ms-pred imports. It runs the bundled Iceberg's weights, and its start-up is not counted.
    fiora
        FIORA's command `fiora-predict`, as the peer instead of ms-pred. Its start-up is not counted either.
    peer_molecules
        How many of the molecules the peer predicts.
    repeats
        Runs after the first, which also compiles.
    """
    from benchmarks.speed.predicted_library import PredictedLibrary

    with tempfile.TemporaryDirectory() as temporary_directory:
        library, pair = (
            PredictedLibrary(source, molecules, Path(temporary_directory)),
            Path(temporary_directory, "pair"),
        )
        predict = functools.partial(library.predict, model)
        print_result("predicted library, first run", predict())
        if fiora and repeats:
            peer = functools.partial(library.predict_with_fiora, fiora, peer_molecules)
            compare_with_peer({"predicted library": predict}, peer, repeats)
        elif peer_python and repeats:
            weights_port.export(sparc.load_model("iceberg"), pair)
            peer = make_process_runner(
                peer_python,
                SCRIPT_DIRECTORY / "peer_ms_pred.py",
                "library",
                pair,
                library.write_peer_sample(peer_molecules),
            )
            print_result("matrix rate", make_process_runner(*JAX_TIMING_COMMAND, "rate", temporary_directory)())
            compare_with_peer({"predicted library": predict}, peer, repeats)
        else:
            for _ in range(repeats):
                print_result("predicted library", predict())


@app.command
def backbones(source: Path, *, molecules: int = 256, repeats: int = 3) -> None:
    """Time the one-pass model against the bundled Iceberg as its peer, from standardised structures to peaks.

    Parameters
    ----------
    source
        A file of structures, such as source.tsv.gz.
    molecules
        How many of them to take, from all over the file.
    repeats
        The number of alternating runs, at one energy and at three.
    """
    from benchmarks.speed.predicted_library import ENERGIES
    from benchmarks.speed.workload import sample_evenly

    structures = list(dict.fromkeys(record.structure for record in sparc.read(source).records))
    with tempfile.TemporaryDirectory() as temporary_directory:
        prepared, script = Path(temporary_directory, "structures"), (sys.executable, "-m", "benchmarks.speed.backbones")
        sparc.prepare(sample_evenly(structures, molecules), prepared, fragments=False)
        for name, energies in (("one energy", ENERGIES[1:2]), ("three energies", ENERGIES)):
            onepass, iceberg = (
                make_process_runner(*script, model, prepared, *energies, XDG_CACHE_HOME=temporary_directory)
                for model in BACKBONES
            )
            compare_with_peer({name: onepass}, iceberg, repeats)


@app.command
def precision(directory: Path) -> None:
    """Compare float32 with a second run of itself, with bfloat16 and with TF32, which a CPU emulates."""
    from benchmarks.speed.precision import compare_outputs
    from sparc_jax.runtime.precision import BFLOAT16

    with tempfile.TemporaryDirectory() as temporary_directory:
        runs = {"float32": "highest", "float32 again": "highest", "bfloat16": BFLOAT16, "TF32": "tensorfloat32"}
        for name, setting in runs.items():
            output = Path(temporary_directory, f"{name}.npz")
            command = sys.executable, "-m", "benchmarks.speed.precision", directory, output
            subprocess.run(command, env=os.environ | {"JAX_DEFAULT_MATMUL_PRECISION": setting}, check=True)
            if name != "float32":
                print_result(
                    f"{name} against float32", compare_outputs(Path(temporary_directory, "float32.npz"), output)
                )


@app.command(name="commands")
def time_commands(libraries: Path, *, model: BackboneName | None = None, only: str = "") -> None:
    """Time every command, cold and warm, and its Python function.

    Parameters
    ----------
    libraries
        The directory with source.tsv.gz and the target libraries.
    model
        The bundled model of the commands that take one. By default, each in turn.
    only
        A regular expression that chooses cases by name.
    """
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        for name, *arguments in (("help", "--help"), ("demo", "demo", "-o", directory / "demo")):
            if re.search(only, name):
                print_result(name, time_command(*arguments, cache=directory / "cache"))
        cases = commands.build_cases(libraries, directory, [model] if model else BACKBONES)
        selected = [case for case in cases if re.search(only, case.name)]
        for time_cases in (commands.time_cli_cases, commands.time_api_cases):
            for name, result in time_cases(selected, directory):
                print_result(name, result)


@app.command
def library(libraries: Path) -> None:
    """Index, reopen and search a synthetic library of 250,000 spectra."""
    for name, result in large_library.measure(libraries).items():
        print_result(name, result)


if __name__ == "__main__":
    app()
