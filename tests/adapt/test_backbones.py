"""The step on backbones that are not Iceberg."""

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.flatten_util import ravel_pytree

import sparc_jax as sparc
from sparc_jax.adapt import guards, losses, packs
from sparc_jax.adapt.flat import FlatLayout
from sparc_jax.adapt.state import encode_query_ids
from sparc_jax.adapt.step import try_update
from sparc_jax.methods.first_stage import flatten_stream
from sparc_jax.methods.resume import run_resumable_stream
from sparc_jax.methods.stream import Stream, initialize_states, run_stream
from sparc_jax.runtime import sharding

RNG = np.random.default_rng(0)
INPUTS = RNG.normal(size=(6, 3)).astype(np.float32)
MEASURED = RNG.uniform(size=(6, 7)).astype(np.float32) * (np.arange(6) < 5)[:, None]
PARAMS = {"kernel": RNG.normal(size=(3, 7)).astype(np.float32), "LayerNorm_0": np.ones(7, np.float32)}
EPISODE = sparc.Episode(np.int32(5), np.array([2, 0, 3, -1]), np.array([0.9, 0.8, 0.6, 0], np.float32))
KEY = jax.random.key(0)


def forward(params, inputs):
    return jax.nn.sigmoid(inputs @ params["kernel"] * params["LayerNorm_0"])


BACKBONE = sparc.PlainBackbone(forward, INPUTS, MEASURED)


def create_adapter(**settings):
    return sparc.Adapter.create(BACKBONE, PARAMS, sparc.Settings(restore_probability=0, **settings))


@pytest.mark.parametrize("settings", [{"optimizer": optax.sgd(0.5)}, {"optimizer": optax.sgd, "learning_rate": 0.5}])
def test_a_step_of_sgd_follows_the_gradient_of_the_papers_objective(settings):
    adapter, supports = create_adapter(guard=guards.none, **settings), EPISODE.supports[:3]
    teacher = jax.tree.map(lambda leaf: 0.5 * leaf, PARAMS)
    state, _ = adapter.step(adapter.init(KEY)._replace(teacher=teacher), EPISODE)

    def loss_fn(params):
        a = jax.nn.softmax(EPISODE.similarity[:3] / 0.1)
        c = jnp.exp(-10 * jnp.mean((forward(teacher, INPUTS[supports]) - MEASURED[supports]) ** 2, axis=0))
        support = a @ jnp.mean((forward(params, INPUTS[supports]) - MEASURED[supports]) ** 2, axis=1)
        return support + jnp.mean(c * (forward(params, INPUTS[5]) - forward(teacher, INPUTS[5])) ** 2)

    expected = jax.tree.map(lambda weight, gradient: weight - 0.5 * gradient, PARAMS, jax.grad(loss_fn)(PARAMS))
    chex.assert_trees_all_close(state.student, expected, atol=1e-6)


