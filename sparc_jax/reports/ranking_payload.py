"""Convert ranked features to the JSON values from which the ranking report is drawn.

Heights are percentages of a spectrum's strongest fragment. A peak index refers to the feature's `FragmentSpectrum`.
"""

import itertools
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from sparc_jax.chem.formulas import format_formula
from sparc_jax.data.binning import find_largest
from sparc_jax.data.peaks import find_nearest
from sparc_jax.data.record import Prediction, get_field
from sparc_jax.evaluation.metrics import scale_to_base_peak
from sparc_jax.identification.results import FragmentSpectrum, Match, RankedFeature

_MAX_CANDIDATES, _MAX_TIED_NAMES, _MAX_UNMATCHED_PEAKS, _MAX_DISCRIMINATING_PEAKS = 3, 5, 15, 5
_MAX_DRAWINGS = 2_000
_MAX_NAME_LENGTH, _MAX_SMILES_LENGTH = 80, 300
_MIN_ROOT_DIFFERENCE = 0.1  # between the square roots of two candidates' relative intensities at one peak
_REDUNDANT_SVG = re.compile(r"<\?xml.*?>|<!--.*?-->| class='[^']*'|;stroke-(?:linecap|linejoin|opacity):\w+")


def select_shown_matches(ranked: RankedFeature) -> list[Match]:
    """Return the best match of each of the leading molecules that have a rank."""
    return [match for match in ranked.get_molecule_matches() if match.rank][:_MAX_CANDIDATES]


def build_payload(features: Sequence[RankedFeature], predictions: Iterable[Prediction]) -> dict[str, Any]:
    """Return the page's data. `predictions` has one item for each match of `select_shown_matches`, in order."""
    shown_matches, remaining = list(map(select_shown_matches, features)), iter(predictions)
    return {
        "features": [
            _encode_feature(ranked, matches, list(itertools.islice(remaining, len(matches))))
            for ranked, matches in zip(features, shown_matches, strict=True)
        ],
        "drawings": _draw_structures(shown_matches),
    }


def find_discriminating_peaks(fragments: FragmentSpectrum, first: Match, second: Match) -> list[int]:
    """Return the indices of the strong measured peaks at which two candidates differ most, in that order."""
    first_roots, second_roots = (np.sqrt(match.expected_fractions * match.matched_mask) for match in (first, second))
    differences = np.abs(first_roots - second_roots) / (
        max(first_roots.max(initial=0), second_roots.max(initial=0)) or 1
    )
    is_discriminating = (differences >= _MIN_ROOT_DIFFERENCE) | (first.matched_mask != second.matched_mask)
    weights = differences * np.sqrt(fragments.fractions) * is_discriminating
    return [index for index in find_largest(weights, _MAX_DISCRIMINATING_PEAKS).tolist() if weights[index]]


def _encode_feature(ranked: RankedFeature, matches: list[Match], predictions: list[Prediction]) -> dict[str, Any]:
    feature, fragments = ranked.feature, ranked.fragments
    tied_matches = [match for match in ranked.tied_matches if match is not ranked.best_match]
    return {
        "id": feature.id,
        "mz": round(feature.precursor_mz, 5),
        "retentionTime": _round_optional(feature.retention_time_minutes, 3),
        "isotopeOf": feature.isotope_of,
        "qValue": _round_optional(ranked.q_value, 4),
        "annotationLevel": ranked.annotation_level,
        "candidateCount": len(ranked.matches),
        "tiedCount": len(tied_matches),
        "tiedNames": list(map(_get_display_name, tied_matches[:_MAX_TIED_NAMES])),
        "tolerance": fragments.tolerance_da,
        "peaks": list(zip(_round_mz(fragments.mz), _convert_to_heights(fragments.fractions), strict=True)),
        "discriminatingPeaks": find_discriminating_peaks(fragments, *matches[:2]) if len(matches) > 1 else [],
        "candidates": [
            _encode_candidate(ranked, match, prediction) for match, prediction in zip(matches, predictions, strict=True)
        ],
    }


