"""Drop improbable formulas, before any of their structures is standardised or predicted."""

import itertools
from collections.abc import Sequence

import numpy as np

from sparc_jax.data.feature import Feature
from sparc_jax.identification.coefficients import load_coefficients
from sparc_jax.identification.evidence import compute_softmax, scale_terms
from sparc_jax.identification.scores import extract_fragments
from sparc_jax.identification.search import FormulaHit
from sparc_jax.identification.subformulas import compute_formula_terms, compute_ms1_log_likelihoods
from sparc_jax.validation.diagnostics import Validated

MAX_UNSCREENED_IONS = 20_000  # in a run; each takes a few milliseconds to standardise and predict
MAX_EXPECTED_LOSS = 0.012  # of the features; the measured loss is lower, since the MS1 likelihood has wide tails
_MIN_OVERRULING_PROBABILITY = 0.02  # of a formula, for it to be tried as another adduct than the stated one


def compute_screen_terms(feature: Feature, hits: Sequence[FormulaHit]) -> tuple[np.ndarray, np.ndarray]:
    """Return each hit's terms for `Coefficients.screen`, and the unfitted part of its logit."""
    fragments, charge = extract_fragments(feature), hits[0].adduct.charge
    ion_formulas = np.array([hit.ion_formula for hit in hits])
    terms = scale_terms(compute_formula_terms(fragments, ion_formulas, charge), fragments.information_content)
    offsets = compute_ms1_log_likelihoods(feature, ion_formulas, charge) + np.log([hit.prior for hit in hits])
    return np.column_stack([terms, np.log([len(hit.row_indices) for hit in hits])]), offsets


def screen_formulas(
    features: Sequence[Feature], all_hits: Sequence[list[FormulaHit]]
) -> Validated[list[list[FormulaHit]]]:
    """Return the hits to predict for each feature.

    A hit that contradicts a stated adduct stays only if its formula is probable. Then, while the run has more than
    `MAX_UNSCREENED_IONS`, the formulas with the least probability for each candidate go, up to `MAX_EXPECTED_LOSS`.
    """
    pairs = [_apply_stated_adduct(feature, hits) for feature, hits in zip(features, all_hits, strict=True)]
    probabilities = np.concatenate([[], *(probabilities for _, probabilities in pairs)])
    ion_counts = np.array([len(hit.row_indices) for hits, _ in pairs for hit in hits], int)
    order = np.argsort(probabilities / ion_counts, kind="stable")
    remaining_counts = ion_counts.sum() - np.cumsum(ion_counts[order]) + ion_counts[order]
    max_loss = MAX_EXPECTED_LOSS * sum(bool(hits) for hits, _ in pairs)
    dropped = order[(remaining_counts > MAX_UNSCREENED_IONS) & (np.cumsum(probabilities[order]) <= max_loss)]
    is_kept = np.ones(len(order), bool)
    is_kept[dropped] = False
    # The most probable formula of each feature stays, whatever the number of its isomers.
    masks = np.split(is_kept, np.cumsum([len(hits) for hits, _ in pairs])[:-1])
    for mask, (hits, hit_probabilities) in zip(masks, pairs, strict=True):
        if hits:
            mask[hit_probabilities.argmax()] = True
    kept_hits = [list(itertools.compress(hits, mask)) for (hits, _), mask in zip(pairs, masks, strict=True)]
    if is_kept.all():
        return Validated(kept_hits)
    warning = (
        f"{ion_counts.sum():,} candidate ions fit the precursors, and {ion_counts[~is_kept].sum():,} with improbable "
        f"formulas were dropped (--all-formulas keeps them). Their probabilities add up to "
        f"{probabilities[~is_kept].sum():.1f} features."
    )
    return Validated(kept_hits, warnings=[warning])


def _apply_stated_adduct(feature: Feature, hits: list[FormulaHit]) -> tuple[list[FormulaHit], np.ndarray]:
    """Return the hits without the improbable alternatives to a stated adduct, and their probabilities."""
    if len(hits) <= 1:
        return hits, np.ones(len(hits))
    terms, offsets = compute_screen_terms(feature, hits)
    probabilities = compute_softmax(terms @ load_coefficients().screen + offsets)
    if feature.adduct is None:
        return hits, probabilities
    is_kept = np.array([hit.prior == 1 for hit in hits]) | (probabilities >= _MIN_OVERRULING_PROBABILITY)
    return list(itertools.compress(hits, is_kept)), probabilities[is_kept]
