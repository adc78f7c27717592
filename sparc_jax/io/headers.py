"""The metadata that an output gives for a spectrum."""

import functools
import re

import numpy as np

from sparc_jax.chem.formulas import format_formula
from sparc_jax.data.energy import Energy
from sparc_jax.data.record import Record
from sparc_jax.io.keys import NAME, PASSTHROUGH_MEANINGS, get_key_meaning, normalize_key
from sparc_jax.io.readers.peak_columns import PEAK_COLUMNS
from sparc_jax.io.retention import parse_retention_minutes
from sparc_jax.io.values import remove_control_characters

STANDARD_KEYS = (
    *("id", NAME, "precursor_mz", "adduct", "ionmode", "charge", "formula", "smiles", "inchikey"),
    *("collision_energy", "instrument_type", "mslevel", "predicted"),
)
_RESERVED_KEYS = frozenset(map(normalize_key, (*PEAK_COLUMNS, "mzs", "intensities", "peaks", "title", "id", "db")))
_UNPREFIXED_MEANINGS = (*PASSTHROUGH_MEANINGS, "id")
_PREDICTION_COMMENT = re.compile(r"^predicted by sparc-jax(, confidence [\d.]+)?(; |$)")


def format_decimal(value: float) -> str:
    """Return six significant digits without an exponent, because MS-DIAL reads 4.5e-05 as 4.5.

    Example:
        >>> format_decimal(4.5e-05)
        '0.000045'
    """
    text = f"{value:.6g}"
    return np.format_float_positional(float(text), trim="-") if "e" in text else text


def build_standard_header(record: Record, *, predicted: bool) -> dict[str, str]:
    """Return the values of `STANDARD_KEYS`. Unknown values are empty."""
    molecule, adduct = record.ion
    return {
        "id": remove_control_characters(record.id),
        NAME: remove_control_characters(record.fields.get(NAME) or record.id),
        "precursor_mz": f"{record.precursor_mz:.9f}",
        "adduct": adduct.name,
        "ionmode": "positive" if adduct.charge > 0 else "negative",
        "charge": str(adduct.charge),
        "formula": format_formula(molecule.formula.tolist()),
        "smiles": molecule.smiles,
        "inchikey": molecule.inchikey,
        "collision_energy": _format_energy(record.energy),
        "instrument_type": remove_control_characters(record.instrument),
        "mslevel": "2",
        "predicted": "true" if predicted else "",
    }


def build_library_header(record: Record, *, predicted: bool) -> dict[str, str]:
    """Return the metadata for MGF, MSP and matchms, except the retention time, whose unit depends on the format."""
    header = build_standard_header(record, predicted=predicted)
    standard_values = {header["formula"], header["inchikey"]}
    minutes = record.acquisition.retention_time_minutes
    comments = [_format_prediction_comment(record)] if predicted else []
    for key, name in build_output_keys(tuple(record.fields)).items():
        value, meaning = remove_control_characters(record.fields[key]), get_key_meaning(key)
        if meaning == "comment":
            comments.append(_PREDICTION_COMMENT.sub("", value))
        elif meaning == "rt":
            if minutes is None or parse_retention_minutes(key, value) != minutes:
                header[f"input_{name}"] = value  # without the prefix, it could be read as the retention time
        elif meaning != "property" or value not in standard_values:
            header[name] = value
    if not predicted and "fragmentation" not in map(get_key_meaning, record.fields):
        header["fragmentation_mode"] = record.acquisition.activation
    header["comment"] = "; ".join(filter(None, comments))
    return {key: value for key, value in header.items() if value}


@functools.lru_cache(maxsize=256)
def build_output_keys(keys: tuple[str, ...]) -> dict[str, str]:
    """Map each key but the name to a distinct key that is valid in every format, and is not read as a standard key."""
    names: dict[str, str] = {}
    for key in keys:
        if key == NAME:
            continue
        safe_key = re.sub(r"\W+", "_", key).strip("_").lower()
        if (
            normalize_key(safe_key) in _RESERVED_KEYS
            or get_key_meaning(safe_key) not in _UNPREFIXED_MEANINGS
            or not safe_key[:1].isalpha()
        ):
            safe_key = f"input_{safe_key}"
        name, copy_count = safe_key, 1
        while name in names.values():
            copy_count += 1
            name = f"{safe_key}_{copy_count}"
        names[key] = name
    return names


def _format_prediction_comment(record: Record) -> str:
    """MS-DIAL shows the comment of a match, but no field that it does not know."""
    confidence = record.fields.get("confidence")
    return (
        f"predicted by sparc-jax, confidence {remove_control_characters(confidence)}"
        if confidence
        else "predicted by sparc-jax"
    )


def _format_energy(energy: Energy | None) -> str:
    """mzmine splits steps at commas alone. The space after each distinguishes it from a decimal comma."""
    return str(energy).replace(";", ",") if energy else ""
