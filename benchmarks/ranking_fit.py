"""Fit the coefficients of `rank`'s evidence model, and write them into the package."""

import pickle
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import cyclopts
import numpy as np
import scipy.optimize

import sparc_jax as sparc
from benchmarks.ranking import LabeledFeature, format_calibration, label_feature
from benchmarks.ranking_development import COUNT_COLUMN, DevelopmentData, DevelopmentRun
from benchmarks.ranking_screen import SearchResult, measure_screen_loss
from sparc_jax.cli.compiled import enable_compilation_cache
from sparc_jax.identification import coefficients
from sparc_jax.identification.coefficients import CANDIDATE_TERMS, SPECTRUM_TERMS, Coefficients, load_coefficients
from sparc_jax.identification.evidence import Evidence, compute_list_terms, scale_terms
from sparc_jax.identification.screening import compute_screen_terms

_L2_PENALTY = 0.01


class LabeledList(NamedTuple):
    """One feature's candidates and the index of the true one. The other attributes are from its `DevelopmentRun`."""

    evidence: Evidence
    true_index: int
    collection_keys: set[str]
    is_one_lab: bool


def fit_softmax(
    terms: Sequence[np.ndarray],
    offsets: Sequence[np.ndarray],
    true_indices: Sequence[int],
    *,
    nonnegative: Sequence[int] = (),
    list_weights: np.ndarray | float = 1.0,
) -> np.ndarray:
    """Return the weights under which `softmax(terms[i] @ weights + offsets[i])[true_indices[i]]` is most likely."""
    sizes = np.array(list(map(len, terms)))
    starts, all_terms, all_offsets = np.cumsum(sizes) - sizes, np.concatenate(terms), np.concatenate(offsets)
    true_rows, list_weights = starts + np.array(true_indices), np.broadcast_to(list_weights, len(sizes))

    def compute_loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = all_terms @ weights + all_offsets
        log_probabilities = logits - np.repeat(np.logaddexp.reduceat(logits, starts), sizes)
        residuals = np.exp(log_probabilities)
        residuals[true_rows] -= 1
        loss = _L2_PENALTY * weights @ weights - list_weights @ log_probabilities[true_rows]
        return loss, 2 * _L2_PENALTY * weights + (np.repeat(list_weights, sizes) * residuals) @ all_terms

    bounds = [(0 if index in nonnegative else None, None) for index in range(all_terms.shape[1])]
    return scipy.optimize.minimize(compute_loss, np.zeros(len(bounds)), jac=True, bounds=bounds).x


def fit_screen(results: Sequence[SearchResult]) -> np.ndarray:
    """Return `Coefficients.screen`."""
    labeled = [(result, index) for result in results if (index := result.find_true_hit()) is not None]
    terms, offsets = zip(*(compute_screen_terms(result.feature, result.hits) for result, _ in labeled), strict=True)
    return fit_softmax(terms, offsets, [index for _, index in labeled])


def fit_evidence_model(lists: Sequence[LabeledList], initial: Coefficients) -> Coefficients:
    """Return `initial` with all coefficients but the screen's fitted to `lists`."""
    variants = [each._replace(evidence=evidence) for each in lists for evidence in build_count_variants(each.evidence)]
    terms = [_build_candidate_terms(each) for each in variants]
    offsets = [each.evidence.ion_log_likelihoods for each in variants]
    nonnegative = list(map(CANDIDATE_TERMS.index, SPECTRUM_TERMS))
    weights = fit_softmax(terms, offsets, [each.true_index for each in variants], nonnegative=nonnegative)
    fitted = initial._replace(candidate=weights[: len(CANDIDATE_TERMS) + 1])

    examples = [
        (compute_list_terms(evidence, fitted), outcome)
        for each in variants
        for evidence, outcome in build_outcome_variants(each.evidence, each.true_index)
    ]
    outcomes = np.array([outcome for _, outcome in examples])
    outcome_terms = [np.kron(np.eye(3, 2), list_terms) for (list_terms, _), _ in examples]
    # With equal total weights for the outcomes, their logits are log-likelihoods.
    list_weights = len(outcomes) / 3 / np.bincount(outcomes)[outcomes]
    weights = fit_softmax(outcome_terms, [offsets for (_, offsets), _ in examples], outcomes, list_weights=list_weights)
    structure_listed, formula_listed = weights.reshape(2, -1)
    return fitted._replace(structure_listed=structure_listed, formula_listed=formula_listed)


