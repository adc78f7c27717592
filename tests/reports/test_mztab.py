import re

import pytest
from pyteomics.mztab import MzTab

import sparc_jax as sparc
from sparc_jax.identification.ranking import Ranking
from sparc_jax.io.spectrum_ids import find_spectrum_ids
from sparc_jax.workflows.mztab import check_mztab_name, write_mztab
from tests.reports.rankings import METACETAMOL, METHYL_ANTHRANILATE, PARACETAMOL, build_match, build_ranked
from tests.support import ROOT

# From the mzTab-M 2.0 specification: the mandatory metadata, each table's columns, and those that cannot be null.
MANDATORY_METADATA = """mzTab-version mzTab-ID software[1] quantification_method ms_run[1]-location
    ms_run[1]-scan_polarity[1] assay[1] assay[1]-ms_run_ref study_variable[1] study_variable[1]-assay_refs
    study_variable[1]-description cv[1]-label cv[1]-full_name cv[1]-version cv[1]-uri database[1] database[1]-prefix
    database[1]-version database[1]-uri small_molecule-quantification_unit small_molecule_feature-quantification_unit
    id_confidence_measure[1]"""
TABLES = {
    ("SMH", "SML"): """SML_ID! SMF_ID_REFS database_identifier chemical_formula smiles inchi chemical_name uri
        theoretical_neutral_mass adduct_ions reliability best_id_confidence_measure best_id_confidence_value
        abundance_assay[1] abundance_study_variable[1] abundance_variation_study_variable[1]""",
    ("SFH", "SMF"): """SMF_ID! SME_ID_REFS SME_ID_REF_ambiguity_code adduct_ion isotopomer exp_mass_to_charge! charge!
        retention_time_in_seconds retention_time_in_seconds_start retention_time_in_seconds_end abundance_assay[1]""",
    ("SEH", "SME"): """SME_ID! evidence_input_id! database_identifier! chemical_formula smiles inchi chemical_name uri
        derivatized_form adduct_ion exp_mass_to_charge! charge! theoretical_mass_to_charge! spectra_ref!
        identification_method! ms_level! id_confidence_measure[1] id_confidence_measure[2] id_confidence_measure[3]
        rank!""",
}


@pytest.fixture
def mztab_path(tmp_path):
    blocks = (f"BEGIN IONS\nTITLE=s{index}\nPEPMASS=152.0706\n110.0602 1\nEND IONS\n" for index in range(5))
    (tmp_path / "my features.mgf").write_text("".join(blocks))
    (tmp_path / "a,b.csv").touch()
    scans = sparc.read(tmp_path / "my features.mgf").records
    matches = [
        build_match("para|ceta\tmol", PARACETAMOL, [1, 0, 0, 0], probability=0.45),
        build_match("meta", METACETAMOL, [1, 0, 0, 0], probability=0.45),
        build_match("ester", METHYL_ANTHRANILATE, [1, 0, 0, 0], rank=3, probability=0.01),
    ]
    tied = {"tied_matches": tuple(matches[:2]), "q_value": 0.05, "annotation_level": 3}
    features = [
        build_ranked("tied", 152.0706, matches, minutes=2.5, scans=scans[1:3], **tied),
        build_ranked("rejected", 152.0706, matches[:1], scans=scans[3:4], q_value=0.5, annotation_level=3),
        build_ranked("library", 152.0706, matches[1:2], scans=scans[4:], q_value=0.01, annotation_level=2),
        build_ranked("unknown", 500.25, [], scans=scans[:1]),
    ]
    write_mztab(tmp_path / "r.mztab", Ranking(features, [], "onepass", fdr=0.1), tmp_path / "a,b.csv")
    return tmp_path / "r.mztab"


def test_the_file_has_the_structure_of_the_specification(mztab_path):
    sections = [[line.split("\t") for line in text.splitlines()] for text in mztab_path.read_text().split("\n\n")]
    metadata = {key: value for _, key, value in sections[0]}
    assert [key for key in metadata if key in MANDATORY_METADATA.split()] == MANDATORY_METADATA.split()
    assert metadata["ms_run[1]-location"].endswith("/my%20features.mgf")
    assert all(re.fullmatch(r"\[MS, MS:\d{7}(, [^,]*){2}\]", value) for value in metadata.values() if value[0] == "[")
    for ((header_prefix, row_prefix), columns), (header, *rows) in zip(TABLES.items(), sections[1:], strict=True):
        expected_header = [header_prefix, *columns.replace("!", "").split()]
        assert header[: len(expected_header)] == expected_header
        assert all(column.startswith("opt_global_") for column in header[len(expected_header) :])
        for row in rows:
            assert (row[0], len(row), all(row)) == (row_prefix, len(header), True)
            assert "null" not in [cell for column, cell in zip(columns.split(), row[1:], strict=False) if "!" in column]


def test_pyteomics_reads_the_annotations(mztab_path):
    with mztab_path.open() as file:
        document = MzTab(file, table_format="dict")
    assert (document.version, document.variant) == ("2.0.0-M", "M")
    molecules, features, evidence = (
        table["rows"]
        for table in (
            document.small_molecule_table,
            document.small_molecule_feature_table,
            document.small_molecule_evidence_table,
        )
    )
    assert [(row["database_identifier"], row["chemical_formula"], row["reliability"]) for row in molecules] == [
        ("db:para/ceta mol|db:meta", "C8H9NO2|C8H9NO2", 3),
        (None, "C8H9NO2", 4),
        ("db:meta", "C8H9NO2", "2a"),
        (None, None, 5),
    ]
    assert molecules[2]["theoretical_neutral_mass"] == pytest.approx(151.06333, abs=1e-5)
    references = [(row["SME_ID_REFS"], row["SME_ID_REF_ambiguity_code"]) for row in features]
    assert references == [("1|2|3", 1), (4, None), (5, None), (None, None)]
    assert features[0]["retention_time_in_seconds"] == 150
    assert [row["rank"] for row in evidence] == [1, 1, 3, 1, 1]
    assert evidence[0]["spectra_ref"] == "ms_run[1]:index=1|ms_run[1]:index=2"
    assert evidence[0]["theoretical_mass_to_charge"] == pytest.approx(152.07060, abs=1e-5)
    assert evidence[2]["id_confidence_measure[1]"] == 0.01
    assert "\t[M+H]1+\t" in mztab_path.read_text()


def test_the_command_refers_to_the_scans_of_a_run(command, tmp_path):
    cases = ROOT / "tests" / "cases" / "mzml"
    arguments = ("rank", cases / "zstd.mzML", "--candidates", cases / "candidates.csv", "-o", "r.tsv")
    assert command(*arguments, "--mztab", "r.mztab")[0] == 0
    with (tmp_path / "r.mztab").open() as file:
        best = MzTab(file, table_format="dict").small_molecule_evidence_table["rows"][0]
    assert (best["chemical_formula"], best["rank"]) == ("C8H10N4O2", 1)
    assert re.fullmatch(r"ms_run\[1\]:scan=\d+", best["spectra_ref"].split("|")[0])


def test_spectra_in_memory_have_no_location():
    ids = find_spectrum_ids(sparc.read([{"peaks": [(50, 1)]}] * 2).records)
    assert ids == (None, "line", {1: "line=1", 2: "line=2"})


def test_another_suffix_is_refused():
    with pytest.raises(sparc.SparcError, match=r"end its name in \.mztab"):
        check_mztab_name("ranks.tsv")
