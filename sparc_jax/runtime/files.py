"""Path checks, and atomic writes that leave no partial output after a crash or on a full disk."""

import contextlib
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from sparc_jax.runtime.errors import SparcError

PathLike = str | os.PathLike[str]

TEMPORARY_NAME = re.compile(r"\.[0-9a-f]{12}\.(?P<target>.+)")
LOCK_SUFFIX = ".sparc-lock"
MAX_NAME_LENGTH = 100  # characters of a target's name that the names of its temporary files repeat


def get_regular_file_path(source: object) -> Path | None:
    """Return `source` as a path if it is a regular file, which unlike a pipe can be opened more than once."""
    return Path(source) if isinstance(source, str | os.PathLike) and Path(source).is_file() else None


def is_stream(path: PathLike) -> bool:
    """Return whether `path` is a device or a pipe."""
    target = Path(path)
    return target.exists() and not (target.is_file() or target.is_dir())


def get_format_suffix(path: PathLike) -> str:
    """Return the last suffix of `path` before any `.gz`, in lower case and without the dot.

    >>> get_format_suffix("library.MGF.gz")
    'mgf'
    """
    return Path(Path(path).name.lower().removesuffix(".gz")).suffix[1:]


def check_output_paths(outputs: Iterable[PathLike | None], inputs: Iterable[object]) -> None:
    """Raise `SparcError` if an output is an input, lies in an input directory, or is another output."""
    used_paths = [Path(path).resolve() for path in inputs if isinstance(path, str | os.PathLike)]
    for output in filter(None, outputs):
        target = Path(output).resolve()
        if any(target.is_relative_to(path) for path in used_paths):
            raise SparcError(f"Writing {output} would change a file that this run uses; choose another name.")
        used_paths.append(target)


@contextmanager
def report_write_errors(path: PathLike) -> Iterator[None]:
    """Convert an `OSError` in the block to a `SparcError` that names `path`."""
    try:
        yield
    except OSError as error:
        raise SparcError(f"Cannot write {path}: {error.strerror or error}.") from error


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path for a file or a new directory, and rename it to `path` if the block succeeds.

    Temporary files that killed processes left for the same `path` are removed first.
    """
    with report_write_errors(path):
        if is_stream(path):
            yield Path(path)  # a device or a pipe must be written to, not replaced
            return
        target = Path(path).resolve()
        with _create_temporary_path(target) as temporary_path:
            yield temporary_path
            temporary_path.replace(target)


def remove_atomically(directory: Path) -> None:
    """Remove `directory` such that a killed process never leaves part of it under its name."""
    with _create_temporary_path(directory) as temporary_path:
        directory.replace(temporary_path)


@contextmanager
def _create_temporary_path(target: Path) -> Iterator[Path]:
    """Yield a path in a hidden directory beside `target`. The directory is locked in the block, and then removed."""
    target.parent.mkdir(parents=True, exist_ok=True)
    remove_temporary_files(target)
    directory = target.with_name(f".{uuid.uuid4().hex[:12]}.{target.name[-MAX_NAME_LENGTH:]}")
    try:
        directory.mkdir()
        with filelock.FileLock(directory / LOCK_SUFFIX):
            yield directory / target.name
    finally:
        remove_path(directory)


def remove_temporary_files(path: PathLike) -> None:
    """Remove the temporary files that killed processes left while writing `path`."""
    target = Path(path).resolve()
    with contextlib.suppress(OSError), os.scandir(target.parent) as entries:
        for entry in entries:
            match = TEMPORARY_NAME.fullmatch(entry.name)
            if match and match["target"] == target.name[-MAX_NAME_LENGTH:]:
                remove_if_abandoned(Path(entry))


def remove_if_abandoned(temporary_path: Path) -> None:
    """Remove a temporary file or directory of `write_atomically`, unless a running process holds its lock."""
    with contextlib.suppress(OSError):  # includes filelock.Timeout
        if temporary_path.is_dir():
            with filelock.FileLock(temporary_path / LOCK_SUFFIX, timeout=0):
                pass
        remove_path(temporary_path)


def remove_path(path: Path) -> None:
    """Remove a file or a directory tree. Errors are ignored, so that cleanup never hides another exception."""
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with contextlib.suppress(OSError):
            path.unlink()
