"""The configuration of a method: its first stage, its retrieval, and its step on each query."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sparc_jax.adapt import Settings, guards
from sparc_jax.backbones.requests import SpectrumRepresentation
from sparc_jax.library.retrieval import Retrieval
from sparc_jax.methods.presets import get_preset
from sparc_jax.methods.settings import STEP_NAMES, parse_settings, resolve_setting


@dataclass(frozen=True)
class StageSettings:
    """Settings of the first stage, which fits the model to the whole library before any query.

    Attributes:
        kind: "none"; "sparc", the method's step with the reference molecules as queries, under the validation
            guard; or "finetune".
        steps: The maximum number of steps.
        folds: How many parts of the library are held out in turn, with the weights then averaged.
            With 1, a fifth is held out once.
        update_fraction: The fraction of the change to the weights that is kept.
        early_stopping_steps: The stage ends after this many steps without a better validation score.
    """

    kind: str
    steps: int
    folds: int
    update_fraction: float
    early_stopping_steps: int


@dataclass(frozen=True)
class FineTuningSettings:
    """Settings of fine-tuning on random batches of references.

    Attributes:
        batch_size: Passes of the network in each update: references, or for the one-pass model molecules.
        settings: Of an update, which has no query loss and no guard. Its teacher is the result.
    """

    batch_size: int
    settings: Settings


@dataclass(frozen=True)
class MethodConfig:
    """A preset with the user's changes.

    Attributes:
        settings: Of the step on each query.
        k: Supports for each query.
        retrieval: "similar", "by_library", "random" or a function.
        stage: The first stage.
        fine_tuning: How a first stage of that kind learns.
        analogue_weight: How far a spectrum moves toward the analogue model's, from 0 to 1. More counts as 1.
        representation: The vectors on which the losses are computed.
        values: Every setting, under the name that `--set` takes.
    """

    settings: Settings
    k: int
    retrieval: str | Retrieval
    stage: StageSettings
    fine_tuning: FineTuningSettings
    analogue_weight: float
    representation: SpectrumRepresentation
    values: Mapping[str, Any]


def build_method_config(
    preset_name: str,
    changes: Mapping[str, Any],
    backbone: str,
    *,
    needs_stage: bool = False,
    exports_weights: bool = False,
) -> MethodConfig:
    """Return a preset for a backbone, with `changes`.

    Args:
        preset_name: A key of `PRESETS`.
        changes: Settings by the names that `--set` takes.
        backbone: The model's `backbone_name`.
        needs_stage: Give the paper's first stage to a preset that has neither a stage nor analogues.
        exports_weights: Only the weights will be kept, so the preset needs a stage and has no use for analogues.
    """
    preset = get_preset(preset_name)
    preset_values = {**preset.settings, **preset.by_backbone.get(backbone, {})}
    if not preset_values.get("analogue_weight"):
        preset_values = {"stage": "sparc", **preset_values} if needs_stage or exports_weights else preset_values
    elif exports_weights:
        preset_values |= {"stage": "finetune", "analogue_weight": 0}
    named = parse_settings(preset_values | dict(changes))
    values = {name: resolve_setting(name, value) for name, value in named.items()}
    fine_tuning = Settings(
        learning_rate=values["stage_learning_rate"],
        optimizer=values["optimizer"],
        support_loss=values["support_loss"],
        support_weight=values["support_weight"],
        ema_decay=values["ema_decay"],
        restore_probability=values["restore_probability"],
        norms_only=values["norms_only"],
        query_loss=None,
        guard=guards.none,
    )
    return MethodConfig(
        settings=Settings(**{name: values[name] for name in STEP_NAMES}),
        k=values["k"],
        retrieval=values["retrieval"],
        stage=StageSettings(
            kind=values["stage"],
            steps=values["stage_steps"],
            folds=values["stage_folds"],
            update_fraction=values["stage_share"],
            early_stopping_steps=values["patience"],
        ),
        fine_tuning=FineTuningSettings(values["stage_k"], fine_tuning),
        analogue_weight=values["analogue_weight"],
        representation=preset.representation,
        values=named,
    )
