"""Exports of particular programs: the files in `tests/cases/other`, and features with their ids and MS1 peaks."""

import pytest

from sparc_jax import SparcError, prepare, read
from sparc_jax.chem.standardize import standardize
from sparc_jax.io.keys import ColumnChoice
from sparc_jax.io.prepared import load_prepared
from sparc_jax.io.read import read_records
from tests.io.examples import MGF, MSP, write_file
from tests.support import ROOT, get_shared_path

CASES = ROOT / "tests" / "cases" / "other"
MSDIAL_NAME = "Unknown|ID=12|MZ=61.0284|RT=2.1"


def read_usable(path):
    records, rejected = read(path)
    assert (rejected, [record.peak_error for record in records if record.peak_error]) == ([], [])
    return records


def test_a_q_exactive_labelled_itft_is_an_orbitrap():
    assert [record.instrument for record in read_usable(CASES / "q_exactive_itft.txt")] == ["Orbitrap"]


def test_steps_separated_by_points_are_rejected():
    (rejection,) = read(CASES / "energy_dotted_steps.msp").rejected
    assert "20.30.40 is ambiguous" in rejection.reason


@pytest.mark.parametrize(("name", "text"), [("energy_spreadsheet_error", "#DIV/0!"), ("energy_ramped", "Ramped")])
def test_an_energy_without_a_number_is_missing_and_passed_through(name, text):
    (record,) = read_usable(CASES / f"{name}.msp")
    assert (record.energy, record.fields["Collision_energy"], len(record.mz)) == (None, text, 6)


def test_blank_lines_between_molfiles():
    records = read_usable(CASES / "blank_line_between.sdf")
    assert [(r.id, r.line, standardize(r.structure).smiles) for r in records] == [
        ("glycine", 1, "NCC(=O)O"),
        ("putrescine", 20, "NCCCCN"),
        ("beta-alanine", 41, "NCCC(=O)O"),
    ]


def test_a_molfile_whose_blank_title_was_removed(tmp_path):
    text = (CASES / "blank_line_between.sdf").read_text().removeprefix("glycine\n")
    assert standardize(read_usable(write_file(tmp_path, "a.sdf", text))[0].structure).smiles == "NCC(=O)O"


def test_msnpy_annotations_are_not_peaks():
    (record,) = read_usable(CASES / "msnpy_annotation.msp")
    assert (record.id, record.structure) == ("caffeine", "Cn1cnc2c1c(=O)n(C)c(=O)n2C")
    assert (record.mz.tolist(), record.intensity.tolist()) == ([110.0713, 138.0662, 195.0877], [2700, 10000, 4500])


def test_cfm_ids_structure_key():
    (record,) = read_usable(CASES / "cfmid_structure_key.msp")
    assert (record.structure, len(record.mz)) == ("CC(=O)Nc1ccc(O)cc1", 6)


def test_a_table_named_smi_is_read_as_a_table(tmp_path):
    records = read_usable(CASES / "really_csv.smi")
    assert (len(records), records[1].structure, records[1].fields) == (40, "CCCO", {"name": "alcohol_2"})
    (record,) = read_usable(write_file(tmp_path, "a.smi", "OCCO,1,2-ethanediol\n"))
    assert (record.structure, record.id) == ("OCCO", "1,2-ethanediol")


def test_a_long_table_may_be_sorted_by_any_column(tmp_path):
    header, *rows = (CASES / "peaks_by_intensity.csv").read_text().splitlines(keepends=True)
    interleaved = write_file(tmp_path, "a.csv", header + "".join(sorted(rows, key=lambda row: row.split(",")[4])))
    for path in (CASES / "peaks_by_intensity.csv", interleaved):
        caffeine, paracetamol = read_usable(path)
        assert caffeine.intensity.tolist() == [90, 60, 270, 80, 1000, 450]
        assert paracetamol.mz.tolist() == [65.0386, 92.0495, 93.0335, 110.06, 134.06, 152.0706]
    repeated = read_usable(write_file(tmp_path, "b.csv", header + "".join(rows * 2)))
    assert [len(record.mz) for record in repeated] == [6] * 4


@pytest.mark.parametrize("peak", ["138.0662;1,000", "138,0662;1.000", "138,0662;1.000,0"])
def test_a_long_table_with_grouped_thousands_and_stray_spaces(tmp_path, peak):
    text = f"id;smiles;mz;intensity;peak_formula\na ;CCO;{peak};\na;CCO;150;0.125;\n"
    (record,) = read_usable(write_file(tmp_path, "a.csv", text))
    assert (record.mz.tolist(), record.intensity.tolist()) == ([138.0662, 150], [1000, 0.125])
    assert "line 3" in read(write_file(tmp_path, "a.csv", text.replace("150", ""))).records[0].peak_error


def test_massspecgyms_candidates_are_listed_under_their_true_smiles():
    phenylalanine, paracetamol = (record.structure for record in read_usable(CASES / "gym_spectra.tsv"))
    assert [(r.fields["query"], r.structure) for r in read_usable(CASES / "gym_candidates.json")] == [
        (phenylalanine, phenylalanine),
        (phenylalanine, "CCOC(=O)c1ccc(N)cc1"),
        (paracetamol, paracetamol),
        (paracetamol, "COC(=O)c1ccccc1N"),
    ]


