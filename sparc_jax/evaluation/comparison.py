"""A paired comparison of two sets of predictions for the same measured spectra."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# A smaller change in cosine counts as none. Omitting the weakest peaks from an output file can cause one of this size.
MIN_COSINE_CHANGE = 0.005


class CosineComparison(NamedTuple):
    """The change in cosine from a baseline to the evaluated predictions.

    Attributes:
        baseline_mean: The baseline's mean cosine.
        mean: The evaluated predictions' mean cosine.
        interval: The 95% confidence interval of the mean change; None if there is only one molecule.
        spectrum_count: The number of spectra.
        higher_count: The number of spectra whose cosine rose by at least `MIN_COSINE_CHANGE`.
        lower_count: The number whose cosine fell by at least as much.
    """

    baseline_mean: float
    mean: float
    interval: tuple[float, float] | None
    spectrum_count: int
    higher_count: int
    lower_count: int

    @property
    def direction(self) -> int:
        """The sign of the mean change, or 0 if it is under `MIN_COSINE_CHANGE` or its interval includes 0."""
        change = self.mean - self.baseline_mean
        if self.interval is None or self.interval[0] <= 0 <= self.interval[1] or abs(change) < MIN_COSINE_CHANGE:
            return 0
        return 1 if change > 0 else -1


def compare_cosines(baseline: np.ndarray, cosines: np.ndarray, molecule_keys: Sequence[str]) -> CosineComparison:
    """Compare paired cosines with a cluster-robust t interval, since one molecule's spectra are not independent.

    Example:
        >>> compare_cosines(np.array([0.4, 0.5, 0.6]), np.array([0.6, 0.72, 0.78]), ["a", "b", "c"]).direction
        1
    """
    from scipy import special

    changes = cosines - baseline
    _, molecule_indices = np.unique(molecule_keys, return_inverse=True)
    residuals = np.bincount(molecule_indices, changes - changes.mean())
    molecule_count, interval = len(residuals), None
    if molecule_count > 1:
        standard_error = np.sqrt(residuals @ residuals * molecule_count / (molecule_count - 1)) / len(changes)
        margin = special.stdtrit(molecule_count - 1, 0.975) * standard_error
        interval = float(changes.mean() - margin), float(changes.mean() + margin)
    higher_count, lower_count = (int((sign * changes >= MIN_COSINE_CHANGE).sum()) for sign in (1, -1))
    return CosineComparison(
        float(baseline.mean()), float(cosines.mean()), interval, len(changes), higher_count, lower_count
    )
