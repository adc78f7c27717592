"""How far a spectrum's m/z values may lie from those of their ions."""

from typing import NamedTuple

import numpy as np

from sparc_jax.data.acquisition import Acquisition
from sparc_jax.data.instruments import has_unit_resolution

TOLERANCE, UNIT_TOLERANCE = 0.01, 0.5  # of fragments in Da, at high and at unit resolution
PRECURSOR_PPM = 20.0
NOMINAL_PRECURSOR_TOLERANCE = 0.6  # Da
_FLOAT32_EPSILON = 2.0**-24  # relative rounding error; mzML stores 195.1 as 195.100006


class MassAccuracy(NamedTuple):
    """The m/z tolerances of one spectrum.

    Attributes:
        precursor_da: The tolerance of the precursor.
        fragment_da: The tolerance of the peaks.
        is_calibrated: Whether the library's quality control has confirmed or fitted `fragment_da`.
    """

    precursor_da: float
    fragment_da: float
    is_calibrated: bool = False

    @property
    def is_unit_resolution(self) -> bool:
        """Whether the peaks tell only nominal masses apart."""
        return self.fragment_da >= UNIT_TOLERANCE

    @property
    def has_nominal_precursor(self) -> bool:
        """Whether the precursor gives only a nominal mass."""
        return self.precursor_da == NOMINAL_PRECURSOR_TOLERANCE


def derive_mass_accuracy(
    acquisition: Acquisition,
    precursor_mz: float | None,
    mz: np.ndarray,
    *,
    ppm: float | None = None,
    fragment_da: float | None = None,
) -> MassAccuracy:
    """Decide a spectrum's resolution from its instrument and from the decimals of its m/z values.

    An instrument that was only copied from a library says nothing about this spectrum's resolution.

    Args:
        acquisition: The spectrum's conditions.
        precursor_mz: The stated precursor, if any.
        mz: The peaks' m/z.
        ppm: The user's precursor tolerance, which replaces the derived one.
        fragment_da: The user's fragment tolerance, which replaces the derived one.

    Example:
        >>> derive_mass_accuracy(Acquisition("QTOF"), 166.1, np.array([103.0542, 120.0808]))
        MassAccuracy(precursor_da=0.6, fragment_da=0.01, is_calibrated=False)
    """
    is_unit_instrument = (
        has_unit_resolution(acquisition.instrument) and acquisition.get_origin("instrument") != "library"
    )
    precursor_mz = precursor_mz or 0.0
    if ppm is not None:
        precursor_da = precursor_mz * ppm * 1e-6
    elif is_unit_instrument or (precursor_mz and _is_rounded(precursor_mz, 1)):
        precursor_da = NOMINAL_PRECURSOR_TOLERANCE
    else:
        precursor_da = precursor_mz * PRECURSOR_PPM * 1e-6 + (0.005 if _is_rounded(precursor_mz, 2) else 0.0)
    if fragment_da is None:
        if is_unit_instrument or _are_rounded(mz, 1):
            fragment_da = UNIT_TOLERANCE
        else:
            fragment_da = TOLERANCE + (0.005 if _are_rounded(mz, 2) else 0.0)
    return MassAccuracy(precursor_da, fragment_da)


def _is_rounded(value: float, decimals: int) -> bool:
    scale = 10**decimals
    return abs(value - round(value * scale) / scale) <= value * _FLOAT32_EPSILON


def _are_rounded(values: np.ndarray, decimals: int) -> bool:
    return len(values) > 0 and all(_is_rounded(float(value), decimals) for value in values)
