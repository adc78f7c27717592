"""Read the log that `sparc predict --log` writes."""

import json
from pathlib import Path

import numpy as np

from sparc_jax.io.predictions import LogEntry
from sparc_jax.io.readers.text import read_numbered_lines
from sparc_jax.runtime.errors import SparcError
from sparc_jax.runtime.files import PathLike


def read_run_log(path: PathLike) -> list[LogEntry]:
    """Return the entries of a log, or raise at the first line that is not one."""
    entries = []
    for line_number, line in read_numbered_lines(Path(path)):
        if not line.strip():
            continue
        try:
            entry = json.loads(line)
            int(entry["accepted"]), int(entry["trials"]), np.array(entry["similarity"], float)
        except (ValueError, KeyError, TypeError) as error:
            raise SparcError(f"{path}, line {line_number}: this is not an entry of `sparc predict --log`.") from error
        entries.append(entry)
    return entries