@pytest.mark.parametrize(
    ("lines", "row_id", "feature_id"),
    [
        (f"TITLE={MSDIAL_NAME}\nSCANS=12\nNum Peaks: 2", "12", "12"),
        ("TITLE=Acetic acid||PEAKID=0|ISOTOPE=M+0\nNum Peaks: 2", "0", "0"),
        ("SCANS=3\nFEATURE_ID=e_4815162342108150042", "3", "3"),
        ("FEATURE_ID=7\nSCANS=155", "7", "7"),
        ("TITLE=scan at 2.1\nFEATURE_ID=7", "scan at 2.1", "7"),
        ("TITLE=Unknown", "Unknown", ""),
        ("TITLE=a_20eV\nCOMMENT=|PEAKID=4", "a_20eV", ""),
        ("SCANS=-1", "1", ""),
    ],
)
def test_mgf_ids_are_those_of_the_feature_table(tmp_path, lines, row_id, feature_id):
    (record,) = read_usable(write_file(tmp_path, "a.mgf", MGF.replace("TITLE=a", lines)))
    assert (record.id, record.feature_id, len(record.mz)) == (row_id, feature_id, 2)


@pytest.mark.parametrize(
    ("lines", "row_id", "feature_id"),
    [(MSDIAL_NAME, "12", "12"), ("Acetate\nCOMMENT: |PEAKID=4|ISOTOPE=M+0", "4", "4"), ("Unknown", "Unknown", "")],
)
def test_msdials_msp_ids(tmp_path, lines, row_id, feature_id):
    (record,) = read_usable(write_file(tmp_path, "a.msp", MSP.replace("Name: a", f"NAME: {lines}")))
    assert (record.id, record.feature_id) == (row_id, feature_id)


def test_msdials_sirius_export_gives_ms1_peaks_and_a_feature_for_each_compound(tmp_path):
    ms1_block = ">ms1\nNum Peaks: 2\n61.028\t90\n62.032\t2\n"
    body = f">parentmass 61.0284\n>formula \n\n{ms1_block}\n>ms2\nNum Peaks: 1\n43.018\t7\n\n"
    text = "".join(f">compound {name}\n{body}" for name in (MSDIAL_NAME, "Acetate", "Acetate"))
    records = read_usable(write_file(tmp_path, "a.ms", text))
    assert [(r.feature_id, r.mz.tolist()) for r in records] == [(i, [43.018]) for i in ("12", "Acetate", "Acetate_2")]
    assert records[2].ms1_peaks.tolist() == [[61.028, 90], [62.032, 2]]


def test_msfinders_isotope_pattern_is_kept_also_in_a_prepared_file(tmp_path):
    text = (CASES.parent / "msfinder.mat").read_text().replace("IONMODE", "SMILES: CCO\nFEATURE_ID: 5\nIONMODE")
    path = write_file(tmp_path, "a.mat", text + "\n" + MSP)
    prepare(path, tmp_path / "prepared")
    for first, second in (read(path).records, load_prepared(tmp_path / "prepared").rows.records):
        assert (first.feature_id, first.ms1_peaks.tolist()) == ("5", [[195.0877, 1000], [196.0905, 95]])
        assert (second.feature_id, second.ms1_peaks) == ("", None)


@pytest.mark.parametrize("line", ["MSLEVEL=1", "SPECTYPE=CORRELATED MS", "SPECTYPE=CORRELATED_MS1"])
def test_an_ms1_block_keeps_its_peaks_and_feature(tmp_path, line):
    (record,) = read(write_file(tmp_path, "a.mgf", MGF.replace("TITLE=a", f"FEATURE_ID=7\n{line}"))).records
    assert (record.acquisition.scan_type, record.feature_id, len(record.mz)) == ("MS1", "7", 2)
    assert "MS1 spectrum" in record.peak_error


def test_a_real_sirius_export_pairs_its_ms1_and_ms2_blocks():
    records = read(get_shared_path("formats", "mzmine_sirius.mgf")).records
    ms1_ids, ms2_ids = ([r.feature_id for r in records if r.acquisition.scan_type == kind] for kind in ("MS1", ""))
    assert (ms1_ids, len(set(ms1_ids))) == (ms2_ids, 7)


@pytest.mark.parametrize(
    ("line", "is_predicted"),
    [
        ("Name: +ve in-silico MS/MS by CFM-ID 4.4.7 for a", True),
        ("Name: a\nInstrument_type: in-silico QTOF", True),
        ("Name: a\nComment: predicted by sparc-jax, confidence 0.7", True),
        ("Name: a\nComment: structure predicted by a colleague", False),
    ],
)
def test_predicted_spectra_are_recognised(tmp_path, line, is_predicted):
    (record,) = read_usable(write_file(tmp_path, "a.msp", MSP.replace("Name: a", line)))
    assert record.acquisition.is_predicted == is_predicted


def test_a_librarys_activation_and_isolation_width(tmp_path):
    text = "".join(
        MGF.replace("TITLE=a", f"FRAGMENTATION_METHOD={method}\nISOLATION_WINDOW=2") for method in ("HCD", "EThcD")
    )
    hcd, ethcd = read(write_file(tmp_path, "a.mgf", text)).records
    assert (hcd.acquisition.activation, hcd.peak_error) == ("HCD", "")
    assert hcd.acquisition.isolation_window == pytest.approx((60.0284, 62.0284))
    assert "ETD, which is not collisional" in ethcd.peak_error


def test_candidates_ion_columns_are_passed_through_unparsed():
    columns = {"adduct": "any", "precursor_mz": "47.0491", "instrument": "Q Exactive", "ce": "20,40", "charge": "2"}
    (record,) = read_records([{"smiles": "CCO"} | columns], None, ColumnChoice(), structures_only=True).records
    assert (record.fields, record.adduct, record.precursor_mz, record.instrument) == (columns, None, None, "")


def test_a_missing_file_is_not_taken_for_a_smiles():
    with pytest.raises(SparcError, match=r"Cannot read CO\.csv"):
        read("CO.csv")
