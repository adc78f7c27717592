"""The controlled-vocabulary terms and user parameters of an mzML element."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple
from xml.etree.ElementTree import Element

from sparc_jax.io.numbers import parse_number

# Terms are looked up by name. These have had other names in earlier releases of the vocabulary.
_NAME_BY_ACCESSION = {
    "MS:1000016": "scan start time",
    "MS:1000127": "centroid spectrum",
    "MS:1000128": "profile spectrum",
    "MS:1000138": "normalized collision energy",
    "MS:1000422": "beam-type collision-induced dissociation",
    "MS:1000744": "selected ion m/z",
}
_UNIT_SYMBOLS = {
    **dict.fromkeys(("electronvolt", "UO:0000266", "volt", "UO:0000218"), "eV"),
    **dict.fromkeys(("percent", "UO:0000187"), "%"),
    **dict.fromkeys(("second", "UO:0000010"), "s"),
    **dict.fromkeys(("minute", "UO:0000031"), "min"),
}


class Term(NamedTuple):
    """A parameter's value, and the symbol or else the name of its unit."""

    value: str
    unit: str


Terms = dict[str, list[Term]]  # by name; a name may occur several times
TermGroups = Mapping[str, Terms]  # the referenceable parameter groups, by id


def get_local_name(element: Element) -> str:
    """Return an element's tag without its namespace."""
    return element.tag.rpartition("}")[2]


def read_terms(elements: Iterable[Element], groups: TermGroups) -> Terms:
    """Return the parameters that are children of `elements`, and those of the groups that they refer to."""
    terms: Terms = {}
    for child in (child for element in elements for child in element):
        tag = get_local_name(child)
        if tag in ("cvParam", "userParam"):
            name = _NAME_BY_ACCESSION.get(child.get("accession", "")) or child.get("name", "")
            unit_name = child.get("unitName", "")
            unit = _UNIT_SYMBOLS.get(child.get("unitAccession", "")) or _UNIT_SYMBOLS.get(unit_name, unit_name)
            terms.setdefault(name, []).append(Term(child.get("value", ""), unit))
        elif tag == "referenceableParamGroupRef":
            for name, values in groups.get(child.get("ref", ""), {}).items():
                terms.setdefault(name, []).extend(values)
    return terms


def get_text(terms: Terms, name: str) -> str:
    """Return the first value of the term `name`, or an empty string."""
    return terms[name][0].value if name in terms else ""


def get_number(terms: Terms, name: str) -> float:
    """Return the first value of the term `name` as a number, or 0 if it has none."""
    return parse_number(get_text(terms, name) or "0")
