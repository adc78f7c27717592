"""The result of `rank` for one feature: its candidates in order, and what can be concluded from them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from sparc_jax.data.feature import Feature
from sparc_jax.data.query import Query
from sparc_jax.identification.evidence import Evidence

# The predicted fraction of the intensity from which a peak counts as matched. Nearly any m/z has some weaker ion.
MIN_MATCHED_FRACTION = 3e-4
MIN_FORMULA_PROBABILITY = 0.9  # for a formula to count as established, at annotation level 4


class FragmentSpectrum(NamedTuple):
    """The peaks of a feature that are scored: its strongest monoisotopic fragments, strongest first.

    Attributes:
        mz: The peaks' m/z.
        fractions: Their intensities, with a sum of 1.
        max_mz: The m/z from which a measured or predicted peak counts as the precursor, and is not scored.
        tolerance_da: The largest distance between a predicted peak and the measured peak that it matches.
    """

    mz: np.ndarray
    fractions: np.ndarray
    max_mz: float
    tolerance_da: float

    @property
    def information_content(self) -> float:
        """The information in the spectrum: 1 for a single peak, and the square root of n for n equal peaks."""
        return float(np.sqrt(self.fractions).sum())


class Match(NamedTuple):
    """One candidate row, as one adduct, for one feature.

    Attributes:
        candidate: The row, under the feature's conditions.
        score: The similarity of the spectra, from 0 to 1. At 0 the candidate explains no peak.
        ppm_error: The measured precursor's error.
        expected_fractions: For each peak of the `FragmentSpectrum`, the fraction of the candidate's fragment intensity
            at its m/z. It comes from the library's measurement if that raised `score`, and else from the prediction.
        explained_intensity: The matched peaks' fraction of the measured intensity.
        evidence: "library" if the library has measured this ion, and otherwise "predicted".
        probability: The probability that this structure is correct. Stereoisomers divide `molecule_probability`.
        molecule_probability: The same without regard to stereochemistry.
        formula_probability: The probability that its formula and adduct are correct, whichever the structure is.
        rank: Its rank, which equal candidates share. None if `score` is 0.
    """

    candidate: Query
    score: float
    ppm_error: float
    expected_fractions: np.ndarray
    explained_intensity: float
    evidence: str
    probability: float
    molecule_probability: float
    formula_probability: float
    rank: int | None

    @property
    def matched_mask(self) -> np.ndarray:
        """For each peak of the `FragmentSpectrum`, whether the candidate explains it."""
        return self.expected_fractions > MIN_MATCHED_FRACTION

    @property
    def matched_peaks(self) -> int:
        """The number of measured fragments that the candidate explains."""
        return int(self.matched_mask.sum())

    @property
    def connectivity_key(self) -> str:
        """The identity of the candidate's molecule."""
        return self.candidate.molecule.connectivity_key


@dataclass(frozen=True, eq=False)
class RankedFeature:
    """A feature with its candidates.

    Attributes:
        feature: The unknown.
        fragments: Its peaks, as they were scored.
        matches: All of its candidates, from best to worst.
        true_key: The `connectivity_key` of the structure that the input states for it, if any.
        tied_matches: The best match and those that the evidence cannot tell from it; empty if none has a rank.
        q_value: The lowest false discovery rate at which the best match's molecule is accepted.
        annotation_level: The confidence of the annotation on Schymanski's scale, from 1 (confirmed) to 5 (m/z only).
        evidence: The inputs of the evidence model, for each distinct molecule and adduct that has a rank.
    """

    feature: Feature
    fragments: FragmentSpectrum
    matches: list[Match]
    true_key: str | None = None
    tied_matches: tuple[Match, ...] = ()
    q_value: float | None = None
    annotation_level: int = 5
    evidence: Evidence | None = None

    @property
    def best_match(self) -> Match | None:
        """The first match, if it has a rank."""
        return self.matches[0] if self.matches and self.matches[0].rank else None

    def get_molecule_matches(self) -> list[Match]:
        """Return the best match of each distinct molecule, from best to worst."""
        match_by_key: dict[str, Match] = {}
        for match in self.matches:
            match_by_key.setdefault(match.connectivity_key, match)
        return list(match_by_key.values())

    def compute_hit_rate(self, top: int) -> float:
        """Return the probability that the true molecule is among the best `top`, if ties are broken at random."""
        ranks = {match.connectivity_key: match.rank for match in self.get_molecule_matches() if match.rank}
        if self.true_key not in ranks:
            return 0.0
        better_count = sum(rank < ranks[self.true_key] for rank in ranks.values())
        tied_count = sum(rank == ranks[self.true_key] for rank in ranks.values())
        return float(np.clip((top - better_count) / tied_count, 0, 1))

    def __repr__(self) -> str:
        return f"<RankedFeature {self.feature.id!r}, {len(self.matches)} candidates>"
