"""Combine predictions with the library's measurements: of the query itself, or else of its analogues."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sparc_jax.adapt.state import Trial
from sparc_jax.backbones.peaks import Peaks, interpolate_peaks
from sparc_jax.data.query import Query
from sparc_jax.library.analogue_model import load_bundled_params, rescore_ions
from sparc_jax.library.isotopes import add_isotope_peaks
from sparc_jax.library.measurements import average_measurements
from sparc_jax.library.reference_set import ReferenceSet
from sparc_jax.library.retrieval import Supports
from sparc_jax.methods.analogues import AnalogueSource
from sparc_jax.methods.config import MethodConfig
from sparc_jax.methods.predictor import Predictor
from sparc_jax.validation.conditions import has_same_conditions

_UNKNOWN_ENERGY_DISCOUNT = 0.5  # of the change to a query that states an energy, if none of its analogues does


class QueryResult(NamedTuple):
    """One query's prediction.

    Attributes:
        peaks: Its spectrum.
        supports: The references that it was adapted to, if it was.
        trials: Those of its step, if it took one.
        expected_cosine: What the analogue model expects it to score, or else its cosine with its measurements.
        measurement_indices: The references that measured this very query, and that the spectrum follows.
    """

    peaks: Peaks
    supports: Supports | None = None
    trials: Trial | None = None
    expected_cosine: float | None = None
    measurement_indices: Sequence[int] = ()


class SpectrumPostprocessor:
    """Applies the library's measurements to the fitted model's spectra, if `config.analogue_weight` is above 0.

    Attributes:
        fitted: The predictor with the weights after any first stage.
        predictor: The same with the peaks that `process_results` takes, which may raise an ion too weak to be written.
    """

    def __init__(self, fitted: Predictor, config: MethodConfig, library: ReferenceSet) -> None:
        self.fitted = fitted
        self.config = config
        self.library = library
        self._is_enabled = bool(config.analogue_weight and library)
        self.predictor = dataclasses.replace(fitted, all_peaks=True) if self._is_enabled else fitted
        self._analogues = AnalogueSource(self.predictor, library.references)
        self._params = (fitted.model.analogue_params or load_bundled_params()) if self._is_enabled else {}

    def process_results(
        self, queries: Sequence[Query], all_supports: Sequence[Supports], results: Iterable[QueryResult]
    ) -> Iterator[QueryResult]:
        """Yield the final result of each query, with the peaks to write."""
        for query, result in zip(queries, self.rescore_results(queries, all_supports, results), strict=True):
            if not self._is_enabled:
                yield result
            elif (measured := self.apply_measurements(query, result)).measurement_indices:
                yield measured
            else:
                yield result._replace(peaks=self._finalize_peaks(query, result.peaks))

    def rescore_results(
        self, queries: Sequence[Query], all_supports: Sequence[Supports], results: Iterable[QueryResult]
    ) -> Iterator[QueryResult]:
        """Yield each result with its supports, and with all of its ions rescored by the analogue model."""
        if self._is_enabled:
            self._analogues.predict_analogues(all_supports)
        for query, supports, result in zip(queries, all_supports, results, strict=True):
            result = result._replace(supports=supports)
            yield self._rescore(query, supports, result) if self._is_enabled else result

    def apply_measurements(self, query: Query, result: QueryResult) -> QueryResult:
        """Replace the result by the first library's measurements of this ion under these conditions, if it has any."""
        if not self._is_enabled:
            return result
        references, index = self.library.references, self.library.index
        matches = [
            match for match in index.find_measurements(query.ion) if has_same_conditions(query, references[match])
        ]
        if not matches:
            return result
        matches = [
            match for match in matches if references[match].library_index == references[matches[0]].library_index
        ]
        peaks, cosine = average_measurements(result.peaks, query.ion, list(map(index.get_annotation, matches)))
        return result._replace(
            peaks=self._finalize_peaks(query, peaks), expected_cosine=cosine, measurement_indices=matches
        )

    def _rescore(self, query: Query, supports: Supports, result: QueryResult) -> QueryResult:
        peaks = result.peaks if self.fitted.all_peaks else result.peaks.filter_subformulas(query.ion.formula)
        references = [self.library.references[index] for index in supports.indices.tolist()]
        has_adduct = np.array([reference.adduct == query.adduct for reference in references], bool)
        if not has_adduct.any() or not len(peaks.mz):
            return result._replace(peaks=peaks)
        library_indices = np.array([reference.library_index for reference in references])[has_adduct]
        analogues = Supports(supports.indices[has_adduct], supports.similarity[has_adduct])
        is_secondary = library_indices > library_indices.min()
        evidence = self._analogues.collect_evidence(query, peaks, analogues, is_secondary)
        rescored, expected_cosine = rescore_ions(self._params, *evidence)
        weight = min(self.config.analogue_weight, 1)
        if query.energy:
            lacks_energy = [self.library.references[index].energy is None for index in analogues.indices[~is_secondary]]
            weight *= 1 - _UNKNOWN_ENERGY_DISCOUNT * np.mean(lacks_energy)
        if weight < 1:
            rescored = interpolate_peaks(peaks, rescored, weight)
        return result._replace(peaks=rescored, expected_cosine=expected_cosine)

    def _finalize_peaks(self, query: Query, peaks: Peaks) -> Peaks:
        return self.fitted.select_peaks(add_isotope_peaks(peaks, query.ion, self.library.isotope_fraction))
