import dataclasses
import itertools

import numpy as np
import pytest

import sparc_jax as sparc
from sparc_jax.chem.adducts import parse_adduct
from sparc_jax.chem.formulas import UNSATURATION, compute_ion_mz, format_formula, parse_formula
from sparc_jax.identification import screening
from sparc_jax.identification.index import build_index
from sparc_jax.identification.results import FragmentSpectrum
from sparc_jax.identification.search import find_formula_hits
from sparc_jax.identification.subformulas import compute_formula_terms, compute_ms1_log_likelihoods
from tests.identification.builders import build_feature

CAFFEINE, METHYL_GLUCOSIDE = "Cn1cnc2c1c(=O)n(C)c(=O)n2C", "COC1OC(CO)C(O)C(O)C1O"
PEAKS = [(69.0447, 9), (83.0604, 6), (110.0713, 27), (123.0427, 8), (138.0662, 100)]
FEATURE = {"id": "a", "precursor_mz": 195.0877, "polarity": "+", "peaks": PEAKS}


@pytest.mark.parametrize(("formula", "charge"), [("C8H11N4O2", 1), ("C6H5ClO3S", -1), ("C3H9NO5P", 1)])
def test_subformulas_agree_with_a_full_enumeration(formula, charge):
    precursor, rng = parse_formula(formula), np.random.default_rng(0)
    subformulas = np.array(list(itertools.product(*map(range, precursor + 1))))
    unsaturations = subformulas @ UNSATURATION + 2
    possible_mz = compute_ion_mz(subformulas[unsaturations >= -1], charge)
    mz = rng.choice(compute_ion_mz(subformulas, charge), 200) + rng.normal(0, 0.01, 200)
    errors = np.abs(mz[:, None] - possible_mz)
    is_even_electron = unsaturations[unsaturations >= -1] % 2 == 1
    expected = [np.mean(errors.min(axis=1) <= 0.01), np.mean(errors[:, is_even_electron].min(axis=1) <= 0.01)]
    (terms,) = compute_formula_terms(FragmentSpectrum(mz, np.full(200, 1 / 200), 999, 0.01), precursor[None], charge)
    assert 0.2 < expected[1] < expected[0] < 0.9
    assert terms[[0, 2]] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("ratios", "expected"), [((0.1, 0.32), "C8H15ClN5"), ((0.14, 0.01), "C13H14NO2"), ((0.11,), "C13H14NO2")]
)
def test_the_isotope_pattern_selects_the_formula(ratios, expected):
    feature = dataclasses.replace(build_feature(FEATURE | {"precursor_mz": 216.1015}), isotope_ratios=ratios)
    formulas = np.array([parse_formula("C8H15ClN5"), parse_formula("C13H14NO2")])
    log_likelihoods = compute_ms1_log_likelihoods(feature, formulas, 1)
    assert (format_formula(formulas[log_likelihoods.argmax()]), np.ptp(log_likelihoods) > 2) == (expected, True)


def test_an_adduct_cannot_lose_atoms_that_the_formula_lacks():
    water_loss, amine = parse_adduct("[M+H-H2O]+"), parse_formula("C10H16N2")
    feature = build_feature(FEATURE | {"precursor_mz": water_loss.compute_mz(amine)})
    index = build_index(sparc.read([{"smiles": "NCCCCc1ccc(N)cc1"}]).records)
    assert find_formula_hits(index, feature, {water_loss: 1.0}) == []
    feature = build_feature(FEATURE | {"precursor_mz": 165.1386})
    assert len(find_formula_hits(index, feature, {parse_adduct("[M+H]+"): 1.0})) == 1


def test_only_a_large_run_drops_formulas_and_only_improbable_ones(caplog, monkeypatch):
    rows = [{"smiles": METHYL_GLUCOSIDE}] * 9 + [{"smiles": CAFFEINE}] * 31

    def count_matches(candidates, **options):
        return len(sparc.rank([FEATURE], candidates, **options).spectra[0].matches)

    assert count_matches(rows) == 40
    monkeypatch.setattr(screening, "MAX_UNSCREENED_IONS", 5)
    assert count_matches(rows) == 31
    assert "9 with improbable formulas were dropped (--all-formulas keeps them)" in caplog.text
    assert count_matches(rows, all_formulas=True) == count_matches([row | {"query": "a"} for row in rows]) == 40
    uninformative = FEATURE | {"precursor_mz": 195.0870, "peaks": [(55.0178, 1)]}
    assert len(sparc.rank([uninformative], rows).spectra[0].matches) == 40
