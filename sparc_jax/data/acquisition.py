"""How a spectrum was acquired, and where each of those values came from."""

from typing import Any, Literal, NamedTuple, Self

from sparc_jax.data.energy import Energy
from sparc_jax.data.instruments import get_instrument_family

# "stated": by the input. "option": by an option of the run. "library": copied from the library's spectra.
# "inferred": fitted to the spectra themselves. "default": assumed.
Origin = Literal["stated", "option", "library", "inferred", "default"]

_NCE_INSTRUMENTS = ("Orbitrap", "IT-FT", "Ion trap")  # their methods usually state a normalised energy


class Acquisition(NamedTuple):
    """The conditions of one spectrum. An unknown value is empty, 0 or None.

    Attributes:
        instrument: The kind of instrument, from `classify_instrument`.
        activation: The dissociation method, from `classify_activation`.
        polarity: +1 or -1.
        energy: The collision energy, or its steps.
        isolation_window: The lowest and highest m/z that were isolated.
        scan_type: Empty for a product-ion scan; otherwise its name, such as "MS1".
        retention_time_minutes: The retention time.
        is_predicted: Whether a model produced the spectrum.
        origins: (name, origin) for each value that the input did not state. The name of the energy's unit is
            "energy_unit".
    """

    instrument: str = ""
    activation: str = ""
    polarity: int = 0
    energy: Energy | None = None
    isolation_window: tuple[float, float] | None = None
    scan_type: str = ""
    retention_time_minutes: float | None = None
    is_predicted: bool = False
    origins: tuple[tuple[str, Origin], ...] = ()

    def get_origin(self, name: str) -> Origin:
        """Return the origin of the attribute `name`, or of "energy_unit"."""
        return dict(self.origins).get(name, "stated")

    def fill_missing(self, origin: Origin, **values: Any) -> Self:
        """Return a copy in which each unknown attribute takes its entry of `values`, with this `origin`."""
        filled = {name: value for name, value in values.items() if value and not getattr(self, name)}
        return (
            self._replace(**filled, origins=(*self.origins, *((name, origin) for name in filled))) if filled else self
        )

    def with_energy_unit(self, unit: str, origin: Origin) -> Self:
        """Return a copy whose energy has `unit`."""
        assert self.energy
        return self._replace(energy=Energy(self.energy.values, unit), origins=(*self.origins, ("energy_unit", origin)))

    @property
    def lacks_energy_unit(self) -> bool:
        """Whether there is an energy without a unit."""
        return self.energy is not None and not self.energy.unit


def resolve_energy_unit(acquisition: Acquisition, option_unit: str | None, library_unit: str = "") -> Acquisition:
    """Decide the unit of an energy that states none.

    `option_unit` takes precedence. Without it the unit is eV, except on an instrument that may mean NCE. There it is
    `library_unit`, the unit inferred for the library; if that is empty too, the result still `lacks_energy_unit`.

    Example:
        >>> str(resolve_energy_unit(Acquisition("Orbitrap", energy=Energy((35,), "")), "nce").energy)
        'NCE 35'
    """
    if not acquisition.lacks_energy_unit:
        return acquisition
    if option_unit:
        return acquisition.with_energy_unit("NCE" if option_unit.lower() == "nce" else "eV", "option")
    is_unnamed_thermo = not acquisition.instrument and acquisition.activation == "HCD"
    if get_instrument_family(acquisition.instrument) not in _NCE_INSTRUMENTS and not is_unnamed_thermo:
        return acquisition.with_energy_unit("eV", "default")
    return acquisition.with_energy_unit(library_unit, "library") if library_unit else acquisition


class HasAcquisition:
    """Shortcuts to the most used attributes of `acquisition`."""

    __slots__ = ()
    acquisition: Acquisition

    @property
    def energy(self) -> Energy | None:
        """The collision energy."""
        return self.acquisition.energy

    @property
    def instrument(self) -> str:
        """The kind of instrument."""
        return self.acquisition.instrument
