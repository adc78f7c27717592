import numpy as np
import pytest

from sparc_jax.identification.coefficients import CANDIDATE_TERMS, PATH, load_coefficients
from sparc_jax.identification.evidence import compute_posteriors, compute_q_values, estimate_outcome_rates
from tests.identification.builders import build_evidence


def compute_probabilities(*scores, **changes):
    return compute_posteriors([build_evidence(*scores, **changes)], load_coefficients())[0][0].probabilities


def test_probabilities_leave_some_for_a_missing_structure_and_follow_scores_and_priors():
    assert compute_probabilities(0.2)[0] < 0.5 < compute_probabilities(0.9)[0] < 1
    assert compute_probabilities(0.8, 0.8)[0] < 0.5 < compute_probabilities(0.8, 0.3)[0]
    assert compute_probabilities(0.8, 0.8, ion_log_likelihoods=np.log([1, 0.1])) @ [1, -10] == pytest.approx(0)


def test_a_matching_measurement_makes_a_candidate_probable():
    predicted = build_evidence(0.6, 0.6)
    terms = predicted.terms.copy()
    terms[0, CANDIDATE_TERMS.index("library_gain")] = 1.0 - 0.6  # an identical library spectrum
    measured = predicted._replace(terms=terms)
    before, after = (
        compute_posteriors([each], load_coefficients())[0][0].probabilities for each in (predicted, measured)
    )
    assert before[0] < 0.5 < 0.9 < after[0]


def test_library_matches_and_counts_do_not_change_the_estimated_missing_rate():
    predicted = build_evidence(0.6, 0.5)
    terms = predicted.terms.copy()
    terms[0, CANDIDATE_TERMS.index("library_gain")] = 1.0 - 0.6  # an identical library spectrum
    runs = [predicted] * 50, [predicted._replace(terms=terms, log_counts=np.array([5.0, 0]))] * 50
    without_library, with_library = (compute_posteriors(run, load_coefficients())[1] for run in runs)
    assert with_library == without_library


def test_a_retention_time_changes_the_probability_of_a_single_candidate():
    mismatch, unknown, match = (compute_probabilities(0.6, retention_log_ratios=[ratio])[0] for ratio in (-3, 0, 3))
    assert np.diff(np.log([p / (1 - p) for p in (mismatch, unknown, match)])).min() >= 3


def test_a_formula_is_more_probable_than_its_listed_structures_together():
    (posterior,), _ = compute_posteriors([build_evidence(0.7, 0.7, 0.6)], load_coefficients())
    assert posterior.probabilities.sum() < posterior.formula_probabilities[0] < 1
    assert np.ptp(posterior.formula_probabilities) == 0


@pytest.mark.parametrize("expected_rates", [(0.9, 0.05, 0.05), (0.5, 0.3, 0.2), (0.1, 0.2, 0.7)])
def test_the_outcome_rates_of_a_simulated_run_are_recovered(expected_rates):
    rng, means = np.random.default_rng(0), np.array([2.0, 0.0, -2.0])
    values = rng.normal(rng.choice(means, 5_000, p=expected_rates))
    assert estimate_outcome_rates(-0.5 * (values[:, None] - means) ** 2) == pytest.approx(expected_rates, abs=0.03)


def test_a_run_without_evidence_takes_half_of_the_structures_as_missing():
    assert compute_posteriors([], load_coefficients()) == ([], 0.5)


def test_q_values_bound_the_error_rate_of_calibrated_probabilities():
    rng = np.random.default_rng(0)
    probabilities = rng.random(20_000)
    is_wrong, q_values = rng.random(20_000) > probabilities, compute_q_values(probabilities)
    assert [is_wrong[q_values <= fdr].mean() for fdr in (0.1, 0.2)] == pytest.approx([0.1, 0.2], abs=0.015)


def test_the_coefficients_are_stored_as_the_fit_writes_them():
    assert load_coefficients().to_json() == PATH.read_text(encoding="utf-8")
