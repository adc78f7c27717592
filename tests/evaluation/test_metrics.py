import ms_entropy
import numpy as np
import pytest
import scipy.stats

import sparc_jax as sparc
from sparc_jax.data.binning import EDGES, compute_bin_indices, compute_binned_target
from sparc_jax.evaluation.metrics import (
    CONVENTIONS,
    compute_metrics,
    compute_spearman,
    entropy_similarity,
    find_matched_peaks,
)


def build_row(*peaks, **fields):
    return {"id": "a", "precursor_mz": 200, "peaks": peaks, **fields}


def build_record(*peaks):
    return sparc.read([build_row(*peaks)]).records[0]


def test_a_mass_goes_to_the_first_edge_at_or_above_it():
    assert compute_bin_indices(np.array([EDGES[7], EDGES[7] + 1e-9, 2000])).tolist() == [7, 8, 14_999]


def test_the_target_is_the_root_of_the_top_fifty_below_the_precursor():
    mz = np.array([*range(60, 120), 119.001, 300])
    bins, values = compute_binned_target(mz, np.array([*range(1, 61), 15, 1e6]), 200)
    np.testing.assert_array_equal(bins, compute_bin_indices(mz[11:60]))
    np.testing.assert_allclose(values, np.sqrt(np.arange(12, 61) / 60))


def test_metrics_of_a_case_worked_by_hand():
    # Square roots are (1, 0.5, 0) and (1, 0, 0.5); the first predicted bin is split over two peaks.
    metrics = compute_metrics(
        build_record((50.01, 60), (50.02, 40), (60.05, 25)), build_record((50.02, 8), (70.05, 2)), "iceberg"
    )
    assert metrics[:10] == pytest.approx((0.8, 2 / 3, 0.5 / 15_000, 0.5, 0.5, 0.5, 2 / 3, 2 / 3, 2 / 3, 0.2))


@pytest.mark.parametrize("convention", ["peaks", "iceberg"])
def test_the_order_of_predicted_peaks_in_a_case_worked_by_hand(convention):
    # From the strongest prediction down, square roots are (5, 4, 3, 2, 1) and (1, 0, 4, 2, 0).
    predicted = build_record((50, 1), (60, 25), (70, 16), (80, 9), (90, 4))
    metrics = compute_metrics(predicted, build_record((60, 1), (80, 16), (90, 4), (100, 9)), convention)
    ndcg = (1 + 4 / 2 + 2 / np.log2(5)) / (4 + 2 / np.log2(3) + 1 / 2)
    assert metrics.entropy == pytest.approx(scipy.stats.entropy([5, 4, 3, 2, 1]))
    assert metrics.average_precision == pytest.approx((1 + 2 / 3 + 3 / 4) / 3)
    assert (metrics.ndcg_10, metrics.ndcg_50, metrics.spearman) == pytest.approx((ndcg, ndcg, -0.5))
    assert metrics[-4:] == pytest.approx((8 / 12, 8 / 12, 10 / 14, 10 / 14))


def test_ndcg_stops_at_its_depth_and_purity_goes_past_the_strongest_bins():
    predicted = build_record(*((20 + index, (120 - index) ** 2) for index in range(120)))
    metrics = compute_metrics(predicted, build_record((20 + 14, 1), (20 + 119, 1)), "iceberg")
    assert (metrics.ndcg_10, metrics.ndcg_50) == pytest.approx((0, 1 / np.log2(16)))
    assert metrics.purity_100 == pytest.approx((106 + 1) / sum(range(121)))


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_a_prediction_without_a_match_or_without_peaks_scores_zero(convention):
    assert compute_metrics(build_record((50, 1)), build_record((60, 1)), convention)[-9:] == (0,) * 9
    assert compute_metrics(build_record(), build_record((60, 1)), convention)[-9:] == (0,) * 9


def test_spearman_agrees_with_scipy_on_ties():
    first, second = np.random.default_rng(0).integers(5, size=(2, 30))
    assert compute_spearman(first, second) == pytest.approx(scipy.stats.spearmanr(first, second).statistic)


def test_massspecgym_convention_drops_measured_peaks_outside_its_range_but_no_predicted_one():
    assert compute_metrics(
        build_record((50, 1)), build_record((9.9, 5), (50, 1), (1000.1, 5)), "massspecgym"
    ).cosine == pytest.approx(1)
    assert compute_metrics(
        build_record((50, 3), (1002, 4)), build_record((50, 3), (1002, 4)), "massspecgym"
    ).cosine == pytest.approx(0.6)


def test_massspecgym_convention_has_fine_bins_and_linear_intensities():
    predicted, measured = build_record((50.015, 3), (50.035, 4)), build_record((50.015, 1))
    cosines = [compute_metrics(predicted, measured, convention).cosine for convention in ("iceberg", "massspecgym")]
    assert cosines == pytest.approx([1, 0.6])


@pytest.mark.parametrize("seed", range(5))
def test_entropy_similarity_agrees_with_ms_entropy(seed):
    a, b = np.random.default_rng(seed).uniform(-0.5, 1, (2, 30)).clip(0)
    peaks = [np.column_stack([np.arange(50, 80), x / x.sum()])[x > 0].astype(np.float32) for x in (a, b)]
    assert entropy_similarity(a, b) == pytest.approx(
        ms_entropy.calculate_unweighted_entropy_similarity(*peaks, clean_spectra=False), abs=1e-5
    )


def test_evaluate_pairs_by_id_and_counts_the_missing():
    measured = [
        build_row((50, 1), id="b"),
        build_row((60, 1)),
        build_row((70, 1)),
        build_row((50, 1), id="c"),
        build_row(id="empty"),
    ]
    predicted = [build_row((60, 1)), build_row((80, 1)), build_row((50, 1), id="b", in_library="true")]
    summary = sparc.evaluate(predicted, measured).summary()
    assert [summary[key] for key in ("cosine", "n", "missing", "unusable", "in_library")] == pytest.approx(
        [2 / 3, 3, 1, 1, 1]
    )
    with pytest.raises(sparc.SparcError, match="2 measured and 1 predicted"):
        sparc.evaluate(predicted[1:], measured)


@pytest.mark.parametrize(
    ("convention", "expected"),
    [("peaks", [True, True, False]), ("iceberg", [True, True, True]), ("massspecgym", [True, False, False])],
)
def test_matched_peaks_follow_the_convention(convention, expected):
    predicted = build_record((50.015, 3), (60.018, 2), (70.015, 1), (80.015, 1))
    matches = find_matched_peaks(predicted, build_record((50.016, 1), (60.022, 2), (70.055, 3)), convention)
    assert (matches.predicted.tolist(), matches.measured.tolist()) == ([*expected, False], expected)


def test_a_measured_peak_outside_the_strongest_fifty_is_not_matched():
    measured = build_record(*((50.015 + index, 100 - index) for index in range(60)))
    assert find_matched_peaks(measured, measured).measured.tolist() == [True] * 50 + [False] * 10
