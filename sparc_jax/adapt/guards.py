"""Guards accept a trial update or roll it back. A guard has no access to the query's measured spectrum."""

from collections.abc import Callable
from typing import Any, Protocol

import jax.numpy as jnp
from jaxtyping import Array

from sparc_jax.adapt import losses
from sparc_jax.adapt.backbone import BackboneOutput, Spectrum
from sparc_jax.adapt.state import Episode, State, Verdict
from sparc_jax.runtime.arrays import Params


class GuardContext(Protocol):
    """The members of `Adapter` that a guard may use."""

    @property
    def settings(self) -> Any:
        """The step's `Settings`."""

    def predict(self, params: Params, record: Array) -> BackboneOutput:
        """Predict one record with the weights `params`."""

    def mean(self, measure: losses.Measure, params: Params, ids: Array) -> Array:
        """Return the mean of `measure(predicted, measured)` over the records `ids`."""

    def validation_cosine(self, params: Params) -> Array:
        """Return the mean cosine similarity on the validation records."""


Guard = Callable[[GuardContext, State, State, Episode], Verdict]  # (adapter, previous state, trial state, episode)


def entropy(adapter: GuardContext, state: State, trial: State, episode: Episode) -> Verdict:
    """Reject the trial if the teacher's entropy on the query rose by more than `settings.entropy_margin`."""
    return compare_entropies(adapter, adapter.predict(state.teacher, episode.query).bins, trial, episode)


def compare_entropies(adapter: GuardContext, teacher_spectrum: Spectrum, trial: State, episode: Episode) -> Verdict:
    """Apply the `entropy` guard, given the teacher's prediction of the query before the trial."""
    before, after = map(losses.entropy, (teacher_spectrum, adapter.predict(trial.teacher, episode.query).bins))
    return Verdict(after - before <= adapter.settings.entropy_margin, before, after)


def validation(adapter: GuardContext, state: State, trial: State, episode: Episode) -> Verdict:
    """Accept the trial if the student keeps at least `settings.validation_ratio` of its mean validation cosine.

    Raises:
        SparcError: If the adapter has no validation records.
    """
    before, after = (adapter.validation_cosine(s.student) for s in (state, trial))
    return Verdict(after >= adapter.settings.validation_ratio * before, before, after)


def none(adapter: GuardContext, state: State, trial: State, episode: Episode) -> Verdict:
    """Accept every trial. The step still rejects a trial that contains a NaN or an infinity."""
    return Verdict(jnp.array(True), jnp.array(jnp.nan), jnp.array(jnp.nan))
