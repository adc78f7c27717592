"""The checkpoint directory of a training run."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from sparc_jax.data.query import Reference, hash_queries
from sparc_jax.options import Options
from sparc_jax.runtime.checkpoints import open_checkpoints


def open_training_checkpoints(
    directory: Path,
    backbone_identity: Mapping[str, Any],
    records: Sequence[Reference],
    config: Any,
    options: Options,
    *,
    resume: bool,
) -> None:
    """Open `directory` for a run that is identified by its backbone's own entries, its records and its config."""
    identity = {
        **backbone_identity,
        "spectra": hash_queries(records),
        **dataclasses.asdict(config),
        "seed": options.seed,
        "energy unit": "NCE" if str(options.energy_unit).lower() == "nce" else "eV",
    }
    open_checkpoints(directory, identity, resume=resume)
