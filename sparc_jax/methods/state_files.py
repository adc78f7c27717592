"""Saving and loading an adaptation `State`."""

from pathlib import Path

import jax
import numpy as np

from sparc_jax.adapt.state import State
from sparc_jax.runtime import sharding
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.files import PathLike
from sparc_jax.runtime.storage import load_arrays, save_leaves


def save_state(directory: PathLike, state: State) -> None:
    """Write `state` atomically to the new directory `directory`, as an Orbax checkpoint.

    The key may be typed or raw, and the state may have leading lane axes.
    """
    if Path(directory).exists():
        raise SparcError(f"Cannot save the state: {directory} already exists.")
    save_leaves(Path(directory), sharding.fetch_to_host(_convert_key_to_raw(state)))


def load_state(directory: PathLike, template: State) -> State:
    """Load a state that `save_state` wrote.

    Args:
        directory: The directory that was given to `save_state`.
        template: A state with the same structure and shapes, such as `adapter.init(jax.random.key(0))`.
            The loaded key is typed if its key is.

    Raises:
        SparcError: If the directory is unreadable, or its arrays do not match `template`.
    """
    arrays = load_arrays(Path(directory))
    leaves, structure = jax.tree.flatten(_convert_key_to_raw(template))
    expected_shapes = {str(index): np.shape(leaf) for index, leaf in enumerate(leaves) if np.size(leaf)}
    if {name: np.shape(array) for name, array in arrays.items()} != expected_shapes:
        raise SparcError(f"The arrays in {directory} do not match template; its model, optimiser or lanes differ.")
    state = jax.tree.unflatten(structure, [arrays.get(str(index), leaf) for index, leaf in enumerate(leaves)])
    if sharding.is_typed_key(template.key):
        state = state._replace(key=jax.random.wrap_key_data(state.key, impl=jax.random.key_impl(template.key)))
    return jax.device_put(state)


def _convert_key_to_raw(state: State) -> State:
    return state._replace(key=jax.random.key_data(state.key)) if sharding.is_typed_key(state.key) else state
