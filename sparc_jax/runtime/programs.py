"""A disk cache of exported programs, which skips tracing and lowering.

JAX's compilation cache is consulted only after lowering, which for the step takes longer than loading the executable.
The key must cover everything that tracing reads. `Cache` covers this package's source and its dependencies' versions;
programs that contain user-defined functions are not cached.
"""

import dataclasses
import sys
import types
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import Mesh, NamedSharding

from sparc_jax.runtime import sharding
from sparc_jax.runtime.build import SOURCE_DIGEST, compute_source_digest
from sparc_jax.runtime.cache import Cache, compute_key

Program = Callable[[Any, Any], Any]

_CACHE_NAMESPACE = "programs"
_MAX_LOADED_PROGRAMS = 64
_loaded_programs: dict[str, Callable[..., Any]] = {}


class _UncacheableError(Exception):
    """A static argument has an effect on the program that the cache key cannot capture."""


def shard_lanes_cached(
    function: Program, mesh: Mesh, cache: Cache | None, arguments: tuple[Any, Any], result: Any
) -> Program:
    """Return `sharding.shard_lanes(function, mesh)`, which is traced only on a cache miss.

    Args:
        function: Takes the shared argument and one lane.
        mesh: The devices to run on.
        cache: The disk cache. None disables caching.
        arguments: Example arguments on `mesh`. The program accepts only arguments of their structure and shapes.
        result: A pytree with the structure of the function's result.
    """
    jitted = sharding.shard_lanes(function, mesh)
    leaves, structure = jax.tree.flatten(arguments)
    key = _compute_program_key(function, mesh, structure, leaves) if cache else None
    if cache is None or key is None:
        return jitted
    if key not in _loaded_programs:
        serialized = cache.load_bytes(_CACHE_NAMESPACE, key)
        if serialized is None:
            flat = jax.jit(lambda *leaves: jax.tree.leaves(jitted(*jax.tree.unflatten(structure, leaves))))
            serialized = bytes(jax.export.export(flat)(*leaves).serialize())
            cache.store_code(_CACHE_NAMESPACE, key, serialized)
        if len(_loaded_programs) == _MAX_LOADED_PROGRAMS:
            _loaded_programs.clear()
        # A cache miss also runs the deserialised program, so that later runs hit the compilation cache.
        exported = jax.export.deserialize(bytearray(serialized))
        _loaded_programs[key] = jax.jit(exported.call, out_shardings=NamedSharding(mesh, sharding.LANES))
    loaded, result_structure = _loaded_programs[key], jax.tree.structure(result)
    return lambda *arguments: jax.tree.unflatten(result_structure, loaded(*jax.tree.leaves(arguments)))


def _compute_program_key(function: Program, mesh: Mesh, structure: Any, leaves: list[Any]) -> str | None:
    """Return the cache key, or None if the program must not be cached."""
    # If the source was edited after import, its digest does not identify the code in this process.
    if jax.config.values["jax_disable_jit"] or compute_source_digest() != SOURCE_DIGEST:
        return None
    try:
        static = _describe_static_value((function, structure))
    except _UncacheableError:
        return None
    hardware = [(device.platform, device.device_kind, device.id) for device in mesh.devices.flat]
    arrays = [(jax.typeof(leaf), getattr(leaf, "sharding", None)) for leaf in leaves]
    return compute_key(ascii([sorted(jax.config.values.items()), hardware, static, arrays]).encode())


def _describe_static_value(value: Any) -> Any:
    """Convert a static value to plain data that is identical in every process."""
    if value is None or value is types.NoneType or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, jax.tree_util.PyTreeDef):
        return _describe_static_value((value.node_data(), value.children()))
    if isinstance(value, tuple | list):
        return [_get_qualified_name(type(value)), *map(_describe_static_value, value)]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _describe_static_value(
            [type(value), *(getattr(value, field.name) for field in dataclasses.fields(value))]
        )
    return _get_qualified_name(value)


def _get_qualified_name(value: Any) -> str:
    """Return the import path of a class or function. Raises `_UncacheableError` for closures and user code."""
    module, name = getattr(value, "__module__", None) or "", getattr(value, "__qualname__", "")
    is_versioned = module.partition(".")[0] in ("builtins", "optax", "sparc_jax")
    if not is_versioned or getattr(sys.modules.get(module), name, None) is not value:
        raise _UncacheableError
    return f"{module}.{name}"
