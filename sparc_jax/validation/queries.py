"""From input rows to the queries that they ask for."""

from collections import Counter
from collections.abc import Collection, Sequence, Sized
from dataclasses import dataclass

from sparc_jax.chem.adducts import Adduct, parse_adduct
from sparc_jax.data.energy import Energy
from sparc_jax.data.ion import find_ion_error, find_mass_limit_error
from sparc_jax.data.mass_accuracy import NOMINAL_PRECURSOR_TOLERANCE
from sparc_jax.data.query import Query, QueryGroup, flatten_groups, split_energy_steps
from sparc_jax.data.record import ReadResult, Record, partition_rows
from sparc_jax.data.structures import find_precursor_error
from sparc_jax.options import Options, as_list
from sparc_jax.runtime.errors import SparcError
from sparc_jax.validation.acquisitions import (
    NO_LIBRARY,
    LibraryConditions,
    parse_energy_option,
    require_energy_unit,
    resolve_acquisition,
)
from sparc_jax.validation.adducts import check_adduct, get_default_adduct
from sparc_jax.validation.assumptions import count_assumptions
from sparc_jax.validation.conditions import ConditionDefaults
from sparc_jax.validation.diagnostics import Validated


@dataclass(frozen=True)
class QuerySet:
    """A group of queries for each output spectrum, and the row that asked for it, with any measured peaks."""

    groups: list[QueryGroup]
    rows: list[Record]

    @property
    def queries(self) -> list[Query]:
        """The queries of all groups, in order."""
        return flatten_groups(self.groups)

    def __len__(self) -> int:
        return len(self.groups)


def validate_queries(
    rows: ReadResult, defaults: ConditionDefaults, options: Options, library: LibraryConditions = NO_LIBRARY
) -> Validated[QuerySet]:
    """Expand each row over the options' adducts and energies, and reject what the model cannot predict.

    Args:
        rows: Records with molecules.
        defaults: Those of the model.
        options: The run's options.
        library: What the run's library contributes.
    """
    adducts = list(dict.fromkeys(map(parse_adduct, as_list(options.adduct))))
    energies = parse_energy_option(options)

    def resolve_query(query: Query) -> Query:
        acquisition = resolve_acquisition(query.acquisition, options, library)
        return require_energy_unit(
            query if acquisition is query.acquisition else query.replace(acquisition=acquisition)
        )

    def build_groups(row: Record) -> tuple[Record, list[QueryGroup]]:
        query = build_query(row, defaults, library.adducts, allow_heavy=options.allow_heavy)
        groups = _expand_energies(query, energies, merge=options.merge_energies)
        return row, [tuple(map(resolve_query, group)) for group in groups]

    expanded_rows = (row for record in rows.records for row in _expand_adducts(record, adducts))
    accepted, rejected = partition_rows(expanded_rows, build_groups)
    query_set = QuerySet(
        groups=[group for _, groups in accepted for group in groups],
        rows=[row for row, groups in accepted for _ in groups],
    )

    counts: Counter[str] = Counter()
    if not adducts:
        message = "Queries with no adduct or precursor, taken as [M+H]+ ([M]+ if a cation, [M-H]- if negative)"
        counts[message] = sum(record.adduct is None and record.precursor_mz is None for record in rows.records)
    message = "Queries whose stated precursor is slightly off their structure's, and was replaced"
    counts[message] = sum(bool(find_precursor_error(row)) for row, _ in accepted)
    counts.update(count_assumptions([group[0] for group in query_set.groups], defaults, "queries"))
    warnings = []
    if energies and all(record.energy for record in rows.records):
        warnings.append("Every query states its own energy, so --energy has no effect.")
    if adducts and all(record.adduct for record in rows.records):
        warnings.append("Every query has its own adduct, so --adduct has no effect.")
    return Validated(query_set, [*rows.rejected, *rejected], counts, warnings)


def merge_block_results[T: Sized](total: Validated[T] | None, block: Validated[T]) -> Validated[T]:
    """Add a block's diagnostics to those of a source's earlier blocks. Only one non-empty block's value is kept."""
    if total is None:
        return block
    # A warning of `validate_queries` says something about every row, so it must hold in every block.
    warnings = [warning for warning in total.warnings if warning in block.warnings]
    return Validated(
        block.value or total.value, [*total.rejected, *block.rejected], total.counts + block.counts, warnings
    )


def reject_unlearned_adducts(
    query_set: QuerySet, defaults: ConditionDefaults, learned_adducts: Collection[Adduct]
) -> Validated[QuerySet]:
    """Reject the queries whose adduct the model is still untrained on after it was fitted to the library."""

    def check_row(row: Record) -> None:
        check_adduct(row.ion.adduct, defaults, learned_adducts)

    unlearned = defaults.untrained_adducts - set(learned_adducts)
    rows = query_set.rows
    _, rejected = partition_rows((row for row in rows if row.adduct in unlearned), check_row)
    kept = [index for index, row in enumerate(rows) if row.adduct not in unlearned]
    kept_set = QuerySet([query_set.groups[index] for index in kept], [rows[index] for index in kept])
    return Validated(kept_set, list(dict.fromkeys(rejected)))


def build_query(
    record: Record, defaults: ConditionDefaults, library_adducts: Collection[Adduct] = (), *, allow_heavy: bool = False
) -> Query:
    """Return the query of a record with a molecule, or raise if the model cannot predict its ion."""
    if record.adduct is None:
        raise SparcError("it has no adduct, and its precursor does not single one out (--adduct gives one)")
    if record.adduct.charge * record.polarity < 0:
        raise SparcError(f"the adduct {record.adduct.name} contradicts its ion mode")
    if error := find_ion_error(*record.ion):
        raise SparcError(error)
    check_adduct(record.adduct, defaults, library_adducts)
    if error := find_precursor_error(record, NOMINAL_PRECURSOR_TOLERANCE):
        raise SparcError(error)
    if (error := find_mass_limit_error(record.ion)) and not allow_heavy:
        raise SparcError(f"{error} (--allow-heavy predicts the lighter fragments)")
    return Query.from_record(record)


def _expand_adducts(record: Record, adducts: Sequence[Adduct]) -> list[Record]:
    if record.adduct or (record.precursor_mz and not adducts):
        return [record]
    if not adducts:
        is_cation = record.molecule is not None and record.molecule.charge > 0
        return [record._replace(adduct=parse_adduct("[M]+") if is_cation else get_default_adduct(record.polarity))]
    if len(adducts) == 1:
        return [record._replace(adduct=adducts[0])]
    fields = {"name": record.id, **record.fields}
    return [record._replace(id=f"{record.id}_{adduct.name}", adduct=adduct, fields=fields) for adduct in adducts]


def _expand_energies(query: Query, energies: Sequence[Energy], *, merge: bool) -> list[QueryGroup]:
    if merge:
        return [split_energy_steps(query, energies)]
    if query.energy or not energies:
        return [(query,)]
    if len(energies) == 1:
        return [(query.replace(acquisition=query.acquisition.fill_missing("option", energy=energies[0])),)]
    fields = {"name": query.id, **query.fields}
    return [
        (
            query.replace(
                id=f"{query.id}_{str(energy).replace(' ', '')}",
                acquisition=query.acquisition.fill_missing("option", energy=energy),
                fields=fields,
            ),
        )
        for energy in energies
    ]
