"""The precision of the networks' matrix products. Weights, accumulation and all other operations stay in float32.

The setting is stored in `jax_default_matmul_precision`, which is thread-local and part of every tracing cache key.
"""

import contextlib
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from sparc_jax.runtime.accelerator import is_accelerator_backend
from sparc_jax.runtime.arrays import optimization_barrier

FLOAT32 = "highest"
BFLOAT16 = "BF16_BF16_F32"  # bfloat16 operands, float32 accumulation
_REDUCED_PRECISIONS = {"tensorfloat32": "tensorfloat32", "bfloat16": BFLOAT16}


def get_matmul_precision() -> str:
    """Return JAX's name for the current precision: `FLOAT32`, unless `jax_default_matmul_precision` is set.

    JAX's own default on accelerators is a reduced precision, which would reorder nearly tied fragments.
    """
    configured = jax.default_matmul_precision.value
    return FLOAT32 if configured in (None, "float32") else str(configured)


def set_matmul_precision(precision: str) -> contextlib.AbstractContextManager[Any]:
    """Return a context in which the networks use `precision`: "float32", "tensorfloat32" or "bfloat16".

    "float32" leaves `jax_default_matmul_precision` as it is.

    Example:
        >>> with set_matmul_precision("tensorfloat32"):
        ...     get_matmul_precision()
        'tensorfloat32'
    """
    if precision == "float32":
        return contextlib.nullcontext()
    return jax.default_matmul_precision(_REDUCED_PRECISIONS[precision])


def matmul(x: Float[Array, "rows inputs"], kernel: Float[Array, "inputs outputs"]) -> Float[Array, "rows outputs"]:
    """Return `x @ kernel`, in a form for which XLA selects its fastest CPU kernels, also in the backward pass.

    XLA's CPU backend ignores a product's precision attribute, so bfloat16 operands are cast explicitly.
    """
    return _matmul(get_matmul_precision(), x, kernel)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _matmul(precision: str, x: Array, kernel: Array) -> Array:
    return _matmul_fwd(precision, x, kernel)[0]


def _matmul_fwd(precision: str, x: Array, kernel: Array) -> tuple[Array, tuple[Array, Array]]:
    x, kernel = _round_operand(precision, x), _round_operand(precision, kernel)
    return _multiply(precision, x, kernel, 0), (x, kernel)


def _matmul_bwd(precision: str, operands: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    x, kernel = operands
    cotangent = _round_operand(precision, cotangent)
    return _multiply(precision, cotangent, kernel, 1), _multiply(precision, _transpose(x), cotangent, 0)


_matmul.defvjp(_matmul_fwd, _matmul_bwd)


def _round_operand(precision: str, operand: Array) -> Array:
    return operand.astype(jnp.bfloat16) if precision == BFLOAT16 else operand


def _multiply(precision: str, left: Array, right: Array, axis: int) -> Array:
    """Contract the columns of `left` with the axis `axis` of `right`, accumulating in float32."""
    dot_precision = "default" if precision == BFLOAT16 else precision
    return jax.lax.dot_general(
        left, right, (((1,), (axis,)), ((), ())), dot_precision, preferred_element_type=jnp.float32
    )


def _transpose(x: Array) -> Array:
    """Transpose `x`. On a CPU the result is materialised, since the fast kernels need a row-major left operand."""
    if is_accelerator_backend():
        return x.T
    return optimization_barrier(x.T.ravel()).reshape(x.shape[::-1])
