"""The split of spectra into a training and a validation set."""

import collections

from sparc_jax.data.query import Reference
from sparc_jax.data.record import get_field
from sparc_jax.library.splits import split_by_scaffold
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.reporter import Reporter

_FOLD_ALIASES = {"": "train", "training": "train", "valid": "val", "validation": "val", "dev": "val"}
_SCAFFOLD_FOLD_COUNT = 20


def split_for_training(
    records: list[Reference], seed: int, reporter: Reporter
) -> tuple[list[Reference], list[Reference]]:
    """Return the folds `train` and `val`, and log the size of the others. Without `val`, hold out 5% by scaffold."""
    folds = collections.defaultdict(list)
    for record in records:
        name = (get_field(record.fields, "fold") or "").strip().lower()
        folds[_FOLD_ALIASES.get(name, name)].append(record)
    train, validation = folds.pop("train", []), folds.pop("val", [])
    for name, unused in folds.items():
        reporter.log_count(len(unused), f"Spectra of the fold {name!r}, used neither to train nor to validate")
    if not train:
        raise SparcError(f"No spectrum is in the fold 'train'; other folds: {', '.join(folds) or 'val'}.")
    if not validation:
        *train_parts, validation = split_by_scaffold(train, _SCAFFOLD_FOLD_COUNT, seed)
        train = [record for part in train_parts for record in part]
    if not train or not validation:
        raise SparcError("Training needs spectra of at least two scaffolds, so that one can validate.")
    return train, validation
