"""Saving and loading pytrees of arrays with Orbax."""

import asyncio
import hashlib
import json
import logging
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from sparc_jax.runtime.backend import get_host_index
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.files import write_atomically


def hash_arrays(hyperparameters: tuple[Any, ...], tree: Any) -> str:
    """Return the SHA-256 digest of a network: its `hyperparameters`, and the arrays in `tree`."""
    digest = hashlib.sha256(json.dumps(hyperparameters).encode())
    for leaf in jax.tree.leaves(tree):
        digest.update(np.asarray(leaf).tobytes())
    return digest.hexdigest()


def save_arrays(directory: Path, tree: dict[str, Any]) -> None:
    """Save nested dictionaries as NumPy arrays, which load on any set of devices. Raises `OSError` on failure."""
    checkpointer, arrays = _create_checkpointer(), jax.tree.map(np.asarray, tree)
    try:
        _run_checkpointer(checkpointer, lambda: checkpointer.save(directory.absolute(), arrays))
    except ValueError as error:  # TensorStore's I/O errors read "context: context: cause [details]"
        raise OSError(str(error).partition(" [")[0].rpartition(": ")[2]) from error
    (directory / "commit_success.txt").unlink(missing_ok=True)  # it holds an absolute path


def load_arrays(directory: Path) -> dict[str, Any]:
    """Load the nested dictionaries that `save_arrays` wrote."""
    checkpointer = _create_checkpointer()
    try:
        return _run_checkpointer(checkpointer, lambda: checkpointer.restore(directory.absolute()))
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # Orbax raises plain Exception, among others
        raise SparcError(f"{directory} is damaged or incomplete, and cannot be read.") from error


def save_leaves(directory: Path, tree: Any) -> None:
    """Save the leaves of any pytree atomically."""
    leaves = {str(index): leaf for index, leaf in enumerate(jax.tree.leaves(tree)) if np.size(leaf)}
    with write_atomically(directory) as temporary_directory:
        save_arrays(temporary_directory, leaves)


def load_leaves(directory: Path, template: Any) -> Any:
    """Load a pytree with the structure of `template`. Empty arrays, which Orbax cannot store, get the shape `(0,)`."""
    saved_leaves, (template_leaves, structure) = load_arrays(directory), jax.tree.flatten(template)
    leaves = [saved_leaves.pop(str(index), np.zeros(0)) for index in range(len(template_leaves))]
    if saved_leaves:
        raise SparcError(f"{directory} holds more than the expected {len(template_leaves)} arrays.")
    return jax.tree.unflatten(structure, leaves)


class _NumpyHandler(ocp.type_handlers.NumpyHandler):
    """Waits for all reads or writes before it raises the error of one.

    Orbax closes its event loop at the first error. Each pending operation then prints "Event loop is closed".
    """

    def __init__(self) -> None:
        super().__init__()
        self._pending_write_count, self._writes_finished = 0, asyncio.Event()

    async def _open_and_write(self, *arguments: Any, **keywords: Any) -> None:
        self._pending_write_count += 1
        try:
            await super()._open_and_write(*arguments, **keywords)
        finally:
            self._pending_write_count -= 1
            if not self._pending_write_count:
                self._writes_finished.set()
            await self._writes_finished.wait()

    async def deserialize(self, infos: Sequence[Any], args: Sequence[Any] | None = None) -> Sequence[np.ndarray]:
        read_batch = super().deserialize
        reads = [read_batch([info], args and [args[index]]) for index, info in enumerate(infos)]
        arrays: list[np.ndarray] = []
        for result in await asyncio.gather(*reads, return_exceptions=True):
            if isinstance(result, BaseException):
                raise result
            arrays.extend(result)
        return arrays


def _create_checkpointer() -> ocp.Checkpointer:
    # Every host holds whole NumPy arrays, so none waits for another.
    host_index = get_host_index()
    options = ocp.options.MultiprocessingOptions(primary_host=host_index, active_processes={host_index})
    registry = ocp.type_handlers.create_type_handler_registry(
        (np.ndarray, _NumpyHandler()),
        (jax.Array, ocp.type_handlers.get_type_handler(jax.Array)),  # unused, but Orbax warns without it
    )
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=options, type_handler_registry=registry)
    return ocp.Checkpointer(handler, multiprocessing_options=options)


def _run_checkpointer[T](checkpointer: ocp.Checkpointer, operation: Callable[[], T]) -> T:
    """Run `operation` in a worker thread, so that Ctrl-C waits for it instead of abandoning Orbax's own threads."""

    def has_no_traceback(record: logging.LogRecord) -> bool:
        return not record.exc_info

    orbax_logger = logging.getLogger("absl")
    orbax_logger.addFilter(has_no_traceback)  # Orbax logs the exception that it then raises
    try:
        with checkpointer, ThreadPoolExecutor(1) as executor:
            return executor.submit(operation).result()
    finally:
        orbax_logger.removeFilter(has_no_traceback)
