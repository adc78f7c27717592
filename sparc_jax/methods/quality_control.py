"""Check and calibrate libraries against the source model before a method is fitted to them."""

import dataclasses
import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sparc_jax.backbones.loading import load_bundled_model
from sparc_jax.backbones.peaks import Peaks
from sparc_jax.data.instruments import get_instrument_family
from sparc_jax.data.isotopes import remove_isotope_peaks
from sparc_jax.data.mass_accuracy import TOLERANCE, UNIT_TOLERANCE
from sparc_jax.data.peaks import find_nearest
from sparc_jax.data.query import Reference, hash_queries
from sparc_jax.data.record import Rejection
from sparc_jax.library.calibration import MassCalibration, fit_mass_calibration
from sparc_jax.library.isotopes import estimate_isotope_fraction
from sparc_jax.library.reference_set import ReferenceSet, group_by_library
from sparc_jax.library.splits import sample_spectra
from sparc_jax.methods.predictor import Predictor, score_prediction
from sparc_jax.runtime.cache import compute_key
from sparc_jax.validation.conditions import ConditionDefaults
from sparc_jax.validation.diagnostics import Validated

_CACHE_KIND = "surveys"
_SAMPLE_SIZE = 256
_MIN_MOLECULES = 10
_MIN_MATCH_RATE = 0.75  # see `_compute_match_rate`; chance gives 0.5
_MIN_EXPLAINED_FRACTION = 0.1  # of a reference's intensity
_PRECURSOR_ISOTOPE_RANGE_DA = 0.6, 4.0  # above the precursor
_MISLABELLED = "it looks mislabelled: ions of its structure explain almost none of its peaks"


class LibraryQcResult(NamedTuple):
    """What quality control found in one library.

    Attributes:
        calibrations: By `_get_instrument_group`.
        match_rate: See `_compute_match_rate`.
        mislabelled_indices: The references that ions of their structure hardly explain.
    """

    calibrations: dict[str, MassCalibration]
    match_rate: float
    mislabelled_indices: list[int]

    def calibrate(self, reference: Reference) -> Reference:
        """Apply the calibration of the reference's instrument group."""
        return self.calibrations[_get_instrument_group(reference)].apply(reference)


def validate_library(source: Predictor, library: ReferenceSet) -> Validated[ReferenceSet]:
    """Return the references that fit their structures, calibrated and without isotope peaks."""
    qc_model = source
    if not source.model.exact:  # bins cannot measure mass errors
        model = load_bundled_model("onepass")
        qc_model = Predictor(model, ConditionDefaults(model), source.context, energy_unit=source.energy_unit)
    references: list[Reference] = []
    rejected, warnings = [], []
    for library_index, group in group_by_library(library.references).items():
        name, result = library.library_names[library_index], _load_or_check_library(qc_model, group)
        if result.match_rate < _MIN_MATCH_RATE:
            warnings.append(
                f"{name} is not used: its peaks fit their own structures hardly better than other ones (in "
                f"{result.match_rate:.0%} of spectra). Most likely the structures and spectra are mixed up."
            )
            continue
        unusable_groups = set()
        for instrument_group, calibration in result.calibrations.items():
            label = name if len(result.calibrations) == 1 else f"{name} ({instrument_group})"
            if calibration.tolerance_da == UNIT_TOLERANCE and not source.model.exact:
                unusable_groups.add(instrument_group)
                warnings.append(
                    f"{label} is not used: its masses have unit resolution or were rounded, and would fall into the "
                    "wrong ones of this model's 0.1 Da bins. The one-pass model can learn from it."
                )
            else:
                warnings.append(f"{label}: {calibration}.")
        mislabelled = set(result.mislabelled_indices)
        for index, reference in enumerate(group):
            if unusable_groups and _get_instrument_group(reference) in unusable_groups:
                continue
            if index in mislabelled:
                rejected.append(Rejection.from_row(reference, _MISLABELLED))
            else:
                references.append(result.calibrate(reference))
    if not references:
        return Validated(ReferenceSet(library_names=library.library_names), rejected, warnings=warnings)

    first_library = next(iter(group_by_library(references).values()))
    isotope_fraction = estimate_isotope_fraction(sample_spectra(first_library, _SAMPLE_SIZE))
    if isotope_fraction:
        warnings.append(
            f"The library's fragments have isotope peaks at {isotope_fraction:.0%} of their natural abundance, and so "
            "will adapted spectra."
        )
    # Validation spectra are of the same lab, so they take the tolerance of its spectra from their instrument.
    accuracies = {get_instrument_family(reference.instrument): reference.accuracy for reference in first_library}
    validation = [
        reference
        if reference.accuracy.is_unit_resolution
        else reference.replace(accuracy=accuracies.get(get_instrument_family(reference.instrument), reference.accuracy))
        for reference in library.validation
    ]
    library = dataclasses.replace(
        library,
        references=list(map(remove_isotope_peaks, references)),
        validation=list(map(remove_isotope_peaks, validation)),
        isotope_fraction=isotope_fraction,
    )
    return Validated(library, rejected, warnings=warnings)


