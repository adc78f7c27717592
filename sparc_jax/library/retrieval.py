"""Retrieve a query's supports from a library."""

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from sparc_jax.chem.adducts import Adduct
from sparc_jax.chem.molecule import Molecule
from sparc_jax.data.binning import find_largest
from sparc_jax.data.instruments import get_instrument_family
from sparc_jax.data.ion import Ion
from sparc_jax.data.query import Query, Reference
from sparc_jax.library.measurements import annotate_reference
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.kernels import kernel

# (query, references, k) -> (indices of at most k references, best first; their similarities)
Retrieval = Callable[[Query, Sequence[Reference], int], tuple[ArrayLike, ArrayLike]]


class Supports(NamedTuple):
    """Indices of references, best first, and their fingerprint cosines to the query."""

    indices: np.ndarray
    similarity: np.ndarray


class LibraryIndex:
    """References, indexed by fingerprint, adduct and instrument.

    No retrieved reference shares its `exclusion` with the query: "none", "molecule" or "scaffold".

    Attributes:
        molecules: The distinct molecules.
        adducts: The distinct adducts.
        get_annotation: Returns the `AnnotatedSpectrum` of the reference at an index.
    """

    def __init__(self, references: Sequence[Reference]) -> None:
        self.references = references
        self.molecules, self._molecule_indices = _factorize(reference.molecule for reference in references)
        self.adducts, self._adduct_indices = _factorize(reference.adduct for reference in references)
        self._instruments, self._instrument_indices = _factorize(reference.instrument for reference in references)
        self._library_indices = np.array([reference.library_index for reference in references])
        self._bits = np.array([molecule.descriptors.fingerprint for molecule in self.molecules]).view(np.uint64)
        self._norms = np.sqrt(np.bitwise_count(self._bits).sum(axis=-1, dtype=np.float32))
        self.get_annotation = functools.lru_cache(maxsize=16384)(lambda index: annotate_reference(references[index]))
        self._get_cached_pool = functools.lru_cache(maxsize=16)(self._build_pool)

    def find_measurements(self, ion: Ion) -> list[int]:
        """Return the indices of the references of this molecule and adduct."""
        return self._indices_by_ion.get((ion.molecule.connectivity_key, ion.adduct), [])

    def compute_similarities(self, molecule: Molecule) -> np.ndarray:
        """Return the fingerprint cosine between `molecule` and each of `molecules`."""
        bits = molecule.descriptors.fingerprint.view(np.uint64)
        norm = np.sqrt(np.bitwise_count(bits).sum(dtype=np.float32))
        return _count_common_bits(self._bits, bits) / (self._norms * norm)

    def retrieve(self, query: Query, k: int, *, exclusion: str = "none") -> Supports:
        """Return the `k` most similar references of the query's adduct, those of its instrument first.

        All adducts are used only if the library has none of the query's.
        """
        pool, molecule_indices, priority = self._get_pool(query, exclusion)
        similarity = self.compute_similarities(query.molecule)[molecule_indices]
        best = _find_best(similarity + priority, k)
        return Supports(pool[best], similarity[best])

    def retrieve_by_library(self, query: Query, k: int, *, exclusion: str = "none") -> Supports:
        """Like `retrieve`, but from the first library that has the query's adduct, and `k // 2` more from the others.

        A further library therefore never displaces the first one's references.
        """
        pool, molecule_indices, priority = self._get_pool(query, exclusion)
        similarity = self.compute_similarities(query.molecule)[molecule_indices]
        library_indices, scores = self._library_indices[pool], similarity + priority
        is_primary = library_indices == library_indices.min(initial=np.iinfo(int).max)
        groups = (np.flatnonzero(is_primary), k), (np.flatnonzero(~is_primary), k // 2)
        best = np.concatenate([members[_find_best(scores[members], count)] for members, count in groups])
        return Supports(pool[best], similarity[best])

    def sample(self, query: Query, k: int, rng: np.random.Generator, *, exclusion: str = "none") -> Supports:
        """Return `k` random references of the query's adduct, all with a similarity of 0."""
        pool, _, _ = self._get_pool(query, exclusion)
        indices = rng.choice(pool, min(k, len(pool)), replace=False)
        return Supports(indices, np.zeros(len(indices), np.float32))

    def retrieve_with(self, retrieval: Retrieval, query: Query, k: int, *, exclusion: str = "none") -> Supports:
        """Return the references that a user-defined function chooses."""
        pool, candidates = np.arange(len(self.references)), self.references
        if exclusion != "none":
            pool = pool[self._mask_other_molecules(query.molecule, exclusion)[self._molecule_indices]]
            candidates = [self.references[index] for index in pool]
        chosen, similarities = retrieval(query, candidates, k)
        indices, similarity = np.asarray(chosen, int), np.asarray(similarities, np.float32)
        if indices.ndim != 1 or indices.shape != similarity.shape or len(indices) > k:
            raise SparcError(
                f"retrieval must return up to {k} indices and as many similarities, "
                f"got the shapes {indices.shape} and {similarity.shape}."
            )
        if ((indices < 0) | (indices >= len(pool))).any() or not np.isfinite(similarity).all():
            raise SparcError(f"retrieval must return indices from 0 to {len(pool) - 1}, and finite similarities.")
        return Supports(pool[indices], similarity)

    @functools.cached_property
    def _connectivity_keys(self) -> np.ndarray:
        return np.array([molecule.connectivity_key for molecule in self.molecules])

    @functools.cached_property
    def _scaffolds(self) -> np.ndarray:
        return np.array([molecule.descriptors.scaffold for molecule in self.molecules], object)

    def _mask_other_molecules(self, molecule: Molecule, exclusion: str) -> np.ndarray:
        is_other = self._connectivity_keys != molecule.connectivity_key
        return is_other & (self._scaffolds != molecule.descriptors.scaffold) if exclusion == "scaffold" else is_other

    @functools.cached_property
    def _indices_by_ion(self) -> dict[tuple[str, Adduct], list[int]]:
        indices: dict[tuple[str, Adduct], list[int]] = {}
        for index, reference in enumerate(self.references):
            indices.setdefault((reference.molecule.connectivity_key, reference.adduct), []).append(index)
        return indices

    def _get_pool(self, query: Query, exclusion: str) -> tuple[np.ndarray, ...]:
        """Return the indices of the possible supports, those of their molecules, and their instrument priority."""
        pool = self._get_cached_pool(query.adduct, query.instrument)
        if exclusion == "none":
            return pool
        keep = self._mask_other_molecules(query.molecule, exclusion)[pool[1]]
        return tuple(column[keep] for column in pool)

    def _build_pool(self, adduct: Adduct, instrument: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if adduct in self.adducts:
            pool = np.flatnonzero(self._adduct_indices == self.adducts.index(adduct))
        else:
            pool = np.arange(len(self.references))
        family = get_instrument_family(instrument)
        priority = np.array(
            [
                2.0 * (other == instrument) + 2.0 * (get_instrument_family(other) == family)
                for other in self._instruments
            ]
        )
        return pool, self._molecule_indices[pool], priority[self._instrument_indices[pool]]


def _find_best(scores: np.ndarray, count: int) -> np.ndarray:
    """Return `find_largest(scores, count)` without sorting all of `scores`."""
    (shortlist,) = np.nonzero(scores >= (np.partition(scores, -count)[-count] if 0 < count < len(scores) else -1))
    return shortlist[find_largest(scores[shortlist], count)]


def _factorize[T: Hashable](values: Iterable[T]) -> tuple[list[T], np.ndarray]:
    """Return the distinct values in order of first appearance, and each value's index among them."""
    index_by_value: dict[T, int] = {}
    indices = np.array([index_by_value.setdefault(value, len(index_by_value)) for value in values], np.int32)
    return list(index_by_value), indices


@kernel
def _count_common_bits(rows: np.ndarray, bits: np.ndarray) -> np.ndarray:
    counts = np.zeros(len(rows), np.float32)
    for row in range(len(rows)):
        total = 0
        for word in range(len(bits)):
            common = rows[row, word] & bits[word]
            while common:  # LLVM turns this loop into one instruction
                common &= common - np.uint64(1)
                total += 1
        counts[row] = total
    return counts
