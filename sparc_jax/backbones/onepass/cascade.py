"""The cascade of small neutral losses, such as water or CO, by which ions turn into lighter ions."""

import functools

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from sparc_jax.backbones.onepass.layers import SMALL_INIT, flatten_indices
from sparc_jax.runtime.accelerator import is_accelerator_backend


class Cascade(nn.Module):
    """Adds to each ion a learned fraction of every ion that gives it by up to `step_count` consecutive losses.

    The fraction for one loss is the product of a rate for the resulting ion and a factor for the conditions.
    """

    step_count: int

    @nn.compact
    def __call__(
        self,
        sources: Int[Array, "molecules ions losses"],
        intensities: Float[Array, "molecules ions spectra"],
        ions: Array,
        condition_embedding: Array,
    ) -> Float[Array, "molecules ions spectra"]:
        _, ion_count, loss_count = sources.shape
        rates = jnp.exp(jnp.minimum(nn.Dense(loss_count, kernel_init=SMALL_INIT, name="rates")(ions) - 3, 3))
        factors = nn.Dense(loss_count, kernel_init=SMALL_INIT, name="heat")(condition_embedding)
        factors = jnp.exp(jnp.minimum(factors, 3)).mT
        index, total = flatten_indices(sources, ion_count + 1), intensities
        for _ in range(self.step_count):
            intensities = _propagate_losses(index, intensities, rates, factors)
            total += intensities
        return total


def _propagate_losses(index: Array, intensities: Array, rates: Array, factors: Array) -> Array:
    table = jnp.pad(intensities, ((0, 0), (1, 0), (0, 0))).reshape(-1, intensities.shape[-1])

    def compute_flow(loss: int | slice) -> Array:
        sources = table.at[index[:, :, loss]].get(mode="promise_in_bounds")
        return sources * factors[:, None, loss] * rates[:, :, loss, None]

    if not is_accelerator_backend():  # on a CPU, XLA fuses the unrolled sum into one faster loop
        return functools.reduce(jnp.add, map(compute_flow, range(index.shape[-1])))
    return compute_flow(slice(None)).sum(axis=2)
