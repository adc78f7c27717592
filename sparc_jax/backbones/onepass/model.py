"""The one-pass network as a `Model`."""

import dataclasses
import functools
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np

from sparc_jax.backbones.directory import StoredModel
from sparc_jax.backbones.model import UNSAVED, Model
from sparc_jax.backbones.onepass import inference
from sparc_jax.backbones.onepass.architecture import Architecture
from sparc_jax.backbones.onepass.backbone import OnePassBackbone
from sparc_jax.backbones.onepass.carriers import get_chemistry
from sparc_jax.backbones.onepass.examples import SPECTRA_PER_PASS, Example, build_example
from sparc_jax.backbones.peaks import Peaks
from sparc_jax.backbones.requests import MeasuredPeaks, PredictionRequest, SpectrumRepresentation
from sparc_jax.chem.adducts import Adduct
from sparc_jax.chem.molecule import Molecule
from sparc_jax.data.binning import MAX_MZ, find_largest
from sparc_jax.evaluation.metrics import TOP_BINS
from sparc_jax.runtime.arrays import Params
from sparc_jax.runtime.context import RunContext
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.kernels import kernel
from sparc_jax.runtime.storage import hash_arrays
from sparc_jax.runtime.workers import DeviceFunction

MIN_RELATIVE_INTENSITY = 0.002  # of the base peak; most weaker predictions are not seen in a measurement


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class OnePass(Model):
    """A network that scores enumerated fragments. All of its weights adapt.

    `seen` has a checksum of each training molecule's connectivity key, in ascending order.
    """

    backbone_name = "onepass"
    exact = True
    spectra_per_pass = SPECTRA_PER_PASS

    architecture: Architecture
    weights: Params
    seen: np.ndarray

    @property
    def tautomers(self) -> str:
        return "2.1"

    @functools.cached_property
    def digests(self) -> list[str]:
        # Models and run checkpoints of format 2 store a checksum over the three fields that it had.
        fields = dataclasses.astuple(self.architecture)
        is_format_2 = self.architecture == Architecture(*fields[:3])
        return [hash_arrays(fields[:3] if is_format_2 else fields, (self.weights, self.seen))]

    @property
    def params(self) -> Params:
        return self.weights

    def with_params(self, params: Params) -> Self:
        return dataclasses.replace(self, weights=params, name=UNSAVED)

    def get_related_adducts(self, adduct: Adduct) -> list[Adduct]:
        return [other for other in self.adducts if get_chemistry(other).carrier == get_chemistry(adduct).carrier]

    @property
    def mixes_energies(self) -> bool:
        return self.architecture.mixes_energies

    def has_seen(self, molecule: Molecule) -> bool:
        # A model may hold the key of the structure as it was given, which differs for some tautomers.
        checksums = list(map(compute_molecule_checksum, (molecule.connectivity_key, molecule.inchikey[:14])))
        return any(checksum in self.seen[np.searchsorted(self.seen, checksum) :][:1] for checksum in checksums)

    def predict_peaks(
        self, requests: Sequence[PredictionRequest], context: RunContext, *, all_peaks: bool = False
    ) -> list[Peaks]:
        return self._predict_groups([[request] for request in requests], context, all_peaks)

    def predict_mean_peaks(self, groups: Sequence[Sequence[PredictionRequest]], context: RunContext) -> list[Peaks]:
        return self._predict_groups(groups, context, all_peaks=True)

    def build_device_function(self, context: RunContext) -> DeviceFunction:
        return inference.DeviceNetwork(self.architecture, self.weights, context.cache, max_devices=1).compute

    def _predict_groups(
        self, groups: Sequence[Sequence[PredictionRequest]], context: RunContext, all_peaks: bool
    ) -> list[Peaks]:
        spectra = inference.predict_ion_intensities(
            self.architecture, self.weights, self.adducts, groups, context.cache
        )
        peaks = {index: _build_peaks(example, values, logits, all_peaks) for index, example, values, logits in spectra}
        return [peaks[index] for index in range(len(groups))]

    def select_main_peaks(self, peaks: Peaks) -> Peaks:
        return peaks.take(_find_main_peaks(peaks.intensity))

    def build_backbone(
        self,
        requests: Sequence[PredictionRequest],
        measured: Sequence[MeasuredPeaks],
        view: SpectrumRepresentation,
        context: RunContext,
    ) -> OnePassBackbone:
        return OnePassBackbone.create(self.architecture, self.adducts, requests, measured, binned=view == "bins")

    def decode_peaks(
        self, request: PredictionRequest, compact: np.ndarray, context: RunContext, *, all_peaks: bool = False
    ) -> Peaks:
        example = build_example(self.architecture, request.molecule, self.adducts[request.conditions.adduct])
        sqrt_intensities, slot_logits = np.split(compact, [self.architecture.sizes[-1].ions])
        return _build_peaks(example, np.square(sqrt_intensities, dtype=np.float64), slot_logits, all_peaks)

    def describe(self) -> dict[str, Any]:
        weights = sum(map(np.size, jax.tree.leaves(self.weights)))
        return {"version": "one-pass", "network": dataclasses.asdict(self.architecture) | {"weights": weights}}

    def serialize(self) -> tuple[dict[str, Any], dict[str, Any]]:
        description = {"network": dataclasses.asdict(self.architecture), "sha256": self.digests[0]}
        seen = {"seen": self.seen} if len(self.seen) else {}  # Orbax cannot hold an empty array
        return description, {"params": self.weights, **seen}

    @classmethod
    def restore(cls, stored: StoredModel) -> Self:
        model = cls(
            architecture=Architecture(**stored.description["network"]),
            weights=stored.arrays["params"],
            seen=stored.arrays.get("seen", np.zeros(0, np.uint32)),
            adducts=stored.adducts,
            instruments=stored.instruments,
            card=stored.card,
        )
        if model.digests[0] != stored.description["sha256"]:
            raise SparcError("its weights do not match their checksum")
        return model


