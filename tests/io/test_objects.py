"""Sources in memory."""

import numpy as np
import pandas as pd
import pytest
from rdkit import Chem

import sparc_jax as sparc
from tests.io.examples import MGF, assert_equals_example, write_file
from tests.support import ROOT

ALANINE = "C[C@H](N)C(=O)O"


@pytest.mark.parametrize("structure", [ALANINE, "C/C=C/Cl", "InChI=1S/C2H6O/c1-2-3/h3H,2H2,1H3", "C" * 300])
def test_one_string_is_a_structure(structure):
    assert [record.structure for record in sparc.read(structure).records] == [structure]


def test_an_existing_file_takes_precedence_over_a_smiles(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_file(tmp_path, "CCO", MGF)
    assert_equals_example(sparc.read("CCO"))


def test_rdkit_molecules_keep_their_stereochemistry_name_and_properties():
    mol = Chem.MolFromSmiles(ALANINE)
    for key, value in {"_Name": "alanine", "adduct": "M-H", "plate": "7"}.items():
        mol.SetProp(key, value)
    (record,) = sparc.read(mol).records
    assert (record.id, record.structure, record.polarity, record.fields["plate"]) == ("alanine", ALANINE, -1, "7")
    records, (rejection,) = sparc.read([mol, None, {"smiles": mol}])
    assert ([record.structure for record in records], rejection.line) == ([ALANINE] * 2, 2)
    assert sparc.read(pd.DataFrame({"ROMol": [mol]})).records[0].structure == ALANINE


def test_predict_takes_one_smiles_or_molecule():
    from_string, from_mol = (sparc.predict(source)[0].record for source in (ALANINE, Chem.MolFromSmiles(ALANINE)))
    assert from_string.precursor_mz == pytest.approx(90.055, abs=1e-3)
    np.testing.assert_array_equal(from_string.intensity, from_mol.intensity)


def test_a_missing_cell_does_not_turn_integers_into_floats():
    frame = pd.DataFrame({"query": [1, np.nan], "id": [np.nan, 20], "logp": [0.5, 2], "smiles": ["CCO", "CCN"]})
    expected = [("1", {"query": "1", "logp": "0.5"}), ("20", {"logp": "2"})]
    for source in (frame, frame.to_dict("records")):
        assert [(record.id, record.fields) for record in sparc.read(source).records] == expected


def test_a_read_result_becomes_a_frame_that_reads_back(tmp_path):
    frame = sparc.read(write_file(tmp_path, "a.mgf", MGF.replace("ADDUCT", "RTINSECONDS=90\nADDUCT"))).to_frame()
    assert frame[["id", "adduct", "collision_energy", "rt_min"]].values.tolist() == [["a", "[M+H]+", "20.5 eV", 1.5]]
    assert_equals_example(sparc.read(frame))


def test_a_frame_keeps_the_error_of_an_unusable_scan():
    result = sparc.read(ROOT / "tests" / "cases" / "mzml" / "swath.mzML")
    assert [r.peak_error for r in sparc.read(result.to_frame()).records] == [result.records[0].peak_error] * 2
