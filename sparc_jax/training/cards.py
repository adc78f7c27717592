"""The card of a model that is about to be trained."""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from sparc_jax.backbones.card import Card
from sparc_jax.backbones.model import Model
from sparc_jax.data.instruments import find_nearest_instrument
from sparc_jax.data.query import Reference
from sparc_jax.options import Options
from sparc_jax.runtime.reporter import Reporter
from sparc_jax.validation.assumptions import count_assumptions
from sparc_jax.validation.conditions import ConditionDefaults


def attach_training_card[M: Model](
    model: M,
    train_records: Sequence[Reference],
    validation: Sequence[Reference],
    masked_count: int,
    config: Any,
    options: Options,
    reporter: Reporter,
) -> M:
    """Return the model with the card that it will have once trained, and log what is assumed about the spectra.

    `masked_count` spectra are trained on without their instrument.
    """
    initial_card = None if options.model is None else model.card
    card = _build_card(initial_card, model.instruments, train_records, masked_count, dataclasses.asdict(config))
    model = dataclasses.replace(model, card=card)
    assumptions = count_assumptions([*train_records, *validation], ConditionDefaults(model), "spectra")
    for message, count in assumptions.items():
        reporter.log_count(count, message)
    return model


def _build_card(
    initial_card: Card | None,
    instruments: Sequence[str],
    records: Sequence[Reference],
    masked_count: int,
    config: Mapping[str, Any],
) -> Card:
    """Add the counts of `records`, and `masked_count` spectra without an instrument, to those of `initial_card`."""
    adduct_counts = collections.Counter(record.ion.adduct.name for record in records)
    instrument_counts = collections.Counter(
        find_nearest_instrument(record.instrument, instruments) or "Unknown" for record in records
    )
    instrument_counts["Unknown"] += masked_count
    provenance = {
        "spectra": len(records),
        "molecules": len({record.ion.molecule.connectivity_key for record in records}),
        **config,
    }
    if initial_card:
        adduct_counts.update(initial_card.adduct_spectra or {})
        instrument_counts.update(initial_card.instrument_spectra or {})
        provenance["started_from"] = initial_card.provenance
    has_counts = initial_card is None or initial_card.adduct_spectra is not None
    return Card(
        adduct_spectra=dict(adduct_counts.most_common()) if has_counts else None,
        instrument_spectra={name: count for name, count in instrument_counts.most_common() if name in instruments}
        if has_counts
        else None,
        decayed=[
            name
            for name in (initial_card.decayed if initial_card else [])
            if name not in adduct_counts and name not in instrument_counts
        ],
        declared_adducts=_extend_declaration(initial_card.declared_adducts, adduct_counts) if initial_card else None,
        declared_instruments=_extend_declaration(initial_card.declared_instruments, instrument_counts)
        if initial_card
        else None,
        learned_missing_energy=True,
        provenance=provenance,
    )


def _extend_declaration(declared_names: list[str] | None, spectrum_counts: Mapping[str, int]) -> list[str] | None:
    """Return `declared_names` with the names that have training spectra, or None if there is no declaration."""
    if declared_names is None:
        return None
    return sorted({*declared_names, *(name for name, count in spectrum_counts.items() if count)})
