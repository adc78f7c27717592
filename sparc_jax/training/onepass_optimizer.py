"""The optimiser of the one-pass network."""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array

_EMBEDDING_RATE_FACTOR = 3  # times the learning rate; a formula's row is seldom used
_MAX_WARMUP_STEPS = 200
_ADAM_MODULES = ("ion_weights", "survival_weights", "atom", "formula")  # input and output layers
_MIN_MUON_WIDTH = 48


def build_optimizer(learning_rate: float, weight_decay: float, step_count: int) -> optax.GradientTransformation:
    """Return Muon for the hidden layers' kernels and AdamW for the rest, with linear warm-up and linear decay."""
    warmup_steps = min(step_count // 10, _MAX_WARMUP_STEPS) + 1

    def compute_rate(step: Any) -> Array:
        fraction = jnp.minimum((step + 1) / warmup_steps, (step_count - step) / max(step_count - warmup_steps, 1))
        return (learning_rate * fraction).astype(jnp.float32)

    transforms = {
        "embedding": optax.adamw(
            lambda step: _EMBEDDING_RATE_FACTOR * compute_rate(step), eps=1e-7, weight_decay=weight_decay
        ),
        "hidden": optax.contrib.muon(compute_rate, ns_steps=4, weight_decay=weight_decay, consistent_rms=0.2),
        "other": optax.adamw(compute_rate, b2=0.99, weight_decay=weight_decay),
    }
    return optax.partition(transforms, lambda params: jax.tree.map_with_path(_label_parameter, params))


def _label_parameter(path: Any, leaf: Array) -> str:
    names = jax.tree_util.keystr(path, simple=True, separator="/").split("/")
    if names[-1] in ("formulas", "losses", "lab_vectors"):
        return "embedding"
    is_hidden = names[-1] == "kernel" and min(leaf.shape) >= _MIN_MUON_WIDTH and names[-2] not in _ADAM_MODULES
    return "hidden" if is_hidden else "other"
