"""The SPARC step (Zhong et al., arXiv:2609.35649), as a pure function of an adapter, a state and an episode."""

from collections.abc import Sequence

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import struct
from jaxtyping import Array, Int, PRNGKeyArray

from sparc_jax.adapt import guards, losses, trees
from sparc_jax.adapt.backbone import Backbone, BackboneOutput, Spectrum
from sparc_jax.adapt.losses import Measure, Scalar
from sparc_jax.adapt.settings import Settings
from sparc_jax.adapt.state import Episode, Info, State, Trial, Verdict
from sparc_jax.runtime.accelerator import is_accelerator_backend
from sparc_jax.runtime.arrays import Params, next_power_of_two
from sparc_jax.runtime.errors import SparcError


@struct.dataclass
class Adapter:
    """The step's read-only inputs. Pass an adapter to `jit` as an argument: a closure embeds its arrays as constants.

    Attributes:
        backbone: The network, with the queries, references and validation records that episodes index.
        source: The weights before adaptation, toward which the student is restored.
        settings: The hyperparameters, losses, guard and optimiser.
        validation: The indices of the validation records; -1 is padding.

    Example:
        >>> from sparc_jax import PlainBackbone
        >>> measured = jnp.array([[1.0, 0.0], [0.0, 0.0]])  # a reference and a query
        >>> backbone = PlainBackbone(lambda params, x: jax.nn.sigmoid(params * x), jnp.ones((2, 2)), measured)
        >>> adapter = Adapter.create(backbone, jnp.zeros(2), Settings(learning_rate=1.0, restore_probability=0.0))
        >>> episode = Episode(query=jnp.array(1), supports=jnp.array([0]), similarity=jnp.array([1.0]))
        >>> state, info = adapter.step(adapter.init(jax.random.key(0)), episode)
        >>> [round(value, 2) for value in info.prediction.bins.tolist()]
        [0.73, 0.27]
    """

    backbone: Backbone
    source: Params
    settings: Settings
    validation: Int[Array, " validation"]

    @classmethod
    def create(
        cls, backbone: Backbone, source: Params, settings: Settings | None = None, validation: Sequence[int] = ()
    ) -> "Adapter":
        """Create an adapter with float32 hyperparameters. `settings` defaults to the paper's."""
        padded = np.full(next_power_of_two(len(validation)) if len(validation) else 0, -1, np.int32)
        padded[: len(validation)] = validation
        return cls(backbone, source, jax.tree.map(np.float32, settings or Settings()), jnp.asarray(padded))

    @property
    def optimizer(self) -> optax.GradientTransformation:
        """`settings.optimizer`, or else the backbone's Adam, with the learning rate applied."""
        optimizer = self.settings.optimizer or self.backbone.adam
        return optimizer(self.settings.learning_rate) if callable(optimizer) else optimizer

    def init(self, key: PRNGKeyArray) -> State:
        """Return the initial state, in which the student and the teacher equal the source."""
        return _init(self, key)

    def step(self, state: State, episode: Episode) -> tuple[State, Info]:
        """Adapt to one episode's supports, and predict its query. This composes with `jit`, `vmap` and `scan`.

        Args:
            state: From `init` or from the previous step.
            episode: One episode, without a leading axis.

        Returns:
            The next state, which is `state` if `settings.episodic`, and the prediction with the trials' diagnostics.

        Raises:
            AssertionError: If the shapes of `episode` are inconsistent, or those of `state` differ from the source's.
        """
        return _step(self, state, Episode(episode.query, episode.supports, episode.similarity))

    def predict(self, params: Params, record: Int[Array, ""], energy_scale: float = 1.0) -> BackboneOutput:
        """Predict one record with the weights `params`."""
        return self.backbone.predict(params, record, energy_scale)

    def mean(self, measure: Measure, params: Params, ids: Int[Array, " n"]) -> Array:
        """Return the unweighted mean of `measure(predicted, measured)` over the non-negative record indices `ids`.

        The result is NaN if one of the records has no measured spectrum, as is the case for a query. Score a query
        against `Episode.measured`.
        """

        def measure_or_nan(predicted: Spectrum, measured: Spectrum) -> Array:
            return jnp.where(measured.any(), measure(predicted, measured), jnp.nan)

        return _average_over_records(self.backbone, measure_or_nan, params, ids)

    def validation_cosine(self, params: Params) -> Scalar:
        """Return the mean cosine similarity on the validation records. Raises `SparcError` if there are none."""
        if not len(self.validation):
            raise SparcError(
                "The validation guard and validation_cosine need validation records, but the adapter has none; "
                "pass validation= to sparc.episodes or Adapter.create."
            )
        return 1 - _average_over_records(self.backbone, losses.cosine_distance, params, self.validation)


