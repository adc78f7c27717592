"""A backbone for any network whose inputs have a static shape."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from sparc_jax.adapt.backbone import Backbone, BackboneOutput, Spectrum, Term
from sparc_jax.adapt.packs import sum_masked_terms
from sparc_jax.runtime.arrays import Params, gather_rows
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.precision import get_matmul_precision


@struct.dataclass
class PlainBackbone(Backbone):
    """A forward function and its records. All records of a step run as one `vmap`.

    Matrix products are in float32 on every device, unless `jax.default_matmul_precision` selects another precision.

    Attributes:
        forward: `(params, one record's inputs) -> spectrum`, such as a Flax module's `apply`.
        inputs: Any pytree whose leaves have a row for each record.
        measured: Each record's measured spectrum. Set the rows of queries to zero; no loss reads them.
        scale_energy: `(one record's inputs, factor) -> inputs`. Only the setting `energy_jitter` needs it.
    """

    forward: Callable[[Params, Any], Spectrum] = struct.field(pytree_node=False)
    inputs: Any
    measured: Float[Array, "records bins"]
    scale_energy: Callable[[Any, float], Any] | None = struct.field(pytree_node=False, default=None)

    def predict(self, params: Params, record: Int[Array, ""], energy_scale: float = 1.0) -> BackboneOutput:
        """Predict the record at index `record`."""
        inputs = jax.tree.map(lambda leaf: jnp.asarray(leaf)[record], self.inputs)
        if energy_scale != 1.0:
            if self.scale_energy is None:
                raise SparcError("The setting energy_jitter needs PlainBackbone.scale_energy, which is None.")
            inputs = self.scale_energy(inputs, energy_scale)
        with jax.default_matmul_precision(get_matmul_precision()):
            spectrum = self.forward(params, inputs)
        return BackboneOutput(spectrum, spectrum)

    def total(self, term: Term, params: Params, ids: Int[Array, " n"]) -> Any:
        """Return the sum of `term` over the records `ids`; see `Backbone.total`."""
        clipped_ids = jnp.maximum(ids, 0)
        predicted = jax.vmap(lambda record: self.predict(params, record).bins)(clipped_ids)
        return sum_masked_terms(
            term, jnp.arange(len(ids)), predicted, gather_rows(self.measured, clipped_ids), ids >= 0
        )
