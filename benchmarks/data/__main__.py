"""Builds the source sets and the target libraries, and says how many of the listed records each file got."""

import sys
from pathlib import Path
from typing import Annotated

import cyclopts

from benchmarks.data import accessions, casmi, files, gnps, massbank, peers
from sparc_jax.data.binning import find_largest, mask_usable_peaks
from sparc_jax.data.record import ReadResult, Record
from sparc_jax.data.structures import attach_molecules
from sparc_jax.io.write import write_library, write_table
from sparc_jax.runtime.errors import SparcError

TRIMMED, TRIMMED_PEAKS = "source_more", 60


def main(
    checkout: Path,
    /,
    *,
    output: Annotated[Path, cyclopts.Parameter(name=["--output", "-o"])] = Path("libraries"),
    metfrag: Path | None = None,
    blink: Path | None = None,
    deepmass: Path | None = None,
    later_massbank: Path | None = None,
) -> None:
    """Build the benchmarks' data from checkouts of public repositories.

    Parameters
    ----------
    checkout
        MassBank/MassBank-data, at the tag 2025.05.1.
    output
        The directory for the files.
    metfrag
        c-ruttkies/metfrag_statistical_annotation, for GNPS spectra of source_more.tsv.gz.
    blink
        biorack/blink, for its other GNPS spectra.
    deepmass
        hcji/DeepMASS2_Data_Processing, for CASMI 2022.
    later_massbank
        MassBank/MassBank-data at the release 2026.11, for the MassBank records of source_open.
    """
    names = (*accessions.SOURCES, *accessions.TARGETS)
    required_accessions = {accession for name in names for accession, _ in accessions.read_roles(name)}
    records_by_id = massbank.read_massbank(checkout, required_accessions)
    records_by_id |= gnps.read_metfrag(metfrag) if metfrag else {}
    records_by_id |= gnps.read_blink(blink) if blink else {}
    records_by_id |= casmi.read_challenges(deepmass) if deepmass else {}
    for name in accessions.SOURCES:
        path, folds = output / f"{name}.tsv.gz", dict(accessions.read_roles(name))
        spectra = _build_spectra(records_by_id, list(folds), path)
        files.write_source(path, map(_trim_peaks, spectra) if name == TRIMMED else spectra, folds)
    if later_massbank:
        _build_open_source(later_massbank, output / f"{accessions.OPEN_SOURCE}.tsv.gz")
    for name in accessions.TARGETS:
        for role, listed in accessions.group_by_role(name).items():
            if role == "candidates":
                path = output / name / "candidates.tsv"
                files.write_structures(
                    path, _report_missing_records(_standardize_records(records_by_id, listed), listed, path)
                )
            else:
                path = output / name / f"{role}.mgf"
                write_library(path, _build_spectra(records_by_id, listed, path))
    if deepmass:
        path, listed = output / "casmi2022" / "spectra.mgf", accessions.group_by_role("casmi2022")["spectra"]
        challenges = _build_spectra(records_by_id, listed, path)
        write_library(path, challenges)
        write_table(path.with_name("peers.tsv"), peers.COLUMNS, peers.build_peer_rows(deepmass, challenges))
        rows = (row for name in listed for row in casmi.read_candidates(deepmass, name))
        write_table(path.with_name("candidates.tsv"), casmi.CANDIDATE_COLUMNS, rows)


def _build_open_source(checkout: Path, path: Path) -> None:
    listed = {row["accession"]: row for row in accessions.read_list(accessions.OPEN_SOURCE)}
    spectra = _build_spectra(massbank.read_massbank(checkout, listed), list(listed), path)
    files.write_open_source(path, map(_trim_peaks, spectra), listed)


def _standardize_records(records_by_id: dict[str, Record], listed: list[str]) -> list[Record]:
    return attach_molecules(
        ReadResult([records_by_id[name] for name in listed if name in records_by_id], []), "2.1"
    ).records


def _build_spectra(records_by_id: dict[str, Record], listed: list[str], path: Path) -> list[Record]:
    """Return the listed spectra, each with a molecule, an adduct, a precursor and its licence."""
    records = []
    for record in _standardize_records(records_by_id, listed):
        if record.adduct and not record.peak_error:
            licence = {key: value for key, value in record.fields.items() if key == "license"}
            complete = record._replace(precursor_mz=record.precursor_mz or record.ion.mz, fields=licence)
            records.append(massbank.convert_energy_to_ev(complete))
    return _report_missing_records(records, listed, path)


def _trim_peaks(record: Record) -> Record:
    """Return the record with only its strongest peaks up to the precursor plus 1."""
    (usable,) = mask_usable_peaks(record.mz, record.intensity, record.ion.mz).nonzero()
    kept = sorted(usable[find_largest(record.intensity[usable], TRIMMED_PEAKS)])
    return record._replace(mz=record.mz[kept], intensity=record.intensity[kept])


def _report_missing_records(records: list[Record], listed: list[str], path: Path) -> list[Record]:
    built_ids = {record.id for record in records}
    missing_ids = [name for name in listed if name not in built_ids]
    suffix = f"; absent or refused: {len(missing_ids):,}, first {missing_ids[0]}" if missing_ids else ""
    print(f"{path}: {len(records):,} of {len(listed):,} records{suffix}", flush=True)
    return records


if __name__ == "__main__":
    try:
        cyclopts.run(main)
    except (SparcError, OSError) as error:
        sys.exit(str(error))
