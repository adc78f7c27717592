"""Similarity metrics between a predicted and a measured spectrum."""

from typing import NamedTuple

import numpy as np

from sparc_jax.data.binning import (
    BINS,
    compute_bin_indices,
    compute_binned_target,
    find_largest,
    mask_usable_peaks,
    reduce_bins,
)
from sparc_jax.data.peaks import PeakList, find_nearest, select_strongest_peaks
from sparc_jax.data.record import Record
from sparc_jax.runtime.errors import SparcError

TOP_BINS = 100
CONVENTIONS = {
    "peaks": "square-root intensities, the 100 strongest predicted peaks joined to the nearest of the 50 strongest "
    "measured ones within {tolerance}",
    "iceberg": "15,000 bins to m/z 1500, square-root intensities, the 100 strongest predicted bins against "
    "the 50 strongest measured peaks",
    "massspecgym": "0.01 Da bins to m/z 1005, linear intensities, all predicted peaks against the measured ones "
    "from m/z 10 to 1000",
}
BinnedSpectrum = tuple[np.ndarray, np.ndarray]  # the occupied bins in ascending order, and their values
_MASSSPECGYM_BIN_COUNT = 100_500
_MASSSPECGYM_MZ_RANGE = 10, 1000
_MIN_COUNTED_VALUE = 0.01  # of the base peak, for precision and recall
_NDCG_DEPTHS = 10, 50
_PURITY_COVERAGES = np.array([0.25, 0.5, 0.75, 1])


class Metrics(NamedTuple):
    """The scores of one prediction. Precision, recall and F1 count peaks or bins of at least 1% of the base peak.

    `unreached` is the fraction of measured linear intensity at which no ion is predicted, and `entropy` is that of the
    prediction alone. The scores after it measure the order of the predicted peaks, and are 0 where they are undefined.
    """

    cosine: float
    entropy_similarity: float
    mse: float
    precision: float
    recall: float
    f1: float
    intensity_precision: float
    intensity_recall: float
    intensity_f1: float
    unreached: float
    entropy: float
    average_precision: float
    ndcg_10: float
    ndcg_50: float
    spearman: float
    purity_25: float
    purity_50: float
    purity_75: float
    purity_100: float


class PeakMatches(NamedTuple):
    """For each predicted and each measured peak, whether it contributes to the dot product of the two spectra."""

    predicted: np.ndarray
    measured: np.ndarray


def cosine_similarity(a: np.ndarray, b: np.ndarray) -> float:
    """Return the cosine of two aligned spectra, or 0 if one is empty.

    Example:
        >>> cosine_similarity(np.array([3.0, 4.0]), np.array([1.0, 0.0]))
        0.6
    """
    return float(_divide_safely(a @ b, np.linalg.norm(a) * np.linalg.norm(b)))


def compute_entropy(spectrum: np.ndarray) -> float:
    """Return the Shannon entropy, in nats, of a spectrum scaled to a sum of 1, or 0 if it is empty."""
    fractions = _divide_safely(spectrum[spectrum > 0], spectrum.sum())
    return float(fractions @ -np.log(fractions))


def entropy_similarity(a: np.ndarray, b: np.ndarray) -> float:
    """Return the unweighted entropy similarity of two aligned spectra, or 0 if one is empty."""
    if not (a.any() and b.any()):
        return 0.0
    mixture_entropy = compute_entropy(a / a.sum() + b / b.sum())
    return float(min(max(1 - (2 * mixture_entropy - compute_entropy(a) - compute_entropy(b)) / np.log(4), 0), 1))


def compute_spearman(first: np.ndarray, second: np.ndarray) -> float:
    """Return the rank correlation, with ties at their mean rank, or 0 if either array is constant."""
    return cosine_similarity(_compute_centered_ranks(first), _compute_centered_ranks(second))


def check_convention(convention: str, tolerance: float | None) -> None:
    """Raise unless `convention` exists and `tolerance` is None or valid for it."""
    if convention not in CONVENTIONS:
        raise SparcError(f"convention must be one of {', '.join(CONVENTIONS)}, got {convention!r}.")
    if tolerance is not None and convention != "peaks":
        raise SparcError(f"tolerance applies only to the convention 'peaks', got convention {convention!r}.")
    if tolerance is not None and not 0 < tolerance <= 1:
        raise SparcError(f"tolerance must be above 0 and at most 1 Da, got {tolerance:g}.")


def resolve_tolerance(measured: Record, tolerance: float | None) -> float:
    """Return `tolerance` in Da, or the measured spectrum's own fragment tolerance if it is None."""
    return measured.accuracy.fragment_da if tolerance is None else tolerance


