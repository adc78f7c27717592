"""Times one bundled model from standardised structures to peaks.

Usage: python -m benchmarks.speed.backbones MODEL PREPARED_FILE ENERGY...
"""

import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.speed.predicted_library import CONDITIONS
from sparc_jax.cli.compiled import enable_compilation_cache
from sparc_jax.library.reference_set import ReferenceSet
from sparc_jax.options import Options
from sparc_jax.workflows.run import load_queries, start_run


def measure(model: str, structures: Path, energies: list[str]) -> dict[str, Any]:
    """Return the seconds per molecule at all `energies`. The first of two runs compiles; neither uses a cache."""
    for _ in range(2):
        with tempfile.TemporaryDirectory() as cache:
            run = start_run(Options(model=model, energy=energies, cache_dir=cache, **CONDITIONS))
            queries = load_queries(run, run.loader.load_structures(structures), ReferenceSet()).queries
            start_time = time.perf_counter()
            molecules = sum(1 for _ in run.source.predict_peaks(queries)) // len(energies)
            seconds = time.perf_counter() - start_time
    return {"seconds": seconds / molecules, "molecules": molecules}


if __name__ == "__main__":
    enable_compilation_cache()
    print(json.dumps(measure(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])))
