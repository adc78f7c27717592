"""Runs the selected benchmark cases alternately, and collects their medians."""

import dataclasses
import importlib.util
import math
import os
import platform
import statistics
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import jax

from sparc_jax.adapt import Settings
from sparc_jax.backbones.iceberg.model import Iceberg
from sparc_jax.backbones.model import Model
from sparc_jax.benchmark.cases import BenchmarkCase, prepare_prediction_case, prepare_stream_case
from sparc_jax.benchmark.peer import prepare_pytorch_case
from sparc_jax.benchmark.workload import StepWorkload
from sparc_jax.chem.molecule import Molecule
from sparc_jax.runtime.cache import Cache
from sparc_jax.runtime.context import RunContext
from sparc_jax.runtime.errors import SparcError

CASE_NAMES = "scan", "streams", "episodic", "predict", "pytorch"
_LOSS_TOLERANCES = {"float32": 1e-3, "tensorfloat32": 1e-2, "bfloat16": 3e-2}


@dataclasses.dataclass(frozen=True)
class BenchmarkConfig:
    """The cases and their sizes.

    Attributes:
        cases: A subset of `CASE_NAMES`. "pytorch" is skipped unless PyTorch is installed and the model is Iceberg 2.1.
        lanes: The number of vmapped lanes in "streams" and "episodic".
        supports: The number of supports of each step.
        steps: The number of steps of each lane in one run.
        molecules: The number of molecules in one run of "predict".
        repeats: The number of timed runs.
    """

    cases: Sequence[str] = CASE_NAMES
    lanes: int = 8
    supports: int = 64
    steps: int = 8
    molecules: int = 256
    repeats: int = 3

    def __post_init__(self) -> None:
        for name in ("lanes", "supports", "steps", "molecules", "repeats"):
            if getattr(self, name) < 1:
                raise SparcError(f"{name} must be at least 1, got {getattr(self, name)}.")
        if unknown := set(self.cases) - set(CASE_NAMES):
            raise SparcError(f"cases must be among {', '.join(CASE_NAMES)}; got {min(unknown)!r}.")

    @property
    def record_count(self) -> int:
        """The number of references and queries in the step's workload."""
        return self.supports + self.supports // 2 + self.steps

    @property
    def molecule_count(self) -> int:
        """The number of distinct molecules that the selected cases need."""
        return max(self.molecules if name == "predict" else self.record_count for name in self.cases)


def run_benchmark(
    model: Model, molecules: Sequence[Molecule], precisions: Sequence[str], config: BenchmarkConfig
) -> Iterator[dict[str, Any]]:
    """Yield a result row for each precision and case. `molecules` needs `config.molecule_count` entries.

    Raises:
        SparcError: If the first support losses of two cases differ, which means that they time different work.
    """
    with tempfile.TemporaryDirectory() as cache_directory:
        context = RunContext(Cache(cache_directory))
        for precision in precisions:
            cases = _prepare_cases(model, context, molecules, precision, config)
            _assert_equal_losses(cases, _LOSS_TOLERANCES[precision])
            for name, seconds in _time_alternately(cases, config.repeats).items():
                case = cases[name]
                yield {
                    "backbone": model.backbone_name,
                    "precision": precision,
                    "case": name,
                    "unit": case.unit,
                    "per_second": case.item_count / statistics.median(seconds),
                    "item_count": case.item_count,
                    "run_seconds": seconds,
                    "compile_seconds": case.compile_seconds,
                    "memory_bytes": case.memory_bytes,
                    "first_support_loss": case.first_support_loss,
                }


def _prepare_cases(
    model: Model, context: RunContext, molecules: Sequence[Molecule], precision: str, config: BenchmarkConfig
) -> dict[str, BenchmarkCase]:
    supports_pytorch = isinstance(model, Iceberg) and model.search == "2.1" and importlib.util.find_spec("torch")
    cases = {}
    for name in config.cases:
        if name == "predict":
            cases[name] = prepare_prediction_case(model, molecules[: config.molecules], precision)
            continue
        workload = StepWorkload.create(model, context, molecules[: config.record_count], config.supports, config.steps)
        if name != "pytorch":
            settings, lane_count = Settings(episodic=name == "episodic"), 1 if name == "scan" else config.lanes
            cases[name] = prepare_stream_case(workload.build_stream(settings, lane_count, precision))
        elif supports_pytorch:
            cases[name] = prepare_pytorch_case(workload, precision)
    return cases


def _assert_equal_losses(cases: Mapping[str, BenchmarkCase], tolerance: float) -> None:
    losses = {name: case.first_support_loss for name, case in cases.items() if case.first_support_loss is not None}
    if not all(math.isclose(loss, min(losses.values()), rel_tol=tolerance) for loss in losses.values()):
        raise SparcError(f"The first support losses differ by more than a relative {tolerance}: {losses}.")


def _time_alternately(cases: Mapping[str, BenchmarkCase], repeat_count: int) -> dict[str, list[float]]:
    """Time one run of each case in turn, so that a drift in the machine's speed affects all cases equally."""
    seconds: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(repeat_count):
        for name, case in cases.items():
            start_time = time.perf_counter()
            case.run()
            seconds[name].append(time.perf_counter() - start_time)
    return seconds


def describe_hardware() -> dict[str, Any]:
    """Return the kind and number of the devices, and the host's architecture and number of usable cores."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return {
        "platform": jax.default_backend(),
        "device": jax.devices()[0].device_kind,
        "device_count": jax.device_count(),
        "host": platform.machine(),
        "cpu_cores": core_count,
    }
