"""Complete an acquisition from the options and from the library."""

from collections.abc import Collection
from typing import NamedTuple

from sparc_jax.chem.adducts import Adduct
from sparc_jax.data.acquisition import Acquisition, resolve_energy_unit
from sparc_jax.data.energy import Energy, parse_energy
from sparc_jax.data.instruments import classify_instrument
from sparc_jax.data.query import Query
from sparc_jax.options import Options, as_list
from sparc_jax.runtime.errors import SparcError


class LibraryConditions(NamedTuple):
    """What a library contributes to the validation of queries.

    Attributes:
        instrument: The first library's instrument, if it has only one.
        energy_unit: The unit that was inferred for its energies without one.
        adducts: Those that the model is untrained on, and can learn from the library.
    """

    instrument: str = ""
    energy_unit: str = ""
    adducts: Collection[Adduct] = ()


NO_LIBRARY = LibraryConditions()


def resolve_acquisition(
    acquisition: Acquisition, options: Options, library: LibraryConditions = NO_LIBRARY
) -> Acquisition:
    """Fill in a missing instrument and energy unit, from the options or else from the library."""
    if not acquisition.instrument:
        acquisition = acquisition.fill_missing("option", instrument=classify_instrument(options.instrument or ""))
        acquisition = acquisition.fill_missing("library", instrument=library.instrument)
    return resolve_energy_unit(acquisition, options.energy_unit, library.energy_unit)


def parse_energy_option(options: Options) -> list[Energy]:
    """Return the distinct energies of the option `energy`."""
    return list(dict.fromkeys(parse_energy(str(energy)) for energy in as_list(options.energy)))


def require_energy_unit[Q: Query](query: Q) -> Q:
    """Return the query or reference, or raise if the unit of its energy is undecided."""
    if query.acquisition.lacks_energy_unit:
        raise SparcError(
            f"its energy {query.energy} has no unit, and on an Orbitrap or an ion trap may be eV or NCE; write the "
            "unit, or give --energy-unit"
        )
    return query
