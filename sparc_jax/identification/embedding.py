"""Embed spectra and structures in one space, where a spectrum lies close to the substructures that give its peaks.

Each side is a weighted sum of learned token vectors. This evidence needs no fragmentation, so it also covers the
rearrangements that a backbone misses. `python -m benchmarks.ranking_embedding` writes embedding.npz.
"""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from sparc_jax.chem.molecule import Molecule
from sparc_jax.data.mass_accuracy import UNIT_TOLERANCE
from sparc_jax.data.query import Query
from sparc_jax.identification.results import FragmentSpectrum

PATH = Path(__file__).with_name("embedding.npz")
_BIN_WIDTH_DA = 0.01
_INTENSITY_EXPONENT = 0.3
_MAX_RADIUS = 3  # of an atom's environment, in bonds


class Tokens(NamedTuple):
    """The integer keys of a spectrum's or a molecule's tokens, and their weights."""

    keys: np.ndarray
    weights: np.ndarray


class TokenTable(NamedTuple):
    """A vocabulary of ascending keys, and `[keys, width]` their vectors."""

    keys: np.ndarray
    vectors: np.ndarray

    def find_tokens(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return a mask of the `keys` that the vocabulary has, and their indices in it."""
        indices = np.searchsorted(self.keys[:-1], keys)
        is_known = self.keys[indices] == keys
        return is_known, indices[is_known]

    def embed_tokens(self, tokens: Tokens) -> np.ndarray:
        """Return the weighted sum of the tokens' vectors with unit length, or zeros if the vocabulary has none."""
        is_known, indices = self.find_tokens(tokens.keys)
        total = tokens.weights[is_known] @ self.vectors[indices]
        return total / (np.linalg.norm(total) or 1)


class EmbeddingTables(NamedTuple):
    """The vectors of `tokenize_spectrum` and of `tokenize_molecule`."""

    spectrum: TokenTable
    molecule: TokenTable


@functools.cache
def load_embedding_tables() -> EmbeddingTables:
    """Return the tables that ship with the package."""
    with np.load(PATH) as arrays:
        tables = [(arrays[f"{side}_keys"], arrays[f"{side}_vectors"]) for side in EmbeddingTables._fields]
    return EmbeddingTables(*(TokenTable(keys, vectors.astype(np.float64)) for keys, vectors in tables))


def compute_embedding_similarities(fragments: FragmentSpectrum, queries: Sequence[Query]) -> list[float]:
    """Return the cosine between the embeddings of the spectrum and of each query; 0 at unit resolution."""
    if fragments.tolerance_da >= UNIT_TOLERANCE:
        return [0.0] * len(queries)
    tables = load_embedding_tables()

    @functools.cache  # neutral losses are taken from each candidate's calculated precursor
    def embed_spectrum(precursor_mz: float, charge: int) -> np.ndarray:
        return tables.spectrum.embed_tokens(tokenize_spectrum(fragments, precursor_mz, charge))

    molecules = (tables.molecule.embed_tokens(tokenize_molecule(query.molecule)) for query in queries)
    return [
        round(float(molecule @ embed_spectrum(query.precursor_mz, query.adduct.charge)), 6)
        for query, molecule in zip(queries, molecules, strict=True)
    ]


def tokenize_spectrum(fragments: FragmentSpectrum, precursor_mz: float, charge: int) -> Tokens:
    """Return tokens for each fragment's m/z and neutral loss. A value is interpolated between two bins."""
    positions = np.array([fragments.mz, precursor_mz - fragments.mz]) / _BIN_WIDTH_DA
    bins = np.floor(positions) + np.arange(2)[:, None, None]
    keys = 4 * bins.astype(np.int64) + 2 * np.arange(2)[:, None] + (charge < 0)
    weights = (1 - np.abs(positions - bins)) * fragments.fractions**_INTENSITY_EXPONENT
    return Tokens(keys.ravel(), weights.ravel())


def tokenize_molecule(molecule: Molecule) -> Tokens:
    """Return a token for each distinct atom environment, as in a Morgan fingerprint, weighted by its count's root.

    An atom is described by its element, hydrogens and neighbours, so the Kekulé form has no effect.
    """
    neighbours = np.zeros((len(molecule.atoms),) * 2, np.uint64)
    first, second = molecule.bonds[:, :2].T
    neighbours[first, second] = neighbours[second, first] = 1
    hashes = [_hash_integers(molecule.atoms.astype(np.uint64) @ np.array([64, 8], np.uint64) + neighbours.sum(axis=1))]
    for _ in range(_MAX_RADIUS):
        hashes.append(_hash_integers(hashes[-1] + neighbours @ _hash_integers(hashes[-1] + 1)))
    keys, counts = np.unique(hashes, return_counts=True)
    return Tokens(keys, np.sqrt(counts))


def _hash_integers(values: np.ndarray) -> np.ndarray:
    products = (values ^ (values >> 31)) * np.uint64(0x9E3779B97F4A7C15)
    return products ^ (products >> 29)
