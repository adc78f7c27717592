"""The `benchmark` command."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import sparc_jax as sparc
from sparc_jax.cli.app import app
from sparc_jax.options import PRECISIONS

_ROW_FORMAT = "{:<9} {:<14} {:<9} {:>10} {:<12} {:>9} {:>10}"


@app.command
def benchmark(
    *,
    output: Annotated[Path | None, Parameter(name=["--output", "-o"])] = None,
    backbone: list[Literal["iceberg", "onepass"]] | None = None,
    model: Path | None = None,
    precision: list[Literal["float32", "tensorfloat32", "bfloat16"]] | None = None,
    case: list[Literal["scan", "streams", "episodic", "predict", "pytorch"]] | None = None,
    lanes: int = 8,
    supports: int = 64,
    steps: int | None = None,
    molecules: int | None = None,
    repeats: int = 3,
) -> None:
    """Measure the throughput of the adaptation step and of prediction, on synthetic molecules.

    Parameters
    ----------
    output
        A JSON file for the results, the hardware and the versions.
    backbone
        Iceberg at the published size with random weights, or the bundled one-pass model. Repeatable; default: both.
    model
        A model directory or a bundled model's name, to measure instead of --backbone.
    precision
        Repeatable. Default: float32 and bfloat16, and on a GPU also tensorfloat32.
    case
        scan (one stream), streams (vmapped streams), episodic (vmapped episodic adaptation), predict (frozen
        prediction) or pytorch (Iceberg's step in eager PyTorch, if installed). Repeatable; default: all.
    lanes
        The number of vmapped lanes.
    supports
        The number of supports of each step.
    steps
        The number of steps of each lane in one run. Default: 8, or 1 on a CPU.
    molecules
        The number of molecules in one run of predict, at most 2048. Default: 1024, or 64 on a CPU.
    repeats
        The number of timed runs, whose median is reported.
    """
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch shares the GPU's memory
    import jax

    from sparc_jax.benchmark import runner, workload
    from sparc_jax.io.write import open_text
    from sparc_jax.runtime.accelerator import is_accelerator_backend
    from sparc_jax.runtime.files import check_output_paths
    from sparc_jax.runtime.versions import get_versions

    if model and backbone:
        raise sparc.SparcError("--model and --backbone are mutually exclusive.")
    check_output_paths([output], [])
    default_steps, default_molecules = (8, 1024) if is_accelerator_backend() else (1, 64)
    config = runner.BenchmarkConfig(
        cases=case or runner.CASE_NAMES,
        lanes=lanes,
        supports=supports,
        steps=default_steps if steps is None else steps,
        molecules=default_molecules if molecules is None else molecules,
        repeats=repeats,
    )
    default_precisions = [name for name in PRECISIONS if name != "tensorfloat32" or jax.default_backend() == "gpu"]
    backbones = backbone or ["iceberg", "onepass"]
    models = [sparc.load_model(model)] if model else map(workload.create_full_size_model, backbones)
    print(_ROW_FORMAT.format("backbone", "precision", "case", "median", "unit", "compile s", "memory MB"))
    rows, descriptions = [], []
    for current_model in models:
        descriptions.append(current_model.describe())
        structures = workload.build_molecules(config.molecule_count, current_model.tautomers)
        for row in runner.run_benchmark(current_model, structures, precision or default_precisions, config):
            print(_format_row(row), flush=True)
            rows.append(row)
    if output:
        report = {
            "hardware": runner.describe_hardware(),
            "versions": get_versions("torch"),
            "config": dataclasses.asdict(config),
            "models": descriptions,
            "results": rows,
        }
        with open_text(output) as file:
            json.dump(report, file, indent=2)


def _format_row(row: dict[str, Any]) -> str:
    compile_seconds = "" if row["compile_seconds"] is None else f"{row['compile_seconds']:.1f}"
    memory = "" if row["memory_bytes"] is None else f"{row['memory_bytes'] / 1e6:,.0f}"
    labels = row["backbone"], row["precision"], row["case"]
    return _ROW_FORMAT.format(*labels, f"{row['per_second']:.4g}", f"{row['unit']}/s", compile_seconds, memory)
