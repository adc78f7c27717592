"""The interface between the adaptation step and a network."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import jax
import optax
from jaxtyping import Array, Float, Int

from sparc_jax.runtime.arrays import Params

Spectrum = Float[Array, " bins"]  # square-root intensities; the backbone chooses the length
Term = Callable[[Int[Array, ""], Spectrum, Spectrum], Any]  # (position in ids, predicted, measured) -> pytree

# Backbones pad their record tables to at least this many rows, so that most runs share one compiled step.
RECORD_CAPACITY = 2048


class BackboneOutput(NamedTuple):
    """A backbone's prediction for one record.

    Attributes:
        bins: The spectrum as the vector that losses and guards receive.
        compact: The input of `Model.decode_peaks`. Streams transfer only this array to the host.
    """

    bins: Spectrum
    compact: Array


class Backbone(Protocol):
    """A pytree of a network's architecture and its table of records. The weights are an argument of each call.

    A record is the network's input for one spectrum, with the measured spectrum if it is a reference.
    A subclass must implement `predict` and `total`.
    """

    def predict(self, params: Params, record: Int[Array, ""], energy_scale: float = 1.0) -> BackboneOutput:
        """Predict the record at index `record`, with its collision energy multiplied by `energy_scale`."""
        ...

    def total(self, term: Term, params: Params, ids: Int[Array, " n"]) -> Any:
        """Return the sum of `term(position, predicted, measured)` over the records `ids`.

        Args:
            term: Returns any pytree of floats. If its first leaf is a scalar, that leaf of the sum has a reverse-mode
                gradient with respect to `params`. The other leaves are auxiliary outputs.
            params: The network's weights.
            ids: Record indices. Negative entries are padding, and are skipped.
        """
        ...

    def adam(self, learning_rate: float) -> optax.GradientTransformation:
        """Return the paper's optimiser for this network: Adam with epsilon 1e-8."""
        return optax.adam(learning_rate, eps=1e-8)

    def norms(self, params: Params) -> Params:
        """Return a mask of the normalisation layers' leaves: by default, those whose path contains "norm"."""
        return jax.tree.map_with_path(lambda path, _: "norm" in jax.tree_util.keystr(path).lower(), params)
