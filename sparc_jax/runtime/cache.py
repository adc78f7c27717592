"""The disk cache for results that can be recomputed. A cache failure never stops a run."""

import contextlib
import hashlib
import math
import os
import re
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import platformdirs

from sparc_jax.runtime.build import get_build_id
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.files import TEMPORARY_NAME, PathLike, remove_if_abandoned, remove_path, write_atomically
from sparc_jax.runtime.reporter import Reporter

LIMIT_VARIABLE, DEFAULT_LIMIT_GB = "SPARC_CACHE_GB", 5.0
_EVICTION_INTERVAL_SECONDS = 3600
_BLOCK_BYTES = 4096  # the disk space of the smallest file
_CHECKSUM_BYTES = 4
# The directory may hold other programs' files, so only paths of these forms are ever removed.
_ENTRY_PATH = re.compile(
    r"[\w-]+/[0-9a-f]{2}/[0-9a-f]{30}\.sparc"
    r"|[a-z]+-\d+/[0-9a-f]{2}/[0-9a-f]{30}(\.orbax-checkpoint-tmp)?"  # written by releases up to 0.2.0
    r"|compiled/.+-[0-9a-f]{64}-cache"  # written by JAX
)


def compute_key(*parts: bytes) -> str:
    """Return the cache key for the concatenation of `parts`. Prepared files store such keys, so it must not change.

    >>> compute_key(b"a", b"bc")
    'ba7816bf8f01cfea414140de5dae2223'
    """
    return hashlib.sha256(b"".join(parts)).hexdigest()[:32]


def compute_file_key(path: Path, options: object) -> str:
    """Return the cache key for a result that depends on a file's path and content, and on `str(options)`."""
    with path.open("rb") as file:
        content_digest = hashlib.file_digest(file, "sha256").digest()
    return compute_key(content_digest, os.fsencode(f"{path} {options}"))


