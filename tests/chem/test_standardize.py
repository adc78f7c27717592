import numpy as np
import pytest
from rdkit import Chem

from sparc_jax import SparcError
from sparc_jax.chem.standardize import standardize
from sparc_jax.workflows.demo import QUERIES, REFERENCES


def test_iceberg_21_uses_only_its_two_tautomer_rules():
    smiles = "COc1cc(O)c2c(O)c3c(=O)cc(C)oc3cc2c1"
    assert standardize(smiles).standard_smiles == smiles
    assert standardize(smiles, "2.0").standard_smiles != smiles


@pytest.mark.parametrize("smiles", [*QUERIES.values(), *REFERENCES.values()])
def test_every_spelling_gives_the_same_graph(smiles):
    mol, expected = Chem.MolFromSmiles(smiles), standardize(smiles)
    for text in [*Chem.MolToRandomSmilesVect(mol, 5, randomSeed=1), Chem.MolToInchi(mol), Chem.MolToMolBlock(mol)]:
        np.testing.assert_array_equal(standardize(text).bonds, expected.bonds)
        np.testing.assert_array_equal(standardize(text).atoms, expected.atoms)


@pytest.mark.parametrize(
    ("salt", "parent"),
    [
        ("CCN(CC)CC.Cl", "CCN(CC)CC"),
        ("[Na+].[O-]C(=O)c1ccccc1", "O=C(O)c1ccccc1"),
        ("CC[NH3+].CC[NH3+].[O-]S(=O)(=O)[O-]", "CCN"),
        ("C[N+](C)(C)CCO.[Cl-]", "C[N+](C)(C)CCO"),
        ("CNC.OC(=O)/C=C\\C(=O)O.O", "CNC"),
        ("CC(=O)[O-].[Na+]", "CC(=O)O"),
        ("CCC(=O)[O-].CCC(=O)[O-].[Ca+2]", "CCC(=O)O"),
        ("CC(C)[NH3+].[O-]C(=O)COc1ccccc1", "O=C(O)COc1ccccc1"),
        ("NCCO.Cl", "NCCO"),
    ],
)
def test_a_salt_is_reduced_to_its_parent(salt, parent):
    assert (standardize(salt).standard_smiles, standardize(salt).desalted) == (parent, True)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("C1CC", "not valid"),
        ("CC O", "not valid"),
        ("CC\u00e9O", "not valid"),
        ("CCNCC.CCCCO", "mixture"),
        ("[Zn+2].CCC(=O)[O-].CCC(=O)[O-]", "metal complex .Zn"),
        ("[Mg+2].c1cc2cc3ccc(cc4ccc(cc5ccc(cc1n2)[n-]5)n4)[n-]3", "metal complex .Mg"),
        ("CCOCCO |Sg:n:2,3,4::ht|", "polymer"),
        ("CCCCO.c1ccccc1N", "mixture"),
        ("[2H]C([2H])([2H])O", "isotope"),
        ("C[13CH2]O", "isotope"),
        ("C[Sn](C)(C)C", "element Sn"),
        ("O", "single heavy atom"),
        ("C" * 201, "limit of 200"),
        ("C" * 10**6, "limit of 4,000"),
    ],
    ids=lambda value: value[:20],
)
def test_what_the_model_cannot_take_is_refused_with_the_reason(text, reason):
    with pytest.raises(SparcError, match=reason):
        standardize(text)


def test_scaffolds_ignore_stereo_and_an_acyclic_molecule_is_a_scaffold():
    assert standardize("C[C@H]1CCC[C@@H](O)C1").descriptors.scaffold == standardize("NC1CCCCC1").descriptors.scaffold
    assert standardize("CCCO").descriptors.scaffold != standardize("CCCCO").descriptors.scaffold


