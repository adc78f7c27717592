"""Network inputs for many spectra, stored as flat ragged arrays that can be transferred to a device."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from flax import struct
from jaxtyping import Array, Float, Int, UInt16

from sparc_jax.backbones.iceberg.architecture import IcebergArchitecture
from sparc_jax.backbones.iceberg.classes import build_class_tables
from sparc_jax.backbones.requests import Conditions
from sparc_jax.chem.molecule import Molecule
from sparc_jax.data.binning import BINS, TARGET_PEAKS
from sparc_jax.runtime.errors import SparcError

# The indices of an example's tables. From FIRST_ROUND on, each round has three: doubles, triples and classes.
FRAGMENTS, ATOMS, MEMBERS, FIRST_ROUND = range(4)


class IcebergExample(NamedTuple):
    """The network input for one molecule's fragments under one set of conditions, on the host.

    Attributes:
        data: All tables, flattened and concatenated.
        rows: The row count of each table.
        widths: The column count of each table.
        degree: The maximum number of bonds of any atom.
        conditions: The adduct, collision energy and instrument.
        target: The bin indices and values of the measured spectrum, if there is one.
    """

    data: np.ndarray
    rows: np.ndarray
    widths: tuple[int, ...]
    degree: int
    conditions: Conditions
    target: tuple[np.ndarray, np.ndarray] | None = None


def build_example(
    architecture: IcebergArchitecture,
    molecule: Molecule,
    conditions: Conditions,
    masks: np.ndarray,
    fragments: np.ndarray,
    labels: np.ndarray | None = None,
) -> IcebergExample:
    """Concatenate the table `fragments` with the atom class tables of `masks`.

    `labels` has the shape of `masks`, and is appended to the members table as a column.
    """
    classes = build_class_tables(molecule, masks, architecture.rounds, architecture.walk_steps)
    tables = [fragments.astype(np.uint16), *classes]
    if labels is not None:
        tables[MEMBERS] = np.column_stack([tables[MEMBERS], labels[masks]])
    return IcebergExample(
        data=np.concatenate([table.ravel() for table in tables]),
        rows=np.array([len(table) for table in tables], np.int32),
        widths=tuple(table.shape[1] for table in tables),
        degree=int(np.bincount(molecule.bonds[:, :2].ravel()).max()),
        conditions=conditions,
    )


def build_fragment_table(molecule: Molecule, masks: np.ndarray, broken: np.ndarray) -> np.ndarray:
    """Return a row for each fragment: its atom count, its broken bond count and its formula."""
    return np.column_stack([masks.sum(1), broken, molecule.compute_fragment_formulas(masks)])


@struct.dataclass
class ExampleArrays:
    """Many examples in one pytree. Unused records and the unused end of `data` are zero."""

    data: UInt16[Array, " size"]
    starts: Int[Array, "records tables"]
    rows: Int[Array, "records tables"]
    conditions: Float[Array, "records 3"]
    target_bins: Int[Array, "records peaks"]
    target_values: Float[Array, "records peaks"]
    widths: tuple[int, ...] = struct.field(pytree_node=False)


def concatenate_examples(
    examples: Sequence[IcebergExample], record_count: int = 0, data_size: int = 0
) -> ExampleArrays:
    """Concatenate `examples`, padded to at least `record_count` records and `data_size` table entries."""
    record_count, widths = max(record_count, len(examples)), examples[0].widths
    rows = np.zeros((record_count, len(widths)), np.int32)
    rows[: len(examples)] = [example.rows for example in examples]
    lengths = rows * np.array(widths, np.int32)
    if lengths.sum() > np.iinfo(np.int32).max:
        raise SparcError(f"The tables of {len(examples):,} records exceed 2**31 entries; use fewer records at a time.")
    data = _allocate_aligned_zeros(max(data_size, int(lengths.sum())))
    np.concatenate([example.data for example in examples], out=data[: lengths.sum()])
    conditions = np.zeros((record_count, len(Conditions._fields)), np.float32)
    conditions[: len(examples)] = [example.conditions for example in examples]
    bins, values = (
        np.full((record_count, TARGET_PEAKS), BINS, np.int32),
        np.zeros((record_count, TARGET_PEAKS), np.float32),
    )
    for index, example in enumerate(examples):
        if example.target is not None:
            peak_count = len(example.target[0])
            bins[index, :peak_count], values[index, :peak_count] = example.target
    starts = lengths.cumsum(dtype=np.int32).reshape(lengths.shape) - lengths
    return ExampleArrays(data, starts, rows, conditions, bins, values, widths)  # type: ignore[arg-type]


def _allocate_aligned_zeros(size: int) -> np.ndarray:
    """Allocate 64-byte aligned zeros. JAX uses them on a CPU without a copy, so untouched pages take no memory."""
    padded = np.zeros(size + 32, np.uint16)
    start = -padded.ctypes.data % 64 // padded.itemsize
    return padded[start : start + size]
