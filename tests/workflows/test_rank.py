import base64
import gzip
import json
import re
import shlex
import shutil
from collections import Counter

import numpy as np
import pytest

import sparc_jax as sparc
from sparc_jax.io.loader import InputLoader
from sparc_jax.runtime.context import RunContext
from tests.support import ROOT, get_shared_path, read_tsv, start_command, wait_for_success

CASES = ROOT / "tests" / "cases"
RELEASED_COLUMNS = [
    "query",
    "candidate",
    "smiles",
    "score",
    "rank",
    "adduct",
    "ppm_error",
    "matched_peaks",
    "margin",
    "correct",
]
CAFFEINE = {"precursor_mz": 195.0877, "polarity": "+", "peaks": [(110.0713, 18), (138.0662, 100)]}
ISOMERS = {
    "phenylalanine": "N[C@@H](Cc1ccccc1)C(=O)O",
    "its mirror image": "N[C@H](Cc1ccccc1)C(=O)O",
    "benzocaine": "CCOC(=O)c1ccc(N)cc1",
    "ethenzamide": "CCOc1ccccc1C(N)=O",
}
CANDIDATES = [{"id": name, "smiles": smiles} for name, smiles in (ISOMERS | {"lighter": "CCO"}).items()]


def read_report_data(path):
    """Return the JSON text that a report draws from, which is its longest run of Base64."""
    payload = max(re.findall(r">([A-Za-z0-9+/=]+)<", path.read_text(encoding="utf-8")), key=len)
    return gzip.decompress(base64.b64decode(payload)).decode()


@pytest.fixture(scope="module")
def measured():
    return sparc.predict(CANDIDATES[:1] + CANDIDATES[2:4], energy="20 eV")


def test_the_true_isomer_comes_first_and_stereoisomers_tie(measured, tmp_path):
    ranking = sparc.rank(measured, CANDIDATES, tmp_path / "ranks.tsv", report_file=tmp_path / "ranks.html")
    assert ranking.summary()["hit_rate_at_1"] == 1
    rows = read_tsv(tmp_path / "ranks.tsv")
    assert [row["rank"] for row in rows[:4]] == ["1", "1", "3", "4"]
    assert float(rows[0]["margin"]) == pytest.approx(float(rows[0]["score"]) - float(rows[2]["score"]), abs=1e-5)
    assert (len(rows), float(rows[0]["ppm_error"])) == (12, 0)
    assert "ethenzamide" in read_report_data(tmp_path / "ranks.html")


def test_a_true_molecule_that_explains_no_peak_is_a_miss():
    only_precursor = {"precursor_mz": 166.0863, "adduct": "M+H", "peaks": [(166.0863, 1)]}
    ranking = sparc.rank([only_precursor | {"smiles": smiles} for smiles in ISOMERS.values()], CANDIDATES)
    assert (ranking.summary()["hit_rate_at_20"], ranking.summary()["with_a_ranked_candidate"]) == (0, 0)


def test_neither_the_candidates_order_nor_the_written_structure_changes_a_score(measured, lab, small):
    options = {"model": small, "library": lab / "library.mgf", "set": {"analogue_weight": 1}}
    anonymous = [p.record._replace(structure="", molecule=None) for p in measured]
    rankings = (
        sparc.rank(measured, CANDIDATES, **options),
        sparc.rank(anonymous, CANDIDATES[::-1], **options),
        sparc.rank(measured, CANDIDATES, model=small),
    )
    first, second, frozen = ([row | {"correct": None} for row in ranking.rows()] for ranking in rankings)
    assert first == second != frozen


def test_feature_files_without_adducts_or_energies(command, tmp_path):
    block = "BEGIN IONS\nFEATURE_ID={}\nPEPMASS={}\nCHARGE=0\nMSLEVEL={}\n120.081 10\nEND IONS\n"
    (tmp_path / "features.mgf").write_text(
        block.format(1, 188.0682, 1) + block.format(1, 188.0682, 2) + block.format(2, 300.1, 2)
    )
    (tmp_path / "c.smi").write_text("\n".join(ISOMERS.values()))
    arguments = ("rank", "features.mgf", "--candidates", "c.smi", "-o", "ranks.tsv", "--json")
    status, _, err = command(*arguments)
    assert (status, "--polarity" in err) == (2, True)
    _, out, err = command(*arguments, "--polarity", "positive", "--adducts", "M+H,M+Na,M-H")
    assert (json.loads(out)["without_candidates"], "MS1 blocks, used only for isotope patterns: 1" in err) == (1, True)
    assert [(row["query"], row["adduct"]) for row in read_tsv("ranks.tsv")] == [("1", "[M+Na]+")] * 4 + [("2", "")]


