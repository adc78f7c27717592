"""The network's input for one molecule and adduct, and packs of them in a few fixed shapes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Int, UInt8

from sparc_jax.backbones.onepass.architecture import Architecture, Size
from sparc_jax.backbones.onepass.carriers import METAL, SLOTS, get_chemistry
from sparc_jax.backbones.onepass.fragments import enumerate_fragments
from sparc_jax.backbones.onepass.graph import ATOM_VALUES, build_graph
from sparc_jax.backbones.onepass.groups import COST, CUTS, GROUPS, HALF_ORDERS, MIDDLES
from sparc_jax.backbones.onepass.ions import SMALL_LOSSES, Ions, enumerate_ions, find_cascade_sources
from sparc_jax.chem.adducts import Adduct
from sparc_jax.chem.formulas import ELEMENTS, HYDROGEN, MASSES, NANODALTONS, UNSATURATION
from sparc_jax.chem.molecule import Molecule
from sparc_jax.runtime.accelerator import is_accelerator_backend
from sparc_jax.runtime.kernels import kernel

SPECTRA_PER_PASS = 4  # conditions of one molecule that share a forward pass
FORMULA_ROWS = 16384  # of the hashed embeddings of formulas and of neutral losses, half for each polarity
_HASH_MODULUS = 8191

# The network counts elements in these classes.
ELEMENT_CLASSES = ("C", "H", "N", "O", "S Se", "P As B Si Fe Co", "F", "Cl Br I", "Na K")
ELEMENT_TO_CLASS = np.array(
    [[element in names.split() for names in ELEMENT_CLASSES] for element in ELEMENTS], np.float32
)
_METALS = ELEMENT_TO_CLASS[:, -1] > 0
_ION_COLUMNS = np.column_stack([ELEMENT_TO_CLASS, UNSATURATION, MASSES])
_CLASS_INDICES, _CLASS_COUNT = ELEMENT_TO_CLASS.argmax(axis=1), len(ELEMENT_CLASSES)
_NANODALTONS = NANODALTONS.astype(np.int64)
_NANODALTONS_WITH_METALS_AS_HYDROGEN = np.where(_METALS, _NANODALTONS[HYDROGEN], _NANODALTONS)


class Pack(NamedTuple):
    """The network's input. One example has no leading axis and no padding. Padding is zero.

    Attributes:
        atoms: One plus the columns of `ATOM_VALUES`.
        bonds: Two atoms, and one plus the bond's kind.
        masks: Each fragment's atoms, as bits.
        fragments: Copies, cut bonds, their half orders, lost groups, whether one was from the middle, and cost.
        slots: One plus each slot's ion; 0 for none.
        ions: Atoms of each element class, unsaturation, mass, and the rows of its formula and its neutral loss.
        sources: For each ion and small loss, one plus the ion that gives it by that loss; 0 for none.
        parent: The first three of `ions` for the protonated or deprotonated molecule, from which losses are counted.
        chemistry: The carrier, the route, and the precursor's ion.
    """

    atoms: UInt8[Array, "*molecules atoms features"]
    bonds: UInt8[Array, "*molecules bonds 3"]
    masks: UInt8[Array, "*molecules fragments bytes"]
    fragments: UInt8[Array, "*molecules fragments 6"]
    slots: Int[Array, "*molecules fragments slots"]
    ions: Int[Array, "*molecules ions columns"]
    sources: Int[Array, "*molecules ions losses"]
    parent: Int[Array, "*molecules parent_columns"]
    chemistry: Int[Array, "*molecules 3"]


class Example(NamedTuple):
    """A molecule and adduct on the host: the network's input, the ions and fragments of its output, and its size."""

    inputs: Pack
    ions: Ions
    masks: np.ndarray
    size: Size


