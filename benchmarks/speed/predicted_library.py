"""Times `sparc predict` from a file of new SMILES to an MSP at three energies."""

import json
import shutil
import time
from pathlib import Path

import sparc_jax as sparc
from benchmarks import fiora
from benchmarks.speed import comparison, workload
from benchmarks.speed.large_library import generate_structures
from sparc_jax.data.energy import parse_energy

ENERGIES = ("10 eV", "20 eV", "40 eV")
CONDITIONS = {"adduct": "[M+H]+", "instrument": "QTOF"}
_CODE_DIRECTORIES = {"compiled", "programs", "kernels"}


class PredictedLibrary:
    """A file of synthetic structures in a temporary directory."""

    def __init__(self, source: Path, molecules: int, directory: Path) -> None:
        self.structures, self.directory = generate_structures(source, molecules), directory
        self.path = directory / "structures.smi"
        self.path.write_text("\n".join(self.structures))

    def predict(self, model: str) -> comparison.Measurement:
        """Return the times per molecule, including start-up. Only compiled code stays cached between runs."""
        cache, output = self.directory / "cache", self.directory / "library.msp"
        for entry in cache.glob("*/*"):
            if entry.is_dir() and entry.name not in _CODE_DIRECTORIES:
                shutil.rmtree(entry)
        flags = [f"--energy={energy}" for energy in ENERGIES] + [f"--{k}={v}" for k, v in CONDITIONS.items()]
        result = comparison.time_command("predict", self.path, "--model", model, *flags, "-o", output, cache=cache)
        with output.open(encoding="utf-8") as file:
            molecules = sum(line.startswith("Num Peaks") for line in file) // len(ENERGIES)
        output.unlink()
        times = {key: value / molecules for key, value in result.items() if key.endswith("seconds")}
        return result | times | {"wall": result["seconds"], "molecules": molecules}

    def predict_with_fiora(self, executable: Path, molecules: int) -> comparison.Measurement:
        """Return FIORA's seconds per molecule on an even sample, less the start-up that a run on ethanol measures."""
        sample, wall_times = workload.sample_evenly(self.structures, molecules), []
        for structures in (["CCO"], sample):
            rows = [
                fiora.FioraQuery(f"{index} {energy}", smiles, CONDITIONS["adduct"], parse_energy(energy).values[0])
                for index, smiles in enumerate(structures)
                for energy in ENERGIES
            ]
            start_time = time.perf_counter()
            fiora.run_fiora(executable, rows, self.directory / "fiora.msp")
            wall_times.append(time.perf_counter() - start_time)
        startup, wall = wall_times
        return {"seconds": (wall - startup) / len(sample), "wall": wall, "startup": startup, "molecules": len(sample)}

    def write_peer_sample(self, molecules: int) -> Path:
        """Write an evenly spaced sample as the peer's workload, since the whole file would take ms-pred hours."""
        sample, path = workload.sample_evenly(self.structures, molecules), self.directory / "sample.json"
        serialized = workload.serialize_structures(sparc.load_model("iceberg"), sample, energy=ENERGIES, **CONDITIONS)
        path.write_text(json.dumps(serialized))
        return path
