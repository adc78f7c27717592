"""The named methods, each as its model and its differences from the paper's settings."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from sparc_jax.backbones.requests import SpectrumRepresentation
from sparc_jax.runtime.errors import SparcError


class Preset(NamedTuple):
    """A named method.

    Attributes:
        model: The bundled model that it takes unless the user gives another.
        settings: Under the names that `--set` takes.
        representation: The vectors on which its losses are computed.
        by_backbone: Settings that a backbone takes in place of those.
    """

    model: str
    settings: Mapping[str, Any]
    representation: SpectrumRepresentation = "bins"
    by_backbone: Mapping[str, Mapping[str, Any]] = {}


_UNGUARDED = {"guard": "none", "restore_probability": 0, "query_loss": "none"}
_WITHOUT_SUPPORTS = {"k": 0, "guard": "none"}
_DEFAULT = {"cautious": True, "k": 32, "retrieval": "by_library", "analogue_weight": 0.8, "steps": 0, "episodic": True}
# The default preset fine-tunes only in `specialize`, for an untrained adduct, or if the setting `stage` asks for it.
_FINE_TUNING = {
    "support_loss": "mixed",
    "ema_decay": 0.9,
    "stage_steps": 128,
    "patience": 32,
    "stage_learning_rate": 4e-4,
    "stage_folds": 3,
    "stage_share": 0.5,
}
_ICEBERG_FINE_TUNING = {
    "ema_decay": 0.97,
    "stage_steps": 384,
    "patience": 64,
    "stage_share": 0.8,
    "stage_learning_rate": 3e-4,
}
PRESETS = {
    "default": Preset("onepass", _UNGUARDED | _DEFAULT | _FINE_TUNING, "ions", {"iceberg": _ICEBERG_FINE_TUNING}),
    "paper": Preset("iceberg", {}),
    "tent": Preset(
        "iceberg", _WITHOUT_SUPPORTS | {"query_loss": "entropy", "norms_only": True, "restore_probability": 0}
    ),
    "cotta": Preset("iceberg", _WITHOUT_SUPPORTS | {"energy_jitter": 0.25, "predictor": "teacher"}),
    "finetune": Preset("iceberg", _UNGUARDED | {"stage": "finetune", "steps": 0, "k": 0, "ema_decay": 0}),
    "retrieval": Preset("iceberg", _UNGUARDED),
}


def get_preset(name: str) -> Preset:
    """Return the preset of this name."""
    if name not in PRESETS:
        raise SparcError(f"The preset must be one of {', '.join(PRESETS)}, not {name!r}.")
    return PRESETS[name]
