"""Sample the runs that `rank`'s evidence model is fitted on. They do not depend on the network's weights.

The spectra are the source sets' `val` folds, and the target libraries' references of molecules outside the `train`
folds. A spectrum is searched in LOTUS if that lists its molecule, and otherwise in PubChemLite.
"""

import collections
import csv
import gzip
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.isomers import load_records
from benchmarks.ranking_screen import SearchResult, search_spectra
from benchmarks.source_spectra import read_source_rows, sample_source_spectra, select_feature_spectra
from sparc_jax.data.acquisition import Acquisition
from sparc_jax.data.record import NO_PEAKS, Record
from sparc_jax.identification.coefficients import load_coefficients
from sparc_jax.identification.index import CandidateIndex
from sparc_jax.identification.screening import compute_screen_terms
from sparc_jax.library.splits import split_by_scaffold
from sparc_jax.options import Options
from sparc_jax.training.labs import get_lab_name
from sparc_jax.workflows.run import start_run

COUNT_COLUMN = "reference_count"
_LIBRARIES = ("aafc_mycotoxins", "ipb_halle", "riken_plants", "riken_negative")
_MAX_ISOMERS, _MAX_OTHER_CANDIDATES, _MAX_REFERENCES_PER_MOLECULE = 100, 10, 2
_MAX_LIBRARY_RUN_ISOMERS = 8

DatabaseSearch = tuple[CandidateIndex, list[SearchResult]]


class DevelopmentRun(NamedTuple):
    """The inputs of one call of `rank`.

    Attributes:
        spectra: The features, with their molecules.
        candidates: The structures, which include every true one.
        references: The library. It has a random half of `collection_keys`, so being measured is no sign of being true.
        collection_keys: The molecules that the library could have had.
        is_one_lab: Whether the features and the references are from one lab.
    """

    spectra: list[Record]
    candidates: list[Record]
    references: list[Record]
    collection_keys: set[str]
    is_one_lab: bool


