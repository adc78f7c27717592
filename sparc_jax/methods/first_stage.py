"""The first stage: train on the library as a whole, for as long as held-out references gain."""

import dataclasses
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from sparc_jax.adapt import Adapter, Episode, guards, losses
from sparc_jax.adapt.flat import FlatBackbone, FlatLayout
from sparc_jax.adapt.trees import interpolate_trees
from sparc_jax.data.record import NO_PEAKS
from sparc_jax.library.reference_set import ReferenceSet
from sparc_jax.library.retrieval import LibraryIndex
from sparc_jax.methods.config import MethodConfig
from sparc_jax.methods.folds import Fold, draw_batches
from sparc_jax.methods.identity import compute_fit_identity
from sparc_jax.methods.predictor import Predictor, score_prediction
from sparc_jax.methods.stream import CHUNK_SIZE, Chunk, Stream, initialize_states, run_stream
from sparc_jax.methods.streaming import build_stream
from sparc_jax.methods.supports import build_episodes, retrieve_supports
from sparc_jax.runtime import sharding
from sparc_jax.runtime.arrays import Params
from sparc_jax.runtime.cache import compute_key
from sparc_jax.runtime.reporter import Reporter
from sparc_jax.runtime.storage import load_leaves, save_leaves

_CACHE_KIND = "stages"
_compute_mean_loss = jax.jit(Adapter.mean, static_argnums=1)


class FirstStageResult(NamedTuple):
    """The fitted weights and their scores on the held-out references. It is cached as a tree of arrays.

    Attributes:
        params: The mean of the folds' weights.
        step_count: The step at which the held-out loss was lowest.
        loss_curve: The step and the held-out loss of every check.
        frozen_scores: Each held-out reference's cosine and entropy similarity under the source weights.
        adapted_scores: The same under its fold's weights.
    """

    params: Params
    step_count: np.ndarray
    loss_curve: np.ndarray
    frozen_scores: np.ndarray
    adapted_scores: np.ndarray


