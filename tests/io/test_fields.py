"""What the keys and columns of a record are read as."""

import pandas as pd
import pytest
from rdkit import Chem

from sparc_jax import SparcError, read
from tests.io.examples import MGF, MONA, MSP, SMILES, TSV, write_file


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.mgf", MGF.replace("ADDUCT", "INSTRUMENT_TYPE=ITFT\nFRAGMENTATION_METHOD=HCD\nADDUCT")),
        ("a.mgf", MGF.replace("20.5 eV", "35 HCD\nINSTRUMENT_TYPE=ITFT")),
        ("a.msp", MSP.replace("SMILES", 'Instrument_type: ITFT\nComments: "fragmentation mode=HCD"\nSMILES')),
        ("a.csv", "smiles,instrument,activation\nCCO,IT-FT,HCD\n"),
        (
            "a.json",
            MONA.replace('"precursor type", "value": "[M+H]+"', '"instrument type", "value": "ITFT"').replace(
                '"collision energy", "value": "20.5 eV"', '"fragmentation mode", "value": "HCD"'
            ),
        ),
    ],
    ids=lambda value: value[:6],
)
def test_hcd_is_read_in_every_format(tmp_path, name, text):
    assert read(write_file(tmp_path, name, text)).records[0].instrument == "Orbitrap"


@pytest.mark.parametrize(
    ("row", "option", "polarity", "overruled_count"),
    [
        ({"ion_mode": "ESI-positive"}, None, 1, 0),
        ({"ion_mode": "Negative ion mode"}, None, -1, 0),
        ({"ion_mode": "N/A"}, None, 0, 0),
        ({"ionization": "APCI-"}, None, -1, 0),
        ({"ionization_mode": "ESI"}, None, 0, 0),
        ({"pepmass": "61.03 1500 1-"}, None, -1, 0),
        ({"pepmass": (61.03, None)}, None, 0, 0),
        ({"charge": "1"}, "negative", -1, 0),
        ({"charge": "1+"}, "negative", -1, 1),
        ({"charge": "1+", "ion_mode": "positive"}, "negative", 1, 0),
        ({"adduct": "[M+?]+"}, "negative", 1, 0),
    ],
)
def test_the_precedence_of_polarities(row, option, polarity, overruled_count):
    result = read([row], polarity=option)
    assert (result.records[0].polarity, result.overruled_charges) == (polarity, overruled_count)


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ({"ion_mode": "both"}, "neither positive nor negative"),
        ({"ion_mode": "ESI"}, "neither positive nor negative"),
        ({"ion_mode": "pos", "polarity": "-"}, "contradicts"),
        ({"adduct": "[M+?]+", "ion_mode": "neg"}, "contradicts"),
        ({"adduct": "[M+H]+", "charge": "2"}, "contradicts its charge"),
        ({"pepmass": "61.03 1500 2+"}, "its charge is 2+"),
        ({"charge": "2+ and 3+"}, "not one charge"),
    ],
)
def test_a_polarity_or_charge_that_is_not_understood_is_no_default(row, reason):
    assert reason in read([row], polarity="positive").rejected[0].reason


def test_the_users_polarity_must_be_one():
    with pytest.raises(SparcError, match="positive or negative"):
        read([SMILES], polarity="both")


@pytest.mark.parametrize(("text", "expected"), [("0", "None"), ("[0.0]", "None"), ("0 eV", "0 eV")])
def test_zero_is_an_energy_only_with_a_unit(text, expected):
    assert str(read([{"energy": text}]).records[0].energy) == expected


def test_only_a_format_that_defines_it_gives_a_bare_energy_its_unit(tmp_path):
    texts = {"a.tsv": TSV, "a.mgf": MGF, "b.tsv": TSV.replace("identifier", "name")}
    units = [read(write_file(tmp_path, n, t.replace(" eV", ""))).records[0].energy.unit for n, t in texts.items()]
    assert units == ["eV", "", ""]


@pytest.mark.parametrize(
    ("line", "minutes"),
    [
        ("RTINSECONDS=252", 4.2),
        ("RETENTION_TIME=252", 4.2),
        ("RETENTION_TIME=4.2 min", 4.2),
        ("RT=4,2", 4.2),
        ("RT=252s", 4.2),
        ("RT=-1", None),
        ("RT=late", None),
    ],
)
def test_retention_times_in_minutes(tmp_path, line, minutes):
    (record,) = read(write_file(tmp_path, "a.mgf", MGF.replace("ADDUCT", f"{line}\nADDUCT"))).records
    assert record.acquisition.retention_time_minutes == minutes


@pytest.mark.parametrize(
    "header",
    [
        "Identifier,CompoundName,SMILES,InChIKey",
        "identifier,name,canonical_smiles,np_likeness",
        "ChEBI ID,ChEBI Name,SMILES,Star",
        "lotus_id,traditional_name,smiles,query",
    ],
)
def test_database_exports_keep_their_id_name_and_other_columns(tmp_path, header):
    (record,) = read(write_file(tmp_path, "a.csv", f"{header}\nX1,ethanol,CCO,more\n")).records
    assert (record.id, record.fields["name"], record.structure) == ("X1", "ethanol", "CCO")
    assert record.fields[header.split(",")[-1]] == "more"


def test_the_charge_in_a_file_of_structures_is_not_an_ions(tmp_path):
    molfile = Chem.MolToMolBlock(Chem.MolFromSmiles("[O-]C(=O)C([O-])=O"))
    (record,) = read(write_file(tmp_path, "a.sdf", f"{molfile}> <Charge>\n-2\n\n$$$$\n")).records
    assert (record.polarity, record.fields) == (0, {"formal charge": "-2"})


def test_chosen_columns_replace_the_usual_ones_in_every_kind_of_table(tmp_path):
    row = {"id": "7", "Code": "X1", "smiles": "CCO.Cl", "Parent": "CCO", "Time (s)": "90", "Setting NCE": "35"}
    columns = {"id": "code", "smiles": "Parent", "rt": "Time (s)", "energy": "Setting NCE"}
    csv = write_file(tmp_path, "a.csv", f"{','.join(row)}\n{','.join(row.values())}\n")
    items = "".join(f"> <{key}>\n{value}\n\n" for key, value in row.items())
    sdf = write_file(tmp_path, "a.sdf", f"\n\n\nM  END\n{items}$$$$\n")
    for source in (csv, sdf, [row], pd.DataFrame([row])):
        (record,) = read(source, columns=columns).records
        assert (record.id, record.structure, str(record.energy)) == ("X1", "CCO", "NCE 35")
        assert (record.acquisition.retention_time_minutes, record.fields["input id"]) == (1.5, "7")
        with pytest.raises(SparcError, match="no column 'Label' to read as name; it has id, Code"):
            read(source, columns={"name": "Label"})
    with pytest.raises(SparcError, match="the fields are id, name"):
        read(csv, columns={"colour": "Code"})
