"""From input rows to references."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from sparc_jax.data.energy import parse_energy
from sparc_jax.data.mass_accuracy import derive_mass_accuracy
from sparc_jax.data.query import Reference
from sparc_jax.data.record import ReadResult, Record, Rejection, partition_rows
from sparc_jax.options import Options
from sparc_jax.runtime.errors import SparcError
from sparc_jax.validation.acquisitions import resolve_acquisition
from sparc_jax.validation.adducts import check_adduct
from sparc_jax.validation.conditions import ConditionDefaults
from sparc_jax.validation.diagnostics import Validated


def validate_references(
    libraries: Sequence[ReadResult], defaults: ConditionDefaults, options: Options, description: str = "references"
) -> Validated[list[Reference]]:
    """Return the usable, distinct spectra of all libraries, which messages call `description`.

    An energy whose unit is ambiguous keeps none. `infer_energy_units` or `require_energy_unit` must follow.
    """
    energy = None if options.library_energy is None else parse_energy(str(options.library_energy))
    references: list[Reference] = []
    rejected: list[Rejection] = []
    for library_index, rows in enumerate(libraries):

        def build_reference(record: Record, library_index: int = library_index) -> Reference:
            if record.reference_error:
                raise SparcError(record.reference_error)
            if record.acquisition.is_predicted:
                raise SparcError("it is marked as predicted, and only measured spectra can be references")
            molecule, adduct = record.ion
            check_adduct(adduct, defaults, defaults.untrained_adducts)
            acquisition = record.acquisition.fill_missing("option", energy=energy) if energy else record.acquisition
            acquisition = resolve_acquisition(acquisition, options)
            accuracy = derive_mass_accuracy(acquisition, record.precursor_mz, record.mz)
            query = record.id, record.file, record.line, molecule, adduct, acquisition, record.fields
            return Reference(*query, record.mz, record.intensity, accuracy, library_index)

        accepted, invalid = partition_rows(rows.records, build_reference)
        references += accepted
        rejected += [*rows.rejected, *invalid]
    distinct = deduplicate_references(references)
    return Validated(distinct, rejected, Counter({f"Duplicate {description} dropped": len(references) - len(distinct)}))


def deduplicate_references(references: Iterable[Reference]) -> list[Reference]:
    """Return the first of each set of references with the same molecule, conditions and peaks."""
    first_by_key: dict[Hashable, Reference] = {}
    for reference in references:
        peak_hash = hash(reference.mz.tobytes() + reference.intensity.tobytes())
        key = reference.molecule.standard_smiles, reference.adduct, reference.energy, reference.instrument, peak_hash
        first_by_key.setdefault(key, reference)
    return list(first_by_key.values())
