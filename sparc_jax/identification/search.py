"""Find the entries of a database whose ions fit a feature's precursor."""

from typing import NamedTuple

import numpy as np

from sparc_jax.chem.adducts import CATION, PROTONATED, Adduct
from sparc_jax.chem.formulas import compute_ion_mz
from sparc_jax.data.feature import Feature
from sparc_jax.identification.adducts import AdductPriors
from sparc_jax.identification.index import CandidateIndex


class FormulaHit(NamedTuple):
    """The rows of one formula that fit a precursor as one adduct.

    Attributes:
        adduct: The adduct. A permanent cation is found as the [M+H]+ of its neutralised formula.
        prior: The adduct's prior.
        ion_formula: The element counts of the precursor.
        row_indices: The indices in `CandidateIndex.rows`.
    """

    adduct: Adduct
    prior: float
    ion_formula: np.ndarray
    row_indices: np.ndarray


def find_formula_hits(
    index: CandidateIndex, feature: Feature, priors: AdductPriors, query: str = ""
) -> list[FormulaHit]:
    """Return the possible ions within the precursor's tolerance, among the rows whose column `query` has this value."""
    if CATION in priors:
        priors = priors | {PROTONATED: max(priors[CATION], priors.get(PROTONATED, 0))}
    window = feature.precursor_mz + np.array([-1, 1]) * feature.accuracy.precursor_da
    hits = []
    for adduct, prior in priors.items():
        gain_mz = compute_ion_mz(np.array(adduct.gain), adduct.charge)
        entries = index.find_entries(query, *((window - gain_mz) * abs(adduct.charge) / adduct.molecules))
        ion_formulas, row_indices = adduct.compute_formula(index.formulas[entries]), index.row_indices[entries]
        is_first = np.diff(ion_formulas, axis=0, prepend=-1).any(axis=1)
        starts = np.flatnonzero(is_first)
        for ion_formula, rows in zip(ion_formulas[starts], np.split(row_indices, starts)[1:], strict=True):
            if ion_formula.min() >= 0:  # an adduct cannot lose atoms that the molecule lacks
                hits.append(FormulaHit(adduct, prior, ion_formula, rows))
    return hits
