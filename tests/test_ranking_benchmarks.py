import numpy as np
import pytest
import scipy.sparse

from benchmarks.ranking import LabeledFeature, format_calibration
from benchmarks.ranking_embedding import compute_gradients
from benchmarks.ranking_fit import build_outcome_variants, fit_softmax
from sparc_jax.identification.coefficients import load_coefficients
from sparc_jax.identification.embedding import TokenTable
from tests.identification.builders import build_evidence


def test_the_fit_recovers_the_weights_of_simulated_lists():
    rng, expected_weights = np.random.default_rng(0), np.array([2.0, -1.0, -0.5])
    terms = [rng.normal(size=(size, 3)) for size in rng.integers(2, 9, 3_000)]
    offsets = [rng.normal(size=len(each)) for each in terms]
    logits = [each @ expected_weights + offset for each, offset in zip(terms, offsets, strict=True)]
    true_indices = [np.argmax(each + rng.gumbel(size=len(each))) for each in logits]
    assert fit_softmax(terms, offsets, true_indices) == pytest.approx(expected_weights, abs=0.1)
    assert fit_softmax(terms, offsets, true_indices, nonnegative=[2])[2] == 0


def test_a_list_is_varied_by_removing_its_structure_and_then_its_formula():
    full = build_evidence(0.5, 0.6, 0.7, formula_indices=[0, 0, 1])
    variants = [(evidence.keys.tolist(), outcome) for evidence, outcome in build_outcome_variants(full, 1)]
    assert variants == [([0, 1, 2], 0), ([0, 2], 1), ([2], 2)]


def test_the_calibration_table_counts_a_confident_hit_on_the_wrong_structure():
    evidence = build_evidence(0.9, 0.1, retention_log_ratios=[20, 0])
    correct, wrong = (LabeledFeature(evidence, np.arange(2) == index, np.ones(2, bool)) for index in (0, 1))
    table = format_calibration({"run": [correct] * 3 + [wrong]}, load_coefficients(), (0.0,))
    assert "| 4.0, 25.0% wrong | 4.0, 25.0% wrong | 4.0, 0.0% wrong |" in table


def test_gradient_descent_aligns_each_spectrum_with_its_molecule():
    rng, labels = np.random.default_rng(0), np.array([2, 0, 3, 1])
    tables = [TokenTable(np.arange(4), rng.normal(size=(4, 8))) for _ in range(2)]
    for _ in range(100):
        gradients = compute_gradients([scipy.sparse.eye_array(4, format="csr")] * 2, tables, labels)
        for table, gradient in zip(tables, gradients, strict=True):
            table.vectors[:] -= 0.1 * gradient
    assert (tables[0].vectors @ tables[1].vectors.T).argmax(axis=1).tolist() == labels.tolist()
