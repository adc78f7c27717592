"""The default method: check the library, then rescore each query's ions from the measurements of its analogues."""

import dataclasses
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sparc_jax.data.query import Query
from sparc_jax.library.reference_set import ReferenceSet
from sparc_jax.library.splits import sample_spectra
from sparc_jax.methods.adapted_model import AdaptedModel
from sparc_jax.methods.confidence import compute_library_features, fit_confidence_correction
from sparc_jax.methods.fine_tuning import FineTuningResult, fine_tune_on_library
from sparc_jax.methods.first_stage import log_held_out_scores
from sparc_jax.methods.folds import (
    MAX_HELD_OUT_SPECTRA,
    MIN_HELD_OUT_MOLECULES,
    select_primary_references,
    select_scored_references,
)
from sparc_jax.methods.method import Method
from sparc_jax.methods.postprocessing import QueryResult, SpectrumPostprocessor
from sparc_jax.methods.predictor import Predictor, score_prediction
from sparc_jax.methods.quality_control import validate_library
from sparc_jax.methods.supports import retrieve_supports
from sparc_jax.validation.coverage import find_library_adducts
from sparc_jax.validation.diagnostics import Validated


@dataclass(frozen=True, kw_only=True)
class AnalogueAdaptedModel(AdaptedModel):
    """Adapts the queries whose adduct the library has.

    Attributes:
        fine_tuning: The fine-tuned weights, if any. These adapt only the queries that they cover.
    """

    fine_tuning: FineTuningResult | None = None

    def select_adapted_queries(self, queries: Sequence[Query]) -> Validated[list[bool]]:
        if self.fine_tuning:
            # The source model is no fallback for an adduct that it is untrained on.
            selected = [
                query.adduct in self.learned_adducts or self.fine_tuning.is_valid_for(query) for query in queries
            ]
            cause = "adduct, instrument or energy (see --library-energy)"
        else:
            selected = [query.adduct in self.library.index.adducts for query in queries]
            cause = "adduct"
        message = f"Queries left to the source model, as the library lacks their {cause}"
        return Validated(selected, counts=Counter({message: selected.count(False)}))


class AnalogueMethod(Method):
    """Fine-tunes only if the setting `stage` asks for it, or to learn an adduct that the model is untrained on."""

    def validate_library(self, source: Predictor, library: ReferenceSet) -> Validated[ReferenceSet]:
        return validate_library(source, library)

    def fit(self, source: Predictor, library: ReferenceSet) -> AdaptedModel:
        config, library_adducts = self.config, find_library_adducts(library.references, source.defaults)
        if library_adducts and config.stage.kind == "none":
            config = dataclasses.replace(config, stage=dataclasses.replace(config.stage, kind="finetune"))
        result = None if config.stage.kind == "none" else fine_tune_on_library(source, library, config, self.seed)
        if not (result or config.analogue_weight or config.settings.steps):
            return dataclasses.replace(AdaptedModel.from_source(source, config), library=library)
        model = AnalogueAdaptedModel(
            source=source,
            config=config,
            library=library,
            seed=self.seed,
            postprocessor=SpectrumPostprocessor(result.predictor if result else source, config, library),
            learned_adducts=library_adducts if result else frozenset(),
            stage_summary=result.summary if result else {},
            fine_tuning=result,
        )
        # Fine-tuned weights have been trained on the references, which therefore cannot calibrate the confidence.
        return model if result or not config.analogue_weight else _calibrate_confidence(model)


def _calibrate_confidence(model: AnalogueAdaptedModel) -> AnalogueAdaptedModel:
    """Predict references from analogues of other scaffolds, log their scores, and fit the confidence to them."""
    source, library = model.source, model.library
    held_out = library.validation or select_scored_references(
        select_primary_references(library.references), source.model
    )
    held_out = sample_spectra(
        [each for each in held_out if each.adduct not in source.defaults.untrained_adducts], MAX_HELD_OUT_SPECTRA
    )
    exclusion = "none" if library.validation else "scaffold"
    queries = [reference.as_query() for reference in held_out]
    all_supports = retrieve_supports(model.config, library.index, queries, model.seed, exclusion=exclusion)
    frozen = list(model.postprocessor.predictor.predict_peaks(queries, across_hosts=False))
    results = model.postprocessor.rescore_results(queries, all_supports, map(QueryResult, frozen))
    keys, frozen_scores, adapted_scores, features = [], [], [], []
    for reference, peaks, result in zip(held_out, frozen, results, strict=True):
        if result.expected_cosine is not None:
            result = result._replace(peaks=source.model.select_main_peaks(result.peaks))
            keys.append(reference.molecule.connectivity_key)
            frozen_scores.append(score_prediction(source.model.select_main_peaks(peaks), reference))
            adapted_scores.append(score_prediction(result.peaks, reference))
            features.append(compute_library_features(source, reference, result))
    if len(set(keys)) < MIN_HELD_OUT_MOLECULES:
        return model
    summary = log_held_out_scores(source.context.reporter, np.array(frozen_scores), np.array(adapted_scores))
    _, molecule_indices = np.unique(keys, return_inverse=True)
    correction = fit_confidence_correction(np.array(features), np.array(adapted_scores)[:, 0], molecule_indices)
    return dataclasses.replace(model, stage_summary=summary, confidence_correction=correction)
