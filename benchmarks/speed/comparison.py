"""Runs measurements in separate processes, and compares implementations by alternating between them."""

import json
import math
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

Measurement = dict[str, Any]
Runner = Callable[[], Measurement]

_TIMED_MAIN = "import time; from sparc_jax.cli import main; main(); print(); print(time.process_time())"


def print_result(name: str, result: Measurement) -> Measurement:
    """Print a result as one line of JSON, and return it."""
    print(json.dumps({"name": name, **result}), flush=True)
    return result


def make_process_runner(*command: Any, cwd: Path | None = None, **environment: str) -> Runner:
    """Return a function that runs `command`, and parses the last line of its output as JSON."""

    def run() -> Measurement:
        output = subprocess.check_output(list(map(str, command)), cwd=cwd, env=os.environ | environment, text=True)
        return json.loads(output.splitlines()[-1])

    return run


def time_command(*arguments: Any, cache: Path) -> Measurement:
    """Return one `sparc` command's wall time, CPU time with and without its workers, and largest peak memory."""
    start_time = time.perf_counter()
    command = [sys.executable, "-c", _TIMED_MAIN, *map(str, arguments)]
    environment = os.environ | {"XDG_CACHE_HOME": str(cache)}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed")
    return {
        "seconds": time.perf_counter() - start_time,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "main_cpu_seconds": float(output.splitlines()[-1]),
        "peak_gb": usage.ru_maxrss / 1e6,
    }


def compare_with_peer(candidates: Mapping[str, Runner], peer: Runner, repeats: int) -> dict[str, Measurement]:
    """Alternate between `candidates` and `peer`, since a machine's speed drifts. Print and return the medians."""
    peer_name = f"{next(iter(candidates))}, peer"
    runners = {**candidates, peer_name: peer}
    rounds = [{name: print_result(name, runner()) for name, runner in runners.items()} for _ in range(repeats)]
    medians = {}
    for name in candidates:
        pairs = [(measurements[name], measurements[peer_name]) for measurements in rounds]
        # Later steps differ by their random restoration, so the first shows whether the work is the same.
        losses = [run["support_losses"][0] for run in pairs[0] if "support_losses" in run]
        tolerance = 3e-2 if pairs[0][0].get("precision") == "bfloat16" else 1e-3
        if losses and not math.isclose(*losses, rel_tol=tolerance):
            raise RuntimeError(f"{name}: the first support losses {losses} differ, so the workloads are not equal")
        if "peak_gb" in pairs[0][1]:
            print_result(f"{name}, median peak_gb", _compute_medians(pairs, "peak_gb"))
        medians[name] = print_result(f"{name}, median seconds", _compute_medians(pairs, "seconds"))
    return medians


def _compute_medians(pairs: list[tuple[Measurement, Measurement]], key: str) -> Measurement:
    candidate, peer = (statistics.median(run[key] for run in runs) for runs in zip(*pairs, strict=True))
    ratios = [second[key] / first[key] for first, second in pairs]
    return {"sparc": candidate, "peer": peer, "ratio": peer / candidate, "range_of_ratios": [min(ratios), max(ratios)]}
