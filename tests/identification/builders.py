"""Features and evidence for tests that need no model."""

import numpy as np

import sparc_jax as sparc
from sparc_jax.identification.coefficients import CANDIDATE_TERMS
from sparc_jax.identification.evidence import Evidence
from sparc_jax.identification.features import build_features, validate_scans
from sparc_jax.identification.settings import RankSettings
from sparc_jax.options import Options
from sparc_jax.validation.acquisitions import NO_LIBRARY


def read_features(source, *, is_raw_run=False, tolerance=None):
    scans = validate_scans(sparc.read(source), is_raw_run=is_raw_run).value
    return build_features(scans, Options(), NO_LIBRARY, RankSettings(tolerance=tolerance)).value


def build_feature(row, **settings):
    (feature,) = read_features([row], **settings)
    return feature


def build_evidence(*scores, **changes):
    """Return isomers whose formula explains all peaks, and whose similarities all equal their score."""
    count = len(scores)
    terms = np.array([[1, 1, 1, 5, *[score] * 4, 0] for score in scores])
    assert terms.shape[1] == len(CANDIDATE_TERMS)
    zeros = np.zeros(count)
    evidence = Evidence(np.arange(count), np.zeros(count, int), terms, *[zeros] * 3, 4.0)
    return evidence._replace(**{name: np.array(values) for name, values in changes.items()})
