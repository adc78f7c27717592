"""The `Acquisition` of a row, and whether it is that of a collisional MS2 spectrum."""

import contextlib
import re

from sparc_jax.data.acquisition import Acquisition
from sparc_jax.data.activation import classify_activation, is_non_collisional
from sparc_jax.data.energy import Energy, has_energy_value, parse_energy
from sparc_jax.data.instruments import classify_instrument
from sparc_jax.io.keys import NAME
from sparc_jax.io.numbers import parse_number
from sparc_jax.io.raw import RawRecord
from sparc_jax.io.values import RowValues
from sparc_jax.runtime.errors import SparcError

_ELECTRON_IONIZATION = re.compile(r"^(GC[- ])?EI\b|; (GC-)?EI-")
_PREDICTION_MARK = re.compile(r"^predicted by sparc-jax|in-silico MS/MS by|^in[- ]silico\b", re.IGNORECASE)
_BARE_ZERO = re.compile(r"\[?0+([.,]0*)?\]?")  # exporters write it when the energy is unavailable


def build_acquisition(
    raw: RawRecord, values: RowValues, polarity: int, precursor_mz: float | None, retention_time_minutes: float | None
) -> Acquisition:
    """Return the conditions that the row states."""
    # Without a key for it, the method is often written beside the energy, as in "35 HCD".
    fragmentation = values.get_first("fragmentation") or values.get_first("energy")
    return Acquisition(
        instrument=classify_instrument(*values.get_all("instrument").values(), fragmentation=fragmentation),
        activation=classify_activation(fragmentation),
        polarity=polarity,
        energy=_read_energy(values, raw.dialect.energy_unit),
        isolation_window=raw.isolation_window or _read_isolation_window(values, precursor_mz),
        scan_type=raw.scan_type or _read_scan_type(values),
        retention_time_minutes=retention_time_minutes,
        is_predicted=_is_predicted(values),
    )


def find_acquisition_error(acquisition: Acquisition) -> str:
    """Return why a spectrum with these conditions is not a collisional MS2 spectrum, or an empty string."""
    if acquisition.scan_type == "EI":
        return "it is an electron-ionisation (EI) spectrum, not MS2"
    if acquisition.scan_type:
        return f"it is an {acquisition.scan_type} spectrum, not MS2"
    if is_non_collisional(acquisition.activation):
        return f"its activation is {acquisition.activation}, which is not collisional (CID or HCD)"
    return ""


def find_energy_field(values: RowValues) -> tuple[str, str]:
    """Return the normalised key and the text of the first field that gives an energy, or two empty strings."""
    for key, text in values.get_all("energy").items():
        if has_energy_value(text) and not _BARE_ZERO.fullmatch(text):
            return key, text
    return "", ""


def _read_energy(values: RowValues, format_unit: str) -> Energy | None:
    key, text = find_energy_field(values)
    if not text:
        return None
    return parse_energy(text, "eV" if key.endswith("ev") else "NCE" if re.search("nce|normal", key) else format_unit)


def _read_isolation_window(values: RowValues, precursor_mz: float | None) -> tuple[float, float] | None:
    if precursor_mz and (text := values.get_first("isolation_width")):
        with contextlib.suppress(SparcError):  # any other text is only passed through
            if (half_width := parse_number(text.split()[0]) / 2) > 0:
                return precursor_mz - half_width, precursor_mz + half_width
    return None


def _read_scan_type(values: RowValues) -> str:
    texts = (text for meaning in ("instrument", "adduct", NAME) for text in values.get_all(meaning).values())
    if any(map(_ELECTRON_IONIZATION.search, texts)):
        return "EI"
    if values.get_first("merge_type").lower().startswith("correlated"):  # mzmine's isotope and adduct peaks
        return "MS1"
    for text in values.get_all("level").values():
        if level := re.fullmatch(r"(?:ms)?([13-9])(?:\.0)?|ms", text.lower()):
            return f"MS{level[1] or 1}"
    return ""


def _is_predicted(values: RowValues) -> bool:
    """The comment counts too, because MS-DIAL keeps it and drops the key `predicted`."""
    if stated := values.get_first("predicted"):
        return stated.lower() in ("true", "yes", "1")
    return any(_PREDICTION_MARK.search(values.get_first(meaning)) for meaning in (NAME, "instrument", "comment"))
