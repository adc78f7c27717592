import dataclasses

import chex
import jax
import numpy as np
import pytest

from sparc_jax.adapt import Settings, losses
from sparc_jax.runtime import programs, sharding
from sparc_jax.runtime.cache import Cache

MESH = sharding.create_lane_mesh(local=True, max_devices=1)


@pytest.fixture
def run_program(tmp_path, monkeypatch):
    """Calls a function of the package as a new process would. Returns its result, and the programs in the cache."""

    def run_program(function=losses.squared_error, size=3, shared=None):
        monkeypatch.setattr(programs, "_loaded_programs", {})
        shared = np.arange(size, dtype=np.float32) if shared is None else shared
        arguments = (
            sharding.put_on_mesh(shared, MESH),
            sharding.put_on_mesh(np.ones((1, size), np.float32), MESH, sharding.LANES),
        )
        result = programs.shard_lanes_cached(function, MESH, Cache(tmp_path), arguments, 0)(*arguments)
        return result, len(list(tmp_path.glob("programs/*/*")))

    return run_program


def test_a_cached_program_is_not_traced_again_and_a_damaged_one_is(run_program, tmp_path, monkeypatch):
    expected = np.float32([2 / 3]), 1
    chex.assert_trees_all_close(run_program(), expected)
    next(tmp_path.glob("programs/*/*")).write_bytes(b"damaged")
    chex.assert_trees_all_close(run_program(), expected)
    monkeypatch.setattr(jax.export, "export", None)
    chex.assert_trees_all_close(run_program(), expected)


def test_other_shapes_settings_of_jax_versions_or_code_get_another_program(run_program, monkeypatch):
    counts = [run_program()[1], run_program(size=4)[1], run_program(losses.cosine_distance)[1]]
    with jax.default_matmul_precision("tensorfloat32"):
        counts.append(run_program()[1])
    monkeypatch.setattr("sparc_jax.runtime.cache.get_build_id", lambda: "other versions")
    counts.append(run_program()[1])
    monkeypatch.setattr(programs, "compute_source_digest", lambda: "edited")
    counts.append(run_program()[1])  # this process still runs the code from before the edit
    monkeypatch.setattr(programs, "SOURCE_DIGEST", "edited")
    monkeypatch.setattr("sparc_jax.runtime.cache.get_build_id", lambda: "edited")
    assert [*counts, run_program()[1]] == [1, 2, 3, 4, 5, 5, 6]


def test_static_settings_are_part_of_the_key_and_user_functions_are_not_cached(run_program):
    def compute_key(**changes):
        structure = jax.tree.structure(dataclasses.replace(Settings(), **changes))
        return programs._compute_program_key(losses.squared_error, MESH, structure, [])

    def custom_loss(student, measured):
        return student.sum()

    assert len({None, compute_key(), compute_key(steps=2), compute_key(support_loss=losses.mixed_distance)}) == 4
    assert (compute_key(support_loss=custom_loss), run_program(custom_loss)[1]) == (None, 0)
    custom_loss.__module__, custom_loss.__qualname__ = (
        losses.__name__,
        "squared_error",
    )  # as functools.wraps would have it
    assert compute_key(support_loss=custom_loss) is None
