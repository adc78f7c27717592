"""Time `sparc rank` on many measured spectra against a whole database, and measure what its screen loses."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import cyclopts
import numpy as np

from benchmarks.isomers import load_records
from benchmarks.ranking_screen import measure_screen_loss, search_spectra
from benchmarks.source_spectra import read_source_rows, sample_source_spectra
from sparc_jax.data.record import Record
from sparc_jax.options import Options
from sparc_jax.workflows.run import start_run


def sample_features(libraries: Path, count: int) -> list[Record]:
    """Return spectra of distinct molecules from the folds that the screen was not fitted on."""
    rng, rows = np.random.default_rng(0), read_source_rows(libraries)
    spectra = [*sample_source_spectra(rows, "test", rng), *sample_source_spectra(rows, "train", rng)]
    return load_records(spectra[:count])


def write_features(path: Path, spectra: Sequence[Record]) -> None:
    """Write the spectra as a feature export, with a polarity but no adduct, energy or structure."""
    with path.open("w") as file:
        for spectrum in spectra:
            file.write(f"BEGIN IONS\nFEATURE_ID={spectrum.id}\nPEPMASS={spectrum.precursor_mz}\n")
            file.write(f"IONMODE={spectrum.polarity}\n")
            file.writelines(f"{mz} {value}\n" for mz, value in zip(spectrum.mz, spectrum.intensity, strict=True))
            file.write("END IONS\n")


def time_rank_command(directory: Path, database: Path) -> dict[str, Any]:
    """Return the command's summary, its times, and the peak memory of its largest process."""
    command = [sys.executable, "-m", "sparc_jax", "rank", directory / "features.mgf", "--instrument", "QTOF", "--json"]
    command += ["--candidates", database, "--cache-dir", directory / "cache", "-o", directory / "ranks.tsv"]
    command += ["--best", directory / "best.tsv", "--report", directory / "report.html"]
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("sparc rank failed.")
    return json.loads(output) | {
        "seconds": time.perf_counter() - start_time,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "peak_gb": usage.ru_maxrss / 1e6,
        "table_rows": (directory / "ranks.tsv").read_bytes().count(b"\n") - 1,
        "report_mb": (directory / "report.html").stat().st_size / 1e6,
    }


def main(libraries: Path, database: Path, *, features: int = 2_000, runs: int = 1) -> None:
    """Print the cost of each run, and then the screen's loss, as JSON. The first run has an empty cache.

    Parameters
    ----------
    libraries
        The directory with the source sets, whose spectra are the features.
    database
        The candidates, such as pubchemlite.tsv.gz.
    features
        The number of spectra.
    runs
        How often to rank; 0 measures only the screen.
    """
    spectra = sample_features(libraries, features)
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        write_features(directory / "features.mgf", spectra)
        for _ in range(runs):
            print(json.dumps(time_rank_command(directory, database)), flush=True)
        _, results = search_spectra(start_run(Options(cache_dir=directory / "cache")), spectra, database)
        print(json.dumps(measure_screen_loss(results)))


if __name__ == "__main__":
    cyclopts.run(main)
