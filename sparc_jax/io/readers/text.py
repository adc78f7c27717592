"""Numbered lines of a text file."""

import functools
import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path

from sparc_jax.runtime.errors import SparcError

Lines = Iterator[tuple[int, str]]  # each with its number, from 1
MAX_LINE_LENGTH = 4_000_000


def read_numbered_lines(path: Path, limit: int = MAX_LINE_LENGTH) -> Lines:
    """Yield the lines of a UTF-8 file, gzipped or not. Invalid bytes become `\\xNN`."""
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="backslashreplace") as file:
            for line_number, line in enumerate(iter(functools.partial(file.readline, limit + 1), ""), 1):
                if len(line) > limit:
                    raise SparcError(f"{path}, line {line_number}: it is over the limit of {limit:,} characters.")
                yield line_number, line
    except (OSError, EOFError, zlib.error) as error:
        raise SparcError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from error