@pytest.fixture
def rank(command):
    """Return a function that ranks files among the cases, and returns the table and standard error."""

    def run_rank(measured, candidates, *options):
        status, _, err = command("rank", CASES / measured, "--candidates", CASES / candidates, "-o", "r.tsv", *options)
        assert status == 0, err
        return read_tsv("r.tsv"), err

    return run_rank


def list_best_ions(rows):
    return [(row["candidate"], row["adduct"]) for row in rows if row["rank"] == "1"]


@pytest.mark.parametrize("name", ["unknown_adduct.mgf", "unknown_adduct.ms", "msfinder.mat", "msnpy.msp"])
def test_dialects_of_one_feature(rank, name):
    assert list_best_ions(rank(name, "candidates.csv")[0]) == [("caffeine", "[M+H]+")]


@pytest.mark.parametrize("name", ["two_compounds.ms", "gnps_scans_1.mgf"])
def test_dialects_of_two_features(rank, name):
    rank(name, "candidates.csv", "--best", "best.tsv")
    best = {row["query"]: row["candidate"] for row in read_tsv("best.tsv")}
    assert list(dict.fromkeys(best.values())) == ["caffeine", "paracetamol"]


def test_the_given_polarity_overrules_a_charge(rank):
    rows, err = rank("negative_charge_plus.mgf", "candidates.csv", "--polarity", "negative")
    assert ("salicylic acid", "[M-H]-") in [(row["candidate"], row["adduct"]) for row in rows if row["rank"]]
    assert "CHARGE disagreed with --polarity" in err


@pytest.mark.parametrize("options", [(), ("--adducts", "[M]+"), ("--adducts", "M+H")])
def test_a_permanent_cation_is_ranked_without_an_adduct(rank, options):
    assert list_best_ions(rank("cation_feature.mgf", "cation_candidates.csv", *options)[0]) == [("choline", "[M]+")]


def test_weak_evidence_gets_no_rank(rank):
    rows, _ = rank("weak_evidence.mgf", "weak_evidence_candidates.csv", "--best", "best.tsv")
    best = {row["query"]: row for row in read_tsv("best.tsv")}
    assert [(best[name]["candidate_name"], best[name]["adduct"]) for name in ("real", "NH4", "choline")] == [
        ("phenacetin", "[M+H]+"),
        ("phenacetin", "[M+NH4]+"),
        ("choline", "[M]+"),
    ]
    for name in ("precursor_only", "noise", "off_by_40mDa"):
        assert {(row["rank"], row["matched_peaks"]) for row in rows if row["query"] == name} == {("", "0")}
        assert best[name]["candidate"] == ""
    assert (best["real"]["precursor_mz"], best["real"]["rt_min"]) == ("180.1019", "5")
    assert [(row["id"], "charge" in row["reason"]) for row in read_tsv("r.tsv.rejected.tsv")] == [("doubly", True)]


def test_a_wider_tolerance_matches_shifted_peaks(rank):
    rows, _ = rank("weak_evidence.mgf", "weak_evidence_candidates.csv", "--tolerance", "0.05", "--top", "1")
    assert [row["candidate_name"] for row in rows if row["query"] == "off_by_40mDa"] == ["phenacetin"]


@pytest.mark.parametrize(
    ("name", "identifier", "column", "value"),
    [
        ("hmdb_ids.sdf", "HMDB9900001", "DATABASE_NAME", "hmdb"),
        ("comptox_ids.csv", "DTXSID9900001", "CASRN", "58-08-2"),
    ],
)
def test_exports_keep_their_ids_names_and_columns(rank, name, identifier, column, value):
    row = rank("features.mgf", name)[0][0]
    assert (row["candidate"], row["candidate_name"], row[column]) == (identifier, "Caffeine", value)
    assert (row["formula"], row["inchikey"]) == ("C8H10N4O2", "RYYVLZVUVIJVGH-UHFFFAOYSA-N")
    assert list(row)[:13] == [*RELEASED_COLUMNS, "probability", "explained_intensity", "evidence"]
    assert list(row.items())[-1] == ("model", "onepass")


