"""The validated measured spectra that a method is fitted to."""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from sparc_jax.data.query import Reference
from sparc_jax.library.retrieval import LibraryIndex
from sparc_jax.validation.acquisitions import LibraryConditions
from sparc_jax.validation.conditions import ConditionDefaults
from sparc_jax.validation.coverage import find_library_adducts


@dataclass(frozen=True)
class ReferenceSet:
    """The references of all of the user's libraries. It is empty for a run without a library.

    Attributes:
        references: The spectra to fit to.
        validation: The spectra that choose the first stage's checkpoint, if the user gave any.
        library_names: The name of each library, by `Reference.library_index`.
        energy_unit: The unit that was inferred for energies without one, if any.
        isotope_fraction: The intensity of the first library's isotope peaks, relative to their natural abundance.
    """

    references: Sequence[Reference] = ()
    validation: Sequence[Reference] = ()
    library_names: Sequence[str] = ()
    energy_unit: str = ""
    isotope_fraction: float = 0.0

    def __len__(self) -> int:
        return len(self.references)

    @property
    def display_names(self) -> list[str]:
        """The libraries' file names without their directories, which outputs must not reveal."""
        return [Path(name).name for name in self.library_names]

    @functools.cached_property
    def index(self) -> LibraryIndex:
        """The references, indexed for retrieval."""
        return LibraryIndex(self.references)

    @functools.cached_property
    def connectivity_keys(self) -> set[str]:
        """The identity of every molecule among the references and the validation spectra."""
        molecules = {reference.molecule for reference in (*self.references, *self.validation)}
        return {molecule.connectivity_key for molecule in molecules}

    def get_conditions(self, defaults: ConditionDefaults) -> LibraryConditions:
        """Return what the references contribute to the validation of queries."""
        first_library = next(iter(group_by_library(self.references).values()), [])
        instruments = {reference.instrument for reference in first_library}
        instrument = instruments.pop() if len(instruments) == 1 else ""
        return LibraryConditions(instrument, self.energy_unit, find_library_adducts(self.references, defaults))


def group_by_library(references: Iterable[Reference]) -> dict[int, list[Reference]]:
    """Group references by their `library_index`, in order of first appearance."""
    groups: dict[int, list[Reference]] = {}
    for reference in references:
        groups.setdefault(reference.library_index, []).append(reference)
    return groups
