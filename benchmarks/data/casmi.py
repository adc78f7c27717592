"""The priority challenges of CASMI 2022, and the candidates that MetFrag was given for them."""

import csv
from collections.abc import Iterator
from pathlib import Path

import sparc_jax as sparc
from sparc_jax.data.record import Record

CASMI_DIRECTORY = Path("Example", "CASMI")  # in hcji/DeepMASS2_Data_Processing
CANDIDATE_COLUMNS = ("query", "id", "smiles")


def read_challenges(checkout: Path) -> dict[str, Record]:
    """Every challenge, named casmi_NUMBER."""
    records = sparc.read(checkout / CASMI_DIRECTORY / "all_casmi.mgf").records
    named = {f"casmi_{int(record.fields['name'].removeprefix('challenge_')):03}": record for record in records}
    return {name: record._replace(id=name) for name, record in named.items()}


def parse_challenge_number(name: str) -> int:
    """A challenge's number in the checkout's file names."""
    return int(name.removeprefix("casmi_"))


def read_metfrag_rows(checkout: Path, name: str) -> list[dict[str, str]]:
    """MetFrag's result for a challenge."""
    with (checkout / CASMI_DIRECTORY / "metfrag_1" / f"query_{parse_challenge_number(name)}.csv").open(
        encoding="utf-8", newline=""
    ) as file:
        return list(csv.DictReader(file))


def read_candidates(checkout: Path, name: str) -> Iterator[tuple[str, str, str]]:
    """A challenge's rows under `CANDIDATE_COLUMNS`, one for each skeleton."""
    structures: dict[str, str] = {}
    for row in read_metfrag_rows(checkout, name):
        structures.setdefault(row["InChIKey1"], row["SMILES"])
    return ((name, skeleton, smiles) for skeleton, smiles in structures.items())
