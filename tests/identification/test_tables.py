import numpy as np
import pytest

import sparc_jax as sparc
from sparc_jax.chem.standardize import standardize
from sparc_jax.data.query import Query
from sparc_jax.identification.annotation import ScoredFeature, rank_features
from sparc_jax.identification.candidates import Candidate
from sparc_jax.identification.coefficients import load_coefficients
from sparc_jax.identification.matching import Comparison
from sparc_jax.identification.priors import StructurePrior
from sparc_jax.identification.ranking import Ranking
from sparc_jax.identification.scores import Similarity, extract_fragments
from tests.identification.builders import build_feature
from tests.support import read_tsv

# Isomers, each with its score and its adduct prior.
CANDIDATES = [("CCCCO", 0.59, 1), ("CCCOC", 0.6, 0.1), ("CCOCC", 0.6, 0.1), ("CC(C)OC", 0.1, 1), ("CC(C)(C)O", 0, 1)]


def rank_candidates(rows, score_name="combined", true_smiles=None, feature_id="7", **fields):
    # At unit resolution the embedding is off, so only the stated scores and priors order the isomers.
    feature = build_feature({"id": feature_id, "precursor_mz": 1234.56789, "peaks": [(57.0699, 1)]}, tolerance=0.5)
    candidates, comparisons = [], []
    for smiles, score, adduct_prior in rows:
        (record,) = sparc.read([{"id": smiles, "smiles": smiles, "adduct": "M+H", **fields}]).records
        query = Query.from_record(record._replace(molecule=standardize(smiles)))
        candidates.append(Candidate(query, adduct_prior, True))
        comparisons.append(Comparison(Similarity(*[score] * 3, np.array([score]))))
    priors, true_key = (
        [StructurePrior(0, 0, False)] * len(rows),
        true_smiles and standardize(true_smiles).connectivity_key,
    )
    scored = ScoredFeature(feature, extract_fragments(feature), candidates, comparisons, priors, true_key)
    return rank_features([scored], load_coefficients(), score_name)[0][0]


def test_ranks_and_hits_follow_probability_and_ties_count_as_chance():
    matches = rank_candidates(CANDIDATES[::-1]).matches
    assert [match.candidate.id for match in matches] == [smiles for smiles, _, _ in CANDIDATES]
    assert ([match.rank for match in matches], matches[-1].probability) == ([1, 2, 2, 4, None], 0)
    results = [rank_candidates(CANDIDATES, true_smiles=smiles) for smiles, _, _ in CANDIDATES]
    assert [ranked.compute_hit_rate(2) for ranked in results] == [1, 0.5, 0.5, 0, 0]
    assert [ranked.compute_hit_rate(20) for ranked in results] == [1, 1, 1, 1, 0]


def test_under_another_score_the_probability_breaks_no_tie():
    ranked = rank_candidates([("CCCCO", 0.5, 0.1), ("CCCOC", 0.5, 1)], "entropy")
    assert [match.rank for match in ranked.matches] == [1, 1]


def test_top_keeps_ties_and_every_feature():
    ranking = Ranking([rank_candidates(CANDIDATES), rank_candidates(CANDIDATES[-1:])], [], top=2)
    assert [row.get("candidate") for row in ranking.rows()] == ["CCCCO", "CCCOC", "CCOCC", None]
    assert repr(ranking) == "<Ranking of 2 spectra, 6 candidates, 0 rows rejected>"


@pytest.mark.parametrize(("top", "expected_count"), [(None, 10), (12, 12), ("all", 14)])
def test_a_long_list_is_cut_at_rank_10_by_default(top, expected_count):
    rows = [("C" * index + "O" + "C" * (30 - index), 1 / index, 1) for index in range(1, 15)]
    assert len(list(Ranking([rank_candidates(rows)], [], top=top).rows())) == expected_count


def test_close_isomers_are_listed_as_tied():
    ranked = rank_candidates([("CCCCO", 0.6, 1), ("CCCOC", 0.599, 1), ("CCOCC", 0.1, 1)])
    assert [row.get("tied_candidates") for row in Ranking([ranked], []).rows()] == ["CCCOC", "CCCCO", None]


def test_stereoisomers_divide_their_probability_and_duplicates_do_not():
    left, right = ("C[C@H](O)CC", 0.6, 1), ("C[C@@H](O)CC", 0.6, 1)
    alone, duplicated, divided = (rank_candidates(rows) for rows in ([left], [left, left], [left, right]))
    probability = alone.matches[0].probability
    assert ([match.probability for match in duplicated.matches], len(duplicated.tied_matches)) == ([probability] * 2, 1)
    assert [match.probability for match in divided.matches] == pytest.approx([probability / 2] * 2, abs=1e-6)
    assert (len(divided.tied_matches), divided.q_value) == (2, alone.q_value)


def test_the_best_table_has_one_row_for_a_feature_and_no_column_that_cytoscape_owns(tmp_path):
    ranked = rank_candidates([("CCO", 0.7, 1), ("COC", 0.7, 0.1)], name="ethanol", Score="12", selected="yes")
    Ranking([ranked], [], "mine", ["Score", "selected"]).write(tmp_path / "best.tsv", best=True)
    (row,) = read_tsv(tmp_path / "best.tsv")
    assert (next(iter(row.items())), row["precursor_mz"]) == (("query", "7"), "1234.56789")
    assert (row["candidate_name"], row["score"], row["input_Score"]) == ("ethanol", "0.7", "12")
    assert not {"name", "selected"} & set(row)


def test_a_frame_holds_numbers_and_blanks():
    pytest.importorskip("pandas")
    ranking = Ranking([rank_candidates(CANDIDATES), rank_candidates([], feature_id="8")], [])
    frame = ranking.to_frame()
    assert (list(frame), frame["rank"].sum(), frame["rank"].isna().sum()) == (ranking.columns, 9, 2)
    assert ranking.to_frame(best=True)["query"].tolist() == ["7", "8"]
