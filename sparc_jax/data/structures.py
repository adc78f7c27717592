"""Attach standardised molecules to records, infer missing adducts, and check precursors against structures."""

import contextlib
from collections.abc import Callable, Iterator

from sparc_jax.chem.adducts import CATION, KNOWN_ADDUCTS, PROTONATED, Adduct
from sparc_jax.chem.molecule import Molecule
from sparc_jax.chem.workers import StandardizationResult, standardize_all
from sparc_jax.data.binning import mask_usable_peaks
from sparc_jax.data.ion import compute_precursor_mz, find_ion_error, find_mass_limit_error
from sparc_jax.data.record import ReadResult, Record
from sparc_jax.runtime.errors import SparcError

# The smallest precursor error that counts as a wrong structure or adduct, which is nearly always off by 1 or more.
PRECURSOR_MISMATCH_DA = 0.1


def attach_molecules(rows: ReadResult, tautomers: str, on_record: Callable[[], None] = lambda: None) -> ReadResult:
    """Set each record's `molecule` and `reference_error`, and infer a missing `adduct` from the precursor."""
    with contextlib.closing(standardize_all(_list_structures(rows), tautomers)) as results:
        return _attach_results(rows, results, on_record)


def find_precursor_error(record: Record, tolerance_da: float | None = None) -> str:
    """Return how the stated precursor contradicts the structure and adduct, or an empty string.

    By default the tolerance follows the precursor's resolution.
    """
    if record.precursor_mz is None:
        return ""
    ion = record.ion
    error_da = abs(record.precursor_mz - ion.mz)
    if error_da <= PRECURSOR_MISMATCH_DA or error_da <= (tolerance_da or _get_precursor_tolerance(record)):
        return ""
    return f"its precursor {record.precursor_mz:.4f} disagrees with its structure: {ion.adduct.name} is {ion.mz:.4f}"


def _list_structures(rows: ReadResult) -> list[str]:
    return list(dict.fromkeys(record.structure for record in rows.records if record.structure))


def _attach_results(
    rows: ReadResult, results: Iterator[StandardizationResult], on_record: Callable[[], None]
) -> ReadResult:
    """Take one item of `results` for each distinct structure, in the order of their first rows."""
    result_by_structure: dict[str, StandardizationResult] = {}

    def attach_molecule(record: Record) -> Record:
        on_record()
        if not record.structure:
            raise SparcError("it has no structure (SMILES or InChI)")
        if record.structure not in result_by_structure:
            result_by_structure[record.structure] = next(results)
        molecule = result_by_structure[record.structure]
        if isinstance(molecule, str):
            raise SparcError(molecule)
        record = record._replace(molecule=molecule, adduct=_resolve_adduct(record, molecule))
        return record._replace(reference_error=record.peak_error or _find_reference_error(record))

    return rows.partition(attach_molecule)


def _get_precursor_tolerance(record: Record) -> float:
    return max(record.accuracy.precursor_da, PRECURSOR_MISMATCH_DA)


def _resolve_adduct(record: Record, molecule: Molecule) -> Adduct | None:
    """Return the record's adduct, relative to the standardised parent.

    The [M]+ of a structure that was drawn protonated is its parent's [M+H]+. Libraries also label a permanent cation
    [M+H]+, which is accepted if the stated precursor is that of the cation itself.
    """
    if record.adduct is None:
        return _infer_adduct(record, molecule)
    if record.adduct == CATION and (molecule.removed_proton_count, molecule.charge) == (1, 0):
        return PROTONATED
    if record.adduct == PROTONATED and molecule.charge == 1:
        return _infer_adduct(record, molecule) or PROTONATED
    return record.adduct


def _infer_adduct(record: Record, molecule: Molecule) -> Adduct | None:
    if record.precursor_mz is None:
        return None
    tolerance_da = _get_precursor_tolerance(record)
    matching = [
        adduct
        for adduct in KNOWN_ADDUCTS
        if adduct.charge * record.polarity >= 0
        and abs(compute_precursor_mz(molecule, adduct) - record.precursor_mz) <= tolerance_da
        and not find_ion_error(molecule, adduct)
    ]
    return matching[0] if len(matching) == 1 else None


def _find_reference_error(record: Record) -> str:
    if record.adduct is None:
        return "it has no adduct, and its precursor does not single one out"
    if error := find_ion_error(*record.ion) or find_mass_limit_error(record.ion) or find_precursor_error(record):
        return error
    return "" if mask_usable_peaks(record.mz, record.intensity, record.ion.mz).any() else "it has no usable peak"
