"""Ranked features with stated values, for tests of rendering that need no model."""

import functools

import numpy as np

import sparc_jax as sparc
from sparc_jax.chem.adducts import parse_adduct
from sparc_jax.chem.formulas import parse_formula
from sparc_jax.chem.standardize import standardize
from sparc_jax.data.acquisition import Acquisition
from sparc_jax.data.feature import Feature
from sparc_jax.data.query import Query
from sparc_jax.data.record import Prediction
from sparc_jax.identification.results import FragmentSpectrum, Match, RankedFeature

MARKUP = "</script><img src=x onerror=alert(1)><!-- $\\frac{ &#"
PARACETAMOL, METHYL_ANTHRANILATE, METACETAMOL = "CC(=O)Nc1ccc(O)cc1", "COC(=O)c1ccccc1N", "CC(=O)Nc1cccc(O)c1"
PEAKS = [(110.0602, 60), (93.0335, 20), (65.0386, 15), (82.0651, 5)]
_standardize = functools.cache(standardize)


def build_match(name, smiles, expected_fractions, rank=1, probability=0.5, **changes):
    candidate = Query(name, "db.csv", 1, _standardize(smiles), parse_adduct("[M+H]+"), Acquisition(), {"name": name})
    match = Match(
        candidate, 0.7, 1.25, np.array(expected_fractions), 0.8, "predicted", probability, probability, 0.97, rank
    )
    return match._replace(**changes)


def build_ranked(feature_id, precursor_mz, matches, peaks=PEAKS, minutes=None, scans=None, **results):
    scans = scans or sparc.read([{"id": "scan", "precursor_mz": precursor_mz, "peaks": peaks}]).records
    mz, intensity = np.array(peaks, float).T
    acquisition = Acquisition(polarity=1, retention_time_minutes=minutes)
    feature = Feature(feature_id, precursor_mz, None, acquisition, scans[0].accuracy, mz, intensity, tuple(scans))
    fragments = FragmentSpectrum(mz, intensity / intensity.sum(), precursor_mz - 0.5, 0.01)
    return RankedFeature(feature, fragments, matches, **{"tied_matches": tuple(matches[:1]), **results})


def build_prediction(match, ions):
    """`ions` has the m/z, intensity and formula of each peak."""
    mz, intensity, formulas = zip(*ions, strict=True)
    record = match.candidate.to_record(np.array(mz), np.array(intensity, float), Acquisition(polarity=1))
    return Prediction(record, np.array(list(map(parse_formula, formulas))), np.ones((len(mz), 1), bool))