@pytest.mark.parametrize("settings", [{}, {"energy_jitter": 0.2}, {"query_loss": None}])
@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_the_entropy_guard_starts_from_the_teachers_plain_prediction(settings, backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    adapter = create_adapter(**settings).replace(backbone=BACKBONE.replace(scale_energy=jnp.multiply))
    teacher = jax.tree.map(lambda leaf: 2 * leaf, PARAMS)
    state = adapter.init(KEY)._replace(teacher=teacher)
    _, trial = jax.jit(lambda state: try_update(adapter, state, EPISODE))(state)  # traced anew for each backend
    np.testing.assert_allclose(trial.verdict.before, losses.entropy(forward(teacher, INPUTS[5])), atol=1e-6)


def test_weights_as_one_vector_learn_what_their_tree_does():
    episodes = sharding.stack_trees([sharding.stack_trees([EPISODE] * 3)])
    tree = Stream(PARAMS, sparc.Settings(learning_rate=0.1, restore_probability=0.2), episodes, lambda _: BACKBONE)
    tree_student, vector_student = (
        sharding.index_tree(
            sharding.fetch_to_host(next(run_stream(stream, initialize_states(stream, [0]))).states.student), 0
        )
        for stream in (tree, flatten_stream(tree))
    )
    chex.assert_trees_all_close(FlatLayout.from_params(PARAMS).unravel(vector_student), tree_student, atol=1e-6)
    assert np.abs(tree_student["kernel"] - PARAMS["kernel"]).max() > 0.1


def test_weight_decay_does_not_move_what_must_not_adapt():
    adapter = create_adapter(optimizer=optax.adamw(0.01, weight_decay=0.5), norms_only=True)
    state, _ = adapter.step(adapter.init(KEY), EPISODE)
    np.testing.assert_array_equal(state.student["kernel"], PARAMS["kernel"])
    assert (state.student["LayerNorm_0"] != 1).all()


def test_a_loss_that_divides_by_the_measurement_survives_padding_and_the_query():
    adapter = create_adapter(support_loss=lambda student, measured: -student @ measured / jnp.linalg.norm(measured))
    assert adapter.step(adapter.init(KEY), EPISODE)[1].trials.verdict.accepted


def test_entropy_runs_from_zero_to_one_at_any_length():
    assert [losses.entropy(jnp.ones(7)), losses.entropy(jnp.eye(7)[0])] == pytest.approx([1, 0], abs=1e-6)


@pytest.mark.parametrize(
    "packing",
    [
        packs.PackingSpec(2),
        packs.PackingSpec(3, np.arange(1, 7)[:, None], (6,)),
        packs.PackingSpec(6),
        packs.PackingSpec(8, np.arange(1, 7)[:, None], (6,)),
    ],
)
@pytest.mark.parametrize("backend", ["cpu", "gpu"])
def test_a_total_over_packs_has_the_value_and_gradient_of_the_plain_one(packing, backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    ids = jnp.array([4, 0, -1, 2, 0, 3])

    def compute_term(position, predicted, measured):
        return position * losses.mixed_distance(predicted, measured), predicted

    def predict(params, pack_ids):
        return forward(params, jnp.asarray(INPUTS)[pack_ids])

    def sum_over_packs(compute_term, params, ids):
        return packs.sum_term_over_packs(compute_term, params, ids, predict, jnp.asarray(MEASURED).__getitem__, packing)

    def compute_value_and_gradient(total):
        def doubled_loss(params):
            loss, spectrum = total(compute_term, params, ids)
            return 2 * loss, spectrum

        return jax.jit(jax.value_and_grad(doubled_loss, has_aux=True))(PARAMS)

    chex.assert_trees_all_close(
        compute_value_and_gradient(sum_over_packs), compute_value_and_gradient(BACKBONE.total), atol=1e-5
    )


def test_a_stream_runs_any_backbone_and_optimiser():
    def load(indices):
        return sparc.PlainBackbone(forward, INPUTS[indices], MEASURED[indices])

    adapter = create_adapter(optimizer=optax.adagrad(0.1))
    stream = Stream(PARAMS, adapter.settings, sharding.stack_trees([sharding.stack_trees([EPISODE])]), load)
    (outcome,) = run_resumable_stream(stream, initialize_states(stream, [0]), None)
    _, info = adapter.step(adapter.init(KEY), EPISODE)
    np.testing.assert_allclose(outcome.compact[0, 0], info.prediction.bins, atol=1e-6)


def test_a_record_that_fits_no_pack_makes_the_sum_nan():
    packing = packs.PackingSpec(2, np.array([[1], [9]]), (4,))
    totals = [
        packs.sum_over_packs(lambda ids, _: jnp.sum(ids >= 0, dtype=float), jnp.array(ids), packing)
        for ids in ([0, -1], [0, 1])
    ]
    np.testing.assert_array_equal(totals, [1, np.nan])


def test_the_validation_guard_needs_validation_records():
    adapter = create_adapter(guard=guards.validation)
    with pytest.raises(sparc.SparcError, match="need validation records"):
        adapter.step(adapter.init(KEY), EPISODE)
    adapter = sparc.Adapter.create(BACKBONE, PARAMS, adapter.settings, validation=[1, 4, 2])
    predicted, measured = np.asarray(forward(PARAMS, INPUTS))[[1, 4, 2]], MEASURED[[1, 4, 2]]
    cosines = (predicted * measured).sum(1) / np.linalg.norm(predicted, axis=1) / np.linalg.norm(measured, axis=1)
    assert adapter.step(adapter.init(KEY), EPISODE)[1].trials.verdict.before[0] == pytest.approx(
        cosines.mean(), rel=1e-5
    )


def test_no_guard_or_loss_reaches_the_ground_truth_of_a_query():
    def score_query(adapter, state, trial, episode):
        assert (episode.measured, episode.query_id) == (None, None)
        query_error = adapter.mean(losses.squared_error, state.student, episode.query[None])
        support_error = adapter.mean(losses.squared_error, state.student, episode.supports)
        return sparc.Verdict(jnp.array(True), query_error, support_error)

    adapter = create_adapter(guard=score_query)
    episode = EPISODE._replace(measured=np.ones(7, np.float32), query_id=encode_query_ids(["query"])[0])
    verdict = adapter.step(adapter.init(KEY), episode)[1].trials.verdict
    assert np.isnan(verdict.before)
    assert verdict.after[0] == pytest.approx(np.mean((forward(PARAMS, INPUTS) - MEASURED)[EPISODE.supports[:3]] ** 2))


@pytest.mark.parametrize(("entropy_margin", "query", "accepted"), [(1.0, 5, True), (-1.0, 5, False), (1.0, -1, False)])
def test_a_trial_reports_its_restored_count_and_the_drift_after_the_verdict(entropy_margin, query, accepted):
    adapter = sparc.Adapter.create(
        BACKBONE, PARAMS, sparc.Settings(restore_probability=0.5, entropy_margin=entropy_margin)
    )
    state = adapter.init(KEY)._replace(student=jax.tree.map(lambda leaf: leaf + 1, PARAMS))
    state, info = adapter.step(state, EPISODE._replace(query=np.int32(query)))
    difference = ravel_pytree(state.student)[0] - ravel_pytree(PARAMS)[0]
    assert info.trials.verdict.accepted == accepted
    assert info.trials.drift == pytest.approx(np.linalg.norm(difference), rel=1e-6)
    assert 0 < info.trials.restored_count < difference.size
    assert np.sum(difference == 0) == accepted * info.trials.restored_count


@pytest.mark.parametrize(
    ("episode", "student", "message"),
    [
        (sharding.stack_trees([EPISODE] * 2), PARAMS, "takes one episode"),
        (EPISODE._replace(similarity=np.ones(1, np.float32)), PARAMS, "takes one episode"),
        (EPISODE._replace(supports=np.ones(4, np.float32)), PARAMS, "must be integers"),
        (EPISODE, PARAMS | {"LayerNorm_0": np.ones(1, np.float32)}, "must match adapter.source"),
    ],
    ids=["stacked episodes", "similarity shape", "float indices", "student shape"],
)
def test_the_step_rejects_inputs_of_the_wrong_shape(episode, student, message):
    adapter = create_adapter()
    with pytest.raises(AssertionError, match=message):
        adapter.step(adapter.init(KEY)._replace(student=student), episode)
