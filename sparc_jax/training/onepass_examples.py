"""Measured spectra as training examples of the one-pass network: matched to ions, weighted, and without repeats."""

import dataclasses
import hashlib
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from sparc_jax.backbones.onepass.energies import get_energy_steps
from sparc_jax.backbones.onepass.examples import Example, build_example
from sparc_jax.backbones.onepass.inference import group_by_ion
from sparc_jax.backbones.onepass.model import OnePass
from sparc_jax.backbones.onepass.targets import Target, build_ion_target
from sparc_jax.backbones.requests import PredictionRequest
from sparc_jax.data.isotopes import remove_isotope_peaks
from sparc_jax.data.query import Reference
from sparc_jax.data.record import Record, get_field
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.reporter import Reporter
from sparc_jax.training.labs import get_lab_name
from sparc_jax.validation.conditions import ConditionDefaults, build_measured_peaks

_FULL_WEIGHT_FRACTION = 0.5  # of a spectrum's intensity; if the ions explain less, its weight falls in proportion
_REPEAT_COSINE = 0.999  # on square roots; separate measurements of more than a few peaks seldom agree this closely
_REPEAT_ENERGY_EV = 1.0


class TrainingSpectrum(NamedTuple):
    """The conditions, the target and the loss weight of one spectrum."""

    energy_steps_ev: list[float]
    instrument: int
    lab_index: int
    target: Target
    weight: float


class TrainingExample(NamedTuple):
    """A molecule and adduct with its spectra.

    Attributes:
        example: The network's input.
        spectra: Its distinct spectra in which some peak matches an ion.
        merged_target: The square roots of all spectra, summed for each ion but the precursor, with a total of 1.
    """

    example: Example
    spectra: list[TrainingSpectrum]
    merged_target: np.ndarray


def build_training_examples(
    model: OnePass, records: Sequence[Reference], lab_indices: Mapping[str, int], description: str, reporter: Reporter
) -> list[TrainingExample]:
    """Return an example for each molecule and adduct that has a usable spectrum.

    A lab that is not in `lab_indices` is the generic one, with index 0. Messages call the records `description`.
    """
    defaults = ConditionDefaults(model)
    requests = [_add_listed_steps(defaults.build_training_request(record), record) for record in records]
    examples = []
    with reporter.track_progress("Enumerating fragments", len(records)) as advance:
        for indices in group_by_ion(requests):
            pairs = [(requests[index], records[index]) for index in indices]
            examples.append(_build_training_example(model, pairs, lab_indices))
            advance(len(indices))
    kept_count = sum(len(example.spectra) for example in examples)
    if not kept_count:
        raise SparcError(f"No peak of the {len(records):,} {description} matches an ion of its structure.")
    message = f"{description.capitalize()} dropped as repeats, or because no peak matches an ion"
    reporter.log_count(len(records) - kept_count, message)
    return [example for example in examples if example.spectra]


def parse_listed_steps(record: Reference | Record) -> tuple[float, ...]:
    """Return the finite energies in the field `steps_ev`, which a table may give beside their mean."""
    text = get_field(record.fields, "steps_ev") or ""
    try:
        return tuple(abs(step) for step in map(float, text.split()) if math.isfinite(step))
    except ValueError as error:
        message = f"{record.file}, line {record.line}: steps_ev must be numbers separated by spaces, got {text!r}."
        raise SparcError(message) from error


def hash_labels(records: Sequence[Reference]) -> str:
    """Hash the fields of the records that affect training and that `hash_queries` omits."""
    labels = [(get_lab_name(record), parse_listed_steps(record)) for record in records]
    return hashlib.sha256(ascii(labels).encode()).hexdigest()


def _add_listed_steps(request: PredictionRequest, record: Reference) -> PredictionRequest:
    return dataclasses.replace(request, energy_steps_ev=parse_listed_steps(record) or request.energy_steps_ev)


def _build_training_example(
    model: OnePass, pairs: Sequence[tuple[PredictionRequest, Reference]], lab_indices: Mapping[str, int]
) -> TrainingExample:
    first_record, spectra = pairs[0][1], []
    example, precursor_mz = build_example(model.architecture, *first_record.ion), first_record.precursor_mz
    for request, record in pairs:
        # With isotope peaks in its targets, the network would imitate them with ions that have one more hydrogen.
        measured = build_measured_peaks(remove_isotope_peaks(record))
        target = build_ion_target(example.ions.mz, measured, precursor_mz, example.size.ions)
        if weight := min(_compute_explained_fraction(target) / _FULL_WEIGHT_FRACTION, 1.0):
            steps, lab_index = get_energy_steps(model.architecture, request), lab_indices.get(get_lab_name(record), 0)
            spectra.append(TrainingSpectrum(steps, request.conditions.instrument, lab_index, target, weight))
    # Of two repeats, the one that states its energy is kept.
    spectra.sort(key=lambda spectrum: bool(np.isnan(spectrum.energy_steps_ev[0])))
    vectors = np.array([_project_on_ions(spectrum.target) for spectrum in spectra]).reshape(-1, example.size.ions)
    kept = _find_distinct_spectra(spectra, vectors)
    merged = vectors[kept].sum(axis=0, dtype=np.float32)
    merged[example.ions.slots[0, 0]] = 0
    return TrainingExample(example, [spectra[index] for index in kept], merged / (merged.sum() or 1))


def _compute_explained_fraction(target: Target) -> float:
    intensities = np.square(target.sqrt_intensities)
    is_matched = np.bincount(target.indices, minlength=len(intensities) + 1)[1:] > 0
    return float(intensities @ is_matched / (intensities.sum() or 1))


def _project_on_ions(target: Target) -> np.ndarray:
    """Divide each peak of the unit-length spectrum equally among the ions that match it."""
    values = np.append(0, target.sqrt_intensities / np.linalg.norm(target.sqrt_intensities))
    return (values / np.bincount(target.indices, minlength=len(values)).clip(min=1))[target.indices]


def _find_distinct_spectra(spectra: Sequence[TrainingSpectrum], vectors: np.ndarray) -> list[int]:
    """Return the indices of the spectra that do not repeat an earlier one's peaks at the same or a missing energy."""
    unit_vectors = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    energies = np.array([sum(spectrum.energy_steps_ev) / len(spectrum.energy_steps_ev) for spectrum in spectra])
    energies_differ = np.abs(energies[:, None] - energies) > _REPEAT_ENERGY_EV
    repeats = (unit_vectors @ unit_vectors.T >= _REPEAT_COSINE) & ~energies_differ
    return np.flatnonzero(~np.tril(repeats, -1).any(axis=1)).tolist()
