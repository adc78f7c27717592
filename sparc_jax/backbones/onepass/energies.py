"""Stepped and ramped collision energies, as equal mixtures of single energies."""

import numpy as np
from jaxtyping import Array, Float

from sparc_jax.backbones.onepass.architecture import Architecture
from sparc_jax.backbones.requests import PredictionRequest

MAX_STEPS = 3


def get_energy_steps(architecture: Architecture, request: PredictionRequest) -> list[float]:
    """Return the energies in eV whose spectra are averaged for `request`; NaN stands for a missing energy.

    More than `MAX_STEPS` steps are replaced by the means of as many runs of neighbouring steps.
    """
    steps = sorted(set(request.energy_steps_ev))
    if len(steps) < 2 or not architecture.mixes_energies:
        return [request.conditions.energy_ev]
    return [float(run.mean()) for run in np.array_split(steps, min(len(steps), MAX_STEPS))]


def mix_spectra(
    weights: Float[Array, "*batch mixtures steps"], sqrt_intensities: Float[Array, "*batch steps ions"]
) -> Float[Array, "*batch mixtures ions"]:
    """Average spectra on the linear scale, and return the square roots."""
    mixed = (weights[..., None] * sqrt_intensities[..., None, :, :] ** 2).sum(axis=-2)
    return (mixed > 0) * (mixed + 1e-20) ** 0.5
