import jax.numpy as jnp
import pytest
from jaxtyping import TypeCheckError

from sparc_jax.adapt import losses
from sparc_jax.backbones.iceberg import packing
from sparc_jax.backbones.onepass import targets


@pytest.mark.parametrize(
    "call",
    [
        lambda: losses.squared_error(jnp.ones(3), jnp.ones(1)),
        lambda: packing.gather_targets(None, jnp.zeros((2, 2), int)),
        lambda: targets.align_on_bins(jnp.ones(3), jnp.zeros(4, int), None),
    ],
    ids=["adapt", "iceberg", "onepass"],
)
def test_a_shape_that_contradicts_its_annotation_fails_under_test(call):
    with pytest.raises(TypeCheckError):
        call()