class DevelopmentData:
    """The spectra of the source sets and of the target libraries, from which the runs are sampled."""

    def __init__(self, libraries: Path) -> None:
        self._rng, self._source_rows = np.random.default_rng(0), read_source_rows(libraries)
        self._train_keys = {row["inchikey"][:14] for row in self._source_rows if row["fold"] == "train"}
        self._libraries = [load_records(libraries / name / "library.mgf") for name in _LIBRARIES]

    def search_databases(self, databases: Path) -> list[DatabaseSearch]:
        """Search one spectrum of each molecule and polarity."""
        spectra = load_records(sample_source_spectra(self._source_rows, "val", self._rng))
        spectra = self._sample_features(
            [*spectra, *select_feature_spectra(list(itertools.chain(*self._libraries)), self._rng)]
        )
        with gzip.open(databases / "lotus.tsv.gz", "rt", encoding="utf-8", newline="") as file:
            lotus_keys = {row["id"] for row in csv.DictReader(file, delimiter="\t")}
        run, searches = start_run(Options(preset="default")), []
        for name, is_natural in (("lotus", True), ("pubchemlite", False)):
            selected = [each for each in spectra if (each.molecule.inchikey[:14] in lotus_keys) == is_natural]
            searches.append(search_spectra(run, selected, databases / f"{name}.tsv.gz"))
        return searches

    def sample_runs(self, searches: Sequence[DatabaseSearch]) -> list[DevelopmentRun]:
        """Return one run against the databases, and two for each target library."""
        spectra, candidates = [], []
        for index, results in searches:
            for result in results:
                if rows := self._sample_candidates(index, result):
                    spectra.append(result.spectrum._replace(adduct=None) if len(spectra) % 2 else result.spectrum)
                    candidates += rows
        database_run = DevelopmentRun(spectra, candidates, *self._sample_references(spectra, candidates), False)
        return [database_run, *(run for each in self._libraries for run in self._split_library(each, candidates))]

    def _sample_features(self, spectra: Sequence[Record]) -> list[Record]:
        """Return the last spectrum of each molecule and polarity, unless the molecule is in a `train` fold."""
        usable = (each for each in spectra if each.molecule.inchikey[:14] not in self._train_keys)
        by_key = {(each.molecule.connectivity_key, each.polarity): each for each in usable if not each.reference_error}
        return list(by_key.values())

    def _sample_candidates(self, index: CandidateIndex, result: SearchResult) -> list[Record]:
        """Return the true structure, its isomers and the most probable other formulas; none if it is not listed.

        A true structure that was added to a database would be unlike its isomers there, and too easy to find.
        """
        if (true_hit := result.find_true_hit()) is None:
            return []

        def load_rows(row_indices: Sequence[int]) -> list[Record]:
            return load_records([index.rows[row] for row in row_indices]) if len(row_indices) else []

        true_key = result.spectrum.molecule.connectivity_key
        isomers = load_rows(self._rng.permutation(result.hits[true_hit].row_indices))
        if all(row.molecule.connectivity_key != true_key for row in isomers):
            return []
        isomers.sort(key=lambda row: row.molecule.connectivity_key != true_key)
        terms, offsets = compute_screen_terms(result.feature, result.hits)
        hits = (
            result.hits[hit] for hit in np.argsort(-terms @ load_coefficients().screen - offsets) if hit != true_hit
        )
        others = itertools.chain.from_iterable(self._rng.permutation(hit.row_indices) for hit in hits)
        rows = isomers[:_MAX_ISOMERS] + load_rows(list(itertools.islice(others, _MAX_OTHER_CANDIDATES)))
        return [
            row._replace(fields={"query": result.spectrum.id, COUNT_COLUMN: row.fields.get(COUNT_COLUMN, "0")})
            for row in rows
        ]

    def _sample_references(
        self, spectra: Sequence[Record], candidates: Sequence[Record]
    ) -> tuple[list[Record], set[str]]:
        """Return other labs' spectra of half of the candidates that have any, and the keys of all of those."""
        keys = {candidate.molecule.inchikey[:14] for candidate in candidates}
        records = load_records([row for row in self._source_rows if row["inchikey"][:14] in keys])
        excluded = {(each.molecule.connectivity_key, get_lab_name(each)) for each in spectra}
        records_by_key = collections.defaultdict(list)
        for record in (records[index] for index in self._rng.permutation(len(records))):
            if (record.molecule.connectivity_key, get_lab_name(record)) not in excluded:
                records_by_key[record.molecule.connectivity_key].append(record)
        selected = (each[:_MAX_REFERENCES_PER_MOLECULE] for each in records_by_key.values() if self._rng.random() < 0.5)
        return list(itertools.chain.from_iterable(selected)), set(records_by_key)

    def _split_library(self, library: Sequence[Record], isomers: Sequence[Record]) -> Iterator[DevelopmentRun]:
        """Yield a run for each half of the scaffolds. Its features are of both halves, and are never references."""
        spectrum_counts = collections.Counter((each.molecule.connectivity_key, each.adduct) for each in library)
        replicated = [each for each in library if spectrum_counts[each.molecule.connectivity_key, each.adduct] > 1]
        collection = {each.molecule.connectivity_key: each for each in library}
        by_formula = collections.defaultdict(dict)
        for row in isomers:
            by_formula[row.molecule.formula.tobytes()][row.molecule.connectivity_key] = row
        for half in split_by_scaffold(library, 2, 0):
            spectra, rows = self._sample_features(select_feature_spectra(replicated, self._rng)), dict(collection)
            for formula in dict.fromkeys(spectrum.molecule.formula.tobytes() for spectrum in spectra):
                keys = self._rng.permutation(list(by_formula[formula]))[:_MAX_LIBRARY_RUN_ISOMERS]
                rows = {key: by_formula[formula][key] for key in keys} | rows
            empty = {"adduct": None, "precursor_mz": None, "acquisition": Acquisition(), "mz": NO_PEAKS}
            candidates = [
                row._replace(**empty, intensity=NO_PEAKS, fields={COUNT_COLUMN: "0"}) for row in rows.values()
            ]
            ids = {spectrum.id for spectrum in spectra}
            references = [reference for reference in half if reference.id not in ids]
            yield DevelopmentRun(spectra, candidates, references, set(collection), True)