def align_peaks(predicted: PeakList, measured: PeakList, precursor_mz: float | None, tolerance: float) -> np.ndarray:
    """Align two spectra under the `peaks` convention.

    Returns:
        Square-root intensities, `[2, columns]`, with the prediction in the first row. The columns are the measured
        peaks, followed by the predicted peaks without a partner.
    """
    measured_mz, measured_intensity = select_strongest_peaks(measured.mz, measured.intensity, precursor_mz)
    indices, partners = _assign_predicted_peaks(predicted, measured_mz, precursor_mz, tolerance)
    is_usable = mask_usable_peaks(predicted.mz, predicted.intensity, precursor_mz)
    intensity, has_partner = (predicted.intensity * is_usable)[indices], partners >= 0
    matched_intensity = np.bincount(partners[has_partner], intensity[has_partner], len(measured_mz))
    rows = (
        np.concatenate([matched_intensity, intensity[~has_partner]]),
        np.concatenate([measured_intensity, np.zeros((~has_partner).sum())]),
    )
    return np.sqrt([scale_to_base_peak(row) for row in rows])


def scale_to_base_peak(intensity: np.ndarray) -> np.ndarray:
    """Return `intensity` divided by its maximum. Zeros stay zeros."""
    return _divide_safely(intensity, intensity.max(initial=0))


def compute_metrics(
    predicted: Record, measured: Record, convention: str = "peaks", tolerance: float | None = None
) -> Metrics:
    """Score a prediction against a measurement.

    Args:
        predicted: The predicted spectrum.
        measured: The measured spectrum.
        convention: A key of `CONVENTIONS`.
        tolerance: In Da, for the convention "peaks". By default, that of `measured.accuracy`.
    """
    precursor_mz = measured.precursor_mz or predicted.precursor_mz
    predicted_mz = predicted.mz[predicted.intensity > 0]
    if convention == "peaks":
        tolerance = resolve_tolerance(measured, tolerance)
        aligned = untruncated = align_peaks(predicted, measured, precursor_mz, tolerance)
        column_count, is_unreached = max(aligned.shape[1], 1), find_nearest(measured.mz, predicted_mz, tolerance) < 0
    elif convention == "iceberg":
        target = compute_binned_target(measured.mz, measured.intensity, precursor_mz)
        aligned = untruncated = _align_bins(_bin_prediction(predicted), target)
        if len(predicted_mz) > TOP_BINS:  # the paper computes purity over every predicted bin
            untruncated = _align_bins(_bin_prediction(predicted, BINS), target)
        column_count = BINS
        is_unreached = ~np.isin(compute_bin_indices(measured.mz), compute_bin_indices(predicted_mz))
    else:
        measured = _crop_to_massspecgym_range(measured)
        aligned = untruncated = _align_bins(_bin_for_massspecgym(predicted), _bin_for_massspecgym(measured))
        column_count = _MASSSPECGYM_BIN_COUNT
        is_unreached = ~np.isin(_compute_massspecgym_bins(measured.mz), _compute_massspecgym_bins(predicted_mz))
    predicted_values, measured_values = aligned
    usable_intensity = measured.intensity * mask_usable_peaks(measured.mz, measured.intensity, precursor_mz)
    return Metrics(
        cosine_similarity(predicted_values, measured_values),
        entropy_similarity(predicted_values, measured_values),
        float(((predicted_values - measured_values) ** 2).sum() / column_count),
        *_compute_precision_recall_f1(aligned, np.ones_like(aligned)),
        *_compute_precision_recall_f1(aligned, aligned),
        float(_divide_safely(usable_intensity @ is_unreached, usable_intensity.sum())),
        compute_entropy(predicted_values),
        *_compute_order_scores(*_sort_by_prediction(aligned)),
        *_compute_purities(*_sort_by_prediction(untruncated)),
    )


def find_matched_peaks(
    predicted: Record, measured: Record, convention: str = "peaks", tolerance: float | None = None
) -> PeakMatches:
    """Return the peaks that `compute_metrics` matches when it is given the same arguments."""
    precursor_mz = measured.precursor_mz or predicted.precursor_mz
    strongest_mz, _ = select_strongest_peaks(measured.mz, measured.intensity, precursor_mz)
    if convention == "peaks":
        tolerance = resolve_tolerance(measured, tolerance)
        indices, partners = _assign_predicted_peaks(predicted, strongest_mz, precursor_mz, tolerance)
        is_matched = (partners >= 0) & mask_usable_peaks(predicted.mz, predicted.intensity, precursor_mz)[indices]
        return PeakMatches(
            np.isin(np.arange(len(predicted.mz)), indices[is_matched]),
            np.isin(measured.mz, strongest_mz[partners[is_matched]]),
        )
    if convention == "iceberg":
        compute_bins, scored_mz = compute_bin_indices, strongest_mz
        spectra = _bin_prediction(predicted), compute_binned_target(measured.mz, measured.intensity, precursor_mz)
    else:
        cropped = _crop_to_massspecgym_range(measured)
        compute_bins, scored_mz = _compute_massspecgym_bins, cropped.mz
        spectra = _bin_for_massspecgym(predicted), _bin_for_massspecgym(cropped)
    predicted_bins, measured_bins = (bins[values > 0] for bins, values in spectra)
    common_bins = np.intersect1d(predicted_bins, measured_bins)
    return PeakMatches(
        np.isin(compute_bins(predicted.mz), common_bins),
        np.isin(compute_bins(measured.mz), common_bins) & np.isin(measured.mz, scored_mz),
    )


