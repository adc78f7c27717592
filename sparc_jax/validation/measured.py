"""Validate measured spectra that are scored or identified. They need no structure."""

from sparc_jax.data.binning import mask_usable_peaks
from sparc_jax.data.record import Record
from sparc_jax.runtime.errors import SparcError


def check_measured(record: Record) -> Record:
    """Return the record, or raise unless it holds an MS2 spectrum."""
    if record.peak_error or not mask_usable_peaks(record.mz, record.intensity, record.precursor_mz).any():
        raise SparcError(record.peak_error or "it has no usable peak")
    return record


def check_feature(record: Record) -> Record:
    """Return the record, or raise unless it holds an MS2 spectrum and its precursor."""
    if not record.precursor_mz:
        raise SparcError("it has no precursor m/z")
    return check_measured(record)
