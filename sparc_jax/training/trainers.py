"""Selection of the backbone to train, and of its hyperparameters."""

import dataclasses
from types import ModuleType
from typing import Any

from sparc_jax.backbones.model import Model
from sparc_jax.options import Training
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.reporter import Reporter
from sparc_jax.training import iceberg, onepass

# Each module has `initialize_model` and `train`. The first that takes all given options is selected.
TRAINERS = {"onepass": onepass, "iceberg": iceberg}
_CONFIG_TYPES: dict[str, Any] = {"onepass": onepass.OnePassTrainingConfig, "iceberg": iceberg.IcebergTrainingConfig}
_ARCHITECTURE_OPTIONS = ("hidden", "rounds", "layers", "dropout")


def select_trainer(
    backbone: str | None, initial_model: Model | None, training: Training, reporter: Reporter
) -> tuple[ModuleType, Any]:
    """Return the backbone's trainer and its config. An option that the backbone lacks is an error.

    `reporter` is told if an option selects the backbone, or is overridden by `initial_model`.
    """
    if backbone not in (None, *TRAINERS):
        raise SparcError(f"backbone must be one of {', '.join(TRAINERS)}, got {backbone!r}.")
    if initial_model and backbone not in (None, initial_model.backbone_name):
        raise SparcError(f"The initial model has the backbone {initial_model.backbone_name}, not {backbone}.")
    requested = initial_model.backbone_name if initial_model else backbone
    candidates = [requested] if requested else list(TRAINERS)
    selected = next((name for name in candidates if not _find_unsupported_options(name, training)), None)
    if unsupported := _find_unsupported_options(candidates[0], training):
        reason = f"backbone {candidates[0]} has no training option {unsupported[0]}"
        if selected is None:
            raise SparcError(f"The {reason}.")
        reporter.log_warning(f"Training the backbone {selected}, because the default {reason} (see --backbone).")
    if initial_model and (ignored := [name for name in _ARCHITECTURE_OPTIONS if name in training.given]):
        reporter.log_warning(f"The initial model keeps its own {', '.join(ignored)}.")
    name = selected or candidates[0]
    return TRAINERS[name], _CONFIG_TYPES[name](**training.given)


def _find_unsupported_options(backbone: str, training: Training) -> list[str]:
    supported = [field.name for field in dataclasses.fields(_CONFIG_TYPES[backbone])]
    return [name for name in training.given if name not in supported]
