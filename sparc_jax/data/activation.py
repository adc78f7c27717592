"""Dissociation methods, from their names and abbreviations."""

import functools
import re

# The first match decides, so a combined method such as EThcD counts as its non-collisional part.
_PATTERN_BY_METHOD = {
    "EAD": r"\b(ead|eid|eieio)\b|electron.(activated|induced)",
    "ECD": r"\becd\b|electron.capture",
    "ETD": r"\b(n?etd|et(hc|ci|ca)d)\b|electron.transfer",
    "UVPD": r"\buvpd\b|ultraviolet",
    "IRMPD": r"\b(ir)?mpd\b|infrared",
    "photodissociation": r"photo.?dissociation",
    "OAD": r"\boad\b|oxygen.attachment",
    "PSD": r"\b(psd|lift)\b|post.source",
    "HCD": r"hcd|beam.type|high(er)?.energy",
    "CID": r"\b(cid|cad|pqd)|collision(ally)?.(induced|activated)|pulsed q",
}


@functools.lru_cache(maxsize=1024)
def classify_activation(text: str) -> str:
    """Return the dissociation method that `text` names, or an empty string. "HCD" is any beam-type CID.

    Example:
        >>> classify_activation("electron activated dissociation"), classify_activation("35 (HCD)")
        ('EAD', 'HCD')
    """
    words = text.lower().replace("_", " ")
    return next((method for method, pattern in _PATTERN_BY_METHOD.items() if re.search(pattern, words)), "")


def is_non_collisional(activation: str) -> bool:
    """Return whether `activation` is a known method whose fragments do not come from collisions."""
    return activation not in ("", "CID", "HCD")
