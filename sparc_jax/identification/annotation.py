"""Combine the evidence about each feature's candidates into ranks, ties, q-values and annotation levels."""

import collections
import dataclasses
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from sparc_jax.chem.formulas import ELEMENTS
from sparc_jax.data.feature import Feature
from sparc_jax.identification.candidates import Candidate
from sparc_jax.identification.coefficients import SPECTRUM_TERMS, Coefficients
from sparc_jax.identification.embedding import compute_embedding_similarities
from sparc_jax.identification.evidence import (
    Evidence,
    Posterior,
    compute_logits,
    compute_posteriors,
    compute_q_values,
    compute_structure_log_priors,
)
from sparc_jax.identification.matching import Comparison
from sparc_jax.identification.priors import StructurePrior
from sparc_jax.identification.results import (
    MIN_FORMULA_PROBABILITY,
    MIN_MATCHED_FRACTION,
    FragmentSpectrum,
    Match,
    RankedFeature,
)
from sparc_jax.identification.subformulas import compute_formula_terms, compute_ms1_log_likelihoods

_MAX_TIED_ODDS = 3.0  # a candidate is tied with the best if that is at most this many times as probable
_MIN_STRUCTURE_PROBABILITY = 0.5
_MIN_LIBRARY_SCORE, _MIN_LIBRARY_MATCHED_PEAKS = 0.7, 2


class ScoredFeature(NamedTuple):
    """A feature with its candidates, and a comparison and a prior for each of them."""

    feature: Feature
    fragments: FragmentSpectrum
    candidates: Sequence[Candidate]
    comparisons: Sequence[Comparison]
    priors: Sequence[StructurePrior]
    true_key: str | None = None


def rank_features(
    scored_features: Sequence[ScoredFeature], coefficients: Coefficients, score_name: str = "combined"
) -> tuple[list[RankedFeature], float]:
    """Return the ranked features, and the estimated fraction of those with candidates whose structure is not listed.

    `score_name` "combined" orders candidates by probability; any other of `SCORES` orders them by that score.
    """
    row_evidence = list(map(_collect_evidence, scored_features))
    selections = [
        _select_molecule_rows(scored, evidence, coefficients)
        for scored, evidence in zip(scored_features, row_evidence, strict=True)
    ]
    molecule_evidence = [evidence.select(rows) for evidence, rows in zip(row_evidence, selections, strict=True)]
    posteriors, missing_rate = compute_posteriors([each for each in molecule_evidence if len(each.keys)], coefficients)
    remaining_posteriors, ranked_features = iter(posteriors), []
    for scored, evidence, rows, molecules in zip(
        scored_features, row_evidence, selections, molecule_evidence, strict=True
    ):
        posterior = next(remaining_posteriors) if len(rows) else Posterior(*np.zeros((3, 0)))
        shares = _compute_stereoisomer_shares(scored, compute_structure_log_priors(evidence, coefficients))
        matches, order = _build_matches(scored, evidence, rows, posterior, shares, score_name)
        ranked = RankedFeature(scored.feature, scored.fragments, matches, scored.true_key, evidence=molecules)
        if ranked.best_match:
            tied_matches = _find_tied_matches(matches)
            level = _assign_level(scored.feature, tied_matches, scored.comparisons[order[0]], scored.priors[order[0]])
            ranked = dataclasses.replace(ranked, tied_matches=tied_matches, annotation_level=level)
        ranked_features.append(ranked)
    return _assign_q_values(ranked_features), missing_rate


def _factorize(keys: Iterable[Hashable]) -> np.ndarray:
    """Return an index for each key, in the order of their first occurrences."""
    indices: dict[Hashable, int] = {}
    return np.array([indices.setdefault(key, len(indices)) for key in keys], int)


def _collect_evidence(scored: ScoredFeature) -> Evidence:
    """Return the evidence about each candidate row."""
    queries = [candidate.query for candidate in scored.candidates]
    formula_indices = _factorize((query.molecule.formula.tobytes(), query.adduct) for query in queries)
    first_rows = np.unique(formula_indices, return_index=True)[1]
    ion_formulas = np.array([queries[row].ion.formula for row in first_rows], int).reshape(-1, len(ELEMENTS))
    charge = queries[0].adduct.charge if queries else 1
    formula_terms = compute_formula_terms(scored.fragments, ion_formulas, charge)[formula_indices]
    embedding_similarities = compute_embedding_similarities(scored.fragments, queries)
    spectrum_terms = np.array(
        [
            (*comparison.predicted[:-1], similarity, comparison.library_gain)
            for comparison, similarity in zip(scored.comparisons, embedding_similarities, strict=True)
        ]
    )
    ms1_log_likelihoods = compute_ms1_log_likelihoods(scored.feature, ion_formulas, charge)[formula_indices]
    return Evidence(
        keys=np.array([query.molecule.connectivity_key for query in queries]),
        formula_indices=formula_indices,
        terms=np.hstack([formula_terms, spectrum_terms.reshape(len(queries), len(SPECTRUM_TERMS))]),
        ion_log_likelihoods=ms1_log_likelihoods + np.log([each.adduct_prior for each in scored.candidates]),
        retention_log_ratios=np.array([prior.retention_log_ratio for prior in scored.priors]),
        log_counts=np.array([prior.log_count for prior in scored.priors]),
        information_content=scored.fragments.information_content,
    )


def _select_molecule_rows(scored: ScoredFeature, evidence: Evidence, coefficients: Coefficients) -> np.ndarray:
    """Return the best row of each molecule and adduct that explains a peak, in a canonical order."""
    logits, best_rows = compute_logits(evidence, coefficients), {}
    for row in np.argsort(logits, kind="stable"):
        if scored.comparisons[row].compute_score():
            best_rows[evidence.keys[row], scored.candidates[row].query.adduct.name] = row
    return np.array([best_rows[key] for key in sorted(best_rows)], int)


