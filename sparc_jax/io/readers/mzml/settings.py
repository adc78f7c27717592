"""The instrument, the activation and the collision energy of an mzML scan."""

import re
from typing import NamedTuple
from xml.etree.ElementTree import Element

from sparc_jax.data.activation import classify_activation
from sparc_jax.data.instruments import classify_instrument, get_instrument_family
from sparc_jax.io.numbers import parse_number
from sparc_jax.io.readers.mzml.params import Term, TermGroups, Terms, get_text, read_terms

_THERMO_NAME = re.compile(r"thermo|finnigan|\bl[tcx]q|velos|stellar|^controllerType=|^(FT|IT|AS)MS ", re.IGNORECASE)
_FILTER_ACTIVATION = re.compile(r"@([a-z]+)(\d+\.?\d*)?")  # as in 195.0877@hcd35.00
_FILTER_ROUNDING = 0.01
_TERMS_BESIDE_MODEL = ("instrument serial number", "customization")
# The terms that give an energy, in order of priority, and the unit that each implies.
_ENERGY_TERMS = (
    (("collision energy steps",), ""),
    (("percent collision energy ramp start", "percent collision energy ramp end"), "%"),
    (("normalized collision energy",), "%"),
    (("collision energy ramp start", "collision energy ramp end"), ""),
    (("collision energy",), ""),
)


class InstrumentConfiguration(NamedTuple):
    """An instrument's model, and the terms of each of its analysers in the order of the ions' path."""

    model: str = ""
    analyzers: tuple[str, ...] = ()


def read_configuration(element: Element, groups: TermGroups) -> InstrumentConfiguration:
    """Read an `instrumentConfiguration`. Its model is free text, or else a term without a value."""
    terms = read_terms([element], groups)
    models = [name for name in terms if not get_text(terms, name) and name not in _TERMS_BESIDE_MODEL]
    analyzers = (" ".join(read_terms([item], groups)) for item in element.iterfind("{*}componentList/{*}analyzer"))
    return InstrumentConfiguration(" ".join([*models, get_text(terms, "instrument model")]).strip(), tuple(analyzers))


def read_settings(
    configuration: InstrumentConfiguration, activation_terms: Terms, filter_string: str, scan_id: str
) -> list[tuple[str, str]]:
    """Return a scan's instrument, fragmentation mode and collision energy, as fields."""
    reactions = _FILTER_ACTIVATION.findall(filter_string)
    activation = classify_activation(" ".join([*activation_terms, *(method for method, _ in reactions)]))
    is_thermo = bool(reactions) or any(map(_THERMO_NAME.search, (configuration.model, scan_id, filter_string)))
    instrument = _classify_scan_instrument(configuration, activation, filter_string, is_thermo=is_thermo)
    is_thermo |= get_instrument_family(instrument) in ("Orbitrap", "IT-FT")
    energies = _read_energies(activation_terms)
    if is_thermo and instrument != "QQQ":
        energies = _remove_ev_labels(energies, reactions[0][1] if reactions else "")
    elif activation == "HCD":
        activation = "CID"  # the other vendors' name for beam-type dissociation
    energy = "; ".join(f"{energy.value} {energy.unit}".strip() for energy in energies)
    return [("instrument", instrument), ("fragmentation_mode", activation), ("collision_energy", energy)]


def _classify_scan_instrument(
    configuration: InstrumentConfiguration, activation: str, filter_string: str, *, is_thermo: bool
) -> str:
    analyzers = configuration.analyzers
    analyzer_kind = "QQQ" if analyzers[-2:] == ("quadrupole",) * 2 else classify_instrument(*analyzers[-1:])
    if filter_string.startswith("ITMS"):
        analyzer_kind = "Ion trap"
    elif filter_string.startswith("FTMS") or (is_thermo and analyzer_kind == "FT-ICR"):
        analyzer_kind = "IT-FT"  # converters label the analyser of an unknown Orbitrap as FT-ICR
    elif analyzer_kind in analyzers:
        analyzer_kind = ""  # not recognised
    if analyzer_kind == "Ion trap" and classify_instrument(configuration.model) != "QQQ":
        return analyzer_kind  # a hybrid's scan in its ion trap has unit resolution, whatever the model
    return classify_instrument(configuration.model, analyzer_kind, fragmentation=activation)


def _read_energies(activation_terms: Terms) -> list[Term]:
    """Return the distinct steps, or the ends of a ramp. Converters write 0 if the energy is unavailable."""
    for names, implied_unit in _ENERGY_TERMS:
        energies = [
            Term(value, implied_unit or term.unit)
            for name in names
            for term in activation_terms.get(name, [])
            for value in re.findall(r"[^\s,;\[\]]+", term.value)
        ]
        if any(parse_number(energy.value) for energy in energies):
            return list(dict.fromkeys(energies))
    return []


def _remove_ev_labels(energies: list[Term], filter_setting: str) -> list[Term]:
    """Converters label the setting of a Thermo method as eV, although it is usually an NCE.

    A single energy that differs from the filter string's is a step or was converted, so the latter is taken.
    """
    if any(energy.unit == "%" for energy in energies):
        return energies
    setting = float(filter_setting or 0)
    if setting and len(energies) < 2 and all(abs(parse_number(e.value) - setting) > _FILTER_ROUNDING for e in energies):
        return [Term(filter_setting, "")]
    return [Term(energy.value, "") for energy in energies]