@dataclass(frozen=True)
class FirstStage:
    """Trains on each fold with early stopping, and averages the folds' weights.

    Attributes:
        config: The method's configuration.
        seed: The seed of batches and restoration.
        flatten_weights: Whether to train the weights as one vector, which compiles faster but uses plain Adam.
    """

    config: MethodConfig
    seed: int
    flatten_weights: bool = False

    def run(
        self, source: Predictor, library: ReferenceSet, folds: Sequence[Fold]
    ) -> tuple[FirstStageResult, dict[str, Any]]:
        """Compute the result or load it from the cache, and return it with the figures that logs and cards show."""
        if callable(self.config.retrieval):  # only running it would tell what it retrieves
            result = self._compute_result(source, folds)
        else:
            cache = source.context.cache
            key = compute_key(json.dumps(compute_fit_identity(source, self.config, self.seed, library)).encode())
            template = FirstStageResult(source.model.params, *[NO_PEAKS] * 4)
            cached = cache.load(_CACHE_KIND, key, lambda entry: load_leaves(entry, template))
            result = cached or self._compute_result(source, folds)
            if not cached:
                cache.store(_CACHE_KIND, key, lambda entry: save_leaves(entry, result))
        # Sums on a GPU are not deterministic, so hosts could otherwise disagree on whether the stage gains.
        result = sharding.run_on_first_host(lambda: result)
        summary = log_held_out_scores(
            source.context.reporter,
            result.frozen_scores,
            result.adapted_scores,
            f" (first stage: {result.step_count} steps)",
        )
        loss_curve = [[int(step), loss] for step, loss in result.loss_curve.tolist()]
        return result, {"steps": int(result.step_count), **summary, "held_out_loss": loss_curve}

    def _compute_result(self, source: Predictor, folds: Sequence[Fold]) -> FirstStageResult:
        step_count, fold_params, loss_curve = self._train_folds(source, folds)
        frozen_scores: list[tuple[float, float]] = []
        adapted_scores: list[tuple[float, float]] = []
        frozen = dataclasses.replace(source, all_peaks=False)
        for fold, params in zip(folds, fold_params, strict=True):
            for scores, predictor in (frozen_scores, frozen), (adapted_scores, frozen.with_params(params)):
                scores += map(
                    score_prediction, predictor.predict_peaks(fold.validation, across_hosts=False), fold.validation
                )
        mean_params = jax.tree.map(lambda leaf: leaf.mean(axis=0), sharding.stack_trees(fold_params))
        return FirstStageResult(mean_params, *map(np.array, (step_count, loss_curve, frozen_scores, adapted_scores)))

    def _train_folds(
        self, source: Predictor, folds: Sequence[Fold]
    ) -> tuple[int, list[Params], list[tuple[int, float]]]:
        """Return the step of the lowest held-out loss, each fold's weights at that step, and the loss curve."""
        stage = self.config.stage
        streams = [
            self._build_fold_stream(source, fold, np.random.default_rng([self.seed, fold_index]))
            for fold_index, fold in enumerate(folds)
        ]
        if self.flatten_weights:
            streams = list(map(flatten_stream, streams))
        source_params, max_steps = streams[0].source, min(stream.episodes.query.shape[1] for stream in streams)
        loss_fn = losses.cosine_distance if stage.kind == "sparc" else self.config.fine_tuning.settings.support_loss

        def compute_held_out_loss(chunks: Sequence[Chunk], fold_params: list[Params]) -> float:
            fold_losses = [
                _compute_mean_loss(chunk.adapter, loss_fn, params, chunk.adapter.validation)
                for chunk, params in zip(chunks, fold_params, strict=True)
            ]
            return float(np.average(fold_losses, weights=[len(fold.validation) for fold in folds]))

        def extract_params(chunk: Chunk) -> Params:
            state = sharding.index_tree(sharding.fetch_to_host(chunk.states), 0)
            trained = state.teacher if stage.kind == "finetune" else state.student
            return interpolate_trees(source_params, trained, stage.update_fraction)

        check_interval = self._compute_check_interval(source.model.spectra_per_pass, max_steps)
        loss_curve: list[tuple[int, float]] = []
        best_step, best_params = 0, [source_params] * len(folds)
        runs = [run_stream(stream, initialize_states(stream, [self.seed])) for stream in streams]
        with source.context.reporter.track_progress("Fitting to the library", max_steps) as advance:
            for chunks in zip(*runs, strict=False):
                step = min(chunk.end for chunk in chunks)
                advance(step - chunks[0].start)
                loss_curve = loss_curve or [(0, compute_held_out_loss(chunks, best_params))]
                if step % check_interval and step < max_steps:
                    continue
                fold_params = list(map(extract_params, chunks))
                lowest_loss = min(loss for _, loss in loss_curve)
                loss_curve.append((step, compute_held_out_loss(chunks, fold_params)))
                if loss_curve[-1][1] < lowest_loss:
                    best_step, best_params = step, fold_params
                elif step - best_step >= stage.early_stopping_steps:
                    break
        if self.flatten_weights:
            best_params = list(map(FlatLayout.from_params(source.model.params).unravel, best_params))
        return best_step, best_params, loss_curve

    def _compute_check_interval(self, spectra_per_pass: int, max_steps: int) -> int:
        if self.config.stage.kind == "sparc":
            return CHUNK_SIZE
        # With several spectra in each pass, a small library is overfitted within a few chunks.
        return 4 * CHUNK_SIZE if spectra_per_pass == 1 else CHUNK_SIZE * -(-max_steps // (8 * CHUNK_SIZE))

    def _build_fold_stream(self, source: Predictor, fold: Fold, rng: np.random.Generator) -> Stream:
        """Return a fold's episodes. Their number, and so the fragments generated, is bounded for any library."""
        config, references = self.config, fold.train
        if config.stage.kind == "sparc":
            shuffled = (references[index] for index in rng.permutation(len(references)))
            by_ion = {(reference.molecule.connectivity_key, reference.adduct): reference for reference in shuffled}
            queries = list(by_ion.values())[: config.stage.steps]
            supports = retrieve_supports(config, LibraryIndex(references), queries, self.seed, exclusion="molecule")
            episodes = build_episodes(supports, len(references), config.k)
            settings = dataclasses.replace(config.settings, steps=1, episodic=False, guard=guards.validation)
        else:
            queries, settings = [], config.fine_tuning.settings
            batches: Any = draw_batches(config, references, source.model.spectra_per_pass, rng)
            episodes = Episode(batches[:, 0], batches, np.zeros_like(batches, np.float32))  # type: ignore[arg-type]
        records, episodes = [*references, *queries], sharding.index_tree(episodes, None)
        return build_stream(source, settings, config.representation, records, episodes, fold.validation)


def log_held_out_scores(
    reporter: Reporter, frozen_scores: np.ndarray, adapted_scores: np.ndarray, remark: str = ""
) -> dict[str, Any]:
    """Log the means of `[spectra, 2]` cosines and entropy similarities, and return them for logs and cards."""
    before, after = frozen_scores.mean(axis=0), adapted_scores.mean(axis=0)
    reporter.log_warning(
        f"On {len(frozen_scores):,} held-out spectra, frozen and adapted: cosine {before[0]:.3f} and {after[0]:.3f}, "
        f"entropy similarity {before[1]:.3f} and {after[1]:.3f}{remark}."
    )
    return {"held_out": len(frozen_scores), "frozen_cosine": before[0], "adapted_cosine": after[0]}


def flatten_stream(stream: Stream) -> Stream:
    """Return the same stream with its weights as one vector."""
    layout = FlatLayout.from_params(stream.source)
    vector = np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(stream.source)])
    return stream._replace(source=vector, load=lambda indices: FlatBackbone(stream.load(indices), layout))
