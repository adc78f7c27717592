"""A small network that rescores a query's predicted ions from the measurements of its analogues."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sparc_jax.backbones.peaks import Peaks
from sparc_jax.library.evidence import ANALOGUE_FEATURE_COUNT, CHANNEL_COUNT, ION_FEATURE_COUNT, AnalogueEvidence

AnalogueParams = dict[str, Any]
BUNDLED_PATH = Path(__file__).with_name("analogue_model.npz")
_HEAD_COUNT, _ATTENTION_WIDTH, _WIDTH = 4, 24, 48
_COPIED_CHANNELS = [0, 2, 4, 7, 9, 11]  # those of `AnalogueEvidence.channels` that hold a measured intensity


class AnalogueOutput(NamedTuple):
    """The new square-root intensity of each ion, and the cosine that this spectrum is expected to score."""

    sqrt_intensities: Any
    expected_cosine: Any


def initialize_analogue_params(rng: np.random.Generator) -> AnalogueParams:
    """Return random weights, under which the output is close to the backbone's prediction."""
    pooled_width = _HEAD_COUNT * (CHANNEL_COUNT + 1) + ANALOGUE_FEATURE_COUNT + ION_FEATURE_COUNT
    shapes = {
        "attention_hidden": (ANALOGUE_FEATURE_COUNT, _ATTENTION_WIDTH),
        "attention_output": (_ATTENTION_WIDTH + ANALOGUE_FEATURE_COUNT, _HEAD_COUNT),
        "ion_input": (pooled_width, _WIDTH),
        "ion_hidden": (_WIDTH, _WIDTH),
        "ion_output": (_WIDTH, 2 + _HEAD_COUNT * len(_COPIED_CHANNELS)),
        "confidence_hidden": (_WIDTH + 3, _ATTENTION_WIDTH),
        "confidence_output": (_ATTENTION_WIDTH, 1),
    }
    params = {name: rng.normal(0, shape[0] ** -0.5, shape).astype(np.float32) for name, shape in shapes.items()}
    params["ion_output"] *= 0.1
    return params


def load_bundled_params() -> AnalogueParams:
    """Return the weights that come with the package."""
    with np.load(BUNDLED_PATH) as arrays:
        return dict(arrays)


def apply_analogue_model(params: AnalogueParams, evidence: AnalogueEvidence) -> AnalogueOutput:
    """Run the network on one query's evidence, as NumPy or as JAX arrays.

    Each attention head averages the analogues' channels, and can put its weight on an empty analogue instead. An ion's
    predicted intensity is then scaled, in part as the lab's profile suggests, and raised by a fraction of what the
    analogues measured. Both changes vanish with the analogues' weights.
    """
    xp = evidence.ions.__array_namespace__()
    analogues, channels, ions = evidence

    hidden = xp.concat([xp.maximum(analogues @ params["attention_hidden"], 0), analogues], axis=1)
    weights = xp.exp(xp.minimum(hidden @ params["attention_output"], 30)) * analogues[:, :1]
    weights = weights / (1 + weights.sum(axis=0))
    support = weights.sum(axis=0)
    pooled = (weights.T @ channels.reshape(len(channels), -1)).reshape(_HEAD_COUNT, len(ions), CHANNEL_COUNT)
    pooled = xp.permute_dims(pooled, (1, 0, 2))

    context = xp.concat([support, weights[:, 0] @ analogues])
    inputs = xp.concat(
        [4 * pooled.reshape(len(ions), -1), xp.broadcast_to(context, (len(ions), len(context))), ions], axis=1
    )
    hidden = xp.maximum(inputs @ params["ion_input"], 0)
    hidden = hidden + xp.maximum(hidden @ params["ion_hidden"], 0)
    logits = hidden @ params["ion_output"]
    predicted, measured = ions[:, 1], pooled[..., _COPIED_CHANNELS].reshape(len(ions), -1)
    copied = (measured * _apply_sigmoid(logits[:, 2:] - 3)).sum(axis=1)
    log_scales = logits[:, 0] + 2 * ions[:, 2] * _apply_sigmoid(logits[:, 1])
    output = (predicted * xp.exp(3 * support.mean() * xp.tanh(log_scales / 3)) + copied) * ions[:, 0]
    output = output / xp.sqrt(output @ output + 1e-12)

    summary = xp.concat(
        [output**2 @ hidden, xp.stack([output @ predicted, xp.log(output.sum() + 1e-6), support.mean()])]
    )
    logit = xp.maximum(summary @ params["confidence_hidden"], 0) @ params["confidence_output"]
    return AnalogueOutput(output, _apply_sigmoid(logit)[0])


def _apply_sigmoid(logits: Any) -> Any:
    return (1 + logits.__array_namespace__().tanh(logits / 2)) / 2


def rescore_ions(
    params: AnalogueParams, peaks: Peaks, indices: np.ndarray, evidence: AnalogueEvidence
) -> tuple[Peaks, float]:
    """Return the spectrum after the ions at `indices` have redistributed their intensity, and its expected cosine."""
    output = apply_analogue_model(params, evidence)
    intensity = peaks.intensity.copy()
    intensity[indices] = intensity[indices].sum() * output.sqrt_intensities[: len(indices)] ** 2
    return peaks._replace(intensity=intensity).take(intensity > 0), float(output.expected_cosine)
