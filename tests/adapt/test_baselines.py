"""The TENT and CoTTA presets against the same algorithms in NumPy, with float64 finite-difference gradients."""

import jax
import numpy as np

import sparc_jax as sparc
from sparc_jax.methods.config import build_method_config

RNG = np.random.default_rng(0)
FEATURES, ENERGIES = RNG.normal(size=(4, 3)), RNG.uniform(0.5, 2, 4)
SOURCE = np.concatenate([RNG.normal(size=15), RNG.uniform(0.5, 1.5, 5)])  # a 3 x 5 kernel, then a norm's scale
IS_NORM = np.arange(20) >= 15
LEARNING_RATE, KEY = 0.05, jax.random.key(0)


def predict(weights, query, energy_scale=1.0):
    logits = FEATURES[query] @ weights[:15].reshape(3, 5) * ENERGIES[query] * energy_scale
    return 1 / (1 + np.exp(-logits * weights[15:]))


def compute_gradient(loss_fn, weights, *arguments):
    offsets = 1e-6 * np.eye(len(weights))
    return np.array([loss_fn(weights + h, *arguments) - loss_fn(weights - h, *arguments) for h in offsets]) / 2e-6


class Adam:
    def __init__(self):
        self.first_moment, self.second_moment, self.step_count = 0, 0, 0

    def compute_update(self, gradient):
        self.step_count += 1
        self.first_moment = 0.9 * self.first_moment + 0.1 * gradient
        self.second_moment = 0.999 * self.second_moment + 0.001 * gradient**2
        denominator = np.sqrt(self.second_moment / (1 - 0.999**self.step_count)) + 1e-8
        return -LEARNING_RATE * self.first_moment / (1 - 0.9**self.step_count) / denominator


def run_preset(name, **changes):
    """Return the final student and teacher as vectors, and the steps' `Info`."""
    settings = build_method_config(name, {"learning_rate": LEARNING_RATE, **changes}, "iceberg").settings
    backbone = sparc.PlainBackbone(
        lambda params, x: jax.nn.sigmoid(x[0] @ params["kernel"] * x[1] * params["norm"]),
        (np.float32(FEATURES), np.float32(ENERGIES)),
        np.zeros((4, 5), np.float32),
        scale_energy=lambda x, factor: (x[0], x[1] * factor),
    )
    params = {"kernel": np.float32(SOURCE[:15].reshape(3, 5)), "norm": np.float32(SOURCE[15:])}
    adapter = sparc.Adapter.create(backbone, params, settings)
    episodes = sparc.Episode(np.arange(4), np.full((4, 1), -1), np.zeros((4, 1), np.float32))
    state, info = jax.lax.scan(adapter.step, adapter.init(KEY), episodes)
    return *(np.append(tree["kernel"], tree["norm"]) for tree in state[:2]), info


def test_tent_minimises_the_entropy_with_the_norms_weights():
    def entropy_loss(weights, query):
        probabilities = predict(weights, query) / predict(weights, query).sum()
        return -probabilities @ np.log(probabilities) / np.log(5)

    student, adam, losses, spectra = SOURCE, Adam(), [], []
    for query in range(4):
        losses.append(entropy_loss(student, query))
        student = student + adam.compute_update(IS_NORM * compute_gradient(entropy_loss, student, query))
        spectra.append(predict(student, query))

    actual_student, _, info = run_preset("tent")
    np.testing.assert_allclose(actual_student, student, atol=1e-5)
    np.testing.assert_allclose(info.trials.consistency_loss[:, 0], losses, rtol=1e-5)
    np.testing.assert_allclose(info.prediction.bins, spectra, atol=1e-5)


def test_cotta_distils_the_augmented_teacher_restores_and_predicts_with_the_teacher():
    def consistency_loss(weights, query, target):
        return np.mean((predict(weights, query) - target) ** 2)

    student, teacher, adam, key, losses, spectra, restored_counts = SOURCE, SOURCE, Adam(), KEY, [], [], []
    for query in range(4):
        target = np.mean([predict(teacher, query, scale) for scale in (0.75, 1, 1.25)], axis=0)
        losses.append(consistency_loss(student, query, target))
        student = student + adam.compute_update(compute_gradient(consistency_loss, student, query, target))
        teacher = 0.99 * teacher + 0.01 * student
        key, restore_key = jax.random.split(key)
        is_restored = np.asarray(jax.random.bernoulli(restore_key, 0.25, (20,)))
        student = np.where(is_restored, SOURCE, student)
        restored_counts.append(is_restored.sum())
        spectra.append(predict(teacher, query))

    actual_student, actual_teacher, info = run_preset("cotta", restore_probability=0.25)
    np.testing.assert_allclose(actual_student, student, atol=1e-4)
    np.testing.assert_allclose(actual_teacher, teacher, atol=1e-5)
    np.testing.assert_allclose(info.trials.consistency_loss[:, 0], losses, rtol=1e-3)
    np.testing.assert_allclose(info.prediction.bins, spectra, atol=1e-5)
    assert info.trials.restored_count[:, 0].tolist() == restored_counts
