"""The evidence model: from each feature's candidates to the probability of each structure and formula.

A softmax over a list gives each candidate's probability if the list has the true structure. A second softmax gives the
likelihood that it has the structure, only its formula, or neither. The rates of those three outcomes are estimated
from the whole run, as the weights of a mixture. Library matches and counts do not enter that estimate, because how
often a true structure is measured or well known differs from run to run.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparc_jax.identification.coefficients import CANDIDATE_TERMS, FORMULA_TERMS, Coefficients

_OUTCOME_PSEUDOCOUNTS = np.array([2.0, 1.0, 1.0])  # so a run of few features takes half of the structures as listed
# The features of a run share a lab and a database, so their errors do not average out and the prior must not vanish.
_PSEUDOCOUNT_PER_FEATURE = 0.01
_LIKELIHOOD_INDEX, _LIBRARY_INDEX = map(CANDIDATE_TERMS.index, ("likelihood", "library_gain"))
_MAX_ITERATIONS, _RATE_TOLERANCE = 2_000, 1e-7


class Evidence(NamedTuple):
    """What is known of one feature's candidates. Each array has an entry for each candidate.

    Attributes:
        keys: The `connectivity_key`.
        formula_indices: Equal for the candidates of one formula and adduct.
        terms: The values of `CANDIDATE_TERMS`.
        ion_log_likelihoods: The sum of the adduct's log prior and the MS1 log-likelihood.
        retention_log_ratios: The log-likelihood ratio of the retention time, or 0.
        log_counts: log(1 + count) from the prior column, or 0.
        information_content: That of the feature's `FragmentSpectrum`.
    """

    keys: np.ndarray
    formula_indices: np.ndarray
    terms: np.ndarray
    ion_log_likelihoods: np.ndarray
    retention_log_ratios: np.ndarray
    log_counts: np.ndarray
    information_content: float

    def select(self, indices: np.ndarray) -> "Evidence":
        """Return the evidence of some of the candidates."""
        return Evidence._make([*(np.asarray(column)[indices] for column in self[:-1]), self.information_content])


class Posterior(NamedTuple):
    """For each candidate: its logit, its probability, and the probability of its formula and adduct."""

    logits: np.ndarray
    probabilities: np.ndarray
    formula_probabilities: np.ndarray


def scale_terms(terms: np.ndarray, information_content: float) -> np.ndarray:
    """Return the terms as they enter a logit. A spectrum with more peaks separates candidates more sharply."""
    return terms * math.sqrt(information_content)


def compute_softmax(logits: np.ndarray) -> np.ndarray:
    """Return the softmax over the last axis."""
    return np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))


def compute_logits(evidence: Evidence, coefficients: Coefficients) -> np.ndarray:
    """Return each candidate's logit."""
    logits = _compute_spectrum_logits(evidence, coefficients) + compute_structure_log_priors(evidence, coefficients)
    return logits + _compute_library_log_ratios(evidence, coefficients)


def compute_structure_log_priors(evidence: Evidence, coefficients: Coefficients) -> np.ndarray:
    """Return the part of the logits that does not come from spectra, and so can tell stereoisomers apart."""
    return coefficients.candidate[-1] * evidence.log_counts + evidence.retention_log_ratios


def compute_list_terms(evidence: Evidence, coefficients: Coefficients) -> tuple[np.ndarray, np.ndarray]:
    """Return the `LIST_TERMS` of distinct molecules, and the unfitted part of the three outcomes' log-likelihoods."""
    spectrum_logits = _compute_spectrum_logits(evidence, coefficients)
    priors = compute_softmax(coefficients.candidate[-1] * evidence.log_counts)
    probabilities = compute_softmax(spectrum_logits + np.log(priors))
    best = probabilities.argmax()
    isomer_count = np.count_nonzero(evidence.formula_indices == evidence.formula_indices[best])
    terms = (
        1.0,
        math.log(isomer_count),
        isomer_count == 1,
        isomer_count == 2,
        probabilities[best],
        math.log(len(priors) * priors @ compute_softmax(spectrum_logits)),
        evidence.terms[best, _LIKELIHOOD_INDEX],
        *evidence.terms[best, : len(FORMULA_TERMS)],
    )
    retention_log_ratio = math.log(probabilities @ np.exp(evidence.retention_log_ratios))
    ion_log_likelihood = evidence.ion_log_likelihoods[best]
    return np.array(terms, float), np.array([ion_log_likelihood + retention_log_ratio, ion_log_likelihood, 0])


