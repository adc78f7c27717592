"""One invented spectrum in every format."""

import json

SMILES = "CC(=O)O"
MGF = f"""BEGIN IONS
TITLE=a
PEPMASS=61.0284
SMILES={SMILES}
ADDUCT=[M+H]+
COLLISION_ENERGY=20.5 eV
43.018 1500
61.028 20.5
END IONS
"""
MSP = f"""Name: a
PrecursorMZ: 61.0284
SMILES: {SMILES}
Precursor_type: [M+H]+
Collision_energy: 20.5 eV
Num Peaks: 2
43.018 1500
61.028 20.5

"""
MASSBANK = f"""ACCESSION: a
CH$SMILES: {SMILES}
AC$MASS_SPECTROMETRY: COLLISION_ENERGY 20.5 eV
MS$FOCUSED_ION: PRECURSOR_M/Z 61.0284
MS$FOCUSED_ION: PRECURSOR_TYPE [M+H]+
PK$ANNOTATION: m/z formula
  43.018 C2H3O+
PK$PEAK: m/z int. rel.int.
  43.018 1500 999
  61.028 20.5 14
//
"""
TSV = f"""identifier\tmzs\tintensities\tsmiles\tprecursor_mz\tadduct\tcollision_energy
a\t43.018,61.028\t1500,20.5\t{SMILES}\t61.0284\t[M+H]+\t20.5 eV
"""
GNPS = json.dumps(
    [
        {
            "spectrum_id": "a",
            "Smiles": SMILES,
            "INCHI": "N/A",
            "Adduct": "M+H",
            "Precursor_MZ": "61.0284",
            "collision_energy": "20.5 eV",
            "peaks_json": "[[43.018,1500],[61.028,20.5]]",
        }
    ]
)
MONA = json.dumps(
    [
        {
            "id": "a",
            "compound": [{"metaData": [{"name": "SMILES", "value": SMILES}]}],
            "metaData": [
                {"name": name, "value": value}
                for name, value in [
                    ("precursor type", "[M+H]+"),
                    ("precursor m/z", 61.0284),
                    ("collision energy", "20.5 eV"),
                ]
            ],
            "spectrum": "43.018:1500 61.028:20.5",
        }
    ]
)
PLAIN_FILES = {"a.mgf": MGF, "a.msp": MSP, "a.txt": MASSBANK, "a.tsv": TSV, "gnps.json": GNPS, "mona.json": MONA}


def write_file(directory, name, text):
    (directory / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return directory / name


def assert_equals_example(result):
    assert not result.rejected
    (record,) = result.records
    assert (record.id, record.structure, record.adduct.name, record.precursor_mz) == ("a", SMILES, "[M+H]+", 61.0284)
    assert (record.energy, record.peak_error) == (((20.5,), "eV"), "")
    assert (record.mz.tolist(), record.intensity.tolist()) == ([43.018, 61.028], [1500, 20.5])
