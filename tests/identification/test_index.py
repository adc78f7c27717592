import numpy as np
import pytest

import sparc_jax as sparc
from sparc_jax.chem import standardize as chemistry
from sparc_jax.identification.composition import compute_neutralized_formula, parse_component_formulas
from tests.support import get_shared_path

CAFFEINE = "Cn1cnc2c1c(=O)n(C)c(=O)n2C"
FEATURE = {"precursor_mz": 195.0877, "polarity": "+", "peaks": [(69.0447, 9), (110.0713, 18), (138.0662, 100)]}


def is_indexed_under_its_parent(structure):
    parent = compute_neutralized_formula(chemistry.standardize(structure))
    return any(np.array_equal(formula, parent) for formula in parse_component_formulas(structure))


@pytest.mark.parametrize(
    "structure",
    [
        *(CAFFEINE, "c1cc[nH]c1", "C=1CCCCC1", "C%10CCCCC=%10", "F/C=C\\Br", "[H]OC([H])=O", "N[C@@H](C)C(=O)O"),
        *("CS(C)=O", "CS(=O)(=O)N", "OP(O)=O", "CN(=O)=O", "C[N+](=O)[O-]", "c1cc[se]c1", "OB(O)c1ccccc1", "CC#N"),
        *("CC(=O)[O-].[Na+]", "CCC[NH3+].[Cl-]", "C[N+](C)(C)CCO.[Cl-]", "CCCC(=O)[O-].CCCC(=O)[O-].[Ca+2]"),
        *("OC(=O)C=CC(=O)O.CCN", "C[N+](C)(C)CC([O-])=O", "InChI=1S/C2H4O2/c1-2(3)4/h1H3,(H,3,4)/p-1"),
    ],
)
def test_a_written_formula_is_that_of_the_standardised_parent(structure):
    assert is_indexed_under_its_parent(structure)


@pytest.mark.parametrize(
    "structure", ["", "C1CC", "CC(C", "CC)C", "C*", "CC O", "[13CH3]O", "C[Pt]C", "c1=cc=cc=c1", "1C"]
)
def test_anything_unusual_is_left_to_standardisation(structure):
    assert parse_component_formulas(structure) == []


def test_written_formulas_of_real_structures():
    records = sparc.read(get_shared_path("libraries", "riken_plants", "candidates.tsv")).records
    assert all(is_indexed_under_its_parent(record.structure) for record in records[::3])


@pytest.fixture
def database(tmp_path):
    """Over a thousand rows, with masses that mislead, of which few are near caffeine."""
    rows = [f"filler {number},{'C' * (20 + number % 9)}O,194.0804," for number in range(1100)]
    rows += [f"salt,{CAFFEINE}.Cl,230.0571,café", "broken,C1CC,,"]
    rows += ["invalid and near,[CH5][CH5][C][C][C][C][C][C][N][N][N][N][O][O],,", "invalid and far,CC(C)(C)(C)C,,"]
    (tmp_path / "db.csv").write_text("\n".join(["label,smiles,MonoisotopicMass,note", *rows]), encoding="utf-8")
    return tmp_path / "db.csv"


def test_only_fitting_rows_are_standardised_and_the_index_is_kept(database, tmp_path, monkeypatch):
    seen, standardize = [], chemistry.standardize
    monkeypatch.setattr(chemistry, "standardize", lambda text, rules: seen.append(text) or standardize(text, rules))
    options = {"column": {"id": "label"}, "cache_dir": tmp_path / "cache"}
    first = sparc.rank([FEATURE], database, **options)
    assert [(row["candidate"], row["note"]) for row in first.rows()] == [("salt", "café")]
    assert ([row.id for row in first.rejected], len(seen)) == (["broken", "invalid and near"], 3)

    with monkeypatch.context() as patch:
        patch.delattr("sparc_jax.identification.index.parse_component_formulas")
        again = sparc.rank([FEATURE], database, **options)
    (entry,) = (tmp_path / "cache").glob("candidates/*/*")
    entry.write_bytes(entry.read_bytes()[:-99])
    for ranking in (again, sparc.rank([FEATURE], database, **options)):
        assert (list(ranking.rows()), ranking.rejected) == (list(first.rows()), first.rejected)

    database.write_text(database.read_text(encoding="utf-8").replace("salt,", "renamed,"), encoding="utf-8")
    assert next(sparc.rank([FEATURE], database, **options).rows())["candidate"] == "renamed"


def test_a_strict_run_checks_every_row(database):
    with pytest.raises(sparc.SparcError, match="3 of the candidates were rejected"):
        sparc.rank([FEATURE], database, strict=True)


@pytest.mark.parametrize("filler_count", [0, 1100])
def test_the_conditions_of_candidates_are_passed_through_as_written(tmp_path, filler_count):
    rows = [f"{CAFFEINE},M+Na or M+H,217.07,Q Exactive,high", *["CCCCO,,,,"] * filler_count]
    (tmp_path / "db.csv").write_text("\n".join(["smiles,adduct,precursor_mz,instrument,ce", *rows]))
    (row,) = sparc.rank([FEATURE], tmp_path / "db.csv").rows()
    assert (row["adduct"], row["precursor_mz"]) == ("[M+H]+", 195.0877)
    passed_through = [row[column] for column in ("input_adduct", "input_precursor_mz", "instrument", "ce")]
    assert passed_through == ["M+Na or M+H", "217.07", "Q Exactive", "high"]


def test_the_conditions_of_parsed_candidates_are_passed_through():
    records = sparc.read([{"smiles": CAFFEINE, "adduct": "M+Na", "ce": "20 eV"}]).records
    (row,) = sparc.rank([FEATURE], records).rows()
    assert (row["adduct"], row["input_adduct"], row["collision_energy"]) == ("[M+H]+", "[M+Na]+", "20 eV")
