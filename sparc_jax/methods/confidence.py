"""Estimate a prediction's cosine to its measurement, by regression on held-out spectra.

A model's card has a ridge regression on features of the prediction and its query. With a library the estimate is the
analogue model's, plus a correction that is fitted to the library's held-out references.
"""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from sparc_jax.backbones.model import Model
from sparc_jax.backbones.peaks import Peaks
from sparc_jax.chem.formulas import ELEMENTS, HYDROGEN
from sparc_jax.data.instruments import get_instrument_family
from sparc_jax.data.query import Query, Reference
from sparc_jax.library.splits import sample_spectra
from sparc_jax.methods.postprocessing import QueryResult
from sparc_jax.methods.predictor import Predictor, score_prediction

_RIDGE_PENALTY = 30.0  # in spectra; those of one molecule are strongly correlated
_FOLD_COUNT = 10
_MIN_MOLECULES, _MAX_SPECTRA = 10, 4096
_INTERLAB_COSINE = 0.815  # the mean cosine of two labs' spectra of one ion under the same conditions
_NITROGEN, _OXYGEN = ELEMENTS.index("N"), ELEMENTS.index("O")


def estimate_confidence(
    source: Predictor, correction: np.ndarray | None, query: Query, result: QueryResult
) -> float | None:
    """Return the expected cosine, with a library's `correction` if the result has analogues; None without a fit."""
    if result.measurement_indices:
        return _INTERLAB_COSINE * (result.expected_cosine or 0.0)
    if result.expected_cosine is not None:
        expected = result.expected_cosine
        if correction is not None:
            expected += correction[0] + compute_library_features(source, query, result) @ correction[1:]
    elif source.model.card.confidence:
        expected = _apply_card_regression(source.model, compute_query_features(source, query, result.peaks))
    else:
        return None
    return min(max(float(expected), 0.0), 1.0)


def compute_query_features(source: Predictor, query: Query, peaks: Peaks) -> list[float]:
    """Return the features that need no library. Model cards store a coefficient for each, in this order."""
    molecule, adduct = query.ion
    intensity_fractions = peaks.intensity / (peaks.intensity.sum() or 1)
    sqrt_intensities, precursor_mz = np.sqrt(intensity_fractions), query.precursor_mz
    atom_count, energy_ev = len(molecule.atoms), source.defaults.compute_energy_ev(query)
    return [
        math.log1p(sqrt_intensities.sum()),
        sqrt_intensities.max(initial=0),
        math.sqrt(intensity_fractions[peaks.mz > precursor_mz - 0.5].sum()),
        intensity_fractions @ peaks.mz / precursor_mz,
        math.log(atom_count),
        (len(molecule.bonds) + 1) / atom_count,
        molecule.formula[_NITROGEN] / atom_count,
        molecule.formula[_OXYGEN] / atom_count,
        0.0 if math.isnan(energy_ev) else math.log((5 + energy_ev) / 35),
        query.energy is None,
        adduct.charge,
        sum(map(abs, adduct.gain)) > abs(adduct.gain[HYDROGEN]),
        get_instrument_family(query.instrument) == "Orbitrap",
    ]


def compute_library_features(source: Predictor, query: Query, result: QueryResult) -> np.ndarray:
    """Return the analogue model's estimate, followed by the other features of an adapted prediction."""
    assert result.supports is not None
    features = compute_query_features(source, query, result.peaks)
    max_similarity, is_seen = result.supports.similarity.max(initial=0), source.model.has_seen(query.molecule)
    return np.array(
        [result.expected_cosine, _apply_card_regression(source.model, features), max_similarity, is_seen, *features]
    )


def fit_confidence_correction(features: np.ndarray, cosines: np.ndarray, molecule_indices: np.ndarray) -> np.ndarray:
    """Fit a library's correction to the `compute_library_features` and true cosines of held-out references.

    Cross-validation over molecules chooses the penalty, since a few dozen molecules determine few coefficients.
    """
    residuals, fold_indices = cosines - features[:, 0], molecule_indices % _FOLD_COUNT

    def compute_validation_error(penalty: float) -> float:
        error = 0.0
        for fold_index in range(_FOLD_COUNT):
            is_held_out = fold_indices == fold_index
            coefficients = fit_ridge(features[~is_held_out], residuals[~is_held_out], penalty)
            error += np.sum((coefficients[0] + features[is_held_out] @ coefficients[1:] - residuals[is_held_out]) ** 2)
        return error

    return fit_ridge(features, residuals, min(_RIDGE_PENALTY * 3.0 ** np.arange(7), key=compute_validation_error))


def fit_model_confidence(predictor: Predictor, held_out: Sequence[Reference]) -> Model:
    """Return the predictor's model, with its card's regression fitted to references that it was not trained on."""
    model, references = predictor.model, sample_spectra(held_out, _MAX_SPECTRA)
    if len({reference.molecule.connectivity_key for reference in references}) < _MIN_MOLECULES:
        return model
    pairs = list(zip(references, predictor.predict_peaks(references, across_hosts=False), strict=True))
    features = np.array([compute_query_features(predictor, *pair) for pair in pairs], float)
    cosines = np.array([score_prediction(peaks, reference)[0] for reference, peaks in pairs])
    card = dataclasses.replace(model.card, confidence=fit_ridge(features, cosines).tolist())
    return dataclasses.replace(model, card=card)


def fit_ridge(features: np.ndarray, targets: np.ndarray, penalty: float = _RIDGE_PENALTY) -> np.ndarray:
    """Return the intercept and slopes of a ridge regression on standardised features."""
    mean, scale = features.mean(axis=0), np.maximum(features.std(axis=0), 0.02)
    standardized = (features - mean) / scale
    gram = standardized.T @ standardized + penalty * np.eye(standardized.shape[1])
    slopes = np.linalg.solve(gram, standardized.T @ targets) / scale
    return np.append(targets.mean() - mean @ slopes, slopes)


def _apply_card_regression(model: Model, features: Sequence[float]) -> float:
    if not model.card.confidence:
        return 0.0
    intercept, *slopes = model.card.confidence
    return intercept + sum(slope * feature for slope, feature in zip(slopes, features, strict=True))
