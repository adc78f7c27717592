"""The precursor of a row: its adduct, polarity, charge and m/z."""

import re

from sparc_jax.chem.adducts import Adduct, parse_adduct
from sparc_jax.io.keys import NAME
from sparc_jax.io.numbers import parse_number
from sparc_jax.io.polarity import find_polarity, is_ion_source, parse_charge, parse_polarity
from sparc_jax.io.values import EMPTY_VALUES, RowValues
from sparc_jax.runtime.errors import SparcError

_UNKNOWN_ADDUCT = re.compile(r"\[M ?[+-] ?\?\](\d?[+-])")  # as SIRIUS writes it


def find_adduct_text(values: RowValues) -> str:
    """Return the adduct as it is written, or an empty string."""
    for key, value in values.get_all("adduct").items():
        # `ionization` and `ion` may name the source, as in ESI+ or MALDI.
        if not key.startswith("ion") or re.match(r"\[?\d?M\b", value):
            return value
    return ""


def read_adduct(values: RowValues) -> Adduct | None:
    """Return the stated adduct, or else the one that ends the name."""
    if text := find_adduct_text(values):
        return None if _UNKNOWN_ADDUCT.fullmatch(text) else parse_adduct(text)
    last_word = values.get_first(NAME).rpartition(" ")[2]
    try:
        return parse_adduct(last_word) if re.match(r"\[?\d?M[+-][A-Z\d]", last_word) else None
    except SparcError:
        return None  # a name may end in anything


def read_polarity(values: RowValues, adduct: Adduct | None) -> int:
    """Return the polarity of the adduct and the ion mode, or else of a source such as ESI-, or else 0.

    Raises:
        SparcError: If they contradict each other.
    """
    polarities = {}
    if adduct:
        polarities[f"adduct {adduct.name}"] = 1 if adduct.charge > 0 else -1
    elif charge := _find_unknown_adduct_charge(values):
        polarities[f"adduct {find_adduct_text(values)}"] = parse_charge(charge)[1]
    for key, value in values.get_all("polarity").items():
        if not (key.startswith("ioni") and is_ion_source(value)):
            polarities[f"ion mode {value!r}"] = parse_polarity(value)
    if not polarities:
        return find_polarity(values.get_all("adduct").get("ionization", ""))
    first, *others = polarities
    if opposite := next((other for other in others if polarities[other] != polarities[first]), ""):
        raise SparcError(f"its {first} contradicts its {opposite}")
    return polarities[first]


def read_charge_sign(values: RowValues, adduct: Adduct | None) -> int:
    """Return the sign of the stated charge, or 0.

    Raises:
        SparcError: If the charge is multiple, and `adduct` does not have that charge.
    """
    # PEPMASS continues with an intensity and then a charge. A signed charge may come without the intensity.
    words = _split_precursor(values)[1:]
    pepmass_charges = [word for index, word in enumerate(words) if index == 1 or word.endswith(("+", "-"))]
    first_sign = 0
    for text in (*pepmass_charges, values.get_first("charge"), _find_unknown_adduct_charge(values)):
        if text.lower() in EMPTY_VALUES:
            continue
        magnitude, sign = parse_charge(text)
        if magnitude > 1 and adduct is None:
            raise SparcError(f"its charge is {text}, and only singly charged ions are supported")
        if magnitude > 1 and adduct and magnitude != abs(adduct.charge):
            raise SparcError(f"its adduct {adduct.name} contradicts its charge {text}")
        first_sign = first_sign or sign
    return first_sign


def read_precursor_mz(values: RowValues) -> float | None:
    """Return the stated precursor m/z, if it is positive."""
    words = _split_precursor(values)
    precursor_mz = parse_number(words[0]) if words else 0
    return precursor_mz if precursor_mz > 0 else None


def _find_unknown_adduct_charge(values: RowValues) -> str:
    match = _UNKNOWN_ADDUCT.fullmatch(find_adduct_text(values))
    return match[1] if match else ""


def _split_precursor(values: RowValues) -> list[str]:
    """Return the m/z, and for PEPMASS the words after it. matchms holds that line as a tuple."""
    for key, text in values.get_all("precursor").items():
        words = re.split(r"(?:[\s/;]|,(?=\s|$|\d+\.\d+$)(?<!\b\d,))+", text.strip("()[]"))
        return words if key == "pepmass" else words[:1]
    return []