def _compute_stereoisomer_shares(scored: ScoredFeature, log_priors: np.ndarray) -> np.ndarray:
    """Return each row's fraction of its molecule's probability.

    Stereoisomers divide it by their counts and retention times alone, since their spectra differ less than replicates
    do. Tautomers and duplicate rows are the same structure, and do not divide it.
    """
    keys = [
        (query.molecule.inchikey[:14], query.adduct, query.molecule.stereo_key) for query, _, _ in scored.candidates
    ]
    weights: dict[Hashable, dict[str, float]] = collections.defaultdict(dict)
    for key, weight in zip(keys, np.exp(log_priors).tolist(), strict=True):
        weights[key[:2]][key[2]] = max(weight, weights[key[:2]].get(key[2], 0.0))
    return np.array([weights[key[:2]][key[2]] / sum(weights[key[:2]].values()) for key in keys])


def _build_matches(
    scored: ScoredFeature,
    evidence: Evidence,
    molecule_rows: np.ndarray,
    posterior: Posterior,
    shares: np.ndarray,
    score_name: str,
) -> tuple[list[Match], list[int]]:
    """Return the matches from best to worst, and the row of each."""
    ion_keys = list(zip(evidence.keys.tolist(), evidence.formula_indices.tolist(), strict=True))
    logits, probabilities = (
        dict(zip((ion_keys[row] for row in molecule_rows), each, strict=True)) for each in posterior[:2]
    )
    formula_probabilities = dict(
        zip(evidence.formula_indices[molecule_rows], posterior.formula_probabilities, strict=True)
    )
    matches, sort_keys = [], []
    for row, ((query, _, _), comparison) in enumerate(zip(scored.candidates, scored.comparisons, strict=True)):
        score, expected_fractions = comparison.compute_score(score_name), comparison.expected_fractions
        probability = float(probabilities.get(ion_keys[row], 0.0)) if score else 0.0
        match = Match(
            candidate=query,
            score=score,
            ppm_error=(scored.feature.precursor_mz - query.precursor_mz) / query.precursor_mz * 1e6,
            expected_fractions=expected_fractions,
            explained_intensity=float(scored.fragments.fractions @ (expected_fractions > MIN_MATCHED_FRACTION)),
            evidence="library" if comparison.measured else "predicted",
            probability=probability * float(shares[row]),
            molecule_probability=probability,
            formula_probability=round(float(formula_probabilities.get(ion_keys[row][1], 0.0)), 6),
            rank=None,
        )
        matches.append(match)
        logit = logits.get(ion_keys[row], -np.inf) if score else -np.inf
        sort_keys.append((-logit, -round(shares[row], 6), -score) if score_name == "combined" else (-score,))
    order = sorted(
        range(len(matches)),
        key=lambda row: (sort_keys[row], matches[row].candidate.id, matches[row].candidate.molecule.smiles),
    )
    ranks: dict[tuple[float, ...], int] = {}
    for rank, row in enumerate(order, 1):
        ranks.setdefault(sort_keys[row], rank)
    return [matches[row]._replace(rank=ranks[sort_keys[row]] if matches[row].score else None) for row in order], order


def _find_tied_matches(matches: Sequence[Match]) -> tuple[Match, ...]:
    """Return the first match, and the other structures that are nearly as probable."""
    best = matches[0]

    def is_tied(match: Match) -> bool:
        if match.connectivity_key != best.connectivity_key:
            return match.molecule_probability * _MAX_TIED_ODDS >= best.molecule_probability
        is_stereoisomer = match.candidate.molecule.stereo_key != best.candidate.molecule.stereo_key
        return is_stereoisomer and match.probability * _MAX_TIED_ODDS >= best.probability

    return best, *(match for match in matches[1:] if match.rank and is_tied(match))


def _assign_level(
    feature: Feature, tied_matches: Sequence[Match], comparison: Comparison, prior: StructurePrior
) -> int:
    """Return Schymanski's level for the first of `tied_matches`, whose comparison and prior these are."""
    best = tied_matches[0]
    if feature.isotope_of:
        return 5
    probabilities = {match.connectivity_key: match.molecule_probability for match in tied_matches}
    has_library_match = (
        comparison.measured is not None
        and comparison.measured.get_score("combined") >= _MIN_LIBRARY_SCORE
        and best.matched_peaks >= _MIN_LIBRARY_MATCHED_PEAKS
    )
    if has_library_match and len(probabilities) == 1 and best.molecule_probability >= _MIN_STRUCTURE_PROBABILITY:
        return 1 if prior.coelutes_with_reference else 2
    if min(sum(probabilities.values()), best.formula_probability) >= _MIN_STRUCTURE_PROBABILITY:
        return 3
    return 4 if best.formula_probability >= MIN_FORMULA_PROBABILITY else 5


def _assign_q_values(ranked_features: list[RankedFeature]) -> list[RankedFeature]:
    """Set the q-value of each feature that has a ranked candidate, unless it is a carbon-13 peak."""
    hits = [ranked for ranked in ranked_features if ranked.best_match and not ranked.feature.isotope_of]
    probabilities = np.array([ranked.matches[0].molecule_probability for ranked in hits])
    q_values = dict(zip(hits, compute_q_values(probabilities).round(6).tolist(), strict=True))
    return [dataclasses.replace(ranked, q_value=q_values.get(ranked)) for ranked in ranked_features]
