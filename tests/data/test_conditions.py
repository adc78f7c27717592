import pytest

from sparc_jax import SparcError
from sparc_jax.data.energy import group_energies, parse_energy
from sparc_jax.data.instruments import classify_instrument, find_nearest_instrument, get_instrument_family


@pytest.mark.parametrize(
    ("text", "values", "unit"),
    [
        ("20 eV", (20,), "eV"),
        ("20V", (20,), "eV"),
        ("-35 eV", (35,), "eV"),
        ("20", (20,), ""),
        ("20,5 eV", (20.5,), "eV"),
        ("24,5731", (24.5731,), ""),
        ("20,00 eV", (20,), "eV"),
        ("20, 40 eV", (20, 40), "eV"),
        ("20-40 eV (NCE 35%)", (20, 40), "eV"),
        ("NCE=35, 21 eV", (21,), "eV"),
        ("30%-50% (20.5 eV)", (20.5,), "eV"),
        ("35 eV FT-MS", (35,), "eV"),
        ("MS2 at 35 volts", (35,), "eV"),
        ("CE 35 CES 15", (20, 50), ""),
        ("35 % (nominal)", (35,), "NCE"),
        ("NCE=30", (30,), "NCE"),
        ("NCE=35% 21eV", (21,), "eV"),
        ("Ramp 21.1-31.6 eV", (21.1, 31.6), "eV"),
        ("Ramp 20%-70% (nominal)", (20, 70), "NCE"),
        ("15,30,45", (15, 30, 45), ""),
        ("[30.0, 20.0]", (20, 30), ""),
        ("35±15 eV", (20, 50), "eV"),
    ],
)
def test_energies(text, values, unit):
    assert parse_energy(text) == (values, unit)
    assert parse_energy(str(parse_energy(text))) == (values, unit)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        *(
            (text, "not a")
            for text in ("high", "#DIV/0!", "inf", "6 kV", "35 eV for 30 ms", "35 eV, isolation width 2")
        ),
        *((text, "limit") for text in ("1e999", "300 eV")),
        *((text, "ambiguous") for text in ("20,40", "20.30.40", "24,57", "40,20 [eV]")),
    ],
)
def test_an_energy_is_never_guessed(text, reason):
    with pytest.raises(SparcError, match=reason):
        parse_energy(text)


def test_only_nearly_equal_energies_of_one_unit_are_grouped():
    energies = list(map(parse_energy, ["23.901 eV", "23.93 eV", "24.25 eV", "NCE 23.91", "23.9; 40 eV"]))
    settings = group_energies(energies)
    assert [str(settings[e]) for e in energies] == ["23.9 eV", "23.9 eV", "24.25 eV", "NCE 23.91", "23.9; 40 eV"]


def test_nce_becomes_ev_by_the_precursor():
    assert parse_energy("NCE 40").to_ev(250) == (20,)
    assert parse_energy("40").to_ev(250) == (40,)
    assert parse_energy("40").to_ev(250, "NCE") == (20,)
    assert parse_energy("40 eV").to_ev(250, "NCE") == (40,)


@pytest.mark.parametrize(
    ("names", "kind", "family"),
    [
        (["Q-TOF"], "QTOF", "QTOF"),
        (["qTof"], "QTOF", "QTOF"),
        (["Q Exactive"], "Orbitrap", "Orbitrap"),
        (["LC-ESI-QFT"], "Orbitrap", "Orbitrap"),
        (["LC-ESI-ITFT", "LTQ Orbitrap XL"], "IT-FT", "IT-FT"),
        (["LC-ESI-QTOF", "timsTOF Pro"], "timsTOF", "QTOF"),
        (["LC-ESI-QQ"], "QQQ", "QQQ"),
        (["Xevo TQ-S micro"], "QQQ", "QQQ"),
        (["API 4000"], "QQQ", "QQQ"),
        (["micrOTOF-Q II"], "QTOF", "QTOF"),
        (["LTQ FT Ultra"], "IT-FT", "IT-FT"),
        (["LC-ESI-FTICR"], "FT-ICR", "FT-ICR"),
        (["solariX FTMS"], "FT-ICR", "FT-ICR"),
        (["direct infusion, amaZon SL"], "Ion trap", "Ion trap"),
        (["Agilent instrument model", "Micromass"], "Micromass", "Micromass"),
        (["Waters instrument model"], "", ""),
        (["home-built"], "home-built", "home-built"),
    ],
)
def test_instruments(names, kind, family):
    assert (classify_instrument(*names), get_instrument_family(kind)) == (kind, family)


@pytest.mark.parametrize(
    ("names", "fragmentation", "kind"),
    [
        (["LC-ESI-ITFT"], "HCD", "Orbitrap"),
        (["LC-ESI-ITFT"], "CID", "IT-FT"),
        (["LTQ Orbitrap XL"], "CID", "IT-FT"),
        (["LTQ Orbitrap XL"], "beam-type CID", "Orbitrap"),
        (["Q Exactive"], "CID", "Orbitrap"),
        (["LC-ESI-ITFT", "Exploris 240"], "CID", "Orbitrap"),
        (["LC-ESI-ITFT", "LTQ Orbitrap XL ETD"], "HCD", "Orbitrap"),
        (["LC-ESI-QTOF"], "HCD", "QTOF"),
    ],
)
def test_the_fragmentation_mode_decides_what_a_hybrid_is(names, fragmentation, kind):
    assert classify_instrument(*names, fragmentation=fragmentation) == kind


def test_a_model_without_it_ft_falls_back_to_orbitrap():
    assert find_nearest_instrument("IT-FT", ["QTOF", "Orbitrap"]) == "Orbitrap"
    assert find_nearest_instrument("IT-FT", ["Orbitrap", "IT-FT"]) == "IT-FT"
    assert find_nearest_instrument("QQQ", ["QTOF", "Orbitrap"]) is None
