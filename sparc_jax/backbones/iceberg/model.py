"""Iceberg's implementation of `Model`."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import jax
import numpy as np

from sparc_jax.backbones.directory import StoredModel
from sparc_jax.backbones.iceberg.architecture import IcebergArchitecture
from sparc_jax.backbones.iceberg.backbone import IcebergBackbone
from sparc_jax.backbones.iceberg.fragments import FragmentStore
from sparc_jax.backbones.iceberg.inference import score_examples
from sparc_jax.backbones.iceberg.network import IcebergNetwork
from sparc_jax.backbones.iceberg.records import IcebergExample
from sparc_jax.backbones.iceberg.scorer import build_scorer_example
from sparc_jax.backbones.iceberg.search import IcebergFragments
from sparc_jax.backbones.iceberg.slots import compute_slot_bins, decode_slots
from sparc_jax.backbones.model import UNSAVED, Model
from sparc_jax.backbones.peaks import Peaks
from sparc_jax.backbones.requests import MeasuredPeaks, PredictionRequest, SpectrumRepresentation
from sparc_jax.chem.adducts import Adduct
from sparc_jax.data.binning import compute_binned_target
from sparc_jax.runtime.arrays import Params
from sparc_jax.runtime.context import RunContext
from sparc_jax.runtime.errors import SparcError


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Iceberg(Model):
    """A frozen generator that proposes fragments, and an adaptable scorer that predicts their intensities.

    `search` is the Iceberg version, "2.0" or "2.1", whose search and tautomer rules the weights were trained with.
    """

    backbone_name = "iceberg"

    generator: IcebergNetwork
    scorer: IcebergNetwork
    search: str

    @property
    def tautomers(self) -> str:
        return self.search

    @property
    def digests(self) -> list[str]:
        return [self.generator.digest, self.scorer.digest, self.search]

    @property
    def params(self) -> Params:
        return self.scorer.params

    def with_params(self, params: Params) -> Self:
        return dataclasses.replace(self, scorer=dataclasses.replace(self.scorer, params=params), name=UNSAVED)

    def predict_peaks(
        self, requests: Sequence[PredictionRequest], context: RunContext, *, all_peaks: bool = False
    ) -> list[Peaks]:
        fragments = self.get_fragments(requests, context)
        examples = [
            self.build_example(request, request_fragments)
            for request, request_fragments in zip(requests, fragments, strict=True)
        ]
        return [
            decode_slots(
                request.molecule, self._get_adduct(request), request_fragments.masks, slots, all_peaks=all_peaks
            )
            for request, request_fragments, slots in zip(
                requests, fragments, score_examples(self.scorer, examples), strict=True
            )
        ]

    def build_backbone(
        self,
        requests: Sequence[PredictionRequest],
        measured: Sequence[MeasuredPeaks],
        view: SpectrumRepresentation,
        context: RunContext,
    ) -> IcebergBackbone:
        """Build the scorer's backbone. `view` is ignored, because the scorer always pools its output into bins."""
        examples = list(map(self.build_example, requests, self.get_fragments(requests, context), measured))
        return IcebergBackbone.create(self.scorer, examples)

    def decode_peaks(
        self, request: PredictionRequest, compact: np.ndarray, context: RunContext, *, all_peaks: bool = False
    ) -> Peaks:
        (fragments,) = self._create_store(context).get([request])
        return decode_slots(request.molecule, self._get_adduct(request), fragments.masks, compact, all_peaks=all_peaks)

    def precompute(self, requests: Sequence[PredictionRequest], context: RunContext) -> dict[str, np.ndarray]:
        return self._create_store(context).encode(requests, self.get_fragments(requests, context))

    def get_fragments(self, requests: Sequence[PredictionRequest], context: RunContext) -> list[IcebergFragments]:
        """Return each request's fragments, and generate those that are not cached."""
        with context.reporter.track_progress("Generating fragments", len(requests)) as advance:
            return self._create_store(context).get(requests, advance)

    def build_example(
        self, request: PredictionRequest, fragments: IcebergFragments, measured: MeasuredPeaks | None = None
    ) -> IcebergExample:
        """Build the scorer's input for one request, with `measured` as its target."""
        adduct = self._get_adduct(request)
        bins = compute_slot_bins(request.molecule, fragments, adduct, self.search)
        example = build_scorer_example(self.scorer.architecture, request.molecule, request.conditions, *fragments, bins)
        if measured is None:
            return example
        return example._replace(
            target=compute_binned_target(measured.mz, measured.intensity, adduct.compute_mz(request.molecule.formula))
        )

    def describe(self) -> dict[str, Any]:
        description: dict[str, Any] = {"version": f"Iceberg {self.search}"}
        for role, network in self._networks.items():
            weight_count = sum(map(np.size, jax.tree.leaves(network.params)))
            description[role] = dataclasses.asdict(network.architecture) | {"weights": weight_count}
        return description

    def serialize(self) -> tuple[dict[str, Any], dict[str, Any]]:
        description = {
            "search": self.search,
            **{role: dataclasses.asdict(network.architecture) for role, network in self._networks.items()},
            "sha256": {role: network.digest for role, network in self._networks.items()},
        }
        return description, {role: network.variables for role, network in self._networks.items()}

    @classmethod
    def restore(cls, stored: StoredModel) -> Self:
        def restore_network(role: str) -> IcebergNetwork:
            restored = IcebergNetwork(IcebergArchitecture(**stored.description[role]), **stored.arrays[role])
            if restored.digest != stored.description["sha256"][role]:
                raise SparcError(f"the weights of its {role} do not match their checksum")
            return restored

        return cls(
            generator=restore_network("generator"),
            scorer=restore_network("scorer"),
            search=stored.description["search"],
            adducts=stored.adducts,
            instruments=stored.instruments,
            card=stored.card,
        )

    @property
    def _networks(self) -> dict[str, IcebergNetwork]:
        return {"generator": self.generator, "scorer": self.scorer}

    def _get_adduct(self, request: PredictionRequest) -> Adduct:
        return self.adducts[request.conditions.adduct]

    def _create_store(self, context: RunContext) -> FragmentStore:
        return FragmentStore(self.generator, self.search, context)
