"""The loss of the one-pass network, summed over one device's part of a batch."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from sparc_jax.adapt import losses
from sparc_jax.backbones.onepass import network
from sparc_jax.backbones.onepass.architecture import Architecture
from sparc_jax.backbones.onepass.energies import mix_spectra
from sparc_jax.backbones.onepass.targets import Target, align_on_ions
from sparc_jax.runtime.arrays import Params
from sparc_jax.training.onepass_batches import BatchArrays

_ENTROPY_WEIGHT, _LIKELIHOOD_WEIGHT, _MERGED_WEIGHT = 0.25, 0.1, 0.2


class TrainingParams(NamedTuple):
    """The network's weights, and the vector of each named lab. Only the former are saved with the model."""

    network: Params
    lab_vectors: Float[Array, "labs lab_width"]


@functools.cache
def build_device_loss(architecture: Architecture, microbatch_size: int) -> Callable[[Any, Any], Any]:
    """Return one device's part of a `LossFunction`, which accumulates over `microbatch_size` molecules at a time."""

    def compute_sums(shared: tuple[TrainingParams, Array | None], arrays: BatchArrays) -> Any:
        params, key = shared

        def compute_microbatch(index: Array, microbatch: BatchArrays) -> Any:
            loss = functools.partial(_compute_loss, architecture, microbatch)
            if key is None:
                return loss(params, None)
            dropout_key = jax.random.fold_in(jax.random.fold_in(key, jax.lax.axis_index("lanes")), index)
            return jax.value_and_grad(loss, has_aux=True)(params, dropout_key)

        count = len(arrays.weights) // microbatch_size
        if count == 1:
            return compute_microbatch(jnp.int32(0), arrays)
        microbatches = jax.tree.map(lambda leaf: leaf.reshape(count, -1, *leaf.shape[1:]), arrays)
        zero_sums = jnp.float32(0), jnp.float32(0)
        return jax.lax.scan(
            lambda total, item: (optax.tree.add(total, compute_microbatch(*item)), None),
            zero_sums if key is None else (zero_sums, optax.tree.zeros_like(params)),
            (jnp.arange(count, dtype=jnp.int32), microbatches),
        )[0]

    return compute_sums


def _compute_loss(
    architecture: Architecture, arrays: BatchArrays, params: TrainingParams, dropout_key: Array | None
) -> tuple[Array, Array]:
    """Return the weighted sum of the spectra's losses, and the sum of their weights."""
    lab_vectors = jnp.pad(params.lab_vectors, ((1, 0), (0, 0)))[arrays.lab_indices]
    conditions, merged_target = jnp.asarray(arrays.conditions), jnp.asarray(arrays.merged_target)
    output = network.apply(architecture, params.network, arrays.inputs, conditions, dropout_key, lab_vectors)
    predicted = mix_spectra(arrays.mixture_weights, output.sqrt_intensities[:, :-1])  # type: ignore[arg-type]
    spectrum_losses = jax.vmap(jax.vmap(_compute_spectrum_loss))(predicted, arrays.targets)
    precursors = arrays.inputs.chemistry[:, 2]
    merged_losses = jax.vmap(_compute_merged_loss)(output.sqrt_intensities[:, -1], merged_target, precursors)
    return jnp.sum(arrays.weights * (spectrum_losses + _MERGED_WEIGHT * merged_losses[:, None])), arrays.weights.sum()


def _compute_spectrum_loss(sqrt_intensities: Float[Array, " ions"], target: Target) -> Array:
    """Return the weighted sum of the cosine distance, the entropy distance and the cross-entropy of matched peaks."""
    predicted, measured = align_on_ions(sqrt_intensities, target)
    measured_fractions = target.sqrt_intensities**2 / jnp.sum(target.sqrt_intensities**2)
    predicted_fractions = predicted[len(sqrt_intensities) :] ** 2
    likelihood = jnp.sum(measured_fractions * jnp.log(predicted_fractions + 1e-6), where=predicted_fractions > 1e-18)
    return (
        losses.cosine_distance(predicted, measured)
        + _ENTROPY_WEIGHT * losses.entropy_distance(predicted, measured)
        - _LIKELIHOOD_WEIGHT * likelihood
    )


def _compute_merged_loss(
    sqrt_intensities: Float[Array, " ions"], merged_target: Float[Array, " ions"], precursor: Array
) -> Array:
    """Return a cross-entropy on square roots, which unlike the cosine is sensitive to weak fragments."""
    fragments = sqrt_intensities.at[precursor].set(0)
    return -jnp.sum(merged_target * jnp.log(fragments / (fragments.sum() + 1e-9) + 1e-6))
