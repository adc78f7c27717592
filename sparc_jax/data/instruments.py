"""Instrument names, reduced to the kinds that fragment differently."""

import functools
import re
import unicodedata
from collections.abc import Collection

from sparc_jax.data.activation import classify_activation

# The first pattern that matches decides. In a name, each run of punctuation has become one space.
_PATTERN_BY_KIND = {
    "timsTOF": r"tims ?(tof|metabo|ultra|omni)",
    "IT-FT": r"(\b|esi|apci)[lq]?it ?ft|ltq ?ft",
    "IT-TOF": r"(\b|esi|apci)[lq]?it ?tof",
    "Astral": r"astral",
    "QTOF": r"tof|time of flight|maxis|synapt|xevo ?g|x500|qstar|lcms ?90\d0|(?<!electron )\bimpact"
    r"|\b(compact|mrt|vion|cyclic ims)\b",
    "FT-ICR": r"(\b|ft)icr\b|cyclotron|solarix|scimax|mrms",
    "Orbitrap": r"orbi|\bq ?ft\b|exactive|exploris|excedion|\bfusion|lumos|\bft ?ms\b|\bhcd\b",
    "QQQ": r"qq|triple ?quad|\bq ?trap|tsq|(\b|xevo)tq|quattro|evoq|\bapi ?[2-5]\d00|lcms ?80\d\d|sciex 7500",
    "Ion trap": r"ion ?trap|\b(ltq|lcq|lxq|itq|hct)|amazon|esquire|velos|stellar|(\b|esi)[lq]?it$",
}
_FAMILY_BY_KIND = {"timsTOF": "QTOF", "Astral": "Orbitrap"}
_FALLBACK_BY_KIND = {"IT-FT": "Orbitrap", "FT-ICR": "Orbitrap"}
_MODELS_WITH_ION_TRAP = r"ltq|velos|elite|\bfusion|lumos|eclipse|ascend|\bi[dq] ?x|tribrid"
_MODELS_WITHOUT_ION_TRAP = r"exactive|exploris|excedion|astral|\bq ?ft\b"
_UNIT_RESOLUTION_KINDS = ("QQQ", "Ion trap")


@functools.lru_cache(maxsize=1024)
def classify_instrument(*names: str, fragmentation: str = "") -> str:
    """Return the kind of the first recognised name, or else the first name that is not generic.

    A hybrid of an ion trap and an Orbitrap is "Orbitrap" with HCD, and "IT-FT" with the trap's CID.

    Example:
        >>> classify_instrument("Xevo TQ-S micro"), classify_instrument("Waters instrument model")
        ('QQQ', '')
    """
    texts = [re.sub(r"[^a-z\d]+", " ", unicodedata.normalize("NFKC", name).lower()).strip() for name in names]
    kinds = [kind for text in texts for kind, pattern in _PATTERN_BY_KIND.items() if re.search(pattern, text)]
    if not kinds:
        return next((name for name in names if name and not name.lower().endswith("instrument model")), "")
    kind = next((kind for kind in kinds if _FAMILY_BY_KIND.get(kind) == kinds[0]), kinds[0])
    if kind not in ("Orbitrap", "IT-FT"):
        return kind
    description = " ".join(texts).replace(" etd", "")  # in a model's name, ETD is only an option
    activation = classify_activation(f"{description} {fragmentation}")
    if activation == "HCD" or re.search(_MODELS_WITHOUT_ION_TRAP, description):
        return "Orbitrap"
    return "IT-FT" if activation == "CID" and re.search(_MODELS_WITH_ION_TRAP, description) else kind


def get_instrument_family(kind: str) -> str:
    """Return the broader name under which a model may know `kind`."""
    return _FAMILY_BY_KIND.get(kind, kind)


def find_nearest_instrument(kind: str, known: Collection[str]) -> str | None:
    """Return the family of `kind` if it is among `known`, or else the most similar of `known`, or else None."""
    return next((name for name in (get_instrument_family(kind), _FALLBACK_BY_KIND.get(kind)) if name in known), None)


def has_unit_resolution(kind: str) -> bool:
    """Return whether instruments of `kind` resolve only nominal masses."""
    return kind in _UNIT_RESOLUTION_KINDS
