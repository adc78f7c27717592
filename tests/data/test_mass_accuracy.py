import numpy as np
import pytest

from sparc_jax.data.acquisition import Acquisition, resolve_energy_unit
from sparc_jax.data.energy import Energy
from sparc_jax.data.mass_accuracy import derive_mass_accuracy

EXACT_MZ = np.array([103.0542, 120.0808])


@pytest.mark.parametrize(
    ("instrument", "precursor_mz", "mz", "expected"),
    [
        ("QTOF", 166.0863, EXACT_MZ, (0.00332, 0.01)),
        ("QTOF", 166.09, EXACT_MZ.round(2), (0.00832, 0.015)),
        ("QTOF", 166.1, EXACT_MZ, (0.6, 0.01)),
        ("", float(np.float32(195.1)), EXACT_MZ.round(1).astype(np.float32), (0.6, 0.5)),
        ("Orbitrap", 166.0863, EXACT_MZ.round(), (0.00332, 0.5)),
        ("QQQ", 166.0863, EXACT_MZ, (0.6, 0.5)),
    ],
)
def test_tolerances_follow_the_instrument_and_the_decimals(instrument, precursor_mz, mz, expected):
    assert derive_mass_accuracy(Acquisition(instrument), precursor_mz, mz)[:2] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(("origin", "expected"), [("option", True), ("library", False)])
def test_an_instrument_from_a_library_does_not_set_the_resolution(origin, expected):
    acquisition = Acquisition().fill_missing(origin, instrument="QQQ")
    assert derive_mass_accuracy(acquisition, 166.0863, EXACT_MZ).is_unit_resolution == expected


@pytest.mark.parametrize(
    ("instrument", "stated", "option", "library", "expected"),
    [
        ("Orbitrap", "eV", "NCE", "NCE", ("eV", "stated")),
        ("Orbitrap", "", "nce", "eV", ("NCE", "option")),
        ("Orbitrap", "", None, "NCE", ("NCE", "library")),
        ("Orbitrap", "", None, "", ("", "stated")),
        ("QTOF", "", None, "NCE", ("eV", "default")),
    ],
)
def test_the_energy_unit_has_one_order_of_precedence(instrument, stated, option, library, expected):
    resolved = resolve_energy_unit(Acquisition(instrument, energy=Energy((35.0,), stated)), option, library)
    assert (resolved.energy.unit, resolved.get_origin("energy_unit")) == expected
