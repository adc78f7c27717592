"""Chunking, checkpoints and saved states, on a backbone that compiles quickly."""

import chex
import jax
import numpy as np
import pytest

import sparc_jax as sparc
from sparc_jax.benchmark.cases import lower_stream
from sparc_jax.methods import resume, stream
from sparc_jax.runtime import sharding
from sparc_jax.runtime.checkpoints import load_part, save_part

RNG = np.random.default_rng(0)
INPUTS, MEASURED = RNG.random((23, 3), np.float32), RNG.random((23, 7), np.float32)
PARAMS = {"kernel": RNG.random((3, 7), np.float32)}
SETTINGS = sparc.Settings(learning_rate=0.1, restore_probability=0.2)
EPISODES = sparc.Episode(
    np.tile(np.arange(12, 23, dtype=np.int32), (2, 1)),
    np.int32([np.arange(44).reshape(11, 4) % 12, np.arange(44)[::-1].reshape(11, 4) % 12]),
    RNG.random((2, 11, 4), np.float32),
)


def forward(params, inputs):
    return jax.nn.sigmoid(inputs @ params["kernel"])


def load_backbone(indices):
    return sparc.PlainBackbone(forward, INPUTS[indices], MEASURED[indices])


STREAM = stream.Stream(PARAMS, SETTINGS, EPISODES, load_backbone)
ADAPTER = sparc.Adapter.create(load_backbone(slice(None)), PARAMS, SETTINGS)


def concatenate_outputs(outputs):
    return jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *outputs)


@pytest.fixture(scope="module")
def states():
    return stream.initialize_states(STREAM, [0, 1])


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_padded_chunks_give_the_states_and_outputs_of_a_plain_scan(states, backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    # Tracing caches ignore the backend, so each gets its own chunk size.
    chunks = list(stream.run_stream(STREAM, states, chunk_size=8 if backend == "cpu" else 4))
    expected_states, info = jax.vmap(lambda *lane: jax.lax.scan(ADAPTER.step, *lane))(states, EPISODES)
    actual = concatenate_outputs(chunk.outcomes for chunk in chunks)
    chex.assert_trees_all_close(tuple(actual), (info.prediction.compact, info.trials), atol=1e-5)
    chex.assert_trees_all_close(chunks[-1].states[:3], expected_states[:3], atol=1e-5)


def test_vmapped_lanes_share_one_record_table(states):
    program = lower_stream(STREAM, states, sharding.create_lane_mesh(local=True, max_devices=1)).as_text()
    assert "tensor<23x7xf32>" in program
    assert "tensor<2x23x7xf32>" not in program


def test_a_window_grows_with_the_lane_count(monkeypatch):
    monkeypatch.setattr(stream, "RECORD_CAPACITY", 20)
    one_lane = STREAM._replace(episodes=sharding.index_tree(EPISODES, np.s_[:1]))
    assert [len(list(stream.load_windows(lanes))) for lanes in (one_lane, STREAM)] == [2, 1]


def test_a_checkpoint_without_restored_count_and_drift_resumes(states, tmp_path, monkeypatch):
    monkeypatch.setattr(resume, "CHECKPOINT_INTERVAL_SECONDS", 0)
    expected = concatenate_outputs(resume.run_resumable_stream(STREAM, states, None))
    interrupted = resume.run_resumable_stream(STREAM, states, tmp_path)
    next(interrupted), next(interrupted)  # the first chunk is saved when the second is requested
    saved = load_part(tmp_path / "outcomes-0", stream.OUTPUT_TEMPLATE)
    save_part(tmp_path / "outcomes-0", jax.tree.leaves(saved)[:7])
    actual = concatenate_outputs(resume.run_resumable_stream(STREAM, states, tmp_path))
    expected.trials.restored_count[:, :8], expected.trials.drift[:, :8] = -1, np.nan
    chex.assert_trees_all_equal(actual, expected)


@pytest.mark.parametrize("create_key", [jax.random.key, jax.random.PRNGKey])
def test_a_saved_state_continues_with_the_same_steps(create_key, tmp_path):
    first, second = (sharding.index_tree(EPISODES, (0, index)) for index in (0, 1))
    state, _ = ADAPTER.step(ADAPTER.init(create_key(7)), first)
    sparc.save_state(tmp_path / "state", state)
    loaded = sparc.load_state(tmp_path / "state", ADAPTER.init(create_key(0)))
    assert loaded.key.dtype == state.key.dtype
    assert (loaded.key == state.key).all()
    chex.assert_trees_all_equal(ADAPTER.step(loaded, second)[0][:3], ADAPTER.step(state, second)[0][:3])
    with pytest.raises(sparc.SparcError, match="already exists"):
        sparc.save_state(tmp_path / "state", state)
    with pytest.raises(sparc.SparcError, match="do not match template"):
        sparc.load_state(tmp_path / "state", state._replace(opt_state=()))
