"""`optax.scale_by_adam` with PyTorch's treatment of unused parameters.

PyTorch skips a parameter whose gradient is None, including its moments and step count. In Iceberg this applies to the
message layer of a bond order that occurs in no molecule of the step.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax

from sparc_jax.runtime.arrays import Params

_STANDARD_ADAM = optax.scale_by_adam(eps=1e-8)


def _update_if_used(gradient: Params, state: optax.OptState) -> tuple[Params, optax.OptState]:
    is_used = jnp.array([leaf.any() for leaf in jax.tree.leaves(gradient)]).any()
    skipped = optax.tree.zeros_like(gradient), state
    return jax.tree.map(lambda new, old: jnp.where(is_used, new, old), _STANDARD_ADAM.update(gradient, state), skipped)


def _update_each_bond_order(gradient: Any, state: optax.OptState, params: Any = None) -> tuple[Any, optax.OptState]:
    return jax.vmap(_update_if_used)(gradient, state)


def _is_message_layer(params: Params) -> Params:
    return jax.tree.map_with_path(lambda path, _: "message" in jax.tree_util.keystr(path), params)


_PER_BOND_ORDER_ADAM = optax.GradientTransformation(jax.vmap(_STANDARD_ADAM.init), _update_each_bond_order)
# On one flat vector, Adam needs a few kernels in total instead of a few per leaf.
SCALE_BY_ADAM = optax.partition({True: _PER_BOND_ORDER_ADAM, False: optax.flatten(_STANDARD_ADAM)}, _is_message_layer)
