"""From the hits of a search to each feature's candidates. Only the rows that are hit are standardised."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from sparc_jax.chem.adducts import CATION, PROTONATED, Adduct
from sparc_jax.chem.molecule import Molecule
from sparc_jax.data.acquisition import Acquisition
from sparc_jax.data.feature import Feature
from sparc_jax.data.ion import compute_precursor_mz, find_ion_error
from sparc_jax.data.query import Query, Reference
from sparc_jax.data.record import NO_PEAKS, Record, Rejection
from sparc_jax.identification.adducts import AdductPriors
from sparc_jax.identification.index import CandidateIndex, build_index
from sparc_jax.identification.screening import screen_formulas
from sparc_jax.identification.search import FormulaHit, find_formula_hits
from sparc_jax.io.keys import NAME
from sparc_jax.io.loader import InputLoader
from sparc_jax.runtime.errors import SparcError
from sparc_jax.validation.conditions import ConditionDefaults
from sparc_jax.validation.diagnostics import Validated
from sparc_jax.validation.queries import build_query


class Candidate(NamedTuple):
    """A structure whose ion fits a feature.

    Attributes:
        query: The ion, under the feature's conditions. It keeps the retention time of its own row.
        adduct_prior: The prior of its adduct.
        is_listed: Whether the database lists it; otherwise it comes from the library.
    """

    query: Query
    adduct_prior: float
    is_listed: bool


def search_database(
    index: CandidateIndex, priors_by_feature: Mapping[Feature, AdductPriors], *, screen: bool
) -> Validated[list[list[FormulaHit]]]:
    """Return each feature's hits. The screen never drops a row that the column `query` assigns to a feature."""
    features = list(priors_by_feature)
    shared_hits = [find_formula_hits(index, *item) for item in priors_by_feature.items()]
    screened = screen_formulas(features, shared_hits) if screen else Validated(shared_hits)
    all_hits, unused_queries = [], index.entry_ranges.keys() - {""}
    for feature, hits in zip(features, screened.value, strict=True):
        # MassSpecGym assigns candidates to the true structure's SMILES.
        aliases = [feature.id, *(name for scan in feature.scans for name in (scan.id, scan.structure))]
        queries = [query for query in dict.fromkeys(aliases) if query and query in index.entry_ranges]
        priors = priors_by_feature[feature]
        all_hits.append(hits + [hit for query in queries for hit in find_formula_hits(index, feature, priors, query)])
        unused_queries.difference_update(queries)
    counts = Counter({"Values of the candidates' column query that name no usable feature": len(unused_queries)})
    return Validated(all_hits, counts=counts, warnings=screened.warnings)


def standardize_hit_rows(
    index: CandidateIndex, all_hits: Iterable[list[FormulaHit]], loader: InputLoader
) -> Validated[dict[int, Record]]:
    """Return the valid rows of the hits, with their molecules, by their index."""
    row_indices = sorted({row for hits in all_hits for hit in hits for row in hit.row_indices.tolist()})
    rows = {row_index: index.rows[row_index] for row_index in row_indices}
    raw_rows = [row for row in rows.values() if not row.molecule]
    if not raw_rows:
        return Validated(rows)
    standardized = loader.load_structures(raw_rows)
    molecules = {row.structure: row.molecule for row in standardized.records}
    rows = {key: row._replace(molecule=row.molecule or molecules.get(row.structure)) for key, row in rows.items()}
    return Validated({key: row for key, row in rows.items() if row.molecule}, standardized.rejected)


def build_candidates(
    priors_by_feature: Mapping[Feature, AdductPriors],
    all_hits: Sequence[list[FormulaHit]],
    rows: Mapping[int, Record],
    references: Sequence[Reference],
    defaults: ConditionDefaults,
    learned_adducts: Collection[Adduct],
    *,
    allow_heavy: bool,
) -> Validated[list[list[Candidate]]]:
    """Return each feature's candidates: its hits, and the fitting molecules of `references` that those lack."""
    library_index = _index_library(references)
    library_rows = dict(enumerate(library_index.rows))
    all_candidates: list[list[Candidate]] = []
    unpredictable: set[Rejection] = set()
    for (feature, priors), hits in zip(priors_by_feature.items(), all_hits, strict=True):
        ions = [(*ion, True) for ion in _resolve_ions(feature, priors, hits, rows)]
        for row, prior in _resolve_ions(
            feature, priors, find_formula_hits(library_index, feature, priors), library_rows
        ):
            if not any(is_same_structure(row.ion.molecule, other.ion.molecule) for other, _, _ in ions):
                ions.append((row, prior, False))
        all_candidates.append([])
        for row, prior, is_listed in ions:
            try:
                query = build_query(row, defaults, learned_adducts, allow_heavy=allow_heavy)
            except SparcError as error:
                unpredictable.add(Rejection.from_row(row, str(error)))
            else:
                all_candidates[-1].append(Candidate(query, prior, is_listed))
    added = {each.query.molecule for candidates in all_candidates for each in candidates if not each.is_listed}
    counts = Counter({"Molecules of the library that fit a precursor, added as candidates": len(added)})
    warnings = []
    if unpredictable:
        warnings.append(f"Candidate ions that cannot be predicted: {len(unpredictable):,}, first {min(unpredictable)}.")
    return Validated(all_candidates, counts=counts, warnings=warnings)


def is_same_structure(first: Molecule, second: Molecule) -> bool:
    """Whether two structures are one molecule, and their stereochemistry is equal or unspecified in either."""
    stereo_keys = {first.stereo_key, second.stereo_key} - {""}
    return first.connectivity_key == second.connectivity_key and len(stereo_keys) <= 1


def _index_library(references: Sequence[Reference]) -> CandidateIndex:
    """Index one row for each structure of the library, under the id and the name of its first reference."""
    first_references = {reference.molecule.inchikey: reference for reference in reversed(references)}
    rows = []
    for reference in reversed(first_references.values()):
        fields = {NAME: reference.fields[NAME]} if NAME in reference.fields else {}
        record = reference.to_record(NO_PEAKS, NO_PEAKS, Acquisition())
        rows.append(record._replace(fields=fields, adduct=None, precursor_mz=None))
    return build_index(rows)


def _resolve_ions(
    feature: Feature, priors: AdductPriors, hits: Iterable[FormulaHit], rows: Mapping[int, Record]
) -> Iterator[tuple[Record, float]]:
    """Yield the row and the adduct prior of each hit that holds now that its parent and its charge are known."""
    seen = set()
    for hit in hits:
        for row_index in hit.row_indices.tolist():
            row = rows.get(row_index)
            if not row or not row.molecule or (row_index, hit.adduct) in seen:
                continue
            seen.add((row_index, hit.adduct))
            molecule = row.molecule
            adduct = CATION if molecule.charge == 1 and hit.adduct == PROTONATED else hit.adduct
            # The prior of [M+H]+ in a hit is also that of [M]+, which only a structure drawn as a cation may claim.
            prior = hit.prior if molecule.charge or molecule.removed_proton_count else priors.get(adduct)
            error_da = abs(compute_precursor_mz(molecule, adduct) - feature.precursor_mz)
            if prior and error_da <= feature.accuracy.precursor_da and not find_ion_error(molecule, adduct):
                acquisition = Acquisition(
                    feature.instrument,
                    activation=feature.acquisition.activation,
                    energy=feature.energy,
                    retention_time_minutes=row.acquisition.retention_time_minutes,
                )
                yield row._replace(adduct=adduct, acquisition=acquisition), prior
