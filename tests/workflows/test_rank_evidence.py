"""The evidence that `rank` takes besides the predicted spectrum, and the answers that it gives."""

import functools

import pytest

import sparc_jax as sparc

CAFFEINE_PEAKS = [(69.0447, 9), (83.0604, 6), (110.0713, 27), (123.0427, 8), (138.0662, 100)]
CAFFEINE = {"id": "caffeine", "smiles": "Cn1cnc2c1c(=O)n(C)c(=O)n2C"}
CAFFEINE_FEATURE = {"id": "a", "precursor_mz": 195.0877, "polarity": "+", "rt": 4.0, "peaks": CAFFEINE_PEAKS}
PARACETAMOL_PEAKS = [(65.0386, 19), (92.0495, 11), (93.0335, 24), (110.0600, 100), (134.0600, 4)]
PARACETAMOL_FEATURE = {"id": "b", "precursor_mz": 152.0706, "polarity": "+", "rt": 2.0, "peaks": PARACETAMOL_PEAKS}
PARA, META = {"id": "para", "smiles": "CC(=O)Nc1ccc(O)cc1"}, {"id": "meta", "smiles": "CC(=O)Nc1cccc(O)c1"}


@pytest.fixture(scope="module")
def rank():
    return functools.partial(sparc.rank, model=sparc.load_model("onepass"))


def get_best_row(ranking):
    (row,) = ranking.rows(best=True)
    return row


@pytest.mark.parametrize(("cited", "uncited"), [(PARA, META), (META, PARA)])
def test_a_prior_column_decides_between_close_isomers(rank, cited, uncited):
    candidates = [cited | {"PubMed_Count": "50000"}, uncited | {"PubMed_Count": ""}]
    row = get_best_row(rank([PARACETAMOL_FEATURE], candidates, prior_column="pubmed_count"))
    assert (row["candidate"], row["tied_candidates"]) == (cited["id"], None)


def test_a_missing_prior_column_is_an_error_that_lists_the_columns(rank):
    with pytest.raises(sparc.SparcError, match=r"no column 'citations' for --prior-column.*: patents\."):
        rank([PARACETAMOL_FEATURE], [PARA | {"patents": 3}], prior_column="citations")


@pytest.mark.parametrize("count", ["many", "-1", "inf"])
def test_an_invalid_count_is_an_error_that_names_its_row(rank, tmp_path, count):
    (tmp_path / "db.csv").write_text(f"id,smiles,citations\npara,{PARA['smiles']},{count}\n")
    with pytest.raises(sparc.SparcError, match=rf"db\.csv, line 2 \(para\): citations must be a count.*'{count}'"):
        rank([PARACETAMOL_FEATURE], tmp_path / "db.csv", prior_column="citations")


@pytest.mark.parametrize(("coeluting", "other"), [(PARA, META), (META, PARA)])
def test_retention_times_decide_between_isomers_only_under_the_option(rank, coeluting, other):
    candidates = [coeluting | {"RT (s)": 125}, other | {"RT (s)": 180}]
    assert get_best_row(rank([PARACETAMOL_FEATURE], candidates, rt_tolerance=0.1))["candidate"] == coeluting["id"]
    ignored, absent = (get_best_row(rank([PARACETAMOL_FEATURE], rows)) for rows in (candidates, [PARA, META]))
    assert (ignored["candidate"], ignored["probability"]) == (absent["candidate"], absent["probability"])


def test_an_unusable_retention_time_is_reported(rank, caplog):
    with pytest.raises(sparc.SparcError, match=r"\(para\): its rt 'early' is not one retention time"):
        rank([PARACETAMOL_FEATURE], [PARA | {"rt": "early"}], rt_tolerance=0.1)
    rank([PARACETAMOL_FEATURE], [PARA], rt_tolerance=0.1)
    assert "--rt-tolerance has no effect" in caplog.text


def test_the_annotation_level_follows_the_evidence(rank):
    reference = CAFFEINE_FEATURE | CAFFEINE | {"adduct": "[M+H]+"}

    def get_level(feature=CAFFEINE_FEATURE, candidate=CAFFEINE, **options):
        return get_best_row(rank([feature], [candidate], **options))["annotation_level"]

    assert get_level(library=[reference], rt_tolerance=0.1) == 1
    assert get_level(library=[reference]) == get_level(library=[reference | {"rt": None}], rt_tolerance=0.1) == 2
    assert get_level() == get_level(candidate=CAFFEINE | {"rt": 4.0}, rt_tolerance=0.1) == 3
    assert get_level(library=[reference | {"rt": 9.0}], rt_tolerance=0.1) > 2
    assert get_level(CAFFEINE_FEATURE | {"peaks": [(77.777, 1)]}) == 5


def test_fdr_leaves_an_uncertain_feature_its_row_and_its_formula(rank):
    features = [CAFFEINE_FEATURE, PARACETAMOL_FEATURE]
    candidates = [CAFFEINE | {"rt": 4.0}, PARA, META, {"id": "ortho", "smiles": "CC(=O)Nc1ccccc1O"}]
    ranking = rank(features, candidates, rt_tolerance=0.1, fdr=0.1)
    accepted, uncertain = ranking.rows(best=True)
    assert (accepted["candidate"], ranking.summary()["accepted"]) == ("caffeine", 1)
    assert accepted["q_value"] <= 0.1 < uncertain["q_value"]
    assert ("candidate" in uncertain, uncertain["formula"], uncertain["annotation_level"]) == (False, "C8H9NO2", 4)
    assert len(list(ranking.rows())) == 4


def test_peaks_overrule_a_stated_adduct_only_if_they_contradict_it(rank):
    candidates = [CAFFEINE, {"id": "sodiated", "smiles": "NCCc1cccc2ncccc12"}]  # its [M+Na]+ is 195.0893
    ranking = rank([CAFFEINE_FEATURE | {"adduct": "[M+Na]+"}], candidates)
    assert [(row["candidate"], row["adduct"]) for row in ranking.rows()] == [
        ("caffeine", "[M+H]+"),
        ("sodiated", "[M+Na]+"),
    ]
    candidates = [{"id": "acid", "smiles": "OC(=O)C=Cc1ccccc1"}, {"id": "hydrate", "smiles": "OC(=O)CC(O)c1ccccc1"}]
    feature = {"precursor_mz": 149.0597, "peaks": [(103.0542, 50), (131.0491, 100)]}
    for adduct, expected in (("[M+H]+", "acid"), ("[M+H-H2O]+", "hydrate")):
        assert get_best_row(rank([feature | {"adduct": adduct}], candidates))["candidate"] == expected


def test_a_carbon_13_feature_is_marked_and_never_accepted(rank):
    isotope_feature = CAFFEINE_FEATURE | {"id": "13C", "precursor_mz": 196.0911}
    ranking = rank([CAFFEINE_FEATURE, isotope_feature], [CAFFEINE, {"smiles": "Cn1cnc2c1c(=O)n(N)c(=O)n2C"}], ppm=50)
    row = list(ranking.rows(best=True))[1]
    assert (row["rank"], row["isotope_of"], row["q_value"], row["annotation_level"]) == (1, "a", None, 5)
