import numpy as np
import pytest

from sparc_jax.data.merge import merge_scans


@pytest.mark.parametrize(
    ("instrument", "expected"), [("Orbitrap", [100, 100.006, 100.2]), ("QTOF", [100.003, 100.2]), ("QQQ", [100.06867])]
)
def test_peaks_merge_at_the_instruments_resolution(instrument, expected):
    scans = [(np.array([mz]), np.array([10.0])) for mz in (100, 100.006, 100.2)]
    assert merge_scans(scans, 150, instrument)[0].tolist() == expected


def test_nominal_peaks_merge_at_unit_resolution_without_an_instrument():
    assert merge_scans([(np.array([mz]), np.array([10.0])) for mz in (100, 100.2)], 150, "")[0].tolist() == [100.1]


def test_unconfirmed_weak_peaks_and_those_above_the_precursor_are_dropped():
    scans = [(np.array([noise, 80, 100, 151]), np.array([1.0, 1, 50, 90])) for noise in (60, 65, 70)]
    mz, intensity = merge_scans(scans, 150, "QTOF")
    assert (mz.tolist(), intensity.tolist()) == ([80, 100], [2, 100])
