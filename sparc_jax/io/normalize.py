"""From the keys and values of any format to a `Record`."""

from collections.abc import Collection

import numpy as np

from sparc_jax.data.record import NO_PEAKS, OVERRULED_CHARGE, Record, Rejection
from sparc_jax.io.conditions import build_acquisition, find_acquisition_error, find_energy_field
from sparc_jax.io.identifiers import find_identifiers
from sparc_jax.io.keys import NAME, PASSTHROUGH_MEANINGS, get_key_meaning, normalize_key
from sparc_jax.io.numbers import check_peaks, parse_peaks
from sparc_jax.io.precursors import find_adduct_text, read_adduct, read_charge_sign, read_polarity, read_precursor_mz
from sparc_jax.io.raw import RawRecord
from sparc_jax.io.retention import find_retention_minutes, with_time_unit
from sparc_jax.io.values import RowValues, remove_control_characters
from sparc_jax.runtime.errors import SparcError

_ION_MEANINGS = ("adduct", "energy", "instrument", "precursor", "polarity", "charge")


def normalize_record(
    raw: RawRecord, file: str, row_number: int, default_polarity: int = 0, *, structures_only: bool = False
) -> Record | Rejection:
    """Interpret a row.

    Args:
        raw: The row.
        file: The name of its file.
        row_number: Its position in the file, from 1, which is the id of a row that states none.
        default_polarity: The user's polarity, which takes precedence over the sign of a charge.
        structures_only: Whether to pass the keys that describe an ion through, instead of interpreting them.
    """
    ignored_meanings = _ION_MEANINGS if structures_only else ()
    values = RowValues(raw.fields, ignored_meanings)
    row_id, feature_id = find_identifiers(raw, values)
    row_id = row_id or str(row_number)
    try:
        if raw.error or values.conflict:
            raise SparcError(raw.error or values.conflict)
        adduct = read_adduct(values)
        stated_polarity, charge_sign = read_polarity(values, adduct), read_charge_sign(values, adduct)
        polarity = stated_polarity or default_polarity or charge_sign
        precursor_mz = read_precursor_mz(values)
        fields = _collect_passthrough_fields(raw, values, row_id, ignored_meanings)
        acquisition = build_acquisition(raw, values, polarity, precursor_mz, find_retention_minutes(fields))
    except SparcError as error:
        return Rejection(file, raw.line, row_id, str(error))
    if not stated_polarity and default_polarity * charge_sign < 0:
        fields[OVERRULED_CHARGE] = f"{charge_sign:+d}"
    mz, intensity, peak_error = _read_peaks(raw, values)
    return Record(
        id=row_id,
        file=file,
        line=raw.line,
        structure=values.get_first("structure"),
        adduct=adduct,
        precursor_mz=precursor_mz,
        acquisition=acquisition,
        mz=mz,
        intensity=intensity,
        fields=fields,
        peak_error=raw.peak_error or find_acquisition_error(acquisition) or peak_error,
        feature_id=feature_id,
        ms1_peaks=_read_ms1_peaks(raw),
    )


def _collect_passthrough_fields(
    raw: RawRecord, values: RowValues, row_id: str, ignored_meanings: Collection[str]
) -> dict[str, str]:
    """Return the name, and every field whose value the record does not hold elsewhere."""
    fields: dict[str, str] = {}
    for key, text in raw.fields:
        meaning, normalized_key = get_key_meaning(key), normalize_key(key)
        is_interpreted = not (meaning in PASSTHROUGH_MEANINGS or meaning == "property" or meaning in ignored_meanings)
        if meaning and is_interpreted and not _is_superseded(values, meaning, normalized_key, row_id):
            continue
        value = remove_control_characters(text)
        if normalized_key in raw.dialect.keys_in_seconds:
            value = with_time_unit(value, "s")
        if value and fields.get(key) != value:
            fields[key] = f"{fields[key]}; {value}" if key in fields else value
    if name := values.get_first(NAME):
        fields[NAME] = name
    return fields


def _is_superseded(values: RowValues, meaning: str, normalized_key: str, row_id: str) -> bool:
    """Return whether the key has a value that differs from the one that was read for its meaning."""
    value = values.get_all(meaning).get(normalized_key)
    if value is None or normalized_key in ("molfile", "computedsmiles", "computedinchi"):
        return False
    if meaning == "adduct":
        return value != find_adduct_text(values)
    if meaning == "energy":
        return value != find_energy_field(values)[1]
    if meaning == "id":
        return value != row_id
    return meaning in (NAME, "structure") and value != values.get_first(meaning)


def _read_peaks(raw: RawRecord, values: RowValues) -> tuple[np.ndarray, np.ndarray, str]:
    """Return the m/z, the intensities, and why they are unusable."""
    if raw.peak_error:
        return NO_PEAKS, NO_PEAKS, raw.peak_error
    count_text = values.get_first("peak_count")
    stated_count = int(count_text) if count_text.isdecimal() and len(count_text) < 20 else None
    try:
        peaks = _parse_and_check_peaks(raw.peaks, len(raw.peaks) if raw.dialect.has_one_peak_per_line else stated_count)
    except SparcError as error:
        return NO_PEAKS, NO_PEAKS, str(error)
    if stated_count not in (None, len(peaks)):
        return peaks[:, 0], peaks[:, 1], f"it announces {stated_count} peaks but has {len(peaks)}"
    return peaks[:, 0], peaks[:, 1], values.get_first("peak_error")


def _read_ms1_peaks(raw: RawRecord) -> np.ndarray | None:
    if raw.ms1_peaks is None or not len(raw.ms1_peaks):
        return None
    try:
        return _parse_and_check_peaks(raw.ms1_peaks, len(raw.ms1_peaks))
    except SparcError:
        return None  # the MS2 spectrum is usable without them


def _parse_and_check_peaks(peaks: list[str] | np.ndarray, expected_count: int | None) -> np.ndarray:
    table = peaks if isinstance(peaks, np.ndarray) else parse_peaks(peaks, expected_count)
    check_peaks(table)
    return table
