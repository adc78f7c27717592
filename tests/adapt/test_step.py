import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.flatten_util import ravel_pytree

import sparc_jax as sparc
from sparc_jax.adapt import guards
from sparc_jax.adapt.trees import restore_randomly
from sparc_jax.backbones.iceberg.scorer import compute_scorer_capacity
from sparc_jax.data.binning import compute_binned_target
from sparc_jax.runtime import sharding
from tests.support import build_dense_bins

KEY = jax.random.key(0)


@pytest.fixture(scope="module")
def adapter_and_episodes(lab, small):
    validation = sparc.read(lab / "library.mgf").records[:4]
    options = {"validation": validation, "set": {"k": 10, "stage": "none", "learning_rate": 1e-3}}
    return sparc.episodes(lab / "queries.mgf", library=lab / "library.mgf", model=small, **options)


def with_settings(adapter, **changes):
    typed = {
        name: np.float32(value) if isinstance(value, float) and name != "energy_jitter" else value
        for name, value in changes.items()
    }
    return adapter.replace(settings=adapter.settings.replace(**typed))


def with_pack_size(adapter, record_count):
    capacity = compute_scorer_capacity(adapter.backbone.architecture, record_count)
    return adapter.replace(backbone=adapter.backbone.replace(capacity=capacity))


@jax.jit
def scan(adapter, state, episodes):
    return jax.lax.scan(adapter.step, state, episodes)


def flatten(tree):
    return np.asarray(ravel_pytree(tree)[0])


def test_scan_equals_a_python_loop(adapter_and_episodes):
    adapter, episodes = adapter_and_episodes
    _, scanned = scan(adapter, adapter.init(KEY), episodes)
    state = adapter.init(KEY)
    for index in range(len(episodes.query)):
        state, info = adapter.step(state, sharding.index_tree(episodes, index))
        chex.assert_trees_all_close(info, sharding.index_tree(scanned, index), atol=1e-5, rtol=1e-4)


def test_padding_and_the_shape_of_packs_change_nothing_beyond_rounding(adapter_and_episodes):
    adapter, episodes = adapter_and_episodes
    _, expected = scan(adapter, adapter.init(KEY), episodes)
    wider = [(0, 0), (0, 5)]
    padded = episodes._replace(
        supports=np.pad(episodes.supports, wider, constant_values=-1), similarity=np.pad(episodes.similarity, wider)
    )
    repacked = with_pack_size(adapter, 3)
    chex.assert_trees_all_close(scan(repacked, adapter.init(KEY), padded)[1], expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    "changes",
    [{"entropy_margin": -1.0}, {"learning_rate": np.nan}, {"support_weight": np.inf}, {"support_weight": 1e38}],
)
def test_a_rejected_or_non_finite_trial_changes_only_the_key(adapter_and_episodes, changes):
    adapter, episodes = adapter_and_episodes
    state, _ = adapter.step(adapter.init(KEY), sharding.index_tree(episodes, 0))
    after, info = with_settings(adapter, **changes).step(state, sharding.index_tree(episodes, 1))
    assert not info.trials.verdict.accepted
    chex.assert_trees_all_equal(after[:3], state[:3])
    assert after.key != state.key
    assert np.isfinite(info.prediction.bins).all()


def test_two_percent_of_entries_are_restored():
    source = sparc.load_model().scorer.params
    restored, restored_count = restore_randomly(jax.tree.map(lambda leaf: leaf + 1, source), source, 0.02, KEY)
    assert np.mean(flatten(restored) == flatten(source)) == pytest.approx(0.02, abs=0.001)
    assert restored_count == np.sum(flatten(restored) == flatten(source))


def test_the_teacher_averages_the_student_before_restoration(adapter_and_episodes):
    adapter, episodes = adapter_and_episodes
    unrestored, restored_state = (
        with_settings(adapter, restore_probability=p).step(adapter.init(KEY), sharding.index_tree(episodes, 0))[0]
        for p in (0.0, 1.0)
    )
    chex.assert_trees_all_equal((restored_state.student, restored_state.teacher), (adapter.source, unrestored.teacher))
    assert np.abs(flatten(unrestored.student) - flatten(adapter.source)).max() == pytest.approx(1e-3, rel=0.01)
    np.testing.assert_allclose(
        flatten(unrestored.teacher), 0.99 * flatten(adapter.source) + 0.01 * flatten(unrestored.student), atol=3e-7
    )


