"""The names that `--set` takes: their defaults, which are the paper's, and the values that they allow."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import optax

from sparc_jax.adapt import Settings, guards, losses
from sparc_jax.runtime.errors import SparcError

# Settings that take one of these words, or a user-defined function.
_COMPONENTS: dict[str, dict[str, Any]] = {
    "retrieval": {"similar": "similar", "by_library": "by_library", "random": "random"},
    "optimizer": {"adam": None, "sgd": optax.sgd},
    "support_loss": {
        "mse": losses.squared_error,
        "cosine": losses.cosine_distance,
        "entropy": losses.entropy_distance,
        "mixed": losses.mixed_distance,
    },
    "query_loss": {"consistency": losses.consistency, "entropy": losses.own_entropy, "none": None},
    "guard": {"entropy": guards.entropy, "validation": guards.validation, "none": guards.none},
}
_CHOICES = {"stage": ("none", "sparc", "finetune"), "predictor": ("student", "teacher")}
_RANGES = {
    "temperature": (1e-6, math.inf),
    "ema_decay": (0, 1),
    "restore_probability": (0, 1),
    "energy_jitter": (0, 1),
    "entropy_margin": (-math.inf, math.inf),
    "k": (0, 4096),
    "steps": (0, 1000),
    "stage_k": (1, 4096),
    "stage_folds": (1, 20),
    "stage_share": (0, 1),
    "stage_steps": (1, 1_000_000),
}
STEP_NAMES = [field.name for field in dataclasses.fields(Settings)]


def _get_component_name(name: str, value: Any) -> Any:
    """Return the name of a built-in component, and any other value unchanged."""
    for word, component in _COMPONENTS.get(name, {}).items():
        if component is value:
            return word
    return value


DEFAULTS: dict[str, Any] = {
    "k": 64,
    "retrieval": "similar",
    "stage": "none",
    "stage_steps": 384,
    "stage_k": 8,
    "stage_learning_rate": 3e-4,
    "stage_folds": 1,
    "stage_share": 1.0,
    "patience": 64,
    "analogue_weight": 0.0,
    "cautious": False,
    **{name: _get_component_name(name, getattr(Settings(), name)) for name in STEP_NAMES},
}


def parse_settings(changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return every setting by name, after `changes`, which may be text. Built-in components are given by name."""
    return DEFAULTS | {name: _parse_setting(name, _get_component_name(name, value)) for name, value in changes.items()}


def find_unused_settings(values: Mapping[str, Any]) -> list[str]:
    """Return the settings that cannot change a result, given the others."""
    has_steps = bool(values["steps"]) or values["stage"] == "sparc"  # the full step runs somewhere
    fine_tunes, uses_teacher = values["stage"] == "finetune", has_steps and values["query_loss"] != "none"
    conditions = {
        "learning_rate temperature query_loss guard": has_steps,
        "predictor episodic": bool(values["steps"]),
        "gamma consistency_weight energy_jitter": uses_teacher,
        "entropy_margin": bool(values["steps"]) and values["guard"] not in ("none", "validation"),
        "validation_ratio": values["stage"] == "sparc" or (has_steps and values["guard"] not in ("none", "entropy")),
        "optimizer support_loss support_weight ema_decay restore_probability norms_only": has_steps or fine_tunes,
        "stage_steps stage_folds stage_share patience": values["stage"] != "none",
        "stage_k stage_learning_rate": fine_tunes,
    }
    return [name for names, is_used in conditions.items() if not is_used for name in names.split()]


def resolve_setting(name: str, value: Any) -> Any:
    """Return the component that a parsed value names, or else the value."""
    return _COMPONENTS[name][value] if name in _COMPONENTS and isinstance(value, str) else value


def is_user_defined(value: Any) -> bool:
    """Whether a value is a user-defined function or optimiser."""
    return callable(value) or isinstance(value, optax.GradientTransformation)


def _parse_setting(name: str, value: Any) -> Any:
    if name not in DEFAULTS:
        raise SparcError(f"There is no setting {name!r}; the settings are {', '.join(DEFAULTS)}.")
    if name in _COMPONENTS and is_user_defined(value) and (callable(value) or name == "optimizer"):
        return value
    if isinstance(DEFAULTS[name], bool):
        return _parse_choice(name, value, ["true", "false"]) == "true"
    if isinstance(DEFAULTS[name], str):
        return _parse_choice(name, value, list(_COMPONENTS.get(name) or _CHOICES[name]))
    return _parse_number(name, value)


def _parse_choice(name: str, value: Any, words: list[str]) -> str:
    word = str(value).lower()
    if word not in words:
        raise SparcError(f"The setting {name} must be one of {', '.join(words)}, not {value!r}.")
    return word


def _parse_number(name: str, value: Any) -> float:
    kind = type(DEFAULTS[name])
    low, high = _RANGES.get(name, (0, math.inf))
    try:
        number = kind(str(value))
    except ValueError:
        number = math.nan
    if not low <= number <= high or (math.isinf(number) and name != "entropy_margin"):
        noun = "whole number" if kind is int else "number"
        raise SparcError(f"The setting {name} must be a {noun} from {low:g} to {high:g}, not {value!r}.")
    return number
