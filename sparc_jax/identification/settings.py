"""The settings that only `rank` has."""

import math
from dataclasses import dataclass
from typing import Literal

from sparc_jax.identification.scores import SCORES
from sparc_jax.runtime.errors import SparcError


@dataclass(frozen=True)
class RankSettings:
    """The validated keywords of `rank`, which documents them."""

    ppm: float | None = None
    tolerance: float | None = None
    score: str = "combined"
    all_formulas: bool = False
    rt_tolerance: float | None = None
    fdr: float | None = None
    top: int | Literal["all"] | None = None

    def __post_init__(self) -> None:
        if self.score not in SCORES:
            raise SparcError(f"--score must be one of {', '.join(SCORES)}, got {self.score!r}.")
        if self.ppm is not None and not 0 < self.ppm < 1e5:
            raise SparcError(f"--ppm must be above 0 and below 100,000, got {self.ppm:g}.")
        if self.tolerance is not None and not 0 < self.tolerance <= 1:
            raise SparcError(f"--tolerance is in Da, and must be above 0 and at most 1, got {self.tolerance:g}.")
        if self.rt_tolerance is not None and not 0 < self.rt_tolerance < math.inf:
            raise SparcError(f"--rt-tolerance is in minutes, and must be above 0, got {self.rt_tolerance:g}.")
        if self.fdr is not None and not 0 < self.fdr < 1:
            raise SparcError(f"--fdr is a fraction such as 0.1, and must be above 0 and below 1, got {self.fdr:g}.")
        if self.top not in (None, "all") and (isinstance(self.top, str) or (self.top or 0) < 1):
            raise SparcError(f"--top must be at least 1, or 'all', got {self.top!r}.")
