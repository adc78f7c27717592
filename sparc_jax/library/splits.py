"""Exclusions, samples, and splits by scaffold."""

from collections.abc import Iterable, Sequence

import numpy as np

from sparc_jax.chem.molecule import Molecule
from sparc_jax.data.query import Query, Reference
from sparc_jax.data.record import Record
from sparc_jax.runtime.errors import SparcError

EXCLUSIONS = ("none", "molecule", "scaffold")


def exclude_references(
    references: Sequence[Reference], excluded: Iterable[Molecule], level: str
) -> Sequence[Reference]:
    """Return the references that share no molecule, or at the `level` "scaffold" no scaffold, with `excluded`."""
    if level not in EXCLUSIONS:
        raise SparcError(f"exclude must be one of {', '.join(EXCLUSIONS)}, not {level!r}.")
    if level == "none":
        return references
    molecules = set(excluded)
    keys = {molecule.connectivity_key for molecule in molecules}
    remaining = [reference for reference in references if reference.molecule.connectivity_key not in keys]
    if level == "molecule":
        return remaining
    scaffolds = {molecule.descriptors.scaffold for molecule in molecules}
    return [reference for reference in remaining if reference.molecule.descriptors.scaffold not in scaffolds]


def sample_spectra[T](spectra: Sequence[T], max_count: int) -> list[T]:
    """Return at most `max_count` spectra, drawn with a fixed seed and kept in their order."""
    return [spectra[index] for index in np.sort(np.random.default_rng(0).permutation(len(spectra))[:max_count])]


def split_by_scaffold[S: Query | Record](spectra: Sequence[S], part_count: int, seed: int) -> list[list[S]]:
    """Return up to `part_count` parts of about equal size that share no scaffold, largest first."""
    groups: dict[str, list[S]] = {}
    for spectrum in spectra:
        groups.setdefault(spectrum.ion.molecule.descriptors.scaffold, []).append(spectrum)
    scaffolds = sorted(groups)
    shuffled = [groups[scaffolds[index]] for index in np.random.default_rng(seed).permutation(len(groups))]
    parts: list[list[S]] = [[] for _ in range(min(part_count, len(groups)))]
    # Groups that are large enough to unbalance the parts are assigned first.
    for group in sorted(shuffled, key=lambda group: len(group) < len(spectra) / part_count / 4):
        min(parts, key=len).extend(group)
    return sorted(parts, key=len, reverse=True)
