"""Writes `adaptation/`: simulated spectra, and the paper's steps on them as eager PyTorch computes them.

Usage: python -m tests.reference.make_adaptation PYTHON_WITH_TORCH
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import sparc_jax as sparc
import weights_port
from benchmarks.speed.workload import serialize_steps
from sparc_jax.io.write import write_library
from sparc_jax.workflows import demo
from tests.support import REFERENCE, ROOT

OUTPUT_DIRECTORY = REFERENCE / "adaptation"
SUPPORTS = 6


def main(torch_python):
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    library, queries, model = (
        OUTPUT_DIRECTORY / "library.mgf",
        OUTPUT_DIRECTORY / "queries.mgf",
        sparc.load_model("iceberg"),
    )
    write_library(library, demo.simulate_spectra(demo.REFERENCES, model="iceberg"))
    write_library(queries, demo.simulate_spectra(demo.QUERIES, model="iceberg"))
    records, described = serialize_steps(model, library, sparc.read(queries).records, SUPPORTS)
    with tempfile.TemporaryDirectory() as temporary_directory:
        pair, workload = Path(temporary_directory, "pair"), Path(temporary_directory, "step.json")
        weights_port.export(model, pair)
        workload.write_text(json.dumps(described))
        peer = ROOT / "benchmarks" / "speed" / "peer_torch.py"
        traces = json.loads(subprocess.check_output([torch_python, peer, pair, workload]))
    steps = [
        {
            "query": records[episode["query"]].id,
            "support": [records[index].id for index in episode["supports"]],
            "similarity": episode["similarity"],
            **trace,
        }
        for episode, trace in zip(described["episodes"], traces, strict=True)
    ]
    (OUTPUT_DIRECTORY / "expected.json").write_text(
        json.dumps({"k": SUPPORTS, "restore_probability": 0, "steps": steps}) + "\n"
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
