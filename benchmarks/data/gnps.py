"""GNPS library spectra, as two public repositories hold them."""

import csv
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import sparc_jax as sparc
from sparc_jax.data.record import Record

# MetFrag's training set states only the polarity. For each: its directory, its file suffix and the assumed adduct.
_MODES = {"POSITIVE": ("pos", "01", "[M+H]+"), "NEGATIVE": ("neg", "02", "[M-H]-")}


def read_metfrag(checkout: Path) -> dict[str, Record]:
    """The GNPS spectra of c-ruttkies/metfrag_statistical_annotation, named GNPS-SKELETON-POS or -NEG."""
    return _index_by_id(sparc.read(list(_read_metfrag_spectra(checkout))).records)


def read_blink(checkout: Path) -> dict[str, Record]:
    """The GNPS spectra among the examples of biorack/blink."""
    return _index_by_id(sparc.read(checkout / "example" / "accuracy_test_data" / "small.mgf").records)


def _read_metfrag_spectra(checkout: Path) -> Iterator[dict[str, Any]]:
    with (checkout / "training_data.csv").open(encoding="utf-8", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["Origin"] == "GNPS"]
    with zipfile.ZipFile(checkout / "training_spectra.zip") as archive:
        for row in rows:
            (directory, suffix, adduct), skeleton = _MODES[row["Mode"]], row["InChIKey1"]
            numbers = archive.read(f"training_spectra/{directory}/GNPS_{skeleton}-{suffix}.txt").split()
            peaks = np.array(numbers, float).reshape(-1, 2)
            yield {
                "id": f"GNPS-{skeleton}-{directory.upper()}",
                "inchi": row["InChI"],
                "adduct": adduct,
                "peaks": peaks,
            }


def _index_by_id(records: list[Record]) -> dict[str, Record]:
    return {record.id: record._replace(fields={"license": "GNPS"}) for record in records}
