"""The files that the benchmarks read."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from sparc_jax.chem.formulas import format_formula
from sparc_jax.data.record import Record
from sparc_jax.io.write import write_table

SOURCE_COLUMNS = (
    *("identifier", "mzs", "intensities", "smiles", "inchikey", "precursor_mz", "adduct"),
    *("instrument_type", "collision_energy", "fold", "license"),
)


def write_source(path: Path, records: Iterable[Record], folds: dict[str, str]) -> None:
    """Write a table with MassSpecGym's columns."""
    write_table(path, SOURCE_COLUMNS, (_format_source_row(record, folds[record.id]) for record in records))


def write_open_source(path: Path, records: Iterable[Record], listed: dict[str, dict[str, str]]) -> None:
    """Write a table as `write_source` does, with each record's lab and energy steps. `listed` is keyed by accession."""
    rows = (
        (
            *_format_source_row(record, listed[record.id]["role"]),
            listed[record.id]["source"],
            record.fields.get("steps_ev", ""),
        )
        for record in records
    )
    write_table(path, (*SOURCE_COLUMNS, "source", "steps_ev"), rows)


def write_structures(path: Path, records: Iterable[Record]) -> None:
    """Write the records' structures as candidates for any query."""
    rows = ((r.molecule.connectivity_key, format_formula(r.molecule.formula.tolist()), r.structure) for r in records)
    write_table(path, ("id", "formula", "smiles"), rows)


def _format_source_row(record: Record, fold: str) -> Sequence[str]:
    molecule, adduct = record.ion
    intensities = record.intensity / record.intensity.max()
    return (
        record.id,
        ",".join(f"{mz:.4f}" for mz in record.mz.tolist()),
        ",".join(f"{intensity:.4g}" for intensity in intensities.tolist()),
        molecule.smiles if record.structure.startswith("InChI=") else record.structure,
        molecule.connectivity_key,
        f"{record.precursor_mz:.4f}",
        adduct.name,
        record.instrument,
        f"{record.energy.values[0]:g}" if record.energy else "",
        fold,
        record.fields.get("license", ""),
    )
