"""The one-pass network as a backbone of the adaptation step."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int

from sparc_jax.adapt.backbone import RECORD_CAPACITY, Backbone, BackboneOutput, Spectrum, Term
from sparc_jax.adapt.packs import sum_term_over_groups
from sparc_jax.backbones.onepass import network
from sparc_jax.backbones.onepass.architecture import Architecture, Size
from sparc_jax.backbones.onepass.carriers import SLOTS
from sparc_jax.backbones.onepass.energies import get_energy_steps, mix_spectra
from sparc_jax.backbones.onepass.examples import (
    SPECTRA_PER_PASS,
    Example,
    Pack,
    build_example,
    get_batch_size,
    pack_examples,
    slice_pack,
)
from sparc_jax.backbones.onepass.inference import group_by_ion
from sparc_jax.backbones.onepass.targets import (
    Target,
    align_on_bins,
    align_on_ions,
    build_binned_target,
    build_ion_target,
    compute_ion_bins,
)
from sparc_jax.backbones.requests import MeasuredPeaks, PredictionRequest
from sparc_jax.chem.adducts import Adduct
from sparc_jax.runtime.arrays import Params, gather_rows, next_power_of_two

_apply_network = jax.jit(network.apply, static_argnums=0)  # so that the step's several passes are traced once


@struct.dataclass
class OnePassBackbone(Backbone):
    """Molecules, and records that index them.

    `BackboneOutput.compact` is the network's two outputs, each padded to the architecture's largest size, concatenated.

    Attributes:
        molecules: The network's input for each molecule and adduct, padded to the last of `sizes`.
        size_indices: For each of those, its index in `sizes`.
        bins: For each of those, the bin of every ion; None if spectra are compared ion by ion.
        molecule_indices: For each record, its row of `molecules`.
        conditions: For each record and energy step, the energy and the instrument.
        step_weights: For each record, the weight of each energy step; 0 for padding.
        targets: For each record, its measured peaks.
        architecture: The network's hyperparameters.
        sizes: The shapes to compile. Large molecules have their own, so that they do not slow the others.
    """

    molecules: Pack
    size_indices: Int[Array, " molecules"]
    bins: Int[Array, "molecules ions"] | None
    molecule_indices: Int[Array, " records"]
    conditions: Float[Array, "records steps 2"]
    step_weights: Float[Array, "records steps"]
    targets: Target
    architecture: Architecture = struct.field(pytree_node=False)
    sizes: tuple[Size, ...] = struct.field(pytree_node=False)

    @classmethod
    def create(
        cls,
        architecture: Architecture,
        adducts: Sequence[Adduct],
        requests: Sequence[PredictionRequest],
        measured: Sequence[MeasuredPeaks],
        *,
        binned: bool,
    ) -> "OnePassBackbone":
        """Build a backbone whose arrays are padded generously, so that most runs share one compiled step."""
        examples: list[Example] = []
        molecule_indices = np.zeros(len(requests), np.int32)
        for indices in group_by_ion(requests):
            request = requests[indices[0]]
            molecule_indices[indices] = len(examples)
            examples.append(build_example(architecture, request.molecule, adducts[request.conditions.adduct]))
        # With equal budgets the smallest size saves less time than it takes to compile.
        smallest = architecture.sizes[0 if architecture.scales_budget else 1]
        example_sizes = [max(example.size, smallest) for example in examples]
        sizes = tuple(sorted(set(example_sizes)))
        ion_capacity = sizes[-1].ions

        def build_target(request: PredictionRequest, peaks: MeasuredPeaks, molecule_index: int) -> Target:
            precursor_mz = adducts[request.conditions.adduct].compute_mz(request.molecule.formula)
            if binned:
                return build_binned_target(peaks, precursor_mz)
            return build_ion_target(examples[molecule_index].ions.mz, peaks, precursor_mz, ion_capacity)

        record_capacity = next_power_of_two(max(len(requests), RECORD_CAPACITY))
        molecule_capacity = next_power_of_two(max(len(examples), RECORD_CAPACITY // 2))
        conditions, step_weights = _tabulate_conditions(architecture, requests, record_capacity)
        bins = [compute_ion_bins(example.ions.mz, ion_capacity) for example in examples] if binned else None
        return cls(
            molecules=pack_examples(examples, sizes[-1], molecule_capacity),
            size_indices=_stack_padded([np.int32(sizes.index(size)) for size in example_sizes], molecule_capacity),
            bins=_stack_padded(bins, molecule_capacity) if bins else None,
            molecule_indices=_stack_padded(molecule_indices, record_capacity),
            conditions=conditions,
            step_weights=step_weights,
            targets=_stack_padded(
                list(map(build_target, requests, measured, molecule_indices.tolist())), record_capacity
            ),
            architecture=architecture,
            sizes=sizes,
        )

    def predict(self, params: Params, record: Int[Array, ""], energy_scale: float = 1.0) -> BackboneOutput:
        output = self._run_network(self.sizes[-1], params, jnp.reshape(record, (1, 1)), energy_scale)
        sqrt_intensities, slot_logits = (array[0, 0] for array in output)
        largest = self.architecture.sizes[-1]
        compact = [
            _pad_last_axis(sqrt_intensities, largest.ions),
            _pad_last_axis(slot_logits, largest.fragments * SLOTS),
        ]
        return BackboneOutput(self._align_spectra(sqrt_intensities, record)[0], jnp.concatenate(compact))

    def total(self, term: Term, params: Params, ids: Int[Array, " n"]) -> Any:
        def compute_spectra(
            size: Size, params: Params, records: Int[Array, "molecules spectra"]
        ) -> tuple[Array, Array]:
            sqrt_intensities = self._run_network(size, params, records).sqrt_intensities.reshape(records.size, -1)
            return jax.vmap(self._align_spectra)(_pad_last_axis(sqrt_intensities, self.sizes[-1].ions), records.ravel())

        molecules = gather_rows(self.molecule_indices, ids)
        totals = []
        for index, size in enumerate(self.sizes):
            size_ids = jnp.where(gather_rows(self.size_indices, molecules) == index, ids, -1)
            shape = min(_get_pack_size(size), len(ids)), SPECTRA_PER_PASS
            compute_size_spectra = functools.partial(compute_spectra, size)
            totals.append(
                sum_term_over_groups(
                    term, params, size_ids, molecules, compute_size_spectra, shape, is_usually_empty=index > 0
                )
            )
        return jax.tree.map(lambda *parts: sum(parts), *totals)

    def _run_network(
        self, size: Size, params: Params, records: Int[Array, "molecules spectra"], energy_scale: float = 1.0
    ) -> network.Output:
        """Predict each record as the mixture of its energy steps, with the slot logits of the first step."""
        molecules = gather_rows(self.molecule_indices, records[:, 0])
        inputs = jax.tree.map(lambda table: gather_rows(table, molecules), self.molecules)
        conditions = gather_rows(self.conditions, records) * jnp.array([energy_scale, 1.0], jnp.float32)
        output = _apply_network(self.architecture, params, slice_pack(inputs, size), jax.lax.collapse(conditions, 1, 3))
        if self.step_weights.shape[1] == 1:
            return output
        sqrt_intensities, slot_logits = (array.reshape(*conditions.shape[:3], -1) for array in output)
        mixed = mix_spectra(gather_rows(self.step_weights, records)[..., None, :], sqrt_intensities)
        return network.Output(mixed[:, :, 0], slot_logits[:, :, 0])

    def _align_spectra(
        self, sqrt_intensities: Float[Array, " ions"], record: Int[Array, ""]
    ) -> tuple[Spectrum, Spectrum]:
        """Return a record's predicted and measured spectrum."""
        target = jax.tree.map(lambda table: gather_rows(table, record), self.targets)
        if self.bins is None:
            return align_on_ions(sqrt_intensities, target)
        bins = gather_rows(self.bins, gather_rows(self.molecule_indices, record))
        return align_on_bins(sqrt_intensities, bins, target)


