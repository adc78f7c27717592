"""Running the network over many molecules, on every device of this host."""

import collections
import functools
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from sparc_jax.backbones.onepass import network
from sparc_jax.backbones.onepass.architecture import Architecture, Size
from sparc_jax.backbones.onepass.energies import get_energy_steps
from sparc_jax.backbones.onepass.examples import (
    SPECTRA_PER_PASS,
    Example,
    Pack,
    build_example,
    get_batch_size,
    pack_examples,
)
from sparc_jax.backbones.requests import PredictionRequest
from sparc_jax.chem.adducts import Adduct
from sparc_jax.runtime import sharding
from sparc_jax.runtime.arrays import Params
from sparc_jax.runtime.cache import Cache
from sparc_jax.runtime.programs import Program, shard_lanes_cached
from sparc_jax.runtime.workers import get_device_function

_MAX_PENDING_BATCHES = 2  # JAX computes these in the background while the next molecules are enumerated
_WORKER_BATCH_ATOMS = 4096  # for an accelerator; a worker's block must fill several batches, as padding is sent too
_TIGHT_ATOMS, _TIGHT_BONDS = 96, 108  # most molecules of the largest size fit, and take under half of the time

_Inputs = tuple[Pack, np.ndarray]  # a batch, and its conditions


class IonIntensities(NamedTuple):
    """The spectrum of one group of requests, on the ions of its example.

    Attributes:
        group_index: The group's position in the input.
        example: Its molecule and adduct.
        intensities: Each ion's linear intensity, with padding at the end.
        slot_logits: `network.Output.slot_logits` at one of the group's energies.
    """

    group_index: int
    example: Example
    intensities: np.ndarray
    slot_logits: np.ndarray


class _Component(NamedTuple):
    """One energy of one request, and its weight in the spectrum of its group."""

    group_index: int
    weight: float
    energy_ev: float
    instrument: int


class _Pass(NamedTuple):
    """One molecule of a batch, and the components that share its forward pass."""

    example: Example
    components: list[_Component]


@dataclass(frozen=True)
class _Forward:
    """`network.apply` for one architecture, as a value that can key the cache of programs."""

    architecture: Architecture

    def __call__(self, params: Params, inputs: Any) -> network.Output:
        return network.apply(self.architecture, params, *inputs)


class DeviceNetwork:
    """The network on up to `max_devices` of this host's devices. The leading axis of its outputs is the device."""

    def __init__(
        self, architecture: Architecture, params: Params, cache: Cache | None, max_devices: int | None = None
    ) -> None:
        self.mesh = sharding.create_lane_mesh(local=True, max_devices=max_devices)
        self._forward, self._host_params, self._cache = _Forward(architecture), params, cache
        self._programs: dict[tuple[int, ...], Program] = {}
        self._lock = threading.Lock()

    @functools.cached_property
    def _params(self) -> Params:
        return sharding.put_on_mesh(self._host_params, self.mesh)

    def dispatch(self, inputs: _Inputs) -> network.Output:
        """Start a batch, whose size must be a multiple of `mesh.size`."""
        shape, lanes = inputs[0].bonds.shape, sharding.split_over_devices(inputs, self.mesh)
        with self._lock:  # several workers' threads must not compile the same program
            if shape not in self._programs:
                arguments, result = (self._params, lanes), network.Output._make(range(len(network.Output._fields)))
                self._programs[shape] = shard_lanes_cached(self._forward, self.mesh, self._cache, arguments, result)
            return self._programs[shape](self._params, lanes)

    def compute(self, inputs: _Inputs) -> network.Output:
        """Run a batch, and return NumPy arrays."""
        return sharding.fetch_to_host(self.dispatch(inputs))


