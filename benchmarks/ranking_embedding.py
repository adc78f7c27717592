"""Train the embeddings of spectra and structures on the source sets' `train` folds, and write them into the package.

The loss is contrastive: each spectrum must select its molecule among those of its batch, which have one polarity and
similar precursors. Every wrong molecule is another spectrum's true one, so a structure gains nothing by being common.
"""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import cyclopts
import numpy as np
import scipy.sparse

from benchmarks.isomers import load_records
from benchmarks.source_spectra import read_source_rows
from sparc_jax.data.record import Record
from sparc_jax.identification import embedding
from sparc_jax.identification.embedding import EmbeddingTables, Tokens, TokenTable, tokenize_molecule, tokenize_spectrum
from sparc_jax.identification.evidence import compute_softmax
from sparc_jax.identification.scores import extract_fragments

_VOCABULARY_SIZES, _WIDTH = (8_000, 6_000), 96
_BATCH_SIZE, _BATCHES_PER_BLOCK = 256, 50
_LEARNING_RATE, _MOMENT_DECAY, _DROPOUT, _INVERSE_TEMPERATURE = 0.02, 0.99, 0.25, 14.0


def select_vocabulary(all_tokens: Sequence[Tokens], molecule_indices: np.ndarray, size: int) -> np.ndarray:
    """Return, in ascending order, the `size` keys that occur in the most molecules."""
    keys, key_indices = np.unique(np.concatenate([tokens.keys for tokens in all_tokens]), return_inverse=True)
    molecules = np.repeat(molecule_indices, [len(tokens.keys) for tokens in all_tokens])
    molecule_counts = np.diff(scipy.sparse.csr_array((np.ones(len(molecules)), (key_indices, molecules))).indptr)
    return np.sort(keys[np.argsort(-molecule_counts, kind="stable")[:size]])


def build_token_matrix(all_tokens: Sequence[Tokens], table: TokenTable) -> scipy.sparse.csr_array:
    """Return `[rows, vocabulary]` the tokens' weights, scaled to unit length."""
    keys, weights = map(np.concatenate, zip(*all_tokens, strict=True))
    is_known, columns = table.find_tokens(keys)
    rows = np.repeat(np.arange(len(all_tokens)), [len(tokens.keys) for tokens in all_tokens])[is_known]
    values = weights[is_known] / np.sqrt(np.bincount(rows, weights[is_known] ** 2)[rows] + 1e-12)
    return scipy.sparse.csr_array((values.astype(np.float32), (rows, columns)), (len(all_tokens), len(table.keys)))


def compute_gradients(
    inputs: Sequence[scipy.sparse.csr_array], tables: Sequence[TokenTable], labels: np.ndarray
) -> list[np.ndarray]:
    """Return the gradient of the summed cross-entropy for each table. `labels` has each spectrum's row of molecules."""
    totals = [matrix @ table.vectors for matrix, table in zip(inputs, tables, strict=True)]
    norms = [np.linalg.norm(total, axis=1, keepdims=True) + 1e-2 for total in totals]
    spectra, molecules = units = [total / norm for total, norm in zip(totals, norms, strict=True)]
    residuals = compute_softmax(_INVERSE_TEMPERATURE * spectra @ molecules.T)
    residuals[np.arange(len(labels)), labels] -= 1
    unit_gradients = _INVERSE_TEMPERATURE * residuals @ molecules, _INVERSE_TEMPERATURE * residuals.T @ spectra
    return [
        matrix.T @ ((gradient - unit * (gradient * unit).sum(axis=1, keepdims=True)) / norm)
        for matrix, gradient, unit, norm in zip(inputs, unit_gradients, units, norms, strict=True)
    ]


def train_embedding_tables(spectra: Sequence[Record], step_count: int) -> EmbeddingTables:
    """Train both tables by RMSProp, with one second moment for each token. The spectra must have their molecules."""
    rng = np.random.default_rng(0)
    keys = [spectrum.molecule.connectivity_key for spectrum in spectra]
    _, first_indices, molecule_indices = np.unique(keys, return_index=True, return_inverse=True)
    all_tokens = (
        [tokenize_spectrum(extract_fragments(each), each.precursor_mz, each.adduct.charge) for each in spectra],
        [tokenize_molecule(spectra[index].molecule) for index in first_indices],
    )
    vocabularies = map(select_vocabulary, all_tokens, (molecule_indices, first_indices), _VOCABULARY_SIZES)
    tables = [TokenTable(each, rng.normal(0, 0.03, (len(each), _WIDTH)).astype(np.float32)) for each in vocabularies]
    spectrum_matrix, molecule_matrix = map(build_token_matrix, all_tokens, tables)
    moments = [np.zeros((len(table.keys), 1), np.float32) for table in tables]
    for step, batch in enumerate(itertools.islice(_generate_batches(spectra, molecule_indices, rng), step_count)):
        molecules, labels = np.unique(molecule_indices[batch], return_inverse=True)
        inputs = spectrum_matrix[batch], molecule_matrix[molecules]
        for matrix in inputs:
            matrix.data *= rng.random(matrix.nnz) > _DROPOUT
        learning_rate = _LEARNING_RATE * (1 - step / step_count) * (1 - _MOMENT_DECAY ** (step + 1)) ** 0.5
        for table, moment, gradient in zip(tables, moments, compute_gradients(inputs, tables, labels), strict=True):
            moment += (1 - _MOMENT_DECAY) * (np.mean(gradient**2, axis=1, keepdims=True) - moment)
            # The median keeps a rare token from taking steps as large as those of a common one.
            table.vectors[:] -= gradient * (learning_rate / (np.sqrt(moment) + np.sqrt(np.median(moment)) + 1e-6))
    return EmbeddingTables(*tables)


def _generate_batches(
    spectra: Sequence[Record], molecule_indices: np.ndarray, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield indices of spectra without end. A molecule is drawn in proportion to the root of its spectrum count."""
    weights = np.bincount(molecule_indices)[molecule_indices] ** -0.5
    signed_mz = np.array([spectrum.precursor_mz * spectrum.adduct.charge for spectrum in spectra])
    while True:
        block = rng.choice(len(spectra), _BATCHES_PER_BLOCK * _BATCH_SIZE, p=weights / weights.sum())
        yield from rng.permutation(block[np.argsort(signed_mz[block], kind="stable")].reshape(-1, _BATCH_SIZE))


def save_embedding_tables(tables: EmbeddingTables) -> None:
    """Replace the package's tables. An embedding is scaled to unit length, so 8-bit vectors need no stored scale."""
    arrays = {}
    for side, (keys, vectors) in tables._asdict().items():
        arrays[f"{side}_keys"] = keys
        arrays[f"{side}_vectors"] = np.rint(127 * vectors / np.abs(vectors).max()).astype(np.int8)
    np.savez_compressed(embedding.PATH, **arrays)


def main(libraries: Path, *, steps: int = 2_000) -> None:
    """Train the tables, and replace sparc_jax/identification/embedding.npz.

    Parameters
    ----------
    libraries
        The directory with the source sets.
    steps
        The number of batches.
    """
    records = load_records([row for row in read_source_rows(libraries) if row["fold"] == "train"])
    spectra = [record for record in records if not record.reference_error]
    save_embedding_tables(train_embedding_tables(spectra, steps))
    print(f"Trained on {len(spectra):,} spectra.")


if __name__ == "__main__":
    cyclopts.run(main)
