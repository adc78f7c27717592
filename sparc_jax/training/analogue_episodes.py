"""Episodes for the analogue model: a measured spectrum, with analogues from its own lab or from another."""

import collections
import dataclasses
from collections.abc import Collection, Sequence
from typing import NamedTuple

import jax
import numpy as np

from sparc_jax.backbones.model import Model
from sparc_jax.backbones.peaks import Peaks
from sparc_jax.data.isotopes import remove_isotope_peaks
from sparc_jax.data.query import Reference
from sparc_jax.library.evidence import ION_COUNT, AnalogueEvidence
from sparc_jax.library.measurements import align_measurements, annotate_reference
from sparc_jax.library.profile import MAX_PROFILE_SPECTRA
from sparc_jax.library.retrieval import LibraryIndex, Supports
from sparc_jax.library.splits import sample_spectra
from sparc_jax.methods.analogues import AnalogueSource
from sparc_jax.methods.predictor import Predictor
from sparc_jax.training.labs import get_lab_name

_ANALOGUE_COUNT = 32
EPISODES_PER_ION = 4  # of one lab, if the molecule is held out
_SEEN_FRACTION = 0.45  # of the episodes at most have a query that the backbone was trained on
# How often an episode's analogues are: of other scaffolds, of other molecules, of any molecule, from another lab
# without that being said, and from both the query's lab and a second one.
_EPISODE_KINDS = {"scaffold": 0.35, "molecule": 0.15, "any": 0.05, "other_lab": 0.33, "two_labs": 0.12}
_MASKED_LIBRARY_RATE, _MASKED_ENERGY_RATE = 0.4, 0.9  # see `_mask_energies`


class TrainingEpisodes(NamedTuple):
    """Stacked training examples.

    Attributes:
        evidence: The model's input, with its channels in float16.
        targets: Each ion's measured square-root intensity. The spectrum with its unmatched peaks has unit length.
        target_sums: The sum of those over the whole spectrum.
        is_other_lab: Whether the analogues that pass for the query's lab are from another.
    """

    evidence: AnalogueEvidence
    targets: np.ndarray
    target_sums: np.ndarray
    is_other_lab: np.ndarray


class _Episode(NamedTuple):
    query: Reference
    supports: Supports
    is_secondary: np.ndarray
    is_other_lab: bool


def build_training_episodes(
    predictor: Predictor, held_out: Sequence[Reference], references: Sequence[Reference], max_count: int, seed: int
) -> TrainingEpisodes | None:
    """Draw up to `max_count` episodes, or return None if no query has an analogue.

    Args:
        predictor: The backbone.
        held_out: Those of `references` whose molecules the backbone was not trained on.
        references: The spectra of all labs, from which the queries and the analogues are drawn.
        max_count: The maximum number of episodes.
        seed: The seed of the choice of libraries, queries and kinds of episode.
    """
    rng, predictor = np.random.default_rng(seed), dataclasses.replace(predictor, all_peaks=True)
    held_out_keys = {reference.molecule.connectivity_key for reference in held_out}
    libraries = _LabLibraries(references, held_out_keys, rng)
    queries = _draw_queries(libraries.references, held_out_keys, predictor.model, max_count, rng)
    episodes = [libraries.draw_episode(query, rng) for query in queries]
    episodes = [episode for episode in episodes if not episode.is_secondary.all()]
    if not episodes:
        return None
    source = AnalogueSource(predictor, libraries.references)
    source.predict_analogues(episode.supports for episode in episodes)
    predictions = predictor.predict_peaks([episode.query for episode in episodes], across_hosts=False)
    examples = []
    with predictor.context.reporter.track_progress("Building episodes", len(episodes)) as advance:
        for (query, supports, is_secondary, is_other_lab), peaks in zip(episodes, predictions, strict=True):
            evidence = source.collect_evidence(
                query, peaks.filter_subformulas(query.ion.formula), supports, is_secondary
            )
            examples.append(_build_example(query, is_other_lab, *evidence))
            advance(1)
    return jax.tree.map(lambda *leaves: np.stack(leaves), *examples)


