"""Compare a candidate's spectrum with a measured one. The precursor, which all candidates share, never counts."""

from typing import NamedTuple

import numpy as np

from sparc_jax.backbones.peaks import Peaks
from sparc_jax.data.feature import Feature
from sparc_jax.data.isotopes import find_monoisotopic_parents
from sparc_jax.data.peaks import find_nearest, select_strongest_peaks
from sparc_jax.data.record import Record
from sparc_jax.evaluation.metrics import cosine_similarity, entropy_similarity
from sparc_jax.identification.results import MIN_MATCHED_FRACTION, FragmentSpectrum

SCORES = ("combined", "entropy", "cosine")
_PRECURSOR_WINDOW_DA = 0.5
_LIKELIHOOD_FLOOR = 1e-4  # the fraction of the intensity that a peak is granted if no ion is predicted for it
_MIN_PENALIZED_FRACTION = 0.002  # of the base peak; a weaker prediction costs nothing if it was not measured


class Similarity(NamedTuple):
    """Measures from 0 to 1 of how well a candidate's spectrum matches a measured one. All are 0 if no peak matches.

    Attributes:
        entropy: The entropy similarity of the square-root intensities.
        likelihood: The log-likelihood of the measured peaks, as a fraction of what the measured spectrum itself gets.
            It weighs a peak by its m/z, since heavy fragments say more about a structure. It tells an improbable ion
            from an impossible one, and a noise peak costs all candidates the same.
        cosine: The cosine of the square-root intensities.
        expected_fractions: The candidate's fraction of intensity at each measured peak.
    """

    entropy: float
    likelihood: float
    cosine: float
    expected_fractions: np.ndarray

    def get_score(self, score_name: str) -> float:
        """Return one of `SCORES`."""
        return (self.entropy + self.likelihood) / 2 if score_name == "combined" else getattr(self, score_name)


def extract_fragments(feature: Feature | Record) -> FragmentSpectrum:
    """Return the feature's strongest peaks, without the precursor and without carbon-13 peaks."""
    assert feature.precursor_mz
    accuracy = feature.accuracy
    tolerance_da = accuracy.fragment_da
    max_mz = feature.precursor_mz - max(_PRECURSOR_WINDOW_DA, 1.5 * tolerance_da)
    is_fragment = (find_monoisotopic_parents(feature, accuracy) < 0) & (feature.mz < max_mz)
    mz, intensity = select_strongest_peaks(feature.mz[is_fragment], feature.intensity[is_fragment], None)
    return FragmentSpectrum(mz, intensity / (intensity.sum() or 1), max_mz, tolerance_da)


def compute_similarity(ions: Peaks, fragments: FragmentSpectrum) -> Similarity:
    """Compare all of a candidate's ions with the measured fragments."""
    ion_count = np.searchsorted(ions.mz, fragments.max_mz)
    fractions = ions.intensity[:ion_count] / (ions.intensity[:ion_count].sum() or 1)
    peak_indices = find_nearest(ions.mz[:ion_count], fragments.mz, fragments.tolerance_da)
    expected = np.bincount(peak_indices + 1, fractions, len(fragments.mz) + 1)[1:]
    if not (expected > MIN_MATCHED_FRACTION).any():
        return Similarity(0.0, 0.0, 0.0, expected)
    unobserved = fractions[(peak_indices < 0) & (fractions > _MIN_PENALIZED_FRACTION * fractions.max())]
    sqrt_predicted = np.sqrt(np.concatenate([expected, unobserved]))
    sqrt_measured = np.sqrt(np.concatenate([fragments.fractions, np.zeros(len(unobserved))]))
    weights = np.sqrt(fragments.fractions) * fragments.mz
    likelihood, max_likelihood = np.log1p(np.array([expected, fragments.fractions]) / _LIKELIHOOD_FLOOR) @ weights
    values = (
        entropy_similarity(sqrt_predicted, sqrt_measured),
        min(likelihood / max_likelihood, 1),
        cosine_similarity(sqrt_predicted, sqrt_measured),
    )
    # Rounded, so that candidates with the same prediction tie whichever batch they were computed in.
    return Similarity._make([*(round(float(value), 6) for value in values), expected])
