"""Summarise what a file or a model holds, and how much of it can be used."""

import collections
import re
from collections.abc import Iterable
from typing import Any

from sparc_jax.backbones.model import Model
from sparc_jax.data.record import ReadResult
from sparc_jax.options import Options
from sparc_jax.validation.conditions import ConditionDefaults
from sparc_jax.validation.measured import check_feature
from sparc_jax.validation.queries import validate_queries
from sparc_jax.validation.references import validate_references


def summarize_source(
    rows: ReadResult, with_molecules: ReadResult, defaults: ConditionDefaults, options: Options
) -> dict[str, Any]:
    """Count a source's rows by what they can be used for, and list why the others cannot.

    `usable` counts features if the source has peaks and no structures, references if it has both, and otherwise
    queries.

    Args:
        rows: The source as it was read.
        with_molecules: The same after `attach_molecules`.
        defaults: Those of the model.
        options: The run's options.
    """
    references = validate_references([with_molecules], defaults, options)
    queries = validate_queries(with_molecules, defaults, options)
    query_rows = list({id(row): row for row in queries.value.rows}.values())
    features = rows.partition(check_feature)
    rejected_rows = {(rejection.file, rejection.line, rejection.id) for rejection in references.rejected}
    reference_rows = [row for row in with_molecules.records if (row.file, row.line, row.id) not in rejected_rows]
    if not any(len(record.mz) for record in rows.records):
        usable, rejected = query_rows, queries.rejected
    elif any(record.structure for record in rows.records):
        usable, rejected = reference_rows, references.rejected
    else:
        usable, rejected = features.records, features.rejected
    row_count = len(rows.records) + len(rows.rejected)
    return {
        "format": rows.format,
        "records": 1 if rows.format == "ms" else row_count,
        "spectra": row_count,
        "usable": len(usable),
        "usable_as_references": len(reference_rows),
        "usable_as_queries": len(query_rows),
        "usable_as_features": len(features.records),
        "duplicates": len(reference_rows) - len(references.value),
        "molecules": len({row.molecule.connectivity_key for row in usable if row.molecule}),
        "adducts": _count_values(row.adduct.name if row.adduct else "none" for row in usable),
        "instruments": _count_values(row.instrument or "none" for row in usable),
        "energies": _count_values((row.energy.unit or "no unit") if row.energy else "none" for row in usable),
        "reasons": _count_values(re.sub(r"\d+\.\d+|'.*'", "...", rejection.reason) for rejection in rejected),
        "rejected": [rejection._asdict() for rejection in sorted(rejected)],
    }


def summarize_model(model: Model) -> dict[str, Any]:
    """Return a model's version, sizes and vocabularies."""
    defaults = ConditionDefaults(model)
    return {
        **model.describe(),
        "adducts": [adduct.name for adduct in model.adducts],
        "instruments": list(model.instruments),
        "decayed": model.card.decayed,
        "untrained": [
            *(adduct.name for adduct in model.adducts if adduct in defaults.untrained_adducts),
            *(name for name in model.instruments if name not in defaults.trained_instruments),
        ],
    }


def _count_values(values: Iterable[str]) -> dict[str, int]:
    return dict(collections.Counter(values).most_common())