def test_lotus_columns_and_a_chosen_column(rank):
    row = rank("weak_evidence.mgf", "lotus_columns.csv")[0][0]
    assert (row["candidate"], row["candidate_name"]) == ("Q1", "phenacetin")
    assert rank("features.mgf", "comptox_ids.csv", "--column", "id=CASRN")[0][0]["candidate"] == "58-08-2"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("-o", "ranks.xlsx"), "ranks.xlsx"),
        (("-o", "r.tsv", "--best", "best.xlsx"), "best.xlsx"),
        (("-o", "r.tsv", "--best", "r.tsv"), "would change a file"),
        (("-o", "r.tsv", "--mztab", "r.txt"), "end its name in .mztab"),
        (("-o", "r.tsv", "--top", "0"), "--top"),
        (("-o", "r.tsv", "--tolerance", "10"), "is in Da"),
        (("-o", "r.tsv", "--fdr", "10"), "--fdr is a fraction"),
        (("-o", "r.tsv", "--rt-tolerance", "0"), "--rt-tolerance is in minutes"),
    ],
)
def test_bad_options_are_refused_before_any_input_is_opened(command, options, message):
    status, _, err = command("rank", "missing.mgf", "--candidates", "missing.csv", *options)
    assert (status, message in err) == (2, True)


def test_a_query_column_gives_each_spectrum_a_separate_list():
    features = [{"id": name, "precursor_mz": 166.0863, "adduct": "M+H", "peaks": [(120.081, 1)]} for name in "abc"]
    rows = [row | {"query": query} for row, query in zip(CANDIDATES, ["a", "b", "a", "", "a"], strict=True)]
    ranking = sparc.rank(features, rows)
    assert [{match.candidate.id for match in ranked.matches} for ranked in ranking.spectra] == [
        {"phenylalanine", "benzocaine", "ethenzamide"},
        {"its mirror image", "ethenzamide"},
        {"ethenzamide"},
    ]


def test_a_dimer_weighs_two_molecules_and_an_unsupported_adduct_is_skipped(caplog):
    dimer = CAFFEINE | {"precursor_mz": 389.1680}
    (ranked,) = sparc.rank([dimer], CASES / "candidates.csv", adducts="[2M+H]+,[M+ACN+H]+").spectra
    assert [(match.candidate.id, abs(match.ppm_error) < 1) for match in ranked.matches] == [("caffeine", True)]
    assert "Skipped [M+C2H4N]+: the adduct [M+C2H4N]+ is not supported by model" in caplog.text


def test_a_rarer_adduct_is_less_probable():
    ammonium = CAFFEINE | {"precursor_mz": 212.1142}
    usual, stated = sparc.rank([ammonium, ammonium | {"adduct": "[M+NH4]+"}], CASES / "candidates.csv").spectra
    assert usual.matches[0].score == stated.matches[0].score
    assert usual.matches[0].probability < stated.matches[0].probability


def test_unit_resolution_widens_both_windows():
    feature = CAFFEINE | {"precursor_mz": 195.21, "peaks": [(110.2, 18), (138.2, 100)]}

    def list_ranks(**options):
        return [match.rank for match in sparc.rank([feature], CASES / "candidates.csv", **options).spectra[0].matches]

    assert list_ranks(instrument="QQQ") == [1]
    assert list_ranks(instrument="QTOF") == list_ranks(instrument="QQQ", ppm=20) == []


def test_a_bare_energy_on_an_orbitrap_is_dropped(caplog):
    def compute_score(feature, **options):
        return (
            sparc.rank([feature], CASES / "candidates.csv", instrument="Orbitrap", **options)
            .spectra[0]
            .matches[0]
            .score
        )

    without, bare = compute_score(CAFFEINE), CAFFEINE | {"energy": "90"}
    assert compute_score(bare) == compute_score(CAFFEINE, energy=90) == without != compute_score(bare, energy_unit="eV")
    assert "Spectra whose energy was dropped" in caplog.text
    assert "--energy 90 was dropped" in caplog.text


