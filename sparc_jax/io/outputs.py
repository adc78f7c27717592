"""Protection of outputs: one run writes an output at a time, and replaces no file that the user did not name."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import filelock

from sparc_jax.data.record import Rejection
from sparc_jax.io.write import write_table
from sparc_jax.runtime.backend import get_host_index
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.files import (
    LOCK_SUFFIX,
    MAX_NAME_LENGTH,
    PathLike,
    check_output_paths,
    is_stream,
    remove_path,
    remove_temporary_files,
    report_write_errors,
    write_atomically,
)
from sparc_jax.runtime.reporter import Reporter

_MANIFEST_NAME = ".sparc-files.json"


def is_writer() -> bool:
    """Return whether this host writes results. In a `jax.distributed` job, only host 0 does."""
    return get_host_index() == 0


@contextmanager
def lock_output(
    output: PathLike,
    inputs: Iterable[object],
    rejected: list[Rejection],
    reporter: Reporter,
    other_outputs: Sequence[PathLike | None] = (),
) -> Iterator[None]:
    """Lock `output` for the block, and write `OUTPUT.rejected.tsv` when the block ends, even on failure.

    Args:
        output: The run's main output.
        inputs: The run's sources, which no output may overwrite.
        rejected: The list to which the block appends rejected rows.
        reporter: Receives the number of rejected rows.
        other_outputs: Further paths that the block writes.
    """
    rejections_path = _get_rejections_path(output)
    outputs = [output, rejections_path, *filter(None, other_outputs)]
    check_output_paths(outputs, inputs)
    if not is_writer() or is_stream(output):
        yield
        return
    with acquire_output_lock(output):
        if rejections_path.exists() and not _is_rejections_table(rejections_path):
            raise _build_overwrite_error(rejections_path)
        for path in outputs:
            remove_temporary_files(path)
        try:
            yield
            if not rejected:
                rejections_path.unlink(missing_ok=True)  # it would be stale
        finally:
            if rejected:
                write_table(rejections_path, Rejection._fields, rejected)
                reporter.log_warning(f"Rejected rows, listed in {rejections_path}: {len(rejected):,}.")


@contextmanager
def acquire_output_lock(output: PathLike) -> Iterator[None]:
    """Hold the lock of `output`, or raise if another run holds it. The system releases the lock of a killed run."""
    target = Path(output).resolve()
    lock_path = target.with_name(f".{target.name[-MAX_NAME_LENGTH:]}{LOCK_SUFFIX}")
    lock = filelock.FileLock(lock_path, timeout=0)
    with report_write_errors(output):
        try:
            lock.acquire()
        except filelock.Timeout:
            raise SparcError(f"Another run is writing {output}; wait for it or choose another name.") from None
    try:
        yield
    finally:
        remove_path(lock_path)
        lock.release()


@contextmanager
def claim_directory_files(directory: PathLike, names: Sequence[str]) -> Iterator[list[Path]]:
    """Yield the paths of `names` in `directory`, or raise if one exists and is not an unmodified earlier output.

    A manifest in `directory` records the digest of each file that the block writes.
    """
    paths = [Path(directory, name) for name in names]
    if not is_writer():
        yield paths
        return
    manifest_path = Path(directory, _MANIFEST_NAME)
    digests = _read_manifest(manifest_path)
    initial_versions = {path: _get_file_version(path) for path in paths}
    for path in paths:
        if path.exists() and not (path.is_file() and digests.get(path.name) == _compute_digest(path)):
            raise _build_overwrite_error(path)
    try:
        yield paths
    finally:
        written_paths = [path for path in paths if _get_file_version(path) not in (None, initial_versions[path])]
        if written_paths:
            digests |= {path.name: _compute_digest(path) for path in written_paths}
            with write_atomically(manifest_path) as temporary_path:
                temporary_path.write_text(json.dumps(digests, indent=2), encoding="utf-8")


def _get_rejections_path(output: PathLike) -> Path:
    path = Path(os.path.normpath(output))
    return Path(f"{path.resolve() if path.name in ('', '..') else path}.rejected.tsv")  # `.` cannot take a suffix


def _build_overwrite_error(path: Path) -> SparcError:
    return SparcError(f"{path} would be replaced, and is not as sparc wrote it; move it or choose another output.")


def _is_rejections_table(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.readline(100) == "\t".join(Rejection._fields).encode() + b"\n"


def _read_manifest(path: Path) -> dict[str, str]:
    try:
        return dict(json.loads(path.read_text(encoding="utf-8")))
    except (OSError, ValueError, TypeError):
        return {}


def _get_file_version(path: Path) -> tuple[int, int] | None:
    """Return a value that changes whenever the file is replaced, or None if there is no file."""
    if not path.is_file():
        return None
    status = path.stat()
    return status.st_ino, status.st_mtime_ns


def _compute_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
