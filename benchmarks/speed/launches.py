"""Kernel launches, host synchronisations and temporary memory of programs compiled for a GPU, without a GPU.

This needs JAX's CUDA plugin, `ptxas` on the path, and JAX_PLATFORMS=cpu.
"""

import collections
import dataclasses
import importlib.util
import mmap
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import jax
import numpy as np
import optax
from jax.experimental import topologies
from jax.sharding import Mesh

from sparc_jax.adapt import Episode, Settings
from sparc_jax.backbones.iceberg.model import Iceberg
from sparc_jax.backbones.iceberg.records import concatenate_examples
from sparc_jax.backbones.iceberg.scorer import compute_scorer_capacity
from sparc_jax.backbones.loading import load_bundled_model
from sparc_jax.benchmark.cases import describe_on_mesh, lower_on_mesh, lower_stream
from sparc_jax.benchmark.workload import StepWorkload, build_molecules, create_full_size_model
from sparc_jax.methods.config import build_method_config
from sparc_jax.methods.first_stage import flatten_stream
from sparc_jax.methods.stream import CHUNK_SIZE, Stream, initialize_states
from sparc_jax.runtime import sharding
from sparc_jax.runtime.cache import Cache
from sparc_jax.runtime.context import RunContext
from sparc_jax.training import iceberg, iceberg_losses, onepass
from sparc_jax.training.loop import build_update_functions
from sparc_jax.training.onepass_batches import Batch, build_batch_arrays
from sparc_jax.training.onepass_losses import TrainingParams, build_device_loss
from sparc_jax.training.onepass_optimizer import build_optimizer

PROGRAMS = "step", "orders", "fine-tuning", "training"
SUPPORT_COUNT, REFERENCE_COUNT = 64, 96
_TRAINING_STEP_COUNT = 10_000  # affects only constants of the learning rate schedule
# These shorten code generation. Without a device, XLA compiles one tiling of a kernel after another until it finds one
# that spills no registers, which takes minutes for the batched float32 products of "orders".
_COMPILER_OPTIONS = {
    "xla_gpu_disable_gpuasm_optimizations": True,
    "xla_backend_optimization_level": 0,
    "xla_gpu_filter_kernels_spilling_registers_on_autotuning": False,
}
_LAUNCHING_OPCODES = {"fusion", "fusion-start", "custom-call", "copy", "sort"}
_INSTRUCTION = re.compile(r"^\s+(?:ROOT )?%\S+ = .*? ([a-z-]+)\((.*)$")


class TrainingInputs(NamedTuple):
    """One device's loss function, its shared arguments (weights first, no dropout key), its batch and the optimiser."""

    function: Callable[[Any, Any], Any]
    shared: tuple[Any, ...]
    lanes: Any
    optimizer: optax.GradientTransformation


def count_launches(hlo_text: str) -> collections.Counter[str]:
    """Count the work in one execution of an optimised HLO module.

    Returns:
        `launches` (kernels, library calls and device copies) and `host_syncs` if no data-dependent loop iterates,
        and `loop_launches` and `loop_host_syncs`, which are added if each such loop iterates once. A conditional
        counts as its branch with the most launches.
    """
    computations: dict[str, list[tuple[str, str]]] = {}
    for line in hlo_text.splitlines():
        if header := re.match(r"(ENTRY )?%(\S+) .*\{$", line):
            instructions = computations["ENTRY" if header[1] else header[2]] = []
        elif instruction := _INSTRUCTION.match(line):
            instructions.append((instruction[1], instruction[2]))

    def count_computation(name: str) -> collections.Counter[str]:
        counts: collections.Counter[str] = collections.Counter()
        for opcode, attributes in computations[name]:
            if opcode in _LAUNCHING_OPCODES:
                counts["launches"] += 1
            elif opcode == "call":
                counts += count_computation(re.findall(r"to_apply=%([\w.-]+)", attributes)[0])
            elif opcode == "conditional":
                branches = re.findall(r"%([\w.-]+)", re.findall(r"branch_computations=\{(.*?)\}", attributes)[0])
                counts += max(map(count_computation, branches), key=lambda branch: branch["launches"])
                counts["host_syncs"] += 1
            elif opcode == "while":
                condition, body = map(count_computation, re.findall(r"(?:condition|body)=%([\w.-]+)", attributes))
                if trip_count := re.search(r'"known_trip_count":\{"n":"(\d+)"', attributes):
                    counts.update({key: value * int(trip_count[1]) for key, value in body.items()})
                    continue
                counts.update(launches=condition["launches"], host_syncs=1)
                counts["loop_launches"] += condition["launches"] + body["launches"] + body["loop_launches"]
                counts["loop_host_syncs"] += 1 + body["host_syncs"] + body["loop_host_syncs"]
        return counts

    return count_computation("ENTRY")


def create_compile_only_mesh(device_name: str) -> Mesh:
    """Create a mesh of one compile-only GPU, from the device description that the CUDA plugin embeds."""
    plugin = importlib.util.find_spec("jax_plugins.xla_cuda13") if importlib.util.find_spec("jax_plugins") else None
    if plugin is None or plugin.origin is None:
        raise SystemExit("This benchmark needs jax-cuda13-plugin, jax-cuda13-pjrt and nvidia-cuda-nvcc.")
    with Path(plugin.origin).with_name("xla_cuda_plugin.so").open("rb") as file:
        library = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    offset = library.find(f'device_description_str: "{device_name}"'.encode())
    if offset < 0:
        raise SystemExit(f"The CUDA plugin has no description of the device {device_name!r}.")
    description = library[library.rfind(b"\0", 0, offset) + 1 : library.find(b"\0", offset)].decode()
    topology = topologies.get_topology_desc(platform="cuda", target_config=description, topology="1x1x1")
    return Mesh(np.array(topology.devices), tuple(sharding.LANES))


