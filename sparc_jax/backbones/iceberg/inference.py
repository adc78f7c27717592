"""Batched inference with the generator and the scorer, on all local devices."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from sparc_jax.backbones.iceberg import layers
from sparc_jax.backbones.iceberg.generator import (
    EXAMPLE_ATOMS,
    IcebergGenerator,
    build_generator_example,
    compute_generator_capacity,
)
from sparc_jax.backbones.iceberg.network import IcebergNetwork
from sparc_jax.backbones.iceberg.packing import PackCapacity, gather_pack
from sparc_jax.backbones.iceberg.records import MEMBERS, ExampleArrays, IcebergExample, concatenate_examples
from sparc_jax.backbones.iceberg.scorer import IcebergScorer, compute_scorer_capacity
from sparc_jax.backbones.iceberg.search import VERSIONS, IcebergFragments
from sparc_jax.backbones.requests import PredictionRequest
from sparc_jax.runtime import precision, sharding


def predict_leaving_probabilities(
    generator: IcebergNetwork, inputs: Sequence[tuple[PredictionRequest, IcebergFragments]]
) -> list[np.ndarray]:
    """Return a `[fragments, atoms]` array of leaving probabilities for each input; 0 outside the fragment."""
    request_indices, examples = [], []
    for index, (request, fragments) in enumerate(inputs):
        for part in _split_with_root(fragments):
            request_indices.append(index)
            examples.append(
                build_generator_example(generator.architecture, request.molecule, request.conditions, *part)
            )
    outputs_by_request: list[list[tuple[int, np.ndarray]]] = [[] for _ in inputs]
    module, capacity = IcebergGenerator(generator.architecture), compute_generator_capacity(generator.architecture)
    for group, output in _run_packs(module, _get_device_variables(generator), examples, capacity):
        ends = np.cumsum([examples[i].rows[MEMBERS] for i in group])
        for i, values in zip(group, np.split(output, ends), strict=False):
            request, fragments = inputs[request_indices[i]]
            root_size = 0 if fragments.masks[0].all() else len(request.molecule.atoms)  # of a prepended root
            outputs_by_request[request_indices[i]].append((i, values[root_size:]))
    results = []
    for (_, fragments), parts in zip(inputs, outputs_by_request, strict=True):
        results.append(np.zeros(fragments.masks.shape, np.float32))
        results[-1][fragments.masks] = np.concatenate([values for _, values in sorted(parts)])
    return results


def _split_with_root(fragments: IcebergFragments) -> Iterator[IcebergFragments]:
    """Split `fragments` into groups that fit one example, and prepend the whole molecule to each."""
    masks, broken = fragments
    if masks[0].all():
        yield fragments
        return
    fragment_count = (EXAMPLE_ATOMS - masks.shape[1]) // masks.sum(1).max()
    for start in range(0, len(masks), fragment_count):
        part = slice(start, start + fragment_count)
        yield IcebergFragments(np.vstack([np.ones_like(masks[:1]), masks[part]]), np.append(0, broken[part]))


def generate_fragments(
    generator: IcebergNetwork, version: str, requests: Sequence[PredictionRequest]
) -> list[IcebergFragments]:
    """Run the fragment search `version` for every request. The searches share the generator's batches."""
    searches = {index: VERSIONS[version].search(request.molecule) for index, request in enumerate(requests)}
    pending = {index: next(search) for index, search in searches.items()}
    results = {}
    while pending:
        probabilities = predict_leaving_probabilities(
            generator, [(requests[i], fragments) for i, fragments in pending.items()]
        )
        for index, leaving in zip(list(pending), probabilities, strict=True):
            try:
                pending[index] = searches[index].send(leaving)
            except StopIteration as finished:
                results[index] = finished.value
                del pending[index]
    return [results[index] for index in range(len(requests))]


def score_examples(scorer: IcebergNetwork, examples: Sequence[IcebergExample]) -> list[np.ndarray]:
    """Return each example's `ScorerOutput.slots`."""
    module, capacity = IcebergScorer(scorer.architecture), compute_scorer_capacity(scorer.architecture)
    slots: dict[int, np.ndarray] = {}
    for group, output in _run_packs(module, _get_device_variables(scorer), examples, capacity):
        slots.update(zip(group, output, strict=False))
    return [slots[index] for index in range(len(examples))]


def _get_device_variables(network: IcebergNetwork) -> Any:
    """Return a network's variables on the devices, with folded gates. Cached, since each search round needs them."""
    return _put_variables_on_devices(network, precision.get_matmul_precision())


@functools.lru_cache(maxsize=2)
def _put_variables_on_devices(network: IcebergNetwork, _precision: str) -> Any:
    return layers.add_folded_gates(sharding.put_on_mesh(network.variables, sharding.create_lane_mesh(local=True)))


@functools.cache
def _build_forward_fn(module: nn.Module, capacity: PackCapacity) -> Callable[[Any, ExampleArrays], jax.Array]:
    def forward(variables: Any, records: ExampleArrays) -> jax.Array:
        output = layers.apply_network(module, variables, gather_pack(records, jnp.arange(capacity.records), capacity))
        return output.slots if isinstance(module, IcebergScorer) else jax.nn.sigmoid(output)

    return forward


def _run_packs(
    module: nn.Module, variables: Any, examples: Sequence[IcebergExample], default_capacity: PackCapacity
) -> Iterator[tuple[list[int], np.ndarray]]:
    """Yield the indices of the examples in each pack, and the network's output for that pack."""
    mesh = sharding.create_lane_mesh(local=True)
    # An oversized example gets a separate pack shape, so that the other packs are not padded to its size.
    by_capacity = collections.defaultdict(list)
    for index, example in enumerate(examples):
        fits = example.degree <= default_capacity.degree and (example.rows <= default_capacity.rows).all()
        by_capacity[default_capacity if fits else default_capacity.expand_to_fit([example])].append(index)
    dispatched = []  # dispatch is asynchronous, so the device computes while the host builds the next packs
    for capacity, indices in by_capacity.items():
        forward = sharding.shard_lanes(_build_forward_fn(module, capacity), mesh)
        data_size = int(np.dot(capacity.rows, examples[0].widths))
        packs = _assign_to_packs(examples, indices, capacity)
        while groups := list(itertools.islice(packs, mesh.size)):
            records = [
                concatenate_examples([examples[i] for i in group], capacity.records, data_size) for group in groups
            ]
            records += records[-1:] * (mesh.size - len(groups))
            dispatched.append((groups, forward(variables, sharding.stack_trees(records))))
    for groups, outputs in dispatched:
        yield from zip(groups, np.asarray(outputs), strict=False)


def _assign_to_packs(
    examples: Sequence[IcebergExample], indices: Iterable[int], capacity: PackCapacity
) -> Iterator[list[int]]:
    """Yield the example indices of each pack, by first-fit decreasing bin packing."""
    pending = np.array(sorted(indices, key=lambda index: -examples[index].rows[-1]))
    rows = np.array([examples[index].rows for index in pending])
    while len(pending):
        free_rows = np.array(capacity.rows)
        group: list[int] = []
        fits = np.ones(len(pending), bool)
        while len(group) < capacity.records and fits.any():
            group.append(int(fits.argmax()))
            free_rows -= rows[group[-1]]
            fits &= (rows <= free_rows).all(axis=1)
            fits[group[-1]] = False
        yield pending[group].tolist()
        pending, rows = np.delete(pending, group), np.delete(rows, group, axis=0)