def estimate_outcome_rates(log_likelihoods: np.ndarray, pseudocounts: np.ndarray = _OUTCOME_PSEUDOCOUNTS) -> np.ndarray:
    """Return the rates of the three outcomes, from each feature's log-likelihoods, by expectation maximisation."""
    likelihoods, rates = compute_softmax(log_likelihoods), pseudocounts / pseudocounts.sum()
    for _ in range(_MAX_ITERATIONS):
        counts = rates * ((1 / (likelihoods @ rates)) @ likelihoods) + pseudocounts
        previous_rates, rates = rates, counts / counts.sum()
        if np.abs(rates - previous_rates).max() < _RATE_TOLERANCE:
            break
    return rates


def compute_posteriors(run: Sequence[Evidence], coefficients: Coefficients) -> tuple[list[Posterior], float]:
    """Return the posterior of each feature's distinct molecules, and the estimated rate of missing structures.

    Every list in `run` must have a candidate.
    """
    weights = np.array([coefficients.structure_listed, coefficients.formula_listed, 0 * coefficients.formula_listed])

    def compute_log_likelihoods(lists: Sequence[Evidence]) -> np.ndarray:
        list_terms = (compute_list_terms(evidence, coefficients) for evidence in lists)
        return np.array([weights @ terms + offsets for terms, offsets in list_terms]).reshape(-1, 3)

    without_counts = [evidence._replace(log_counts=np.zeros_like(evidence.log_counts)) for evidence in run]
    pseudocounts = _OUTCOME_PSEUDOCOUNTS + _PSEUDOCOUNT_PER_FEATURE * len(run)
    rates = estimate_outcome_rates(compute_log_likelihoods(without_counts), pseudocounts)
    posteriors = []
    for evidence, outcome_logits in zip(run, compute_log_likelihoods(run) + np.log(rates), strict=True):
        logits, indices = compute_logits(evidence, coefficients), evidence.formula_indices
        logits_without_library = logits - _compute_library_log_ratios(evidence, coefficients)
        outcome_logits[0] += np.logaddexp.reduce(logits) - np.logaddexp.reduce(logits_without_library)
        outcomes = compute_softmax(outcome_logits)
        probabilities = outcomes[0] * compute_softmax(logits)
        # An unlisted isomer has neither the count, the retention time nor the library spectra of the listed ones.
        isomer_probabilities = outcomes[1] * compute_softmax(_compute_spectrum_logits(evidence, coefficients))
        formula_probabilities = np.bincount(indices, probabilities + isomer_probabilities)[indices]
        posteriors.append(Posterior(logits, probabilities, formula_probabilities))
    return posteriors, float(1 - rates[0])


def compute_q_values(probabilities: np.ndarray) -> np.ndarray:
    """Return, for each hit, the expected fraction of wrong hits among those that are at least as probable.

    Example:
        >>> compute_q_values(np.array([0.5, 0.9, 0.5, 0.7])).round(2).tolist()
        [0.35, 0.1, 0.35, 0.2]
    """
    errors = np.sort(1 - probabilities)
    mean_errors = np.cumsum(errors) / np.arange(1, len(errors) + 1)
    return mean_errors[np.searchsorted(errors, 1 - probabilities, side="right") - 1]


def _compute_spectrum_logits(evidence: Evidence, coefficients: Coefficients) -> np.ndarray:
    """Return the part of the logits that does not come from a library, counts or retention times."""
    # A sum, since a matrix product may round equal rows differently and so break their tie.
    weighted_terms = scale_terms(evidence.terms, evidence.information_content) * coefficients.candidate[:-1]
    return weighted_terms[:, :_LIBRARY_INDEX].sum(axis=1) + evidence.ion_log_likelihoods


def _compute_library_log_ratios(evidence: Evidence, coefficients: Coefficients) -> np.ndarray:
    gains = scale_terms(evidence.terms[:, _LIBRARY_INDEX], evidence.information_content)
    return coefficients.candidate[_LIBRARY_INDEX] * gains
