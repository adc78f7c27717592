"""The committed lists, which say which public records belong to each data set."""

import csv
import gzip
from pathlib import Path

LISTS = Path(__file__).parent / "lists"
SOURCES = ("source", "source_more")
OPEN_SOURCE = "source_open_massbank"  # the MassBank records of source_open, from a later release
TARGETS = ("aafc_mycotoxins", "ipb_halle", "riken_plants", "sodium", "riken_negative", "keio_unit_mass")


def group_by_role(name: str) -> dict[str, list[str]]:
    """Return a data set's accessions by role, in the order of its files.

    A source set's roles are its folds; a target's are `library`, `queries` and `candidates`.
    """
    roles: dict[str, list[str]] = {}
    for accession, role in read_roles(name):
        roles.setdefault(role, []).append(accession)
    return roles


def read_roles(name: str) -> list[tuple[str, str]]:
    """Return each accession of a data set with its role."""
    return [(row["accession"], row["role"]) for row in read_list(name)]


def read_list(name: str) -> list[dict[str, str]]:
    """Return the rows of a data set's list: `accession`, `role` and, for `OPEN_SOURCE`, the lab as `source`."""
    with gzip.open(LISTS / f"{name}.tsv.gz", "rt", encoding="utf-8") as file:
        return list(csv.DictReader(file, delimiter="\t"))
