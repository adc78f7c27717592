"""What the precision of matrix products does to spectra and to adaptation.

Usage: python -m benchmarks.speed.precision DIRECTORY OUTPUT.npz
"""

import sys
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.interpreters import mlir
from jaxlib.mlir.dialects import stablehlo

import sparc_jax as sparc
from sparc_jax.data.binning import BINS, compute_bin_indices


def emulate_tensorfloat32() -> None:
    """Make a CPU round both factors of every matrix product to TF32's 10 bits, and add up in float32."""

    def lower_dot_general(context: Any, *factors: Any, dimension_numbers: Any, **_: Any) -> list[Any]:
        (left, right), (left_batch, right_batch) = (map(list, pair) for pair in dimension_numbers)
        axes = stablehlo.DotDimensionNumbers.get(left_batch, right_batch, left, right)
        rounded = (stablehlo.reduce_precision(factor, 8, 10) for factor in factors)
        result = mlir.ir.RankedTensorType.get(context.avals_out[0].shape, mlir.ir.F32Type.get())
        return [stablehlo.dot_general(result, *rounded, axes)]

    mlir.register_lowering(jax.lax.dot_general_p, lower_dot_general, platform="cpu")


def record_outputs(directory: Path, output: Path) -> None:
    """Save a workload's frozen spectra from newly generated fragments, and its spectra after each step."""
    if jax.default_backend() == "cpu" and jax.default_matmul_precision.value == "tensorfloat32":
        emulate_tensorfloat32()
    spectra = sparc.predict(directory / "sample", model=directory / "model", cache_dir=output.with_suffix(".cache"))
    frozen = [np.sqrt(np.bincount(compute_bin_indices(s.record.mz), s.record.intensity, BINS)) for s in spectra]
    adapter, episodes = sparc.episodes(directory / "queries", library=directory / "library", model=directory / "model")
    scan = jax.jit(lambda adapter, *rest: jax.lax.scan(adapter.step, *rest))
    _, info = scan(adapter, adapter.init(jax.random.key(0)), episodes)
    np.savez(output, frozen=frozen, adapted=info.prediction.bins, losses=info.trials.support_loss)


def compare_outputs(first: Path, second: Path) -> dict[str, Any]:
    """Return the differences between two outputs of `record_outputs`."""
    with np.load(first) as baseline, np.load(second) as other:
        result = {"largest_change_of_loss": float(np.abs(other["losses"] / baseline["losses"] - 1).max())}
        for name in ("frozen", "adapted"):
            a, b = baseline[name].astype(float), other[name].astype(float)
            cosines = (a * b).sum(1) / np.sqrt((a * a).sum(1) * (b * b).sum(1))
            result[name] = {
                "spectra": len(a),
                "identical": int((a == b).all(1).sum()),
                "below_0.999": int((cosines < 0.999).sum()),
                "mean_cosine": cosines.mean(),
                "lowest_cosine": cosines.min(),
            }
    return result


if __name__ == "__main__":
    record_outputs(*map(Path, sys.argv[1:]))
