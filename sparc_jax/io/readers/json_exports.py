"""The JSON exports of GNPS, MoNA, mzmine and matchms, and MassSpecGym's candidate lists."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sparc_jax.io.keys import get_key_meaning
from sparc_jax.io.raw import RawRecord
from sparc_jax.io.readers.text import Lines
from sparc_jax.runtime.errors import SparcError

MAX_JSON_LENGTH = 1_000_000_000
_OBJECT_SEPARATOR = re.compile(r"[\s,\[\]]*")


def read_json(lines: Lines, path: Path) -> Iterator[RawRecord]:
    """Yield the records of an array of objects, or of one object on each line."""
    text, decoder = _join_lines(lines, path), json.JSONDecoder()
    line_number, object_start, position = 1, 0, 0
    while (position := _OBJECT_SEPARATOR.match(text, position).end()) < len(text):  # type: ignore[union-attr]
        line_number, object_start = line_number + text.count("\n", object_start, position), position
        try:
            item, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            yield RawRecord(line_number, error=f"the JSON is invalid from this line on ({error})")
            return
        try:
            if isinstance(item.get("compound"), list):
                yield _read_mona_object(line_number, item)
            elif _is_candidate_mapping(item):
                yield from _read_candidate_mapping(line_number, item)
            else:
                yield _read_flat_object(line_number, item)
        except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
            yield RawRecord(line_number, error="it is not laid out as a GNPS, MoNA or mzmine spectrum")


def _join_lines(lines: Lines, path: Path) -> str:
    parts, length = [], 0
    for _, line in lines:
        parts.append(line)
        if (length := length + len(line)) > MAX_JSON_LENGTH:
            raise SparcError(
                f"{path} is over the limit of {MAX_JSON_LENGTH:,} characters for JSON; use the MSP or MGF export."
            )
    return "".join(parts)


def _is_candidate_mapping(item: dict[str, Any]) -> bool:
    """Return whether `item` maps names that are not keys of a spectrum to lists of strings."""
    return bool(item) and all(
        isinstance(value, list) and all(isinstance(part, str) for part in value) and get_key_meaning(key) != "structure"
        for key, value in item.items()
    )


def _read_candidate_mapping(line_number: int, item: dict[str, list[str]]) -> Iterator[RawRecord]:
    for query, candidates in item.items():
        for smiles in candidates:
            yield RawRecord(line_number, [("id", smiles), ("smiles", smiles), ("query", query)])


def _read_flat_object(line_number: int, item: dict[str, Any]) -> RawRecord:
    peaks = item.pop("peaks_json", None) or item.pop("peaks", [])
    table = np.array(json.loads(peaks) if isinstance(peaks, str) else peaks, float)
    fields = [(key, str(value)) for key, value in item.items() if _is_flat_value(value)]
    return RawRecord(line_number, fields, table.reshape(len(table), 2))


def _is_flat_value(value: Any) -> bool:
    """Return whether a value is text, a number, or a list of those, such as stepped energies."""
    parts = value if isinstance(value, list) else [value]
    return bool(parts) and all(isinstance(part, str | int | float) for part in parts)


def _read_mona_object(line_number: int, item: dict[str, Any]) -> RawRecord:
    compound = item["compound"][0]
    fields = {"id": item.get("id", ""), "inchi": compound.get("inchi", "")}
    fields["name"] = next((name["name"] for name in compound.get("names", [])), "")
    for entry in (*item.get("metaData", []), *compound.get("metaData", [])):
        key = entry["name"].lower()
        meaning = get_key_meaning(key)
        if (meaning or key == "license") and not fields.get(key):
            fields[key] = f"{entry['value']} {entry.get('unit') or ''}" if meaning == "rt" else entry["value"]
    peak_lines = str(item["spectrum"]).replace(":", "\t").split(" ") if item["spectrum"] else []
    return RawRecord(line_number, [(key, str(value)) for key, value in fields.items()], peak_lines)
