"""Ion modes and charges in all their spellings."""

import functools
import re

from sparc_jax.runtime.errors import SparcError

_SIGNS = dict.fromkeys(["positive", "positiv", "pos", "p", "+", "+ve", "1", "+1", "1+"], 1)
_SIGNS |= dict.fromkeys(["negative", "negativ", "neg", "n", "-", "-ve", "-1", "1-"], -1)
_SOURCES = r"(?:h-?|n|nano-?)?esi|apci|appi|maldi|fab|es(?=\W)"
_TEXT_AROUND_SIGN = re.compile(
    rf"(?:{_SOURCES})(?:-(?=pos|neg))?|-?(?:ion(?:i[sz]ation|s)?|mode|scan)|\.0$|[\s._:()\[\]]"
)
_CHARGE = re.compile(r"([+-]?)(\d{0,3})(?:[.,]0*)?([+-]?)")


@functools.lru_cache(maxsize=1024)
def find_polarity(text: str) -> int:
    """Return +1 or -1 for `positive`, `Neg.`, `ESI(-)`, `negative ion mode` and the like, and 0 for anything else."""
    return _SIGNS.get(_TEXT_AROUND_SIGN.sub("", _normalize_minus_signs(text).lower()), 0)


def is_ion_source(text: str) -> bool:
    """Return whether `text` names only an ion source, such as ESI."""
    return bool(re.fullmatch(_SOURCES, text.lower()))


def parse_polarity(text: str) -> int:
    """Return +1 or -1, or raise if `text` is not a known spelling of an ion mode."""
    if sign := find_polarity(text):
        return sign
    raise SparcError(f"the ion mode {text[:40]!r} is neither positive nor negative")


@functools.lru_cache(maxsize=1024)
def parse_charge(text: str) -> tuple[int, int]:
    """Return the magnitude and the sign of a charge. The sign is 0 if absent: GNPS writes CHARGE=1 in either mode."""
    match = _CHARGE.fullmatch(re.sub(r"[\s\[\]]", "", _normalize_minus_signs(text)))
    if not match or (match[1] and match[3]):
        raise SparcError(f"{text[:40]!r} is not one charge such as 1+ or 1-")
    magnitude, sign = int(match[2] or 1), match[1] or match[3]
    return magnitude, _SIGNS.get(sign, 0) if magnitude else 0


def _normalize_minus_signs(text: str) -> str:
    return text.replace("\u2212", "-").replace("\u2013", "-")
