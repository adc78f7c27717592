"""The inputs of a model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from sparc_jax.chem.molecule import Molecule


class Conditions(NamedTuple):
    """A measurement as the networks take it: rows of the model's vocabularies, and an energy (or NaN)."""

    adduct: int
    energy_ev: float
    instrument: int


@dataclass(frozen=True, slots=True)
class PredictionRequest:
    """A spectrum to predict. It unpacks as `molecule, conditions`.

    Attributes:
        molecule: The standardised structure.
        conditions: How it is measured. A stepped or ramped energy is given as its mean.
        energy_steps_ev: The steps, or the ends of the ramp, for a model that predicts their mixture.
    """

    molecule: Molecule
    conditions: Conditions
    energy_steps_ev: tuple[float, ...] = ()

    def __iter__(self) -> Iterator[Any]:
        return iter((self.molecule, self.conditions))


class Tolerance(NamedTuple):
    """How far an ion may lie from its peak: `ppm`, but at least `da`; or `fallback_da` if no ion is that close."""

    ppm: float = 10.0
    da: float = 0.003
    fallback_da: float = 0.015

    @classmethod
    def measured(cls, da: float) -> "Tolerance":
        """For peaks that were found to lie within `da` of their ions; the default, or wider."""
        default = cls()
        return cls(default.ppm, max(da, default.da), max(da, default.fallback_da))

    def at(self, mz: np.ndarray) -> np.ndarray:
        """The narrow window, in Da."""
        return np.maximum(self.ppm * 1e-6 * mz, self.da)


class MeasuredPeaks(NamedTuple):
    """The peaks that were measured for a request, with linear intensities. A query has none."""

    mz: np.ndarray
    intensity: np.ndarray
    tolerance: Tolerance = Tolerance()


# The vectors on which the step compares spectra: the paper's 15,000 bins, or an entry for each ion and measured peak.
# A model that is not `exact` has only the bins.
SpectrumRepresentation = Literal["bins", "ions"]
