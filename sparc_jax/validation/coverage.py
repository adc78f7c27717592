"""Which adducts, energies and instruments a set of references covers."""

import collections
import statistics
from collections.abc import Sequence

import numpy as np

from sparc_jax.chem.adducts import Adduct
from sparc_jax.data.instruments import get_instrument_family
from sparc_jax.data.query import Query, Reference
from sparc_jax.validation.conditions import ConditionDefaults

# A condition counts as covered by this many references, if they are also this fraction of the library.
_MIN_SPECTRA, _MIN_FRACTION = 8, 0.02
_MIN_STATED_ENERGY_FRACTION = 0.25
Coverage = dict[str, list[float]]  # see `Card.coverage`


def find_library_adducts(references: Sequence[Reference], defaults: ConditionDefaults) -> frozenset[Adduct]:
    """Return the adducts that the model is untrained on, and that have enough references to be learned."""
    counts = collections.Counter(reference.adduct for reference in references)
    return frozenset(adduct for adduct in defaults.untrained_adducts if counts[adduct] >= _MIN_SPECTRA)


def compute_coverage(references: Sequence[Reference], defaults: ConditionDefaults) -> Coverage:
    """Return the adducts and energy ranges for which weights fitted to `references` are valid."""
    references_by_adduct = collections.defaultdict(list)
    for reference in references:
        references_by_adduct[reference.adduct].append(reference)
    library_adducts, coverage = find_library_adducts(references, defaults), {}
    for adduct, group in references_by_adduct.items():
        if adduct in library_adducts or _is_enough(len(group), len(references)):
            energies_ev = [statistics.fmean(reference.energies_ev) for reference in group if reference.energy]
            low, high = np.quantile(energies_ev or [0], [_MIN_FRACTION, 1 - _MIN_FRACTION]).tolist()
            # Weights that are fitted to references which seldom state an energy learn to ignore it.
            has_energies = len(energies_ev) >= max(_MIN_SPECTRA, _MIN_STATED_ENERGY_FRACTION * len(group))
            coverage[adduct.name] = [0.8 * low - 2, 1.2 * high + 2] if has_energies else []
    return coverage


def is_covered(query: Query, coverage: Coverage) -> bool:
    """Whether the query's adduct, and its energy if it states one, are within `coverage`."""
    energy_range = coverage.get(query.adduct.name)
    if energy_range is None:
        return False
    if not query.energy:
        return True
    return bool(energy_range) and energy_range[0] <= statistics.fmean(query.energies_ev) <= energy_range[1]


def find_uncovered_instruments(references: Sequence[Reference], defaults: ConditionDefaults) -> set[str]:
    """Return the model's instruments with too few references. A reference of no known instrument counts for all."""
    counts = collections.Counter(get_instrument_family(reference.instrument) for reference in references)
    instruments = defaults.trained_instruments
    unknown_count = len(references) - sum(counts[name] for name in instruments)
    return {name for name in instruments if not _is_enough(counts[name] + unknown_count, len(references))}


def _is_enough(count: int, library_size: int) -> bool:
    return count >= max(_MIN_SPECTRA, _MIN_FRACTION * library_size)
