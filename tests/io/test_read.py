"""Readers, on records written here and on other programs' real exports."""

import contextlib
import gzip
import os
import threading

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rdkit import Chem

from sparc_jax import SparcError, read
from sparc_jax.io.numbers import MAX_PEAKS
from sparc_jax.io.readers.text import MAX_LINE_LENGTH
from tests.io.examples import GNPS, MASSBANK, MGF, MSP, PLAIN_FILES, SMILES, TSV, assert_equals_example, write_file
from tests.support import get_shared_path, read_tsv

DIALECT_VARIANTS = {
    "decimal-commas.mgf": MGF.replace(".", ","),
    "pepmass-with-intensity.mgf": MGF.replace("61.0284", "61.0284 1.2E5 1+"),
    "pepmass-with-comma.mgf": MGF.replace("61.0284", "61.0284,1200.0"),
    "lower-case.mgf": MGF.replace("SMILES", "smiles").replace("BEGIN IONS", "begin ions"),
    "empty-fields.mgf": MGF.replace("ADDUCT", "INCHI=\nCHARGE=\nADDUCT"),
    "adduct-in-name.mgf": MGF.replace("ADDUCT=[M+H]+", "NAME=acetic acid M+H"),
    "shared-header.mgf": "COLLISION_ENERGY=20.5 eV\n" + MGF.replace("COLLISION_ENERGY=20.5 eV\n", ""),
    "thousands.mgf": MGF.replace("1500", "1,500"),
    "synonyms.msp": MSP.replace("SMILES", "Synon: one\nSynon: two\nSMILES"),
    "no-count.msp": MSP.replace("Num Peaks: 2\n", ""),
    "peaks-on-a-line.msp": MSP.replace("1500\n", "1500; "),
    "pairs-on-a-line.msp": MSP.replace("1500\n", "1500 "),
    "bracketed.msp": MSP.replace("43.018 1500\n61.028 20.5", "(43.018 1500) (61.028 20.5)"),
    "comma-separated.msp": MSP.replace("8 1500", "8,1500").replace("8 20.5", "8, 20.5"),
    "annotated.msp": MSP.replace("1500", '1500\t"m/z 43.0; SMILES C=O: 2"'),
    "mona.msp": MSP.replace(f"SMILES: {SMILES}", f'Comments: "rating=3" "computed SMILES={SMILES}"'),
    "titled.tsv": "My library\n\n" + TSV + "\t\t\n",
    "mgf-as.txt": MGF,
    "json-as.txt": GNPS,
    "four-columns.msp": MSP.replace("1500", "1500 999 1").replace("8 20.5", "8 20.5 14 1"),
    "wrapped-comment.msp": MSP.replace("SMILES", "Comment: measured on\n2 days\nSMILES"),
}


@pytest.mark.parametrize("name", PLAIN_FILES | DIALECT_VARIANTS)
def test_every_dialect_gives_the_same_record(tmp_path, name):
    text = (PLAIN_FILES | DIALECT_VARIANTS)[name]
    assert_equals_example(read(write_file(tmp_path, name, text)))
    assert_equals_example(read(write_file(tmp_path, name, "\ufeff" + text.replace("\n", "\r\n"))))
    assert_equals_example(read(write_file(tmp_path, f"{name}.gz", gzip.compress(text.encode()))))


def test_a_directory_of_massbank_records(tmp_path):
    write_file(tmp_path, "a.txt", MASSBANK)
    write_file(tmp_path, "notes.txt", "not a record")
    assert_equals_example(read(tmp_path))


def test_ms_pred_labels_give_a_spectrum_for_each_energy(tmp_path):
    (tmp_path / "spec_files").mkdir()
    write_file(
        tmp_path / "spec_files",
        "a.ms",
        ">parentmass 61.0284\n\n>ms1peaks\n61 5\n\n>collision 10 eV\n61.028 9\n\n>collision 30 eV\n43.018 7\n",
    )
    records = read(
        write_file(tmp_path, "labels.tsv", f"spec\tionization\tsmiles\na\t[M+H]+\t{SMILES}\nb\t[M+H]+\tCCO\n")
    ).records
    assert [(r.id, str(r.energy), r.mz.tolist()) for r in records[:2]] == [
        ("a 10 eV", "10 eV", [61.028]),
        ("a 30 eV", "30 eV", [43.018]),
    ]
    assert "b.ms" in records[2].peak_error