def test_the_step_traces_once_for_each_capacity(adapter_and_episodes):
    adapter, episodes = adapter_and_episodes
    chex.clear_trace_counter()
    traced = jax.jit(chex.assert_max_traces(lambda *arguments: sparc.Adapter.step(*arguments), n=2))
    for packed in (adapter, with_pack_size(adapter, 3)) * 2:
        for index, rate in enumerate((1e-4, 1e-3, 1e-2)):
            traced.trace(
                with_settings(packed, learning_rate=rate),
                adapter.init(KEY),
                sharding.index_tree(episodes, index),
            )
    with pytest.raises(AssertionError, match="traced > 2"):
        traced.trace(
            with_pack_size(adapter, 4),
            adapter.init(KEY),
            sharding.index_tree(episodes, 0),
        )


def test_the_entropy_guard_rejects_an_update_that_flattens_the_spectrum(adapter_and_episodes):
    adapter, episodes = adapter_and_episodes
    sharp = dict(adapter.source, logit=jax.tree.map(lambda leaf: leaf * 10, adapter.source["logit"]))
    sharp["logit"]["bias"] -= 30
    flattened = dict(sharp, logit=jax.tree.map(jnp.zeros_like, sharp["logit"]))
    state = adapter.init(KEY)._replace(teacher=sharp, student=flattened)
    after, info = with_settings(adapter, ema_decay=0.0).step(state, sharding.index_tree(episodes, 0))
    assert info.trials.verdict.after - info.trials.verdict.before > 0.1
    chex.assert_trees_all_equal(after[:3], state[:3])


def test_the_validation_guard_keeps_descent_and_rejects_ascent(adapter_and_episodes):
    adapter, episodes = adapter_and_episodes
    guarded = with_settings(
        adapter, guard=guards.validation, support_loss=sparc.losses.cosine_distance, query_loss=None
    )
    episode = sparc.Episode(episodes.query[0], adapter.validation, jnp.zeros(4))
    infos = [with_settings(guarded, learning_rate=rate).step(adapter.init(KEY), episode)[1] for rate in (0.02, -0.02)]
    assert [bool(info.trials.verdict.accepted[0]) for info in infos] == [True, False]


def test_tent_moves_only_the_norms_and_lowers_entropy(adapter_and_episodes):
    adapter, episodes = adapter_and_episodes
    tent = dataclasses.replace(
        adapter.settings,
        query_loss=sparc.losses.own_entropy,
        norms_only=True,
        support_weight=0.0,
        restore_probability=0.0,
    )
    state, info = adapter.replace(settings=tent).step(adapter.init(KEY), sharding.index_tree(episodes, 0))
    moved = jax.tree.leaves_with_path(jax.tree.map(lambda a, b: bool((a != b).any()), state.student, adapter.source))
    assert {path[1].key for path, changed in moved if changed} == {"norm1", "norm2"}
    assert sparc.losses.entropy(info.prediction.bins) < info.trials.consistency_loss[0]


def test_the_accelerator_formulation_computes_the_same_steps(adapter_and_episodes, monkeypatch):
    adapter, episodes = adapter_and_episodes
    _, expected = scan(adapter, adapter.init(KEY), episodes)
    # 11 records take 16 of the 24 positions, and overflow the tables, so the loop runs after the first pack.
    capacity = adapter.backbone.capacity
    capacity = capacity._replace(records=24, rows=(3 * capacity.rows[0], *capacity.rows[1:]))
    shrunk = capacity.shrink_to(11, adapter.backbone.query_capacity)
    assert shrunk.records == 16
    assert (adapter.backbone.records.rows[episodes.supports[0]].sum(axis=0) > np.array(shrunk.rows)).any()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    # Tracing caches ignore the backend. Their keys include this setting, which means the same as the default here.
    with jax.default_matmul_precision("float32"):
        adapter = adapter.replace(backbone=adapter.backbone.replace(capacity=capacity))
        _, actual = scan(adapter, adapter.init(KEY), episodes)
    chex.assert_trees_all_close(actual, expected, atol=1e-5, rtol=1e-4)


def test_episodes_carry_ids_and_ground_truth_that_the_adapter_lacks(adapter_and_episodes, lab):
    adapter, episodes = adapter_and_episodes
    records = sparc.read(lab / "queries.mgf").records
    order = np.array([3, 0, 4])
    assert sharding.index_tree(episodes, order).decode_query_ids() == [records[index].id for index in order]
    for measured, record in zip(episodes.measured, records, strict=True):
        expected = build_dense_bins(*compute_binned_target(record.mz, record.intensity, record.precursor_mz))
        np.testing.assert_allclose(measured, expected, atol=1e-6)
    assert not adapter.backbone.records.target_values[episodes.query].any()