class Cache:
    """A directory of entries that concurrent runs may share, with least-recently-used eviction.

    An entry has a kind, such as "fragments", and a key from `compute_key`. It is visible only to the build that
    stored it (see `get_build_id`), so a key need only cover the inputs of the result.

    >>> with tempfile.TemporaryDirectory() as directory:
    ...     cache, key = Cache(directory), compute_key(b"input")
    ...     cache.store_bytes("examples", key, b"result")
    ...     cache.load_bytes("examples", key)
    b'result'
    """

    def __init__(self, directory: PathLike | None = None, reporter: Reporter | None = None) -> None:
        self.directory = Path(directory or _get_default_directory()).absolute()
        self.limit_bytes = _read_limit_bytes()
        self._reporter = reporter or Reporter()
        self._bytes_since_eviction = 0
        self._has_warned = False

    def load[T](self, kind: str, key: str, read: Callable[[Path], T]) -> T | None:
        """Return `read(entry_path)`, or None on a miss. An entry for which `read` raises `SparcError` is removed."""
        path = self._get_entry_path(kind, key)
        try:
            if not path.exists():
                return None
            value = read(path)
        except (SparcError, OSError):
            remove_path(path)
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        return value

    def store(self, kind: str, key: str, write: Callable[[Path], object]) -> None:
        """Call `write(entry_path)`, which must create a file or directory atomically. The first failure is logged."""
        path = self._get_entry_path(kind, key)
        try:
            write(path)
            self._bytes_since_eviction += _compute_disk_usage(path)
        except (SparcError, OSError) as error:
            # Another run may have stored the same entry first.
            if not self._has_warned and not os.path.lexists(path):
                self._has_warned = True
                cause = getattr(error.__cause__ or error, "strerror", None) or "it cannot be written"
                self._reporter.log_warning(
                    f"Continuing without the cache in {self.directory}: {cause} (see --cache-dir)."
                )
            return
        self.evict_if_due()

    def load_bytes(self, kind: str, key: str) -> bytes | None:
        """Return the data given to `store_bytes`, or None if the entry is missing or fails its checksum."""

        def read_entry(path: Path) -> bytes:
            content = path.read_bytes()
            checksum, data = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
            if checksum != _compute_checksum(key, data):
                raise SparcError(f"{path} is damaged.")
            return data

        return self.load(kind, key, read_entry)

    def store_bytes(self, kind: str, key: str, data: bytes) -> None:
        """Store `data` with a checksum."""

        def write_entry(path: Path) -> None:
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(_compute_checksum(key, data) + data)

        self.store(kind, key, write_entry)

    def store_code(self, kind: str, key: str, data: bytes) -> None:
        """Like `store_bytes`, for `data` that will be executed."""
        with contextlib.suppress(OSError):
            self.create_code_directory(kind)
        self.store_bytes(kind, key, data)

    def create_code_directory(self, kind: str) -> Path:
        """Create and return the subdirectory for executable entries of `kind`, which only its owner may access."""
        directory = self.directory / kind
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        return directory

    def evict_if_due(self) -> None:
        """Enforce `limit_bytes`. Listing entries is slow, so this acts hourly, or after a tenth of it was stored."""
        timestamp_file = self.directory / ".sparc-trimmed"
        with contextlib.suppress(OSError):
            age_seconds = time.time() - timestamp_file.stat().st_mtime if timestamp_file.exists() else math.inf
            if age_seconds < _EVICTION_INTERVAL_SECONDS and self._bytes_since_eviction <= self.limit_bytes / 10:
                return
            self._bytes_since_eviction = 0
            self._evict_entries()
            timestamp_file.touch()

    def _evict_entries(self) -> None:
        for path in self.directory.glob("*/??/.*"):
            match = TEMPORARY_NAME.fullmatch(path.name)
            if match and self._is_entry(path.parent / match["target"]):
                remove_if_abandoned(path)
        total_bytes = 0
        for entry in sorted(self._list_entries(), reverse=True):
            total_bytes += entry.size_bytes
            if total_bytes > self.limit_bytes:
                remove_path(entry.path)

    def _list_entries(self) -> Iterator["_CacheEntry"]:
        for path in filter(self._is_entry, (*self.directory.glob("*/??/*"), *self.directory.glob("compiled/*"))):
            with contextlib.suppress(OSError):  # another run removed it
                status = path.stat()
                # JAX reads its entries itself, which updates only their access time.
                last_used = status.st_atime if path.parent.name == "compiled" else status.st_mtime
                yield _CacheEntry(last_used, _compute_disk_usage(path), path)

    def _is_entry(self, path: Path) -> bool:
        return bool(_ENTRY_PATH.fullmatch(path.relative_to(self.directory).as_posix()))

    def _get_entry_path(self, kind: str, key: str) -> Path:
        name = compute_key(get_build_id().encode(), key.encode())
        return self.directory / kind / name[:2] / f"{name[2:]}.sparc"


class _CacheEntry(NamedTuple):
    last_used: float
    size_bytes: int
    path: Path


def _get_default_directory() -> Path:
    try:
        return platformdirs.user_cache_path("sparc-jax", appauthor=False)
    except RuntimeError:  # the user has no home directory; mkdtemp's is private, as it must be to hold code
        return Path(tempfile.mkdtemp(prefix="sparc-jax-"))


def _read_limit_bytes() -> float:
    text = os.environ.get(LIMIT_VARIABLE) or DEFAULT_LIMIT_GB
    try:
        gigabytes = float(text)
    except ValueError:
        gigabytes = math.nan
    if not gigabytes >= 0:
        raise SparcError(f"{LIMIT_VARIABLE} must be a non-negative number of gigabytes, got {text!r}.")
    return gigabytes * 1e9


def _compute_disk_usage(path: Path) -> int:
    files = path.rglob("*") if path.is_dir() else [path]
    return sum(max(file.stat().st_size, _BLOCK_BYTES) for file in files)


def _compute_checksum(key: str, data: bytes) -> bytes:
    return zlib.crc32(key.encode() + data).to_bytes(_CHECKSUM_BYTES, "little")
