"""A lab's profile: how its whole library deviates from the backbone, by m/z, kind of ion and energy."""

import collections
from collections.abc import Sequence

import numpy as np

from sparc_jax.chem.formulas import CARBON, UNSATURATION, compute_ion_mz
from sparc_jax.data.query import Query
from sparc_jax.library.analogues import SQRT_INTENSITY_FLOOR, Analogue, compute_log_energy

MAX_PROFILE_SPECTRA = 1024
_RIDGE_PENALTY = 1.5
_RELATIVE_MZ_KNOTS, _LOG_MZ_KNOTS = np.linspace(0, 1, 7), np.log(np.geomspace(40, 800, 10))


class LabProfile:
    """A ridge regression of the measured over the predicted square-root intensity, minus 1, on an ion's features.

    Every molecule has the same weight, whatever its number of spectra.
    """

    def __init__(self, analogues: Sequence[Analogue]) -> None:
        rows = collections.defaultdict(list)
        for reference, formulas, measured, predicted, *_ in analogues:
            features = _describe_ions(reference, formulas, predicted) * predicted[:, None]
            residuals = measured - predicted * (measured @ predicted)
            rows[reference.molecule.connectivity_key].append(np.column_stack([features, residuals]))
        self._rows = {key: np.concatenate(spectra) / np.sqrt(len(spectra)) for key, spectra in rows.items()}
        table = np.concatenate(list(self._rows.values()))
        self._gram = table.T @ table
        self._coefficients = _solve_ridge(self._gram)

    def estimate_deviations(self, query: Query, formulas: np.ndarray, sqrt_intensities: np.ndarray) -> np.ndarray:
        """Return the regression's value for each predicted ion, fitted without the spectra of the query's molecule."""
        own_rows = self._rows.get(query.molecule.connectivity_key)
        coefficients = self._coefficients if own_rows is None else _solve_ridge(self._gram - own_rows.T @ own_rows)
        return _describe_ions(query, formulas, sqrt_intensities) @ coefficients


def _solve_ridge(gram: np.ndarray) -> np.ndarray:
    """`gram` is that of the features with the target as a last column."""
    return np.linalg.solve(gram[:-1, :-1] + _RIDGE_PENALTY * np.eye(len(gram) - 1), gram[:-1, -1])


def _describe_ions(query: Query, formulas: np.ndarray, sqrt_intensities: np.ndarray) -> np.ndarray:
    """Return features of about unit size: as they are, times the log energy, and times the log precursor m/z."""
    mz, unsaturation = compute_ion_mz(formulas, query.adduct.charge), formulas @ UNSATURATION
    is_precursor = mz > query.precursor_mz - 0.5
    features = np.column_stack(
        [
            _interpolate_knots(mz / query.precursor_mz, _RELATIVE_MZ_KNOTS) * ~is_precursor[:, None],
            is_precursor,
            _interpolate_knots(np.log(mz), _LOG_MZ_KNOTS),
            np.log(sqrt_intensities + SQRT_INTENSITY_FLOOR) / 2 + 1,
            unsaturation % 2,
            13 * formulas[:, CARBON] / mz,
            10 * unsaturation / mz,
        ]
    )
    log_energy = compute_log_energy(query)
    factors = 1.0, 0.0 if np.isnan(log_energy) else log_energy, np.log(query.precursor_mz / 350)
    return np.hstack([factor * features for factor in factors])


def _interpolate_knots(values: np.ndarray, knots: np.ndarray) -> np.ndarray:
    """Return each value's weights on evenly spaced `knots`, under linear interpolation."""
    return np.maximum(1 - np.abs(values.clip(knots[0], knots[-1])[:, None] - knots) / (knots[1] - knots[0]), 0)
