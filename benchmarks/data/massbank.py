"""Records of a MassBank-data checkout, with their conditions as the benchmarks use them."""

import statistics
from collections.abc import Collection
from pathlib import Path

import sparc_jax as sparc
from sparc_jax.data.energy import Energy
from sparc_jax.data.record import Record

NORMALISING_INSTRUMENTS = ("Orbitrap", "IT-FT")  # their contributors write NCE, often without saying so
# Most of RIKEN's plant records state this, though they show the fragments of far higher energies.
RIKEN_PLACEHOLDER = Energy((6.0,), "eV")


def read_massbank(checkout: Path, accessions: Collection[str]) -> dict[str, Record]:
    """Those of the accessions that the checkout has and the reader accepts."""
    paths = [path for path in checkout.glob("*/MSBNK-*.txt") if path.stem in accessions]
    if not paths:
        raise sparc.SparcError(f"{checkout} has none of the listed records; name a checkout of MassBank-data.")
    records = (record for path in paths for record in sparc.read(path).records)
    return {record.id: record for record in records}


def convert_energy_to_ev(record: Record) -> Record:
    """Return the record with the mean of its energies in eV. Its steps, if any, go to the field `steps_ev`."""
    energy, is_riken = record.energy, record.id.startswith("MSBNK-RIKEN-")
    if energy is None or (is_riken and energy == RIKEN_PLACEHOLDER):
        return record.with_acquisition(energy=None)
    values = energy.to_ev(record.precursor_mz, "NCE" if record.instrument in NORMALISING_INSTRUMENTS else "eV")
    steps = {"steps_ev": " ".join(f"{value:.1f}" for value in values)} if len(values) > 1 else {}
    mean = Energy((round(statistics.fmean(values), 2),), "eV")
    return record._replace(fields=record.fields | steps).with_acquisition(energy=mean)
