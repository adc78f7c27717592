"""Indexing, reopening and searching a large synthetic library."""

import itertools
import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

SPECTRA, STRUCTURES = 250_000, 30_000


def generate_structures(source: Path, count: int) -> list[str]:
    """Return `count` distinct SYNTHETIC structures: those of `source` in a fixed random order, with chains added."""
    from rdkit import Chem

    from sparc_jax import read

    real = {row.structure for row in read(source).records}
    parents = sorted(smiles for smiles in real if smiles[:2] in ("CC", "CO", "CN", "OC", "NC") and "+" not in smiles)
    random.Random(0).shuffle(parents)
    chains = ("C" * length + link for length in itertools.count(1) for link in ("", "OC", "SC", "N(C)C"))
    structures: dict[str, None] = {}
    for chain in chains:
        for parent in parents:
            structures[Chem.CanonSmiles(chain + parent)] = None
        if len(structures) >= count or not parents:
            break
    return list(structures)[:count]


def write_synthetic_library(source: Path, path: Path) -> None:
    """Write a SYNTHETIC library: real structures with chains added, under unrelated real peaks."""
    from sparc_jax import read

    rows, distinct = read(source).records, generate_structures(source, STRUCTURES)
    with path.open("w") as file:
        for index in range(SPECTRA):
            row = rows[index % len(rows)]
            fields = f"TITLE=synthetic-{index}\nSMILES={distinct[index % len(distinct)]}\nADDUCT=[M+H]+\n"
            fields += f"INSTRUMENT_TYPE={row.instrument}\nCOLLISION_ENERGY={index % 60} eV"
            peaks = "".join(
                f"{mz} {intensity}\n" for mz, intensity in zip(row.mz.tolist(), row.intensity.tolist(), strict=True)
            )
            file.write(f"BEGIN IONS\n{fields}\nRTINSECONDS={index % 900}\n{peaks}END IONS\n")


def open_library(path: Path) -> dict[str, Any]:
    """Return the time until a library can be searched, and the time of one retrieval."""
    from sparc_jax.options import Options
    from sparc_jax.workflows.run import build_method, load_library, start_run

    # The default preset would notice that the peaks are not those of the structures, and refuse the library.
    run = start_run(Options(library=path, preset="paper", cache_dir=path.parent / "cache"))
    start_time = time.perf_counter()
    library = load_library(run, build_method(run)).index
    seconds, queries = time.perf_counter() - start_time, library.references[::1000]
    library.retrieve(queries[0], 64)
    start_time = time.perf_counter()
    for query in queries:
        library.retrieve(query, 64)
    return {
        "seconds": seconds,
        "retrieval_ms": (time.perf_counter() - start_time) / len(queries) * 1e3,
        "spectra": len(library.references),
        "structures": len(library.molecules),
        "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
    }


def measure(libraries: Path) -> dict[str, Any]:
    """Index the synthetic library, then open it again, each in a new process."""
    with tempfile.TemporaryDirectory() as directory:
        write_synthetic_library(libraries / "source.tsv.gz", path := Path(directory, "synthetic.mgf"))
        command = [sys.executable, "-m", "benchmarks.speed.large_library", path]
        return {state: json.loads(subprocess.check_output(command)) for state in ("indexed", "reopened")}


if __name__ == "__main__":
    print(json.dumps(open_library(Path(sys.argv[1]))))