def _encode_candidate(ranked: RankedFeature, match: Match, prediction: Prediction) -> dict[str, Any]:
    molecule, adduct = match.candidate.ion
    return {
        "id": _truncate(match.candidate.id, _MAX_NAME_LENGTH),
        "name": _get_display_name(match),
        "smiles": _truncate(molecule.smiles, _MAX_SMILES_LENGTH),
        "formula": format_formula(molecule.formula.tolist()),
        "inchikey": molecule.inchikey,
        "adduct": adduct.name,
        "evidence": match.evidence,
        "rank": match.rank,
        "isStatedStructure": match.connectivity_key == ranked.true_key,
        "probability": round(match.probability, 4),
        "formulaProbability": round(match.formula_probability, 4),
        "score": round(match.score, 4),
        "explainedIntensity": round(match.explained_intensity, 4),
        "ppmError": round(match.ppm_error, 2),
        "peaks": _encode_expected_peaks(ranked.fragments, match, prediction),
    }


def _encode_expected_peaks(fragments: FragmentSpectrum, match: Match, prediction: Prediction) -> list[tuple[Any, ...]]:
    """Return the m/z, height, formula and measured peak index (-1 if unmatched) of a candidate's plotted peaks.

    Each matched peak has one entry, with the intensity that was scored, and with the m/z and formula of its strongest
    predicted ion if `prediction` has one. The strongest unmatched ions follow.
    """
    record, formulas = prediction.record, prediction.formulas
    fractions = record.intensity * (record.mz < fragments.max_mz)
    fractions = fractions / (fractions.sum() or 1)
    partners = find_nearest(record.mz, fragments.mz, fragments.tolerance_da)
    ion_indices = find_largest(fractions, int(np.count_nonzero(fractions))).tolist()
    strongest_ions = {int(partners[ion]): ion for ion in reversed(ion_indices)}
    matched_indices = np.flatnonzero(match.matched_mask).tolist()
    peaks = []
    for index in matched_indices:
        ion = strongest_ions.get(index)
        mz, formula = (fragments.mz[index], "") if ion is None else (record.mz[ion], formulas[ion])
        peaks.append((mz, match.expected_fractions[index], formula, index))
    unmatched_ions = [ion for ion in ion_indices if int(partners[ion]) not in matched_indices]
    peaks += [(record.mz[ion], fractions[ion], formulas[ion], -1) for ion in unmatched_ions[:_MAX_UNMATCHED_PEAKS]]
    if not peaks:
        return []
    peak_mz, peak_fractions, *annotations = zip(*peaks, strict=True)
    return list(zip(_round_mz(peak_mz), _convert_to_heights(np.array(peak_fractions)), *annotations, strict=True))


def _draw_structures(shown_matches: list[list[Match]]) -> dict[str, str]:
    """Return SVG drawings by InChIKey, starting at the features with the most probable candidate."""
    ordered = sorted(filter(None, shown_matches), key=lambda matches: -matches[0].molecule_probability)
    molecules = {match.candidate.molecule.inchikey: match.candidate.molecule for match in itertools.chain(*ordered)}
    try:
        from sparc_jax.chem.depict import draw_molecule

        return {
            inchikey: _REDUNDANT_SVG.sub("", draw_molecule(molecule)).strip()
            for inchikey, molecule in itertools.islice(molecules.items(), _MAX_DRAWINGS)
        }
    except ImportError:  # prepared files are ranked without RDKit, and the page then shows only SMILES
        return {}


def _get_display_name(match: Match) -> str:
    return _truncate(get_field(match.candidate.fields, "name") or match.candidate.id, _MAX_NAME_LENGTH)


def _truncate(text: str, max_length: int) -> str:
    return text if len(text) <= max_length else f"{text[: max_length - 1]}…"


def _round_optional(value: float | None, decimals: int) -> float | None:
    return None if value is None else round(value, decimals)


def _round_mz(mz: Iterable[float]) -> list[float]:
    return [round(float(value), 4) for value in mz]


def _convert_to_heights(intensity: np.ndarray) -> list[float]:
    return [max(round(100 * height, 1), 0.1) for height in scale_to_base_peak(intensity).tolist()]