def test_lists_of_structures(tmp_path):
    mol = Chem.MolFromSmiles(SMILES)
    mol.SetProp("_Name", "acetic acid")
    sdf = read(write_file(tmp_path, "a.sdf", f"{Chem.MolToMolBlock(mol)}> <RT>\n1.5\n\n$$$$\n" * 2)).records
    assert [(r.id, r.fields["RT"], Chem.MolToSmiles(Chem.MolFromMolBlock(r.structure))) for r in sdf] == [
        ("acetic acid", "1.5", SMILES)
    ] * 2
    smi = read(write_file(tmp_path, "a.smi", f"smiles name\n{SMILES} acetic acid\n\nCCO\n")).records
    assert [(r.id, r.structure) for r in smi] == [("acetic acid", SMILES), ("2", "CCO")]
    (row,) = read(
        write_file(tmp_path, "a.csv", f"sep=;\nName;SMILES;Collision energy (NCE)\n1,2-diol;{SMILES};35,5\n")
    ).records
    assert (row.id, row.energy) == ("1,2-diol", ((35.5,), "NCE"))


def test_mgf_ids_fall_back_to_feature_then_scans_then_number(tmp_path):
    text = "".join(MGF.replace("TITLE=a", key) for key in ("SCANS=7\nFEATURE_ID=5", "SCANS=7", "NAME=x"))
    assert [record.id for record in read(write_file(tmp_path, "a.mgf", text)).records] == ["5", "7", "3"]


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (MGF.replace("61.0284", "heavy"), "not a number"),
        (MGF.replace("61.0284", "inf"), "not a finite"),
        (MGF.replace("[M+H]+", "proton"), "not an adduct"),
        (MGF.replace("ADDUCT", "IONMODE=negative\nADDUCT"), "contradicts"),
        (MGF.replace("ADDUCT", "SMILES=CCO\nADDUCT"), "twice"),
        (MGF.replace("END IONS\n", ""), "no END IONS"),
        (MGF.replace("BEGIN IONS\n", ""), "no BEGIN IONS"),
    ],
    ids=lambda value: value[-12:],
)
def test_a_bad_record_is_rejected_with_its_line_and_the_rest_are_read(tmp_path, bad, reason):
    result = read(write_file(tmp_path, "a.mgf", MGF + bad + MGF))
    assert len(result.records) == 2
    assert [(r.file, r.line, reason in r.reason) for r in result.rejected] == [(str(tmp_path / "a.mgf"), 10, True)]


@pytest.mark.parametrize(
    ("text", "expected_error"),
    [
        (MSP.replace("1500", "nan"), "not a finite"),
        (MSP.replace("1500", "-3"), "negative"),
        (MSP.replace("61.028 20.5\n", ""), "announces 2 peaks"),
        (MSP.replace("SMILES", "Spectrum_type: MS1\nSMILES"), "MS1"),
        (MSP.replace("SMILES", "Instrument_type: GC-EI-TOF\nSMILES"), "EI"),
        (MSP.replace("Num Peaks: 2\n", "").replace("1500", "1500 999 1"), "one peak or several"),
        (MSP + "50 1\n" * MAX_PEAKS, "limit"),
    ],
    ids=lambda value: value[-12:],
)
def test_unusable_peaks_are_marked(tmp_path, text, expected_error):
    assert expected_error in read(write_file(tmp_path, "a.msp", text)).records[0].peak_error


