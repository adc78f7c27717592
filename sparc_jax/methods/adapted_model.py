"""The result of fitting a method: the model that `predict`, `rank`, `specialize` and `orders` use."""

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from sparc_jax.backbones.model import Model
from sparc_jax.backbones.peaks import Peaks
from sparc_jax.chem.adducts import Adduct
from sparc_jax.data.query import Query, QueryGroup, flatten_groups
from sparc_jax.data.record import Prediction
from sparc_jax.io.predictions import LogEntry
from sparc_jax.library.reference_set import ReferenceSet
from sparc_jax.methods import provenance
from sparc_jax.methods.confidence import estimate_confidence
from sparc_jax.methods.config import MethodConfig
from sparc_jax.methods.folds import select_primary_references
from sparc_jax.methods.postprocessing import QueryResult, SpectrumPostprocessor
from sparc_jax.methods.predictor import Predictor
from sparc_jax.methods.streaming import Lanes, adapt_queries
from sparc_jax.methods.supports import retrieve_supports
from sparc_jax.validation.coverage import compute_coverage
from sparc_jax.validation.diagnostics import Validated


@dataclass(frozen=True, kw_only=True)
class AdaptedModel:
    """Predicts queries with what a method has fitted. This base class adapts none; a subclass selects which to adapt.

    Attributes:
        source: The model before adaptation.
        config: The method's configuration.
        library: The references, if any.
        seed: The seed of retrieval and restoration.
        postprocessor: Holds the fitted weights, and combines their predictions with the library's measurements.
        learned_adducts: Those that the source model is untrained on, and the fitted one can predict.
        stage_summary: The first stage's steps and held-out scores, or the analogue model's held-out scores.
        confidence_correction: The coefficients from `fit_confidence_correction`, if it ran.
    """

    source: Predictor
    config: MethodConfig
    library: ReferenceSet
    seed: int
    postprocessor: SpectrumPostprocessor
    learned_adducts: Collection[Adduct] = frozenset()
    stage_summary: Mapping[str, Any] = field(default_factory=dict)
    confidence_correction: np.ndarray | None = None

    @classmethod
    def from_source(cls, source: Predictor, config: MethodConfig) -> "AdaptedModel":
        """Return the model of a run without references."""
        library = ReferenceSet()
        postprocessor = SpectrumPostprocessor(source, config, library)
        return AdaptedModel(source=source, config=config, library=library, seed=0, postprocessor=postprocessor)

    @property
    def fitted(self) -> Predictor:
        """The predictor with the weights after the first stage."""
        return self.postprocessor.fitted

    def select_adapted_queries(self, queries: Sequence[Query]) -> Validated[list[bool]]:
        """Return whether each query gets the adapted weights, with counts of why others do not."""
        return Validated([False] * len(queries))

    def predict_spectra(
        self,
        groups: Sequence[QueryGroup],
        log: Callable[[LogEntry], object] = lambda entry: None,
        checkpoint_directory: Path | None = None,
    ) -> Iterator[Prediction]:
        """Yield each group's spectrum with its provenance fields. `log` receives an entry for each adapted query."""
        results = self._predict_results(flatten_groups(groups), checkpoint_directory)
        accepted_count = trial_count = 0
        run_entry = provenance.build_run_entry(self.library, self.stage_summary)
        for group in groups:
            group_results = list(itertools.islice(results, len(group)))
            for result in group_results:
                if result.supports:
                    entry = provenance.build_log_entry(group[0], result, self.library, self.config)
                    log(entry | run_entry)
                    run_entry = {}
                    accepted_count += entry["accepted"]
                    trial_count += entry["trials"]
            confidences = [
                estimate_confidence(self.source, self.confidence_correction, query, result)
                for query, result in zip(group, group_results, strict=True)
            ]
            fields = provenance.build_fields(group[0], group_results, confidences, self.source.model.name, self.library)
            yield self.source.build_prediction(group, [result.peaks for result in group_results], fields)
        if trial_count and (accepted_count < trial_count or self.config.values["guard"] != "none"):
            self.source.context.reporter.log_warning(f"Updates accepted: {accepted_count:,} of {trial_count:,}.")

    def predict_mean_spectra(self, groups: Sequence[QueryGroup], *, quiet: bool = False) -> Iterator[Peaks]:
        """Yield each group's mean spectrum with all of its ions. No query takes a step, so none affects another.

        A group's first query decides whether it gets the fitted weights and its analogues. Measurements of its own
        molecule are no analogues, since they would favour it over the molecules that it is compared with.
        """
        is_adapted = self.select_and_report([group[0] for group in groups], quiet=quiet)
        adapted_groups, other_groups = _partition(groups, is_adapted)
        adapted, frozen = self._predict_with_analogues(adapted_groups), self.source.predict_mean_spectra(other_groups)
        for selected in is_adapted:
            yield next(adapted if selected else frozen)

    def stream_results(
        self, queries: Sequence[Query], lanes: Lanes | None = None, checkpoint_directory: Path | None = None
    ) -> Iterator[list[QueryResult]]:
        """Adapt to all of `queries`, and yield each step's result in every lane."""
        return adapt_queries(
            self.postprocessor,
            queries,
            self.seed,
            lanes=lanes,
            checkpoint_directory=checkpoint_directory,
            across_hosts=True,
        )

    def select_and_report(self, queries: Sequence[Query], *, quiet: bool = False) -> list[bool]:
        """Return `select_adapted_queries`, and log its counts unless `quiet`."""
        selection = self.select_adapted_queries(queries)
        for message, query_count in () if quiet else selection.counts.items():
            self.source.context.reporter.log_count(query_count, message)
        return selection.value

    def export_model(self, preset: str) -> Model:
        """Return the fitted weights as an ordinary model, whose card states what they cover."""
        model, references = self.source.model, select_primary_references(self.library.references)
        if self.fitted is self.source:
            return model
        coverage = compute_coverage(references, self.source.defaults)
        summary = {"references": len(references), "preset": preset, **self.stage_summary}
        card = dataclasses.replace(
            model.card, coverage=coverage, provenance={"specialised": summary, "started_from": model.card.provenance}
        )
        return dataclasses.replace(self.fitted.model, card=card)

    def _predict_results(self, queries: Sequence[Query], checkpoint_directory: Path | None) -> Iterator[QueryResult]:
        is_adapted = self.select_and_report(queries)
        adapted_queries, other_queries = _partition(queries, is_adapted)
        frozen = self.source.predict_peaks(other_queries)
        steps = self.stream_results(adapted_queries, checkpoint_directory=checkpoint_directory)
        with self.source.context.reporter.track_progress("Predicting", len(queries)) as advance:
            for query, selected in zip(queries, is_adapted, strict=True):
                if selected:
                    yield next(steps)[0]
                else:  # the library may still have measured this very query
                    yield self.postprocessor.apply_measurements(query, QueryResult(next(frozen)))
                advance(1)

    def _predict_with_analogues(self, groups: Sequence[QueryGroup]) -> Iterator[Peaks]:
        spectra, queries = self.fitted.predict_mean_spectra(groups), [group[0] for group in groups]
        if not self.config.analogue_weight:
            yield from spectra
            return
        all_supports = retrieve_supports(self.config, self.library.index, queries, self.seed, exclusion="molecule")
        for result in self.postprocessor.rescore_results(queries, all_supports, map(QueryResult, spectra)):
            yield result.peaks


def _partition[T](items: Sequence[T], mask: Sequence[bool]) -> tuple[list[T], list[T]]:
    return list(itertools.compress(items, mask)), [item for item, keep in zip(items, mask, strict=True) if not keep]
