"""The benchmark's synthetic molecules, models and streams."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from sparc_jax.adapt import Backbone, Episode, Settings
from sparc_jax.adapt.rounded import ReducedPrecisionBackbone
from sparc_jax.backbones.iceberg.architecture import IcebergArchitecture
from sparc_jax.backbones.iceberg.initialization import initialize_params
from sparc_jax.backbones.iceberg.network import IcebergNetwork
from sparc_jax.backbones.loading import load_bundled_model
from sparc_jax.backbones.model import Model
from sparc_jax.backbones.requests import Conditions, MeasuredPeaks, PredictionRequest, SpectrumRepresentation
from sparc_jax.chem.molecule import Molecule
from sparc_jax.methods.stream import Stream
from sparc_jax.runtime import sharding
from sparc_jax.runtime.context import RunContext
from sparc_jax.runtime.errors import SparcError

# Any substituent, linker and core concatenate to a valid SMILES string.
_SUBSTITUENTS = (
    *("CC(C)", "CCCCCC", "OCC(O)C", "CN(C)CC", "FC(F)(F)C", "OC(=O)CC", "NC(=O)C(C)", "CC(C)=CC"),
    *("c1ccccc1", "Clc1ccc(cc1)", "COc1ccc(cc1)C", "c1ccncc1C", "C1CCOCC1", "c1ccsc1C", "CN1CCC(CC1)", "C1CC1C"),
)
_LINKERS = "O", "N", "C(=O)N", "NC(=O)", "OC(=O)", "S(=O)(=O)N", "C(O)C", "CCOC"
_CORES = (
    "c1ccc2c(c1)oc(=O)cc2C",
    "c1cc(O)c2c(c1)oc(cc2=O)-c1ccc(O)cc1",
    "c1ccc2c(c1)c(CCNC(C)=O)c[nH]2",
    "c1ccc2ncccc2c1OC",
    "c1ccc(cc1)C(=O)N1CCN(C)CC1",
    "c1ccc2c(c1)Sc1ccccc1N2CCN(C)C",
    "c1ccc(cc1OC)C=CC(=O)OC",
    "c1ccc2c(c1)C(=O)c1cccc(O)c1C2=O",
    "C1CCC2(C)C(CCC3C2CCC2(C)C(O)CCC32)C1",
    "CC1OC(Oc2ccccc2)C(O)C(O)C1O",
    "CC(=O)NC(Cc1ccccc1)C(=O)OC",
    "CCn1cnc2c1c(=O)n(C)c(=O)n2C",
    "CC1CC2CCC(C1)N2Cc1ccccc1",
    "CCCCC=CCCCCCC(=O)OC",
    "c1ccc(cc1)-c1nc(C)no1",
    "CC1=CCC2C(C1)OC(=O)C2C",
)
MAX_MOLECULES = len(_SUBSTITUENTS) * len(_LINKERS) * len(_CORES)
FULL_SIZE_ICEBERG = {
    "generator": IcebergArchitecture(512, 6, walk_steps=14),
    "scorer": IcebergArchitecture(256, 4, layers=3),
}
_PEAK_COUNT = 30


def build_structures(count: int) -> list[str]:
    """Return `count` distinct drug-like SMILES strings, in a fixed pseudo-random order."""
    if not 1 <= count <= MAX_MOLECULES:
        raise SparcError(f"The molecule count must be between 1 and {MAX_MOLECULES}, got {count}.")
    structures = list(map("".join, itertools.product(_SUBSTITUENTS, _LINKERS, _CORES)))
    return [structures[index] for index in np.random.default_rng(0).permutation(MAX_MOLECULES)[:count]]


def build_molecules(count: int, tautomers: str) -> list[Molecule]:
    """Standardise `build_structures(count)` under the tautomer rules `tautomers`."""
    from sparc_jax.chem.standardize import standardize  # RDKit is absent from some accelerator hosts

    return [standardize(structure, tautomers) for structure in build_structures(count)]


def create_full_size_model(backbone_name: str) -> Model:
    """Return the bundled one-pass model, or an Iceberg of the published size with seeded random weights."""
    model: Any = load_bundled_model(backbone_name)
    if backbone_name != "iceberg":
        return model
    for seed, (role, architecture) in enumerate(FULL_SIZE_ICEBERG.items()):
        tables = getattr(model, role).tables
        params = jax.jit(initialize_params, static_argnums=(0, 1))(role, architecture, tables, jax.random.key(seed))
        model = dataclasses.replace(
            model, **{role: IcebergNetwork(architecture, sharding.fetch_to_host(params), tables)}
        )
    return model


def build_requests(molecules: Sequence[Molecule]) -> list[PredictionRequest]:
    """Return a request for each molecule at 30 eV, with the model's first adduct and instrument.

    The molecules are copied, so that they carry no cached properties from an earlier run.
    """
    return [PredictionRequest(dataclasses.replace(molecule), Conditions(0, 30.0, 0)) for molecule in molecules]


@dataclasses.dataclass(frozen=True, eq=False)
class StepWorkload:
    """Records with random measured peaks, and episodes whose supports are drawn from them at random.

    Attributes:
        model: The model to adapt.
        context: Caches Iceberg's fragments.
        requests: The records: first the references, then the queries.
        measured: The peaks of each record. Those of a query are empty.
        episodes: One episode for each query, stacked on the leading axis.
        representation: The vectors on which the losses are computed.
    """

    model: Model
    context: RunContext
    requests: list[PredictionRequest]
    measured: list[MeasuredPeaks]
    episodes: Episode
    representation: SpectrumRepresentation = "bins"

    @classmethod
    def create(
        cls, model: Model, context: RunContext, molecules: Sequence[Molecule], support_count: int, step_count: int
    ) -> "StepWorkload":
        """Use the last `step_count` of `molecules` as queries, and the others as references."""
        rng, reference_count = np.random.default_rng(0), len(molecules) - step_count
        measured = [
            MeasuredPeaks(np.sort(rng.uniform(50, 200, _PEAK_COUNT)), rng.random(_PEAK_COUNT))
            for _ in range(reference_count)
        ]
        measured += [MeasuredPeaks(np.zeros(0), np.zeros(0))] * step_count
        supports = np.array([rng.permutation(reference_count)[:support_count] for _ in range(step_count)], np.int32)
        queries: Any = np.arange(reference_count, len(molecules), dtype=np.int32)
        episodes = Episode(queries, supports, rng.random(supports.shape, np.float32))  # type: ignore[arg-type]
        return cls(model, context, build_requests(molecules), measured, episodes)

    def build_stream(self, settings: Settings, lane_count: int = 1, precision: str = "float32") -> Stream:
        """Return a stream whose lane `i` visits the episodes in an order rotated by `i`."""
        step_count = len(self.episodes.query)
        orders = (np.arange(lane_count)[:, None] + np.arange(step_count)) % step_count

        @functools.cache
        def build_backbone(indices: tuple[int, ...]) -> Backbone:
            requests, measured = [self.requests[i] for i in indices], [self.measured[i] for i in indices]
            backbone = jax.device_put(self.model.build_backbone(requests, measured, self.representation, self.context))
            return backbone if precision == "float32" else ReducedPrecisionBackbone(backbone, precision)

        episodes = sharding.index_tree(self.episodes, orders)
        return Stream(jax.device_put(self.model.params), settings, episodes, lambda i: build_backbone(tuple(i)))
