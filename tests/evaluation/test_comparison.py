import numpy as np
import pytest
import scipy.stats

from sparc_jax.evaluation.comparison import compare_cosines


def test_the_interval_is_that_of_a_paired_t_test_over_molecules():
    baseline, cosines = np.random.default_rng(0).random((2, 12))
    expected = tuple(scipy.stats.ttest_rel(cosines, baseline).confidence_interval())
    keys = list("abcdefghijkl")
    assert compare_cosines(baseline, cosines, keys).interval == pytest.approx(expected)
    assert compare_cosines(np.tile(baseline, 5), np.tile(cosines, 5), keys * 5).interval == pytest.approx(expected)


def test_one_molecule_or_a_negligible_change_has_no_direction():
    baseline = np.array([0.4, 0.5])
    assert compare_cosines(baseline, baseline + 0.3, ["a", "a"]).direction == 0
    assert compare_cosines(baseline, baseline + 0.001, ["a", "b"]).direction == 0
    assert compare_cosines(baseline, baseline + 0.3, ["a", "b"]).direction == 1
