"""Sample high-resolution spectra of the source sets as the features of a run."""

import csv
import gzip
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import sparc_jax as sparc
from sparc_jax.chem.adducts import COMMON_ADDUCTS
from sparc_jax.data.record import Record

_PRECURSOR_ERROR_PPM = 3.0


def read_source_rows(libraries: Path) -> list[dict[str, str]]:
    """Return the unparsed rows of all source sets."""
    rows = []
    for path in sorted(libraries.glob("*.tsv.gz")):
        with gzip.open(path, "rt", encoding="utf-8", newline="") as file:
            rows += csv.DictReader(file, delimiter="\t")
    return rows


def sample_source_spectra(rows: Sequence[dict[str, str]], fold: str, rng: np.random.Generator) -> list[Record]:
    """Return one random spectrum of each molecule of `fold`, in random order."""
    shuffled = (rows[index] for index in rng.permutation(len(rows)))
    row_by_molecule = {row["inchikey"][:14]: row for row in shuffled if row["fold"] == fold}
    return select_feature_spectra(sparc.read(list(row_by_molecule.values())).records, rng) if row_by_molecule else []


def select_feature_spectra(records: Sequence[Record], rng: np.random.Generator) -> list[Record]:
    """Return the high-resolution spectra of common adducts, shuffled, with a simulated error in each precursor.

    Libraries state calculated precursors, which would give the true formula away.
    """
    selected = []
    for record in (records[index] for index in rng.permutation(len(records))):
        accuracy = record.accuracy
        if record.adduct in COMMON_ADDUCTS and not (accuracy.is_unit_resolution or accuracy.has_nominal_precursor):
            precursor_mz = round(record.precursor_mz * rng.normal(1, _PRECURSOR_ERROR_PPM * 1e-6), 5)
            selected.append(record._replace(precursor_mz=precursor_mz))
    return selected
