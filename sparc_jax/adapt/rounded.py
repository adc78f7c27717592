"""A backbone wrapper that reduces the precision of the network's matrix products."""

from typing import Any

import jax
import optax
from flax import struct
from jaxtyping import Array, Int

from sparc_jax.adapt.backbone import Backbone, BackboneOutput, Term
from sparc_jax.runtime.arrays import Params
from sparc_jax.runtime.precision import set_matmul_precision


@struct.dataclass
class ReducedPrecisionBackbone(Backbone):
    """Runs `inner` under `set_matmul_precision(precision)` wherever the step is traced. Losses are unaffected."""

    inner: Backbone
    precision: str = struct.field(pytree_node=False)

    def predict(self, params: Params, record: Int[Array, ""], energy_scale: float = 1.0) -> BackboneOutput:
        with set_matmul_precision(self.precision):
            return self.inner.predict(params, record, energy_scale)

    def total(self, term: Term, params: Params, ids: Int[Array, " n"]) -> Any:
        outer_precision = jax.default_matmul_precision.value

        def call_term(*arguments: Any) -> Any:
            with jax.default_matmul_precision(outer_precision):
                return term(*arguments)

        with set_matmul_precision(self.precision):
            return self.inner.total(call_term, params, ids)

    def adam(self, learning_rate: float) -> optax.GradientTransformation:
        return self.inner.adam(learning_rate)

    def norms(self, params: Params) -> Params:
        return self.inner.norms(params)
