"""Infer from a library's spectra whether its energies without a unit are eV or NCE."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from sparc_jax.data.acquisition import resolve_energy_unit
from sparc_jax.data.query import Reference
from sparc_jax.data.record import partition_rows
from sparc_jax.library.reference_set import ReferenceSet, group_by_library
from sparc_jax.library.splits import sample_spectra
from sparc_jax.methods.predictor import Predictor, score_prediction
from sparc_jax.runtime.errors import SparcError
from sparc_jax.validation.acquisitions import require_energy_unit
from sparc_jax.validation.diagnostics import Validated

_SAMPLE_SIZE = 256
_SIGNIFICANCE_LEVEL = 0.01
_UNCALIBRATED_TOLERANCE_DA = 0.05


def infer_energy_units(source: Predictor, library: ReferenceSet) -> Validated[ReferenceSet]:
    """Give each library's ambiguous energies the unit under which the model predicts it significantly better.

    The test is a two-sided Wilcoxon signed-rank test on each molecule's mean difference in cosine. Without a
    significant difference, the references are rejected. Validation spectra and queries follow the first library
    with a result.
    """
    references, units, warnings = [], [], []
    for library_index, group in group_by_library(library.references).items():
        sample = sample_spectra(
            [reference for reference in group if reference.acquisition.lacks_energy_unit], _SAMPLE_SIZE
        )
        unit, message = _infer_unit(source, sample) if sample else ("", "")
        if message:
            warnings.append(f"{library.library_names[library_index]}: {message}")
        if unit:
            units.append(unit)
            group = [
                _assign_unit(reference, unit) if reference.acquisition.lacks_energy_unit else reference
                for reference in group
            ]
        references += group
    unit = units[0] if units else ""
    validation = [
        reference.replace(acquisition=resolve_energy_unit(reference.acquisition, None, unit))
        for reference in library.validation
    ]
    references, rejected = partition_rows(references, require_energy_unit)
    validation, rejected_validation = partition_rows(validation, require_energy_unit)
    if library.validation and not validation:
        raise SparcError(f"All validation spectra were rejected, first {rejected_validation[0]}.")
    library = dataclasses.replace(library, references=references, validation=validation, energy_unit=unit)
    return Validated(library, [*rejected, *rejected_validation], warnings=warnings)


def _infer_unit(source: Predictor, references: Sequence[Reference]) -> tuple[str, str]:
    """Return the unit, which is empty if the test is not significant, and a message with the evidence."""
    from scipy import stats

    cosines = {}
    for unit in ("eV", "NCE"):
        predictions = source.predict_peaks(
            [_assign_unit(reference, unit) for reference in references], across_hosts=False
        )
        pairs = zip(predictions, references, strict=True)
        cosines[unit] = np.array([score_prediction(*pair, _UNCALIBRATED_TOLERANCE_DA)[0] for pair in pairs])
    _, molecule_indices = np.unique(
        [reference.molecule.connectivity_key for reference in references], return_inverse=True
    )
    gains = np.bincount(molecule_indices, cosines["NCE"] - cosines["eV"]) / np.bincount(molecule_indices)
    p_value = stats.wilcoxon(gains).pvalue if np.count_nonzero(gains) > 1 else 1.0
    evidence = (
        f"cosine {cosines['eV'].mean():.3f} as eV, {cosines['NCE'].mean():.3f} as NCE, "
        f"p = {p_value:.2g} over {len(gains)} molecules"
    )
    if p_value >= _SIGNIFICANCE_LEVEL:
        return "", f"its spectra do not show whether energies without a unit are eV or NCE ({evidence})."
    unit = "NCE" if np.median(gains) > 0 else "eV"
    return unit, (
        f"energies without a unit are read as {unit}, as its spectra fit that better ({evidence}; "
        "--energy-unit overrules this)."
    )


def _assign_unit(reference: Reference, unit: str) -> Reference:
    return reference.replace(acquisition=reference.acquisition.with_energy_unit(unit, "inferred"))