def build_outcome_variants(evidence: Evidence, true_index: int) -> Iterator[tuple[Evidence, int]]:
    """Yield the list with its true structure (0), with only isomers of it (1), and with neither (2), if not empty."""
    is_wrong = evidence.keys != evidence.keys[true_index]
    is_isomer = evidence.formula_indices == evidence.formula_indices[true_index]
    yield evidence, 0
    if (is_wrong & is_isomer).any():
        yield evidence.select(is_wrong), 1
    if (is_wrong & ~is_isomer).any():
        yield evidence.select(is_wrong & ~is_isomer), 2


def build_count_variants(evidence: Evidence) -> list[Evidence]:
    """Return the evidence as runs without and with a prior column have it; only the first if it has no counts."""
    without_counts = evidence._replace(log_counts=np.zeros_like(evidence.log_counts))
    return [without_counts, evidence] if evidence.log_counts.any() else [without_counts]


def score_development_run(run: DevelopmentRun) -> list[tuple[LabeledList, LabeledFeature]]:
    """Rank a run with the bundled model, and return the lists whose true structure has a rank."""
    model = sparc.load_model("onepass")
    spectra = [spectrum for spectrum in run.spectra if not model.has_seen(spectrum.molecule)]
    ranking = sparc.rank(spectra, run.candidates, library=run.references, prior_column=COUNT_COLUMN, model=model)
    return [
        (LabeledList(each.evidence, int(each.is_true.argmax()), run.collection_keys, run.is_one_lab), each)
        for each in map(label_feature, ranking.spectra)
        if each.is_true.any()
    ]


def build_development_runs(libraries: Path, databases: Path) -> list[DevelopmentRun]:
    """Fit and save the screen's coefficients, and sample the runs with them."""
    data = DevelopmentData(libraries)
    searches = data.search_databases(databases)
    all_results = [result for _, results in searches for result in results]
    save_coefficients(load_coefficients()._replace(screen=fit_screen(all_results)))
    print(f"Screen, on {len(all_results):,} spectra: {measure_screen_loss(all_results)}", flush=True)
    return data.sample_runs(searches)


def save_coefficients(fitted: Coefficients) -> None:
    """Replace the package's coefficients."""
    coefficients.PATH.write_text(fitted.to_json(), encoding="utf-8")
    load_coefficients.cache_clear()


def _build_candidate_terms(labeled: LabeledList) -> np.ndarray:
    """Return the terms of `Coefficients.candidate`, and two whose weights are fitted and then discarded.

    Those two absorb a bias of the sample: a true molecule is more often than a wrong one in the library's collection.
    """
    evidence = labeled.evidence
    in_collection = np.array([key in labeled.collection_keys for key in evidence.keys])
    terms = scale_terms(evidence.terms, evidence.information_content)
    return np.column_stack([terms, evidence.log_counts, in_collection, in_collection & labeled.is_one_lab])


def main(libraries: Path, databases: Path, *, development_file: Path | None = None) -> None:
    """Fit all coefficients, and replace sparc_jax/identification/coefficients.json.

    Parameters
    ----------
    libraries
        The directory with the source sets and the target libraries.
    databases
        The directory with lotus.tsv.gz and pubchemlite.tsv.gz.
    development_file
        A pickle for the sampled runs. If it exists it is used, and the screen is not fitted again.
    """
    enable_compilation_cache()
    if development_file and development_file.exists():
        runs = [DevelopmentRun(*run) for run in pickle.loads(development_file.read_bytes())]
    else:
        runs = build_development_runs(libraries, databases)
        if development_file:
            development_file.write_bytes(pickle.dumps(list(map(tuple, runs))))
    pairs = [pair for run in runs for pair in score_development_run(run)]
    lists = [labeled for labeled, _ in pairs]
    save_coefficients(fit_evidence_model(lists, load_coefficients()))
    print(f"Fitted on {len(lists):,} lists of {sum(len(each.evidence.keys) for each in lists):,} candidates.\n")
    features = [feature for labeled, feature in pairs if labeled.is_one_lab]
    print(format_calibration({"Library splits": features}, load_coefficients()))


if __name__ == "__main__":
    cyclopts.run(main)
