"""The rows of cases/rank/expected.tsv, and those of the other tables that rank."""

import pytest

import sparc_jax as sparc
from tests.support import ROOT, read_tsv

CASES, MZML_CASES, OTHER_CASES = (ROOT / "tests" / "cases" / name for name in ("rank", "mzml", "other"))


@pytest.fixture(scope="module")
def model():
    return sparc.load_model("onepass")


@pytest.fixture
def rank_case(model):
    def rank_files(measured, candidates="candidates.csv", *, library=None, directory=CASES, **options):
        library = library and directory / library
        return sparc.rank(directory / measured, directory / candidates, library=library, model=model, **options)

    return rank_files


def list_best_hits(ranking, *columns):
    """Return the values of `columns` in each row with rank 1."""
    return [tuple(row[column] for column in columns) for row in ranking.rows() if row.get("rank") == 1]


@pytest.mark.parametrize(
    ("measured", "expected"),
    [
        ("two_decimals.mgf", [(f"mz_{mz}", "phenylalanine") for mz in ("166.1", "166.09", "166.086")]),
        ("nominal_peaks.mgf", [("nominal", "phenylalanine")]),
        ("mzmine_split_precursor.mgf", [("7", "phenylalanine")]),
        ("several_blocks.mgf", [("7", "phenylalanine")]),
        ("msdial5_num_peaks.mgf", [("12", "phenylalanine")]),
        ("msdial5_title.mgf", [("12", "phenylalanine")]),
        ("openms_gnps.mgf", [("3", "phenylalanine")]),
        ("correlated_ms.mgf", [("7", "benzocaine")]),
    ],
)
def test_each_feature_has_one_ranking_and_one_best_row(rank_case, tmp_path, measured, expected):
    ranking = rank_case(measured, best=tmp_path / "best.tsv")
    assert list_best_hits(ranking, "query", "candidate") == expected
    assert [(row["query"], row["candidate"]) for row in read_tsv(tmp_path / "best.tsv")] == expected


def test_all_blocks_of_a_feature_are_scored(rank_case):
    (ranked,) = rank_case("several_blocks.mgf").spectra
    assert {131.0491, 103.0542, 51.0229} <= set(ranked.fragments.mz.tolist())


def test_features_with_one_display_name_keep_separate_rows(rank_case):
    rows = list(rank_case("msdial_unknowns.msp").rows(best=True))
    assert [(row["candidate"], row["rt_min"]) for row in rows] == [("phenylalanine", 2.1), ("benzocaine", 9.8)]
    assert rows[0]["query"] != rows[1]["query"]


def test_an_epimer_is_named_by_its_library_spectrum_and_reported_as_tied(rank_case):
    ranking = rank_case("epicatechin.mgf", "epimer_candidates.csv", library="epimer_library.msp")
    (row,) = ranking.rows(best=True)
    assert (row["candidate"], row["tied_candidates"], row["evidence"]) == ("epicatechin", "catechin", "library")
    assert row["probability"] <= 0.5


def test_a_molecule_of_the_library_is_a_candidate(rank_case):
    ranking = rank_case("phenylalanine.mgf", "without_phenylalanine.csv", library="small_library.msp")
    assert list_best_hits(ranking, "candidate", "evidence", "annotation_level") == [("phenylalanine", "library", 2)]


def test_protonated_candidates_are_ranked_as_their_neutral_molecules(rank_case):
    ranking = rank_case("amines.mgf", "protonated_candidates.csv")
    expected = [(name, name, "[M+H]+") for name in ("dopamine", "lysine", "putrescine")]
    assert list_best_hits(ranking, "query", "candidate", "adduct") == expected
    ranking = rank_case("amines_sodium.mgf", "protonated_candidates.csv")
    assert list_best_hits(ranking, "candidate", "adduct") == [("dopamine", "[M+Na]+"), ("dopamine", "[M-H]-")]


