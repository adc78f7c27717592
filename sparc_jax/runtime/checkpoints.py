"""The checkpoint directory from which an interrupted run resumes.

In a multi-host job every host must make the same calls. Host 0 accesses the directory and broadcasts the results.
"""

import json
import re
from pathlib import Path
from typing import Any

import jax
import numpy as np

from sparc_jax.runtime import sharding
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.files import (
    TEMPORARY_NAME,
    PathLike,
    remove_atomically,
    remove_path,
    remove_temporary_files,
    write_atomically,
)
from sparc_jax.runtime.storage import load_leaves, save_leaves

FORMAT_VERSION = 2
_MANIFEST_NAME = "run.json"
# The values, in the releases that wrote format 1, of identity entries that their manifests may lack.
_FORMAT_1_DEFAULTS = {"precision": "float32", "recipe version": 1, "RDKit version": None}
_PART_NAME = re.compile(r"(\.[0-9a-f]{12}\.)?(state|outcomes|group)-\d+")


def get_checkpoint_directory(output: PathLike) -> Path:
    """Return the checkpoint directory of the run that writes `output`."""
    return Path(f"{Path(output).absolute()}.resume")


def open_checkpoints(directory: Path, identity: dict[str, Any], *, resume: bool) -> None:
    """Prepare `directory` for a run. Saved progress is never deleted.

    Args:
        directory: The checkpoint directory, which is created unless it holds saved progress.
        identity: JSON values of all that determines the saved state, under names that can be shown to a user.
        resume: Whether to continue from saved progress.

    Raises:
        SparcError: If `directory` holds saved progress, and `resume` is false or the saved identity differs.
    """
    sharding.run_on_first_host(lambda: _open_directory(directory, json.loads(json.dumps(identity)), resume))


def _open_directory(directory: Path, identity: dict[str, Any], resume: bool) -> None:
    if not _has_progress(directory):
        _create_directory(directory, identity)
        return
    if not resume:
        raise SparcError(
            f"{directory} holds the checkpoints of an interrupted run; add --resume to continue it, "
            "or delete that directory to start again."
        )
    saved_identity = _read_identity(directory, identity)
    names = [
        name
        for name in identity | saved_identity
        if name not in identity or name not in saved_identity or identity[name] != saved_identity[name]
    ]
    if names:
        raise SparcError(
            f"Cannot resume from {directory}, because these differ from that run: {', '.join(names)}; "
            f"restore them (see its {_MANIFEST_NAME}), or delete that directory to start again."
        )


def _has_progress(directory: Path) -> bool:
    """Return whether `directory` has a manifest, and another file that is not temporary."""
    if not (directory / _MANIFEST_NAME).is_file():
        return False
    files = (path.relative_to(directory) for path in directory.rglob("*") if path.is_file())
    return any(file != Path(_MANIFEST_NAME) and not any(map(TEMPORARY_NAME.fullmatch, file.parts)) for file in files)


def _create_directory(directory: Path, identity: dict[str, Any]) -> None:
    _remove_directory(directory)
    if directory.exists():
        raise SparcError(f"{directory} exists and is not a checkpoint directory; move it or choose another output.")
    with write_atomically(directory) as temporary_directory:
        temporary_directory.mkdir()
        manifest = json.dumps({"format_version": FORMAT_VERSION, **identity}, indent=2)
        (temporary_directory / _MANIFEST_NAME).write_text(manifest, encoding="utf-8")


def _read_identity(directory: Path, current_identity: dict[str, Any]) -> dict[str, Any]:
    """Return the identity in the manifest, migrated to the current format."""
    path = directory / _MANIFEST_NAME
    try:
        identity = dict(json.loads(path.read_text(encoding="utf-8")))
        format_version = int(identity.pop("format_version"))
    except (ValueError, KeyError, TypeError) as error:
        raise SparcError(f"{path} is damaged; delete {directory} to start again.") from error
    if format_version > FORMAT_VERSION:
        raise SparcError(f"{directory} has checkpoint format {format_version}; upgrade sparc-jax to resume from it.")
    if format_version == 1:  # its entries vary by release, so one that is unknown is taken to be unchanged
        known_identity = _FORMAT_1_DEFAULTS | identity
        return {name: known_identity.get(name, value) for name, value in current_identity.items()}
    return identity


def remove_checkpoints(directory: Path) -> None:
    """Remove `directory` if it is a checkpoint directory."""
    sharding.run_on_first_host(lambda: _remove_directory(directory))


def _remove_directory(directory: Path) -> None:
    remove_temporary_files(directory)
    if not directory.is_dir():
        return
    names = [path.name for path in directory.iterdir()]
    # Releases up to 0.2.0 removed file by file, so a killed run may have left parts without their manifest.
    if _MANIFEST_NAME in names or all(_PART_NAME.fullmatch(name) for name in names):
        remove_atomically(directory)


def save_state(directory: Path, position: int, state: Any) -> None:
    """Save the pytree `state` as the checkpoint at `position`, then remove the earlier states."""
    host_state = sharding.fetch_to_host(state)

    def replace_states() -> None:
        earlier_paths = [*directory.glob("state-*"), *directory.glob(".*.state-*")]
        save_leaves(directory / f"state-{position}", host_state)
        for path in earlier_paths:
            remove_path(path)

    sharding.run_on_first_host(replace_states)


def load_latest_state(directory: Path, initial_state: Any) -> tuple[int, Any]:
    """Return the highest position given to `save_state` with its state, or `(0, initial_state)` if there is none.

    Raises:
        SparcError: If the saved arrays do not have the shapes of those in `initial_state`.
    """
    names = sharding.run_on_first_host(lambda: [path.name for path in directory.glob("state-*")])
    position = max((int(name.removeprefix("state-")) for name in names), default=0)
    if not position:
        return 0, initial_state
    path = directory / f"state-{position}"
    state = load_part(path, initial_state)
    if _list_shapes(state) != _list_shapes(initial_state):
        raise SparcError(f"Cannot resume from {path}: the shapes of its arrays differ from those of this run.")
    return position, state


def _list_shapes(tree: Any) -> list[tuple[int, ...]]:
    return [np.shape(leaf) if np.size(leaf) else (0,) for leaf in jax.tree.leaves(tree)]


def save_part(path: Path, tree: Any) -> None:
    """Save a pytree other than the state in a checkpoint directory, replacing any that a killed run left at `path`."""

    def replace_part() -> None:
        remove_path(path)
        save_leaves(path, tree)

    sharding.run_on_first_host(replace_part)


def load_part(path: Path, template: Any) -> Any:
    """Load the pytree saved at `path`, with the structure of `template`."""
    return sharding.run_on_first_host(lambda: load_leaves(path, template))