LACTAMS = {
    "thymine": "Cc1c[nH]c(=O)[nH]c1=O",
    "uracil": "O=c1cc[nH]c(=O)[nH]1",
    "5-fluorouracil": "O=c1[nH]cc(F)c(=O)[nH]1",
    "hypoxanthine": "O=c1[nH]cnc2[nH]cnc12",
    "xanthine": "O=c1[nH]c(=O)c2[nH]cnc2[nH]1",
    "inosine": "O=c1[nH]cnc2c1ncn2C1OC(CO)C(O)C1O",
    "guanine": "Nc1nc2[nH]cnc2c(=O)[nH]1",
    "propylthiouracil": "CCCc1cc(=O)[nH]c(=S)[nH]1",
    "2-quinolone": "O=c1ccc2ccccc2[nH]1",
}


@pytest.mark.parametrize("tautomers", ["2.0", "2.1"])
@pytest.mark.parametrize("name", LACTAMS)
def test_lactams_stay_lactams(name, tautomers):
    standardized = Chem.MolFromSmiles(standardize(LACTAMS[name], tautomers).standard_smiles)
    assert not standardized.HasSubstructMatch(Chem.MolFromSmarts("[O,S;H1]-c:n"))


@pytest.mark.parametrize("tautomers", ["2.0", "2.1"])
@pytest.mark.parametrize(
    ("structure", "other_form"),
    [
        ("COc1cc(C=CC(=O)CC(=O)C=Cc2ccc(O)c(OC)c2)ccc1O", "COc1cc(C=CC(=O)C=C(O)C=Cc2ccc(O)c(OC)c2)ccc1O"),
        ("CC(=O)C(=O)O", "C=C(O)C(=O)[O-]"),
        ("O=c1cccc[nH]1", "Oc1ccccn1"),
        ("NCCCCC(N)C(=O)O", "[NH3+]CCCC[C@H]([NH3+])C(=O)[O-]"),
        ("NCCCCN", "[NH3+]CCCC[NH3+]"),
        ("Cc1ccncc1", "Cc1cc[nH+]cc1"),
        ("C[N+](C)(C)CC(O)CC(=O)[O-]", "C[N+](C)(C)CC(O)CC(=O)O"),
        ("C[N+](C)(C)CC(O)CC(=O)[O-]", "C[N+](C)(C)CC(O)CC(=O)O.[Cl-]"),
        ("C[N+](C)(C)CCOP(=O)([O-])O", "C[N+](C)(C)CCOP(=O)(O)O"),
    ],
)
def test_tautomers_and_protonation_states_are_one_neutral_molecule(structure, other_form, tautomers):
    expected, molecule = standardize(structure, tautomers), standardize(other_form, tautomers)
    assert (molecule.connectivity_key, molecule.charge) == (expected.connectivity_key, 0)
    assert molecule.standard_smiles == expected.standard_smiles


@pytest.mark.parametrize("smiles", [*QUERIES.values(), *REFERENCES.values(), *LACTAMS.values(), "C[N+](C)(C)CCO"])
def test_the_connectivity_key_of_an_ordinary_molecule_is_the_first_block_of_its_inchikey(smiles):
    assert standardize(smiles).connectivity_key == Chem.MolToInchiKey(Chem.MolFromSmiles(smiles))[:14]


def test_an_enol_keeps_its_given_structure_and_its_isomer_keeps_another_key():
    enol = standardize("C=C(O)C(=O)O")
    assert (enol.smiles, enol.inchikey) == ("C=C(O)C(=O)O", Chem.MolToInchiKey(Chem.MolFromSmiles(enol.smiles)))
    assert enol.connectivity_key != standardize("O=CCC(=O)O").connectivity_key


@pytest.mark.parametrize("smiles", ["C[N+](C)(C)CCO", "OC(=O)CC(=O)Oc1cc2ccccc2[o+]c1-c1ccc(O)cc1"])
def test_a_permanent_cation_keeps_its_charge(smiles):
    molecule = standardize(smiles)
    assert (molecule.charge, molecule.removed_proton_count) == (1, 0)
