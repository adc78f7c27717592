"""Count the assumptions that were made about conditions, for the user's information."""

from collections import Counter
from collections.abc import Iterable, Sequence

from sparc_jax.data.acquisition import Acquisition
from sparc_jax.data.query import Query
from sparc_jax.validation.conditions import DEFAULT_ENERGY_EV, ConditionDefaults
from sparc_jax.validation.coverage import is_covered


def count_assumptions(queries: Sequence[Query], defaults: ConditionDefaults, description: str) -> Counter[str]:
    """Count, by message, the assumptions about these queries or references, which messages call `description`."""
    subject, card = description.capitalize(), defaults.model.card
    counts: Counter[str] = Counter()
    if not card.learned_missing_energy:
        message = f"{subject} with no collision energy, taken as {DEFAULT_ENERGY_EV:.0f} eV"
        counts[message] = sum(query.energy is None for query in queries)
    counts.update(count_acquisition_assumptions((query.acquisition for query in queries), defaults, description))
    treatment = "the mixture of their steps" if defaults.model.mixes_energies else "their mean"
    message = f"{subject} with stepped or ramped energies, taken as {treatment}"
    counts[message] = sum(len(query.energy.values) > 1 for query in queries if query.energy)
    if card.coverage is not None:
        message = (
            f"{subject} with an adduct or energy that this model was not specialised on, where its source may do better"
        )
        counts[message] = sum(not is_covered(query, card.coverage) for query in queries)
    counts[f"{subject} given as salts, reduced to the parent"] = sum(query.molecule.desalted for query in queries)
    return counts


def count_acquisition_assumptions(
    acquisitions: Iterable[Acquisition], defaults: ConditionDefaults, description: str
) -> Counter[str]:
    """Count the assumed energy units and instruments."""
    subject = description.capitalize()
    counts: Counter[str] = Counter()
    for acquisition in acquisitions:
        if acquisition.energy and acquisition.get_origin("energy_unit") not in ("stated", "inferred"):
            counts[f"{subject} whose energy has no unit, read as {acquisition.energy.unit} (see --energy-unit)"] += 1
        if acquisition.get_origin("instrument") == "library":
            counts[f"{subject} with no instrument, given the library's ({acquisition.instrument})"] += 1
        if not defaults.is_trained_instrument(acquisition.instrument):
            substitute = defaults.resolve_instrument(acquisition.instrument)
            counts[f"{subject} with no instrument that the model was trained on, taken as {substitute}"] += 1
    return counts
