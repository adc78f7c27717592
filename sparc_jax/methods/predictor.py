"""A model with the run's choice of peaks and precision, which predicts validated queries."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import threadpoolctl

from sparc_jax.adapt import Backbone
from sparc_jax.adapt.rounded import ReducedPrecisionBackbone
from sparc_jax.backbones.model import Model
from sparc_jax.backbones.peaks import Peaks, merge_peaks
from sparc_jax.backbones.requests import MeasuredPeaks, SpectrumRepresentation
from sparc_jax.data.acquisition import Acquisition
from sparc_jax.data.energy import Energy
from sparc_jax.data.mass_accuracy import TOLERANCE
from sparc_jax.data.query import Query, QueryGroup, Reference
from sparc_jax.data.record import NO_PEAKS, Prediction
from sparc_jax.evaluation.metrics import align_peaks, cosine_similarity, entropy_similarity
from sparc_jax.runtime import sharding
from sparc_jax.runtime.arrays import Params
from sparc_jax.runtime.context import RunContext
from sparc_jax.runtime.precision import set_matmul_precision
from sparc_jax.runtime.workers import DeviceFunction
from sparc_jax.validation.conditions import ConditionDefaults, build_measured_peaks

_BLOCK_SIZE = 1536  # a multiple of the usual numbers of energies, so that a molecule is seldom split between blocks
_NO_TARGET = MeasuredPeaks(NO_PEAKS, NO_PEAKS)


@dataclass(frozen=True)
class Predictor:
    """Predicts queries with fixed weights.

    Attributes:
        defaults: Those of `model`.
        all_peaks: The option of that name; likewise `min_intensity` and `precision`.
        energy_unit: The option of that name. Queries have it applied; it is here for cache and checkpoint keys.
    """

    model: Model
    defaults: ConditionDefaults
    context: RunContext
    all_peaks: bool = False
    min_intensity: float = 0.0
    precision: str = "float32"
    energy_unit: str = "eV"

    def with_params(self, params: Params) -> "Predictor":
        """Return this predictor with other weights."""
        return dataclasses.replace(self, model=self.model.with_params(params))

    def predict_peaks(self, queries: Sequence[Query], *, across_hosts: bool = True) -> Iterator[Peaks]:
        """Yield each query's peaks. They are computed a block at a time, on every device and host."""

        def predict_block(block: Sequence[Query]) -> list[Peaks]:
            requests = list(map(self.defaults.build_request, block))
            with self._configure_compute():
                return self.model.predict_peaks(requests, self.context, all_peaks=self.all_peaks)

        return _map_blocks(predict_block, queries, across_hosts)

    def predict_mean_spectra(self, groups: Sequence[QueryGroup]) -> Iterator[Peaks]:
        """Yield the mean of each group's spectra, with every ion that its precursor can contain."""

        def predict_block(block: Sequence[QueryGroup]) -> list[Peaks]:
            requests = [list(map(self.defaults.build_request, group)) for group in block]
            with self._configure_compute():
                means = self.model.predict_mean_peaks(requests, self.context)
            return [mean.filter_subformulas(group[0].ion.formula) for group, mean in zip(block, means, strict=True)]

        return _map_blocks(predict_block, groups, across_hosts=True)

    def build_backbone(self, queries: Sequence[Query], representation: SpectrumRepresentation) -> Backbone:
        """Return the step's backbone, with one record for each query. Only a `Reference` has a target."""
        targets = [build_measured_peaks(query) if isinstance(query, Reference) else _NO_TARGET for query in queries]
        requests = list(map(self.defaults.build_request, queries))
        with self._configure_compute():
            backbone = self.model.build_backbone(requests, targets, representation, self.context)
        return backbone if self.precision == "float32" else ReducedPrecisionBackbone(backbone, self.precision)

    def build_device_function(self) -> DeviceFunction | None:
        """Return `Model.build_device_function`, at the run's precision."""
        run_network = self.model.build_device_function(self.context)

        def run_at_precision(inputs: Any) -> Any:
            assert run_network is not None
            with set_matmul_precision(self.precision):
                return run_network(inputs)

        return run_at_precision if run_network else None

    def decode_peaks(self, query: Query, compact: np.ndarray) -> Peaks:
        """Return the peaks of a step's compact output for a query."""
        request = self.defaults.build_request(query)
        with self._configure_compute():
            return self.model.decode_peaks(request, compact, self.context, all_peaks=self.all_peaks)

    def select_peaks(self, peaks: Peaks) -> Peaks:
        """Return the peaks to write: the model's main ones, unless `all_peaks`."""
        return peaks if self.all_peaks else self.model.select_main_peaks(peaks)

    def build_prediction(
        self, group: Sequence[Query], spectra: list[Peaks], fields: dict[str, str] | None = None
    ) -> Prediction:
        """Merge a group's spectra into one output, which states the conditions that the model was given."""
        query, defaults = group[0], self.defaults
        peaks = spectra[0] if len(spectra) == 1 else self.select_peaks(merge_peaks(spectra, all_peaks=True))
        energies = [energy for member in group for energy in member.energies_ev or [defaults.missing_energy_ev]]
        energies_ev = tuple(filter(math.isfinite, energies))
        is_trained = defaults.is_trained_instrument(query.instrument)
        acquisition = Acquisition(
            instrument=query.instrument if is_trained else defaults.resolve_instrument(query.instrument),
            activation=query.acquisition.activation,
            polarity=query.adduct.charge,
            energy=Energy(energies_ev, "eV") if energies_ev else None,
            retention_time_minutes=query.acquisition.retention_time_minutes,
            is_predicted=True,
        )
        record = query.to_record(peaks.mz, peaks.intensity, acquisition)
        prediction = Prediction(record._replace(fields=fields) if fields else record, peaks.formulas, peaks.masks)
        return prediction.filter_by_intensity(self.min_intensity) if self.min_intensity else prediction

    @contextlib.contextmanager
    def _configure_compute(self) -> Iterator[None]:
        """Set the precision, and limit BLAS to one thread: its idle threads would spin and take the cores from XLA."""
        with set_matmul_precision(self.precision), _get_thread_pools().limit(limits=1, user_api="blas"):
            yield


_get_thread_pools = functools.cache(threadpoolctl.ThreadpoolController)


def _map_blocks[T](
    predict_block: Callable[[Sequence[T]], list[Peaks]], items: Sequence[T], across_hosts: bool
) -> Iterator[Peaks]:
    for start in range(0, len(items), _BLOCK_SIZE):
        block = items[start : start + _BLOCK_SIZE]
        yield from sharding.map_over_hosts(predict_block, block) if across_hosts else predict_block(block)


def score_prediction(peaks: Peaks, reference: Reference, min_tolerance_da: float = TOLERANCE) -> tuple[float, float]:
    """Return the cosine and entropy similarity of a prediction and a reference, under the `peaks` convention."""
    pair = align_peaks(peaks, reference, reference.precursor_mz, max(reference.accuracy.fragment_da, min_tolerance_da))
    return cosine_similarity(*pair), entropy_similarity(*pair)