def _get_instrument_group(reference: Reference) -> str:
    """Return the name of the references that share one mass calibration."""
    family = get_instrument_family(reference.instrument) or "no instrument"
    return f"{family}, nominal masses" if reference.accuracy.is_unit_resolution else family


def _load_or_check_library(qc_model: Predictor, references: Sequence[Reference]) -> LibraryQcResult:
    identity = [qc_model.model.digests, qc_model.precision, qc_model.energy_unit, hash_queries(references)]
    cache, key = qc_model.context.cache, compute_key(json.dumps(identity).encode())
    stored = cache.load_bytes(_CACHE_KIND, key)
    if stored is None:
        stored = json.dumps(_check_library(dataclasses.replace(qc_model, all_peaks=True), references)).encode()
        cache.store_bytes(_CACHE_KIND, key, stored)
    calibrations, *others = json.loads(stored)
    return LibraryQcResult({group: MassCalibration(*values) for group, values in calibrations.items()}, *others)


def _check_library(qc_model: Predictor, references: Sequence[Reference]) -> LibraryQcResult:
    groups: dict[str, list[Reference]] = {}
    for reference in references:
        groups.setdefault(_get_instrument_group(reference), []).append(reference)
    calibrations, predictions = {}, []
    calibrated: list[Reference] = []
    for name, group in groups.items():
        sample = sample_spectra(group, _SAMPLE_SIZE)
        group_predictions = list(qc_model.predict_peaks(sample, across_hosts=False))
        calibrations[name] = fit_mass_calibration(sample, group_predictions)
        calibrated += map(calibrations[name].apply, sample)
        predictions += group_predictions
    result = LibraryQcResult(calibrations, _compute_match_rate(calibrated, predictions), [])
    if result.match_rate < _MIN_MATCH_RATE:
        return result
    pairs = zip(map(result.calibrate, references), qc_model.predict_peaks(references, across_hosts=False), strict=True)
    mislabelled = [
        index for index, pair in enumerate(pairs) if _compute_explained_fraction(*pair) < _MIN_EXPLAINED_FRACTION
    ]
    return result._replace(mislabelled_indices=mislabelled)


def _compute_match_rate(references: Sequence[Reference], predictions: Sequence[Peaks]) -> float:
    """Return the fraction of spectra that match their own prediction better than a random other molecule's."""
    keys = np.array([reference.molecule.connectivity_key for reference in references])
    if len(set(keys)) < _MIN_MOLECULES:
        return 1.0
    rng, outcomes = np.random.default_rng(0), []
    for reference, prediction, key in zip(references, predictions, keys, strict=True):
        decoy = predictions[int(rng.choice(np.flatnonzero(keys != key)))]
        outcomes.append(np.sign(score_prediction(prediction, reference)[0] - score_prediction(decoy, reference)[0]))
    return float(np.mean(outcomes) + 1) / 2


def _compute_explained_fraction(reference: Reference, ions: Peaks) -> float:
    """Return the fraction of intensity, apart from the precursor's isotopes, at the m/z of some predicted ion."""
    excess_da, (low, high) = reference.mz - reference.precursor_mz, _PRECURSOR_ISOTOPE_RANGE_DA
    intensities = reference.intensity * ((excess_da < low) | (excess_da > high))
    is_matched = find_nearest(reference.mz, ions.mz, 2 * max(reference.accuracy.fragment_da, TOLERANCE)) >= 0
    return float(intensities @ is_matched / (intensities.sum() or 1))
