"""Fine-tune a model on a library, and keep the result only if held-out references gain from it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from sparc_jax.data.instruments import get_instrument_family
from sparc_jax.data.query import Query
from sparc_jax.library.reference_set import ReferenceSet
from sparc_jax.methods.config import MethodConfig
from sparc_jax.methods.first_stage import FirstStage, FirstStageResult
from sparc_jax.methods.folds import MIN_HELD_OUT_MOLECULES, build_folds, select_primary_references
from sparc_jax.methods.predictor import Predictor
from sparc_jax.validation.coverage import Coverage, compute_coverage, find_uncovered_instruments, is_covered


@dataclass(frozen=True)
class FineTuningResult:
    """Fine-tuned weights, and the conditions that they are valid for.

    Attributes:
        predictor: The source predictor with those weights.
        summary: The stage's steps and held-out scores.
        coverage: The adducts and energies of the references.
        uncovered_instruments: The model's instruments with too few references.
    """

    predictor: Predictor
    summary: dict[str, Any]
    coverage: Coverage
    uncovered_instruments: Collection[str]

    def is_valid_for(self, query: Query) -> bool:
        """Whether the references cover the query's adduct, energy and instrument."""
        return get_instrument_family(query.instrument) not in self.uncovered_instruments and is_covered(
            query, self.coverage
        )


def fine_tune_on_library(
    source: Predictor, library: ReferenceSet, config: MethodConfig, seed: int
) -> FineTuningResult | None:
    """Fine-tune on each adduct's primary library. Without a significant held-out gain, log that and return None."""
    log_warning = source.context.reporter.log_warning
    primary = ReferenceSet(select_primary_references(library.references), library.validation)
    folds = build_folds(config, source.model, primary, seed)
    held_out_keys = [reference.molecule.connectivity_key for fold in folds for reference in fold.validation]
    if len(set(held_out_keys)) < MIN_HELD_OUT_MOLECULES:
        log_warning(
            f"Fewer than {MIN_HELD_OUT_MOLECULES} molecules are held out, too few to show a gain from fine-tuning; "
            "the source weights are kept."
        )
        return None
    settings = config.fine_tuning.settings
    treats_leaves_alike = config.stage.kind == "finetune" and not settings.optimizer and not settings.norms_only
    result, summary = FirstStage(config, seed, flatten_weights=treats_leaves_alike).run(source, primary, folds)
    if not _improves_held_out_scores(result, np.unique(held_out_keys, return_inverse=True)[1]):
        log_warning("The held-out spectra show no clear gain from fine-tuning, so the source weights are kept.")
        return None
    coverage = compute_coverage(primary.references, source.defaults)
    uncovered_instruments = find_uncovered_instruments(primary.references, source.defaults)
    return FineTuningResult(source.with_params(result.params), summary, coverage, uncovered_instruments)


def _improves_held_out_scores(result: FirstStageResult, molecule_indices: np.ndarray) -> bool:
    """Whether both scores rise, and their mean by more than its standard error over molecules."""
    gains = result.adapted_scores - result.frozen_scores
    molecule_gains = np.bincount(molecule_indices, gains.mean(axis=1)) / np.bincount(molecule_indices)
    standard_error = molecule_gains.std(ddof=1) / np.sqrt(len(molecule_gains))
    return bool(gains.mean(axis=0).min() > 0 and molecule_gains.mean() > standard_error)