def measure_programs(backbone_name: str, names: Sequence[str], device_name: str) -> Iterator[tuple[str, dict]]:
    """Compile the programs `names` of a full-size model, and yield each one's counts per step."""
    mesh, model = create_compile_only_mesh(device_name), create_full_size_model(backbone_name)
    with tempfile.TemporaryDirectory() as cache_directory:
        context = RunContext(Cache(cache_directory))
        molecules = build_molecules(REFERENCE_COUNT + CHUNK_SIZE, model.tautomers)
        if isinstance(model, Iceberg):  # the generator is not compiled, and the bundled one runs faster here
            model = dataclasses.replace(model, generator=load_bundled_model("iceberg").generator)
        workload = StepWorkload.create(model, context, molecules, SUPPORT_COUNT, CHUNK_SIZE)
        if isinstance(model, Iceberg):
            model.get_fragments(workload.requests, context)  # runs on the CPU, so before the backend is patched
        jax.clear_caches()
        with mock.patch.object(jax, "default_backend", return_value="gpu"):
            for name in names:
                programs, step_count = _lower_programs(workload, name, mesh)
                compiled = [program.compile(_COMPILER_OPTIONS) for program in programs]
                counts = sum((count_launches(program.as_text()) for program in compiled), collections.Counter())
                temporary_bytes = max(program.memory_analysis().temp_size_in_bytes for program in compiled)
                keys = "launches", "host_syncs", "loop_launches", "loop_host_syncs"
                result = {key: round(counts[key] / step_count) for key in keys}
                yield name, result | {"temporary_mb": round(temporary_bytes / 1e6)}
        jax.clear_caches()


def _lower_programs(workload: StepWorkload, name: str, mesh: Mesh) -> tuple[list[jax.stages.Lowered], int]:
    """Return the lowered programs of `name`, and the number of steps in one execution of them."""
    if name == "training":
        return _lower_training(workload, mesh), 1
    stream = _build_fine_tuning_stream(workload) if name == "fine-tuning" else None
    stream = stream or workload.build_stream(Settings(), lane_count=8 if name == "orders" else 1)
    return [lower_stream(stream, initialize_states(stream, range(len(stream.episodes.query))), mesh)], CHUNK_SIZE


def _build_fine_tuning_stream(workload: StepWorkload) -> Stream:
    """Return one fold of fine-tuning, with the default preset's settings."""
    config = build_method_config("default", {}, workload.model.backbone_name)
    batch_size = min(config.fine_tuning.batch_size * workload.model.spectra_per_pass, SUPPORT_COUNT)
    query, supports, similarity = workload.episodes[:3]
    episodes = Episode(query, supports[:, :batch_size], similarity[:, :batch_size])
    workload = dataclasses.replace(workload, episodes=episodes, representation=config.representation)
    return flatten_stream(workload.build_stream(config.fine_tuning.settings))


def _lower_training(workload: StepWorkload, mesh: Mesh) -> list[jax.stages.Lowered]:
    """Lower the two programs of a training step: the gradient of one batch, and the optimiser's update."""
    build_inputs = _build_iceberg_training if isinstance(workload.model, Iceberg) else _build_onepass_training
    function, shared, lanes, optimizer = build_inputs(workload)
    gradient = lower_on_mesh(function, (*shared, jax.random.PRNGKey(0)), lanes, mesh)
    initialize_optimizer, apply_gradients = build_update_functions(optimizer)
    arguments = shared[0], jax.eval_shape(initialize_optimizer, shared[0]), gradient.out_info
    return [gradient, apply_gradients.lower(*describe_on_mesh(arguments, mesh))]


def _build_iceberg_training(workload: StepWorkload) -> TrainingInputs:
    """Return the inputs for the scorer, which is the larger part of Iceberg's training."""
    model, scorer, config = workload.model, workload.model.scorer, iceberg.IcebergTrainingConfig()
    fragments = model.get_fragments(workload.requests, workload.context)
    examples = list(map(model.build_example, workload.requests, fragments, workload.measured))[: config.batch_size]
    capacity = compute_scorer_capacity(scorer.architecture, examples=examples).expand_to_fit(examples)
    return TrainingInputs(
        iceberg_losses.build_device_loss_fn(iceberg_losses.cosine_loss, scorer.architecture, capacity),
        (scorer.params, scorer.tables, concatenate_examples(examples)),
        np.arange(len(examples), dtype=np.int32)[None],
        iceberg._create_optimizer(config.scorer_learning_rate, _TRAINING_STEP_COUNT),
    )


def _build_onepass_training(workload: StepWorkload) -> TrainingInputs:
    """Return the inputs for a batch of the smallest size. Only its shapes matter, so it holds only padding."""
    architecture, config = workload.model.architecture, onepass.OnePassTrainingConfig()
    batch = Batch([], architecture.sizes[0], config.batch_size, None)
    return TrainingInputs(
        build_device_loss(architecture, config.batch_size),
        (TrainingParams(workload.model.weights, np.zeros((1, architecture.lab_width), np.float32)),),
        sharding.index_tree(build_batch_arrays(batch, config.batch_size, config.generic_lab_rate), None),
        build_optimizer(config.learning_rate, config.weight_decay, _TRAINING_STEP_COUNT),
    )
