"""Frozen one-pass models side by side: the libraries, the test folds, the diagnostic ions and the network's time."""

import csv
import time
from collections.abc import Sequence
from pathlib import Path

import cyclopts
import jax
import numpy as np
from rdkit import Chem

import sparc_jax as sparc
from sparc_jax.backbones.onepass import network
from sparc_jax.backbones.onepass.examples import SPECTRA_PER_PASS, build_example, get_batch_size, pack_examples
from sparc_jax.backbones.onepass.model import OnePass
from sparc_jax.chem.adducts import parse_adduct
from sparc_jax.chem.standardize import standardize
from sparc_jax.data.energy import Energy
from sparc_jax.data.record import Record
from sparc_jax.evaluation.metrics import compute_metrics
from sparc_jax.training.onepass_examples import parse_listed_steps
from sparc_jax.workflows.demo import REFERENCES

FOUR_LIBRARIES = ("aafc_mycotoxins", "ipb_halle", "riken_plants", "sodium")
TOLERANCE_DA = 0.01
MIN_ADDUCT_SPECTRA = 30
LARGE_ATOM_COUNT = 50
DIAGNOSTIC_PERCENT = 5
TIMING_REPEATS = 30

Row = Sequence[object]


def score_records(model: sparc.Model, records: Sequence[Record]) -> np.ndarray:
    """Return each record's cosine and entropy similarity under the `peaks` convention; 0 if it is rejected."""
    scores = np.zeros((len(records), 2))
    queries = [record._replace(id=str(index)) for index, record in enumerate(records)]
    for predicted, *_ in sparc.predict(queries, model=model, energy_unit="eV"):
        index = int(predicted.id)
        scores[index] = compute_metrics(predicted, records[index], "peaks", TOLERANCE_DA)[:2]
    return scores


def read_test_fold(path: Path) -> list[Record]:
    """Return the `test` fold of a source set, with each stepped energy as its steps."""
    records = []
    for record in sparc.read(path).records:
        if record.fields["fold"] == "test":
            steps = parse_listed_steps(record)
            records.append(record.with_acquisition(energy=Energy(steps, "eV")) if steps else record)
    return records


def compare_accuracy(models: Sequence[sparc.Model], directory: Path) -> list[Row]:
    """Return a table row for each library, test fold, frequent adduct and for the large molecules."""

    def score_models(records: Sequence[Record]) -> np.ndarray:
        return np.stack([score_records(model, records) for model in models], axis=1)

    def build_row(name: str, scores: np.ndarray, count: int | None = None) -> Row:
        return name, count or len(scores), *(f"{cosine:.3f} / {entropy:.3f}" for cosine, entropy in scores.mean(axis=0))

    names = (*FOUR_LIBRARIES, "riken_negative")
    scores = {name: score_models(sparc.read(directory / name / "queries.mgf").records) for name in names}
    rows = [build_row(f"`{name}`", scores[name]) for name in names]
    means = np.stack([scores[name].mean(axis=0) for name in FOUR_LIBRARIES])
    rows.insert(4, build_row("Mean of these four", means, sum(len(scores[name]) for name in FOUR_LIBRARIES)))
    rows.append(build_row("`source`, test fold", score_models(read_test_fold(directory / "source.tsv.gz"))))
    records = read_test_fold(directory / "source_open.tsv.gz")
    open_scores = score_models(records)
    rows.append(build_row("`source_open`, test fold", open_scores))
    adducts = np.array([record.adduct.name for record in records])
    for name in sorted(set(adducts), key=lambda name: -np.sum(adducts == name)):
        if np.sum(adducts == name) >= MIN_ADDUCT_SPECTRA:
            rows.append(build_row(f"of which `{name}`", open_scores[adducts == name]))
    atom_counts = {
        smiles: Chem.MolFromSmiles(smiles).GetNumHeavyAtoms() for smiles in {record.structure for record in records}
    }
    is_large = np.array([atom_counts[record.structure] > LARGE_ATOM_COUNT for record in records])
    return [*rows, build_row(f"of which over {LARGE_ATOM_COUNT} heavy atoms", open_scores[is_large])]


