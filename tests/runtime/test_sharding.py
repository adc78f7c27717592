import pickle

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils

from sparc_jax.runtime import sharding


def test_sizes_beyond_int32_are_gathered_exactly(monkeypatch):
    monkeypatch.setattr(multihost_utils, "process_allgather", lambda array: np.asarray(jnp.stack([array, array])))
    assert [sharding._gather_sizes(size) for size in (2**31, 2**33 + 5)] == [[2**31] * 2, [2**33 + 5] * 2]


def test_objects_of_different_sizes_are_gathered_in_bounded_messages(monkeypatch):
    local_value, remote_value = list(range(20)), bytes(range(200))
    remote_data = np.frombuffer(pickle.dumps(remote_value), np.uint8)
    remote_messages = iter([np.uint32([0, len(remote_data)]), *np.resize(remote_data, (4, 64))])
    monkeypatch.setattr(sharding, "_MAX_MESSAGE_BYTES", 64)
    monkeypatch.setattr(multihost_utils, "process_allgather", lambda array: np.stack([array, next(remote_messages)]))
    assert sharding._gather_objects(local_value) == [local_value, remote_value]


def test_typed_keys_survive_a_transfer_to_the_mesh_and_back():
    keys, mesh = jax.random.split(jax.random.key(3), 2), sharding.create_lane_mesh(local=True, max_devices=1)
    assert (sharding.fetch_to_host(sharding.put_on_mesh(keys, mesh, sharding.LANES)) == keys).all()
