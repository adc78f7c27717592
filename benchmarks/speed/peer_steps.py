"""Runs the PyTorch step over a workload file. The peer scripts import this in environments without sparc-jax."""

import copy
import gzip
import json
import resource
import statistics
import sys
import time
from pathlib import Path
from typing import Any

import torch

# These two modules are self-contained. Importing them through the package would need its dependencies.
sys.path.append(str(Path(__file__).parents[2] / "sparc_jax" / "benchmark"))
import torch_scorer
from torch_step import Collate, SerializedRecord, TorchAdapter

__all__ = ["SerializedRecord", "TorchAdapter", "torch_scorer"]


def load_workload(path: str) -> tuple[list[SerializedRecord], list[dict[str, Any]]]:
    """Return the records and episodes that `workload.write_workload` saved."""
    data = Path(path).read_bytes()
    content = json.loads(gzip.decompress(data) if path.endswith(".gz") else data)
    return content["records"], content["episodes"]


def get_peak_memory_gb() -> float:
    """Return this process's peak resident memory."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def time_steps(adapter: TorchAdapter, collate: Collate, workload_path: str, batch_size: int) -> dict[str, Any]:
    """Time the workload's episodes. Collating is not timed, and the first step is a warm-up."""
    records, episodes = load_workload(workload_path)
    seconds, losses = [], []
    for episode in episodes:
        inputs = adapter.build_inputs(records, episode, collate, batch_size)
        start_time = time.perf_counter()
        _, values = adapter.step(inputs)
        seconds.append(time.perf_counter() - start_time)
        losses.append(values["support_loss"])
    return {"seconds": statistics.mean(seconds[1:]), "peak_gb": get_peak_memory_gb(), "support_losses": losses}


def trace_steps(adapter: TorchAdapter, collate: Collate, workload_path: str, batch_size: int) -> list[dict[str, Any]]:
    """Return each episode's diagnostics, with the non-zero bins of the query's frozen and adapted spectra."""
    records, episodes = load_workload(workload_path)
    source, steps = copy.deepcopy(adapter.student), []
    for episode in episodes:
        inputs = adapter.build_inputs(records, episode, collate, batch_size)
        adapted, values = adapter.step(inputs)
        with torch.no_grad():
            frozen = adapter.forward(source, inputs.query)[0]
        steps.append(values | {"frozen": _to_sparse(frozen), "adapted": _to_sparse(adapted)})
    return steps


def _to_sparse(spectrum: torch.Tensor) -> dict[str, list[float]]:
    bins = spectrum.nonzero()[:, 0]
    return {"bin": bins.tolist(), "value": [round(value, 7) for value in spectrum[bins].tolist()]}
