"""Collision energies in all their spellings."""

import functools
import re
from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

from sparc_jax.runtime.errors import SparcError

MAX_ENERGY = 250  # in either unit; collision cells for small molecules end near 200
_MAX_TEXT_LENGTH = 200
_MAX_EQUAL_DIFFERENCE = 0.1  # between energies that count as one setting
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d+)?"
_NORMALIZED = r"%|(?<![a-z])nce|nominal|normali[sz]ed"
_VOLTS = r"(?<![a-z])(?:e?v|(?:electron ?)?volts?)(?![a-z])"
_SPREAD = r"±|\+/-|(?<![a-z])ces(?![a-z])|spread"
_OTHER_UNIT = r"\d\s*(?:[km]e?v|k?j|kcal|ms|da|ma)(?![a-z])"
_STEP_SEPARATOR = (
    rf"{_NORMALIZED}|{_VOLTS}|{_SPREAD}|ramp(?:ed|ing)?|step(?:ped|s)?|collision|energ(?:y|ies)|hcd|cid|ce"
    r"|to|and|or|from|with|[\s\[\]()'\",;:/|=>_+&\u2013\u2212-]"
)
_NUMBER_NOT_IN_VOLTS = rf"{_NUMBER}(?![\d.]|\s*e?v)"
_STEPS = rf"{_NUMBER_NOT_IN_VOLTS}(?:\s*[,;/\u2013-]\s*{_NUMBER_NOT_IN_VOLTS})*"
_NORMALIZED_STEPS = rf"nce\W*{_STEPS}|{_STEPS}\W*?(?:{_NORMALIZED})"
_WITHOUT_VALUE = re.compile(r"\D*|#.*|err:\d+", re.IGNORECASE)  # only words, or a spreadsheet's error


class Energy(NamedTuple):
    """One energy, or the steps or the two ends of a ramp. `unit` is "eV", "NCE", or "" for a bare number."""

    values: tuple[float, ...]
    unit: str

    def to_ev(self, precursor_mz: float, bare_unit: str = "eV") -> tuple[float, ...]:
        """Return the values in eV, where eV = NCE x `precursor_mz` / 500."""
        scale = precursor_mz / 500 if (self.unit or bare_unit) == "NCE" else 1.0
        return tuple(value * scale for value in self.values)

    def __str__(self) -> str:
        values = "; ".join(f"{value:.6g}" for value in self.values)
        return f"NCE {values}" if self.unit == "NCE" else f"{values} {self.unit}".strip()


def has_energy_value(text: str) -> bool:
    """Return whether `text` may give an energy, unlike `Ramped` or `#DIV/0!`."""
    return not _WITHOUT_VALUE.fullmatch(text)


@functools.lru_cache(maxsize=4096)
def parse_energy(text: str, bare_unit: str = "") -> Energy:
    """Parse an energy, its steps or a ramp. Words before and after the numbers are ignored.

    Args:
        text: Such as `20 eV`, `-35 V`, `35 % (nominal)`, `NCE=30`, `15,30,45` or `[20.0, 30.0]`.
        bare_unit: The unit if `text` names none.

    Example:
        >>> parse_energy("Ramp 21.1-31.6 eV")
        Energy(values=(21.1, 31.6), unit='eV')
    """
    normalized_text = _replace_decimal_commas(re.sub(r"ms\^?\d", "", text.lower()[:_MAX_TEXT_LENGTH]))
    if dotted_steps := re.search(r"\d+(?:\.\d+){2,}", normalized_text):
        raise SparcError(f"the energy {dotted_steps[0]} is ambiguous: separate its steps with semicolons")
    is_volts, is_normalized = re.search(_VOLTS, normalized_text), re.search(_NORMALIZED, normalized_text)
    if is_volts and is_normalized:
        # NIST gives both units, as in "NCE=35% 21eV". In "35 eV (NCE 40)" the eV come first.
        normalized_text = re.sub(_NORMALIZED_STEPS, " ", normalized_text)
    values = [float(number) for number in re.findall(_NUMBER, normalized_text)]
    has_spread = re.search(_SPREAD, normalized_text)
    if (
        not values
        or not has_energy_value(text)
        or len(text) > _MAX_TEXT_LENGTH
        or re.search(_OTHER_UNIT, normalized_text)
        or (has_spread and len(values) != 2)
        # After an unknown word, a further number may be anything, such as an isolation width.
        or any(re.sub(_STEP_SEPARATOR, "", gap) for gap in re.split(_NUMBER, normalized_text)[1:-1])
    ):
        raise SparcError(f"{text[:40]!r} is not a collision energy such as 20 eV or NCE 35")
    if has_spread:
        values = sorted({abs(values[0] - values[1]), values[0] + values[1]})
    if max(values) > MAX_ENERGY:
        raise SparcError(f"the collision energy {text!r} is over the limit of {MAX_ENERGY}")
    return Energy(tuple(sorted(values)), "eV" if is_volts else "NCE" if is_normalized else bare_unit)


def group_energies(energies: Iterable[Energy | None]) -> dict[Energy | None, Energy | None]:
    """Map each energy to the setting that it stands for. Energies within 0.1 of each other get their rounded mean.

    An instrument that calculates the energy from the measured precursor writes another value for every scan.

    Example:
        >>> str(group_energies([Energy((23.901,), "eV"), Energy((23.903,), "eV")])[Energy((23.901,), "eV")])
        '23.9 eV'
    """
    groups: list[list[Energy]] = []
    for energy in sorted(set(filter(None, energies)), key=lambda item: (item.unit, len(item.values), item.values)):
        if groups and _is_same_setting(groups[-1][0], energy):
            groups[-1].append(energy)
        else:
            groups.append([energy])
    settings: dict[Energy | None, Energy | None] = {None: None}
    for group in groups:
        means = tuple(round(fmean(step), 1) for step in zip(*(energy.values for energy in group), strict=True))
        settings.update(dict.fromkeys(group, Energy(means, group[0].unit) if len(group) > 1 else group[0]))
    return settings


def _is_same_setting(first: Energy, second: Energy) -> bool:
    return (first.unit, len(first.values)) == (second.unit, len(second.values)) and all(
        abs(a - b) <= _MAX_EQUAL_DIFFERENCE for a, b in zip(first.values, second.values, strict=True)
    )


def _replace_decimal_commas(text: str) -> str:
    """Replace a comma between exactly two runs of digits by a point. Raise if the second run could be a step."""

    def replace_comma(match: re.Match[str]) -> str:
        first, second = match[1], match[2]
        if len(second) in (2, 3) and second[0] != "0" and int(second) <= MAX_ENERGY:
            raise SparcError(
                f"the energy {match[0]} is ambiguous: write {first}.{second} for one, or {first};{second} for two"
            )
        return f"{first}.{second}"

    is_list = re.search(r"\[[^\]]*\d", text)
    return text if is_list else re.sub(r"(?<![\d.,])(\d+),(\d+)(?![\d.,])", replace_comma, text)
