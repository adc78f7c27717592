"""The adducts and instruments that an ms-pred checkpoint declares as supported, under its key `training_metadata`."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from sparc_jax.backbones.model import Model
from sparc_jax.chem.adducts import parse_adduct
from sparc_jax.runtime.errors import SparcError
from sparc_jax.validation.conditions import ConditionDefaults

_INSTRUMENT_NAMES = {"orbitrap": "Orbitrap", "qtof": "QTOF", "itft": "IT-FT", "unknown": "Unknown"}


class Declaration(NamedTuple):
    """The names of the supported adducts and instruments. None means that they are not declared."""

    adducts: list[str] | None = None
    instruments: list[str] | None = None


def parse_declaration(metadata: Any) -> Declaration:
    """Parse `training_metadata` of schema 1 (adducts only) or 2, and normalise its names.

    >>> parse_declaration({"schema_version": 1, "training_adducts": ["[M-H2O+H]+"], "training_adducts_complete": True})
    Declaration(adducts=['[M+H-H2O]+'], instruments=None)
    """
    match metadata:
        case None | {"schema_version": 1, "training_adducts_complete": False}:  # ms-pred enforces neither
            return Declaration()
        case {"schema_version": 1, "training_adducts_complete": True, "training_adducts": [*adducts]}:
            return Declaration(_parse_adducts(adducts))
        case {"schema_version": 2, "supported_adducts": [*adducts], "supported_instruments": [*instruments]}:
            return Declaration(_parse_adducts(adducts), list(map(_parse_instrument, instruments)))
    raise SparcError("its training_metadata is not valid under schema_version 1 or 2")


def _parse_adducts(names: Sequence[Any]) -> list[str]:
    try:
        return [parse_adduct(str(name)).name for name in names]
    except SparcError as error:
        raise SparcError(f"its training_metadata has an invalid adduct: {error}") from None


def _parse_instrument(name: Any) -> str:
    key = str(name).strip().casefold().replace("-", "")
    if key not in _INSTRUMENT_NAMES:
        raise SparcError(f"its training_metadata has the unknown instrument {name!r}")
    return _INSTRUMENT_NAMES[key]


def intersect_declared_names(vocabulary: Sequence[str], declared: Iterable[list[str] | None]) -> list[str] | None:
    """Return the names in `vocabulary` that every list in `declared` has, or None if nothing restricts them.

    >>> intersect_declared_names(["Orbitrap", "QTOF"], [["IT-FT", "QTOF"], None])
    ['QTOF']
    """
    name_lists = [names for names in declared if names is not None]
    if not name_lists or not vocabulary:
        return None
    return [name for name in vocabulary if all(name in names for names in name_lists)]


def build_training_metadata(model: Model) -> dict[str, Any] | None:
    """Return `training_metadata` that declares what `model` is trained on, or None if its card does not say."""
    card, defaults = model.card, ConditionDefaults(model)
    if card.declared_adducts is None and card.adduct_spectra is None:
        return None
    adducts = sorted(adduct.name for adduct in model.adducts if adduct not in defaults.untrained_adducts)
    if not defaults.trained_instruments or (card.declared_instruments is None and card.instrument_spectra is None):
        return {"schema_version": 1, "training_adducts": adducts, "training_adducts_complete": True}
    return {
        "schema_version": 2,
        "supported_adducts": adducts,
        "supported_instruments": sorted(defaults.trained_instruments),
    }
