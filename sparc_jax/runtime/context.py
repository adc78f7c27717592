"""The services of one run: its disk cache and its reporter."""

from dataclasses import dataclass, field

import numpy as np

from sparc_jax.runtime.cache import Cache
from sparc_jax.runtime.reporter import Reporter


@dataclass(frozen=True, eq=False)
class RunContext:
    """The objects that the stages of a run share. None of them affects a result.

    Attributes:
        cache: The disk cache.
        reporter: Receives warnings and progress.
        precomputed: The results of `Model.precompute` that were read from prepared files, by cache key.
    """

    cache: Cache = field(default_factory=Cache)
    reporter: Reporter = field(default_factory=Reporter)
    precomputed: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
