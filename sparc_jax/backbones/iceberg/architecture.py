"""Iceberg's constants, and the hyperparameters that differ between checkpoints."""

from dataclasses import dataclass

MAX_FRAGMENTS = 100
SEARCH_DEPTH = 3
MAX_BROKEN = 6
CHANNELS = 2  # the fragment with the adduct's atoms, and with only its charge
SHIFTS = 2 * MAX_BROKEN + 1  # hydrogen shifts, -6 to +6
SLOTS = CHANNELS * SHIFTS  # a slot is one candidate ion of a fragment
HEADS = 8


@dataclass(frozen=True)
class IcebergArchitecture:
    """The hyperparameters of the generator or the scorer. The field names are keys of `model.json`.

    Attributes:
        hidden: The width of every hidden state.
        rounds: The number of message-passing rounds.
        walk_steps: The number of random-walk features of an atom (generator only).
        layers: The number of transformer layers over the fragments (scorer only).
        element_groups: Whether an atom's features include its group in the periodic table.
        dropout: The dropout rate in training.
    """

    hidden: int
    rounds: int
    walk_steps: int = 0
    layers: int = 0
    element_groups: bool = True
    dropout: float = 0.1
