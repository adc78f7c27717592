"""The lab that measured a training spectrum."""

import collections
import re
from collections.abc import Sequence

from sparc_jax.data.query import Reference
from sparc_jax.data.record import get_field

_MASSBANK_ACCESSION = re.compile(r"MSBNK-(\w+)-")
_MIN_LAB_SPECTRA = 50


def get_lab_name(record: Reference) -> str:
    """Return the field `lab` or `source`, or else the contributor in a MassBank accession, or else ""."""
    accession = _MASSBANK_ACCESSION.match(record.id)
    return get_field(record.fields, "lab") or get_field(record.fields, "source") or (accession[1] if accession else "")


def index_labs(records: Sequence[Reference]) -> dict[str, int]:
    """Number the labs that have enough spectra to learn a vector, from 1. A single lab is the generic one."""
    counts = collections.Counter(map(get_lab_name, records))
    names = sorted(name for name, count in counts.items() if name and _MIN_LAB_SPECTRA <= count < len(records))
    return {name: index for index, name in enumerate(names, 1)}
