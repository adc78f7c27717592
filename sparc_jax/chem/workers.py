"""Standardise many structures, in worker processes if there are enough. RDKit holds the GIL, so not in threads."""

import contextlib
import functools
from collections.abc import Generator, Sequence

from sparc_jax.chem.molecule import Molecule
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.workers import choose_worker_count, map_in_workers

StandardizationResult = Molecule | str  # a molecule, or an error message

_CHUNK_SIZE = 128


def standardize_all(structures: Sequence[str], tautomers: str) -> Generator[StandardizationResult, None, None]:
    """Yield each structure's result, in order. Workers prefetch a bounded number of results."""
    chunks = (structures[start : start + _CHUNK_SIZE] for start in range(0, len(structures), _CHUNK_SIZE))
    standardize_chunk = functools.partial(_standardize_chunk, tautomers=tautomers)
    with contextlib.closing(map_in_workers(standardize_chunk, chunks, choose_worker_count(len(structures)))) as results:
        for chunk_results in results:
            yield from chunk_results


def _standardize_chunk(structures: Sequence[str], tautomers: str) -> list[StandardizationResult]:
    from sparc_jax.chem.standardize import standardize  # prepared input never imports RDKit

    results: list[StandardizationResult] = []
    for structure in structures:
        try:
            results.append(standardize(structure, tautomers))
        except SparcError as error:
            results.append(str(error))
    return results
