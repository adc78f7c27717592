import pytest

from sparc_jax import read
from sparc_jax.data.structures import attach_molecules


def attach_molecule(**row):
    (record,) = attach_molecules(read([row | {"peaks": [(60.08, 1)]}]), "2.1").records
    return record


@pytest.mark.parametrize("stated_adduct", ["[M]+", "[M+H]+", None])
@pytest.mark.parametrize(
    ("smiles", "precursor_mz", "expected_adduct"),
    [
        ("C[N+](C)(C)CC(O)CC(=O)O", 162.1125, "[M+H]+"),
        ("[NH3+]CCc1ccc(O)c(O)c1", 154.0863, "[M+H]+"),
        ("C[N+](C)(C)CCO", 104.1070, "[M]+"),
    ],
)
def test_a_structure_drawn_as_a_cation_has_the_ion_that_was_drawn(smiles, precursor_mz, expected_adduct, stated_adduct):
    record = attach_molecule(smiles=smiles, precursor_mz=precursor_mz, adduct=stated_adduct)
    assert (record.adduct.name, record.reference_error) == (expected_adduct, "")
    assert record.ion.mz == pytest.approx(precursor_mz, abs=1e-4)


def test_a_permanent_cation_cannot_be_protonated():
    record = attach_molecule(smiles="C[N+](C)(C)CCO", precursor_mz=105.1148, adduct="[M+H]+")
    assert "[M+H]+ is impossible" in record.reference_error