def test_bad_table_rows_are_rejected(tmp_path):
    result = read(write_file(tmp_path, "a.csv", 'name,smiles\n1,2-diol,OCCO\nfine,CCO\n"open,CCC\nlost,CCN\n'))
    assert [record.id for record in result.records] == ["fine"]
    assert [(r.line, r.reason[-12:]) for r in result.rejected] == [(2, "at holds ','"), (4, "lines 4 to 5")]


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("a.raw", b"\1", "raw instrument data"),
        ("a.mzML", b"<xml>", "Cannot read .* as mzML"),
        ("spec_files.hdf5", b"\x89HDF", "HDF5 file, which is not supported"),
        ("a.txt", b"<mzSpecLib>\n", "mzSpecLib.*not supported"),
        ("a.csv", "smiles\nCCO\n".encode("utf-16"), "not UTF-8"),
        ("a.csv", b"name,mass\nx,1\n", "no header"),
        ("a.mgf", b"", "no records"),
        ("a.ms", b"", "no records"),
        ("a.mgf.gz", gzip.compress(MGF.encode())[:-20], "Cannot read"),
        ("a.mgf.gz", gzip.compress(b"x" * (MAX_LINE_LENGTH + 1)), "line 1.*limit"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_unreadable_files_are_refused_by_name(tmp_path, name, content, reason):
    with pytest.raises(SparcError, match=reason) as caught:
        read(write_file(tmp_path, name, content))
    assert name in str(caught.value)


@pytest.mark.parametrize("name", [*PLAIN_FILES, "a.sdf", "a.ms"])
@given(
    edits=st.lists(
        st.tuples(
            st.integers(0, 400),
            st.integers(0, 12),
            st.binary(max_size=3) | st.sampled_from([b"\n", b'"', b",", b"=", b"-", b"[", b"1e999"]),
        ),
        min_size=1,
        max_size=5,
    )
)
def test_mutated_bytes_raise_only_our_error(tmp_path_factory, name, edits):
    others = {
        "a.sdf": "x\n\n\nM  END\n> <a>\n1\n\n$$$$\n",
        "a.ms": ">compound x\n>parentmass 61\n>collision 10\n61 9\n",
    }
    data = bytearray((PLAIN_FILES | others)[name].encode())
    for position, length, inserted in edits:
        position %= len(data) + 1
        data[position : position + length] = inserted
    with contextlib.suppress(SparcError):
        result = read(write_file(tmp_path_factory.getbasetemp(), name, bytes(data)))
        assert all(np.isfinite([record.mz, record.intensity]).all() for record in result.records)


def test_real_exports_give_the_counts_of_their_manifest():
    for row in read_tsv(get_shared_path("formats", "manifest.tsv")):
        path = get_shared_path("formats", row["file"])
        if "mzSpecLib" in row["dialect"]:
            with pytest.raises(SparcError, match="not supported"):
                read(path)
            continue
        records, rejected = read(path)
        entries = 1 if path.suffix == ".ms" else len(records)  # a .ms file is one record of several spectra
        counts = entries, sum(bool(r.structure) for r in records), sum(len(r.mz) for r in records), rejected
        malformed_peak_count = (
            36 if path.name == "mzmine.msp" else 0
        )  # peaks of its two records with a malformed peak line
        assert counts == (
            int(row["records"]),
            int(row["with_structure"]),
            int(row["peaks"]) - malformed_peak_count,
            [],
        ), row["file"]


@pytest.mark.parametrize(
    ("text", "kind"), [(MGF, "mgf"), (MSP, "msp"), (MASSBANK, "massbank"), (GNPS + "\n", "json"), (TSV, "table")]
)
def test_a_pipe_loses_no_record_and_tells_its_format(tmp_path, text, kind):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[text * 200], daemon=True).start()
    result = read(pipe)
    assert (len(result.records), result.rejected, result.format) == (200, [], kind)
    assert result.partition(lambda record: record).format == kind


def test_labels_beside_an_hdf5_file_say_why_they_have_no_peaks(tmp_path):
    write_file(tmp_path, "spec_files.hdf5", "")
    (record,) = read(write_file(tmp_path, "labels.tsv", "spec\tsmiles\na\tCCO\n")).records
    assert "spec_files.hdf5, which is not supported" in record.peak_error


def test_a_read_result_is_a_source(tmp_path):
    first = read(write_file(tmp_path, "a.mgf", MGF + MGF.replace("61.0284", "heavy")))
    records, rejected = read(first)
    assert (records[0] is first.records[0], len(records), rejected) == (True, 1, first.rejected)
    assert_equals_example(read(first.records[0]))


def test_a_data_frame_is_a_source():
    row = {"id": "a", "smiles": SMILES, "adduct": "M+H", "precursor_mz": 61.0284, "ce": "20.5 eV", "note": np.nan}
    peaks = {"mzs": np.array([43.018, 61.028]), "intensities": [1500, 20.5]}
    result = read(pd.DataFrame([row | peaks]).set_index("id"))
    assert_equals_example(result)
    assert result.records[0].fields == {}
