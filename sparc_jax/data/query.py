"""Validated inputs of a model: queries, and references with their measured peaks."""

import dataclasses
import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sparc_jax.chem.adducts import Adduct
from sparc_jax.chem.molecule import Molecule
from sparc_jax.data.acquisition import Acquisition, HasAcquisition
from sparc_jax.data.energy import Energy
from sparc_jax.data.ion import Ion, compute_precursor_mz
from sparc_jax.data.mass_accuracy import MassAccuracy
from sparc_jax.data.record import NO_PEAKS, Record


@dataclass(frozen=True, eq=False, slots=True)
class Query(HasAcquisition):
    """An ion to predict under given conditions. It has no peaks, so a measurement cannot leak through it.

    Attributes:
        id: The name under which the prediction is reported.
        file: The file of the input row.
        line: The line on which that row starts.
        molecule: The standardised structure.
        adduct: The precursor's adduct.
        acquisition: The conditions. After validation, an energy has a unit.
        fields: The row's other fields, which are passed through to the output.
    """

    id: str
    file: str
    line: int
    molecule: Molecule
    adduct: Adduct
    acquisition: Acquisition
    fields: dict[str, str]

    @classmethod
    def from_record(cls, record: Record) -> "Query":
        """Return the query of a record that has a molecule and an adduct."""
        return Query(record.id, record.file, record.line, *record.ion, record.acquisition, record.fields)

    def as_query(self) -> "Query":
        """Return the query alone, without any attribute of a subclass."""
        return Query(self.id, self.file, self.line, self.molecule, self.adduct, self.acquisition, self.fields)

    def to_record(self, mz: np.ndarray, intensity: np.ndarray, acquisition: Acquisition | None = None) -> Record:
        """Return an output row with these peaks, under the query's conditions unless `acquisition` is given."""
        return Record(
            id=self.id,
            file=self.file,
            line=self.line,
            structure=self.molecule.smiles,
            adduct=self.adduct,
            precursor_mz=self.precursor_mz,
            acquisition=acquisition or self.acquisition,
            mz=mz,
            intensity=intensity,
            fields=self.fields,
            molecule=self.molecule,
        )

    def replace(self, **changes: Any) -> Self:
        """Return a copy with other attributes."""
        return dataclasses.replace(self, **changes)

    def with_acquisition(self, **changes: Any) -> Self:
        """Return a copy with other attributes of `acquisition`."""
        return self.replace(acquisition=self.acquisition._replace(**changes))

    @property
    def ion(self) -> Ion:
        """The molecule and adduct."""
        return Ion(self.molecule, self.adduct)

    @property
    def precursor_mz(self) -> float:
        """The exact m/z of the precursor."""
        return compute_precursor_mz(self.molecule, self.adduct)

    @property
    def energies_ev(self) -> tuple[float, ...]:
        """The energies in eV: none, one, or the steps or the ends of a ramp."""
        return self.energy.to_ev(self.precursor_mz) if self.energy else ()


@dataclass(frozen=True, eq=False, slots=True)
class Reference(Query):
    """A query with its measured spectrum.

    Attributes:
        mz: The peaks' m/z.
        intensity: The peaks' linear intensities.
        accuracy: The tolerance of `mz`.
        library_index: The index of its library among the user's.
    """

    mz: np.ndarray
    intensity: np.ndarray
    accuracy: MassAccuracy
    library_index: int = 0


QueryGroup = tuple[Query, ...]  # the queries whose predictions are merged into one output spectrum


def flatten_groups(groups: Iterable[QueryGroup]) -> list[Query]:
    """Return the queries of all groups, in order."""
    return [query for group in groups for query in group]


def split_energy_steps(query: Query, default_energies: Sequence[Energy] = ()) -> QueryGroup:
    """Return the query at each step of its energy or, if it has none, of `default_energies`."""
    energies = [query.energy] if query.energy else default_energies
    steps = [Energy((value,), energy.unit) for energy in energies for value in energy.values]
    return tuple(query.with_acquisition(energy=step) for step in steps) or (query,)


def hash_queries(queries: Iterable[Query]) -> str:
    """Hash everything about queries or references that can change a result, except the option `energy_unit`.

    Run checkpoints store this hash, so it is part of their format.
    """
    digest = hashlib.sha256()
    for query in queries:
        mz, intensity = (query.mz, query.intensity) if isinstance(query, Reference) else (NO_PEAKS, NO_PEAKS)
        has_unit = query.acquisition.get_origin("energy_unit") in ("stated", "inferred")
        energy = query.energy and (query.energy.values, query.energy.unit if has_unit else "")
        values = query.molecule.standard_smiles, query.adduct.name, energy, query.instrument, len(mz)
        digest.update(ascii(values).encode() + mz.tobytes() + intensity.tobytes())
        if isinstance(query, Reference) and query.accuracy.is_calibrated:
            digest.update(ascii((query.library_index, query.accuracy.fragment_da)).encode())
    return digest.hexdigest()
