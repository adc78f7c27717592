"""Skipping the round trip through InChI never changes a standardised structure."""

import pytest
from rdkit import Chem

from sparc_jax.chem import standardize as standardization
from sparc_jax.chem.stability import has_stable_bonds, is_plain_smiles

STABLE = (
    "CCOc1ccc(NC(C)=O)cc1",
    "N[C@@H](Cc1ccc(O)cc1)C(=O)O",
    "C/C=C/CCOP(=O)(O)OCCN",
    "Cn1cnc2c1c(=O)n(C)c(=O)n2C",
    "CCS(=O)(=O)N(C)CCSCCl",
)
UNSTABLE = (
    "CC(O)=NC",
    "CC=C(O)C",
    "CC(=N)N(C)C",
    "Oc1ccccn1",
    "Cc1c[nH]cn1",
    "CC(=O)Nc1ccncc1",
    "O=c1cc(C)cccc1O",
    "CC1=C(C)C=CC=CC=C1",
    "CS(C)=O",
    "C[N+](=O)[O-]",
    "[CH3:1]CO",
    "NCC(=O)" * 11 + "O",
)


@pytest.mark.parametrize("smiles", STABLE + UNSTABLE)
def test_only_stable_molecules_skip_the_round_trip_and_their_result_is_the_same(smiles, monkeypatch):
    mol = Chem.MolFromSmiles(smiles)
    Chem.RemoveStereochemistry(mol)
    assert (has_stable_bonds(mol) and is_plain_smiles(Chem.MolToSmiles(mol))) == (smiles in STABLE)
    actual = standardization.standardize(smiles)
    monkeypatch.setattr(standardization, "has_stable_bonds", lambda mol: False)
    expected = standardization.standardize(smiles)
    assert (actual.standard_smiles, actual.inchikey) == (expected.standard_smiles, expected.inchikey)