@jax.jit
def _init(adapter: Adapter, key: PRNGKeyArray) -> State:
    return State(adapter.source, adapter.source, adapter.optimizer.init(adapter.source), key)


@jax.jit
def _step(adapter: Adapter, state: State, episode: Episode) -> tuple[State, Info]:
    _assert_step_inputs(adapter, state, episode)
    settings = adapter.settings
    adapted, trials = jax.lax.scan(lambda state, _: try_update(adapter, state, episode), state, length=settings.steps)
    prediction = adapter.predict(getattr(adapted, settings.predictor), episode.query)
    return state if settings.episodic else adapted, Info(prediction, trials)


def _assert_step_inputs(adapter: Adapter, state: State, episode: Episode) -> None:
    message = "Adapter.step takes one episode: a scalar query, and supports and similarity of shape [k]"
    chex.assert_rank([episode.query, episode.supports, episode.similarity], [0, 1, 1], custom_message=message)
    chex.assert_equal_shape([episode.supports, episode.similarity], custom_message=message)
    chex.assert_type([episode.query, episode.supports], int, custom_message="Record indices must be integers")
    chex.assert_trees_all_equal_shapes(
        adapter.source, state.student, state.teacher, custom_message="state must match adapter.source"
    )


def try_update(adapter: Adapter, state: State, episode: Episode) -> tuple[State, Trial]:
    """Compute one trial update, and roll it back unless the guard accepts it. The key advances in both cases."""
    settings = adapter.settings
    key, restore_key = jax.random.split(state.key)

    bin_weights, teacher_spectrum = compute_teacher_targets(adapter, state.teacher, episode)
    (_, (support_loss, query_loss)), gradient = jax.value_and_grad(compute_loss, has_aux=True)(
        state.student, adapter, episode, bin_weights, teacher_spectrum
    )
    updates, opt_state = adapter.optimizer.update(_mask_frozen(adapter, gradient), state.opt_state, state.student)
    student = optax.apply_updates(state.student, _mask_frozen(adapter, updates))
    # The teacher averages the student before restoration.
    teacher = trees.interpolate_trees(state.teacher, student, 1 - settings.ema_decay)
    student, restored_count = trees.restore_randomly(student, adapter.source, settings.restore_probability, restore_key)

    trial_state = State(student, teacher, opt_state, key)
    verdict = _apply_guard(adapter, state, trial_state, episode, teacher_spectrum)
    # A non-finite student makes the teacher non-finite, so it needs no check.
    accepted = verdict.accepted & trees.is_finite((support_loss, query_loss, teacher, opt_state)) & (episode.query >= 0)
    state = State._make([*trees.select_tree(accepted, trial_state[:3], state[:3]), key])
    drift = trees.compute_distance(state.student, adapter.source)
    verdict = verdict._replace(accepted=accepted)
    return state, Trial(support_loss, query_loss, bin_weights.min(), verdict, restored_count, drift)


def compute_teacher_targets(adapter: Adapter, teacher: Params, episode: Episode) -> tuple[Spectrum, Spectrum]:
    """Return the bin weights `c` and the teacher's prediction of the query.

    `c_b = exp(-gamma * mean_i (teacher(x_i) - y_i)_b ** 2)`, with an unweighted mean over the supports `i`.
    """
    settings = adapter.settings
    if settings.query_loss is None:
        return jnp.ones(1, jnp.float32), jnp.zeros(1, jnp.float32)
    error, spectrum = _evaluate_teacher(adapter, teacher, episode)
    scales = (1 - settings.energy_jitter, 1 + settings.energy_jitter) if settings.energy_jitter else ()
    spectra = [spectrum, *(adapter.predict(teacher, episode.query, scale).bins for scale in scales)]
    return jnp.exp(-settings.gamma * error), jnp.mean(jnp.stack(spectra), axis=0)


