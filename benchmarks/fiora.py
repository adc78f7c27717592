"""FIORA beside frozen one-pass models, on the libraries' queries whose adducts FIORA supports."""

import csv
import statistics
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import cyclopts
import numpy as np

import sparc_jax as sparc
from benchmarks.onepass import TOLERANCE_DA, print_table, score_records
from sparc_jax.data.record import Record
from sparc_jax.evaluation.metrics import compute_metrics
from sparc_jax.validation.conditions import DEFAULT_ENERGY_EV

LIBRARIES = ("aafc_mycotoxins", "ipb_halle", "riken_plants", "riken_negative")
ADDUCTS = ("[M+H]+", "[M-H]-")


class FioraQuery(NamedTuple):
    """A row of FIORA's input."""

    name: str
    smiles: str
    adduct: str
    energy_ev: float


def run_fiora(executable: Path, queries: Iterable[FioraQuery], output: Path) -> None:
    """Run `fiora-predict` with its default model, whose only instrument is HCD."""
    with tempfile.TemporaryDirectory() as directory:
        table = Path(directory, "queries.csv")
        with table.open("w", encoding="utf-8", newline="") as file:
            writer = csv.writer(file)
            writer.writerow(["Name", "SMILES", "Precursor_type", "CE", "Instrument_type"])
            writer.writerows((*query, "HCD") for query in queries)
        subprocess.run([executable, "-i", table, "-o", output], check=True, stdout=subprocess.DEVNULL)


def read_supported_queries(libraries: Path, name: str) -> list[Record]:
    """Return a library's queries with one of `ADDUCTS`, under ids that are distinct across libraries."""
    records = sparc.read(libraries / name / "queries.mgf").records
    return [record._replace(id=f"{name}/{record.id}") for record in records if record.adduct.name in ADDUCTS]


def build_fiora_query(record: Record) -> FioraQuery:
    """Give FIORA the mean of a stepped energy, and `DEFAULT_ENERGY_EV` for a missing one."""
    energy_ev = statistics.fmean(record.energy.to_ev(record.precursor_mz)) if record.energy else DEFAULT_ENERGY_EV
    return FioraQuery(record.id, record.structure, record.adduct.name, energy_ev)


def score_fiora(predicted: Mapping[str, Record], records: Iterable[Record]) -> np.ndarray:
    """Return each record's cosine and entropy similarity under the `peaks` convention; 0 without a prediction."""
    return np.array(
        [
            compute_metrics(merge_equal_peaks(predicted[record.id]), record, "peaks", TOLERANCE_DA)[:2]
            if record.id in predicted
            else (0, 0)
            for record in records
        ]
    )


def merge_equal_peaks(record: Record) -> Record:
    """Add up the peaks of one formula, which FIORA writes once for each fragment."""
    mz, inverse = np.unique(record.mz.round(6), return_inverse=True)
    return record._replace(mz=mz, intensity=np.bincount(inverse, record.intensity))


def main(libraries: Path, predictions: Path, /, *models: str, fiora: Path | None = None) -> None:
    """Print the cosine and entropy similarity of FIORA and of frozen one-pass models.

    Parameters
    ----------
    libraries
        The directory with the target libraries.
    predictions
        An MGF file with FIORA's predictions.
    models
        Names or directories of one-pass models; by default the bundled one.
    fiora
        FIORA's command `fiora-predict`, which then writes `predictions` first.
    """
    queries = {name: read_supported_queries(libraries, name) for name in LIBRARIES}
    if fiora:
        run_fiora(fiora, (build_fiora_query(record) for records in queries.values() for record in records), predictions)
    predicted = {record.id: record for record in sparc.read(predictions).records}
    loaded, rows = [sparc.load_model(name) for name in models or ["onepass"]], []
    for name, records in queries.items():
        scores = [score_fiora(predicted, records), *(score_records(model, records) for model in loaded)]
        cells = ("{:.3f} / {:.3f}".format(*each.mean(axis=0)) for each in scores)
        rows.append((f"`{name}`", len(records), sum(record.id in predicted for record in records), *cells))
    print_table(["Library", "Queries", "Predicted by FIORA", "FIORA", *(f"`{model.name}`" for model in loaded)], rows)


if __name__ == "__main__":
    cyclopts.run(main)
