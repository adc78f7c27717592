"""The directory in which a model of any backbone is saved."""

import dataclasses
import json
from pathlib import Path
from typing import Any, NamedTuple

from sparc_jax.backbones.card import Card
from sparc_jax.chem.adducts import Adduct, parse_adduct
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.files import PathLike, write_atomically
from sparc_jax.runtime.storage import load_arrays, save_arrays

FORMAT_VERSION = 3
_DESCRIPTION_FILE = "model.json"


class StoredModel(NamedTuple):
    """A directory's content. `description` has the backbone's own entries of `model.json`, and `arrays` its weights."""

    backbone: str
    adducts: tuple[Adduct, ...]
    instruments: tuple[str, ...]
    card: Card
    description: dict[str, Any]
    arrays: dict[str, Any]


def is_model_directory(directory: PathLike) -> bool:
    """Whether `directory` has a model's description file."""
    return Path(directory, _DESCRIPTION_FILE).is_file()


def require_new_directory(directory: PathLike) -> None:
    """Raise unless `directory` is absent or empty."""
    path = Path(directory)
    if path.exists() and (not path.is_dir() or any(path.iterdir())):
        raise SparcError(f"{directory} exists already; remove it or choose another name.")


def write_model_directory(directory: PathLike, stored: StoredModel) -> None:
    """Write a new directory, atomically."""
    require_new_directory(directory)
    description = {
        "format_version": FORMAT_VERSION,
        "backbone": stored.backbone,
        **stored.description,
        "adducts": [adduct.name for adduct in stored.adducts],
        "instruments": stored.instruments,
        "card": dataclasses.asdict(stored.card),
    }
    with write_atomically(directory) as temporary_directory:
        save_arrays(temporary_directory / "weights", stored.arrays)
        (temporary_directory / _DESCRIPTION_FILE).write_text(json.dumps(description, indent=2) + "\n", encoding="utf-8")
        (temporary_directory / "MODEL_CARD.md").write_text(stored.card.as_markdown(), encoding="utf-8")


def read_model_directory(directory: Path) -> StoredModel:
    """Open a directory of any format up to `FORMAT_VERSION`. Keys that an older format lacks take their defaults."""
    description = json.loads((directory / _DESCRIPTION_FILE).read_text(encoding="utf-8"))
    if description["format_version"] > FORMAT_VERSION:
        raise SparcError(f"{directory} has model format {description['format_version']}; upgrade sparc-jax to open it.")
    return StoredModel(
        backbone=description.get("backbone", "iceberg"),  # format 1 had no other, and did not say
        adducts=tuple(map(parse_adduct, description["adducts"])),
        instruments=tuple(description["instruments"]),
        card=Card(**description["card"]),
        description=description,
        arrays=load_arrays(directory / "weights"),
    )
