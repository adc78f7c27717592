"""Predict the candidates, and score each against its feature with any measurement that the library has of it."""

import collections
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sparc_jax.backbones.peaks import Peaks
from sparc_jax.data.energy import Energy
from sparc_jax.data.query import Query, QueryGroup, split_energy_steps
from sparc_jax.data.record import Prediction
from sparc_jax.identification.candidates import is_same_structure
from sparc_jax.identification.results import FragmentSpectrum, RankedFeature
from sparc_jax.identification.scores import Similarity, compute_similarity
from sparc_jax.library.measurements import average_measurements
from sparc_jax.methods.adapted_model import AdaptedModel

_TYPICAL_ENERGIES = [Energy((value,), "eV") for value in (20.0, 35.0, 55.0)]
_DEFAULT_ENERGY_STEPS = [Energy((10.0, 20.0, 40.0), "eV")]
_MAX_MEASUREMENTS = 16  # of one candidate


class Comparison(NamedTuple):
    """One candidate's spectra against its feature.

    Attributes:
        predicted: The similarity of its prediction.
        measured: That of the best of the library's measurements, if it has any.
    """

    predicted: Similarity
    measured: Similarity | None = None

    def compute_score(self, score_name: str = "combined") -> float:
        """Return the higher of the prediction's and the measurement's scores."""
        return round(max(each.get_score(score_name) for each in self if each), 6)

    @property
    def library_gain(self) -> float:
        """The measurement's combined score less the prediction's, times the measurement's; 0 without a measurement.

        The factor discounts a measurement that matches poorly, as one under other conditions does.
        """
        measured_score = self.measured.get_score("combined") if self.measured else 0.0
        return measured_score * (measured_score - self.predicted.get_score("combined"))

    @property
    def expected_fractions(self) -> np.ndarray:
        """Those of the measurement if it raised the score, and otherwise those of the prediction."""
        return (self.measured if self.measured and self.library_gain > 0 else self.predicted).expected_fractions


def compare_candidates(
    model: AdaptedModel, all_fragments: Sequence[FragmentSpectrum], all_queries: Sequence[Sequence[Query]]
) -> list[list[Comparison]]:
    """Return a comparison for each query of each feature. An ion that several features share is predicted once."""
    positions_by_key = collections.defaultdict(list)
    for feature_index, queries in enumerate(all_queries):
        for query_index, query in enumerate(queries):
            key = query.molecule.standard_smiles, query.adduct.name, str(query.energy), query.instrument
            positions_by_key[key].append((feature_index, query_index))
    # Sorted, so that the order of the candidates' file cannot even change rounding.
    all_positions = [positions_by_key[key] for key in sorted(positions_by_key)]
    distinct_queries = [all_queries[positions[0][0]][positions[0][1]] for positions in all_positions]
    comparisons: list[dict[int, Comparison]] = [{} for _ in all_queries]
    with model.source.context.reporter.track_progress("Predicting candidates", len(all_positions)) as advance:
        for positions, ions in zip(all_positions, _predict_ions(model, distinct_queries), strict=True):
            for feature_index, query_index in positions:
                query, fragments = all_queries[feature_index][query_index], all_fragments[feature_index]
                comparisons[feature_index][query_index] = _compare_ions(model, query, ions, fragments)[0]
            advance(1)
    return [[by_index[index] for index in range(len(by_index))] for by_index in comparisons]


def predict_scored_spectra(
    model: AdaptedModel, ranked_features: Sequence[RankedFeature], queries: Sequence[Query]
) -> Iterator[Prediction]:
    """Yield, with all of its ions, the spectrum by which each of `queries` was matched in `ranked_features`."""
    fragments = {match.candidate: ranked.fragments for ranked in ranked_features for match in ranked.matches}
    for query, ions in zip(queries, _predict_ions(model, queries, quiet=True), strict=True):
        yield model.source.build_prediction([query], [_compare_ions(model, query, ions, fragments[query])[1]])


def _predict_ions(model: AdaptedModel, queries: Sequence[Query], *, quiet: bool = False) -> Iterator[Peaks]:
    """Yield each query's mean spectrum over several energies, since one value means different things in each lab."""
    groups: list[QueryGroup] = []
    for query in queries:
        if model.source.model.spectra_per_pass == 1:
            groups.append(split_energy_steps(query, _DEFAULT_ENERGY_STEPS))
            continue
        steps = split_energy_steps(query)
        groups.append(
            (*steps, *(query.with_acquisition(energy=energy) for energy in _TYPICAL_ENERGIES[len(steps) - 1 :]))
        )
    return model.predict_mean_spectra(groups, quiet=quiet)


def _compare_ions(
    model: AdaptedModel, query: Query, ions: Peaks, fragments: FragmentSpectrum
) -> tuple[Comparison, Peaks]:
    """Return the comparison, and the spectrum that its `expected_fractions` come from."""
    predicted = compute_similarity(ions, fragments)
    indices = model.library.index.find_measurements(query.ion) if model.library else []
    if not indices:
        return Comparison(predicted), ions
    library = model.library.index
    # Another stereoisomer's spectra serve only if the library lacks this one.
    indices = [i for i in indices if is_same_structure(library.references[i].molecule, query.molecule)] or indices
    indices = indices[:: -(-len(indices) // _MAX_MEASUREMENTS)]
    spectra = [average_measurements(ions, query.ion, [library.get_annotation(index)])[0] for index in indices]
    similarities = [compute_similarity(spectrum, fragments) for spectrum in spectra]
    best = np.argmax([similarity.get_score("combined") for similarity in similarities])
    comparison = Comparison(predicted, similarities[best])
    return comparison, spectra[best] if comparison.library_gain > 0 else ions
