"""An unknown ion of a run, with all that was measured of it."""

from dataclasses import dataclass

import numpy as np

from sparc_jax.chem.adducts import Adduct
from sparc_jax.data.acquisition import Acquisition, HasAcquisition
from sparc_jax.data.mass_accuracy import MassAccuracy
from sparc_jax.data.record import Record


@dataclass(frozen=True, eq=False, slots=True)
class Feature(HasAcquisition):
    """One unknown, whose MS2 scans are ranked together.

    Attributes:
        id: The exporting program's feature id, or else that of the first scan. It is unique within a run.
        precursor_mz: The measured m/z of the precursor.
        adduct: The adduct that the input states, if any.
        acquisition: The conditions of the first scan. Its energy has a step for each energy of `scans`.
        accuracy: The tolerances of `precursor_mz` and `mz`.
        mz: The m/z of the merged scans' peaks.
        intensity: Their linear intensities.
        scans: The MS2 spectra as they were read. Those of an mzML run start with the strongest.
        isotope_ratios: The MS1 intensities of M+1 and M+2 relative to the precursor's; empty if they are unknown.
        isotope_of: If the precursor is a carbon-13 peak, the id of the monoisotopic feature or else that ion's m/z.
    """

    id: str
    precursor_mz: float
    adduct: Adduct | None
    acquisition: Acquisition
    accuracy: MassAccuracy
    mz: np.ndarray
    intensity: np.ndarray
    scans: tuple[Record, ...]
    isotope_ratios: tuple[float, ...] = ()
    isotope_of: str = ""

    @property
    def file(self) -> str:
        """The file of the first scan."""
        return self.scans[0].file

    @property
    def line(self) -> int:
        """The line on which the first scan starts."""
        return self.scans[0].line

    @property
    def retention_time_minutes(self) -> float | None:
        """The retention time, if the input states one."""
        return self.acquisition.retention_time_minutes

    def __repr__(self) -> str:
        return f"<Feature {self.id!r}, m/z {self.precursor_mz:.4f}, {len(self.scans)} scans>"
