"""Losses on single spectra. A spectrum is a vector of square-root intensities, of any length."""

import math
from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Float

from sparc_jax.adapt.backbone import Spectrum

Scalar = Float[Array, ""]
Measure = Callable[[Spectrum, Spectrum], Array]  # (predicted, measured)
SupportLoss = Callable[[Spectrum, Spectrum], Scalar]  # (student, measured)
QueryLoss = Callable[[Spectrum, Spectrum, Spectrum], Scalar]  # (student, teacher, bin weights)

_EPSILON = 1e-12


def _compute_shannon_entropy(probabilities: Spectrum) -> Scalar:
    return -jnp.sum(probabilities * jnp.log(probabilities + _EPSILON))


def _compute_dot(first: Spectrum, second: Spectrum) -> Scalar:
    return jnp.dot(first, second, precision="highest")  # by default, accelerators round the operands


def _normalize(spectrum: Spectrum) -> Spectrum:
    return spectrum / (spectrum.sum() + _EPSILON)


def entropy(spectrum: Spectrum) -> Scalar:
    """Return the normalised entropy `-sum(p log p) / log(bins)`, where `p = spectrum / sum(spectrum)`.

    Example:
        >>> round(float(entropy(jnp.array([1.0, 1.0, 0.0, 0.0]))), 4)
        0.5
    """
    return _compute_shannon_entropy(_normalize(spectrum)) / math.log(len(spectrum))


def squared_error(student: Spectrum, measured: Spectrum) -> Scalar:
    """Return `mean((student - measured) ** 2)`, the paper's support loss.

    Example:
        >>> float(squared_error(jnp.array([1.0, 0.5]), jnp.array([0.0, 0.5])))
        0.5
    """
    return jnp.mean((student - measured) ** 2)


def cosine_distance(student: Spectrum, measured: Spectrum) -> Scalar:
    """Return one minus the cosine similarity.

    Example:
        >>> round(float(cosine_distance(jnp.array([3.0, 4.0]), jnp.array([1.0, 0.0]))), 4)
        0.4
    """
    return 1 - _compute_dot(student, measured) / jnp.sqrt(
        _compute_dot(student, student) * _compute_dot(measured, measured) + _EPSILON
    )


def entropy_distance(student: Spectrum, measured: Spectrum) -> Scalar:
    """Return one minus the unweighted entropy similarity: `(2 H((p + q) / 2) - H(p) - H(q)) / log(4)`.

    `p` and `q` are the two spectra, each scaled to a sum of 1, and `H` is the Shannon entropy.

    Example:
        >>> round(float(entropy_distance(jnp.array([1.0, 0.0]), jnp.array([0.0, 1.0]))), 4)
        1.0
    """
    p, q = _normalize(student), _normalize(measured)
    mixture_entropy = _compute_shannon_entropy((p + q) / 2)
    return (2 * mixture_entropy - _compute_shannon_entropy(p) - _compute_shannon_entropy(q)) / math.log(4)


def mixed_distance(student: Spectrum, measured: Spectrum) -> Scalar:
    """Return `cosine_distance + 0.4 * entropy_distance`."""
    return cosine_distance(student, measured) + 0.4 * entropy_distance(student, measured)


def consistency(student: Spectrum, teacher: Spectrum, bin_weights: Spectrum) -> Scalar:
    """Return `mean(bin_weights * (student - teacher) ** 2)`, the paper's query loss.

    A bin's weight is near 1 where the teacher's error on the supports is small.
    """
    return jnp.mean(bin_weights * (student - teacher) ** 2)


def own_entropy(student: Spectrum, teacher: Spectrum, bin_weights: Spectrum) -> Scalar:
    """Return `entropy(student)`, TENT's query loss. `teacher` and `bin_weights` are unused."""
    return entropy(student)
