"""The values of a row, indexed by what their keys mean."""

from collections.abc import Collection, Iterable, Mapping

from sparc_jax.io.keys import NAME, get_key_meaning, get_key_priority, normalize_key

EMPTY_VALUES = frozenset(
    ["", "n/a", "na", "n.a.", "n.d.", "nan", "none", "null", "unknown", "-", "#n/a", "[]", "inchi=n/a"]
)
_JOINERS = "\u200c\u200d"  # invisible, but part of the spelling in some scripts
_SINGLE_VALUED_MEANINGS = ("adduct", "precursor", "energy", "structure", "polarity")
_NO_VALUES: Mapping[str, str] = {}


def remove_control_characters(text: str) -> str:
    """Return `text`, stripped, with a space for each line break, tab or other control character."""
    if not text.isprintable():
        text = "".join(c if c.isprintable() or c in _JOINERS else " " for c in text)
    return text.strip()


class RowValues:
    """The non-empty values of the keys that have a meaning, unless that is one of `ignored_meanings`.

    Attributes:
        conflict: Describes the first key that has two different values; empty if there is none.
    """

    def __init__(self, fields: Iterable[tuple[str, str]], ignored_meanings: Collection[str] = ()) -> None:
        self._by_meaning: dict[str, dict[str, str]] = {}
        self.conflict = ""
        for key, text in sorted(fields, key=lambda item: get_key_priority(item[0])):
            meaning = get_key_meaning(key)
            if meaning is None or meaning in ignored_meanings:
                continue
            if meaning != "structure":
                value = remove_control_characters(text)
            else:
                value = text if text.rstrip().endswith("M  END") else remove_control_characters(text).strip('"')
            is_literal = meaning in ("id", NAME) or (meaning == "polarity" and value == "-")
            if not value or (value.lower() in EMPTY_VALUES and not is_literal):
                continue
            first_value = self._by_meaning.setdefault(meaning, {}).setdefault(normalize_key(key), value)
            if first_value != value and meaning in _SINGLE_VALUED_MEANINGS and not self.conflict:
                self.conflict = f"it gives {key} twice, as {first_value[:40]!r} and {value[:40]!r}"

    def get_all(self, meaning: str) -> Mapping[str, str]:
        """Return the values of `meaning` by their normalised keys, in order of priority."""
        return self._by_meaning.get(meaning, _NO_VALUES)

    def get_first(self, meaning: str) -> str:
        """Return the value of `meaning` whose key has the highest priority, or an empty string."""
        return next(iter(self._by_meaning[meaning].values())) if meaning in self._by_meaning else ""