def build_example(architecture: Architecture, molecule: Molecule, adduct: Adduct) -> Example:
    """Enumerate a molecule's fragments and their ions."""
    graph, chemistry = build_graph(molecule), get_chemistry(adduct)
    size = architecture.select_size(len(molecule.atoms), len(molecule.bonds))
    fragments = enumerate_fragments(graph, size.fragments)
    ions = enumerate_ions(molecule, adduct, fragments, size.ions)
    parent = molecule.formula + chemistry.parent_gain
    # A metal instead of a proton changes neither the formula's row nor the loss's.
    element_codes = _NANODALTONS_WITH_METALS_AS_HYDROGEN if chemistry.carrier == METAL else _NANODALTONS
    first_row = (adduct.charge < 0) * FORMULA_ROWS // 2
    columns, masses = _tabulate_ions(ions.formulas, element_codes, int(parent @ element_codes), first_row)
    fragment_features = np.column_stack(
        [fragments.copies, fragments.sums[:, [CUTS, HALF_ORDERS, GROUPS, MIDDLES, COST]]]
    )
    tables: dict[str, Any] = dict(
        atoms=(graph.atoms + 1).astype(np.uint8),
        bonds=(graph.bonds + np.array([0, 0, 1])).astype(np.uint8),
        masks=np.packbits(fragments.masks, axis=1),
        fragments=fragment_features.clip(max=255).astype(np.uint8),
        slots=ions.slots + 1,
        ions=columns,
        sources=find_cascade_sources(masses),
        parent=(parent @ _ION_COLUMNS).astype(np.int16),
        chemistry=np.array([chemistry.carrier, chemistry.route, ions.slots[0, 0]], np.int16),
    )
    return Example(Pack(**tables), ions, fragments.masks, size)


@kernel
def _tabulate_ions(
    formulas: np.ndarray, element_codes: np.ndarray, parent_code: int, first_row: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return `Pack.ions`, and each ion's mass in nDa. A formula's code is its sum of `element_codes`."""
    columns, masses = np.empty((len(formulas), _CLASS_COUNT + 4), np.int16), np.full(len(formulas), 0)
    columns[:] = 0
    for ion in range(len(formulas)):
        unsaturation = mass = code = 0
        for element in range(len(_NANODALTONS)):
            count = formulas[ion, element]
            columns[ion, _CLASS_INDICES[element]] += count
            unsaturation += count * UNSATURATION[element]
            mass += count * _NANODALTONS[element]
            code += count * element_codes[element]
        masses[ion], columns[ion, -4], columns[ion, -3] = mass, unsaturation, mass // 1_000_000_000
        columns[ion, -2] = first_row + code % _HASH_MODULUS
        columns[ion, -1] = first_row + (parent_code - code) % _HASH_MODULUS
    return columns, masses


def get_batch_size(size: Size) -> int:
    """Return the number of molecules of this size in one pack on this backend."""
    return (16384 if is_accelerator_backend() else 512) // size.atoms


def slice_pack(inputs: Pack, size: Size) -> Pack:
    """Remove the padding beyond `size` from a pack whose molecules all fit in it."""
    return inputs._replace(
        atoms=inputs.atoms[:, : size.atoms],
        bonds=inputs.bonds[:, : size.bonds],
        masks=inputs.masks[:, : size.fragments, : size.atoms // 8],
        fragments=inputs.fragments[:, : size.fragments],
        slots=inputs.slots[:, : size.fragments],
        ions=inputs.ions[:, : size.ions],
        sources=inputs.sources[:, : size.ions],
    )


def pack_examples(examples: Sequence[Example], size: Size, count: int) -> Pack:
    """Stack examples, padded to `size` and to `count` rows."""
    tables: dict[str, Any] = dict(
        atoms=np.zeros((count, size.atoms, len(ATOM_VALUES)), np.uint8),
        bonds=np.zeros((count, size.bonds, 3), np.uint8),
        masks=np.zeros((count, size.fragments, size.atoms // 8), np.uint8),
        fragments=np.zeros((count, size.fragments, 6), np.uint8),
        slots=np.zeros((count, size.fragments, SLOTS), np.int16),
        ions=np.zeros((count, size.ions, len(ELEMENT_CLASSES) + 4), np.int16),
        sources=np.zeros((count, size.ions, len(SMALL_LOSSES)), np.int16),
        parent=np.zeros((count, len(ELEMENT_CLASSES) + 2), np.int16),
        chemistry=np.zeros((count, 3), np.int16),
    )
    for row, example in enumerate(examples):
        for table, values in zip(tables.values(), example.inputs, strict=True):
            table[row][tuple(map(slice, values.shape))] = values
    return Pack(**tables)
