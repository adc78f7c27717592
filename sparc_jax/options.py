"""The options that the command and the one-call API share. Importing this module is cheap."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict

from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.files import PathLike

PRECISIONS = ("float32", "tensorfloat32", "bfloat16")


class InputOptions(TypedDict, total=False):
    """The keywords of every function that reads sources for a model.

    Attributes:
        model: "onepass", "iceberg", a model directory or a loaded model. By default, the preset's.
        column: For tables, the header to read each field from, as in `{"smiles": "MS_READY_SMILES"}`.
        instrument: The instrument of rows that name none, such as "QTOF" or "Orbitrap".
        energy_unit: How to read an energy without a unit: "eV" or "NCE".
        precision: Of the networks' matrix products: "float32", or the faster "tensorfloat32" or "bfloat16".
        strict: Raise if any row is rejected.
        cache_dir: Where to keep what can be recomputed.
    """

    model: Any
    column: Mapping[str, str]
    instrument: str | None
    energy_unit: str | None
    precision: str
    strict: bool
    cache_dir: PathLike | None


class QueryOptions(InputOptions, total=False):
    """`InputOptions`, and the keywords that fill in queries and choose peaks.

    Attributes:
        adduct: The adduct of rows that have none; several give a spectrum for each.
        energy: The collision energy of rows that have none, such as "30 eV"; several give a spectrum for each.
        merge_energies: Give one spectrum for all energies, and predict each step of a stepped energy.
        all_peaks: Keep every ion, also weak ones and those that the precursor cannot contain.
        min_intensity: Drop peaks under this percentage of the base peak.
        allow_heavy: Accept precursors over m/z 1500, and predict only their fragments below it.
    """

    adduct: str | Sequence[str]
    energy: str | float | Sequence[str | float]
    merge_energies: bool
    all_peaks: bool
    min_intensity: float | None
    allow_heavy: bool


class MethodOptions(InputOptions, total=False):
    """`InputOptions`, and the keywords that say how to adapt.

    Attributes:
        validation: Measured spectra that choose the first stage's checkpoint, in place of held-out references.
        preset: "default", "paper", or one of the baselines "tent", "cotta", "finetune" and "retrieval".
        set: Changes to the preset, as in `{"k": 16}`. A value may be your own loss or guard.
        seed: The seed of splits, batches and restoration.
        exclude: Leave out references that share a "molecule" or a "scaffold" with a query, or "none".
        library_energy: The collision energy of references that state none.
    """

    validation: Any
    preset: str
    set: Mapping[str, Any]
    seed: int
    exclude: str
    library_energy: str | float | None


class TrainOptions(InputOptions, total=False):
    """`InputOptions`, with `seed` and `library_energy` as in `MethodOptions`."""

    seed: int
    library_energy: str | float | None


class AllOptions(QueryOptions, MethodOptions, total=False):
    """`QueryOptions`, `MethodOptions` and the library.

    Attributes:
        library: Measured spectra to adapt to: one source, or a list of files, read results or data frames.
    """

    library: Any


@dataclass(frozen=True)
class Options:
    """The keywords of `AllOptions`, checked and with their defaults."""

    model: Any = None
    library: Any = None
    validation: Any = None
    preset: str = "default"
    set: Mapping[str, Any] = field(default_factory=dict)
    seed: int = 0
    exclude: str = "none"
    adduct: str | Sequence[str] = ()
    energy: str | float | Sequence[str | float] = ()
    column: Mapping[str, str] = field(default_factory=dict)
    instrument: str | None = None
    library_energy: str | float | None = None
    energy_unit: str | None = None
    merge_energies: bool = False
    all_peaks: bool = False
    min_intensity: float | None = None
    allow_heavy: bool = False
    precision: str = "float32"
    strict: bool = False
    cache_dir: PathLike | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.seed < 2**31:
            raise SparcError(f"seed must be from 0 to {2**31 - 1}, got {self.seed}.")
        if (self.energy_unit or "eV").lower() not in ("ev", "nce"):
            raise SparcError(f"energy_unit must be eV or NCE, got {self.energy_unit!r}.")
        if self.precision not in PRECISIONS:
            raise SparcError(f"precision must be one of {', '.join(PRECISIONS)}, got {self.precision!r}.")
        if not 0 <= (self.min_intensity or 0) <= 100:
            raise SparcError(f"min_intensity must be a percentage from 0 to 100, got {self.min_intensity}.")
        if self.validation is not None and not self.libraries:
            raise SparcError("validation requires a library.")

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any], **defaults: Any) -> "Options":
        """Return the options in `keywords`, over a command's `defaults`."""
        return cls(**{**defaults, **keywords})

    @property
    def libraries(self) -> list[Any]:
        """The library as a list of sources."""
        return as_sources(self.library)

    @property
    def inputs(self) -> list[Any]:
        """Every source that these options name."""
        return [self.model, self.validation, *self.libraries]


def as_sources(given: Any) -> list[Any]:
    """Return None, one source, or a list of files, read results or data frames as a list of sources."""
    if given is None:
        return []
    are_sources = isinstance(given, list | tuple) and all(map(_is_whole_source, given))
    return list(given) if are_sources else [given]


def _is_whole_source(item: Any) -> bool:
    """Whether an item is a file, a read result or a data frame, and not a single row."""
    return isinstance(item, str | os.PathLike) or hasattr(item, "rejected") or hasattr(item, "itertuples")


def as_list(value: Any) -> list[Any]:
    """Return one value or many as a list."""
    return [value] if isinstance(value, str | int | float) else list(value)


@dataclass(frozen=True)
class Training:
    """The size of new networks and how they are trained. Whatever is left out takes the backbone's default.

    Parameters
    ----------
    hidden
        Width of the networks, if trained from scratch: 160, or for Iceberg 128.
    rounds
        Rounds of message passing, if trained from scratch: 4.
    layers
        Transformer layers of Iceberg's scorer, if trained from scratch: 2.
    dropout
        Dropout rate, if trained from scratch: 0.1.
    generator_epochs
        Passes over the spectra for Iceberg's generator: 12.
    scorer_epochs
        Passes over the spectra for Iceberg's scorer: 24.
    generator_learning_rate
        Peak learning rate of Iceberg's generator: 0.001.
    scorer_learning_rate
        Peak learning rate of Iceberg's scorer: 0.0007.
    batch_size
        Molecules in each update, over all devices: 48. For Iceberg, spectra: 64.
    epochs
        Passes over the molecules for the one-pass model: 32.
    learning_rate
        Peak learning rate of the one-pass model: 0.004.
    """

    hidden: int | None = None
    rounds: int | None = None
    layers: int | None = None
    dropout: float | None = None
    generator_epochs: int | None = None
    scorer_epochs: int | None = None
    generator_learning_rate: float | None = None
    scorer_learning_rate: float | None = None
    batch_size: int | None = None
    epochs: int | None = None
    learning_rate: float | None = None

    def __post_init__(self) -> None:
        for name, value in self.given.items():
            if not (0 <= value < 1 if name == "dropout" else value > 0):
                raise SparcError(f"The training option {name} cannot be {value}.")

    @property
    def given(self) -> dict[str, Any]:
        """The options that were not left out."""
        return {name: value for name, value in vars(self).items() if value is not None}
