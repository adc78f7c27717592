"""The variables of Iceberg's generator or scorer."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

from sparc_jax.backbones.iceberg.architecture import IcebergArchitecture
from sparc_jax.runtime.arrays import Params
from sparc_jax.runtime.storage import hash_arrays


@dataclass(frozen=True, eq=False)
class IcebergNetwork:
    """A network's hyperparameters, trainable weights and non-trainable tables."""

    architecture: IcebergArchitecture
    params: Params
    tables: Params

    @property
    def variables(self) -> dict[str, Any]:
        """The collections that Flax's `apply` takes."""
        return {"params": self.params, "tables": self.tables}

    @functools.cached_property
    def digest(self) -> str:
        """The SHA-256 of the hyperparameters and all variables."""
        return hash_arrays(dataclasses.astuple(self.architecture), self.variables)