def predict_ion_intensities(
    architecture: Architecture,
    params: Params,
    adducts: Sequence[Adduct],
    groups: Sequence[Sequence[PredictionRequest]],
    cache: Cache | None = None,
) -> Iterator[IonIntensities]:
    """Yield the summed spectrum of each group of requests for one molecule and adduct, in no particular order."""
    components = [_list_components(architecture, index, group) for index, group in enumerate(groups)]
    remaining_counts = list(map(len, components))
    totals: dict[int, np.ndarray] = {}
    passes = _generate_passes(architecture, adducts, [group[0] for group in groups], components)
    for batch, output in _run_batches(DeviceNetwork(architecture, params, cache), passes):
        sqrt_intensities, slot_logits = (np.asarray(array).reshape(-1, *array.shape[2:]) for array in output)
        for row, (example, pass_components) in enumerate(batch):
            for column, (index, weight, _, _) in enumerate(pass_components):
                intensities = weight * np.square(sqrt_intensities[row, column], dtype=np.float64)
                totals[index] = totals[index] + intensities if index in totals else intensities
                remaining_counts[index] -= 1
                if not remaining_counts[index]:
                    yield IonIntensities(index, example, totals.pop(index), slot_logits[row, column])


def group_by_ion(requests: Sequence[PredictionRequest]) -> list[list[int]]:
    """Return the indices of the requests, grouped by molecule and adduct."""
    groups = collections.defaultdict(list)
    for index, request in enumerate(requests):
        groups[request.molecule.standard_smiles, request.conditions.adduct].append(index)
    return list(groups.values())


def _list_components(architecture: Architecture, index: int, group: Sequence[PredictionRequest]) -> list[_Component]:
    components = []
    for request in group:
        steps = get_energy_steps(architecture, request)
        components += [_Component(index, 1 / len(steps), step, request.conditions.instrument) for step in steps]
    return components


def _generate_passes(
    architecture: Architecture,
    adducts: Sequence[Adduct],
    requests: Sequence[PredictionRequest],
    components: Sequence[list[_Component]],
) -> Iterator[_Pass]:
    for indices in group_by_ion(requests):
        request = requests[indices[0]]
        example = build_example(architecture, request.molecule, adducts[request.conditions.adduct])
        ion_components = [component for index in indices for component in components[index]]
        for start in range(0, len(ion_components), SPECTRA_PER_PASS):
            yield _Pass(example, ion_components[start : start + SPECTRA_PER_PASS])


def _select_padded_size(example: Example) -> Size:
    """Return the example's size, or a tighter one with the same budget."""
    is_tight = len(example.inputs.atoms) <= _TIGHT_ATOMS < example.size.atoms
    if is_tight and len(example.inputs.bonds) <= _TIGHT_BONDS:
        return example.size._replace(atoms=_TIGHT_ATOMS, bonds=_TIGHT_BONDS)
    return example.size


def _run_batches(
    device_network: DeviceNetwork, passes: Iterator[_Pass]
) -> Iterator[tuple[list[_Pass], network.Output]]:
    run_in_parent = get_device_function()

    def choose_batch_size(size: Size) -> int:
        return _WORKER_BATCH_ATOMS // size.atoms if run_in_parent else get_batch_size(size) * device_network.mesh.size

    def dispatch_batch(size: Size, batch: list[_Pass]) -> tuple[list[_Pass], network.Output]:
        batch_size = choose_batch_size(size)
        conditions = np.zeros((batch_size, SPECTRA_PER_PASS, 2), np.float32)
        for row, (_, components) in enumerate(batch):
            conditions[row, : len(components)] = [(each.energy_ev, each.instrument) for each in components]
        inputs = pack_examples([example for example, _ in batch], size, batch_size), conditions
        return batch, (run_in_parent or device_network.dispatch)(inputs)

    open_batches: dict[Size, list[_Pass]] = collections.defaultdict(list)
    pending: collections.deque[tuple[list[_Pass], network.Output]] = collections.deque()
    for forward_pass in passes:
        size = _select_padded_size(forward_pass.example)
        open_batches[size].append(forward_pass)
        if len(open_batches[size]) == choose_batch_size(size):
            pending.append(dispatch_batch(size, open_batches.pop(size)))
        if len(pending) > _MAX_PENDING_BATCHES:
            yield pending.popleft()
    pending += [dispatch_batch(size, batch) for size, batch in open_batches.items()]
    yield from pending
