"""A backbone wrapper whose weights are one flat vector.

The step updates, averages, restores and selects each leaf with separate kernels. For a network with a hundred small
leaves, these dominate the compile time.
"""

import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int

from sparc_jax.adapt.backbone import Backbone, BackboneOutput, Term
from sparc_jax.runtime.arrays import Params


class FlatLayout(NamedTuple):
    """The tree structure and leaf shapes of raveled weights.

    Unlike the function that `jax.flatten_util.ravel_pytree` returns, it is plain data, so it can be part of the key of
    a cached program.
    """

    structure: Any
    shapes: tuple[tuple[int, ...], ...]

    @classmethod
    def from_params(cls, params: Params) -> "FlatLayout":
        """Return the layout of `params`, in the order of `jax.tree.leaves`."""
        leaves, structure = jax.tree.flatten(params)
        return cls(structure, tuple(map(np.shape, leaves)))

    def unravel(self, vector: Any) -> Params:
        """Unravel `vector` into a pytree of weights. A NumPy vector yields NumPy leaves."""
        ends = list(itertools.accumulate(map(math.prod, self.shapes)))
        parts = (np if isinstance(vector, np.ndarray) else jnp).split(vector, ends[:-1])
        return self.structure.unflatten(part.reshape(shape) for part, shape in zip(parts, self.shapes, strict=True))


@struct.dataclass
class FlatBackbone(Backbone):
    """Runs `inner` on unraveled weights. Its optimiser is standard Adam, and `norms` selects nothing."""

    inner: Backbone
    layout: FlatLayout = struct.field(pytree_node=False)

    def predict(
        self, params: Float[Array, " weights"], record: Int[Array, ""], energy_scale: float = 1.0
    ) -> BackboneOutput:
        return self.inner.predict(self.layout.unravel(params), record, energy_scale)

    def total(self, term: Term, params: Float[Array, " weights"], ids: Int[Array, " n"]) -> Any:
        return self.inner.total(term, self.layout.unravel(params), ids)