def compute_molecule_checksum(connectivity_key: str) -> int:
    """Return the entry of `OnePass.seen` for a molecule."""
    return zlib.crc32(connectivity_key.encode())


def _build_peaks(example: Example, intensities: np.ndarray, slot_logits: np.ndarray, all_peaks: bool) -> Peaks:
    mz, formulas, slot_ions = example.ions
    intensities = intensities[: np.searchsorted(mz, MAX_MZ, "right")]
    kept = np.flatnonzero(intensities > 0) if all_peaks else _find_main_peaks(intensities)
    fragments = _find_main_fragments(slot_ions, slot_logits.copy(), kept, len(mz))
    intensities = intensities[kept]
    percentages = 100 * (intensities / intensities.max(initial=0))
    return Peaks(mz[kept], percentages, formulas.take(kept, axis=0), example.masks.take(fragments, axis=0))


def _find_main_peaks(intensities: np.ndarray) -> np.ndarray:
    """Return the ascending indices of the `TOP_BINS` strongest peaks above `MIN_RELATIVE_INTENSITY`."""
    (indices,) = np.nonzero(intensities > MIN_RELATIVE_INTENSITY * intensities.max(initial=0))
    return indices if len(indices) <= TOP_BINS else np.sort(indices[find_largest(intensities[indices], TOP_BINS)])


@kernel
def _find_main_fragments(slot_ions: np.ndarray, logits: np.ndarray, ions: np.ndarray, ion_count: int) -> np.ndarray:
    """Return the fragment of the strongest slot of each of `ions`."""
    positions = np.full(ion_count + 1, -1)  # in `ions`, by one plus the ion
    for position in range(len(ions)):
        positions[ions[position] + 1] = position
    fragments, max_logits = np.full(len(ions), 0), np.full(len(ions), -np.inf)
    for fragment in range(slot_ions.shape[0]):
        for slot in range(slot_ions.shape[1]):
            position = positions[np.uint16(slot_ions[fragment, slot] + 1)]
            if position >= 0 and logits[fragment * slot_ions.shape[1] + slot] > max_logits[position]:
                fragments[position], max_logits[position] = fragment, logits[fragment * slot_ions.shape[1] + slot]
    return fragments
