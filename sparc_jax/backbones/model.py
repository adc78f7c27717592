"""The interface between a backbone and the rest of the package."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from sparc_jax.adapt.backbone import Backbone
from sparc_jax.backbones.card import Card
from sparc_jax.backbones.directory import StoredModel, write_model_directory
from sparc_jax.backbones.peaks import Peaks, merge_peaks
from sparc_jax.backbones.requests import MeasuredPeaks, PredictionRequest, SpectrumRepresentation
from sparc_jax.chem.adducts import Adduct
from sparc_jax.chem.molecule import Molecule
from sparc_jax.runtime.arrays import Params
from sparc_jax.runtime.context import RunContext
from sparc_jax.runtime.files import PathLike
from sparc_jax.runtime.workers import DeviceFunction

UNSAVED = "unsaved"  # the name of a model that was not loaded from a directory as it is


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Model(ABC):
    """Weights with their vocabularies and card. A new kind is a subclass, and a row in `loading.BACKBONES`.

    Attributes:
        adducts: Those that it has an input for; `Conditions.adduct` indexes them.
        instruments: Likewise. There may be none.
        card: What it has seen.
        name: What outputs call it: that of its directory, if it was loaded from one.
        analogue_params: The weights of an analogue model that was trained with it; by default, the bundled ones.
    """

    backbone_name: ClassVar[str]  # its key in `loading.BACKBONES`
    exact: ClassVar[bool] = False  # whether it learns ion by ion at any tolerance, and not in bins alone
    spectra_per_pass: ClassVar[int] = 1  # how many spectra of one molecule and adduct cost no more than one

    adducts: tuple[Adduct, ...]
    instruments: tuple[str, ...]
    card: Card
    name: str = UNSAVED
    analogue_params: dict[str, np.ndarray] | None = None

    @property
    @abstractmethod
    def tautomers(self) -> str:
        """The rules under which its structures are standardised: those of Iceberg "2.0" or "2.1"."""

    @property
    @abstractmethod
    def digests(self) -> list[str]:
        """Hashes and names that fix its output for given `Conditions`. They key caches and checkpoints."""

    @property
    @abstractmethod
    def params(self) -> Params:
        """The weights that adapt."""

    @abstractmethod
    def with_params(self, params: Params) -> Self:
        """Return the same model with other values for those weights."""

    def get_related_adducts(self, adduct: Adduct) -> list[Adduct]:
        """Return the adducts whose training spectra also count for `adduct`."""
        return [adduct]

    @property
    def mixes_energies(self) -> bool:
        """Whether it predicts a stepped energy as the mixture of its steps, instead of at their mean."""
        return False

    def has_seen(self, molecule: Molecule) -> bool:
        """Whether it is known to have been trained on this molecule."""
        return False

    def select_main_peaks(self, peaks: Peaks) -> Peaks:
        """Return the peaks that are strong enough to write."""
        return merge_peaks([peaks])

    @abstractmethod
    def predict_peaks(
        self, requests: Sequence[PredictionRequest], context: RunContext, *, all_peaks: bool = False
    ) -> list[Peaks]:
        """Return each request's spectrum. Unless `all_peaks`, weak and impossible ions are left out."""

    def predict_mean_peaks(self, groups: Sequence[Sequence[PredictionRequest]], context: RunContext) -> list[Peaks]:
        """Return the mean spectrum, with all of its ions, of each group of requests of one molecule and adduct."""
        spectra = iter(self.predict_peaks([request for group in groups for request in group], context, all_peaks=True))
        means = []
        for group in groups:
            parts = [next(spectra) for _ in group]
            normalized = [part._replace(intensity=part.intensity / part.intensity.sum()) for part in parts]
            means.append(merge_peaks(normalized, all_peaks=True))
        return means

    def build_device_function(self, context: RunContext) -> DeviceFunction | None:
        """Return the function that runs its network for worker processes, or None if it cannot predict in them."""
        return None

    @abstractmethod
    def build_backbone(
        self,
        requests: Sequence[PredictionRequest],
        measured: Sequence[MeasuredPeaks],
        representation: SpectrumRepresentation,
        context: RunContext,
    ) -> Backbone:
        """Return the step's backbone, with one record for each request.

        The shape of its `BackboneOutput.compact` must not depend on the requests.
        """

    @abstractmethod
    def decode_peaks(
        self, request: PredictionRequest, compact: np.ndarray, context: RunContext, *, all_peaks: bool = False
    ) -> Peaks:
        """Return the spectrum of a backbone's `BackboneOutput.compact` for a request, in any representation."""

    def precompute(self, requests: Sequence[PredictionRequest], context: RunContext) -> dict[str, np.ndarray]:
        """Return flat byte arrays for a prepared file to keep. They come back in `RunContext.precomputed`."""
        return {}

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Return its version and sizes, for `sparc inspect`."""

    @abstractmethod
    def serialize(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return its entries of `model.json`, and its arrays as nested dictionaries."""

    @classmethod
    @abstractmethod
    def restore(cls, stored: StoredModel) -> Self:
        """Invert `serialize`. Raises `SparcError` if the arrays do not match their checksums."""

    def save(self, directory: PathLike) -> None:
        """Write the model to a new directory."""
        description, arrays = self.serialize()
        if self.analogue_params:
            arrays = arrays | {"analogues": self.analogue_params}
        write_model_directory(
            directory, StoredModel(self.backbone_name, self.adducts, self.instruments, self.card, description, arrays)
        )

    def __repr__(self) -> str:
        return f"<Model {self.describe()['version']}, {len(self.adducts)} adducts>"