def test_a_measured_candidate_has_library_evidence_unless_it_is_excluded(lab, small):
    library = sparc.read(lab / "library.mgf").records
    options = {"model": small, "library": lab / "library.mgf", "set": {"stage_steps": 64, "stage_learning_rate": 1e-2}}
    rankings = [sparc.rank(library[:1], library[:1], exclude=level, **options) for level in ("none", "molecule")]
    assert [ranking.spectra[0].matches[0].evidence for ranking in rankings] == ["library", "predicted"]


def test_prepared_candidates_are_ranked_and_reported_without_rdkit(tmp_path):
    sparc.prepare(CASES / "comptox_ids.csv", tmp_path / "c.prepared")
    arguments = ("rank", CASES / "features.mgf", "--candidates", "c.prepared", "-o", "r.tsv", "--report", "r.html")
    wait_for_success(start_command(*arguments, prelude="import sys; sys.modules['rdkit'] = None", cwd=tmp_path))
    assert [row["CASRN"] for row in read_tsv(tmp_path / "r.tsv")] == ["58-08-2", "103-90-2"]
    assert "Paracetamol" in read_report_data(tmp_path / "r.html")


@pytest.mark.parametrize(("run", "name"), [("naringenin_pos_32", "naringenin"), ("catechin_neg_35", "catechin")])
def test_the_manual_goes_from_a_raw_run_to_best_hits_and_a_report(command, tmp_path, run, name):
    shutil.copy(get_shared_path("formats", "mzml", f"{run}.mzML.gz"), "run.mzML.gz")
    manual = (ROOT / "docs" / "ranking.md").read_text(encoding="utf-8")
    (tmp_path / "candidates.csv").write_text(re.search(r"```csv\n(.*?)```", manual, re.DOTALL)[1])
    status, _, err = command(*shlex.split(re.search(r"^sparc (rank run.mzML.*)", manual, re.MULTILINE)[1]))
    assert status == 0, err
    (best,) = read_tsv("best.tsv")
    (truth,) = (row for row in read_tsv("ranks.tsv") if row["candidate_name"] == name)
    assert (best["formula"], bool(truth["rank"])) == (truth["formula"], True)
    assert name in (best["candidate_name"], *best["tied_candidates"].split(" | "))
    assert (best["query"].startswith("run:scanId="), 2 < float(best["rt_min"]) < 3.2) == (True, True)
    assert name in read_report_data(tmp_path / "report.html")


@pytest.fixture(scope="module")
def plant_spectra():
    """Measured spectra of molecules that no bundled model was trained on, each with at least three known isomers."""
    directory = get_shared_path("libraries", "riken_plants")
    loader = InputLoader(RunContext())
    spectra = {record.structure: record for record in sparc.read(directory / "queries.mgf").records}
    candidates = loader.load_structures(directory / "candidates.tsv").records
    isomer_counts = Counter(candidate.molecule.formula.tobytes() for candidate in candidates)
    records = loader.load_structures(list(spectra.values())).records
    return [record for record in records if isomer_counts[record.molecule.formula.tobytes()] > 3], candidates


def test_measured_spectra_select_the_true_structure_among_isomers(plant_spectra):
    spectra, candidates = plant_spectra
    ranking = sparc.rank(spectra, candidates)
    chance_rate = np.mean([1 / len(ranked.get_molecule_matches()) for ranked in ranking.spectra])
    assert len(ranking.spectra) >= 40
    assert ranking.summary()["hit_rate_at_1"] > 2 * chance_rate
    formulas = [ranked.matches[0].candidate.molecule.formula for ranked in ranking.spectra]
    assert (
        np.mean([(formula == each.molecule.formula).all() for formula, each in zip(formulas, spectra, strict=True)])
        > 0.95
    )


def test_the_peaks_of_another_molecule_are_not_accepted(plant_spectra):
    spectra, candidates = plant_spectra
    donors = [next(other for other in spectra if abs(other.precursor_mz - each.precursor_mz) > 50) for each in spectra]
    swapped = [
        spectrum._replace(mz=donor.mz, intensity=donor.intensity)
        for spectrum, donor in zip(spectra, donors, strict=True)
    ]
    correct, wrong = (sparc.rank(features, candidates, fdr=0.2).summary() for features in (spectra, swapped))
    assert wrong["accepted"] == 0
    assert wrong["estimated_missing_rate"] > max(0.7, correct["estimated_missing_rate"])
