import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import sparc_jax as sparc
from sparc_jax.runtime.precision import matmul, set_matmul_precision
from tests.support import assert_same_spectra


@pytest.mark.parametrize(("precision", "small"), [("float32", 2**-10), ("bfloat16", 0)])
def test_operands_are_rounded_and_sums_are_accumulated_in_float32(precision, small):
    x, kernel = jnp.full((300, 257), 1 + 2**-10), jnp.ones((257, 2))
    with set_matmul_precision(precision):
        result, backward = jax.vjp(matmul, x, kernel)
    for_x, for_kernel = backward(jnp.ones_like(result))
    chex.assert_type([result, for_x, for_kernel], jnp.float32)
    assert (result[0, 0], for_x[0, 0], for_kernel[0, 0]) == (257 * (1 + small), 2, 300 * (1 + small))


def test_bfloat16_gives_nearly_the_same_spectra_and_keeps_its_fragments_apart(tmp_path):
    def predict(**options):
        return sparc.predict(["CCOc1ccc(NC(C)=O)cc1"], model="iceberg", cache_dir=tmp_path, **options)

    rounded, exact = predict(precision="bfloat16"), predict()
    assert len(list(tmp_path.glob("fragments/*/*"))) == 2
    assert not np.array_equal(rounded[0].record.intensity, exact[0].record.intensity)
    assert sparc.evaluate(rounded, exact).summary()["cosine"] > 0.99
    assert_same_spectra(predict(precision="bfloat16"), rounded, atol=0)
    assert jax.default_matmul_precision.value is None


def test_an_unknown_precision_and_rounded_training_are_refused(tmp_path):
    with pytest.raises(sparc.SparcError, match=r"one of float32, tensorfloat32, bfloat16"):
        sparc.predict(["CCO"], precision="half")
    with pytest.raises(sparc.SparcError, match="always in float32"):
        sparc.train_model([], tmp_path / "model", precision="bfloat16")