def test_the_carnitine_cation_is_a_reference():
    summary = sparc.inspect(CASES / "carnitine_cation.msp")
    assert (summary["usable_as_references"], summary["adducts"], summary["rejected"]) == (1, {"[M+H]+": 1}, [])


def test_a_tautomer_in_the_library_is_the_same_molecule(model):
    (prediction,) = sparc.predict(CASES / "curcumin_keto.csv", library=CASES / "curcumin_library.msp", model=model)
    assert prediction.record.fields["in_library"] == "true"
    assert "C(=O)CC(=O)" in prediction.record.structure


def test_tautomers_among_the_candidates_are_one_molecule(rank_case):
    ranking = rank_case("curcumin.mgf", "curcumin_both.csv")
    (alone,) = rank_case("curcumin.mgf", "curcumin_keto.csv").rows()
    assert list_best_hits(ranking, "correct", "probability") == [(True, alone["probability"])] * 2
    assert ranking.summary()["hit_rate_at_1"] == 1


def test_a_predicted_library_is_rejected(rank_case, model):
    with pytest.raises(sparc.SparcError, match="marked as predicted"):
        rank_case("phenylalanine.mgf", library="predicted_library.msp")
    with pytest.raises(sparc.SparcError, match="marked as predicted"):
        sparc.predict(CASES / "phenylalanine_query.csv", library=CASES / "predicted_library.msp", model=model)


def test_a_library_does_not_change_the_resolution_of_a_feature(rank_case):
    ranking = rank_case("high_resolution.mgf", "isobar_candidates.csv", library="qqq_library.msp")
    assert list_best_hits(ranking, "candidate") == [("2-(hydroxyphenyl)acetamide",)]
    assert max(abs(row["ppm_error"]) for row in ranking.rows()) <= 20


def test_a_numeric_query_column_with_a_blank_matches_the_ids(model):
    frame = pytest.importorskip("pandas").read_csv(CASES / "numeric_query.csv")
    ranking = sparc.rank(CASES / "numbered.mgf", frame, model=model)
    assert list_best_hits(ranking, "query", "candidate") == [("1", "phenylalanine"), ("2", "caffeine")]


def test_the_option_adducts_overrules_a_stated_adduct(rank_case, caplog):
    ranking = rank_case("wrong_adduct.mgf", adducts="[M+H]+")
    assert list_best_hits(ranking, "candidate", "adduct") == [("caffeine", "[M+H]+")]
    assert "Features whose stated adduct --adducts overrules, tried as [M+H]+: 1." in caplog.text


@pytest.mark.parametrize(
    ("measured", "candidates", "cause"),
    [
        ("swath.mzML", "candidates.csv", "25 Da"),
        ("all_ion.mzML", "candidates.csv", "300 Da"),
        ("neutral_loss.mzML", "neutral_loss_candidates.csv", "neutral loss"),
    ],
)
def test_a_scan_without_a_single_precursor_is_rejected_with_the_cause(rank_case, measured, candidates, cause):
    with pytest.raises(sparc.SparcError, match=f"All measured spectra were rejected.*{cause}"):
        rank_case(measured, candidates, directory=MZML_CASES)


@pytest.mark.parametrize(
    ("measured", "expected"),
    [
        ("selected_ion_outside_window.mzML", "DEET"),
        ("float32_precursor.mzML", "caffeine"),
        ("nearly_equal_energies.mzML", "caffeine"),
    ],
)
def test_a_run_of_one_compound_gives_one_feature(rank_case, measured, expected):
    ranking = rank_case(measured, directory=MZML_CASES)
    assert (len(ranking.spectra), list_best_hits(ranking, "candidate")) == (1, [(expected,)])


def test_massspecgym_candidates_are_assigned_by_the_true_smiles(rank_case):
    ranking = rank_case("gym_spectra.tsv", "gym_candidates.json", directory=OTHER_CASES)
    assert ([len(ranked.matches) for ranked in ranking.spectra], ranking.summary()["hit_rate_at_1"]) == ([2, 2], 1)
