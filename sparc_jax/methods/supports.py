"""Retrieve each query's supports, and build the episodes of the step."""

from collections.abc import Sequence

import numpy as np

from sparc_jax.adapt import Episode
from sparc_jax.data.query import Query
from sparc_jax.library.retrieval import LibraryIndex, Supports
from sparc_jax.methods.config import MethodConfig


def retrieve_supports(
    config: MethodConfig,
    index: LibraryIndex,
    queries: Sequence[Query],
    seed: int,
    *,
    exclusion: str = "none",
) -> list[Supports]:
    """Return every query's supports. They do not depend on the state, so they are all retrieved beforehand."""

    def retrieve(query: Query) -> Supports:
        if callable(config.retrieval):
            return index.retrieve_with(config.retrieval, query, config.k, exclusion=exclusion)
        if config.retrieval == "random":
            # The query seeds the choice, so that its position in the file does not matter.
            rng = np.random.default_rng([seed, *query.molecule.connectivity_key.encode()])
            return index.sample(query, config.k, rng, exclusion=exclusion)
        if config.retrieval == "by_library":
            return index.retrieve_by_library(query, config.k, exclusion=exclusion)
        return index.retrieve(query, config.k, exclusion=exclusion)

    return [retrieve(query) for query in queries]


def build_episodes(all_supports: Sequence[Supports], first_query_index: int, k: int) -> Episode:
    """Return one episode for each item of `all_supports`, with queries numbered from `first_query_index`."""
    shape = len(all_supports), max(k, 1, *(len(supports.indices) for supports in all_supports))
    indices, similarity = np.full(shape, -1, np.int32), np.zeros(shape, np.float32)
    for row, supports in enumerate(all_supports):
        indices[row, : len(supports.indices)] = supports.indices
        similarity[row, : len(supports.indices)] = supports.similarity
    query_indices = first_query_index + np.arange(len(all_supports), dtype=np.int32)
    return Episode(query_indices, indices, similarity)  # type: ignore[arg-type]