def _evaluate_teacher(adapter: Adapter, teacher: Params, episode: Episode) -> tuple[Spectrum, Spectrum]:
    """Return the teacher's mean squared error on the supports in each bin, and its prediction of the query."""
    weight = _compute_mean_weight(episode.supports)

    def compute_term(position: Array, predicted: Spectrum, measured: Spectrum) -> tuple[Spectrum, Spectrum]:
        is_query = position == len(episode.supports)
        return jnp.where(is_query, 0, weight * (predicted - measured) ** 2), jnp.where(is_query, predicted, 0)

    # Appending the query saves an accelerator the kernel launches of one pass. On a CPU it would add a whole pack.
    if is_accelerator_backend():
        return adapter.backbone.total(compute_term, teacher, jnp.append(episode.supports, episode.query))
    error = adapter.backbone.total(lambda *arguments: compute_term(*arguments)[0], teacher, episode.supports)
    return error, adapter.predict(teacher, episode.query).bins


def compute_loss(
    student: Params, adapter: Adapter, episode: Episode, bin_weights: Spectrum, teacher_spectrum: Spectrum
) -> tuple[Scalar, tuple[Scalar, Scalar]]:
    """Return `consistency_weight * L_con + support_weight * L_sup`, and `(L_sup, L_con)` as auxiliary output.

    With the paper's losses, for the student `f`, the query `x` and the supports `(x_i, y_i)`:

        L_sup = sum_i a_i mean_b (f(x_i) - y_i)^2,  where a = softmax(similarity / temperature)
        L_con = mean_b c_b (f(x) - teacher(x))^2
    """
    settings = adapter.settings
    support_weights = jax.nn.softmax(episode.similarity / settings.temperature, where=episode.supports >= 0)
    # The query is appended to its supports, so that one forward pass serves both losses.
    ids = jnp.append(episode.supports, episode.query if settings.query_loss else -1)

    def compute_term(position: Array, predicted: Spectrum, measured: Spectrum) -> tuple[Scalar, tuple[Scalar, Scalar]]:
        is_query = position == len(episode.supports)
        # A constant replaces the query's row, which has weight 0; a loss may divide by the norm of a zero row.
        error = settings.support_loss(predicted, jnp.where(is_query, 0.5, measured))
        support_loss = support_weights.at[position].get(mode="fill", fill_value=0) * error
        query_loss = jnp.zeros_like(support_loss)
        if settings.query_loss:
            query_loss = is_query * settings.query_loss(predicted, teacher_spectrum, bin_weights)
        loss = settings.consistency_weight * query_loss + settings.support_weight * support_loss
        return loss, (support_loss, query_loss)

    return adapter.backbone.total(compute_term, student, ids)


def _average_over_records(backbone: Backbone, measure: Measure, params: Params, ids: Int[Array, " n"]) -> Array:
    """Return the mean of `measure` over the non-negative `ids`, or zero if there is none."""
    weight = _compute_mean_weight(ids)
    return backbone.total(lambda _, predicted, measured: weight * measure(predicted, measured), params, ids)


def _compute_mean_weight(ids: Int[Array, " n"]) -> Scalar:
    return 1 / jnp.maximum(jnp.sum(ids >= 0, dtype=jnp.float32), 1)


def _apply_guard(adapter: Adapter, state: State, trial: State, episode: Episode, teacher_spectrum: Spectrum) -> Verdict:
    """Call `settings.guard`. The entropy guard reuses `teacher_spectrum` if that is the teacher's plain prediction."""
    settings = adapter.settings
    if settings.guard is guards.entropy and settings.query_loss and not settings.energy_jitter:
        return guards.compare_entropies(adapter, teacher_spectrum, trial, episode)
    return settings.guard(adapter, state, trial, episode)


def _mask_frozen(adapter: Adapter, tree: Params) -> Params:
    """Zero the leaves of a gradient or an update that `settings.norms_only` freezes."""
    return trees.mask_tree(tree, adapter.backbone.norms(tree)) if adapter.settings.norms_only else tree