def predict_ion_percent(model: sparc.Model, ion: dict[str, str]) -> float:
    """Return the intensity of a row of the table of diagnostic ions on a QTOF, in percent of the base peak."""
    options = {"adduct": ion["adduct"], "energy": f"{ion['energy_ev']} eV", "instrument": "QTOF"}
    record = sparc.predict([ion["smiles"]], model=model, **options)[0].record
    return float(record.intensity[np.abs(record.mz - float(ion["ion_mz"])) < 0.002].sum())


def compare_diagnostic_ions(models: Sequence[sparc.Model], path: Path) -> list[Row]:
    """Return a table row for each diagnostic ion, and one that counts those at `DIAGNOSTIC_PERCENT` or more."""
    with path.open(encoding="utf-8") as file:
        ions = list(csv.DictReader(file, delimiter="\t"))
    percentages = np.array([[predict_ion_percent(model, ion) for model in models] for ion in ions])
    rows = [
        (f"{ion['name']}, `{ion['adduct']}`", ion["ion_mz"], *(f"{value:.1f}" for value in values))
        for ion, values in zip(ions, percentages, strict=True)
    ]
    return [*rows, (f"At {DIAGNOSTIC_PERCENT}% or more", "", *(percentages >= DIAGNOSTIC_PERCENT).sum(axis=0))]


def time_networks(models: Sequence[OnePass]) -> list[float]:
    """Return each network's median CPU time in ms for a molecule of the smallest size. The models take turns."""
    molecule, apply_network = standardize(REFERENCES["propranolol"]), jax.jit(network.apply, static_argnums=0)
    arguments = []
    for model in models:
        example = build_example(model.architecture, molecule, parse_adduct("[M+H]+"))
        batch_size = get_batch_size(example.size)
        inputs = pack_examples([example] * batch_size, example.size, batch_size)
        conditions = np.ones((batch_size, SPECTRA_PER_PASS, 2), np.float32)
        arguments.append((model.architecture, *jax.device_put((model.weights, inputs, conditions))))
    seconds = np.zeros((TIMING_REPEATS, len(models)))
    for repeat, index in np.ndindex(seconds.shape):
        start = time.process_time()
        jax.block_until_ready(apply_network(*arguments[index]))
        seconds[repeat, index] = time.process_time() - start
    return (1000 * np.median(seconds, axis=0) / batch_size).tolist()


def print_table(header: Row, rows: Sequence[Row]) -> None:
    """Print a Markdown table."""
    print(*("| " + " | ".join(map(str, row)) + " |" for row in (header, ["---"] * len(header), *rows)), "", sep="\n")


def main(libraries: Path, /, *models: str, diagnostic_ions: Path | None = None) -> None:
    """Print the cosine and entropy similarity of frozen one-pass models, their diagnostic ions and their speed.

    Parameters
    ----------
    libraries
        The directory with the target libraries, source.tsv.gz and source_open.tsv.gz.
    models
        Names or directories of one-pass models; by default the bundled one.
    diagnostic_ions
        A table with the columns name, smiles, adduct, energy_ev and ion_mz.
    """
    loaded = [sparc.load_model(name) for name in models or ["onepass"]]
    names = [f"`{model.name}`" for model in loaded]
    print_table(["Spectra", "Count", *names], compare_accuracy(loaded, libraries))
    if diagnostic_ions:
        print_table(["Ion", "m/z", *names], compare_diagnostic_ions(loaded, diagnostic_ions))
    print_table(["CPU time", *names], [("ms for a molecule of up to 32 atoms", *np.round(time_networks(loaded), 2))])


if __name__ == "__main__":
    cyclopts.run(main)
