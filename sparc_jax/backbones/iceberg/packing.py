"""Gathers records into packs, on the device. A pack is a batch whose tables are padded to a static shape."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from sparc_jax.backbones.iceberg.records import ATOMS, FIRST_ROUND, FRAGMENTS, MEMBERS, ExampleArrays, IcebergExample
from sparc_jax.data.binning import BINS
from sparc_jax.runtime.accelerator import is_accelerator_backend
from sparc_jax.runtime.arrays import gather_rows, next_power_of_two, optimization_barrier

_BOND_ORDER_COUNT = np.int32(3)  # a Python integer would become int64 under JAX_ENABLE_X64
_RECORD_MULTIPLE = 8


class PackCapacity(NamedTuple):
    """The shape of a pack: the number of records, the rows of each table, and the maximum atom degree."""

    records: int
    rows: tuple[int, ...]
    degree: int = 4

    def expand_to_fit(self, examples: Sequence[IcebergExample]) -> "PackCapacity":
        """Return this capacity with every table enlarged that a single one of `examples` would overflow."""
        required_rows = np.max([example.rows for example in examples], axis=0).tolist()
        rows = (
            available if required <= available else next_power_of_two(required)
            for available, required in zip(self.rows, required_rows, strict=True)
        )
        return PackCapacity(self.records, tuple(rows), max(self.degree, *(e.degree for e in examples)))

    def shrink_to(self, record_count: int, minimum: "PackCapacity") -> "PackCapacity":
        """Scale this capacity down for `record_count` records, but no table below its size in `minimum`.

        Example:
            >>> PackCapacity(72, (7200, 900)).shrink_to(5, minimum=PackCapacity(1, (100, 256)))
            PackCapacity(records=8, rows=(800, 256), degree=4)
        """
        records = math.ceil(record_count / _RECORD_MULTIPLE) * _RECORD_MULTIPLE
        if records >= self.records:
            return self
        rows = (
            max(row_count * records // self.records, min_count)
            for row_count, min_count in zip(self.rows, minimum.rows, strict=True)
        )
        return PackCapacity(records, tuple(rows), self.degree)


class MessageRound(NamedTuple):
    """One round of message passing, as indices into the previous round's classes.

    `messages` indexes the concatenation of the single-bond messages of all previous classes, the messages of `doubles`
    and those of `triples`. Padding indices point past the end.
    """

    doubles: Int[Array, " doubles"]
    triples: Int[Array, " triples"]
    predecessor: Int[Array, " classes"]
    messages: Int[Array, "classes degree"]


class IcebergPack(NamedTuple):
    """The concatenated and padded tables of several records. No valid row refers to a padding row."""

    record_mask: Bool[Array, " records"]
    conditions: Float[Array, "records 3"]
    target_bins: Int[Array, "records peaks"]
    target_values: Float[Array, "records peaks"]
    fragments: Int[Array, "fragments columns"]
    fragment_record: Int[Array, " fragments"]
    roots: Int[Array, " records"]  # the fragment that is the whole molecule
    atoms: Int[Array, "atoms features"]
    atom_record: Int[Array, " atoms"]
    rounds: tuple[MessageRound, ...]
    member_fragment: Int[Array, " members"]  # one past the last fragment for padding
    member_class: Int[Array, " members"]
    member_labels: Int[Array, "members labels"]

    def compute_dense_targets(self) -> Float[Array, "records bins"]:
        """Return the measured spectra as dense rows."""
        return _scatter_to_bins(self.target_bins, self.target_values)


def gather_targets(records: ExampleArrays, ids: Int[Array, " records"]) -> Float[Array, "records bins"]:
    """Return the measured spectra of the records `ids` as dense rows."""
    return _scatter_to_bins(gather_rows(records.target_bins, ids), gather_rows(records.target_values, ids))


def _scatter_to_bins(bins: Array, values: Array) -> Array:
    return jnp.zeros((len(bins), BINS), values.dtype).at[jnp.arange(len(bins))[:, None], bins].add(values, mode="drop")


def _find_row_records(ends: Sequence[Array], row_counts: Sequence[int]) -> list[Array]:
    """Return, for each row of each table, the number of records that end at or before it."""
    record_count = len(ends[0])
    if not is_accelerator_backend() or record_count == 1:
        return [jnp.sum(jnp.arange(count)[:, None] >= end, axis=1) for end, count in zip(ends, row_counts, strict=True)]
    # One cumulative sum over all tables replaces a reduction kernel for each.
    *offsets, total = itertools.accumulate(row_counts, initial=0)
    boundaries = jnp.concatenate([end + offset for end, offset in zip(ends, offsets, strict=True)])
    counts = jnp.cumsum(jnp.zeros(total, jnp.int32).at[boundaries].add(1, mode="drop"))
    return [part - table * record_count for table, part in enumerate(jnp.split(counts, offsets[1:]))]


@functools.partial(jax.jit, static_argnums=2)  # so that the step's several passes are traced once
def gather_pack(records: ExampleArrays, ids: Int[Array, " records"], capacity: PackCapacity) -> IcebergPack:
    """Gather the records `ids`, which must fit `capacity` together. Negative ids are padding."""
    record_mask = ids >= 0
    row_counts = jnp.where(record_mask[:, None], gather_rows(records.rows, ids), 0)
    row_offsets = jnp.cumsum(row_counts, axis=0) - row_counts
    # For each table and record: the address that row 0 would have, and the rows where the record begins and ends.
    layout = (
        gather_rows(records.starts, ids) - row_offsets * np.array(records.widths),
        row_offsets,
        row_offsets + row_counts,
    )
    origins, begins, ends = (jnp.unstack(part, axis=1) for part in optimization_barrier(layout))
    row_records = _find_row_records(ends, capacity.rows)

    def read_table(table: int, columns: int | None = None) -> tuple[Array, Array]:
        """Return a table's rows, and the position in `ids` of each row's record, which is `len(ids)` for padding."""
        row, width = jnp.arange(capacity.rows[table]), records.widths[table]
        row_record = row_records[table]
        address = gather_rows(origins[table], row_record) + row * width
        values = gather_rows(records.data, address[:, None] + jnp.arange(columns or width))
        is_valid = row_record < len(ids)
        return jnp.where(is_valid[:, None], values.astype(jnp.int32), 0), row_record

    def offset_indices(indices: Array, row_record: Array, table: int) -> Array:
        """Convert indices into a record's part of `table` to indices into the pack's. Padding points past its end."""
        return jnp.where(row_record < len(ids), indices + gather_rows(begins[table], row_record), capacity.rows[table])

    def read_senders(table: int, previous_table: int) -> Array:
        values, row_record = read_table(table)
        return offset_indices(values[:, 0], row_record, previous_table)

    rounds, previous_table = [], ATOMS
    for doubles in range(FIRST_ROUND, len(capacity.rows), 3):
        triples, classes = doubles + 1, doubles + 2
        values, row_record = read_table(classes, 1 + capacity.degree)
        sources, bonds = (previous_table, doubles, triples), values[:, 1:] - 1
        *offsets, padding_index = itertools.accumulate((capacity.rows[source] for source in sources), initial=0)
        source_begins = jnp.hstack([begins[source] + offset for source, offset in zip(sources, offsets, strict=True)])
        source_begin = gather_rows(
            source_begins, jax.lax.rem(bonds, _BOND_ORDER_COUNT) * len(ids) + row_record[:, None]
        )
        messages = jnp.where(bonds >= 0, source_begin + jax.lax.div(bonds, _BOND_ORDER_COUNT), padding_index)
        predecessor = offset_indices(values[:, 0], row_record, previous_table)
        rounds.append(
            MessageRound(
                read_senders(doubles, previous_table), read_senders(triples, previous_table), predecessor, messages
            )
        )
        previous_table = classes

    fragments, fragment_record = read_table(FRAGMENTS)
    atoms, atom_record = read_table(ATOMS)
    members, row_record = read_table(MEMBERS)
    return IcebergPack(
        record_mask=record_mask,
        conditions=gather_rows(records.conditions, ids),
        target_bins=gather_rows(records.target_bins, ids),
        target_values=gather_rows(records.target_values, ids),
        fragments=fragments,
        fragment_record=fragment_record,
        roots=begins[FRAGMENTS],
        atoms=atoms,
        atom_record=atom_record,
        rounds=tuple(rounds),
        member_fragment=offset_indices(members[:, 0], row_record, FRAGMENTS),
        member_class=offset_indices(members[:, 1], row_record, previous_table),
        member_labels=members[:, 2:],
    )
