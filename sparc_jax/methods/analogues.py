"""Predict the references that serve as analogues, and gather a query's evidence from them."""

import collections
from collections.abc import Iterable, Sequence

import numpy as np

from sparc_jax.backbones.peaks import Peaks
from sparc_jax.chem.adducts import Adduct
from sparc_jax.data.query import Query, Reference
from sparc_jax.library.analogues import Analogue, build_analogue
from sparc_jax.library.evidence import AnalogueEvidence, collect_evidence
from sparc_jax.library.profile import MAX_PROFILE_SPECTRA, LabProfile
from sparc_jax.library.retrieval import Supports
from sparc_jax.library.splits import sample_spectra
from sparc_jax.methods.predictor import Predictor


class AnalogueSource:
    """References beside their predictions by `predictor`, which must have `all_peaks`. Each is predicted once.

    Each library has a profile for each of its adducts, which is fitted when a query first needs it.
    """

    def __init__(self, predictor: Predictor, references: Sequence[Reference]) -> None:
        self.predictor = predictor
        self.references = references
        self._analogues: dict[int, Analogue] = {}
        self._profiles: dict[tuple[int, Adduct], LabProfile] = {}
        self._indices_by_profile = collections.defaultdict(list)
        for index, reference in enumerate(references):
            self._indices_by_profile[reference.library_index, reference.adduct].append(index)

    def predict_analogues(self, all_supports: Iterable[Supports]) -> None:
        """Predict, in batches, the references that `collect_evidence` is about to use."""
        self._predict_references({index for supports in all_supports for index in supports.indices.tolist()})

    def collect_evidence(
        self, query: Query, peaks: Peaks, supports: Supports, is_secondary: np.ndarray
    ) -> tuple[Peaks, np.ndarray, AnalogueEvidence]:
        """Apply `collect_evidence` to the supports, with the profile of the library of those that are not secondary."""
        analogues = [self._analogues[index] for index in supports.indices.tolist()]
        profile = self._get_profile(analogues[is_secondary.argmin()].reference)
        is_seen = self.predictor.model.has_seen(query.molecule)
        return collect_evidence(query, peaks, analogues, supports.similarity, is_secondary, profile, is_seen=is_seen)

    def _get_profile(self, reference: Reference) -> LabProfile:
        key = reference.library_index, reference.adduct
        if key not in self._profiles:
            indices = sample_spectra(self._indices_by_profile[key], MAX_PROFILE_SPECTRA)
            self._predict_references(set(indices))
            self._profiles[key] = LabProfile([self._analogues[index] for index in indices])
        return self._profiles[key]

    def _predict_references(self, used: set[int]) -> None:
        indices = sorted(
            used - self._analogues.keys(), key=lambda index: (self.references[index].molecule.standard_smiles, index)
        )
        references = [self.references[index] for index in indices]
        predictions = self.predictor.predict_peaks(references, across_hosts=False)
        for index, reference, peaks in zip(indices, references, predictions, strict=True):
            self._analogues[index] = build_analogue(reference, peaks, self.predictor.model.has_seen(reference.molecule))
