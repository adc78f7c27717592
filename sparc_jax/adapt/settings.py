"""The step's hyperparameters, losses, guard and optimiser. The defaults are the paper's."""

from collections.abc import Callable
from typing import Any

import optax
from flax import struct

from sparc_jax.adapt import guards, losses

type Optimizer = optax.GradientTransformation | Callable[[float], optax.GradientTransformation]


def _make_static_field(default: Any) -> Any:
    return struct.field(pytree_node=False, default=default)


@struct.dataclass
class Settings:
    """The configuration of the step.

    The fields from `temperature` to `validation_ratio` are pytree leaves, so `vmap` can sweep over them. The others are
    static: changing one recompiles the step.

    Attributes:
        temperature: The temperature of the softmax that turns similarities into support weights.
        gamma: The factor in the bin weights `exp(-gamma * error)`, for the teacher's error on the supports.
        ema_decay: The decay of the teacher's exponential moving average.
        restore_probability: The probability that an entry of the student is reset to its source value in a trial.
        learning_rate: The argument of `optimizer`. It is unused if `optimizer` is a `GradientTransformation`.
        support_weight: The coefficient of the support loss.
        consistency_weight: The coefficient of the query loss.
        entropy_margin: The largest increase in entropy that `guards.entropy` accepts.
        validation_ratio: The smallest ratio of new to old validation cosine that `guards.validation` accepts.
        energy_jitter: If non-zero, the teacher's prediction is averaged over the collision energy multiplied by 1,
            `1 - energy_jitter` and `1 + energy_jitter`.
        steps: The number of trial updates for each query.
        episodic: Whether the step returns its input state, so that queries are adapted to independently.
        norms_only: Whether only the weights of normalisation layers are updated.
        predictor: The weights that predict the query: "student" or "teacher".
        optimizer: An Optax transformation, or a function from the learning rate to one, such as `optax.sgd`.
            None selects `Backbone.adam`.
        support_loss: The loss between the student's and the measured spectrum of a support.
        query_loss: The unsupervised loss on the query. None omits it, and the teacher's forward passes with it.
        guard: The function that accepts or rejects a trial.
    """

    temperature: float = 0.1
    gamma: float = 10.0
    ema_decay: float = 0.99
    restore_probability: float = 0.02
    learning_rate: float = 1e-4
    support_weight: float = 1.0
    consistency_weight: float = 1.0
    entropy_margin: float = 0.1
    validation_ratio: float = 0.99
    energy_jitter: float = _make_static_field(0.0)
    steps: int = _make_static_field(1)
    episodic: bool = _make_static_field(False)
    norms_only: bool = _make_static_field(False)
    predictor: str = _make_static_field("student")
    optimizer: Optimizer | None = _make_static_field(None)
    support_loss: losses.SupportLoss = _make_static_field(losses.squared_error)
    query_loss: losses.QueryLoss | None = _make_static_field(losses.consistency)
    guard: guards.Guard = _make_static_field(guards.entropy)
