"""Loading a model by name or from its directory."""

import dataclasses
import json
import pkgutil
from pathlib import Path

from sparc_jax.backbones.directory import is_model_directory, read_model_directory
from sparc_jax.backbones.model import Model
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.files import PathLike

# Each backbone's class, which is imported on first use. Its bundled weights are in `BUNDLED / name`.
BACKBONES = {
    "onepass": "sparc_jax.backbones.onepass.model:OnePass",
    "iceberg": "sparc_jax.backbones.iceberg.model:Iceberg",
}
BUNDLED = Path(__file__).with_name("bundled")


def load_model(source: PathLike | None = None) -> Model:
    """Load a model.

    Args:
        source: A model directory, or the name of a bundled model: "onepass" or "iceberg". A model directory with
            such a name takes precedence. By default, the bundled Iceberg.

    Example:
        >>> load_model("onepass").backbone_name
        'onepass'
    """
    if source is None:
        return load_bundled_model("iceberg")
    if str(source) in BACKBONES and not is_model_directory(source):
        return load_bundled_model(str(source))
    return _load_directory(Path(source))


def load_bundled_model(name: str) -> Model:
    """Load the bundled model of the backbone `name`."""
    return _load_directory(BUNDLED / name)


def _load_directory(directory: Path) -> Model:
    if not is_model_directory(directory):
        raise SparcError(
            f"{directory} is not a model directory: it has no model.json (`sparc convert` creates one; "
            f"the bundled models are {', '.join(BACKBONES)})."
        )
    try:
        stored = read_model_directory(directory)
        if stored.backbone not in BACKBONES:
            raise SparcError(f"{directory} has the backbone {stored.backbone!r}; upgrade sparc-jax to load it.")
        model_class: type[Model] = pkgutil.resolve_name(BACKBONES[stored.backbone])
        try:
            return dataclasses.replace(
                model_class.restore(stored),
                name=directory.resolve().name,
                analogue_params=stored.arrays.get("analogues"),
            )
        except SparcError as error:
            raise SparcError(f"{directory} is damaged: {error}.") from error
    except (json.JSONDecodeError, UnicodeError, KeyError, TypeError) as error:
        raise SparcError(f"{directory} is damaged: its model.json is incomplete ({error}).") from error
