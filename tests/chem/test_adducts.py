import pytest

from sparc_jax import SparcError
from sparc_jax.chem.adducts import ADDUCT_NAMES, parse_adduct
from sparc_jax.chem.formulas import format_formula, parse_formula


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("M+H", "[M+H]+"),
        ("[M+H]1+", "[M+H]+"),
        (" [M + H]+ ", "[M+H]+"),
        ("[M+H]", "[M+H]+"),
        ("M-H", "[M-H]-"),
        ("[M\u2212H]\u2212", "[M-H]-"),
        ("M+Cl", "[M+Cl]-"),
        ("[M+FA-H]-", "[M+CHO2]-"),
        ("[M+HCOO]-", "[M+CHO2]-"),
        ("[M+FA]-", "[M+CHO2]-"),
        ("[M-H2O+H]+", "[M+H-H2O]+"),
        ("[M-NH3+H]+", "[M+H-NH3]+"),
        ("[M+H3N+H]+", "[M+NH4]+"),
        ("M+", "[M]+"),
        ("[2M+Na]+", "[2M+Na]+"),
        ("[M+2H]2+", "[M+H2]2+"),
    ],
)
def test_spellings_are_compared_by_composition(text, name):
    assert parse_adduct(text).name == name


def test_names_parse_back_to_themselves():
    assert tuple(parse_adduct(name).name for name in ADDUCT_NAMES) == ADDUCT_NAMES


@pytest.mark.parametrize("text", ["", "H+", "[M+Xx]+", "M", "[M+H]0+"])
def test_nonsense_is_refused(text):
    with pytest.raises(SparcError):
        parse_adduct(text)


def test_precursors_count_the_electron_and_ammonia_loss_is_right():
    tryptophan = parse_formula("C11H12N2O2")
    assert parse_adduct("[M+H]+").compute_mz(tryptophan) == pytest.approx(205.09715, abs=1e-5)
    assert parse_adduct("[M-H]-").compute_mz(tryptophan) == pytest.approx(203.08260, abs=1e-5)
    assert parse_adduct("[M+H-NH3]+").compute_mz(tryptophan) == pytest.approx(188.07060, abs=1e-5)
    assert format_formula(tryptophan) == "C11H12N2O2"