def _assign_predicted_peaks(
    predicted: PeakList, measured_mz: np.ndarray, precursor_mz: float | None, tolerance: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the strongest predicted peaks, and for each the index of its measured partner, or -1."""
    is_usable = mask_usable_peaks(predicted.mz, predicted.intensity, precursor_mz)
    indices = find_largest(predicted.intensity * is_usable, TOP_BINS)
    return indices, find_nearest(predicted.mz[indices], measured_mz, tolerance)


def _bin_prediction(predicted: Record, bin_count: int = TOP_BINS) -> BinnedSpectrum:
    """Invert the conversion to peaks: sum in each bin, take the square root and keep the `bin_count` strongest."""
    bins, totals = reduce_bins(compute_bin_indices(predicted.mz), predicted.intensity, np.add)
    strongest = np.sort(find_largest(totals, bin_count))
    return bins[strongest], np.sqrt(totals[strongest])


def _align_bins(first: BinnedSpectrum, second: BinnedSpectrum) -> np.ndarray:
    """Return both spectra on the bins that either occupies, each scaled to a base peak of 1."""
    all_bins = np.union1d(first[0], second[0])
    aligned = np.zeros((2, len(all_bins)))
    for row, (bins, values) in zip(aligned, (first, second), strict=True):
        row[np.searchsorted(all_bins, bins)] = scale_to_base_peak(values)
    return aligned


def _crop_to_massspecgym_range(record: Record) -> Record:
    min_mz, max_mz = _MASSSPECGYM_MZ_RANGE
    is_in_range = (record.mz >= min_mz) & (record.mz <= max_mz)
    return record._replace(mz=record.mz[is_in_range], intensity=record.intensity[is_in_range])


def _compute_massspecgym_bins(mz: np.ndarray) -> np.ndarray:
    return np.floor(mz / 0.01)


def _bin_for_massspecgym(record: Record) -> BinnedSpectrum:
    bins = _compute_massspecgym_bins(record.mz)
    is_in_range = bins < _MASSSPECGYM_BIN_COUNT
    return reduce_bins(bins[is_in_range], record.intensity[is_in_range], np.add)


def _compute_precision_recall_f1(aligned: np.ndarray, weights: np.ndarray) -> tuple[float, float, float]:
    is_present = aligned >= _MIN_COUNTED_VALUE
    precision, recall = (
        float(_divide_safely(row_weights @ is_present.all(axis=0), row_weights @ is_row_present))
        for row_weights, is_row_present in zip(weights, is_present, strict=True)
    )
    return precision, recall, 2 * precision * recall / (precision + recall or 1)


def _sort_by_prediction(aligned: np.ndarray) -> np.ndarray:
    """Return the columns with a predicted intensity, in descending order of it."""
    return aligned[:, find_largest(aligned[0], int(np.count_nonzero(aligned[0])))]


def _compute_order_scores(predicted: np.ndarray, measured: np.ndarray) -> tuple[float, ...]:
    """Return the average precision, the NDCG at each depth, and Spearman's correlation over the matches."""
    (hits,) = measured.nonzero()
    average_precision = _divide_safely((np.arange(1, len(hits) + 1) / (hits + 1)).sum(), len(hits))
    discounts = 1 / np.log2(np.arange(2, len(measured) + 2))
    gains, ideal_gains = measured * discounts, np.sort(measured)[::-1] * discounts
    ndcg = (float(_divide_safely(gains[:depth].sum(), ideal_gains[:depth].sum())) for depth in _NDCG_DEPTHS)
    return float(average_precision), *ndcg, compute_spearman(predicted[hits], measured[hits])


def _compute_purities(predicted: np.ndarray, measured: np.ndarray) -> list[float]:
    """Return the matched fraction of predicted intensity at each coverage of the reachable measured intensity."""
    if not measured.any():
        return [0.0] * len(_PURITY_COVERAGES)
    covered = measured.cumsum()
    last_indices = covered.searchsorted(_PURITY_COVERAGES * covered[-1])
    return ((predicted * (measured > 0)).cumsum()[last_indices] / predicted.cumsum()[last_indices]).tolist()


def _compute_centered_ranks(values: np.ndarray) -> np.ndarray:
    ascending = np.sort(values)
    return ascending.searchsorted(values) + ascending.searchsorted(values, "right") - float(len(values))


def _divide_safely(numerator: np.ndarray, denominator: float | np.floating) -> np.ndarray:
    return numerator / (denominator or 1)