class _LabLibraries:
    """A library of bounded size for each lab and adduct, and copies of some with their energies masked.

    Attributes:
        references: Those of all libraries, in the order of their `library_index`.
    """

    def __init__(
        self, references: Sequence[Reference], held_out_keys: Collection[str], rng: np.random.Generator
    ) -> None:
        groups = collections.defaultdict(list)
        for reference in references:
            groups[get_lab_name(reference), reference.adduct].append(reference)
        libraries = [_sample_molecules(group, held_out_keys, rng) for group in groups.values()]
        libraries += [_mask_energies(library, rng) for library in libraries if rng.random() < _MASKED_LIBRARY_RATE]
        self._indexes = [
            LibraryIndex([remove_isotope_peaks(reference).replace(library_index=index) for reference in library])
            for index, library in enumerate(filter(None, libraries))
        ]
        self.references = [reference for index in self._indexes for reference in index.references]
        self._offsets = np.cumsum([0, *(len(index.references) for index in self._indexes)])
        self._lab_names = np.array([get_lab_name(index.references[0]) for index in self._indexes])
        self._adduct_names = np.array([index.adducts[0].name for index in self._indexes])
        self._draw_weights = np.sqrt([len(index.molecules) for index in self._indexes])

    def draw_episode(self, query: Reference, rng: np.random.Generator) -> _Episode:
        """Draw a kind of episode for one of `references`, and retrieve its analogues."""
        kind = str(rng.choice(list(_EPISODE_KINDS), p=list(_EPISODE_KINDS.values())))
        own_index = query.library_index
        is_other = (self._adduct_names == query.adduct.name) & (self._lab_names != self._lab_names[own_index])
        if kind not in ("other_lab", "two_labs") or not is_other.any():
            parts = [self._retrieve(query, own_index, _ANALOGUE_COUNT, kind)]
        else:
            weights = self._draw_weights * is_other
            other_index = int(rng.choice(len(weights), p=weights / weights.sum()))
            if kind == "other_lab":
                parts = [self._retrieve(query, other_index, _ANALOGUE_COUNT, kind)]
            else:
                parts = [self._retrieve(query, index, _ANALOGUE_COUNT // 2, kind) for index in (own_index, other_index)]
        supports = Supports(*map(np.concatenate, zip(*parts, strict=True)))
        is_secondary = np.arange(len(supports.indices)) >= len(parts[0].indices)
        return _Episode(query, supports, is_secondary, kind == "other_lab" and bool(is_other.any()))

    def _retrieve(self, query: Reference, library_index: int, count: int, kind: str) -> Supports:
        index = self._indexes[library_index]
        exclusion = {"any": "none", "molecule": "molecule"}.get(kind, "scaffold")
        indices, similarity = index.retrieve(query, count, exclusion=exclusion)
        repeats = [
            match for match in index.find_measurements(query.ion) if index.references[match].energy == query.energy
        ]
        keep = ~np.isin(indices, repeats)
        return Supports(self._offsets[library_index] + indices[keep], similarity[keep])


def _sample_molecules(
    references: Sequence[Reference], held_out_keys: Collection[str], rng: np.random.Generator
) -> list[Reference]:
    """Return at most `MAX_PROFILE_SPECTRA` references: the held-out molecules' first, and then random molecules'."""
    keys = dict.fromkeys(reference.molecule.connectivity_key for reference in references)
    order = {key: rng.random() - (key in held_out_keys) for key in keys}
    return sorted(references, key=lambda reference: order[reference.molecule.connectivity_key])[:MAX_PROFILE_SPECTRA]


def _mask_energies(references: Sequence[Reference], rng: np.random.Generator) -> list[Reference]:
    """Imitate a lab that seldom states its energy: keep the lowest, middle or highest third, and mask most energies."""
    stated = sorted((each for each in references if each.energy), key=lambda each: np.mean(each.energies_ev))
    start = rng.integers(3) * len(stated) // 3
    return [
        reference.with_acquisition(energy=None) if rng.random() < _MASKED_ENERGY_RATE else reference
        for reference in stated[start : start + len(stated) // 3]
    ]


def _draw_queries(
    references: Sequence[Reference],
    held_out_keys: Collection[str],
    model: Model,
    max_count: int,
    rng: np.random.Generator,
) -> list[Reference]:
    """Return spectra of held-out molecules, and of molecules that the backbone is known to have been trained on."""
    spectra_by_ion = collections.defaultdict(list)
    for reference in references:
        spectra_by_ion[reference.library_index, reference.molecule.connectivity_key].append(reference)
    held_out, seen = [], []
    for (_, key), spectra in spectra_by_ion.items():
        if key in held_out_keys:
            held_out += [spectra[index] for index in rng.integers(len(spectra), size=EPISODES_PER_ION)]
        elif model.has_seen(spectra[0].molecule):
            seen.append(spectra[rng.integers(len(spectra))])
    seen = sample_spectra(seen, min(int(_SEEN_FRACTION * max_count), len(held_out)))
    return [*sample_spectra(held_out, max_count - len(seen)), *seen]


def _build_example(
    query: Reference, is_other_lab: bool, peaks: Peaks, indices: np.ndarray, evidence: AnalogueEvidence
) -> TrainingEpisodes:
    spectrum = annotate_reference(query)
    chosen = Peaks(*(column[indices] for column in peaks))
    # Without formulas no ion is added, so the targets line up with the evidence.
    _, _, (measured,) = align_measurements(chosen, query.ion, [spectrum._replace(formulas=0 * spectrum.formulas)])
    padding = _ANALOGUE_COUNT - len(evidence.analogues)
    padded = AnalogueEvidence(
        np.pad(evidence.analogues, [(0, padding), (0, 0)]),
        np.pad(evidence.channels, [(0, padding), (0, 0), (0, 0)]).astype(np.float16),
        evidence.ions,
    )
    targets = np.pad(measured, (0, ION_COUNT - len(measured))).astype(np.float32)
    return TrainingEpisodes(padded, targets, np.float32(spectrum.sqrt_intensities.sum()), np.bool_(is_other_lab))  # type: ignore[arg-type]