def _get_pack_size(size: Size) -> int:
    """Return the number of molecules in a pack. A step has few, so the smallest size takes no more than the next."""
    return get_batch_size(size._replace(atoms=max(size.atoms, 64)))


def _tabulate_conditions(
    architecture: Architecture, requests: Sequence[PredictionRequest], record_capacity: int
) -> tuple[Any, Any]:
    """Return `OnePassBackbone.conditions` and `step_weights`."""
    energy_steps = [get_energy_steps(architecture, request) for request in requests]
    shape = record_capacity, max(map(len, energy_steps))
    conditions, step_weights = np.zeros((*shape, 2), np.float32), np.zeros(shape, np.float32)
    for row, (request, steps) in enumerate(zip(requests, energy_steps, strict=True)):
        conditions[row, : len(steps)] = [(step, request.conditions.instrument) for step in steps]
        step_weights[row, : len(steps)] = 1 / len(steps)
    return conditions, step_weights


def _pad_last_axis(array: Array, length: int) -> Array:
    return jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, length - array.shape[-1])])


def _stack_padded(items: Any, row_count: int) -> Any:
    """Stack pytrees of arrays, and pad them with zeros to `row_count` rows."""

    def stack_leaves(*leaves: np.ndarray) -> np.ndarray:
        table = np.zeros((row_count, *leaves[0].shape), leaves[0].dtype)
        table[: len(leaves)] = leaves
        return table

    return jax.tree.map(stack_leaves, *items)
